//! Scatter-add with no sort. A target's first rows are added in place, and any further ones to an accurate sum.

use bytemuck::Zeroable;
use fearless_simd::{Level, Simd};

use super::indices::{has_repeat, invert};
use super::lanes;
use super::reduce::{Rows, reduce};
use super::tasks::{AHEAD, STEP, for_own_pairs, nanoseconds, parts_for, share_targets};
use crate::base::cpu::{Progress, dispatch, for_each, zeros};
use crate::rows::Reduction;
use crate::rows::sums::LONG_RUN;
use crate::rows::value::{Total, Value, is_half};
use crate::{Index, Result};

pub(crate) fn scatter_add<T: Value, I: Index>(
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
    let parts = parts_for(work);
    // Adding in place would round half precision after every row.
    if is_half::<T>() && !unique && has_repeat(indices, size, parts)? {
        let groups = invert(indices, size, indices.len())?;
        return reduce(level, out, &mut [], Rows::new(rows, channels), (&groups).into(), Reduction::Sum);
    }
    let tasks = share_targets(indices, size, parts)
        .map(|range| (range.start, out.split_off_mut(..range.len() * channels).unwrap_or_default()));
    for_each(tasks, work, |(first, out)| {
        let targets = out.len() / channels;
        let may_lose_accuracy = !unique && !is_half::<T>() && !T::Total::IS_EXACT;
        let counted = if may_lose_accuracy && has_long_run(indices, first, targets)? { targets } else { 0 };
        let mut long = LongRuns::<T> { counts: zeros(&[counted])?, ..LongRuns::default() };
        for_own_pairs(indices, first..first + targets, channels * size_of::<T>(), &mut |pairs| {
            let short = if counted == 0 { pairs.len() } else { long.take(level, pairs, rows, channels) };
            add_pairs(level, out, rows, channels, &pairs[..short]);
        })?;
        dispatch!(level, simd => long.add_to(simd, out, channels));
        Ok(())
    })
}

/// Whether one of the `targets` from `first` on is named [`LONG_RUN`] times. Asking costs far less than keeping track.
fn has_long_run<I: Index>(indices: &[I], first: usize, targets: usize) -> Result<bool> {
    if indices.len() < LONG_RUN {
        return Ok(false);
    }
    // The last count takes all other indices, which spares a branch.
    let (mut counts, mut progress) = (zeros::<u8>(&[targets + 1])?, Progress::default());
    for indices in indices.chunks(STEP) {
        progress.advance(2 * STEP)?;
        for &index in indices {
            let target = (index.into() as usize).wrapping_sub(first).min(targets);
            counts[target] += u8::from(target < targets);
            if usize::from(counts[target]) == LONG_RUN {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The sums of the rows from each target's [`LONG_RUN`]th on.
struct LongRuns<T: Value> {
    /// For each target, its rows so far, or from `LONG_RUN` on that plus its place in `targets`.
    counts: Vec<u32>,
    targets: Vec<usize>,
    /// For each of `targets`, a row of sums and a row of their rounding errors.
    sums: Vec<T::Total>,
}

impl<T: Value> Default for LongRuns<T> {
    fn default() -> Self {
        Self { counts: Vec::new(), targets: Vec::new(), sums: Vec::new() }
    }
}

impl<T: Value> LongRuns<T> {
    /// Sums the `[target, position]` pairs that belong to long runs. It moves the rest to the front, and counts them.
    fn take(&mut self, level: Level, pairs: &mut [[usize; 2]], rows: &[T], channels: usize) -> usize {
        dispatch!(level, simd => match channels {
            1 => self.take_rows(simd, pairs, rows, 1),
            3 => self.take_rows(simd, pairs, rows, 3),
            _ => self.take_rows(simd, pairs, rows, channels),
        })
    }

    #[inline(always)]
    fn take_rows(&mut self, simd: impl Simd, pairs: &mut [[usize; 2]], rows: &[T], channels: usize) -> usize {
        let mut short = 0;
        for at in 0..pairs.len() {
            let [target, position] = pairs[at];
            lanes::prefetch(&self.counts, pairs.get(at + 4 * AHEAD).map_or(0, |later| later[0]), 1);
            let count = &mut self.counts[target];
            if *count < LONG_RUN as u32 - 1 {
                (*count, pairs[short], short) = (*count + 1, pairs[at], short + 1);
                continue;
            }
            if *count < LONG_RUN as u32 {
                *count = (LONG_RUN + self.targets.len()) as u32;
                self.targets.push(target);
                self.sums.resize(2 * channels * self.targets.len(), T::Total::zeroed());
            }
            let sums = &mut self.sums[(*count as usize - LONG_RUN) * 2 * channels..][..2 * channels];
            lanes::prefetch(rows, pairs.get(at + AHEAD).map_or(0, |later| later[1]), channels);
            lanes::add_terms(simd, sums, &rows[position * channels..][..channels], true, |value| value);
        }
        short
    }

    #[inline(always)]
    fn add_to(&mut self, simd: impl Simd, out: &mut [T], channels: usize) {
        for (&target, sums) in self.targets.iter().zip(self.sums.chunks_exact_mut(2 * channels)) {
            let out = &mut out[target * channels..][..channels];
            lanes::add_terms(simd, sums, out, true, |value| value);
            lanes::store(simd, out, &sums[..channels]);
        }
    }
}

/// Adds a row to a target for each `[target, position]`.
fn add_pairs<T: Value>(level: Level, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
    #[inline(always)]
    fn add<T: Value>(simd: impl Simd, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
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
