//! The result of a matching.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::base::results::{convergence, display_in_notebooks, mean, per_item};
use crate::{Real, Result};

/// The result of [`emd`](crate::emd()), in host or device arrays. The batch axis is there if the clouds have one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Matching<Reals, Indices, Flags> {
    /// `[B]`: the mean of the matched pairs' distances, or 0 if a cloud is empty.
    pub cost: Reals,
    /// `[B, n]`: the row of `y` that each row of `x` is matched with, or −1.
    pub assignment: Indices,
    /// `[B, n]`: the distance to that row, or 0.
    pub distances: Reals,
    /// `[B]`: no matching costs less.
    pub lower_bound: Reals,
    /// `[B]`: whether the cost is within the tolerance of the bound. Only the work limit makes it false.
    pub converged: Flags,
}

/// A [`Matching`] in host memory.
pub type HostMatching<T> = Matching<ArrayD<T>, ArrayD<i64>, ArrayD<bool>>;
/// A [`Matching`] on the device.
pub type DeviceMatching<T> = Matching<DeviceArray<T>, DeviceArray<i64>, DeviceArray<bool>>;

impl<T: Real> HostMatching<T> {
    /// The cost of one pair, or the mean over a batch.
    pub fn mean_cost(&self) -> T {
        mean(&self.cost)
    }

    display_in_notebooks!();
}

impl<T: Real> DeviceMatching<T> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<HostMatching<T>> {
        Ok(Matching {
            cost: self.cost.to_host()?,
            assignment: self.assignment.to_host()?,
            distances: self.distances.to_host()?,
            lower_bound: self.lower_bound.to_host()?,
            converged: self.converged.to_host()?,
        })
    }
}

impl<T: Real> Display for HostMatching<T> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let state = convergence(&self.converged);
        write!(out, "Matching(cost {}, lower bound {}, {state})", per_item(&self.cost), per_item(&self.lower_bound))
    }
}
