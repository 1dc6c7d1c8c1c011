//! Fast, exact kernels for 3D and detection models, on CPU and GPU.
//!
//! Each operation is a function here, on [`ndarray`] arrays of any layout, and a function of the same
//! name in [`cuda`], on device arrays. A module named after the family holds its options and results.

#[cfg(test)]
mod bad_input;
mod batch;
pub mod cpu;
pub mod cuda;
mod error;
mod results;
mod scalar;
mod sort;
mod spatial;
#[cfg(test)]
mod testing;

pub mod emd;
pub mod fps;
pub mod matcher;
pub mod neighbors;
pub mod raster;
pub mod rows;
pub mod sparse;

pub use batch::{Ints, Sizes};
pub use error::{Error, Result};
pub use scalar::{Feature, Index, Real};
pub use {half, ndarray};

pub use emd::{emd, emd_matrix};
pub use fps::fps;
pub use matcher::{match_atss, match_boxes, match_quality};
pub use neighbors::{ball_query, chamfer, knn};
pub use raster::{coco_masks, coco_masks_in_boxes, polygon_dice, polygon_dice_backward, rasterize, rasterize_backward};
pub use rows::{
    gather, invert_indices, scatter_add, scatter_add_into, scatter_add_inverted, scatter_reduce,
    scatter_reduce_backward,
};
