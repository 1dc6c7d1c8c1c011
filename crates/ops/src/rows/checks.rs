//! The checks that CPU and GPU calls share.

use super::Reduction;
use crate::base::error::ensure;
use crate::{Error, Index, Result};

/// The most indices and rows of an inverted index.
const MAX_COUNT: usize = i32::MAX as usize;

/// The rows and channels of an `[N, C]` array.
pub(crate) fn matrix(name: &str, shape: &[usize]) -> Result<[usize; 2]> {
    shape.try_into().map_err(|_| Error::Value(format!("{name} has shape {shape:?}; give [N, C]")))
}

/// The rows that indices name: `size` rows, for each item of a batch if there is one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Targets {
    pub items: Option<usize>,
    pub size: usize,
    pub channels: usize,
    /// If not, a row is a single value.
    pub has_channel_axis: bool,
}

impl Targets {
    /// The targets in an array: `[N]`, `[N, C]` or `[B, N, C]`.
    pub fn of_array(name: &str, shape: &[usize], indices: &[usize]) -> Result<Self> {
        match *shape {
            [size] => Ok(Self { items: None, size, channels: 1, has_channel_axis: false }),
            [size, channels] => Ok(Self { items: None, size, channels, has_channel_axis: true }),
            [items, size, channels] => {
                ensure!(
                    indices.first() == Some(&items),
                    "{name} has shape {shape:?} and indices {indices:?}; give indices the same batch axis first"
                );
                Ok(Self { items: Some(items), size, channels, has_channel_axis: true })
            }
            _ => Err(Error::Value(format!("{name} has shape {shape:?}; give [N], [N, C] or [B, N, C]"))),
        }
    }

    /// The targets in a scatter's new result.
    pub fn of_result(rows: &[usize], indices: &[usize], size: usize, batched: bool) -> Result<Self> {
        ensure!(!batched || !indices.is_empty(), "batched is set, but indices has no axes; give [B, ...]");
        match rows.strip_prefix(indices) {
            Some([]) if !batched => Self::of_array("rows", &[size], indices),
            Some(&[channels]) => {
                Ok(Self { items: batched.then(|| indices[0]), size, channels, has_channel_axis: true })
            }
            _ => Err(Error::Value(format!(
                "rows has shape {rows:?} and indices {indices:?}; rows must have the axes of indices, then the channels"
            ))),
        }
    }

    /// The targets in a scatter's `out`.
    pub fn of_destination(out: &[usize], rows: &[usize], indices: &[usize], batched: bool) -> Result<Self> {
        let size = out.get(usize::from(batched)).copied().unwrap_or(0);
        let targets = Self::of_result(rows, indices, size, batched)?;
        let wanted = targets.shape();
        ensure!(out == wanted, "out has shape {out:?}; give one such as {wanted:?}, with the channels of rows");
        Ok(targets)
    }

    /// The targets in a reduction's gradient.
    pub fn of_gradient(gradient: &[usize], trace: &[usize], reduction: Reduction) -> Result<Self> {
        ensure!(matches!(gradient.len(), 1 | 2), "gradient has shape {gradient:?}; give [N] or [N, C]");
        check_trace(gradient, trace, reduction)?;
        Self::of_array("gradient", gradient, &[])
    }

    pub fn shape(&self) -> Vec<usize> {
        self.items.into_iter().chain([self.size]).chain(self.channel_axis()).collect()
    }

    /// The shape of a row for each index.
    pub fn gathered_shape(&self, indices: &[usize]) -> Vec<usize> {
        indices.iter().copied().chain(self.channel_axis()).collect()
    }

    fn channel_axis(&self) -> Option<usize> {
        self.has_channel_axis.then_some(self.channels)
    }

    /// The rows of all items.
    pub fn rows(&self) -> usize {
        self.size.saturating_mul(self.items.unwrap_or(1))
    }

    /// How many of `count` indices belong to each item.
    pub fn per_item(&self, count: usize) -> usize {
        count.checked_div(self.items.unwrap_or(1)).unwrap_or(0)
    }
}

/// The shape of an interpolation, in which each row of the result is a weighted sum of `terms` targets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mixing {
    pub(super) targets: Targets,
    pub(super) terms: usize,
}

impl Mixing {
    pub(super) fn of_features(features: &[usize], indices: &[usize]) -> Result<Self> {
        let targets = Targets::of_array("features", features, indices)?;
        Ok(Self { terms: Self::split(indices, targets.items.is_some())?.1, targets })
    }

    pub(super) fn of_gradient(gradient: &[usize], indices: &[usize], size: usize, batched: bool) -> Result<Self> {
        let (leading, terms) = Self::split(indices, batched)?;
        let unlike = |_| {
            Error::Value(format!("gradient has shape {gradient:?}; give it the axes {leading:?}, then the channels"))
        };
        Ok(Self { targets: Targets::of_result(gradient, leading, size, batched).map_err(unlike)?, terms })
    }

    pub(super) fn result_shape(&self, indices: &[usize]) -> Vec<usize> {
        self.targets.gathered_shape(&indices[..indices.len() - 1])
    }

    pub(super) fn check_gradient(&self, gradient: &[usize], indices: &[usize]) -> Result<()> {
        let wanted = self.result_shape(indices);
        ensure!(gradient == wanted, "gradient has shape {gradient:?}; give {wanted:?}, that of the result");
        Ok(())
    }

    /// The leading axes of the indices, and their last.
    fn split(indices: &[usize], batched: bool) -> Result<(&[usize], usize)> {
        let least = if batched { "[B, ..., K]" } else { "[..., K]" };
        ensure!(indices.len() > usize::from(batched), "indices has shape {indices:?}; give {least}");
        Ok((&indices[..indices.len() - 1], indices[indices.len() - 1]))
    }
}

pub(super) fn weight_for_each_index(weights: &[usize], indices: &[usize]) -> Result<()> {
    ensure!(weights == indices, "weights has shape {weights:?}; give {indices:?}, that of indices");
    Ok(())
}

pub(super) fn row_for_each_segment(gradient: &[usize], size: usize) -> Result<()> {
    ensure!(gradient.first() == Some(&size), "gradient has shape {gradient:?}; give a row for each of {size} segments");
    Ok(())
}

fn check_trace(gradient: &[usize], trace: &[usize], reduction: Reduction) -> Result<()> {
    let wanted = reduction.trace_shape(gradient);
    ensure!(trace == wanted, "trace has shape {trace:?}, not {wanted:?}; pass the one from the forward call");
    Ok(())
}

/// The rows and channels of a reduction's gradient.
pub(crate) fn gradient_shape(gradient: &[usize], trace: &[usize], reduction: Reduction) -> Result<[usize; 2]> {
    let shape = matrix("gradient", gradient)?;
    check_trace(gradient, trace, reduction).map(|()| shape)
}

/// The lengths of an inverted index's tables.
pub(crate) fn table_lengths(count: usize, size: usize) -> Result<[usize; 3]> {
    ensure!(
        count.max(size) <= MAX_COUNT,
        "there are {count} indices into {size} rows; split the call so that neither is above {MAX_COUNT}"
    );
    Ok([count, count, count.min(size) + 1])
}

pub(super) fn in_range<I: Index>(indices: &[I], shape: &[usize], size: usize) -> Result<()> {
    // Negative for a bad index. Unlike a comparison with an early exit, this is vectorised on any processor.
    let limit = i64::try_from(size).unwrap_or(i64::MAX);
    let verdict = |&index: &I| index.into().wrapping_add(1) | limit.wrapping_sub(index.into()).wrapping_sub(1);
    if indices.iter().fold(0, |all, index| all | verdict(index)) >= 0 {
        return Ok(());
    }
    let flat = indices.iter().position(|index| verdict(index) < 0).unwrap_or(0);
    let place: Vec<usize> =
        (0..shape.len()).map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect();
    Err(Error::Index(format!(
        "indices{place:?} is {:?}; it must be below the {size} rows and not negative, or -1 for none",
        indices[flat]
    )))
}
