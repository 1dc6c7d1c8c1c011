//! Searches in a row of float64 values, whose length is a multiple of [`PADDING`].

use fearless_simd::prelude::*;

/// Four of the widest vectors.
pub(super) const PADDING: usize = 32;

/// The least value that is not NaN, or infinity.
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

/// The two least values, which may be equal. None is NaN.
#[inline(always)]
pub(super) fn two_least<S: Simd>(simd: S, values: &[f64]) -> [f64; 2] {
    let mut pairs = [[S::f64s::splat(simd, f64::INFINITY); 2]; 4];
    for chunk in values.chunks_exact(4 * S::f64s::LEN) {
        for ([least, second], part) in pairs.iter_mut().zip(chunk.chunks_exact(S::f64s::LEN)) {
            let vector = S::f64s::from_slice(simd, part);
            (*least, *second) = (least.min(vector), second.min(least.max(vector)));
        }
    }
    let [mut least, mut second] = pairs[0];
    for other in &pairs[1..] {
        (least, second) = (least.min(other[0]), second.min(other[1]).min(least.max(other[0])));
    }
    let best = least.reduce_min();
    let is_best = least.simd_eq(best);
    let is_tied = is_best.to_bitmask().count_ones() > 1;
    [best, if is_tied { best } else { is_best.select(second, least).reduce_min() }]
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
