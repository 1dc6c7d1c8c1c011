//! The scratch and launches of the kernels in which a team of blocks samples each cloud.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::launch::{Job, kernel, program};
use super::plan::{THREADS, TeamKernel, most_slots, point_bytes, rounds_shared_bytes, table_fits};
use crate::base::batch::Batch;
use crate::base::gpu::{BatchArgument, DeviceBatch, DeviceInts, IntsArgument, mirror};
use crate::base::sort::countable;
use crate::base::spatial::cuda::{CurveOrder, curve_order};
use crate::fps::request::{Request, padded_axes};
use crate::{Real, Result, Sizes};

static PROJECT: Source = kernel!("project.cu", "teams.cuh", "../../base/spatial/clouds.cuh");
static ROUNDS: Source =
    kernel!("rounds.cu", "patches.cuh", "earlier.cuh", "cell.cuh", "proposals.cuh", "merge.cuh", "teams.cuh");
static SHORTLIST: Source = kernel!("shortlist.cu", "teams.cuh");

/// `Arrivals` and `CounterRing`, each a cache line of its own.
type CacheLine = [u32; 32];
/// A gap and an index, padded.
type Key<T> = [T; 2];
type Offer<T> = [Key<T>; 33];
const TABLE_PITCH: usize = 36;
/// The most points in a cell that lies in global memory.
const LARGEST_CELL: usize = 16;
/// From here on a cloud has so many proposals that listing them by region pays.
const LARGE_CLOUD: usize = 800_000;

#[derive(Clone, Copy)]
#[repr(C)]
struct Selection {
    batch: BatchArgument,
    clouds: IntsArgument,
}

mirror!(Selection as "Selection" in "teams.cuh" { batch, clouds });

#[derive(Clone, Copy)]
#[repr(C)]
struct Teams {
    selection: Selection,
    arrivals: Ptr<CacheLine>,
    share: u64,
}

mirror!(Teams as "Teams" in "teams.cuh" { selection, arrivals, share });

/// The sizes of its elements depend on the axes, so its arrays are of bytes here.
#[derive(Clone, Copy)]
#[repr(C)]
struct CellStorage {
    order: Ptr<u32>,
    spilled: Ptr<u8>,
    cells: Ptr<u8>,
    patches: Ptr<u8>,
    regions: Ptr<u8>,
    most_turns: u32,
    shared_slots: u32,
}

mirror!(CellStorage as "CellStorage" in "patches.cuh" {
    order, spilled, cells, patches, regions, most_turns, shared_slots,
});

#[derive(Clone, Copy)]
#[repr(C)]
struct EarlierRows {
    points: Ptr<u8>,
    indices: Ptr<u32>,
    groups: Ptr<u8>,
}

mirror!(EarlierRows as "EarlierRows" in "earlier.cuh" { points, indices, groups });

#[derive(Clone, Copy)]
#[repr(C)]
struct RoundsWork<T> {
    teams: Teams,
    storage: CellStorage,
    earlier: EarlierRows,
    boxes: Ptr<T>,
    keys: Ptr<Key<T>>,
    spare_keys: Ptr<Key<T>>,
    rings: Ptr<CacheLine>,
    proposed_points: Ptr<u8>,
    proposed_indices: Ptr<u32>,
}

mirror!(RoundsWork<T> as "Work" in "rounds.cu" {
    teams, storage, earlier, boxes, keys, spare_keys, rings, proposed_points, proposed_indices,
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

fn rounds_program<T: Real>(axes: usize, large: bool, continues: bool) -> Program {
    program::<T>(&ROUNDS, axes).with("LARGE", large).with("CONTINUES", continues)
}

#[cfg(test)]
pub(super) fn programs<T: Real>() -> Vec<Program> {
    let rounds = [(3, false, false), (3, true, true), (8, true, false)];
    let rounds = rounds.map(|(axes, large, continues)| rounds_program::<T>(axes, large, continues));
    rounds.into_iter().chain([&PROJECT, &SHORTLIST].map(|source| program::<T>(source, 3))).collect()
}

/// Samples the clouds of at least `job.least` points. `table` is the request's batch on the device.
pub(super) fn launch<T: Real>(
    stream: &Stream,
    device: Properties,
    kernel: TeamKernel,
    job: Job<T>,
    request: &Request,
    points: View<T>,
    table: &DeviceBatch,
) -> Result<()> {
    let (chosen, own_table) = (choose(&request.batch, job.least as usize), &mut None);
    let (mut batch, mut table) = (request.batch, table);
    if let Some((_, offsets)) = &chosen {
        let shape = [offsets[offsets.len() - 1] as usize, batch.width];
        batch = Batch::new(batch.names, &shape, Sizes::Offsets(offsets.into()))?;
        table = own_table.insert(DeviceBatch::new(stream, &batch)?);
    }
    countable(batch.rows())?;
    let clouds = DeviceInts::new(stream, "points", chosen.as_ref().map(|(clouds, _)| clouds.into()))?;
    let selection = Selection { batch: table.argument, clouds: clouds.argument };
    if kernel == TeamKernel::Shortlist {
        return shortlist(stream, device, job, selection, &batch);
    }
    let curve = if chosen.is_some() || batch.width > 3 {
        let projected = project(stream, device, job, selection, batch.rows())?;
        curve_order(stream, projected.view(), &Batch { width: 3, ..batch }, table)?
    } else {
        curve_order(stream, points, &batch, table)?
    };
    rounds(stream, device, job, selection, &batch, &curve, request.picked.map_or(0, |picked| picked.len()))
}

/// The clouds of at least `least` points and the offsets of their rows when packed, unless the batch serves as it is.
///
/// An empty cloud of a padded batch gets one row, so that some block writes its padding.
fn choose(batch: &Batch, least: usize) -> Option<(Vec<i64>, Vec<i64>)> {
    batch.table()?.host()?;
    let (least, mut clouds, mut offsets) = (least.max(batch.is_packed().into()), Vec::new(), vec![0]);
    for cloud in (0..batch.items).filter(|&cloud| batch.range(cloud).len() >= least) {
        offsets.push(offsets[clouds.len()] + batch.range(cloud).len().max(1) as i64);
        clouds.push(cloud as i64);
    }
    let is_nearly_all = clouds.len() == batch.items && offsets[clouds.len()] as usize >= batch.rows() / 4 * 3;
    (!is_nearly_all).then_some((clouds, offsets))
}

fn project<T: Real>(
    stream: &Stream,
    device: Properties,
    job: Job<T>,
    selection: Selection,
    rows: usize,
) -> Result<DeviceArray<T>> {
    let projected = stream.empty(&[rows, 3])?;
    let launch = Launch::new(rows.div_ceil(256).min(8 * device.multiprocessors), 256);
    // SAFETY: the selection has these rows, and names clouds of the job.
    unsafe { stream.launch(&program::<T>(&PROJECT, 3), "fps_project", launch, (job, selection, projected.ptr())) }?;
    Ok(projected)
}

/// The rows of each block, at least `least`, and the number of blocks. There is at most one for each multiprocessor.
fn shares(rows: usize, least: usize, device: Properties) -> (usize, usize) {
    let share = rows.div_ceil(device.multiprocessors.min(THREADS)).max(least).next_multiple_of(least.min(THREADS));
    (share, rows.div_ceil(share))
}

/// `batch` is the selection's, and `given` the number of entries in `picked`.
fn rounds<T: Real>(
    stream: &Stream,
    device: Properties,
    job: Job<T>,
    selection: Selection,
    batch: &Batch,
    curve: &CurveOrder<T>,
    given: usize,
) -> Result<()> {
    let (rows, axes) = (batch.rows(), padded_axes(batch.width).expect("rounds are planned for few axes only"));
    let (point, real) = (point_bytes::<T>(axes), size_of::<T>());
    let (share, blocks) = shares(rows, 2 * THREADS, device);
    // A team has a block for each whole share of its cloud, so a cell holds less than twice a share's part.
    let largest_cell = (2 * share).min(batch.longest()).div_ceil(THREADS);
    let shared_slots = largest_cell.min(most_slots::<T>(axes, device));
    // Shared memory that the large clouds cannot use serves them better as a cache.
    let shared_slots = if share.min(batch.longest()).div_ceil(THREADS) > shared_slots { 0 } else { shared_slots };
    let (spills, most_turns) = (shared_slots < largest_cell, largest_cell.div_ceil(LARGEST_CELL));
    let (turns, threads) = (blocks * most_turns, blocks * most_turns * THREADS);

    let mut layout = Layout::default();
    let lines = layout.add::<CacheLine>(3 * blocks);
    let spilled = layout.add(if spills { rows * point } else { 0 });
    let (keys, spare_keys) = (layout.add(rows), layout.add(rows));
    let cells = layout.add(if spills { threads * (4 + 2 * axes) * real } else { 0 });
    let patches = layout.add(threads / 32 * (3 + 11 * axes) * real);
    let regions = layout.add(turns * (3 + 2 * axes) * real);
    let (proposed_points, proposed_indices) = (layout.add(2 * threads * point), layout.add(2 * threads));
    let (earlier_points, earlier_indices) = (layout.add(2 * given * point), layout.add(2 * given));
    let groups = layout.add(if given > 0 { threads / 32 * (2 + 2 * axes) * real } else { 0 });
    let scratch = Scratch::new(stream, &layout)?;
    let work = RoundsWork::<T> {
        teams: Teams { selection, arrivals: scratch.ptr(lines), share: share as u64 },
        storage: CellStorage {
            order: curve.order.ptr(),
            spilled: scratch.ptr(spilled),
            cells: scratch.ptr(cells),
            patches: scratch.ptr(patches),
            regions: scratch.ptr(regions),
            most_turns: most_turns as u32,
            shared_slots: shared_slots as u32,
        },
        earlier: EarlierRows {
            points: scratch.ptr(earlier_points),
            indices: scratch.ptr(earlier_indices),
            groups: scratch.ptr(groups),
        },
        boxes: curve.bounds.ptr(),
        keys: scratch.ptr(keys),
        spare_keys: scratch.ptr(spare_keys),
        rings: scratch.ptr(lines).offset(blocks),
        proposed_points: scratch.ptr(proposed_points),
        proposed_indices: scratch.ptr(proposed_indices),
    };
    let program = rounds_program::<T>(axes, spills || batch.longest() >= LARGE_CLOUD, given > 0);
    let launch = Launch::new(blocks, THREADS).shared(rounds_shared_bytes::<T>(axes, shared_slots)).cooperative();
    // SAFETY: each array has the length that `Work` names, for these rows and blocks.
    unsafe {
        stream.fill_bytes(scratch.ptr(lines), 3 * blocks, 0)?;
        Ok(stream.launch(&program, "fps_rounds", launch, (job, work))?)
    }
}

fn shortlist<T: Real>(
    stream: &Stream,
    device: Properties,
    job: Job<T>,
    selection: Selection,
    batch: &Batch,
) -> Result<()> {
    let (rows, dims) = (batch.rows(), batch.width);
    // A block takes its small clouds one after another, so those are spread over more blocks.
    let (share, blocks) = shares(rows, (rows / batch.items).clamp(32, 128), device);
    let table = dims * TABLE_PITCH;
    let fits = table_fits::<T>(table, device);

    let mut layout = Layout::default();
    let (arrivals, offers) = (layout.add::<CacheLine>(blocks), layout.add(3 * blocks));
    let (columns, gaps) = (layout.add(rows * dims), layout.add(rows));
    let tables = layout.add(if fits { 0 } else { blocks * table });
    let scratch = Scratch::new(stream, &layout)?;
    let work = ShortlistWork::<T> {
        teams: Teams { selection, arrivals: scratch.ptr(arrivals), share: share as u64 },
        columns: scratch.ptr(columns),
        gaps: scratch.ptr(gaps),
        offers: scratch.ptr(offers),
        tables: if fits { Ptr::NULL } else { scratch.ptr(tables) },
    };
    let launch = Launch::new(blocks, THREADS).shared(if fits { table * size_of::<T>() } else { 0 }).cooperative();
    // SAFETY: each array has the length that `Work` names, for these rows and blocks.
    unsafe {
        stream.fill_bytes(scratch.ptr(arrivals), blocks, 0)?;
        Ok(stream.launch(&program::<T>(&SHORTLIST, 3), "fps_shortlist", launch, (job, work))?)
    }
}

#[cfg(test)]
mod tests {
    use super::super::launch::tile_program;
    use super::super::plan::TILES;
    use super::*;
    use crate::base::testing::static_shared_bytes;

    fn assert_plans_fit<T: Real>() {
        let of_shortlist = static_shared_bytes(program::<T>(&SHORTLIST, 3), "fps_shortlist");
        for (axes, large) in [(3, false), (8, true)] {
            let of_rounds = static_shared_bytes(rounds_program::<T>(axes, large, false), "fps_rounds");
            for card in Properties::CARDS {
                let assert_fits =
                    |threads, bytes| assert!(card.blocks_at_once(threads, bytes) > 0, "{bytes}, {card:?}");
                assert_fits(THREADS, of_rounds + rounds_shared_bytes::<T>(axes, most_slots::<T>(axes, card)));
                let largest = (0..).take_while(|&values| table_fits::<T>(values, card)).count() - 1;
                assert_fits(THREADS, of_shortlist + largest * size_of::<T>());
                for tile in TILES.into_iter().filter(|_| axes == 3) {
                    let fitting = (1..=tile.capacity()).rfind(|&count| tile.fits::<T>(axes, count, card.shared_memory));
                    let Some(count) = fitting else { continue };
                    let fixed = static_shared_bytes(tile_program::<T>(tile, axes), "fps_solo");
                    assert_fits(32 * tile.warps, fixed + tile.shared_bytes::<T>(axes, count));
                }
            }
        }
    }

    #[test]
    fn the_largest_plans_fit_every_card() {
        assert_plans_fit::<f32>();
        assert_plans_fit::<f64>();
    }
}
