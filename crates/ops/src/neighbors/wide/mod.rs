//! Nearest neighbours in many dimensions, with a matrix product as a filter.
//!
//! The product gives every distance quickly, but only within a known error. That rules out all but a few more than k
//! points for each query, and these candidates are ranked by the exact formula. A query that keeps too many, as among
//! masses of ties, is left to brute force. So results have the same bits as without the filter.

pub(super) mod cpu;
pub(super) mod cuda;
#[cfg(test)]
mod tests;

use super::request::{Metric, SearchSpec};

/// Whether a filter can serve this search. The error bounds count on the limit to the axes.
fn applies<T>(spec: &SearchSpec<T>, width: usize) -> bool {
    spec.ball.is_none() && spec.metric != Metric::Manhattan && width <= 32_768
}
