mod segmentations;

use polykern::raster::{Dice, Layout, Options, Target};
use polykern::{Real, cuda};
use polykern_gpu::Kind;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Array, Counts, count};
use crate::call::{Call, Object};
use crate::error::exception;
use crate::library::Scalar;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(rasterize, module)?)?;
    module.add_function(wrap_pyfunction!(rasterize_backward, module)?)?;
    module.add_function(wrap_pyfunction!(polygon_dice, module)?)?;
    module.add_function(wrap_pyfunction!(polygon_dice_backward, module)?)?;
    module.add_function(wrap_pyfunction!(coco_masks, module)?)?;
    module.add_function(wrap_pyfunction!(segmentations::pack_segmentations, module)?)
}

/// `lengths`, `ring_offsets` and `shape_offsets`, as given.
type Tables<'a, 'py> = [Option<&'a Object<'py>>; 3];

/// A call on a batch of shapes.
struct Shapes<'py> {
    call: Call<'py>,
    vertices: Array<'py>,
    tables: [Option<Counts>; 3],
}

impl<'py> Shapes<'py> {
    fn new(
        vertices: &Object<'py>,
        [lengths, rings, shapes]: Tables<'_, 'py>,
        others: &[&Array<'py>],
    ) -> PyResult<Self> {
        let vertices = Array::new("vertices", vertices)?;
        let call = Call::new(&vertices, others)?;
        let tables = [
            call.counts("lengths", lengths)?,
            call.counts("ring_offsets", rings)?,
            call.counts("shape_offsets", shapes)?,
        ];
        Ok(Self { call, vertices, tables })
    }

    fn layout(&self) -> PyResult<Layout<'_>> {
        match self.tables.each_ref().map(|table| table.as_ref().map(|table| table.ints(self.call.stream.as_ref()))) {
            [None, None, None] => Ok(Layout::Full),
            [Some(lengths), None, None] => Ok(Layout::Lengths(lengths)),
            [None, Some(ring_offsets), None] => Ok(Layout::Rings(ring_offsets)),
            [None, Some(ring_offsets), Some(shape_offsets)] => Ok(Layout::Shapes { ring_offsets, shape_offsets }),
            [None, None, Some(_)] => Err(PyValueError::new_err("shape_offsets counts rings; give ring_offsets too")),
            [Some(_), ..] => Err(PyValueError::new_err(
                "both lengths and offsets are given; use the first for a padded batch or the second for a packed one",
            )),
        }
    }

    fn options(&self, mode: &str, inv_smoothness: f64, pixel_center: f64) -> PyResult<Options<'_>> {
        let options =
            Options::default().mode(mode.parse::<polykern::raster::Mode>().map_err(exception)?).layout(self.layout()?);
        Ok(options.inv_smoothness(inv_smoothness).pixel_center(pixel_center))
    }
}

fn image_size(height: &Object<'_>, width: &Object<'_>) -> PyResult<(usize, usize)> {
    Ok((count("height", height)?, count("width", width)?))
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn rasterize<'py>(
    vertices: &Object<'py>,
    lengths: Option<&Object<'py>>,
    ring_offsets: Option<&Object<'py>>,
    shape_offsets: Option<&Object<'py>>,
    height: &Object<'py>,
    width: &Object<'py>,
    mode: &str,
    inv_smoothness: f64,
    pixel_center: f64,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Real>(
        shapes: &Shapes<'py>,
        (height, width): (usize, usize),
        options: &Options,
    ) -> PyResult<Object<'py>> {
        let (call, vertices) = (&shapes.call, shapes.vertices.typed::<T>()?);
        match &call.stream {
            None => call.host_result(call.run(|| polykern::rasterize(&vertices.host(), height, width, options))?),
            Some(stream) => call
                .device_result(call.run(|| cuda::rasterize(stream, vertices.device(stream), height, width, options))?),
        }
    }
    let shapes = Shapes::new(vertices, [lengths, ring_offsets, shape_offsets], &[])?;
    let run = if shapes.vertices.needs_f64()? { run::<f64> } else { run::<f32> };
    run(&shapes, image_size(height, width)?, &shapes.options(mode, inv_smoothness, pixel_center)?)
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn rasterize_backward<'py>(
    vertices: &Object<'py>,
    lengths: Option<&Object<'py>>,
    ring_offsets: Option<&Object<'py>>,
    shape_offsets: Option<&Object<'py>>,
    image_gradient: &Object<'py>,
    mode: &str,
    inv_smoothness: f64,
    pixel_center: f64,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Real>(shapes: &Shapes<'py>, upstream: &Array<'py>, options: &Options) -> PyResult<Object<'py>> {
        let (call, vertices, upstream) = (&shapes.call, shapes.vertices.typed::<T>()?, upstream.typed::<T>()?);
        match &call.stream {
            None => call
                .host_result(call.run(|| polykern::rasterize_backward(&vertices.host(), &upstream.host(), options))?),
            Some(stream) => {
                call.device_result(call.run(|| {
                    cuda::rasterize_backward(stream, vertices.device(stream), upstream.device(stream), options)
                })?)
            }
        }
    }
    let upstream = Array::new("image_gradient", image_gradient)?;
    upstream.needs_f64()?;
    let shapes = Shapes::new(vertices, [lengths, ring_offsets, shape_offsets], &[&upstream])?;
    let run = if shapes.vertices.needs_f64()? { run::<f64> } else { run::<f32> };
    run(&shapes, &upstream, &shapes.options(mode, inv_smoothness, pixel_center)?)
}

/// `run::<T, U>` for the vertices' and the target's types. A target of bytes is read as it is.
macro_rules! for_dice_types {
    ($run:ident, $shapes:expr, $target:expr) => {
        match ($shapes.vertices.needs_f64()?, $target.memory.scalar) {
            (false, Scalar::Exact(Kind::Bool)) => $run::<f32, bool>,
            (false, Scalar::Exact(Kind::U8)) => $run::<f32, u8>,
            (true, Scalar::Exact(Kind::Bool)) => $run::<f64, bool>,
            (true, Scalar::Exact(Kind::U8)) => $run::<f64, u8>,
            (wide, _) => {
                $target.needs_f64()?;
                if wide { $run::<f64, f64> } else { $run::<f32, f32> }
            }
        }
    };
}

#[pyfunction]
fn polygon_dice<'py>(
    vertices: &Object<'py>,
    lengths: Option<&Object<'py>>,
    ring_offsets: Option<&Object<'py>>,
    shape_offsets: Option<&Object<'py>>,
    target: &Object<'py>,
    inv_smoothness: f64,
    pixel_center: f64,
) -> PyResult<(Object<'py>, Object<'py>)> {
    fn run<'py, T: Real, U: Target<T>>(
        shapes: &Shapes<'py>,
        target: &Array<'py>,
        options: &Options,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let (call, vertices, target) = (&shapes.call, shapes.vertices.typed::<T>()?, target.typed::<U>()?);
        let Some(stream) = &call.stream else {
            let dice = call.run(|| polykern::polygon_dice(&vertices.host(), &target.host(), options))?;
            return Ok((call.host_result(dice.loss)?, call.host_result(dice.denominator)?));
        };
        let dice = call.run(|| cuda::polygon_dice(stream, vertices.device(stream), target.device(stream), options))?;
        Ok((call.device_result(dice.loss)?, call.device_result(dice.denominator)?))
    }
    let target = Array::new("target", target)?;
    let shapes = Shapes::new(vertices, [lengths, ring_offsets, shape_offsets], &[&target])?;
    for_dice_types!(run, shapes, target)(&shapes, &target, &shapes.options("mask", inv_smoothness, pixel_center)?)
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn polygon_dice_backward<'py>(
    vertices: &Object<'py>,
    lengths: Option<&Object<'py>>,
    ring_offsets: Option<&Object<'py>>,
    shape_offsets: Option<&Object<'py>>,
    target: &Object<'py>,
    loss: &Object<'py>,
    denominator: &Object<'py>,
    loss_gradient: &Object<'py>,
    inv_smoothness: f64,
    pixel_center: f64,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Real, U: Target<T>>(
        shapes: &Shapes<'py>,
        arrays: [&Array<'py>; 4],
        options: &Options,
    ) -> PyResult<Object<'py>> {
        let (call, vertices, target) = (&shapes.call, shapes.vertices.typed::<T>()?, arrays[0].typed::<U>()?);
        let (loss, denominator, upstream) = (arrays[1].typed::<T>()?, arrays[2].typed::<T>()?, arrays[3].typed::<T>()?);
        match &call.stream {
            None => call.host_result(call.run(|| {
                let dice = Dice::new(loss.host(), denominator.host());
                polykern::polygon_dice_backward(&vertices.host(), &target.host(), &dice, &upstream.host(), options)
            })?),
            Some(stream) => call.device_result(call.run(|| {
                let (dice, upstream) =
                    (Dice::new(loss.device(stream), denominator.device(stream)), upstream.device(stream));
                cuda::polygon_dice_backward(
                    stream,
                    vertices.device(stream),
                    target.device(stream),
                    &dice,
                    upstream,
                    options,
                )
            })?),
        }
    }
    let (target, upstream) = (Array::new("target", target)?, Array::new("loss_gradient", loss_gradient)?);
    let arrays = [&target, &Array::new("loss", loss)?, &Array::new("denominator", denominator)?, &upstream];
    let shapes = Shapes::new(vertices, [lengths, ring_offsets, shape_offsets], &arrays)?;
    for_dice_types!(run, shapes, target)(&shapes, arrays, &shapes.options("mask", inv_smoothness, pixel_center)?)
}

#[pyfunction]
fn coco_masks<'py>(
    vertices: &Object<'py>,
    ring_offsets: Option<&Object<'py>>,
    shape_offsets: Option<&Object<'py>>,
    boxes: Option<&Object<'py>>,
    height: &Object<'py>,
    width: &Object<'py>,
) -> PyResult<Object<'py>> {
    fn run<'py, B: Real>(
        shapes: &Shapes<'py>,
        boxes: Option<&Array<'py>>,
        (height, width): (usize, usize),
    ) -> PyResult<Object<'py>> {
        let (call, vertices, layout) = (&shapes.call, shapes.vertices.typed::<f64>()?, shapes.layout()?);
        let boxes = boxes.map(Array::typed::<B>).transpose()?;
        match &call.stream {
            None => call.host_result(call.run(|| match &boxes {
                None => polykern::coco_masks(&vertices.host(), height, width, layout),
                Some(boxes) => polykern::coco_masks_in_boxes(&vertices.host(), &boxes.host(), height, width, layout),
            })?),
            Some(stream) => call.device_result(call.run(|| match (vertices.device(stream), &boxes) {
                (vertices, None) => cuda::coco_masks(stream, vertices, height, width, layout),
                (vertices, Some(boxes)) => {
                    cuda::coco_masks_in_boxes(stream, vertices, boxes.device(stream), height, width, layout)
                }
            })?),
        }
    }
    let boxes = boxes.map(|boxes| Array::new("boxes", boxes)).transpose()?;
    let shapes = Shapes::new(vertices, [None, ring_offsets, shape_offsets], boxes.as_ref().as_slice())?;
    shapes.vertices.needs_f64()?;
    let run = if boxes.as_ref().map_or(Ok(true), Array::needs_f64)? { run::<f64> } else { run::<f32> };
    run(&shapes, boxes.as_ref(), image_size(height, width)?)
}
