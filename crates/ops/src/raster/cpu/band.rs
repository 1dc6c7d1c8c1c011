//! Finds, for 64 rows of an image, which pixels are inside and which edges matter where.

use std::mem::take;
use std::ops::Range;

use fearless_simd::Simd;

use super::edges::Edges;
use super::lanes::{index, position};
use super::{BLOCK, BLOCKS, TILE};
use crate::Real;
use crate::raster::settings::Falloff;
use crate::raster::shape::{Edge, Shape};

/// From this reach on, comparing edges with each other saves more than it costs.
const WIDE_REACH: f64 = 16.0;
/// Edges are culled for this many columns at once before they are for each tile.
const GROUP: usize = 8 * TILE;

/// A rectangle of pixels, or of blocks.
#[derive(Clone, Debug, Default)]
pub(super) struct Area {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl Area {
    /// The blocks that hold these pixels.
    #[inline(always)]
    fn blocks(&self) -> Self {
        let blocks = |pixels: &Range<usize>| pixels.start / BLOCK..pixels.end.div_ceil(BLOCK);
        Self { columns: blocks(&self.columns), rows: blocks(&self.rows) }
    }
}

/// A rectangle of a tile's blocks, whose pixels are to be measured against an edge of the band.
pub(super) struct Piece {
    pub edge: usize,
    pub first: usize,
    pub across: usize,
    pub down: usize,
}

/// One tile's share of the survey. Within each block, its pieces are in the order of their edges.
pub(super) struct Tile<'a, T> {
    pub area: Area,
    pub inside: &'a [u64; TILE],
    pub edges: &'a Edges<T>,
    pub pieces: &'a [Piece],
}

/// It keeps its memory from one band to the next.
#[derive(Default)]
pub(super) struct Band<T> {
    pub edges: Edges<T>,
    /// For each tile, a bit for each pixel.
    inside: Vec<[u64; TILE]>,
    area: Area,
    reach: T,
    lists: Lists<T>,
    pieces: Vec<Piece>,
}

impl<T: Real> Band<T> {
    #[inline(always)]
    pub fn survey<S: Simd>(&mut self, simd: S, shape: &Shape<'_, T>, area: &Area, falloff: &Falloff<T>) {
        (self.area, self.reach) = (area.clone(), falloff.reach);
        self.edges.collect(simd, shape, area, falloff);
        self.inside.clear();
        // A crossing at the right border may fall into one tile more.
        self.inside.resize(area.columns.end / TILE + 1, [0; TILE]);
        if !falloff.boundary {
            self.edges.flip_rows(simd, area, &mut self.inside);
        }
        self.inside.truncate(area.columns.end.div_ceil(TILE));
        for tile in 1..self.inside.len() {
            let before = self.inside[tile - 1];
            for (row, before) in self.inside[tile].iter_mut().zip(before) {
                *row ^= (before.cast_signed() >> 63).cast_unsigned();
            }
        }
    }

    /// Visits the tiles from left to right. With no reach, they have no pieces.
    #[inline(always)]
    pub fn for_each_tile(&mut self, mut visit: impl FnMut(&Tile<'_, T>)) {
        let (mut lists, mut pieces) = (take(&mut self.lists), take(&mut self.pieces));
        let count = if self.reach > T::zero() { self.edges.ends.len() } else { 0 };
        lists.edges.clear();
        lists.edges.extend(0..count);
        let part = |left: usize, width: usize| Area {
            columns: left..(left + width).min(self.area.columns.end),
            rows: self.area.rows.clone(),
        };
        for left in self.area.columns.clone().step_by(GROUP) {
            let group = part(left, GROUP);
            lists.edges.truncate(count);
            let near_group =
                if self.area.columns.len() > GROUP { self.cull(&mut lists, 0..count, &group) } else { 0..count };
            for left in group.columns.step_by(TILE) {
                let area = part(left, TILE);
                pieces.clear();
                if self.is_wide() {
                    self.subdivide(&mut lists, near_group.clone(), area.clone(), &mut pieces);
                } else {
                    for &edge in &lists.edges[near_group.clone()] {
                        self.surround(edge, &area.blocks().columns, &mut pieces);
                    }
                }
                visit(&Tile { area, inside: &self.inside[left / TILE], edges: &self.edges, pieces: &pieces });
            }
        }
        (self.lists, self.pieces) = (lists, pieces);
    }

    fn is_wide(&self) -> bool {
        self.reach > T::of(WIDE_REACH)
    }

    /// Adds the blocks that are within reach of an edge, in the columns of blocks of a tile.
    #[inline(always)]
    fn surround(&self, edge: usize, tile: &Range<usize>, pieces: &mut Vec<Piece>) {
        let mut blocks = self.edges.blocks(edge);
        blocks.columns = overlap(&blocks.columns, tile);
        if blocks.columns.len().min(blocks.rows.len()) <= 4 + index((self.reach * T::of(0.5)).ceil()) {
            push(pieces, edge, &blocks);
        } else {
            self.follow(edge, &blocks, pieces);
        }
    }

    /// Most of a long slanted edge's bounding box is out of its reach, so it gets a piece for each row of blocks.
    fn follow(&self, place: usize, blocks: &Area, pieces: &mut Vec<Piece>) {
        let edge = self.edges.get(place);
        let (upper, lower) = edge.downwards();
        for row in blocks.rows.clone() {
            let enter = edge.crossing((position::<T>(row * BLOCK) - self.reach).max(upper[1]));
            let leave = edge.crossing((position::<T>(row * BLOCK + BLOCK - 1) + self.reach).min(lower[1]));
            let block = |x: T| (x.as_f64() + 1.0) as usize / BLOCK;
            let columns = block(enter.min(leave) - self.reach)..block(enter.max(leave) + self.reach) + 1;
            push(pieces, place, &Area { columns: overlap(&columns, &blocks.columns), rows: row..row + 1 });
        }
    }

    /// Halves an area until it is small or has few edges left, and adds the parts with their edges.
    fn subdivide(&self, lists: &mut Lists<T>, edges: Range<usize>, area: Area, pieces: &mut Vec<Piece>) {
        let near = self.cull(lists, edges, &area);
        let (across, down) = (area.columns.len().div_ceil(BLOCK), area.rows.len().div_ceil(BLOCK));
        if across * down <= 8 || near.len() <= 2 {
            lists.edges[near.clone()].iter().for_each(|&edge| push(pieces, edge, &area.blocks()));
        } else {
            let (mut first, mut second) = (area.clone(), area);
            if across > down {
                first.columns.end = first.columns.start + across / 2 * BLOCK;
                second.columns.start = first.columns.end;
            } else {
                first.rows.end = first.rows.start + down / 2 * BLOCK;
                second.rows.start = first.rows.end;
            }
            self.subdivide(lists, near.clone(), first, pieces);
            self.subdivide(lists, near.clone(), second, pieces);
        }
        lists.edges.truncate(near.start);
    }

    /// Appends those of `lists.edges[edges]` that may be nearest to a pixel of the area, and returns their place.
    fn cull(&self, lists: &mut Lists<T>, edges: Range<usize>, area: &Area) -> Range<usize> {
        let half = [&area.columns, &area.rows].map(|pixels| position::<T>(pixels.len() - 1) / T::of(2.0));
        let centre = [position::<T>(area.columns.start) + half[0], position::<T>(area.rows.start) + half[1]];
        let start = lists.edges.len();
        lists.edges.extend_from_within(edges);
        let list = &mut lists.edges[start..];
        let mut kept = list.len();
        if self.reach.is_finite() {
            kept = keep(list, |_, edge| {
                let Edge { from, to, .. } = self.edges.get(edge);
                let meets = |axis: usize| {
                    let (one, other, limit) =
                        (from[axis] - centre[axis], to[axis] - centre[axis], half[axis] + self.reach);
                    ((one <= limit) | (other <= limit)) & ((one >= -limit) | (other >= -limit))
                };
                meets(0) & meets(1)
            });
        }
        if self.is_wide() && kept > 0 {
            let offsets = &mut lists.offsets;
            offsets.clear();
            offsets.extend(
                list[..kept].iter().map(|&edge| self.edges.get(edge).offset_along(self.edges.along(edge), centre)),
            );
            let squared = |&[x, y]: &[T; 2]| x * x + y * y;
            let least =
                offsets.iter().map(squared).fold(T::infinity(), |least, next| if next < least { next } else { least });
            let bound =
                Bound::new(offsets[offsets.iter().position(|offset| squared(offset) == least).unwrap_or(0)], half);
            // A loop of its own, which the compiler vectorises.
            lists.admitted.clear();
            lists.admitted.extend(offsets.iter().map(|&offset| u32::from(bound.admits(offset))));
            kept = keep(&mut list[..kept], |place, _| lists.admitted[place] == 1);
        }
        lists.edges.truncate(start + kept);
        start..start + kept
    }
}

/// A stack of ever shorter lists of edges, and working room for making one.
#[derive(Default)]
struct Lists<T> {
    edges: Vec<usize>,
    offsets: Vec<[T; 2]>,
    admitted: Vec<u32>,
}

/// Moves the edges that pass `test(place, edge)` to the front, with no branch, and counts them.
fn keep(edges: &mut [usize], test: impl Fn(usize, usize) -> bool) -> usize {
    (0..edges.len()).fold(0, |kept, place| {
        edges[kept] = edges[place];
        kept + usize::from(test(place, edges[place]))
    })
}

#[inline(always)]
fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

#[inline(always)]
fn push(pieces: &mut Vec<Piece>, edge: usize, Area { columns, rows }: &Area) {
    if !columns.is_empty() && !rows.is_empty() {
        let first = rows.start % BLOCKS * BLOCKS + columns.start % BLOCKS;
        pieces.push(Piece { edge, first, across: columns.len(), down: rows.len() });
    }
}

/// Rules out edges that are nowhere in an area nearer than the point that is closest to its centre.
///
/// Distance to an edge is convex, so it stays above its tangent plane at the centre. Distance to the closest point
/// stays within r² / 2d of its own.
struct Bound<T> {
    distance: T,
    direction: [T; 2],
    half: [T; 2],
    bend: T,
    diagonal: T,
}

impl<T: Real> Bound<T> {
    fn polar([x, y]: [T; 2]) -> (T, [T; 2]) {
        let distance = (x * x + y * y).sqrt() + T::of(1e-6);
        let inverse = distance.recip();
        (distance, [x * inverse, y * inverse])
    }

    fn new(closest: [T; 2], half: [T; 2]) -> Self {
        let ((distance, direction), (radius, _)) = (Self::polar(closest), Self::polar(half));
        Self { distance, direction, half, bend: radius * radius / (distance + distance), diagonal: radius + radius }
    }

    fn admits(&self, offset: [T; 2]) -> bool {
        let (distance, direction) = Self::polar(offset);
        let tilt = |axis: usize| (direction[axis] - self.direction[axis]).abs() * self.half[axis];
        let gain = num_traits::clamp_max(tilt(0) + tilt(1) + self.bend, self.diagonal);
        distance <= self.distance * T::of(1.000_001) + gain + T::of(1e-3)
    }
}
