//! How work on rows is divided among threads.

use std::ops::Range;

/// How many rows ahead to prefetch.
pub(super) const AHEAD: usize = 24;
/// The indices that a task, or one step of it, takes.
pub(super) const STEP: usize = 2048;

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
