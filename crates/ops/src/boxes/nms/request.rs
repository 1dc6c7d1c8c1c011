//! The options and the checked shapes of a call.

use derive_setters::Setters;

use crate::base::batch::Batch;
use crate::base::error::ensure;
use crate::boxes::Format;
use crate::boxes::inputs::box_batch;
use crate::{Ints, Result, Sizes};

/// The options of [`nms`](fn@crate::nms).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct NmsOptions<'a> {
    /// What the numbers of a box mean.
    pub format: Format,
    /// An image keeps at most this many boxes, of all classes together.
    pub max_kept: Option<usize>,
    /// The used rows of each image.
    #[setters(into)]
    pub lengths: Option<Ints<'a>>,
}

pub(super) struct Request<'a> {
    pub batch: Batch<'a>,
    /// The most boxes that an image can keep.
    pub limit: usize,
    /// The length of an image's padded result.
    pub width: usize,
}

impl<'a> Request<'a> {
    pub fn new(
        [boxes, scores]: [&[usize]; 2],
        classes: Option<&[usize]>,
        threshold: f64,
        options: &NmsOptions<'a>,
    ) -> Result<Self> {
        let batch = box_batch("boxes", options.format, boxes, options.lengths.map_or(Sizes::Full, Sizes::Lengths))?;
        let each_box = batch.shape(&[batch.max_rows]);
        for (name, shape) in [("scores", scores), ("classes", classes.unwrap_or(scores))] {
            ensure!(shape == each_box, "{name} has shape {shape:?}; give one for each box, {each_box:?}");
        }
        ensure!((0.0..=1.0).contains(&threshold), "threshold is {threshold}; give an IoU from 0 to 1");
        let wanted = options.max_kept.unwrap_or(batch.max_rows);
        let limit = wanted.min(batch.max_rows);
        Ok(Self { batch, limit, width: if batch.batched { wanted } else { limit } })
    }
}
