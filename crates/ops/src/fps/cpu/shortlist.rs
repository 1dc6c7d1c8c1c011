//! Brute force with many picks for each pass over the points, which spares memory traffic and lets threads share a
//! cloud.
//!
//! A pass lowers every block by the last round's picks, and lists the blocks with the highest keys. The textbook loop
//! then runs on those alone. As in `cuda/shortlist.cu`, that is exact while its best key is above all that are not
//! listed.

use fearless_simd::{Level, prelude::*};

use super::key::Key;
use super::{Cloud, blocks};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

const MOST_LISTED: usize = 32;

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real>(level: Level, parts: usize, cloud: Cloud<T>, count: usize) -> Result<Vec<Key<T>>> {
    let (mut table, stride) = (blocks::transpose(cloud, parts)?, blocks::stride(cloud.dims));
    let share = (table.len() / stride).div_ceil(parts);
    // One thread lowers the listed blocks, so they are fewer than a part's.
    let listed = (share / 2).clamp(2, MOST_LISTED);
    let (mut picks, mut latest) = (cpu::reserve(&[count])?, cpu::collect(cloud.given.iter().copied())?);
    loop {
        let lists = cpu::map(table.chunks_mut(share * stride).enumerate(), usize::MAX, |(part, blocks)| {
            let (mut list, mut progress) = (Vec::with_capacity(listed + 2), cpu::Progress::default());
            for (block, index) in blocks.chunks_exact_mut(stride).zip((part * share) as u32..) {
                let gap = lower(level, cloud, block, &latest, &mut progress)?;
                keep_highest(&mut list, listed + 1, Key { gap, index });
            }
            Ok(list)
        })?;
        let mut list = Vec::new();
        lists.into_iter().flatten().for_each(|key| keep_highest(&mut list, listed + 1, key));
        let bound = list.get(listed).copied().unwrap_or(Key::none());

        // A listed block is lowered only when its key is the highest, by the picks that it has not yet `seen`.
        let mut list = Vec::from_iter(list.into_iter().take(listed).map(|key| (key, 0)));
        let mut progress = cpu::Progress::default();
        latest.clear();
        while let Some((key, seen)) =
            list.iter_mut().filter(|block| block.0.above(bound)).reduce(|a, b| if b.0.above(a.0) { b } else { a })
        {
            if key.gap == T::zero() || picks.len() == count {
                return Ok(picks);
            }
            if *seen == latest.len() {
                let pick = dispatch!(level, simd => blocks::best_point(simd, &table, cloud.dims, *key));
                picks.push(pick);
                latest.push(pick.index);
            }
            let block = &mut table[key.index as usize * stride..][..stride];
            (key.gap, *seen) = (lower(level, cloud, block, &latest[*seen..], &mut progress)?, latest.len());
        }
        if picks.len() == count {
            return Ok(picks);
        }
    }
}

/// Lowers a block's gaps by at least one row, and returns the widest.
fn lower<T: Real>(
    level: Level,
    cloud: Cloud<T>,
    block: &mut [T],
    rows: &[u32],
    progress: &mut cpu::Progress,
) -> Result<T> {
    dispatch!(level, simd => {
        let mut widest = T::zero();
        for &row in rows {
            progress.advance(block.len() / 16)?;
            widest = blocks::lower_block(simd, block, cloud.row(row)).reduce_max();
        }
        Ok(widest)
    })
}

/// Adds a key to a falling list of the highest `length`.
#[inline]
fn keep_highest<T: Real>(list: &mut Vec<Key<T>>, length: usize, key: Key<T>) {
    if list.get(length - 1).is_none_or(|&last| key.above(last)) {
        list.insert(list.partition_point(|other| other.above(key)), key);
        list.truncate(length);
    }
}
