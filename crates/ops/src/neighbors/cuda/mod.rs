//! Neighbour search on a GPU. Only a radius search synchronises with the GPU.
//!
//! A NaN or infinite point, or an impossible size, gives −1 and NaN to all of its item's queries. A
//! query that is not finite gets them in its own row. A ball query has no distances, so it reports a deferred error.

mod gradient;
pub(super) mod lists;
pub(super) mod search;
mod tree;

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use self::search::{Cloud, plan, search, search_both_ways};
use super::compare::{CompareOptions, Comparison, field_shape};
use super::{BallOptions, Chamfer, ChamferOptions, KnnOptions, NeighborLists, Neighbors, RadiusOptions};
use crate::base::gpu::{begin, check_finite, source};
use crate::neighbors::request::{Links, Metric, Pair, SearchSpec};
use crate::{Real, Result};

static MEAN: Source = source!("mean.cu");

pub fn knn<T: Real>(
    stream: &Stream,
    points: View<T>,
    queries: View<T>,
    k: usize,
    options: &KnnOptions,
) -> Result<Neighbors<DeviceArray<i64>, DeviceArray<T>>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::nearest(k, Metric::new(options.norm, options.squared))?;
    let [points, queries] = checked_clouds(stream, &pair, [points, queries])?;
    let shape = pair.result_shape(&[k]);
    let found = Neighbors { indices: stream.empty(&shape)?, distances: stream.empty(&shape)? };
    search(
        stream,
        plan(&pair, &spec, stream.properties()),
        [&points, &queries],
        spec,
        found.indices.ptr(),
        found.distances.ptr(),
    )?;
    Ok(found)
}

pub fn ball_query<T: Real>(
    stream: &Stream,
    points: View<T>,
    queries: View<T>,
    radius: f64,
    k: usize,
    options: &BallOptions,
) -> Result<DeviceArray<i64>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::ball(k, radius)?;
    let [points, queries] = checked_clouds(stream, &pair, [points, queries])?;
    let indices = stream.empty(&pair.result_shape(&[k]))?;
    search(stream, plan(&pair, &spec, stream.properties()), [&points, &queries], spec, indices.ptr(), Ptr::NULL)?;
    Ok(indices)
}

pub fn radius_search<T: Real>(
    stream: &Stream,
    points: View<T>,
    queries: View<T>,
    radius: f64,
    options: &RadiusOptions,
) -> Result<NeighborLists<DeviceArray<i64>>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let spec = SearchSpec::whole_ball(options.max_neighbors, radius)?;
    let [points, queries] = checked_clouds(stream, &pair, [points, queries])?;
    lists::lists(stream, plan(&pair, &spec, stream.properties()), [&points, &queries], spec)
}

pub fn chamfer<T: Real>(
    stream: &Stream,
    x: View<T>,
    y: View<T>,
    options: &ChamferOptions,
) -> Result<Chamfer<DeviceArray<i64>, DeviceArray<T>>> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    let spec = SearchSpec::nearest(1, Metric::new(options.norm, options.squared))?;
    let [x, y] = checked_clouds(stream, &pair, [x, y])?;
    let result = Chamfer {
        cost: stream.empty(&pair.cost_shape())?,
        x_nearest: stream.empty(&pair.swapped().result_shape(&[]))?,
        y_nearest: stream.empty(&pair.result_shape(&[]))?,
    };
    let mut layout = Layout::default();
    let slots = [&x, &y].map(|cloud| layout.add::<T>(cloud.batch.rows()));
    let scratch = Scratch::new(stream, &layout)?;
    let [from_x, from_y] = slots.map(|slot| scratch.ptr(slot));
    let methods = [&pair.swapped(), &pair].map(|pair| plan(pair, &spec, stream.properties()));
    let results = [(result.x_nearest.ptr(), from_x), (result.y_nearest.ptr(), from_y)];
    search_both_ways(stream, methods, [&x, &y], spec, results)?;
    let arguments = (from_x, x.table.argument, from_y, y.table.argument, result.cost.ptr());
    // SAFETY: there is a distance for each row of either side, and a cost for each block.
    unsafe { stream.launch(&mean_program::<T>(), "add_means", Launch::new(x.batch.items, 1024), arguments) }?;
    Ok(result)
}

pub fn compare<T: Real>(
    stream: &Stream,
    x: View<T>,
    y: View<T>,
    options: &CompareOptions,
) -> Result<Comparison<DeviceArray<T>>> {
    let (pair, threshold) = options.check::<T>(x.shape(), y.shape())?;
    let spec = SearchSpec::nearest(1, Metric::Euclidean)?;
    let [x, y] = checked_clouds(stream, &pair, [x, y])?;
    let result = Comparison::from_fn(|at| Ok(stream.empty::<T>(&field_shape(&pair, at))?))?;
    let mut layout = Layout::default();
    let slots = [&x, &y].map(|cloud| layout.add::<i64>(cloud.batch.rows()));
    let scratch = Scratch::new(stream, &layout)?;
    let [x_nearest, y_nearest] = slots.map(|slot| scratch.ptr(slot));
    let (from_x, from_y) = (result.x_distances.ptr(), result.y_distances.ptr());
    let methods = [&pair.swapped(), &pair].map(|pair| plan(pair, &spec, stream.properties()));
    search_both_ways(stream, methods, [&x, &y], spec, [(x_nearest, from_x), (y_nearest, from_y)])?;
    let [l1, l2, hausdorff, precision, recall, f_score] = result.scores().map(DeviceArray::ptr);
    let (x_table, y_table) = (x.table.argument, y.table.argument);
    let arguments = (from_x, x_table, from_y, y_table, threshold, l1, l2, hausdorff, precision, recall, f_score);
    // SAFETY: there is a distance for each row of either side, and each score has an entry for each block.
    unsafe { stream.launch(&mean_program::<T>(), "score", Launch::new(x.batch.items, 1024), arguments) }?;
    Ok(result)
}

pub fn knn_backward<T: Real>(
    stream: &Stream,
    points: View<T>,
    queries: View<T>,
    indices: View<i64>,
    gradient: View<T>,
    options: &KnnOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let k = pair.check_knn_gradient(indices.shape(), gradient.shape())?;
    let links = Links::Knn { k, indices, weights: gradient };
    gradient::gradients(
        stream,
        checked_clouds(stream, &pair, [points, queries])?,
        links,
        Metric::new(options.norm, options.squared),
    )
}

pub fn chamfer_backward<T: Real>(
    stream: &Stream,
    x: View<T>,
    y: View<T>,
    nearest: [View<i64>; 2],
    gradient: View<T>,
    options: &ChamferOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    pair.check_chamfer_gradient(nearest.map(|nearest| nearest.shape()), gradient.shape())?;
    let links = Links::Chamfer { nearest, weights: gradient };
    gradient::gradients(
        stream,
        checked_clouds(stream, &pair, [x, y])?,
        links,
        Metric::new(options.norm, options.squared),
    )
}

fn checked_clouds<'a, T: Real>(stream: &Stream, pair: &Pair<'a>, values: [View<T>; 2]) -> Result<[Cloud<'a, T>; 2]> {
    begin(stream)?;
    check_finite(&pair.points, values[0])?;
    check_finite(&pair.queries, values[1])?;
    let points = Cloud::new(stream, pair.points, values[0])?;
    let queries = points.beside(stream, pair.queries, values[1])?;
    Ok([points, queries])
}

fn mean_program<T: Real>() -> Program {
    Program::new(&MEAN).with_type::<T>("Real")
}

#[cfg(test)]
pub(super) fn programs<T: Real>() -> Vec<Program> {
    use self::search::Method;

    let mut programs = vec![mean_program::<T>(), gradient::program::<T>(), lists::program()];
    let nearest = |k| SearchSpec::<T> { k, ball: None, metric: Metric::Squared };
    let ball = |k| SearchSpec { ball: Some(T::one()), ..nearest(k) };
    let manhattan = SearchSpec { metric: Metric::Manhattan, ..nearest(1) };
    for method in [Method::Direct, Method::Tiled { parts: 1 }] {
        let specs = [nearest(32), nearest(64), nearest(128), ball(32), ball(128), manhattan];
        programs.extend(specs.map(|spec| search::program(method, spec, 3)));
        programs.push(search::count_program(method, ball(1), 3));
    }
    programs.extend([
        tree::program::<T>(3, false),
        tree::program::<T>(3, true),
        tree::program::<T>(8, false),
        search::program(Method::Direct, nearest(32), 8),
    ]);
    let packets = [(manhattan, 3), (nearest(16), 3), (nearest(32), 8)];
    programs.extend(packets.map(|(spec, width)| search::program(Method::Packets, spec, width)));
    programs
}
