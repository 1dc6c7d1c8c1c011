//! The host's side of `group.cuh`.

use polykern_gpu::{Launch, Layout, Properties, Ptr, Scratch, Slot, Stream};

use crate::Result;
use crate::base::gpu::mirror;
use crate::base::sort::{Partial, Teams};

/// `Grouping` in a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Grouping<K> {
    keys: Ptr<K>,
    positions: Ptr<u32>,
    starts: Ptr<u32>,
    spare_keys: Ptr<K>,
    spare_positions: Ptr<u32>,
    arrivals: Ptr<u32>,
    partials: Ptr<Partial>,
    skipped: u64,
    count: u32,
    most_runs: u32,
}

mirror!(Grouping<K> as "Grouping<u32>" in "group.cuh" {
    keys, positions, starts, spare_keys, spare_positions, arrivals, partials, skipped, count, most_runs,
});

/// The scratch for grouping `count` positions, fewer than 2³¹, by keys from 0 to `skipped`.
pub(crate) struct Grouper<K> {
    count: usize,
    skipped: u64,
    pub teams: Teams,
    spare_keys: Slot<K>,
    spare_positions: Slot<u32>,
}

impl<K> Grouper<K> {
    pub fn new(layout: &mut Layout, count: usize, skipped: u64, device: Properties) -> Self {
        let teams = Teams::for_rows(layout, count, device);
        Self { count, skipped, teams, spare_keys: layout.add(count), spare_positions: layout.add(count) }
    }

    /// The launch and argument that fill `count` keys and positions, and `min(count, skipped) + 1` starts.
    pub fn prepare(
        &self,
        stream: &Stream,
        scratch: &Scratch,
        (keys, positions, starts): (Ptr<K>, Ptr<u32>, Ptr<u32>),
    ) -> Result<(Launch, Grouping<K>)> {
        let (arrivals, partials) = self.teams.pointers(scratch);
        let grouping = Grouping {
            keys,
            positions,
            starts,
            spare_keys: scratch.ptr(self.spare_keys),
            spare_positions: scratch.ptr(self.spare_positions),
            arrivals,
            partials,
            skipped: self.skipped,
            count: self.count as u32,
            most_runs: self.skipped.min(self.count as u64) as u32,
        };
        Ok((self.teams.prepare(stream, scratch)?, grouping))
    }
}
