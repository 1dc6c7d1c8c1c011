//! A call's arguments for the kernels, and the launches in which one block samples each cloud.

use polykern_gpu::{DeviceArray, ErrorSlot, Launch, Program, Properties, Ptr, Source, Stream, View};

use super::plan::{BlockKernel, Plan, Tile};
use super::teams;
use crate::base::gpu::{BatchArgument, DeviceBatch, DeviceInts, IntsArgument, mirror};
use crate::base::sort::countable;
use crate::fps::request::{Request, padded_axes};
use crate::fps::{Samples, Start};
use crate::{Real, Result};

/// `source!` with the headers that every kernel of this folder includes.
macro_rules! kernel {
    ($($file:literal),+ $(,)?) => {
        $crate::base::gpu::source!($($file,)+ "task.cuh", "key.cuh", "../../base/spatial/box.cuh", "../../base/gpu/records.cuh")
    };
}
pub(super) use kernel;

static STEPS: Source = kernel!("steps.cu");
static BLOCK: Source = kernel!("block.cu", "merge.cuh");
static WARP: Source = kernel!("warp.cu");
static PICKED: Source = kernel!("picked.cu", "../../base/spatial/clouds.cuh");

#[derive(Clone, Copy)]
#[repr(C)]
struct Picked {
    rows: IntsArgument,
    is_bad: Ptr<u32>,
    ranges: Ptr<u32>,
    grouped: Ptr<u32>,
    marks: Ptr<u32>,
}

mirror!(Picked as "Picked" in "task.cuh" { rows, is_bad, ranges, grouped, marks });

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Job<T> {
    points: Ptr<T>,
    batch: BatchArgument,
    totals: IntsArgument,
    starts: IntsArgument,
    picked: Picked,
    indices: Ptr<i64>,
    radii: Ptr<T>,
    errors: ErrorSlot,
    width: i64,
    start: u64,
    random: u32,
    dims: u32,
    pub least: u32,
    most: u32,
}

mirror!(Job<T> as "Job" in "task.cuh" {
    points, batch, totals, starts, picked, indices, radii, errors, width, start, random, dims, least, most,
});

pub(super) fn program<T: Real>(source: &'static Source, axes: usize) -> Program {
    Program::new(source).with_type::<T>("Real").with("AXES", axes)
}

pub(super) fn tile_program<T: Real>(tile: Tile, axes: usize) -> Program {
    let source = match tile.kernel {
        BlockKernel::Steps => &STEPS,
        BlockKernel::Block => &BLOCK,
        BlockKernel::Warp => return program::<T>(&WARP, 3),
    };
    program::<T>(source, axes).with("WARPS", tile.warps).with("POINTS", tile.points)
}

/// Every tile for three axes, and for the most axes the two largest that fit.
#[cfg(test)]
pub(crate) fn programs<T: Real>(shared_memory: usize) -> Vec<Program> {
    let tiles = |axes| {
        let fitting = super::plan::TILES.into_iter().filter(move |tile| tile.fits::<T>(axes, 1, shared_memory));
        fitting.map(move |tile| tile_program::<T>(tile, axes))
    };
    tiles(3)
        .chain(tiles(8).rev().take(2))
        .chain([&PICKED, &WARP].map(|source| program::<T>(source, 3)))
        .chain(teams::programs::<T>())
        .collect()
}

pub(super) fn launch<T: Real>(
    stream: &Stream,
    device: Properties,
    plan: &Plan,
    request: &Request,
    points: View<T>,
) -> Result<Samples<DeviceArray<i64>, DeviceArray<T>>> {
    let (batch, shape, address) = (&request.batch, request.shape(), points.ptr_on(stream, "points")?);
    let indices = stream.empty(&shape)?;
    if batch.rows() == 0 || shape.contains(&0) {
        // SAFETY: the whole array is ours.
        unsafe { stream.fill_bytes(indices.ptr(), indices.view().len(), 0xff) }?;
        return Ok(Samples { indices, radii: request.radii.then(|| stream.zeros(&shape)).transpose()? });
    }
    let radii = request.radii.then(|| stream.empty(&shape)).transpose()?;
    let (starts, start, random) = match request.start {
        Start::Index(index) => (None, index as u64, 0),
        Start::PerCloud(starts) => (Some(starts), 0, 0),
        Start::Random(seed) => (None, seed, 1),
    };
    let table = DeviceBatch::new(stream, batch)?;
    let totals = DeviceInts::new(stream, "k", request.totals.as_ref().map(Into::into))?;
    let starts = DeviceInts::new(stream, "start", starts)?;
    let mut job = Job {
        points: address,
        batch: table.argument,
        totals: totals.argument,
        starts: starts.argument,
        picked: Picked {
            rows: IntsArgument::NONE,
            is_bad: Ptr::NULL,
            ranges: Ptr::NULL,
            grouped: Ptr::NULL,
            marks: Ptr::NULL,
        },
        indices: indices.ptr(),
        radii: radii.as_ref().map_or(Ptr::NULL, DeviceArray::ptr),
        errors: stream.error_slot("fps", "item {} of points holds NaN or infinity, or has an impossible length")?,
        width: request.width as i64,
        start,
        random,
        dims: countable(batch.width)?,
        least: 0,
        most: u32::MAX,
    };
    // SAFETY: the job is the request's.
    let _marks = unsafe { mark_picked(stream, request, &mut job) }?;
    for &(tile, count) in &plan.tiles {
        let axes = padded_axes(batch.width).unwrap_or(batch.width);
        let launch = Launch::new(batch.items, 32 * tile.warps).shared(tile.shared_bytes::<T>(axes, count));
        let small = Job { most: tile.capacity() as u32, ..job };
        // SAFETY: the outputs have the request's shape, and the kernel takes only clouds that its tile holds.
        unsafe { stream.launch(&tile_program::<T>(tile, axes), "fps_solo", launch, (small,)) }?;
        job.least = small.most + 1;
    }
    if let Some(kernel) = plan.teams {
        teams::launch(stream, device, kernel, job, request, points, &table)?;
    }
    Ok(Samples { indices, radii })
}

/// Fills in `job.picked`, which stays valid for as long as the result lives.
///
/// # Safety
/// `job` holds the request's tables.
unsafe fn mark_picked<T: Real>(
    stream: &Stream,
    request: &Request,
    job: &mut Job<T>,
) -> Result<Option<(DeviceInts, DeviceArray<u32>)>> {
    let Some(picked) = request.picked else { return Ok(None) };
    let (rows, clouds) = (DeviceInts::new(stream, "picked", Some(picked))?, request.batch.items);
    let words = stream.zeros(&[4 * clouds + request.batch.rows().div_ceil(32)])?;
    let [is_bad, ranges, grouped, marks] = [0, 1, 3, 4].map(|at| words.ptr().offset(at * clouds));
    job.picked = Picked { rows: rows.argument, is_bad, ranges, grouped, marks };
    let problem = "entry {} of picked is out of range, repeated, out of order, or more than k allows";
    let arguments = (Job { errors: stream.error_slot("fps", problem)?, ..*job }, countable(picked.len())?);
    let launch = Launch::new(picked.len().div_ceil(256), 256);
    // SAFETY: the arrays have the lengths that `Picked` names, and the kernel checks each row before it marks it.
    unsafe { stream.launch(&program::<T>(&PICKED, 3), "fps_picked", launch, arguments) }?;
    Ok(Some((rows, words)))
}
