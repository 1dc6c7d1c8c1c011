//! Batches in host memory: hands each pair to the solver, and gathers the plans.

use fearless_simd::Level;
use ndarray::{ArrayRefD, ArrayView2};

use super::cpu::{Problem, solve};
use super::request::{check_weight_shape, check_weights, plan_shape, plan_width};
use super::{HostPlan, Options, Plan, schedule};
use crate::base::batch::{Batch, flat};
use crate::base::cpu;
use crate::emd::host::Clouds;
use crate::{Real, Result};

/// Roughly what a point of a pair costs, in nanoseconds.
const POINT_COST: usize = 8000;

pub(super) fn plans<T: Real>(
    vectors: Level,
    x: &ArrayRefD<T>,
    y: &ArrayRefD<T>,
    weights: [Option<&ArrayRefD<T>>; 2],
    options: &Options,
) -> Result<HostPlan<T>> {
    let clouds = Clouds::new(x, y, options, false)?;
    let (pairs, axes) = (clouds.pairs, clouds.pairs.x.width);
    let checked = |batch: &Batch, weights| {
        let Some::<&ArrayRefD<T>>(weights) = weights else { return Ok(None) };
        check_weight_shape(batch, weights.shape())?;
        let values = flat(weights)?;
        check_weights(batch, &values).map(|()| Some(values))
    };
    let sides =
        [(pairs.x, &clouds.x, checked(&pairs.x, weights[0])?), (pairs.y, &clouds.y, checked(&pairs.y, weights[1])?)];

    let (shape, width, each) = (plan_shape(&pairs), plan_width(&pairs).max(1), pairs.shape());
    let (mut sources, mut targets, mut masses) =
        (cpu::filled(&shape, -1)?, cpu::filled(&shape, -1)?, cpu::zeros(&shape)?);
    let (mut costs, mut bounds, mut converged) = (cpu::zeros(&each)?, cpu::zeros(&each)?, cpu::filled(&each, true)?);
    let entries = sources.chunks_mut(width).zip(targets.chunks_mut(width)).zip(masses.chunks_mut(width));
    let tasks = entries.zip(costs.iter_mut().zip(&mut bounds).zip(&mut converged)).enumerate();
    let (work, at_once) =
        (pairs.count().saturating_mul(pairs.longest() * POINT_COST), pairs.count().min(cpu::threads()));
    cpu::for_each(tasks, work, |(item, (((sources, targets), masses), ((cost, bound), converged)))| {
        let points = sides.each_ref().map(|(batch, values, _)| {
            ArrayView2::from_shape((batch.range(item).len(), axes), batch.item(values, item)).expect("rows are whole")
        });
        let counts = points.map(|points| points.nrows());
        if counts.contains(&0) {
            return Ok(());
        }
        let problem = Problem {
            vectors,
            points,
            weights: sides.each_ref().map(|(batch, _, weights)| weights.as_ref().map(|all| &all[batch.range(item)])),
            squared: options.squared,
            tolerance: schedule::tolerance::<T>(options.tolerance, axes),
            has_matrix: schedule::has_matrix(counts, axes, at_once),
        };
        let summary = solve(&problem, |entry, source, target, mass| {
            (sources[entry], targets[entry], masses[entry]) = (source.into(), target.into(), T::of(mass));
        })?;
        (*cost, *bound, *converged) = (T::of(summary.cost), T::of(summary.lower_bound), summary.converged);
        Ok(())
    })?;
    Ok(Plan {
        cost: cpu::shaped(&each, costs)?,
        lower_bound: cpu::shaped(&each, bounds)?,
        converged: cpu::shaped(&each, converged)?,
        sources: cpu::shaped(&shape, sources)?,
        targets: cpu::shaped(&shape, targets)?,
        masses: cpu::shaped(&shape, masses)?,
    })
}
