//! Plans and launches `assign.cu`.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::request::{Options, batches};
use super::schedule::*;
use crate::base::batch::Batch;
use crate::base::gpu::{BatchArgument, DeviceBatch, begin, checking, source};
use crate::{Ints, Real, Result};

static ASSIGN: Source =
    source!("assign.cu", "solver.cuh", "team.cuh", "../base/sort/keys.cuh", "../base/gpu/uniform.cuh");

const BAD_COST: &str = "item {} of cost has a NaN, an infinity of the wrong sign, a number beyond 1e290, or an \
                        impossible length";
const NO_ASSIGNMENT: &str = "item {} of cost has no assignment that avoids its infinite costs";

const MAX_THREADS: usize = 1024;
/// More than the kernel's own shared variables take.
const STATIC_SHARED_BYTES: usize = 2048;
/// A team has a block for this many rows, if its matrix is so large that a pass over it outlasts a barrier.
const ROWS_A_BLOCK: usize = 32;
const MIN_TEAM_COSTS: usize = 400 * 400;
/// The size of `Bid` in team.cuh.
const BID_BYTES: usize = 24;

/// `shared_parts` of the solver's two parts are in shared memory. A searching thread loads `at_once` of its columns
/// together. With `has_teams`, several blocks may share an item.
pub(super) fn program<T: Real>(shared_parts: usize, at_once: usize, has_teams: bool) -> Program {
    let schedule = [
        ("FIRST_ROUNDS", FIRST_ROUNDS),
        ("LAST_ROUNDS", LAST_ROUNDS),
        ("FEW_ROWS", FEW_ROWS),
        ("MIN_AUCTION_ROWS", MIN_AUCTION_ROWS),
        ("STALLED_SHARE", STALLED_SHARE),
        ("PHASE_ROUNDS", PHASE_ROUNDS),
        ("SETTLED_SHARE", SETTLED_SHARE),
        ("SETTLED_ROWS", SETTLED_ROWS),
        ("MANY_ROWS", MANY_ROWS),
        ("BASE_PHASES", BASE_PHASES),
    ];
    let program = Program::new(&ASSIGN)
        .with_type::<T>("Real")
        .with("SHARED_PARTS", shared_parts)
        .with("SEARCHED_AT_ONCE", at_once)
        .with("TEAMS", has_teams);
    schedule.into_iter().fold(program, |program, (name, value)| program.with(name, value))
}

/// The bytes of the arrays that each step of a search reads, and of the other arrays.
fn part_bytes(shorter: usize, longer: usize) -> [usize; 2] {
    let [shorter, longer] = [shorter, longer].map(|count| count.next_multiple_of(2));
    [20 * longer, 4 * longer + 20 * shorter]
}

/// The threads of a block, and those of them that search for paths. Bids gain from many warps, unless the batch alone
/// fills the device. A search is quickest with two columns for each thread, or with one while that takes few warps.
fn threads(items: usize, longer: usize, device: Properties) -> [usize; 2] {
    let fair_share = (MAX_THREADS * device.multiprocessors / items).clamp(64, MAX_THREADS) / 32 * 32;
    let searching = if longer <= MAX_THREADS / 4 && 2 * longer <= fair_share { longer } else { longer.div_ceil(2) };
    [4 * longer, searching].map(|wanted| wanted.next_multiple_of(32).clamp(32, fair_share))
}

/// The blocks that share an item.
fn team_size(items: usize, shorter: usize, longer: usize, device: Properties) -> usize {
    let size = (device.multiprocessors / items).min(shorter / ROWS_A_BLOCK);
    if size >= 2 && shorter * longer >= MIN_TEAM_COSTS { size } else { 1 }
}

/// Whether some item may have more rows than columns.
fn may_be_tall(rows: &Batch, columns: &Batch) -> bool {
    match (rows.table(), columns.table()) {
        (None, None) => rows.max_rows > columns.max_rows,
        _ => !columns.is_known() || (0..rows.items).any(|item| rows.range(item).len() > columns.range(item).len()),
    }
}

pub fn assign<T: Real>(stream: &Stream, cost: View<T>, options: &Options) -> Result<DeviceArray<i64>> {
    assign_on(stream, stream.properties(), cost, options)
}

pub(super) fn assign_on<T: Real>(
    stream: &Stream,
    device: Properties,
    cost: View<T>,
    options: &Options,
) -> Result<DeviceArray<i64>> {
    begin(stream)?;
    let [rows, columns] = batches(cost.shape(), options)?;
    if checking() {
        let read = |lengths: Option<Ints>| lengths.map(|lengths| lengths.read()).transpose();
        let (row_lengths, column_lengths) = (read(options.row_lengths)?, read(options.column_lengths)?);
        let [row_lengths, column_lengths] = [&row_lengths, &column_lengths].map(|of| of.as_ref().map(Ints::from));
        crate::assign(&cost.to_host()?, &Options { row_lengths, column_lengths, ..*options })?;
    }
    let result = stream.empty(&rows.shape(&[rows.max_rows]))?;
    if result.view().is_empty() {
        return Ok(result);
    }

    let tables = [DeviceBatch::new(stream, &rows)?, DeviceBatch::new(stream, &columns)?];
    let problems = Problems {
        cost: cost.ptr_on(stream, "cost")?,
        sizes: tables.each_ref().map(|table| table.argument),
        items: rows.items,
        shorter: rows.longest().min(columns.longest()),
        longer: rows.longest().max(columns.longest()),
        transposed: if may_be_tall(&rows, &columns) { cost.len() } else { 0 },
        sign: if options.maximize { -T::one() } else { T::one() },
    };
    // SAFETY: the sizes are those of `cost`, and the kernel checks each length.
    unsafe { problems.solve(stream, device, result.ptr()) }?;
    Ok(result)
}

/// [`assign`] for another operation's scratch.
///
/// # Safety
/// `cost` has this shape and `result` its first two axes. Each item has its used rows and columns in `lengths`, and no
/// more rows than columns.
pub(crate) unsafe fn assign_wide<T: Real>(
    stream: &Stream,
    cost: Ptr<T>,
    [items, shorter, longer]: [usize; 3],
    lengths: [Ptr<i32>; 2],
    result: Ptr<i64>,
) -> Result<()> {
    let sizes = [BatchArgument::padded(lengths[0], items, shorter), BatchArgument::padded(lengths[1], items, longer)];
    let problems = Problems { cost, sizes, items, shorter, longer, transposed: 0, sign: T::one() };
    // SAFETY: the caller's promise.
    unsafe { problems.solve(stream, stream.properties(), result) }
}

/// A batch on the device.
struct Problems<T> {
    cost: Ptr<T>,
    /// The used rows, and the used columns.
    sizes: [BatchArgument; 2],
    items: usize,
    /// The most that an item has on its shorter side, and on its longer one.
    shorter: usize,
    longer: usize,
    /// The costs that need room for a transposed copy: all or none.
    transposed: usize,
    sign: T,
}

impl<T: Real> Problems<T> {
    /// # Safety
    /// The fields describe `cost`, and `result` has an entry for each of its rows.
    unsafe fn solve(&self, stream: &Stream, device: Properties, result: Ptr<i64>) -> Result<()> {
        let (parts, budget) = (part_bytes(self.shorter, self.longer), device.shared_memory - STATIC_SHARED_BYTES);
        let shared_parts = [parts[0], parts[0] + parts[1]].iter().filter(|&&bytes| bytes <= budget).count();
        let [shared, spilled_bytes] =
            [&parts[..shared_parts], &parts[shared_parts..]].map(|of| of.iter().sum::<usize>());
        let [threads, search_threads] = threads(self.items, self.longer, device);
        let mut team = team_size(self.items, self.shorter, self.longer, device);
        let has_teams = team > 1;
        let at_once = self.longer.div_ceil(search_threads).next_power_of_two().min(4);
        let program = program::<T>(shared_parts, at_once, has_teams);
        if has_teams {
            let kernel = stream.device().kernel(&program, "assign")?;
            team = team.min(kernel.resident_blocks(Launch::new(1, threads).shared(shared))? / self.items).max(1);
        }
        let launch = Launch::new(self.items * team, threads).shared(shared);

        let (mut layout, teams) = (Layout::default(), if has_teams { self.items } else { 0 });
        let transposes = layout.add::<T>(self.transposed);
        let spilled = layout.add::<u8>(self.items * team * spilled_bytes);
        let (arrivals, boards) = (layout.add::<u32>(teams), layout.add::<u8>(teams * 2 * self.longer * BID_BYTES));
        let scratch = Scratch::new(stream, &layout)?;
        let arguments = (
            self.cost,
            self.sizes[0],
            self.sizes[1],
            self.sign,
            search_threads as i32,
            scratch.ptr(transposes),
            scratch.ptr(spilled),
            spilled_bytes as i64,
            team as u32,
            scratch.ptr(arrivals),
            scratch.ptr(boards),
            self.longer as i64,
            result,
            stream.error_slot("assign", BAD_COST)?,
            stream.error_slot("assign", NO_ASSIGNMENT)?,
        );
        // SAFETY: no item is larger than the memory was sized for, and a team's blocks all run at once.
        unsafe {
            if team > 1 {
                stream.fill_bytes(scratch.ptr(arrivals), teams, 0)?;
            }
            Ok(stream.launch(&program, "assign", if team > 1 { launch.cooperative() } else { launch }, arguments)?)
        }
    }
}
