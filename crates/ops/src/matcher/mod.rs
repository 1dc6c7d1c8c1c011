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
#[cfg(test)]
mod tests;

use fearless_simd::Level;
pub use inputs::Boxes;
use inputs::{afford_boxes, afford_matrix, result_bytes};
use ndarray::{ArrayD, ArrayRef, ArrayView, Dimension};
pub use options::{AtssOptions, BACKGROUND, IGNORED, Label, Options, Rescue};

use crate::cuda::DeviceArray;
use crate::{Ints, Real, Result};

/// What became of each proposal, in arrays of shape `[B, P]`, or `[P]` if no input has a batch axis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Matches<Indices, Qualities> {
    /// The proposal's ground truth, [`BACKGROUND`] or [`IGNORED`].
    pub matches: Indices,
    /// If asked for: its quality with that ground truth. An unmatched proposal has its highest
    /// quality here, or 0 under ATSS or with no ground truth.
    pub quality: Option<Qualities>,
    /// If asked for: the ground truth of its highest quality, whatever its match; −1 if there is none.
    pub best: Option<Indices>,
}

/// [`Matches`] in host memory.
pub type HostMatches<T> = Matches<ArrayD<i64>, ArrayD<T>>;
/// [`Matches`] on a GPU.
pub type DeviceMatches<T> = Matches<DeviceArray<i64>, DeviceArray<T>>;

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
pub fn match_quality<T: Real, D: Dimension>(
    quality: &ArrayRef<T, D>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<HostMatches<T>> {
    afford_matrix(quality, lengths, options)?;
    cpu::match_quality(Level::new(), quality.view().into_dyn(), lengths, options)
}

/// As [`match_quality`] on the IoUs of `boxes` with `anchors`, `[P, 4]` or `[B, P, 4]`, but with no matrix.
///
/// An IoU has the bits of torchvision's `box_iou`, except that 0/0 is 0.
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
pub fn match_boxes<T: Real, D: Dimension, E: Dimension>(
    boxes: &Boxes<ArrayView<T, D>>,
    anchors: &ArrayRef<T, E>,
    options: &Options,
) -> Result<HostMatches<T>> {
    let each = result_bytes::<T>(options.return_quality, options.return_best);
    afford_boxes(boxes, anchors, each, options.rescue.is_some())?;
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
pub fn match_atss<T: Real, D: Dimension, E: Dimension>(
    boxes: &Boxes<ArrayView<T, D>>,
    anchors: &ArrayRef<T, E>,
    options: &AtssOptions,
) -> Result<HostMatches<T>> {
    afford_boxes(boxes, anchors, result_bytes::<T>(options.return_quality, false), true)?;
    cpu::match_atss(Level::new(), boxes, anchors, options)
}
