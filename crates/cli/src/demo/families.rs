//! Each family on generated data, checked against its reference.

use std::f32::consts::TAU;

use anyhow::Result;
use polykern::matcher::{Boxes, Rescue};
use polykern::ndarray::{Array, Array2, Array3, ArrayRef, Axis, Dimension, ShapeBuilder, s};
use polykern::{Device, emd, fps, matcher, raster, rows};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::timing::{Outcome, timed};

type Family = fn(&Device) -> Result<Outcome>;

pub const ALL: [(&str, Family); 5] =
    [("fps", sample), ("emd", transport), ("rasterize", draw), ("match_boxes", assign), ("gather_scatter", move_rows)];

fn uniform<D: Dimension>(seed: u64, shape: impl ShapeBuilder<Dim = D>) -> Array<f32, D> {
    let mut rng = SmallRng::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || rng.random())
}

/// Clouds on a torus.
fn clouds(seed: u64, items: usize, points: usize) -> Array3<f32> {
    let angles = uniform(seed, (items, points, 2)) * TAU;
    Array3::from_shape_fn((items, points, 3), |(item, point, axis)| {
        let (around, through) = (angles[[item, point, 0]], angles[[item, point, 1]]);
        let reach = 1.0 + 0.4 * through.cos();
        [reach * around.cos(), reach * around.sin(), 0.4 * through.sin()][axis]
    })
}

fn close<D: Dimension, E: Dimension>(found: &ArrayRef<f32, D>, expected: &ArrayRef<f32, E>) -> bool {
    found.shape() == expected.shape() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4)
}

fn sample(device: &Device) -> Result<Outcome> {
    let (points, k, options) = (clouds(1, 8, 16_384), 4096, fps::Options::default());
    let (samples, time) = timed(|| device.fps(&points, k, &options))?;
    let expected = fps::reference::fps(points.index_axis(Axis(0), 0), k, &[0]).into_iter().map(|(row, _)| row as i64);
    let agrees = expected.eq(samples.indices.into_iter().take(k));
    Ok(Outcome { task: "8 clouds of 16,384 points to 4,096 samples", time, agrees })
}

fn transport(device: &Device) -> Result<Outcome> {
    const TOLERANCE: f32 = 0.05;
    let (x, y, options) =
        (clouds(2, 16, 1024), clouds(3, 16, 1024), emd::Options::default().tolerance(TOLERANCE.into()));
    let (matching, time) = timed(|| device.emd(&x, &y, &options))?;
    let optimum = emd::reference::emd(&x.index_axis(Axis(0), 0), &y.index_axis(Axis(0), 0), &options)?.mean_cost();
    let bound = matching.lower_bound[0];
    let guarantee = [bound, optimum, matching.cost[0], (1.0 + TOLERANCE) * bound];
    let agrees = guarantee.is_sorted_by(|lower, upper| *lower <= upper * (1.0 + 1e-5));
    Ok(Outcome { task: "16 pairs of 1,024 points", time, agrees })
}

fn draw(device: &Device) -> Result<Outcome> {
    let (reach, options) = (uniform(4, (256, 64)), raster::Options::default());
    let vertices = Array3::from_shape_fn((256, 64, 2), |(item, vertex, axis)| {
        let angle = TAU * vertex as f32 / 64.0;
        32.0 + (22.0 + 6.0 * reach[[item, vertex]]) * [angle.cos(), angle.sin()][axis]
    });
    let (images, time) = timed(|| device.rasterize(&vertices, 64, 64, &options))?;
    let expected = raster::reference::rasterize(&vertices.index_axis(Axis(0), 0), 64, 64, &options)?;
    let agrees = close(&images.index_axis(Axis(0), 0), &expected);
    Ok(Outcome { task: "256 polygons of 64 vertices to 64 x 64 masks", time, agrees })
}

fn assign(device: &Device) -> Result<Outcome> {
    // Four sizes of square at every cell of a 256 x 256 grid.
    let anchors = Array2::from_shape_fn((1 << 18, 4), |(anchor, side)| {
        let centre = [anchor % 256, anchor / 256 % 256][side % 2] as f32 * 4.0;
        centre + (16 << (anchor >> 16)) as f32 * [-1.0, 1.0][side / 2]
    });
    let draws = uniform(5, (8, 20, 4));
    let boxes = Array3::from_shape_fn(draws.dim(), |(item, truth, side)| {
        800.0 * draws[[item, truth, side % 2]] + if side < 2 { 0.0 } else { 10.0 + 200.0 * draws[[item, truth, side]] }
    });
    let options = matcher::Options::new(0.3, 0.7).rescuing(Rescue::Keep);
    let (assigned, time) = timed(|| device.match_boxes(&Boxes::new(boxes.view()), &anchors, &options))?;
    let (first, all) = (Vec::from_iter(boxes.slice(s![0, .., ..]).iter().copied()), Vec::from_iter(anchors));
    let overlaps = matcher::reference::iou_matrix(first.as_chunks().0, all.as_chunks().0);
    let expected = matcher::reference::match_quality(&overlaps, &[], &options).into_iter().map(|found| found.matched);
    let agrees = expected.eq(assigned.matches.into_iter().take(overlaps.ncols()));
    Ok(Outcome { task: "8 images of 20 boxes and 262,144 anchors", time, agrees })
}

fn move_rows(device: &Device) -> Result<Outcome> {
    let (size, options) = (100_000, rows::Options::default());
    let (features, indices) = (uniform(6, (size, 32)), uniform(7, 250_000).mapv(|at| (at * size as f32) as i64 - 1));
    let (sums, time) = timed(|| device.scatter_add(&device.gather(&features, &indices)?, &indices, size, &options))?;
    let indices = indices.to_vec();
    let picked = rows::reference::gather(features.view(), &indices);
    let expected = rows::reference::scatter_add(Array2::zeros(features.dim()).view(), picked.view(), &indices);
    Ok(Outcome { task: "250,000 rows of 32 values, out and back", time, agrees: close(&sums, &expected) })
}
