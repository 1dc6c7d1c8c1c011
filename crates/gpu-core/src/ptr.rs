//! Typed device addresses.

use std::marker::PhantomData;

/// A device address, as a kernel receives it.
#[repr(transparent)]
#[derive(Debug)]
pub struct Ptr<T>(u64, PhantomData<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    /// What a kernel sees as `nullptr`.
    pub const NULL: Self = Self::new(0);

    pub(crate) const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// The address in bytes.
    pub fn address(self) -> u64 {
        self.0
    }

    /// The address `count` elements further on.
    pub fn offset(self, count: usize) -> Self {
        Self::new(self.0 + (count * size_of::<T>()) as u64)
    }

    /// The same address with another element type.
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }
}
