//! Means, maxima and minima with no sort. A thread owns a range of targets, and updates them as their rows come by.
//! The results have the bits of `reduce.rs`, except for the payload of a NaN.

use std::hint::select_unpredictable as select;

use fearless_simd::{Level, Simd};

use super::lanes::{self, for_each_piece, piece};
use super::reduce::Rows;
use super::tasks::{CACHED_BYTES, NARROW_BYTES, for_own_pairs, nanoseconds, parts_for, share_targets, with_later};
use crate::base::cpu::{dispatch, for_each, zeros};
use crate::rows::Reduction;
use crate::rows::sums::needs_accuracy;
use crate::rows::value::{Total, Value, is_half};
use crate::{Index, Result};

/// Whether a mean or extreme of `count` rows into `size` is quicker with no sort. That keeps a table beside the result.
pub(crate) fn is_quicker<T: Value>(count: usize, size: usize, channels: usize, reduction: Reduction) -> bool {
    let row_bytes = channels.saturating_mul(size_of::<T::Total>());
    let table_bytes = size.saturating_mul(row_bytes);
    row_bytes <= NARROW_BYTES
        || (row_bytes <= 4 * NARROW_BYTES && table_bytes <= count.saturating_mul(NARROW_BYTES / 2))
        || (reduction.has_winners() && table_bytes <= CACHED_BYTES / 2)
}

/// `out` and `trace` hold zeros. The trace of a maximum or minimum may be empty.
pub(crate) fn reduce<T: Value, I: Index>(
    level: Level,
    mut out: &mut [T],
    mut trace: &mut [i32],
    rows: Rows<T>,
    indices: &[I],
    reduction: Reduction,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (size, channels) = (out.len() / rows.channels, rows.channels);
    let (work, traced) = (nanoseconds(indices.len(), size_of_val(rows.values)), trace.len() / size);
    let tasks = share_targets(indices, size, parts_for(work)).map(|own| {
        let out = out.split_off_mut(..own.len() * channels).unwrap_or_default();
        (trace.split_off_mut(..own.len() * traced).unwrap_or_default(), out, own)
    });
    for_each(tasks, work, |(trace, out, own)| {
        let sums = zeros(&[if reduction.has_winners() { 0 } else { 2 * out.len() }])?;
        let has_rows = zeros(&[if traced == 0 { own.len() } else { 0 }])?;
        let mut task = Task { out, trace, sums, has_rows, rows, reduction };
        task.trace.fill(-i32::from(reduction.has_winners()));
        // How half precision is summed depends on a target's number of rows, so those are counted first.
        if is_half::<T>() && !reduction.has_winners() {
            for_own_pairs(indices, own.clone(), 0, &mut |pairs| {
                pairs.iter().for_each(|&[target, _]| task.trace[target] += 1);
                Ok(())
            })?;
        }
        for_own_pairs(indices, own, channels * size_of::<T>(), &mut |pairs| {
            task.take(level, pairs);
            Ok(())
        })?;
        task.divide(level);
        Ok(())
    })
}

struct Task<'a, T: Value> {
    out: &'a mut [T],
    trace: &'a mut [i32],
    /// For each target of a mean, a row of sums and a row of their errors.
    sums: Vec<T::Total>,
    /// With no trace, whether each target has had a row.
    has_rows: Vec<bool>,
    rows: Rows<'a, T>,
    reduction: Reduction,
}

impl<T: Value> Task<'_, T> {
    fn take(&mut self, level: Level, pairs: &[[usize; 2]]) {
        dispatch!(level, simd => match self.rows.channels {
            1 => self.take_rows(simd, pairs, 1),
            3 => self.take_rows(simd, pairs, 3),
            channels => self.take_rows(simd, pairs, channels),
        });
    }

    #[inline(always)]
    fn take_rows(&mut self, simd: impl Simd, pairs: &[[usize; 2]], channels: usize) {
        match self.reduction {
            Reduction::Min => self.offer_rows::<true>(simd, pairs, channels),
            Reduction::Max => self.offer_rows::<false>(simd, pairs, channels),
            _ => self.add_rows(simd, pairs, channels),
        }
    }

    #[inline(always)]
    fn add_rows(&mut self, simd: impl Simd, pairs: &[[usize; 2]], channels: usize) {
        let (values, sums, counts) = (self.rows.values, &mut self.sums[..], &mut *self.trace);
        for ([target, position], [later_target, later_position]) in with_later::<T>(pairs, channels) {
            lanes::prefetch(values, later_position, channels);
            lanes::prefetch(sums, later_target, 2 * channels);
            let row = &values[position * channels..][..channels];
            let accurately = needs_accuracy::<T>(Reduction::Mean, counts[target] as usize);
            lanes::add_terms(simd, &mut sums[2 * target * channels..][..2 * channels], row, accurately, |value| value);
            counts[target] += i32::from(!is_half::<T>());
        }
    }

    #[inline(always)]
    fn offer_rows<const LOWEST: bool>(&mut self, simd: impl Simd, pairs: &[[usize; 2]], channels: usize) {
        let (values, out, winners) = (self.rows.values, &mut *self.out, &mut *self.trace);
        let is_cached = size_of_val(out) + size_of_val(winners) <= CACHED_BYTES;
        if !winners.is_empty() {
            for ([target, position], [later_target, later_position]) in with_later::<T>(pairs, channels) {
                lanes::prefetch(values, later_position, channels);
                if !is_cached {
                    lanes::prefetch(out, later_target, channels);
                    lanes::prefetch(winners, later_target, channels);
                }
                let (start, row) = (target * channels, &values[position * channels..][..channels]);
                let (out, winners) = (&mut out[start..][..channels], &mut winners[start..][..channels]);
                offer::<T, LOWEST>(simd, out, winners, row, position as i32);
            }
            return;
        }
        let has_rows = &mut self.has_rows[..];
        for ([target, position], [later_target, later_position]) in with_later::<T>(pairs, channels) {
            lanes::prefetch(values, later_position, channels);
            if !is_cached {
                lanes::prefetch(out, later_target, channels);
            }
            let (out, row) = (&mut out[target * channels..][..channels], &values[position * channels..][..channels]);
            offer_values::<T, LOWEST>(simd, out, std::mem::replace(&mut has_rows[target], true), row);
        }
    }

    /// Turns a mean's sums into its result.
    fn divide(&mut self, level: Level) {
        let channels = self.rows.channels;
        let targets = self.out.chunks_exact_mut(channels).zip(self.sums.chunks_exact(2 * channels)).zip(&*self.trace);
        dispatch!(level, _simd => for ((out, sums), &count) in targets {
            for ((out, sum), &error) in out.iter_mut().zip(sums).zip(&sums[channels..]) {
                *out = T::from_total(sum.mean(error, count.max(1) as usize));
            }
        });
    }
}

/// A target's first row is offered to itself. That takes no branch, and a new page is not read before it is written,
/// which would fault twice.
#[inline(always)]
fn offer_values<T: Value, const LOWEST: bool>(simd: impl Simd, out: &mut [T], has_rows: bool, row: &[T]) {
    for_each_piece!(row.len(), [16, 8], |at, N| {
        let (mut held, offered) = (piece::<T, N>(select(has_rows, &*out, row), at), piece::<T, N>(row, at));
        let (wide_held, wide_offered) = (lanes::widen(simd, held), lanes::widen(simd, offered));
        for lane in 0..N {
            let stays = lanes::holds_against::<_, LOWEST>(wide_held[lane], wide_offered[lane]);
            held[lane] = select(stays, held[lane], offered[lane]);
        }
        out[at..at + N].copy_from_slice(&held);
    });
}

#[inline(always)]
fn offer<T: Value, const LOWEST: bool>(simd: impl Simd, out: &mut [T], winners: &mut [i32], row: &[T], position: i32) {
    for_each_piece!(row.len(), [16, 8], |at, N| {
        let (mut held, mut holders) = (piece::<T, N>(out, at), piece::<i32, N>(winners, at));
        let offered = piece::<T, N>(row, at);
        let (wide_held, wide_offered) = (lanes::widen(simd, held), lanes::widen(simd, offered));
        for lane in 0..N {
            let stays = (holders[lane] >= 0) & lanes::holds_against::<_, LOWEST>(wide_held[lane], wide_offered[lane]);
            held[lane] = select(stays, held[lane], offered[lane]);
            holders[lane] = select(stays, holders[lane], position);
        }
        out[at..at + N].copy_from_slice(&held);
        winners[at..at + N].copy_from_slice(&holders);
    });
}
