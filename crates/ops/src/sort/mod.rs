//! A radix sort and a prefix sum on the GPU. Each is one launch, never waits, and repeats exactly.

#[cfg(test)]
mod tests;

use polykern_gpu::{
    DeviceArray, Element, Launch, Layout, Program, Properties, Ptr, Scratch, Slot, Source, Stream, View,
};

use crate::Result;
use crate::cuda::source;
use crate::error::ensure;

static SORT: Source = source!("sort.cu", "radix.cuh", "team.cuh");
static SUM: Source = source!("sum.cu", "team.cuh");

/// The threads of each block of a team.
pub(crate) const TEAM_THREADS: usize = 1024;
/// Up to this many rows, one block is quicker than several that wait for each other.
pub(crate) const LONE_BLOCK_ROWS: usize = 4096;

/// Room for `Post` in team.cuh.
pub(crate) type Post = [u64; 144];

/// How many of `rows` each block takes, if one team works on at most `longest` of them.
pub(crate) fn share(rows: usize, longest: usize, device: Properties) -> usize {
    // In a large team, exchanging counts costs more than a second round of keys does.
    let least = if longest > 32 * TEAM_THREADS { 2 * TEAM_THREADS } else { TEAM_THREADS };
    rows.div_ceil(device.multiprocessors).next_multiple_of(TEAM_THREADS).max(least)
}

/// What the blocks of a launch need to work as teams.
#[derive(Clone, Copy)]
pub(crate) struct Teams {
    blocks: usize,
    arrivals: Slot<u32>,
    posts: Slot<Post>,
}

impl Teams {
    pub fn new(layout: &mut Layout, blocks: usize) -> Self {
        Self { blocks, arrivals: layout.add(blocks), posts: layout.add(blocks) }
    }

    /// One team for `count` rows, with at most a block on each multiprocessor.
    pub fn for_rows(layout: &mut Layout, count: usize, device: Properties) -> Self {
        let blocks = if count <= LONE_BLOCK_ROWS { 1 } else { count.div_ceil(share(count, count, device)) };
        Self::new(layout, blocks)
    }

    pub fn pointers(self, scratch: &Scratch) -> (Ptr<u32>, Ptr<Post>) {
        (scratch.ptr(self.arrivals), scratch.ptr(self.posts))
    }

    /// Clears the counters and gives the launch's shape.
    pub fn prepare(self, stream: &Stream, scratch: &Scratch) -> Result<Launch> {
        let launch = Launch::new(self.blocks, TEAM_THREADS);
        if self.blocks == 1 {
            return Ok(launch);
        }
        // SAFETY: the slot holds a counter for each block.
        unsafe { stream.fill_bytes(scratch.ptr(self.arrivals), self.blocks, 0) }?;
        Ok(launch.cooperative())
    }
}

/// A type of sort key.
pub(crate) trait Key: Element {}

impl Key for u32 {}
impl Key for u64 {}

/// The result of [`sort_pairs`]. Both arrays are flat.
pub(crate) struct Sorted<K> {
    pub keys: DeviceArray<K>,
    pub values: DeviceArray<u32>,
}

fn sort_program<K: Key>() -> Program {
    Program::new(&SORT).with_type::<K>("SortKey")
}

/// The number of rows as a kernel counts them.
pub(crate) fn countable(rows: usize) -> Result<u32> {
    const MOST: usize = i32::MAX as usize;
    ensure!(rows <= MOST, "this call works on {rows} rows at once, and a GPU takes at most {MOST}; split the input");
    Ok(rows as u32)
}

/// A stable sort by the low `bits` bits of the keys. Without `values`, the result's are the permutation.
pub(crate) fn sort_pairs<K: Key>(
    stream: &Stream,
    keys: View<K>,
    values: Option<View<u32>>,
    bits: u32,
) -> Result<Sorted<K>> {
    let count = keys.len();
    assert!(bits as usize <= 8 * size_of::<K>() && values.is_none_or(|values| values.len() == count));
    let rows = countable(count)?;
    let sorted = Sorted { keys: stream.empty(&[count])?, values: stream.empty(&[count])? };
    let mut layout = Layout::default();
    let teams = Teams::for_rows(&mut layout, count, stream.properties());
    let spare = if bits > 8 { count } else { 0 };
    let (spare_keys, spare_values) = (layout.add::<K>(spare), layout.add::<u32>(spare));
    let scratch = Scratch::new(stream, &layout)?;
    let (arrivals, posts) = teams.pointers(&scratch);
    let arguments = (
        keys.ptr_on(stream, "keys")?,
        values.map_or(Ok(Ptr::NULL), |values| values.ptr_on(stream, "values"))?,
        sorted.keys.ptr(),
        sorted.values.ptr(),
        scratch.ptr(spare_keys),
        scratch.ptr(spare_values),
        rows,
        bits,
        arrivals,
        posts,
    );
    // SAFETY: every array holds `count` elements; a sort of one pass leaves the spare ones alone.
    unsafe { stream.launch(&sort_program::<K>(), "sort_pairs", teams.prepare(stream, &scratch)?, arguments) }?;
    Ok(sorted)
}

/// The sum of the counts before each one, and then the total. Sums wrap around.
pub(crate) fn exclusive_sum(stream: &Stream, counts: View<u32>) -> Result<DeviceArray<u32>> {
    let rows = countable(counts.len())?;
    let sums = stream.empty(&[counts.len() + 1])?;
    let mut layout = Layout::default();
    let teams = Teams::for_rows(&mut layout, counts.len(), stream.properties());
    let scratch = Scratch::new(stream, &layout)?;
    let (arrivals, posts) = teams.pointers(&scratch);
    let arguments = (counts.ptr_on(stream, "counts")?, sums.ptr(), rows, arrivals, posts);
    // SAFETY: the kernel reads `rows` counts and writes one sum more.
    unsafe { stream.launch(&Program::new(&SUM), "exclusive_sum", teams.prepare(stream, &scratch)?, arguments) }?;
    Ok(sums)
}
