//! Points with many axes: compute each distance once, and match the clouds by [`assign`](crate::assign).
//!
//! The matrix holds sums of squared differences. A product of the clouds would take half the arithmetic, but its error
//! grows with the points' norms, so the CPU uses it only where they are small enough. Each entry is thus within a small
//! share of itself, whatever the data. The matching is optimal for the matrix, so its total there, less that share, is
//! a lower bound.

pub(super) mod cpu;
pub(super) mod cuda;
#[cfg(test)]
mod tests;

use super::Options;
use crate::Real;

/// The matrices that a CPU thread or a GPU holds at one time take less than this.
const MAX_BYTES: usize = 256 << 20;
/// The auction's time grows with the axes, and that of an exact solver more steeply with the points. Between these
/// numbers of axes, they take about as long with so many points for each axis.
const FEWEST_AXES: usize = 8;
const ALWAYS_AXES: usize = 256;
const POINTS_AN_AXIS: usize = 32;
/// The squares of this many axes are summed on their own, which keeps the rounding of a long sum small.
const CHUNK: usize = 256;

/// A term is rounded in its difference, in each later step of its chunk, and with each later chunk.
fn roundings(width: usize) -> usize {
    width.min(CHUNK) + width.div_ceil(CHUNK) + 4
}

/// How a call's matrices are rounded.
#[derive(Clone, Copy, Debug)]
struct Precision {
    /// Whether the entries are `f64`.
    is_double: bool,
    /// No entry exceeds its true value by more than this share of itself, and `underflow`.
    error: f64,
    underflow: f64,
    /// The tolerance, or what rounding leaves of it.
    tolerance: f64,
}

impl Precision {
    fn new<T: Real>(width: usize, options: &Options) -> Self {
        let roundings = roundings(width) as f64;
        let [single, double] = [f32::EPSILON.into(), f64::EPSILON].map(|epsilon| roundings * epsilon / 2.0);
        let is_double = size_of::<T>() == 8 || options.tolerance.min(0.1) < 4.0 * single;
        let (error, least) = if is_double { (double, f64::from_bits(1)) } else { (single, f32::from_bits(1).into()) };
        let underflow = if options.squared { width as f64 * least } else { (width as f64 * least).sqrt() };
        Self { is_double, error, underflow, tolerance: options.tolerance.max(4.0 * error) }
    }

    fn bytes(&self, [rows, columns]: [usize; 2]) -> usize {
        rows * columns * if self.is_double { 8 } else { 4 }
    }
}

/// Whether clouds of these sizes, the smaller first, are matched on a matrix. Their batch takes so many `turns` with
/// matrices for each turn of the auction.
fn suits<T: Real>(sizes: [usize; 2], width: usize, turns: usize, options: &Options) -> bool {
    let enough_axes = (turns * sizes[0] / POINTS_AN_AXIS).clamp(FEWEST_AXES, ALWAYS_AXES);
    width >= enough_axes && Precision::new::<T>(width, options).bytes(sizes) < MAX_BYTES
}
