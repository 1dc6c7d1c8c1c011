//! Exact neighbour search: [`knn`], [`ball_query`] and the [`chamfer`] distance.
//!
//! Clouds are `[N, D]`, `[B, N, D]` or packed, as their [`Sizes`] say, and the two sides of a call pair
//! up item by item. An index counts from its cloud's first row, or from the array's if that is packed.
//! A squared distance is the sum of (a − b)² over the axes in order, with no fused multiply-add. Ties
//! go to the lowest index, so every CPU and GPU gives the same bits.

mod cpu;
pub(crate) mod cuda;
mod options;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, Dimension};

pub use self::options::{BallOptions, Chamfer, ChamferOptions, KnnOptions, Neighbors};
use crate::batch::{Batch, Names, TASK_BYTES, copied, flat};
use crate::cpu::{afford, shaped};
use crate::error::ensure;
use crate::{Real, Result, Sizes};

/// The `k` nearest of `points` to each of `queries`.
///
/// ```
/// use polykern::ndarray::array;
///
/// let points = array![[0.0_f32, 0.0], [3.0, 4.0], [1.0, 0.0]];
/// let found = polykern::knn(&points, &array![[0.0, 0.0]], 4, &Default::default())?;
/// assert_eq!(found.indices, array![[0, 2, 1, -1]].into_dyn());
/// assert_eq!(found.distances, array![[0.0, 1.0, 5.0, f32::INFINITY]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn knn<T: Real, D: Dimension>(
    points: &ArrayRef<T, D>,
    queries: &ArrayRef<T, D>,
    k: usize,
    options: &KnnOptions,
) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let wanted = Wanted::nearest(k, options.squared)?;
    pair.afford([points, queries], [0, k.saturating_mul(size_of::<i64>() + size_of::<T>())])?;
    let (indices, distances) = cpu::search(Level::new(), &pair, pair.finite(&flat(points)?, &flat(queries)?)?, wanted)?;
    let shape = pair.result_shape(&[k]);
    Ok(Neighbors { indices: shaped(&shape, indices)?, distances: shaped(&shape, distances)? })
}

/// For each of `queries`, the `k` lowest indices of the `points` nearer than `radius`, and then −1s.
///
/// The test is `squared distance < radius * radius`, in the coordinates' type.
///
/// ```
/// use polykern::ndarray::array;
///
/// let points = array![[0.9_f32], [1.0], [-0.5]];
/// let found = polykern::ball_query(&points, &array![[0.0]], 1.0, 3, &Default::default())?;
/// assert_eq!(found, array![[0, 2, -1]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn ball_query<T: Real, D: Dimension>(
    points: &ArrayRef<T, D>,
    queries: &ArrayRef<T, D>,
    radius: f64,
    k: usize,
    options: &BallOptions,
) -> Result<ArrayD<i64>> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let wanted = Wanted::ball(k, radius)?;
    pair.afford([points, queries], [0, k.saturating_mul(size_of::<i64>())])?;
    let (indices, _) = cpu::search(Level::new(), &pair, pair.finite(&flat(points)?, &flat(queries)?)?, wanted)?;
    shaped(&pair.result_shape(&[k]), indices)
}

/// The mean distance from each point of `x` to its nearest of `y`, plus the same from `y` to `x`.
/// A pair with an empty cloud has no distances, and costs zero.
///
/// ```
/// use polykern::ndarray::array;
///
/// let result = polykern::chamfer(&array![[0.0_f32], [3.0]], &array![[1.0]], &Default::default())?;
/// assert_eq!(result.cost.sum(), (1.0 + 4.0) / 2.0 + 1.0);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn chamfer<T: Real, D: Dimension>(
    x: &ArrayRef<T, D>,
    y: &ArrayRef<T, D>,
    options: &ChamferOptions,
) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    pair.afford([x, y], [size_of::<i64>() + size_of::<T>(); 2])?;
    let (x, y) = (flat(x)?, flat(y)?);
    let found = cpu::chamfer(Level::new(), &pair, pair.finite(&x, &y)?, options.squared)?;
    Ok(Chamfer {
        cost: shaped(&pair.cost_shape(), found.cost)?,
        x_nearest: shaped(&pair.swapped().result_shape(&[]), found.x_nearest)?,
        y_nearest: shaped(&pair.result_shape(&[]), found.y_nearest)?,
    })
}

/// The gradients for `points` and `queries`, given [`knn`]'s indices and the gradient of its distances.
/// Missing neighbours and coinciding points add nothing.
///
/// ```
/// use polykern::ndarray::array;
///
/// let (points, queries, options) = (array![[3.0_f64, 4.0]], array![[0.0, 0.0]], Default::default());
/// let found = polykern::knn(&points, &queries, 1, &options)?;
/// let ones = array![[1.0]].into_dyn();
/// let (for_points, _) = polykern::neighbors::knn_backward(&points, &queries, &found.indices, &ones, &options)?;
/// assert!((for_points[[0, 1]] - 0.8).abs() < 1e-12);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn knn_backward<T: Real, D: Dimension, E: Dimension>(
    points: &ArrayRef<T, D>,
    queries: &ArrayRef<T, D>,
    indices: &ArrayRef<i64, E>,
    gradient: &ArrayRef<T, E>,
    options: &KnnOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    let pair = Pair::of_search(points.shape(), queries.shape(), options.sizes, options.query_sizes)?;
    let k = pair.check_knn_gradient(indices.shape(), gradient.shape())?;
    pair.afford([points, queries], [pair.points.width.saturating_mul(size_of::<T>()); 2])?;
    let links = Links::Knn { k, indices: &*flat(indices)?, weights: &*flat(gradient)? };
    let [a, b] = cpu::gradients(&pair, pair.on_host(&flat(points)?, &flat(queries)?)?, links, options.squared)?;
    Ok((shaped(points.shape(), a)?, shaped(queries.shape(), b)?))
}

/// The gradients for `x` and `y`, given [`chamfer`]'s `[x_nearest, y_nearest]` and the gradient of its cost.
///
/// ```
/// use polykern::ndarray::{arr0, array};
///
/// let (x, y, options) = (array![[0.0_f32]], array![[1.0]], Default::default());
/// let result = polykern::chamfer(&x, &y, &options)?;
/// let nearest = [&*result.x_nearest, &*result.y_nearest];
/// let (for_x, _) = polykern::neighbors::chamfer_backward(&x, &y, nearest, &arr0(1.0), &options)?;
/// assert_eq!(for_x.sum(), -4.0);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn chamfer_backward<T: Real, D: Dimension, E: Dimension, F: Dimension>(
    x: &ArrayRef<T, D>,
    y: &ArrayRef<T, D>,
    nearest: [&ArrayRef<i64, E>; 2],
    gradient: &ArrayRef<T, F>,
    options: &ChamferOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    let pair = Pair::of_chamfer(x.shape(), y.shape(), options)?;
    pair.check_chamfer_gradient(nearest.map(|nearest| nearest.shape()), gradient.shape())?;
    pair.afford([x, y], [pair.points.width.saturating_mul(size_of::<T>()); 2])?;
    let links = Links::Chamfer { nearest: [&*flat(nearest[0])?, &*flat(nearest[1])?], weights: &*flat(gradient)? };
    let [a, b] = cpu::gradients(&pair, pair.on_host(&flat(x)?, &flat(y)?)?, links, options.squared)?;
    Ok((shaped(x.shape(), a)?, shaped(y.shape(), b)?))
}

/// What each query is to find.
#[derive(Clone, Copy, Debug)]
struct Wanted<T> {
    k: usize,
    /// The squared radius of a ball query.
    ball: Option<T>,
    squared: bool,
}

impl<T: Real> Wanted<T> {
    fn nearest(k: usize, squared: bool) -> Result<Self> {
        ensure!(k <= i32::MAX as usize, "k is {k}; it must be from 0 to {}", i32::MAX);
        Ok(Self { k, ball: None, squared })
    }

    fn ball(k: usize, radius: f64) -> Result<Self> {
        ensure!(radius >= 0.0, "radius is {radius}; it must be zero or more");
        // However small a ball is, it holds its centre.
        let least = if radius > 0.0 { T::min_positive_value() * T::epsilon() } else { T::zero() };
        Ok(Self { ball: Some((T::of(radius) * T::of(radius)).max(least)), ..Self::nearest(k, true)? })
    }
}

/// The pairs of points whose distances have a gradient, in host or device arrays.
#[derive(Clone, Copy)]
enum Links<Indices, Values> {
    /// `k` for each query, each with a weight.
    Knn { k: usize, indices: Indices, weights: Values },
    /// One for each row of either side, which share their item's weight.
    Chamfer { nearest: [Indices; 2], weights: Values },
}

/// Two batches whose items pair up. For the Chamfer distance, `x` is the points and `y` the queries.
#[derive(Clone, Copy, Debug)]
struct Pair<'a> {
    points: Batch<'a>,
    queries: Batch<'a>,
}

impl<'a> Pair<'a> {
    fn of_search(points: &[usize], queries: &[usize], sizes: Sizes<'a>, query_sizes: Sizes<'a>) -> Result<Self> {
        let names = Names { array: "queries", lengths: "query_lengths", offsets: "query_offsets" };
        Self::new(Batch::new(Names::plain("points"), points, sizes)?, Batch::new(names, queries, query_sizes)?)
    }

    fn of_chamfer(x: &[usize], y: &[usize], options: &ChamferOptions<'a>) -> Result<Self> {
        Self::new(
            Batch::new(Names { array: "x", lengths: "x_lengths", offsets: "x_offsets" }, x, options.x_sizes)?,
            Batch::new(Names { array: "y", lengths: "y_lengths", offsets: "y_offsets" }, y, options.y_sizes)?,
        )
    }

    fn new(points: Batch<'a>, queries: Batch<'a>) -> Result<Self> {
        let (a, b) = (points.names, queries.names);
        ensure!(
            points.is_packed() == queries.is_packed(),
            "only one of {} and {} is given; packed clouds need both",
            a.offsets,
            b.offsets
        );
        let (a, b) = (a.array, b.array);
        let shapes = || {
            let [first, second] = [points, queries].map(|batch| batch.shape(&[batch.room, batch.width]));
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

    fn swapped(&self) -> Self {
        Self { points: self.queries, queries: self.points }
    }

    /// Refuses a CPU call that does not fit in memory, given the bytes of its results for a row of either side.
    fn afford<T, D: Dimension>(&self, arrays: [&ArrayRef<T, D>; 2], results: [usize; 2]) -> Result<()> {
        let Self { points, queries } = self;
        let [first, second] = arrays.map(|array| array.shape());
        afford(
            format_args!("the results for {} {first:?} and {} {second:?}", points.names.array, queries.names.array),
            &[
                &[copied(arrays[0])],
                &[copied(arrays[1])],
                &[points.rows(), results[0]],
                &[queries.rows(), results[1]],
                // An index holds a copy of its cloud, and a query its candidates.
                &[points.rows_in_work(), points.width, size_of::<T>()],
                &[results[1].min(points.longest() * size_of::<(T, i64)>())],
                &[points.items, TASK_BYTES],
            ],
        )
    }

    /// Passes on both sides' values for a CPU call, whose sizes must be on the host.
    fn on_host<'v, T>(&self, points: &'v [T], queries: &'v [T]) -> Result<[&'v [T]; 2]> {
        for batch in [self.points, self.queries] {
            Batch::on_host(batch.names, &batch.shape(&[batch.room, batch.width]), batch.sizes)?;
        }
        Ok([points, queries])
    }

    /// As `on_host`, and the used rows must be finite.
    fn finite<'v, T: Real>(&self, points: &'v [T], queries: &'v [T]) -> Result<[&'v [T]; 2]> {
        for (batch, values) in [(self.points, points), (self.queries, queries)] {
            Batch::finite(batch.names, &batch.shape(&[batch.room, batch.width]), batch.sizes, values)?;
        }
        Ok([points, queries])
    }

    /// The shape of a result with `tail` for each query.
    fn result_shape(&self, tail: &[usize]) -> Vec<usize> {
        let mut shape = self.queries.shape(&[self.queries.room]);
        shape.extend(tail);
        shape
    }

    fn cost_shape(&self) -> Vec<usize> {
        if self.points.is_packed() { vec![self.points.items] } else { self.points.shape(&[]) }
    }

    /// Returns k.
    fn check_knn_gradient(&self, indices: &[usize], gradient: &[usize]) -> Result<usize> {
        let k = indices.last().copied().unwrap_or(0);
        check_shape("indices", indices, &self.result_shape(&[k]))?;
        check_shape("the gradient", gradient, indices)?;
        Ok(k)
    }

    fn check_chamfer_gradient(&self, nearest: [&[usize]; 2], gradient: &[usize]) -> Result<()> {
        check_shape("x_nearest", nearest[0], &self.swapped().result_shape(&[]))?;
        check_shape("y_nearest", nearest[1], &self.result_shape(&[]))?;
        check_shape("the gradient", gradient, &self.cost_shape())
    }
}

fn check_shape(name: &str, given: &[usize], expected: &[usize]) -> Result<()> {
    ensure!(given == expected, "{name} has shape {given:?}; give {expected:?}, as the forward call returned");
    Ok(())
}
