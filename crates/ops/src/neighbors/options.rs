//! The options of the neighbour searches.

use derive_setters::Setters;

use crate::Sizes;

/// The options of [`knn`](crate::knn).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct KnnOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
    /// Whether to return squared distances. Off by default.
    pub squared: bool,
}

/// The options of [`ball_query`](crate::ball_query).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct BallOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
}

/// The options of [`chamfer`](crate::chamfer).
#[derive(Clone, Copy, Debug, Setters)]
#[non_exhaustive]
pub struct ChamferOptions<'a> {
    /// The size of each cloud of `x`.
    pub x_sizes: Sizes<'a>,
    /// The size of each cloud of `y`.
    pub y_sizes: Sizes<'a>,
    /// Whether to average squared distances. On by default.
    pub squared: bool,
}

impl Default for ChamferOptions<'_> {
    fn default() -> Self {
        Self { x_sizes: Sizes::Full, y_sizes: Sizes::Full, squared: true }
    }
}
