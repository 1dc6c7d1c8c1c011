//! A transport plan.

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::emd::proven_result;

/// The result of [`transport`](crate::transport()), in host or device arrays. The batch axis is there if the clouds
/// have one.
///
/// Entry `k` moves `masses[k]` from row `sources[k]` of `x` to row `targets[k]` of `y`. There is room for
/// K = 2 (n + m) entries. The used ones come first, and the rest hold −1, −1 and 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan<Reals, Indices, Flags> {
    /// `[B]`: the sum of each entry's mass times its distance, or 0 if a cloud is empty.
    pub cost: Reals,
    /// `[B]`: no plan costs less.
    pub lower_bound: Reals,
    /// `[B]`: whether the cost is within the tolerance of the bound. Only the work limit makes it false.
    pub converged: Flags,
    /// `[B, K]`: rows of `x`.
    pub sources: Indices,
    /// `[B, K]`: rows of `y`.
    pub targets: Indices,
    /// `[B, K]`: shares of the whole mass.
    pub masses: Reals,
}

/// A [`Plan`] in host memory.
pub type HostPlan<T> = Plan<ArrayD<T>, ArrayD<i64>, ArrayD<bool>>;
/// A [`Plan`] on the device.
pub type DevicePlan<T> = Plan<DeviceArray<T>, DeviceArray<i64>, DeviceArray<bool>>;

proven_result!(Plan, HostPlan, DevicePlan, sources, targets, masses);
