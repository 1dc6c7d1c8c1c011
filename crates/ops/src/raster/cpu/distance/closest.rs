//! Tells, from the point of the outline that is closest to a rectangle's centre, which edges may be nearest in it.
//!
//! Distance to an edge is convex, so it stays above its tangent plane at the centre. Distance to the closest point
//! stays within r² / 2d of its own.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::edges::{Edges, Offset, Segments};
use crate::base::cpu::Progress;
use crate::raster::cpu::lanes::{Lanes, Vector, position, vector_starts};
use crate::raster::cpu::tiles::Region;
use crate::{Real, Result};

/// Added to a distance, so that it is never zero.
const TINY: f64 = 1e-6;

/// In each lane, the shortest offset so far from an edge to a centre.
pub(super) struct Closest<T: Real, S: Simd> {
    squared: Vector<T, S>,
    offset: [Vector<T, S>; 2],
}

pub(super) struct Bound<T: Real, S: Simd> {
    direction: [Vector<T, S>; 2],
    bend: Vector<T, S>,
    /// The closest point's distance, with room for rounding.
    limit: Vector<T, S>,
    half: [T; 2],
    diagonal: T,
    reach: T,
}

impl<T: Real, S: Simd> Closest<T, S> {
    #[inline(always)]
    pub fn none(simd: S) -> Self {
        let far = Vector::<T, S>::splat(simd, T::infinity());
        Self { squared: far, offset: [far; 2] }
    }

    #[inline(always)]
    pub fn consider(&mut self, present: Lanes<T, S>, Offset { x, y, squared, .. }: Offset<Vector<T, S>>) {
        let closer = present & squared.simd_lt(self.squared);
        self.squared = closer.select(squared, self.squared);
        self.offset = [closer.select(x, self.offset[0]), closer.select(y, self.offset[1])];
    }

    /// The closest of all, for lanes that share one centre.
    #[inline(always)]
    fn of_all_lanes(self) -> Self {
        let (simd, least, [x, y]) = (self.squared.token(), self.squared.reduce_min(), self.offset);
        let lane = self.squared.simd_eq(least).to_bitmask().trailing_zeros() as usize % Vector::<T, S>::LEN;
        let offset = [Vector::<T, S>::splat(simd, x[lane]), Vector::<T, S>::splat(simd, y[lane])];
        Self { squared: Vector::<T, S>::splat(simd, least), offset }
    }

    /// For pixels up to `half` from the centre along each axis. `rounding` is [`Edges::rounding`].
    #[inline(always)]
    pub fn bound(self, half: [T; 2], reach: T, rounding: T) -> Bound<T, S> {
        let (distance, squared_radius) = (self.squared.sqrt() + T::of(TINY), half[0] * half[0] + half[1] * half[1]);
        let inverse = distance.recip();
        Bound {
            direction: [self.offset[0] * inverse, self.offset[1] * inverse],
            bend: inverse * (squared_radius / T::of(2.0)),
            limit: distance.mul_add(T::of(1.000_001), T::of(1e-3) + rounding),
            half,
            diagonal: squared_radius.sqrt() * T::of(2.0),
            reach,
        }
    }
}

impl<T: Real, S: Simd> Bound<T, S> {
    /// Whether an edge at this offset from the centre may be nearest. Both sides of each test are multiplied by its
    /// distance, which spares a division.
    #[inline(always)]
    pub fn admits(&self, Offset { x, y, squared, .. }: Offset<Vector<T, S>>) -> Lanes<T, S> {
        let (own, [across, down]) = (squared.sqrt() + T::of(TINY), self.half);
        let turn = [own.mul_sub(self.direction[0], x).abs(), own.mul_sub(self.direction[1], y).abs()];
        let gain = turn[0].mul_add(across, turn[1].mul_add(down, own * self.bend)).min(own * self.diagonal);
        let may_be_nearest = squared.simd_le(own.mul_add(self.limit, gain));
        if self.reach == T::infinity() {
            return may_be_nearest;
        }
        let is_in_reach =
            squared.simd_le(x.abs().mul_add(across, y.abs().mul_add(down, own * (self.reach + T::one()))));
        is_in_reach & may_be_nearest
    }
}

/// Tells which edges may be nearest to a pixel of a region, for an edge in each lane.
pub(super) struct Sieve<T: Real, S: Simd> {
    centre: [Vector<T, S>; 2],
    bound: Bound<T, S>,
}

impl<T: Real, S: Simd> Sieve<T, S> {
    #[inline(always)]
    pub fn new(
        simd: S,
        edges: &Edges<T>,
        listed: Range<usize>,
        region: &Region,
        reach: T,
        progress: &mut Progress,
    ) -> Result<Self> {
        let half = [&region.columns, &region.rows].map(|pixels| position::<T>(pixels.len() - 1) / T::of(2.0));
        let centre = [
            Vector::<T, S>::splat(simd, position::<T>(region.columns.start) + half[0]),
            Vector::<T, S>::splat(simd, position::<T>(region.rows.start) + half[1]),
        ];
        let mut closest = Closest::<T, S>::none(simd);
        for start in vector_starts::<T, S>(listed.clone()) {
            progress.advance(30)?;
            let (present, columns) = edges.segments.load(simd, start..listed.end);
            closest.consider(present, Segments::new(columns).offset_to(centre));
        }
        Ok(Self { centre, bound: closest.of_all_lanes().bound(half, reach, edges.rounding) })
    }

    #[inline(always)]
    pub fn passes(&self, columns: [Vector<T, S>; 7]) -> Lanes<T, S> {
        self.bound.admits(Segments::new(columns).offset_to(self.centre))
    }
}

/// Appends those of the `listed` edges that may be nearest to a pixel of the region, and returns their rows.
#[inline(always)]
pub(super) fn cull<T: Real, S: Simd>(
    simd: S,
    edges: &mut Edges<T>,
    listed: Range<usize>,
    region: &Region,
    reach: T,
    progress: &mut Progress,
) -> Result<Range<usize>> {
    let (sieve, segments) = (Sieve::new(simd, edges, listed.clone(), region, reach, progress)?, &mut edges.segments);
    let first = segments.len();
    segments.reserve(listed.len())?;
    for start in vector_starts::<T, S>(listed.clone()) {
        let (present, columns) = segments.load(simd, start..listed.end);
        segments.push::<S>(present & sieve.passes(columns), columns);
    }
    Ok(first..segments.len())
}
