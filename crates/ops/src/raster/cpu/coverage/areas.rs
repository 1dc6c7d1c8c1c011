//! Adds up the area that a boundary encloses in each pixel.
//!
//! In each row, a line adds the signed area to its right, as differences from pixel to pixel. The sums are in fixed
//! point, so pixels away from the outline are exactly 0 or 1.

use std::mem::MaybeUninit;

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::pieces::{Piece, Visitor};
use super::segment::Point;
use super::walk::{Lines, Numbers, walk, within};
use super::window::Window;
use crate::base::cpu::{Progress, dispatch, zeros};
use crate::raster::cpu::lanes::{MOST_LANES, position, to_tags, untag};
use crate::raster::cpu::tiles::Region;
use crate::{Real, Result};

/// The last bit of a float64 near this number is the fixed point's unit, 2⁻⁵⁰. So adding it converts either way.
const BIAS: f64 = 6.0;
/// Pixels are written in runs of this many. In a large image, most runs have one value.
const RUN: usize = 64;
/// A window's margin takes a pixel on each side, and a line also changes the pixel to the right of its own. A row's last
/// vector may reach further still.
const PADDING: [usize; 2] = [3 + MOST_LANES / 2, 2];

type Fixed<S> = <S as Simd>::u64s;

/// Shares from 0 to 1 in fixed point, plus a constant.
#[inline(always)]
fn to_fixed<S: Simd>(shares: Numbers<S>) -> Fixed<S> {
    (shares + BIAS).bitcast()
}

pub(super) struct Areas {
    level: Level,
    /// The area in each pixel, less that of the pixel to its left, with padding. Between two bands, all are zero. Sums
    /// wrap around.
    steps: Vec<u64>,
    /// The ends of the lines that are not yet in `steps`.
    lines: Lines<4>,
    stride: usize,
    columns: usize,
    rows: usize,
    progress: Progress,
}

impl Areas {
    pub fn new(level: Level) -> Self {
        let (steps, lines, stride, columns, rows, progress) = Default::default();
        Self { level, steps, lines, stride, columns, rows, progress }
    }

    pub fn start(&mut self, band: &Region) -> Result<()> {
        (self.columns, self.rows) = (band.columns.len(), band.rows.len());
        self.stride = self.columns + PADDING[0];
        if self.steps.len() < (self.rows + PADDING[1]) * self.stride {
            self.steps = zeros(&[self.rows + PADDING[1], self.stride])?;
        }
        Ok(())
    }

    /// Writes all of the band's pixels.
    pub fn finish<T: Real>(&mut self, pixels: &mut [MaybeUninit<T>]) -> Result<()> {
        self.flush()?;
        let (above, rest) = self.steps.split_at_mut(self.stride);
        let (rows, below) = rest.split_at_mut(self.rows * self.stride);
        above.fill(0);
        below[..self.stride].fill(0);
        let rows = rows.chunks_exact_mut(self.stride).zip(pixels.chunks_exact_mut(self.columns));
        dispatch!(self.level, simd => {
            for (steps, pixels) in rows {
                self.progress.advance(self.columns)?;
                sum_row(simd, steps, pixels);
            }
            Ok(())
        })
    }

    /// Adds the area to the right of a line that goes down, and takes off that of one that goes up.
    #[inline(always)]
    fn add_line(&mut self, from: Point, to: Point) -> Result<()> {
        if self.lines.push([from[0], from[1], to[0], to[1]]) { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Self { level, steps, lines, stride, progress, .. } = self;
        let steps = &mut steps[..];
        dispatch!(*level, simd => lines.take(simd, #[inline(always)] |ends| add_lines(simd, ends, steps, *stride, progress)))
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

#[inline(always)]
fn add_lines<S: Simd>(
    simd: S,
    [from_x, from_y, to_x, to_y]: [Numbers<S>; 4],
    steps: &mut [u64],
    stride: usize,
    progress: &mut Progress,
) -> Result<()> {
    let (zero, one) = (Numbers::<S>::splat(simd, 0.0), Numbers::<S>::splat(simd, 1.0));
    let goes_down = from_y.simd_lt(to_y);
    let top = [goes_down.select(from_x, to_x), from_y.min(to_y)];
    let bottom = [goes_down.select(to_x, from_x), from_y.max(to_y)];
    // The ends lie on a grid, so `top + step` is exactly the bottom.
    let (step, first) = ([bottom[0] - top[0], bottom[1] - top[1]], [top[0].floor(), top[1].floor()]);
    // Each point is its x, and its depth in the row.
    let mut entry = [top[0], top[1] - first[1]];
    walk::<S>(
        [top, step],
        [first, [bottom[0].floor(), bottom[1].floor()]],
        progress,
        #[inline(always)]
        |part| {
            let ([column, row], t) = (part.pixel, within::<S>(part.end, zero, one));
            let (x, leaves_row) = (top[0] + t * step[0], part.leaves_row.select(one, zero));
            let depth = within::<S>(top[1] + t * step[1] - row, leaves_row, one);
            // As differences, so that lines that continue each other add up with no rounding.
            let (plus, minus) = (goes_down.select(depth, entry[1]), goes_down.select(entry[1], depth));
            let share = column + one - (entry[0] + x) * 0.5;
            let own = to_fixed::<S>(plus * share) - to_fixed::<S>(minus * share);
            let rest = to_fixed::<S>(plus) - to_fixed::<S>(minus) - own;
            let places = to_tags::<f64, S>((row + one) * position::<f64>(stride) + (column + one));
            for lane in 0..Numbers::<S>::LEN {
                let pair = &mut steps[untag(places[lane])..][..2];
                (pair[0], pair[1]) = (pair[0].wrapping_add(own[lane]), pair[1].wrapping_add(rest[lane]));
            }
            entry = [x, depth - leaves_row];
        },
    )
}

/// Turns a row of steps into pixels, and clears it.
#[inline(always)]
fn sum_row<T: Real, S: Simd>(simd: S, steps: &mut [u64], pixels: &mut [MaybeUninit<T>]) {
    let (zero, one) = (Numbers::<S>::splat(simd, 0.0), Numbers::<S>::splat(simd, 1.0));
    let (lanes, columns) = (Numbers::<S>::LEN, pixels.len());
    let mut before = to_fixed::<S>(zero) + std::mem::take(&mut steps[0]);
    for (run, pixels) in pixels.chunks_mut(RUN).enumerate() {
        let steps = &mut steps[1 + run * RUN..][..pixels.len().next_multiple_of(lanes)];
        if columns > RUN && steps.iter().fold(0, |any, step| any | step) == 0 {
            let value = within::<S>(before.bitcast::<Numbers<S>>() - BIAS, zero, one)[0];
            pixels.fill(MaybeUninit::new(T::of(value)));
            continue;
        }
        for (steps, pixels) in steps.chunks_exact_mut(lanes).zip(pixels.chunks_mut(lanes)) {
            let mut sums = Fixed::<S>::from_slice(simd, steps);
            steps.fill(0);
            sums += sums.shift_elements_right::<1>(0);
            if lanes > 2 {
                sums += sums.shift_elements_right::<2>(0);
            }
            if lanes > 4 {
                sums += sums.shift_elements_right::<4>(0);
            }
            let values = within::<S>((before + sums).bitcast::<Numbers<S>>() - BIAS, zero, one);
            before += sums[lanes - 1];
            // Naming the usual length lets the compiler store a whole vector.
            if pixels.len() == lanes {
                (0..lanes).for_each(|lane| pixels[lane] = MaybeUninit::new(T::of(values[lane])));
            } else {
                pixels.iter_mut().zip(values.as_slice()).for_each(|(pixel, &value)| _ = pixel.write(T::of(value)));
            }
        }
    }
    steps[1 + columns..][..2].fill(0);
}

impl Visitor for Areas {
    fn piece(&mut self, window: &Window, piece: &Piece) -> Result<()> {
        self.add_within(window, piece.ends)
    }

    fn left_border(&mut self, window: &Window, heights: [f64; 2]) -> Result<()> {
        self.add_within(window, heights.map(|y| [window.low[0], y]))
    }
}
