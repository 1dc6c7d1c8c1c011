//! Chooses where each edge is measured. A candidate is an edge together with a patch of 2 × 2 blocks in which it may
//! be the nearest. All candidates take the same instructions, so the loop over them has no branch to mispredict.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::closest::Closest;
use super::columns::Columns;
use super::edges::{Edges, Facing, Offset, Segments};
use crate::base::cpu::Progress;
use crate::raster::cpu::lanes::{Vector, ceil_within, position, to_tags, untag, vector_starts};
use crate::raster::cpu::tiles::{BLOCK, BLOCKS, PATCH, Region, TILE};
use crate::raster::scratch::in_parts;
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

/// Quarters a tile, and tests the edges that may be nearest in each quarter against its patches, a patch in each lane.
#[inline(always)]
pub(super) fn subdivide<T: Real, S: Simd>(
    simd: S,
    edges: &mut Edges<T>,
    listed: Range<usize>,
    tile: &Region,
    reach: T,
    candidates: &mut Candidates<T>,
    progress: &mut Progress,
) -> Result<()> {
    const QUARTER: usize = TILE / 2;
    const ACROSS: usize = QUARTER / PATCH;
    let Edges { segments, facings, offsets, .. } = edges;
    let (stacked, half) = (segments.len(), T::of((PATCH - 1) as f64 / 2.0));
    let in_tile = cull(simd, segments, listed, tile, reach, progress)?;
    for top in tile.rows.clone().step_by(QUARTER) {
        for left in tile.columns.clone().step_by(QUARTER) {
            let quarter = Region {
                columns: left..tile.columns.end.min(left + QUARTER),
                rows: top..tile.rows.end.min(top + QUARTER),
            };
            let near = cull(simd, segments, in_tile.clone(), &quarter, reach, progress)?;
            candidates.reserve(near.len() * ACROSS * ACROSS)?;
            for first in vector_starts::<T, S>(0..ACROSS * ACROSS) {
                let x = Vector::<T, S>::from_fn(simd, |lane| position(left + (first + lane) % ACROSS * PATCH));
                let y = Vector::<T, S>::from_fn(simd, |lane| position(top + (first + lane) / ACROSS * PATCH));
                let present = x.simd_lt(position::<T>(tile.columns.end)) & y.simd_lt(position::<T>(tile.rows.end));
                let (across, down) = (x - position::<T>(tile.columns.start), y - position::<T>(tile.rows.start));
                let blocks = to_tags::<T, S>(down.mul_add(position::<T>(BLOCKS), across) * T::of(1.0 / BLOCK as f64));
                let (centre, columns, facings) = ([x + half, y + half], segments.slices(), facings.slices());
                let (mut closest, nowhere) = (Closest::<T, S>::none(simd), Vector::<T, S>::splat(simd, T::nan()));
                offsets.truncate(0);
                offsets.reserve(near.len() * Vector::<T, S>::LEN)?;
                in_parts(
                    near.len(),
                    #[inline(always)]
                    |part| {
                        for index in near.start + part.start..near.start + part.end {
                            let edge = Segments::splat::<S>(simd, &columns, index);
                            let faces =
                                present & Facing::of(&facings, untag(columns[6][index])).admits::<S>(&edge, centre);
                            let offset @ Offset { x, y, squared, .. } = edge.offset_to(centre);
                            offsets.push_all::<S>(faces.any_true(), [x, y, faces.select(squared, nowhere), edge.index]);
                            closest.consider(present, offset);
                        }
                        Ok(())
                    },
                )?;
                let bound = closest.bound([half; 2], reach);
                for start in vector_starts::<T, S>(0..offsets.len()) {
                    progress.advance(10)?;
                    let [x, y, squared, index] = offsets.load(simd, start..offsets.len()).1;
                    candidates.push::<S>(bound.admits(Offset { x, y, squared, t: nowhere }), [index, blocks]);
                }
                progress.advance(15 * near.len())?;
            }
        }
    }
    segments.truncate(stacked);
    Ok(())
}

/// Appends those of the `listed` edges that may be nearest to a pixel of the region, and returns their rows.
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
    let mut closest = Closest::<T, S>::none(simd);
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(10)?;
        let (present, columns) = segments.load(simd, start..listed.end);
        closest.consider(present, Segments::new(columns).offset_to(centre));
    }
    let (bound, first) = (closest.of_all_lanes().bound(half, reach), segments.len());
    segments.reserve(listed.len())?;
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(20)?;
        let (present, columns) = segments.load(simd, start..listed.end);
        segments.push::<S>(present & bound.admits(Segments::new(columns).offset_to(centre)), columns);
    }
    Ok(first..segments.len())
}
