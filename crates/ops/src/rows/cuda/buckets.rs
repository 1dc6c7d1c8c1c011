//! The host's side of `buckets.cu`: reducing short runs of narrow rows with no global sort.

use polykern_gpu::{Launch, Layout, Properties, Ptr, Scratch, Slot, Source, Stream};

use super::indices::RowIndices;
use super::reduce::{Destination, Reducer, Rows};
use crate::Result;
use crate::base::gpu::{mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::rows::Value;

pub(in crate::rows) static BUCKETS: Source =
    source!("buckets.cu", "buckets.cuh", "indices.cuh", "packs.cuh", "reduce.cuh", "../../base/sort/team.cuh");

/// As in the kernels.
const STRIPE: usize = 8;
const TILE: usize = 8 * TEAM_THREADS;
const THREADS: usize = 512;
/// A bucket has at most so many targets, and on average at most so many indices.
const LOCALS: usize = 4096;
/// With fewer indices for each multiprocessor, the sort takes no longer than the further launches do.
const MIN_SHARE: usize = 2000;
/// With longer runs on average, ordering them is slow, and some are likely to be left to the sort.
const MAX_MEAN_RUN: usize = 16;
/// Wider rows can take longer in a bucket's one block than the sort would save.
const MAX_ROW_BYTES: usize = 64;

/// `Buckets` in a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Buckets {
    records: Ptr<u32>,
    starts: Ptr<u16>,
    pub left: Ptr<u32>,
    bits: u32,
    tiles: u32,
}

mirror!(Buckets as "Buckets" in "buckets.cuh" { records, starts, left, bits, tiles });

impl Buckets {
    /// Everything is left to the sort.
    pub const NONE: Self = Self { records: Ptr::NULL, starts: Ptr::NULL, left: Ptr::NULL, bits: 0, tiles: 0 };
}

/// The scratch for dealing indices into buckets.
pub(super) struct Dealer {
    buckets: usize,
    tiles: usize,
    locals: usize,
    starts: Slot<u16>,
    left: Slot<u32>,
}

impl Dealer {
    /// None unless buckets suit `count` rows of these bytes and `size` targets.
    pub fn new(layout: &mut Layout, count: usize, size: usize, row_bytes: usize, device: Properties) -> Option<Self> {
        let buckets = count.max(size).div_ceil(LOCALS).max(device.multiprocessors).next_power_of_two();
        let tiles = count.div_ceil(TILE);
        let fits = buckets <= TEAM_THREADS && tiles <= THREADS;
        let pays = (MIN_SHARE * device.multiprocessors..=MAX_MEAN_RUN * size).contains(&count)
            && (1..=MAX_ROW_BYTES).contains(&row_bytes);
        (fits && pays).then(|| {
            let (starts, left) = (layout.add(tiles * (buckets + 1)), layout.add(buckets + 1));
            Self { buckets, tiles, locals: size.div_ceil(buckets * STRIPE) * STRIPE, starts, left }
        })
    }

    /// Reduces the buckets that it can, and tells the sort which are left.
    ///
    /// # Safety
    /// As for [`Reducer::run`]. `records` has room for a word for each index.
    #[allow(clippy::too_many_arguments)]
    pub unsafe fn run<T: Value>(
        &self,
        stream: &Stream,
        scratch: &Scratch,
        records: Ptr<u32>,
        reducer: &Reducer,
        rows: Rows,
        indices: RowIndices,
        to: &Destination<T>,
    ) -> Result<Buckets> {
        let (starts, left) = (scratch.ptr(self.starts), scratch.ptr(self.left));
        let buckets = Buckets { records, starts, left, bits: self.buckets.ilog2(), tiles: self.tiles as u32 };
        let (program, packs) = reducer.program(&BUCKETS, rows, to);
        let arguments =
            (rows, buckets, self.locals as u32, packs as u32, i32::from(to.accumulate), to.values, to.trace);
        // SAFETY: the caller's promise, and the first kernel checks each index.
        unsafe {
            stream.launch(&program, "deal", Launch::new(self.tiles, TEAM_THREADS), (indices, buckets))?;
            stream.launch(&program, "reduce_buckets", Launch::new(self.buckets, THREADS).early(), arguments)?;
        }
        Ok(buckets)
    }
}
