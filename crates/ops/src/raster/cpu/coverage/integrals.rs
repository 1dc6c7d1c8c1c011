//! Integrates an image's gradient along the pieces of a boundary.

use super::pieces::{Piece, Visitor};
use super::walk::{length, pixel_of, walk, within};
use super::window::Window;
use crate::base::cpu::Progress;
use crate::raster::cpu::prefetcher::Prefetcher;
use crate::raster::cpu::tiles::{Region, TILE};
use crate::{Real, Result};

pub(super) struct Integrals<'a, T> {
    band: &'a Region,
    /// The loss's gradient for the band's pixels.
    upstream: &'a [T],
    /// For each edge, the shares of its start and its end. Times (dy, −dx) of the edge, they are their gradients.
    shares: &'a mut [[f64; 2]],
    prefetcher: Prefetcher,
    progress: Progress,
}

impl<'a, T> Integrals<'a, T> {
    pub fn new(band: &'a Region, upstream: &'a [T], shares: &'a mut [[f64; 2]]) -> Self {
        // Little of a wide band is read.
        let prefetcher = Prefetcher::after(if band.columns.len() <= TILE { upstream } else { &[] });
        Self { band, upstream, shares, prefetcher, progress: Progress::default() }
    }
}

impl<T: Real> Visitor for Integrals<'_, T> {
    fn piece(&mut self, _: &Window, &Piece { on_edge: [from, to], edge, index, .. }: &Piece) -> Result<()> {
        let (begin, end, weight) = if from < to { (from, to, -1.0) } else { (to, from, 1.0) };
        self.prefetcher.fetch::<4>();
        let (step, sizes) = (edge.step(), [self.band.columns.len(), self.band.rows.len()]);
        let [first, last] = [begin, end]
            .map(|t| [0, 1].map(|axis| pixel_of(within(edge.from[axis] + t * step[axis], -1.0, sizes[axis] as f64))));
        // The integral of the gradient along the piece, and that of 2t times it, with the pixels moved back by `shift`.
        let integrate = |shift: [i32; 2]| {
            let (mut sums, mut entry) = ([0.0; 2], begin);
            let mut add = |pixel: [i32; 2], exit: f64| {
                let [column, row] = [0, 1].map(|axis| (pixel[axis] - shift[axis]) as usize);
                if (column < sizes[0]) & (row < sizes[1]) {
                    let integral = self.upstream[row * sizes[0] + column].as_f64() * (exit - entry);
                    sums = [sums[0] + integral, sums[1] + integral * (entry + exit)];
                }
                entry = exit;
            };
            walk(edge.from, step, first, last, |part| add(part.pixel, within(part.end, begin, end)))?;
            add(last, end);
            Result::Ok(sums)
        };
        // A piece that runs along the border between two pixels counts half for each.
        let on_border = [0, 1].map(|axis| (step[axis] == 0.0) & (f64::from(first[axis]) == edge.from[axis]));
        let mut sums = integrate([0; 2])?;
        if on_border != [false; 2] {
            let beyond = integrate(on_border.map(i32::from))?;
            sums = [0, 1].map(|which| (sums[which] + beyond[which]) / 2.0);
        }
        let ([whole, towards_end], [start, end]) =
            ([weight * sums[0], weight * sums[1] / 2.0], &mut self.shares[index]);
        (*start, *end) = (*start + (whole - towards_end), *end + towards_end);
        self.progress.advance(50 + 5 * length(first, last))
    }

    /// A window's border does not move with the vertices.
    fn left_border(&mut self, _: &Window, _: [f64; 2]) -> Result<()> {
        Ok(())
    }
}
