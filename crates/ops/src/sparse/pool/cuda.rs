//! Pooling on a GPU.

use polykern_gpu::{DeviceArray, Ptr, Source, Stream, View};

use super::average::check_counts;
use super::{check_trace, checked_pass};
use crate::base::gpu::{begin, source};
use crate::base::sort::countable;
use crate::rows::Reduced;
use crate::rows::cuda::tiling::{Tiling, element_address, pack_width, program};
use crate::{Feature, Result};

pub(super) static POOL: Source = source!("pool.cu", "../../rows/cuda/packs.cuh");

pub fn max_pool_on<T: Feature>(
    stream: &Stream,
    features: View<T>,
    neighbors: View<i32>,
    inputs: usize,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    begin(stream)?;
    let (shape @ [outputs, channels], taps) = checked_pass("features", features.shape(), neighbors.shape(), inputs)?;
    let (from, table) = (features.ptr_on(stream, "features")?, neighbors.ptr_on(stream, "rules")?);
    let (values, trace) = (stream.empty(&shape)?, stream.empty(&shape)?);
    let width = pack_width::<T>(
        channels,
        &[element_address(from), element_address(values.ptr()), element_address(trace.ptr())],
    );
    let tiling = Tiling::new(channels / width);
    let arguments =
        (from, countable(inputs)?, table, outputs as i64, countable(taps)?, tiling, values.ptr(), trace.ptr());
    // SAFETY: the results have a row for each line of the table, whose entries the kernel checks.
    unsafe { stream.launch(&program::<T>(&POOL, width), "max_pool", tiling.launch(outputs), arguments) }?;
    Ok(Reduced { values, trace })
}

pub fn max_pool_backward_on<T: Feature>(
    stream: &Stream,
    gradient: View<T>,
    trace: View<i32>,
    readers: View<i32>,
    outputs: usize,
) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let (shape @ [inputs, channels], taps) = checked_pass("gradient", gradient.shape(), readers.shape(), outputs)?;
    check_trace(gradient.shape(), trace.shape())?;
    let (from, winners) = (gradient.ptr_on(stream, "gradient")?, trace.ptr_on(stream, "trace")?);
    let (table, out) = (readers.ptr_on(stream, "rules")?, stream.empty(&shape)?);
    let width =
        pack_width::<T>(channels, &[element_address(from), element_address(winners), element_address(out.ptr())]);
    let tiling = Tiling::new(channels / width);
    let arguments = (from, winners, countable(outputs)?, table, inputs as i64, countable(taps)?, tiling, out.ptr());
    // SAFETY: the result has a row for each line of the table, whose entries the kernel checks.
    unsafe { stream.launch(&program::<T>(&POOL, width), "max_pool_backward", tiling.launch(inputs), arguments) }?;
    Ok(out)
}

pub fn average_pool_on<T: Feature>(
    stream: &Stream,
    features: View<T>,
    neighbors: View<i32>,
    inputs: usize,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    begin(stream)?;
    let pass @ ([outputs, channels], _) = checked_pass("features", features.shape(), neighbors.shape(), inputs)?;
    // With no channels, no thread counts.
    let trace = if channels == 0 { stream.zeros(&[outputs])? } else { stream.empty(&[outputs])? };
    let from = features.ptr_on(stream, "features")?;
    let values = average(stream, "average_pool", pass, (from, inputs), neighbors, trace.ptr())?;
    Ok(Reduced { values, trace })
}

pub fn average_pool_backward_on<T: Feature>(
    stream: &Stream,
    gradient: View<T>,
    trace: View<i32>,
    readers: View<i32>,
    outputs: usize,
) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let pass = checked_pass("gradient", gradient.shape(), readers.shape(), outputs)?;
    check_counts(trace.shape(), outputs)?;
    let (from, counts) = (gradient.ptr_on(stream, "gradient")?, trace.ptr_on(stream, "trace")?);
    average(stream, "average_pool_backward", pass, (from, outputs), readers, counts)
}

/// `counts` has an entry for each output of the rulebook.
fn average<T: Feature>(
    stream: &Stream,
    kernel: &'static str,
    (shape @ [targets, channels], taps): ([usize; 2], usize),
    (from, sources): (Ptr<T>, usize),
    table: View<i32>,
    counts: Ptr<i32>,
) -> Result<DeviceArray<T>> {
    let (table, out) = (table.ptr_on(stream, "rules")?, stream.empty(&shape)?);
    let width = pack_width::<T>(channels, &[element_address(from), element_address(out.ptr())]);
    let tiling = Tiling::new(channels / width);
    let arguments = (from, countable(sources)?, table, targets as i64, countable(taps)?, tiling, counts, out.ptr());
    // SAFETY: the result has a row for each line of the table, whose entries the kernel checks.
    unsafe { stream.launch(&program::<T>(&POOL, width), kernel, tiling.launch(targets), arguments) }?;
    Ok(out)
}
