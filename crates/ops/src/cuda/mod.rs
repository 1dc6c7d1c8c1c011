//! The operations on a GPU. Each is queued on a [`Stream`], and its results stay on the device.
//!
//! ```no_run
//! use polykern::cuda::{self, Stream};
//! use polykern::ndarray::array;
//!
//! let stream = Stream::new(0)?;
//! let features = stream.upload(&array![[1.0_f32, 2.0], [3.0, 4.0]])?;
//! let indices = stream.upload(&array![1, -1])?;
//! let rows = cuda::gather(&stream, features.view(), indices.view())?;
//! assert_eq!(rows.to_host()?, array![[3.0, 4.0], [0.0, 0.0]].into_dyn());
//! # Ok::<(), polykern::Error>(())
//! ```
//!
//! Reading values back would stall the GPU, so bad values are not errors here: an item with a NaN or
//! a bad length gets NaN values and −1 indices. An index out of range is skipped, and a later call
//! returns [`Error::Index`](crate::Error::Index) for it. With `POLYKERN_CHECK=1` in the environment,
//! each call waits and returns the errors of the CPU.

mod checks;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use checks::{begin, check_finite, checking};
pub use polykern_gpu::{Device, DeviceArray, Stream, View, ViewMut};
pub(crate) use tables::{BatchArgument, DeviceBatch, DeviceInts, IntsArgument};

pub use crate::emd::cuda::{emd, emd_backward, emd_matrix};
pub use crate::fps::cuda::fps;
pub use crate::matcher::cuda::{match_atss, match_boxes, match_quality};
pub use crate::neighbors::cuda::{ball_query, chamfer, chamfer_backward, knn, knn_backward};
pub use crate::raster::cuda::{
    coco_masks, coco_masks_in_boxes, polygon_dice, polygon_dice_backward, rasterize, rasterize_backward,
};
pub use crate::rows::cuda::{
    gather, invert_indices, scatter_add, scatter_add_into, scatter_add_inverted, scatter_reduce,
    scatter_reduce_backward, scatter_reduce_indices,
};

/// A kernel file beside the caller, with `common.cuh`, `batch.cuh` and the further headers named.
macro_rules! source {
    ($main:literal $(, $header:literal)* $(,)?) => {
        polykern_gpu::Source {
            main: polykern_gpu::File { path: $main, text: include_str!($main) },
            headers: &[
                $crate::cuda::PTX,
                $crate::cuda::COMMON,
                $crate::cuda::BATCH,
                $(polykern_gpu::File { path: $header, text: include_str!($header) }),*
            ],
        }
    };
}
pub(crate) use source;

use polykern_gpu::File;
pub(crate) const PTX: File = File { path: "ptx.cuh", text: include_str!("ptx.cuh") };
pub(crate) const COMMON: File = File { path: "common.cuh", text: include_str!("common.cuh") };
pub(crate) const BATCH: File = File { path: "batch.cuh", text: include_str!("batch.cuh") };
