//! Fast, exact kernels for 3D and detection models, on CPU and GPU.
//!
//! Each operation comes in three forms, under one name:
//!
//! - a method of [`Device`], which takes [`ndarray`] arrays and runs on the CPU or on a GPU;
//! - a function here or in [`sparse`], which takes the same arrays and runs on the CPU;
//! - a function in [`cuda`] or [`sparse::cuda`], whose inputs and results stay on the GPU.
//!
//! A module named after the family holds its options and results.

mod base;
pub mod cuda;
mod device;
#[cfg(test)]
mod tests;

pub mod assignment;
pub mod boxes;
pub mod emd;
pub mod fps;
pub mod matcher;
pub mod neighbors;
pub mod raster;
pub mod rows;
pub mod sparse;
pub mod transport;

pub use base::batch::{Ints, Sizes};
pub use base::cpu;
pub use base::error::{Error, Result};
pub use base::scalar::{Feature, Index, Real};
#[doc(hidden)]
pub use device::backend;
pub use device::{Device, DeviceName};
pub use {half, ndarray};

pub use assignment::assign;
pub use boxes::{box_iou, box_iou_backward, nms, points_in_boxes};
pub use emd::{emd, emd_backward, emd_matrix};
pub use fps::fps;
pub use matcher::{match_atss, match_boxes, match_quality};
#[doc(hidden)]
pub use neighbors::graphs;
pub use neighbors::{ball_query, chamfer, chamfer_backward, compare, knn, knn_backward, radius_search};
pub use raster::{coco_masks, coco_masks_in_boxes, polygon_dice, polygon_dice_backward, rasterize, rasterize_backward};
#[doc(hidden)]
pub use rows::planes;
pub use rows::{
    gather, interpolate, interpolate_feature_gradient, interpolate_weight_gradient, invert_indices, scatter_add,
    scatter_add_into, scatter_add_inverted, scatter_reduce, scatter_reduce_backward, scatter_reduce_indices,
    segment_reduce, segment_reduce_backward,
};
pub use transport::{transport, transport_backward};
