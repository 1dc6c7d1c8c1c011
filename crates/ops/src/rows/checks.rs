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

pub(super) fn with_channels(indices: &[usize], channels: usize) -> Vec<usize> {
    [indices, &[channels]].concat()
}

/// The channels of `rows`.
pub(super) fn row_for_each_index(rows: &[usize], indices: &[usize]) -> Result<usize> {
    match rows.split_last() {
        Some((&channels, leading)) if leading == indices => Ok(channels),
        _ => Err(Error::Value(format!(
            "rows has shape {rows:?} and indices {indices:?}; rows must have the axes of indices, then the channels"
        ))),
    }
}

/// The rows that indices name: `size` rows of `channels` values, for each item of a batch if there is one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Targets {
    pub items: Option<usize>,
    pub size: usize,
    pub channels: usize,
}

impl Targets {
    /// The targets in an array, `[N, C]` or `[B, N, C]`.
    pub fn of_array(name: &str, shape: &[usize], indices: &[usize]) -> Result<Self> {
        match *shape {
            [size, channels] => Ok(Self { items: None, size, channels }),
            [items, size, channels] => {
                ensure!(
                    indices.first() == Some(&items),
                    "{name} has shape {shape:?} and indices {indices:?}; give indices the same batch axis first"
                );
                Ok(Self { items: Some(items), size, channels })
            }
            _ => Err(Error::Value(format!("{name} has shape {shape:?}; give [N, C] or [B, N, C]"))),
        }
    }

    /// The targets in a scatter's new result.
    pub fn of_result(rows: &[usize], indices: &[usize], size: usize, batched: bool) -> Result<Self> {
        ensure!(!batched || !indices.is_empty(), "batched is set, but indices has no axes; give [B, ...]");
        Ok(Self { items: batched.then(|| indices[0]), size, channels: row_for_each_index(rows, indices)? })
    }

    /// The targets in a scatter's `out`.
    pub fn of_destination(out: &[usize], rows: &[usize], indices: &[usize], batched: bool) -> Result<Self> {
        ensure!(out.len() == 2 + usize::from(batched), "out has shape {out:?}; give [N, C], or [B, N, C] with batched");
        let (targets, channels) = (Self::of_array("out", out, indices)?, row_for_each_index(rows, indices)?);
        ensure!(targets.channels == channels, "out has shape {out:?}; give it the {channels} channels of rows");
        Ok(targets)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.items.into_iter().chain([self.size, self.channels]).collect()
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

/// The rows and channels of a reduction's gradient.
pub(crate) fn gradient_shape(gradient: &[usize], trace: &[usize], reduction: Reduction) -> Result<[usize; 2]> {
    let shape = matrix("gradient", gradient)?;
    let wanted = reduction.trace_shape(shape);
    ensure!(trace == wanted, "trace has shape {trace:?}, not {wanted:?}; pass the one from the forward call");
    Ok(shape)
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
