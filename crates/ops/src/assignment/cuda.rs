//! Plans and launches `assign.cu`.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Scratch, Source, Stream, View};

use super::request::{Options, batches};
use super::schedule::*;
use crate::base::batch::Batch;
use crate::base::gpu::{DeviceBatch, begin, checking, source};
use crate::{Ints, Real, Result};

static ASSIGN: Source = source!("assign.cu", "solver.cuh", "../base/sort/keys.cuh");

const BAD_COST: &str = "item {} of cost has a NaN, an infinity of the wrong sign, a number beyond 1e290, or an \
                        impossible length";
const NO_ASSIGNMENT: &str = "item {} of cost has no assignment that avoids its infinite costs";

const MAX_THREADS: usize = 1024;
/// More than the kernel's own shared variables take.
const STATIC_SHARED_BYTES: usize = 2048;

/// `shared_parts` of the solver's two parts are in shared memory. A searching thread loads `at_once` of its columns
/// together.
pub(super) fn program<T: Real>(shared_parts: usize, at_once: usize) -> Program {
    let schedule = [
        ("FIRST_ROUNDS", FIRST_ROUNDS),
        ("LAST_ROUNDS", LAST_ROUNDS),
        ("FEW_ROWS", FEW_ROWS),
        ("MIN_AUCTION_ROWS", MIN_AUCTION_ROWS),
        ("STALLED_SHARE", STALLED_SHARE),
        ("PHASE_ROUNDS", PHASE_ROUNDS),
        ("SETTLED_SHARE", SETTLED_SHARE),
        ("BID_DIVISOR", BID_DIVISOR),
        ("BASE_PHASES", BASE_PHASES),
    ];
    let program = Program::new(&ASSIGN)
        .with_type::<T>("Real")
        .with("SHARED_PARTS", shared_parts)
        .with("SEARCHED_AT_ONCE", at_once);
    schedule.into_iter().fold(program, |program, (name, value)| program.with(name, value))
}

/// The bytes of the arrays that each step of a search reads, and of the other arrays.
fn part_bytes(shorter: usize, longer: usize) -> [usize; 2] {
    let [shorter, longer] = [shorter, longer].map(|count| count.next_multiple_of(2));
    [20 * longer, 4 * longer + 20 * shorter]
}

/// The threads of a block, and those of them that search for paths. Bids gain from many warps, unless the batch alone
/// fills the device. A search is quickest with two columns for each thread.
fn threads(items: usize, longer: usize, device: Properties) -> [usize; 2] {
    let fair_share = (MAX_THREADS * device.multiprocessors / items).clamp(64, MAX_THREADS) / 32 * 32;
    [4 * longer, longer.div_ceil(2)].map(|wanted| wanted.next_multiple_of(32).clamp(32, fair_share))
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

    let (shorter, longer) = (rows.longest().min(columns.longest()), rows.longest().max(columns.longest()));
    let (parts, budget) = (part_bytes(shorter, longer), device.shared_memory - STATIC_SHARED_BYTES);
    let shared_parts = [parts[0], parts[0] + parts[1]].iter().filter(|&&bytes| bytes <= budget).count();
    let [shared, spilled_bytes] = [&parts[..shared_parts], &parts[shared_parts..]].map(|of| of.iter().sum::<usize>());
    let mut layout = Layout::default();
    let transposes = layout.add::<T>(if may_be_tall(&rows, &columns) { cost.len() } else { 0 });
    let spilled = layout.add::<u8>(rows.items * spilled_bytes);
    let scratch = Scratch::new(stream, &layout)?;
    let tables = [DeviceBatch::new(stream, &rows)?, DeviceBatch::new(stream, &columns)?];

    let [threads, search_threads] = threads(rows.items, longer, device);
    let arguments = (
        cost.ptr_on(stream, "cost")?,
        tables[0].argument,
        tables[1].argument,
        if options.maximize { -T::one() } else { T::one() },
        search_threads as i32,
        scratch.ptr(transposes),
        scratch.ptr(spilled),
        spilled_bytes as i64,
        result.ptr(),
        stream.error_slot("assign", BAD_COST)?,
        stream.error_slot("assign", NO_ASSIGNMENT)?,
    );
    let program = program::<T>(shared_parts, if longer > 2 * search_threads { 4 } else { 2 });
    let launch = Launch::new(rows.items, threads).shared(shared);
    // SAFETY: no item is larger than the memory was sized for, and the kernel checks each length.
    unsafe { stream.launch(&program, "assign", launch, arguments) }?;
    Ok(result)
}
