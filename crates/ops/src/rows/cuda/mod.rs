//! Gather and scatter on a GPU.

pub(super) mod buckets;
pub(crate) mod group;
pub(super) mod indices;
pub(super) mod interpolate;
pub(super) mod reduce;
pub(super) mod segments;
pub(crate) mod tiling;

use polykern_gpu::{DeviceArray, Element, Layout, Properties, Ptr, Scratch, Source, Stream, View, ViewMut};

use self::buckets::{Buckets, Dealer};
use self::indices::RowIndices;
pub use self::interpolate::{interpolate, interpolate_feature_gradient, interpolate_weight_gradient};
use self::reduce::{Destination, Inverter, Reducer, Rows, Runs};
pub use self::segments::{segment_reduce, segment_reduce_backward};
use self::tiling::{Tiling, element_address, pack_width, program};
use super::checks::Targets;
use super::{InvertedIndex, Options, Reduced, Reduction, Value, checks};
use crate::base::gpu::{begin, source};
use crate::{Feature, Index, Result};

pub(super) static GATHER: Source = source!("gather.cu", "cache.cuh", "indices.cuh", "packs.cuh");
pub(super) static DIRECT: Source = source!("direct.cu", "cache.cuh", "indices.cuh", "packs.cuh");

/// As in gather.cu and direct.cu.
const DEPTH: usize = 2;
/// Rows shorter than one access to memory are quicker added in the cache, and longer ones in registers.
const MEMORY_ACCESS_BYTES: usize = 64;

pub fn gather<T: Element, I: Index>(stream: &Stream, features: View<T>, indices: View<I>) -> Result<DeviceArray<T>> {
    let targets @ Targets { channels, .. } = Targets::of_array("features", features.shape(), indices.shape())?;
    let (table, from) = (RowIndices::begin(stream, "gather", indices, targets)?, features.ptr_on(stream, "features")?);
    let out = stream.empty::<T>(&targets.gathered_shape(indices.shape()))?;
    let bytes = channels.saturating_mul(size_of::<T>());
    let width = pack_width::<u8>(bytes, &[from, out.ptr()].map(|array| array.address() as usize));
    let (tiling, count) = (Tiling::new(bytes / width), indices.len());
    let arguments = (from, table, tiling, out.ptr());
    // SAFETY: `out` has a row for each index, and the kernel checks each index.
    unsafe {
        stream.launch(&program::<u8>(&GATHER, width), "gather", tiling.launch(count.div_ceil(DEPTH)), arguments)
    }?;
    Ok(out)
}

pub fn scatter_add<T: Value, I: Index>(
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

pub fn scatter_add_into<T: Value, I: Index>(
    stream: &Stream,
    out: ViewMut<T>,
    rows: View<T>,
    indices: View<I>,
    options: &Options,
) -> Result<()> {
    add(stream, stream.properties(), out, true, rows, indices, options)
}

pub(super) fn add<T: Value, I: Index>(
    stream: &Stream,
    device: Properties,
    out: ViewMut<T>,
    accumulate: bool,
    rows: View<T>,
    indices: View<I>,
    options: &Options,
) -> Result<()> {
    let targets = Targets::of_destination(out.view().shape(), rows.shape(), indices.shape(), options.batched)?;
    let channels = targets.channels;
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
    unsafe { invert_and_reduce(stream, device, to, Rows::new(from), table, targets, Reduction::Sum) }
}

/// # Safety
/// `rows` has a row for each index, `to` holds these targets, and all rows have their channels.
unsafe fn invert_and_reduce<T: Value>(
    stream: &Stream,
    device: Properties,
    to: Destination<T>,
    rows: Rows,
    indices: RowIndices,
    targets: Targets,
    reduction: Reduction,
) -> Result<()> {
    let (count, size, channels) = (indices.count, targets.rows(), targets.channels);
    let mut layout = Layout::default();
    let tables = checks::table_lengths(count, size)?.map(|length| layout.add::<u32>(length));
    let inverter = Inverter::new(&mut layout, count, size, device);
    let reducer = Reducer::new::<T>(&mut layout, count, channels, reduction);
    let dealer = Dealer::new(&mut layout, count, size, channels.saturating_mul(size_of::<T>()), device);
    let scratch = Scratch::new(stream, &layout)?;
    let mut runs = Runs::new(tables.map(|table| scratch.ptr(table)), count, size);
    // SAFETY: the caller's promise; the scratch was made for the same numbers.
    unsafe {
        reducer.blank(stream, rows, size, &to)?;
        let buckets = match dealer {
            Some(dealer) => dealer.run(stream, &scratch, scratch.ptr(tables[0]), &reducer, rows, indices, &to)?,
            None => Buckets::NONE,
        };
        runs.left = buckets.left;
        inverter.run(stream, &scratch, indices, runs, buckets)?;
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
    let named = Targets { items: None, size, channels: 0, has_channel_axis: true };
    let (table, count) = (RowIndices::begin(stream, "invert_indices", indices, named)?, indices.len());
    let [targets, positions, starts] = checks::table_lengths(count, size)?.map(|length| stream.empty(&[length]));
    let tables = [targets?, positions?, starts?];
    let mut layout = Layout::default();
    let inverter = Inverter::new(&mut layout, count, size, device);
    let runs = Runs::new(tables.each_ref().map(DeviceArray::ptr), count, size);
    // SAFETY: the tables and the scratch were made for this count and size.
    unsafe { inverter.run(stream, &Scratch::new(stream, &layout)?, table, runs, Buckets::NONE) }?;
    Ok(InvertedIndex::from_tables(tables, indices.shape(), size))
}

pub fn scatter_add_inverted<T: Value>(
    stream: &Stream,
    out: ViewMut<T>,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
) -> Result<()> {
    begin(stream)?;
    let targets = inverted.check_destination(out.view().shape(), rows.shape())?;
    let to =
        Destination { values: out.view().ptr_on(stream, "out")?, accumulate: true, whole: false, trace: Ptr::NULL };
    // SAFETY: the shapes were just checked.
    unsafe { reduce_to(stream, to, rows, inverted, targets.channels, Reduction::Sum) }
}

pub fn scatter_reduce<T: Value>(
    stream: &Stream,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    begin(stream)?;
    let targets = Targets::of_result(rows.shape(), &inverted.shape, inverted.size, false)?;
    let (reduced, to) = allocate_result(stream, targets, reduction)?;
    // SAFETY: the result was made for this inverted index and these rows.
    unsafe { reduce_to(stream, to, rows, inverted, targets.channels, reduction) }?;
    Ok(reduced)
}

pub fn scatter_reduce_indices<T: Value, I: Index>(
    stream: &Stream,
    rows: View<T>,
    indices: View<I>,
    size: usize,
    reduction: Reduction,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    let targets = Targets::of_result(rows.shape(), indices.shape(), size, false)?;
    checks::table_lengths(indices.len(), size)?;
    let (table, from) = (RowIndices::begin(stream, "scatter_reduce", indices, targets)?, rows.ptr_on(stream, "rows")?);
    let (reduced, to) = allocate_result(stream, targets, reduction)?;
    // SAFETY: the result was made for this size and these rows.
    unsafe { invert_and_reduce(stream, stream.properties(), to, Rows::new(from), table, targets, reduction) }?;
    Ok(reduced)
}

type Pooled<T> = Reduced<DeviceArray<T>, DeviceArray<i32>>;

/// Allocates a reduction's result, and returns it with the kernels' pointers to it.
fn allocate_result<T: Value>(
    stream: &Stream,
    targets: Targets,
    reduction: Reduction,
) -> Result<(Pooled<T>, Destination<T>)> {
    let shape = targets.shape();
    let (values, trace) = (stream.empty(&shape)?, stream.empty::<i32>(&reduction.trace_shape(&shape))?);
    let written = if reduction == Reduction::Sum { Ptr::NULL } else { trace.ptr() };
    let to = Destination { values: values.ptr(), accumulate: false, whole: true, trace: written };
    Ok((Reduced { values, trace }, to))
}

/// # Safety
/// `rows` has a row for each inverted index, `to` has its size, and both have these channels.
unsafe fn reduce_to<T: Value>(
    stream: &Stream,
    to: Destination<T>,
    rows: View<T>,
    inverted: &InvertedIndex<View<u32>>,
    channels: usize,
    reduction: Reduction,
) -> Result<()> {
    let (runs, from) = (Runs::of(stream, inverted)?, rows.ptr_on(stream, "rows")?);
    let mut layout = Layout::default();
    let reducer = Reducer::new::<T>(&mut layout, inverted.count(), channels, reduction);
    // SAFETY: the caller's promise.
    unsafe {
        reducer.blank(stream, Rows::new(from), inverted.size, &to)?;
        reducer.run(stream, &Scratch::new(stream, &layout)?, Rows::new(from), runs, to)
    }
}

pub fn scatter_reduce_backward<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    indices: View<I>,
    trace: View<i32>,
    reduction: Reduction,
) -> Result<DeviceArray<T>> {
    let targets @ Targets { channels, .. } = Targets::of_gradient(gradient.shape(), trace.shape(), reduction)?;
    let (from, trace) = (gradient.ptr_on(stream, "gradient")?, trace.ptr_on(stream, "trace")?);
    let (counts, winners) = match reduction {
        Reduction::Sum => return gather(stream, gradient, indices),
        Reduction::Mean => (trace, Ptr::NULL),
        Reduction::Max | Reduction::Min => (Ptr::NULL, trace),
    };
    let (table, count) = (RowIndices::begin(stream, "scatter_reduce_backward", indices, targets)?, indices.len());
    let out = stream.empty::<T>(&targets.gathered_shape(indices.shape()))?;
    let width =
        pack_width::<T>(channels, &[element_address(from), element_address(winners), element_address(out.ptr())]);
    let tiling = Tiling::new(channels / width);
    let arguments = (from, table, tiling, counts, winners, out.ptr());
    // SAFETY: the trace has the gradient's rows, `out` a row for each index, and the kernel checks each index.
    unsafe { stream.launch(&program::<T>(&DIRECT, width), "spread", tiling.launch(count), arguments) }?;
    Ok(out)
}
