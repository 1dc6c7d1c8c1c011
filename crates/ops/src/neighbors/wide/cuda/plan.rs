//! Whether a GPU search is filtered, and by which variant of filter.cu.

use half::f16;
use polykern_gpu::{Launch, Program, Properties, Source};

use crate::base::batch::Batch;
use crate::base::gpu::source;
use crate::neighbors::cuda::search::MOST_AXES;
use crate::neighbors::request::SearchSpec;
use crate::neighbors::wide::applies;

static FILTER: Source = source!(
    "filter.cu",
    "bound.cuh",
    "filter.cuh",
    "scan.cuh",
    "../../../base/gpu/tensor_cores.cuh",
    "../../../base/gpu/warpgroups.cuh",
    "../../../base/spatial/clouds.cuh",
);

/// The points of a tile, and the threads of a block.
const COLUMNS: usize = 128;
/// A warp ranks at most this many neighbours.
const LARGEST_K: usize = 128;
/// The most vectors in a stage of a block's copies, and the number of stages: the fastest first.
const STAGES: [(usize, usize); 4] = [(8, 3), (4, 3), (4, 2), (2, 3)];
/// The blocks whose registers fit on a multiprocessor.
const RESIDENT_BLOCKS: usize = 2;
/// The bytes that groups in global memory can take, however small the input.
const SMALL_WORKSPACE: usize = 8 << 20;

pub(in crate::neighbors) fn is_faster<T>(spec: &SearchSpec<T>, points: &Batch, queries: &Batch) -> bool {
    let longest = points.longest();
    // A packed batch has a frame for each cloud, however many are empty.
    let fits = size_of::<T>() == 4 && spec.k <= LARGEST_K && points.items <= points.rows();
    // Rounding a cloud for a few queries pays only if it is large.
    let is_large = longest >= if queries.longest() > 32 { 128 + 4 * spec.k } else { (1 << 26) / points.width };
    // Below this much work, the filter's launches take longer than brute force.
    let work = longest.saturating_mul(queries.rows().max(32)).saturating_mul(points.width + 16);
    // A tree skips little of a small cloud with many axes.
    let beats_tree = points.width > MOST_AXES || (points.width >= 6 && longest <= 4096);
    fits && applies(spec, points.width) && beats_tree && is_large && work >= 150_000_000
}

/// A variant of filter.cu.
#[derive(Clone, Copy, Debug)]
pub(in crate::neighbors) struct Variant {
    warpgroup: bool,
    /// A block has this many bands of 64 queries.
    bands: usize,
    /// The scores that the first scan keeps for each query.
    pub groups: usize,
    /// The vectors of each row that one step multiplies.
    vectors: usize,
    depth: usize,
}

impl Variant {
    pub fn new(width: usize, k: usize, device: Properties) -> Self {
        // The registers hold the groups of a large k for one band only.
        let (bands, groups) = if k <= 32 { (2, 64) } else { (1, 256) };
        let (warpgroup, widest) = (device.architecture == 90, width.div_ceil(8).next_power_of_two().max(2));
        let variants = STAGES.map(|(most, depth)| Self { warpgroup, bands, groups, vectors: widest.min(most), depth });
        // A block alone would leave the tensor cores idle whenever it takes a tile's scores.
        let has_room = |variant: &Self| device.blocks_at_once(COLUMNS, variant.shared()) >= RESIDENT_BLOCKS;
        variants.into_iter().find(has_room).unwrap_or(variants[STAGES.len() - 1])
    }

    /// A warpgroup can lose 1,024 bytes to alignment.
    fn shared(&self) -> usize {
        self.depth * ((64 * self.bands + COLUMNS) * self.vectors * 16 + COLUMNS * 4) + 1024
    }

    pub fn program(&self) -> Program {
        let program = Program::new(&FILTER).with_type::<f16>("Feature").with("WARPGROUP", self.warpgroup);
        let program = program.with("QUERY_BANDS", self.bands).with("KEPT", self.groups / 4);
        program.with("VECTORS", self.vectors).with("DEPTH", self.depth).with("BLOCKS", RESIDENT_BLOCKS)
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::neighbors) struct Plan {
    pub variant: Variant,
    /// The blocks along the queries.
    blocks: usize,
    /// The blocks that share a cloud for the same queries.
    pub parts: usize,
    /// The most candidates that a query can have.
    pub capacity: usize,
    /// The first scan takes at least one point in so many.
    pub longest_stride: usize,
}

impl Plan {
    /// With `is_self`, the queries are the points, and have no copy of their own.
    pub fn new(points: &Batch, queries: &Batch, is_self: bool, k: usize, device: Properties) -> Self {
        let width = points.width;
        let variant = Variant::new(width, k, device);
        let rows = 64 * variant.bands;
        let blocks = match queries.is_packed() {
            true => queries.max_rows / rows + queries.items,
            false => queries.max_rows.div_ceil(rows) * queries.items,
        };

        // The scratch is held to 100 bytes a row and a copy in float32. This is what the rounded copies leave of that.
        let copied = points.rows() + if is_self { 0 } else { queries.rows() };
        let room = (72 * (points.rows() + queries.rows())).saturating_add(copied.saturating_mul(2 * width));
        let group_bytes = 4 * variant.groups * queries.rows();
        let can_share = group_bytes <= SMALL_WORKSPACE.max(room / 2);
        let tiles = (points.rows() / points.items).div_ceil(COLUMNS);
        let parts = if can_share { best_parts(blocks, tiles, device) } else { 1 };
        let room = room - if parts > 1 { group_bytes.saturating_sub(SMALL_WORKSPACE) } else { 0 };
        let capacity = 2 * k + (room / 4 / queries.rows()).clamp(32, 2048);
        // Rounding lets more candidates through as the axes grow in number.
        let longest_stride = capacity * 1024 / ((2 * k + 36) * (1024 + width));
        Self { variant, blocks, parts, capacity, longest_stride }
    }

    pub fn launch(&self) -> Launch {
        Launch::grid([self.blocks, self.parts, 1], COLUMNS).shared(self.variant.shared())
    }
}

/// The number of blocks to share each cloud with which all are done soonest.
fn best_parts(blocks: usize, tiles: usize, device: Properties) -> usize {
    let wave = RESIDENT_BLOCKS * device.multiprocessors;
    // A block takes as long to start and end as it takes for some tiles, and so does the second launch.
    let time =
        |&parts: &usize| (blocks * parts).div_ceil(wave) * (tiles.div_ceil(parts) + 8) + 2 * usize::from(parts > 1);
    (1..=4)
        .map(|waves| (waves * wave / blocks).clamp(1, tiles.div_ceil(4).max(1)))
        .chain([1])
        .min_by_key(time)
        .unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::static_shared_bytes;

    #[test]
    fn every_card_runs_two_blocks_on_a_multiprocessor() {
        let fixed = static_shared_bytes(Variant::new(16, 1, Properties::of_card(75)).program(), "filter_points");
        for card in Properties::CARDS {
            for (width, k) in [6, 16, 17, 33, 4096].into_iter().flat_map(|width| [(width, 1), (width, LARGEST_K)]) {
                let variant = Variant::new(width, k, card);
                assert!(card.blocks_at_once(COLUMNS, fixed + variant.shared()) >= 2, "{variant:?} on {card:?}");
            }
        }
    }
}
