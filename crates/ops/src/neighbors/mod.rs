//! Exact neighbour search: [`knn`], [`ball_query`], [`radius_search`], the [`chamfer`] distance and the scores of
//! [`compare()`].
//!
//! Clouds are `[N, D]`, `[B, N, D]` or packed, as their [`Sizes`] say, and the two sides of a call pair
//! up item by item. An index counts from its cloud's first row, or from the array's if that is packed.
//! A squared distance is the sum of (a − b)² over the axes in order, with no fused multiply-add, and an
//! L1 distance that of |a − b|. Ties go to the lowest index, so every CPU and GPU gives the same bits.

mod compare;
mod cpu;
pub(crate) mod cuda;
#[doc(hidden)]
pub mod graphs;
mod host;
mod options;
#[cfg(test)]
mod reference;
mod request;
mod results;
#[cfg(test)]
mod tests;
mod wide;

use ndarray::{ArrayD, ArrayRef, Dimension};

pub use self::compare::{CompareOptions, Comparison, compare};
pub use self::options::{BallOptions, ChamferOptions, KnnOptions, Norm, RadiusOptions};
pub use self::results::{Chamfer, NeighborLists, Neighbors};
use crate::base::batch::dynamic;
use crate::base::compiled::compiled;
use crate::{Real, Result};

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
pub fn knn<T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    queries: &ArrayRef<T, impl Dimension>,
    k: usize,
    options: &KnnOptions,
) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
    compiled!(host::knn::<T: Real>(&dynamic(points), &dynamic(queries), k, options))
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
pub fn ball_query<T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    queries: &ArrayRef<T, impl Dimension>,
    radius: f64,
    k: usize,
    options: &BallOptions,
) -> Result<ArrayD<i64>> {
    compiled!(host::ball_query::<T: Real>(&dynamic(points), &dynamic(queries), radius, k, options))
}

/// For each of `queries`, all `points` nearer than `radius`, in memory that follows their number.
///
/// The test is that of [`ball_query`].
///
/// ```
/// use polykern::ndarray::array;
///
/// let points = array![[0.9_f32], [1.0], [-0.5]];
/// let found = polykern::radius_search(&points, &array![[0.0], [5.0], [1.95]], 1.0, &Default::default())?;
/// assert_eq!(found.indices, array![0, 2, 1].into_dyn());
/// assert_eq!(found.offsets, array![0, 2, 2, 3].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn radius_search<T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    queries: &ArrayRef<T, impl Dimension>,
    radius: f64,
    options: &RadiusOptions,
) -> Result<NeighborLists<ArrayD<i64>>> {
    compiled!(host::radius_search::<T: Real>(&dynamic(points), &dynamic(queries), radius, options))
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
pub fn chamfer<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    options: &ChamferOptions,
) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
    compiled!(host::chamfer::<T: Real>(&dynamic(x), &dynamic(y), options))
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
pub fn knn_backward<T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    queries: &ArrayRef<T, impl Dimension>,
    indices: &ArrayRef<i64, impl Dimension>,
    gradient: &ArrayRef<T, impl Dimension>,
    options: &KnnOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    compiled!(host::knn_backward::<T: Real>(
        &dynamic(points),
        &dynamic(queries),
        &dynamic(indices),
        &dynamic(gradient),
        options
    ))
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
pub fn chamfer_backward<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    nearest: [&ArrayRef<i64, impl Dimension>; 2],
    gradient: &ArrayRef<T, impl Dimension>,
    options: &ChamferOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    compiled!(host::chamfer_backward::<T: Real>(
        &dynamic(x),
        &dynamic(y),
        nearest.map(dynamic).each_ref(),
        &dynamic(gradient),
        options
    ))
}
