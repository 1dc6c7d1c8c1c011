//! The gradient of a matching's cost and distances, on the CPU.

use ndarray::{ArrayD, ArrayRef, ArrayViewD, AsArray, Dimension, IxDyn};
use polykern_gpu::DeviceArray;

use super::host::Clouds;
use super::{Options, Pairs};
use crate::base::batch::dynamic;
use crate::base::batch::flat;
use crate::base::compiled::compiled;
use crate::base::cpu;
use crate::base::error::ensure;
use crate::{Error, Real, Result};

/// The result of [`emd_backward`], in host or device arrays of the clouds' shapes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients<Reals> {
    /// With respect to `x`.
    pub x: Reals,
    /// With respect to `y`.
    pub y: Reals,
}

impl<T: Real> Gradients<DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Gradients<ArrayD<T>>> {
        Ok(Gradients { x: self.x.to_host()?, y: self.y.to_host()? })
    }
}

impl Pairs<'_> {
    /// Checks the shapes of an assignment, and of the gradients of its cost and its distances.
    pub(super) fn check_results(&self, shapes: [Option<&[usize]>; 3]) -> Result<()> {
        let (each, rows) = (self.shape(), self.x.shape(&[self.x.max_rows]));
        let wanted = [("assignment", &rows), ("cost_gradient", &each), ("distances_gradient", &rows)];
        for ((name, wanted), given) in wanted.into_iter().zip(shapes) {
            let given = given.unwrap_or(wanted);
            ensure!(given == wanted, "{name} has shape {given:?}; for this x it must be {wanted:?}");
        }
        Ok(())
    }

    /// Checks that each used row's partner is −1 or a used row of `y`.
    pub(super) fn check_partners(&self, assignment: &[i64]) -> Result<()> {
        for item in 0..self.count() {
            let count = self.y.range(item).len() as i64;
            let mut partners = assignment[self.x.range(item)].iter().enumerate();
            if let Some((row, partner)) = partners.find(|(_, partner)| !(-1..count).contains(partner)) {
                return Err(Error::Index(format!(
                    "assignment holds {partner} in item {item}, row {row}; it must be -1 or below {count}, the rows of y"
                )));
            }
        }
        Ok(())
    }
}

/// Carries the gradients of a [`Matching`](super::Matching)'s `cost` and `distances` back to the clouds.
/// Either may be left out. Where two points coincide, the gradient is zero.
///
/// ```
/// use polykern::emd::{Options, emd_backward};
/// use polykern::ndarray::{arr0, array};
///
/// let (x, y, options) = (array![[0.0, 0.0]], array![[0.0, 4.0]], Options::default());
/// let matching = polykern::emd(&x, &y, &options)?;
/// let one = arr0(1.0).into_dyn();
/// let gradients = emd_backward(&x, &y, &matching.assignment, Some(one.view()), None, &options)?;
/// assert_eq!(gradients.y, array![[0.0, 1.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn emd_backward<'a, T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    assignment: impl AsArray<'a, i64, IxDyn>,
    cost_gradient: Option<ArrayViewD<T>>,
    distances_gradient: Option<ArrayViewD<T>>,
    options: &Options,
) -> Result<Gradients<ArrayD<T>>> {
    compiled!(emd_backward_core::<T: Real>(
        &dynamic(x),
        &dynamic(y),
        assignment.into(),
        cost_gradient,
        distances_gradient,
        options
    ))
}

fn emd_backward_core<T: Real>(
    x: &ArrayViewD<T>,
    y: &ArrayViewD<T>,
    assignment: ArrayViewD<i64>,
    cost_gradient: Option<ArrayViewD<T>>,
    distances_gradient: Option<ArrayViewD<T>>,
    options: &Options,
) -> Result<Gradients<ArrayD<T>>> {
    let clouds = Clouds::new(x, y, options, false)?;
    let (pairs, width) = (clouds.pairs, clouds.pairs.x.width);
    let given = [cost_gradient.as_deref(), distances_gradient.as_deref()];
    pairs.check_results([
        Some(assignment.shape()),
        given[0].map(|array| array.shape()),
        given[1].map(|array| array.shape()),
    ])?;
    let assignment = flat(&assignment)?;
    pairs.check_partners(&assignment)?;
    let (of_cost, of_distances) = (given[0].map(flat).transpose()?, given[1].map(flat).transpose()?);

    let (mut to_x, mut to_y) = (cpu::zeros::<T>(x.shape())?, cpu::zeros::<T>(y.shape())?);
    for item in 0..pairs.count() {
        let (own, other) = (pairs.x.range(item), pairs.y.range(item));
        let shared = of_cost.as_ref().map_or(T::zero(), |of| of[item] / T::of(own.len().min(other.len()) as f64));
        for row in own.filter(|&row| assignment[row] >= 0) {
            let (from, to) = (row * width, (other.start + assignment[row] as usize) * width);
            let weight = of_distances.as_ref().map_or(shared, |of| of[row] + shared);
            let sides = (0..width).map(|axis| clouds.x[from + axis] - clouds.y[to + axis]);
            let (unit, factor) =
                if options.squared { (T::one(), weight + weight) } else { slope(sides.clone(), weight) };
            for (axis, side) in sides.enumerate() {
                to_x[from + axis] = side / unit * factor;
                to_y[to + axis] -= to_x[from + axis];
            }
        }
    }
    Ok(Gradients { x: cpu::shaped(x.shape(), to_x)?, y: cpu::shaped(y.shape(), to_y)? })
}

/// The largest difference along an axis, and `weight` divided by the distance in units of that difference. The scaling
/// keeps the squares from overflowing or underflowing.
pub(crate) fn slope<T: Real>(sides: impl Iterator<Item = T> + Clone, weight: T) -> (T, T) {
    let longest = sides.clone().fold(T::zero(), |longest, side| longest.max(side.abs()));
    if longest == T::zero() {
        return (T::one(), T::zero());
    }
    (longest, weight / sides.fold(T::zero(), |sum, side| sum + (side / longest).powi(2)).sqrt())
}
