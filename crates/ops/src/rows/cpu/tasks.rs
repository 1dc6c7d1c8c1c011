//! How work on rows is divided among threads.

use std::ops::Range;

use super::indices::targets;
use crate::base::cpu::{Progress, threads};
use crate::{Index, Result};

/// An array of so many bytes stays in the second-level cache.
pub(super) const CACHED_BYTES: usize = 1 << 20;
/// Sorting an index takes as long as updating a row of about so many bytes.
pub(super) const NARROW_BYTES: usize = 32;
/// The indices that a task, or one step of it, takes.
pub(super) const STEP: usize = 2048;

/// About this many indices are sampled to estimate how the targets are distributed.
const SAMPLE: usize = 4096;

/// How many rows ahead to prefetch. What is on its way must leave room in the first-level cache.
#[inline(always)]
pub(super) fn ahead<T>(channels: usize) -> usize {
    ((8 << 10) / (channels * size_of::<T>()).max(1)).clamp(2, 24)
}

/// Each of a thread's pairs, and the one whose rows are to be prefetched meanwhile.
#[inline(always)]
pub(super) fn with_later<T>(pairs: &[[usize; 2]], channels: usize) -> impl Iterator<Item = ([usize; 2], [usize; 2])> {
    let ahead = ahead::<T>(channels);
    pairs.iter().enumerate().map(move |(at, &pair)| (pair, pairs[(at + ahead).min(pairs.len() - 1)]))
}

/// Roughly the time to move so many rows.
pub(crate) fn nanoseconds(rows: usize, bytes: usize) -> usize {
    2 * rows + bytes / 8
}

/// Cuts `0..size` into at most `parts` ranges, which hold about equally many of `count` ascending targets.
pub(super) fn even_ranges(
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

/// How many threads should share a scatter with no sort, in which each of them reads all indices.
pub(super) fn parts_for(nanoseconds: usize) -> usize {
    threads().min(nanoseconds / 100_000).max(1)
}

/// Cuts `0..size` into at most `parts` ranges, which the indices name about equally often.
pub(super) fn share_targets<I: Index>(indices: &[I], size: usize, parts: usize) -> std::vec::IntoIter<Range<usize>> {
    let sampled = if parts > 1 { indices } else { &[] };
    let mut sample = Vec::from_iter(targets(sampled.iter().step_by((indices.len() / SAMPLE).max(64) | 1)));
    sample.sort_unstable();
    Vec::from_iter(even_ranges(sample.len(), |at| sample[at], parts, size)).into_iter()
}

/// Gives `work` the `[target, position]` of each index in a thread's `own` range, in order, and some at a time. Targets
/// are counted from the range's start.
pub(super) fn for_own_pairs<I: Index>(
    indices: &[I],
    own: Range<usize>,
    row_bytes: usize,
    work: &mut dyn FnMut(&[[usize; 2]]) -> Result<()>,
) -> Result<()> {
    let (mut pairs, mut progress) = (vec![[0; 2]; STEP.min(indices.len())], Progress::default());
    for (step, indices) in indices.chunks(STEP).enumerate() {
        progress.advance(nanoseconds(STEP, STEP * row_bytes))?;
        let mut found = 0;
        for (offset, &index) in indices.iter().enumerate() {
            let target = (index.into() as usize).wrapping_sub(own.start);
            pairs[found] = [target, step * STEP + offset];
            found += usize::from(target < own.len());
        }
        work(&pairs[..found])?;
    }
    Ok(())
}
