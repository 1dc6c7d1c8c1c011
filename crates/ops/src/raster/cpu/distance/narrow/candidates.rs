//! Chooses where each edge is measured. A candidate is an edge together with a patch of 2 × 2 blocks within its reach.
//! All candidates take the same instructions, so the loop over them has no branch to mispredict.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::base::cpu::Progress;
use crate::raster::cpu::distance::band::Tile;
use crate::raster::cpu::distance::columns::Columns;
use crate::raster::cpu::distance::edges::Segments;
use crate::raster::cpu::lanes::{Vector, ceil_within, position, to_tags, vector_starts};
use crate::raster::cpu::tiles::{BLOCK, BLOCKS, PATCH, TILE};
use crate::{Real, Result};

/// An edge's index in the band and the patch's first block in its tile, both as tags.
pub(super) type Candidates<T> = Columns<T, 2>;

/// Covers what is within reach of each of a tile's edges with patches, and tells whether there are any.
#[inline(always)]
pub(super) fn cover_with_patches<T: Real, S: Simd>(
    simd: S,
    Tile { region: tile, edges, listed, .. }: &Tile<'_, T>,
    reach: T,
    candidates: &mut Candidates<T>,
    progress: &mut Progress,
) -> Result<bool> {
    candidates.truncate(0);
    let [block, patch, half] = [BLOCK as f64, PATCH as f64, (PATCH - 1) as f64 / 2.0].map(T::of);
    let [left, top] = [tile.columns.start, tile.rows.start].map(position::<T>);
    // The last patch of a row or column stays in the tile.
    let [last_x, last_y] =
        [tile.columns.end, tile.rows.end].map(|end| position::<T>(end.next_multiple_of(PATCH) - PATCH));
    for start in vector_starts::<T, S>(listed.clone()) {
        progress.advance(50)?;
        candidates.reserve(Vector::<T, S>::LEN * (TILE / PATCH).pow(2))?;
        let (present, columns) = edges.segments.load(simd, start..listed.end);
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
    progress.advance(20 * candidates.len())?;
    Ok(candidates.len() > 0)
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
