//! Sampling on a GPU.

mod launch;
pub(super) mod plan;
mod teams;

use polykern_gpu::{DeviceArray, Properties, Stream, View};

use super::request::{NAMES, Request};
use super::{Count, Options, Samples, Start};
use crate::base::batch::Batch;
use crate::base::gpu;
use crate::{Ints, Real, Result};
#[cfg(test)]
pub(super) use launch::programs;
use plan::Plan;

pub fn fps<T: Real>(
    stream: &Stream,
    points: View<T>,
    count: Count,
    options: &Options,
) -> Result<Samples<DeviceArray<i64>, DeviceArray<T>>> {
    sample(stream, stream.properties(), plan::plan::<T>, points, count, options)
}

pub(super) fn sample<T: Real>(
    stream: &Stream,
    device: Properties,
    plan: impl Fn(&Request, Properties) -> Plan,
    points: View<T>,
    count: Count,
    options: &Options,
) -> Result<Samples<DeviceArray<i64>, DeviceArray<T>>> {
    gpu::begin(stream)?;
    let (mut batch, mut options) = (Batch::new(NAMES, points.shape(), options.sizes)?, *options);
    let (sizes, starts, picked);
    if let Some(table) = batch.table().filter(|_| !batch.is_known())
        && (Request::needs_sizes(&batch, count) || gpu::checking())
    {
        sizes = table.read()?;
        batch = Batch::new(NAMES, points.shape(), batch.sizes_from(Ints::Host(&sizes)))?;
    }
    if let Start::PerCloud(table) = options.start
        && gpu::checking()
    {
        starts = table.read()?;
        options.start = Start::PerCloud(Ints::Host(&starts));
    }
    if let Some(table) = options.picked.filter(|_| gpu::checking()) {
        picked = table.read()?;
        options.picked = Some(Ints::Host(&picked));
    }
    let request = Request::new(batch, count, &options)?;
    gpu::check_finite(&batch, points)?;
    launch::launch(stream, device, &plan(&request, device), &request, points)
}
