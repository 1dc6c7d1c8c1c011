use polykern::Real;
use polykern::raster::{Dice, Layout, Mode, Options, Target};
use polykern_gpu::Kind;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Array, Typed};
use crate::call::{Answer, Call};
use crate::error::exception;
use crate::library::Scalar;

pub const TABLE: super::Table = &[
    ("rasterize", rasterize),
    ("rasterize_backward", rasterize_backward),
    ("polygon_dice", |call| dice(call, false)),
    ("polygon_dice_backward", |call| dice(call, true)),
    ("coco_masks", coco_masks),
];

fn layout<'a>(call: &'a Call) -> PyResult<Layout<'a>> {
    match [call.ints("lengths")?, call.ints("ring_offsets")?, call.ints("shape_offsets")?] {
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

fn options<'a>(call: &'a Call) -> PyResult<Options<'a>> {
    let options = Options::default().layout(layout(call)?).inv_smoothness(call.get("inv_smoothness")?);
    Ok(options.pixel_center(call.get("pixel_center")?))
}

fn mode(call: &Call) -> PyResult<Mode> {
    call.get::<String>("mode")?.parse::<Mode>().map_err(exception)
}

fn rasterize<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([vertices], options) = (call.start(["vertices"])?, options(call)?.mode(mode(call)?));
    let (height, width) = (call.count("height")?, call.count("width")?);
    with_type!(T: Real = vertices.real_kind()? => {
        let vertices = vertices.typed::<T>()?;
        run!(call, |on| rasterize(&vertices.on(on), height, width, &options))
    })
}

fn rasterize_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([vertices, gradient], options) =
        (call.start(["vertices", "image_gradient"])?, options(call)?.mode(mode(call)?));
    with_type!(T: Real = vertices.real_kind()? => {
        let (vertices, gradient) = (vertices.typed::<T>()?, gradient.typed()?);
        run!(call, |on| rasterize_backward(&vertices.on(on), &gradient.on(on), &options))
    })
}

/// A target of floats is soft, and any other is a mask.
fn dice<'py>(call: &Call<'py>, backward: bool) -> Answer<'py> {
    let [vertices, target] = call.start(["vertices", "target"])?;
    let is_soft =
        matches!(target.memory.scalar, Scalar::Other | Scalar::Exact(Kind::F16 | Kind::Bf16 | Kind::F32 | Kind::F64));
    with_type!(T: Real = vertices.real_kind()? => match is_soft {
        true => dice_as::<T, T>(call, vertices, target.typed()?, backward),
        false => dice_as::<T, u8>(call, vertices, target.mask()?, backward),
    })
}

fn dice_as<'py, T: Real, U: Target<T>>(
    call: &Call<'py>,
    vertices: &Array,
    target: Typed<U>,
    backward: bool,
) -> Answer<'py> {
    let (vertices, options) = (vertices.typed::<T>()?, options(call)?);
    if !backward {
        return run!(call, |on| polygon_dice(&vertices.on(on), &target.on(on), &options));
    }
    let (loss, denominator, gradient) = (call.typed::<T>("loss")?, call.typed("denominator")?, call.typed("gradient")?);
    run!(call, |on| polygon_dice_backward(
        &vertices.on(on),
        &target.on(on),
        &Dice::new(loss.on(on), denominator.on(on)),
        &gradient.on(on),
        &options,
    ))
}

fn coco_masks<'py>(call: &Call<'py>) -> Answer<'py> {
    let (height, width) = (call.count("height")?, call.count("width")?);
    if call.given("boxes").is_none() {
        let (vertices, layout) = (call.start(["vertices"])?[0].typed()?, layout(call)?);
        return run!(call, |on| coco_masks(&vertices.on(on), height, width, layout));
    }
    let ([vertices, boxes], layout) = (call.start(["vertices", "boxes"])?, layout(call)?);
    with_type!(T: Real = boxes.real_kind()? => {
        let (vertices, boxes) = (vertices.typed()?, boxes.typed::<T>()?);
        run!(call, |on| coco_masks_in_boxes(&vertices.on(on), &boxes.on(on), height, width, layout))
    })
}
