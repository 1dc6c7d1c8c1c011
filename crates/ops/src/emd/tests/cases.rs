//! The cases that every solver must get right.

use ndarray::{Array2, Array3, ArrayD, ArrayView2, Axis, s};
use rand::Rng;
use rand::seq::SliceRandom;

use crate::Real;
use crate::base::testing::{rng, uniform};
use crate::emd::{HostMatching, Options, reference};

/// Each bends two uniform clouds, given a point's row, an axis, and the two values there.
type Shape = fn(usize, usize, f64, f64) -> (f64, f64);

fn beyond(holds: bool, distance: f64) -> f64 {
    if holds { distance } else { 0.0 }
}

fn slanted(row: usize, axis: usize) -> (f64, f64) {
    let [x, y] = rng(row as u64).random::<[f64; 2]>().map(|along| along * (1.0 - 1.5 * axis as f64));
    (x, y)
}

pub const SHAPES: [(&str, Shape); 21] = [
    ("uniform", |_, _, x, y| (x, y)),
    ("identical", |_, _, _, y| (y, y)),
    ("nearly identical", |_, _, x, y| (y + 1e-4 * x, y)),
    ("collapsed", |_, _, _, y| (0.4, y)),
    ("collapsed target", |_, _, x, _| (x, 0.4)),
    ("shrunk", |_, _, x, y| (0.4 + 0.2 * x, y)),
    ("equal points", |_, _, x, y| ((2.0 * x).round(), (2.0 * y).round())),
    ("line", |_, axis, x, y| (beyond(axis == 0, x), beyond(axis == 0, y))),
    ("slanted line", |row, axis, _, _| slanted(row, axis)),
    ("rod", |_, axis, x, y| if axis == 0 { (x, y) } else { (0.003 * x, 0.003 * y) }),
    ("few places", |_, axis, x, y| (beyond(axis == 0, (5.0 * x).floor()), beyond(axis == 0, (5.0 * y).floor()))),
    ("nearly equal points", |_, _, x, y| (x.round() + 1e-5 * x, y.round() + 1e-5 * y)),
    ("signed zeros", |row, _, x, y| (if row % 2 == 0 { -0.0 } else { x }, beyond(row % 3 > 0, y))),
    ("extreme", |_, _, x, y| (x * 1e30 - 5e29, y * 1e30 - 5e29)),
    ("clusters", |row, _, x, y| (x + beyond(row < 10, 100.0), y + beyond(row < 30, 100.0))),
    ("clusters off by one", |row, _, x, y| (x + beyond(row < 40, 100.0), y + beyond(row < 41, 100.0))),
    ("outliers", |row, _, x, y| (x, y + beyond(row < 3, 30.0 * row as f64))),
    ("shared outlier", |row, _, x, y| if row == 0 { (1e9, 1e9) } else { (x, y) }),
    ("offset", |_, _, x, y| (x + 1e5, y + 1e5)),
    ("huge", |_, _, x, y| (x * 1e18, y * 1e18)),
    ("tiny", |_, _, x, y| (x * 1e-15, y * 1e-15)),
];

/// Both sides of: a CPU tile and the share of spare targets that needs no dummies; a list and a GPU tile; clouds
/// that are sorted and may be lines; the queue's shared slots and a second block; a full block of threads.
const SIZES: [[usize; 2]; 18] = [
    [1, 1],
    [1, 2],
    [2, 1],
    [15, 15],
    [16, 17],
    [17, 18],
    [31, 31],
    [32, 32],
    [33, 33],
    [127, 127],
    [128, 128],
    [129, 129],
    [256, 255],
    [257, 257],
    [3, 384],
    [385, 40],
    [20, 512],
    [513, 9],
];
const TOLERANCES: [f64; 4] = [0.05, 0.0, 0.05, 0.01];

pub struct Case<T> {
    pub name: String,
    pub x: Array2<T>,
    pub y: Array2<T>,
    pub options: Options<'static>,
}

impl<T: Real> Case<T> {
    pub fn new(
        seed: u64,
        (name, shape): (&str, Shape),
        [n, m]: [usize; 2],
        width: usize,
        options: Options<'static>,
    ) -> Self {
        let mut rng = rng(seed);
        let both = Array2::from_shape_fn((n.max(m), width), |(row, axis)| shape(row, axis, rng.random(), rng.random()));
        let mut rows: Vec<usize> = (0..m).collect();
        rows.shuffle(&mut rng);
        let x = both.slice(s![..n, ..]).mapv(|pair| T::of(pair.0));
        let y = both.select(Axis(0), &rows).mapv(|pair| T::of(pair.1));
        // The squares of these would not fit the result.
        let options = options.squared(options.squared && name != "extreme");
        Self { name: format!("{name}, seed {seed}, {n} x {m} x {width}, {options:?}"), x, y, options }
    }

    /// Uniform clouds at each boundary, and each shape with equal and with unequal sizes.
    pub fn table() -> Vec<Self> {
        let sized =
            SIZES.into_iter().zip([3, 4, 2].into_iter().cycle()).map(|(sizes, width)| (SHAPES[0], sizes, width));
        let shaped = [([130, 130], 3), ([62, 64], 2)].map(|(sizes, width)| SHAPES.map(|shape| (shape, sizes, width)));
        let case = |(index, (shape, sizes, width)): (usize, _)| {
            let options = Options::default().tolerance(TOLERANCES[index % 4]).squared(index % 5 == 2);
            Self::new(index as u64, shape, sizes, width, options)
        };
        sized.chain(shaped.into_iter().flatten()).enumerate().map(case).collect()
    }

    /// Clouds with enough targets for tilted tiles, for refills of only some rows, and for several supertiles.
    pub fn distant() -> Vec<Self> {
        let [apart, offset, around, sheets]: [Shape; 4] = [
            |_, _, x, y| (x + 3.0, y),
            |_, _, x, y| (x * 1e12 + 1.002e15, y * 1e12 + 1e15),
            |_, axis, x, y| (0.4 + 0.2 * x, if axis == 0 { y.round() } else { y }),
            |row, axis, x, y| if axis == 2 { (beyond(row % 2 == 0, 2.0), 1.0) } else { (x, y) },
        ];
        let case = |(seed, (shape, sizes, width, tolerance, squared))| {
            let options = Options::default().tolerance(tolerance).squared(squared);
            Self::new(seed as u64, ("distant", shape), sizes, width, options)
        };
        let cases = [
            (apart, [512, 512], 3, 0.0, false),
            (apart, [520, 530], 2, 0.001, true),
            (apart, [100, 2049], 3, 0.0, false),
            (offset, [513, 513], 3, 0.001, false),
            (around, [560, 560], 3, 0.01, false),
            (around, [150, 1024], 3, 0.001, true),
            (sheets, [544, 544], 3, 0.0, true),
        ];
        cases.into_iter().enumerate().map(case).collect()
    }

    /// Clouds with just enough points to end in swaps.
    pub fn swapping() -> Vec<Self> {
        let cases = [([1400, 1400], 3, false), ([1380, 1400], 4, true)];
        let case = |(sizes, width, squared)| Self::new(0, SHAPES[0], sizes, width, Options::default().squared(squared));
        cases.into_iter().map(case).collect()
    }

    /// Clouds that are padded with zeros, with squared distances.
    pub fn padded() -> Vec<Self> {
        let [at_corner, inside, halfway]: [Shape; 3] = [
            |row, _, x, y| (beyond(row < 150, x), beyond(row < 170, y)),
            |row, _, x, y| (beyond(row < 200, x - 0.5), beyond(row < 190, y - 0.5)),
            // Every best way leads through zero.
            |row, _, x, y| (beyond(row < 120, x + 1.0), beyond(row < 120, -y - 1.0)),
        ];
        let cases = [(at_corner, [300, 300]), (inside, [300, 310]), (inside, [260, 400]), (halfway, [300, 300])];
        let case = |(seed, (shape, sizes))| {
            Self::new(seed as u64, ("padded", shape), sizes, 3, Options::default().squared(true))
        };
        cases.into_iter().enumerate().map(case).collect()
    }

    /// Clouds too large for the reference, with enough points for rounds of bids and lifts of the prices.
    pub fn large() -> Vec<Self> {
        // Dense spots in a row amid sparse ground, as in a lidar map. The clouds have other shares of each spot.
        let map: Shape = |row, axis, x, y| {
            let [along, across] = [x, y].map(|value| (2.0 * value - 1.0).powi(3) * if axis == 2 { 0.5 } else { 8.0 });
            let spot = |first_share: usize| beyond(axis == 0, 10.0 * ((row + first_share) / 5200).min(5) as f64);
            (along + spot(0), across + spot(150))
        };
        // One pair is nearly the whole cost, so prices in `f32` cannot prove the tolerance.
        let astray: Shape = |row, _, x, y| (x + beyond(row < 10_000, 1e4), y + beyond(row < 10_001, 1e4));
        // Equal bidders crowd into one district.
        let heaps: Shape = |_, _, x, y| (0.2 + 0.6 * x.round(), y);
        let cases = [
            (map, [50_000, 50_000], 0.1, false),
            (map, [14_000, 14_100], 0.05, true),
            (heaps, [9000, 9000], 0.05, false),
            (astray, [20_000, 20_000], 0.009, false),
        ];
        let case = |(seed, (shape, sizes, tolerance, squared))| {
            Self::new(seed as u64, ("large", shape), sizes, 3, Options::default().tolerance(tolerance).squared(squared))
        };
        cases.into_iter().enumerate().map(case).collect()
    }

    /// Goes through the shapes in turn.
    pub fn random(seed: u64) -> Self {
        let mut rng = rng(!seed);
        let most = if rng.random_bool(0.25) { 200 } else { 70 };
        let n = rng.random_range(1..most);
        let m = [n, n, n + rng.random_range(1..9), rng.random_range(1..most)][rng.random_range(0..4)];
        let width = [1, 2, 3, 3, 3, 5][rng.random_range(0..6)];
        let options = Options::default().tolerance(TOLERANCES[rng.random_range(0..4)]).squared(rng.random_bool(0.3));
        Self::new(seed, SHAPES[seed as usize % SHAPES.len()], [n, m], width, options)
    }

    pub fn optimum(&self) -> f64 {
        let best = reference::emd(&self.x, &self.y, &self.options).unwrap();
        assert_matching(self.x.view(), self.y.view(), self.options.squared, &best)[0]
    }

    /// Each of two results must prove the tolerance, by a bound that the other's matching does not undercut.
    pub fn assert_both_solved(&self, found: [&HostMatching<T>; 2]) {
        let best = found.map(|found| found.cost[[]].as_f64()).into_iter().fold(f64::INFINITY, f64::min);
        found.into_iter().for_each(|found| self.assert_solved(best, found));
    }

    pub fn assert_solved(&self, optimum: f64, found: &HostMatching<T>) {
        let [cost, lower] = assert_matching(self.x.view(), self.y.view(), self.options.squared, found);
        let slack = 1.0 + if size_of::<T>() == 4 { 1e-6 } else { 1e-10 };
        let proven = cost <= (1.0 + self.options.tolerance) * lower * slack;
        assert!(found.converged[[]] && proven, "{}: {cost} above {lower}", self.name);
        assert!(lower <= optimum * slack && optimum <= cost * slack, "{}: {lower}, {optimum}, {cost}", self.name);
    }
}

/// Checks that one pair's result is a matching with the stated distances, and returns its cost and bound.
pub fn assert_matching<T: Real>(
    x: ArrayView2<T>,
    y: ArrayView2<T>,
    squared: bool,
    found: &HostMatching<T>,
) -> [f64; 2] {
    let close = |a: T, b: f64| (a.as_f64() - b).abs() <= 1e-6 * b;
    let (mut used, mut sum) = (vec![false; y.nrows()], 0.0);
    for (row, (&partner, &distance)) in found.assignment.iter().zip(&found.distances).enumerate() {
        let mut expected = 0.0;
        if partner != -1 {
            assert!(!std::mem::replace(&mut used[partner as usize], true), "{partner} is used twice");
            let squares =
                x.row(row).into_iter().zip(y.row(partner as usize)).map(|(a, b)| (a.as_f64() - b.as_f64()).powi(2));
            expected = squares.sum::<f64>().powf(if squared { 1.0 } else { 0.5 });
        }
        assert!(close(distance, expected), "row {row}: {distance} for {expected}");
        sum += expected;
    }
    let count = x.nrows().min(y.nrows());
    assert_eq!(used.iter().filter(|&&used| used).count(), count);
    assert!(close(found.cost[[]], sum / count as f64));
    [found.cost[[]].as_f64(), found.lower_bound[[]].as_f64()]
}

pub fn clouds(seed: u64, shape: [usize; 3]) -> Array3<f32> {
    uniform(&mut rng(seed), &shape, 0.0, 1.0).into_dimensionality().unwrap()
}

pub type Solve<'a> = &'a dyn Fn(&ArrayD<f32>, &ArrayD<f32>, &Options) -> HostMatching<f32>;

pub fn check_fixed_answers(solve: Solve) {
    check_known_answers(solve);
    check_padded_batch(solve);
    check_openings(solve);
    check_work_limit(solve);
    check_looser_tolerances_do_less(solve);
}

pub fn check_known_answers(solve: Solve) {
    let on_axis = |x: &[f32], y: &[f32]| {
        let [x, y] = [x, y].map(|values| ArrayD::from_shape_vec(vec![values.len(), 1], values.to_vec()).unwrap());
        let found = solve(&x, &y, &Options::default());
        (found.cost[[]], found.assignment.into_iter().collect::<Vec<_>>())
    };
    assert_eq!(on_axis(&[0.0, 1.0], &[1.0, 2.0]).0, 1.0);
    assert_eq!(on_axis(&[0.0, 100.0], &[110.0, 10.0]), (10.0, vec![1, 0]));
    assert_eq!(on_axis(&[0.0], &[0.1]), (0.1, vec![0]));
    assert_eq!(on_axis(&[9.0, 0.0, 5.0], &[4.0]), (1.0, vec![-1, -1, 0]));
    assert_eq!(on_axis(&[0.0, 1e30], &[2e30, 1e30]).0, 1e30);
    assert_eq!(on_axis(&[1.0], &[]), (0.0, vec![-1]));
    assert_eq!(on_axis(&[], &[1.0]), (0.0, vec![]));
}

fn check_padded_batch(solve: Solve) {
    let (x_lengths, y_lengths) = ([50, 0, 20, 45, 50, 7, 50, 50], [50, 9, 60, 3, 55, 0, 49, 1]);
    let (mut x, mut y) = (clouds(1, [8, 50, 3]), clouds(2, [8, 60, 3]));
    for (cloud, lengths) in [(&mut x, x_lengths), (&mut y, y_lengths)] {
        (0..8).for_each(|item| cloud.slice_mut(s![item, lengths[item] as usize.., ..]).fill(f32::NAN));
    }
    let options = Options::default().tolerance(0.0).x_lengths(&x_lengths).y_lengths(&y_lengths);
    let (x, y) = (x.into_dyn(), y.into_dyn());
    let (found, best) = (solve(&x, &y, &options), reference::emd(&x, &y, &options).unwrap());
    assert_eq!((found.assignment, found.cost, found.converged), (best.assignment, best.cost, best.converged));
    let none = ArrayD::zeros(vec![0, 4, 3]);
    assert_eq!(solve(&none, &none, &Options::default()).assignment.shape(), [0, 4]);
}

/// With no effort allowed there is no bid, so only an opening can prove these.
fn check_openings(solve: Solve) {
    for (shape, sizes, tolerance) in [
        ("line", [200, 200], 0.0),
        ("slanted line", [150, 150], 0.01),
        ("collapsed", [140, 145], 0.01),
        ("collapsed", [200, 90], 0.01),
    ] {
        let shape = SHAPES.into_iter().find(|(name, _)| *name == shape).unwrap();
        let case = Case::new(0, shape, sizes, 3, Options { effort: 0, ..Options::default().tolerance(tolerance) });
        case.assert_solved(
            case.optimum(),
            &solve(&case.x.clone().into_dyn(), &case.y.clone().into_dyn(), &case.options),
        );
    }
    let on_three_places = |counts: [usize; 3]| {
        let rows =
            [[0.0, 0.0], [3.0, 4.0], [0.0, 9.0]].into_iter().zip(counts).flat_map(|(place, count)| vec![place; count]);
        Array2::from(rows.collect::<Vec<_>>()).into_dyn()
    };
    let found = solve(
        &on_three_places([90, 50, 60]),
        &on_three_places([50, 90, 60]),
        &Options { effort: 0, ..Options::default() },
    );
    assert_eq!((found.cost[[]], found.converged[[]]), (1.0, true));
}

fn check_work_limit(solve: Solve) {
    let [x, y] = [1, 2].map(|seed| clouds(seed, [1, 200, 3]).remove_axis(Axis(0)));
    let case =
        Case { name: "limited".into(), x, y, options: Options { effort: 1, ..Options::default().tolerance(0.0) } };
    let found = solve(&case.x.clone().into_dyn(), &case.y.clone().into_dyn(), &case.options);
    let [cost, lower] = assert_matching(case.x.view(), case.y.view(), false, &found);
    assert!(!found.converged[[]] && 0.0 < lower && lower < case.optimum() && case.optimum() < cost);
}

/// Work is counted as the least limit on it that lets the call converge.
fn check_looser_tolerances_do_less(solve: Solve) {
    let spare = Case::new(1, SHAPES[0], [300, 360], 3, Options::default());
    let picked = [Case::swapping().remove(0), Case::distant().remove(4), Case::padded().remove(1), spare];
    for case in picked {
        let (x, y) = (case.x.clone().into_dyn(), case.y.clone().into_dyn());
        let solve = |tolerance, effort| solve(&x, &y, &Options { effort, ..case.options.tolerance(tolerance) });
        let (mut needed, mut at_loosest, mut looser) = (0, None, None::<HostMatching<f32>>);
        for tolerance in [1.0, 0.2, 0.1, 0.05, 0.03, 0.01, 0.004, 0.001] {
            let name = format!("{}, tolerance {tolerance}", case.name);
            assert!(needed == 0 || !solve(tolerance, needed - 1).converged[[]], "{name} takes less than {needed}");
            while !solve(tolerance, needed).converged[[]] {
                needed += 1 + needed / 4;
            }
            while needed > 0 && solve(tolerance, needed - 1).converged[[]] {
                needed -= 1;
            }
            at_loosest.get_or_insert(needed);
            let found = solve(tolerance, Options::default().effort);
            if let Some(looser) = looser.replace(found.clone()) {
                let is_enough = f64::from(looser.cost[[]] / looser.lower_bound[[]]) < 1.0 + 0.99 * tolerance;
                assert!(!is_enough || found == looser, "{name} goes on after it is proven");
            }
        }
        assert!(at_loosest < Some(needed), "{}", case.name);
    }
}
