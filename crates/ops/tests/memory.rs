//! The CPU's peak memory besides inputs and results stays within the manual's limits.

use std::sync::{Mutex, MutexGuard, PoisonError};

use peak_alloc::PeakAlloc;
use polykern::boxes::{Format, NmsOptions};
use polykern::matcher::{self, Boxes};
use polykern::ndarray::{Array, Array2, Dimension, ShapeBuilder, s};
use polykern::sparse::{self, RulebookOptions};
use polykern::{Result, emd};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The count is the whole process's, so the tests take turns. Each thread has scratch of its own, so there are two.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    polykern::cpu::set_threads(2).unwrap();
    turn
}

fn assert_within<R>(name: &str, bytes_each: usize, count: usize, call: impl FnOnce() -> Result<R>) {
    HEAP.reset_peak_usage();
    let _result = call().unwrap();
    let taken = (HEAP.peak_usage() - HEAP.current_usage()) as f64 / count as f64;
    assert!(taken <= bytes_each as f64, "{name} takes {taken:.1} bytes each, and may take {bytes_each}");
}

fn uniform<D: Dimension>(shape: impl ShapeBuilder<Dim = D>, seed: u64) -> Array<f32, D> {
    let mut random = SmallRng::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || random.random())
}

/// Points that repeat 512 places. Their ties give the solvers the most pairs to keep.
fn lattice(count: usize, seed: u64) -> Array2<f32> {
    uniform((count, 3), seed).mapv(|value| (8.0 * value).floor())
}

fn rotated_boxes(count: usize, seed: u64) -> Array2<f32> {
    let mut boxes = uniform((count, 7), seed) + 1.0;
    boxes.slice_mut(s![.., ..2]).mapv_inplace(|centre| 100.0 * centre);
    boxes
}

#[test]
fn sampling_and_searches_take_100_bytes_a_point_and_a_copy_of_wide_points() {
    let _turn = turn();
    for (count, axes, limit) in [(50_000, 3, 100), (20_000, 6, 100 + 4 * 6), (20_000, 32, 100 + 4 * 32)] {
        let (points, queries) = (uniform((count, axes), 0), uniform((500, axes), 1));
        assert_within("fps", limit, count, || polykern::fps(&points, 500, &Default::default()));
        assert_within("knn", limit, count, || polykern::knn(&points, &queries, 16, &Default::default()));
        assert_within("chamfer", limit, count, || polykern::chamfer(&points, &queries, &Default::default()));
    }
}

#[test]
fn emd_and_transport_take_512_bytes_a_point() {
    let _turn = turn();
    let exact = emd::Options::default().squared(true).tolerance(0.0);
    for cloud in [lattice, |count, seed| uniform((count, 3), seed)] {
        for (count, options) in [(9000, &emd::Options::default()), (4096, &exact)] {
            let (x, y) = (cloud(count, 0), cloud(count, 1));
            let [x_weights, y_weights] = [2, 3].map(|seed| uniform(count, seed).into_dyn());
            assert_within("emd", 512, 2 * count, || polykern::emd(&x, &y, options));
            assert_within("transport", 512, 2 * count, || {
                polykern::transport(&x, &y, Some(x_weights.view()), Some(y_weights.view()), options)
            });
        }
    }
}

#[test]
fn matching_and_nms_keep_nothing_for_each_pair_of_boxes() {
    let _turn = turn();
    let (truth, anchors, scores) = (rotated_boxes(1000, 0), rotated_boxes(30_000, 1), uniform(30_000, 2));
    let (truth, rule) = (Boxes::new(truth.view()).format(Format::Bev), matcher::Options::new(0.3, 0.7));
    assert_within("match_boxes", 32, 31_000, || polykern::match_boxes(&truth, &anchors, &rule));
    let options = NmsOptions::default().format(Format::Bev);
    assert_within("nms", 100, 30_000, || polykern::nms(&anchors, &scores, None, 0.5, &options));
}

#[test]
fn interpolation_and_convolution_gather_no_copy_of_the_features() {
    let _turn = turn();
    let coords = Array2::from_shape_fn((27_000, 4), |(site, axis)| (site / [27_000, 900, 30, 1][axis] % 30) as i32);
    let rules = sparse::rulebook(&coords, &[30; 3], &RulebookOptions::new(&[3]).submanifold(true)).unwrap();
    let (features, weight) = (uniform((27_000, 32), 0), uniform((32, 3, 3, 3, 32), 1));
    let (weights, one_row) = (uniform((27_000, 3), 2), 4 * 32);
    let indices = uniform((27_000, 3), 3).mapv(|share| (share * 26_999.0) as i64);
    assert_within("interpolate", one_row, 27_000, || polykern::interpolate(&features, &indices, &weights));
    assert_within("conv", one_row, 27_000, || sparse::conv(&features, &weight, &rules, None));
}
