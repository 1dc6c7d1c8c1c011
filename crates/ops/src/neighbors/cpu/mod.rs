//! Neighbour search on the CPU. Threads take clouds, and runs of queries within a cloud.

mod collect;
mod distances;
mod filtered;
mod gradient;
mod index;
mod items;
mod outputs;
mod tree;

use std::convert::identity;
use std::sync::atomic::AtomicUsize;

use fearless_simd::Level;

use self::collect::{Ball, Collector, Nearest};
use self::filtered::Filtered;
pub(super) use self::gradient::gradients;
use self::index::Index;
use self::items::rows_with_padding;
use self::outputs::{Lists, Output, Table};
use super::{Chamfer, NeighborLists};
use crate::base::batch::Batch;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::neighbors::request::{Metric, Pair, SearchSpec};
use crate::{Real, Result};

const QUERIES_PER_TASK: usize = 256;

/// `k` indices for each query and, unless it is a ball query, their distances.
pub(super) fn search<T: Real>(
    level: Level,
    pair: &Pair,
    values: [&[T]; 2],
    spec: SearchSpec<T>,
) -> Result<(Vec<i64>, Vec<T>)> {
    let rows = pair.queries.rows();
    let distances_per_row = if spec.ball.is_some() { 0 } else { spec.k };
    let (mut indices, mut distances) = (cpu::zeros(&[rows, spec.k])?, cpu::zeros(&[rows, distances_per_row])?);
    if !indices.is_empty() {
        let mut rest = Table { indices: &mut indices, distances: &mut distances, spec };
        let mut outputs = cpu::collect(task_sizes(&pair.queries).map(|rows| rest.split_off(rows)))?;
        match spec.ball {
            None => search_into::<T, Nearest<T>>(level, pair, values, spec, &mut outputs)?,
            Some(_) => search_into::<T, Ball<T>>(level, pair, values, spec, &mut outputs)?,
        }
    }
    Ok((indices, distances))
}

/// The points in each query's ball, with no padding.
pub(super) fn lists<T: Real>(
    level: Level,
    pair: &Pair,
    values: [&[T]; 2],
    spec: SearchSpec<T>,
) -> Result<NeighborLists<Vec<i64>>> {
    let mut offsets = cpu::zeros(&[pair.queries.rows() + 1])?;
    if spec.k == 0 || pair.queries.rows() == 0 {
        return Ok(NeighborLists { indices: Vec::new(), offsets });
    }
    let (mut counts, reserved) = (&mut offsets[1..], AtomicUsize::new(0));
    let output = |rows| Lists::new(counts.split_off_mut(..rows).unwrap_or_default(), &reserved);
    let mut outputs = cpu::collect(task_sizes(&pair.queries).map(output))?;
    search_into::<T, Ball<T>>(level, pair, values, spec, &mut outputs)?;
    let indices = Lists::join(outputs)?;
    (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
    Ok(NeighborLists { indices, offsets })
}

/// How many rows each task takes. The tasks cover the padding too, and none spans two clouds.
fn task_sizes(queries: &Batch) -> impl Iterator<Item = usize> {
    let of_item = |rows: usize| (0..rows).step_by(QUERIES_PER_TASK).map(move |row| QUERIES_PER_TASK.min(rows - row));
    (0..queries.items).map(|item| rows_with_padding(queries, item)).flat_map(of_item)
}

/// There is an output for each task.
fn search_into<T: Real, C: Collector<T>>(
    level: Level,
    pair: &Pair,
    [points, queries]: [&[T]; 2],
    spec: SearchSpec<T>,
    mut outputs: &mut [impl Output<C::Found>],
) -> Result<()> {
    let width = pair.points.width;
    let cost = |item| Index::<T>::cost(pair.points.range(item).len(), width, pair.queries.range(item).len(), spec.k);
    let total_cost = (0..pair.points.items).map(cost).fold(20 * pair.points.rows(), usize::saturating_add);
    let items = (0..pair.points.items).map(|item| {
        let tasks = rows_with_padding(&pair.queries, item).div_ceil(QUERIES_PER_TASK);
        (item, outputs.split_off_mut(..tasks).unwrap_or_default())
    });
    cpu::for_each(items, total_cost, |(item, outputs)| {
        let (points, queries) = (pair.points.item(points, item), pair.queries.item(queries, item));
        let filtered = Filtered::new(points, width, queries.len() / width, spec);
        let needs_index = filtered.is_none() && !points.is_empty() && !queries.is_empty();
        let index = needs_index.then(|| Index::new(level, points, width, queries.len() / width)).transpose()?;
        let base = if pair.points.is_packed() { pair.points.range(item).start } else { 0 };
        cpu::for_each(outputs.iter_mut().enumerate(), cost(item), |(task, output)| {
            let sink = &mut |found: &[C::Found]| output.push(base, found);
            match (queries.chunks(QUERIES_PER_TASK * width).nth(task), &filtered, &index) {
                (Some(queries), Some(filtered), _) => filtered.answer::<C>(level, queries, spec, sink)?,
                (Some(queries), _, Some(index)) => answer::<T, C>(level, index, queries, spec, sink)?,
                _ => {}
            }
            output.pad();
            Ok(())
        })
    })
}

/// Not generic over the output, so that the vector code is compiled once for each collector.
fn answer<T: Real, C: Collector<T>>(
    level: Level,
    index: &Index<T>,
    queries: &[T],
    spec: SearchSpec<T>,
    sink: collect::Sink<C::Found>,
) -> Result<()> {
    dispatch!(level, simd => index.answer::<_, C>(simd, queries, spec, sink))
}

pub(super) fn chamfer<T: Real>(
    level: Level,
    pair: &Pair,
    [x, y]: [&[T]; 2],
    metric: Metric,
) -> Result<Chamfer<Vec<i64>, Vec<T>>> {
    let spec = SearchSpec::nearest(1, metric)?;
    let (x_nearest, from_x) = search(level, &pair.swapped(), [y, x], spec)?;
    let (y_nearest, from_y) = search(level, pair, [x, y], spec)?;
    let mut cost = cpu::zeros(&[pair.points.items])?;
    for (item, cost) in cost.iter_mut().enumerate() {
        let (from_x, from_y) = (&from_x[pair.points.range(item)], &from_y[pair.queries.range(item)]);
        if !from_x.is_empty() && !from_y.is_empty() {
            *cost = T::of(mean(from_x, identity) + mean(from_y, identity));
        }
    }
    Ok(Chamfer { cost, x_nearest, y_nearest })
}

/// The mean of a term of each value. It adds in the order of mean.cu, so that a GPU gives the same bits.
pub(super) fn mean<T: Real>(values: &[T], term: impl Fn(f64) -> f64) -> f64 {
    fn halve(sums: &mut [f64]) -> f64 {
        for step in [16, 8, 4, 2, 1] {
            (0..step).for_each(|lane| sums[lane] += sums[lane + step]);
        }
        sums[0]
    }
    let (mut threads, mut warps) = ([0.0; 1024], [0.0; 32]);
    for round in values.chunks(threads.len()) {
        threads.iter_mut().zip(round).for_each(|(sum, value)| *sum += term(value.as_f64()));
    }
    let used = warps.iter_mut().zip(threads.chunks_mut(32)).take(values.len().div_ceil(32));
    used.for_each(|(sum, lanes)| *sum = halve(lanes));
    halve(&mut warps) / values.len() as f64
}
