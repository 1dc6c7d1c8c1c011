//! Rasterization on a GPU. No call waits for the device.

mod plan;
mod programs;

use polykern_gpu::{DeviceArray, Launch, Program, Ptr, Stream, View};

pub(super) use self::plan::Plan;
use self::plan::{needs_edge_orders, shape_launch};
#[cfg(test)]
pub(super) use self::programs::all as programs;
use super::target::{DeviceTargets, Targets, check_range};
use super::{Dice, Layout, Mode, Options, Outlines, Settings, coco};
use crate::base::batch::flat;
use crate::base::gpu::{BatchArgument, DeviceBatch, begin, checking, mirror};
use crate::{Ints, Real, Result};

/// The warps of a block of coco.cu.
const COCO_WARPS: usize = 4;
const BAD_SHAPE: &str = "item {} of vertices holds a NaN or a coordinate out of range, or has an impossible length or \
                         offset";
const BAD_COCO_SHAPE: &str = "item {} of vertices or boxes holds a NaN or a coordinate out of range, or has an \
                              impossible length or offset";

/// `Outlines` in shapes.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct OutlinesArgument<T> {
    vertices: Ptr<T>,
    rings: BatchArgument,
    shapes: BatchArgument,
}

mirror!(OutlinesArgument<T> as "Outlines" in "shapes.cuh" { vertices, rings, shapes });

/// `Targets` in dice.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct TargetsArgument {
    pixels: Ptr<u8>,
    is_mask: bool,
}

mirror!(TargetsArgument as "Targets" in "dice.cu" { pixels, is_mask });

impl TargetsArgument {
    fn new<T: Real>(stream: &Stream, target: DeviceTargets<T>, settings: &Settings<T>) -> Result<Self> {
        match target {
            Targets::Mask(bytes) => Ok(Self { pixels: bytes.ptr_on(stream, "target")?, is_mask: true }),
            Targets::Soft(floats) => {
                if checking() {
                    check_range(&flat(&floats.to_host()?)?, 0, settings)?;
                }
                Ok(Self { pixels: floats.ptr_on(stream, "target")?.cast(), is_mask: false })
            }
        }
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

    /// Images with no pixels have no place for a NaN, so for them a bad shape is a deferred error.
    fn check_if_empty(self, operation: &'static str, settings: &Settings<T>) -> Result<Self> {
        if settings.height == 0 || settings.width == 0 {
            let arguments = (self.argument, self.stream.error_slot(operation, BAD_SHAPE)?);
            // SAFETY: the kernel only reads the batch.
            unsafe {
                self.stream.launch(
                    &programs::check::<T>(),
                    "report_bad_shapes",
                    shape_launch(&self.outlines),
                    arguments,
                )
            }?;
        }
        Ok(self)
    }

    /// An array for the vertices' gradient or for copies of it. Kernels then write each shape's part.
    fn new_gradient(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        let gradient = self.stream.empty(shape)?;
        if [self.outlines.rings, self.outlines.shapes].iter().any(|batch| batch.is_packed() && !batch.is_known()) {
            // Bad offsets leave vertices in no shape. They get NaN.
            // SAFETY: this is the array's length.
            unsafe { self.stream.fill_bytes(gradient.ptr(), gradient.view().len(), 0xff) }?;
        }
        Ok(gradient)
    }

    /// The vertices' gradient from four numbers for each edge, or zeros if that pointer is null. A bad shape gets NaN.
    fn sum_edges(&self, edge_gradients: Ptr<T>) -> Result<DeviceArray<T>> {
        let (gradient, launch) = (self.new_gradient(self.vertices.shape())?, shape_launch(&self.outlines).early());
        let arguments = (self.argument, edge_gradients, gradient.ptr());
        // SAFETY: both arrays have a row for each vertex.
        unsafe { self.stream.launch(&programs::sum_edges::<T>(), "sum_edges", launch, arguments) }?;
        Ok(gradient)
    }

    /// Room for each block of coverage.cu to reorder its shape's edges, if they may not all fit in shared memory.
    fn edge_orders(&self, plan: Plan) -> Result<Option<DeviceArray<u32>>> {
        let shape = [plan.parts, self.outlines.rings.rows()];
        Ok(needs_edge_orders::<T>(&self.outlines).then(|| self.stream.empty(&shape)).transpose()?)
    }

    pub fn render(&self, settings: &Settings<T>, plan: Plan) -> Result<DeviceArray<T>> {
        let Self { stream, outlines, argument, .. } = self;
        let images = stream.empty(&outlines.shape(&[settings.height, settings.width]))?;
        if settings.mode == Mode::Coverage {
            let plan = plan.for_coverage(outlines, settings);
            let orders = self.edge_orders(plan)?;
            let orders = orders.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
            let arguments = (*argument, plan.canvas(settings), settings.falloff.shift, orders, images.ptr());
            // SAFETY: there is an image for each shape, and an order for each part if one is needed.
            unsafe { stream.launch(&programs::coverage::<T>(), "forward", plan.launch(), arguments) }?;
        } else {
            let arguments = (*argument, plan.canvas(settings), settings.falloff, images.ptr());
            // SAFETY: there is an image for each shape.
            unsafe {
                stream.launch(
                    &programs::distance(settings, plan.is_solo()),
                    "forward",
                    plan.launch().early(),
                    arguments,
                )
            }?;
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
        if plan.parts == 1 {
            let gradient = self.new_gradient(self.vertices.shape())?;
            fill(gradient.ptr())?;
            return Ok(gradient);
        }
        let (gradient, copies) = (stream.empty(self.vertices.shape())?, self.new_gradient(&[plan.parts, size])?);
        fill(copies.ptr())?;
        let arguments = (copies.ptr(), plan.parts as i32, size as i32, gradient.ptr());
        // SAFETY: the sizes are those of the two arrays.
        unsafe { stream.launch(program, "sum_parts", Launch::new(size.div_ceil(32), 256).early(), arguments) }?;
        Ok(gradient)
    }

    /// `upstream` has an image for each shape.
    pub fn differentiate(&self, settings: &Settings<T>, plan: Plan, upstream: View<T>) -> Result<DeviceArray<T>> {
        let Self { stream, outlines, argument, .. } = self;
        let upstream = upstream.ptr_on(stream, "image_gradient")?;
        match settings.mode {
            Mode::HardMask => self.sum_edges(Ptr::NULL),
            Mode::Coverage => {
                let (program, plan) = (programs::coverage::<T>(), plan.for_coverage(outlines, settings));
                let orders = self.edge_orders(plan)?;
                let orders = orders.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
                self.sum_copies(&program, plan, |copies| {
                    let arguments =
                        (*argument, plan.canvas(settings), settings.falloff.shift, orders, upstream, copies);
                    // SAFETY: there is an image for each shape, and for each part a copy and, if needed, an order.
                    Ok(unsafe { stream.launch(&program, "backward", plan.launch(), arguments) }?)
                })
            }
            _ => {
                let program = programs::distance(settings, plan.is_solo());
                self.sum_copies(&program, plan, |copies| {
                    let arguments = (*argument, plan.canvas(settings), settings.falloff, upstream, copies);
                    // SAFETY: there is an image for each shape and a copy for each part.
                    Ok(unsafe { stream.launch(&program, "backward", plan.launch().early(), arguments) }?)
                })
            }
        }
    }

    /// `target` has an image for each shape.
    pub fn dice(&self, settings: &Settings<T>, plan: Plan, target: DeviceTargets<T>) -> Result<Dice<DeviceArray<T>>> {
        let Self { stream, outlines, argument, .. } = self;
        let (program, target) =
            (programs::dice(settings, plan.is_solo()), TargetsArgument::new(stream, target, settings)?);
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
    pub fn differentiate_dice(
        &self,
        settings: &Settings<T>,
        plan: Plan,
        target: DeviceTargets<T>,
        dice: &Dice<View<T>>,
        loss_gradient: View<T>,
    ) -> Result<DeviceArray<T>> {
        let Self { stream, argument, .. } = self;
        let (program, target) =
            (programs::dice(settings, plan.is_solo()), TargetsArgument::new(stream, target, settings)?);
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
    let plan = Plan::forward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.check_if_empty("rasterize", &settings)?.render(&settings, plan)
}

pub fn rasterize_backward<T: Real>(
    stream: &Stream,
    vertices: View<T>,
    image_gradient: View<T>,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let (settings, outlines) = Settings::like(vertices.shape(), "image_gradient", image_gradient.shape(), options)?;
    let plan = Plan::backward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.check_if_empty("rasterize_backward", &settings)?.differentiate(
        &settings,
        plan,
        image_gradient,
    )
}

pub fn polygon_dice<T: Real>(
    stream: &Stream,
    vertices: View<T>,
    target: DeviceTargets<T>,
    options: &Options,
) -> Result<Dice<DeviceArray<T>>> {
    let (settings, outlines) = Settings::<T>::for_dice(vertices.shape(), target.shape(), &[], options)?;
    let plan = Plan::forward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.check_if_empty("polygon_dice", &settings)?.dice(&settings, plan, target)
}

pub fn polygon_dice_backward<T: Real>(
    stream: &Stream,
    vertices: View<T>,
    target: DeviceTargets<T>,
    dice: &Dice<View<T>>,
    loss_gradient: View<T>,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let per_shape = [dice.loss.shape(), dice.denominator.shape(), loss_gradient.shape()];
    let (settings, outlines) = Settings::<T>::for_dice(vertices.shape(), target.shape(), &per_shape, options)?;
    let plan = Plan::backward(&outlines, &settings, stream.properties());
    Input::new(stream, vertices, outlines)?.check_if_empty("polygon_dice_backward", &settings)?.differentiate_dice(
        &settings,
        plan,
        target,
        dice,
        loss_gradient,
    )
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
    // A mask with no pixels still has a warp, which checks its shape.
    let blocks = (outlines.count() * height.div_ceil(32).max(1) * width.div_ceil(32).max(1)).div_ceil(COCO_WARPS);
    let errors = stream.error_slot("coco_masks", BAD_COCO_SHAPE)?;
    let arguments = (input.argument, boxes, height as i32, width as i32, masks.ptr(), errors);
    // SAFETY: each shape has a mask, and a box unless there are none.
    unsafe { stream.launch(&programs::coco::<B>(), "coco_masks", Launch::new(blocks, 32 * COCO_WARPS), arguments) }?;
    Ok(masks)
}
