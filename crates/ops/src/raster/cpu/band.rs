//! Finds, for 64 rows of an image, which pixels are inside and which edges matter where.

use std::ops::Range;

use fearless_simd::Simd;

use super::TILE;
use super::edges::Edges;
use super::pieces::{Pieces, cull, subdivide, surround};
use crate::raster::settings::Falloff;
use crate::raster::shape::Shape;
use crate::{Real, Result};

/// Edges are culled for this many columns at once before they are for each tile.
const GROUP: usize = 8 * TILE;

/// A rectangle of pixels.
#[derive(Clone, Debug, Default)]
pub(super) struct Area {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

/// One tile's share of the survey.
pub(super) struct Tile<'a, T> {
    pub area: Area,
    pub inside: &'a [u64; TILE],
    pub edges: &'a Edges<T>,
    pub pieces: &'a Pieces<T>,
}

/// It keeps its memory from one band to the next.
#[derive(Default)]
pub(super) struct Band<T> {
    pub edges: Edges<T>,
    /// For each tile, a bit for each pixel.
    pub inside: Vec<[u64; TILE]>,
    area: Area,
    reach: T,
    pieces: Pieces<T>,
}

impl<T: Real> Band<T> {
    #[inline(always)]
    pub fn survey<S: Simd>(&mut self, simd: S, shape: &Shape<'_, T>, area: &Area, falloff: &Falloff<T>) -> Result<()> {
        (self.area, self.reach) = (area.clone(), falloff.reach);
        self.edges.collect(simd, shape, &area.rows, falloff)?;
        self.inside.clear();
        // A crossing at the right border may fall into one tile more.
        self.inside.resize(area.columns.end / TILE + 1, [0; TILE]);
        if !falloff.boundary {
            self.edges.flip_rows(simd, area, &mut self.inside)?;
        }
        self.inside.truncate(area.columns.end.div_ceil(TILE));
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
    pub fn for_each_tile<S: Simd>(&mut self, simd: S, mut visit: impl FnMut(&Tile<'_, T>)) -> Result<()> {
        let Self { edges, inside, area: band, reach, pieces } = self;
        let part = |left: usize, width: usize| Area {
            columns: left..(left + width).min(band.columns.end),
            rows: band.rows.clone(),
        };
        let (all, reach) = (0..edges.len(), *reach);
        for left in band.columns.clone().step_by(GROUP) {
            let group = part(left, GROUP);
            edges.segments.truncate(all.end);
            let near = if band.columns.len() > GROUP {
                cull(simd, &mut edges.segments, all.clone(), &group, reach)?
            } else {
                all.clone()
            };
            for left in group.columns.step_by(TILE) {
                let area = part(left, TILE);
                pieces.truncate(0);
                if super::pieces::is_wide(reach) {
                    subdivide(simd, &mut edges.segments, near.clone(), &area, reach, pieces)?;
                } else {
                    surround(simd, &edges.segments, near.clone(), &area, reach, pieces)?;
                }
                if pieces.len() > 0 {
                    visit(&Tile { area, inside: &inside[left / TILE], edges, pieces });
                }
            }
        }
        Ok(())
    }
}
