//! Lists for each patch of 8 × 8 pixels the few edges that may be nearest in it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::patch::Patch;
use crate::base::cpu::Progress;
use crate::raster::cpu::distance::band::Tile;
use crate::raster::cpu::distance::closest::{Closest, Sieve, cull};
use crate::raster::cpu::distance::columns::Columns;
use crate::raster::cpu::distance::edges::{Edges, Facing, Offset, Segments};
use crate::raster::cpu::lanes::{Block, MOST_LANES, Vector, position, same_tags, tag, tags_from, untag, vector_starts};
use crate::raster::cpu::tiles::{PATCH, Region, TILE};
use crate::raster::scratch::{grow, lengthen};
use crate::{Real, Result};

const QUARTER: usize = TILE / 2;
/// The patches along a side of a quarter.
const ACROSS: usize = QUARTER / PATCH;

/// An edge that may be nearest somewhere in a tile. Lists hold positions among these, as tags.
#[derive(Clone, Copy)]
pub(super) struct NearEdge<T> {
    pub segment: Segments<T>,
    facing: Facing<T>,
}

#[derive(Default)]
pub(super) struct EdgeLists<T> {
    pub near: Vec<NearEdge<T>>,
    /// The rows of the same edges in [`Edges::segments`].
    rows: Range<usize>,
    /// Those that may be nearest in a quarter of the tile.
    in_quarter: Columns<T, 1>,
    /// For each of those, the x, y and square of its [`Offset`] to each of a vector of patches. The square is NaN where
    /// the edge does not face the patch.
    offsets: Vec<[Block<T>; 3]>,
    /// For each, a tag with a bit for each patch in which it may be nearest.
    patches: Vec<T>,
    /// The positions and bits of the edges that have any.
    admitted: Columns<T, 2>,
    /// The patches' lists, at equal distances.
    lists: Vec<T>,
}

impl<T: Real> EdgeLists<T> {
    /// Finds a tile's near edges.
    #[inline(always)]
    pub fn start<S: Simd>(&mut self, simd: S, tile: &mut Tile<'_, T>, reach: T, progress: &mut Progress) -> Result<()> {
        let rows = cull(simd, tile.edges, tile.listed.clone(), &tile.region, reach, progress)?;
        let (columns, facings) = (tile.edges.segments.slices(), tile.edges.facings.slices());
        self.near.clear();
        grow(&mut self.near, rows.len())?;
        for row in rows.clone() {
            let segment = Segments::of(&columns, row);
            self.near.push(NearEdge { segment, facing: Facing::of(&facings, untag(segment.index)) });
        }
        self.rows = rows;
        Ok(())
    }

    /// Visits the patches of the started tile that are within reach of an edge.
    #[inline(always)]
    pub fn for_each_patch<S: Simd>(
        &mut self,
        simd: S,
        Tile { region: tile, inside, edges, .. }: &Tile<'_, T>,
        reach: T,
        progress: &mut Progress,
        mut visit: impl FnMut(Patch<'_, T>),
    ) -> Result<()> {
        if self.near.is_empty() {
            return Ok(());
        }
        let (inside, lanes) = (by_patches(inside), Vector::<T, S>::LEN);
        for top in tile.rows.clone().step_by(QUARTER) {
            for left in tile.columns.clone().step_by(QUARTER) {
                let quarter = &Region {
                    columns: left..tile.columns.end.min(left + QUARTER),
                    rows: top..tile.rows.end.min(top + QUARTER),
                };
                self.cull_for_quarter(simd, edges, quarter, reach, progress)?;
                if self.in_quarter.len() == 0 {
                    continue;
                }
                for first in vector_starts::<T, S>(0..ACROSS * ACROSS) {
                    self.admit(simd, quarter, first, reach, edges.rounding)?;
                    let spans = self.sort_by_patch(simd)?;
                    for (lane, &[start, end]) in spans[..lanes].iter().enumerate() {
                        if start < end {
                            let [x, y] = corner_of(first + lane);
                            let (corner, listed) = ([left + x, top + y], &self.lists[start..end]);
                            let inside = inside[corner[0] % TILE / PATCH][corner[1] % TILE / PATCH];
                            visit(Patch { corner, inside, edges, near: &self.near, listed });
                        }
                    }
                    progress.advance(1000 + 100 * self.in_quarter.len())?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn cull_for_quarter<S: Simd>(
        &mut self,
        simd: S,
        edges: &Edges<T>,
        quarter: &Region,
        reach: T,
        progress: &mut Progress,
    ) -> Result<()> {
        let Self { rows, in_quarter, .. } = self;
        let sieve = Sieve::new(simd, edges, rows.clone(), quarter, reach, progress)?;
        in_quarter.truncate(0);
        in_quarter.reserve(rows.len())?;
        for start in vector_starts::<T, S>(rows.clone()) {
            let (present, columns) = edges.segments.load(simd, start..rows.end);
            in_quarter.push::<S>(present & sieve.passes(columns), [tags_from::<T, S>(simd, start - rows.start)]);
        }
        lengthen(&mut self.offsets, in_quarter.len(), [Block::splat(T::zero()); 3])?;
        lengthen(&mut self.patches, in_quarter.len() + MOST_LANES, T::zero())
    }

    /// Tests the quarter's edges against its patches from `first` on, one in each lane.
    #[inline(always)]
    fn admit<S: Simd>(&mut self, simd: S, quarter: &Region, first: usize, reach: T, rounding: T) -> Result<()> {
        let ([left, top], half) = ([quarter.columns.start, quarter.rows.start], T::of((PATCH - 1) as f64 / 2.0));
        let x = Vector::<T, S>::from_fn(simd, |lane| position(corner_of(first + lane)[0])) + position::<T>(left);
        let y = Vector::<T, S>::from_fn(simd, |lane| position(corner_of(first + lane)[1])) + position::<T>(top);
        let present = x.simd_lt(position::<T>(quarter.columns.end)) & y.simd_lt(position::<T>(quarter.rows.end));
        let (centre, [listed], near) = ([x + half, y + half], self.in_quarter.slices(), &self.near[..]);
        let (mut closest, nowhere) = (Closest::<T, S>::none(simd), Vector::<T, S>::splat(simd, T::nan()));
        let offsets = &mut self.offsets[..listed.len()];
        for (&at, [x, y, squared]) in listed.iter().zip(&mut *offsets) {
            let NearEdge { segment, facing } = &near[untag(at)];
            let edge = Segments::splat::<S>(simd, segment);
            let (faces, offset) = (facing.admits::<S>(&edge, centre), edge.offset_to(centre));
            x.store::<S>(0, offset.x);
            y.store::<S>(0, offset.y);
            squared.store::<S>(0, faces.select(offset.squared, nowhere));
            closest.consider(present, offset);
        }
        let (bound, present) = (closest.bound([half; 2], reach, rounding), present.to_bitmask());
        for (patches, [x, y, squared]) in self.patches.iter_mut().zip(&*offsets) {
            let offset = Offset { x: x.load(simd, 0), y: y.load(simd, 0), squared: squared.load(simd, 0), t: nowhere };
            *patches = tag((bound.admits(offset).to_bitmask() & present) as usize);
        }
        self.admitted.truncate(0);
        self.admitted.reserve(listed.len())?;
        for start in vector_starts::<T, S>(0..listed.len()) {
            let (present, [positions]) = self.in_quarter.load(simd, start..listed.len());
            let patches = Vector::<T, S>::from_slice(simd, &self.patches[start..start + Vector::<T, S>::LEN]);
            let has_none = same_tags::<T, S>(patches, Vector::<T, S>::splat(simd, tag(0)));
            self.admitted.push::<S>(present & !has_none, [positions, patches]);
        }
        Ok(())
    }

    /// Turns the admitted edges into a list for each lane's patch, and returns where each starts and ends.
    #[inline(always)]
    fn sort_by_patch<S: Simd>(&mut self, simd: S) -> Result<[[usize; 2]; MOST_LANES]> {
        let (Self { admitted, lists, .. }, lanes) = (self, Vector::<T, S>::LEN);
        let (stride, mut spans) = (admitted.len() + lanes, [[0; 2]; MOST_LANES]);
        lengthen(lists, stride * lanes, T::zero())?;
        for (lane, span) in spans[..lanes].iter_mut().enumerate() {
            *span = [lane * stride; 2];
        }
        let lists = &mut lists[..];
        for start in vector_starts::<T, S>(0..admitted.len()) {
            let (present, [positions, patches]) = admitted.load(simd, start..admitted.len());
            for (lane, [_, end]) in spans[..lanes].iter_mut().enumerate() {
                let bit = Vector::<T, S>::splat(simd, tag(1 << lane));
                let kept =
                    present & same_tags::<T, S>(Vector::<T, S>::from_bits(patches.to_bits() & bit.to_bits()), bit);
                positions.compress(kept).store_slice(&mut lists[*end..*end + lanes]);
                *end += kept.to_bitmask().count_ones() as usize;
            }
        }
        Ok(spans)
    }
}

/// A patch's corner in its quarter.
#[inline(always)]
fn corner_of(patch: usize) -> [usize; 2] {
    [patch % ACROSS * PATCH, patch / ACROSS * PATCH]
}

/// The bits of a tile's rows, for each column and each row of patches.
#[inline(always)]
fn by_patches(rows: &[u64; TILE]) -> [[u64; TILE / PATCH]; TILE / PATCH] {
    let mut bytes = [[0; TILE]; TILE / PATCH];
    for (column, bytes) in bytes.iter_mut().enumerate() {
        for (byte, row) in bytes.iter_mut().zip(rows) {
            *byte = (row >> (column * PATCH)) as u8;
        }
    }
    let mut patches = [[0; _]; _];
    for (patch, &bytes) in patches.as_flattened_mut().iter_mut().zip(bytes.as_flattened().as_chunks().0) {
        *patch = u64::from_le_bytes(bytes);
    }
    patches
}
