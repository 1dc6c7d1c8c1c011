//! The scores of completion and reconstruction papers, from each point's distance to the other cloud.

use std::fmt::{self, Display, Formatter};

use derive_setters::Setters;
use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};
use polykern_gpu::DeviceArray;

use super::ChamferOptions;
use super::cpu::{mean, search};
use super::request::{Metric, Pair, SearchSpec};
use crate::base::batch::{dynamic, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::{self, shaped};
use crate::base::error::ensure;
use crate::base::results::{display_in_notebooks, per_item};
use crate::{Real, Result, Sizes};

/// The options of [`compare`].
#[derive(Clone, Copy, Debug, Setters)]
#[non_exhaustive]
pub struct CompareOptions<'a> {
    /// The size of each cloud of `x`.
    pub x_sizes: Sizes<'a>,
    /// The size of each cloud of `y`.
    pub y_sizes: Sizes<'a>,
    /// A point counts for precision or recall if it is nearer than this to the other cloud. 0.01 by default.
    pub threshold: f64,
}

impl Default for CompareOptions<'_> {
    fn default() -> Self {
        Self { x_sizes: Sizes::Full, y_sizes: Sizes::Full, threshold: 0.01 }
    }
}

impl<'a> CompareOptions<'a> {
    pub(super) fn check<T: Real>(&self, x: &[usize], y: &[usize]) -> Result<(Pair<'a>, T)> {
        let threshold = self.threshold;
        ensure!(threshold > 0.0, "threshold is {threshold}; give a distance above zero");
        let pair = Pair::of_chamfer(x, y, &ChamferOptions::default().x_sizes(self.x_sizes).y_sizes(self.y_sizes))?;
        // However small the threshold is, a point of both clouds is within it.
        Ok((pair, T::of(threshold).max(T::min_positive_value())))
    }
}

/// The result of [`compare`], in host or device arrays. Each score is `[B]`, or a scalar without a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison<Values> {
    /// The average of the two directions' mean distances.
    pub chamfer_l1: Values,
    /// The sum of the two directions' mean squared distances.
    pub chamfer_l2: Values,
    /// The greatest distance in either direction.
    pub hausdorff: Values,
    /// The share of `x` that is nearer to `y` than the threshold.
    pub precision: Values,
    /// The share of `y` that is nearer to `x` than the threshold.
    pub recall: Values,
    /// The harmonic mean of precision and recall, or 0 if both are 0.
    pub f_score: Values,
    /// For each row of `x`, the distance to its nearest point of `y`. It is infinite for padding.
    pub x_distances: Values,
    /// For each row of `y`, the distance to its nearest point of `x`. It is infinite for padding.
    pub y_distances: Values,
}

impl<Values> Comparison<Values> {
    /// Makes each field from its place among the fields.
    pub(super) fn from_fn(mut field: impl FnMut(usize) -> Result<Values>) -> Result<Self> {
        Ok(Self {
            chamfer_l1: field(0)?,
            chamfer_l2: field(1)?,
            hausdorff: field(2)?,
            precision: field(3)?,
            recall: field(4)?,
            f_score: field(5)?,
            x_distances: field(6)?,
            y_distances: field(7)?,
        })
    }

    /// The six scores, in the order of their fields.
    pub fn scores(&self) -> [&Values; 6] {
        [&self.chamfer_l1, &self.chamfer_l2, &self.hausdorff, &self.precision, &self.recall, &self.f_score]
    }
}

impl<T: Real> Comparison<ArrayD<T>> {
    display_in_notebooks!();
}

impl<T: Real> Comparison<DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Comparison<ArrayD<T>>> {
        let fields = [&self.scores()[..], &[&self.x_distances, &self.y_distances]].concat();
        Comparison::from_fn(|at| Ok(fields[at].to_host()?))
    }
}

impl<T: Real> Display for Comparison<ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [chamfer, hausdorff, f_score] = [&self.chamfer_l1, &self.hausdorff, &self.f_score].map(per_item);
        write!(out, "Comparison(chamfer_l1 {chamfer}, hausdorff {hausdorff}, f_score {f_score})")
    }
}

/// Scores the predicted clouds `x` against the true clouds `y`, with one search in each direction.
///
/// A pair with an empty cloud gets the worst scores: infinite distances, and shares of zero.
///
/// ```
/// use polykern::ndarray::array;
///
/// let scores = polykern::compare(&array![[0.0_f32]], &array![[0.0], [4.0]], &Default::default())?;
/// assert_eq!((scores.chamfer_l1.sum(), scores.hausdorff.sum(), scores.recall.sum()), (1.0, 4.0, 0.5));
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn compare<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    options: &CompareOptions,
) -> Result<Comparison<ArrayD<T>>> {
    compiled!(on_cpu::<T: Real>(&dynamic(x), &dynamic(y), options))
}

fn on_cpu<T: Real>(x: &ArrayViewD<T>, y: &ArrayViewD<T>, options: &CompareOptions) -> Result<Comparison<ArrayD<T>>> {
    let (pair, threshold) = options.check::<T>(x.shape(), y.shape())?;
    let (x, y, spec) = (flat(x)?, flat(y)?, SearchSpec::nearest(1, Metric::Euclidean)?);
    let [x, y] = pair.finite(&x, &y)?;
    let (_, from_x) = search(Level::new(), &pair.swapped(), [y, x], spec)?;
    let (_, from_y) = search(Level::new(), &pair, [x, y], spec)?;
    let mut fields = (0..6).map(|_| cpu::zeros(&[pair.points.items])).collect::<Result<Vec<Vec<T>>>>()?;
    for item in 0..pair.points.items {
        let scores = scores([&from_x[pair.points.range(item)], &from_y[pair.queries.range(item)]], threshold);
        fields.iter_mut().zip(scores).for_each(|(field, score)| field[item] = T::of(score));
    }
    fields.extend([from_x, from_y]);
    Comparison::from_fn(|at| shaped(&field_shape(&pair, at), std::mem::take(&mut fields[at])))
}

pub(super) fn field_shape(pair: &Pair, at: usize) -> Vec<usize> {
    match at {
        6 => pair.swapped().result_shape(&[]),
        7 => pair.result_shape(&[]),
        _ => pair.cost_shape(),
    }
}

/// The arithmetic is that of mean.cu, so that a GPU gives the same bits.
fn scores<T: Real>(sides: [&[T]; 2], threshold: T) -> [f64; 6] {
    if sides.iter().any(|distances| distances.is_empty()) {
        return [f64::INFINITY, f64::INFINITY, f64::INFINITY, 0.0, 0.0, 0.0];
    }
    let [x, y] = sides.map(|distances| mean(distances, |distance| distance));
    let [x_squares, y_squares] = sides.map(|distances| mean(distances, |distance| distance * distance));
    let [precision, recall] = sides.map(|side| mean(side, |distance| (distance < threshold.as_f64()).into()));
    let hausdorff = sides.into_iter().flatten().fold(0.0, |most, distance| distance.as_f64().max(most));
    let f_score = if precision > 0.0 { 2.0 * precision * recall / (precision + recall) } else { 0.0 };
    [(x + y) / 2.0, x_squares + y_squares, hausdorff, precision, recall, f_score]
}
