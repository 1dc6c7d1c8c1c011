use ndarray::{Array3, ArrayD, Axis, array};
use polykern_gpu::{DeviceArray, Element, Properties, Stream};
use rand::Rng;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::cases::WARPS;
use super::{Case, MODES, coco, coverage};
use crate::base::testing::{assert_compiles, assert_deferred, cases, devices, for_each_seed, rng, stream, uniform};
use crate::raster::cuda::{Input, Plan, programs};
use crate::raster::{Dice, Layout, Mode, Options, Outlines, Settings, Target, Targets};
use crate::{Real, Result, cuda};

fn values<T: Element>(array: Result<DeviceArray<T>>) -> Vec<T> {
    array.unwrap().to_host().unwrap().into_iter().collect()
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [programs::<f32>(), programs::<f64>()].concat());
}

#[derive(Clone, Copy)]
enum Variant {
    Planned(Properties),
    Forced { parts: usize, warps: usize },
}

impl Variant {
    /// One block for each shape or several, each number of warps, and the plans for this GPU and the oldest.
    fn all(stream: &Stream) -> Vec<Self> {
        let forced = [3, 1, 9, 2].into_iter().zip(WARPS).map(|(parts, warps)| Self::Forced { parts, warps });
        forced.chain(devices(stream).map(Self::Planned)).collect()
    }

    /// For the forward and the backward pass.
    fn plans<T>(self, outlines: &Outlines, settings: &Settings<T>) -> [Plan; 2] {
        match self {
            Self::Planned(device) => [Plan::forward, Plan::backward].map(|plan| plan(outlines, settings, device)),
            Self::Forced { parts, warps } => [false, true].map(|back| Plan::new::<T>(outlines, parts, warps, back)),
        }
    }
}

/// Returns each variant's gradient.
fn compare<T: Real>(stream: &Stream, case: &Case, options: &Options, variants: &[Variant]) -> Vec<Vec<T>> {
    let (vertices, upstream) = (case.vertices::<T>(), case.stable_upstream::<T>(options));
    let images = crate::rasterize(&vertices, case.height, case.width, options).unwrap();
    let expected = crate::rasterize_backward(&vertices, &upstream, options).unwrap().mapv(T::as_f64);
    let (settings, outlines) = Settings::for_images(vertices.shape(), case.height, case.width, options).unwrap();
    let [vertices, upstream] = [vertices, upstream].map(|array| stream.upload(&array).unwrap());
    let input = Input::new(stream, vertices.view(), outlines).unwrap();
    let launch = |variant: &Variant| {
        let [forward, backward] = variant.plans(&outlines, &settings);
        (input.render(&settings, forward), input.differentiate(&settings, backward, upstream.view()))
    };
    let mut gradients = Vec::new();
    for (found_images, gradient) in Vec::from_iter(variants.iter().map(launch)) {
        case.assert_images(options, &values(found_images), images.as_slice().unwrap());
        gradients.push(values(gradient));
        case.assert_gradients(options, &gradients[gradients.len() - 1], expected.as_slice().unwrap());
    }
    gradients
}

fn compare_dice<T: Real, U: Target<T>>(
    stream: &Stream,
    case: &Case,
    target: &ArrayD<U>,
    options: &Options,
    variant: Variant,
) {
    let vertices = case.vertices::<T>();
    let expected = crate::polygon_dice(&vertices, target, options).unwrap();
    let weights = uniform::<T>(&mut rng(0), expected.loss.shape(), 1.0, 2.0) * &expected.denominator;
    let parts = Dice::new(expected.loss.view(), expected.denominator.view());
    let gradient = crate::polygon_dice_backward(&vertices, target, &parts, &weights, options).unwrap().mapv(T::as_f64);
    let upstream = ArrayD::from_shape_fn(target.shape(), |at| {
        let (scale, pixel) = (weights[at[0]] / expected.denominator[at[0]], T::of(target[&at].into()));
        scale * (T::one() - expected.loss[at[0]] - pixel - pixel)
    });

    let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &[], options).unwrap();
    let [vertices, weights] = [vertices, weights].map(|array| stream.upload(&array).unwrap());
    let (target, [forward, backward]) = (stream.upload(target).unwrap(), variant.plans(&outlines, &settings));
    let input = Input::new(stream, vertices.view(), outlines).unwrap();
    let target = Targets::on_device(stream, target.view()).unwrap();
    let dice = input.dice(&settings, forward, target).unwrap();
    let parts = Dice::new(dice.loss.view(), dice.denominator.view());
    let actual = values(input.differentiate_dice(&settings, backward, target, &parts, weights.view()));
    case.assert_images(options, &values(Ok(dice.loss)), expected.loss.as_slice().unwrap());
    // No pixel can be left out of this gradient. With an unstable one, the GPU's own two steps are the standard.
    let expected = if case.stable_upstream::<T>(options).iter().all(|weight| !weight.is_zero()) {
        gradient.into_iter().collect()
    } else {
        let upstream = stream.upload(&upstream).unwrap();
        Vec::from_iter(values(input.differentiate(&settings, backward, upstream.view())).into_iter().map(T::as_f64))
    };
    case.assert_gradients(options, &actual, &expected);
}

/// With a target of `bool` or of `T`.
fn compare_dice_in_turn<T: Real + Target<T>>(
    stream: &Stream,
    case: &Case,
    options: &Options,
    variant: Variant,
    turn: usize,
) {
    if turn.is_multiple_of(2) {
        compare_dice::<T, bool>(stream, case, &case.upstream::<f32>().mapv(|value| value > 0.0), options, variant);
    } else {
        compare_dice::<T, T>(stream, case, &case.upstream::<T>().mapv(T::abs), options, variant);
    }
}

/// The usual mask runs with each number of warps, which sets how long an outline fits in shared memory. The other
/// options take turns.
fn compare_table<T: Real + Target<T>>() {
    Case::table().par_iter().enumerate().for_each(|(number, case)| {
        let stream = stream();
        let variants = Variant::all(&stream);
        for (turn, options) in case.options().enumerate() {
            let one = &variants[(number + turn) % variants.len()..][..1];
            compare::<T>(&stream, case, &options, if turn == 0 { &variants[..WARPS.len()] } else { one });
        }
        let options = Options::default().layout(case.layout()).inv_smoothness([0.5, 50.0][number / 2 % 2]);
        compare_dice_in_turn::<T>(&stream, case, &options, variants[number % variants.len()], number);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_table_matches_the_cpu_in_float32() {
    compare_table::<f32>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_table_matches_the_cpu_in_float64() {
    compare_table::<f64>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_shapes_match_the_cpu() {
    fn check<T: Real + Target<T>>(seed: u64) {
        let (stream, case, mut rng) = (&stream(), Case::random(seed), rng(seed + (1 << 32)));
        let options = Options::default().layout(case.layout()).inv_smoothness(10_f64.powf(rng.random_range(-2.0..2.5)));
        let options = options.pixel_center([0.0, 0.5, -3.25][rng.random_range(0..3)]);
        let variant = *Variant::all(stream).choose(&mut rng).unwrap();
        match seed as usize % 7 {
            5 => compare_dice_in_turn::<T>(stream, &case, &options, variant, rng.random_range(0..2)),
            6 => coco::compare::<T>(stream, &case),
            mode => {
                let gradients = compare::<T>(stream, &case, &options.mode(MODES[mode]), &[variant; 2]);
                assert!(gradients[0] == gradients[1], "{} does not repeat", case.name);
            }
        }
    }
    for_each_seed(56, [&check::<f32>, &check::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_coverage_of_crossing_outlines_matches_the_cpu() {
    fn check<T: Real>(stream: &Stream, case: &Case) {
        let variants = Variant::all(stream);
        let gradients = compare::<T>(stream, case, &coverage::options(case), &[&variants[..], &variants[..1]].concat());
        assert!(gradients[0] == gradients[variants.len()], "{} does not repeat", case.name);
    }
    [coverage::crossing_cases(), coverage::overlapping_cases()].par_iter().flatten().for_each(|case| {
        check::<f32>(&stream(), case);
        check::<f64>(&stream(), case);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_coverage_of_a_small_case_whose_tile_is_halved() {
    let case = coverage::crowded_case();
    compare::<f32>(&stream(), &case, &coverage::options(&case), &[Variant::Forced { parts: 1, warps: 4 }]);
}

/// Where edges lie on each other, rounding decides which one-sided gradient they get, so only the images are compared.
#[test]
#[ignore = "needs a GPU"]
fn gpu_coverage_on_a_lattice_matches_the_cpu() {
    fn check<T: Real>(stream: &Stream, case: &Case) {
        let (vertices, options) = (case.vertices::<T>(), coverage::options(case));
        let expected = crate::rasterize(&vertices, case.height, case.width, &options).unwrap();
        let (settings, outlines) = Settings::for_images(vertices.shape(), case.height, case.width, &options).unwrap();
        let vertices = stream.upload(&vertices).unwrap();
        let input = Input::new(stream, vertices.view(), outlines).unwrap();
        for variant in Variant::all(stream) {
            let images = values(input.render(&settings, variant.plans(&outlines, &settings)[0]));
            case.assert_images(&options, &images, expected.as_slice().unwrap());
        }
    }
    (0..cases(20)).into_par_iter().map(coverage::lattice_case).for_each(|case| {
        check::<f32>(&stream(), &case);
        check::<f64>(&stream(), &case);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_dice_of_a_small_case_in_every_variant() {
    let (stream, case) = (&stream(), Case::random(5));
    for (turn, variant) in Variant::all(stream).into_iter().enumerate() {
        compare_dice_in_turn::<f32>(stream, &case, &Options::default().layout(case.layout()), variant, turn);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_bad_item() {
    let stream = stream();
    let mut vertices = Array3::from_shape_fn((5, 4, 2), |(_, vertex, axis)| {
        [[1.0, 1.0], [69.0, 2.0], [3.0, 6.0], [f32::NAN; 2]][vertex][axis]
    });
    vertices[[2, 1, 0]] = -1e30;
    let (on_device, lengths) = (stream.upload(&vertices).unwrap(), stream.upload(&array![3, 4, 3, 5, 3]).unwrap());
    let upstream = stream.upload(&Array3::ones((5, 8, 70))).unwrap();
    for mode in MODES {
        let options = Options::default().mode(mode).layout(Layout::Lengths(lengths.view().into()));
        let images = cuda::rasterize(&stream, on_device.view(), 8, 70, &options).unwrap().to_host().unwrap();
        let gradient =
            cuda::rasterize_backward(&stream, on_device.view(), upstream.view(), &options).unwrap().to_host().unwrap();
        for (item, bad) in [false, true, true, true, false].into_iter().enumerate() {
            assert!(images.index_axis(Axis(0), item).iter().all(|value| value.is_nan() == bad), "{mode:?} {item}");
            assert_eq!(gradient[[item, 0, 0]].is_nan(), bad, "{mode:?} {item}");
            assert!(bad || gradient[[item, 3, 0]] == 0.0);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_stays_in_bounds_with_bad_offsets() {
    let stream = stream();
    let vertices = stream.upload(&uniform::<f64>(&mut rng(0), &[12, 2], 0.0, 8.0)).unwrap();
    let upstream = stream.upload(&Array3::ones((2, 8, 8))).unwrap();
    for (rings, shapes) in
        [([0, 3, 6, 99, 9, 12], [0, 1, 5]), ([0, 3, 9, 6, 9, 12], [0, 1, 5]), ([0, 3, 6, 7, 9, 12], [0, 1, 9])]
    {
        let [rings, shapes] = [&rings[..], &shapes].map(|table| stream.upload(&ndarray::aview1::<i64>(table)).unwrap());
        let layout = Layout::Shapes { ring_offsets: rings.view().into(), shape_offsets: shapes.view().into() };
        for mode in [Mode::Mask, Mode::HardMask, Mode::Coverage] {
            let options = Options::default().mode(mode).layout(layout);
            let images = values(cuda::rasterize(&stream, vertices.view(), 8, 8, &options));
            let gradient = values(cuda::rasterize_backward(&stream, vertices.view(), upstream.view(), &options));
            assert!(images.iter().enumerate().all(|(at, value)| value.is_nan() == (at >= 64)));
            assert!(gradient.iter().enumerate().all(|(at, value)| value.is_nan() == (at >= 6)));
        }
        let masks = cuda::coco_masks(&stream, vertices.view(), 8, 8, layout);
        assert_deferred(&stream, &["coco_masks", "item 1 of vertices"]);
        assert!(!values(masks)[64..].contains(&true));
    }
    // Rings, but no shape.
    let [rings, shapes] = [array![0_i64, 12], array![0]].map(|table| stream.upload(&table).unwrap());
    let layout = Layout::Shapes { ring_offsets: rings.view().into(), shape_offsets: shapes.view().into() };
    let (options, none) = (Options::default().mode(Mode::Coverage).layout(layout), stream.zeros(&[0, 8, 8]).unwrap());
    let refused = cuda::rasterize_backward(&stream, vertices.view(), none.view(), &options);
    crate::base::testing::assert_error(refused, &["shape_offsets has one entry"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_a_bad_shape_whose_image_has_no_pixels() {
    let (stream, options) = (stream(), Options::default());
    let vertices = stream.upload(&array![[[1.0, 1.0]], [[2.0, f32::NAN]]]).unwrap();
    let (images, each) = (stream.zeros::<f32>(&[2, 0, 5]).unwrap(), stream.upload(&array![1.0_f32, 1.0]).unwrap());
    let assert_reported = |operation| assert_deferred(&stream, &[operation, "item 1 of vertices"]);
    cuda::rasterize(&stream, &vertices, 0, 5, &options).unwrap();
    assert_reported("rasterize");
    cuda::rasterize_backward(&stream, &vertices, &images, &options).unwrap();
    assert_reported("rasterize_backward");
    cuda::polygon_dice(&stream, &vertices, &images, &options).unwrap();
    assert_reported("polygon_dice");
    cuda::polygon_dice_backward(&stream, &vertices, &images, &Dice::new(&each, &each), &each, &options).unwrap();
    assert_reported("polygon_dice_backward");
    let vertices = stream.upload(&array![[[1.0, 1.0]], [[2.0, f64::INFINITY]]]).unwrap();
    cuda::rasterize(&stream, &vertices, 5, 0, &options).unwrap();
    assert_reported("rasterize");
}
