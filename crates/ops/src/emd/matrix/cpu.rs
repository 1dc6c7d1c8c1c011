//! One pair on the CPU. Threads share the matrix by tiles, and one of them solves it.

use std::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::{CHUNK, Precision};
use crate::base::cpu::{self, SharedSlice, dispatch};
use crate::emd::Options;
use crate::emd::host::{Pair, Solution, VALUES_A_TASK, sum_along};
use crate::{Real, Result};

/// The bidders and the targets of a task. A small matrix has narrower tiles, so that more threads share it.
const TILE: [usize; 2] = [384, 128];
const NARROW_TILE: [usize; 2] = [384, 64];
/// The bidders whose sums with two vectors of targets are in registers.
const BAND: usize = 6;
/// Products are summed in shorter chunks than squares, which leaves room for their larger error.
const PRODUCT_CHUNK: usize = CHUNK / 2;

pub(in crate::emd) fn suits<T: Real>(pair: Pair<T>, options: &Options) -> bool {
    super::suits::<T>(pair.sizes(), pair.width, 1, options)
}

pub(in crate::emd) fn solve<T: Real>(level: Level, pair: Pair<T>, options: &Options) -> Result<Solution> {
    let precision = Precision::new::<T>(pair.width, options);
    let (partners, total) = if precision.is_double { pair.assign::<f64>(level)? } else { pair.assign::<f32>(level)? };
    let lower_bound = (total * (1.0 - precision.error) - partners.len() as f64 * precision.underflow).max(0.0);
    // Only underflow can leave the true cost further from the bound.
    let is_clear = total * precision.error > 4.0 * partners.len() as f64 * precision.underflow;
    let converged =
        is_clear || pair.distances(&partners)?.iter().sum::<f64>() <= (1.0 + precision.tolerance) * lower_bound;
    Ok(Solution { partners, lower_bound, converged })
}

impl<T: Real> Pair<'_, T> {
    /// Each bidder's target, and the sum of those entries of the matrix.
    fn assign<W: Real>(&self, level: Level) -> Result<(Vec<usize>, f64)> {
        let costs = cpu::shaped(&self.sizes(), self.costs::<W>(level)?)?;
        let partners = cpu::collect(crate::assign(&costs, &Default::default())?.iter().map(|&target| target as usize))?;
        let total = partners.iter().enumerate().map(|(bidder, &target)| costs[[bidder, target]].as_f64()).sum();
        Ok((partners, total))
    }

    fn costs<W: Real>(&self, level: Level) -> Result<Vec<W>> {
        let (shape, products) = (self.sizes(), Products::new::<T, W>(self)?);
        let mut costs = cpu::zeros(&shape)?;
        let (nanoseconds, shared) = (costs.len() * (16 + self.width) / 128, SharedSlice::new(&mut costs));
        let tile = if shape[1] > 4 * TILE[1] { TILE } else { NARROW_TILE };
        let parts =
            |axis: usize| (0..shape[axis]).step_by(tile[axis]).map(move |at| at..shape[axis].min(at + tile[axis]));
        let tiles = cpu::collect(parts(0).flat_map(|rows| parts(1).map(move |columns| (rows.clone(), columns))))?;
        cpu::for_each(tiles, nanoseconds, |(rows, columns)| {
            let line = |row| row * shape[1] + columns.start..row * shape[1] + columns.end;
            // SAFETY: tiles do not overlap.
            let mut lines = cpu::collect(rows.clone().map(|row| unsafe { shared.part(line(row)) }))?;
            let mut is_done = false;
            if let Some(products) = &products {
                dispatch!(level, simd => self.add_sums::<_, W, true>(simd, rows.start, columns.clone(), &mut lines))?;
                is_done = products.turn_into_squares(rows.start, columns.clone(), &mut lines);
            }
            if !is_done {
                lines.iter_mut().for_each(|line| line.fill(W::zero()));
                dispatch!(level, simd => self.add_sums::<_, W, false>(simd, rows.start, columns.clone(), &mut lines))?;
            }
            for line in lines.iter_mut().filter(|_| !self.squared) {
                line.iter_mut().for_each(|cost| *cost = cost.sqrt());
            }
            Ok(())
        })?;
        Ok(costs)
    }

    /// Adds to `lines` the products, or else the squared distances, of the bidders from `first_row` on.
    #[inline(always)]
    fn add_sums<S: Simd, W: Real, const PRODUCTS: bool>(
        &self,
        simd: S,
        first_row: usize,
        columns: Range<usize>,
        lines: &mut [&mut [W]],
    ) -> Result<()> {
        let (strip, step) = (2 * W::Native::<S>::LEN, if PRODUCTS { PRODUCT_CHUNK } else { CHUNK });
        // Each strip of targets has its axes in turn, with the targets side by side, from the start of a cache line on.
        let mut strips: Vec<W> = cpu::zeros(&[columns.len().next_multiple_of(strip) * self.width.min(step) + 16])?;
        let skipped = strips.as_ptr().align_offset(64).min(16);
        let (strips, mut band) = (&mut strips[skipped..], [[W::zero(); CHUNK]; BAND]);
        for first_axis in (0..self.width).step_by(step) {
            cpu::checkpoint()?;
            let axes = step.min(self.width - first_axis);
            let chunk = |side, row| {
                let values = &self.point(side, row)[first_axis..][..axes];
                (axes..2 * axes).step_by(16).for_each(|at| cpu::prefetch_far(values.as_ptr().wrapping_add(at)));
                values
            };
            for (at, column) in columns.clone().enumerate() {
                band[0].iter_mut().zip(chunk(1, column)).for_each(|(to, value)| *to = self.scaled(*value));
                let places = strips[at / strip * strip * axes..].chunks_exact_mut(strip);
                for (place, value) in places.zip(&band[0][..axes]) {
                    place[at % strip] = *value;
                }
            }
            for (top, lines) in (first_row..).step_by(BAND).zip(lines.chunks_mut(BAND)) {
                for (copy, row) in band.iter_mut().zip(top..top + lines.len()) {
                    copy.iter_mut().zip(chunk(0, row)).for_each(|(to, value)| *to = self.scaled(*value));
                }
                for (left, targets) in (0..columns.len()).step_by(strip).zip(strips.chunks_exact(strip * axes)) {
                    for at in [0, strip / 2, strip - 1] {
                        lines.iter().for_each(|line| cpu::prefetch(line.as_ptr().wrapping_add(left + at)));
                    }
                    for (line, sums) in lines.iter_mut().zip(sum_band::<S, W, PRODUCTS>(simd, &band, targets)) {
                        add::<S, W>(simd, &mut line[left..], sums);
                    }
                }
            }
        }
        Ok(())
    }
}

/// A squared distance is the sum of two squared norms less twice a product, which takes half the arithmetic of squared
/// differences. Its error grows with the norms, so it serves only between points that are about as far from each other
/// as from the origin, such as noise and images.
struct Products {
    norms: [Vec<f64>; 2],
    /// An entry that is at least this share of its two norms is within the error that [`Precision`] states.
    least_share: f64,
}

impl Products {
    /// There are none if one pair shows that they would hardly serve.
    fn new<T: Real, W: Real>(pair: &Pair<T>) -> Result<Option<Self>> {
        let roundings = PRODUCT_CHUNK + pair.width.div_ceil(PRODUCT_CHUNK) + 8;
        let least_share = roundings as f64 / super::roundings(pair.width) as f64;
        let norm = |side, row| {
            sum_along(pair.point(side, row), pair.point(side, row), |value, _| pair.scaled::<f64>(value).powi(2))
        };
        let sample = || Pair { squared: true, ..*pair }.distance(0, 0);
        // The norms are in `f64`, and must be far more accurate than the entries.
        if size_of::<W>() == 8 || pair.width < CHUNK || sample() < 1.25 * least_share * (norm(0, 0) + norm(1, 0)) {
            return Ok(None);
        }
        let [bidders, targets] = pair.sizes();
        let (mut norms, run) = ([cpu::zeros(&[bidders])?, cpu::zeros(&[targets])?], VALUES_A_TASK.div_ceil(pair.width));
        let runs = norms.iter_mut().enumerate().flat_map(|(side, norms)| {
            norms.chunks_mut(run).zip((0..).step_by(run)).map(move |(norms, first)| (side, first, norms))
        });
        cpu::for_each(runs, (bidders + targets) * pair.width / 4, |(side, first, norms)| {
            norms.iter_mut().zip(first..).for_each(|(to, row)| *to = norm(side, row));
            Ok(())
        })?;
        Ok(Some(Self { norms, least_share }))
    }

    /// Returns whether all the squares are accurate. One of 1 or more has lost nothing to underflow.
    fn turn_into_squares<W: Real>(&self, first_row: usize, columns: Range<usize>, lines: &mut [&mut [W]]) -> bool {
        let mut is_accurate = true;
        for (line, bidder) in lines.iter_mut().zip(&self.norms[0][first_row..]) {
            for (entry, target) in line.iter_mut().zip(&self.norms[1][columns.clone()]) {
                let square = bidder + target - 2.0 * entry.as_f64();
                is_accurate &= square >= self.least_share * (bidder + target) + 1.0;
                *entry = W::of(square);
            }
        }
        is_accurate
    }
}

#[inline(always)]
fn sum_band<S: Simd, W: Real, const PRODUCTS: bool>(
    simd: S,
    band: &[[W; CHUNK]; BAND],
    strip: &[W],
) -> [[W::Native<S>; 2]; BAND] {
    let lanes = W::Native::<S>::LEN;
    let mut sums = [[W::Native::<S>::splat(simd, W::zero()); 2]; BAND];
    for (axis, targets) in (0..CHUNK).zip(strip.chunks_exact(2 * lanes)) {
        let targets =
            [W::Native::<S>::from_slice(simd, &targets[..lanes]), W::Native::<S>::from_slice(simd, &targets[lanes..])];
        for row in 0..BAND {
            let bidder = W::Native::<S>::splat(simd, band[row][axis]);
            for half in 0..2 {
                let side = targets[half] - bidder;
                let (left, right) = if PRODUCTS { (targets[half], bidder) } else { (side, side) };
                sums[row][half] = left.mul_add(right, sums[row][half]);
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

#[cfg(test)]
mod tests {
    use ndarray::{ArrayD, s};

    use super::*;
    use crate::base::cpu::levels;
    use crate::base::testing::{rng, uniform};

    #[test]
    fn entries_are_accurate_with_products_and_where_those_would_cancel() {
        let width = 300;
        let [x, mut y]: [ArrayD<f32>; 2] = [1, 2].map(|seed| uniform(&mut rng(seed), &[150, width], -1.0, 1.0));
        // The first tile is served by products, and the second holds a near copy.
        y.slice_mut(s![100, ..]).assign(&(&x.slice(s![7, ..]) * 1.0001));
        let clouds = [&x, &y].map(|cloud| cloud.as_slice().unwrap());
        let pair = Pair { clouds, width, scale: 2_f64.powi(40), squared: true };
        let error = Precision::new::<f32>(width, &Options::default()).error;
        for level in levels() {
            assert!(Products::new::<f32, f32>(&pair).unwrap().is_some());
            for (at, entry) in pair.costs::<f32>(level).unwrap().into_iter().enumerate() {
                assert!((f64::from(entry) / pair.distance(at / 150, at % 150) - 1.0).abs() < error, "entry {at}");
            }
        }
    }
}
