//! Gathering rows by index, and adding or reducing rows into the rows that indices name.
//!
//! Indices have any shape, and −1 means none. Without a batch, the channel axis may be left out, and a row is then a
//! single value. Half precision is summed in `f32` and rounded once.
//! Rows that name the same target are summed in an order that depends on the indices alone, and the error of a sum or
//! a mean does not grow with their number.

pub(crate) mod checks;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod host;
mod inverted;
#[doc(hidden)]
pub mod planes;
#[doc(hidden)]
pub mod reference;
mod segments;
mod sums;
#[cfg(test)]
pub(crate) mod tests;
mod value;

use derive_setters::Setters;
pub use inverted::InvertedIndex;
use ndarray::{ArrayBase, ArrayD, ArrayRef, Data, Dimension, IxDyn};
use polykern_gpu::{DeviceArray, Element};
pub use segments::Segments;
pub use value::Value;

use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Feature, Index, Result};

/// The options of [`scatter_add`].
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct Options {
    /// The caller's promise that no index but −1 repeats, which saves a sort. If one does, the
    /// values of its row are unspecified.
    pub unique: bool,
    /// Whether the first axis of the indices is a batch axis. Each item then adds to its own rows, `[B, N, C]`.
    pub batched: bool,
}

/// How the rows that name one target are combined. A target that none names is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their mean. That of integers is rounded down.
    Mean,
    /// Each channel's largest value, or NaN if there is one. The gradient goes to the first such row.
    Max,
    /// The same for the smallest value.
    Min,
}

impl Reduction {
    /// Whether each value of the result is that of one row.
    fn has_winners(self) -> bool {
        matches!(self, Self::Max | Self::Min)
    }

    fn trace_shape(self, values: &[usize]) -> Vec<usize> {
        match self {
            Self::Sum => vec![0],
            Self::Mean => vec![values[0]],
            Self::Max | Self::Min => values.to_vec(),
        }
    }
}

/// The result of a reduction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reduced<Values, Trace> {
    /// `[size, C]`.
    pub values: Values,
    /// What the gradient needs. For a mean, `[size]`: each target's count. For a maximum or minimum,
    /// `[size, C]`: the position of the row that each value came from, or −1. For a sum it is empty.
    pub trace: Trace,
}

impl<T: Element> Reduced<DeviceArray<T>, DeviceArray<i32>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        Ok(Reduced { values: self.values.to_host()?, trace: self.trace.to_host()? })
    }
}

/// The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of −1 gives zeros.
///
/// With a batch, `[B, N, C]` and `[B, ...]`, each item reads its own rows.
///
/// ```
/// use polykern::ndarray::array;
///
/// let rows = polykern::gather(&array![[1.0_f32, 2.0], [3.0, 4.0]], &array![1, -1])?;
/// assert_eq!(rows, array![[3.0, 4.0], [0.0, 0.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn gather<T: Element, I: Index>(
    features: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
) -> Result<ArrayD<T>> {
    compiled!(host::gather::<T: Element, I: Index>(&dynamic(features), &dynamic(indices)))
}

/// Sums `rows`, `[*shape, C]`, into `size` rows of zeros at `indices`. It is the gradient of
/// [`gather`], and `gather` is its gradient.
///
/// ```
/// use polykern::ndarray::array;
///
/// let sums = polykern::scatter_add(&array![[1.0_f32], [2.0], [4.0]], &array![1, -1, 1], 2, &Default::default())?;
/// assert_eq!(sums, array![[0.0], [5.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_add<T: Value, I: Index>(
    rows: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    size: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    compiled!(host::scatter_add::<T: Value, I: Index>(&dynamic(rows), &dynamic(indices), size, options))
}

/// Adds `rows` to `out`, `[N, C]`, at `indices`. A bad call leaves `out` as it was.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Options;
///
/// let mut out = array![[1.0_f32], [2.0]];
/// polykern::scatter_add_into(&mut out, &array![[5.0]], &array![1], &Options::default().unique(true))?;
/// assert_eq!(out, array![[1.0], [7.0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_add_into<T: Value, I: Index>(
    out: &mut ArrayRef<T, impl Dimension>,
    rows: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    options: &Options,
) -> Result<()> {
    compiled!(host::scatter_add_into::<T: Value, I: Index>(
        &mut out.view_mut().into_dyn(),
        &dynamic(rows),
        &dynamic(indices),
        options
    ))
}

/// Groups `indices` into `size` rows by the row that they name, for [`scatter_reduce`] and
/// [`scatter_add_inverted`].
///
/// ```
/// let inverted = polykern::invert_indices(&polykern::ndarray::array![[2, 0], [-1, 2]], 3)?;
/// assert_eq!((inverted.shape(), inverted.size()), (&[2, 2][..], 3));
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn invert_indices<I: Index>(
    indices: &ArrayRef<I, impl Dimension>,
    size: usize,
) -> Result<InvertedIndex<ArrayD<u32>>> {
    compiled!(host::invert_indices::<I: Index>(&dynamic(indices), size))
}

/// [`scatter_add_into`] with indices that are already inverted.
///
/// ```
/// use polykern::ndarray::array;
///
/// let (inverted, mut out) = (polykern::invert_indices(&array![0, 0], 1)?, array![[1.0_f32]]);
/// polykern::scatter_add_inverted(&mut out, &array![[2.0], [4.0]], &inverted)?;
/// assert_eq!(out, array![[7.0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_add_inverted<T: Value>(
    out: &mut ArrayRef<T, impl Dimension>,
    rows: &ArrayRef<T, impl Dimension>,
    inverted: &InvertedIndex<ArrayBase<impl Data<Elem = u32>, IxDyn>>,
) -> Result<()> {
    compiled!(host::scatter_add_inverted::<T: Value>(
        &mut out.view_mut().into_dyn(),
        &dynamic(rows),
        &inverted.map(|table| table.view())
    ))
}

/// The sum, mean, maximum or minimum of the `rows` that name each target.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction;
///
/// let inverted = polykern::invert_indices(&array![1, 1], 2)?;
/// let means = polykern::scatter_reduce(&array![[1.0_f32], [4.0]], &inverted, Reduction::Mean)?;
/// assert_eq!(means.values, array![[0.0], [2.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_reduce<T: Value>(
    rows: &ArrayRef<T, impl Dimension>,
    inverted: &InvertedIndex<ArrayBase<impl Data<Elem = u32>, IxDyn>>,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    compiled!(host::scatter_reduce::<T: Value>(&dynamic(rows), &inverted.map(|table| table.view()), reduction))
}

/// [`scatter_reduce`] into `size` rows at plain `indices`, which it sorts only if that is quicker. Unless it is
/// `traced` for a gradient, the trace may be left empty, which speeds up a maximum or minimum.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction::Max;
///
/// let maxima = polykern::scatter_reduce_indices(&array![[1.0_f32], [4.0]], &array![1, 1], 2, Max, false)?;
/// assert_eq!(maxima.values, array![[0.0], [4.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_reduce_indices<T: Value, I: Index>(
    rows: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    size: usize,
    reduction: Reduction,
    traced: bool,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    compiled!(host::scatter_reduce_indices::<T: Value, I: Index>(
        &dynamic(rows),
        &dynamic(indices),
        size,
        reduction,
        traced
    ))
}

/// The gradient for the rows of [`scatter_reduce`], from the `gradient` of its values and its `trace`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction::Max;
///
/// let indices = array![0, 0];
/// let inverted = polykern::invert_indices(&indices, 1)?;
/// let maxima = polykern::scatter_reduce(&array![[1.0_f32], [4.0]], &inverted, Max)?;
/// let gradient = polykern::scatter_reduce_backward(&array![[3.0_f32]], &indices, &maxima.trace, Max)?;
/// assert_eq!(gradient, array![[0.0], [3.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_reduce_backward<T: Feature, I: Index>(
    gradient: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    trace: &ArrayRef<i32, impl Dimension>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    compiled!(host::scatter_reduce_backward::<T: Feature, I: Index>(
        &dynamic(gradient),
        &dynamic(indices),
        &dynamic(trace),
        reduction
    ))
}

/// The sum, mean, maximum or minimum of each segment of `rows`, `[M, C]`. Segment `s` is rows
/// `offsets[s]..offsets[s + 1]`, and an empty one gives zeros.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction;
///
/// let sums = polykern::segment_reduce(&array![1, 2, 4], &[0, 2, 2, 3], Reduction::Sum)?;
/// assert_eq!(sums.values, array![3, 0, 4].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn segment_reduce<'a, T: Value>(
    rows: &ArrayRef<T, impl Dimension>,
    offsets: impl Into<Segments<'a>>,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    compiled!(host::segment_reduce::<T: Value>(&dynamic(rows), offsets.into(), reduction))
}

/// The gradient for the `count` rows of [`segment_reduce`], from the `gradient` of its values and its `trace`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction::Mean;
///
/// let means = polykern::segment_reduce(&array![1.0_f32, 4.0], &[0, 2], Mean)?;
/// let gradient = polykern::segment_reduce_backward(&array![3.0_f32], &[0, 2], 2, &means.trace, Mean)?;
/// assert_eq!(gradient, array![1.5, 1.5].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn segment_reduce_backward<'a, T: Feature>(
    gradient: &ArrayRef<T, impl Dimension>,
    offsets: impl Into<Segments<'a>>,
    count: usize,
    trace: &ArrayRef<i32, impl Dimension>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    compiled!(host::segment_reduce_backward::<T: Feature>(
        &dynamic(gradient),
        offsets.into(),
        count,
        &dynamic(trace),
        reduction
    ))
}

/// Weighted sums of the rows of `features`, `[N, C]`, over the last axis of `indices` and `weights`, `[*shape, K]`.
/// The result is `[*shape, C]`. An index of −1 adds nothing, whatever its weight.
///
/// With a batch, `[B, N, C]` and `[B, ..., K]`, each item reads its own rows.
///
/// ```
/// use polykern::ndarray::array;
///
/// let mixed = polykern::interpolate(&array![[2.0_f32], [4.0]], &array![[0, 1]], &array![[0.75, 0.25]])?;
/// assert_eq!(mixed, array![[2.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn interpolate<T: Feature, I: Index>(
    features: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    weights: &ArrayRef<T::Sum, impl Dimension>,
) -> Result<ArrayD<T>> {
    compiled!(host::interpolate::<T: Feature, I: Index>(&dynamic(features), &dynamic(indices), &dynamic(weights)))
}

/// The gradient for the `size` rows of features of [`interpolate`], from the `gradient` of its result.
///
/// ```
/// use polykern::ndarray::array;
///
/// let (gradient, indices, weights) = (array![[4.0_f32]], array![[0, 1]], array![[0.75, 0.25]]);
/// let shares = polykern::interpolate_feature_gradient(&gradient, &indices, &weights, 2, &Default::default())?;
/// assert_eq!(shares, array![[3.0], [1.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn interpolate_feature_gradient<T: Feature, I: Index>(
    gradient: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
    weights: &ArrayRef<T::Sum, impl Dimension>,
    size: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    compiled!(host::interpolate_feature_gradient::<T: Feature, I: Index>(
        &dynamic(gradient),
        &dynamic(indices),
        &dynamic(weights),
        size,
        options
    ))
}

/// The gradient for the weights of [`interpolate`], from the `gradient` of its result.
///
/// ```
/// use polykern::ndarray::array;
///
/// let slopes = polykern::interpolate_weight_gradient(&array![[3.0_f32]], &array![[2.0], [4.0]], &array![[1, -1]])?;
/// assert_eq!(slopes, array![[12.0, 0.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn interpolate_weight_gradient<T: Feature, I: Index>(
    gradient: &ArrayRef<T, impl Dimension>,
    features: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<I, impl Dimension>,
) -> Result<ArrayD<T::Sum>> {
    compiled!(host::interpolate_weight_gradient::<T: Feature, I: Index>(
        &dynamic(gradient),
        &dynamic(features),
        &dynamic(indices)
    ))
}
