//! The GPU path. `advance.cu` says how the launches divide the algorithm.

pub(super) mod gradient;
pub(super) mod sizing;

use polykern_gpu::{Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use self::sizing::{NODES_A_BLOCK, Offsets, SCAN_THREADS, SORT_BYTES, STATE_BYTES, Sizing};
use super::request::{check_weight_shape, check_weights, plan_shape, plan_width};
use super::{DevicePlan, Options, Plan, schedule};
use crate::base::batch::{Batch, flat};
use crate::base::error::ensure;
use crate::base::gpu::{self, BatchArgument, DeviceBatch, mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::emd::Pairs;
use crate::{Ints, Real, Result};
pub use gradient::transport_backward;

/// A kernel that teams of blocks run.
macro_rules! team_source {
    ($($file:literal),+) => {
        source!(
            $($file),+, "boxes.cuh", "network.cuh", "flow.cuh", "crew.cuh", "state.cuh", "../../base/sort/radix.cuh",
            "../../base/sort/team.cuh"
        )
    };
}
static ADVANCE: Source = team_source!("advance.cu", "levels.cuh", "order.cuh");
static FLOW: Source = team_source!("flow.cu");
static SCAN: Source = source!("scan.cu", "scan.cuh", "state.cuh");

/// The programs of `advance`, of the flows and of the scans.
pub(super) fn programs<T: Real>() -> [Program; 3] {
    macro_rules! named {
        ($($name:ident)*) => { [$((stringify!($name), $name)),*] };
    }
    use schedule::*;
    let constants = named!(
        CANDIDATES NODE_BITS COARSEST_NODES LEVEL_STEP COARSE_PERCENT COARSE_FLOWS MAX_FLOWS EPSILON_PERCENT
        SLOWEST_FALL FASTEST_FALL ROUNDING_BITS EPSILON_BITS NOISE_BITS COST_BITS DISCHARGES_BETWEEN_UPDATES
        TURNS_BETWEEN_UPDATES MIN_REACH MAX_REACH REVERSAL_RATIO SCAN_THREADS STATE_BYTES SORT_BYTES NODES_A_BLOCK
        MARGIN_BITS LARGE_PRICE_BITS SPREAD_STEP MAX_SPREAD SLACK_BITS
    );
    let define = |program: Program, &(name, value): &(_, usize)| program.with(name, value);
    [&ADVANCE, &FLOW, &SCAN].map(|source| constants.iter().fold(Program::new(source).with_type::<T>("Real"), define))
}

/// `Cloud` in state.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cloud<T> {
    points: Ptr<T>,
    weights: Ptr<T>,
    batch: BatchArgument,
}

mirror!(Cloud<T> as "Cloud" in "state.cuh" { points, weights, batch });

/// `Problem` in state.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Problem<T> {
    clouds: [Cloud<T>; 2],
    offsets: Offsets,
    scratch: Ptr<u8>,
    arrivals: Ptr<u32>,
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
    clouds, offsets, scratch, arrivals, tolerance, axes, squared, has_matrix, first_pair, max_nodes, max_arcs, unused,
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
        Ok((Cloud { points, weights: weights[at], batch: table.argument }, table))
    };
    let sides = [side(&pairs.x, 0)?, side(&pairs.y, 1)?];

    let tolerance = schedule::tolerance::<T>(options.tolerance, pairs.x.width);
    let mut sizing = Sizing::new(&pairs, tolerance, stream.properties());
    adjust(&mut sizing);
    let (offsets, mut layout) = (sizing.offsets(), Layout::default());
    let (arrays, arrivals) = (layout.add(sizing.pairs * offsets.stride as usize), layout.add(sizing.pairs));
    let scratch = Scratch::new(stream, &layout)?;
    for first in (0..pairs.count()).step_by(sizing.pairs) {
        let problem = Problem {
            clouds: [sides[0].0, sides[1].0],
            offsets,
            scratch: scratch.ptr(arrays),
            arrivals: scratch.ptr(arrivals),
            tolerance,
            axes: pairs.x.width as u32,
            squared: options.squared.into(),
            has_matrix: sizing.has_matrix.into(),
            first_pair: first as u32,
            max_nodes: sizing.max_nodes().map(|count| count as u32),
            max_arcs: sizing.max_arcs() as u32,
            unused: 0,
        };
        // SAFETY: each pair has scratch for the longest clouds and a counter, and the results have room for all pairs.
        unsafe { solve(stream, problem, results, &sizing, sizing.pairs.min(pairs.count() - first)) }?;
    }
    Ok(plan)
}

/// Queues all launches for `pairs` pairs.
///
/// # Safety
/// The problem's scratch was laid out by `sizing`, and it, its counters and the results have room for these pairs.
unsafe fn solve<T: Real>(
    stream: &Stream,
    problem: Problem<T>,
    results: Results<T>,
    sizing: &Sizing,
    pairs: usize,
) -> Result<()> {
    let [advance, flow, scan] = programs::<T>();
    let teams = Launch::grid([sizing.team, pairs, 1], TEAM_THREADS);
    let teams = if sizing.team > 1 { teams.cooperative() } else { teams };
    let scans = Launch::grid([sizing.scan_blocks, pairs, 1], SCAN_THREADS);
    let squares = Launch::grid([sizing.max_nodes().iter().product::<usize>() / (32 * 32), pairs, 1], SCAN_THREADS);
    let (axes, flow_arguments) =
        (problem.axes as usize, (problem, sizing.flow_budget as u32, sizing.shared_bytes as u32));
    // SAFETY: the caller's promise.
    unsafe {
        let advance = |step| {
            let arguments = (problem, results, u32::from(step == 0), u32::from(step == sizing.steps));
            stream.launch(&advance, "advance", teams.shared(SORT_BYTES), arguments)
        };
        stream.fill_bytes(problem.arrivals, pairs, 0)?;
        advance(0)?;
        for first in (3..axes).step_by(sizing.axes_a_launch).take_while(|_| sizing.has_matrix) {
            let end = axes.min(first + sizing.axes_a_launch);
            stream.launch(&scan, "fill_matrix", squares, (problem, first as u32, end as u32))?;
        }
        for step in 1..=sizing.steps {
            stream.launch(&flow, "continue_flows", teams.shared(sizing.shared_bytes), flow_arguments)?;
            for is_second in [0_u32, 1] {
                stream.launch(&scan, "scan", scans, (problem, is_second, sizing.scan_budget as u32))?;
            }
            advance(step)?;
        }
    }
    Ok(())
}
