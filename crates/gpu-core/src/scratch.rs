//! Several temporary arrays in one allocation, since each allocation costs microseconds of host time.

use std::marker::PhantomData;

use crate::{DeviceArray, Ptr, Result, Stream};

const ALIGNMENT: usize = 256;

/// The sizes and offsets of the arrays in a [`Scratch`].
#[derive(Debug, Default)]
pub struct Layout {
    bytes: usize,
}

/// One array's place in a [`Layout`].
#[derive(Debug)]
pub struct Slot<T>(usize, PhantomData<T>);

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slot<T> {}

impl Layout {
    /// Reserves `count` elements, aligned to 256 bytes.
    pub fn add<T>(&mut self, count: usize) -> Slot<T> {
        let start = self.bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        // An absurd size saturates, and the allocation then reports it.
        self.bytes = start.saturating_add(count.saturating_mul(size_of::<T>()));
        Slot(start, PhantomData)
    }

    /// The size so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Uninitialised memory for a call's kernels. It may be dropped as soon as they are queued.
#[derive(Debug)]
pub struct Scratch(DeviceArray<u8>);

impl Scratch {
    /// Allocates a layout through the stream.
    pub fn new(stream: &Stream, layout: &Layout) -> Result<Self> {
        stream.allocate(&[layout.bytes], &|allocator| allocator.allocate_scratch(layout.bytes)).map(Self)
    }

    /// The address of one of the layout's arrays.
    pub fn ptr<T>(&self, slot: Slot<T>) -> Ptr<T> {
        self.0.ptr().offset(slot.0).cast()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_aligned_and_apart() {
        let mut layout = Layout::default();
        let starts = [layout.add::<u8>(1).0, layout.add::<f64>(33).0, layout.add::<u32>(2).0];
        assert_eq!((starts, layout.bytes()), ([0, 256, 768], 776));
    }

    #[test]
    fn an_absurd_size_saturates() {
        let mut layout = Layout::default();
        layout.add::<f64>(usize::MAX / 4);
        layout.add::<u8>(1);
        assert_eq!(layout.bytes(), usize::MAX);
    }
}
