//! Adds up the area that a boundary encloses in each pixel.
//!
//! In each row, a line adds the signed area to its right, as differences from pixel to pixel. The sums are in fixed
//! point, so pixels away from the outline are exactly 0 or 1.

use std::mem::{MaybeUninit, replace};

use num_traits::{clamp, clamp_max, clamp_min};

use super::pieces::{Piece, Visitor};
use super::segment::Point;
use super::window::Window;
use crate::base::cpu::{Progress, zeros};
use crate::raster::cpu::tiles::Region;
use crate::{Real, Result};

/// A whole pixel. Sums may wrap around on their way, and end between 0 and this.
const ONE: i64 = 1 << 61;
/// Pixels are written in runs of this many, most of which have one value.
const RUN: usize = 8;

#[inline]
fn to_fixed(share: f64) -> i64 {
    (share * ONE as f64) as i64
}

#[derive(Default)]
pub(super) struct Areas {
    /// The area in each pixel, less that of the pixel to its left. Rows are padded to whole runs. Between two bands,
    /// all are zero.
    steps: Vec<i64>,
    stride: usize,
    columns: usize,
    rows: usize,
    progress: Progress,
}

impl Areas {
    pub fn start(&mut self, band: &Region) -> Result<()> {
        (self.columns, self.rows) = (band.columns.len(), band.rows.len());
        self.stride = self.columns.next_multiple_of(RUN);
        if self.steps.len() < self.rows * self.stride {
            self.steps = zeros(&[self.rows, self.stride])?;
        }
        Ok(())
    }

    /// Writes all of the band's pixels.
    pub fn finish<T: Real>(&mut self, pixels: &mut [MaybeUninit<T>]) -> Result<()> {
        for (steps, pixels) in self.steps.chunks_exact_mut(self.stride).zip(pixels.chunks_exact_mut(self.columns)) {
            self.progress.advance(self.columns)?;
            let (mut area, mut value) = (0_i64, MaybeUninit::new(T::zero()));
            for (steps, pixels) in steps.as_chunks_mut::<RUN>().0.iter_mut().zip(pixels.chunks_mut(RUN)) {
                if steps.iter().fold(0, |any, step| any | step) == 0 {
                    match pixels.first_chunk_mut() {
                        Some(run) => *run = [value; RUN],
                        None => pixels.fill(value),
                    }
                    continue;
                }
                for (&step, pixel) in steps.iter().zip(pixels) {
                    area = area.wrapping_add(step);
                    value = MaybeUninit::new(T::of(area.clamp(0, ONE) as f64 / ONE as f64));
                    *pixel = value;
                }
                *steps = [0; RUN];
            }
        }
        Ok(())
    }

    /// Adds the area to the right of a line that goes down, and takes off that of one that goes up.
    fn add_line(&mut self, from: Point, to: Point) -> Result<()> {
        let (top, bottom, sign) = if from[1] < to[1] { (from, to, 1) } else { (to, from, -1) };
        let (mut upper, last) = (clamp_min(top[1], 0.0), clamp_max(bottom[1], self.rows as f64));
        if upper >= last {
            return Ok(());
        }
        let slope = (bottom[0] - top[0]) / (bottom[1] - top[1]);
        let (mut row, mut upper_x) = (upper as i32, top[0] + (upper - top[1]) * slope);
        while upper < last {
            let (row_top, lower) = (f64::from(row), clamp_max(f64::from(row + 1), last));
            let lower_x = top[0] + (lower - top[1]) * slope;
            let (left, right) = (clamp_max(upper_x, lower_x), clamp_min(upper_x, lower_x));
            // As a difference, so that lines that continue each other add up with no rounding.
            let part = |share: f64| to_fixed((lower - row_top) * share) - to_fixed((upper - row_top) * share);
            let (steps, mut before) = (&mut self.steps[row as usize * self.stride..][..self.columns], 0);
            let mut set_area = |column: i32, area: i64| {
                if let Some(step) = steps.get_mut(column as usize) {
                    *step = step.wrapping_add(sign * (area - replace(&mut before, area)));
                }
            };
            // The line passes through the columns from `first` to before `end`, and has all later ones to its right.
            let (first, end) = ((left as i32).max(0), if right > 0.0 { right as i32 + 1 } else { 0 });
            if end == first + 1 && left >= 0.0 {
                set_area(first, part(f64::from(end) - (left + right) / 2.0));
            } else {
                let height_per_column = (lower - upper) / (right - left);
                for column in first..end {
                    let x = f64::from(column);
                    let (enter, leave) = (clamp(x, left, right), clamp(x + 1.0, left, right));
                    let beside = x + 1.0 - (enter + leave) / 2.0;
                    set_area(column, to_fixed(height_per_column * (enter - left + (leave - enter) * beside)));
                }
            }
            set_area(end, part(1.0));
            self.progress.advance(10 + 10 * (end - first) as usize)?;
            (row, upper, upper_x) = (row + 1, lower, lower_x);
        }
        Ok(())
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
