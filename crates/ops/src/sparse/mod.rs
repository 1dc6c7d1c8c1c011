//! Sparse convolution in one, two and three dimensions.
//!
//! A sparse tensor is a row of features for each active site. [`rulebook`] links the sites of a
//! convolution's inputs and outputs once, and [`conv`] and its gradients then run on those links.

mod conv;
mod rulebook;

pub use conv::{conv, conv_input_gradient, conv_weight_gradient};
pub use rulebook::{Rulebook, RulebookOptions, rulebook};

/// The same operations on a GPU.
pub mod cuda {
    pub use super::conv::cuda::{ConvOptions, conv, conv_input_gradient, conv_weight_gradient};
    pub use super::rulebook::cuda::{Rulebook, rulebook};
}

/// Convolution on a rulebook whose arrays belong to a framework, for the Python package.
#[doc(hidden)]
pub mod borrowed {
    pub use super::conv::Links;
    pub use super::rulebook::Side;
}
