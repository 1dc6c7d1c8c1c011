//! The element types that operations are generic over. All three traits are sealed by `Element`.

use half::{bf16, f16};
use polykern_gpu::{Argument, Element};

/// A coordinate: `f32` or `f64`.
pub trait Real: Feature<Sum = Self> + Argument + num_traits::Float + fearless_simd::SimdFloatElement {
    /// The nearest value to an `f64`.
    #[doc(hidden)]
    fn of(value: f64) -> Self;
    /// The same value as an `f64`.
    #[doc(hidden)]
    fn as_f64(self) -> f64;
}

/// A value in a row of features: `f16`, `bf16`, `f32` or `f64`.
pub trait Feature: Element + bytemuck::Pod {
    /// The type in which such values are summed.
    type Sum: Real;
    /// The same value in that type.
    #[doc(hidden)]
    fn widen(self) -> Self::Sum;
    /// The nearest value to a sum.
    #[doc(hidden)]
    fn narrow(sum: Self::Sum) -> Self;
}

/// An index: `i32` or `i64`.
pub trait Index: Element + bytemuck::Pod + Into<i64> {}

impl Index for i32 {}
impl Index for i64 {}

macro_rules! reals {
    ($($real:ty)*) => {$(
        impl Real for $real {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $real
            }

            #[inline(always)]
            fn as_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}
reals!(f32 f64);

macro_rules! features {
    ($($feature:ty: $sum:ty, $narrow:expr;)*) => {$(
        impl Feature for $feature {
            type Sum = $sum;

            #[inline(always)]
            fn widen(self) -> $sum {
                self.into()
            }

            #[inline(always)]
            fn narrow(sum: $sum) -> Self {
                $narrow(sum)
            }
        }
    )*};
}
features! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, f32::from;
    f64: f64, f64::from;
}
