//! Average pooling.

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};
use num_traits::Zero;

use super::{Pooling, ROWS_PER_TASK, checked_pass, named, pool_backward_on, pool_on};
use crate::base::batch::flat;
use crate::base::cpu::{dispatch, for_each, shaped, zeros};
use crate::rows::Reduced;
use crate::rows::cpu::{lanes, nanoseconds};
use crate::sparse::Rulebook;
use crate::{Feature, Real, Result};

/// The mean of the active inputs in each output's window, or zero if there are none. The result's `trace` holds their
/// number.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, average_pool, rulebook};
///
/// let rules = rulebook(&array![[0, 0], [0, 1], [0, 3]], &[4], &RulebookOptions::new(&[2]).stride(&[2]))?;
/// let pooled = average_pool(&array![[1.0_f32], [2.0], [-3.0]], &rules)?;
/// assert_eq!(pooled.values, array![[1.5], [-3.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn average_pool<T: Feature>(
    features: &ArrayRef<T, impl Dimension>,
    rules: &Rulebook,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    pool_on(Pooling::Average, features, &rules.neighbors(), rules.readers().nrows())
}

/// The gradient for the features of [`average_pool`], from the `gradient` of its values and its `trace`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, average_pool, average_pool_backward, rulebook};
///
/// let rules = rulebook(&array![[0, 0], [0, 1]], &[2], &RulebookOptions::new(&[2]))?;
/// let pooled = average_pool(&array![[1.0_f32], [2.0]], &rules)?;
/// let gradient = average_pool_backward(&array![[5.0_f32]], &pooled.trace, &rules)?;
/// assert_eq!(gradient, array![[2.5], [2.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn average_pool_backward<T: Feature>(
    gradient: &ArrayRef<T, impl Dimension>,
    trace: &ArrayRef<i32, impl Dimension>,
    rules: &Rulebook,
) -> Result<ArrayD<T>> {
    pool_backward_on(Pooling::Average, gradient, trace, &rules.readers(), rules.neighbors().nrows())
}

/// Sums the rows that each line of the table names. With `divisors`, each row is divided by its own. Without, the sum is
/// divided by their number.
pub(super) fn average<T: Feature>(
    name: &str,
    rows: &ArrayViewD<T>,
    table: &ArrayViewD<i32>,
    sources: usize,
    divisors: Option<&ArrayViewD<i32>>,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let (shape @ [targets, channels], taps) = checked_pass(name, rows.shape(), table.shape(), sources)?;
    divisors.map_or(Ok(()), |divisors| Pooling::Average.check_trace(rows.shape(), divisors.shape()))?;
    let (rows, table, divisors) = (flat(rows)?, flat(table)?, divisors.map(|divisors| flat(divisors)).transpose()?);
    let (mut values, mut counts) = (zeros::<T>(&shape)?, zeros::<i32>(&[targets])?);
    let work = nanoseconds(table.len(), taps * size_of_val(&values[..]));
    let outputs = values.chunks_mut(ROWS_PER_TASK * channels.max(1)).zip(counts.chunks_mut(ROWS_PER_TASK));
    let as_divisor = |count: i32| T::Sum::of(count.max(1).into());
    for_each(outputs.zip(table.chunks(ROWS_PER_TASK * taps)), work, |((values, counts), table)| {
        let mut sums: Vec<T::Sum> = zeros(&[channels])?;
        let lines = values.chunks_exact_mut(channels).zip(counts).zip(table.chunks_exact(taps));
        dispatch!(Level::new(), simd => for ((out, count), line) in lines {
            sums.fill(T::Sum::zero());
            for source in named(line, sources).map(|source| source as usize) {
                let row = &rows[source * channels..][..channels];
                match divisors.as_ref().map(|divisors| as_divisor(divisors[source])) {
                    Some(divisor) => lanes::fold(simd, &mut sums, row, |sum, value| sum + value / divisor),
                    None => lanes::fold(simd, &mut sums, row, |sum, value| sum + value),
                }
                *count += 1;
            }
            if divisors.is_none() {
                let divisor = as_divisor(*count);
                sums.iter_mut().for_each(|sum| *sum /= divisor);
            }
            lanes::store(simd, out, &sums);
        });
        Ok(())
    })?;
    Ok(Reduced { values: shaped(&shape, values)?, trace: shaped(&[targets], counts)? })
}
