//! Batches in host memory: hands each pair to a solver, and gathers the results.

use std::borrow::Cow;

use fearless_simd::Level;
use ndarray::{Array2, ArrayD, ArrayRef, Dimension};

use super::{HostMatching, Matching, Options, Pairs};
use crate::base::batch::{Batch, flat};
use crate::base::cpu::{self, dispatch};
use crate::{Real, Result};

/// Roughly what a point of a pair costs, in nanoseconds.
const POINT_COST: usize = 3000;
/// Long sums and maxima are kept in this many parts, so that they are vectorised.
const LANES: usize = 16;
pub(super) const VALUES_A_TASK: usize = 1 << 16;

/// What a solver finds for a cloud of bidders and a cloud of at least as many targets, neither empty.
pub(super) struct Solution {
    /// Each bidder's target.
    pub partners: Vec<usize>,
    /// A lower bound on the sum of the distances.
    pub lower_bound: f64,
    pub converged: bool,
}

/// One pair in C order: the bidders, and at least as many targets. Solvers multiply every value by `scale`.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a, T> {
    pub clouds: [&'a [T]; 2],
    pub width: usize,
    pub scale: f64,
    pub squared: bool,
}

impl<T: Real> Pair<'_, T> {
    pub fn sizes(&self) -> [usize; 2] {
        self.clouds.map(|values| values.len() / self.width)
    }

    #[inline(always)]
    pub fn scaled<W: Real>(&self, value: T) -> W {
        W::of(value.as_f64() * self.scale)
    }

    pub fn scaled_clouds<W: Real>(&self) -> Result<[Array2<W>; 2]> {
        let [bidders, targets] = self.clouds.map(|values| -> Result<_> {
            let mut scaled = cpu::reserve(&[values.len()])?;
            scaled.extend(values.iter().map(|&value| self.scaled::<W>(value)));
            Ok(Array2::from_shape_vec((values.len() / self.width, self.width), scaled).expect("they are whole rows"))
        });
        Ok([bidders?, targets?])
    }

    pub fn point(&self, side: usize, row: usize) -> &[T] {
        &self.clouds[side][row * self.width..][..self.width]
    }

    /// The scaled distance of two points.
    pub fn distance(&self, bidder: usize, target: usize) -> f64 {
        let square = |a: T, b: T| (self.scaled::<f64>(a) - self.scaled::<f64>(b)).powi(2);
        let sum = sum_along(self.point(0, bidder), self.point(1, target), square);
        if self.squared { sum } else { sum.sqrt() }
    }

    /// Each bidder's distance to its target.
    pub fn distances(&self, partners: &[usize]) -> Result<Vec<f64>> {
        let (mut distances, run) = (cpu::zeros(&[partners.len()])?, VALUES_A_TASK.div_ceil(self.width));
        let runs = distances.chunks_mut(run).zip((0..).step_by(run));
        cpu::for_each(runs, partners.len() * (10 + self.width), |(distances, first)| {
            for (distance, bidder) in distances.iter_mut().zip(first..) {
                *distance = self.distance(bidder, partners[bidder]);
            }
            Ok(())
        })?;
        Ok(distances)
    }
}

/// The sum of a term over the axes of two points.
#[inline(always)]
pub(super) fn sum_along<T: Real>(from: &[T], to: &[T], term: impl Fn(T, T) -> f64) -> f64 {
    let ((from, last_from), (to, last_to)) = (from.as_chunks::<LANES>(), to.as_chunks::<LANES>());
    let sum = match from.is_empty() {
        true => 0.0,
        false => dispatch!(Level::new(), _simd => {
            let mut sums = [0.0; LANES];
            for (from, to) in from.iter().zip(to) {
                for lane in 0..LANES {
                    sums[lane] += term(from[lane], to[lane]);
                }
            }
            sums.into_iter().sum()
        }),
    };
    last_from.iter().zip(last_to).fold(sum, |sum, (&a, &b)| sum + term(a, b))
}

pub(super) trait Solver<T>: Fn(Pair<T>) -> Result<Solution> + Sync {}
impl<T, F: Fn(Pair<T>) -> Result<Solution> + Sync> Solver<T> for F {}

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
        let (scale, width) = (scale_for([x, y])?, self.pairs.x.width);
        let unscaled = |value: f64| T::of(if self.squared { value / scale / scale } else { value / scale });
        let swapped = x.len() > y.len();
        let pair = Pair { clouds: if swapped { [y, x] } else { [x, y] }, width, scale, squared: self.squared };
        let solution = solver(pair)?;
        let mut sum = 0.0;
        for (bidder, (&target, distance)) in
            solution.partners.iter().zip(pair.distances(&solution.partners)?).enumerate()
        {
            let (row, partner) = if swapped { (target, bidder) } else { (bidder, target) };
            matched(row, partner as i64, unscaled(distance));
            sum += distance;
        }
        let [cost, lower_bound] =
            [sum, solution.lower_bound.min(sum)].map(|sum| unscaled(sum / pair.sizes()[0] as f64));
        Ok(Summary { cost, lower_bound, converged: solution.converged })
    }
}

/// A power of two that brings the largest value near 2⁴⁰, where squared distances are farthest from both overflow and
/// underflow.
pub(crate) fn scale_for<T: Real>(clouds: [&[T]; 2]) -> Result<f64> {
    let larger = |largest: T, value: &T| if value.abs() > largest { value.abs() } else { largest };
    let parts = clouds.into_iter().flat_map(|values| values.chunks(VALUES_A_TASK));
    let largest = cpu::map(parts, (clouds[0].len() + clouds[1].len()) / 4, |values| {
        let ((runs, rest), mut largest) = (values.as_chunks::<LANES>(), [T::zero(); LANES]);
        for run in runs {
            for lane in 0..LANES {
                largest[lane] = larger(largest[lane], &run[lane]);
            }
        }
        Ok(largest.iter().chain(rest).fold(T::zero(), larger))
    })?;
    let exponent = (largest.iter().fold(T::zero(), larger).as_f64().to_bits() >> 52) as i32 - 1023;
    Ok(2_f64.powi((40 - exponent).min(1000)))
}
