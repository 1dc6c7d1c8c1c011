//! Gathering rows by index, and adding or reducing rows into the rows that indices name.
//!
//! Indices have any shape, and −1 means none. Half precision is summed in `f32` and rounded once.
//! Rows that name the same target are summed in an order that depends on the indices alone.

pub(crate) mod checks;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod inverted;
#[doc(hidden)]
pub mod reference;
#[cfg(test)]
pub(crate) mod tests;

use fearless_simd::Level;
pub use inverted::InvertedIndex;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use crate::batch::{copied, flat};
use crate::cpu::{afford, reserve, shaped, zeros};
use crate::{Feature, Index, Result};

/// The options of [`scatter_add`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The caller's promise that no index but −1 repeats, which saves a sort. If one does, the
    /// values of its row are unspecified.
    pub unique: bool,
}

impl Options {
    /// Sets [`unique`](Self::unique).
    pub fn unique(self, unique: bool) -> Self {
        Self { unique }
    }
}

/// How the rows that name one target are combined. A target that none names is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// Each channel's largest value, or NaN if there is one. The gradient goes to the first such row.
    Max,
}

impl Reduction {
    fn trace_shape(self, [size, channels]: [usize; 2]) -> Vec<usize> {
        match self {
            Self::Sum => vec![0],
            Self::Mean => vec![size],
            Self::Max => vec![size, channels],
        }
    }
}

/// The result of a reduction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reduced<Values, Trace> {
    /// `[size, C]`.
    pub values: Values,
    /// What the gradient needs. For a mean, `[size]`: each target's count. For a maximum,
    /// `[size, C]`: the row that each value came from, or −1. For a sum it is empty.
    pub trace: Trace,
}

/// The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of −1 gives zeros.
///
/// ```
/// use polykern::ndarray::array;
///
/// let rows = polykern::gather(&array![[1.0_f32, 2.0], [3.0, 4.0]], &array![1, -1])?;
/// assert_eq!(rows, array![[3.0, 4.0], [0.0, 0.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn gather<T: Feature, I: Index, D: Dimension, E: Dimension>(
    features: &ArrayRef<T, D>,
    indices: &ArrayRef<I, E>,
) -> Result<ArrayD<T>> {
    let [size, channels] = checks::matrix("features", features.shape())?;
    let shape = checks::with_channels(indices.shape(), channels);
    let result = [indices.len(), channels, size_of::<T>()];
    afford(format_args!("rows of shape {shape:?}"), &[&[copied(features)], &[copied(indices)], &result])?;
    let (features, table, mut out) = (flat(features)?, flat(indices)?, reserve::<T>(&shape)?);
    let width = channels * size_of::<T>();
    // SAFETY: `out` has room for a row for each index, all of which get written, and any bytes are a `T`.
    unsafe {
        let bytes = std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), table.len() * width);
        if !cpu::gather(bytemuck::cast_slice(&features), width, &table, bytes)? {
            checks::in_range(&table, indices.shape(), size)?;
        }
        out.set_len(table.len() * channels);
    }
    shaped(&shape, out)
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
pub fn scatter_add<T: Feature, I: Index, D: Dimension, E: Dimension>(
    rows: &ArrayRef<T, D>,
    indices: &ArrayRef<I, E>,
    size: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let shape = [size, checks::row_for_each_index(rows.shape(), indices.shape())?];
    let mut out = shaped(&shape, zeros(&shape)?)?;
    scatter_add_into(&mut out, rows, indices, options)?;
    Ok(out)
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
pub fn scatter_add_into<T: Feature, I: Index, O: Dimension, D: Dimension, E: Dimension>(
    out: &mut ArrayRef<T, O>,
    rows: &ArrayRef<T, D>,
    indices: &ArrayRef<I, E>,
    options: &Options,
) -> Result<()> {
    let [size, channels] = checks::destination(out.shape(), rows.shape(), indices.shape())?;
    let (rows, table) = (flat(rows)?, flat(indices)?);
    checks::in_range(&table, indices.shape(), size)?;
    in_c_order(out, |out| cpu::scatter_add(Level::new(), out, &rows, channels, &table, options.unique))
}

/// Groups `indices` into `size` rows by the row that they name, for [`scatter_reduce`] and
/// [`scatter_add_inverted`].
///
/// ```
/// let inverted = polykern::invert_indices(&polykern::ndarray::array![[2, 0], [-1, 2]], 3)?;
/// assert_eq!((inverted.shape(), inverted.size()), (&[2, 2][..], 3));
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn invert_indices<I: Index, E: Dimension>(
    indices: &ArrayRef<I, E>,
    size: usize,
) -> Result<InvertedIndex<ArrayD<u32>>> {
    checks::table_lengths(indices.len(), size)?;
    // The keys, and two lists of keys with positions to sort between.
    let scratch = [indices.len(), 5 * size_of::<u32>()];
    afford(format_args!("inverting {} indices", indices.len()), &[&[copied(indices)], &scratch])?;
    let table = flat(indices)?;
    checks::in_range(&table, indices.shape(), size)?;
    Ok(cpu::invert(&table, size)?.into_inverted(indices.shape(), size))
}

/// [`scatter_add_into`] with indices that are already inverted.
///
/// ```
/// use polykern::ndarray::array;
///
/// let (inverted, mut out) = (polykern::invert_indices(&array![0, 0], 1)?, array![[1.0_f32]]);
/// polykern::scatter_add_inverted(&mut out, &array![[2.0], [4.0]], &inverted.view())?;
/// assert_eq!(out, array![[7.0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_add_inverted<T: Feature, O: Dimension, D: Dimension>(
    out: &mut ArrayRef<T, O>,
    rows: &ArrayRef<T, D>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
) -> Result<()> {
    let channels = inverted.check_destination(out.shape(), rows.shape())?;
    let (rows, runs) = (flat(rows)?, cpu::Runs::of(inverted)?);
    in_c_order(out, |out| cpu::reduce(Level::new(), out, &mut [], &rows, channels, runs, Reduction::Sum))
}

/// The sum, mean or maximum of the `rows` that name each target.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction;
///
/// let inverted = polykern::invert_indices(&array![1, 1], 2)?;
/// let means = polykern::scatter_reduce(&array![[1.0_f32], [4.0]], &inverted.view(), Reduction::Mean)?;
/// assert_eq!(means.values, array![[0.0], [2.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_reduce<T: Feature, D: Dimension>(
    rows: &ArrayRef<T, D>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let shape = [inverted.size, checks::row_for_each_index(rows.shape(), &inverted.shape)?];
    let (runs, trace_shape) = (cpu::Runs::of(inverted)?, reduction.trace_shape(shape));
    let (values, trace) = ([shape[0], shape[1], size_of::<T>()], [&trace_shape[..], &[size_of::<i32>()]].concat());
    afford(format_args!("a reduction to shape {shape:?}"), &[&[copied(rows)], &values, &trace])?;
    let (mut values, mut trace) = (zeros(&shape)?, zeros(&trace_shape)?);
    cpu::reduce(Level::new(), &mut values, &mut trace, &flat(rows)?, shape[1], runs, reduction)?;
    Ok(Reduced { values: shaped(&shape, values)?, trace: shaped(&trace_shape, trace)? })
}

/// The gradient for the rows of [`scatter_reduce`], from the `gradient` of its values and its `trace`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction::Max;
///
/// let indices = array![0, 0];
/// let inverted = polykern::invert_indices(&indices, 1)?;
/// let maxima = polykern::scatter_reduce(&array![[1.0_f32], [4.0]], &inverted.view(), Max)?;
/// let gradient = polykern::scatter_reduce_backward(&array![[3.0_f32]], &indices, &maxima.trace, Max)?;
/// assert_eq!(gradient, array![[0.0], [3.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn scatter_reduce_backward<T: Feature, I: Index, D: Dimension, E: Dimension, F: Dimension>(
    gradient: &ArrayRef<T, D>,
    indices: &ArrayRef<I, E>,
    trace: &ArrayRef<i32, F>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    let [_, channels] = checks::traced(gradient.shape(), trace.shape(), reduction)?;
    let mut out = gather(gradient, indices)?;
    let (indices, trace) = (flat(indices)?, flat(trace)?);
    in_c_order(&mut out, |out| cpu::apportion(out, channels, &indices, &trace, reduction))?;
    Ok(out)
}

/// Changes an array of any layout as a slice.
fn in_c_order<T: Feature, D: Dimension>(
    array: &mut ArrayRef<T, D>,
    change: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    if let Some(values) = array.as_slice_mut() {
        return change(values);
    }
    let mut values = flat(array)?.into_owned();
    change(&mut values)?;
    array.iter_mut().zip(values).for_each(|(to, from)| *to = from);
    Ok(())
}
