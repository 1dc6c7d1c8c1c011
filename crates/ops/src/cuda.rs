//! The operations on a GPU. Each is queued on a [`Stream`], and its results stay on the device.
//!
//! ```no_run
//! use polykern::cuda::{self, Stream};
//! use polykern::ndarray::array;
//!
//! let stream = Stream::new(0)?;
//! let features = stream.upload(&array![[1.0_f32, 2.0], [3.0, 4.0]])?;
//! let indices = stream.upload(&array![1, -1])?;
//! let rows = cuda::gather(&stream, &features, &indices)?;
//! assert_eq!(rows.to_host()?, array![[3.0, 4.0], [0.0, 0.0]].into_dyn());
//! # Ok::<(), polykern::Error>(())
//! ```
//!
//! Reading values back would stall the GPU, so a call cannot fail on a bad value. Where its result has a place for a
//! NaN, the bad item gets NaN. Otherwise the kernel records the error, and the stream's next call, `synchronize` or
//! `to_host` returns the error. With `POLYKERN_CHECK=1` in the environment, each call waits and returns the errors of
//! the CPU.

use polykern_gpu::Element;
pub use polykern_gpu::{AsView, Device, DeviceArray, Stream, View, ViewMut};

use crate::base::compiled::compiled;
use crate::boxes::{self, IouOptions, NmsOptions};
use crate::emd::{self, DeviceMatching, Gradients};
use crate::fps::{self, Count, Samples};
use crate::matcher::{self, AtssOptions, Boxes, DeviceMatches};
use crate::neighbors::{
    self, BallOptions, Chamfer, ChamferOptions, KnnOptions, NeighborLists, Neighbors, RadiusOptions,
};
use crate::raster::{self, Dice, Layout, Target, Targets};
use crate::rows::{self, InvertedIndex, Reduced, Reduction, Segments, Value};
use crate::transport::{self, DevicePlan};
use crate::{Feature, Index, Ints, Real, Result, assignment};

/// [`fps`](crate::fps()) on a GPU, with the same bits as on the CPU.
///
/// It waits for the GPU only where the size of the result depends on a table there: for offsets, and for lengths with
/// a ratio.
pub fn fps<'a, T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    count: impl Into<Count<'a>>,
    options: &fps::Options,
) -> Result<Samples<DeviceArray<i64>, DeviceArray<T>>> {
    compiled!(fps::cuda::fps::<T: Real>(stream, points.as_view(), count.into(), options))
}

/// [`knn`](crate::knn) on a GPU.
pub fn knn<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    queries: impl AsView<T>,
    k: usize,
    options: &KnnOptions,
) -> Result<Neighbors<DeviceArray<i64>, DeviceArray<T>>> {
    compiled!(neighbors::cuda::knn::<T: Real>(stream, points.as_view(), queries.as_view(), k, options))
}

/// [`ball_query`](crate::ball_query) on a GPU.
pub fn ball_query<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    queries: impl AsView<T>,
    radius: f64,
    k: usize,
    options: &BallOptions,
) -> Result<DeviceArray<i64>> {
    compiled!(neighbors::cuda::ball_query::<T: Real>(stream, points.as_view(), queries.as_view(), radius, k, options))
}

/// [`radius_search`](crate::radius_search) on a GPU. It synchronises to learn the number of neighbours.
pub fn radius_search<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    queries: impl AsView<T>,
    radius: f64,
    options: &RadiusOptions,
) -> Result<NeighborLists<DeviceArray<i64>>> {
    compiled!(neighbors::cuda::radius_search::<T: Real>(stream, points.as_view(), queries.as_view(), radius, options))
}

/// [`chamfer`](crate::chamfer) on a GPU.
pub fn chamfer<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    options: &ChamferOptions,
) -> Result<Chamfer<DeviceArray<i64>, DeviceArray<T>>> {
    compiled!(neighbors::cuda::chamfer::<T: Real>(stream, x.as_view(), y.as_view(), options))
}

/// [`compare`](crate::compare) on a GPU.
pub fn compare<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    options: &neighbors::CompareOptions,
) -> Result<neighbors::Comparison<DeviceArray<T>>> {
    compiled!(neighbors::cuda::compare::<T: Real>(stream, x.as_view(), y.as_view(), options))
}

/// [`knn_backward`](crate::neighbors::knn_backward) on a GPU. A query that `knn` has poisoned gets NaN.
pub fn knn_backward<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    queries: impl AsView<T>,
    indices: impl AsView<i64>,
    gradient: impl AsView<T>,
    options: &KnnOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    compiled!(neighbors::cuda::knn_backward::<T: Real>(
        stream,
        points.as_view(),
        queries.as_view(),
        indices.as_view(),
        gradient.as_view(),
        options
    ))
}

/// [`chamfer_backward`](crate::neighbors::chamfer_backward) on a GPU.
pub fn chamfer_backward<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    nearest: [impl AsView<i64>; 2],
    gradient: impl AsView<T>,
    options: &ChamferOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    compiled!(neighbors::cuda::chamfer_backward::<T: Real>(
        stream,
        x.as_view(),
        y.as_view(),
        nearest.each_ref().map(AsView::as_view),
        gradient.as_view(),
        options
    ))
}

/// As [`emd`](fn@crate::emd), on the GPU. A pair with a NaN or a bad length gets NaN, −1 and `false`.
pub fn emd<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    options: &emd::Options,
) -> Result<DeviceMatching<T>> {
    compiled!(emd::cuda::emd::<T: Real>(stream, x.as_view(), y.as_view(), options))
}

/// As [`emd_matrix`](crate::emd_matrix), on the GPU.
pub fn emd_matrix<T: Real>(
    stream: &Stream,
    a: impl AsView<T>,
    b: impl AsView<T>,
    options: &emd::Options,
) -> Result<DeviceArray<T>> {
    compiled!(emd::cuda::emd_matrix::<T: Real>(stream, a.as_view(), b.as_view(), options))
}

/// As [`emd_backward`](crate::emd::emd_backward), on the GPU.
pub fn emd_backward<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    assignment: impl AsView<i64>,
    cost_gradient: Option<View<T>>,
    distances_gradient: Option<View<T>>,
    options: &emd::Options,
) -> Result<Gradients<DeviceArray<T>>> {
    compiled!(emd::cuda::emd_backward::<T: Real>(
        stream,
        x.as_view(),
        y.as_view(),
        assignment.as_view(),
        cost_gradient,
        distances_gradient,
        options
    ))
}

/// As [`transport`](fn@crate::transport), on the GPU. A pair with a NaN, bad weights or a bad length gets NaN, `false`
/// and no entries.
pub fn transport<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    x_weights: Option<View<T>>,
    y_weights: Option<View<T>>,
    options: &transport::Options,
) -> Result<DevicePlan<T>> {
    compiled!(transport::cuda::transport::<T: Real>(
        stream,
        [x.as_view(), y.as_view()],
        [x_weights, y_weights],
        options
    ))
}

/// As [`transport_backward`](crate::transport_backward), on the GPU.
#[allow(clippy::too_many_arguments, reason = "they are the CPU's, and the stream")]
pub fn transport_backward<T: Real>(
    stream: &Stream,
    x: impl AsView<T>,
    y: impl AsView<T>,
    sources: impl AsView<i64>,
    targets: impl AsView<i64>,
    masses: impl AsView<T>,
    cost_gradient: impl AsView<T>,
    options: &transport::Options,
) -> Result<Gradients<DeviceArray<T>>> {
    compiled!(transport::cuda::transport_backward::<T: Real>(
        stream,
        [x.as_view(), y.as_view()],
        [sources.as_view(), targets.as_view()],
        masses.as_view(),
        cost_gradient.as_view(),
        options
    ))
}

/// [`rasterize`](crate::rasterize) on a GPU. A shape with a bad coordinate, length or offset gets an image of NaN.
pub fn rasterize<T: Real>(
    stream: &Stream,
    vertices: impl AsView<T>,
    height: usize,
    width: usize,
    options: &raster::Options,
) -> Result<DeviceArray<T>> {
    compiled!(raster::cuda::rasterize::<T: Real>(stream, vertices.as_view(), height, width, options))
}

/// [`rasterize_backward`](crate::rasterize_backward) on a GPU. A bad shape's vertices get NaN.
pub fn rasterize_backward<T: Real>(
    stream: &Stream,
    vertices: impl AsView<T>,
    image_gradient: impl AsView<T>,
    options: &raster::Options,
) -> Result<DeviceArray<T>> {
    compiled!(raster::cuda::rasterize_backward::<T: Real>(
        stream,
        vertices.as_view(),
        image_gradient.as_view(),
        options
    ))
}

/// [`polygon_dice`](crate::polygon_dice) on a GPU. The loss of a bad shape, or of a target outside [0, 1], is NaN.
pub fn polygon_dice<T: Real, U: Target<T>>(
    stream: &Stream,
    vertices: impl AsView<T>,
    target: impl AsView<U>,
    options: &raster::Options,
) -> Result<Dice<DeviceArray<T>>> {
    let target = Targets::on_device(stream, target.as_view())?;
    compiled!(raster::cuda::polygon_dice::<T: Real>(stream, vertices.as_view(), target, options))
}

/// [`polygon_dice_backward`](crate::polygon_dice_backward) on a GPU. A shape whose loss is NaN gets a gradient of NaN.
pub fn polygon_dice_backward<T: Real, U: Target<T>>(
    stream: &Stream,
    vertices: impl AsView<T>,
    target: impl AsView<U>,
    dice: &Dice<impl AsView<T>>,
    loss_gradient: impl AsView<T>,
    options: &raster::Options,
) -> Result<DeviceArray<T>> {
    compiled!(raster::cuda::polygon_dice_backward::<T: Real>(
        stream,
        vertices.as_view(),
        Targets::on_device(stream, target.as_view())?,
        &dice.map(AsView::as_view),
        loss_gradient.as_view(),
        options
    ))
}

/// [`coco_masks`](crate::coco_masks) on a GPU. A bad shape gives an empty mask, and a deferred error.
pub fn coco_masks(
    stream: &Stream,
    vertices: impl AsView<f64>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<DeviceArray<bool>> {
    raster::cuda::coco_masks(stream, vertices.as_view(), height, width, layout)
}

/// [`coco_masks_in_boxes`](crate::coco_masks_in_boxes) on a GPU. A bad shape or box gives an empty mask, and a
/// deferred error.
pub fn coco_masks_in_boxes<B: Real>(
    stream: &Stream,
    vertices: impl AsView<f64>,
    boxes: impl AsView<B>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<DeviceArray<bool>> {
    compiled!(raster::cuda::coco_masks_in_boxes::<B: Real>(
        stream,
        vertices.as_view(),
        boxes.as_view(),
        height,
        width,
        layout
    ))
}

/// [`match_quality`](crate::match_quality) on a GPU. An image with a NaN or a bad length is all −2, and a
/// deferred error.
pub fn match_quality<T: Real>(
    stream: &Stream,
    quality: impl AsView<T>,
    lengths: Option<Ints>,
    options: &matcher::Options,
) -> Result<DeviceMatches<T>> {
    compiled!(matcher::cuda::match_quality::<T: Real>(stream, quality.as_view(), lengths, options))
}

/// [`match_boxes`](crate::match_boxes) on a GPU. An image with a bad box, anchor or length is all −2, and a
/// deferred error.
pub fn match_boxes<T: Real>(
    stream: &Stream,
    boxes: &Boxes<impl AsView<T>>,
    anchors: impl AsView<T>,
    options: &matcher::Options,
) -> Result<DeviceMatches<T>> {
    compiled!(matcher::cuda::match_boxes::<T: Real>(stream, &boxes.map(AsView::as_view), anchors.as_view(), options))
}

/// [`match_atss`](crate::match_atss) on a GPU. An image with a bad box, anchor or length is all −2, and a
/// deferred error.
pub fn match_atss<T: Real>(
    stream: &Stream,
    boxes: &Boxes<impl AsView<T>>,
    anchors: impl AsView<T>,
    options: &AtssOptions,
) -> Result<DeviceMatches<T>> {
    compiled!(matcher::cuda::match_atss::<T: Real>(stream, &boxes.map(AsView::as_view), anchors.as_view(), options))
}

/// [`box_iou`](crate::box_iou) on a GPU, with the same bits as on the CPU. A pair with a bad box gets NaN, and a
/// deferred error. Only aligned boxes that are not finite give no error, so that a loss can carry an overflow.
pub fn box_iou<T: Real>(
    stream: &Stream,
    a: impl AsView<T>,
    b: impl AsView<T>,
    options: &IouOptions,
) -> Result<DeviceArray<T>> {
    compiled!(boxes::iou::cuda::box_iou::<T: Real>(stream, a.as_view(), b.as_view(), options))
}

/// [`box_iou_backward`](crate::box_iou_backward) on a GPU. Both boxes of a pair with a bad one get NaN.
pub fn box_iou_backward<T: Real>(
    stream: &Stream,
    a: impl AsView<T>,
    b: impl AsView<T>,
    gradient: impl AsView<T>,
    options: &IouOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    compiled!(boxes::iou::cuda::box_iou_backward::<T: Real>(
        stream,
        a.as_view(),
        b.as_view(),
        gradient.as_view(),
        options
    ))
}

/// [`nms`](fn@crate::nms) on a GPU. It waits for the GPU only if `boxes` has no batch axis, to learn the result's size.
/// A bad box, score or length is a deferred error.
pub fn nms<T: Real, S: Real>(
    stream: &Stream,
    boxes: impl AsView<T>,
    scores: impl AsView<S>,
    classes: Option<View<i64>>,
    threshold: f64,
    options: &NmsOptions,
) -> Result<DeviceArray<i64>> {
    compiled!(boxes::nms::cuda::nms::<T: Real, S: Real>(
        stream,
        boxes.as_view(),
        scores.as_view(),
        classes,
        threshold,
        options
    ))
}

/// [`points_in_boxes`](crate::points_in_boxes) on a GPU. A bad point or box is a deferred error.
pub fn points_in_boxes<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    boxes: impl AsView<T>,
) -> Result<DeviceArray<i64>> {
    compiled!(boxes::points::cuda::points_in_boxes::<T: Real>(stream, points.as_view(), boxes.as_view()))
}

/// [`assign`](crate::assign) on a GPU, with the CPU's assignment. An item that is bad input or has no assignment is all
/// −1, and a deferred error.
pub fn assign<T: Real>(
    stream: &Stream,
    cost: impl AsView<T>,
    options: &assignment::Options,
) -> Result<DeviceArray<i64>> {
    compiled!(assignment::cuda::assign::<T: Real>(stream, cost.as_view(), options))
}

/// [`gather`](crate::gather) on a GPU. An index out of range gives zeros, and a deferred error.
pub fn gather<T: Element, I: Index>(
    stream: &Stream,
    features: impl AsView<T>,
    indices: impl AsView<I>,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::gather::<T: Element, I: Index>(stream, features.as_view(), indices.as_view()))
}

/// [`scatter_add`](crate::scatter_add) on a GPU.
pub fn scatter_add<T: Value, I: Index>(
    stream: &Stream,
    rows: impl AsView<T>,
    indices: impl AsView<I>,
    size: usize,
    options: &rows::Options,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::scatter_add::<T: Value, I: Index>(stream, rows.as_view(), indices.as_view(), size, options))
}

/// [`scatter_add_into`](crate::scatter_add_into) on a GPU.
pub fn scatter_add_into<'a, T: Value, I: Index>(
    stream: &Stream,
    out: impl Into<ViewMut<'a, T>>,
    rows: impl AsView<T>,
    indices: impl AsView<I>,
    options: &rows::Options,
) -> Result<()> {
    compiled!(rows::cuda::scatter_add_into::<T: Value, I: Index>(
        stream,
        out.into(),
        rows.as_view(),
        indices.as_view(),
        options
    ))
}

/// [`invert_indices`](crate::invert_indices) on a GPU.
pub fn invert_indices<I: Index>(
    stream: &Stream,
    indices: impl AsView<I>,
    size: usize,
) -> Result<InvertedIndex<DeviceArray<u32>>> {
    compiled!(rows::cuda::invert_indices::<I: Index>(stream, indices.as_view(), size))
}

/// [`scatter_add_inverted`](crate::scatter_add_inverted) on a GPU.
pub fn scatter_add_inverted<'a, T: Value>(
    stream: &Stream,
    out: impl Into<ViewMut<'a, T>>,
    rows: impl AsView<T>,
    inverted: &InvertedIndex<impl AsView<u32>>,
) -> Result<()> {
    compiled!(rows::cuda::scatter_add_inverted::<T: Value>(
        stream,
        out.into(),
        rows.as_view(),
        &inverted.map(AsView::as_view)
    ))
}

/// [`scatter_reduce`](crate::scatter_reduce) on a GPU.
pub fn scatter_reduce<T: Value>(
    stream: &Stream,
    rows: impl AsView<T>,
    inverted: &InvertedIndex<impl AsView<u32>>,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    compiled!(rows::cuda::scatter_reduce::<T: Value>(stream, rows.as_view(), &inverted.map(AsView::as_view), reduction))
}

/// [`scatter_reduce_indices`](crate::scatter_reduce_indices) on a GPU, where the result always has its trace.
pub fn scatter_reduce_indices<T: Value, I: Index>(
    stream: &Stream,
    rows: impl AsView<T>,
    indices: impl AsView<I>,
    size: usize,
    reduction: Reduction,
    _traced: bool,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    compiled!(rows::cuda::scatter_reduce_indices::<T: Value, I: Index>(
        stream,
        rows.as_view(),
        indices.as_view(),
        size,
        reduction
    ))
}

/// [`scatter_reduce_backward`](crate::scatter_reduce_backward) on a GPU.
pub fn scatter_reduce_backward<T: Feature, I: Index>(
    stream: &Stream,
    gradient: impl AsView<T>,
    indices: impl AsView<I>,
    trace: impl AsView<i32>,
    reduction: Reduction,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::scatter_reduce_backward::<T: Feature, I: Index>(
        stream,
        gradient.as_view(),
        indices.as_view(),
        trace.as_view(),
        reduction
    ))
}

/// [`segment_reduce`](crate::segment_reduce) on a GPU. Bad offsets on the device give zeros, and a deferred error.
pub fn segment_reduce<'a, T: Value>(
    stream: &Stream,
    rows: impl AsView<T>,
    offsets: impl Into<Segments<'a>>,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    compiled!(rows::cuda::segment_reduce::<T: Value>(stream, rows.as_view(), offsets.into(), reduction))
}

/// [`segment_reduce_backward`](crate::segment_reduce_backward) on a GPU.
pub fn segment_reduce_backward<'a, T: Feature>(
    stream: &Stream,
    gradient: impl AsView<T>,
    offsets: impl Into<Segments<'a>>,
    count: usize,
    trace: impl AsView<i32>,
    reduction: Reduction,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::segment_reduce_backward::<T: Feature>(
        stream,
        gradient.as_view(),
        offsets.into(),
        count,
        trace.as_view(),
        reduction
    ))
}

/// [`interpolate`](crate::interpolate) on a GPU.
pub fn interpolate<T: Feature, I: Index>(
    stream: &Stream,
    features: impl AsView<T>,
    indices: impl AsView<I>,
    weights: impl AsView<T::Sum>,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::interpolate::<T: Feature, I: Index>(
        stream,
        features.as_view(),
        indices.as_view(),
        weights.as_view()
    ))
}

/// [`interpolate_feature_gradient`](crate::interpolate_feature_gradient) on a GPU.
pub fn interpolate_feature_gradient<T: Feature, I: Index>(
    stream: &Stream,
    gradient: impl AsView<T>,
    indices: impl AsView<I>,
    weights: impl AsView<T::Sum>,
    size: usize,
    options: &rows::Options,
) -> Result<DeviceArray<T>> {
    compiled!(rows::cuda::interpolate_feature_gradient::<T: Feature, I: Index>(
        stream,
        gradient.as_view(),
        indices.as_view(),
        weights.as_view(),
        size,
        options
    ))
}

/// [`interpolate_weight_gradient`](crate::interpolate_weight_gradient) on a GPU.
pub fn interpolate_weight_gradient<T: Feature, I: Index>(
    stream: &Stream,
    gradient: impl AsView<T>,
    features: impl AsView<T>,
    indices: impl AsView<I>,
) -> Result<DeviceArray<T::Sum>> {
    compiled!(rows::cuda::interpolate_weight_gradient::<T: Feature, I: Index>(
        stream,
        gradient.as_view(),
        features.as_view(),
        indices.as_view()
    ))
}
