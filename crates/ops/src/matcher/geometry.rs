//! The arithmetic of ATSS. `atss.cu` takes the same steps in the same order, and so gets the same bits.

use crate::Real;
use crate::base::boxes::Mode;
use crate::base::boxes::upright::{Xyxy, larger, shared_size};

/// How far inside a ground truth the centre of an ATSS positive lies.
const MARGIN: f64 = 0.01;

/// The centre, as a box of no size.
#[inline(always)]
pub(super) fn center<T: Real>([x1, y1, x2, y2]: Xyxy<T>) -> Xyxy<T> {
    let (x, y) = ((x1 + x2) * T::of(0.5), (y1 + y2) * T::of(0.5));
    [x, y, x, y]
}

#[inline(always)]
pub(super) fn iou<T: Real>(a: Xyxy<T>, b: Xyxy<T>) -> T {
    Mode::Iou.of_upright(a, b)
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
