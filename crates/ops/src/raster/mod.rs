//! Differentiable rasterization of polygons.
//!
//! Vertices are `(x, y)` in pixels. Pixel `(row, column)` has its centre at `(column + pixel_center, row +
//! pixel_center)`. A point is inside a shape by the even-odd rule, so rings may wind either way, nest and cross.

mod coco;
mod cpu;
pub(crate) mod cuda;
mod host;
mod layout;
#[doc(hidden)]
pub mod reference;
mod results;
mod scratch;
mod settings;
mod shape;
mod target;
#[cfg(test)]
mod tests;

use derive_setters::Setters;
use ndarray::{ArrayD, ArrayRef, Dimension};

pub use layout::Layout;
use layout::Outlines;
pub use results::Dice;
use settings::Settings;
pub use target::Target;
pub(crate) use target::Targets;

use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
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
    /// The share of the pixel's area that is inside. It is exact wherever rings cross, overlap or touch too.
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
    compiled!(host::rasterize::<T: Real>(&dynamic(vertices), height, width, options))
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
    compiled!(host::rasterize_backward::<T: Real>(&dynamic(vertices), &dynamic(image_gradient), options))
}

/// The Dice loss of each shape's [`Mode::Mask`] against its target, `[B, height, width]`, with no mask in memory.
///
/// In a `bool` or `u8` target, any byte but 0 counts as 1. A float target outside [0, 1] is an error, and a NaN in it
/// makes that shape's loss and gradient NaN.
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
    compiled!(host::polygon_dice::<T: Real>(&dynamic(vertices), &Targets::on_host(target), options))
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
    compiled!(host::polygon_dice_backward::<T: Real>(
        &dynamic(vertices),
        &Targets::on_host(target),
        &dice.map(|array| array.view()),
        &dynamic(loss_gradient),
        options
    ))
}

/// Each shape's mask, equal to that of pycocotools: `[B, height, width]`. A shape's rings are parts, never holes.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::raster::Layout;
///
/// let square = array![[1.0, 0.0], [3.0, 0.0], [3.0, 1.0], [1.0, 1.0]];
/// let mask = polykern::coco_masks(&square, 2, 3, Layout::Full)?;
/// assert_eq!(mask, array![[false, true, true], [false, false, false]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn coco_masks(
    vertices: &ArrayRef<f64, impl Dimension>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    host::coco_masks(&dynamic(vertices), height, width, layout)
}

/// As [`coco_masks`], with each shape's xyxy box, `[B, 4]`, stretched over the image. These are the targets of
/// Mask R-CNN, as detectron2's `PolygonMasks.crop_and_resize` makes them.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::raster::Layout;
///
/// let square = array![[[10.0, 10.0], [20.0, 10.0], [20.0, 20.0], [10.0, 20.0]]];
/// let boxes = array![[10.0_f32, 10.0, 30.0, 30.0]];
/// let masks = polykern::coco_masks_in_boxes(&square, &boxes, 2, 2, Layout::Full)?;
/// assert_eq!(masks, array![[[true, false], [false, false]]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn coco_masks_in_boxes<B: Real>(
    vertices: &ArrayRef<f64, impl Dimension>,
    boxes: &ArrayRef<B, impl Dimension>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    compiled!(host::coco_masks_in_boxes::<B: Real>(&dynamic(vertices), &dynamic(boxes), height, width, layout))
}
