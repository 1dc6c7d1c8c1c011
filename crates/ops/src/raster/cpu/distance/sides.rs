//! Fills a band with the values of pixels that are out of every edge's reach.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use crate::base::cpu::{CACHE_LINE, Progress, prefetch};
use crate::raster::cpu::lanes::{Vector, lanes_of};
use crate::raster::cpu::tiles::TILE;
use crate::{Real, Result};

/// How many bytes ahead of its stores `fill` prefetches.
const FILL_AHEAD: usize = 2048;

/// Writes 1 to the pixels of a band that are inside and `outside` to the others, given each tile's bits.
#[inline(always)]
pub(super) fn fill<'a, T: Real, S: Simd>(
    simd: S,
    inside: &[[u64; TILE]],
    outside: T,
    pixels: &'a mut [MaybeUninit<T>],
    width: usize,
    progress: &mut Progress,
) -> Result<&'a mut [T]> {
    let (outside, one) = (Vector::<T, S>::splat(simd, outside), Vector::<T, S>::splat(simd, T::one()));
    let lanes = Vector::<T, S>::LEN;
    for (row, pixels) in pixels.chunks_mut(width).enumerate() {
        if width > TILE {
            progress.advance(width)?;
        }
        let (whole, rest) = pixels.as_chunks_mut::<TILE>();
        for (pixels, tile) in whole.iter_mut().zip(&inside[..width / TILE]) {
            for line in 0..size_of_val(pixels) / CACHE_LINE {
                prefetch(pixels.as_ptr().wrapping_byte_add(FILL_AHEAD + line * CACHE_LINE));
            }
            for vector in 0..TILE / lanes {
                let values = lanes_of::<T, S>(simd, tile[row % TILE] >> (vector * lanes)).select(one, outside);
                pixels[vector * lanes..][..lanes].write_copy_of_slice(values.as_slice());
            }
        }
        if rest.len() >= lanes {
            // The last vector may overlap the one before it.
            for vector in 0..rest.len().div_ceil(lanes) {
                let start = (vector * lanes).min(rest.len() - lanes);
                let values = lanes_of::<T, S>(simd, inside[width / TILE][row % TILE] >> start).select(one, outside);
                rest[start..][..lanes].write_copy_of_slice(values.as_slice());
            }
        } else {
            for (column, pixel) in rest.iter_mut().enumerate() {
                pixel.write(if inside[width / TILE][row % TILE] >> column & 1 == 1 { one[0] } else { outside[0] });
            }
        }
    }
    // SAFETY: each row has just been written.
    Ok(unsafe { pixels.assume_init_mut() })
}
