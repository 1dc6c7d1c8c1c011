//! The options and the checked shapes of a call.

use derive_setters::Setters;

use crate::base::batch::Batch;
use crate::base::error::ensure;
use crate::boxes::inputs::{box_batch, check_same_items};
use crate::boxes::{Format, Mode};
use crate::{Result, Sizes};

/// The options of [`box_iou`](crate::box_iou) and [`box_iou_backward`](crate::box_iou_backward).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct IouOptions {
    /// What the numbers of a box mean.
    pub format: Format,
    /// How the overlap is measured.
    pub mode: Mode,
    /// Whether each box of `a` meets only the box of `b` in the same row.
    pub aligned: bool,
}

pub(super) struct Request {
    pub a: Batch<'static>,
    pub b: Batch<'static>,
    pub result: Vec<usize>,
}

impl Request {
    pub fn new(a: &[usize], b: &[usize], options: &IouOptions) -> Result<Self> {
        let (a, b) = (box_batch("a", options.format, a, Sizes::Full)?, box_batch("b", options.format, b, Sizes::Full)?);
        check_same_items(&a, &b)?;
        ensure!(
            !options.aligned || a.max_rows == b.max_rows,
            "a has {} boxes and b has {}; with aligned, give as many of each",
            a.max_rows,
            b.max_rows
        );
        let result = if options.aligned { a.shape(&[a.max_rows]) } else { a.shape(&[a.max_rows, b.max_rows]) };
        Ok(Self { a, b, result })
    }

    pub fn check_gradient(&self, shape: &[usize]) -> Result<()> {
        ensure!(shape == self.result, "gradient has shape {shape:?}; give the result's shape, {:?}", self.result);
        Ok(())
    }
}
