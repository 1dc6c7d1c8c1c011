//! How many blocks and warps share the tiles of a batch.

use polykern_gpu::{Launch, Properties};

use crate::base::gpu::mirror;
use crate::raster::layout::Outlines;
use crate::raster::settings::Settings;

const TILE: usize = 64;
/// The most memory for the blocks' copies of a gradient, and again for their orders of the edges.
const COPIES_BYTES: usize = 32 << 20;
/// The shared memory for the segments of coverage.cu. With a tile of float64 pixels, it stays below 48 KiB.
const SEGMENTS_BYTES: usize = 12 << 10;
/// `MOST_WARPS` in boundary.cuh.
const MOST_COVERAGE_WARPS: usize = 8;
/// The most vertices of a shape that one warp draws alone: a lane for each.
const SOLO_VERTICES: usize = 32;

/// `Canvas` in shapes.cuh.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Canvas {
    height: i32,
    width: i32,
    tiles_across: i32,
    tiles: i32,
    parts: i32,
    shared_vertices: i32,
}

mirror!(Canvas as "Canvas" in "shapes.cuh" { height, width, tiles_across, tiles, parts, shared_vertices });

#[derive(Clone, Copy, Debug)]
pub(in crate::raster) struct Plan {
    blocks: usize,
    /// The blocks that share a shape's tiles.
    pub parts: usize,
    /// The warps that share a tile: 1, 4, 8 or 16, and for coverage 1 to 8.
    warps: usize,
    /// The most vertices of an outline that is kept in shared memory.
    shared_vertices: usize,
    shared_bytes: usize,
}

fn tiles<T>(settings: &Settings<T>) -> usize {
    settings.height.div_ceil(TILE) * settings.width.div_ceil(TILE)
}

/// With few blocks, more warps in each fill the device.
fn warps(blocks: usize, device: Properties) -> usize {
    (24 * device.multiprocessors).div_ceil(blocks.max(1)).next_power_of_two().min(16)
}

/// The most vertices that a shape has, or may have.
fn most_vertices(outlines: &Outlines) -> usize {
    (outlines.rings.longest() * outlines.shapes.longest()).min(outlines.rings.rows())
}

/// A block for each shape, with about a thread for each of its vertices.
pub(super) fn shape_launch(outlines: &Outlines) -> Launch {
    let mean = outlines.rings.rows() / outlines.count().max(1);
    Launch::new(outlines.count(), most_vertices(outlines).min(4 * mean).next_power_of_two().clamp(32, 1024))
}

/// An `Edge` of nearest.cuh.
fn edge_bytes<T>() -> usize {
    8 * size_of::<T>()
}

/// An edge, and the sums for its start: each warp's, or each lane's if a warp is alone.
fn vertex_bytes<T>(warps: usize, backward: bool) -> usize {
    let owners = if warps == 1 { 32 } else { warps };
    edge_bytes::<T>() + if backward { 2 * owners * size_of::<T>() } else { 0 }
}

/// A `Segment` of segment.cuh.
fn segment_bytes<T>() -> usize {
    6 * size_of::<T>() + 8
}

/// Whether a tile may have more segments than coverage.cu keeps in shared memory.
pub(super) fn needs_edge_orders<T>(outlines: &Outlines) -> bool {
    most_vertices(outlines) > Plan::segment_capacity::<T>()
}

/// A block for each tile, or else at most `most`. An odd number does not give one block a whole column of tiles.
fn parts_within(tiles: usize, most: usize) -> usize {
    if tiles <= most { tiles.max(1) } else { most.saturating_sub(1) | 1 }
}

impl Plan {
    /// The most segments that a block of coverage.cu keeps in shared memory.
    pub fn segment_capacity<T>() -> usize {
        SEGMENTS_BYTES / segment_bytes::<T>()
    }

    /// The most vertices that a block keeps in shared memory. They are few enough that registers limit the blocks on
    /// a multiprocessor. With the kernels' own 3 KiB, four blocks of 4 warps or two larger ones fit in 100 KiB.
    pub fn shared_capacity<T>(warps: usize, backward: bool) -> usize {
        (if warps == 4 { 21 << 10 } else { 46 << 10 }) / vertex_bytes::<T>(warps, backward)
    }

    pub fn new<T>(outlines: &Outlines, parts: usize, warps: usize, backward: bool) -> Self {
        let warps = if warps == 1 && most_vertices(outlines) <= SOLO_VERTICES { 1 } else { warps.max(4) };
        let shared_vertices = most_vertices(outlines).min(Self::shared_capacity::<T>(warps, backward));
        let shared_bytes = (shared_vertices * vertex_bytes::<T>(warps, backward)).max(32 * warps * edge_bytes::<T>());
        Self { blocks: outlines.count() * parts, parts, warps, shared_vertices, shared_bytes }
    }

    pub fn forward<T>(outlines: &Outlines, settings: &Settings<T>, device: Properties) -> Self {
        let parts = tiles(settings).max(1);
        Self::new::<T>(outlines, parts, warps(outlines.count() * parts, device), false)
    }

    pub fn backward<T>(outlines: &Outlines, settings: &Settings<T>, device: Properties) -> Self {
        let copies = COPIES_BYTES / (2 * size_of::<T>() * outlines.rings.rows()).max(1);
        let most = copies.min((16 * device.multiprocessors).div_ceil(outlines.count().max(1)));
        let parts = parts_within(tiles(settings), most);
        Self::new::<T>(outlines, parts, warps(outlines.count() * parts, device), true)
    }

    /// The same plan for coverage.cu, which keeps segments and a tile's pixels in shared memory.
    pub(super) fn for_coverage<T>(self, outlines: &Outlines, settings: &Settings<T>) -> Self {
        let (vertices, shapes) = (outlines.rings.rows(), outlines.count());
        let most = if needs_edge_orders::<T>(outlines) { COPIES_BYTES / (4 * vertices) } else { usize::MAX };
        let (parts, rows, columns) =
            (parts_within(self.parts, most), settings.height.min(TILE), settings.width.min(TILE));
        // If the blocks fill the device, more warps than the edges and pixels need would only keep other blocks out.
        let needed = vertices.div_ceil(32 * shapes.max(1)).max((rows * columns).div_ceil(32 * TILE));
        let warps = if self.warps <= 4 { needed.clamp(1, 4) } else { MOST_COVERAGE_WARPS };
        let shared_vertices = most_vertices(outlines).min(Self::segment_capacity::<T>());
        let shared_bytes = shared_vertices * segment_bytes::<T>() + rows * (columns | 1) * size_of::<T>();
        Self { blocks: shapes * parts, parts, warps, shared_vertices, shared_bytes }
    }

    pub(super) fn is_solo(&self) -> bool {
        self.warps == 1
    }

    pub(super) fn canvas<T>(&self, settings: &Settings<T>) -> Canvas {
        let Settings { height, width, .. } = *settings;
        let [height, width, tiles_across, tiles, parts, shared_vertices] =
            [height, width, width.div_ceil(TILE), tiles(settings), self.parts, self.shared_vertices]
                .map(|count| count as i32);
        Canvas { height, width, tiles_across, tiles, parts, shared_vertices }
    }

    pub(super) fn launch(&self) -> Launch {
        Launch::new(self.blocks, 32 * self.warps).shared(self.shared_bytes)
    }
}
