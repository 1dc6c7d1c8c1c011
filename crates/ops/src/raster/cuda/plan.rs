//! How many blocks and warps share the tiles of a batch.

use polykern_gpu::{Argument, Launch, Properties};

use crate::Real;
use crate::raster::{Outlines, Settings};

const TILE: usize = 64;
/// The most room for the blocks' copies of a gradient.
const COPIES_BYTES: usize = 32 << 20;
/// Vertices for which the warps of a block have room in shared memory, all together. See differentiate.cuh.
const SHARED_VERTICES: usize = 2048;

/// `Canvas` in shapes.cuh.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Canvas {
    height: i32,
    width: i32,
    tiles_across: i32,
    tiles: i32,
    parts: i32,
}

// SAFETY: the layout is that of `Canvas` in shapes.cuh.
unsafe impl Argument for Canvas {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::raster) struct Plan {
    /// The blocks that share a shape's tiles.
    pub parts: usize,
    /// The warps that share a tile: 4, 8 or 16.
    pub warps: usize,
}

fn tiles<T>(settings: &Settings<T>) -> usize {
    settings.height.div_ceil(TILE) * settings.width.div_ceil(TILE)
}

impl Plan {
    /// With few blocks, more warps in each fill the device.
    fn with_parts(parts: usize, outlines: &Outlines, device: Properties) -> Self {
        let blocks = (outlines.count() * parts).max(1);
        Self { parts, warps: (24 * device.multiprocessors).div_ceil(blocks).next_power_of_two().clamp(4, 16) }
    }

    pub fn forward<T>(outlines: &Outlines, settings: &Settings<T>, device: Properties) -> Self {
        Self::with_parts(tiles(settings).max(1), outlines, device)
    }

    pub fn backward<T: Real>(outlines: &Outlines, settings: &Settings<T>, device: Properties) -> Self {
        let room = COPIES_BYTES / (2 * size_of::<T>() * outlines.rings.rows()).max(1);
        let most = room.min((16 * device.multiprocessors).div_ceil(outlines.count().max(1)));
        // An odd stride does not give one block a whole column of tiles.
        let parts = if tiles(settings) <= most { tiles(settings).max(1) } else { most.saturating_sub(1) | 1 };
        let mut plan = Self::with_parts(parts, outlines, device);
        let fitting = SHARED_VERTICES / outlines.rings.longest().max(1);
        if fitting >= 4 {
            plan.warps = plan.warps.min(1 << fitting.ilog2());
        }
        plan
    }

    pub(super) fn canvas<T>(&self, settings: &Settings<T>) -> Canvas {
        let Settings { height, width, .. } = *settings;
        let [height, width, tiles_across, tiles, parts] =
            [height, width, width.div_ceil(TILE), tiles(settings), self.parts].map(|count| count as i32);
        Canvas { height, width, tiles_across, tiles, parts }
    }

    pub(super) fn launch(&self, outlines: &Outlines) -> Launch {
        Launch::new(outlines.count() * self.parts, 32 * self.warps)
    }
}
