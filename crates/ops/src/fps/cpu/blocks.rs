//! A cloud in blocks for brute force, in any dimension. A block holds its points' gaps, and then their coordinates axis
//! by axis.

use fearless_simd::{Simd, prelude::*};

use super::Cloud;
use super::key::Key;
use super::tree::equal;
use crate::base::cpu;
use crate::{Real, Result};

/// Points in a block.
const BLOCK: usize = 64;
/// Vectors whose sums are in flight together.
const TOGETHER: usize = 4;

/// The values in a block.
pub(super) fn stride(dims: usize) -> usize {
    (dims + 1) * BLOCK
}

/// The blocks of a cloud, in which every gap is infinite, written in so many parallel parts.
pub(super) fn transpose<T: Real>(Cloud { values, dims, .. }: Cloud<T>, parts: usize) -> Result<Vec<T>> {
    let (blocks, stride) = ((values.len() / dims).div_ceil(BLOCK), stride(dims));
    let share = blocks.div_ceil(parts);
    let mut table = cpu::zeros::<T>(&[blocks, stride])?;
    cpu::for_each(table.chunks_mut(share * stride).zip(values.chunks(share * BLOCK * dims)), usize::MAX, |part| {
        let mut progress = cpu::Progress::default();
        for (block, rows) in part.0.chunks_mut(stride).zip(part.1.chunks(BLOCK * dims)) {
            progress.advance(stride)?;
            for (slot, row) in rows.chunks(dims).enumerate() {
                block[slot] = T::infinity();
                row.iter().enumerate().for_each(|(axis, &value)| block[(axis + 1) * BLOCK + slot] = value);
            }
        }
        Ok(())
    })?;
    Ok(table)
}

/// The key of the first point that has a block's widest gap. The block's key has its number for an index.
#[inline(always)]
pub(super) fn best_point<T: Real, S: Simd>(simd: S, table: &[T], dims: usize, block: Key<T>) -> Key<T> {
    let slot = equal(simd, &table[block.index as usize * stride(dims)..][..BLOCK], block.gap).trailing_zeros();
    Key { index: block.index * BLOCK as u32 + slot, ..block }
}

/// Lowers a block's gaps, and returns the widest in each lane.
#[inline(always)]
pub(super) fn lower_block<T: Real, S: Simd>(simd: S, block: &mut [T], latest: &[T]) -> T::Native<S> {
    let (lanes, zero) = (T::Native::<S>::LEN, T::Native::<S>::splat(simd, T::zero()));
    let (gaps, axes) = block.split_at_mut(BLOCK);
    let mut widest = zero;
    for group in (0..BLOCK).step_by(TOGETHER * lanes) {
        let mut sums = [zero; TOGETHER];
        for (axis, &coordinate) in axes.as_chunks::<BLOCK>().0.iter().zip(latest) {
            for (vector, sum) in sums.iter_mut().enumerate() {
                let apart = T::Native::<S>::from_slice(simd, &axis[group + vector * lanes..][..lanes]) - coordinate;
                *sum += apart * apart;
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            let gaps = &mut gaps[group + vector * lanes..][..lanes];
            let lowered = T::Native::<S>::from_slice(simd, gaps).min(sum);
            lowered.store_slice(gaps);
            widest = widest.max(lowered);
        }
    }
    widest
}
