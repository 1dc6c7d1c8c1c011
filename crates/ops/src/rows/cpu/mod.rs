//! Gather and scatter on the CPU. Both wait on memory, so rows are fetched ahead of their use.

mod gather;
pub(crate) mod group;
mod indices;
mod interpolate;
pub(crate) mod lanes;
mod reduce;
mod scatter;
mod tasks;
#[cfg(test)]
mod tests;
pub(super) mod unsorted;

pub(super) use gather::{distribute_gradient, gather};
pub(crate) use indices::first_repeat;
pub(super) use indices::invert;
pub(super) use interpolate::Neighbors;
pub(super) use reduce::{Rows, Runs, reduce};
pub(super) use scatter::scatter_add;
pub(crate) use tasks::nanoseconds;
