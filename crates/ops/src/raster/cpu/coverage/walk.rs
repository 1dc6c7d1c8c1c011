//! The pixels that lines pass through, in order. Each lane of a vector follows a line of its own.

use fearless_simd::prelude::*;

use crate::Result;
use crate::base::cpu::Progress;
use crate::raster::cpu::lanes::{Lanes, Vector, vector_starts};

/// The lines that are collected before they are walked. It is a whole number of vectors on any machine.
const BATCH: usize = 64;

pub(super) type Numbers<S> = Vector<f64, S>;
pub(super) type Points<S> = [Numbers<S>; 2];

/// Lines that wait for their walk, with `N` numbers each.
pub(super) struct Lines<const N: usize> {
    columns: [[f64; BATCH]; N],
    len: usize,
}

impl<const N: usize> Default for Lines<N> {
    fn default() -> Self {
        Self { columns: [[0.0; BATCH]; N], len: 0 }
    }
}

impl<const N: usize> Lines<N> {
    /// Returns whether they have to be taken now.
    #[inline(always)]
    pub fn push(&mut self, line: [f64; N]) -> bool {
        for (column, number) in self.columns.iter_mut().zip(line) {
            column[self.len % BATCH] = number;
        }
        self.len += 1;
        self.len == BATCH
    }

    /// Removes the lines, and calls `visit` with each vector of them. Spare lanes hold zeros.
    #[inline(always)]
    pub fn take<S: Simd>(&mut self, simd: S, mut visit: impl FnMut([Numbers<S>; N]) -> Result<()>) -> Result<()> {
        let count = self.len;
        while !self.len.is_multiple_of(Numbers::<S>::LEN) {
            self.push([0.0; N]);
        }
        self.len = 0;
        for start in vector_starts::<f64, S>(0..count) {
            let mut vectors = [Numbers::<S>::splat(simd, 0.0); N];
            for (vector, column) in vectors.iter_mut().zip(&self.columns) {
                *vector = Numbers::<S>::from_slice(simd, &column[start..start + Numbers::<S>::LEN]);
            }
            visit(vectors)?;
        }
        Ok(())
    }
}

/// The part of a line in one pixel.
pub(super) struct Part<S: Simd> {
    /// Its column and row. In a window's margin, that is −1 or one past the last.
    pub pixel: Points<S>,
    /// Where it leaves the pixel, on the scale at which the line is `origin + t * step`. It is infinite in the last one.
    pub end: Numbers<S>,
    pub leaves_row: Lanes<f64, S>,
}

/// Visits the parts of lines from their `first` pixel to their `last`, which a line repeats until all have ended.
#[inline(always)]
pub(super) fn walk<S: Simd>(
    [origin, step]: [Points<S>; 2],
    [first, last]: [Points<S>; 2],
    progress: &mut Progress,
    mut visit: impl FnMut(Part<S>),
) -> Result<()> {
    let simd = origin[0].token();
    let (zero, one) = (Numbers::<S>::splat(simd, 0.0), Numbers::<S>::splat(simd, 1.0));
    // How far a pixel's exit lies beyond its corner, and the way to the next pixel.
    let ahead = [last[0].simd_lt(first[0]).select(zero, one), last[1].simd_lt(first[1]).select(zero, one)];
    let sign = [ahead[0] + ahead[0] - one, ahead[1] + ahead[1] - one];
    let (inverse, [mut column, mut row]) = ([one / step[0], one / step[1]], first);
    let steps = ((last[0] - first[0]).abs() + (last[1] - first[1]).abs()).reduce_max() as usize;
    for _ in 0..steps + 1 {
        progress.advance(20)?;
        let exits = [(column + ahead[0] - origin[0]) * inverse[0], (row + ahead[1] - origin[1]) * inverse[1]];
        // Whatever the rounding, the walk ends in the last pixel.
        let (in_last_column, in_last_row) = (column.simd_eq(last[0]), row.simd_eq(last[1]));
        let leaves_row = !in_last_row & (in_last_column | exits[1].simd_lt(exits[0]));
        let end =
            leaves_row.select(exits[1], in_last_column.select(Numbers::<S>::splat(simd, f64::INFINITY), exits[0]));
        visit(Part { pixel: [column, row], end, leaves_row });
        column = (leaves_row | in_last_column).select(column, column + sign[0]);
        row = leaves_row.select(row + sign[1], row);
    }
    Ok(())
}

/// `value` kept within two bounds, and the lower one for a NaN.
#[inline(always)]
pub(super) fn within<S: Simd>(value: Numbers<S>, low: Numbers<S>, high: Numbers<S>) -> Numbers<S> {
    let value = value.simd_gt(low).select(value, low);
    value.simd_lt(high).select(value, high)
}
