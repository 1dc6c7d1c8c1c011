use polykern::matcher::{AtssOptions, Boxes, Label, Options, Rescue};
use polykern_gpu::Kind;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::{Array, real_kind};
use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[("match", match_quality), ("match_boxes", match_boxes), ("match_atss", match_atss)];

fn options(call: &Call) -> PyResult<Options> {
    let label = |label: i64| match label {
        1 => Ok(Label::Matched),
        0 => Ok(Label::Background),
        -1 => Ok(Label::Ignored),
        _ => Err(PyValueError::new_err(format!("labels holds {label}; use 1 (match), 0 (background) or -1 (ignore)"))),
    };
    let labels = call.get::<Vec<i64>>("labels")?.into_iter().map(label).collect::<PyResult<Vec<_>>>()?;
    let mut options = Options::with_labels(call.get::<Vec<f64>>("thresholds")?, labels);
    let rescues = [("keep", Rescue::Keep), ("claim", Rescue::Claim), ("force", Rescue::Force)];
    options.rescue = match call.given("rescue") {
        Some(_) => Some(call.choice("rescue", &rescues)?),
        None => call.flag("allow_low_quality")?.then_some(Rescue::Keep),
    };
    options.rescue_floor = call.optional("rescue_floor")?.unwrap_or(options.rescue_floor);
    let options = options.rescue_zero_overlap(call.flag("rescue_zero_overlap")?);
    Ok(options.return_quality(call.flag("return_quality")?).return_best(call.flag("return_best")?))
}

/// One array of boxes, or a list with one for each image.
fn adopt_boxes<'a, 'py>(call: &'a Call<'py>, name: &'static str) -> PyResult<Option<Boxes<'a, &'a Array<'py>>>> {
    let Some(given) = call.given(name) else { return Ok(None) };
    let Ok(list) = given.cast::<PyList>() else { return Ok(Some(Boxes::new(call.adopt(name, given)?))) };
    let images = list.iter().map(|image| call.adopt(name, &image)).collect::<PyResult<Vec<_>>>()?;
    Ok(Some(Boxes::list(images)).filter(|_| name == "boxes" || !list.is_empty()))
}

/// Starts a call on boxes, and gives the anchors, the ground truths with their crowds, and the type to compute in.
fn start<'a, 'py>(call: &'a Call<'py>) -> PyResult<(&'a Array<'py>, Boxes<'a, &'a Array<'py>>, Kind)> {
    let anchors = call.adopt("anchors", call.required("anchors")?)?;
    let (boxes, crowds) = (adopt_boxes(call, "boxes")?, adopt_boxes(call, "crowds")?);
    call.start_on_adopted()?;
    // An empty list is float64 to NumPy, which must not change the other images' results.
    let arrays = [&boxes, &crowds].into_iter().flatten().flat_map(Boxes::arrays).copied();
    let kind = real_kind(arrays.filter(|array| !array.shape().contains(&0)).chain([anchors]))?;
    let padded = |boxes: Option<Boxes<'a, _>>, name, lengths_name| match (boxes, call.ints(lengths_name)?) {
        (boxes, None) => Ok(boxes),
        (Some(boxes), Some(lengths)) if !call.required(name)?.is_instance_of::<PyList>() => {
            Ok(Some(Boxes::padded(boxes.arrays()[0], lengths)))
        }
        _ => Err(PyValueError::new_err(format!(
            "{lengths_name} is given, but {name} is not a padded array; leave it out"
        ))),
    };
    let boxes = padded(boxes, "boxes", "lengths")?.expect("Python has checked that there are boxes");
    Ok(match padded(crowds, "crowds", "crowd_lengths")? {
        Some(crowds) => (anchors, boxes.ignoring(crowds, call.get("crowd_threshold")?), kind),
        None => (anchors, boxes, kind),
    })
}

fn match_quality<'py>(call: &Call<'py>) -> Answer<'py> {
    let (options, [quality], lengths) = (options(call)?, call.start(["quality"])?, call.ints("lengths")?);
    with_type!(T: Real = quality.real_kind()? => {
        let quality = quality.typed::<T>()?;
        run!(call, |on| match_quality(&quality.on(on), lengths, &options))
    })
}

fn match_boxes<'py>(call: &Call<'py>) -> Answer<'py> {
    let (options, (anchors, boxes, kind)) = (options(call)?, start(call)?);
    let boxes = boxes.format(call.box_format()?);
    with_type!(T: Real = kind => {
        let (anchors, boxes) = (anchors.typed::<T>()?, boxes.try_map(|array| array.typed())?);
        run!(call, |on| match_boxes(&boxes.map(|array| array.on(on)), &anchors.on(on), &options))
    })
}

fn match_atss<'py>(call: &Call<'py>) -> Answer<'py> {
    let options = AtssOptions::new(call.counts("level_sizes")?).topk(call.count("topk")?);
    let (options, (anchors, boxes, kind)) = (options.return_quality(call.flag("return_quality")?), start(call)?);
    with_type!(T: Real = kind => {
        let (anchors, boxes) = (anchors.typed::<T>()?, boxes.try_map(|array| array.typed())?);
        run!(call, |on| match_atss(&boxes.map(|array| array.on(on)), &anchors.on(on), &options))
    })
}
