//! The pixels that a line passes through, in order. A step has no branch, since no processor could predict it.

use std::hint::select_unpredictable as select;

use super::segment::Point;
use crate::Result;
use crate::raster::scratch::in_parts;

/// A pixel, in the fixed point of a walk.
const ONE: f64 = (1_u64 << 56) as f64;

/// The part of a line in one pixel.
pub(super) struct Part {
    /// Its column and row. In a window's margin, that is −1 or one past the last.
    pub pixel: [i32; 2],
    /// Where it leaves the pixel, on the scale at which the line is `origin + t * step`.
    pub end: f64,
    pub leaves_row: bool,
}

/// The pixel that holds a coordinate of a window.
#[inline(always)]
pub(super) fn pixel_of(coordinate: f64) -> i32 {
    let whole = coordinate as i32;
    whole - i32::from(coordinate < f64::from(whole))
}

/// The number of steps from one pixel to another.
#[inline(always)]
pub(super) fn length(first: [i32; 2], last: [i32; 2]) -> usize {
    (first[0].abs_diff(last[0]) + first[1].abs_diff(last[1])) as usize
}

/// Visits the parts of a line from the `first` pixel up to the `last`, which the caller finishes.
#[inline(always)]
pub(super) fn walk(
    origin: Point,
    step: Point,
    first: [i32; 2],
    last: [i32; 2],
    mut visit: impl FnMut(Part),
) -> Result<()> {
    let sign = [0, 1].map(|axis| select(last[axis] < first[axis], -1, 1));
    // From the origin to where the line leaves a column or a row.
    let to_exit = |axis: usize, pixel: i32| f64::from(pixel + i32::from(sign[axis] > 0)) - origin[axis];
    let (inverse, scale) = (step.map(f64::recip), ONE / (step[0].abs() + step[1].abs()));
    let [width, height] = step.map(|step| step.abs() * scale);
    // The side of the line on which the pixel's far corner lies. As an integer it takes one cycle to update.
    let mut side = (to_exit(0, first[0]).abs() * height - to_exit(1, first[1]).abs() * width) as i64;
    let (changes, [mut column, mut row]) = ([height as i64, -width as i64], first);
    in_parts(
        length(first, last),
        #[inline(always)]
        |steps| {
            for _ in steps {
                // Whatever the rounding, the walk ends in the last pixel.
                let leaves_row = (column == last[0]) | ((row != last[1]) & (side > 0));
                let axis = usize::from(leaves_row);
                visit(Part {
                    pixel: [column, row],
                    end: to_exit(axis, select(leaves_row, row, column)) * inverse[axis],
                    leaves_row,
                });
                side = side.wrapping_add(select(leaves_row, changes[1], changes[0]));
                column += select(leaves_row, 0, sign[0]);
                row += select(leaves_row, sign[1], 0);
            }
            Ok(())
        },
    )
}

/// `value` kept within two bounds, and the lower one for a NaN.
#[inline(always)]
pub(super) fn within(value: f64, low: f64, high: f64) -> f64 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}
