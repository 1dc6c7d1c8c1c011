//! Gather and scatter on the CPU. Both wait on memory, so rows are fetched ahead of their use.

pub(crate) mod group;
pub(crate) mod lanes;
mod reduce;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
pub(super) use reduce::{Runs, reduce};

use self::group::{Groups, group};
use super::{Reduction, checks};
use crate::cpu::{for_each, map, threads, zeros};
use crate::{Feature, Index, Real, Result};

/// How many rows ahead to prefetch.
const AHEAD: usize = 24;
/// The indices that a task, or one step of it, takes.
const STEP: usize = 2048;
/// About so many indices tell how the targets are spread.
const SAMPLE: usize = 4096;

/// Roughly the time to move so many rows.
pub(crate) fn nanoseconds(rows: usize, bytes: usize) -> usize {
    2 * rows + bytes / 8
}

/// Fills `out` with a row of `width` bytes for each index, and tells whether it found them all in range.
/// Checking on the way saves short rows a pass over the indices.
pub(super) fn gather<I: Index>(
    features: &[u8],
    width: usize,
    indices: &[I],
    out: &mut [MaybeUninit<u8>],
) -> Result<bool> {
    if out.is_empty() {
        return Ok(false);
    }
    // Long tasks keep two threads from faulting in the same huge page.
    let share = indices.len().div_ceil(4 * threads());
    let work = nanoseconds(indices.len(), out.len());
    let in_range = map(out.chunks_mut(share * width).zip(indices.chunks(share)), work, |(out, indices)| {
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

pub(super) fn scatter_add<T: Feature, I: Index>(
    level: Level,
    mut out: &mut [T],
    rows: &[T],
    channels: usize,
    indices: &[I],
    unique: bool,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let size = out.len() / channels;
    let work = nanoseconds(indices.len(), size_of_val(rows));
    let parts = threads().min(work / 100_000).max(1);
    // Adding in place would round half precision after every row.
    if size_of::<T>() < size_of::<T::Sum>() && !unique && has_repeat(indices, size, parts)? {
        return reduce(level, out, &mut [], rows, channels, (&invert(indices, size)?).into(), Reduction::Sum);
    }
    // A thread owns a range of targets and picks its own indices from all, which keeps their order.
    let sampled = if parts > 1 { indices } else { &[] };
    let mut sample = Vec::from_iter(targets(sampled.iter().step_by((indices.len() / SAMPLE).max(64) | 1)));
    sample.sort_unstable();
    let tasks = even_ranges(sample.len(), |at| sample[at], parts, size)
        .map(|range| (range.start, out.split_off_mut(..range.len() * channels).unwrap_or_default()));
    for_each(tasks, work, |(first, out)| {
        let (mut pairs, targets) = (vec![[0; 2]; STEP.min(indices.len())], out.len() / channels);
        for (step, indices) in indices.chunks(STEP).enumerate() {
            let mut own = 0;
            for (offset, &index) in indices.iter().enumerate() {
                let target = (index.into() as usize).wrapping_sub(first);
                pairs[own] = [target, step * STEP + offset];
                own += usize::from(target < targets);
            }
            add_pairs(level, out, rows, channels, &pairs[..own]);
        }
        Ok(())
    })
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

/// Adds a row to a target for each `[target, position]`.
fn add_pairs<T: Feature>(level: Level, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
    #[inline(always)]
    fn add<T: Feature>(simd: impl Simd, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
        for (at, &[target, position]) in pairs.iter().enumerate() {
            if let Some(later) = pairs.get(at + AHEAD) {
                lanes::prefetch(out, later[0], channels);
                // A thread that skips the rows of others reads in no pattern that the processor would follow.
                lanes::prefetch(rows, later[1], channels);
            }
            lanes::add_rounded(
                simd,
                &mut out[target * channels..][..channels],
                &rows[position * channels..][..channels],
            );
        }
    }
    dispatch!(level, simd => match channels {
        1 => add(simd, out, rows, 1, pairs),
        3 => add(simd, out, rows, 3, pairs),
        _ => add(simd, out, rows, channels, pairs),
    });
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
