//! The GPU path. `solve.cu` describes the algorithm.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::{DeviceMatching, Gradients, Matching, Options, Pairs, matrix};
use crate::base::batch::{Batch, flat};
use crate::base::error::ensure;
use crate::base::gpu::{self, BatchArgument, DeviceBatch, mirror, source};
use crate::base::spatial::cuda::{CurveOrder, curve_order};
use crate::{Ints, Real, Result};

static SOLVE: Source = source!(
    "solve.cu",
    "phases.cuh",
    "initial.cuh",
    "paths.cuh",
    "bids.cuh",
    "team.cuh",
    "scan.cuh",
    "tiles.cuh",
    "auction.cuh"
);
static GRADIENT: Source = source!("gradient.cu");

/// At least the size of `BlockState` in auction.cuh.
const BLOCK_STATE_BYTES: usize = 6 << 10;
/// A scan never skips any of this many targets, so their order is not worth two launches.
const ALWAYS_SCANNED: usize = 128;
/// A further block of a team needs this many rows of a full scan to make up for the cost of the barriers.
const ROWS_A_BLOCK: usize = 256;

/// A compiled form of the solver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Variant {
    /// Prices are `f64`.
    pub precise: bool,
    /// Prices, owners and marks are in shared memory.
    pub shared: bool,
    /// Points have more than three axes.
    pub wide: bool,
}

impl Variant {
    pub fn program<T: Real>(self) -> Program {
        let program = Program::new(&SOLVE).with_type::<T>("Real");
        let program = if self.precise { program.with_type::<f64>("Work") } else { program.with_type::<f32>("Work") };
        let program = program.with("SHARED", self.shared).with("WIDE", self.wide);
        program.with("MAX_THREADS", self.most_threads()).with("TILE_BYTES", self.tile_bytes())
    }

    fn price_bytes(self) -> usize {
        if self.precise { 8 } else { 4 }
    }

    fn most_threads(self) -> usize {
        if self.precise { 512 } else { 1024 }
    }

    /// Scratch for 32 targets in the columns of auction.cuh, which checks this.
    fn tile_bytes(self) -> usize {
        let candidate = if self.shared { 2 } else { 4 };
        32 * (32 * candidate + 13 * self.price_bytes() + 64)
    }

    /// The columns, both clouds' further axes, and the costs of a list for each bidder and one for all dummy rows.
    fn team_bytes(self, pairs: &Pairs, capacity: usize) -> usize {
        let bidders = pairs.x.longest().min(pairs.y.longest());
        let numbers = 2 * capacity * pairs.x.width.saturating_sub(3) + 32 * (bidders + 1);
        capacity / 32 * self.tile_bytes() + numbers * self.price_bytes()
    }

    fn shared_bytes(self, capacity: usize) -> usize {
        if self.shared { capacity * (self.price_bytes() + 6) + capacity / 4 * self.price_bytes() } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub variant: Variant,
    pub threads: usize,
    /// The blocks that work on one pair.
    pub team: usize,
    /// The most targets that the scratch holds.
    capacity: usize,
}

pub(super) fn plan<T: Real>(pairs: &Pairs, options: &Options, device: Properties) -> Plan {
    let capacity = pairs.longest().max(1).next_multiple_of(128);
    let mut variant =
        Variant { precise: options.needs_f64::<T>(pairs.longest()), shared: true, wide: pairs.x.width > 3 };
    // Scans outweigh all else for wide points, so one variant serves them.
    variant.shared = !variant.wide && variant.shared_bytes(capacity) + BLOCK_STATE_BYTES <= device.shared_memory;
    // With more pairs than multiprocessors, several small blocks on each hide each other's latency.
    let crowded = pairs.count() > device.multiprocessors && 4 * variant.shared_bytes(capacity) < device.shared_memory;
    let threads = if crowded { 256 } else { variant.most_threads() }.min(2 * capacity);
    let team = (device.multiprocessors / pairs.count().max(1)).min(capacity / ROWS_A_BLOCK).max(1);
    Plan { variant, threads, team, capacity }
}

/// `Side` in solve.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct SideArgument<T> {
    points: Ptr<T>,
    order: Ptr<u32>,
    batch: BatchArgument,
}

mirror!(SideArgument<T> as "Side" in "solve.cu" { points, order, batch });

/// `Results` in solve.cu.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Results<T> {
    pub cost: Ptr<T>,
    pub lower_bound: Ptr<T>,
    pub converged: Ptr<bool>,
    pub assignment: Ptr<i64>,
    pub distances: Ptr<T>,
}

mirror!(Results<T> as "Results" in "solve.cu" { cost, lower_bound, converged, assignment, distances });

/// One side's clouds and their order, on the device for as long as this lives.
struct Side<T> {
    argument: SideArgument<T>,
    _arrays: (DeviceBatch, Option<CurveOrder<T>>),
}

impl<T: Real> Side<T> {
    fn new(stream: &Stream, batch: &Batch, points: View<T>, sorted: bool) -> Result<Self> {
        let (address, table) = (points.ptr_on(stream, batch.names.array)?, DeviceBatch::new(stream, batch)?);
        let curve = sorted.then(|| curve_order(stream, points, batch, &table)).transpose()?;
        let order = curve.as_ref().map_or(Ptr::NULL, |curve| curve.order.ptr());
        Ok(Self { argument: SideArgument { points: address, order, batch: table.argument }, _arrays: (table, curve) })
    }
}

fn checked<'a, T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    options: &Options<'a>,
    crossed: bool,
) -> Result<Pairs<'a>> {
    gpu::begin(stream)?;
    let pairs = Pairs::new(clouds[0].shape(), clouds[1].shape(), options, crossed)?;
    ensure!(u32::try_from(pairs.x.width).is_ok(), "the points have {} axes; use fewer than 2^32", pairs.x.width);
    gpu::check_finite(&pairs.x, clouds[0])?;
    gpu::check_finite(&pairs.y, clouds[1])?;
    Ok(pairs)
}

fn solve<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    pairs: &Pairs,
    options: &Options,
    plan: Plan,
    results: Results<T>,
) -> Result<()> {
    if pairs.count() == 0 {
        return Ok(());
    }
    if matrix::cuda::suits::<T>(pairs, options, stream.properties()) {
        return matrix::cuda::solve(stream, clouds, pairs, options, results);
    }
    let Plan { variant, threads, team, capacity } = plan;
    let sorted = capacity > ALWAYS_SCANNED;
    let (x, y) = (Side::new(stream, &pairs.x, clouds[0], sorted)?, Side::new(stream, &pairs.y, clouds[1], sorted)?);
    let (program, shared) = (variant.program::<T>(), variant.shared_bytes(capacity));
    let resident =
        || stream.device().kernel(&program, "solve_pairs")?.resident_blocks(Launch::new(1, threads).shared(shared));
    let all_fit = team == 1 && pairs.count() <= stream.properties().multiprocessors;
    let resident = if all_fit { pairs.count() } else { resident()?.max(1) };
    // A team waits at barriers, so all its blocks must run at once, and its helpers know one pair only.
    let (team, teams) = (team.min(resident / pairs.count()).max(1), resident.min(pairs.count()));
    let launch = Launch::new(teams * team, threads).shared(shared);

    let team_bytes = variant.team_bytes(pairs, capacity);
    let mut layout = Layout::default();
    let (auctions, counters) = (layout.add::<u8>(teams.saturating_mul(team_bytes)), layout.add::<u32>(1 + teams));
    let scratch = Scratch::new(stream, &layout)?;
    let arguments = (
        x.argument,
        y.argument,
        pairs.x.width as u32,
        pairs.count() as u32,
        if pairs.crossed { pairs.y.items as u32 } else { 0 },
        options.tolerance,
        u32::from(options.squared),
        options.effort,
        team as u32,
        capacity as u32,
        scratch.ptr(auctions),
        team_bytes as u64,
        scratch.ptr(counters),
        results,
    );
    // SAFETY: each team has scratch for the longest cloud, and the results have an entry for every pair.
    unsafe {
        if team > 1 || teams < pairs.count() {
            stream.fill_bytes(scratch.ptr(counters), 1 + teams, 0)?;
        }
        stream.launch(&program, "solve_pairs", if team > 1 { launch.cooperative() } else { launch }, arguments)?;
    }
    Ok(())
}

pub fn emd<T: Real>(stream: &Stream, x: View<T>, y: View<T>, options: &Options) -> Result<DeviceMatching<T>> {
    emd_with(stream, [x, y], options, |_| ())
}

/// `adjust` may change the plan.
pub(super) fn emd_with<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    options: &Options,
    adjust: impl FnOnce(&mut Plan),
) -> Result<DeviceMatching<T>> {
    let pairs = checked(stream, clouds, options, false)?;
    let (each, rows) = (pairs.shape(), pairs.x.shape(&[pairs.x.max_rows]));
    let matching = Matching {
        cost: stream.empty(&each)?,
        assignment: stream.empty(&rows)?,
        distances: stream.empty(&rows)?,
        lower_bound: stream.empty(&each)?,
        converged: stream.empty(&each)?,
    };
    let results = Results {
        cost: matching.cost.ptr(),
        lower_bound: matching.lower_bound.ptr(),
        converged: matching.converged.ptr(),
        assignment: matching.assignment.ptr(),
        distances: matching.distances.ptr(),
    };
    let mut plan = plan::<T>(&pairs, options, stream.properties());
    adjust(&mut plan);
    solve(stream, clouds, &pairs, options, plan, results)?;
    Ok(matching)
}

pub fn emd_matrix<T: Real>(stream: &Stream, a: View<T>, b: View<T>, options: &Options) -> Result<DeviceArray<T>> {
    let pairs = checked(stream, [a, b], options, true)?;
    let costs = stream.empty(&pairs.shape())?;
    let results = Results {
        cost: costs.ptr(),
        lower_bound: Ptr::NULL,
        converged: Ptr::NULL,
        assignment: Ptr::NULL,
        distances: Ptr::NULL,
    };
    solve(stream, [a, b], &pairs, options, plan::<T>(&pairs, options, stream.properties()), results)?;
    Ok(costs)
}

pub(super) fn gradient_program<T: Real>() -> Program {
    Program::new(&GRADIENT).with_type::<T>("Real")
}

pub fn emd_backward<T: Real>(
    stream: &Stream,
    x: View<T>,
    y: View<T>,
    assignment: View<i64>,
    cost_gradient: Option<View<T>>,
    distances_gradient: Option<View<T>>,
    options: &Options,
) -> Result<Gradients<DeviceArray<T>>> {
    let pairs = checked(stream, [x, y], options, false)?;
    let shapes = [cost_gradient, distances_gradient].map(|view| view.map(|view| view.shape()));
    pairs.check_results([Some(assignment.shape()), shapes[0], shapes[1]])?;
    if gpu::checking() {
        let [x_lengths, y_lengths] = options.lengths().map(|lengths| lengths.map(|lengths| lengths.read()).transpose());
        let (x_lengths, y_lengths) = (x_lengths?, y_lengths?);
        let on_host = Options {
            x_lengths: x_lengths.as_ref().map(Ints::from),
            y_lengths: y_lengths.as_ref().map(Ints::from),
            ..*options
        };
        Pairs::new(x.shape(), y.shape(), &on_host, false)?.check_partners(&flat(&assignment.to_host()?)?)?;
    }
    let optional = |view: Option<View<T>>, name| view.map_or(Ok(Ptr::NULL), |view| view.ptr_on(stream, name));
    let (x_table, y_table) = (DeviceBatch::new(stream, &pairs.x)?, DeviceBatch::new(stream, &pairs.y)?);
    let gradients = Gradients { x: stream.empty(x.shape())?, y: stream.zeros(y.shape())? };
    let arguments = (
        x.ptr_on(stream, "x")?,
        x_table.argument,
        y.ptr_on(stream, "y")?,
        y_table.argument,
        pairs.x.width as u32,
        assignment.ptr_on(stream, "assignment")?,
        u32::from(options.squared),
        optional(cost_gradient, "cost_gradient")?,
        optional(distances_gradient, "distances_gradient")?,
        gradients.x.ptr(),
        gradients.y.ptr(),
        gpu::index_errors(stream, "emd_backward")?,
    );
    let launch = Launch::new(pairs.x.rows().div_ceil(256), 256);
    // SAFETY: the shapes are checked above, and the kernel checks each partner.
    unsafe { stream.launch(&gradient_program::<T>(), "matching_gradient", launch, arguments) }?;
    Ok(gradients)
}
