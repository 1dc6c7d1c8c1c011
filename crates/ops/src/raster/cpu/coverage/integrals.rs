//! Integrates an image's gradient along the pieces of a boundary.

use num_traits::{clamp, clamp_max, clamp_min};

use super::pieces::{Piece, Visitor};
use super::window::Window;
use crate::base::cpu::Progress;
use crate::raster::cpu::tiles::Region;
use crate::{Real, Result};

/// A stretch of an edge, from 0 at its start to 1 at its end.
#[derive(Clone, Copy)]
struct Stretch {
    begin: f64,
    end: f64,
    weight: f64,
}

impl Stretch {
    /// The parts in each of the first `count` rows or columns, where the edge is at `start + t * step`.
    /// One that runs along the border between two pixels counts half for each.
    #[inline]
    fn split(self, start: f64, step: f64, count: usize) -> impl Iterator<Item = (usize, Self)> {
        let (one, other) = (start + self.begin * step, start + self.end * step);
        let (least, most) = (clamp_max(one, other), clamp_min(one, other));
        let first = (least as i32).saturating_sub((f64::from(least as i32) == least).into()).max(0);
        (first..((most + 1.0) as i32).min(count as i32)).map(move |pixel| {
            let (low, high) = (f64::from(pixel) - start, f64::from(pixel + 1) - start);
            let part = if step == 0.0 {
                Self { weight: if low == 0.0 || high == 0.0 { self.weight / 2.0 } else { self.weight }, ..self }
            } else {
                let (one, other) = (clamp(low / step, self.begin, self.end), clamp(high / step, self.begin, self.end));
                Self { begin: clamp_max(one, other), end: clamp_min(one, other), ..self }
            };
            (pixel as usize, part)
        })
    }
}

pub(super) struct Integrals<'a, T> {
    band: &'a Region,
    /// The loss's gradient for the band's pixels.
    upstream: &'a [T],
    /// For each edge, the shares of its start and its end. Times (dy, −dx) of the edge, they are their gradients.
    shares: &'a mut [[f64; 2]],
    progress: Progress,
}

impl<'a, T> Integrals<'a, T> {
    pub fn new(band: &'a Region, upstream: &'a [T], shares: &'a mut [[f64; 2]]) -> Self {
        Self { band, upstream, shares, progress: Progress::default() }
    }
}

impl<T: Real> Visitor for Integrals<'_, T> {
    fn piece(&mut self, _: &Window, &Piece { on_edge: [from, to], edge, index, .. }: &Piece) -> Result<()> {
        let (begin, end, weight) = if from < to { (from, to, -1.0) } else { (to, from, 1.0) };
        let ([dx, dy], columns) = (edge.step(), self.band.columns.len());
        let (mut whole, mut towards_end) = (0.0, 0.0);
        for (row, in_row) in (Stretch { begin, end, weight }).split(edge.from[1], dy, self.band.rows.len()) {
            let mut visited = 0;
            for (column, part) in in_row.split(edge.from[0], dx, columns) {
                let integral = self.upstream[row * columns + column].as_f64() * part.weight * (part.end - part.begin);
                whole += integral;
                towards_end += integral * (part.begin + part.end) / 2.0;
                visited += 1;
            }
            self.progress.advance(10 + 10 * visited)?;
        }
        let [start, end] = &mut self.shares[index];
        (*start, *end) = (*start + (whole - towards_end), *end + towards_end);
        Ok(())
    }

    /// A window's border does not move with the vertices.
    fn left_border(&mut self, _: &Window, _: [f64; 2]) -> Result<()> {
        Ok(())
    }
}
