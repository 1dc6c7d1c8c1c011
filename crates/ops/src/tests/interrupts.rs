//! Every operation passes checkpoints throughout a long call.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array, Array1, Array2, Ix2, s};

use crate::base::testing::{rng, uniform};
use crate::cpu::interruptible;
use crate::matcher::{self, Boxes};
use crate::rows::Reduction;
use crate::sparse::{self, RulebookOptions, VoxelOptions};
use crate::{Error, Result};

/// A call that is told to stop at its third checkpoint must have that many.
#[track_caller]
fn assert_stops<R>(call: impl FnOnce() -> Result<R>) {
    let passed = AtomicUsize::new(0);
    let result = interruptible(&|| passed.fetch_add(1, Ordering::Relaxed) >= 2, call);
    assert!(matches!(result, Err(Error::Interrupted)), "the call was not interrupted");
}

fn cloud(rows: usize, axes: usize) -> Array2<f32> {
    uniform(&mut rng(0), &[rows, axes], 0.0, 100.0).into_dimensionality::<Ix2>().unwrap()
}

#[test]
fn searches_and_matchings_stop() {
    let (narrow, wide) = (cloud(200_000, 3), cloud(200_000, 16));
    for points in [&narrow, &wide] {
        assert_stops(|| crate::fps(points, 100_000, &Default::default()));
        assert_stops(|| crate::knn(points, &points.slice(s![..200, ..]), 8, &Default::default()));
        assert_stops(|| crate::ball_query(points, points, 5.0, 8, &Default::default()));
        assert_stops(|| crate::radius_search(points, points, 0.01, &Default::default()));
        assert_stops(|| crate::chamfer(points, points, &Default::default()));
        assert_stops(|| crate::compare(points, points, &Default::default()));
    }
    assert_stops(|| crate::emd(&narrow, &(&narrow * 0.5), &Default::default()));
    assert_stops(|| crate::transport(&narrow, &(&narrow * 0.5), None, None, &Default::default()));
    let boxes = Array2::from_shape_fn((200_000, 4), |(row, side)| narrow[[row, side % 2]] + (side / 2) as f32);
    let (truths, options) = (Boxes::new(boxes.slice(s![..500, ..])), matcher::Options::new(0.3, 0.7));
    assert_stops(|| crate::match_boxes(&truths, &boxes, &options));
    assert_stops(|| crate::match_quality(&wide.t(), None, &options));
    let few = boxes.slice(s![..2000, ..]);
    assert_stops(|| crate::box_iou(&few, &few, &Default::default()));
    assert_stops(|| crate::box_iou_backward(&few, &few, &Array2::ones((2000, 2000)), &Default::default()));
    assert_stops(|| crate::nms(&boxes, &narrow.column(0), None, 0.5, &Default::default()));
    assert_stops(|| crate::points_in_boxes(&narrow, &wide.slice(s![..500, ..7])));
    assert_stops(|| crate::assign(&cloud(2000, 2000), &Default::default()));
}

#[test]
fn images_and_rows_stop() {
    assert_stops(|| crate::rasterize(&cloud(2000, 2), 1000, 1000, &Default::default()));
    let (rows, indices) = (cloud(400_000, 64), Array1::from_iter((0..400_000).map(|row| row * 7 % 1000)));
    assert_stops(|| crate::gather(&rows, &indices));
    assert_stops(|| crate::scatter_add(&rows, &indices, 1000, &Default::default()));
    let inverted = crate::invert_indices(&indices, 1000).unwrap();
    assert_stops(|| crate::scatter_reduce(&rows, &inverted, Reduction::Mean));
}

#[test]
fn sparse_operations_stop() {
    let (points, options) = (cloud(300_000, 3), VoxelOptions::new(&[2.0]));
    assert_stops(|| sparse::voxelize(&points, &options));
    let (voxels, kernel) = (sparse::voxelize(&points, &options).unwrap(), RulebookOptions::new(&[3]));
    assert_stops(|| sparse::rulebook(&voxels.coords, &voxels.spatial_shape, &kernel));
    let rules = sparse::rulebook(&voxels.coords, &voxels.spatial_shape, &kernel.submanifold(true)).unwrap();
    let features = cloud(voxels.counts.len(), 16);
    assert_stops(|| sparse::conv(&features, &Array::ones((16, 3, 3, 3, 16)), &rules, None));
    assert_stops(|| sparse::conv_weight_gradient(&features, &features, &rules));
    assert_stops(|| sparse::conv(&features, &Array::ones((16, 3, 3, 3, 1)), &rules.with_groups(16), None));
    assert_stops(|| sparse::max_pool(&features, &rules));
    assert_stops(|| sparse::average_pool(&features, &rules));
    assert_stops(|| sparse::to_dense(&features, &voxels.coords, &voxels.spatial_shape, 1));
}
