//! One table of clouds and batches, run on every CPU method and instruction set and on every kernel.

use std::collections::BTreeSet;

use ndarray::{Array2, Array3, ArrayD, Axis, array, s};
use rand::Rng;
use rand::rngs::SmallRng;

use super::cpu::Method;
use super::cuda::plan::{Plan, TILES, TeamKernel, plan};
use super::request::{NAMES, Request, padded_axes};
use super::*;
use crate::base::batch::{Batch, flat};
use crate::base::testing::{assert_compiles, assert_deferred, assert_error, devices, for_each_seed, rng, stream};

type Found<T> = Samples<ArrayD<i64>, ArrayD<T>>;
/// Runs a call in each way that a back end has, and hands each result and its label to the last argument.
type Backend<T> = fn(&ArrayD<T>, Count, &Options, &dyn Fn(Found<T>, String));

fn on_cpu<T: Real>(points: &ArrayD<T>, count: Count, options: &Options, check: &dyn Fn(Found<T>, String)) {
    check(fps(points, count, options).unwrap(), "the default".into());
    let request = Request::new(Batch::new(NAMES, points.shape(), options.sizes).unwrap(), count, options).unwrap();
    let methods = [Method::Scan, Method::Shortlist(3), Method::Tree, Method::Rounds(1), Method::Rounds(5)];
    for level in crate::base::cpu::levels() {
        for &method in &methods[..if padded_axes(request.batch.width).is_some() { 5 } else { 2 }] {
            let found = cpu::sample(level, |_| method, &request, &flat(points).unwrap());
            check(found.unwrap(), format!("{method:?} with {level:?}"));
        }
    }
}

fn on_gpu<T: Real>(points: &ArrayD<T>, count: Count, options: &Options, check: &dyn Fn(Found<T>, String)) {
    let stream = stream();
    let (uploaded, [device, oldest]) = (stream.upload(points).unwrap(), devices(&stream));
    let request = Request::new(Batch::new(NAMES, points.shape(), options.sizes).unwrap(), count, options).unwrap();
    // With few multiprocessors and little shared memory, small clouds already make large cells and spill.
    let mut small = oldest;
    small.multiprocessors = 2;
    let teams = |teamwork| Plan { tiles: Vec::new(), teams: Some(teamwork) };
    let mut plans = vec![(device, plan::<T>(&request, device)), (small, plan::<T>(&request, small))];
    plans.extend([device, small].map(|device| (device, teams(TeamKernel::Shortlist))));
    if let Some(axes) = padded_axes(request.batch.width) {
        plans.extend([device, small].map(|device| (device, teams(TeamKernel::Rounds))));
        let tiles = TILES.into_iter().filter(|tile| tile.fits::<T>(axes, request.width, device.shared_memory));
        let holding = tiles.filter(|tile| tile.capacity() >= request.batch.longest()).take(3);
        plans.extend(holding.map(|tile| (device, Plan { tiles: vec![(tile, request.width)], teams: None })));
    }
    // All are queued before any is read, since each wait is long on a GPU that others use too.
    let run = |(device, plan): &(_, Plan)| {
        let found = cuda::sample(&stream, *device, |_, _| plan.clone(), uploaded.view(), count, options).unwrap();
        if points.iter().any(|value| !value.is_finite()) && matches!(options.sizes, Sizes::Full) {
            assert_deferred(&stream, &["earlier fps", "item 1 of points holds NaN or infinity"]);
        }
        found
    };
    for (found, (device, plan)) in Vec::from_iter(plans.iter().map(run)).into_iter().zip(plans) {
        check(found.to_host().unwrap(), format!("{plan:?} on {device:?}"));
    }
}

fn expected<T: Real>(points: &ArrayD<T>, count: Count, options: &Options) -> Found<T> {
    let request = Request::new(Batch::new(NAMES, points.shape(), options.sizes).unwrap(), count, options).unwrap();
    let batch = request.batch;
    let rows = points.to_shape((batch.rows(), batch.width)).unwrap();
    let mut samples = Vec::new();
    for cloud in 0..batch.items {
        let range = batch.range(cloud);
        let origin = if batch.is_packed() { range.start } else { 0 };
        let picks =
            reference::fps(rows.slice(s![range, ..]), request.asked(cloud), &Vec::from_iter(request.given(cloud)));
        samples.extend(picks.into_iter().map(|(index, radius)| ((origin + index) as i64, radius)));
        if !batch.is_packed() {
            samples.resize((cloud + 1) * request.width, (-1, T::zero()));
        }
    }
    let samples = ArrayD::from_shape_vec(request.shape(), samples).unwrap();
    Samples { indices: samples.mapv(|sample| sample.0), radii: Some(samples.mapv(|sample| sample.1)) }
}

fn agrees<T: Real>(backend: Backend<T>, name: &str, points: &ArrayD<T>, count: Count, options: Options) {
    let options = options.radii(true);
    let expected = expected(points, count, &options);
    backend(points, count, &options, &|found, label| {
        let wrong = found.indices.iter().zip(&expected.indices).position(|(found, expected)| found != expected);
        assert!(found == expected, "{name} {:?}, {count:?}, by {label}: first wrong at {wrong:?}", points.shape());
    });
}

const KINDS: [&str; 9] = ["uniform", "clumps", "lattice", "line", "padded", "repeats", "outlier", "huge", "tiny"];

fn cloud<T: Real>(kind: &str, size: usize, dims: usize, rng: &mut SmallRng) -> ArrayD<T> {
    let side = (size as f64).powf(1.0 / dims as f64).ceil().max(2.0) as usize;
    let coordinate = |(row, axis): (usize, usize)| {
        let noise: f64 = rng.random_range(-1.0..1.0);
        match kind {
            "clumps" => (row % 5 * (axis + 1)) as f64 + noise * 0.1_f64.powi(row as i32 % 5),
            "lattice" => (row / side.saturating_pow(axis as u32) % side) as f64,
            "line" => (row * (axis + 1)) as f64,
            "padded" if row >= size / 8 => 0.0,
            "repeats" => (noise * 2.0).round(),
            "outlier" if row == size / 2 => 1e12,
            "huge" => noise * T::max_value().as_f64().sqrt() * 3.0,
            "tiny" => noise * T::min_positive_value().as_f64().sqrt() * 1e-3,
            _ => noise,
        }
    };
    Array2::from_shape_fn((size, dims), coordinate).mapv(T::of).into_dyn()
}

fn known_answers<T: Real>(backend: Backend<T>) {
    let table: [(&[f64], &[i64]); 4] = [
        (&[0.0, 0.0, 1.0, 1.0], &[0, 2, 1, 3]),
        (&[1.0, 0.5, 0.0], &[0, 2]),
        (&[0.0, 300.0, 1000.0], &[0, 2]),
        (&[7.0], &[0]),
    ];
    for (line, answer) in table {
        let points = Array2::from_shape_fn((line.len(), 1), |(row, _)| T::of(line[row])).into_dyn();
        backend(&points, answer.len().into(), &Options::default(), &|found, label| {
            assert_eq!((found.indices.as_slice(), found.radii), (Some(answer), None), "{label}");
        });
    }
}

fn hard_clouds<T: Real>(backend: Backend<T>) {
    for kind in KINDS {
        for (size, dims, count) in [(1300, 3, 400), (200, 2, 200), (300, 7, 90), (150, 9, 40), (31, 9, 31)] {
            agrees(backend, kind, &cloud(kind, size, dims, &mut rng(1)), count.into(), Options::default());
        }
    }
}

fn boundaries<T: Real>(backend: Backend<T>) {
    let sizes = BTreeSet::from_iter(TILES.map(|tile| tile.capacity()).into_iter().chain([32, 64, 256, 16384]));
    for size in sizes.into_iter().flat_map(|size| [size, size + 1]) {
        let options = Options::default().start(Start::Index(size as i64 - 1));
        agrees(backend, "uniform", &cloud("uniform", size, 3, &mut rng(2)), size.min(70).into(), options);
    }
    // The lengths of the shortlist, the limits of the plans, and the runs that are merged into order.
    for count in [1, 32, 64, 100, 128, 256, 512].into_iter().flat_map(|count| [count, count + 1]) {
        agrees(backend, "uniform", &cloud("uniform", 600, 3, &mut rng(2)), count.into(), Options::default());
    }
    for dims in [3, 4, 5, 8, 9, 32, 33] {
        agrees(backend, "uniform", &cloud("uniform", 129, dims, &mut rng(2)), 40.into(), Options::default());
    }
    // Two multiprocessors take this in many turns, and in more regions than a warp tries at once.
    agrees(backend, "uniform", &cloud("uniform", 270_000, 3, &mut rng(2)), 12.into(), Options::default());
    // A large GPU keeps this in shared memory, and lists its proposals by region.
    agrees(backend, "uniform", &cloud("uniform", 800_000, 3, &mut rng(2)), 12.into(), Options::default());
    agrees(backend, "wide", &cloud("uniform", 40, 2000, &mut rng(3)), 40.into(), Options::default());
}

fn batches<T: Real>(backend: Backend<T>) {
    for dims in [3, 5] {
        let packed = cloud::<T>("uniform", 10_000, dims, &mut rng(4));
        let offsets = Options::default().sizes(Sizes::Offsets((&[0, 9, 9, 9100, 9110, 9500, 10_000]).into()));
        agrees(backend, "packed", &packed, 9.into(), offsets);
        agrees(backend, "packed", &packed, Count::Ratio(0.03), offsets.start(Start::Random(5)));
        agrees(backend, "packed", &packed, Count::PerCloud(&[9, 0, 1, 0, 50, 2]), offsets);

        let mut padded = packed.slice_move(s![..2800, ..]).into_shape_with_order((4, 700, dims)).unwrap().into_dyn();
        agrees(backend, "dense", &padded, Count::Ratios(&[0.1, 0.0, 0.01, 0.2]), Options::default());
        padded.slice_mut(s![1..3, 30.., ..]).fill(T::nan());
        let lengths = Options::default().sizes(Sizes::Lengths((&[700, 0, 30, 699]).into()));
        agrees(backend, "padded", &padded, 40.into(), lengths.start(Start::PerCloud((&[699, 0, 3, 1]).into())));
        agrees(backend, "padded", &padded, Count::PerCloud(&[1, 2, 50, 20]), lengths);
        for shape in [[0, 5, dims], [2, 0, dims]] {
            agrees(backend, "empty", &ArrayD::zeros(&shape[..]), 3.into(), Options::default());
        }
        let none = Options::default().sizes(Sizes::Lengths((&[0, 0]).into()));
        agrees(backend, "empty", &ArrayD::zeros(&[2, 0, dims][..]), 3.into(), none);
    }
}

fn continuations<T: Real>(backend: Backend<T>) {
    for (kind, size, dims, given, count) in [
        ("uniform", 3000, 3, 700, 1000),
        ("line", 40_000, 3, 150, 170),
        ("repeats", 500, 3, 130, 500),
        ("repeats", 700, 4, 33, 700),
        ("padded", 900, 11, 70, 300),
        ("huge", 100, 2, 2, 50),
        ("lattice", 60, 3, 60, 60),
        ("repeats", 32, 9, 5, 32),
    ] {
        let (points, mut rng) = (cloud::<T>(kind, size, dims, &mut rng(7)), rng(8));
        let picked = Vec::from_iter(rand::seq::index::sample(&mut rng, size, given).iter().map(|row| row as i64));
        agrees(backend, kind, &points, count.into(), Options::default().picked(&picked));
    }
    let packed = cloud::<T>("uniform", 9300, 3, &mut rng(9));
    let offsets =
        Options::default().sizes(Sizes::Offsets((&[0, 9, 9, 9100, 9110, 9300]).into())).start(Start::Index(4));
    agrees(backend, "packed", &packed, Count::PerCloud(&[3, 0, 300, 2, 9]), offsets.picked(&[8, 0, 1, 9099, 9, 9110]));
    let padded = packed.into_shape_with_order((3, 3100, 3)).unwrap().into_dyn();
    let lengths = Options::default().sizes(Sizes::Lengths((&[3100, 50, 2]).into()));
    agrees(backend, "padded", &padded, 140.into(), lengths.picked(&[7, 3099, 5, -1, -1, -1, 1, -1, -1]));
}

fn random_batch<T: Real>(backend: Backend<T>, seed: u64) {
    let mut rng = rng(seed);
    let dims = [1, 2, 3, 3, 3, 4, 4, 17][rng.random_range(0..8)];
    let octaves = if seed % 100 < 98 { 0.0..11.5_f64 } else { 11.5..16.5 };
    let clouds = Vec::from_iter((0..rng.random_range(1..5)).map(|_| {
        let (kind, size) = (KINDS[rng.random_range(0..KINDS.len())], rng.random_range(octaves.clone()).exp2());
        cloud::<T>(kind, size as usize, dims, &mut rng)
    }));
    let lengths = Vec::from_iter(clouds.iter().map(|cloud| cloud.len_of(Axis(0)) as i64));
    let offsets = Vec::from_iter((0..=clouds.len()).map(|item| lengths[..item].iter().sum::<i64>()));
    let longest = lengths.iter().copied().max().unwrap() as usize;
    let (points, sizes) = if rng.random() {
        let views = Vec::from_iter(clouds.iter().map(|cloud| cloud.view()));
        (ndarray::concatenate(Axis(0), &views).unwrap(), Sizes::Offsets((&offsets).into()))
    } else {
        let value = |(item, row, axis): (usize, _, _)| clouds[item].get([row, axis]).copied().unwrap_or(T::nan());
        (Array3::from_shape_fn((clouds.len(), longest, dims), value).into_dyn(), Sizes::Lengths((&lengths).into()))
    };
    // The reference takes time in proportion to the points times the samples.
    let ratio = rng.random::<f64>().powi(2) * (3000.0 / longest as f64).powi(2).clamp(0.01, 1.0);
    let options = Options::default().sizes(sizes).start(Start::Random(seed));
    agrees(backend, &format!("seed {seed}"), &points, Count::Ratio(ratio), options);
    if seed.is_multiple_of(3) {
        let picked = fps(&points, Count::Ratio(ratio / 2.0), &options.start(Start::Random(!seed))).unwrap().indices;
        let options = options.picked(picked.as_slice().unwrap());
        agrees(backend, &format!("seed {seed}, continued"), &points, Count::Ratio(ratio), options);
    }
}

#[test]
fn cpu_is_exact_on_random_batches() {
    for_each_seed(24, [&|seed| random_batch::<f32>(on_cpu, seed), &|seed| random_batch::<f64>(on_cpu, seed)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_exact_on_random_batches() {
    for_each_seed(100, [&|seed| random_batch::<f32>(on_gpu, seed), &|seed| random_batch::<f64>(on_gpu, seed)]);
}

macro_rules! on_both {
    ($($table:ident: $cpu:ident $gpu:ident,)*) => {$(
        #[test]
        fn $cpu() {
            $table::<f32>(on_cpu);
            $table::<f64>(on_cpu);
        }

        #[test]
        #[ignore = "needs a GPU"]
        fn $gpu() {
            $table::<f32>(on_gpu);
            $table::<f64>(on_gpu);
        }
    )*};
}

on_both! {
    known_answers: cpu_gives_known_answers gpu_gives_known_answers,
    hard_clouds: cpu_is_exact_on_hard_clouds gpu_is_exact_on_hard_clouds,
    boundaries: cpu_is_exact_at_boundaries gpu_is_exact_at_boundaries,
    continuations: cpu_continues_from_picked_rows gpu_continues_from_picked_rows,
    batches: cpu_is_exact_on_batches gpu_is_exact_on_batches,
}

#[test]
fn kernels_compile() {
    assert_compiles(|architecture| {
        let shared_memory = polykern_gpu::Properties::of_card(architecture).shared_memory;
        [cuda::programs::<f32>(shared_memory), cuda::programs::<f64>(shared_memory)].concat()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_cloud_that_is_not_finite() {
    for (dims, count, bad) in
        [(3, 20, f32::NAN), (3, 1, f32::INFINITY), (4, 20, f32::NEG_INFINITY), (150, 20, f32::NAN)]
    {
        let size = if dims > 8 { 30 } else { 1500 };
        let mut points =
            cloud::<f32>("uniform", 3 * size, dims, &mut rng(6)).into_shape_with_order((3, size, dims)).unwrap();
        let options = Options::default().radii(true);
        let mut expected = fps(&points, count, &options).unwrap().indices;
        expected.index_axis_mut(Axis(0), 1).fill(-1);
        points[[1, size - 1, dims - 1]] = bad;
        on_gpu(&points.into_dyn(), count.into(), &options, &|found, label| {
            assert_eq!(found.indices, expected, "{label}");
            assert_eq!(found.radii.unwrap().mapv(f32::is_nan), expected.mapv(|index| index < 0), "{label}");
        });
    }
}

#[test]
fn the_rounds_name_the_first_row_that_is_not_finite() {
    for (first, bad) in [(0, f32::NAN), (700, f32::INFINITY), (1499, f32::NAN)] {
        let mut points = cloud::<f32>("uniform", 1500, 3, &mut rng(6));
        points.slice_mut(s![first..;2, 1]).fill(bad);
        let options = Options::default();
        let request = Request::new(Batch::new(NAMES, points.shape(), options.sizes).unwrap(), 9.into(), &options);
        let level = crate::base::cpu::levels()[0];
        let found = cpu::sample(level, |_| Method::Rounds(5), &request.unwrap(), points.as_slice().unwrap());
        assert_error(found, &[&format!("points holds {bad} in item 0, row {first};")]);
    }
}

/// Rows that are wrong for two clouds of five points, which give three samples each, and whether those are packed.
const BAD_ROWS: [(&[i64], bool, &str); 9] = [
    (&[0, 5], false, "holds 5, but item 1 of points has 5 rows"),
    (&[0, -2], false, "holds -2"),
    (&[0, 1, -1, 2], false, "holds 2 out of order"),
    (&[0, 1, 2, 2], false, "row 2 twice"),
    (&[0, 10], true, "holds 10, but points has 10 rows"),
    (&[0, -1], true, "holds -1"),
    (&[6, 1], true, "holds 1 out of order"),
    (&[7, 8, 7], true, "row 7 twice"),
    (&[0, 1, 2, 3], true, "4 rows of cloud 0, which gives 3"),
];

fn two_clouds(is_packed: bool) -> (ArrayD<f32>, Options<'static>) {
    match is_packed {
        true => (ArrayD::zeros(&[10, 3][..]), Options::default().sizes(Sizes::Offsets((&[0, 5, 10]).into()))),
        false => (ArrayD::zeros(&[2, 5, 3][..]), Options::default()),
    }
}

#[test]
fn bad_picked_rows_are_named() {
    let shapes: [(&[i64], _, _); 2] = [(&[0; 3], false, "equally many"), (&[-1; 8], false, "count towards k")];
    for (rows, is_packed, phrase) in BAD_ROWS.into_iter().chain(shapes) {
        let (points, options) = two_clouds(is_packed);
        assert_error(fps(&points, 3, &options.picked(rows)), &["picked", phrase]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_bad_picked_rows() {
    let stream = stream();
    for (rows, is_packed, _) in BAD_ROWS {
        let (points, options) = two_clouds(is_packed);
        let (points, picked) = (stream.upload(&points).unwrap(), stream.upload(&ndarray::arr1(rows)).unwrap());
        let found = crate::cuda::fps(&stream, &points, 3, &options.picked(&picked)).unwrap();
        assert_deferred(&stream, &["earlier fps", "of picked"]);
        let expected = if is_packed { [-1; 6] } else { [0, 1, 2, -1, -1, -1] };
        assert_eq!(found.indices.to_host().unwrap().as_slice(), Some(&expected[..]), "{rows:?}");
    }
}

/// So many rows are applied in groups. The CPU stands in for the reference, which would take too long.
#[test]
#[ignore = "needs a GPU"]
fn gpu_continues_from_many_rows() {
    for (kind, step) in [("uniform", 1), ("line", 1), ("clumps", 3), ("padded", 2)] {
        let points = cloud::<f32>(kind, 60_000, 3, &mut rng(10));
        let picked = Vec::from_iter((0..17_000).map(|rank| rank * step));
        let options = Options::default().picked(&picked).radii(true);
        let expected = fps(&points, 18_000, &options).unwrap();
        on_gpu(&points, 18_000.into(), &options, &|found, label| assert!(found == expected, "{kind} by {label}"));
    }
}

#[test]
fn a_ratio_of_k_over_n_gives_k() {
    for size in [1, 3, 30, 49, 732, 4_000_037] {
        let batch = Batch::new(NAMES, &[size, 3], Sizes::Full).unwrap();
        let width = |ratio| Request::new(batch, Count::Ratio(ratio), &Options::default()).unwrap().width;
        for k in (0..size.min(800)).chain([size - 1]) {
            let ratio = k as f64 / size as f64;
            assert_eq!((width(ratio), width(ratio.next_up()), width(1.0)), (k, k + 1, size));
        }
    }
}

#[test]
fn bad_arguments_are_named() {
    let (points, plain) = (Array2::<f32>::zeros((5, 3)), Options::default());
    let packed = plain.sizes(Sizes::Offsets((&[0, 2, 5]).into()));
    assert_error(fps(&points, 6, &plain), &["k is 6", "only 5 points"]);
    assert_error(fps(&points, 3, &packed), &["k is 3", "cloud 0 has only 2"]);
    assert_error(fps(&points, Count::PerCloud(&[1, -1]), &packed), &["k is -1"]);
    assert_error(fps(&points, Count::PerCloud(&[1]), &packed), &["k has 1 entries", "2 clouds"]);
    assert_error(fps(&points, Count::Ratio(f64::NAN), &plain), &["ratio is NaN"]);
    assert_error(fps(&points, Count::Ratios(&[0.5, 1.5]), &packed), &["ratio is 1.5", "0 to 1"]);
    assert_error(fps(&points, 1, &packed.start(Start::Index(2))), &["start is 2", "item 0", "0 to 1"]);
    assert_error(fps(&points, 1, &plain.start(Start::Index(-1))), &["start is -1"]);
    assert_error(fps(&points, 1, &packed.start(Start::PerCloud((&[0]).into()))), &["start has 1 entries"]);
    assert_error(fps(&Array2::<f32>::zeros((5, 0)), 1, &plain), &["at least one axis"]);
    assert_error(fps(&array![[0.0], [f64::INFINITY]], 1, &plain), &["inf in item 0, row 1"]);
}
