mod cases;
mod coco;
mod coverage;
mod dice;
mod gpu;
mod interrupts;

use fearless_simd::Level;
use ndarray::{Array2, ArrayD, Axis, array};

use self::cases::{Case, MODES, assert_close};
use super::*;
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, cases, rng, uniform};

fn all_cases() -> impl Iterator<Item = Case> {
    Case::table().into_iter().chain((0..cases(6)).map(Case::random))
}

fn render_at<T: Real>(level: Level, case: &Case, options: &Options) -> Vec<T> {
    let vertices = case.vertices::<T>();
    let (settings, outlines) = Settings::for_images(vertices.shape(), case.height, case.width, options).unwrap();
    cpu::render(level, &outlines.read(&vertices).unwrap(), &settings).unwrap()
}

fn differentiate_at<T: Real>(level: Level, case: &Case, options: &Options, upstream: &ArrayD<f64>) -> Vec<T> {
    let (vertices, upstream) = (case.vertices::<T>(), upstream.mapv(T::of));
    let (settings, outlines) = Settings::for_images(vertices.shape(), case.height, case.width, options).unwrap();
    let upstream = |_, pixels| Ok(upstream.as_slice().map_or(&[][..], |all| &all[pixels]).into());
    cpu::differentiate(level, &outlines.read(&vertices).unwrap(), &settings, &upstream).unwrap()
}

#[test]
fn images_match_the_reference() {
    fn check<T: Real>(case: &Case) {
        for options in case.options() {
            let expected = reference::rasterize(&case.vertices::<T>(), case.height, case.width, &options).unwrap();
            for level in levels() {
                case.assert_images(&options, &render_at::<T>(level, case, &options), expected.as_slice().unwrap());
            }
        }
    }
    for case in all_cases() {
        check::<f32>(&case);
        check::<f64>(&case);
    }
}

#[test]
fn gradients_match_finite_differences() {
    for (seed, case) in all_cases().enumerate() {
        let vertices = case.vertices::<f64>();
        let direction = uniform::<f64>(&mut rng(seed as u64), vertices.shape(), -1.0, 1.0);
        for options in case.options().filter(|options| options.mode != Mode::HardMask) {
            let [upstream, coarse] =
                [case.stable_upstream::<f64>(&options), case.stable_upstream::<f32>(&options).mapv(f64::from)];
            let images = |step: f64| {
                let moved = &vertices + &direction * step;
                // A shape with no vertices is infinitely far away.
                rasterize(&moved, case.height, case.width, &options).unwrap().mapv(|value| value.max(-1e9))
            };
            let expected = ((images(1e-7) - images(-1e-7)) * &upstream).sum() / 2e-7;
            let precise = differentiate_at::<f64>(Level::new(), &case, &options, &coarse);
            for level in levels() {
                let gradient = differentiate_at::<f64>(level, &case, &options, &upstream);
                let slope: f64 = gradient.iter().zip(&direction).map(|(gradient, step)| gradient * step).sum();
                // Differences drown in the rounding of far vertices, and coverage has kinks on pixel borders.
                if !case.is_degenerate {
                    assert_close(&[slope], &[expected], 2e-5, &(&case.name, options));
                }
                case.assert_gradients(&options, &differentiate_at::<f32>(level, &case, &options, &coarse), &precise);
            }
        }
    }
}

#[test]
fn degenerate_shapes_have_finite_gradients() {
    for case in Case::degenerate() {
        for options in case.options() {
            let gradient = differentiate_at::<f32>(Level::new(), &case, &options, &case.upstream());
            assert!(gradient.iter().all(|value| value.is_finite()), "{} {options:?}", case.name);
        }
    }
}

/// Both gradients are smooth across the outline, though a distance has no direction there.
#[test]
fn outlines_through_pixel_centres_and_borders_have_their_gradients() {
    let diamond = array![[1.5, 4.5], [5.5, 0.5], [9.5, 4.5], [9.5, 8.5], [1.5, 8.5]];
    for (mode, vertices) in [(Mode::SignedDistance, diamond.clone()), (Mode::Coverage, diamond + 0.5)] {
        let options = Options::default().mode(mode);
        let mut upstream = Array2::<f64>::zeros((11, 11));
        for (pixel, weight) in [((2, 3), 1.0), ((2, 7), 2.0), ((6, 9), 3.0), ((8, 5), 4.0), ((6, 1), 5.0)] {
            upstream[pixel] = weight;
        }
        let gradient = rasterize_backward(&vertices, &upstream, &options).unwrap();
        let differences = vertices.indexed_iter().map(|(at, _)| {
            let loss = |step| {
                let mut moved = vertices.clone();
                moved[at] += step;
                (rasterize(&moved, 11, 11, &options).unwrap() * &upstream).sum()
            };
            (loss(1e-7) - loss(-1e-7)) / 2e-7
        });
        assert_close(gradient.as_slice().unwrap(), &Vec::from_iter(differences), 1e-6, &mode);
    }
}

/// The CPU takes a patch's edges some hundreds at a time. Both outlines pass through pixel centres.
#[test]
fn the_first_of_many_equal_edges_gets_the_gradient() {
    let (diamond, triangle) =
        (vec![[1.5, 4.5], [5.5, 0.5], [9.5, 4.5], [5.5, 8.5]], vec![[3.5, 3.5], [7.5, 3.5], [4.5, 9.5]]);
    let case =
        |copies| Case::new("copies", 11, 11, &[[vec![diamond.clone(); copies], vec![triangle.clone()]].concat()]);
    let (once, often) = (case(1), case(301));
    for (mode, level) in [Mode::SignedDistance, Mode::Mask]
        .into_iter()
        .flat_map(|mode| levels().into_iter().map(move |level| (mode, level)))
    {
        let gradient = |case: &Case| {
            let options = Options::default().mode(mode).inv_smoothness(30.0).layout(case.layout());
            differentiate_at::<f32>(level, case, &options, &case.upstream())
        };
        let alone = gradient(&once);
        assert!(alone.iter().all(|&value| value != 0.0));
        assert_eq!(gradient(&often), [&alone[..8], &[0.0; 300 * 8], &alone[8..]].concat(), "{mode:?}");
    }
}

/// The edge that comes from the far vertex measures the near one coarsely, and the next edge measures it finely.
#[test]
fn pixels_beyond_the_end_of_a_very_long_edge_are_measured() {
    fn check<T: Real>(far: f64, seed: u64) {
        let near = uniform::<f64>(&mut rng(seed), &[5], 0.0, 40.0);
        let triangle = vec![[far * near[0].cos(), far * near[0].sin()], [near[1], near[2]], [near[3], near[4]]];
        let (case, options) = (Case::new("spike", 72, 600, &[vec![triangle]]), Options::default());
        let options = options.mode(Mode::SignedDistance).layout(case.layout());
        let expected = reference::rasterize(&case.vertices::<T>(), case.height, case.width, &options).unwrap();
        for level in levels() {
            let found = render_at::<T>(level, &case, &options);
            let errors = found.iter().zip(&expected).map(|(&found, &expected)| (found - expected).abs().as_f64());
            assert!(errors.fold(0.0, f64::max) <= 8.0 * far * T::epsilon().as_f64(), "{far} away, seed {seed}");
        }
    }
    for seed in 0..cases(8) {
        check::<f32>(1e6, seed);
        check::<f32>(1e7, seed);
        check::<f64>(9e14, seed);
    }
}

#[test]
fn known_images() {
    let image =
        |vertices: &Array2<f32>, side, mode| rasterize(vertices, side, side, &Options::default().mode(mode)).unwrap();
    let square = array![[1.0, 1.0], [3.0, 1.0], [3.0, 3.0], [1.0, 3.0]];
    let middle = Array2::from_shape_fn((4, 4), |(row, column)| f32::from(row % 3 > 0 && column % 3 > 0)).into_dyn();
    assert_eq!(image(&square, 4, Mode::HardMask), middle);
    assert_eq!(image(&square, 4, Mode::Coverage), middle);
    assert_eq!(image(&square, 4, Mode::SignedDistance).index_axis(Axis(0), 1), array![-0.5, 0.5, 0.5, -0.5].into_dyn());
    assert_close(&[image(&square, 4, Mode::Mask)[[1, 1]]], &[1.0 / (1.0 + (-0.25_f64).exp())], 1e-6, &"mask");
    assert_close(&[image(&square, 4, Mode::Boundary)[[0, 0]]], &[(-0.5_f64).exp()], 1e-6, &"boundary");
    for mode in MODES {
        assert_eq!(image(&square.select(Axis(0), &[0, 1, 2, 3, 0]), 4, mode), image(&square, 4, mode), "{mode:?}");
    }
    let far = &square + 1e6;
    assert_eq!(image(&far, 4, Mode::Mask), ArrayD::<f32>::zeros(vec![4, 4]));
    assert_eq!(rasterize_backward(&far, &middle, &Options::default()).unwrap(), ArrayD::<f32>::zeros(vec![4, 2]));
    for mode in [Mode::HardMask, Mode::Coverage] {
        assert_eq!(image(&array![[0.5, 0.5], [3.5, 2.0]], 4, mode).sum(), 0.0);
    }
}

#[test]
fn shapes_that_share_edges_share_no_pixel() {
    let corners = [[0.5_f32, 0.5], [12.5, 0.5], [12.5, 12.5], [0.5, 12.5]];
    for centre in [[6.5, 6.5], [3.5, 9.5], [4.5, 8.5], [5.1, 7.3]] {
        let fan = ndarray::Array3::from_shape_fn((4, 3, 2), |(side, vertex, axis)| {
            [centre, corners[side], corners[(side + 1) % 4]][vertex][axis]
        });
        let masks = rasterize(&fan, 12, 12, &Options::default().mode(Mode::HardMask)).unwrap();
        assert_eq!(masks.sum_axis(Axis(0)), ArrayD::<f32>::ones(vec![12, 12]));
    }
}

#[test]
fn holes_and_islands_count_whichever_way_they_wind() {
    // All three outlines pass through the same pixels, where a sum of signed areas would be wrong.
    let square = |inset: f64| [[inset, inset], [4.0 - inset, inset], [4.0 - inset, 4.0 - inset], [inset, 4.0 - inset]];
    for windings in 0..8 {
        let mut rings = [square(0.5), square(0.75), square(0.25)];
        (0..3).filter(|ring| windings >> ring & 1 == 1).for_each(|ring| rings[ring].reverse());
        let layout = Layout::Shapes { ring_offsets: (&[0, 4, 8, 12]).into(), shape_offsets: (&[0, 3]).into() };
        let options = Options::default().mode(Mode::Coverage).layout(layout);
        let image = rasterize(&ndarray::arr2(rings.as_flattened()), 4, 4, &options).unwrap();
        assert_eq!((image.sum(), image[[0, 0, 1]]), (3.5 * 3.5 - 3.0 * 3.0 + 2.5 * 2.5, 0.5));
    }
}

#[test]
fn padding_is_never_read() {
    let (nan, triangle) = (f32::NAN, array![[1.0, 1.0], [7.0, 2.0], [3.0, 6.0]]);
    let padded =
        array![[[1.0, 1.0], [7.0, 2.0], [3.0, 6.0], [nan, nan]], [[nan, nan], [nan, nan], [nan, nan], [nan, nan]]];
    let upstream = uniform::<f32>(&mut rng(0), &[2, 8, 8], -1.0, 1.0);
    for mode in MODES {
        let alone = Options::default().mode(mode);
        let options = alone.layout(Layout::Lengths((&[3, 0]).into()));
        let images = rasterize(&padded, 8, 8, &options).unwrap();
        assert_eq!(images.index_axis(Axis(0), 0), rasterize(&triangle, 8, 8, &alone).unwrap());
        let gradient = rasterize_backward(&padded, &upstream, &options).unwrap();
        let expected = rasterize_backward(&triangle, &upstream.index_axis(Axis(0), 0), &alone).unwrap();
        assert!(gradient.into_iter().eq(expected.into_iter().chain([0.0; 10])));
    }
}

#[test]
fn bad_input_is_named() {
    let (plain, square) = (Options::default(), Array2::<f32>::zeros((4, 2)));
    for (value, text) in [(f32::NAN, "NaN"), (f32::INFINITY, "inf"), (1e30, "1e30")] {
        let batch = array![[[0.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [1.0, value]]];
        assert_error(rasterize(&batch, 4, 4, &plain), &["vertices", text, "item 1, row 1"]);
    }
    assert_error(rasterize(&square.t(), 4, 4, &plain), &["vertices has shape [2, 4]"]);
    assert_error(rasterize(&square, 1 << 21, 4, &plain), &["height", "2097152"]);
    assert_error(rasterize(&square, 1_000_000, 1_000_000, &plain), &["no memory"]);
    assert_error(rasterize(&square, 4, 4, &plain.inv_smoothness(0.0)), &["inv_smoothness is 0.0"]);
    assert_error(rasterize(&square, 4, 4, &plain.pixel_center(f64::NAN)), &["pixel_center is NaN"]);
    assert_error("soft".parse::<Mode>(), &["\"soft\"", "\"coverage\""]);
    let layout = Layout::Shapes { ring_offsets: (&[0, 4]).into(), shape_offsets: (&[0, 2]).into() };
    assert_error(rasterize(&square, 4, 4, &plain.layout(layout)), &["shape_offsets runs from 0 to 2"]);
    assert_error(rasterize_backward(&square, &array![1.0], &plain), &["image_gradient has shape [1]"]);
    assert_error(polygon_dice(&square, &array![[[true]]], &plain), &["target has shape [1, 1, 1]"]);
    assert_error(polygon_dice(&square, &square, &plain.mode(Mode::Coverage)), &["mode is Coverage"]);
}
