//! Neighbour search on the CPU. Threads take clouds, and runs of queries within a cloud.

mod collect;
mod gradient;
mod index;
mod items;

use fearless_simd::Level;

use self::collect::{Ball, Collector, Nearest};
pub(super) use self::gradient::gradients;
use self::index::Index;
use self::items::split_items;
use super::Chamfer;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::neighbors::request::{Pair, SearchSpec};
use crate::{Real, Result};

const QUERIES_PER_TASK: usize = 256;

/// The indices and, unless it is a ball query, the distances.
pub(super) fn search<T: Real>(
    level: Level,
    pair: &Pair,
    values: [&[T]; 2],
    spec: SearchSpec<T>,
) -> Result<(Vec<i64>, Vec<T>)> {
    match spec.ball {
        None => search_with::<T, Nearest<T>>(level, pair, values, spec),
        Some(_) => search_with::<T, Ball<T>>(level, pair, values, spec),
    }
}

fn search_with<T: Real, C: Collector<T>>(
    level: Level,
    pair: &Pair,
    [points, queries]: [&[T]; 2],
    spec: SearchSpec<T>,
) -> Result<(Vec<i64>, Vec<T>)> {
    let (k, width, rows) = (spec.k, pair.points.width, pair.queries.rows());
    let distances_per_row = if spec.ball.is_some() { 0 } else { k };
    let (mut indices, mut distances) = (cpu::zeros(&[rows, k])?, cpu::zeros(&[rows, distances_per_row])?);
    if indices.is_empty() {
        return Ok((indices, distances));
    }
    let outputs = split_items(&pair.queries, &mut indices, k);
    let outputs = outputs.zip(split_items(&pair.queries, &mut distances, distances_per_row));
    let cost = Index::<T>::cost(pair.points.rows() / pair.points.items, width, rows, k) + 20 * pair.points.rows();
    cpu::for_each(outputs.enumerate(), cost, |(item, (indices, mut distances))| {
        let (points, queries) = (pair.points.item(points, item), pair.queries.item(queries, item));
        indices.fill(-1);
        distances.fill(T::infinity());
        if points.is_empty() || queries.is_empty() {
            return Ok(());
        }
        let base = if pair.points.is_packed() { pair.points.range(item).start } else { 0 };
        let index = Index::new(level, points, width, queries.len() / width)?;
        let tasks = queries.chunks(QUERIES_PER_TASK * width).zip(indices.chunks_mut(QUERIES_PER_TASK * k));
        let tasks = tasks.map(|(queries, indices)| {
            let distances = distances.split_off_mut(..queries.len() / width * distances_per_row).unwrap_or_default();
            (queries, indices, distances)
        });
        let cost = Index::<T>::cost(points.len() / width, width, queries.len() / width, k);
        cpu::for_each(tasks, cost, |(queries, indices, distances)| {
            let rows = collect::Rows { indices, distances, base, spec };
            dispatch!(level, simd => index.answer::<_, C>(simd, queries, rows))
        })
    })?;
    Ok((indices, distances))
}

pub(super) fn chamfer<T: Real>(
    level: Level,
    pair: &Pair,
    [x, y]: [&[T]; 2],
    squared: bool,
) -> Result<Chamfer<Vec<i64>, Vec<T>>> {
    let spec = SearchSpec::nearest(1, squared)?;
    let (x_nearest, from_x) = search(level, &pair.swapped(), [y, x], spec)?;
    let (y_nearest, from_y) = search(level, pair, [x, y], spec)?;
    let mut cost = cpu::zeros(&[pair.points.items])?;
    for (item, cost) in cost.iter_mut().enumerate() {
        let (from_x, from_y) = (&from_x[pair.points.range(item)], &from_y[pair.queries.range(item)]);
        if !from_x.is_empty() && !from_y.is_empty() {
            *cost = T::of(mean(from_x) + mean(from_y));
        }
    }
    Ok(Chamfer { cost, x_nearest, y_nearest })
}

/// Adds in the order of mean.cu, so that a GPU gives the same bits.
fn mean<T: Real>(values: &[T]) -> f64 {
    fn halve(sums: &mut [f64]) -> f64 {
        for step in [16, 8, 4, 2, 1] {
            (0..step).for_each(|lane| sums[lane] += sums[lane + step]);
        }
        sums[0]
    }
    let (mut threads, mut warps) = ([0.0; 1024], [0.0; 32]);
    for round in values.chunks(threads.len()) {
        threads.iter_mut().zip(round).for_each(|(sum, value)| *sum += value.as_f64());
    }
    let used = warps.iter_mut().zip(threads.chunks_mut(32)).take(values.len().div_ceil(32));
    used.for_each(|(sum, lanes)| *sum = halve(lanes));
    halve(&mut warps) / values.len() as f64
}
