//! A patch of 8 × 8 pixels with its list of edges, and its place in the image.

use fearless_simd::prelude::*;

use super::lists::NearEdge;
use super::strip::Strip;
use crate::Real;
use crate::base::cpu::prefetch;
use crate::raster::cpu::distance::edges::Edges;
use crate::raster::cpu::distance::shading::Shading;
use crate::raster::cpu::lanes::{Vector, lanes_of};
use crate::raster::cpu::tiles::{PATCH, Region};

/// A number for each pixel of a patch, row by row.
pub(super) type Pixels<T> = [T; PATCH * PATCH];

pub(super) struct Patch<'a, T> {
    /// Its first column and row in the image.
    pub corner: [usize; 2],
    /// A bit for each pixel, row by row.
    pub inside: u64,
    pub edges: &'a Edges<T>,
    pub near: &'a [NearEdge<T>],
    /// The positions in `near` of the edges that may be nearest, as tags in rising order.
    pub listed: &'a [T],
}

impl<T: Real> Patch<'_, T> {
    /// Writes the patch to `pixels`, which hold the whole `band`.
    #[inline(always)]
    pub fn render<S: Simd>(&self, simd: S, shading: Shading<T>, band: &Region, pixels: &mut [T]) {
        let (lanes, mut values) = (Vector::<T, S>::LEN, [T::zero(); PATCH * PATCH]);
        for first in Strip::<T, S>::starts() {
            let mut strip = Strip::<T, S>::new(simd, self.corner, first, shading.falloff.cutoff);
            strip.measure(self.near, self.listed);
            for (vector, &squared) in strip.least.iter().enumerate() {
                let start = first + vector * lanes;
                let value = shading.value::<S>(squared, lanes_of::<T, S>(simd, self.inside >> start));
                value.store_slice(&mut values[start..start + lanes]);
            }
        }
        self.for_each_run(
            band,
            pixels.len(),
            #[inline(always)]
            |pixel, at, length| {
                // SAFETY: each run lies within both.
                unsafe { pixels.as_mut_ptr().add(at).copy_from_nonoverlapping(values.as_ptr().add(pixel), length) }
            },
        );
    }

    /// Copies the patch's part of `pixels`, which hold the whole `band`. Beyond the image it gets zeros.
    #[inline(always)]
    pub fn read(&self, band: &Region, pixels: &[T], own: &mut Pixels<T>) {
        if self.corner[0] + PATCH > band.columns.end || self.corner[1] + PATCH > band.rows.end {
            own.fill(T::zero());
        }
        self.for_each_run(
            band,
            pixels.len(),
            #[inline(always)]
            |pixel, at, length| {
                // SAFETY: each run lies within both.
                unsafe { own.as_mut_ptr().add(pixel).copy_from_nonoverlapping(pixels.as_ptr().add(at), length) }
            },
        );
    }

    /// Prefetches the pixels two patches to the right.
    #[inline(always)]
    pub fn prefetch_ahead(&self, band: &Region, pixels: &[T]) {
        self.for_each_run(band, pixels.len(), |_, at, _| prefetch(pixels.as_ptr().wrapping_add(at + 2 * PATCH)));
    }

    /// Calls `visit(first pixel in the patch, its index in the band, length)` for the patch's pixels in the image. The
    /// band has `count` pixels.
    #[inline(always)]
    fn for_each_run(&self, band: &Region, count: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let ([left, top], stride) = (self.corner, band.columns.end);
        let (width, height) = (PATCH.min(stride - left), PATCH.min(band.rows.end - top));
        let first = (top - band.rows.start) * stride + left;
        assert!(first + (height - 1) * stride + width <= count);
        // Constant lengths make each copy one instruction.
        if width == PATCH && height == PATCH {
            for row in 0..PATCH {
                visit(row * PATCH, first + row * stride, PATCH);
            }
            return;
        }
        let mut column = 0;
        for length in [8, 4, 2, 1] {
            if width & length != 0 {
                for row in 0..height {
                    visit(row * PATCH + column, first + row * stride + column, length);
                }
                column += length;
            }
        }
    }
}
