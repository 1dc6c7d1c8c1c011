//! Coverage where outlines cross, overlap and touch.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayD, array};
use rand::Rng;

use super::cases::{Case, Ring, assert_close};
use super::{differentiate_at, render_at};
use crate::Real;
use crate::base::cpu::levels;
use crate::base::testing::{cases, rng, uniform};
use crate::raster::{Mode, Options, rasterize, rasterize_backward, reference};

fn rectangle([left, top, right, bottom]: [f64; 4]) -> Ring {
    vec![[left, top], [right, top], [right, bottom], [left, bottom]]
}

/// A star whose edges each skip so many of its points.
fn star(points: usize, skip: usize, centre: [f64; 2], radius: f64) -> Ring {
    let angles = (0..points).map(|point| TAU * (point * skip % points) as f64 / points as f64 + 0.3);
    angles.map(|angle| [centre[0] + radius * angle.cos(), centre[1] + radius * angle.sin()]).collect()
}

/// Random rings, each within `reach` of a point of the image.
fn scribbles(seed: u64, [height, width]: [usize; 2], rings: usize, vertices: usize, reach: f64) -> Vec<Ring> {
    let mut rng = rng(seed);
    let ring = |_| {
        let centre = [width, height].map(|side| rng.random_range(0.0..side as f64));
        Vec::from_iter((0..vertices).map(|_| centre.map(|middle| middle + rng.random_range(-reach..reach))))
    };
    (0..rings).map(ring).collect()
}

/// More edges than a GPU's block keeps in shared memory.
pub fn crowded_case() -> Case {
    Case::new("many rings in a few pixels", 2, 3, &[scribbles(2, [2, 3], 200, 3, 0.4)])
}

/// Shapes that cross themselves at clear angles, so that their coverage has a gradient.
pub fn crossing_cases() -> Vec<Case> {
    let mut nearly_horizontal = rectangle([1.3, 2.4, 8.6, 5.7]);
    nearly_horizontal[1][1] += 3e-7;
    let upright = rectangle([3.2, 0.6, 6.1, 8.3]);
    let far = vec![[-900.0, -700.3], [800.0, 650.1], [-850.0, 601.7], [910.0, -630.2]];
    let bars = (0..60).map(|bar| 0.13 + 0.31 * f64::from(bar));
    let bars = bars.flat_map(|at| [rectangle([at, -1.0, at + 0.14, 18.9]), rectangle([0.05, at, 21.0, at + 0.14])]);
    let mut nested = Vec::from_iter((1..300).map(|ring| star(3, 1, [16.2, 14.9], 0.06 * f64::from(ring))));
    nested.push(star(5, 2, [15.0, 15.5], 13.0));
    vec![
        Case::new("stars", 20, 23, &[vec![star(5, 2, [11.2, 9.7], 9.0)], vec![star(31, 13, [9.1, 10.3], 14.0)]]),
        Case::new("crossed bars", 9, 10, &[vec![rectangle([1.3, 2.4, 8.6, 5.7]), upright.clone()]]),
        Case::new("a nearly horizontal edge", 9, 10, &[vec![nearly_horizontal, upright]]),
        Case::new("vertices far outside", 70, 66, &[vec![far]]),
        Case::new("a grid of bars", 20, 20, &[bars.collect()]),
        Case::new("a star with a crowded centre", 5, 5, &[vec![star(401, 200, [2.3, 2.6], 4.0)]]),
        Case::new("nested rings and a star", 30, 34, &[nested]),
        Case::new("many small rings", 70, 90, &[scribbles(1, [70, 90], 400, 4, 3.0)]),
        crowded_case(),
    ]
}

/// Shapes with edges that lie exactly on each other. The order of the edges decides their gradient.
pub fn overlapping_cases() -> Vec<Case> {
    let (square, pentagram) = (rectangle([0.5, 1.0, 4.25, 5.0]), star(5, 2, [3.3, 3.1], 3.0));
    let shapes = [
        vec![square.clone(), rectangle([4.25, 2.0, 6.0, 6.0])],
        vec![square.clone(), rectangle([0.5, 1.0, 2.0, 5.0]), rectangle([1.0, 1.0, 7.0, 3.5])],
        vec![square.clone(); 2],
        vec![pentagram.clone(), pentagram.iter().rev().copied().collect(), pentagram.clone()],
        vec![pentagram.iter().flat_map(|&vertex| [vertex; 3]).collect()],
        vec![vec![[0.0, 0.0], [4.0, 4.0], [0.0, 4.0]], vec![[1.0, 1.0], [6.0, 6.0], [6.0, 1.0]]],
        vec![vec![[0.0, 0.0], [6.0, 6.0], [6.0, 0.0], [0.0, 6.0], [3.0, 6.0], [3.0, 0.0]]],
        vec![
            rectangle([-1e6, -1e6, 1e6, 1e6]),
            rectangle([-300.0, 2.5, 300.0, 1e3]),
            rectangle([-9e9, 0.0, -8e9, 5.0]),
        ],
    ];
    let interleaved = [&square, &pentagram, &rectangle([2.0, 1.0, 6.5, 5.0])].map(Ring::clone);
    vec![
        Case::new("overlapping edges", 7, 7, &shapes),
        Case::new("many equal rings", 6, 6, &[vec![square; 201]]),
        Case::new("equal rings that cross", 7, 7, &[interleaved.iter().cycle().take(106).cloned().collect()]),
    ]
}

/// Rings on a coarse lattice, in which most vertices lie on other edges or on pixel borders.
pub fn lattice_case(seed: u64) -> Case {
    let mut rng = rng(!seed);
    let (size, spacing) = [([4, 5], 1.0), ([3, 3], 0.25), ([70, 67], 16.0), ([6, 6], 1.0 / 3.0)][seed as usize % 4];
    let (rings, vertices) = if seed % 5 == 4 { (110, 4) } else { (rng.random_range(1..5), rng.random_range(2..9)) };
    let mut rings = scribbles(seed, size, rings, vertices, 3.0 * spacing);
    rings.iter_mut().flatten().flatten().for_each(|value| *value = (*value / spacing).round() * spacing);
    Case::new(format!("lattice {seed}"), size[0], size[1], &[rings])
}

pub fn options(case: &Case) -> Options<'_> {
    Options::default().mode(Mode::Coverage).layout(case.layout())
}

#[test]
fn known_areas() {
    let pixel = |rings: Vec<Ring>| {
        let case = Case::new("one pixel", 1, 1, &[rings]);
        let (vertices, options) = (case.vertices::<f64>(), options(&case));
        [rasterize(&vertices, 1, 1, &options), reference::rasterize(&vertices, 1, 1, &options)]
            .map(|image| image.unwrap().sum())
    };
    let half = rectangle([0.0, 0.0, 0.5, 1.0]);
    assert_eq!(pixel(vec![vec![[0.0, 0.0], [1.0, 1.0], [1.0, 0.0], [0.0, 1.0]]]), [0.5; 2]);
    assert_eq!(pixel(vec![half.clone(); 2]), [0.0; 2]);
    assert_eq!(pixel(vec![half.clone(); 3]), [0.5; 2]);
    assert_eq!(pixel(vec![half.clone(), rectangle([0.5, 0.0, 1.0, 1.0])]), [1.0; 2]);
    assert_eq!(pixel(vec![half.clone(), rectangle([-1e15, 0.75, 1e15, 1e15])]), [0.5; 2]);
    assert_eq!(pixel(vec![star(5, 2, [0.4, 0.6], 0.7); 2]), [0.0; 2]);
    assert_eq!(pixel(vec![half, rectangle([0.0, 0.0, 1.0, 0.25])]), [0.5; 2]);
}

#[test]
fn areas_match_the_reference() {
    fn check<T: Real>(case: &Case, expected: &ArrayD<f64>) {
        let (options, expected) = (options(case), expected.mapv(T::of));
        for level in levels() {
            case.assert_images(&options, &render_at::<T>(level, case, &options), expected.as_slice().unwrap());
        }
    }
    for case in crossing_cases().into_iter().chain(overlapping_cases()).chain((0..cases(60)).map(lattice_case)) {
        let expected = reference::rasterize(&case.vertices::<f64>(), case.height, case.width, &options(&case)).unwrap();
        check::<f32>(&case, &expected);
        check::<f64>(&case, &expected);
    }
}

#[test]
fn pixels_away_from_the_outline_are_exactly_0_or_1() {
    let mut rings = scribbles(3, [100, 150], 150, 5, 4.0);
    rings.push(star(7, 3, [70.0, 50.0], 60.0));
    let case = Case::new("crossed rings", 100, 150, &[rings]);
    let (vertices, options) = (case.vertices::<f64>(), options(&case));
    let image = rasterize(&vertices, 100, 150, &options).unwrap();
    let distances = rasterize(&vertices, 100, 150, &options.mode(Mode::SignedDistance)).unwrap();
    let far = Vec::from_iter(image.iter().zip(&distances).filter(|(_, distance)| distance.abs() > 0.75));
    assert!(far.len() > 5000 && far.iter().all(|&(&share, &distance)| share == f64::from(distance > 0.0)));
}

#[test]
fn gradients_match_finite_differences() {
    for case in crossing_cases() {
        let (vertices, upstream, options) = (case.vertices::<f64>(), case.upstream::<f64>(), options(&case));
        for seed in 0..3 {
            let direction = uniform::<f64>(&mut rng(seed), vertices.shape(), -1.0, 1.0);
            let images = |step: f64| -> ArrayD<f64> {
                rasterize(&(&vertices + &direction * step), case.height, case.width, &options).unwrap()
            };
            let expected = ((images(1e-7) - images(-1e-7)) * &upstream).sum() / 2e-7;
            for level in levels() {
                let gradient = differentiate_at::<f64>(level, &case, &options, &upstream);
                let slope: f64 = gradient.iter().zip(&direction).map(|(gradient, step)| gradient * step).sum();
                assert_close(&[slope], &[expected], 1e-4, &case.name);
            }
        }
    }
}

#[test]
fn the_two_loops_of_a_bow_tie_pull_opposite_ways() {
    let bow_tie = array![[1.0, 1.0], [3.0, 3.0], [3.0, 1.0], [1.0, 3.0]];
    let gradient = rasterize_backward(&bow_tie, &Array2::ones((4, 4)), &Options::default().mode(Mode::Coverage));
    let expected = [-0.5, -0.5, 0.5, 0.5, 0.5, -0.5, -0.5, 0.5];
    assert_close(gradient.unwrap().as_slice().unwrap(), &expected, 1e-12, &"bow tie");
}

/// Comparing all pairs of these rings would take minutes.
#[test]
fn many_rings_have_their_area() {
    let image = |rings: Vec<Ring>| {
        let case = Case::new("many rings", 50, 50, &[rings]);
        rasterize(&case.vertices::<f64>(), 50, 50, &options(&case)).unwrap()
    };
    let corners = (0..200 * 200).map(|ring| [ring % 200, ring / 200].map(|index| 0.25 * f64::from(index)));
    let apart = image(corners.map(|[x, y]| rectangle([x, y, x + 0.125, y + 0.125])).collect());
    assert_close(apart.as_slice().unwrap(), &[0.25; 2500], 1e-12, &"squares");

    let diamond = |r: f64| vec![[25.0 - r, 25.0], [25.0, 25.0 - r], [25.0 + r, 25.0], [25.0, 25.0 + r]];
    assert_close(&[image(vec![diamond(3.0); 20_001]).sum()], &[18.0], 1e-10, &"equal");
    // The squares of 1 to n, with alternating signs, add up to n (n + 1) / 2.
    let nested = image((1..=8192).map(|ring| diamond(f64::from(ring) / 512.0)).collect());
    assert_close(&[nested.sum()], &[8192.0 * 8193.0 / 512.0 / 512.0], 1e-10, &"nested");
}
