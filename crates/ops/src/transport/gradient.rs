//! The gradient of a plan's cost, on the CPU.

use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use super::request::check_plan_shapes;
use super::{Gradients, Options};
use crate::base::batch::{Batch, dynamic, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::{self, Progress};
use crate::emd::gradient::slope;
use crate::emd::host::Clouds;
use crate::{Error, Real, Result};

/// Carries the gradient of a [`Plan`](super::Plan)'s `cost` back to the clouds, with the plan held fixed. Where two
/// points coincide, the gradient is zero.
///
/// ```
/// use polykern::ndarray::{arr0, array};
///
/// let (x, y, options) = (array![[0.0]], array![[1.0], [4.0]], Default::default());
/// let plan = polykern::transport(&x, &y, None, None, &options)?;
/// let gradients =
///     polykern::transport_backward(&x, &y, &plan.sources, &plan.targets, &plan.masses, &arr0(1.0), &options)?;
/// assert_eq!(gradients.y, array![[0.5], [0.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn transport_backward<T: Real>(
    x: &ArrayRef<T, impl Dimension>,
    y: &ArrayRef<T, impl Dimension>,
    sources: &ArrayRef<i64, impl Dimension>,
    targets: &ArrayRef<i64, impl Dimension>,
    masses: &ArrayRef<T, impl Dimension>,
    cost_gradient: &ArrayRef<T, impl Dimension>,
    options: &Options,
) -> Result<Gradients<ArrayD<T>>> {
    compiled!(backward_core::<T: Real>(
        &dynamic(x),
        &dynamic(y),
        &dynamic(sources),
        &dynamic(targets),
        &dynamic(masses),
        &dynamic(cost_gradient),
        options
    ))
}

fn backward_core<T: Real>(
    x: &ArrayViewD<T>,
    y: &ArrayViewD<T>,
    sources: &ArrayViewD<i64>,
    targets: &ArrayViewD<i64>,
    masses: &ArrayViewD<T>,
    cost_gradient: &ArrayViewD<T>,
    options: &Options,
) -> Result<Gradients<ArrayD<T>>> {
    let clouds = Clouds::new(x, y, options, false)?;
    let (pairs, axes) = (clouds.pairs, clouds.pairs.x.width);
    let width = check_plan_shapes(&pairs, [sources.shape(), targets.shape(), masses.shape(), cost_gradient.shape()])?;
    let (sources, targets, masses, of_cost) = (flat(sources)?, flat(targets)?, flat(masses)?, flat(cost_gradient)?);

    let (mut to_x, mut to_y) = (cpu::zeros::<T>(x.shape())?, cpu::zeros::<T>(y.shape())?);
    let mut progress = Progress::default();
    for (entry, &mass) in masses.iter().enumerate() {
        progress.advance(10 + 4 * axes)?;
        let item = entry / width;
        let rows = (row("sources", &pairs.x, item, sources[entry])?, row("targets", &pairs.y, item, targets[entry])?);
        let (Some(from), Some(to)) = rows else { continue };
        let (from, to, weight) = (from * axes, to * axes, mass * of_cost[item]);
        let sides = (0..axes).map(|axis| clouds.x[from + axis] - clouds.y[to + axis]);
        let (unit, factor) = if options.squared { (T::one(), weight + weight) } else { slope(sides.clone(), weight) };
        for (axis, side) in sides.enumerate() {
            to_x[from + axis] += side / unit * factor;
            to_y[to + axis] -= side / unit * factor;
        }
    }
    Ok(Gradients { x: cpu::shaped(x.shape(), to_x)?, y: cpu::shaped(y.shape(), to_y)? })
}

/// An item's row among all rows, or nothing for −1.
fn row(name: &str, batch: &Batch, item: usize, index: i64) -> Result<Option<usize>> {
    let (rows, cloud) = (batch.range(item), batch.names.array);
    if !(-1..rows.len() as i64).contains(&index) {
        let count = rows.len();
        return Err(Error::Index(format!(
            "{name} holds {index} in item {item}; it must be -1 or below {count}, the rows of {cloud}"
        )));
    }
    Ok(usize::try_from(index).ok().map(|index| rows.start + index))
}
