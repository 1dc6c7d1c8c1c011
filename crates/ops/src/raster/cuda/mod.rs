//! Rasterization on a GPU. No call waits for the device.

mod plan;
mod programs;

use polykern_gpu::{Argument, AsView, DeviceArray, Kind, Launch, Program, Ptr, Stream, View};

pub(super) use self::plan::Plan;
#[cfg(test)]
pub(super) use self::programs::all as programs;
use super::{Dice, Layout, Mode, Options, Outlines, Settings, Target, coco};
use crate::base::batch::flat;
use crate::base::gpu::{BatchArgument, DeviceBatch, begin, checking};
use crate::{Ints, Real, Result};

/// The warps of a block of coco.cu.
const COCO_WARPS: usize = 4;

/// `Outlines` in shapes.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct OutlinesArgument<T> {
    vertices: Ptr<T>,
    rings: BatchArgument,
    shapes: BatchArgument,
}

// SAFETY: the layout is that of `Outlines` in shapes.cuh.
unsafe impl<T: Real> Argument for OutlinesArgument<T> {}

/// `Targets` in dice.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Targets {
    pixels: Ptr<u8>,
    are_bytes: bool,
    are_flags: bool,
}

// SAFETY: the layout is that of `Targets` in dice.cu.
unsafe impl Argument for Targets {}

impl Targets {
    fn new<T: Real, U: Target<T>>(stream: &Stream, target: View<U>) -> Result<Self> {
        let pixels = target.ptr_on(stream, "target")?.cast();
        Ok(Self { pixels, are_bytes: size_of::<U>() == 1, are_flags: U::KIND == Kind::Bool })
    }
}

/// A batch on the device, for as long as this lives. Kernels check the offsets that the host has not.
pub(super) struct Input<'a, T> {
    stream: &'a Stream,
    vertices: View<'a, T>,
    outlines: Outlines<'a>,
    argument: OutlinesArgument<T>,
    _tables: [DeviceBatch; 2],
}

/// Reads a batch back, and hands it to `check` as a CPU call would see it.
fn check_on_host<T: Real>(
    vertices: View<T>,
    outlines: &Outlines,
    check: impl FnOnce(&super::layout::Shapes<T>) -> Result<()>,
) -> Result<()> {
    let [rings, shapes] =
        [outlines.rings, outlines.shapes].map(|batch| batch.table().map(|table| table.read()).transpose());
    let (rings, shapes) = (rings?, shapes?);
    let layout = match (rings.as_deref().map(Ints::Host), shapes.as_deref().map(Ints::Host)) {
        (None, _) => Layout::Full,
        (Some(ring_offsets), Some(shape_offsets)) => Layout::Shapes { ring_offsets, shape_offsets },
        (Some(offsets), None) if outlines.rings.is_packed() => Layout::Rings(offsets),
        (Some(lengths), None) => Layout::Lengths(lengths),
    };
    check(&Outlines::new(vertices.shape(), layout)?.read(&vertices.to_host()?)?)
}

impl<'a, T: Real> Input<'a, T> {
    pub fn new(stream: &'a Stream, vertices: View<'a, T>, outlines: Outlines<'a>) -> Result<Self> {
        begin(stream)?;
        if checking() {
            check_on_host(vertices, &outlines, |_| Ok(()))?;
        }
        let tables = [DeviceBatch::new(stream, &outlines.rings)?, DeviceBatch::new(stream, &outlines.shapes)?];
        let (rings, shapes) = (tables[0].argument, tables[1].argument);
        let argument = OutlinesArgument { vertices: vertices.ptr_on(stream, "vertices")?, rings, shapes };
        Ok(Self { stream, vertices, outlines, argument, _tables: tables })
    }

    /// A number for each ring, whose sign makes its area count up if it is an outer ring and down if it is a hole.
    fn ring_signs(&self) -> Result<DeviceArray<f64>> {
        let (program, rings) = (programs::coverage::<T>(), self.outlines.rings.items);
        let areas = self.stream.empty(&[rings])?;
        // Bad offsets on the device can leave rings with no shape to look up.
        if self.outlines.count() == 0 {
            return Ok(areas);
        }
        // SAFETY: a block writes its ring's number.
        unsafe { self.stream.launch(&program, "ring_areas", Launch::new(rings, 32), (self.argument, areas.ptr())) }?;
        if !self.outlines.shapes.is_packed() {
            return Ok(areas);
        }
        let signs = self.stream.empty(&[rings])?;
        let arguments = (self.argument, areas.ptr(), signs.ptr());
        // SAFETY: as above.
        unsafe { self.stream.launch(&program, "ring_signs", Launch::new(rings, 32), arguments) }?;
        Ok(signs)
    }

    pub fn render(&self, settings: &Settings<T>, plan: Plan) -> Result<DeviceArray<T>> {
        let Self { stream, outlines, argument, .. } = self;
        let (images, canvas) =
            (stream.empty(&outlines.shape(&[settings.height, settings.width]))?, plan.canvas(settings));
        if settings.mode == Mode::Coverage {
            let signs = outlines.shapes.is_packed().then(|| self.ring_signs()).transpose()?;
            let signs = signs.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
            let arguments = (*argument, canvas, settings.falloff.shift, signs, images.ptr());
            let launch = plan.coverage_launch();
            // SAFETY: there is an image for each shape, and a sign for each ring or none.
            unsafe { stream.launch(&programs::coverage::<T>(), "forward", launch, arguments) }?;
        } else {
            let arguments = (*argument, canvas, settings.falloff, images.ptr());
            // SAFETY: there is an image for each shape.
            unsafe { stream.launch(&programs::distance(settings), "forward", plan.launch().early(), arguments) }?;
        }
        Ok(images)
    }

    /// The sum of the `plan.parts` copies of the gradient that `fill` writes.
    fn sum_copies(
        &self,
        program: &Program,
        plan: Plan,
        fill: impl FnOnce(Ptr<T>) -> Result<()>,
    ) -> Result<DeviceArray<T>> {
        let (stream, size) = (self.stream, self.vertices.len());
        let gradient = stream.empty(self.vertices.shape())?;
        let copies = (plan.parts > 1).then(|| stream.empty(&[plan.parts, size])).transpose()?;
        let first = copies.as_ref().unwrap_or(&gradient).ptr();
        if [self.outlines.rings, self.outlines.shapes].iter().any(|batch| batch.is_packed() && !batch.is_known()) {
            // Bad offsets leave vertices in no shape. They get NaN.
            // SAFETY: these are the copies.
            unsafe { stream.fill_bytes(first, plan.parts * size, 0xff) }?;
        }
        fill(first)?;
        if copies.is_some() {
            let arguments = (first, plan.parts as i32, size as i32, gradient.ptr());
            // SAFETY: the sizes are those of the two arrays.
            unsafe { stream.launch(program, "sum_parts", Launch::new(size.div_ceil(32), 256).early(), arguments) }?;
        }
        Ok(gradient)
    }

    /// `upstream` has an image for each shape.
    pub fn differentiate(&self, settings: &Settings<T>, plan: Plan, upstream: View<T>) -> Result<DeviceArray<T>> {
        let Self { stream, argument, .. } = self;
        let (upstream, canvas) = (upstream.ptr_on(stream, "image_gradient")?, plan.canvas(settings));
        match settings.mode {
            Mode::HardMask => Ok(stream.zeros(self.vertices.shape())?),
            Mode::Coverage => {
                let (program, signs) = (programs::coverage::<T>(), self.ring_signs()?);
                let launch = plan.coverage_launch();
                self.sum_copies(&program, plan, |copies| {
                    let arguments = (*argument, canvas, settings.falloff.shift, signs.ptr(), upstream, copies);
                    // SAFETY: there is an image for each shape, a sign for each ring and a copy for each part.
                    Ok(unsafe { stream.launch(&program, "backward", launch, arguments) }?)
                })
            }
            _ => {
                let program = programs::distance(settings);
                self.sum_copies(&program, plan, |copies| {
                    let arguments = (*argument, canvas, settings.falloff, upstream, copies);
                    // SAFETY: there is an image for each shape and a copy for each part.
                    Ok(unsafe { stream.launch(&program, "backward", plan.launch().early(), arguments) }?)
                })
            }
        }
    }

    /// `target` has an image for each shape.
    pub fn dice<U: Target<T>>(
        &self,
        settings: &Settings<T>,
        plan: Plan,
        target: View<U>,
    ) -> Result<Dice<DeviceArray<T>>> {
        let Self { stream, outlines, argument, .. } = self;
        let (program, target) = (programs::dice(settings), Targets::new::<T, U>(stream, target)?);
        let shape = outlines.shape(&[]);
        let (loss, denominator) = (stream.empty(&shape)?, stream.empty(&shape)?);
        let partial = (plan.parts > 1).then(|| stream.empty::<T>(&[outlines.count(), plan.parts, 2])).transpose()?;
        let sums = partial.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
        let arguments =
            (*argument, plan.canvas(settings), settings.falloff, target, sums, loss.ptr(), denominator.ptr());
        // SAFETY: each shape has a target and its results, and each block two sums unless it is alone.
        unsafe { stream.launch(&program, "forward", plan.launch(), arguments) }?;
        if partial.is_some() {
            let arguments = (sums, plan.parts as i32, loss.ptr(), denominator.ptr());
            // SAFETY: as above.
            unsafe { stream.launch(&program, "finish", Launch::new(outlines.count(), 32), arguments) }?;
        }
        Ok(Dice { loss, denominator })
    }

    /// `target` has an image for each shape, and the other arrays a number.
    pub fn differentiate_dice<U: Target<T>>(
        &self,
        settings: &Settings<T>,
        plan: Plan,
        target: View<U>,
        dice: &Dice<View<T>>,
        loss_gradient: View<T>,
    ) -> Result<DeviceArray<T>> {
        let Self { stream, argument, .. } = self;
        let (program, target) = (programs::dice(settings), Targets::new::<T, U>(stream, target)?);
        let (loss, denominator) = (dice.loss.ptr_on(stream, "loss")?, dice.denominator.ptr_on(stream, "denominator")?);
        let (upstream, canvas) = (loss_gradient.ptr_on(stream, "loss_gradient")?, plan.canvas(settings));
        self.sum_copies(&program, plan, |copies| {
            let arguments = (*argument, canvas, settings.falloff, target, loss, denominator, upstream, copies);
            // SAFETY: each shape has a target and its three numbers, and each part a copy.
            Ok(unsafe { stream.launch(&program, "backward", plan.launch(), arguments) }?)
        })
    }
}

pub fn rasterize<T: Real>(
    stream: &Stream,
    vertices: View<T>,
    height: usize,
    width: usize,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let (settings, outlines) = Settings::for_images(vertices.shape(), height, width, options)?;
    Input::new(stream, vertices, outlines)?.render(&settings, Plan::forward(&outlines, &settings, stream.properties()))
}

pub fn rasterize_backward<T: Real>(
    stream: &Stream,
    vertices: View<T>,
    image_gradient: View<T>,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let (settings, outlines) = Settings::like(vertices.shape(), "image_gradient", image_gradient.shape(), options)?;
    let plan = Plan::backward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.differentiate(&settings, plan, image_gradient)
}

/// [`polygon_dice`](crate::polygon_dice) on a GPU. A bad shape's loss is NaN.
pub fn polygon_dice<T: Real, U: Target<T>>(
    stream: &Stream,
    vertices: impl AsView<T>,
    target: impl AsView<U>,
    options: &Options,
) -> Result<Dice<DeviceArray<T>>> {
    let (vertices, target) = (vertices.as_view(), target.as_view());
    let (settings, outlines) = Settings::<T>::for_dice(vertices.shape(), target.shape(), &[], options)?;
    let plan = Plan::forward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.dice(&settings, plan, target)
}

/// [`polygon_dice_backward`](crate::polygon_dice_backward) on a GPU.
pub fn polygon_dice_backward<T: Real, U: Target<T>>(
    stream: &Stream,
    vertices: impl AsView<T>,
    target: impl AsView<U>,
    dice: &Dice<impl AsView<T>>,
    loss_gradient: impl AsView<T>,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let (vertices, target, loss_gradient) = (vertices.as_view(), target.as_view(), loss_gradient.as_view());
    let dice = &dice.map(AsView::as_view);
    let per_shape = [dice.loss.shape(), dice.denominator.shape(), loss_gradient.shape()];
    let (settings, outlines) = Settings::<T>::for_dice(vertices.shape(), target.shape(), &per_shape, options)?;
    let plan = Plan::backward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.differentiate_dice(&settings, plan, target, dice, loss_gradient)
}

pub fn coco_masks(
    stream: &Stream,
    vertices: View<f64>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<DeviceArray<bool>> {
    draw_coco::<f64>(stream, vertices, None, height, width, layout)
}

pub fn coco_masks_in_boxes<B: Real>(
    stream: &Stream,
    vertices: View<f64>,
    boxes: View<B>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<DeviceArray<bool>> {
    draw_coco(stream, vertices, Some(boxes), height, width, layout)
}

fn draw_coco<B: Real>(
    stream: &Stream,
    vertices: View<f64>,
    boxes: Option<View<B>>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<DeviceArray<bool>> {
    let outlines = coco::check(vertices.shape(), boxes.map(|boxes| boxes.shape()), height, width, layout)?;
    let input = Input::new(stream, vertices, outlines)?;
    if checking() {
        let boxes = boxes.map(|boxes| boxes.to_host()).transpose()?;
        let boxes = boxes.as_deref().map(flat).transpose()?;
        check_on_host(vertices, &outlines, |shapes| coco::frames(shapes, boxes.as_deref(), height, width).map(drop))?;
    }
    let boxes = boxes.map_or(Ok(Ptr::NULL), |boxes| boxes.ptr_on(stream, "boxes"))?;
    let masks = stream.empty(&outlines.shape(&[height, width]))?;
    let blocks = (outlines.count() * height.div_ceil(32) * width.div_ceil(32)).div_ceil(COCO_WARPS);
    let arguments = (input.argument, boxes, height as i32, width as i32, masks.ptr());
    // SAFETY: each shape has a mask, and a box unless there are none.
    unsafe { stream.launch(&programs::coco::<B>(), "coco_masks", Launch::new(blocks, 32 * COCO_WARPS), arguments) }?;
    Ok(masks)
}
