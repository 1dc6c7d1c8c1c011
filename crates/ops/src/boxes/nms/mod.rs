//! Non-maximum suppression.

mod cpu;
pub(crate) mod cuda;
mod kept;
mod request;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayView, Dimension};
pub use request::NmsOptions;

#[cfg(test)]
pub(super) use self::cpu::nms as nms_at;
use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Real, Result};

/// The boxes that greedy non-maximum suppression keeps, by falling score.
///
/// Boxes take their turns by falling score, the lowest index first on a tie. A box is dropped if its IoU with a kept
/// box of its class exceeds `threshold`, which is first rounded to `T`. Without `classes`, all boxes are of one class.
///
/// `boxes` is `[N, K]`, and `scores` and `classes` are `[N]`: the result is the kept indices. With a batch axis on all
/// three, the result is `[B, max_kept]` or `[B, N]`, padded with −1.
///
/// ```
/// use polykern::ndarray::array;
///
/// let boxes = array![[0.0, 0.0, 10.0, 10.0], [1.0, 0.0, 11.0, 10.0], [20.0, 0.0, 30.0, 10.0]];
/// let kept = polykern::nms(&boxes, &array![0.8, 0.9, 0.3], None, 0.5, &Default::default())?;
/// assert_eq!(kept, array![1, 2].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn nms<T: Real, S: Real, D: Dimension>(
    boxes: &ArrayRef<T, impl Dimension>,
    scores: &ArrayRef<S, D>,
    classes: Option<ArrayView<i64, D>>,
    threshold: f64,
    options: &NmsOptions,
) -> Result<ArrayD<i64>> {
    let classes = classes.map(ArrayView::into_dyn);
    compiled!(cpu::nms::<T: Real, S: Real>(
        Level::new(),
        &dynamic(boxes),
        &dynamic(scores),
        classes,
        threshold,
        options
    ))
}
