use ndarray::{Array2, ArrayView2, Axis, array, s};
use rand::Rng;

use super::cuda::{curve_order, program};
use super::kd::Buckets;
use super::*;
use crate::base::batch::{Batch, Names};
use crate::base::cpu;
use crate::base::gpu::DeviceBatch;
use crate::base::testing::{assert_compiles, for_each_seed, rng, stream, uniform};
use crate::cuda::{Stream, View};
use crate::{Real, Sizes};

fn cloud<T: Real>(count: usize, width: usize) -> Array2<T> {
    uniform(&mut rng(count as u64), &[count, width], -1.0, 1.0).into_dimensionality().unwrap()
}

fn assert_permutation(order: &[u32]) {
    let mut sorted = order.to_vec();
    sorted.sort_unstable();
    assert!(sorted.into_iter().eq(0..order.len() as u32), "{} rows are not a permutation", order.len());
}

fn bounds_of<T: Real>(points: ArrayView2<T>, rows: &[u32]) -> Bounds<T> {
    let values = |axis| rows.iter().map(move |&row| points.get((row as usize, axis)).copied().unwrap_or_default());
    Bounds {
        low: [0, 1, 2].map(|axis| values(axis).fold(T::infinity(), T::min)),
        high: [0, 1, 2].map(|axis| values(axis).fold(T::neg_infinity(), T::max)),
    }
}

fn check_buckets<T: Real>(points: ArrayView2<T>, size: usize) {
    for level in cpu::levels() {
        let Buckets { order, axes, bounds } = kd_buckets(level, points, size).unwrap();
        assert_permutation(&order);
        assert_eq!(bounds, Vec::from_iter(order.chunks(size).map(|rows| bounds_of(points, rows))));
        assert!(order.iter().zip(&axes[0]).all(|(&row, &x)| points[(row as usize, 0)] == x));
        for half in (0..12).map(|depth| size << depth) {
            for cell in order.chunks(2 * half).filter(|cell| cell.len() > half) {
                let (low, high) = (bounds_of(points, &cell[..half]), bounds_of(points, &cell[half..]));
                assert!((0..3).any(|axis| low.high[axis] <= high.low[axis] + T::of(1e-6)), "the halves overlap");
            }
        }
    }
}

#[test]
fn buckets_are_kd_cells() {
    for (count, width, size) in [(0, 3, 32), (1, 1, 8), (33, 2, 32), (1000, 3, 16), (4099, 5, 5), (70_000, 3, 64)] {
        check_buckets(cloud::<f32>(count, width).view(), size);
        check_buckets(cloud::<f32>(count, width).mapv(|x| (2.0 * x).round()).view(), size);
        check_buckets(cloud::<f64>(count, width).mapv(|x| x + 4e6).slice(s![..;-1, ..]), size);
    }
}

#[test]
fn the_order_follows_any_axis() {
    let mut points = cloud::<f32>(256, 6);
    points.column_mut(5).iter_mut().enumerate().for_each(|(row, value)| *value = (row % 8 * 10) as f32);
    let order = kd_order(fearless_simd::Level::new(), points.view(), 32).unwrap();
    assert_eq!(order, Vec::from_iter((0..256).map(|at| at % 32 * 8 + at / 32)));
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![program::<f32>(), program::<f64>()]);
}

fn ordered<T: Real>(stream: &Stream, points: &Array2<T>, shape: &[usize], sizes: Sizes) -> (Vec<u32>, Vec<T>) {
    let batch = Batch::new(Names::plain("points"), shape, sizes).unwrap();
    let (points, table) = (stream.upload(points).unwrap(), DeviceBatch::new(stream, &batch).unwrap());
    let result = curve_order(stream, points.view(), &batch, &table).unwrap();
    // Padding is unwritten, and to copy it would be a read of uninitialised memory.
    let mut order = vec![u32::MAX; batch.rows()];
    let used = |item| if batch.is_packed() { 0..batch.rows() } else { batch.range(item) };
    for rows in (0..if batch.is_packed() { 1 } else { batch.items }).map(used) {
        let shape = [rows.len()];
        // SAFETY: these rows are within the order.
        let part = unsafe { View::<u32>::from_raw(stream, result.order.ptr().offset(rows.start).address(), &shape) };
        order[rows].copy_from_slice(part.to_host().unwrap().as_slice().unwrap());
    }
    (order, result.bounds.to_host().unwrap().into_iter().collect())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_curve_steps_between_lattice_neighbours() {
    let stream = stream();
    let lattice = Array2::from_shape_fn((4096, 3), |(row, axis)| ((row * 77) >> (4 * axis) & 15) as f32);
    let (order, _) = ordered(&stream, &lattice, &[4096, 3], Sizes::Full);
    for pair in order.windows(2) {
        assert_eq!((&lattice.row(pair[0] as usize) - &lattice.row(pair[1] as usize)).abs().sum(), 1.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_outliers_do_not_spoil_the_curve() {
    let (stream, mut points) = (stream(), cloud::<f32>(5000, 3));
    points[(0, 1)] = 1e30;
    let (order, _) = ordered(&stream, &points, &[5000, 3], Sizes::Full);
    assert_permutation(&order);
    let rows = Vec::from_iter(order.into_iter().filter(|&row| row > 0).map(|row| row as usize));
    let path: f32 = points.select(Axis(0), &rows).diff(1, Axis(0)).abs().sum();
    assert!(path / 5000.0 < 0.3, "a mean step of {}, where no order gives 2", path / 5000.0);
}

/// Clouds of these lengths, packed and padded. With `crowded`, most points share a few cells of the coarse curve.
fn check_orders<T: Real>(lengths: &[i64], width: usize, crowded: bool) {
    let (stream, items, max_rows) = (stream(), lengths.len(), lengths.iter().copied().max().unwrap() as usize);
    let offsets = Vec::from_iter((0..=items).map(|item| lengths[..item].iter().sum::<i64>()));
    let layouts: [(&[usize], _); 2] = [
        (&[offsets[items] as usize, width], Sizes::Offsets((&offsets).into())),
        (&[items, max_rows, width], Sizes::Lengths(lengths.into())),
    ];
    for (shape, sizes) in layouts {
        let batch = Batch::new(Names::plain("points"), shape, sizes).unwrap();
        let points = cloud::<T>(batch.rows(), width).mapv(|x| if crowded { x.powi(31) } else { x });
        let (order, bounds) = ordered(&stream, &points, shape, sizes);
        for (item, found) in bounds.chunks(6).enumerate() {
            let rows = batch.range(item);
            assert_permutation(&order[rows.clone()]);
            let expected = bounds_of(points.slice(s![rows.clone(), ..]), &order[rows]);
            assert_eq!(found, [expected.low, expected.high].as_flattened(), "{lengths:?} in {shape:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_cloud_gets_its_own_order_and_box() {
    let table: [&[i64]; 5] =
        [&[0, 1, 39, 0, 6960, 100, 2200, 700], &[1024, 1025], &[4096], &[4097, 512, 513], &[32_768, 32_769]];
    for lengths in table {
        check_orders::<f32>(lengths, 3, true);
        check_orders::<f64>(lengths, 2, false);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_orders_random_batches() {
    fn check<T: Real>(seed: u64) {
        let mut rng = rng(seed);
        let octaves = if seed % 100 < 98 { 0.0..13.0_f64 } else { 13.0..20.0 };
        let length = |_| rng.random_range(octaves.clone()).exp2() as i64 - 1;
        let lengths = Vec::from_iter((0..=seed % 5).map(length));
        check_orders::<T>(&lengths, rng.random_range(1..5), rng.random());
    }
    for_each_seed(100, [&check::<f32>, &check::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bad_clouds_get_nan_boxes() {
    let (stream, mut points) = (stream(), cloud::<f32>(6000, 3));
    points[(17, 2)] = f32::NAN;
    let (order, bounds) = ordered(&stream, &points, &[2, 3000, 3], Sizes::Full);
    assert_permutation(&order[..3000]);
    assert!(bounds[..6].iter().all(|x| x.is_nan()) && bounds[6..].iter().all(|x| x.is_finite()));
    let falling = stream.upload(&array![0, 5000, 2000, 6000]).unwrap();
    let (order, bounds) = ordered(&stream, &points, &[6000, 3], Sizes::Offsets(falling.view().into()));
    assert!(order.iter().all(|&row| row == 0) && bounds.iter().all(|x| x.is_nan()));
}
