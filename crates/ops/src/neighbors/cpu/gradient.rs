//! The gradients of neighbours' distances, summed in `f64`.
//!
//! A task owns a run of rows of both clouds of a pair. It reads all the pair's links, and follows those that touch its
//! rows. So a row's sum has the same order however many tasks there are.

use std::ops::Range;

use fearless_simd::Level;

use super::items::split_items;
use crate::base::batch::Batch;
use crate::base::cpu::{self, dispatch};
use crate::neighbors::request::{Links, Metric, Pair};
use crate::{Error, Real, Result};

/// A task has at least this many links of its own.
const LINKS_PER_TASK: usize = 1 << 14;

/// One cloud of a pair, and the gradient so far of the rows that a task owns.
struct Side<'a, T> {
    batch: &'a Batch<'a>,
    item: usize,
    values: &'a [T],
    owned: Range<usize>,
    sums: Vec<f64>,
}

impl<'a, T: Real> Side<'a, T> {
    fn new(batch: &'a Batch<'a>, values: &'a [T], item: usize, owned: Range<usize>) -> Result<Self> {
        let sums = cpu::zeros(&[owned.len(), batch.width])?;
        Ok(Self { batch, item, values: batch.item(values, item), owned, sums })
    }

    #[inline(always)]
    fn add(&mut self, row: usize, scale: f64, direction: &[f64]) {
        if self.owned.contains(&row) {
            let sums = &mut self.sums[(row - self.owned.start) * direction.len()..][..direction.len()];
            sums.iter_mut().zip(direction).for_each(|(sum, along)| *sum += scale * along);
        }
    }

    /// Adds the links from each of this cloud's rows to `k` rows of another. `weight` takes a link's number.
    #[inline(always)]
    fn link(
        &mut self,
        other: &mut Self,
        indices: &[i64],
        k: usize,
        metric: Metric,
        weight: impl Fn(usize) -> f64,
    ) -> Result<()> {
        let (width, rows, targets) = (self.batch.width, self.batch.range(self.item), other.batch.range(self.item));
        let base = if other.batch.is_packed() { targets.start as i64 } else { 0 };
        let (mut direction, mut progress) = (cpu::zeros::<f64>(&[width])?, cpu::Progress::default());
        for (row, first) in rows.map(|row| row * k).enumerate() {
            let is_owned = self.owned.contains(&row);
            progress.advance(k * (20 + 2 * width))?;
            for (link, &index) in (first..).zip(&indices[first..first + k]).filter(|&(_, &index)| index != -1) {
                if !(base..base + targets.len() as i64).contains(&index) {
                    return Err(Error::Index(format!(
                        "the neighbour {index} of item {}, row {row} is not a point of that item of {}; \
                         pass the indices that the forward call returned",
                        self.item, other.batch.names.array
                    )));
                }
                let target = (index - base) as usize;
                if !is_owned && !other.owned.contains(&target) {
                    continue;
                }
                let (from, to) = (&self.values[row * width..][..width], &other.values[target * width..][..width]);
                for ((along, from), to) in direction.iter_mut().zip(from).zip(to) {
                    *along = from.as_f64() - to.as_f64();
                }
                let distance = match metric {
                    Metric::Manhattan => {
                        direction
                            .iter_mut()
                            .for_each(|along| *along = if *along == 0.0 { 0.0 } else { along.signum() });
                        1.0
                    }
                    Metric::Euclidean => length(&direction),
                    Metric::Squared => 0.5,
                };
                let scale = if distance == 0.0 { 0.0 } else { weight(link) / distance };
                self.add(row, scale, &direction);
                other.add(target, -scale, &direction);
            }
        }
        Ok(())
    }
}

/// Adds many squares side by side, in an order that no vector width changes.
#[inline(always)]
fn length(vector: &[f64]) -> f64 {
    let (runs, rest) = vector.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for run in runs {
        sums.iter_mut().zip(run).for_each(|(sum, along)| *sum += along * along);
    }
    let whole: f64 = if runs.is_empty() { 0.0 } else { sums.iter().sum() };
    rest.iter().fold(whole, |sum, along| sum + along * along).sqrt()
}

/// Cuts a cloud's gradient into so many runs of its used rows.
fn runs<T>(
    mut output: &mut [T],
    rows: usize,
    width: usize,
    count: usize,
) -> impl Iterator<Item = (Range<usize>, &mut [T])> {
    (0..count).map(move |run| {
        let owned = rows * run / count..rows * (run + 1) / count;
        (owned.clone(), output.split_off_mut(..owned.len() * width).unwrap_or_default())
    })
}

pub fn gradients<T: Real>(
    pair: &Pair,
    values: [&[T]; 2],
    links: Links<&[i64], &[T]>,
    metric: Metric,
) -> Result<[Vec<T>; 2]> {
    let width = pair.points.width;
    let (mut for_points, mut for_queries) = (cpu::zeros(&[values[0].len()])?, cpu::zeros(&[values[1].len()])?);
    let outputs = split_items(&pair.points, &mut for_points, width);
    let outputs = outputs.zip(split_items(&pair.queries, &mut for_queries, width));
    let link_count = |points: usize, queries: usize| match links {
        Links::Knn { k, .. } => queries * k,
        Links::Chamfer { .. } => points + queries,
    };
    let (all_links, threads) = (link_count(pair.points.rows(), pair.queries.rows()), cpu::threads());
    let tasks = outputs.enumerate().flat_map(|(item, outputs)| {
        let rows = [pair.points, pair.queries].map(|batch| batch.range(item).len());
        let own_links = link_count(rows[0], rows[1]);
        // A pair gets its share of the threads.
        let count = (own_links / LINKS_PER_TASK).min(own_links * threads / all_links.max(1)).max(1);
        runs(outputs.0, rows[0], width, count).zip(runs(outputs.1, rows[1], width, count)).map(move |runs| (item, runs))
    });
    cpu::for_each(tasks, 3 * width * all_links + values[0].len(), |(item, (of_points, of_queries))| {
        let mut points = Side::new(&pair.points, values[0], item, of_points.0)?;
        let mut queries = Side::new(&pair.queries, values[1], item, of_queries.0)?;
        dispatch!(Level::new(), _simd => match links {
            Links::Knn { k, indices, weights } => {
                queries.link(&mut points, indices, k, metric, |link| weights[link].as_f64())
            }
            Links::Chamfer { nearest, weights } => {
                let shares =
                    [pair.points, pair.queries].map(|batch| weights[item].as_f64() / batch.range(item).len() as f64);
                points.link(&mut queries, nearest[0], 1, metric, |_| shares[0])?;
                queries.link(&mut points, nearest[1], 1, metric, |_| shares[1])
            }
        })?;
        for (output, side) in [(of_points.1, points), (of_queries.1, queries)] {
            output.iter_mut().zip(side.sums).for_each(|(value, sum)| *value = T::of(sum));
        }
        Ok(())
    })?;
    Ok([for_points, for_queries])
}
