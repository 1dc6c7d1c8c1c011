//! A radix sort and a prefix sum on the GPU. Each is one launch, does not synchronise with the host, and is
//! deterministic.

#[cfg(test)]
pub(crate) mod tests;

use polykern_gpu::{
    DeviceArray, Element, Launch, Layout, Program, Properties, Ptr, Scratch, Slot, Source, Stream, View,
};

use crate::Result;
use crate::base::error::ensure;
use crate::base::gpu::source;

static SORT: Source = source!("sort.cu", "radix.cuh", "team.cuh");
static SUM: Source = source!("sum.cu", "team.cuh");

/// The threads of each block of a team.
pub(crate) const TEAM_THREADS: usize = 1024;
/// Up to this many rows, one block is quicker than several that wait for each other.
pub(crate) const SINGLE_BLOCK_ROWS: usize = 4096;

/// Has the size of `Partial` in team.cuh.
pub(crate) type Partial = [u64; 272];

/// How many of `rows` each block takes, if one team works on at most `longest` of them.
pub(crate) fn share(rows: usize, longest: usize, device: Properties) -> usize {
    // In a large team, exchanging counts costs more than a second round of keys does.
    let least = if longest > 32 * TEAM_THREADS { 2 * TEAM_THREADS } else { TEAM_THREADS };
    rows.div_ceil(device.multiprocessors).next_multiple_of(TEAM_THREADS).max(least)
}

/// The scratch through which the blocks of a team cooperate: a barrier counter and a partial result for each block.
#[derive(Clone, Copy)]
pub(crate) struct Teams {
    blocks: usize,
    arrivals: Slot<u32>,
    partials: Slot<Partial>,
}

impl Teams {
    pub fn new(layout: &mut Layout, blocks: usize) -> Self {
        Self { blocks, arrivals: layout.add(blocks), partials: layout.add(blocks) }
    }

    /// One team for `count` rows, with at most a block on each multiprocessor.
    pub fn for_rows(layout: &mut Layout, count: usize, device: Properties) -> Self {
        let blocks = if count <= SINGLE_BLOCK_ROWS { 1 } else { count.div_ceil(share(count, count, device)) };
        Self::new(layout, blocks)
    }

    pub fn pointers(self, scratch: &Scratch) -> (Ptr<u32>, Ptr<Partial>) {
        (scratch.ptr(self.arrivals), scratch.ptr(self.partials))
    }

    /// The most rows that one block of a single team takes.
    pub fn share(self, count: usize) -> usize {
        count.div_ceil(self.blocks)
    }

    /// The launch's shape, if the scratch is all zeros.
    pub fn launch(self) -> Launch {
        let launch = Launch::new(self.blocks, TEAM_THREADS);
        if self.blocks == 1 { launch } else { launch.cooperative() }
    }

    /// Clears the counters and gives the launch's shape.
    pub fn prepare(self, stream: &Stream, scratch: &Scratch) -> Result<Launch> {
        if self.blocks > 1 {
            let (arrivals, partials) = self.pointers(scratch);
            let bytes = partials.offset(self.blocks).address() - arrivals.address();
            // SAFETY: the partial results follow the arrivals in one allocation.
            unsafe { stream.fill_bytes(arrivals.cast::<u8>(), bytes as usize, 0) }?;
        }
        Ok(self.launch())
    }
}

/// A type of sort key.
pub(crate) trait Key: Element {}

impl Key for u32 {}
impl Key for u64 {}

fn sort_program<K: Key>() -> Program {
    Program::new(&SORT).with_type::<K>("SortKey")
}

/// The number of rows as a `u32`, or an error if it is too large for a kernel's 32-bit indices.
pub(crate) fn countable(rows: usize) -> Result<u32> {
    const MAX_COUNT: usize = i32::MAX as usize;
    ensure!(
        rows <= MAX_COUNT,
        "this call works on {rows} rows at once, and a GPU takes at most {MAX_COUNT}; split the input"
    );
    Ok(rows as u32)
}

/// The scratch for a stable sort of fewer than 2³¹ pairs by the low `bits` bits of their keys.
pub(crate) struct Sorter<K> {
    count: usize,
    bits: u32,
    spares: (Slot<K>, Slot<u32>),
    /// It comes last in the layout, so that it can be cleared together with what follows.
    pub teams: Teams,
}

impl<K: Key> Sorter<K> {
    pub fn new(layout: &mut Layout, count: usize, bits: u32, device: Properties) -> Self {
        assert!(bits as usize <= 8 * size_of::<K>());
        // A sort of one pass needs no spare arrays.
        let spare = if bits > 8 { count } else { 0 };
        let spares = (layout.add(spare), layout.add(spare));
        Self { count, bits, spares, teams: Teams::for_rows(layout, count, device) }
    }

    /// Null values stand for 0, 1, 2 and so on.
    ///
    /// # Safety
    /// The four arrays hold `count` elements, and the teams' scratch is all zeros.
    pub unsafe fn run(
        &self,
        stream: &Stream,
        scratch: &Scratch,
        from: (Ptr<K>, Ptr<u32>),
        to: (Ptr<K>, Ptr<u32>),
    ) -> Result<()> {
        let (spares, (arrivals, partials)) =
            ((scratch.ptr(self.spares.0), scratch.ptr(self.spares.1)), self.teams.pointers(scratch));
        let arguments =
            (from.0, from.1, to.0, to.1, spares.0, spares.1, self.count as u32, self.bits, arrivals, partials);
        // SAFETY: the caller's promise.
        Ok(unsafe { stream.launch(&sort_program::<K>(), "sort_pairs", self.teams.launch(), arguments) }?)
    }
}

/// The sum of the counts before each one, and then the total. Sums wrap around.
pub(crate) fn exclusive_sum(stream: &Stream, counts: View<u32>) -> Result<DeviceArray<u32>> {
    exclusive_sum_on(stream, stream.properties(), counts)
}

fn exclusive_sum_on(stream: &Stream, device: Properties, counts: View<u32>) -> Result<DeviceArray<u32>> {
    let rows = countable(counts.len())?;
    let sums = stream.empty(&[counts.len() + 1])?;
    let mut layout = Layout::default();
    let teams = Teams::for_rows(&mut layout, counts.len(), device);
    let scratch = Scratch::new(stream, &layout)?;
    let (arrivals, partials) = teams.pointers(&scratch);
    let arguments = (counts.ptr_on(stream, "counts")?, sums.ptr(), rows, arrivals, partials);
    // SAFETY: the kernel reads `rows` counts and writes one sum more.
    unsafe { stream.launch(&Program::new(&SUM), "exclusive_sum", teams.prepare(stream, &scratch)?, arguments) }?;
    Ok(sums)
}
