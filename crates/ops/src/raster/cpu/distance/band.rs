//! Finds, for 64 rows of an image, which pixels are inside and which edges matter where.

use fearless_simd::Simd;

use super::candidates::{Candidates, cover_with_patches, cull, is_wide, subdivide};
use super::edges::Edges;
use crate::base::cpu::Progress;
use crate::raster::cpu::tiles::{Region, TILE};
use crate::raster::scratch::grow;
use crate::raster::settings::Falloff;
use crate::raster::shape::Shape;
use crate::{Real, Result};

/// Edges are culled for this many columns at once before they are for each tile.
const GROUP: usize = 8 * TILE;

/// What the scan has found for one tile.
pub(super) struct Tile<'a, T> {
    pub region: Region,
    pub inside: &'a [u64; TILE],
    pub edges: &'a Edges<T>,
    pub candidates: &'a Candidates<T>,
}

/// The scan of one band. It keeps its memory from one band to the next.
#[derive(Default)]
pub(super) struct BandScan<T> {
    pub edges: Edges<T>,
    /// For each tile, a bit for each pixel.
    pub inside: Vec<[u64; TILE]>,
    region: Region,
    reach: T,
    candidates: Candidates<T>,
}

impl<T: Real> BandScan<T> {
    #[inline(always)]
    pub fn scan<S: Simd>(
        &mut self,
        simd: S,
        shape: &Shape<'_, T>,
        region: &Region,
        falloff: &Falloff<T>,
        progress: &mut Progress,
    ) -> Result<()> {
        (self.region, self.reach) = (region.clone(), falloff.reach);
        self.edges.collect(simd, shape, &region.rows, falloff, progress)?;
        if is_wide(falloff.reach) {
            self.edges.find_facings(simd, region, progress)?;
        }
        self.inside.clear();
        // A crossing at the right border may fall into one tile more.
        let tiles = region.columns.end / TILE + 1;
        grow(&mut self.inside, tiles)?;
        self.inside.resize(tiles, [0; TILE]);
        if !falloff.boundary {
            self.edges.flip_rows(simd, region, &mut self.inside, progress)?;
        }
        self.inside.truncate(region.columns.end.div_ceil(TILE));
        for tile in 1..self.inside.len() {
            let before = self.inside[tile - 1];
            for (row, before) in self.inside[tile].iter_mut().zip(before) {
                *row ^= (before.cast_signed() >> 63).cast_unsigned();
            }
        }
        Ok(())
    }

    /// Visits the tiles that are within reach of an edge, from left to right.
    #[inline(always)]
    pub fn for_each_tile<S: Simd>(
        &mut self,
        simd: S,
        progress: &mut Progress,
        mut visit: impl FnMut(&Tile<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let Self { edges, inside, region: band, reach, candidates } = self;
        let part = |left: usize, width: usize| Region {
            columns: left..(left + width).min(band.columns.end),
            rows: band.rows.clone(),
        };
        let (all, reach) = (0..edges.len(), *reach);
        for left in band.columns.clone().step_by(GROUP) {
            let group = part(left, GROUP);
            edges.segments.truncate(all.end);
            let near = if band.columns.len() > GROUP {
                cull(simd, &mut edges.segments, all.clone(), &group, reach, progress)?
            } else {
                all.clone()
            };
            for left in group.columns.step_by(TILE) {
                let region = part(left, TILE);
                candidates.truncate(0);
                if is_wide(reach) {
                    subdivide(simd, edges, near.clone(), &region, reach, candidates, progress)?;
                } else {
                    cover_with_patches(simd, &edges.segments, near.clone(), &region, reach, candidates, progress)?;
                }
                progress.advance(1000 + 20 * candidates.len())?;
                if candidates.len() > 0 {
                    visit(&Tile { region, inside: &inside[left / TILE], edges, candidates })?;
                }
            }
        }
        Ok(())
    }
}
