//! The edges within reach of a band, and the rows that they cross.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::columns::Columns;
use crate::base::cpu::Progress;
use crate::raster::cpu::lanes::{
    Lanes, MOST_LANES, Vector, ceil_within, lanes_below, position, same_tags, tag, tags_from, to_tags, untag,
    vector_starts,
};
use crate::raster::cpu::tiles::{PATCH, Region, TILE};
use crate::raster::settings::Falloff;
use crate::raster::shape::{Edge, Shape};
use crate::{Real, Result};

/// Crossings are applied when there are this many, while they are in the first-level cache.
const MOST_CROSSINGS: usize = 1024;

/// An edge in each lane, in the form in which distances to it are measured. Each pair is x and y.
#[derive(Clone, Copy)]
pub(super) struct Segments<V> {
    pub from: [V; 2],
    pub step: [V; 2],
    /// [`Edge::along`].
    pub along: [V; 2],
    /// Its index among the band's edges, as a [`tag`].
    pub index: V,
}

/// The vector to a point from the nearest point of an edge, which is at `t` along the edge.
#[derive(Clone, Copy)]
pub(super) struct Offset<V> {
    pub x: V,
    pub y: V,
    pub t: V,
    pub squared: V,
}

/// Tells whether a pixel of a patch lies beside an edge, or in the wedge between its end and the next edge. From
/// anywhere else, one of the edge's two neighbours is at least as near.
#[derive(Clone, Copy)]
pub(super) struct Facing<T> {
    /// Where the patch's centre may lie along the edge.
    beside: [T; 2],
    /// [`Segments::along`] of the edge that continues this one, or zero if that is not the next in the list.
    next: [T; 2],
    /// How far along `next` the centre may lie from this edge's start.
    wedge: T,
}

impl<T: Real> Facing<T> {
    #[inline(always)]
    pub fn of([first, last, next_x, next_y, wedge]: &[&[T]; 5], edge: usize) -> Self {
        Self { beside: [first[edge], last[edge]], next: [next_x[edge], next_y[edge]], wedge: wedge[edge] }
    }

    #[inline(always)]
    pub fn admits<S: Simd>(&self, edge: &Segments<Vector<T, S>>, centre: [Vector<T, S>; 2]) -> Lanes<T, S> {
        let (x, y) = (centre[0] - edge.from[0], centre[1] - edge.from[1]);
        let t = y.mul_add(edge.along[1], x * edge.along[0]);
        let is_before_next = y.mul_add(self.next[1], x * self.next[0]).simd_le(self.wedge);
        t.simd_ge(self.beside[0]) & (t.simd_le(self.beside[1]) | is_before_next)
    }
}

impl<V: Copy> Segments<V> {
    #[inline(always)]
    pub fn new([from_x, from_y, step_x, step_y, along_x, along_y, index]: [V; 7]) -> Self {
        Self { from: [from_x, from_y], step: [step_x, step_y], along: [along_x, along_y], index }
    }

    /// One row of the table.
    #[inline(always)]
    pub fn of([a, b, c, d, e, f, g]: &[&[V]; 7], row: usize) -> Self {
        Self::new([a[row], b[row], c[row], d[row], e[row], f[row], g[row]])
    }

    /// One edge in all lanes.
    #[inline(always)]
    pub fn splat<S: Simd>(simd: S, Segments { from, step, along, index }: &Segments<V::Element>) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        Self {
            from: [V::splat(simd, from[0]), V::splat(simd, from[1])],
            step: [V::splat(simd, step[0]), V::splat(simd, step[1])],
            along: [V::splat(simd, along[0]), V::splat(simd, along[1])],
            index: V::splat(simd, *index),
        }
    }

    #[inline(always)]
    pub fn offset_to<S: Simd>(&self, point: [V; 2]) -> Offset<V>
    where
        V: SimdFloat<S, Element: Real>,
    {
        let (x, y) = (point[0] - self.from[0], point[1] - self.from[1]);
        let t = y.mul_add(self.along[1], x * self.along[0]).max(V::Element::of(0.0)).min(V::Element::of(1.0));
        let (x, y) = (t.mul_add(-self.step[0], x), t.mul_add(-self.step[1], y));
        Offset { x, y, t, squared: x.mul_add(x, y * y) }
    }
}

#[derive(Default)]
pub(super) struct Edges<T> {
    /// Where each starts and ends, and the indices of those vertices in the batch, as tags.
    outline: Columns<T, 6>,
    /// The same edges as [`Segments`], followed by the culled lists of ever smaller regions.
    pub segments: Columns<T, 7>,
    /// For a wide falloff, each edge's [`Facing`].
    pub facings: Columns<T, 5>,
    /// For a wide falloff, how far rounding may move two edges' distances apart. Only one edge faces the wedge beyond
    /// a vertex, so it must not be culled for its neighbour, which may measure that vertex more precisely.
    pub rounding: T,
    /// For each crossing of a row, as tags: the index of a word of `inside` bits, and the first column to flip.
    crossings: Columns<T, 2>,
}

/// The x and y of a vector of vertices.
#[inline(always)]
fn coordinates<T: Real, S: Simd>(simd: S, vertices: &[[T; 2]], shift: T) -> [Vector<T, S>; 2] {
    let (low, high) = vertices[..Vector::<T, S>::LEN].as_flattened().split_at(Vector::<T, S>::LEN);
    let (x, y) = Vector::<T, S>::from_slice(simd, low).deinterleave(Vector::<T, S>::from_slice(simd, high));
    [x - shift, y - shift]
}

impl<T: Real> Edges<T> {
    /// Replaces the edges with those of a shape that are near these rows.
    #[inline(always)]
    pub fn collect<S: Simd>(
        &mut self,
        simd: S,
        shape: &Shape<'_, T>,
        rows: &Range<usize>,
        falloff: &Falloff<T>,
        progress: &mut Progress,
    ) -> Result<()> {
        let (top, bottom) = (position::<T>(rows.start) - falloff.reach, position::<T>(rows.end) + falloff.reach);
        let (zero, mut closed) = (Vector::<T, S>::splat(simd, T::zero()), [[T::zero(); 2]; MOST_LANES + 1]);
        self.outline.truncate(0);
        self.segments.truncate(0);
        for ring in shape.rings {
            for start in vector_starts::<T, S>(ring.clone()) {
                progress.advance(50)?;
                let (mut vertices, left) = (&shape.vertices[start..ring.end], ring.end - start);
                if left <= Vector::<T, S>::LEN {
                    closed[..left].copy_from_slice(vertices);
                    closed[left] = shape.vertices[ring.start];
                    vertices = &closed;
                }
                let from = coordinates::<T, S>(simd, vertices, falloff.shift);
                let to = coordinates::<T, S>(simd, &vertices[1..], falloff.shift);
                let is_near = from[1].max(to[1]).simd_ge(top) & from[1].min(to[1]).simd_le(bottom);
                let kept = lanes_below::<T, S>(simd, left) & is_near;
                if kept.all_false() {
                    continue;
                }
                self.outline.reserve(MOST_LANES)?;
                self.segments.reserve(MOST_LANES)?;
                let first = Vector::<T, S>::splat(simd, tag(ring.start));
                let ends = lanes_below::<T, S>(simd, left - 1).select(tags_from::<T, S>(simd, start + 1), first);
                // The kept lanes get consecutive indices.
                let indices = tags_from::<T, S>(simd, self.outline.len()).expand(kept);
                self.outline.push::<S>(kept, [from[0], from[1], to[0], to[1], tags_from::<T, S>(simd, start), ends]);
                let (dx, dy) = (to[0] - from[0], to[1] - from[1]);
                let squared = dx.mul_add(dx, dy * dy);
                let inverse = squared.simd_gt(T::of(1e-30)).select(squared.recip(), zero);
                self.segments.push::<S>(kept, [from[0], from[1], dx, dy, dx * inverse, dy * inverse, indices]);
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.outline.len()
    }

    /// The indices of these edges' vertices in the batch.
    #[inline(always)]
    pub fn ends(&self, edges: Range<usize>) -> impl Iterator<Item = [u32; 2]> {
        let [.., starts, ends] = self.outline.slices();
        starts[edges.clone()].iter().zip(&ends[edges]).map(|(&start, &end)| [untag(start) as u32, untag(end) as u32])
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Edge<T> {
        let [from_x, from_y, to_x, to_y, starts, ends] = self.outline.slices();
        let ends = [untag(starts[index]) as u32, untag(ends[index]) as u32];
        Edge { from: [from_x[index], from_y[index]], to: [to_x[index], to_y[index]], ends }
    }

    /// Finds each edge's [`Facing`] for the patches of a band.
    #[inline(always)]
    pub fn find_facings<S: Simd>(&mut self, simd: S, band: &Region, progress: &mut Progress) -> Result<()> {
        let (count, zero) = (self.len(), Vector::<T, S>::splat(simd, T::zero()));
        let extent = position::<T>(band.columns.end + PATCH) + position::<T>(band.rows.end + PATCH);
        self.facings.truncate(0);
        self.facings.reserve(count)?;
        let mut largest = zero;
        for start in vector_starts::<T, S>(0..count) {
            progress.advance(20)?;
            let ((present, own), (has_next, next)) =
                (self.segments.load(simd, start..count), self.segments.load(simd, start + 1..count));
            let (Segments { from, step, along, .. }, next) = (Segments::new(own), Segments::new(next).along);
            let (ends, next_starts) =
                (self.outline.load(simd, start..count).1[5], self.outline.load(simd, start + 1..count).1[4]);
            let continues = has_next & same_tags::<T, S>(ends, next_starts);
            let next = [continues.select(next[0], zero), continues.select(next[1], zero)];
            let sizes = from[0].abs() + from[1].abs() + step[0].abs() + step[1].abs() + extent;
            largest = largest.max(present.select(sizes, zero));
            let with_rounding = sizes.mul_add(T::of(1e-6), T::of((PATCH - 1) as f64 / 2.0 + 0.01));
            let spread = (along[0].abs() + along[1].abs()) * with_rounding;
            let wedge =
                (next[0].abs() + next[1].abs()).mul_add(with_rounding, step[1].mul_add(next[1], step[0] * next[0]));
            self.facings.push::<S>(present, [-spread, spread + T::one(), next[0], next[1], wedge]);
        }
        self.rounding = largest.reduce_max() * T::epsilon() * T::of(16.0);
        Ok(())
    }

    /// Flips the pixels to the right of each edge, as far as the end of the tile in which it crosses their row.
    /// The arithmetic is that of [`Edge::crossing`].
    #[inline(always)]
    pub fn flip_rows<S: Simd>(
        &mut self,
        simd: S,
        band: &Region,
        inside: &mut [[u64; TILE]],
        progress: &mut Progress,
    ) -> Result<()> {
        let (count, words, tile) = (self.len(), inside.as_flattened_mut(), position::<T>(TILE));
        for start in vector_starts::<T, S>(0..count) {
            progress.advance(200)?;
            let (present, [from_x, from_y, to_x, to_y, ..]) = self.outline.load(simd, start..count);
            let (down, top, bottom) = (from_y.simd_lt(to_y), from_y.min(to_y), from_y.max(to_y));
            let (top_x, bottom_x) = (down.select(from_x, to_x), down.select(to_x, from_x));
            let mut rows = ceil_within::<T, S>(top, &band.rows);
            let end = present.select(ceil_within::<T, S>(bottom, &band.rows), rows);
            self.crossings.reserve(Vector::<T, S>::LEN * band.rows.len())?;
            while rows.simd_lt(end).any_true() {
                let columns =
                    ceil_within::<T, S>((bottom_x - top_x) * (rows - top) / (bottom - top) + top_x, &band.columns);
                let word = (columns * tile.recip()).floor().mul_add(tile, rows - position::<T>(band.rows.start));
                self.crossings.push::<S>(rows.simd_lt(end), [to_tags::<T, S>(word), to_tags::<T, S>(columns)]);
                rows += T::one();
            }
            if self.crossings.len() >= MOST_CROSSINGS || start + Vector::<T, S>::LEN >= count {
                let [indices, columns] = self.crossings.slices();
                for (&word, &column) in indices.iter().zip(columns) {
                    words[untag(word)] ^= u64::MAX << (untag(column) % TILE);
                }
                self.crossings.truncate(0);
            }
        }
        Ok(())
    }
}
