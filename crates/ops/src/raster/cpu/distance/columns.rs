//! A table that is filled and read a vector of rows at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::raster::cpu::lanes::{Lanes, MOST_LANES, Vector, lanes_below};
use crate::raster::scratch::extend;
use crate::{Real, Result};

/// Rows of `N` numbers, column by column. It keeps its memory when it is shortened.
pub(super) struct Columns<T, const N: usize> {
    /// Each is at least a vector longer than the table, so that whole vectors can be loaded and stored.
    columns: [Vec<T>; N],
    len: usize,
}

impl<T, const N: usize> Default for Columns<T, N> {
    fn default() -> Self {
        Self { columns: [const { Vec::new() }; N], len: 0 }
    }
}

impl<T: Real, const N: usize> Columns<T, N> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes sure that this many more rows fit.
    #[inline(always)]
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        let needed = self.len + rows + MOST_LANES;
        if self.columns[0].len() < needed { self.grow(needed + self.len / 2) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, rows: usize) -> Result<()> {
        for column in &mut self.columns {
            extend(column, rows - column.len(), |part| part.map(|_| T::zero()))?;
        }
        Ok(())
    }

    /// Appends a row for each of the `kept` lanes, without branching. The caller has reserved the rows.
    #[inline(always)]
    pub fn push<S: Simd>(&mut self, kept: Lanes<T, S>, vectors: [Vector<T, S>; N]) {
        let len = self.len;
        for (column, vector) in self.columns.iter_mut().zip(vectors) {
            vector.compress(kept).store_slice(&mut column[len..len + Vector::<T, S>::LEN]);
        }
        self.len += kept.to_bitmask().count_ones() as usize;
    }

    /// The first vector of `rows`, and the lanes that hold them.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, rows: Range<usize>) -> (Lanes<T, S>, [Vector<T, S>; N]) {
        let mut vectors = [Vector::<T, S>::splat(simd, T::zero()); N];
        for (vector, column) in vectors.iter_mut().zip(&self.columns) {
            *vector = Vector::<T, S>::from_slice(simd, &column[rows.start..rows.start + Vector::<T, S>::LEN]);
        }
        (lanes_below::<T, S>(simd, rows.len()), vectors)
    }

    /// The columns. Their equal lengths let one check of an index serve for all.
    #[inline(always)]
    pub fn slices(&self) -> [&[T]; N] {
        let mut slices = [&[][..]; N];
        for (slice, column) in slices.iter_mut().zip(&self.columns) {
            *slice = &column[..self.len];
        }
        slices
    }
}
