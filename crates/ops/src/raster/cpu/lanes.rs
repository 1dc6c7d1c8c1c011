//! Vector arithmetic on blocks of numbers.

use fearless_simd::prelude::*;

use super::{BLOCK, TILE};
use crate::Real;

pub(super) type Vector<T, S> = <T as fearless_simd::SimdFloatElement>::Native<S>;

/// A pixel's index as a coordinate. Going through `i32` makes it one instruction.
#[inline(always)]
pub(super) fn position<T: Real>(index: usize) -> T {
    T::of(f64::from(index as i32))
}

/// The way back, for a whole number. The sum's lowest bits hold it, which spares the checks of a cast.
#[inline(always)]
pub(super) fn index<T: Real>(position: T) -> usize {
    (position.as_f64() + (1_u64 << 52) as f64).to_bits() as u32 as usize
}

/// The pixels of a block, row by row, or a number for each of 16 edges: a whole number of vectors on any machine.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Block<T>(pub [T; BLOCK * BLOCK]);

impl<T: Real> Block<T> {
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([value; BLOCK * BLOCK])
    }

    #[inline(always)]
    pub fn from_fn(value: impl FnMut(usize) -> T) -> Self {
        Self(std::array::from_fn(value))
    }

    /// The index of each vector's first pixel.
    #[inline(always)]
    pub fn starts<S: Simd>() -> impl Iterator<Item = usize> {
        (0..BLOCK * BLOCK / Vector::<T, S>::LEN).map(|vector| vector * Vector::<T, S>::LEN)
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, start: usize) -> Vector<T, S> {
        Vector::<T, S>::from_slice(simd, &self.0[start..start + Vector::<T, S>::LEN])
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, start: usize, vector: Vector<T, S>) {
        vector.store_slice(&mut self.0[start..start + Vector::<T, S>::LEN]);
    }
}

/// exp(−x) for 0 ≤ x ≤ 80.
#[inline(always)]
pub(super) fn decay<T: Real, S: Simd>(x: Vector<T, S>) -> Vector<T, S> {
    let (fraction_bits, degree) = if size_of::<T>() == 4 { (23, 6) } else { (52, 13) };
    // Adding this leaves the nearest integer in the lowest bits.
    let magic = T::of(1.5 * (1u64 << fraction_bits) as f64);
    let power = x * T::of(-std::f64::consts::LOG2_E);
    let whole = power + magic;
    let rest = power - (whole - magic);
    let taylor = const {
        let (mut terms, mut order) = ([1.0; 14], 1);
        while order < terms.len() {
            terms[order] = terms[order - 1] * std::f64::consts::LN_2 / order as f64;
            order += 1;
        }
        terms
    };
    let mut sum = Vector::<T, S>::splat(x.token(), T::of(taylor[degree]));
    for order in (0..degree).rev() {
        sum = sum.mul_add(rest, T::of(taylor[order]));
    }
    Vector::<T, S>::from_bits(sum.to_bits() + (whole.to_bits() << fraction_bits))
}

/// The sum of each vector's lanes. Weaving them together first takes fewer steps than four separate sums.
#[inline(always)]
pub(super) fn sum_each<T: Real, S: Simd>([a, b, c, d]: [Vector<T, S>; 4]) -> [T; 4] {
    let ((low, high), (other_low, other_high)) = (a.interleave(c), b.interleave(d));
    let (low, high) = (low + high).interleave(other_low + other_high);
    if Vector::<T, S>::LEN == 2 {
        return [low[0], low[1], high[0], high[1]];
    }
    let mut sums = [-T::zero(); 4];
    for lanes in (low + high).as_slice().as_chunks::<4>().0 {
        sums = [sums[0] + lanes[0], sums[1] + lanes[1], sums[2] + lanes[2], sums[3] + lanes[3]];
    }
    sums
}

/// Σ mask · target and Σ mask + target.
#[inline(always)]
pub(super) fn dice_sums<T: Real, S: Simd>(simd: S, mask: &[T], target: &[T]) -> [f64; 2] {
    let (lanes, mut sums) = (Vector::<T, S>::LEN, [0.0; 2]);
    // Short runs keep the rounding of float32 sums small.
    for (mask, target) in mask.chunks(8 * TILE).zip(target.chunks(8 * TILE)) {
        let [mut overlap, mut total] = [Vector::<T, S>::splat(simd, T::zero()); 2];
        for (mask, target) in mask.chunks_exact(lanes).zip(target.chunks_exact(lanes)) {
            let (mask, target) = (Vector::<T, S>::from_slice(simd, mask), Vector::<T, S>::from_slice(simd, target));
            (overlap, total) = (overlap + mask * target, total + (mask + target));
        }
        let (mut overlap, mut total) = (overlap.reduce_sum(), total.reduce_sum());
        for (&mask, &target) in mask.iter().zip(target).skip(mask.len() / lanes * lanes) {
            (overlap, total) = (overlap + mask * target, total + (mask + target));
        }
        sums = [sums[0] + overlap.as_f64(), sums[1] + total.as_f64()];
    }
    sums
}
