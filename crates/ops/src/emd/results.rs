//! The result of a matching.

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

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

/// The methods of a result that has a `cost`, a `lower_bound` and `converged` for each pair, beside the other fields
/// named here.
macro_rules! proven_result {
    ($name:ident, $host:ident, $device:ident, $($field:ident),*) => {
        impl<T: $crate::Real> $host<T> {
            /// The cost of one pair, or the mean over a batch.
            pub fn mean_cost(&self) -> T {
                $crate::base::results::mean(&self.cost)
            }

            $crate::base::results::display_in_notebooks!();
        }

        impl<T: $crate::Real> $device<T> {
            /// Waits for the result, and copies it to the host.
            pub fn to_host(&self) -> $crate::Result<$host<T>> {
                Ok($name {
                    cost: self.cost.to_host()?,
                    lower_bound: self.lower_bound.to_host()?,
                    converged: self.converged.to_host()?,
                    $($field: self.$field.to_host()?),*
                })
            }
        }

        impl<T: $crate::Real> std::fmt::Display for $host<T> {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                use $crate::base::results::{convergence, per_item};
                let (cost, bound) = (per_item(&self.cost), per_item(&self.lower_bound));
                write!(out, "{}(cost {cost}, lower bound {bound}, {})", stringify!($name), convergence(&self.converged))
            }
        }
    };
}
pub(crate) use proven_result;

proven_result!(Matching, HostMatching, DeviceMatching, assignment, distances);
