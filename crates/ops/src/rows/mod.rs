//! Gathering rows by index.

pub(crate) mod cuda;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayRef, Dimension};

use crate::batch::flat;
use crate::error::ensure;
use crate::{Error, Feature, Index, Result, cpu};

/// The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of −1 gives zeros.
pub fn gather<T: Feature, I: Index, D: Dimension, E: Dimension>(
    features: &ArrayRef<T, D>,
    indices: &ArrayRef<I, E>,
) -> Result<ArrayD<T>> {
    let shape = gathered_shape(features.shape(), indices.shape())?;
    let (rows, channels) = (features.shape()[0], features.shape()[1]);
    let (features, indices) = (flat(features)?, flat(indices)?);
    check_indices(&indices, rows)?;
    let mut out = cpu::zeros(&shape)?;
    let work = out.len();
    cpu::for_each(out.chunks_mut(channels.max(1) * 1024).zip(indices.chunks(1024)), work, |(out, indices)| {
        for (row, &index) in out.chunks_mut(channels).zip(indices) {
            if let Ok(index) = usize::try_from(index.into()) {
                row.copy_from_slice(&features[index * channels..][..channels]);
            }
        }
        Ok(())
    })?;
    cpu::shaped(&shape, out)
}

fn gathered_shape(features: &[usize], indices: &[usize]) -> Result<Vec<usize>> {
    ensure!(features.len() == 2, "features has shape {features:?}; give [N, C]");
    Ok([indices, &features[1..]].concat())
}

fn check_indices<I: Index>(indices: &[I], rows: usize) -> Result<()> {
    match indices.iter().position(|&index| !(-1..rows as i64).contains(&index.into())) {
        None => Ok(()),
        Some(at) => {
            Err(Error::Index(format!("indices holds {:?} at {at}; it must be -1 or below {rows}", indices[at])))
        }
    }
}
