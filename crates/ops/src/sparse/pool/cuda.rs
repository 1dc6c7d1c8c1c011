//! Pooling on a GPU.

use polykern_gpu::{DeviceArray, Ptr, Source, Stream, View};

use super::{Pooling, checked_pass};
use crate::base::compiled::compiled;
use crate::base::gpu::{begin, source};
use crate::base::sort::countable;
use crate::rows::Reduced;
use crate::rows::cuda::tiling::{Tiling, element_address, pack_width, program};
use crate::{Feature, Result};

pub(super) static POOL: Source = source!("pool.cu", "../../rows/cuda/packs.cuh");

/// [`pool_on`](crate::sparse::pool_on) on a GPU.
pub fn pool_on<T: Feature>(
    stream: &Stream,
    pooling: Pooling,
    features: &View<T>,
    neighbors: &View<i32>,
    inputs: usize,
) -> Result<Reduced<DeviceArray<T>, DeviceArray<i32>>> {
    begin(stream)?;
    let (shape @ [outputs, channels], _) = checked_pass("features", features.shape(), neighbors.shape(), inputs)?;
    let (kernel, trace) = match pooling {
        Pooling::Max => ("max_pool", stream.empty(&shape)?),
        // With no channels, no thread counts.
        Pooling::Average if channels == 0 => ("average_pool", stream.zeros(&[outputs])?),
        Pooling::Average => ("average_pool", stream.empty(&[outputs])?),
    };
    let from = features.ptr_on(stream, "features")?;
    let values = compiled!(run::<T: Feature>(stream, kernel, (from, inputs), *neighbors, trace.ptr(), shape))?;
    Ok(Reduced { values, trace })
}

/// [`pool_backward_on`](crate::sparse::pool_backward_on) on a GPU.
pub fn pool_backward_on<T: Feature>(
    stream: &Stream,
    pooling: Pooling,
    gradient: &View<T>,
    trace: &View<i32>,
    readers: &View<i32>,
    outputs: usize,
) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let (shape, _) = checked_pass("gradient", gradient.shape(), readers.shape(), outputs)?;
    pooling.check_trace(gradient.shape(), trace.shape())?;
    let kernel = match pooling {
        Pooling::Max => "max_pool_backward",
        Pooling::Average => "average_pool_backward",
    };
    let (from, trace) = (gradient.ptr_on(stream, "gradient")?, trace.ptr_on(stream, "trace")?);
    compiled!(run::<T: Feature>(stream, kernel, (from, outputs), *readers, trace, shape))
}

/// Runs a kernel of pool.cu. The caller has checked the shapes.
fn run<T: Feature>(
    stream: &Stream,
    kernel: &'static str,
    (from, sources): (Ptr<T>, usize),
    table: View<i32>,
    trace: Ptr<i32>,
    shape @ [targets, channels]: [usize; 2],
) -> Result<DeviceArray<T>> {
    let (taps, table, out) = (table.shape()[1], table.ptr_on(stream, "rules")?, stream.empty(&shape)?);
    let width = pack_width::<T>(channels, &[element_address(from), element_address(trace), element_address(out.ptr())]);
    let tiling = Tiling::new(channels / width);
    let arguments = (from, countable(sources)?, table, targets as i64, countable(taps)?, tiling, trace, out.ptr());
    // SAFETY: the result has a row for each line of the table, whose entries the kernel checks.
    unsafe { stream.launch(&program::<T>(&POOL, width), kernel, tiling.launch(targets), arguments) }?;
    Ok(out)
}
