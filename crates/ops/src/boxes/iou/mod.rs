//! The overlaps of two sets of boxes, and their gradient.

mod cpu;
pub(crate) mod cuda;
mod gradient;
mod request;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, Dimension};
pub use request::IouOptions;

#[cfg(test)]
pub(super) use self::cpu::box_iou as box_iou_at;
use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Real, Result};

/// The overlap of each box of `a`, `[N, K]`, with each of `b`, `[M, K]`, as `[N, M]`; or of each pair of rows, as
/// `[N]`, if the options say `aligned`. Both may have a batch axis.
///
/// An IoU is always in [0, 1], and is 0 for a box of no area. One of xyxy boxes has the bits of torchvision's
/// `box_iou`. A NaN or a negative size is an error.
///
/// ```
/// use polykern::boxes::{Format, IouOptions};
/// use polykern::ndarray::array;
///
/// let a = array![[0.0_f32, 0.0, 4.0, 2.0, 0.0]];
/// let b = array![[0.0, 0.0, 2.0, 4.0, std::f32::consts::FRAC_PI_2], [1.0, 0.0, 4.0, 2.0, 0.0]];
/// let iou = polykern::box_iou(&a, &b, &IouOptions::default().format(Format::Rotated))?;
/// assert!((iou[[0, 0]] - 1.0).abs() < 1e-6 && iou[[0, 1]] == 0.6);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn box_iou<T: Real>(
    a: &ArrayRef<T, impl Dimension>,
    b: &ArrayRef<T, impl Dimension>,
    options: &IouOptions,
) -> Result<ArrayD<T>> {
    compiled!(cpu::box_iou::<T: Real>(Level::new(), &dynamic(a), &dynamic(b), options))
}

/// The gradients for `a` and `b`, from the `gradient` of [`box_iou`]'s result.
///
/// Boxes that share no area get zeros. Where two sides coincide, the result lies between the one-sided derivatives.
pub fn box_iou_backward<T: Real>(
    a: &ArrayRef<T, impl Dimension>,
    b: &ArrayRef<T, impl Dimension>,
    gradient: &ArrayRef<T, impl Dimension>,
    options: &IouOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    compiled!(cpu::box_iou_backward::<T: Real>(&dynamic(a), &dynamic(b), &dynamic(gradient), options))
}
