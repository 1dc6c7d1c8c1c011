use std::sync::atomic::AtomicBool;

use ndarray::{Array2, Array3, ArrayView2, Axis, arr0, array, s};
use rand::Rng;
use rand::seq::SliceRandom;

use super::cuda::{Plan, Variant};
use super::*;
use crate::cpu::levels;
use crate::testing::{assert_compiles, assert_error, cases, rng, stream, uniform};

/// Each bends two uniform clouds, given a point's row, an axis, and the two values there.
type Shape = fn(usize, usize, f64, f64) -> (f64, f64);

fn beyond(holds: bool, distance: f64) -> f64 {
    if holds { distance } else { 0.0 }
}

const SHAPES: [(&str, Shape); 15] = [
    ("uniform", |_, _, x, y| (x, y)),
    ("identical", |_, _, _, y| (y, y)),
    ("nearly identical", |_, _, x, y| (y + 1e-4 * x, y)),
    ("collapsed", |_, _, _, y| (0.4, y)),
    ("collapsed target", |_, _, x, _| (x, 0.4)),
    ("shrunk", |_, _, x, y| (0.4 + 0.2 * x, y)),
    ("equal points", |_, _, x, y| ((2.0 * x).round(), (2.0 * y).round())),
    ("line", |_, axis, x, y| (beyond(axis == 0, x), beyond(axis == 0, y))),
    ("clusters", |row, _, x, y| (x + beyond(row < 10, 100.0), y + beyond(row < 30, 100.0))),
    ("clusters off by one", |row, _, x, y| (x + beyond(row < 40, 100.0), y + beyond(row < 41, 100.0))),
    ("outliers", |row, _, x, y| (x, y + beyond(row < 3, 30.0 * row as f64))),
    ("shared outlier", |row, _, x, y| if row == 0 { (1e9, 1e9) } else { (x, y) }),
    ("offset", |_, _, x, y| (x + 1e5, y + 1e5)),
    ("huge", |_, _, x, y| (x * 1e18, y * 1e18)),
    ("tiny", |_, _, x, y| (x * 1e-15, y * 1e-15)),
];

struct Case<T> {
    name: String,
    x: Array2<T>,
    y: Array2<T>,
    options: Options<'static>,
}

/// Cases go through the shapes in turn, with sizes up to `most`.
fn case<T: Real>(seed: u64, most: usize) -> Case<T> {
    let (mut rng, (name, shape)) = (rng(seed), SHAPES[seed as usize % SHAPES.len()]);
    let n = if rng.random_bool(0.2) {
        [1, 2, 31, 32, 33, 128, 129][rng.random_range(0..7)]
    } else {
        rng.random_range(1..most)
    };
    let m = [n, n, n + rng.random_range(1..9), rng.random_range(1..most)][rng.random_range(0..4)];
    let width = [1, 2, 3, 3, 3, 5][rng.random_range(0..6)];
    let both = Array2::from_shape_fn((n.max(m), width), |(row, axis)| shape(row, axis, rng.random(), rng.random()));
    let mut rows: Vec<usize> = (0..m).collect();
    rows.shuffle(&mut rng);
    let (x, y) =
        (both.slice(s![..n, ..]).mapv(|pair| T::of(pair.0)), both.select(Axis(0), &rows).mapv(|pair| T::of(pair.1)));
    let options =
        Options::default().tolerance([0.05, 0.05, 0.01, 0.0][rng.random_range(0..4)]).squared(rng.random_bool(0.3));
    Case { name: format!("{name}, seed {seed}, {n} x {m} x {width}, {options:?}"), x, y, options }
}

/// Checks that one pair's result is a matching with the stated distances, and returns its cost and bound.
fn assert_matching<T: Real>(x: ArrayView2<T>, y: ArrayView2<T>, squared: bool, found: &HostMatching<T>) -> [f64; 2] {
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

impl<T: Real> Case<T> {
    fn optimum(&self) -> f64 {
        let best = reference::emd(&self.x, &self.y, &self.options).unwrap();
        assert_matching(self.x.view(), self.y.view(), self.options.squared, &best)[0]
    }

    fn assert_solved(&self, optimum: f64, found: &HostMatching<T>) {
        let [cost, lower] = assert_matching(self.x.view(), self.y.view(), self.options.squared, found);
        let slack = 1.0 + if size_of::<T>() == 4 { 1e-6 } else { 1e-10 };
        let proven = cost <= (1.0 + self.options.tolerance) * lower * slack;
        assert!(found.converged[[]] && proven, "{}: {cost} above {lower}", self.name);
        assert!(lower <= optimum * slack && optimum <= cost * slack, "{}: {lower}, {optimum}, {cost}", self.name);
    }

    fn check_cpu(&self) {
        let (optimum, clouds) = (self.optimum(), host::Clouds::new(&self.x, &self.y, &self.options, false).unwrap());
        for level in levels() {
            self.assert_solved(optimum, &clouds.matching(|x, y| cpu::solve(level, x, y, &self.options)).unwrap());
        }
    }

    fn check_gpu(&self, adjust: impl Fn(Plan) -> Plan) {
        self.assert_solved(self.optimum(), &on_gpu(&self.x, &self.y, &self.options, adjust));
    }
}

fn on_gpu<T: Real, D: Dimension>(
    x: &ArrayRef<T, D>,
    y: &ArrayRef<T, D>,
    options: &Options,
    adjust: impl Fn(Plan) -> Plan,
) -> HostMatching<T> {
    let stream = stream();
    let (x, y) = (stream.upload(x).unwrap(), stream.upload(y).unwrap());
    let found = cuda::emd_with(&stream, [x.view(), y.view()], options, adjust).unwrap();
    Matching {
        cost: found.cost.to_host().unwrap(),
        assignment: found.assignment.to_host().unwrap(),
        distances: found.distances.to_host().unwrap(),
        lower_bound: found.lower_bound.to_host().unwrap(),
        converged: found.converged.to_host().unwrap(),
    }
}

fn clouds(seed: u64, shape: [usize; 3]) -> Array3<f32> {
    uniform(&mut rng(seed), &shape, 0.0, 1.0).into_dimensionality().unwrap()
}

type Solve<'a> = &'a dyn Fn(&ArrayD<f32>, &ArrayD<f32>, &Options) -> HostMatching<f32>;

fn check_known_answers(solve: Solve) {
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

fn check_work_limit(solve: Solve) {
    let [x, y] = [1, 2].map(|seed| clouds(seed, [1, 200, 3]).remove_axis(Axis(0)));
    let case =
        Case { name: "limited".into(), x, y, options: Options { effort: 1, ..Options::default().tolerance(0.0) } };
    let found = solve(&case.x.clone().into_dyn(), &case.y.clone().into_dyn(), &case.options);
    let [cost, lower] = assert_matching(case.x.view(), case.y.view(), false, &found);
    assert!(!found.converged[[]] && 0.0 < lower && lower < case.optimum() && case.optimum() < cost);
}

#[test]
fn known_answers_padding_and_the_work_limit() {
    let solve: Solve = &|x, y, options| emd(x, y, options).unwrap();
    check_known_answers(&|x, y, options| reference::emd(x, y, options).unwrap());
    check_known_answers(solve);
    check_padded_batch(solve);
    check_work_limit(solve);
}

#[test]
fn the_reference_beats_every_other_matching() {
    for seed in 0..20 {
        let [x, y] = [(seed, 3), (seed + 99, 4)].map(|(seed, rows)| clouds(seed, [1, rows, 2]).remove_axis(Axis(0)));
        let choices =
            (0..64).map(|code| [code % 4, code / 4 % 4, code / 16]).filter(|[a, b, c]| a != b && b != c && a != c);
        let least = choices.map(|rows| (&x - &y.select(Axis(0), &rows)).pow2().sum() / 3.0).fold(f32::MAX, f32::min);
        let found = reference::emd(&x, &y, &Options::default().squared(true)).unwrap();
        assert!((found.cost[[]] - least).abs() < 1e-6);
    }
}

#[test]
fn random_cases_keep_the_guarantee() {
    for seed in 0..cases(150) {
        if seed % 4 == 0 { case::<f64>(seed, 200).check_cpu() } else { case::<f32>(seed, 200).check_cpu() }
    }
}

#[test]
fn the_matrix_holds_each_pair() {
    let (a, b, options) = (clouds(1, [3, 40, 3]), clouds(2, [2, 50, 3]), Options::default());
    let costs = emd_matrix(&a, &b, &options).unwrap();
    let alone = |(i, j)| emd(&a.index_axis(Axis(0), i), &b.index_axis(Axis(0), j), &options).unwrap().cost[[]];
    assert_eq!(costs, Array2::from_shape_fn((3, 2), alone).into_dyn());
}

#[test]
fn gradients_follow_the_matching_and_are_zero_where_points_coincide() {
    let (x, y, assignment) =
        (array![[3.0, 4.0], [7.0, 7.0], [1.0, 1.0]], array![[1.0, 1.0], [0.0, 0.0]], array![1, -1, 0]);
    let (of_cost, of_distances) = (arr0(4.0).into_dyn(), array![3.0, 9.0, 9.0].into_dyn());
    for (squared, slope) in [(false, [3.0, 4.0]), (true, [30.0, 40.0])] {
        let (given, options) = ((Some(of_cost.view()), Some(of_distances.view())), Options::default().squared(squared));
        let found = emd_backward(&x, &y, assignment.view().into_dyn(), given.0, given.1, &options).unwrap();
        assert_eq!(found.x, ndarray::arr2(&[slope, [0.0; 2], [0.0; 2]]).into_dyn());
        assert_eq!(found.y, -ndarray::arr2(&[[0.0; 2], slope]).into_dyn());
    }
}

#[test]
fn bad_input_is_named() {
    let (x, options) = (clouds(1, [2, 4, 3]), Options::default());
    assert_error(emd(&x, &clouds(1, [2, 4, 2]), &options), &["[2, 4, 2]", "same last axis"]);
    assert_error(emd(&x, &clouds(1, [3, 4, 3]), &options), &["[3, 4, 3]", "same batch axis"]);
    assert_error(emd(&x, &x, &options.tolerance(f64::NAN)), &["tolerance is NaN"]);
    assert_error(emd(&x, &x, &options.y_lengths(&[1, 5])), &["y_lengths[1] is 5"]);
    assert_error(emd(&x, &(&x / 0.0), &options), &["y holds inf in item 0, row 0"]);
    assert_error(emd(&x, &Array3::zeros((2, MOST_POINTS + 1, 3)), &options), &["down to 1000000 points"]);
    assert_error(emd_matrix(&array![[0.0]], &array![[0.0]], &options), &["two sets of clouds"]);
    let backward = |assignment: Array2<i64>| emd_backward(&x, &x, assignment.view().into_dyn(), None, None, &options);
    assert_error(backward(Array2::zeros((2, 3))), &["assignment has shape [2, 3]"]);
    assert_error(backward(Array2::from_elem((2, 4), 4)), &["assignment holds 4 in item 0, row 0"]);
    assert!(matches!(emd(&x, &x, &options.cancel(&AtomicBool::new(true))), Err(Error::Interrupted)));
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| {
        let mut solvers = Vec::new();
        for (shared, wide) in [(true, false), (false, false), (false, true)] {
            let [single, double] = [false, true].map(|precise| Variant { precise, shared, wide });
            solvers.extend([single.program::<f32>(), double.program::<f32>(), double.program::<f64>()]);
        }
        [solvers, vec![cuda::gradient_program::<f32>(), cuda::gradient_program::<f64>()]].concat()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_known_answers_padding_and_the_work_limit() {
    let solve: Solve = &|x, y, options| on_gpu(x, y, options, |plan| plan);
    check_known_answers(solve);
    check_padded_batch(solve);
    check_work_limit(solve);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_cases_keep_the_guarantee_in_every_variant() {
    for seed in 0..cases(60) {
        let adjust = |mut plan: Plan| {
            plan.variant.shared &= seed % 7 < 4;
            (plan.team, plan.threads) = (1 + seed as usize % 2, if seed % 11 == 0 { plan.threads } else { 64 });
            plan
        };
        if seed % 4 == 0 { case::<f64>(seed, 200).check_gpu(adjust) } else { case::<f32>(seed, 200).check_gpu(adjust) }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_results_do_not_depend_on_the_plan() {
    let (x, y) = (clouds(1, [2, 400, 3]), clouds(2, [2, 400, 3]));
    let [alone, helped] = [(1, true), (3, false)].map(|(team, shared)| {
        on_gpu(&x, &y, &Options::default(), |mut plan| {
            (plan.team, plan.threads, plan.variant.shared) = (team, 128, shared);
            plan
        })
    });
    assert_eq!(alone, helped);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_bad_pairs() {
    let (mut x, y, stream) = (clouds(1, [3, 20, 4]), clouds(2, [3, 20, 4]), stream());
    x[[0, 5, 3]] = f32::NAN;
    let lengths = stream.upload(&array![20, 21, 20]).unwrap();
    let (x, y) = (stream.upload(&x).unwrap(), stream.upload(&y).unwrap());
    let found = cuda::emd(&stream, x.view(), y.view(), &Options::default().y_lengths(lengths.view())).unwrap();
    assert_eq!(found.converged.to_host().unwrap(), array![false, false, true].into_dyn());
    assert_eq!(found.cost.to_host().unwrap().mapv(f32::is_nan), array![true, true, false].into_dyn());
    assert_eq!(found.assignment.to_host().unwrap().sum_axis(Axis(1)), array![-20, -20, 190].into_dyn());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matrix_and_gradients_agree_with_the_cpu() {
    let (x, mut y, stream) = (clouds(1, [5, 30, 3]), clouds(2, [5, 25, 3]), stream());
    y.slice_mut(s![0, .., ..]).assign(&x.slice(s![0, ..25, ..]));
    let (on_x, on_y) = (stream.upload(&x).unwrap(), stream.upload(&y).unwrap());
    for squared in [false, true] {
        let options = Options::default().tolerance(0.0).squared(squared).x_lengths(&[30, 4, 0, 30, 26]);
        let costs = cuda::emd_matrix(&stream, on_x.view(), on_y.view(), &options).unwrap();
        assert_eq!(costs.to_host().unwrap(), emd_matrix(&x, &y, &options).unwrap());

        let found = emd(&x, &y, &options).unwrap();
        let given = [&found.cost + 1.0, &found.distances - 1.0];
        let expected =
            emd_backward(&x, &y, found.assignment.view(), Some(given[0].view()), Some(given[1].view()), &options);
        let (assignment, given) =
            (stream.upload(&found.assignment).unwrap(), given.map(|of| stream.upload(&of).unwrap()));
        let given = (Some(given[0].view()), Some(given[1].view()));
        let got = cuda::emd_backward(&stream, on_x.view(), on_y.view(), assignment.view(), given.0, given.1, &options)
            .unwrap();
        assert_eq!(Gradients { x: got.x.to_host().unwrap(), y: got.y.to_host().unwrap() }, expected.unwrap());
    }
}
