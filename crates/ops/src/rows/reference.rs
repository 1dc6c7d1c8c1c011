//! The definitions, slow and obvious, for valid input.

use ndarray::{Array2, ArrayView2};
use num_traits::{Float, Zero};

use super::Reduction;
use crate::{Feature, Real};

/// The rows of `features` at `indices`, and zeros for −1.
pub fn gather<T: Feature>(features: ArrayView2<T>, indices: &[i64]) -> Array2<T> {
    Array2::from_shape_fn((indices.len(), features.ncols()), |(position, channel)| {
        usize::try_from(indices[position]).map_or(T::zeroed(), |index| features[[index, channel]])
    })
}

/// `out` plus each row at its index, summed in order of position and rounded once.
pub fn scatter_add<T: Feature>(out: ArrayView2<T>, rows: ArrayView2<T>, indices: &[i64]) -> Array2<T> {
    let mut sums = out.mapv(T::widen);
    for ((position, channel), value) in rows.indexed_iter() {
        if let Ok(index) = usize::try_from(indices[position]) {
            sums[[index, channel]] += value.widen();
        }
    }
    sums.mapv(T::narrow)
}

/// The reduction of the rows that name each of `size` targets, and its gradient for the rows.
pub fn scatter_reduce<T: Feature>(
    rows: ArrayView2<T>,
    indices: &[i64],
    gradient: ArrayView2<T>,
    reduction: Reduction,
) -> (Array2<T>, Array2<T>) {
    let mut members = vec![Vec::new(); gradient.nrows()];
    for (position, &index) in indices.iter().enumerate().filter(|(_, index)| **index >= 0) {
        members[index as usize].push(position);
    }
    let mut backward = Array2::from_elem(rows.dim(), T::zeroed());
    let forward = Array2::from_shape_fn(gradient.dim(), |(target, channel)| {
        let (members, value) = (&members[target], |position: usize| rows[[position, channel]].widen());
        if matches!(reduction, Reduction::Max | Reduction::Min) {
            let is_better = |a: T::Sum, b: T::Sum| if reduction == Reduction::Max { a > b } else { a < b };
            let beats = |a: T::Sum, b: T::Sum| is_better(a, b) || (a.is_nan() && !b.is_nan());
            let first = members.iter().copied().reduce(|a, b| if beats(value(b), value(a)) { b } else { a });
            return first.map_or(T::zeroed(), |winner| {
                backward[[winner, channel]] = gradient[[target, channel]];
                rows[[winner, channel]]
            });
        }
        let divisor = T::Sum::of(if reduction == Reduction::Mean { members.len().max(1) as f64 } else { 1.0 });
        for &position in members {
            backward[[position, channel]] = T::narrow(gradient[[target, channel]].widen() / divisor);
        }
        T::narrow(members.iter().fold(T::Sum::zero(), |sum, &position| sum + value(position)) / divisor)
    });
    (forward, backward)
}

/// The weighted sums over each row of `indices`, and from their `gradient` those of the features and of the weights.
pub fn interpolate<T: Feature>(
    features: ArrayView2<T>,
    indices: ArrayView2<i64>,
    weights: ArrayView2<T::Sum>,
    gradient: ArrayView2<T>,
) -> (Array2<T>, Array2<T>, Array2<T::Sum>) {
    let zeros = |shape| Array2::from_elem(shape, T::Sum::zero());
    let (mut sums, mut of_features, mut of_weights) =
        (zeros(gradient.dim()), zeros(features.dim()), zeros(weights.dim()));
    for ((row, term), &index) in indices.indexed_iter().filter(|(_, index)| **index >= 0) {
        for (channel, value) in features.row(index as usize).indexed_iter() {
            let (weight, slope) = (weights[[row, term]], gradient[[row, channel]].widen());
            sums[[row, channel]] += weight * value.widen();
            of_features[[index as usize, channel]] += weight * slope;
            of_weights[[row, term]] += slope * value.widen();
        }
    }
    (sums.mapv(T::narrow), of_features.mapv(T::narrow), of_weights)
}
