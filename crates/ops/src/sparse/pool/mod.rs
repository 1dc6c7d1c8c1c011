//! Pooling over a rulebook. The gradient is a gather over each input's readers, so it needs no atomics.

mod average;
pub(super) mod cuda;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};
use num_traits::Zero;

use self::average::average;
pub use self::average::{average_pool, average_pool_backward};
use super::Rulebook;
use crate::base::batch::{dynamic, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::dispatch;
use crate::base::cpu::{for_each, shaped, zeros};
use crate::base::error::ensure;
use crate::rows::cpu::{lanes, nanoseconds};
use crate::rows::{Reduced, checks};
use crate::{Feature, Result};

const ROWS_PER_TASK: usize = 2048;

/// How the inputs in a window are combined.
#[derive(Clone, Copy, Debug)]
pub enum Pooling {
    /// As by [`max_pool`].
    Max,
    /// As by [`average_pool`].
    Average,
}

impl Pooling {
    /// `gradient` is the shape of a matrix.
    fn check_trace(self, gradient: &[usize], trace: &[usize]) -> Result<()> {
        let outputs = gradient[0];
        match self {
            Self::Max => _ = checks::gradient_shape(gradient, trace, crate::rows::Reduction::Max)?,
            Self::Average => ensure!(
                trace == [outputs],
                "trace has shape {trace:?}; give [{outputs}], the trace of average_pool's result"
            ),
        }
        Ok(())
    }
}

/// Each channel's maximum over the active inputs in each output's window.
///
/// It is NaN if any of them is. The result's `trace` holds the first input, in the kernel's order, with that value.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, max_pool, rulebook};
///
/// let rules = rulebook(&array![[0, 0], [0, 1], [0, 3]], &[4], &RulebookOptions::new(&[2]).stride(&[2]))?;
/// let pooled = max_pool(&array![[1.0_f32], [2.0], [-3.0]], &rules)?;
/// assert_eq!(pooled.values, array![[2.0], [-3.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn max_pool<T: Feature>(
    features: &ArrayRef<T, impl Dimension>,
    rules: &Rulebook,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    pool_on(Pooling::Max, features, &rules.neighbors(), rules.readers().nrows())
}

/// The gradient for the features of [`max_pool`], from the `gradient` of its values and its `trace`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, max_pool, max_pool_backward, rulebook};
///
/// let rules = rulebook(&array![[0, 0], [0, 1]], &[2], &RulebookOptions::new(&[2]))?;
/// let pooled = max_pool(&array![[1.0_f32], [2.0]], &rules)?;
/// let gradient = max_pool_backward(&array![[5.0_f32]], &pooled.trace, &rules)?;
/// assert_eq!(gradient, array![[0.0], [5.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn max_pool_backward<T: Feature>(
    gradient: &ArrayRef<T, impl Dimension>,
    trace: &ArrayRef<i32, impl Dimension>,
    rules: &Rulebook,
) -> Result<ArrayD<T>> {
    pool_backward_on(Pooling::Max, gradient, trace, &rules.readers(), rules.neighbors().nrows())
}

/// The shape of the result and the taps of a pass over `table`, which names the `sites` rows of an array.
fn checked_pass(name: &str, shape: &[usize], table: &[usize], sites: usize) -> Result<([usize; 2], usize)> {
    let ([rows, channels], [lines, taps]) =
        (checks::matrix(name, shape)?, checks::matrix("the rulebook's table", table)?);
    ensure!(rows == sites, "{name} has {rows} rows; give one for each of the rulebook's {sites} sites");
    ensure!(taps > 0, "the rulebook's table is empty; build it again");
    Ok(([lines, channels], taps))
}

/// The rows that a line of a table names.
#[inline(always)]
fn named(line: &[i32], sites: usize) -> impl Iterator<Item = u32> {
    line.iter().map(|&row| row as u32).filter(move |&row| (row as usize) < sites.min(i32::MAX as usize))
}

/// Pools over a rulebook's table of neighbours.
pub fn pool_on<T: Feature>(
    pooling: Pooling,
    features: &ArrayRef<T, impl Dimension>,
    neighbors: &ArrayRef<i32, impl Dimension>,
    inputs: usize,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let (features, neighbors) = (&dynamic(features), &dynamic(neighbors));
    match pooling {
        Pooling::Max => compiled!(max_pool_core::<T: Feature>(features, neighbors, inputs)),
        Pooling::Average => compiled!(average::<T: Feature>("features", features, neighbors, inputs, None)),
    }
}

/// The gradient of [`pool_on`], over the rulebook's table of readers.
pub fn pool_backward_on<T: Feature>(
    pooling: Pooling,
    gradient: &ArrayRef<T, impl Dimension>,
    trace: &ArrayRef<i32, impl Dimension>,
    readers: &ArrayRef<i32, impl Dimension>,
    outputs: usize,
) -> Result<ArrayD<T>> {
    let (gradient, trace, readers) = (&dynamic(gradient), &dynamic(trace), &dynamic(readers));
    Ok(match pooling {
        Pooling::Max => compiled!(max_pool_backward_core::<T: Feature>(gradient, trace, readers, outputs))?,
        Pooling::Average => {
            compiled!(average::<T: Feature>("gradient", gradient, readers, outputs, Some(trace)))?.values
        }
    })
}

fn max_pool_core<T: Feature>(
    features: &ArrayViewD<T>,
    neighbors: &ArrayViewD<i32>,
    inputs: usize,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let (shape, taps) = checked_pass("features", features.shape(), neighbors.shape(), inputs)?;
    let (features, table, channels) = (flat(features)?, flat(neighbors)?, shape[1].max(1));
    let (mut values, mut trace) = (zeros(&shape)?, zeros(&shape)?);
    let work = nanoseconds(table.len(), taps * size_of_val(&values[..]));
    let outputs = values.chunks_mut(ROWS_PER_TASK * channels).zip(trace.chunks_mut(ROWS_PER_TASK * channels));
    for_each(outputs.zip(table.chunks(ROWS_PER_TASK * taps)), work, |((values, trace), table)| {
        let mut buffer = zeros(&[channels])?;
        trace.fill(-1);
        let rows = values.chunks_exact_mut(channels).zip(trace.chunks_exact_mut(channels));
        dispatch!(Level::new(), simd => for ((out, winners), line) in rows.zip(table.chunks_exact(taps)) {
            lanes::maxima(simd, &features, named(line, inputs), &mut buffer, out, winners);
        });
        Ok(())
    })?;
    Ok(Reduced { values: shaped(&shape, values)?, trace: shaped(&shape, trace)? })
}

fn max_pool_backward_core<T: Feature>(
    gradient: &ArrayViewD<T>,
    trace: &ArrayViewD<i32>,
    readers: &ArrayViewD<i32>,
    outputs: usize,
) -> Result<ArrayD<T>> {
    let (shape, taps) = checked_pass("gradient", gradient.shape(), readers.shape(), outputs)?;
    Pooling::Max.check_trace(gradient.shape(), trace.shape())?;
    let (gradient, trace, table, channels) = (flat(gradient)?, flat(trace)?, flat(readers)?, shape[1].max(1));
    let mut result = zeros(&shape)?;
    let work = nanoseconds(table.len(), taps * size_of_val(&result[..]));
    for_each(result.chunks_mut(ROWS_PER_TASK * channels).enumerate(), work, |(task, rows)| {
        let mut sums: Vec<T::Sum> = zeros(&[channels])?;
        for (row, input) in rows.chunks_exact_mut(channels).zip(task * ROWS_PER_TASK..) {
            sums.fill(T::Sum::zero());
            for first in named(&table[input * taps..][..taps], outputs).map(|reader| reader as usize * channels) {
                for ((sum, value), &winner) in sums.iter_mut().zip(&gradient[first..]).zip(&trace[first..]) {
                    *sum += if winner == input as i32 { value.widen() } else { T::Sum::zero() };
                }
            }
            row.iter_mut().zip(&sums).for_each(|(value, &sum)| *value = T::narrow(sum));
        }
        Ok(())
    })?;
    shaped(&shape, result)
}
