//! Gathers and scatters of features that have their channels first, `[B, C, N]`, as PointNet++'s extensions keep them.
//! The `N` values of one channel are a plane. These functions serve the Python drop-ins.
//!
//! With weights, the last axis of the indices is summed over, as in [`interpolate`](crate::interpolate). Sums are plain
//! ones, in a fixed order.

mod cpu;
pub mod cuda;
mod request;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};

use crate::base::compiled::compiled;
use crate::{Feature, Index, Result};

/// The values of `features`, `[B, C, N]`, at `indices`, `[B, *shape]`: `[B, C, *shape]`.
pub fn gather<T: Feature, I: Index>(
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
) -> Result<ArrayD<T>> {
    compiled!(cpu::gather::<T: Feature, I: Index>(features, indices, weights))
}

/// The same, written to `out`.
pub fn gather_into<T: Feature, I: Index>(
    out: ArrayViewMutD<T>,
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
) -> Result<()> {
    compiled!(cpu::gather_into::<T: Feature, I: Index>(out, features, indices, weights))
}

/// The gradient for the features of [`gather`], which have planes of `size`, from that of its result.
pub fn scatter_add<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
    size: usize,
) -> Result<ArrayD<T>> {
    compiled!(cpu::scatter_add::<T: Feature, I: Index>(gradient, indices, weights, size))
}
