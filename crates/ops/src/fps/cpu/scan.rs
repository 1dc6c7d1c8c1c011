//! The textbook loop in vectors, for a cloud that fits in a core's cache.

use fearless_simd::{Level, Simd, prelude::*};

use super::key::Key;
use super::{Cloud, blocks};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real>(level: Level, cloud: Cloud<T>, count: usize) -> Result<Vec<Key<T>>> {
    let (mut table, mut progress) = (blocks::transpose(cloud, 1)?, cpu::Progress::default());
    let mut lower = |row| {
        progress.advance(cloud.values.len() / 8)?;
        Result::Ok(dispatch!(level, simd => lower(simd, &mut table, cloud.row(row))))
    };
    let mut best = cloud.given.iter().try_fold(Key::none(), |_, &row| lower(row))?;
    let mut picks = Vec::with_capacity(count);
    while best.gap > T::zero() {
        picks.push(best);
        if picks.len() == count {
            break;
        }
        best = lower(best.index)?;
    }
    Ok(picks)
}

/// Lowers all gaps, and returns the highest key.
#[inline(always)]
fn lower<T: Real, S: Simd>(simd: S, table: &mut [T], latest: &[T]) -> Key<T> {
    let (mut widest, mut holder) = (T::zero(), 0);
    for (number, block) in table.chunks_exact_mut(blocks::stride(latest.len())).enumerate() {
        let of_block = blocks::lower_block(simd, block, latest).reduce_max();
        holder = std::hint::select_unpredictable(of_block > widest, number, holder);
        widest = if of_block > widest { of_block } else { widest };
    }
    blocks::best_point(simd, table, latest.len(), Key { gap: widest, index: holder as u32 })
}
