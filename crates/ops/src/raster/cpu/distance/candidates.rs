//! Chooses where each edge is measured. A candidate is an edge together with a patch of 2 × 2 blocks in which it may
//! be the nearest. All candidates take the same instructions, so the loop over them has no branch to mispredict.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::Columns;
use super::edges::{Offset, Segments};
use crate::base::cpu::Progress;
use crate::raster::cpu::lanes::{Vector, ceil_within, position, tag, to_tags, vector_starts};
use crate::raster::cpu::tiles::{BLOCK, BLOCKS, PATCH, Region, TILE};
use crate::{Real, Result};

/// An edge's index in the band and the patch's first block in its tile, both as tags.
pub(super) type Candidates<T> = Columns<T, 2>;

/// If edges affect pixels at least this far away, it pays to drop those that another edge is always nearer than.
pub(super) fn is_wide<T: Real>(reach: T) -> bool {
    reach > T::of(16.0)
}

/// Covers what is within reach of each of the `listed` edges with patches.
#[inline(always)]
pub(super) fn cover_with_patches<T: Real, S: Simd>(
    simd: S,
    segments: &Columns<T, 7>,
    listed: Range<usize>,
    tile: &Region,
    reach: T,
    candidates: &mut Candidates<T>,
    progress: &mut Progress,
) -> Result<()> {
    let [block, patch, half] = [BLOCK as f64, PATCH as f64, (PATCH - 1) as f64 / 2.0].map(T::of);
    let [left, top] = [tile.columns.start, tile.rows.start].map(position::<T>);
    // The last patch of a row or column stays in the tile.
    let [last_x, last_y] =
        [tile.columns.end, tile.rows.end].map(|end| position::<T>(end.next_multiple_of(PATCH) - PATCH));
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(50)?;
        candidates.reserve(Vector::<T, S>::LEN * (TILE / PATCH).pow(2))?;
        let (present, columns) = segments.load(simd, start..listed.end);
        let Segments { from, step: [dx, dy], index, .. } = Segments::new(columns);
        let [first_x, end_x] = reached::<T, S>(from[0], dx, reach, &tile.columns);
        let [first_y, end_y] = reached::<T, S>(from[1], dy, reach, &tile.rows);
        let mut open = present & first_x.simd_lt(end_x) & first_y.simd_lt(end_y);
        // Most of a slanted edge's bounding box is out of reach of its line. This is that limit times its length.
        let limit = dx.mul_add(dx, dy * dy).sqrt().mul_add(reach, (dx.abs() + dy.abs()).mul_add(half, T::of(1e-10)));
        let first_x = (first_x * block.recip()).floor() * block;
        let (mut x, mut y) = (first_x, (first_y * block.recip()).floor() * block);
        while open.any_true() {
            let (column, row) = (x.min(last_x), y.min(last_y));
            let aside = (column + half - from[0]).mul_sub(dy, (row + half - from[1]) * dx);
            let first = (row - top).mul_add(position::<T>(BLOCKS), column - left) * block.recip();
            candidates.push::<S>(open & aside.abs().simd_le(limit), [index, to_tags::<T, S>(first)]);
            let goes_on = (x + patch).simd_lt(end_x);
            (x, y) = (goes_on.select(x + patch, first_x), goes_on.select(y, y + patch));
            open &= y.simd_lt(end_y);
        }
    }
    Ok(())
}

/// Along one axis, the first of the `pixels` within reach of each edge, and the one after the last.
#[inline(always)]
fn reached<T: Real, S: Simd>(
    from: Vector<T, S>,
    step: Vector<T, S>,
    reach: T,
    pixels: &Range<usize>,
) -> [Vector<T, S>; 2] {
    let to = from + step;
    [ceil_within::<T, S>(from.min(to) - reach, pixels), ceil_within::<T, S>(from.max(to) + reach, pixels)]
}

/// Quarters a tile down to its patches. Each part keeps those of its parent's edges that may be nearest in it.
#[inline(always)]
pub(super) fn subdivide<T: Real, S: Simd>(
    simd: S,
    segments: &mut Columns<T, 7>,
    listed: Range<usize>,
    tile: &Region,
    reach: T,
    candidates: &mut Candidates<T>,
    progress: &mut Progress,
) -> Result<()> {
    const LEVELS: usize = (TILE / PATCH).ilog2() as usize + 1;
    // Level by level, the parts' corners and lists.
    let (stacked, mut parts) = (segments.len(), [const { ([0; 2], 0..0) }; (TILE / PATCH).pow(2) * 4 / 3 + 1]);
    parts[0] = ([0; 2], listed);
    let (mut parents, mut count) = (0..1, 1);
    for level in 0..LEVELS {
        let side = TILE >> level;
        for parent in parents.clone() {
            let ([x, y], listed) = parts[parent].clone();
            for [x, y] in [[x, y], [x + side, y], [x, y + side], [x + side, y + side]] {
                let (left, top) = (tile.columns.start + x, tile.rows.start + y);
                if left < tile.columns.end && top < tile.rows.end {
                    let region = Region {
                        columns: left..tile.columns.end.min(left + side),
                        rows: top..tile.rows.end.min(top + side),
                    };
                    let near = if listed.len() > 1 {
                        cull(simd, segments, listed.clone(), &region, reach, progress)?
                    } else {
                        listed.clone()
                    };
                    parts[count] = ([x, y], near.clone());
                    count += usize::from(!near.is_empty());
                }
            }
        }
        parents = parents.end..count;
    }
    for ([x, y], listed) in &parts[parents] {
        progress.advance(listed.len())?;
        candidates.reserve(listed.len())?;
        let first = Vector::<T, S>::splat(simd, tag((y * BLOCKS + x) / BLOCK));
        for start in vector_starts::<T, S>(listed.clone()) {
            let (present, [.., index]) = segments.load(simd, start..listed.end);
            candidates.push::<S>(present, [index, first]);
        }
    }
    segments.truncate(stacked);
    Ok(())
}

/// Appends those of the `listed` edges that may be nearest to a pixel of the region, and returns their rows.
///
/// Distance to an edge is convex, so it stays above its tangent plane at the centre. Distance to the point that is
/// closest to the centre stays within r² / 2d of its own.
#[inline(always)]
pub(super) fn cull<T: Real, S: Simd>(
    simd: S,
    segments: &mut Columns<T, 7>,
    listed: Range<usize>,
    region: &Region,
    reach: T,
    progress: &mut Progress,
) -> Result<Range<usize>> {
    let half = [&region.columns, &region.rows].map(|pixels| position::<T>(pixels.len() - 1) / T::of(2.0));
    let centre = [
        Vector::<T, S>::splat(simd, position::<T>(region.columns.start) + half[0]),
        Vector::<T, S>::splat(simd, position::<T>(region.rows.start) + half[1]),
    ];
    let [mut least, mut x, mut y] = [Vector::<T, S>::splat(simd, T::infinity()); 3];
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(10)?;
        let (present, columns) = segments.load(simd, start..listed.end);
        let offset = Segments::new(columns).offset_to(centre);
        let closer = present & offset.squared.simd_lt(least);
        (least, x, y) = (closer.select(offset.squared, least), closer.select(offset.x, x), closer.select(offset.y, y));
    }
    let (closest, tiny) = (least.reduce_min(), T::of(1e-6));
    let lane = least.simd_eq(closest).to_bitmask().trailing_zeros() as usize % Vector::<T, S>::LEN;
    let (distance, squared_radius) = (closest.sqrt() + tiny, half[0] * half[0] + half[1] * half[1]);
    let (direction, bend) = ([x[lane] / distance, y[lane] / distance], squared_radius / (distance + distance));
    let (diagonal, limit) = (squared_radius.sqrt() * T::of(2.0), distance * T::of(1.000_001) + T::of(1e-3));
    let first = segments.len();
    segments.reserve(listed.len())?;
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(20)?;
        let (present, columns) = segments.load(simd, start..listed.end);
        let Offset { x, y, squared, .. } = Segments::new(columns).offset_to(centre);
        let own = squared.sqrt() + tiny;
        let inverse = own.recip();
        let (x, y) = (x * inverse, y * inverse);
        let gain = (x - direction[0]).abs().mul_add(half[0], (y - direction[1]).abs().mul_add(half[1], bend));
        let is_in_reach = own.simd_le(x.abs().mul_add(half[0], y.abs().mul_add(half[1], reach + T::one())));
        segments.push::<S>(present & is_in_reach & own.simd_le(gain.min(diagonal) + limit), columns);
    }
    Ok(first..segments.len())
}
