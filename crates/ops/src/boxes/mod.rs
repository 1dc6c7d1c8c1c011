//! Boxes of any [`Format`]: their overlaps, non-maximum suppression, and the points that they hold.
//!
//! Rotated boxes are measured in float64 whatever their type, and overlaps have the same bits on any CPU or GPU.

mod hulls;
mod inputs;
pub(crate) mod iou;
pub(crate) mod nms;
pub(crate) mod points;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub use iou::{IouOptions, box_iou, box_iou_backward};
pub use nms::{NmsOptions, nms};
pub use points::points_in_boxes;

pub use crate::base::boxes::{Format, Mode};
