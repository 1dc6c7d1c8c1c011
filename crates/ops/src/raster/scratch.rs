//! Scratch vectors and plain loops whose length comes from the caller: they fail cleanly, and can be interrupted.

use std::ops::Range;

use crate::Result;
use crate::base::cpu::{checkpoint, reserve};

/// This many short steps take a few milliseconds at most.
const STEPS_BETWEEN_CHECKPOINTS: usize = 1 << 16;

/// Calls `visit` on consecutive parts of `0..count`, with a checkpoint between them.
#[inline(always)]
pub(super) fn in_parts(count: usize, mut visit: impl FnMut(Range<usize>) -> Result<()>) -> Result<()> {
    let mut start = 0;
    loop {
        let end = count.min(start + STEPS_BETWEEN_CHECKPOINTS);
        visit(start..end)?;
        if end == count {
            return Ok(());
        }
        checkpoint()?;
        start = end;
    }
}

/// Makes sure that `more` further values fit.
#[inline(always)]
pub(super) fn grow<T: Copy>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if values.capacity() - values.len() < more { reallocate(values, more) } else { Ok(()) }
}

#[cold]
fn reallocate<T: Copy>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let mut larger = reserve(&[values.len() + more.max(values.len() / 2).max(16)])?;
    in_parts(values.len(), |part| {
        larger.extend_from_slice(&values[part]);
        Ok(())
    })?;
    *values = larger;
    Ok(())
}

/// Appends `count` values, which `part_of` makes for one part of `0..count` at a time.
#[inline(always)]
pub(super) fn extend<T: Copy, Part: Iterator<Item = T>>(
    values: &mut Vec<T>,
    count: usize,
    mut part_of: impl FnMut(Range<usize>) -> Part,
) -> Result<()> {
    grow(values, count)?;
    in_parts(
        count,
        #[inline(always)]
        |part| {
            values.extend(part_of(part));
            Ok(())
        },
    )
}

/// Appends copies of `value` until there are at least `count` values.
#[inline(always)]
pub(super) fn lengthen<T: Copy>(values: &mut Vec<T>, count: usize, value: T) -> Result<()> {
    if values.len() < count { extend(values, count - values.len(), |part| part.map(move |_| value)) } else { Ok(()) }
}

/// The index of the first value that is bad.
#[inline(always)]
pub(super) fn first_bad<T>(values: &[T], is_bad: impl Fn(&T) -> bool) -> Result<Option<usize>> {
    let mut any = false;
    in_parts(
        values.len(),
        #[inline(always)]
        |part| {
            // No early exit, so that the loop is vectorised.
            any |= values[part].iter().fold(false, |any, value| any | is_bad(value));
            Ok(())
        },
    )?;
    Ok(if any { values.iter().position(is_bad) } else { None })
}
