//! The GPU path. `advance.cu` says how the launches divide the algorithm.

pub(super) mod sizing;

use polykern_gpu::{Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use self::sizing::{MIN_SHARED_BYTES, Offsets, SCAN_THREADS, STATE_BYTES, Sizing};
use super::request::{check_weight_shape, check_weights, plan_shape, plan_width};
use super::{DevicePlan, Options, Plan, schedule};
use crate::base::batch::{Batch, flat};
use crate::base::error::ensure;
use crate::base::gpu::{self, BatchArgument, DeviceBatch, mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::base::spatial::cuda::curve_order;
use crate::emd::Pairs;
use crate::{Ints, Real, Result};

static ADVANCE: Source = source!(
    "advance.cu",
    "levels.cuh",
    "network.cuh",
    "flow.cuh",
    "crew.cuh",
    "state.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh"
);
static SCAN: Source = source!("scan.cu", "scan.cuh", "state.cuh");

/// The programs of `advance`, and of the scans.
pub(super) fn programs<T: Real>() -> [Program; 2] {
    macro_rules! named {
        ($($name:ident)*) => { [$((stringify!($name), $name)),*] };
    }
    use schedule::*;
    let constants = named!(
        CANDIDATES NODE_BITS COARSEST_NODES LEVEL_STEP COARSE_PERCENT COARSE_FLOWS MAX_FLOWS EPSILON_PERCENT SLOWEST_FALL
        FASTEST_FALL ROUNDING_BITS EPSILON_BITS NOISE_BITS COST_BITS DISCHARGES_BETWEEN_UPDATES TURNS_BETWEEN_UPDATES
        MIN_REACH MAX_REACH SCAN_THREADS STATE_BYTES MIN_SHARED_BYTES
    );
    let define = |program: Program, &(name, value): &(_, usize)| program.with(name, value);
    [&ADVANCE, &SCAN].map(|source| constants.iter().fold(Program::new(source).with_type::<T>("Real"), define))
}

/// `Cloud` in state.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cloud<T> {
    points: Ptr<T>,
    weights: Ptr<T>,
    order: Ptr<u32>,
    batch: BatchArgument,
}

mirror!(Cloud<T> as "Cloud" in "state.cuh" { points, weights, order, batch });

/// `Problem` in state.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Problem<T> {
    clouds: [Cloud<T>; 2],
    offsets: Offsets,
    scratch: Ptr<u8>,
    tolerance: f64,
    axes: u32,
    squared: u32,
    has_matrix: u32,
    first_pair: u32,
    max_nodes: [u32; 2],
    max_arcs: u32,
    unused: u32,
}

mirror!(Problem<T> as "Problem" in "state.cuh" {
    clouds, offsets, scratch, tolerance, axes, squared, has_matrix, first_pair, max_nodes, max_arcs, unused,
});

/// `Results` in advance.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Results<T> {
    cost: Ptr<T>,
    lower_bound: Ptr<T>,
    converged: Ptr<bool>,
    sources: Ptr<i64>,
    targets: Ptr<i64>,
    masses: Ptr<T>,
    width: u64,
}

mirror!(Results<T> as "Results" in "advance.cu" { cost, lower_bound, converged, sources, targets, masses, width });

fn checked<'a, T: Real>(stream: &Stream, clouds: [View<T>; 2], options: &Options<'a>) -> Result<Pairs<'a>> {
    gpu::begin(stream)?;
    let pairs = Pairs::new(clouds[0].shape(), clouds[1].shape(), options, false)?;
    ensure!(i32::try_from(pairs.x.width).is_ok(), "the points have {} axes; use fewer than 2^31", pairs.x.width);
    gpu::check_finite(&pairs.x, clouds[0])?;
    gpu::check_finite(&pairs.y, clouds[1])?;
    Ok(pairs)
}

/// The weights' address. Their values are checked here only under `POLYKERN_CHECK=1`.
fn checked_weights<T: Real>(
    stream: &Stream,
    batch: &Batch,
    weights: Option<View<T>>,
    name: &'static str,
) -> Result<Ptr<T>> {
    let Some(weights) = weights else { return Ok(Ptr::NULL) };
    check_weight_shape(batch, weights.shape())?;
    if gpu::checking() {
        let lengths = batch.table().map(|table| table.read()).transpose()?.unwrap_or_default();
        check_weights(&Batch { sizes: batch.sizes_from(Ints::Host(&lengths)), ..*batch }, &flat(&weights.to_host()?)?)?;
    }
    Ok(weights.ptr_on(stream, name)?)
}

pub fn transport<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    weights: [Option<View<T>>; 2],
    options: &Options,
) -> Result<DevicePlan<T>> {
    transport_with(stream, clouds, weights, options, |_| ())
}

/// `adjust` may change the sizing.
pub(super) fn transport_with<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    weights: [Option<View<T>>; 2],
    options: &Options,
    adjust: impl FnOnce(&mut Sizing),
) -> Result<DevicePlan<T>> {
    let pairs = checked(stream, clouds, options)?;
    let weights = [
        checked_weights(stream, &pairs.x, weights[0], "x_weights")?,
        checked_weights(stream, &pairs.y, weights[1], "y_weights")?,
    ];
    let (each, entries) = (pairs.shape(), plan_shape(&pairs));
    let plan = Plan {
        cost: stream.empty(&each)?,
        lower_bound: stream.empty(&each)?,
        converged: stream.empty(&each)?,
        sources: stream.empty(&entries)?,
        targets: stream.empty(&entries)?,
        masses: stream.empty(&entries)?,
    };
    if pairs.count() == 0 {
        return Ok(plan);
    }
    let results = Results {
        cost: plan.cost.ptr(),
        lower_bound: plan.lower_bound.ptr(),
        converged: plan.converged.ptr(),
        sources: plan.sources.ptr(),
        targets: plan.targets.ptr(),
        masses: plan.masses.ptr(),
        width: plan_width(&pairs) as u64,
    };
    let side = |batch: &Batch, at: usize| -> Result<_> {
        let (points, table) = (clouds[at].ptr_on(stream, batch.names.array)?, DeviceBatch::new(stream, batch)?);
        let order = curve_order(stream, clouds[at], batch, &table)?.order;
        Ok((Cloud { points, weights: weights[at], order: order.ptr(), batch: table.argument }, table, order))
    };
    let sides = [side(&pairs.x, 0)?, side(&pairs.y, 1)?];

    let mut sizing = Sizing::new(&pairs, options.tolerance, stream.properties());
    adjust(&mut sizing);
    let (offsets, mut layout) = (sizing.offsets(), Layout::default());
    let (arrays, arrivals) = (layout.add(sizing.pairs * offsets.stride as usize), layout.add(sizing.pairs));
    let scratch = Scratch::new(stream, &layout)?;
    for first in (0..pairs.count()).step_by(sizing.pairs) {
        let problem = Problem {
            clouds: [sides[0].0, sides[1].0],
            offsets,
            scratch: scratch.ptr(arrays),
            tolerance: schedule::provable::<T>(options.tolerance),
            axes: pairs.x.width as u32,
            squared: options.squared.into(),
            has_matrix: sizing.has_matrix.into(),
            first_pair: first as u32,
            max_nodes: sizing.max_nodes().map(|count| count as u32),
            max_arcs: sizing.max_arcs() as u32,
            unused: 0,
        };
        // SAFETY: each pair has scratch for the longest clouds and a counter, and the results have room for all pairs.
        unsafe {
            solve(stream, problem, results, scratch.ptr(arrivals), &sizing, sizing.pairs.min(pairs.count() - first))
        }?;
    }
    Ok(plan)
}

/// Queues all launches for `pairs` pairs.
///
/// # Safety
/// The problem's scratch was laid out by `sizing`, and it, the results and `arrivals` have room for these pairs.
unsafe fn solve<T: Real>(
    stream: &Stream,
    problem: Problem<T>,
    results: Results<T>,
    arrivals: Ptr<u32>,
    sizing: &Sizing,
    pairs: usize,
) -> Result<()> {
    let [advance, scan] = programs::<T>();
    let teams = Launch::grid([sizing.team, pairs, 1], TEAM_THREADS).shared(sizing.shared_bytes);
    let teams = if sizing.team > 1 { teams.cooperative() } else { teams };
    let scans = Launch::grid([sizing.scan_blocks, pairs, 1], SCAN_THREADS);
    let squares = Launch::grid([sizing.max_nodes().iter().product::<usize>() / (32 * 32), pairs, 1], SCAN_THREADS);
    let (steps, axes) = (sizing.steps as u32, problem.axes as usize);
    // SAFETY: the caller's promise.
    unsafe {
        stream.fill_bytes(arrivals, pairs, 0)?;
        for step in 0..=steps {
            for name in ["scan_sources", "scan_targets"].into_iter().filter(|_| step > 0) {
                stream.launch(&scan, name, scans, (problem, step, sizing.scan_budget as u32))?;
            }
            let (budget, shared_bytes) = (sizing.flow_budget as u32, sizing.shared_bytes as u32);
            let arguments = (problem, results, arrivals, step, u32::from(step == steps), budget, shared_bytes);
            stream.launch(&advance, "advance", teams, arguments)?;
            for first in (3..axes).step_by(sizing.axes_a_launch).take_while(|_| step == 0 && sizing.has_matrix) {
                let end = axes.min(first + sizing.axes_a_launch);
                stream.launch(&scan, "fill_matrix", squares, (problem, first as u32, end as u32))?;
            }
        }
    }
    Ok(())
}
