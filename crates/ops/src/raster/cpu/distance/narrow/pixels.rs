//! Moves pixels between blocks and the rows of an image.

use crate::raster::cpu::tiles::{BLOCK, BLOCKS, Region};

/// A tile's extent in a slice of pixels that starts at its top left corner.
pub(super) struct Window {
    width: usize,
    height: usize,
    stride: usize,
}

impl Window {
    #[inline(always)]
    pub fn new(region: &Region, pixels: usize, stride: usize) -> Self {
        let (width, height) = (region.columns.len(), region.rows.len());
        assert!((height - 1) * stride + width <= pixels);
        Self { width, height, stride }
    }

    #[inline(always)]
    pub fn holds(&self, block: usize) -> bool {
        let [left, top] = corner_of(block);
        (left + BLOCK <= self.width) & (top + BLOCK <= self.height)
    }

    /// Calls `visit(first pixel in the block, its index in the slice, length)` for a block's pixels in the image.
    #[inline(always)]
    pub fn for_each_run(&self, block: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let [left, top] = corner_of(block);
        let first = top * self.stride + left;
        if self.holds(block) {
            (0..BLOCK).for_each(
                #[inline(always)]
                |row| visit(row * BLOCK, first + row * self.stride, BLOCK),
            );
        } else {
            for row in 0..self.height.saturating_sub(top).min(BLOCK) {
                for column in 0..BLOCK {
                    if left + column < self.width {
                        visit(row * BLOCK + column, first + row * self.stride + column, 1);
                    }
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn corner_of(block: usize) -> [usize; 2] {
    [block % BLOCKS * BLOCK, block / BLOCKS * BLOCK]
}

/// The bits of four rows, sorted by blocks. [`bits_of`] finds a block's.
#[inline(always)]
pub(super) fn by_blocks([a, b, c, d]: [u64; BLOCK]) -> [u64; BLOCK] {
    let swap = |low: u64, high: u64, shift: u32, mask: u64| {
        let difference = (low >> shift ^ high) & mask;
        (low ^ difference << shift, high ^ difference)
    };
    let ((a, b), (c, d)) = (swap(a, b, 4, u64::MAX / 0x11), swap(c, d, 4, u64::MAX / 0x11));
    let ((a, c), (b, d)) = (swap(a, c, 8, u64::MAX / 0x101), swap(b, d, 8, u64::MAX / 0x101));
    [a, b, c, d]
}

/// A bit for each pixel of a block, in the lowest 16 bits. The higher bits belong to other blocks.
#[inline(always)]
pub(super) fn bits_of(rows: &[[u64; BLOCK]; BLOCKS], block: usize) -> u64 {
    rows[block / BLOCKS][block % BLOCK] >> (block % BLOCKS / BLOCK * BLOCK * BLOCK)
}
