//! Adds up the area that a boundary encloses in each pixel.
//!
//! In each row, a line adds the signed area to its right, as differences from pixel to pixel. The sums are in fixed
//! point, so pixels away from the outline are exactly 0 or 1.

use std::hint::select_unpredictable as select;
use std::mem::{MaybeUninit, take};

use super::pieces::{Piece, Visitor};
use super::segment::Point;
use super::walk::{length, pixel_of, walk, within};
use super::window::Window;
use crate::base::cpu::{Progress, zeros};
use crate::raster::cpu::tiles::Region;
use crate::{Real, Result};

/// The last bit of a float64 near this number is the fixed point's unit, 2⁻⁵⁰. So adding it converts either way.
const BIAS: f64 = 6.0;
/// Pixels are written in runs of this many. In a large image, most runs have one value.
const RUN: usize = 32;
/// A window's margin takes a pixel on each side, and a line also changes the pixel to the right of its own.
const PADDING: [usize; 2] = [3, 2];

/// A share from 0 to 1 in fixed point, plus a constant.
#[inline(always)]
fn to_fixed(share: f64) -> i64 {
    (share + BIAS).to_bits().cast_signed()
}

#[derive(Default)]
pub(super) struct Areas {
    /// The area in each pixel, less that of the pixel to its left, with padding. Between two bands, all are zero. Sums
    /// may wrap around on their way.
    steps: Vec<i64>,
    stride: usize,
    columns: usize,
    rows: usize,
    progress: Progress,
}

impl Areas {
    pub fn start(&mut self, band: &Region) -> Result<()> {
        (self.columns, self.rows) = (band.columns.len(), band.rows.len());
        self.stride = self.columns + PADDING[0];
        if self.steps.len() < (self.rows + PADDING[1]) * self.stride {
            self.steps = zeros(&[self.rows + PADDING[1], self.stride])?;
        }
        Ok(())
    }

    /// Writes all of the band's pixels.
    #[inline(always)]
    pub fn finish<T: Real>(&mut self, pixels: &mut [MaybeUninit<T>]) -> Result<()> {
        let value_of =
            |area: i64| MaybeUninit::new(T::of(within(f64::from_bits(area.cast_unsigned()) - BIAS, 0.0, 1.0)));
        let (above, rest) = self.steps.split_at_mut(self.stride);
        let (rows, below) = rest.split_at_mut(self.rows * self.stride);
        above.fill(0);
        below[..self.stride].fill(0);
        for (steps, pixels) in rows.chunks_exact_mut(self.stride).zip(pixels.chunks_exact_mut(self.columns)) {
            self.progress.advance(self.columns)?;
            let mut area = to_fixed(0.0).wrapping_add(take(&mut steps[0]));
            let (steps, after) = steps[1..].split_at_mut(self.columns);
            after[..PADDING[0] - 1].fill(0);
            for (steps, pixels) in steps.chunks_mut(RUN).zip(pixels.chunks_mut(RUN)) {
                if steps.iter().fold(0, |any, step| any | step) == 0 {
                    pixels.fill(value_of(area));
                    continue;
                }
                for step in &mut *steps {
                    area = area.wrapping_add(*step);
                    *step = area;
                }
                // A loop of its own, which is vectorised.
                for (area, pixel) in steps.iter_mut().zip(pixels) {
                    *pixel = value_of(take(area));
                }
            }
        }
        Ok(())
    }

    /// Adds the area to the right of a line that goes down, and takes off that of one that goes up.
    fn add_line(&mut self, from: Point, to: Point) -> Result<()> {
        let goes_down = from[1] < to[1];
        let (&top, &bottom, sign) = select(goes_down, (&from, &to, 1), (&to, &from, -1));
        let (step, first, last) = ([bottom[0] - top[0], bottom[1] - top[1]], top.map(pixel_of), bottom.map(pixel_of));
        let (steps, stride) = (&mut self.steps[..], self.stride);
        // Each point is its x, and its depth in the row.
        let mut add = |[column, row]: [i32; 2], entry: Point, exit: Point| {
            // As differences, so that lines that continue each other add up with no rounding.
            let part = |share: f64| sign * (to_fixed(exit[1] * share) - to_fixed(entry[1] * share));
            let (own, whole) = (part(f64::from(column + 1) - (entry[0] + exit[0]) / 2.0), part(1.0));
            let at = (row + 1) as usize * stride + (column + 1) as usize;
            steps[at] = steps[at].wrapping_add(own);
            steps[at + 1] = steps[at + 1].wrapping_add(whole - own);
        };
        let mut entry = [top[0], top[1] - f64::from(first[1])];
        walk(top, step, first, last, |part| {
            let t = within(part.end, 0.0, 1.0);
            let (x, depth) = (top[0] + t * step[0], top[1] + t * step[1] - f64::from(part.pixel[1]));
            let leaves_row = f64::from(u8::from(part.leaves_row));
            let depth = within(depth, leaves_row, 1.0);
            add(part.pixel, entry, [x, depth]);
            entry = [x, depth - leaves_row];
        })?;
        add(last, entry, [bottom[0], bottom[1] - f64::from(last[1])]);
        self.progress.advance(50 + 5 * length(first, last))
    }

    /// Adds a line's area only as far as the window's right border.
    fn add_within(&mut self, window: &Window, [from, to]: [Point; 2]) -> Result<()> {
        self.add_line(from, to)?;
        if window.high[0] < self.columns as f64 {
            self.add_line([window.high[0], to[1]], [window.high[0], from[1]])?;
        }
        Ok(())
    }
}

impl Visitor for Areas {
    fn piece(&mut self, window: &Window, piece: &Piece) -> Result<()> {
        self.add_within(window, piece.ends)
    }

    fn left_border(&mut self, window: &Window, heights: [f64; 2]) -> Result<()> {
        self.add_within(window, heights.map(|y| [window.low[0], y]))
    }
}
