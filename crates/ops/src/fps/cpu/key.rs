//! The order in which points are picked.

use crate::Real;

/// A point's place in the order of picking. Its gap is its squared distance to the picked points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key<T> {
    pub gap: T,
    pub index: u32,
}

impl<T: Real> Key<T> {
    /// Below every point. Picked points and padding have this gap.
    #[inline(always)]
    pub fn none() -> Self {
        Self { gap: -T::one(), index: u32::MAX }
    }

    /// A sample that the caller chose.
    pub fn given(index: u32) -> Self {
        Self { gap: T::infinity(), index }
    }

    #[inline(always)]
    pub fn above(self, other: Self) -> bool {
        self.gap > other.gap || (self.gap == other.gap && self.index < other.index)
    }

    /// A number that rises in the order of picking, for a gap that is not negative. It sorts with no branch.
    #[inline(always)]
    pub fn rank(self) -> u128 {
        if size_of::<T>() == 4 {
            return u128::from(u64::from(!(self.gap.as_f64() as f32).to_bits()) << 32 | u64::from(self.index));
        }
        u128::from(!self.gap.as_f64().to_bits()) << 64 | u128::from(self.index)
    }

    #[inline(always)]
    pub fn or_higher(self, other: Self) -> Self {
        if other.above(self) { other } else { self }
    }
}
