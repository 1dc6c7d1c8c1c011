//! Some rows of a patch, few enough to stay in registers while its edges go by.

use fearless_simd::prelude::*;

use super::lists::NearEdge;
use crate::Real;
use crate::raster::cpu::distance::edges::{Offset, Segments};
use crate::raster::cpu::lanes::{Block, Vector, position, untag};
use crate::raster::cpu::tiles::PATCH;

/// The vectors of a strip. A patch is one strip of the widest vectors, or several of narrower ones.
pub(super) const STRIP: usize = 4;

/// For each vector of a strip, the x, y, t and square of its [`Offset`] from one edge.
pub(super) type Offsets<T> = [[Block<T>; 4]; STRIP];

pub(super) struct Strip<T: Real, S: Simd> {
    pixels: [[Vector<T, S>; 2]; STRIP],
    /// The least squared distances so far.
    pub least: [Vector<T, S>; STRIP],
}

impl<T: Real, S: Simd> Strip<T, S> {
    /// The first pixel of each strip in a patch.
    #[inline(always)]
    pub fn starts() -> impl Iterator<Item = usize> {
        (0..PATCH * PATCH).step_by(STRIP * Vector::<T, S>::LEN)
    }

    /// The strip that starts at pixel `first` of the patch with this corner.
    #[inline(always)]
    pub fn new(simd: S, corner: [usize; 2], first: usize, cutoff: T) -> Self {
        let [left, top] = [position::<T>(corner[0]), position::<T>(corner[1] + first / PATCH)];
        let mut pixels = [[Vector::<T, S>::splat(simd, T::zero()); 2]; STRIP];
        for (vector, pixels) in pixels.iter_mut().enumerate() {
            let start = vector * Vector::<T, S>::LEN;
            *pixels = [
                Vector::<T, S>::from_fn(simd, |lane| position((start + lane) % PATCH)) + left,
                Vector::<T, S>::from_fn(simd, |lane| position((start + lane) / PATCH)) + top,
            ];
        }
        Self { pixels, least: [Vector::<T, S>::splat(simd, cutoff); STRIP] }
    }

    #[inline(always)]
    pub fn measure(&mut self, near: &[NearEdge<T>], listed: &[T]) {
        for &at in listed {
            self.measure_edge(near, at, |_, _| ());
        }
    }

    /// Measures as many of the `listed` edges as there is room for in `kept`.
    #[inline(always)]
    pub fn measure_and_keep(&mut self, near: &[NearEdge<T>], listed: &[T], kept: &mut [Offsets<T>]) {
        for (&at, kept) in listed.iter().zip(kept) {
            self.measure_edge(
                near,
                at,
                #[inline(always)]
                |vector, offset| {
                    let [x, y, t, squared] = &mut kept[vector];
                    x.store::<S>(0, offset.x);
                    y.store::<S>(0, offset.y);
                    t.store::<S>(0, offset.t);
                    squared.store::<S>(0, offset.squared);
                },
            );
        }
    }

    #[inline(always)]
    fn measure_edge(&mut self, near: &[NearEdge<T>], at: T, mut visit: impl FnMut(usize, Offset<Vector<T, S>>)) {
        let edge = Segments::splat::<S>(self.least[0].token(), &near[untag(at)].segment);
        for vector in 0..STRIP {
            let offset = edge.offset_to(self.pixels[vector]);
            self.least[vector] = offset.squared.min(self.least[vector]);
            visit(vector, offset);
        }
    }

    /// Adds to an edge's `sums` the pixels that have it nearest. It takes their weights, so the first of equals wins.
    #[inline(always)]
    pub fn claim(&self, offsets: &Offsets<T>, weights: &mut [Vector<T, S>; STRIP], sums: &mut [Block<T>; 4]) {
        let simd = self.least[0].token();
        let (zero, mut totals) = (Vector::<T, S>::splat(simd, T::zero()), load(simd, sums));
        for (vector, weight) in weights.iter_mut().enumerate() {
            let [x, y, t, squared] = load(simd, &offsets[vector]);
            let owns = squared.simd_eq(self.least[vector]);
            let taken = owns.select(*weight, zero);
            *weight = owns.select(zero, *weight);
            let for_end = taken * t;
            totals = [
                x.mul_add(taken, totals[0]),
                y.mul_add(taken, totals[1]),
                x.mul_add(for_end, totals[2]),
                y.mul_add(for_end, totals[3]),
            ];
        }
        for (sum, &total) in sums.iter_mut().zip(&totals) {
            sum.store::<S>(0, total);
        }
    }
}

#[inline(always)]
pub(super) fn load<T: Real, S: Simd>(simd: S, [a, b, c, d]: &[Block<T>; 4]) -> [Vector<T, S>; 4] {
    [a.load(simd, 0), b.load(simd, 0), c.load(simd, 0), d.load(simd, 0)]
}
