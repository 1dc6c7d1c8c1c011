//! Finds, for 64 rows of an image, which pixels are inside and which edges matter where.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{BLOCK, BLOCKS, TILE, Vector, ceil_within, index, position};
use crate::Real;
use crate::raster::settings::Falloff;
use crate::raster::shape::{Edge, Shape};

/// From this reach on, comparing edges with each other saves more than it costs.
const WIDE_REACH: f64 = 16.0;
/// Edges are culled for this many columns at once before they are for each tile.
const GROUP: usize = 8 * TILE;

/// A rectangle of pixels.
#[derive(Clone, Debug)]
pub(super) struct Area {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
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
    pub edges: &'a [Edge<T>],
    pub alongs: &'a [[T; 2]],
    pub pieces: &'a [Piece],
}

pub(super) struct Band<T> {
    /// The edges within reach of the band's rows.
    pub edges: Vec<Edge<T>>,
    /// The [`Edge::along`] of each.
    alongs: Vec<[T; 2]>,
    /// For each tile, a bit for each pixel.
    inside: Vec<[u64; TILE]>,
    area: Area,
    reach: T,
}

impl<T: Real> Band<T> {
    #[inline(always)]
    pub fn survey<S: Simd>(simd: S, shape: &Shape<'_, T>, area: Area, falloff: &Falloff<T>) -> Self {
        let reach = falloff.reach;
        let (top, bottom) = (position::<T>(area.rows.start) - reach, position::<T>(area.rows.end) + reach);
        let mut edges = Vec::with_capacity(shape.len().min(256));
        for ring in shape.rings() {
            for edge in ring.edges(falloff.shift) {
                let (upper, lower) = edge.downwards();
                if lower[1] >= top && upper[1] <= bottom {
                    edges.push(edge);
                }
            }
        }
        // A crossing at the right border may fall into one tile more.
        let mut inside = vec![[0; TILE]; area.columns.end / TILE + 1];
        for edge in &edges {
            flip_rows(simd, &mut inside, edge, &area);
        }
        inside.truncate(area.columns.end.div_ceil(TILE));
        for tile in 1..inside.len() {
            let before = inside[tile - 1];
            for (row, before) in inside[tile].iter_mut().zip(before) {
                *row ^= (before.cast_signed() >> 63).cast_unsigned();
            }
        }
        Self { alongs: edges.iter().map(Edge::along).collect(), edges, inside, area, reach }
    }

    /// Visits the tiles from left to right. With no reach, they have no pieces.
    #[inline(always)]
    pub fn for_each_tile(&self, mut visit: impl FnMut(&Tile<'_, T>)) {
        let count = if self.reach > T::zero() { self.edges.len() } else { 0 };
        let mut lists = Lists { edges: (0..count).collect(), ..Lists::default() };
        let mut pieces = Vec::with_capacity(count.min(256));
        let part = |left: usize, width: usize| Area {
            columns: left..(left + width).min(self.area.columns.end),
            rows: self.area.rows.clone(),
        };
        for left in self.area.columns.clone().step_by(GROUP) {
            let group = part(left, GROUP);
            lists.edges.truncate(count);
            let near_group = if self.inside.len() > 1 { self.cull(&mut lists, 0..count, &group) } else { 0..count };
            for left in group.columns.step_by(TILE) {
                let area = part(left, TILE);
                pieces.clear();
                if self.is_wide() {
                    self.subdivide(&mut lists, near_group.clone(), area.clone(), &mut pieces);
                } else {
                    for &edge in &lists.edges[near_group.clone()] {
                        self.surround(edge, &area, &mut pieces);
                    }
                }
                visit(&Tile {
                    area,
                    inside: &self.inside[left / TILE],
                    edges: &self.edges,
                    alongs: &self.alongs,
                    pieces: &pieces,
                });
            }
        }
    }

    fn is_wide(&self) -> bool {
        self.reach > T::of(WIDE_REACH)
    }

    /// The pixels along one axis that are within reach of two positions or between them.
    #[inline(always)]
    fn around(&self, one: T, other: T, pixels: &Range<usize>) -> Range<usize> {
        let (low, high) = (if one < other { one } else { other }, if one > other { one } else { other });
        ceil_within(low - self.reach, pixels)..ceil_within(high + self.reach, pixels)
    }

    /// Adds the blocks that are within reach of an edge.
    #[inline(always)]
    fn surround(&self, place: usize, tile: &Area, pieces: &mut Vec<Piece>) {
        let edge = &self.edges[place];
        let columns = self.around(edge.from[0], edge.to[0], &tile.columns);
        if columns.is_empty() {
            return;
        }
        let rows = self.around(edge.from[1], edge.to[1], &tile.rows);
        let (upper, lower) = edge.downwards();
        let slanted = position::<T>(3 * BLOCK);
        if lower[1] - upper[1] < slanted || (lower[0] - upper[0]).abs() < slanted {
            return push(pieces, place, &Area { columns, rows });
        }
        // Most of a long slanted edge's bounding box is out of its reach.
        for row in (rows.start / BLOCK * BLOCK..rows.end).step_by(BLOCK) {
            let enter = edge.crossing((position::<T>(row) - self.reach).max(upper[1]));
            let leave = edge.crossing((position::<T>(row + BLOCK - 1) + self.reach).min(lower[1]));
            push(pieces, place, &Area { columns: self.around(enter, leave, &columns), rows: row..row + BLOCK });
        }
    }

    /// Halves an area until it is small or has few edges left, and adds the parts with their edges.
    fn subdivide(&self, lists: &mut Lists<T>, edges: Range<usize>, area: Area, pieces: &mut Vec<Piece>) {
        let near = self.cull(lists, edges, &area);
        let (across, down) = (area.columns.len().div_ceil(BLOCK), area.rows.len().div_ceil(BLOCK));
        if across * down <= 8 || near.len() <= 2 {
            lists.edges[near.clone()].iter().for_each(|&edge| push(pieces, edge, &area));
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
                let Edge { from, to, .. } = self.edges[edge];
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
            offsets.extend(list[..kept].iter().map(|&edge| self.edges[edge].offset_along(self.alongs[edge], centre)));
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

/// Flips the pixels to the right of an edge, as far as the end of the tile in which it crosses their row.
#[inline(always)]
fn flip_rows<T: Real, S: Simd>(simd: S, inside: &mut [[u64; TILE]], edge: &Edge<T>, band: &Area) {
    // Most edges are done in one round, so the processor guesses the end of the loop.
    let round = Vector::<T, S>::LEN.min(4);
    let (upper, lower) = edge.downwards();
    let (mut first, end) = (ceil_within(upper[1], &band.rows), ceil_within(lower[1], &band.rows));
    while first < end {
        let rows = Vector::<T, S>::from_fn(simd, position) + position::<T>(first);
        let columns = edge.crossings::<S>(rows).max(T::zero()).min(position::<T>(band.columns.end)).ceil();
        for (row, &column) in (first..).zip(&columns.as_slice()[..round]) {
            let column = index(column);
            inside[column / TILE][row % TILE] ^= u64::from(row < end).wrapping_neg() << (column % TILE);
        }
        first += round;
    }
}

#[inline(always)]
fn push(pieces: &mut Vec<Piece>, edge: usize, area: &Area) {
    let blocks =
        |pixels: &Range<usize>| (pixels.start % TILE / BLOCK, pixels.end.div_ceil(BLOCK) - pixels.start / BLOCK);
    if !area.columns.is_empty() && !area.rows.is_empty() {
        let ((left, across), (top, down)) = (blocks(&area.columns), blocks(&area.rows));
        pieces.push(Piece { edge, first: top * BLOCKS + left, across, down });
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
