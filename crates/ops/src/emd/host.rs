//! Batches in host memory: hands each pair to a solver, and gathers the results.

use std::borrow::Cow;

use ndarray::{Array2, ArrayD, ArrayRef, ArrayView2, Dimension};

use super::{HostMatching, Matching, Options, Pairs};
use crate::base::batch::{Batch, flat};
use crate::base::cpu;
use crate::{Real, Result};

/// Roughly what a point of a pair costs, in nanoseconds.
const POINT_COST: usize = 3000;

/// What a solver finds for a cloud of bidders and a cloud of at least as many targets, neither empty.
pub(super) struct Solution {
    /// Each bidder's target.
    pub partners: Vec<usize>,
    /// A lower bound on the sum of the distances.
    pub lower_bound: f64,
    pub converged: bool,
}

pub(super) trait Solver<T>: Fn(ArrayView2<T>, ArrayView2<T>) -> Result<Solution> + Sync {}
impl<T, F: Fn(ArrayView2<T>, ArrayView2<T>) -> Result<Solution> + Sync> Solver<T> for F {}

/// Checked, finite clouds in C order.
pub(crate) struct Clouds<'a, T: Real> {
    pub pairs: Pairs<'a>,
    pub x: Cow<'a, [T]>,
    pub y: Cow<'a, [T]>,
    squared: bool,
}

/// One pair's entries of a `Matching`.
struct Summary<T> {
    cost: T,
    lower_bound: T,
    converged: bool,
}

impl<'a, T: Real> Clouds<'a, T> {
    pub fn new<D: Dimension>(
        x: &'a ArrayRef<T, D>,
        y: &'a ArrayRef<T, D>,
        options: &Options<'a>,
        crossed: bool,
    ) -> Result<Self> {
        let pairs = Pairs::new(x.shape(), y.shape(), options, crossed)?;
        let checked = |batch: Batch, array: &'a ArrayRef<T, D>| {
            let values = flat(array)?;
            Batch::finite(batch.names, array.shape(), batch.sizes, &values).map(|_| values)
        };
        Ok(Self { pairs, x: checked(pairs.x, x)?, y: checked(pairs.y, y)?, squared: options.squared })
    }

    pub(super) fn matching(&self, solver: impl Solver<T>) -> Result<HostMatching<T>> {
        let (shape, max_rows) = (self.pairs.x.shape(&[self.pairs.x.max_rows]), self.pairs.x.max_rows);
        let (mut assignment, mut distances) = (cpu::zeros::<i64>(&shape)?, cpu::zeros::<T>(&shape)?);
        assignment.fill(-1);
        // Clouds of no rows give no chunks, but each item still needs a result.
        let rows = assignment.chunks_mut(max_rows.max(1)).zip(distances.chunks_mut(max_rows.max(1)));
        let rows = rows.chain(std::iter::repeat_with(Default::default));
        let summaries = cpu::map((0..self.pairs.count()).zip(rows), self.work(), |(item, (partners, lengths))| {
            self.solve([item, item], &solver, |row, partner, length| (partners[row], lengths[row]) = (partner, length))
        })?;
        let each = self.pairs.shape();
        Ok(Matching {
            cost: cpu::shaped(&each, summaries.iter().map(|summary| summary.cost).collect())?,
            assignment: cpu::shaped(&shape, assignment)?,
            distances: cpu::shaped(&shape, distances)?,
            lower_bound: cpu::shaped(&each, summaries.iter().map(|summary| summary.lower_bound).collect())?,
            converged: cpu::shaped(&each, summaries.iter().map(|summary| summary.converged).collect())?,
        })
    }

    pub(super) fn costs(&self, solver: impl Solver<T>) -> Result<ArrayD<T>> {
        let (mut costs, columns) = (cpu::zeros::<T>(&self.pairs.shape())?, self.pairs.y.items);
        let run = costs.len().div_ceil(1 << 16).max(1);
        cpu::for_each(costs.chunks_mut(run).enumerate(), self.work(), |(index, costs)| {
            for (pair, cost) in (index * run..).zip(costs) {
                *cost = self.solve([pair / columns, pair % columns], &solver, |_, _, _| ())?.cost;
            }
            Ok(())
        })?;
        cpu::shaped(&self.pairs.shape(), costs)
    }

    fn work(&self) -> usize {
        self.pairs.count().saturating_mul(self.pairs.longest() * POINT_COST)
    }

    /// Solves one pair, and calls `matched` with each row of `x`, its partner and their distance.
    fn solve(
        &self,
        items: [usize; 2],
        solver: &impl Solver<T>,
        mut matched: impl FnMut(usize, i64, T),
    ) -> Result<Summary<T>> {
        let (x, y) = (self.pairs.x.item(&self.x, items[0]), self.pairs.y.item(&self.y, items[1]));
        if x.is_empty() || y.is_empty() {
            return Ok(Summary { cost: T::zero(), lower_bound: T::zero(), converged: true });
        }
        let (scale, width) = (scale_for(x.iter().chain(y)), self.pairs.x.width);
        let unscaled = |value: f64| T::of(if self.squared { value / scale / scale } else { value / scale });
        let swapped = x.len() > y.len();
        let scaled = |values: &[T]| -> Result<_> {
            let mut scaled = cpu::reserve(&[values.len()])?;
            scaled.extend(values.iter().map(|value| T::of(value.as_f64() * scale)));
            Ok(Array2::from_shape_vec((values.len() / width, width), scaled).expect("the values are whole rows"))
        };
        let [bidders, targets]: [Array2<T>; 2] =
            if swapped { [scaled(y)?, scaled(x)?] } else { [scaled(x)?, scaled(y)?] };
        let solution = solver(bidders.view(), targets.view())?;
        let mut sum = 0.0;
        for (bidder, &target) in solution.partners.iter().enumerate() {
            let distance = distance(bidders.row(bidder), targets.row(target), self.squared);
            let (row, partner) = if swapped { (target, bidder) } else { (bidder, target) };
            matched(row, partner as i64, unscaled(distance));
            sum += distance;
        }
        let [cost, lower_bound] =
            [sum, solution.lower_bound.min(sum)].map(|sum| unscaled(sum / bidders.nrows() as f64));
        Ok(Summary { cost, lower_bound, converged: solution.converged })
    }
}

/// A power of two that brings the largest value near 2⁴⁰, where squared distances are farthest from both overflow and
/// underflow.
pub(crate) fn scale_for<'a, T: Real>(values: impl Iterator<Item = &'a T>) -> f64 {
    let magnitude = values.fold(T::zero(), |largest, value| largest.max(value.abs())).as_f64();
    let exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
    2_f64.powi((40 - exponent).min(1000))
}

pub(crate) fn distance<'a, T: Real, P: IntoIterator<Item = &'a T>>(from: P, to: P, squared: bool) -> f64 {
    let sum: f64 = from.into_iter().zip(to).map(|(a, b)| (a.as_f64() - b.as_f64()).powi(2)).sum();
    if squared { sum } else { sum.sqrt() }
}
