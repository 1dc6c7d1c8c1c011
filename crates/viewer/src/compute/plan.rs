//! The earth mover's distance between clouds of any sizes, in which every point counts.

use glam::DVec3;
use ndarray::aview2;
use polykern::transport::Options;
use polykern::{Device, Real};
use polykern_io::{Attribute, Cloud, Column, Scalar};

use crate::Result;

/// The result of [`transport`].
#[non_exhaustive]
pub struct Plan {
    /// Their masses add up to 1.
    pub moves: Vec<Move>,
    /// The sum of each move's mass times its distance.
    pub cost: f64,
    /// No plan costs less.
    pub lower_bound: f64,
    /// Whether the tolerance was reached.
    pub converged: bool,
}

/// A share of the first cloud that goes from one of its points to a point of the second.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Move {
    /// The row in the first cloud.
    pub source: usize,
    /// The row in the second cloud.
    pub target: usize,
    /// The share of the whole cloud.
    pub mass: f64,
    /// The distance between the two points, squared if the options say so.
    pub distance: f64,
}

/// The share by which a cost may lie above the optimum.
pub(super) fn gap(cost: f64, lower_bound: f64) -> f64 {
    if cost > lower_bound { cost / lower_bound - 1.0 } else { 0.0 }
}

impl Plan {
    /// The share by which the cost may lie above the optimum.
    pub fn gap(&self) -> f64 {
        gap(self.cost, self.lower_bound)
    }

    /// A row for each move: its point of `first` with that point's attributes, `partner`, `mass` and `distance`.
    pub fn annotate(&self, first: &Cloud) -> Cloud {
        let column = |name, scalar, value: fn(&Move) -> f64| {
            Attribute::numbers(name, Column::new(scalar, self.moves.iter().map(value)))
        };
        first
            .select(&Vec::from_iter(self.moves.iter().map(|one| one.source)))
            .with(column("partner", Scalar::I32, |one| one.target as f64))
            .with(column("mass", Scalar::F64, |one| one.mass))
            .with(column("distance", Scalar::F64, |one| one.distance))
    }
}

/// The cheapest way to move one cloud onto the other, with equal weights within each.
///
/// # Errors
/// If an option is wrong, the call is cancelled, or the device fails.
pub fn transport(device: &Device, x: &Cloud, y: &Cloud, options: &Options) -> Result<Plan> {
    let single = x.is_single_precision() && y.is_single_precision();
    if single { transport_in::<f32>(device, x, y, options) } else { transport_in::<f64>(device, x, y, options) }
}

fn transport_in<T: Real>(device: &Device, x: &Cloud, y: &Cloud, options: &Options) -> Result<Plan> {
    let [from, to] = [x, y].map(|cloud| aview2(cloud.points()).mapv(T::of));
    let plan = device.transport(&from, &to, None, None, options)?;
    let used = |((&source, &target), mass): ((&i64, &i64), &T)| {
        let (source, target) = (usize::try_from(source).ok()?, usize::try_from(target).ok()?);
        let square = DVec3::distance_squared(x.points()[source].into(), y.points()[target].into());
        Some(Move {
            source,
            target,
            mass: mass.as_f64(),
            distance: if options.squared { square } else { square.sqrt() },
        })
    };
    let mut moves = Vec::from_iter(plan.sources.iter().zip(&plan.targets).zip(&plan.masses).filter_map(used));
    moves.sort_by_key(|one| (one.source, one.target));
    Ok(Plan {
        moves,
        cost: plan.mean_cost().as_f64(),
        lower_bound: plan.lower_bound.sum().as_f64(),
        converged: plan.converged.iter().all(|&converged| converged),
    })
}
