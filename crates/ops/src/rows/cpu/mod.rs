//! Gather and scatter on the CPU. Both wait on memory, so rows are fetched ahead of their use.

pub(crate) mod group;
pub(crate) mod lanes;
mod reduce;
mod scatter;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::ops::Range;

pub(super) use reduce::{Runs, reduce};

pub(super) use scatter::scatter_add;

use self::group::{Groups, group};
use super::{Reduction, checks};
use crate::base::cpu::{for_each, map, threads, zeros};
use crate::{Feature, Index, Real, Result};

/// How many rows ahead to prefetch.
const AHEAD: usize = 24;
/// The indices that a task, or one step of it, takes.
const STEP: usize = 2048;
/// A call can be stopped between tasks.
const LONGEST_TASK_BYTES: usize = 32 << 20;

/// Roughly the time to move so many rows.
pub(crate) fn nanoseconds(rows: usize, bytes: usize) -> usize {
    2 * rows + bytes / 8
}

/// Fills `out` with a row of `width` bytes for each index, and tells whether it found them all in range.
/// Checking on the way saves short rows a pass over the indices. Each `per_item` indices read their own part of
/// `features`.
pub(super) fn gather<I: Index>(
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
            2 => copy_rows(features, 2, indices, out),
            4 => copy_rows(features, 4, indices, out),
            8 => copy_rows(features, 8, indices, out),
            12 => copy_rows(features, 12, indices, out),
            16 => copy_rows(features, 16, indices, out),
            32 => copy_rows(features, 32, indices, out),
            64 => copy_rows(features, 64, indices, out),
            _ => copy_rows(features, width, indices, out),
        })
    })?;
    Ok(!in_range.contains(&false))
}

#[inline(always)]
fn copy_rows<I: Index>(features: &[u8], width: usize, indices: &[I], out: &mut [MaybeUninit<u8>]) -> bool {
    let (size, mut in_range) = ((features.len() / width) as u64, true);
    for (position, (row, &index)) in out.chunks_exact_mut(width).zip(indices).enumerate() {
        if let Some(&later) = indices.get(position + AHEAD) {
            lanes::prefetch(features, later.into() as usize, width);
        }
        let index: i64 = index.into();
        if (index as u64) < size {
            row.write_copy_of_slice(&features[index as usize * width..][..width]);
        } else {
            row.fill(MaybeUninit::new(0));
            in_range &= index == -1;
        }
    }
    in_range
}

/// The indices that are not −1.
fn targets<'a, I: Index>(indices: impl Iterator<Item = &'a I>) -> impl Iterator<Item = usize> {
    indices.filter_map(|&index| usize::try_from(index.into()).ok())
}

/// Cuts `0..size` into at most `parts` ranges, which hold about equally many of `count` ascending targets.
fn even_ranges(
    count: usize,
    target: impl Fn(usize) -> usize,
    parts: usize,
    size: usize,
) -> impl Iterator<Item = Range<usize>> {
    let cuts = (1..parts.min(count)).map(move |part| target(part * count / parts.min(count))).chain([size]);
    let ranges = cuts.scan(0, move |first, cut| {
        let end = cut.clamp(*first, size);
        Some(std::mem::replace(first, end)..end)
    });
    ranges.filter(|range| !range.is_empty())
}

/// Sets a bit for each of `values`, all below `size`, until one has come before. Returns the bits, or its position.
fn mark(mut values: impl Iterator<Item = usize>, size: usize) -> Result<std::result::Result<Vec<u64>, usize>> {
    let mut seen: Vec<u64> = zeros(&[size.div_ceil(64)])?;
    let repeat = values.position(|value| {
        let (word, bit) = (&mut seen[value / 64], 1 << (value % 64));
        std::mem::replace(word, *word | bit) & bit != 0
    });
    Ok(repeat.map_or(Ok(seen), Err))
}

/// The position of the first of `values`, all below `size`, that has come before.
pub(crate) fn first_repeat(values: impl Iterator<Item = usize>, size: usize) -> Result<Option<usize>> {
    Ok(mark(values, size)?.err())
}

/// Whether an index other than −1 comes twice. Up to `parts` threads mark a share each.
fn has_repeat<I: Index>(indices: &[I], size: usize, parts: usize) -> Result<bool> {
    // A thread's bits are to cost less than its indices.
    let share = indices.len().div_ceil(parts).max(size / 16).max(1);
    let marks = map(indices.chunks(share), 2 * indices.len(), |indices| mark(targets(indices.iter()), size))?;
    let merge = |mut seen: Vec<u64>, more: Vec<u64>| {
        let both =
            seen.iter_mut().zip(more).fold(0, |both, (word, more)| both | std::mem::replace(word, *word | more) & more);
        (both == 0).then_some(seen)
    };
    let merged = marks.into_iter().map(|seen| seen.ok()).reduce(|seen, more| merge(seen?, more?));
    Ok(matches!(merged, Some(None)))
}

pub(super) fn invert<I: Index>(indices: &[I], size: usize) -> Result<Groups<u32>> {
    checks::table_lengths(indices.len(), size)?;
    let mut keys = zeros(&[indices.len()])?;
    let share = indices.len().div_ceil(threads()).max(1);
    for_each(keys.chunks_mut(share).zip(indices.chunks(share)), indices.len(), |(keys, indices)| {
        keys.iter_mut().zip(indices).for_each(|(key, &index)| *key = (index.into() as u32).min(size as u32));
        Ok(())
    })?;
    group(keys, size as u64)
}

/// Turns the gathered gradient of a reduction into each row's part of it.
pub(super) fn apportion<T: Feature, I: Index>(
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
