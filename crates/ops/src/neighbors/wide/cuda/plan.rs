//! Whether a GPU search is filtered, and by which variant of filter.cu.

use half::f16;
use polykern_gpu::{Launch, Program, Properties, Source};

use crate::base::batch::Batch;
use crate::base::gpu::source;
use crate::neighbors::request::SearchSpec;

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

pub(in crate::neighbors) fn is_faster<T>(spec: &SearchSpec<T>, points: &Batch, queries: &Batch) -> bool {
    let longest = points.longest();
    // A packed batch has a frame for each cloud, however many are empty.
    let fits = size_of::<T>() == 4 && spec.k <= LARGEST_K && points.items <= points.rows();
    // Below this much work, the filter's launches take longer than brute force.
    let work = longest.saturating_mul(queries.rows()).saturating_mul(points.width + 16);
    let worthwhile = longest >= 128 + 4 * spec.k && queries.longest() >= 16 && work >= 200_000_000;
    fits && super::super::applies(spec, points.width) && tune("WIDE_ON", worthwhile.into()) == 1
}

pub fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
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
    /// How many blocks a multiprocessor is to run at once.
    blocks: usize,
}

impl Variant {
    pub fn new(width: usize, k: usize, architecture: u32, shared_memory: usize) -> Self {
        // The registers hold the groups of a large k for one band only.
        let (bands, groups) = if k <= 32 { (tune("WIDE_BANDS", 2), 64) } else { (1, 256) };
        let vectors = width.div_ceil(8).next_power_of_two().clamp(2, tune("WIDE_VECTORS", 8));
        let warpgroup = architecture == 90 && tune("WIDE_WARPGROUP", 1) == 1;
        let blocks = if bands * groups == 64 { 3 } else { 2 };
        let mut variant = Self { warpgroup, bands, groups, vectors, depth: tune("WIDE_DEPTH", 3), blocks };
        if variant.blocks * variant.shared() > shared_memory {
            variant.vectors = vectors.min(4);
        }
        variant
    }

    /// A warpgroup can lose 1,024 bytes to alignment.
    fn shared(&self) -> usize {
        self.depth * ((64 * self.bands + COLUMNS) * self.vectors * 16 + COLUMNS * 4) + 1024
    }

    pub fn program(&self) -> Program {
        let program = Program::new(&FILTER).with_type::<f16>("Feature").with("WARPGROUP", self.warpgroup);
        let program = program.with("QUERY_BANDS", self.bands).with("KEPT", self.groups / 4);
        program.with("VECTORS", self.vectors).with("DEPTH", self.depth).with("BLOCKS", self.blocks)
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
        let variant = Variant::new(width, k, device.architecture, device.shared_memory);
        let rows = 64 * variant.bands;
        let blocks = match queries.is_packed() {
            true => queries.max_rows / rows + queries.items,
            false => queries.max_rows.div_ceil(rows) * queries.items,
        };
        let idle = variant.blocks * device.multiprocessors / blocks;
        let parts = tune("WIDE_PARTS", idle.min(points.longest() / (4 * COLUMNS)).max(1));

        // Candidates get the room that the result has, and what the rounded copies leave of 100 bytes a row and a copy
        // in float32.
        let copied = points.rows() + if is_self { 0 } else { queries.rows() };
        let spare_bytes = (80 * (points.rows() + queries.rows())).saturating_add(copied.saturating_mul(2 * width));
        let capacity = 2 * k + (spare_bytes / 4 / queries.rows()).clamp(32, 2048);
        // Rounding lets more candidates through as the axes grow in number.
        let longest_stride = tune("WIDE_STRIDE", capacity * 1024 / ((2 * k + 36) * (1024 + width)));
        Self { variant, blocks, parts, capacity, longest_stride }
    }

    pub fn launch(&self) -> Launch {
        Launch::grid([self.blocks, self.parts, 1], COLUMNS).shared(self.variant.shared())
    }
}
