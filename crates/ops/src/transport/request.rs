//! The checks of weights and plans. Those of the clouds and options are `emd`'s.

use crate::base::batch::Batch;
use crate::base::error::ensure;
use crate::emd::Pairs;
use crate::{Real, Result};

/// The shape of a plan's three lists.
pub(super) fn plan_shape(pairs: &Pairs) -> Vec<usize> {
    pairs.x.shape(&[plan_width(pairs)])
}

/// The entries that a plan has room for. An optimal plan needs at most half of them, but one within a tolerance more.
pub(super) fn plan_width(pairs: &Pairs) -> usize {
    2 * (pairs.x.max_rows + pairs.y.max_rows)
}

pub(super) fn check_weight_shape(batch: &Batch, shape: &[usize]) -> Result<()> {
    let (name, wanted) = (batch.names.array, batch.shape(&[batch.max_rows]));
    ensure!(shape == wanted, "{name}_weights has shape {shape:?}; give one weight for each row of {name}, {wanted:?}");
    Ok(())
}

/// Checks the weights of the used rows. The batch's sizes are on the host.
pub(super) fn check_weights<T: Real>(batch: &Batch, weights: &[T]) -> Result<()> {
    let name = batch.names.array;
    for item in 0..if weights.is_empty() { 0 } else { batch.items } {
        let used = &weights[batch.range(item)];
        for (row, &weight) in used.iter().enumerate() {
            ensure!(
                weight >= T::zero() && weight.is_finite(),
                "{name}_weights holds {weight} in item {item}, row {row}; give weights from 0 up that are finite in the clouds' type"
            );
        }
        // Tiny float64 weights lose their digits when they are converted for float32 clouds.
        let (least, or_tiny) = if size_of::<T>() == 4 {
            (T::min_positive_value(), ", or below 1.2e-38 and too small for float32,")
        } else {
            (T::zero(), "")
        };
        ensure!(
            used.is_empty() || used.iter().any(|&weight| weight > T::zero() && weight >= least),
            "{name}_weights is all zero{or_tiny} in item {item}; give at least one point a larger weight"
        );
    }
    Ok(())
}

/// Checks the shapes of a plan's sources, targets and masses, and of its cost's gradient. Returns the plan's width.
pub(super) fn check_plan_shapes(pairs: &Pairs, [sources, targets, masses, of_cost]: [&[usize]; 4]) -> Result<usize> {
    let (each, width) = (pairs.shape(), sources.last().copied().unwrap_or(0));
    let entries = pairs.x.shape(&[width]);
    let shapes = [("sources", sources, &entries), ("targets", targets, &entries), ("masses", masses, &entries)];
    for (name, given, wanted) in shapes.into_iter().chain([("cost_gradient", of_cost, &each)]) {
        ensure!(given == wanted, "{name} has shape {given:?}; for this x and these sources it must be {wanted:?}");
    }
    Ok(width)
}
