//! Scatter-add with no sort. A target's first rows are added plainly, and any further ones accurately.

use fearless_simd::{Level, Simd};

use super::indices::{has_repeat, invert};
use super::lanes;
use super::reduce::{Rows, reduce};
use super::tasks::{CACHED_BYTES, NARROW_BYTES, for_own_pairs, nanoseconds, parts_for, share_targets, with_later};
use crate::base::cpu::{collect, dispatch, for_each, zeros};
use crate::rows::Reduction;
use crate::rows::sums::LONG_RUN;
use crate::rows::value::{Total, Value, is_half};
use crate::{Index, Result};

/// The targets whose rounding errors are allocated together. So there is at most a row of them for each row of input.
const PAGE: usize = LONG_RUN;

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
    // Adding in place would round half precision after every row. Wider sums pay if they are few, or narrow.
    let is_light = size_of_val(out) <= CACHED_BYTES / 2 || channels * size_of::<T>() <= NARROW_BYTES / 2;
    let is_widened = is_half::<T>() && !unique && size <= indices.len() * (8 / channels).max(1) && is_light;
    if is_half::<T>() && !unique && !is_widened && has_repeat(indices, size, parts)? {
        let groups = invert(indices, size, indices.len())?;
        return reduce(level, out, &mut [], Rows::new(rows, channels), (&groups).into(), Reduction::Sum);
    }
    let may_be_long = !unique && !is_half::<T>() && !T::Total::IS_EXACT && indices.len() >= LONG_RUN;
    let tasks = share_targets(indices, size, parts)
        .map(|own| (out.split_off_mut(..own.len() * channels).unwrap_or_default(), own));
    for_each(tasks, work, |(out, own)| {
        let row_bytes = channels * size_of::<T>();
        if !is_widened && !may_be_long {
            return for_own_pairs(indices, own, row_bytes, &mut |pairs| {
                add_pairs(level, out, rows, channels, pairs);
                Ok(())
            });
        }
        let mut widened = zeros(&[if is_widened { out.len() } else { 0 }])?;
        dispatch!(level, simd => lanes::fold(simd, &mut widened, &out[..usize::from(is_widened) * out.len()], |_, value| value));
        let mut sums = Sums {
            totals: if is_widened { &mut widened } else { bytemuck::cast_slice_mut(out) },
            counts: zeros(&[own.len()])?,
            errors: collect((0..own.len().div_ceil(PAGE)).map(|_| Vec::new()))?,
        };
        for_own_pairs(indices, own, row_bytes, &mut |pairs| sums.take(level, rows, channels, pairs))?;
        if is_widened {
            dispatch!(level, simd => lanes::store(simd, out, &widened));
        }
        Ok(())
    })
}

/// The sums of a thread's targets.
struct Sums<'a, S> {
    totals: &'a mut [S],
    /// Each target's rows so far, up to the last that is added plainly.
    counts: Vec<u8>,
    /// For each page of targets, their rounding errors, or nothing while none of them has a long run.
    errors: Vec<Vec<S>>,
}

impl<S: Total> Sums<'_, S> {
    /// Adds a row to a target for each `[target, position]`.
    fn take<T: Value<Total = S>>(
        &mut self,
        level: Level,
        rows: &[T],
        channels: usize,
        pairs: &[[usize; 2]],
    ) -> Result<()> {
        dispatch!(level, simd => match channels {
            1 => self.take_rows(simd, rows, 1, pairs),
            3 => self.take_rows(simd, rows, 3, pairs),
            _ => self.take_rows(simd, rows, channels, pairs),
        })
    }

    #[inline(always)]
    fn take_rows<T: Value<Total = S>>(
        &mut self,
        simd: impl Simd,
        rows: &[T],
        channels: usize,
        pairs: &[[usize; 2]],
    ) -> Result<()> {
        let (totals, counts) = (&mut *self.totals, &mut self.counts[..]);
        let is_cached = size_of_val(totals) <= CACHED_BYTES / 2;
        for ([target, position], later) in with_later::<T>(pairs, channels) {
            if !is_cached {
                lanes::prefetch(counts, later[0], 1);
                lanes::prefetch(totals, later[0], channels);
            }
            lanes::prefetch(rows, later[1], channels);
            let (sums, row) = (&mut totals[target * channels..][..channels], &rows[position * channels..][..channels]);
            if usize::from(counts[target]) < LONG_RUN - 1 {
                counts[target] += 1;
                lanes::fold(simd, sums, row, S::plus);
                continue;
            }
            let errors = &mut self.errors[target / PAGE];
            if errors.is_empty() {
                *errors = zeros(&[PAGE.min(counts.len()), channels])?;
            }
            lanes::add_accurately(simd, sums, &mut errors[target % PAGE * channels..], row, |value| value);
        }
        Ok(())
    }
}

/// Adds a row to a target for each `[target, position]`.
fn add_pairs<T: Value>(level: Level, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
    #[inline(always)]
    fn add<T: Value>(simd: impl Simd, out: &mut [T], rows: &[T], channels: usize, pairs: &[[usize; 2]]) {
        for ([target, position], later) in with_later::<T>(pairs, channels) {
            lanes::prefetch(out, later[0], channels);
            // A thread that skips the rows of others reads in no pattern that the processor would follow.
            lanes::prefetch(rows, later[1], channels);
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
