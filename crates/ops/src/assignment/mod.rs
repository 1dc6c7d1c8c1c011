//! The linear assignment problem, solved exactly.
//!
//! Each row of the shorter side gets a column. Columns have prices, and a row only ever holds a column whose cost less
//! its price is that row's least, which makes the finished assignment optimal. There are three steps:
//!
//! 1. A square matrix starts its prices at the column minima, after the row minima have been taken off.
//! 2. In rounds, all free rows bid at once for their best columns. If many rows are still free, an auction with a
//!    falling minimum bid estimates the prices, and the rounds start again from those.
//! 3. Each row that is still free gets a column along a shortest augmenting path. After an auction with spare
//!    columns, the same search settles which of them are left out.
//!
//! A CPU and a GPU take the same steps in float64, so they give the same assignment even where several are optimal.

mod cpu;
pub(crate) mod cuda;
#[cfg(test)]
mod reference;
mod request;
mod schedule;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, Dimension};
pub use request::Options;

use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Real, Result};

/// The one-to-one assignment of rows to columns with the least total `cost`: each row's column, or −1 for a row that is
/// left over. `[R, C]` gives `[R]`, and `[B, R, C]` gives `[B, R]`.
///
/// Every row or every column is assigned, whichever are fewer. A cost of +∞, or of −∞ when maximising, forbids a pair.
/// An item that has no such assignment is an error, and so is a NaN.
///
/// ```
/// use polykern::ndarray::array;
///
/// let cost = array![[8.0, 4.0], [5.0, 2.0], [9.0, 9.0]];
/// assert_eq!(polykern::assign(&cost, &Default::default())?, array![1, 0, -1].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn assign<T: Real>(cost: &ArrayRef<T, impl Dimension>, options: &Options) -> Result<ArrayD<i64>> {
    compiled!(cpu::assign::<T: Real>(Level::new(), &dynamic(cost), options))
}
