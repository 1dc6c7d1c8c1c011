//! Integrates an image's gradient along the pieces of a boundary.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::pieces::{Piece, Visitor};
use super::segment::Point;
use super::walk::{Lines, Numbers, walk, within};
use super::window::Window;
use crate::base::cpu::{Progress, dispatch};
use crate::raster::cpu::lanes::{position, tag, to_tags, untag};
use crate::raster::cpu::prefetcher::Prefetcher;
use crate::raster::cpu::tiles::{Region, TILE};
use crate::{Real, Result};

pub(super) struct Integrals<'a, T> {
    level: Level,
    band: &'a Region,
    /// The loss's gradient for the band's pixels.
    upstream: &'a [T],
    /// For each edge, the shares of its start and its end. Times (dy, −dx) of the edge, they are their gradients.
    shares: &'a mut [[f64; 2]],
    /// For each piece: its edge's start and step, its two ends on the edge, its weight, and the edge's index as a tag.
    lines: Lines<8>,
    prefetcher: Prefetcher,
    progress: Progress,
}

impl<'a, T: Real> Integrals<'a, T> {
    pub fn new(level: Level, band: &'a Region, upstream: &'a [T], shares: &'a mut [[f64; 2]]) -> Self {
        // Little of a wide band is read.
        let prefetcher = Prefetcher::after(if band.columns.len() <= TILE { upstream } else { &[] });
        Self { level, band, upstream, shares, lines: Lines::default(), prefetcher, progress: Progress::default() }
    }

    /// Adds the pieces so far to the shares.
    pub fn flush(&mut self) -> Result<()> {
        let Self { level, band, upstream, shares, lines, progress, .. } = self;
        dispatch!(*level, simd => lines.take(simd, #[inline(always)] |[x, y, dx, dy, begin, end, weight, indices]| {
            let [whole, twice_towards_end] = integrate(simd, band, upstream, [x, y, dx, dy], [begin, end], progress)?;
            let towards_end = weight * twice_towards_end * 0.5;
            let towards_start = weight * whole - towards_end;
            for (lane, &index) in indices.as_slice().iter().enumerate() {
                let [start, end] = &mut shares[untag(index)];
                (*start, *end) = (*start + towards_start[lane], *end + towards_end[lane]);
            }
            Ok(())
        }))
    }
}

/// The integral of the gradient along lines, from one t to another, and that of 2t times the gradient.
#[inline(always)]
fn integrate<T: Real, S: Simd>(
    simd: S,
    band: &Region,
    upstream: &[T],
    [x, y, dx, dy]: [Numbers<S>; 4],
    [begin, end]: [Numbers<S>; 2],
    progress: &mut Progress,
) -> Result<[Numbers<S>; 2]> {
    let (zero, before) = (Numbers::<S>::splat(simd, 0.0), Numbers::<S>::splat(simd, -1.0));
    let (columns, rows) = (zero + position::<f64>(band.columns.len()), zero + position::<f64>(band.rows.len()));
    let first =
        [within::<S>(x + begin * dx, before, columns).floor(), within::<S>(y + begin * dy, before, rows).floor()];
    let last = [within::<S>(x + end * dx, before, columns).floor(), within::<S>(y + end * dy, before, rows).floor()];
    let (mut sums, mut entry) = ([zero; 2], begin);
    walk::<S>(
        [[x, y], [dx, dy]],
        [first, last],
        progress,
        #[inline(always)]
        |part| {
            let ([column, row], exit) = (part.pixel, within::<S>(part.end, entry, end));
            let is_in_band = column.simd_ge(zero) & column.simd_lt(columns) & row.simd_ge(zero) & row.simd_lt(rows);
            let (places, mut values) = (to_tags::<f64, S>(is_in_band.select(row * columns + column, zero)), zero);
            for lane in 0..Numbers::<S>::LEN {
                values[lane] = upstream[untag(places[lane])].as_f64();
            }
            let integral = (is_in_band & exit.simd_gt(entry)).select(values * (exit - entry), zero);
            (sums, entry) = ([sums[0] + integral, sums[1] + integral * (entry + exit)], exit);
        },
    )?;
    Ok(sums)
}

impl<T: Real> Visitor for Integrals<'_, T> {
    fn piece(&mut self, _: &Window, &Piece { on_edge: [from, to], edge, index, .. }: &Piece) -> Result<()> {
        let (begin, end, weight) = if from < to { (from, to, -1.0) } else { (to, from, 1.0) };
        self.prefetcher.fetch::<4>();
        let step = edge.step();
        let mut add = |[x, y]: Point, weight: f64| {
            let is_full = self.lines.push([x, y, step[0], step[1], begin, end, weight, tag(index)]);
            if is_full { self.flush() } else { Ok(()) }
        };
        // A piece that runs along the border between two pixels counts half for each.
        let Some(axis) = (0..2).find(|&axis| step[axis] == 0.0 && edge.from[axis].fract() == 0.0) else {
            return add(edge.from, weight);
        };
        let mut beside = edge.from;
        beside[axis] -= 1.0;
        add(edge.from, weight / 2.0)?;
        add(beside, weight / 2.0)
    }

    /// A window's border does not move with the vertices.
    fn left_border(&mut self, _: &Window, _: [f64; 2]) -> Result<()> {
        Ok(())
    }
}
