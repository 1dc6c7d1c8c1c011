//! Keeps the last large block that was freed for the next request of about its size.
//!
//! The system's allocator gives such a block back at once, and clearing its pages again takes as long as a gather
//! does. A loop asks for the same sizes over and over. The system may take a kept block's pages whenever it needs them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// glibc reuses smaller blocks by itself.
const SIZES: RangeInclusive<usize> = 30 << 20..=1 << 30;
/// What `malloc` gives every block.
const ALIGNMENT: usize = align_of::<libc::max_align_t>();
/// A multiple of every page size.
const PAGE: usize = 1 << 16;

/// No lock guards the block, as a fork could leave one held.
struct Keeper(AtomicPtr<libc::c_void>);

#[global_allocator]
static KEEPER: Keeper = Keeper(AtomicPtr::new(null_mut()));

impl Keeper {
    /// Keeps `block`, which is null or from `malloc`, in place of the one before.
    unsafe fn keep(&self, block: *mut libc::c_void) {
        // SAFETY: the swap has made the old block this thread's.
        unsafe { libc::free(self.0.swap(block, Ordering::AcqRel)) };
    }

    /// Frees the kept block before another large one is made, so that it adds nothing to a peak.
    fn make_room(&self, size: usize) {
        if size >= *SIZES.start() {
            // SAFETY: null is allowed.
            unsafe { self.keep(null_mut()) };
        }
    }
}

/// Under `ulimit -v` a kept block would be lost to everyone else.
fn has_unlimited_addresses() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only fills `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    limit.rlim_cur == libc::RLIM_INFINITY
}

// SAFETY: every block comes from `System`, which on Linux is `malloc` and `free`, and has one owner at a time.
unsafe impl GlobalAlloc for Keeper {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the swap makes the block this thread's. Both functions take null.
        unsafe {
            if layout.size() >= *SIZES.start() {
                let block = self.0.swap(null_mut(), Ordering::AcqRel);
                let room = libc::malloc_usable_size(block);
                if layout.align() <= ALIGNMENT && (room / 2..=room).contains(&layout.size()) {
                    return block.cast();
                }
                libc::free(block);
            }
            System.alloc(layout)
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.make_room(layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.make_room(size);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the advice covers whole pages within the block, whose contents are no longer needed.
        unsafe {
            if SIZES.contains(&layout.size()) && has_unlimited_addresses() {
                let skipped = block.align_offset(PAGE);
                let length = (layout.size() - skipped) / PAGE * PAGE;
                if libc::madvise(block.add(skipped).cast(), length, libc::MADV_FREE) == 0 {
                    return self.keep(block.cast());
                }
            }
            System.dealloc(block, layout);
        }
    }
}
