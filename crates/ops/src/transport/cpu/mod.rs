//! The solver of one pair on the CPU. The family's `mod.rs` describes the algorithm. Scans use all threads.

mod costs;
mod flow;
mod masses;
mod network;
mod nodes;
mod scan;

use fearless_simd::Level;
use ndarray::{ArrayView2, s};

use self::costs::{Costs, FurtherAxes};
use self::nodes::{Cloud, Entry, Nodes};
use super::schedule::{self, COARSE_FLOWS, COARSE_PERCENT, LEVEL_STEP, MAX_FLOWS, Measure, NODE_BITS, Verdict};
use crate::base::batch::flat;
use crate::base::spatial::kd_order;
use crate::emd::host::scale_for;
use crate::{Real, Result};

/// Two clouds with finite points and good weights, neither empty.
pub(super) struct Problem<'a, T> {
    pub vectors: Level,
    pub points: [ArrayView2<'a, T>; 2],
    pub weights: [Option<&'a [T]>; 2],
    pub squared: bool,
    pub tolerance: f64,
    pub has_matrix: bool,
}

pub(super) struct Summary {
    pub cost: f64,
    pub lower_bound: f64,
    pub converged: bool,
}

/// Calls `moved` with the number, rows and mass of each entry of the plan.
pub(super) fn solve<T: Real>(problem: &Problem<T>, mut moved: impl FnMut(usize, u32, u32, f64)) -> Result<Summary> {
    let &Problem { vectors, points, weights, squared, .. } = problem;
    let (counts, scale) = (points.map(|points| points.nrows()), scale_for([&flat(&points[0])?, &flat(&points[1])?])?);
    let total = masses::total([0, 1].map(|side| masses::positive(weights[side], counts[side])));
    let cloud = |side: usize| -> Result<_> {
        let order = kd_order(vectors, points[side].slice(s![.., ..points[side].ncols().min(3)]), 1 << LEVEL_STEP)?;
        Ok(Cloud { points: points[side], scale, order })
    };
    let clouds = [cloud(0)?, cloud(1)?];
    let further = FurtherAxes::new(vectors, &clouds, problem.has_matrix)?;
    let starts_of = |side: usize| masses::starts(weights[side], &clouds[side].order, total);
    let mut starts = [starts_of(0)?, starts_of(1)?];
    let merged = |starts: &[Vec<i64>; 2], shifts: [usize; 2]| -> Result<_> {
        Ok([Nodes::new(&clouds[0], &starts[0], shifts[0])?, Nodes::new(&clouds[1], &starts[1], shifts[1])?])
    };

    let mut nodes = merged(&starts, [NODE_BITS; 2])?;
    let mut plan = vec![Entry { source: 0, target: 0, mass: total }];
    let (mut measure, mut bound, mut converged, mut seed) = (Measure::default(), 0.0, false, 0);
    for level in (0..=schedule::coarsest_level(counts[0].max(counts[1]))).rev().step_by(LEVEL_STEP) {
        let mut finer = merged(&starts, schedule::shifts(counts, level))?;
        if level == 0 {
            // The finest nodes have a copy of their own.
            starts = Default::default();
        }
        nodes::inherit_prices(&plan, &nodes, &mut finer[1], squared);
        plan = nodes::split_plan(&plan, &nodes, &finer)?;
        nodes = finer;

        let costs = Costs { squared, further: further.as_ref().filter(|_| level == 0) };
        let coarse = COARSE_PERCENT as f64 / 100.0;
        let (tolerance, most_flows) = if level == 0 { (problem.tolerance, MAX_FLOWS) } else { (coarse, COARSE_FLOWS) };
        // Splitting a node adds one entry at most, so the finest plan has room.
        let room = counts[0] + counts[1] + nodes[0].len() + nodes[1].len();
        let (mut cleared_cost, mut spread) = (f64::INFINITY, 1);
        bound = 0.0;
        for flows in 0..=most_flows {
            // Only the first scan sees which slacks are negative, and a heavy node needs more arcs than its own list
            // holds. So the sides take turns to go first.
            let (first, mut candidates) = (flows % 2, [Vec::new(), Vec::new()]);
            let noise = measure.gap.max(0.0) * spread as f64;
            for side in [first, 1 - first] {
                seed += 1;
                candidates[side] = scan::scan(vectors, &costs, &mut nodes, side, noise, seed)?;
            }
            let before = std::mem::replace(&mut measure, costs.measure(&nodes, &plan, total));
            if flows > 0 {
                spread = measure.next_spread(&before, spread);
            }
            bound = f64::max(bound, measure.cost - measure.gap);
            let verdict = measure.verdict(bound, tolerance, cleared_cost);
            converged = verdict == Verdict::Proven;
            if converged || flows == most_flows {
                break;
            }
            let epsilon = measure.epsilon(tolerance, spread);
            if verdict == Verdict::ClearPrices {
                cleared_cost = measure.cost;
                nodes.iter_mut().for_each(|side| side.fill_prices(0.0));
            } else if network::improve(&costs, &clouds, &mut nodes, &mut plan, candidates, epsilon, room)? {
                network::mend_prices(&costs, &mut nodes, &plan, first);
            } else {
                break;
            }
        }
    }

    for (at, entry) in plan.iter().enumerate() {
        let rows = (clouds[0].order[entry.source as usize], clouds[1].order[entry.target as usize]);
        moved(at, rows.0, rows.1, entry.mass as f64 / total as f64);
    }
    let unscaled = |value: f64| if squared { value / scale / scale } else { value / scale };
    Ok(Summary { cost: unscaled(measure.cost), lower_bound: unscaled(bound.min(measure.cost)), converged })
}
