//! The edges within reach of a band, in groups that vectors can work on.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::band::Area;
use super::lanes::{Block, Vector, index, position};
use super::{BLOCK, TILE};
use crate::Real;
use crate::raster::settings::Falloff;
use crate::raster::shape::{Edge, Shape};

const GROUP: usize = BLOCK * BLOCK;

/// Each pair is x and y. Lanes that hold no edge hold a level one, which crosses no row.
#[derive(Clone, Copy)]
struct Group<T> {
    from: [Block<T>; 2],
    to: [Block<T>; 2],
    along: [Block<T>; 2],
    /// The blocks of pixels within reach of the edge's bounding box: the first, and the one after the last.
    first: [Block<T>; 2],
    end: [Block<T>; 2],
}

#[derive(Default)]
pub(super) struct Edges<T> {
    groups: Vec<Group<T>>,
    /// The places of each edge's ends in the batch.
    pub ends: Vec<[u32; 2]>,
}

/// For each coordinate, the first of the pixels that is at or beyond it, or their end.
#[inline(always)]
fn ceil_within<T: Real, S: Simd>(coordinates: Vector<T, S>, pixels: &Range<usize>) -> Vector<T, S> {
    coordinates.max(position::<T>(pixels.start)).min(position::<T>(pixels.end)).ceil()
}

impl<T: Real> Edges<T> {
    /// Replaces the edges with those of a shape that are near the rows of `band`.
    #[inline(always)]
    pub fn collect<S: Simd>(&mut self, simd: S, shape: &Shape<'_, T>, band: &Area, falloff: &Falloff<T>) {
        let reach = falloff.reach;
        let (top, bottom) = (position::<T>(band.rows.start) - reach, position::<T>(band.rows.end) + reach);
        self.ends.clear();
        for ring in shape.rings() {
            for Edge { from, to, ends } in ring.edges(falloff.shift) {
                if ((from[1] >= top) | (to[1] >= top)) & ((from[1] <= bottom) | (to[1] <= bottom)) {
                    self.push(from, to, ends);
                }
            }
        }
        let count = self.ends.len();
        if let Some(group) = self.groups.get_mut(count / GROUP) {
            let (from, to) = (group.from[1].0, &mut group.to[1].0);
            to[count % GROUP..].copy_from_slice(&from[count % GROUP..]);
        }
        let (zero, per_block) = (Vector::<T, S>::splat(simd, T::zero()), position::<T>(BLOCK).recip());
        for group in &mut self.groups[..count.div_ceil(GROUP)] {
            for start in Block::<T>::starts::<S>() {
                let from = [group.from[0].load(simd, start), group.from[1].load(simd, start)];
                let to = [group.to[0].load(simd, start), group.to[1].load(simd, start)];
                let step = [to[0] - from[0], to[1] - from[1]];
                let squared = step[0].mul_add(step[0], step[1] * step[1]);
                let inverse = squared.simd_gt(T::of(1e-30)).select(squared.recip(), zero);
                for (axis, pixels) in [&band.columns, &band.rows].into_iter().enumerate() {
                    let first = ceil_within::<T, S>(from[axis].min(to[axis]) - reach, pixels);
                    let end = ceil_within::<T, S>(from[axis].max(to[axis]) + reach, pixels);
                    group.along[axis].store::<S>(start, step[axis] * inverse);
                    group.first[axis].store::<S>(start, (first * per_block).floor());
                    group.end[axis].store::<S>(start, first.simd_lt(end).select((end * per_block).ceil(), zero));
                }
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, from: [T; 2], to: [T; 2], ends: [u32; 2]) {
        let (group, lane) = (self.ends.len() / GROUP, self.ends.len() % GROUP);
        if group == self.groups.len() {
            let zero = [Block::splat(T::zero()); 2];
            self.groups.push(Group { from: zero, to: zero, along: zero, first: zero, end: zero });
        }
        let group = &mut self.groups[group];
        for axis in 0..2 {
            (group.from[axis].0[lane], group.to[axis].0[lane]) = (from[axis], to[axis]);
        }
        self.ends.push(ends);
    }

    /// Flips the pixels to the right of each edge, as far as the end of the tile in which it crosses their row.
    /// The arithmetic is that of [`Edge::crossing`].
    #[inline(always)]
    pub fn flip_rows<S: Simd>(&self, simd: S, band: &Area, inside: &mut [[u64; TILE]]) {
        for group in &self.groups[..self.ends.len().div_ceil(GROUP)] {
            for start in Block::<T>::starts::<S>() {
                let (from_x, from_y) = (group.from[0].load(simd, start), group.from[1].load(simd, start));
                let (to_x, to_y) = (group.to[0].load(simd, start), group.to[1].load(simd, start));
                let (down, top, bottom) = (from_y.simd_lt(to_y), from_y.min(to_y), from_y.max(to_y));
                let (top_x, bottom_x) = (down.select(from_x, to_x), down.select(to_x, from_x));
                let (mut rows, end) = (ceil_within::<T, S>(top, &band.rows), ceil_within::<T, S>(bottom, &band.rows));
                while let mut lanes @ 1.. = rows.simd_lt(end).to_bitmask() {
                    let columns =
                        ceil_within::<T, S>((bottom_x - top_x) * (rows - top) / (bottom - top) + top_x, &band.columns);
                    while lanes != 0 {
                        let lane = lanes.trailing_zeros() as usize % Vector::<T, S>::LEN;
                        let (row, column) = (index(rows[lane]), index(columns[lane]));
                        inside[column / TILE][row % TILE] ^= u64::MAX << (column % TILE);
                        lanes &= lanes - 1;
                    }
                    rows += T::one();
                }
            }
        }
    }

    #[inline(always)]
    fn pair(&self, edge: usize, part: impl Fn(&Group<T>) -> &[Block<T>; 2]) -> [T; 2] {
        let [x, y] = part(&self.groups[edge / GROUP]);
        [x.0[edge % GROUP], y.0[edge % GROUP]]
    }

    #[inline(always)]
    pub fn get(&self, edge: usize) -> Edge<T> {
        Edge {
            from: self.pair(edge, |group| &group.from),
            to: self.pair(edge, |group| &group.to),
            ends: self.ends[edge],
        }
    }

    /// The edge's [`Edge::along`].
    #[inline(always)]
    pub fn along(&self, edge: usize) -> [T; 2] {
        self.pair(edge, |group| &group.along)
    }

    /// The blocks within reach of the edge's bounding box.
    #[inline(always)]
    pub fn blocks(&self, edge: usize) -> Area {
        let (first, end) = (self.pair(edge, |group| &group.first), self.pair(edge, |group| &group.end));
        Area { columns: index(first[0])..index(end[0]), rows: index(first[1])..index(end[1]) }
    }
}
