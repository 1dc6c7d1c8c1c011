//! Building the inverted index, and reducing rows over it.

use polykern_gpu::{Launch, Layout, Program, Properties, Ptr, Scratch, Slot, Source, Stream, View};

use super::buckets::Buckets;
use super::group::Grouper;
use super::indices::RowIndices;
use super::tiling::{self, Tiling, element_address, pack_width};
use crate::Result;
use crate::base::gpu::{mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::rows::{InvertedIndex, Reduction, Value};

static INVERT: Source = source!(
    "invert.cu",
    "buckets.cuh",
    "group.cuh",
    "indices.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh"
);
pub(in crate::rows) static REDUCE: Source = source!("reduce.cu", "buckets.cuh", "packs.cuh", "reduce.cuh");

/// As in reduce.cuh.
pub(super) const CHUNK: usize = 64;
/// With `CHUNK` lines, these make a block of 512 threads that reads whole cache lines.
const CHUNK_LANES: usize = 8;
/// The number of runs is known on the device alone, so a bounded grid strides over them.
const BLOCKS_PER_MULTIPROCESSOR: usize = 12;

/// `Runs` in a kernel: an inverted index of `count` positions into `size` rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Runs {
    targets: Ptr<u32>,
    positions: Ptr<u32>,
    starts: Ptr<u32>,
    pub left: Ptr<u32>,
    count: u32,
    most_runs: u32,
    size: u32,
    unused: u32,
}

mirror!(Runs as "Runs" in "reduce.cu" { targets, positions, starts, left, count, most_runs, size, unused });

impl Runs {
    pub fn new([targets, positions, starts]: [Ptr<u32>; 3], count: usize, size: usize) -> Self {
        let (count, size) = (count as u32, size as u32);
        Self { targets, positions, starts, left: Ptr::NULL, count, most_runs: count.min(size), size, unused: 0 }
    }

    pub fn of(stream: &Stream, inverted: &InvertedIndex<View<u32>>) -> Result<Self> {
        inverted.check_tables(|table| table.len())?;
        let [targets, positions, starts] = inverted.tables.map(|table| table.ptr_on(stream, "inverted"));
        Ok(Self::new([targets?, positions?, starts?], inverted.count(), inverted.size))
    }
}

/// The variant of invert.cu in which a thread ranks this many keys at once.
pub(in crate::rows) fn invert_program(items: usize) -> Program {
    Program::new(&INVERT).with("TILE_ITEMS", items)
}

/// The size of `RadixSpace` in radix.cuh: a tile of keys and positions, and a word for each digit.
fn invert_shared(items: usize) -> usize {
    (2 * items * TEAM_THREADS + 256) * size_of::<u32>()
}

/// The scratch for inverting `count` indices into `size` rows.
pub(super) struct Inverter {
    grouper: Grouper<u32>,
    items: usize,
}

impl Inverter {
    pub fn new(layout: &mut Layout, count: usize, size: usize, device: Properties) -> Self {
        let grouper = Grouper::new(layout, count, size as u64, device);
        // A pass is quickest if a block's share is one tile.
        let wanted = grouper.teams.share(count).div_ceil(TEAM_THREADS);
        let fits = |items: &usize| items / 2 < wanted && invert_shared(*items) + 1024 <= device.shared_memory;
        Self { grouper, items: [16, 8].into_iter().find(fits).unwrap_or(4) }
    }

    /// Fills the tables.
    ///
    /// # Safety
    /// They are writable, and they and `indices` have this count and size.
    pub unsafe fn run(
        &self,
        stream: &Stream,
        scratch: &Scratch,
        indices: RowIndices,
        runs: Runs,
        buckets: Buckets,
    ) -> Result<()> {
        let (launch, job) = self.grouper.prepare(stream, scratch, (runs.targets, runs.positions, runs.starts))?;
        let (launch, arguments) = (launch.shared(invert_shared(self.items)), (indices, job, buckets));
        // SAFETY: the caller's promise. An index is only ever a sort key.
        Ok(unsafe { stream.launch(&invert_program(self.items), "invert", launch, arguments) }?)
    }
}

/// `Rows` in a kernel: what is reduced.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Rows {
    values: Ptr<u8>,
    weights: Ptr<u8>,
    terms: u32,
    unused: u32,
}

mirror!(Rows as "Rows" in "reduce.cuh" { values, weights, terms, unused });

impl Rows {
    /// A row for each position.
    pub fn new<T>(values: Ptr<T>) -> Self {
        Self { values: values.cast(), weights: Ptr::NULL, terms: 0, unused: 0 }
    }

    /// A weight for each position, and a row for each `terms` of them.
    pub fn weighted<T: Value>(values: Ptr<T>, weights: Ptr<T::Total>, terms: usize) -> Self {
        Self { weights: weights.cast(), terms: terms as u32, ..Self::new(values) }
    }
}

/// A variant of a source that includes reduce.cuh.
pub(super) fn program<T: Value>(source: &'static Source, width: usize, extreme: usize, weighted: bool) -> Program {
    tiling::program::<T>(source, width).with("EXTREME", extreme).with("WEIGHTED", weighted)
}

/// Where a reduction goes.
pub(super) struct Destination<T> {
    pub values: Ptr<T>,
    /// Whether the sum starts from what `values` holds.
    pub accumulate: bool,
    /// Whether targets that no row names are written too.
    pub whole: bool,
    /// Null for a sum.
    pub trace: Ptr<i32>,
}

/// The scratch for reducing `count` rows.
pub(super) struct Reducer {
    channels: usize,
    reduction: Reduction,
    chunks: Slot<u8>,
    spans: Slot<u8>,
}

impl Reducer {
    pub fn new<T: Value>(layout: &mut Layout, count: usize, channels: usize, reduction: Reduction) -> Self {
        // A sum and its error, or an extreme and its row with padding.
        let bytes = channels.saturating_mul(2 * size_of::<T::Total>());
        let [chunks, spans] = [CHUNK, CHUNK * CHUNK].map(|rows| layout.add(count / rows * bytes));
        Self { channels, reduction, chunks, spans }
    }

    /// The variant of `source` for these arrays, and the packs in a row.
    pub fn program<T: Value>(&self, source: &'static Source, rows: Rows, to: &Destination<T>) -> (Program, usize) {
        let addresses =
            [element_address(rows.values.cast::<T>()), element_address(to.values), element_address(to.trace)];
        let width = pack_width::<T>(self.channels, &addresses);
        let extreme = usize::from(self.reduction.has_winners()) + usize::from(self.reduction == Reduction::Min);
        (program::<T>(source, width, extreme, rows.terms > 0), self.channels / width)
    }

    /// The results of chunks and of spans.
    pub fn parts(&self, scratch: &Scratch) -> (Ptr<u8>, Ptr<u8>) {
        (scratch.ptr(self.chunks), scratch.ptr(self.spans))
    }

    /// The launch that reduces the chunks and spans of `count` rows.
    pub fn chunk_launch(packs: usize, count: usize) -> (Tiling, Launch) {
        let tiling = Tiling::with_height(packs, CHUNK_LANES, CHUNK);
        (tiling, tiling.launch(count / CHUNK))
    }

    /// If the `whole` result is wanted, writes all `size` targets as if they had no rows.
    ///
    /// # Safety
    /// `to` has so many rows.
    pub unsafe fn blank<T: Value>(&self, stream: &Stream, rows: Rows, size: usize, to: &Destination<T>) -> Result<()> {
        if !to.whole {
            return Ok(());
        }
        let (program, packs) = self.program(&REDUCE, rows, to);
        let launch = Launch::new((size * packs.max(1)).div_ceil(256), 256);
        // SAFETY: the caller's promise.
        Ok(unsafe {
            stream.launch(&program, "blank_results", launch, (size as u32, packs as i64, to.values, to.trace))
        }?)
    }

    /// Writes the targets that have rows.
    ///
    /// # Safety
    /// `rows` holds the rows that `runs` counts, and `to` as many rows as its size.
    pub unsafe fn run<T: Value>(
        &self,
        stream: &Stream,
        scratch: &Scratch,
        rows: Rows,
        runs: Runs,
        to: Destination<T>,
    ) -> Result<()> {
        let ((program, packs), (chunks, spans)) = (self.program(&REDUCE, rows, &to), self.parts(scratch));
        let (tiling, launch) = Self::chunk_launch(packs, runs.count as usize);
        // SAFETY: the caller's promise; the scratch has a row for each whole chunk and span.
        unsafe { stream.launch(&program, "reduce_long_runs", launch.early(), (rows, runs, tiling, chunks, spans)) }?;

        let (tiling, blocks) = (Tiling::new(packs), BLOCKS_PER_MULTIPROCESSOR * stream.properties().multiprocessors);
        let launch = tiling.limited_launch(runs.most_runs as usize, blocks).early();
        let arguments = (rows, runs, tiling, chunks, spans, i32::from(to.accumulate), to.values, to.trace);
        // SAFETY: as above. The kernel checks what it reads from the tables.
        Ok(unsafe { stream.launch(&program, "reduce_runs", launch, arguments) }?)
    }
}
