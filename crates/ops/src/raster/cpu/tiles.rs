//! The units into which the CPU cuts an image.

use std::ops::Range;

/// The side of a tile, and the height of a band of rows.
pub(super) const TILE: usize = 64;
/// The side of a block of pixels, which is a whole number of vectors.
pub(super) const BLOCK: usize = 4;
/// The side of a patch of 2 × 2 blocks.
pub(super) const PATCH: usize = 2 * BLOCK;
/// The number of blocks along a side of a tile.
pub(super) const BLOCKS: usize = TILE / BLOCK;

/// A rectangle of pixels.
#[derive(Clone, Debug, Default)]
pub(super) struct Region {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}
