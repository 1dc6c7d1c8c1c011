//! Searches in a row of float64 values, whose length is a multiple of [`PADDING`]. They pass over NaN.

use fearless_simd::prelude::*;

/// Four of the widest vectors.
pub(super) const PADDING: usize = 32;

/// The least value, or infinity.
#[inline(always)]
pub(super) fn minimum<S: Simd>(simd: S, values: &[f64]) -> f64 {
    let mut least = [S::f64s::splat(simd, f64::INFINITY); 4];
    for chunk in values.chunks_exact(4 * S::f64s::LEN) {
        for (least, part) in least.iter_mut().zip(chunk.chunks_exact(S::f64s::LEN)) {
            let vector = S::f64s::from_slice(simd, part);
            *least = vector.simd_lt(*least).select(vector, *least);
        }
    }
    least[0].min(least[1]).min(least[2].min(least[3])).reduce_min()
}

/// The first place that holds `value` and is `preferred`, or else the first that holds it. There must be one.
#[inline(always)]
pub(super) fn locate<S: Simd>(simd: S, values: &[f64], value: f64, preferred: impl Fn(usize) -> bool) -> usize {
    let mut first = usize::MAX;
    for (number, chunk) in values.chunks_exact(4 * S::f64s::LEN).enumerate() {
        let mut equal = 0;
        for (at, part) in chunk.chunks_exact(S::f64s::LEN).enumerate() {
            equal |= S::f64s::from_slice(simd, part).simd_eq(value).to_bitmask() << (at * S::f64s::LEN);
        }
        while equal != 0 {
            let place = number * chunk.len() + equal.trailing_zeros() as usize;
            if preferred(place) {
                return place;
            }
            (first, equal) = (first.min(place), equal & (equal - 1));
        }
    }
    first
}
