//! The same operations on a GPU.

use polykern_gpu::{AsView, DeviceArray, Stream, View};

pub use super::conv::cuda::ConvOptions;
#[doc(hidden)]
pub use super::conv::cuda::{conv_input_gradient_on, conv_on, conv_weight_gradient_on};
#[doc(hidden)]
pub use super::hard_voxels::cuda::hard_voxelize;
#[doc(hidden)]
pub use super::pool::cuda::{pool_backward_on, pool_on};
pub use super::rulebook::cuda::Rulebook;
pub use super::voxelize::cuda::Voxels;
use super::{Pooling, RulebookOptions, VoxelOptions, dense};
use crate::base::compiled::compiled;
use crate::rows::Reduced;
use crate::{Feature, Index, Real, Result};

/// [`voxelize`](crate::sparse::voxelize) on a GPU, with the same result and the same errors.
///
/// The call synchronises with the GPU once, to count the voxels. Without `bounds` it synchronises twice, because it
/// first reads the points' extent.
pub fn voxelize<T: Real>(stream: &Stream, points: impl AsView<T>, options: &VoxelOptions) -> Result<Voxels> {
    compiled!(super::voxelize::cuda::voxelize::<T: Real>(stream, points.as_view(), options))
}

/// [`rulebook`](crate::sparse::rulebook()) on a GPU, with the same result.
///
/// The call synchronises with the GPU once, to count the outputs and to report bad coordinates.
pub fn rulebook<I: Index>(
    stream: &Stream,
    coords: impl AsView<I>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    compiled!(super::rulebook::cuda::rulebook::<I: Index>(stream, coords.as_view(), spatial_shape, options))
}

/// [`to_dense`](crate::sparse::to_dense) on a GPU. A bad site is skipped, and a later call returns its error.
pub fn to_dense<T: Feature, I: Index>(
    stream: &Stream,
    features: impl AsView<T>,
    coords: impl AsView<I>,
    spatial_shape: &[usize],
    batch_size: usize,
) -> Result<DeviceArray<T>> {
    to_dense_on(stream, features, coords, spatial_shape, batch_size, false)
}

/// [`to_dense`]. With `allow_repeats`, a site takes its last row.
#[doc(hidden)]
pub fn to_dense_on<T: Feature, I: Index>(
    stream: &Stream,
    features: impl AsView<T>,
    coords: impl AsView<I>,
    spatial_shape: &[usize],
    batch_size: usize,
    allow_repeats: bool,
) -> Result<DeviceArray<T>> {
    compiled!(dense::cuda::to_dense::<T: Feature, I: Index>(
        stream,
        features.as_view(),
        coords.as_view(),
        spatial_shape,
        batch_size,
        allow_repeats
    ))
}

/// [`to_dense_backward`](crate::sparse::to_dense_backward) on a GPU. A bad site gets zeros, and a later
/// call returns its error.
pub fn to_dense_backward<T: Feature, I: Index>(
    stream: &Stream,
    gradient: impl AsView<T>,
    coords: impl AsView<I>,
) -> Result<DeviceArray<T>> {
    to_dense_backward_on(stream, gradient, coords, false)
}

/// [`to_dense_backward`]. With `allow_repeats`, only the last row of a site gets its gradient.
#[doc(hidden)]
pub fn to_dense_backward_on<T: Feature, I: Index>(
    stream: &Stream,
    gradient: impl AsView<T>,
    coords: impl AsView<I>,
    allow_repeats: bool,
) -> Result<DeviceArray<T>> {
    let (gradient, coords) = (gradient.as_view(), coords.as_view());
    compiled!(dense::cuda::to_dense_backward::<T: Feature, I: Index>(stream, gradient, coords, allow_repeats))
}

/// [`from_dense`](crate::sparse::from_dense) on a GPU. The call synchronises with the GPU once, to count the sites.
pub fn from_dense<T: Feature>(stream: &Stream, dense: impl AsView<T>) -> Result<(DeviceArray<T>, DeviceArray<i32>)> {
    compiled!(dense::cuda::from_dense::<T: Feature>(stream, dense.as_view()))
}

/// [`conv`](crate::sparse::conv()) on a GPU.
///
/// ```no_run
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, cuda};
///
/// let stream = polykern::cuda::Stream::new(0)?;
/// let coords = stream.upload(&array![[0, 4], [0, 5]])?;
/// let rules = cuda::rulebook(&stream, &coords, &[9], &RulebookOptions::new(&[3]).submanifold(true))?;
/// let features = stream.upload(&array![[1.0], [2.0]])?;
/// let weight = stream.upload(&array![[[100.0], [10.0], [1.0]]])?;
/// let out = cuda::conv(&stream, &features, &weight, &rules, None, &Default::default())?;
/// assert_eq!(out.to_host()?, array![[12.0], [120.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn conv<T: Feature>(
    stream: &Stream,
    features: impl AsView<T>,
    weight: impl AsView<T>,
    rules: &Rulebook,
    bias: Option<View<T>>,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    conv_on(stream, &features.as_view(), &weight.as_view(), &rules.links(), bias, options)
}

/// [`conv_input_gradient`](crate::sparse::conv_input_gradient) on a GPU.
pub fn conv_input_gradient<T: Feature>(
    stream: &Stream,
    gradient: impl AsView<T>,
    weight: impl AsView<T>,
    rules: &Rulebook,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    conv_input_gradient_on(stream, &gradient.as_view(), &weight.as_view(), &rules.links(), options)
}

/// [`conv_weight_gradient`](crate::sparse::conv_weight_gradient) on a GPU.
pub fn conv_weight_gradient<T: Feature>(
    stream: &Stream,
    features: impl AsView<T>,
    gradient: impl AsView<T>,
    rules: &Rulebook,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    conv_weight_gradient_on(stream, &features.as_view(), &gradient.as_view(), &rules.links(), options)
}

/// [`max_pool`](crate::sparse::max_pool) on a GPU, with the same result.
pub fn max_pool<T: Feature>(
    stream: &Stream,
    features: impl AsView<T>,
    rules: &Rulebook,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    pool_on(stream, Pooling::Max, &features.as_view(), &rules.neighbors(), rules.readers().shape()[0])
}

/// [`max_pool_backward`](crate::sparse::max_pool_backward) on a GPU, with the same result.
pub fn max_pool_backward<T: Feature>(
    stream: &Stream,
    gradient: impl AsView<T>,
    trace: impl AsView<i32>,
    rules: &Rulebook,
) -> Result<DeviceArray<T>> {
    let (gradient, trace) = (&gradient.as_view(), &trace.as_view());
    pool_backward_on(stream, Pooling::Max, gradient, trace, &rules.readers(), rules.neighbors().shape()[0])
}

/// [`average_pool`](crate::sparse::average_pool) on a GPU, with the same result.
pub fn average_pool<T: Feature>(
    stream: &Stream,
    features: impl AsView<T>,
    rules: &Rulebook,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    pool_on(stream, Pooling::Average, &features.as_view(), &rules.neighbors(), rules.readers().shape()[0])
}

/// [`average_pool_backward`](crate::sparse::average_pool_backward) on a GPU, with the same result.
pub fn average_pool_backward<T: Feature>(
    stream: &Stream,
    gradient: impl AsView<T>,
    trace: impl AsView<i32>,
    rules: &Rulebook,
) -> Result<DeviceArray<T>> {
    let (gradient, trace) = (&gradient.as_view(), &trace.as_view());
    pool_backward_on(stream, Pooling::Average, gradient, trace, &rules.readers(), rules.neighbors().shape()[0])
}
