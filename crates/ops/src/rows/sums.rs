//! Sums whose error does not grow with their length. `packs.cuh` takes the same steps, and so gets the same bits.
//!
//! A sum is kept as two numbers: its rounded value, and the part that rounding has left out.

use std::hint::select_unpredictable as select;

use super::Reduction;
use super::value::{Total, Value, is_half};
use crate::Real;

/// A plain sum of fewer rows than this is accurate enough. It is `CHUNK` in reduce.cuh.
pub(super) const LONG_RUN: usize = 64;

/// Whether so many rows need an accurate sum. A mean always does, or the centroid of points far from the origin could
/// lie outside their voxel; but `f32` already has enough extra precision for half-precision rows.
#[inline(always)]
pub(super) fn needs_accuracy<T: Value>(reduction: Reduction, rows: usize) -> bool {
    !T::Total::IS_EXACT && (rows >= LONG_RUN || (reduction == Reduction::Mean && !is_half::<T>()))
}

/// Adds a term to a sum and its error.
#[inline(always)]
pub(super) fn add<S: Real>(sum: S, error: S, term: S) -> (S, S) {
    let rounded = sum + term;
    let from_term = rounded - sum;
    let lost = ((sum - (rounded - from_term)) + (term - from_term)) + error;
    // Beside an infinite sum the error is NaN, which must not spread to it.
    let lost = select(lost.is_nan(), S::zero(), lost);
    let sum = rounded + lost;
    (sum, lost - (sum - rounded))
}

/// The mean of `count` terms, from their sum and its error.
#[inline(always)]
pub(super) fn mean<S: Real>(sum: S, error: S, count: S) -> S {
    let quotient = sum / count;
    let correction = ((-quotient).mul_add(count, sum) + error) / count;
    select(correction.is_nan(), quotient, quotient + correction)
}
