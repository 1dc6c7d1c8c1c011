//! The calls on host arrays: each checks its arguments, runs the CPU's code and shapes the results.

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD};

use super::request::{Links, Metric, Pair, SearchSpec};
use super::{BallOptions, Chamfer, ChamferOptions, KnnOptions, NeighborLists, Neighbors, RadiusOptions, cpu};
use crate::base::batch::flat;
use crate::base::cpu::shaped;
use crate::{Real, Result};

pub(super) fn knn<T: Real>(
    points: &ArrayViewD<T>,
    queries: &ArrayViewD<T>,
    k: usize,
    options: &KnnOptions,
) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::nearest(k, Metric::new(options.norm, options.squared))?;
    let (indices, distances) = cpu::search(Level::new(), &pair, pair.finite(&flat(points)?, &flat(queries)?)?, spec)?;
    let shape = pair.result_shape(&[k]);
    Ok(Neighbors { indices: shaped(&shape, indices)?, distances: shaped(&shape, distances)? })
}

pub(super) fn ball_query<T: Real>(
    points: &ArrayViewD<T>,
    queries: &ArrayViewD<T>,
    radius: f64,
    k: usize,
    options: &BallOptions,
) -> Result<ArrayD<i64>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::ball(k, radius)?;
    let (indices, _) = cpu::search(Level::new(), &pair, pair.finite(&flat(points)?, &flat(queries)?)?, spec)?;
    shaped(&pair.result_shape(&[k]), indices)
}

pub(super) fn radius_search<T: Real>(
    points: &ArrayViewD<T>,
    queries: &ArrayViewD<T>,
    radius: f64,
    options: &RadiusOptions,
) -> Result<NeighborLists<ArrayD<i64>>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::whole_ball(options.max_neighbors, radius)?;
    let NeighborLists { indices, offsets } =
        cpu::lists(Level::new(), &pair, pair.finite(&flat(points)?, &flat(queries)?)?, spec)?;
    Ok(NeighborLists { indices: shaped(&[indices.len()], indices)?, offsets: shaped(&[offsets.len()], offsets)? })
}

pub(super) fn chamfer<T: Real>(
    x: &ArrayViewD<T>,
    y: &ArrayViewD<T>,
    options: &ChamferOptions,
) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    let (x, y) = (flat(x)?, flat(y)?);
    let found = cpu::chamfer(Level::new(), &pair, pair.finite(&x, &y)?, Metric::new(options.norm, options.squared))?;
    Ok(Chamfer {
        cost: shaped(&pair.cost_shape(), found.cost)?,
        x_nearest: shaped(&pair.swapped().result_shape(&[]), found.x_nearest)?,
        y_nearest: shaped(&pair.result_shape(&[]), found.y_nearest)?,
    })
}

pub(super) fn knn_backward<T: Real>(
    points: &ArrayViewD<T>,
    queries: &ArrayViewD<T>,
    indices: &ArrayViewD<i64>,
    gradient: &ArrayViewD<T>,
    options: &KnnOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let k = pair.check_knn_gradient(indices.shape(), gradient.shape())?;
    let links = Links::Knn { k, indices: &*flat(indices)?, weights: &*flat(gradient)? };
    let [a, b] = cpu::gradients(
        &pair,
        pair.on_host(&flat(points)?, &flat(queries)?)?,
        links,
        Metric::new(options.norm, options.squared),
    )?;
    Ok((shaped(points.shape(), a)?, shaped(queries.shape(), b)?))
}

pub(super) fn chamfer_backward<T: Real>(
    x: &ArrayViewD<T>,
    y: &ArrayViewD<T>,
    nearest: [&ArrayViewD<i64>; 2],
    gradient: &ArrayViewD<T>,
    options: &ChamferOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    pair.check_chamfer_gradient(nearest.map(|nearest| nearest.shape()), gradient.shape())?;
    let links = Links::Chamfer { nearest: [&*flat(nearest[0])?, &*flat(nearest[1])?], weights: &*flat(gradient)? };
    let [a, b] =
        cpu::gradients(&pair, pair.on_host(&flat(x)?, &flat(y)?)?, links, Metric::new(options.norm, options.squared))?;
    Ok((shaped(x.shape(), a)?, shaped(y.shape(), b)?))
}
