//! Gather and scatter on a GPU.

pub(crate) mod group;
mod indices;
pub(super) mod reduce;
pub(crate) mod tiling;

use polykern_gpu::{DeviceArray, Layout, Properties, Ptr, Scratch, Source, Stream, View, ViewMut};

use self::indices::RowIndices;
use self::reduce::{Destination, Inverter, Reducer, Runs};
use self::tiling::{Tiling, element_address, pack_width, program};
use super::checks::Targets;
use super::{InvertedIndex, Options, Reduced, Reduction, checks};
use crate::base::gpu::{begin, source};
use crate::{Feature, Index, Result};

pub(super) static DIRECT: Source = source!("direct.cu", "cache.cuh", "indices.cuh", "packs.cuh");

/// As in direct.cu.
const DEPTH: usize = 2;
/// Rows shorter than one access to memory are quicker added in the cache, and longer ones in registers.
const MEMORY_ACCESS_BYTES: usize = 64;

pub fn gather<T: Feature, I: Index>(stream: &Stream, features: View<T>, indices: View<I>) -> Result<DeviceArray<T>> {
    let targets @ Targets { channels, .. } = Targets::of_array("features", features.shape(), indices.shape())?;
    let (table, from) = (RowIndices::begin(stream, "gather", indices, targets)?, features.ptr_on(stream, "features")?);
    let out = stream.empty::<T>(&checks::with_channels(indices.shape(), channels))?;
    let width = pack_width::<T>(channels, &[element_address(from), element_address(out.ptr())]);
    let (tiling, count) = (Tiling::new(channels / width), indices.len());
    let arguments = (from, table, tiling, out.ptr());
    // SAFETY: `out` has a row for each index, and the kernel checks each index.
    unsafe { stream.launch(&program::<T>(&DIRECT, width), "gather", tiling.launch(count.div_ceil(DEPTH)), arguments) }?;
    Ok(out)
}

pub fn scatter_add<T: Feature, I: Index>(
    stream: &Stream,
    rows: View<T>,
    indices: View<I>,
    size: usize,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let mut out = stream.zeros(&Targets::of_result(rows.shape(), indices.shape(), size, options.batched)?.shape())?;
    add(stream, stream.properties(), out.view_mut(), false, rows, indices, options)?;
    Ok(out)
}

pub fn scatter_add_into<T: Feature, I: Index>(
    stream: &Stream,
    out: ViewMut<T>,
    rows: View<T>,
    indices: View<I>,
    options: &Options,
) -> Result<()> {
    add(stream, stream.properties(), out, true, rows, indices, options)
}

pub(super) fn add<T: Feature, I: Index>(
    stream: &Stream,
    device: Properties,
    out: ViewMut<T>,
    accumulate: bool,
    rows: View<T>,
    indices: View<I>,
    options: &Options,
) -> Result<()> {
    let targets = Targets::of_destination(out.view().shape(), rows.shape(), indices.shape(), options.batched)?;
    let (size, channels) = (targets.rows(), targets.channels);
    let (table, count) = (RowIndices::begin(stream, "scatter_add", indices, targets)?, indices.len());
    let (from, to) = (rows.ptr_on(stream, "rows")?, out.view().ptr_on(stream, "out")?);
    if options.unique {
        let width = pack_width::<T>(channels, &[element_address(from), element_address(to)]);
        let (tiling, program) = (Tiling::new(channels / width), program::<T>(&DIRECT, width));
        let is_short = width == 8 && channels * size_of::<T>() < MEMORY_ACCESS_BYTES;
        // SAFETY: `from` has a row for each index, and the kernels check each index.
        return Ok(unsafe {
            if accumulate && is_short && device.architecture >= 90 {
                let arguments = (from, table, tiling, to);
                stream.launch(&program, "add_unique_in_cache", tiling.launch(count), arguments)
            } else {
                let arguments = (from, table, tiling, i32::from(accumulate), to);
                stream.launch(&program, "add_unique", tiling.launch(count.div_ceil(DEPTH)), arguments)
            }
        }?);
    }
    let to = Destination { values: to, accumulate, whole: false, trace: Ptr::NULL };
    // SAFETY: the shapes were checked above.
    unsafe { invert_and_reduce(stream, device, to, from, table, [count, size, channels], Reduction::Sum) }
}

/// # Safety
/// There are `count` indices and rows, `to` has `size` rows, and all rows have these channels.
unsafe fn invert_and_reduce<T: Feature>(
    stream: &Stream,
    device: Properties,
    to: Destination<T>,
    rows: Ptr<T>,
    indices: RowIndices,
    [count, size, channels]: [usize; 3],
    reduction: Reduction,
) -> Result<()> {
    let mut layout = Layout::default();
    let tables = checks::table_lengths(count, size)?.map(|length| layout.add::<u32>(length));
    let inverter = Inverter::new(&mut layout, count, size, device);
    let reducer = Reducer::new::<T>(&mut layout, count, channels, reduction);
    let scratch = Scratch::new(stream, &layout)?;
    let runs = Runs::new(tables.map(|table| scratch.ptr(table)), count, size);
    // SAFETY: the caller's promise; the scratch was made for the same numbers.
    unsafe {
        inverter.run(stream, &scratch, indices, runs)?;
        reducer.run(stream, &scratch, rows, runs, to)
    }
}

pub fn invert_indices<I: Index>(
    stream: &Stream,
    indices: View<I>,
    size: usize,
) -> Result<InvertedIndex<DeviceArray<u32>>> {
    invert_on(stream, stream.properties(), indices, size)
}

pub(super) fn invert_on<I: Index>(
    stream: &Stream,
    device: Properties,
    indices: View<I>,
    size: usize,
) -> Result<InvertedIndex<DeviceArray<u32>>> {
    let named = Targets { items: None, size, channels: 0 };
    let (table, count) = (RowIndices::begin(stream, "invert_indices", indices, named)?, indices.len());
    let [targets, positions, starts] = checks::table_lengths(count, size)?.map(|length| stream.empty(&[length]));
    let tables = [targets?, positions?, starts?];
    let mut layout = Layout::default();
    let inverter = Inverter::new(&mut layout, count, size, device);
    let runs = Runs::new(tables.each_ref().map(DeviceArray::ptr), count, size);
    // SAFETY: the tables and the scratch were made for this count and size.
    unsafe { inverter.run(stream, &Scratch::new(stream, &layout)?, table, runs) }?;
    Ok(InvertedIndex::from_tables(tables, indices.shape(), size))
}

pub fn scatter_add_inverted<T: Feature>(
    stream: &Stream,
    out: ViewMut<T>,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
) -> Result<()> {
    begin(stream)?;
    inverted.check_destination(out.view().shape(), rows.shape())?;
    let to =
        Destination { values: out.view().ptr_on(stream, "out")?, accumulate: true, whole: false, trace: Ptr::NULL };
    // SAFETY: the shapes were just checked.
    unsafe { reduce_to(stream, to, rows, inverted, Reduction::Sum) }
}

pub fn scatter_reduce<T: Feature>(
    stream: &Stream,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    begin(stream)?;
    let shape = [inverted.size, checks::row_for_each_index(rows.shape(), &inverted.shape)?];
    let (reduced, to) = allocate_result(stream, shape, reduction)?;
    // SAFETY: the result was made for this inverted index and these rows.
    unsafe { reduce_to(stream, to, rows, inverted, reduction) }?;
    Ok(reduced)
}

pub fn scatter_reduce_indices<T: Feature, I: Index>(
    stream: &Stream,
    rows: View<T>,
    indices: View<I>,
    size: usize,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    let targets = Targets::of_result(rows.shape(), indices.shape(), size, false)?;
    let (channels, count) = (targets.channels, indices.len());
    checks::table_lengths(count, size)?;
    let (table, from) = (RowIndices::begin(stream, "scatter_reduce", indices, targets)?, rows.ptr_on(stream, "rows")?);
    let (reduced, to) = allocate_result(stream, [size, channels], reduction)?;
    // SAFETY: the result was made for this size and these rows.
    unsafe { invert_and_reduce(stream, stream.properties(), to, from, table, [count, size, channels], reduction) }?;
    Ok(reduced)
}

type Pooled<T> = Reduced<DeviceArray<T>, DeviceArray<i32>>;

/// Allocates a reduction's result, and returns it with the kernels' pointers to it.
fn allocate_result<T: Feature>(
    stream: &Stream,
    shape: [usize; 2],
    reduction: Reduction,
) -> Result<(Pooled<T>, Destination<T>)> {
    let (values, trace) = (stream.empty(&shape)?, stream.empty::<i32>(&reduction.trace_shape(shape))?);
    let written = if reduction == Reduction::Sum { Ptr::NULL } else { trace.ptr() };
    let to = Destination { values: values.ptr(), accumulate: false, whole: true, trace: written };
    Ok((Reduced { values, trace }, to))
}

/// # Safety
/// `rows` has a row for each inverted index, and `to` has their channels and its size.
unsafe fn reduce_to<T: Feature>(
    stream: &Stream,
    to: Destination<T>,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
    reduction: Reduction,
) -> Result<()> {
    let (runs, from) = (Runs::of(stream, inverted)?, rows.ptr_on(stream, "rows")?);
    let mut layout = Layout::default();
    let reducer = Reducer::new::<T>(&mut layout, inverted.count(), rows.shape()[inverted.shape.len()], reduction);
    // SAFETY: the caller's promise.
    unsafe { reducer.run(stream, &Scratch::new(stream, &layout)?, from, runs, to) }
}

pub fn scatter_reduce_backward<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    indices: View<I>,
    trace: View<i32>,
    reduction: Reduction,
) -> Result<DeviceArray<T>> {
    let [size, channels] = checks::gradient_shape(gradient.shape(), trace.shape(), reduction)?;
    let (from, trace) = (gradient.ptr_on(stream, "gradient")?, trace.ptr_on(stream, "trace")?);
    let (counts, winners) = match reduction {
        Reduction::Sum => return gather(stream, gradient, indices),
        Reduction::Mean => (trace, Ptr::NULL),
        Reduction::Max => (Ptr::NULL, trace),
    };
    let targets = Targets { items: None, size, channels };
    let (table, count) = (RowIndices::begin(stream, "scatter_reduce_backward", indices, targets)?, indices.len());
    let out = stream.empty::<T>(&checks::with_channels(indices.shape(), channels))?;
    let width =
        pack_width::<T>(channels, &[element_address(from), element_address(winners), element_address(out.ptr())]);
    let tiling = Tiling::new(channels / width);
    let arguments = (from, table, tiling, counts, winners, out.ptr());
    // SAFETY: the trace has the gradient's rows, `out` a row for each index, and the kernel checks each index.
    unsafe { stream.launch(&program::<T>(&DIRECT, width), "spread", tiling.launch(count), arguments) }?;
    Ok(out)
}
