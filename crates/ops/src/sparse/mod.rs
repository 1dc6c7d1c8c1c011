//! Sparse convolution in one, two and three dimensions.
//!
//! A sparse tensor is a row of features for each active site. [`rulebook()`] links the sites of a
//! convolution's inputs and outputs once, and [`conv()`] and its gradients then run on those links.

mod conv;
pub mod cuda;
mod dense;
mod hard_voxels;
mod pool;
mod rulebook;
mod voxelize;

pub use conv::{conv, conv_input_gradient, conv_weight_gradient};
pub use dense::{from_dense, to_dense, to_dense_backward};
pub use pool::{average_pool, average_pool_backward, max_pool, max_pool_backward};
pub use rulebook::{Rulebook, RulebookOptions, rulebook};
pub use voxelize::{VoxelOptions, Voxels, voxelize};

// A framework keeps a rulebook's arrays itself, so that it can trace them. Its bindings use these.
#[doc(hidden)]
pub use self::{
    conv::{Links, conv_input_gradient_on, conv_on, conv_weight_gradient_on},
    dense::{to_dense_backward_on, to_dense_on},
    hard_voxels::{HardVoxelOptions, HardVoxels, hard_voxelize},
    pool::{Pooling, pool_backward_on, pool_on},
    rulebook::{Side, rulebook_geometry, tiles::tile_layout},
};
pub(crate) use crate::base::batch::matrix;
