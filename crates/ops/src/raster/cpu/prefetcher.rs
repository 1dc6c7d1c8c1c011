//! Loads pixels ahead of their use.

use crate::base::cpu::{CACHE_LINE, prefetch_far};

/// Prefetches the next band's pixels a little at a time. Loading them takes about as long as the arithmetic on this
/// band, and so the two overlap.
pub(super) struct Prefetcher {
    line: *const u8,
    end: *const u8,
}

impl Prefetcher {
    #[inline(always)]
    pub fn after<T>(band: &[T]) -> Self {
        let line = band.as_ptr_range().end.cast::<u8>();
        Self { line, end: line.wrapping_add(size_of_val(band)) }
    }

    #[inline(always)]
    pub fn fetch<const LINES: usize>(&mut self) {
        if self.line < self.end {
            (0..LINES).for_each(|line| prefetch_far(self.line.wrapping_add(line * CACHE_LINE)));
            self.line = self.line.wrapping_add(LINES * CACHE_LINE);
        }
    }
}
