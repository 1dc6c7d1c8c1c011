//! Earth mover's distance between weighted clouds of any sizes: a sparse plan, with a proof of how good it is.
//!
//! Both devices run one algorithm, from coarse to fine. A *level* replaces runs of nearby points by *nodes* at their
//! centres of mass, and starts from the plan and prices of the level before. Masses are integers, so every plan meets
//! them exactly. A level repeats two steps until the gap between its plan's cost and its bound is small enough:
//!
//! 1. A *scan* from each side gives each node the lowest price at which no pair has a negative *slack*, which is its
//!    cost plus both prices. By duality, the plan's mean slack is then the gap. The scan also lists a few partners of
//!    low slack for each node.
//! 2. These pairs and those of the plan make a sparse network. Push-relabel finds a flow in it that is optimal up to a
//!    slack of ε, which is a fraction of the gap. That flow is the next plan.

mod cpu;
pub(crate) mod cuda;
mod gradient;
mod host;
#[cfg(test)]
mod reference;
mod request;
mod results;
mod schedule;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use ndarray::{ArrayRef, ArrayViewD, Dimension};

use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
pub use crate::emd::{Gradients, Options};
use crate::{Real, Result};
pub use gradient::transport_backward;
pub use results::{DevicePlan, HostPlan, Plan};

/// Moves the mass of `x`, `[n, D]` or `[B, n, D]`, to `y`, `[m, D]` or `[B, m, D]`, at nearly the least cost.
///
/// The weights have their cloud's shape without its last axis, and are equal if left out. Each side's are scaled to sum
/// to 1. Up to rounding, `lower_bound ≤ optimum ≤ cost ≤ (1 + tolerance) · lower_bound`.
///
/// ```
/// use polykern::ndarray::array;
///
/// let plan = polykern::transport(&array![[0.0]], &array![[0.0], [10.0]], None, None, &Default::default())?;
/// assert_eq!(plan.mean_cost(), 5.0);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn transport<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    x_weights: Option<ArrayViewD<T>>,
    y_weights: Option<ArrayViewD<T>>,
    options: &Options,
) -> Result<HostPlan<T>> {
    compiled!(transport_core::<T: Real>(&dynamic(x), &dynamic(y), x_weights, y_weights, options))
}

fn transport_core<T: Real>(
    x: &ArrayViewD<T>,
    y: &ArrayViewD<T>,
    x_weights: Option<ArrayViewD<T>>,
    y_weights: Option<ArrayViewD<T>>,
    options: &Options,
) -> Result<HostPlan<T>> {
    options.cancellable(|| host::plans(Level::new(), x, y, [x_weights.as_deref(), y_weights.as_deref()], options))
}
