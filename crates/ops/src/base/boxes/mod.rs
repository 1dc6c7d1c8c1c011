//! Boxes of every format: their checks, and the overlap of a pair. `boxes.cuh` is the same for kernels.

mod format;
#[cfg(test)]
pub mod random;
mod region;
pub mod rotated;
pub mod upright;

pub use format::{Format, Mode};
pub(crate) use region::{BOUND_SLACK, Outlines, Region, Regions};
