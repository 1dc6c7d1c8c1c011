//! The arithmetic on boxes. `tiles.cuh` takes the same steps in the same order, and so gets the same bits.

use crate::Real;

/// A box as x1, y1, x2, y2.
pub(super) type Xyxy<T> = [T; 4];

/// Below this, no area or squared distance overflows float32.
pub(super) const MAX_COORDINATE: f64 = 1e18;

/// How far inside a ground truth the centre of an ATSS positive lies.
const MARGIN: f64 = 0.01;

/// One instruction on every CPU, which `max` with its rule for NaN is not.
#[inline(always)]
pub(super) fn larger<T: Real>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
pub(super) fn smaller<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
pub(super) fn is_valid<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> bool {
    let limit = T::of(MAX_COORDINATE);
    (-limit <= x1) & (x1 <= x2) & (x2 <= limit) & (-limit <= y1) & (y1 <= y2) & (y2 <= limit)
}

#[inline(always)]
pub(super) fn area<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> T {
    (x2 - x1) * (y2 - y1)
}

/// The centre, as a box of no size.
#[inline(always)]
pub(super) fn center<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> Xyxy<T> {
    let (x, y) = ((x1 + x2) * T::of(0.5), (y1 + y2) * T::of(0.5));
    [x, y, x, y]
}

/// The width and height of the intersection, or minus the gap between the boxes.
#[inline(always)]
pub(super) fn shared_size<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> (T, T) {
    (smaller(a[2], b[2]) - larger(a[0], b[0]), smaller(a[3], b[3]) - larger(a[1], b[1]))
}

#[inline(always)]
pub(super) fn shared_area<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> T {
    let (width, height) = shared_size(a, b);
    larger(width, T::zero()) * larger(height, T::zero())
}

#[inline(always)]
pub(super) fn iou<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> T {
    let shared = shared_area(a, b);
    if shared > T::zero() { shared / (area(a) + area(b) - shared) } else { T::zero() }
}

/// Whether more than the share `threshold` of an anchor lies in a crowd region.
#[inline(always)]
pub(super) fn covers<T: Real>(crowd: Xyxy<T>, anchor: Xyxy<T>, threshold: T) -> bool {
    let shared = shared_area(crowd, anchor);
    (shared > T::zero()) & (shared / area(anchor) > threshold)
}

/// The squared distance between the nearest points of two boxes.
#[inline(always)]
pub(super) fn squared_gap<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> T {
    let (width, height) = shared_size(a, b);
    let (x, y) = (larger(-width, T::zero()), larger(-height, T::zero()));
    x * x + y * y
}

/// The ATSS positives among a ground truth's candidates, which come by level and then nearest first.
pub(super) fn positives<T: Real>(truth: Xyxy<T>, anchors: &[Xyxy<T>], candidates: &[usize]) -> Vec<usize> {
    let overlap = |&anchor: &usize| iou(truth, anchors[anchor]).as_f64();
    let mean = candidates.iter().map(overlap).sum::<f64>() / candidates.len() as f64;
    let squares: f64 = candidates.iter().map(overlap).map(|value| (value - mean) * (value - mean)).sum();
    let threshold = mean + (squares / (candidates.len().max(2) - 1) as f64).sqrt();
    let is_inside = |&anchor: &usize| {
        let [x, y, ..] = center(anchors[anchor]);
        [x - truth[0], truth[2] - x, y - truth[1], truth[3] - y].iter().all(|&gap| gap > T::of(MARGIN))
    };
    candidates.iter().copied().filter(|anchor| overlap(anchor) >= threshold && is_inside(anchor)).collect()
}
