//! The arithmetic on axis-aligned boxes. `boxes.cuh` takes the same steps in the same order, and so gets the same bits.

use crate::Real;

/// A box as x1, y1, x2, y2.
pub(crate) type Xyxy<T> = [T; 4];

/// Below this, no area or squared distance overflows float32.
pub(crate) const MAX_COORDINATE: f64 = 1e18;

/// One instruction on every CPU, which `max` with its rule for NaN is not.
#[inline(always)]
pub(crate) fn larger<T: Real>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn smaller<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
pub(crate) fn is_valid<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> bool {
    let limit = T::of(MAX_COORDINATE);
    (-limit <= x1) & (x1 <= x2) & (x2 <= limit) & (-limit <= y1) & (y1 <= y2) & (y2 <= limit)
}

#[inline(always)]
pub(crate) fn area<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> T {
    (x2 - x1) * (y2 - y1)
}

/// The width and height of the intersection, or minus the gap between the boxes.
#[inline(always)]
pub(crate) fn shared_size<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> (T, T) {
    (smaller(a[2], b[2]) - larger(a[0], b[0]), smaller(a[3], b[3]) - larger(a[1], b[1]))
}

#[inline(always)]
pub(crate) fn shared_area<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> T {
    let (width, height) = shared_size(a, b);
    larger(width, T::zero()) * larger(height, T::zero())
}
