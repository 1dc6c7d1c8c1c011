//! The options and results of the neighbour searches.

use crate::Sizes;

/// The options of [`knn`](crate::knn).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KnnOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
    /// Whether to return squared distances. Off by default.
    pub squared: bool,
}

impl<'a> KnnOptions<'a> {
    /// Sets the size of each cloud of `points`.
    pub fn sizes(self, sizes: Sizes<'a>) -> Self {
        Self { sizes, ..self }
    }

    /// Sets the size of each cloud of `queries`.
    pub fn query_sizes(self, query_sizes: Sizes<'a>) -> Self {
        Self { query_sizes, ..self }
    }

    /// Sets whether to return squared distances.
    pub fn squared(self, squared: bool) -> Self {
        Self { squared, ..self }
    }
}

/// The options of [`ball_query`](crate::ball_query).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BallOptions<'a> {
    /// The size of each cloud of `points`.
    pub sizes: Sizes<'a>,
    /// The size of each cloud of `queries`.
    pub query_sizes: Sizes<'a>,
}

impl<'a> BallOptions<'a> {
    /// Sets the size of each cloud of `points`.
    pub fn sizes(self, sizes: Sizes<'a>) -> Self {
        Self { sizes, ..self }
    }

    /// Sets the size of each cloud of `queries`.
    pub fn query_sizes(self, query_sizes: Sizes<'a>) -> Self {
        Self { query_sizes, ..self }
    }
}

/// The options of [`chamfer`](crate::chamfer).
#[derive(Clone, Copy, Debug)]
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

impl<'a> ChamferOptions<'a> {
    /// Sets the size of each cloud of `x`.
    pub fn x_sizes(self, x_sizes: Sizes<'a>) -> Self {
        Self { x_sizes, ..self }
    }

    /// Sets the size of each cloud of `y`.
    pub fn y_sizes(self, y_sizes: Sizes<'a>) -> Self {
        Self { y_sizes, ..self }
    }

    /// Sets whether to average squared distances.
    pub fn squared(self, squared: bool) -> Self {
        Self { squared, ..self }
    }
}

/// The result of [`knn`](crate::knn), in host or device arrays. Both have `k` entries for each row of `queries`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Neighbors<Indices, Values> {
    /// The neighbours, nearest first, and then −1 for each one that is missing.
    pub indices: Indices,
    /// Their distances, which are infinite for the missing ones.
    pub distances: Values,
}

/// The result of [`chamfer`](crate::chamfer), in host or device arrays.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Chamfer<Indices, Values> {
    /// The distance of each pair of clouds: `[B]`, or a scalar without a batch.
    pub cost: Values,
    /// For each row of `x`, its nearest point of `y`, or −1.
    pub x_nearest: Indices,
    /// For each row of `y`, its nearest point of `x`, or −1.
    pub y_nearest: Indices,
}
