//! The checks that CPU and GPU calls share, and the checked form of their arguments.

use super::{ChamferOptions, Norm};
use crate::base::batch::{Batch, Names};
use crate::base::error::ensure;
use crate::{Real, Result, Sizes};

/// The distance that a call reports. Neighbours are ranked by a sum over the axes, from which it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metric {
    Manhattan,
    Euclidean,
    Squared,
}

impl Metric {
    pub fn new(norm: Norm, squared: bool) -> Self {
        match norm {
            Norm::L1 => Self::Manhattan,
            Norm::L2 if squared => Self::Squared,
            Norm::L2 => Self::Euclidean,
        }
    }

    #[inline(always)]
    pub fn distance<T: Real>(self, sum: T) -> T {
        if self == Self::Euclidean { sum.sqrt() } else { sum }
    }
}

/// What each query is to find.
#[derive(Clone, Copy, Debug)]
pub(super) struct SearchSpec<T> {
    pub k: usize,
    /// The squared radius of a ball query.
    pub ball: Option<T>,
    pub metric: Metric,
}

impl<T: Real> SearchSpec<T> {
    pub fn nearest(k: usize, metric: Metric) -> Result<Self> {
        ensure!(k <= i32::MAX as usize, "k is {k}; it must be from 0 to {}", i32::MAX);
        Ok(Self { k, ball: None, metric })
    }

    pub fn ball(k: usize, radius: f64) -> Result<Self> {
        ensure!(radius >= 0.0, "radius is {radius}; it must be zero or more");
        // However small a ball is, it holds its centre.
        let least = if radius > 0.0 { T::min_positive_value() * T::epsilon() } else { T::zero() };
        Ok(Self { ball: Some((T::of(radius) * T::of(radius)).max(least)), ..Self::nearest(k, Metric::Squared)? })
    }

    /// A ball that keeps all its points, or at most so many.
    pub fn whole_ball(most: Option<usize>, radius: f64) -> Result<Self> {
        Self::ball(most.unwrap_or(usize::MAX).min(i32::MAX as usize), radius)
    }
}

/// The pairs of points whose distances have a gradient, in host or device arrays.
#[derive(Clone, Copy)]
pub(super) enum Links<Indices, Values> {
    /// `k` for each query, each with a weight.
    Knn { k: usize, indices: Indices, weights: Values },
    /// One for each row of either side, which share their item's weight.
    Chamfer { nearest: [Indices; 2], weights: Values },
}

/// Two batches whose items pair up. For the Chamfer distance, `x` is the points and `y` the queries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair<'a> {
    pub points: Batch<'a>,
    pub queries: Batch<'a>,
}

impl<'a> Pair<'a> {
    pub fn of_search(points: &[usize], queries: &[usize], sizes: Sizes<'a>, query_sizes: Sizes<'a>) -> Result<Self> {
        let names = Names { array: "queries", lengths: "query_lengths", offsets: "query_offsets" };
        Self::new(Batch::new(Names::plain("points"), points, sizes)?, Batch::new(names, queries, query_sizes)?)
    }

    pub fn of_chamfer(x: &[usize], y: &[usize], options: &ChamferOptions<'a>) -> Result<Self> {
        Self::new(
            Batch::new(Names { array: "x", lengths: "x_lengths", offsets: "x_offsets" }, x, options.x_sizes)?,
            Batch::new(Names { array: "y", lengths: "y_lengths", offsets: "y_offsets" }, y, options.y_sizes)?,
        )
    }

    pub fn new(points: Batch<'a>, queries: Batch<'a>) -> Result<Self> {
        let (a, b) = (points.names, queries.names);
        ensure!(
            points.is_packed() == queries.is_packed(),
            "only one of {} and {} is given; packed clouds need both",
            a.offsets,
            b.offsets
        );
        let (a, b) = (a.array, b.array);
        let shapes = || {
            let [first, second] = [points, queries].map(|batch| batch.shape(&[batch.max_rows, batch.width]));
            format!("{a} has shape {first:?} and {b} has shape {second:?}")
        };
        ensure!(points.batched == queries.batched, "{}; give both a batch axis, or neither", shapes());
        ensure!(points.width == queries.width && points.width > 0, "{}; give both the same D, at least 1", shapes());
        ensure!(
            points.items == queries.items,
            "{a} holds {} clouds and {b} holds {}; give the same number",
            points.items,
            queries.items
        );
        Ok(Self { points, queries })
    }

    pub fn swapped(&self) -> Self {
        Self { points: self.queries, queries: self.points }
    }

    /// Passes on both sides' values for a CPU call, whose sizes must be on the host.
    pub fn on_host<'v, T>(&self, points: &'v [T], queries: &'v [T]) -> Result<[&'v [T]; 2]> {
        for batch in [self.points, self.queries] {
            Batch::on_host(batch.names, &batch.shape(&[batch.max_rows, batch.width]), batch.sizes)?;
        }
        Ok([points, queries])
    }

    /// As `on_host`, and the used rows must be finite.
    pub fn finite<'v, T: Real>(&self, points: &'v [T], queries: &'v [T]) -> Result<[&'v [T]; 2]> {
        for (batch, values) in [(self.points, points), (self.queries, queries)] {
            Batch::finite(batch.names, &batch.shape(&[batch.max_rows, batch.width]), batch.sizes, values)?;
        }
        Ok([points, queries])
    }

    /// The shape of a result with `tail` for each query.
    pub fn result_shape(&self, tail: &[usize]) -> Vec<usize> {
        let mut shape = self.queries.shape(&[self.queries.max_rows]);
        shape.extend(tail);
        shape
    }

    pub fn cost_shape(&self) -> Vec<usize> {
        if self.points.is_packed() { vec![self.points.items] } else { self.points.shape(&[]) }
    }

    /// Returns k.
    pub fn check_knn_gradient(&self, indices: &[usize], gradient: &[usize]) -> Result<usize> {
        let k = indices.last().copied().unwrap_or(0);
        check_shape("indices", indices, &self.result_shape(&[k]))?;
        check_shape("the gradient", gradient, indices)?;
        Ok(k)
    }

    pub fn check_chamfer_gradient(&self, nearest: [&[usize]; 2], gradient: &[usize]) -> Result<()> {
        check_shape("x_nearest", nearest[0], &self.swapped().result_shape(&[]))?;
        check_shape("y_nearest", nearest[1], &self.result_shape(&[]))?;
        check_shape("the gradient", gradient, &self.cost_shape())
    }
}

fn check_shape(name: &str, given: &[usize], expected: &[usize]) -> Result<()> {
    ensure!(given == expected, "{name} has shape {given:?}; give {expected:?}, as the forward call returned");
    Ok(())
}
