//! How many blocks and warps share the tiles of a batch.

use polykern_gpu::{Launch, Properties};

use crate::base::gpu::mirror;
use crate::raster::{Outlines, Settings};

const TILE: usize = 64;
/// The most memory for the blocks' copies of a gradient.
const COPIES_BYTES: usize = 32 << 20;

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
    /// The warps that share a tile: 4, 8 or 16.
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
    (24 * device.multiprocessors).div_ceil(blocks.max(1)).next_power_of_two().clamp(4, 16)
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

/// An edge, and each warp's sums for its start.
fn vertex_bytes<T>(warps: usize, backward: bool) -> usize {
    edge_bytes::<T>() + if backward { 2 * warps * size_of::<T>() } else { 0 }
}

impl Plan {
    /// The most vertices that a block keeps in shared memory. They are few enough that registers limit the blocks on
    /// a multiprocessor, and with the kernels' own 3 KiB they fit the 64 KiB of sm_75.
    pub fn shared_capacity<T>(warps: usize, backward: bool) -> usize {
        (if warps == 4 { 24 << 10 } else { 48 << 10 }) / vertex_bytes::<T>(warps, backward)
    }

    pub fn new<T>(outlines: &Outlines, parts: usize, warps: usize, backward: bool) -> Self {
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
        // An odd stride does not give one block a whole column of tiles.
        let parts = if tiles(settings) <= most { tiles(settings).max(1) } else { most.saturating_sub(1) | 1 };
        Self::new::<T>(outlines, parts, warps(outlines.count() * parts, device), true)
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

    pub(super) fn coverage_launch(&self) -> Launch {
        Launch::new(self.blocks, 128)
    }
}
