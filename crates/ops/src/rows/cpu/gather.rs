//! Gathering rows, and the gradient of a reduction, which is a gather too.

use std::mem::MaybeUninit;

use super::lanes;
use super::tasks::{CACHED_BYTES, STEP, ahead, nanoseconds};
use crate::base::cpu::{for_each, map, threads};
use crate::rows::Reduction;
use crate::{Feature, Index, Real, Result};

/// A call can be stopped between tasks.
const LONGEST_TASK_BYTES: usize = 32 << 20;

/// Fills `out` with a row of `width` bytes for each index, and tells whether it found them all in range.
/// Checking on the way saves short rows a pass over the indices. Each `per_item` indices read their own part of
/// `features`.
pub(crate) fn gather<I: Index>(
    features: &[u8],
    width: usize,
    indices: &[I],
    per_item: usize,
    out: &mut [MaybeUninit<u8>],
) -> Result<bool> {
    if out.is_empty() {
        return Ok(false);
    }
    // Long tasks keep two threads from faulting in the same huge page.
    let share = indices.len().div_ceil(4 * threads()).min(LONGEST_TASK_BYTES.div_ceil(width));
    let (work, item_bytes) = (nanoseconds(indices.len(), out.len()), features.len() / (indices.len() / per_item));
    let items = out.chunks_mut(per_item * width).zip(indices.chunks(per_item)).enumerate();
    let tasks = items.flat_map(|(item, (out, indices))| {
        let features = &features[item * item_bytes..][..item_bytes];
        out.chunks_mut(share * width).zip(indices.chunks(share)).map(move |(out, indices)| (features, out, indices))
    });
    let in_range = map(tasks, work, |(features, out, indices)| {
        // A copy of a known size is a few instructions rather than a call.
        Ok(match width {
            2 => copy_rows::<_, 0>(features, 2, indices, out),
            4 => copy_rows::<_, 0>(features, 4, indices, out),
            8 => copy_rows::<_, 0>(features, 8, indices, out),
            12 => copy_rows::<_, 0>(features, 12, indices, out),
            16 => copy_rows::<_, 0>(features, 16, indices, out),
            32 => copy_rows::<_, 0>(features, 32, indices, out),
            64 => copy_rows::<_, 0>(features, 64, indices, out),
            5..8 => copy_rows::<_, 4>(features, width, indices, out),
            9..16 => copy_rows::<_, 8>(features, width, indices, out),
            17..32 => copy_rows::<_, 16>(features, width, indices, out),
            33..64 => copy_rows::<_, 32>(features, width, indices, out),
            _ => copy_rows::<_, 0>(features, width, indices, out),
        })
    })?;
    Ok(!in_range.contains(&false))
}

/// Unless `END` is zero, a row is copied as its first and its last `END` bytes, which may overlap.
#[inline(always)]
fn copy_rows<I: Index, const END: usize>(
    features: &[u8],
    width: usize,
    indices: &[I],
    out: &mut [MaybeUninit<u8>],
) -> bool {
    let (ahead, is_large) = (ahead::<u8>(width), features.len() > CACHED_BYTES / 2);
    let (size, mut in_range) = ((features.len() / width) as u64, true);
    for (position, (row, &index)) in out.chunks_exact_mut(width).zip(indices).enumerate() {
        if is_large && let Some(&later) = indices.get(position + ahead) {
            lanes::prefetch(features, later.into() as usize, width);
        }
        let index: i64 = index.into();
        if (index as u64) < size {
            let source = &features[index as usize * width..][..width];
            if END == 0 {
                row.write_copy_of_slice(source);
            } else {
                row[..END].write_copy_of_slice(&source[..END]);
                row[width - END..].write_copy_of_slice(&source[width - END..]);
            }
        } else {
            row.fill(MaybeUninit::new(0));
            in_range &= index == -1;
        }
    }
    in_range
}

/// Turns the gathered gradient of a reduction into each row's part of it.
pub(crate) fn distribute_gradient<T: Feature, I: Index>(
    gathered: &mut [T],
    channels: usize,
    indices: &[I],
    trace: &[i32],
    reduction: Reduction,
) -> Result<()> {
    if gathered.is_empty() || reduction == Reduction::Sum {
        return Ok(());
    }
    let work = gathered.len();
    for_each(gathered.chunks_mut(STEP * channels).enumerate(), work, |(step, rows)| {
        for (row, position) in rows.chunks_exact_mut(channels).zip(step * STEP..) {
            let Ok(target) = usize::try_from(indices[position].into()) else { continue };
            if reduction == Reduction::Mean {
                let count = T::Sum::of(trace[target].into());
                row.iter_mut().for_each(|value| *value = T::narrow(value.widen() / count));
            } else {
                for (value, &winner) in row.iter_mut().zip(&trace[target * channels..]) {
                    *value = if winner == position as i32 { *value } else { T::zeroed() };
                }
            }
        }
        Ok(())
    })
}
