//! Conversion to and from dense on a GPU.

use polykern_gpu::{DeviceArray, Launch, Program, Ptr, Source, Stream, View};

use super::Volume;
use crate::base::batch::flat;
use crate::base::gpu::{IntsArgument, begin, checking, source};
use crate::base::sort::{countable, exclusive_sum};
use crate::{Feature, Index, Result};

static DENSE: Source = source!("dense.cu");

const BAD_SITE: &str = "coords row {} is repeated or outside the grid, and was skipped";
const THREADS: usize = 256;
const CHANNELS_PER_BLOCK: usize = 32;
const MAX_CHANNEL_BLOCKS: usize = 65_535;

pub(super) fn program<T: Feature>() -> Program {
    Program::new(&DENSE).with_type::<T>("Feature")
}

fn thread_for_each(count: usize) -> Launch {
    Launch::new(count.div_ceil(THREADS), THREADS)
}

/// The last row at each site, or all bits set.
fn owners<T: Feature>(
    stream: &Stream,
    (coords, rows): (IntsArgument, usize),
    volume: Volume,
    allow_repeats: bool,
    operation: &'static str,
) -> Result<DeviceArray<u32>> {
    let (owners, errors) = (stream.empty(&[volume.sites()])?, stream.error_slot(operation, BAD_SITE)?);
    let arguments = (coords, rows as u32, volume, u32::from(allow_repeats), owners.ptr(), errors);
    // SAFETY: `owners` has an entry for each site, and coordinates are checked.
    unsafe {
        stream.fill_bytes(owners.ptr(), volume.sites(), 0xff)?;
        stream.launch(&program::<T>(), "claim_sites", thread_for_each(rows), arguments)?;
    }
    Ok(owners)
}

pub fn to_dense<T: Feature, I: Index>(
    stream: &Stream,
    features: View<T>,
    coords: View<I>,
    spatial_shape: &[usize],
    batch_size: usize,
    allow_repeats: bool,
) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let (volume, shape) = Volume::holding(features.shape(), coords.shape(), spatial_shape, batch_size)?;
    if checking() {
        volume.locate_checked(&flat(&coords.to_host()?)?, allow_repeats)?;
    }
    let (from, table) = (features.ptr_on(stream, "features")?, IntsArgument::of(stream, "coords", coords)?);
    let (rows, sites, program) = (coords.shape()[0], volume.sites(), program::<T>());
    let (dense, owners) =
        (stream.empty(&shape)?, owners::<T>(stream, (table, rows), volume, allow_repeats, "to_dense")?);
    let share = CHANNELS_PER_BLOCK.max(shape[1].div_ceil(MAX_CHANNEL_BLOCKS));
    let planes = Launch::grid([sites.div_ceil(THREADS), shape[1].div_ceil(share), 1], THREADS);
    // SAFETY: `owners` has an entry for each site, and an owner is a row of `features`.
    unsafe { stream.launch(&program, "write_dense", planes, (from, owners.ptr(), volume, share as u32, dense.ptr())) }?;
    Ok(dense)
}

pub fn to_dense_backward<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    coords: View<I>,
    allow_repeats: bool,
) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let volume = Volume::new("gradient", gradient.shape())?;
    let rows = stream.empty(&[volume.rows(coords.shape())?, volume.channels as usize])?;
    if checking() {
        volume.locate(&flat(&coords.to_host()?)?)?;
    }
    let (from, table) = (gradient.ptr_on(stream, "gradient")?, IntsArgument::of(stream, "coords", coords)?);
    let values = rows.view().len();
    let claim = || owners::<T>(stream, (table, coords.shape()[0]), volume, true, "to_dense_backward");
    let (owners, errors) = (allow_repeats.then(claim).transpose()?, stream.error_slot("to_dense_backward", BAD_SITE)?);
    let arguments =
        (from, table, owners.as_ref().map_or(Ptr::NULL, DeviceArray::ptr), values as u64, volume, rows.ptr(), errors);
    // SAFETY: a thread writes one value of `rows`, and checks its coordinates.
    unsafe { stream.launch(&program::<T>(), "read_dense", thread_for_each(values), arguments) }?;
    Ok(rows)
}

pub fn from_dense<T: Feature>(stream: &Stream, dense: View<T>) -> Result<(DeviceArray<T>, DeviceArray<i32>)> {
    begin(stream)?;
    let (volume, program) = (Volume::new("dense", dense.shape())?, program::<T>());
    let sites = countable(volume.sites())? as usize;
    let (from, active, launch) = (dense.ptr_on(stream, "dense")?, stream.empty(&[sites])?, thread_for_each(sites));
    // SAFETY: `active` has an entry for each site.
    unsafe { stream.launch(&program, "mark_active", launch, (from, volume, active.ptr())) }?;
    let before = exclusive_sum(stream, active.view())?;
    // SAFETY: the total follows the sums.
    let count = unsafe { View::<u32>::from_raw(stream, before.ptr().offset(sites).address(), &[1]) }.to_host()?[0];
    let coords = stream.empty(&[count as usize, volume.columns as usize])?;
    // SAFETY: `coords` has a row for each active site.
    unsafe { stream.launch(&program, "list_active", launch, (before.ptr(), volume, coords.ptr())) }?;
    Ok((to_dense_backward(stream, dense, coords.view(), false)?, coords))
}
