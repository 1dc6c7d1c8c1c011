use polykern::boxes::{IouOptions, Mode, NmsOptions};
use pyo3::prelude::*;

use crate::array::real_kind;
use crate::call::{Answer, Call};

pub const TABLE: super::Table =
    &[("box_iou", box_iou), ("box_iou_backward", box_iou_backward), ("nms", nms), ("points_in_boxes", points_in_boxes)];

fn iou_options(call: &Call) -> PyResult<IouOptions> {
    let mode = call.choice("mode", &[("iou", Mode::Iou), ("iof", Mode::Iof), ("intersection", Mode::Intersection)])?;
    Ok(IouOptions::default().format(call.box_format()?).mode(mode).aligned(call.flag("aligned")?))
}

fn box_iou<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([a, b], options) = (call.start(["a", "b"])?, iou_options(call)?);
    with_type!(T: Real = real_kind([a, b])? => {
        let (a, b) = (a.typed::<T>()?, b.typed()?);
        run!(call, |on| box_iou(&a.on(on), &b.on(on), &options))
    })
}

fn box_iou_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([a, b], options) = (call.start(["a", "b"])?, iou_options(call)?);
    with_type!(T: Real = real_kind([a, b])? => {
        let (a, b, gradient) = (a.typed::<T>()?, b.typed()?, call.typed("gradient")?);
        run!(call, |on| box_iou_backward(&a.on(on), &b.on(on), &gradient.on(on), &options))
    })
}

fn nms<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([boxes, scores], threshold) = (call.start(["boxes", "scores"])?, call.get("threshold")?);
    let (mut options, classes) = (NmsOptions::default().format(call.box_format()?), call.optional_typed("classes")?);
    options.max_kept = call.given("max_kept").map(|_| call.count("max_kept")).transpose()?;
    options.lengths = call.ints("lengths")?;
    with_type!(T: Real = boxes.real_kind()? => with_type!(S: Real = scores.real_kind()? => {
        let (boxes, scores) = (boxes.typed::<T>()?, scores.typed::<S>()?);
        run!(call, |on| nms(&boxes.on(on), &scores.on(on), classes.map(|classes| classes.on(on)), threshold, &options))
    }))
}

fn points_in_boxes<'py>(call: &Call<'py>) -> Answer<'py> {
    let [points, boxes] = call.start(["points", "boxes"])?;
    with_type!(T: Real = real_kind([points, boxes])? => {
        let (points, boxes) = (points.typed::<T>()?, boxes.typed()?);
        run!(call, |on| points_in_boxes(&points.on(on), &boxes.on(on)))
    })
}
