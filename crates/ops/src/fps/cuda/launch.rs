//! Each kernel's scratch and launch.

use polykern_gpu::{DeviceArray, ErrorSlot, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::plan::{BlockKernel, Plan, THREADS, TeamKernel, Tile};
use crate::base::gpu::{BatchArgument, DeviceBatch, DeviceInts, IntsArgument, mirror, source};
use crate::base::sort::countable;
use crate::base::spatial::cuda::curve_order;
use crate::fps::request::Request;
use crate::fps::{Samples, Start};
use crate::{Real, Result};

static STEPS: Source = source!("steps.cu", "task.cuh", "key.cuh", "../../base/spatial/box.cuh");
static BLOCK: Source = source!("block.cu", "merge.cuh", "task.cuh", "key.cuh", "../../base/spatial/box.cuh");
static ROUNDS: Source = source!(
    "rounds.cu",
    "patches.cuh",
    "cell.cuh",
    "proposals.cuh",
    "merge.cuh",
    "teams.cuh",
    "task.cuh",
    "key.cuh",
    "../../base/spatial/box.cuh"
);
static SHORTLIST: Source = source!("shortlist.cu", "teams.cuh", "task.cuh", "key.cuh", "../../base/spatial/box.cuh");

/// `Arrivals` and `CounterRing`, each a cache line of its own.
type CacheLine = [u32; 32];
/// A gap and an index, padded.
type Key<T> = [T; 2];
/// Three coordinates and a gap.
type Point<T> = [T; 4];
type Offer<T> = [Key<T>; 33];
const TABLE_PITCH: usize = 36;
/// The most points in a cell that lies in global memory.
const LARGEST_CELL: usize = 16;
/// From here on a cloud has so many proposals that listing them by region pays.
const LARGE_CLOUD: usize = 800_000;

#[derive(Clone, Copy)]
#[repr(C)]
struct Job<T> {
    points: Ptr<T>,
    batch: BatchArgument,
    totals: IntsArgument,
    starts: IntsArgument,
    indices: Ptr<i64>,
    radii: Ptr<T>,
    errors: ErrorSlot,
    width: i64,
    start: u64,
    random: u32,
    dims: u32,
    least: u32,
    most: u32,
}

mirror!(Job<T> as "Job" in "task.cuh" {
    points, batch, totals, starts, indices, radii, errors, width, start, random, dims, least, most,
});

#[derive(Clone, Copy)]
#[repr(C)]
struct Teams {
    arrivals: Ptr<CacheLine>,
    share: u64,
}

mirror!(Teams as "Teams" in "teams.cuh" { arrivals, share });

#[derive(Clone, Copy)]
#[repr(C)]
struct CellStorage<T> {
    order: Ptr<u32>,
    spilled: Ptr<Point<T>>,
    cells: Ptr<[T; 10]>,
    patches: Ptr<[T; 36]>,
    regions: Ptr<[T; 9]>,
    most_turns: u32,
    shared_slots: u32,
}

mirror!(CellStorage<T> as "CellStorage" in "patches.cuh" {
    order, spilled, cells, patches, regions, most_turns, shared_slots,
});

#[derive(Clone, Copy)]
#[repr(C)]
struct RoundsWork<T> {
    teams: Teams,
    storage: CellStorage<T>,
    boxes: Ptr<T>,
    keys: Ptr<Key<T>>,
    spare_keys: Ptr<Key<T>>,
    rings: Ptr<CacheLine>,
    proposed_points: Ptr<Point<T>>,
    proposed_indices: Ptr<u32>,
}

mirror!(RoundsWork<T> as "Work" in "rounds.cu" {
    teams, storage, boxes, keys, spare_keys, rings, proposed_points, proposed_indices,
});

#[derive(Clone, Copy)]
#[repr(C)]
struct ShortlistWork<T> {
    teams: Teams,
    columns: Ptr<T>,
    gaps: Ptr<T>,
    offers: Ptr<Offer<T>>,
    tables: Ptr<T>,
}

mirror!(ShortlistWork<T> as "Work" in "shortlist.cu" { teams, columns, gaps, offers, tables });

fn program<T: Real>(source: &'static Source) -> Program {
    Program::new(source).with_type::<T>("Real")
}

fn single_block_program<T: Real>(tile: Tile) -> Program {
    program::<T>(if tile.kernel == BlockKernel::Steps { &STEPS } else { &BLOCK })
        .with("WARPS", tile.warps)
        .with("POINTS", tile.points)
}

fn rounds_program<T: Real>(large: bool) -> Program {
    program::<T>(&ROUNDS).with("LARGE", large)
}

#[cfg(test)]
pub(crate) fn programs<T: Real>(shared_memory: usize) -> Vec<Program> {
    let tiles = super::plan::TILES.into_iter().filter(|tile| tile.fits::<T>(1, shared_memory));
    tiles
        .map(single_block_program::<T>)
        .chain([false, true].map(rounds_program::<T>))
        .chain([program::<T>(&SHORTLIST)])
        .collect()
}

pub(super) fn launch<T: Real>(
    stream: &Stream,
    device: Properties,
    plan: Plan,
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
    if let Some(tile) = plan.single_block {
        let launch = Launch::new(batch.items, 32 * tile.warps).shared(tile.shared_bytes::<T>(request.width));
        let small = Job { most: tile.capacity() as u32, ..job };
        // SAFETY: the outputs have the request's shape, and the kernel takes only clouds that its tile holds.
        unsafe { stream.launch(&single_block_program::<T>(tile), "fps_solo", launch, (small,)) }?;
        job.least = small.most + 1;
    }
    match plan.teams {
        Some(TeamKernel::Rounds) => rounds(stream, device, job, request, points, &table)?,
        Some(TeamKernel::Shortlist) => shortlist(stream, device, job, batch.rows())?,
        None => {}
    }
    Ok(Samples { indices, radii })
}

/// The rows of each block, at least `least`, and the number of blocks. There is at most one for each multiprocessor.
fn shares(rows: usize, least: usize, device: Properties) -> Result<(usize, usize)> {
    let share = (countable(rows)? as usize).div_ceil(device.multiprocessors.min(THREADS)).max(least);
    let share = share.next_multiple_of(least.min(THREADS));
    Ok((share, rows.div_ceil(share)))
}

fn rounds<T: Real>(
    stream: &Stream,
    device: Properties,
    job: Job<T>,
    request: &Request,
    points: View<T>,
    table: &DeviceBatch,
) -> Result<()> {
    let (batch, rows) = (&request.batch, request.batch.rows());
    let (share, blocks) = shares(rows, 2 * THREADS, device)?;
    // A team has a block for each whole share of its cloud, so a cell holds less than twice a share's part.
    let largest_cell = (2 * share).min(batch.longest()).div_ceil(THREADS);
    let slot_bytes = (THREADS + 1) * (size_of::<Point<T>>() + 4);
    let queue_bytes = THREADS * (size_of::<Point<T>>() + 32);
    let shared_slots = largest_cell.min((device.shared_memory - queue_bytes) / slot_bytes);
    // Shared memory that the large clouds cannot use serves them better as a cache.
    let shared_slots = if share.min(batch.longest()).div_ceil(THREADS) > shared_slots { 0 } else { shared_slots };
    let most_turns = largest_cell.div_ceil(LARGEST_CELL);
    let (turns, threads) = (blocks * most_turns, blocks * most_turns * THREADS);

    let curve = curve_order(stream, points, batch, table)?;
    let mut layout = Layout::default();
    let lines = layout.add::<CacheLine>(3 * blocks);
    let spilled = layout.add(if shared_slots < largest_cell { rows } else { 0 });
    let (keys, spare_keys) = (layout.add(rows), layout.add(rows));
    let cells = layout.add(if shared_slots < largest_cell { threads } else { 0 });
    let (patches, regions) = (layout.add(threads / 32), layout.add(turns));
    let (proposed_points, proposed_indices) = (layout.add(2 * threads), layout.add(2 * threads));
    let scratch = Scratch::new(stream, &layout)?;
    let work = RoundsWork::<T> {
        teams: Teams { arrivals: scratch.ptr(lines), share: share as u64 },
        storage: CellStorage {
            order: curve.order.ptr(),
            spilled: scratch.ptr(spilled),
            cells: scratch.ptr(cells),
            patches: scratch.ptr(patches),
            regions: scratch.ptr(regions),
            most_turns: most_turns as u32,
            shared_slots: shared_slots as u32,
        },
        boxes: curve.bounds.ptr(),
        keys: scratch.ptr(keys),
        spare_keys: scratch.ptr(spare_keys),
        rings: scratch.ptr(lines).offset(blocks),
        proposed_points: scratch.ptr(proposed_points),
        proposed_indices: scratch.ptr(proposed_indices),
    };
    let program = rounds_program::<T>(shared_slots < largest_cell || batch.longest() >= LARGE_CLOUD);
    let launch = Launch::new(blocks, THREADS).shared(shared_slots * slot_bytes).cooperative();
    // SAFETY: each array has the length that `Work` names, for these rows and blocks.
    unsafe {
        stream.fill_bytes(scratch.ptr(lines), 3 * blocks, 0)?;
        Ok(stream.launch(&program, "fps_rounds", launch, (job, work))?)
    }
}

fn shortlist<T: Real>(stream: &Stream, device: Properties, job: Job<T>, rows: usize) -> Result<()> {
    let (dims, (share, blocks)) = (job.dims as usize, shares(rows, 128, device)?);
    let (table, static_bytes) = (dims * TABLE_PITCH, (5 << 9) * size_of::<T>());
    let fits = table * size_of::<T>() + static_bytes <= device.shared_memory;

    let mut layout = Layout::default();
    let (arrivals, offers) = (layout.add::<CacheLine>(blocks), layout.add(3 * blocks));
    let (columns, gaps) = (layout.add(rows * dims), layout.add(rows));
    let tables = layout.add(if fits { 0 } else { blocks * table });
    let scratch = Scratch::new(stream, &layout)?;
    let work = ShortlistWork::<T> {
        teams: Teams { arrivals: scratch.ptr(arrivals), share: share as u64 },
        columns: scratch.ptr(columns),
        gaps: scratch.ptr(gaps),
        offers: scratch.ptr(offers),
        tables: if fits { Ptr::NULL } else { scratch.ptr(tables) },
    };
    let launch = Launch::new(blocks, THREADS).shared(if fits { table * size_of::<T>() } else { 0 }).cooperative();
    // SAFETY: each array has the length that `Work` names, for these rows and blocks.
    unsafe {
        stream.fill_bytes(scratch.ptr(arrivals), blocks, 0)?;
        Ok(stream.launch(&program::<T>(&SHORTLIST), "fps_shortlist", launch, (job, work))?)
    }
}
