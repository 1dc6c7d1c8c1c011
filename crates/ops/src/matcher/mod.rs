//! Matching a detector's proposals or anchors to ground truths.
//!
//! Every result is exact: the same bits on any CPU or GPU, and for any number of threads.

mod cpu;
pub(crate) mod cuda;
mod geometry;
mod inputs;
mod options;
#[doc(hidden)]
pub mod reference;
mod results;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
pub use inputs::Boxes;
use ndarray::{ArrayRef, ArrayView, ArrayViewD, Dimension};
pub use options::{AtssOptions, BACKGROUND, IGNORED, Label, Options, Rescue};
pub use results::{DeviceMatches, HostMatches, Matches};

use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Ints, Real, Result};

/// Matches proposals by a matrix of `quality`, `[G, P]` or `[B, G, P]`, of which image `b` uses the
/// first `lengths[b]` rows. This is Python's `match`.
///
/// Each proposal gets the ground truth of its highest quality, the lowest index on a tie, as far as
/// the thresholds allow. An image with no ground truth is all background. A NaN is an error.
///
/// ```
/// use polykern::matcher::{Options, Rescue};
/// use polykern::ndarray::array;
///
/// let quality = array![[0.9, 0.5, 0.1, 0.0], [0.0, 0.0, 0.1, 0.2]];
/// let result = polykern::match_quality(&quality, None, &Options::new(0.3, 0.7).rescuing(Rescue::Keep))?;
/// assert_eq!(result.matches, array![0, -2, -1, 1].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
#[doc(alias = "match")]
pub fn match_quality<T: Real>(
    quality: &ArrayRef<T, impl Dimension>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<HostMatches<T>> {
    compiled!(match_quality_core::<T: Real>(&dynamic(quality), lengths, options))
}

fn match_quality_core<T: Real>(
    quality: &ArrayViewD<T>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<HostMatches<T>> {
    cpu::match_quality(Level::new(), quality.view().into_dyn(), lengths, options)
}

/// As [`match_quality`] on the IoUs of `boxes` with `anchors`, `[P, 4]` or `[B, P, 4]`, but with no matrix.
///
/// An IoU has the bits of [`box_iou`](crate::box_iou), in any [format](Boxes::format).
///
/// ```
/// use polykern::matcher::{Boxes, Options};
/// use polykern::ndarray::array;
///
/// let images = [array![[0.0, 0.0, 10.0, 9.0]], array![[0.0, 0.0, 10.0, 5.0], [20.0, 0.0, 30.0, 10.0]]];
/// let anchors = array![[0.0, 0.0, 10.0, 10.0], [20.0, 0.0, 30.0, 10.0]];
/// let boxes = Boxes::list(images.iter().map(|boxes| boxes.view()));
/// let result = polykern::match_boxes(&boxes, &anchors, &Options::new(0.3, 0.7))?;
/// assert_eq!(result.matches, array![[0, -1], [-2, 1]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn match_boxes<T: Real>(
    boxes: &Boxes<ArrayView<T, impl Dimension>>,
    anchors: &ArrayRef<T, impl Dimension>,
    options: &Options,
) -> Result<HostMatches<T>> {
    compiled!(match_boxes_core::<T: Real>(&boxes.map(|array| dynamic(array)), &dynamic(anchors), options))
}

fn match_boxes_core<T: Real>(
    boxes: &Boxes<ArrayViewD<T>>,
    anchors: &ArrayViewD<T>,
    options: &Options,
) -> Result<HostMatches<T>> {
    cpu::match_boxes(Level::new(), boxes, anchors, options)
}

/// Adaptive training sample selection (ATSS), with no matrix.
///
/// A ground truth's candidates are the `topk` anchors of each level whose centres are nearest to its
/// own, the lowest index on a tie. Its positives are those whose IoU reaches the candidates' mean plus
/// their sample standard deviation, and whose centre is more than 0.01 inside it. An anchor that is
/// positive for several goes to the highest IoU, the lowest index on a tie. The rest is background.
///
/// ```
/// use polykern::matcher::{AtssOptions, Boxes};
/// use polykern::ndarray::array;
///
/// let boxes = array![[9.0, 0.0, 20.0, 10.0]];
/// let anchors = array![[0.0, 0.0, 10.0, 10.0], [10.0, 0.0, 20.0, 10.0], [0.0, 0.0, 40.0, 40.0]];
/// let result = polykern::match_atss(&Boxes::new(boxes.view()), &anchors, &AtssOptions::new([2, 1]))?;
/// assert_eq!(result.matches, array![-1, 0, -1].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn match_atss<T: Real>(
    boxes: &Boxes<ArrayView<T, impl Dimension>>,
    anchors: &ArrayRef<T, impl Dimension>,
    options: &AtssOptions,
) -> Result<HostMatches<T>> {
    compiled!(match_atss_core::<T: Real>(&boxes.map(|array| dynamic(array)), &dynamic(anchors), options))
}

fn match_atss_core<T: Real>(
    boxes: &Boxes<ArrayViewD<T>>,
    anchors: &ArrayViewD<T>,
    options: &AtssOptions,
) -> Result<HostMatches<T>> {
    cpu::match_atss(Level::new(), boxes, anchors, options)
}
