//! Launches `order.cu` and `suppress.cu`.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::request::{NmsOptions, Request};
use crate::base::gpu::{DeviceBatch, begin, checking, source};
use crate::base::sort::{SINGLE_BLOCK_ROWS, TEAM_THREADS, Teams, share};
use crate::boxes::Format;
use crate::boxes::inputs::bad_box_slot;
use crate::{Ints, Real, Result};

static ORDER: Source =
    source!("order.cu", "../../base/sort/keys.cuh", "../../base/sort/radix.cuh", "../../base/sort/team.cuh");
static SUPPRESS: Source = source!("suppress.cu", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");

const BAD_SCORE: &str = "row {} of scores (counted through the batch) is NaN";
const BAD_LENGTH: &str = "item {} has an impossible length";

/// The boxes that a block owns. It has a thread for each box and each 64 others, and rotated boxes need more registers.
fn chunk(format: Format) -> usize {
    if format == Format::Xyxy { 256 } else { 128 }
}

pub(in crate::boxes) fn order_program<T: Real>() -> Program {
    Program::new(&ORDER).with_type::<T>("Real")
}

pub(in crate::boxes) fn program<T: Real>(format: Format) -> Program {
    format.specialise::<T>(Program::new(&SUPPRESS)).with("CHUNK", chunk(format))
}

pub fn nms<T: Real, S: Real>(
    stream: &Stream,
    boxes: View<T>,
    scores: View<S>,
    classes: Option<View<i64>>,
    threshold: f64,
    options: &NmsOptions,
) -> Result<DeviceArray<i64>> {
    begin(stream)?;
    let shapes = [boxes.shape(), scores.shape()];
    let Request { batch, limit, width } = Request::new(shapes, classes.map(|of| of.shape()), threshold, options)?;
    if checking() {
        let lengths = options.lengths.map(|lengths| lengths.read()).transpose()?;
        let first_box = NmsOptions { max_kept: Some(1), lengths: lengths.as_ref().map(Ints::from), ..*options };
        crate::nms(&boxes.to_host()?, &scores.to_host()?, None, threshold, &first_box)?;
    }
    let (images, rows, kept) = (batch.items, batch.rows(), stream.empty(&batch.shape(&[width]))?);
    if kept.view().is_empty() {
        return Ok(kept);
    }

    let device = stream.properties();
    let wanted = if batch.max_rows <= SINGLE_BLOCK_ROWS {
        1
    } else {
        batch.max_rows.div_ceil(share(rows, batch.max_rows, device))
    };
    let (team_size, mut layout) = (wanted.min(device.multiprocessors / images).max(1), Layout::default());
    let teams = Teams::new(&mut layout, if team_size > 1 { images * team_size } else { 1 });
    let (keys, orders) = ([(); 2].map(|()| layout.add::<S>(rows)), [(); 2].map(|()| layout.add::<u32>(rows)));
    let kept_regions = layout.add::<T>(images * limit * options.format.region_values());
    let kept_classes = layout.add::<i64>(images * limit);
    let (scratch, table) = (Scratch::new(stream, &layout)?, DeviceBatch::new(stream, &batch)?);
    let progress = stream.empty::<u64>(&[images + 1])?;

    let launch = if team_size > 1 { teams.prepare(stream, &scratch)? } else { Launch::new(images, TEAM_THREADS) };
    let (scores, (arrivals, partials)) = (scores.ptr_on(stream, "scores")?, teams.pointers(&scratch));
    let ([keys, spare_keys], [order, spare_order]) = (keys.map(|of| scratch.ptr(of)), orders.map(|of| scratch.ptr(of)));
    let arguments = (
        scores,
        table.argument,
        team_size as u32,
        keys,
        spare_keys,
        order,
        spare_order,
        arrivals,
        partials,
        progress.ptr(),
        kept.ptr(),
        width as i64,
        stream.error_slot("nms", BAD_SCORE)?,
    );
    // SAFETY: the scratch has a key and an index for each row, and a team of one block uses no counter or partial.
    unsafe { stream.launch(&order_program::<S>(), "order_by_score", launch, arguments) }?;

    let arguments = (
        boxes.ptr_on(stream, "boxes")?,
        classes.map_or(Ok(Ptr::NULL), |classes| classes.ptr_on(stream, "classes"))?,
        table.argument,
        order,
        T::of(threshold),
        limit as u32,
        scratch.ptr(kept_regions),
        scratch.ptr(kept_classes),
        progress.ptr(),
        kept.ptr(),
        width as i64,
        bad_box_slot(stream, "nms", "boxes")?,
        stream.error_slot("nms", BAD_LENGTH)?,
    );
    let chunk = chunk(options.format);
    let launch = Launch::new(images * batch.max_rows.div_ceil(chunk), chunk * chunk / 64);
    // SAFETY: the first kernel has ordered each image's used rows, and an image keeps at most `limit` of them.
    unsafe { stream.launch(&program::<T>(options.format), "suppress", launch, arguments) }?;
    if batch.batched {
        return Ok(kept);
    }

    let count = progress.to_host()?[0] as u32 as usize;
    let unpadded = stream.empty(&[count])?;
    // SAFETY: the image has kept so many boxes.
    unsafe { stream.copy(kept.ptr(), unpadded.ptr(), count) }?;
    Ok(unpadded)
}
