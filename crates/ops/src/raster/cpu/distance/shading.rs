//! A pixel's value and its share of the gradient, given its side of the outline and its squared distance to it.

use fearless_simd::prelude::*;

use crate::Real;
use crate::raster::Mode;
use crate::raster::cpu::lanes::{Lanes, Vector, decay, inverse_root};
use crate::raster::settings::Falloff;

#[derive(Clone, Copy)]
pub(super) struct Shading<T> {
    pub mode: Mode,
    pub falloff: Falloff<T>,
}

impl<T: Real> Shading<T> {
    #[inline(always)]
    pub fn value<S: Simd>(&self, squared: Vector<T, S>, inside: Lanes<T, S>) -> Vector<T, S> {
        if self.mode == Mode::SignedDistance {
            return inside.select(squared.sqrt(), -squared.sqrt());
        }
        let (zero, one) =
            (Vector::<T, S>::splat(squared.token(), T::zero()), Vector::<T, S>::splat(squared.token(), T::one()));
        let near = squared.simd_lt(self.falloff.cutoff).select(decay::<T, S>(squared, self.falloff.sharpness), zero);
        if self.mode == Mode::Boundary { near } else { inside.select(one, near) / (one + near) }
    }

    /// What the pixel's offset is to be multiplied by, given the loss's gradient for its value.
    #[inline(always)]
    pub fn weight<S: Simd>(&self, squared: Vector<T, S>, inside: Lanes<T, S>, upstream: Vector<T, S>) -> Vector<T, S> {
        let (signed, sharpness) = (inside.select(-upstream, upstream), self.falloff.sharpness);
        if self.mode == Mode::SignedDistance {
            return signed * inverse_root::<T, S>(squared);
        }
        let near = decay::<T, S>(squared, sharpness);
        let slope = if self.mode == Mode::Mask { near / ((near + T::one()) * (near + T::one())) } else { near };
        signed * (sharpness + sharpness) * slope
    }
}
