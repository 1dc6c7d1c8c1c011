use ndarray::{Array2, ArrayD, Axis, array, s};
use polykern_gpu::{DeviceArray, Element, Stream};
use rand::Rng;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::cuda::Plan;
use super::{cpu, cuda};
use crate::base::cpu::levels;
use crate::base::testing::{assert_compiles, cases, devices, for_each_seed, rng, stream, uniform};
use crate::neighbors::cuda::search::{Cloud, Search};
use crate::neighbors::request::{Metric, Pair, SearchSpec};
use crate::neighbors::{KnnOptions, reference};
use crate::{Real, Sizes};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Data {
    Uniform,
    /// Uniform, far from the origin.
    Far,
    /// A curved surface, as the features of a scan are.
    Surface,
    /// Every 64th row is in the same cluster.
    Periodic,
    /// Clusters of 24 rows, each so tight that the filter's rounding reorders it.
    Knots,
    /// Each row is there three times.
    Repeats,
    Huge,
    Tiny,
    Lattice,
    /// Half of the rows are the same.
    Mass,
    /// Some squared distances overflow.
    Overflowing,
    /// Squared distances underflow.
    Underflowing,
    /// A few rows are so far out that float16 cannot hold them.
    Outliers,
}

use Data::*;

/// The filter must answer nearly every query of these.
const EASY: [Data; 8] = [Uniform, Far, Surface, Periodic, Knots, Repeats, Huge, Tiny];
const HARD: [Data; 5] = [Lattice, Mass, Overflowing, Underflowing, Outliers];

/// Rows with the same structure, whatever the seed.
fn rows<T: Real>(seed: u64, count: usize, width: usize, data: Data) -> Array2<T> {
    let noise = uniform::<f64>(&mut rng(seed), &[count, width], -1.0, 1.0);
    let shared = uniform::<f64>(&mut rng(7), &[count + 2, width], -1.0, 1.0);
    let (largest, least) = (T::max_value().as_f64().sqrt(), T::min_positive_value().as_f64().sqrt());
    Array2::from_shape_fn((count, width), |(row, axis)| {
        let (own, of_row) = (noise[[row, axis]], |row: usize| shared[[row, axis]]);
        T::of(match data {
            Uniform => own,
            Far => own + 1e4 * of_row(0),
            Surface => (noise[[row, 0]] * of_row(0) + noise[[row, 1]] * of_row(1)).max(0.0),
            Periodic => 0.3 * own + of_row(row % 64),
            Knots => own * [1e-2, 1e-3, 1e-4, 1e-6][row / 24 % 4] + of_row(row / 24),
            Repeats => of_row(row / 3),
            Huge => own * largest * 1e-4,
            Tiny => own * least * 1e2,
            Lattice => (0.6 * own).round(),
            Mass => own * (row % 2) as f64,
            Overflowing => own * largest * 1.4 / (width as f64).sqrt(),
            Underflowing => own * least * T::epsilon().as_f64().sqrt(),
            Outliers => own * if row % 100 == 99 { 1e5 } else { 1.0 },
        })
    })
}

#[derive(Clone, Debug)]
struct Case {
    seed: u64,
    points: Vec<usize>,
    /// With none, the queries are the points.
    queries: Vec<usize>,
    width: usize,
    k: usize,
    data: Data,
    packed: bool,
}

/// A padded or packed batch, and its lengths or offsets.
type Side<T> = (ArrayD<T>, Vec<i64>);

impl Case {
    fn new(points: &[usize], queries: &[usize], width: usize, k: usize, data: Data, packed: bool) -> Self {
        Self { seed: 0, points: points.to_vec(), queries: queries.to_vec(), width, k, data, packed }
    }

    fn random(seed: u64, most_items: usize, most_queries: usize) -> Self {
        let mut rng = rng(seed);
        let items = rng.random_range(1..=most_items);
        let [points, queries] =
            [1500, most_queries].map(|most| Vec::from_iter((0..items).map(|_| rng.random_range(1..most))));
        let width = *[9, 16, 24, 33, 64, 100, 200].choose(&mut rng).unwrap();
        let k = *[1, 2, 10, 20, 32, 33, 100, 128].choose(&mut rng).unwrap();
        let data = *[&EASY[..], &HARD].concat().choose(&mut rng).unwrap();
        Self { seed, points, queries, width, k, data, packed: rng.random() }
    }

    fn sides<T: Real>(&self) -> [Side<T>; 2] {
        let side = |seed: u64, sizes: &[usize]| {
            let longest = sizes.iter().copied().max().unwrap_or(0);
            let mut padded = ArrayD::from_elem(&[sizes.len(), longest, self.width][..], T::nan());
            let (mut packed, mut offsets) = (Array2::zeros((0, self.width)), vec![0]);
            for (item, &size) in sizes.iter().enumerate() {
                let cloud = rows::<T>(100 * seed + item as u64, size, self.width, self.data);
                padded.slice_mut(s![item, ..size, ..]).assign(&cloud);
                packed.append(Axis(0), cloud.view()).unwrap();
                offsets.push(packed.nrows() as i64);
            }
            let lengths = Vec::from_iter(sizes.iter().map(|&size| size as i64));
            if self.packed { (packed.into_dyn(), offsets) } else { (padded, lengths) }
        };
        let points = side(2 * self.seed + 10, &self.points);
        let queries = if self.queries.is_empty() { points.clone() } else { side(2 * self.seed + 11, &self.queries) };
        [points, queries]
    }

    fn sizes<'a, T>(&self, sides: &'a [Side<T>; 2]) -> [Sizes<'a>; 2] {
        sides.each_ref().map(|(_, table)| if self.packed { Sizes::Offsets } else { Sizes::Lengths }(table.into()))
    }

    fn pair<'a, T>(&self, sides: &'a [Side<T>; 2]) -> Pair<'a> {
        let [sizes, query_sizes] = self.sizes(sides);
        Pair::of_search(sides[0].0.shape(), sides[1].0.shape(), sizes, query_sizes).unwrap()
    }

    fn spec<T: Real>(&self) -> SearchSpec<T> {
        SearchSpec::nearest(self.k, Metric::Squared).unwrap()
    }

    fn expected<T: Real>(&self, sides: &[Side<T>; 2]) -> (Vec<i64>, Vec<T>) {
        reference::search(&self.pair(sides), flat(sides), self.spec())
    }
}

fn flat<T>(sides: &[Side<T>; 2]) -> [&[T]; 2] {
    sides.each_ref().map(|(values, _)| values.as_slice().unwrap())
}

/// Returns the share of the queries that the filter gave up. The case has one cloud.
fn check_cpu<T: Real>(case: &Case) -> f64 {
    let sides = case.sides::<T>();
    let ((indices, distances), [points, queries]) = (case.expected(&sides), flat(&sides));
    let check = |level| {
        let found = cpu::nearest(level, points, queries, case.width, case.k).unwrap();
        for (row, found) in found.iter().enumerate() {
            let ranks = row * case.k..row * case.k + case.k.min(case.points[0]);
            let expected = Vec::from_iter(ranks.map(|at| (distances[at], indices[at] as u32)));
            assert!(found.as_ref().is_none_or(|found| *found == expected), "row {row} of {case:?} {level:?}");
        }
        found.iter().filter(|found| found.is_none()).count() as f64 / found.len() as f64
    };
    levels().into_iter().map(check).fold(0.0, f64::max)
}

#[test]
fn cpu_filter_is_exact_and_answers_ordinary_data() {
    [&EASY[..], &HARD].concat().into_par_iter().for_each(|data| {
        let case = Case::new(&[1100], &[40], 37, 5, data, false);
        let left = check_cpu::<f32>(&case).max(check_cpu::<f64>(&case));
        assert!(left == 0.0 || HARD.contains(&data), "{left} of {case:?}");
    });
}

#[test]
fn cpu_filter_is_exact_on_random_cases() {
    let case = |seed| Case::random(seed, 1, 12);
    for_each_seed(40, [&|seed| _ = check_cpu::<f32>(&case(seed)), &|seed| _ = check_cpu::<f64>(&case(seed))]);
}

#[test]
fn cpu_brute_force_takes_what_the_filter_leaves() {
    let case = Case::new(&[700, 3, 0], &[33, 2, 1], 128, 1, Mass, false);
    let mut sides = case.sides::<f32>();
    // These queries are far from the mass of equal points.
    let near_others = sides[0].0.slice(s![0, 1..33;2, ..]).to_owned();
    sides[1].0.slice_mut(s![0, 1..33;2, ..]).assign(&near_others);
    assert!(cpu::is_faster(&case.spec::<f32>(), 700, 128, 33));
    let [points, queries] = flat(&sides);
    let found = cpu::nearest(levels()[0], &points[..700 * 128], &queries[..33 * 128], 128, 1).unwrap();
    assert!(found[0].is_none() && found[1].is_some());
    let found = crate::neighbors::cpu::search(levels()[0], &case.pair(&sides), flat(&sides), case.spec()).unwrap();
    assert!(found == case.expected(&sides));
}

#[test]
fn kernels_compile() {
    assert_compiles(cuda::programs);
}

fn host<T: Element>(array: &DeviceArray<T>) -> Vec<T> {
    array.to_host().unwrap().into_iter().collect()
}

/// Runs the filter alone, on each kind of GPU and with a cloud in one part and in three. Checks the queries that it
/// answers, and returns for each run those that it leaves.
fn check_filter(
    stream: &Stream,
    case: &Case,
    pair: &Pair,
    values: [&ArrayD<f32>; 2],
    expected: &(Vec<i64>, Vec<f32>),
) -> Vec<Vec<usize>> {
    let (values, is_self, k) = (values.map(|values| stream.upload(values).unwrap()), case.queries.is_empty(), case.k);
    let points = Cloud::new(stream, pair.points, values[0].view()).unwrap();
    let queries = Cloud::new(stream, pair.queries, values[usize::from(!is_self)].view()).unwrap();
    let (clouds, rows) = ([&points, &queries], pair.queries.rows());
    let run = |(device, parts)| {
        let mut plan = Plan::new(&pair.points, &pair.queries, is_self, k, device);
        plan.parts = parts;
        // The rows that the filter leaves are read back too.
        let (indices, distances) = (stream.zeros(&[rows, k]).unwrap(), stream.zeros(&[rows, k]).unwrap());
        let search = Search::new(clouds, case.spec(), (indices.ptr(), distances.ptr()));
        let pending = cuda::filter(stream, plan, clouds, case.spec(), search).unwrap();
        let flags = stream.empty::<i32>(&[rows]).unwrap();
        // SAFETY: both have a word for each query.
        unsafe { stream.copy(pending.flags.cast(), flags.ptr(), rows) }.unwrap();
        let (flags, indices, distances) = (host(&flags), host(&indices), host(&distances));
        for row in (0..rows).filter(|&row| flags[row] == 0) {
            let at = row * k..(row + 1) * k;
            let found = (&indices[at.clone()], &distances[at.clone()]);
            assert_eq!(found, (&expected.0[at.clone()], &expected.1[at]), "row {row} of {case:?} {plan:?}");
        }
        Vec::from_iter((0..rows).filter(|&row| flags[row] != 0))
    };
    let with_two_stages = stream.properties().limited_to(polykern_gpu::Properties::of_card(86));
    let devices = devices(stream).into_iter().chain([with_two_stages]);
    devices.flat_map(|device| [(device, 1), (device, 3)]).map(run).collect()
}

/// Returns the largest share of the queries that a run left.
fn check_gpu(case: &Case) -> f64 {
    let sides = case.sides::<f32>();
    let (pair, values) = (case.pair(&sides), sides.each_ref().map(|side| &side.0));
    let left = check_filter(&stream(), case, &pair, values, &case.expected(&sides));
    left.iter().map(Vec::len).max().unwrap() as f64 / pair.queries.rows() as f64
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_filter_is_exact_and_answers_ordinary_data() {
    let mut table = vec![
        Case::new(&[300, 0, 64, 65, 129], &[128, 2, 3, 129, 0], 16, 16, Uniform, true),
        Case::new(&[300, 0, 64, 65, 129], &[128, 2, 3, 129, 0], 9, 16, Uniform, false),
        Case::new(&[257, 128, 1], &[], 32, 1, Uniform, true),
        Case::new(&[900], &[65], 33, 32, Uniform, false),
        Case::new(&[900], &[65], 192, 33, Uniform, false),
        Case::new(&[900], &[65], 193, 128, Uniform, false),
        Case::new(&[500], &[20], 1030, 10, Uniform, false),
        // The first scan takes a sample of this one.
        Case::new(&[20_000], &[40], 24, 2, Periodic, false),
    ];
    table.extend([&EASY[..], &HARD].concat().into_iter().map(|data| Case::new(&[1000], &[], 64, 10, data, false)));
    let is_failure = |(case, left): &(&Case, f64)| *left > 0.01 && EASY.contains(&case.data);
    let failures: Vec<_> = table.par_iter().map(|case| (case, check_gpu(case))).filter(is_failure).collect();
    assert!(failures.is_empty(), "too many queries are left to brute force: {failures:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_filter_is_exact_on_random_cases() {
    (0..cases(100)).into_par_iter().for_each(|seed| _ = check_gpu(&Case::random(seed, 3, 200)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_filter_leaves_bad_input() {
    let (stream, case) = (stream(), Case::new(&[200; 4], &[2; 4], 16, 2, Uniform, false));
    let sides = case.sides::<f32>();
    let (expected, [(mut points, _), (mut queries, _)]) = (case.expected(&sides), sides);
    (points[[0, 150, 1]], queries[[1, 1, 2]]) = (f32::NAN, f32::INFINITY);
    let check = |pair: Pair, left: &[usize]| {
        assert_eq!(check_filter(&stream, &case, &pair, [&points, &queries], &expected), [left; 6]);
    };
    let lengths = stream.upload(&array![200, 200, 201, 200]).unwrap();
    let sizes = Sizes::Lengths(lengths.view().into());
    check(Pair::of_search(points.shape(), queries.shape(), sizes, Sizes::Full).unwrap(), &[0, 1, 3, 4, 5]);
    // This row is rounded by a block that starts in the cloud before.
    let mut late = points.clone();
    late[[3, 0, 0]] = f32::NEG_INFINITY;
    let pair = Pair::of_search(points.shape(), queries.shape(), Sizes::Full, Sizes::Full).unwrap();
    assert_eq!(check_filter(&stream, &case, &pair, [&late, &queries], &expected), [[0, 1, 3, 6, 7]; 6]);
    let falling = [array![0, 400, 200, 600, 800], array![0, 2, 4, 6, 8]].map(|table| stream.upload(&table).unwrap());
    let [sizes, query_sizes] = falling.each_ref().map(|offsets| Sizes::Offsets(offsets.view().into()));
    check(Pair::of_search(&[800, 16], &[8, 16], sizes, query_sizes).unwrap(), &[0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_brute_force_takes_what_the_filter_leaves() {
    // Brute force shares each cloud among several blocks in the first case, and not in the second.
    for (points, queries) in [(20_000, 200), (400, 20_000)] {
        let (stream, case) = (stream(), Case::new(&[points, 300], &[queries, 70], 48, 4, Uniform, true));
        let mut sides = case.sides::<f32>();
        sides[0].0.slice_mut(s![..points * 3 / 4, ..]).fill(5.0);
        sides[1].0.slice_mut(s![40..50, ..]).fill(5.0);
        let (pair, [sizes, query_sizes]) = (case.pair(&sides), case.sizes(&sides));
        assert!(cuda::is_faster(&case.spec::<f32>(), &pair.points, &pair.queries));
        let [points, queries] = sides.each_ref().map(|side| stream.upload(&side.0).unwrap());
        let options = KnnOptions::default().sizes(sizes).query_sizes(query_sizes).squared(true);
        let found = crate::cuda::knn(&stream, &points, &queries, case.k, &options).unwrap();
        assert!((host(&found.indices), host(&found.distances)) == case.expected(&sides), "{case:?}");
    }
}
