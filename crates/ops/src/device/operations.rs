//! Every operation as a method of [`Device`].

use ndarray::{Array2, ArrayD, ArrayRef, ArrayRef1, ArrayView, Dimension};
use polykern_gpu::{DeviceArray, Element};

use super::Device;
use super::backend::{Backend, Placed};
use crate::boxes::{IouOptions, NmsOptions};
use crate::emd::{self, Gradients, HostMatching};
use crate::fps::{self, Count, Samples};
use crate::matcher::{self, AtssOptions, Boxes, HostMatches};
use crate::neighbors::{
    BallOptions, Chamfer, ChamferOptions, CompareOptions, Comparison, KnnOptions, NeighborLists, Neighbors,
    RadiusOptions,
};
use crate::raster::{self, Dice, Layout, Target};
use crate::rows::{self, InvertedIndex, Reduced, Reduction, Segments, Value};
use crate::sparse::{Rulebook, RulebookOptions, VoxelOptions, Voxels, matrix};
use crate::transport::{self, HostPlan};
use crate::{Feature, Index, Ints, Real, Result, assignment, on_device};

/// `on_device!`, with the result in host arrays.
macro_rules! run {
    ($($call:tt)+) => {
        match on_device!($($call)+)? {
            Placed::Cpu(result) => Result::Ok(result),
            Placed::Gpu(result) => Ok(result.to_host()?),
        }
    };
}

/// Gives a pair of arrays the method that every other result has.
trait PairToHost<T, U> {
    fn to_host(&self) -> Result<(ArrayD<T>, ArrayD<U>)>;
}

impl<T: Element, U: Element> PairToHost<T, U> for (DeviceArray<T>, DeviceArray<U>) {
    fn to_host(&self) -> Result<(ArrayD<T>, ArrayD<U>)> {
        Ok((self.0.to_host()?, self.1.to_host()?))
    }
}

impl Device {
    /// [`fps`](crate::fps()) on this device.
    pub fn fps<'a, T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        count: impl Into<Count<'a>>,
        options: &fps::Options,
    ) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
        run!(self, |on| fps(&on.load(points)?, count, options))
    }

    /// [`knn`](crate::knn()) on this device.
    pub fn knn<T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        queries: &ArrayRef<T, impl Dimension>,
        k: usize,
        options: &KnnOptions,
    ) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
        run!(self, |on| knn(&on.load(points)?, &on.load(queries)?, k, options))
    }

    /// [`ball_query`](crate::ball_query()) on this device.
    pub fn ball_query<T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        queries: &ArrayRef<T, impl Dimension>,
        radius: f64,
        k: usize,
        options: &BallOptions,
    ) -> Result<ArrayD<i64>> {
        run!(self, |on| ball_query(&on.load(points)?, &on.load(queries)?, radius, k, options))
    }

    /// [`radius_search`](crate::radius_search()) on this device.
    pub fn radius_search<T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        queries: &ArrayRef<T, impl Dimension>,
        radius: f64,
        options: &RadiusOptions,
    ) -> Result<NeighborLists<ArrayD<i64>>> {
        run!(self, |on| radius_search(&on.load(points)?, &on.load(queries)?, radius, options))
    }

    /// [`chamfer`](crate::chamfer()) on this device.
    pub fn chamfer<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        options: &ChamferOptions,
    ) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
        run!(self, |on| chamfer(&on.load(x)?, &on.load(y)?, options))
    }

    /// [`compare`](crate::compare()) on this device.
    pub fn compare<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        options: &CompareOptions,
    ) -> Result<Comparison<ArrayD<T>>> {
        run!(self, |on| compare(&on.load(x)?, &on.load(y)?, options))
    }

    /// [`knn_backward`](crate::knn_backward()) on this device.
    pub fn knn_backward<T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        queries: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<i64, impl Dimension>,
        gradient: &ArrayRef<T, impl Dimension>,
        options: &KnnOptions,
    ) -> Result<(ArrayD<T>, ArrayD<T>)> {
        run!(self, |on| knn_backward(
            &on.load(points)?,
            &on.load(queries)?,
            &on.load(indices)?,
            &on.load(gradient)?,
            options,
        ))
    }

    /// [`chamfer_backward`](crate::chamfer_backward()) on this device.
    pub fn chamfer_backward<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        nearest: [&ArrayRef<i64, impl Dimension>; 2],
        gradient: &ArrayRef<T, impl Dimension>,
        options: &ChamferOptions,
    ) -> Result<(ArrayD<T>, ArrayD<T>)> {
        run!(self, |on| chamfer_backward(
            &on.load(x)?,
            &on.load(y)?,
            [&on.load(nearest[0])?, &on.load(nearest[1])?],
            &on.load(gradient)?,
            options,
        ))
    }

    /// [`emd`](crate::emd()) on this device.
    pub fn emd<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        options: &emd::Options,
    ) -> Result<HostMatching<T>> {
        run!(self, |on| emd(&on.load(x)?, &on.load(y)?, options))
    }

    /// [`emd_matrix`](crate::emd_matrix()) on this device.
    pub fn emd_matrix<T: Real>(
        &self,
        a: &ArrayRef<T, impl Dimension>,
        b: &ArrayRef<T, impl Dimension>,
        options: &emd::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| emd_matrix(&on.load(a)?, &on.load(b)?, options))
    }

    /// [`emd_backward`](crate::emd_backward()) on this device.
    pub fn emd_backward<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        assignment: &ArrayRef<i64, impl Dimension>,
        cost_gradient: Option<&ArrayD<T>>,
        distances_gradient: Option<&ArrayD<T>>,
        options: &emd::Options,
    ) -> Result<Gradients<ArrayD<T>>> {
        run!(self, |on| emd_backward(
            &on.load(x)?,
            &on.load(y)?,
            &on.load(assignment)?,
            cost_gradient.map(|array| on.load(array)).transpose()?.as_ref().map(|array| array.view()),
            distances_gradient.map(|array| on.load(array)).transpose()?.as_ref().map(|array| array.view()),
            options,
        ))
    }

    /// [`transport`](crate::transport()) on this device.
    pub fn transport<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        x_weights: Option<&ArrayD<T>>,
        y_weights: Option<&ArrayD<T>>,
        options: &transport::Options,
    ) -> Result<HostPlan<T>> {
        run!(self, |on| transport(
            &on.load(x)?,
            &on.load(y)?,
            x_weights.map(|array| on.load(array)).transpose()?.as_ref().map(|array| array.view()),
            y_weights.map(|array| on.load(array)).transpose()?.as_ref().map(|array| array.view()),
            options,
        ))
    }

    /// [`transport_backward`](crate::transport_backward()) on this device, for the entries of `plan`.
    pub fn transport_backward<T: Real>(
        &self,
        x: &ArrayRef<T, impl Dimension>,
        y: &ArrayRef<T, impl Dimension>,
        plan: &HostPlan<T>,
        cost_gradient: &ArrayRef<T, impl Dimension>,
        options: &transport::Options,
    ) -> Result<Gradients<ArrayD<T>>> {
        run!(self, |on| transport_backward(
            &on.load(x)?,
            &on.load(y)?,
            &on.load(&plan.sources)?,
            &on.load(&plan.targets)?,
            &on.load(&plan.masses)?,
            &on.load(cost_gradient)?,
            options,
        ))
    }

    /// [`rasterize`](crate::rasterize()) on this device.
    pub fn rasterize<T: Real>(
        &self,
        vertices: &ArrayRef<T, impl Dimension>,
        height: usize,
        width: usize,
        options: &raster::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| rasterize(&on.load(vertices)?, height, width, options))
    }

    /// [`rasterize_backward`](crate::rasterize_backward()) on this device.
    pub fn rasterize_backward<T: Real>(
        &self,
        vertices: &ArrayRef<T, impl Dimension>,
        image_gradient: &ArrayRef<T, impl Dimension>,
        options: &raster::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| rasterize_backward(&on.load(vertices)?, &on.load(image_gradient)?, options))
    }

    /// [`polygon_dice`](crate::polygon_dice()) on this device.
    pub fn polygon_dice<T: Real, U: Target<T>>(
        &self,
        vertices: &ArrayRef<T, impl Dimension>,
        target: &ArrayRef<U, impl Dimension>,
        options: &raster::Options,
    ) -> Result<Dice<ArrayD<T>>> {
        run!(self, |on| polygon_dice(&on.load(vertices)?, &on.load(target)?, options))
    }

    /// [`polygon_dice_backward`](crate::polygon_dice_backward()) on this device.
    pub fn polygon_dice_backward<T: Real, U: Target<T>>(
        &self,
        vertices: &ArrayRef<T, impl Dimension>,
        target: &ArrayRef<U, impl Dimension>,
        dice: &Dice<ArrayD<T>>,
        loss_gradient: &ArrayRef<T, impl Dimension>,
        options: &raster::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| polygon_dice_backward(
            &on.load(vertices)?,
            &on.load(target)?,
            &Dice::new(on.load(&dice.loss)?, on.load(&dice.denominator)?),
            &on.load(loss_gradient)?,
            options,
        ))
    }

    /// [`coco_masks`](crate::coco_masks()) on this device.
    pub fn coco_masks(
        &self,
        vertices: &ArrayRef<f64, impl Dimension>,
        height: usize,
        width: usize,
        layout: Layout,
    ) -> Result<ArrayD<bool>> {
        run!(self, |on| coco_masks(&on.load(vertices)?, height, width, layout))
    }

    /// [`coco_masks_in_boxes`](crate::coco_masks_in_boxes()) on this device.
    pub fn coco_masks_in_boxes<B: Real>(
        &self,
        vertices: &ArrayRef<f64, impl Dimension>,
        boxes: &ArrayRef<B, impl Dimension>,
        height: usize,
        width: usize,
        layout: Layout,
    ) -> Result<ArrayD<bool>> {
        run!(self, |on| coco_masks_in_boxes(&on.load(vertices)?, &on.load(boxes)?, height, width, layout))
    }

    /// [`match_quality`](crate::match_quality()) on this device.
    pub fn match_quality<T: Real>(
        &self,
        quality: &ArrayRef<T, impl Dimension>,
        lengths: Option<Ints>,
        options: &matcher::Options,
    ) -> Result<HostMatches<T>> {
        run!(self, |on| match_quality(&on.load(quality)?, lengths, options))
    }

    /// [`match_boxes`](crate::match_boxes()) on this device.
    pub fn match_boxes<T: Real>(
        &self,
        boxes: &Boxes<ArrayView<T, impl Dimension>>,
        anchors: &ArrayRef<T, impl Dimension>,
        options: &matcher::Options,
    ) -> Result<HostMatches<T>> {
        run!(self, |on| match_boxes(&boxes.try_map(|array| on.load(array))?, &on.load(anchors)?, options))
    }

    /// [`match_atss`](crate::match_atss()) on this device.
    pub fn match_atss<T: Real>(
        &self,
        boxes: &Boxes<ArrayView<T, impl Dimension>>,
        anchors: &ArrayRef<T, impl Dimension>,
        options: &AtssOptions,
    ) -> Result<HostMatches<T>> {
        run!(self, |on| match_atss(&boxes.try_map(|array| on.load(array))?, &on.load(anchors)?, options))
    }

    /// [`box_iou`](crate::box_iou()) on this device.
    pub fn box_iou<T: Real>(
        &self,
        a: &ArrayRef<T, impl Dimension>,
        b: &ArrayRef<T, impl Dimension>,
        options: &IouOptions,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| box_iou(&on.load(a)?, &on.load(b)?, options))
    }

    /// [`box_iou_backward`](crate::box_iou_backward()) on this device.
    pub fn box_iou_backward<T: Real>(
        &self,
        a: &ArrayRef<T, impl Dimension>,
        b: &ArrayRef<T, impl Dimension>,
        gradient: &ArrayRef<T, impl Dimension>,
        options: &IouOptions,
    ) -> Result<(ArrayD<T>, ArrayD<T>)> {
        run!(self, |on| box_iou_backward(&on.load(a)?, &on.load(b)?, &on.load(gradient)?, options))
    }

    /// [`nms`](crate::nms()) on this device.
    pub fn nms<T: Real, S: Real, D: Dimension>(
        &self,
        boxes: &ArrayRef<T, impl Dimension>,
        scores: &ArrayRef<S, D>,
        classes: Option<ArrayView<i64, D>>,
        threshold: f64,
        options: &NmsOptions,
    ) -> Result<ArrayD<i64>> {
        run!(self, |on| nms(
            &on.load(boxes)?,
            &on.load(scores)?,
            classes.as_ref().map(|array| on.load(array)).transpose()?.as_ref().map(|array| array.view()),
            threshold,
            options,
        ))
    }

    /// [`points_in_boxes`](crate::points_in_boxes()) on this device.
    pub fn points_in_boxes<T: Real>(
        &self,
        points: &ArrayRef<T, impl Dimension>,
        boxes: &ArrayRef<T, impl Dimension>,
    ) -> Result<ArrayD<i64>> {
        run!(self, |on| points_in_boxes(&on.load(points)?, &on.load(boxes)?))
    }

    /// [`assign`](crate::assign()) on this device.
    pub fn assign<T: Real>(
        &self,
        cost: &ArrayRef<T, impl Dimension>,
        options: &assignment::Options,
    ) -> Result<ArrayD<i64>> {
        run!(self, |on| assign(&on.load(cost)?, options))
    }

    /// [`gather`](crate::gather()) on this device.
    pub fn gather<T: Element, I: Index>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| gather(&on.load(features)?, &on.load(indices)?))
    }

    /// [`scatter_add`](crate::scatter_add()) on this device.
    pub fn scatter_add<T: Value, I: Index>(
        &self,
        rows: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
        size: usize,
        options: &rows::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| scatter_add(&on.load(rows)?, &on.load(indices)?, size, options))
    }

    /// [`invert_indices`](crate::invert_indices()) on this device.
    pub fn invert_indices<I: Index>(
        &self,
        indices: &ArrayRef<I, impl Dimension>,
        size: usize,
    ) -> Result<InvertedIndex<ArrayD<u32>>> {
        run!(self, |on| invert_indices(&on.load(indices)?, size))
    }

    /// [`scatter_reduce`](crate::scatter_reduce()) on this device.
    pub fn scatter_reduce<T: Value>(
        &self,
        rows: &ArrayRef<T, impl Dimension>,
        inverted: &InvertedIndex<ArrayD<u32>>,
        reduction: Reduction,
    ) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        run!(self, |on| scatter_reduce(&on.load(rows)?, &inverted.try_map(|table| on.load(table))?, reduction))
    }

    /// [`scatter_reduce_indices`](crate::scatter_reduce_indices()) on this device.
    pub fn scatter_reduce_indices<T: Value, I: Index>(
        &self,
        rows: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
        size: usize,
        reduction: Reduction,
        traced: bool,
    ) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        run!(self, |on| scatter_reduce_indices(&on.load(rows)?, &on.load(indices)?, size, reduction, traced))
    }

    /// [`scatter_reduce_backward`](crate::scatter_reduce_backward()) on this device.
    pub fn scatter_reduce_backward<T: Feature, I: Index>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
        trace: &ArrayRef<i32, impl Dimension>,
        reduction: Reduction,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| scatter_reduce_backward(&on.load(gradient)?, &on.load(indices)?, &on.load(trace)?, reduction))
    }

    /// [`segment_reduce`](crate::segment_reduce()) on this device.
    pub fn segment_reduce<'a, T: Value>(
        &self,
        rows: &ArrayRef<T, impl Dimension>,
        offsets: impl Into<Segments<'a>>,
        reduction: Reduction,
    ) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        run!(self, |on| segment_reduce(&on.load(rows)?, offsets, reduction))
    }

    /// [`segment_reduce_backward`](crate::segment_reduce_backward()) on this device.
    pub fn segment_reduce_backward<'a, T: Feature>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        offsets: impl Into<Segments<'a>>,
        count: usize,
        trace: &ArrayRef<i32, impl Dimension>,
        reduction: Reduction,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| segment_reduce_backward(&on.load(gradient)?, offsets, count, &on.load(trace)?, reduction))
    }

    /// [`interpolate`](crate::interpolate()) on this device.
    pub fn interpolate<T: Feature, I: Index>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
        weights: &ArrayRef<T::Sum, impl Dimension>,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| interpolate(&on.load(features)?, &on.load(indices)?, &on.load(weights)?))
    }

    /// [`interpolate_feature_gradient`](crate::interpolate_feature_gradient()) on this device.
    pub fn interpolate_feature_gradient<T: Feature, I: Index>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
        weights: &ArrayRef<T::Sum, impl Dimension>,
        size: usize,
        options: &rows::Options,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| interpolate_feature_gradient(
            &on.load(gradient)?,
            &on.load(indices)?,
            &on.load(weights)?,
            size,
            options
        ))
    }

    /// [`interpolate_weight_gradient`](crate::interpolate_weight_gradient()) on this device.
    pub fn interpolate_weight_gradient<T: Feature, I: Index>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        features: &ArrayRef<T, impl Dimension>,
        indices: &ArrayRef<I, impl Dimension>,
    ) -> Result<ArrayD<T::Sum>> {
        run!(self, |on| interpolate_weight_gradient(&on.load(gradient)?, &on.load(features)?, &on.load(indices)?))
    }

    /// [`sparse::voxelize`](crate::sparse::voxelize()) on this device.
    pub fn voxelize<T: Real>(&self, points: &ArrayRef<T, impl Dimension>, options: &VoxelOptions) -> Result<Voxels> {
        run!(self, |on| sparse::voxelize(&on.load(points)?, options))
    }

    /// [`sparse::rulebook`](crate::sparse::rulebook()) on this device.
    pub fn rulebook<I: Index>(
        &self,
        coords: &ArrayRef<I, impl Dimension>,
        spatial_shape: &[usize],
        options: &RulebookOptions,
    ) -> Result<Rulebook> {
        run!(self, |on| sparse::rulebook(&on.load(coords)?, spatial_shape, options))
    }

    /// [`sparse::to_dense`](crate::sparse::to_dense()) on this device.
    pub fn to_dense<T: Feature, I: Index>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        coords: &ArrayRef<I, impl Dimension>,
        spatial_shape: &[usize],
        batch_size: usize,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| sparse::to_dense(&on.load(features)?, &on.load(coords)?, spatial_shape, batch_size))
    }

    /// [`sparse::to_dense_backward`](crate::sparse::to_dense_backward()) on this device.
    pub fn to_dense_backward<T: Feature, I: Index>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        coords: &ArrayRef<I, impl Dimension>,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| sparse::to_dense_backward(&on.load(gradient)?, &on.load(coords)?))
    }

    /// [`sparse::from_dense`](crate::sparse::from_dense()) on this device.
    pub fn from_dense<T: Feature>(&self, dense: &ArrayRef<T, impl Dimension>) -> Result<(ArrayD<T>, ArrayD<i32>)> {
        run!(self, |on| sparse::from_dense(&on.load(dense)?))
    }

    /// [`sparse::conv`](crate::sparse::conv()) on this device.
    pub fn conv<T: Feature>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        weight: &ArrayRef<T, impl Dimension>,
        rules: &Rulebook,
        bias: Option<&ArrayRef1<T>>,
    ) -> Result<Array2<T>> {
        let rows = run!(self, |on| sparse::conv_on(
            &on.load(features)?.view(),
            &on.load(weight)?.view(),
            &on.load_rules(rules)?.links(),
            bias.map(|bias| on.load(bias)).transpose()?.as_ref().map(|bias| bias.view()),
            &Default::default(),
        ));
        rows.map(matrix)
    }

    /// [`sparse::conv_input_gradient`](crate::sparse::conv_input_gradient()) on this device.
    pub fn conv_input_gradient<T: Feature>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        weight: &ArrayRef<T, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<Array2<T>> {
        let rows = run!(self, |on| sparse::conv_input_gradient_on(
            &on.load(gradient)?.view(),
            &on.load(weight)?.view(),
            &on.load_rules(rules)?.links(),
            &Default::default(),
        ));
        rows.map(matrix)
    }

    /// [`sparse::conv_weight_gradient`](crate::sparse::conv_weight_gradient()) on this device.
    pub fn conv_weight_gradient<T: Feature>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        gradient: &ArrayRef<T, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| sparse::conv_weight_gradient_on(
            &on.load(features)?.view(),
            &on.load(gradient)?.view(),
            &on.load_rules(rules)?.links(),
            &Default::default(),
        ))
    }

    /// [`sparse::max_pool`](crate::sparse::max_pool()) on this device.
    pub fn max_pool<T: Feature>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        run!(self, |on| sparse::max_pool(&on.load(features)?, &on.load_rules(rules)?))
    }

    /// [`sparse::max_pool_backward`](crate::sparse::max_pool_backward()) on this device.
    pub fn max_pool_backward<T: Feature>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        trace: &ArrayRef<i32, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| sparse::max_pool_backward(&on.load(gradient)?, &on.load(trace)?, &on.load_rules(rules)?))
    }

    /// [`sparse::average_pool`](crate::sparse::average_pool()) on this device.
    pub fn average_pool<T: Feature>(
        &self,
        features: &ArrayRef<T, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
        run!(self, |on| sparse::average_pool(&on.load(features)?, &on.load_rules(rules)?))
    }

    /// [`sparse::average_pool_backward`](crate::sparse::average_pool_backward()) on this device.
    pub fn average_pool_backward<T: Feature>(
        &self,
        gradient: &ArrayRef<T, impl Dimension>,
        trace: &ArrayRef<i32, impl Dimension>,
        rules: &Rulebook,
    ) -> Result<ArrayD<T>> {
        run!(self, |on| sparse::average_pool_backward(&on.load(gradient)?, &on.load(trace)?, &on.load_rules(rules)?))
    }
}
