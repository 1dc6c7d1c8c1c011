//! The form of a neighbour table that the GPU's convolution kernels read. See tiles.cuh.

use polykern_gpu::{DeviceArray, Launch, Program, Ptr, Source, Stream};

use crate::Result;
use crate::base::gpu::{mirror, source};

static TILES: Source = source!("tiles.cu", "tiles.cuh");

pub(crate) const TILE_ROWS: usize = 32;
/// As in tiles.cu.
const PHASES: usize = 8;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Tiles {
    data: Ptr<i32>,
    count: i32,
    offsets: i32,
}

mirror!(Tiles as "Tiles" in "tiles.cuh" { data, count, offsets });

impl Tiles {
    pub fn new(data: Ptr<i32>, rows: usize, offsets: usize) -> Self {
        Self { data, count: rows.div_ceil(TILE_ROWS) as i32, offsets: offsets as i32 }
    }

    /// The length of the array for a table of this shape.
    pub fn length(rows: usize, offsets: usize) -> usize {
        let [tile_rows, each, rest] = tile_layout(offsets);
        rows.div_ceil(tile_rows) * each + rest
    }
}

/// For a kernel of so many offsets: the rows in a tile, its length, and the length of what follows all tiles.
pub fn tile_layout(offsets: usize) -> [usize; 3] {
    [TILE_ROWS, (offsets + 1) * TILE_ROWS + offsets.div_ceil(32) + offsets + 2, 3 * offsets]
}

pub(super) fn program() -> Program {
    Program::new(&TILES)
}

/// Cuts a table, `[rows, offsets]`, into tiles. Given the rows' sorted `keys`, their upper bits refine the order.
///
/// # Safety
/// `order` is a permutation of its rows, and there is a key for each.
pub(super) unsafe fn cut(
    stream: &Stream,
    table: &DeviceArray<i32>,
    order: Ptr<u32>,
    keys: Option<Ptr<u32>>,
) -> Result<DeviceArray<i32>> {
    let (rows, offsets) = (table.shape()[0], table.shape()[1]);
    let array = stream.empty(&[Tiles::length(rows, offsets)])?;
    let tiles = Tiles::new(array.ptr(), rows, offsets);
    // Every GPU has the shared memory for 256 rows.
    let refined = if stream.properties().shared_memory >= 72 << 10 { 512 } else { 256 };
    let threads = if keys.is_some() { refined } else { 128 };
    let cutting = Launch::new(rows.div_ceil(threads), threads).shared(threads * 33 * size_of::<i32>()).early();
    let arguments = (table.ptr(), order, keys.unwrap_or(Ptr::NULL), rows as u32, tiles);
    // SAFETY: the caller's promise, and the array has the length that `tiles` describes.
    unsafe {
        stream.launch(&program(), "cut_tiles", cutting, arguments)?;
        stream.launch(&program(), "list_tiles", Launch::new(offsets + PHASES, 1024).early(), (tiles,))?;
    }
    Ok(array)
}
