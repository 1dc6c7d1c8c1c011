//! The gradients of neighbours' distances. A thread owns a pair of clouds, and sums in `f64`.

use super::items::split_items;
use crate::base::batch::Batch;
use crate::base::cpu;
use crate::neighbors::request::{Links, Metric, Pair};
use crate::{Error, Real, Result};

/// One cloud of a pair, and its gradient so far.
struct Side<'a, T> {
    batch: &'a Batch<'a>,
    item: usize,
    values: &'a [T],
    sums: Vec<f64>,
}

impl<'a, T: Real> Side<'a, T> {
    fn new(batch: &'a Batch<'a>, values: &'a [T], item: usize) -> Result<Self> {
        let values = batch.item(values, item);
        Ok(Self { batch, item, values, sums: cpu::zeros(&[values.len()])? })
    }

    /// Adds the links from each of this cloud's rows to `k` rows of another. `weight` takes a link's number.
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
        let mut progress = cpu::Progress::default();
        for link in (rows.start * k..rows.end * k).filter(|&link| indices[link] != -1) {
            progress.advance(20 + 2 * width)?;
            let (index, row) = (indices[link], link / k - rows.start);
            if !(base..base + targets.len() as i64).contains(&index) {
                return Err(Error::Index(format!(
                    "the neighbour {index} of item {}, row {row} is not a point of that item of {}; \
                     pass the indices that the forward call returned",
                    self.item, other.batch.names.array
                )));
            }
            let (from, to) = (row * width, (index - base) as usize * width);
            let difference = |axis: usize| self.values[from + axis].as_f64() - other.values[to + axis].as_f64();
            let distance = match metric {
                Metric::Manhattan => 1.0,
                Metric::Euclidean => (0..width).map(|axis| difference(axis).powi(2)).sum::<f64>().sqrt(),
                Metric::Squared => 0.5,
            };
            let scale = if distance == 0.0 { 0.0 } else { weight(link) / distance };
            for axis in 0..width {
                let along = difference(axis);
                let pull = if metric == Metric::Manhattan && along != 0.0 { along.signum() } else { along };
                self.sums[from + axis] += scale * pull;
                other.sums[to + axis] -= scale * pull;
            }
        }
        Ok(())
    }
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
    cpu::for_each(outputs.enumerate(), 5 * (values[0].len() + values[1].len()), |(item, outputs)| {
        let (mut points, mut queries) =
            (Side::new(&pair.points, values[0], item)?, Side::new(&pair.queries, values[1], item)?);
        match links {
            Links::Knn { k, indices, weights } => {
                queries.link(&mut points, indices, k, metric, |link| weights[link].as_f64())?
            }
            Links::Chamfer { nearest, weights } => {
                let shares =
                    [pair.points, pair.queries].map(|batch| weights[item].as_f64() / batch.range(item).len() as f64);
                points.link(&mut queries, nearest[0], 1, metric, |_| shares[0])?;
                queries.link(&mut points, nearest[1], 1, metric, |_| shares[1])?;
            }
        }
        for (output, side) in [(outputs.0, points), (outputs.1, queries)] {
            output.iter_mut().zip(side.sums).for_each(|(value, sum)| *value = T::of(sum));
        }
        Ok(())
    })?;
    Ok([for_points, for_queries])
}
