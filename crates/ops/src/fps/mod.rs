//! Farthest point sampling: the options and result of [`fps`](crate::fps()).

mod cpu;
pub(crate) mod cuda;
mod picked;
#[doc(hidden)]
pub mod reference;
mod request;
mod results;
#[cfg(test)]
mod tests;

use derive_setters::Setters;
use ndarray::{ArrayD, ArrayRef, Dimension};

pub use self::results::Samples;
use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Ints, Real, Result, Sizes};

/// How many samples each cloud gives. A `usize` converts to [`Count::Fixed`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Count<'a> {
    /// The same number from every cloud.
    Fixed(usize),
    /// One number for each cloud.
    PerCloud(&'a [i64]),
    /// A share of each cloud's points, rounded up. A share of `k / n` gives exactly `k`.
    Ratio(f64),
    /// One such share for each cloud.
    Ratios(&'a [f64]),
}

impl From<usize> for Count<'_> {
    fn from(count: usize) -> Self {
        Self::Fixed(count)
    }
}

/// Each cloud's first sample, counted within that cloud.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Start<'a> {
    /// The same index in every cloud.
    Index(i64),
    /// One index for each cloud.
    PerCloud(Ints<'a>),
    /// Drawn from this seed, alike on CPU and GPU.
    Random(u64),
}

impl Default for Start<'_> {
    fn default() -> Self {
        Self::Index(0)
    }
}

/// The options of [`fps`](crate::fps()).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The rows of each cloud, in a padded or packed batch.
    pub sizes: Sizes<'a>,
    /// The first sample of a cloud that has no `picked` rows. The default is its first point.
    pub start: Start<'a>,
    /// Rows to continue from, which come first in the result and count towards its size. They have the form of
    /// [`Samples::indices`], in C order: as many entries for each cloud, ending in any number of −1, or for a packed
    /// batch rows of `points`, one cloud's after another.
    #[setters(strip_option, into)]
    pub picked: Option<Ints<'a>>,
    /// Whether to return [`Samples::radii`].
    pub radii: bool,
}

/// Picks points one after another, each as far as possible from those before it.
///
/// `points` is `[N, D]` or `[B, N, D]`, for any `D` from 1. The result is exactly that of the textbook loop: take the
/// unpicked point with the largest squared distance to the picked ones, and the lowest index on a tie. A squared
/// distance is the sum of (a − b)² over the axes in order, with no fused multiply-add.
///
/// A cloud with fewer points than `count` is an error, unless it is empty or the batch has [`Sizes::Lengths`].
///
/// ```
/// use polykern::fps::Options;
/// use polykern::ndarray::array;
///
/// let points = array![[0.0_f32, 0.0], [1.0, 0.0], [8.0, 6.0], [3.0, 4.0]];
/// let samples = polykern::fps(&points, 3, &Options::default().radii(true))?;
/// assert_eq!(samples.indices, array![0, 2, 3].into_dyn());
/// assert_eq!(samples.radii, Some(array![f32::INFINITY, 10.0, 5.0].into_dyn()));
///
/// let continued = polykern::fps(&points, 3, &Options::default().picked(&[1, 2]))?;
/// assert_eq!(continued.indices, array![1, 2, 3].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn fps<'a, T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    count: impl Into<Count<'a>>,
    options: &Options,
) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
    compiled!(cpu::fps::<T: Real>(&dynamic(points), count.into(), options))
}
