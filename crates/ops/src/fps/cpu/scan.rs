//! The textbook loop in vectors, for any dimension.

use fearless_simd::{Level, Simd, prelude::*};

use super::Cloud;
use super::key::Key;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// Points in a block. A block holds their gaps, and then their coordinates axis by axis.
const BLOCK: usize = 64;
/// Vectors whose sums are in flight together.
const TOGETHER: usize = 4;

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real>(level: Level, parts: usize, cloud: Cloud<T>, count: usize) -> Result<Vec<Key<T>>> {
    let Cloud { values, dims, given } = cloud;
    let (&start, earlier) = given.split_last().expect("a cloud has a start");
    let (blocks, stride) = ((values.len() / dims).div_ceil(BLOCK), (dims + 1) * BLOCK);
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
            for &row in earlier {
                progress.advance(stride / 8)?;
                dispatch!(level, simd => _ = lower_block(simd, block, cloud.row(row)));
            }
        }
        Ok(())
    })?;

    let (mut picks, mut progress) = (Vec::<Key<T>>::new(), cpu::Progress::default());
    while picks.len() < count {
        let latest = cloud.row(picks.last().map_or(start, |pick| pick.index));
        progress.advance(values.len() / 8)?;
        let lower = |part: usize, blocks: &mut [T]| dispatch!(level, simd => lower(simd, blocks, part * share, latest));
        let best = if parts == 1 {
            lower(0, &mut table)
        } else {
            let parts = table.chunks_mut(share * stride).enumerate();
            let bests = cpu::map(parts, usize::MAX, |(part, blocks)| Ok(lower(part, blocks)))?;
            bests.into_iter().fold(Key::none(), Key::or_higher)
        };
        if best.gap <= T::zero() {
            break;
        }
        picks.push(best);
    }
    Ok(picks)
}

/// Lowers the gaps of some blocks, of which `first` is the first, and returns their highest key.
#[inline(always)]
fn lower<T: Real, S: Simd>(simd: S, blocks: &mut [T], first: usize, latest: &[T]) -> Key<T> {
    let stride = (latest.len() + 1) * BLOCK;
    let (mut widest, mut holder) = (T::zero(), 0);
    for (number, block) in blocks.chunks_exact_mut(stride).enumerate() {
        let of_block = lower_block(simd, block, latest).reduce_max();
        holder = std::hint::select_unpredictable(of_block > widest, number, holder);
        widest = if of_block > widest { of_block } else { widest };
    }
    let slot = super::tree::equal(simd, &blocks[holder * stride..][..BLOCK], widest).trailing_zeros();
    Key { gap: widest, index: ((first + holder) * BLOCK) as u32 + slot }
}

/// Lowers a block's gaps, and returns the widest in each lane.
#[inline(always)]
fn lower_block<T: Real, S: Simd>(simd: S, block: &mut [T], latest: &[T]) -> T::Native<S> {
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
