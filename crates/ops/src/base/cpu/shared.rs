//! A slice in which threads write to places that interleave.

use std::marker::PhantomData;
use std::ops::Range;

pub(crate) struct SharedSlice<'a, T>(*mut [T], PhantomData<&'a mut [T]>);

// SAFETY: the callers of its methods keep the threads apart.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T: Copy> SharedSlice<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self(values, PhantomData)
    }

    /// # Safety
    /// No other thread uses this place.
    #[inline(always)]
    pub unsafe fn write(&self, place: usize, value: T) {
        assert!(place < self.0.len());
        // SAFETY: the place is within the borrowed slice, and is this thread's.
        unsafe { self.0.cast::<T>().add(place).write(value) };
    }

    /// # Safety
    /// Nothing else uses these places while the result lives.
    #[inline(always)]
    pub unsafe fn part(&self, places: Range<usize>) -> &'a mut [T] {
        assert!(places.start <= places.end && places.end <= self.0.len());
        // SAFETY: the places are within the borrowed slice, and are the caller's alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast::<T>().add(places.start), places.len()) }
    }
}
