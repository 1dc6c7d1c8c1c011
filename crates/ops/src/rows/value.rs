//! The types that can be summed and compared: features, and integers.

use bytemuck::Pod;
use polykern_gpu::Element;

use super::sums;
use crate::{Feature, Real};

/// A value in a row that is summed or reduced: a [`Feature`], `i32` or `i64`. Sums of integers wrap around.
pub trait Value: Element + Pod {
    /// The type in which such values are summed.
    type Total: Total;
    /// The same value in that type.
    #[doc(hidden)]
    fn to_total(self) -> Self::Total;
    /// The nearest value to a sum, or an integer's low bits.
    #[doc(hidden)]
    fn from_total(total: Self::Total) -> Self;
}

/// The arithmetic of a reduction.
pub trait Total: Pod + PartialOrd + Send + Sync {
    /// Whether sums have no rounding error.
    const IS_EXACT: bool;
    fn plus(self, term: Self) -> Self;
    fn times(self, factor: Self) -> Self;
    /// Adds a term to a sum and its rounding error.
    fn plus_accurately(self, error: Self, term: Self) -> (Self, Self);
    /// The mean of `count` terms, from their sum and its rounding error. That of integers is rounded down.
    fn mean(self, error: Self, count: usize) -> Self;

    /// Whether it is NaN.
    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn is_unordered(self) -> bool {
        self != self
    }
}

impl<T: Feature> Value for T {
    type Total = T::Sum;

    #[inline(always)]
    fn to_total(self) -> T::Sum {
        self.widen()
    }

    #[inline(always)]
    fn from_total(total: T::Sum) -> Self {
        Self::narrow(total)
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Value for $integer {
            type Total = i64;

            #[inline(always)]
            fn to_total(self) -> i64 {
                self as i64
            }

            #[inline(always)]
            fn from_total(total: i64) -> Self {
                total as Self
            }
        }
    )*};
}
integers!(i32 i64);

impl<S: Real> Total for S {
    const IS_EXACT: bool = false;

    #[inline(always)]
    fn plus(self, term: S) -> S {
        self + term
    }

    #[inline(always)]
    fn times(self, factor: S) -> S {
        self * factor
    }

    #[inline(always)]
    fn plus_accurately(self, error: S, term: S) -> (S, S) {
        sums::add(self, error, term)
    }

    #[inline(always)]
    fn mean(self, error: S, count: usize) -> S {
        sums::mean(self, error, S::of(count as f64))
    }
}

impl Total for i64 {
    const IS_EXACT: bool = true;

    #[inline(always)]
    fn plus(self, term: i64) -> i64 {
        self.wrapping_add(term)
    }

    #[inline(always)]
    fn times(self, factor: i64) -> i64 {
        self.wrapping_mul(factor)
    }

    #[inline(always)]
    fn plus_accurately(self, _: i64, term: i64) -> (i64, i64) {
        (self.plus(term), 0)
    }

    #[inline(always)]
    fn mean(self, _: i64, count: usize) -> i64 {
        self.div_euclid(count as i64)
    }
}

/// Whether a value has less precision than its sums, and so must be rounded only at the end.
pub(super) const fn is_half<T: Value>() -> bool {
    size_of::<T>() == 2
}
