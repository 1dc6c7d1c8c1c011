//! Reducing rows that are in the order of their targets already.

use polykern_gpu::{DeviceArray, ErrorSlot, Launch, Layout, Scratch, Source, Stream, View};

use super::reduce::{CHUNK, Reducer, Rows, program};
use super::tiling::Tiling;
use super::{Pooled, allocate_result, scatter_reduce_backward};
use crate::base::gpu::{DeviceInts, IntsArgument, begin, checking, mirror, source};
use crate::rows::{Reduction, Segments, Value, checks};
use crate::{Feature, Result};

pub(in crate::rows) static SEGMENTS: Source = source!("segments.cu", "packs.cuh", "reduce.cuh");

/// `Segments` in a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
struct SegmentsArgument {
    offsets: IntsArgument,
    errors: ErrorSlot,
    count: u32,
    size: u32,
    partial: i64,
}

mirror!(SegmentsArgument as "Segments" in "segments.cu" { offsets, errors, count, size, partial });

impl SegmentsArgument {
    /// Starts a call on checked segments of `count` rows. The offsets are on the device while the second result lives.
    fn begin(stream: &Stream, segments: Segments, count: usize) -> Result<(Self, DeviceInts)> {
        begin(stream)?;
        if checking() {
            Segments::from(&segments.offsets.read()?).partial(segments.partial).check(count)?;
        }
        let problem = "the offsets of segment {} are out of order; give running totals from 0 to the number of rows";
        let errors = stream.error_slot("segment_reduce", problem)?;
        let table = DeviceInts::new(stream, "offsets", Some(segments.offsets))?;
        let (count, size) = (count as u32, segments.offsets.len() as u32 - 1);
        Ok((Self { offsets: table.argument, errors, count, size, partial: segments.partial.into() }, table))
    }
}

pub fn segment_reduce<T: Value>(
    stream: &Stream,
    rows: View<T>,
    segments: Segments,
    reduction: Reduction,
) -> Result<Pooled<T>> {
    let (count, targets) = segments.targets(rows.shape())?;
    let (segments, _offsets) = SegmentsArgument::begin(stream, segments, count)?;
    let (rows, (reduced, to)) = (Rows::new(rows.ptr_on(stream, "rows")?), allocate_result(stream, targets, reduction)?);
    if targets.channels == 0 {
        // SAFETY: it fills the whole array.
        unsafe { stream.fill_bytes(reduced.trace.ptr(), reduced.trace.view().len(), 0) }?;
    }
    let mut layout = Layout::default();
    let reducer = Reducer::new::<T>(&mut layout, count, targets.channels, reduction);
    let scratch = Scratch::new(stream, &layout)?;
    let (program, packs) = reducer.program(&SEGMENTS, rows, &to);
    let ((chunks, spans), (long_tiling, long_launch)) = (reducer.parts(&scratch), Reducer::chunk_launch(packs, count));
    let tiling = Tiling::new(packs);
    let launch = if count >= CHUNK { tiling.launch(targets.size).early() } else { tiling.launch(targets.size) };
    // SAFETY: the result and the scratch were made for these rows and segments, and the kernels check the offsets.
    unsafe {
        stream.launch(&program, "reduce_long_segments", long_launch, (rows, segments, long_tiling, chunks, spans))?;
        let arguments = (rows, segments, tiling, chunks, spans, to.values, to.trace);
        stream.launch(&program, "reduce_segments", launch, arguments)?;
    }
    Ok(reduced)
}

pub fn segment_reduce_backward<T: Feature>(
    stream: &Stream,
    gradient: View<T>,
    segments: Segments,
    count: usize,
    trace: View<i32>,
    reduction: Reduction,
) -> Result<DeviceArray<T>> {
    let size = segments.check(count)?;
    checks::row_for_each_segment(gradient.shape(), size)?;
    let (segments, _offsets) = SegmentsArgument::begin(stream, segments, count)?;
    let indices = stream.empty::<i32>(&[count])?;
    // Every variant has this kernel, and this one is the likeliest to have been compiled.
    let (program, launch) = (program::<f32>(&SEGMENTS, 4, 0, false), Launch::new(count.max(size).div_ceil(256), 256));
    // SAFETY: there is an index for each row.
    unsafe { stream.launch(&program, "segment_indices", launch, (segments, indices.ptr())) }?;
    scatter_reduce_backward(stream, gradient, indices.view(), trace, reduction)
}
