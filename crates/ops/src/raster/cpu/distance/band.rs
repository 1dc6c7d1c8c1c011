//! Finds, for 64 rows of an image, which pixels are inside and which edges matter where.

use std::ops::Range;

use fearless_simd::Simd;

use super::closest::cull;
use super::edges::Edges;
use crate::base::cpu::Progress;
use crate::raster::cpu::gradient::EdgeGradient;
use crate::raster::cpu::tiles::{Region, TILE};
use crate::raster::scratch::{extend, grow};
use crate::raster::settings::Falloff;
use crate::raster::shape::Shape;
use crate::{Real, Result};

/// Edges are culled for this many columns at once before they are for each tile.
const GROUP: usize = 8 * TILE;

/// What the scan has found for one tile.
pub(super) struct Tile<'a, T> {
    pub region: Region,
    pub inside: &'a [u64; TILE],
    pub edges: &'a mut Edges<T>,
    /// The rows of [`Edges::segments`] that may matter here.
    pub listed: Range<usize>,
}

/// The scan of one band. It keeps its memory from one band to the next.
#[derive(Default)]
pub(super) struct BandScan<T> {
    pub edges: Edges<T>,
    /// For each tile, a bit for each pixel.
    pub inside: Vec<[u64; TILE]>,
    region: Region,
    reach: T,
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

    /// Starts each edge's gradient at zero.
    #[inline(always)]
    pub fn clear_gradients(&self, gradients: &mut Vec<EdgeGradient<T>>) -> Result<()> {
        gradients.clear();
        extend(gradients, self.edges.len(), |part| self.edges.ends(part).map(|ends| (ends, [T::zero(); 4])))
    }

    /// Visits the tiles from left to right.
    #[inline(always)]
    pub fn for_each_tile<S: Simd>(
        &mut self,
        simd: S,
        progress: &mut Progress,
        mut visit: impl FnMut(Tile<'_, T>, &mut Progress) -> Result<()>,
    ) -> Result<()> {
        let Self { edges, inside, region: band, reach } = self;
        let part = |left: usize, width: usize| Region {
            columns: left..(left + width).min(band.columns.end),
            rows: band.rows.clone(),
        };
        let (all, reach) = (0..edges.len(), *reach);
        for left in band.columns.clone().step_by(GROUP) {
            let group = part(left, GROUP);
            edges.segments.truncate(all.end);
            let near = if band.columns.len() > GROUP {
                cull(simd, edges, all.clone(), &group, reach, progress)?
            } else {
                all.clone()
            };
            let stacked = edges.segments.len();
            for left in group.columns.step_by(TILE) {
                progress.advance(1000)?;
                edges.segments.truncate(stacked);
                let (region, inside) = (part(left, TILE), &inside[left / TILE]);
                visit(Tile { region, inside, edges, listed: near.clone() }, progress)?;
            }
        }
        Ok(())
    }
}
