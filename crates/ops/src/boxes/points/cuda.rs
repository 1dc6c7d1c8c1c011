//! Launches `points.cu`.

use polykern_gpu::{DeviceArray, Launch, Program, Source, Stream, View};

use super::batches;
use crate::base::gpu::{begin, check_finite, checking, source};
use crate::boxes::Format;
use crate::boxes::inputs::{bad_box_slot, check_device_boxes};
use crate::{Real, Result};

static POINTS: Source = source!("points.cu", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");

const BAD_POINT: &str = "row {} of points (counted through the batch) is not finite";
const THREADS: usize = 256;

pub(in crate::boxes) fn program<T: Real>() -> Program {
    Format::Cuboid.specialise::<T>(Program::new(&POINTS)).with("THREADS", THREADS)
}

pub fn points_in_boxes<T: Real>(stream: &Stream, points: View<T>, boxes: View<T>) -> Result<DeviceArray<i64>> {
    begin(stream)?;
    let [clouds, batch] = batches(points.shape(), boxes.shape())?;
    check_finite(&clouds, points)?;
    if checking() {
        check_device_boxes(&batch, Format::Cuboid, boxes)?;
    }
    let result = stream.empty(&clouds.shape(&[clouds.max_rows]))?;
    let arguments = (
        points.ptr_on(stream, "points")?,
        boxes.ptr_on(stream, "boxes")?,
        result.ptr(),
        clouds.max_rows as i32,
        batch.max_rows as i32,
        stream.error_slot("points_in_boxes", BAD_POINT)?,
        bad_box_slot(stream, "points_in_boxes", "boxes")?,
    );
    let launch = Launch::new(clouds.items * clouds.max_rows.div_ceil(THREADS), THREADS);
    // SAFETY: the arrays have the shapes that have been checked.
    unsafe { stream.launch(&program::<T>(), "find_boxes", launch, arguments) }?;
    Ok(result)
}
