//! One pair on the CPU. Threads share the matrix by tiles, and one of them solves it.

use std::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::ArrayView2;

use super::{CHUNK, Precision};
use crate::base::batch::flat;
use crate::base::cpu::{self, SharedSlice, dispatch};
use crate::emd::Options;
use crate::emd::host::{Solution, distance};
use crate::{Real, Result};

/// The bidders and the targets of a task.
const TILE: [usize; 2] = [384, 128];
/// The bidders whose sums with two vectors of targets are in registers.
const BAND: usize = 6;

pub(in crate::emd) fn suits<T: Real>(bidders: ArrayView2<T>, targets: ArrayView2<T>, options: &Options) -> bool {
    super::suits::<T>([bidders.nrows(), targets.nrows()], bidders.ncols(), 1, options)
}

pub(in crate::emd) fn solve<T: Real>(
    level: Level,
    bidders: ArrayView2<T>,
    targets: ArrayView2<T>,
    options: &Options,
) -> Result<Solution> {
    let (width, precision) = (bidders.ncols(), Precision::new::<T>(bidders.ncols(), options));
    let clouds = Clouds { bidders: &flat(&bidders)?, targets: &flat(&targets)?, width, squared: options.squared };
    let (partners, total) =
        if precision.is_double { clouds.assign::<f64>(level)? } else { clouds.assign::<f32>(level)? };
    let lower_bound = (total * (1.0 - precision.error) - partners.len() as f64 * precision.underflow).max(0.0);
    // Only underflow can leave the true cost further from the bound.
    let is_clear = total * precision.error > 4.0 * partners.len() as f64 * precision.underflow;
    let cost = || -> f64 {
        let pairs = bidders.outer_iter().zip(&partners);
        pairs.map(|(bidder, &target)| distance(bidder, targets.row(target), options.squared)).sum()
    };
    let converged = is_clear || cost() <= (1.0 + precision.tolerance) * lower_bound;
    Ok(Solution { partners, lower_bound, converged })
}

/// Two clouds in C order.
struct Clouds<'a, T> {
    bidders: &'a [T],
    targets: &'a [T],
    width: usize,
    squared: bool,
}

impl<T: Real> Clouds<'_, T> {
    fn shape(&self) -> [usize; 2] {
        [self.bidders.len() / self.width, self.targets.len() / self.width]
    }

    /// Each bidder's target, and the sum of those entries of the matrix.
    fn assign<W: Real>(&self, level: Level) -> Result<(Vec<usize>, f64)> {
        let costs = cpu::shaped(&self.shape(), self.costs::<W>(level)?)?;
        let partners = cpu::collect(crate::assign(&costs, &Default::default())?.iter().map(|&target| target as usize))?;
        let total = partners.iter().enumerate().map(|(bidder, &target)| costs[[bidder, target]].as_f64()).sum();
        Ok((partners, total))
    }

    fn costs<W: Real>(&self, level: Level) -> Result<Vec<W>> {
        let shape = self.shape();
        let mut costs = cpu::zeros(&shape)?;
        let (nanoseconds, shared) = (costs.len() * (16 + self.width) / 64, SharedSlice::new(&mut costs));
        let parts =
            |axis: usize| (0..shape[axis]).step_by(TILE[axis]).map(move |at| at..shape[axis].min(at + TILE[axis]));
        let tiles = cpu::collect(parts(0).flat_map(|rows| parts(1).map(move |columns| (rows.clone(), columns))))?;
        cpu::for_each(tiles, nanoseconds, |(rows, columns)| {
            let line = |row| row * shape[1] + columns.start..row * shape[1] + columns.end;
            // SAFETY: tiles do not overlap.
            let mut lines = cpu::collect(rows.clone().map(|row| unsafe { shared.part(line(row)) }))?;
            dispatch!(level, simd => self.fill_tile(simd, rows.start, columns.clone(), &mut lines))
        })?;
        Ok(costs)
    }

    /// Fills `lines`, which are zero, with the costs of the bidders from `first_row` on.
    #[inline(always)]
    fn fill_tile<S: Simd, W: Real>(
        &self,
        simd: S,
        first_row: usize,
        columns: Range<usize>,
        lines: &mut [&mut [W]],
    ) -> Result<()> {
        let strip = 2 * W::Native::<S>::LEN;
        // Each strip of targets has its axes in turn, with the targets side by side.
        let mut strips: Vec<W> = cpu::zeros(&[columns.len().next_multiple_of(strip), self.width.min(CHUNK)])?;
        let mut band = [[W::zero(); CHUNK]; BAND];
        for first_axis in (0..self.width).step_by(CHUNK) {
            cpu::checkpoint()?;
            let axes = CHUNK.min(self.width - first_axis);
            let chunk = |row: usize| row * self.width + first_axis..row * self.width + first_axis + axes;
            for (at, column) in columns.clone().enumerate() {
                let places = strips[at / strip * strip * axes..].chunks_exact_mut(strip);
                for (place, value) in places.zip(&self.targets[chunk(column)]) {
                    place[at % strip] = W::of(value.as_f64());
                }
            }
            for (top, lines) in (first_row..).step_by(BAND).zip(lines.chunks_mut(BAND)) {
                for (copy, row) in band.iter_mut().zip(top..top + lines.len()) {
                    copy.iter_mut().zip(&self.bidders[chunk(row)]).for_each(|(to, value)| *to = W::of(value.as_f64()));
                }
                for (left, targets) in (0..columns.len()).step_by(strip).zip(strips.chunks_exact(strip * axes)) {
                    for (line, sums) in lines.iter_mut().zip(sum_squares(simd, &band, targets)) {
                        add::<S, W>(simd, &mut line[left..], sums);
                    }
                }
            }
        }
        for line in lines.iter_mut().filter(|_| !self.squared) {
            line.iter_mut().for_each(|cost| *cost = cost.sqrt());
        }
        Ok(())
    }
}

#[inline(always)]
fn sum_squares<S: Simd, W: Real>(simd: S, band: &[[W; CHUNK]; BAND], strip: &[W]) -> [[W::Native<S>; 2]; BAND] {
    let lanes = W::Native::<S>::LEN;
    let mut sums = [[W::Native::<S>::splat(simd, W::zero()); 2]; BAND];
    for (axis, targets) in (0..CHUNK).zip(strip.chunks_exact(2 * lanes)) {
        let targets =
            [W::Native::<S>::from_slice(simd, &targets[..lanes]), W::Native::<S>::from_slice(simd, &targets[lanes..])];
        for row in 0..BAND {
            let bidder = W::Native::<S>::splat(simd, band[row][axis]);
            for half in 0..2 {
                let side = targets[half] - bidder;
                sums[row][half] = side.mul_add(side, sums[row][half]);
            }
        }
    }
    sums
}

/// Adds the sums to the start of `line`, as far as it goes.
#[inline(always)]
fn add<S: Simd, W: Real>(simd: S, line: &mut [W], sums: [W::Native<S>; 2]) {
    for (part, sums) in line.chunks_mut(W::Native::<S>::LEN).zip(sums) {
        if part.len() == W::Native::<S>::LEN {
            (W::Native::<S>::from_slice(simd, part) + sums).store_slice(part);
        } else {
            part.iter_mut().zip(sums.as_slice()).for_each(|(cost, &sum)| *cost += sum);
        }
    }
}
