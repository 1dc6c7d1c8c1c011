//! The options of the neighbour searches.

use derive_setters::Setters;

use crate::Sizes;

/// How the differences along the axes add up to a distance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Norm {
    /// The sum of their absolute values, or Manhattan distance.
    L1,
    /// The Euclidean distance.
    #[default]
    L2,
}

/// The options of [`knn`](crate::knn).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct KnnOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
    /// Whether to return squared distances. Off by default, and ignored with [`Norm::L1`].
    pub squared: bool,
    /// The kind of distance. Euclidean by default.
    pub norm: Norm,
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

/// The options of [`radius_search`](crate::radius_search).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct RadiusOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
    /// A query keeps at most this many neighbours: those of the lowest indices. By default it keeps all.
    #[setters(strip_option)]
    pub max_neighbors: Option<usize>,
}

/// The options of [`chamfer`](crate::chamfer).
#[derive(Clone, Copy, Debug, Setters)]
#[non_exhaustive]
pub struct ChamferOptions<'a> {
    /// The size of each cloud of `x`.
    pub x_sizes: Sizes<'a>,
    /// The size of each cloud of `y`.
    pub y_sizes: Sizes<'a>,
    /// Whether to average squared distances. On by default, and ignored with [`Norm::L1`].
    pub squared: bool,
    /// The kind of distance. Euclidean by default.
    pub norm: Norm,
}

impl Default for ChamferOptions<'_> {
    fn default() -> Self {
        Self { x_sizes: Sizes::Full, y_sizes: Sizes::Full, squared: true, norm: Norm::L2 }
    }
}
