//! Differentiable rasterization of polygons.
//!
//! Vertices are `(x, y)` in pixels. Pixel `(row, column)` has its centre at `(column + pixel_center, row +
//! pixel_center)`. A point is inside a shape by the even-odd rule, so rings may wind either way, nest and cross.

mod coco;
mod cpu;
pub(crate) mod cuda;
mod layout;
#[doc(hidden)]
pub mod reference;
mod results;
mod settings;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use derive_setters::Setters;
use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};
use polykern_gpu::Element;

pub use coco::{coco_masks, coco_masks_in_boxes};
pub use layout::Layout;
use layout::Outlines;
pub use results::Dice;
use settings::Settings;

use crate::base::batch::dynamic;
use crate::base::batch::flat;
use crate::base::compiled::compiled;
use crate::base::cpu::shaped;
use crate::{Error, Real, Result};

/// What a pixel holds. `d` is the distance from its centre to the outline, `s` is +1 inside and −1 outside, and `τ` is
/// [`Options::inv_smoothness`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// `sigmoid(s·d²/τ)`.
    #[default]
    Mask,
    /// `exp(−d²/τ)`.
    Boundary,
    /// 1 inside and 0 outside. Its gradient is zero.
    HardMask,
    /// `s·d`.
    SignedDistance,
    /// The share of the pixel's area that is inside. It is exact in every pixel in which the outline does not cross.
    Coverage,
}

impl std::str::FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "mask" => Ok(Self::Mask),
            "boundary" => Ok(Self::Boundary),
            "hard_mask" => Ok(Self::HardMask),
            "signed_distance" => Ok(Self::SignedDistance),
            "coverage" => Ok(Self::Coverage),
            _ => Err(Error::Value(format!(
                r#"mode is {name:?}; use "mask", "boundary", "hard_mask", "signed_distance" or "coverage""#
            ))),
        }
    }
}

/// How to rasterize.
#[derive(Clone, Copy, Debug, Setters)]
#[non_exhaustive]
pub struct Options<'a> {
    /// What a pixel holds.
    pub mode: Mode,
    /// The squared width of a soft edge, in pixels: from 1e-12 to 1e12, and 1 by default.
    pub inv_smoothness: f64,
    /// Where in a pixel its centre is, 0.5 by default.
    pub pixel_center: f64,
    /// Which vertices make up each shape.
    pub layout: Layout<'a>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { mode: Mode::Mask, inv_smoothness: 1.0, pixel_center: 0.5, layout: Layout::Full }
    }
}

/// An image for each shape: `[B, height, width]`, or `[height, width]` for a lone polygon `[V, 2]`.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::raster::{Mode, Options};
///
/// let square = array![[0.5, 0.5], [1.5, 0.5], [1.5, 1.5], [0.5, 1.5]];
/// let image = polykern::rasterize(&square, 2, 2, &Options::default().mode(Mode::Coverage))?;
/// assert_eq!(image, array![[0.25, 0.25], [0.25, 0.25]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn rasterize<T: Real>(
    vertices: &ArrayRef<T, impl Dimension>,
    height: usize,
    width: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    compiled!(rasterize_core::<T: Real>(&dynamic(vertices), height, width, options))
}

fn rasterize_core<T: Real>(
    vertices: &ArrayViewD<T>,
    height: usize,
    width: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let (settings, outlines) = Settings::for_images(vertices.shape(), height, width, options)?;
    let images = cpu::render(Level::new(), &outlines.read(vertices)?, &settings)?;
    shaped(&outlines.shape(&[height, width]), images)
}

/// A loss's gradient for the vertices, given its gradient for the images of [`rasterize`]. Padding gets zeros.
///
/// ```
/// use polykern::ndarray::{Array2, array};
/// use polykern::raster::{Mode, Options};
///
/// // The sum of a coverage image is the area, which grows as the corners move out.
/// let triangle = array![[1.0, 1.0], [3.0, 1.0], [1.0, 3.0]];
/// let options = Options::default().mode(Mode::Coverage);
/// let gradient = polykern::rasterize_backward(&triangle, &Array2::ones((4, 4)), &options)?;
/// assert_eq!(gradient, array![[-1.0, -1.0], [1.0, 0.0], [0.0, 1.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn rasterize_backward<T: Real>(
    vertices: &ArrayRef<T, impl Dimension>,
    image_gradient: &ArrayRef<T, impl Dimension>,
    options: &Options,
) -> Result<ArrayD<T>> {
    compiled!(rasterize_backward_core::<T: Real>(&dynamic(vertices), &dynamic(image_gradient), options))
}

fn rasterize_backward_core<T: Real>(
    vertices: &ArrayViewD<T>,
    image_gradient: &ArrayViewD<T>,
    options: &Options,
) -> Result<ArrayD<T>> {
    let (settings, outlines) = Settings::like(vertices.shape(), "image_gradient", image_gradient.shape(), options)?;
    let upstream = flat(image_gradient)?;
    let gradient =
        cpu::differentiate(Level::new(), &outlines.read(vertices)?, &settings, &|_, pixels| upstream[pixels].into())?;
    shaped(vertices.shape(), gradient)
}

/// A pixel of a target mask for vertices of type `T`: `bool`, `u8` or `T` itself.
pub trait Target<T>: Element + Into<f64> + sealed::Sealed<T> {}

impl<T, U: Element + Into<f64> + sealed::Sealed<T>> Target<T> for U {}

mod sealed {
    pub trait Sealed<T> {}

    impl<T> Sealed<T> for bool {}
    impl<T> Sealed<T> for u8 {}
    impl Sealed<f32> for f32 {}
    impl Sealed<f64> for f64 {}
}

/// The Dice loss of each shape's [`Mode::Mask`] against its target, `[B, height, width]`, with no mask in memory.
///
/// ```
/// use polykern::ndarray::{Array2, array};
/// use polykern::raster::Options;
///
/// let square = array![[1.0_f32, 1.0], [3.0, 1.0], [3.0, 3.0], [1.0, 3.0]];
/// let target = Array2::from_shape_fn((4, 4), |(row, column)| row % 3 > 0 && column % 3 > 0);
/// let dice = polykern::polygon_dice(&square, &target, &Options::default().inv_smoothness(0.01))?;
/// assert_eq!(dice.loss[[]], 0.0);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn polygon_dice<T: Real, U: Target<T>, D: Dimension, E: Dimension>(
    vertices: &ArrayRef<T, D>,
    target: &ArrayRef<U, E>,
    options: &Options,
) -> Result<Dice<ArrayD<T>>> {
    let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &[], options)?;
    let target = flat(target)?;
    let widened = |_, pixels: Range<usize>| target[pixels].iter().map(|&pixel| T::of(pixel.into())).collect();
    let Dice { loss, denominator } = cpu::dice(Level::new(), &outlines.read(vertices)?, &settings, &widened)?;
    let shape = outlines.shape(&[]);
    Ok(Dice { loss: shaped(&shape, loss)?, denominator: shaped(&shape, denominator)? })
}

/// The gradient for the vertices of `Σ loss_gradient · loss`, where `dice` came from [`polygon_dice`].
///
/// ```
/// use polykern::ndarray::{Array2, arr0, array};
/// use polykern::raster::{Dice, Options};
///
/// let triangle = array![[1.0, 1.0], [3.0, 1.0], [1.0, 3.0]];
/// let (target, options) = (Array2::from_elem((8, 8), true), Options::default());
/// let dice = polykern::polygon_dice(&triangle, &target, &options)?;
/// let dice = Dice::new(dice.loss.view(), dice.denominator.view());
/// let gradient = polykern::polygon_dice_backward(&triangle, &target, &dice, &arr0(1.0), &options)?;
/// assert!(gradient[[1, 0]] < 0.0, "a larger triangle fits better");
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn polygon_dice_backward<T: Real, U: Target<T>, D: Dimension, E: Dimension, F: Dimension>(
    vertices: &ArrayRef<T, D>,
    target: &ArrayRef<U, E>,
    dice: &Dice<ndarray::ArrayBase<impl ndarray::Data<Elem = T>, ndarray::IxDyn>>,
    loss_gradient: &ArrayRef<T, F>,
    options: &Options,
) -> Result<ArrayD<T>> {
    let per_shape = [dice.loss.shape(), dice.denominator.shape(), loss_gradient.shape()];
    let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &per_shape, options)?;
    let (loss, denominator) = (flat(&dice.loss)?, flat(&dice.denominator)?);
    let (target, loss_gradient) = (flat(target)?, flat(loss_gradient)?);
    let upstream = |shape: usize, pixels: Range<usize>| {
        let scale = loss_gradient[shape] / denominator[shape];
        let (slope, offset) = (-(scale + scale), scale * (T::one() - loss[shape]));
        target[pixels].iter().map(|&pixel| slope * T::of(pixel.into()) + offset).collect()
    };
    shaped(vertices.shape(), cpu::differentiate(Level::new(), &outlines.read(vertices)?, &settings, &upstream)?)
}
