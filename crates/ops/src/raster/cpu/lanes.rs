//! Vector arithmetic on blocks of numbers.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::tiles::{BLOCK, TILE};
use crate::Real;

pub(super) type Vector<T, S> = <T as fearless_simd::SimdFloatElement>::Native<S>;
/// A mask of a vector's lanes.
pub(super) type Lanes<T, S> = <Vector<T, S> as SimdBase<S>>::Mask;

pub(super) const MOST_LANES: usize = 16;

/// A pixel's index as a coordinate. Going through `i32` makes it one instruction.
#[inline(always)]
pub(super) fn position<T: Real>(index: usize) -> T {
    T::of(f64::from(index as i32))
}

/// For each coordinate, the first of the pixels that is at or beyond it, or their end.
#[inline(always)]
pub(super) fn ceil_within<T: Real, S: Simd>(coordinates: Vector<T, S>, pixels: &Range<usize>) -> Vector<T, S> {
    coordinates.max(position::<T>(pixels.start)).min(position::<T>(pixels.end)).ceil()
}

/// An index stored in the bits of a `T`, so that it fits in a table of coordinates. Tags are only ever copied.
#[inline(always)]
pub(super) fn tag<T: Real>(index: usize) -> T {
    if size_of::<T>() == 4 { bytemuck::cast(index as u32) } else { bytemuck::cast(index as u64) }
}

#[inline(always)]
pub(super) fn untag<T: Real>(tag: T) -> usize {
    if size_of::<T>() == 4 { bytemuck::cast::<T, u32>(tag) as usize } else { bytemuck::cast::<T, u64>(tag) as usize }
}

#[inline(always)]
pub(super) fn same_tags<T: Real, S: Simd>(a: Vector<T, S>, b: Vector<T, S>) -> Lanes<T, S> {
    a.to_bits().simd_eq(b.to_bits())
}

/// The tags of `first` and the indices after it.
#[inline(always)]
pub(super) fn tags_from<T: Real, S: Simd>(simd: S, first: usize) -> Vector<T, S> {
    let lanes = Vector::<T, S>::from_fn(simd, tag::<T>);
    Vector::<T, S>::from_bits(lanes.to_bits() + Vector::<T, S>::splat(simd, tag(first)).to_bits())
}

/// The tags of whole numbers below 2²³.
#[inline(always)]
pub(super) fn to_tags<T: Real, S: Simd>(numbers: Vector<T, S>) -> Vector<T, S> {
    // Adding this constant moves the whole numbers into the lowest bits of the floats.
    let magic = Vector::<T, S>::splat(numbers.token(), T::epsilon().recip());
    Vector::<T, S>::from_bits((numbers + magic).to_bits() - magic.to_bits())
}

#[inline(always)]
pub(super) fn lanes_of<T: Real, S: Simd>(simd: S, bits: u64) -> Lanes<T, S> {
    SimdMask::from_bitmask(simd, bits)
}

#[inline(always)]
pub(super) fn lanes_below<T: Real, S: Simd>(simd: S, count: usize) -> Lanes<T, S> {
    lanes_of::<T, S>(simd, (1 << count.min(MOST_LANES)) - 1)
}

/// The first index of each vector of a range.
#[inline(always)]
pub(super) fn vector_starts<T: Real, S: Simd>(range: Range<usize>) -> impl Iterator<Item = usize> {
    (0..range.len().div_ceil(Vector::<T, S>::LEN)).map(move |vector| range.start + vector * Vector::<T, S>::LEN)
}

/// The pixels of a block, row by row: a whole number of vectors on any machine.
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
        vector_starts::<T, S>(0..BLOCK * BLOCK)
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

/// exp(−rate · x), for a product from 0 to 80.
#[inline(always)]
pub(super) fn decay<T: Real, S: Simd>(x: Vector<T, S>, rate: T) -> Vector<T, S> {
    let (fraction_bits, degree) = if size_of::<T>() == 4 { (23, 6) } else { (52, 13) };
    // Adding this constant rounds to the nearest integer, and moves it into the lowest bits of the float.
    let magic = T::of(1.5 * (1u64 << fraction_bits) as f64);
    let halvings = rate * T::of(-std::f64::consts::LOG2_E);
    let whole = x.mul_add(halvings, magic);
    let rest = x.mul_sub(halvings, whole - magic);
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

/// 1 / √x of a normal number, to within rounding. A root and a division take five times as long on some processors.
#[inline(always)]
pub(super) fn inverse_root<T: Real, S: Simd>(x: Vector<T, S>) -> Vector<T, S> {
    // Halving and negating the exponent is right to 9%, and each of Newton's steps squares the error.
    let (one, steps) = (Vector::<T, S>::splat(x.token(), T::one()).to_bits(), if size_of::<T>() == 4 { 3 } else { 5 });
    let mut root = Vector::<T, S>::from_bits(one + (one >> 1) - (x.to_bits() >> 1)) * T::of(0.96);
    let half = x * T::of(-0.5);
    for _ in 0..steps {
        root *= (half * root).mul_add(root, T::of(1.5));
    }
    root
}

/// The sum of each vector's lanes. Interleaving them first takes fewer steps than four separate sums.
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

/// Adds Σ mask · target and Σ mask + target to `sums`.
#[inline(always)]
pub(super) fn add_dice_sums<T: Real, S: Simd>(simd: S, mask: &[T], target: &[T], sums: &mut [f64; 2]) {
    let lanes = Vector::<T, S>::LEN;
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
        *sums = [sums[0] + overlap.as_f64(), sums[1] + total.as_f64()];
    }
}
