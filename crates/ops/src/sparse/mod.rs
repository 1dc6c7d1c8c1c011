//! Sparse convolution in one, two and three dimensions.
//!
//! A sparse tensor is a row of features for each active site. [`rulebook()`] links the sites of a
//! convolution's inputs and outputs once, and [`conv()`] and its gradients then run on those links.

mod conv;
mod dense;
mod pool;
mod rulebook;
mod voxelize;

pub use conv::{conv, conv_input_gradient, conv_weight_gradient};
pub use dense::{from_dense, to_dense, to_dense_backward};
pub use pool::{max_pool, max_pool_backward};
pub use rulebook::{Rulebook, RulebookOptions, rulebook};
pub use voxelize::{VoxelOptions, Voxels, voxelize};

/// The same operations on a GPU.
pub mod cuda {
    pub use super::conv::cuda::{ConvOptions, conv, conv_input_gradient, conv_weight_gradient};
    pub use super::dense::cuda::{from_dense, to_dense, to_dense_backward};
    pub use super::pool::cuda::{max_pool, max_pool_backward};
    pub use super::rulebook::cuda::{Rulebook, rulebook};
    pub use super::voxelize::cuda::{Voxels, voxelize};
}

/// Convolution on a rulebook whose arrays belong to a framework, for the Python package.
#[doc(hidden)]
pub mod borrowed {
    pub use super::conv::Links;
    pub use super::pool::cuda::{max_pool_backward_on as cuda_max_pool_backward_on, max_pool_on as cuda_max_pool_on};
    pub use super::pool::{max_pool_backward_on, max_pool_on};
    pub use super::rulebook::Side;
}
