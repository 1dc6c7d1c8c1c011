//! Launches `iou.cu` and `gradient.cu`.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::request::{IouOptions, Request};
use crate::base::gpu::{begin, checking, mirror, source};
use crate::boxes::Format;
use crate::boxes::inputs::{bad_box_slot, check_device_boxes};
use crate::{Real, Result};

static IOU: Source = source!("iou.cu", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");
static GRADIENT: Source = source!("gradient.cu", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");

/// The queue numbers a pair in 16 bits, so a tile has at most this many rows and columns.
const THREADS: usize = 256;
const TILE_PAIRS: usize = 4096;
/// A gradient shares a box among warps that have about so many partners each, until so many warps are at work.
const PARTNERS_A_WARP: usize = 512;
const BUSY_WARPS: usize = 1 << 14;

/// `Side` in gradient.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side<T> {
    boxes: Ptr<T>,
    result: Ptr<T>,
    partial: Ptr<f64>,
    count: i32,
    parts: i32,
}

mirror!(Side<T> as "Side" in "gradient.cu" { boxes, result, partial, count, parts });

pub(in crate::boxes) fn program<T: Real>(format: Format) -> Program {
    format.specialise::<T>(Program::new(&IOU)).with("THREADS", THREADS).with("TILE_PAIRS", TILE_PAIRS)
}

pub(in crate::boxes) fn gradient_program<T: Real>(format: Format) -> Program {
    format.specialise::<T>(Program::new(&GRADIENT)).with("THREADS", THREADS)
}

fn check<T: Real>(stream: &Stream, a: View<T>, b: View<T>, options: &IouOptions) -> Result<Request> {
    begin(stream)?;
    let request = Request::new(a.shape(), b.shape(), options)?;
    if checking() {
        check_device_boxes(&request.a, options.format, a)?;
        check_device_boxes(&request.b, options.format, b)?;
    }
    Ok(request)
}

/// The rows and columns of a tile. A small matrix gets small tiles, so that it still fills the device.
fn tile(rows: usize, columns: usize, all_pairs: usize, multiprocessors: usize) -> (usize, usize) {
    let pairs = (all_pairs / (4 * multiprocessors)).clamp(THREADS, TILE_PAIRS);
    let width = if columns <= THREADS { columns } else { (pairs / rows).clamp(64, THREADS) / 32 * 32 };
    ((pairs / width).min(rows).min(THREADS), width)
}

pub fn box_iou<T: Real>(stream: &Stream, a: View<T>, b: View<T>, options: &IouOptions) -> Result<DeviceArray<T>> {
    let request = check(stream, a, b, options)?;
    let result = stream.empty(&request.result)?;
    let (pairs, rows, columns) = (result.view().len(), request.a.max_rows, request.b.max_rows);
    if pairs == 0 {
        return Ok(result);
    }
    let (a, b, out, mode) = (a.ptr_on(stream, "a")?, b.ptr_on(stream, "b")?, result.ptr(), options.mode as i32);
    let (bad_a, bad_b) = (bad_box_slot(stream, "box_iou", "a")?, bad_box_slot(stream, "box_iou", "b")?);
    let program = program::<T>(options.format);
    if options.aligned {
        let launch = Launch::new(pairs.div_ceil(THREADS), THREADS);
        // SAFETY: each array has a row for each pair.
        unsafe { stream.launch(&program, "measure_aligned", launch, (a, b, out, pairs as i64, mode, bad_a, bad_b)) }?;
    } else {
        let (height, width) = tile(rows, columns, pairs, stream.properties().multiprocessors);
        let launch = Launch::new(request.a.items * rows.div_ceil(height) * columns.div_ceil(width), THREADS);
        let arguments = (a, b, out, rows as i32, columns as i32, height as i32, width as i32, mode, bad_a, bad_b);
        // SAFETY: the tiles cover each item's matrix, and are within the kernel's limits.
        unsafe { stream.launch(&program, "measure_matrix", launch, arguments) }?;
    }
    Ok(result)
}

pub fn box_iou_backward<T: Real>(
    stream: &Stream,
    a: View<T>,
    b: View<T>,
    gradient: View<T>,
    options: &IouOptions,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    let request = check(stream, a, b, options)?;
    request.check_gradient(gradient.shape())?;
    let (for_a, for_b) = (stream.empty(a.shape())?, stream.empty(b.shape())?);
    let [rows_a, rows_b] = [request.a.rows(), request.b.rows()];
    let parts = |boxes: usize, partners: usize| {
        if options.aligned { 1 } else { partners.div_ceil(PARTNERS_A_WARP).min(BUSY_WARPS / boxes.max(1)).max(1) }
    };
    let [parts_a, parts_b] = [parts(rows_a, request.b.max_rows), parts(rows_b, request.a.max_rows)];
    let mut layout = Layout::default();
    let slots = [(rows_a, parts_a), (rows_b, parts_b)]
        .map(|(boxes, parts)| layout.add::<f64>(if parts > 1 { 7 * boxes * parts } else { 0 }));
    let scratch = (layout.bytes() > 0).then(|| Scratch::new(stream, &layout)).transpose()?;
    let partial = slots.map(|slot| scratch.as_ref().map_or(Ptr::NULL, |scratch| scratch.ptr(slot)));
    let side = |boxes, result: &DeviceArray<T>, at: usize, count: usize, parts: usize| Side {
        boxes,
        result: result.ptr(),
        partial: partial[at],
        count: count as i32,
        parts: parts as i32,
    };
    let a = side(a.ptr_on(stream, "a")?, &for_a, 0, request.a.max_rows, parts_a);
    let b = side(b.ptr_on(stream, "b")?, &for_b, 1, request.b.max_rows, parts_b);

    let (program, gradient) = (gradient_program::<T>(options.format), gradient.ptr_on(stream, "gradient")?);
    let threads = (rows_a * parts_a).max(rows_b * parts_b) * if options.aligned { 1 } else { 32 };
    let arguments = (a, b, gradient, request.a.items as i32, i32::from(options.aligned), options.mode as i32);
    // SAFETY: the arrays have the shapes that the request has checked, and the scratch holds every part.
    unsafe {
        stream.launch(
            &program,
            "differentiate",
            Launch::grid([threads.div_ceil(THREADS), 2, 1], THREADS),
            arguments,
        )?;
        for (side, boxes) in [(a, rows_a), (b, rows_b)].into_iter().filter(|(side, _)| side.parts > 1) {
            let launch = Launch::new((32 * boxes).div_ceil(THREADS), THREADS);
            stream.launch(&program, "add_box_parts", launch, (side, boxes as i64))?;
        }
    }
    Ok((for_a, for_b))
}
