//! Earth mover's distance between point clouds: a one-to-one matching, with a proof of how good it is.

mod cpu;
pub(crate) mod cuda;
pub(crate) mod gradient;
pub(crate) mod host;
mod matrix;
#[doc(hidden)]
pub mod reference;
mod results;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};

use derive_setters::Setters;
use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use crate::base::batch::dynamic;
use crate::base::batch::{Batch, Names};
use crate::base::compiled::compiled;
use crate::base::cpu::interruptible;
use crate::base::error::ensure;
use crate::{Ints, Real, Result, Sizes};
pub use gradient::{Gradients, emd_backward};
pub(crate) use results::proven_result;
pub use results::{DeviceMatching, HostMatching, Matching};

/// The most points in a cloud. A GPU bid holds its row in 20 bits.
const MAX_POINTS: usize = 1_000_000;
/// The work limit, in bids for each point. Most pairs take 20 to 100, and exact answers amid ties under 1,000. On a
/// GPU, most losing bids count as a quarter of a bid.
const EFFORT: u32 = 16_384;

const X: Names = Names { array: "x", lengths: "x_lengths", offsets: "offsets" };
const Y: Names = Names { array: "y", lengths: "y_lengths", offsets: "offsets" };
const A: Names = Names { array: "a", lengths: "a_lengths", offsets: "offsets" };
const B: Names = Names { array: "b", lengths: "b_lengths", offsets: "offsets" };

/// The options of [`emd`], [`emd_backward`] and [`emd_matrix`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The share by which the cost may exceed its lower bound: 0.05 by default, and 0 for an optimal matching.
    pub tolerance: f64,
    /// Whether to minimise and report squared distances.
    pub squared: bool,
    /// The used rows of each of the first array's clouds.
    #[setters(into)]
    pub x_lengths: Option<Ints<'a>>,
    /// The used rows of each of the second array's clouds.
    #[setters(into)]
    pub y_lengths: Option<Ints<'a>>,
    /// A flag that another thread may set, to end a CPU call soon with [`Error::Interrupted`](crate::Error).
    pub cancel: Option<&'a AtomicBool>,
    #[setters(skip)]
    effort: u32,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { tolerance: 0.05, squared: false, x_lengths: None, y_lengths: None, cancel: None, effort: EFFORT }
    }
}

impl<'a> Options<'a> {
    fn lengths(&self) -> [Option<Ints<'a>>; 2] {
        [self.x_lengths, self.y_lengths]
    }

    /// Runs `work` so that the `cancel` flag stops it.
    pub(crate) fn cancellable<R>(&self, work: impl FnOnce() -> R) -> R {
        match self.cancel {
            Some(flag) => interruptible(&|| flag.load(Ordering::Relaxed), work),
            None => work(),
        }
    }

    /// Whether prices may need `f64`. One price can grow to the cost of a whole matching, and must still resolve the
    /// tolerance.
    fn needs_f64<T: Real>(&self, points: usize) -> bool {
        size_of::<T>() == 8 || self.tolerance < 4.0 * points as f64 * f64::from(f32::EPSILON)
    }

    /// Whether to start with `f32` prices. A large cloud's prices rarely grow that far, so it turns to `f64` only once
    /// they have.
    fn tries_f32<T: Real>(&self, points: usize) -> bool {
        !self.needs_f64::<T>(points.min(1 << 14))
    }
}

/// Two checked batches, and which of their clouds are compared.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pairs<'a> {
    pub x: Batch<'a>,
    pub y: Batch<'a>,
    /// Whether every cloud of `x` is paired with every cloud of `y`, rather than item by item.
    crossed: bool,
}

impl<'a> Pairs<'a> {
    pub fn new(x_shape: &[usize], y_shape: &[usize], options: &Options<'a>, crossed: bool) -> Result<Self> {
        let tolerance = options.tolerance;
        ensure!((0.0..f64::INFINITY).contains(&tolerance), "tolerance is {tolerance}; give a finite number from 0 up");
        let names = if crossed { [A, B] } else { [X, Y] };
        let [x_sizes, y_sizes] = options.lengths().map(|lengths| lengths.map_or(Sizes::Full, Sizes::Lengths));
        let (x, y) = (Batch::new(names[0], x_shape, x_sizes)?, Batch::new(names[1], y_shape, y_sizes)?);
        let shapes =
            || format!("{} has shape {x_shape:?} and {} has shape {y_shape:?}", names[0].array, names[1].array);
        ensure!(x.width == y.width && x.width > 0, "{}; give both the same last axis, of 1 or more", shapes());
        ensure!(
            x.max_rows.max(y.max_rows) <= MAX_POINTS,
            "{}; sample the clouds down to {MAX_POINTS} points",
            shapes()
        );
        if crossed {
            ensure!(x.batched && y.batched, "{}; give two sets of clouds, [A, n, D] and [B, m, D]", shapes());
            ensure!(x.items * y.items <= i32::MAX as usize, "{}; ask for at most 2^31 pairs at a time", shapes());
        } else {
            ensure!((x.batched, x.items) == (y.batched, y.items), "{}; give both the same batch axis", shapes());
        }
        Ok(Self { x, y, crossed })
    }

    pub fn count(&self) -> usize {
        if self.crossed { self.x.items * self.y.items } else { self.x.items }
    }

    /// The shape of a result with one value for each pair.
    pub fn shape(&self) -> Vec<usize> {
        if self.crossed { vec![self.x.items, self.y.items] } else { self.x.shape(&[]) }
    }

    pub fn longest(&self) -> usize {
        self.x.longest().max(self.y.longest())
    }
}

/// Matches `x`, `[n, D]` or `[B, n, D]`, with `y`, `[m, D]` or `[B, m, D]`, so that every point of the
/// smaller cloud has a partner of its own.
///
/// Up to rounding, `lower_bound ≤ optimum ≤ cost ≤ (1 + tolerance) · lower_bound`.
///
/// ```
/// use polykern::emd::Options;
/// use polykern::ndarray::array;
///
/// let matching = polykern::emd(&array![[0.0], [100.0]], &array![[110.0], [10.0]], &Options::default())?;
/// assert_eq!(matching.assignment, array![1, 0].into_dyn());
/// assert_eq!(matching.cost[[]], 10.0);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn emd<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    options: &Options,
) -> Result<HostMatching<T>> {
    compiled!(emd_core::<T: Real>(&dynamic(x), &dynamic(y), options))
}

fn emd_core<T: Real>(x: &ArrayViewD<T>, y: &ArrayViewD<T>, options: &Options) -> Result<HostMatching<T>> {
    let clouds = host::Clouds::new(x, y, options, false)?;
    options.cancellable(|| clouds.matching(|pair| cpu::solve(Level::new(), pair, options)))
}

/// The cost of [`emd`] between each cloud of `a`, `[A, n, D]`, and each of `b`, `[B, m, D]`: `[A, B]`.
///
/// ```
/// use polykern::emd::Options;
/// use polykern::ndarray::array;
///
/// let (a, b) = (array![[[0.0]], [[1.0]]], array![[[0.0]], [[5.0]]]);
/// let costs = polykern::emd_matrix(&a, &b, &Options::default())?;
/// assert_eq!(costs, array![[0.0, 5.0], [1.0, 4.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn emd_matrix<T: Real>(
    a: &ArrayRef<T, impl Dimension>,
    b: &ArrayRef<T, impl Dimension>,
    options: &Options,
) -> Result<ArrayD<T>> {
    compiled!(emd_matrix_core::<T: Real>(&dynamic(a), &dynamic(b), options))
}

fn emd_matrix_core<T: Real>(a: &ArrayViewD<T>, b: &ArrayViewD<T>, options: &Options) -> Result<ArrayD<T>> {
    let clouds = host::Clouds::new(a, b, options, true)?;
    options.cancellable(|| clouds.costs(|pair| cpu::solve(Level::new(), pair, options)))
}
