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
    "certificate.cuh",
    "coinciding.cuh",
    "initial.cuh",
    "swaps.cuh",
    "paths.cuh",
    "lift.cuh",
    "bids.cuh",
    "team.cuh",
    "pause.cuh",
    "scan.cuh",
    "tiles.cuh",
    "auction.cuh",
    "crew.cuh",
    "../../base/gpu/uniform.cuh"
);
static GRADIENT: Source = source!("gradient.cu", "../slope.cuh");

/// At least the shared memory that crew.cuh, pause.cuh and auction.cuh declare.
const BLOCK_STATE_BYTES: usize = 6 << 10;
/// The size of `TeamState` in crew.cuh, and the most blocks that it serves.
const TEAM_STATE_BYTES: usize = 4608;
const MAX_TEAM: usize = 256;

/// The size of `Bookmark` in solve.cu.
const BOOKMARK_BYTES: usize = 512;
/// The clock cycles after which a launch ends at the next chance: about a third of a second.
const LAUNCH_CYCLES: i64 = 1 << 29;
/// More launches would fill the driver's queue, and make the call wait.
const MAX_LAUNCHES: usize = 480;
/// A scan never skips any of this many targets, so their order is not worth two launches.
const ALWAYS_SCANNED: usize = 128;
/// A further block of a team needs this many rows of a full scan to make up for the cost of the barriers.
const ROWS_A_BLOCK: usize = 256;

/// From this many blocks on, a team is quicker if all of them bid, with the prices in global memory. A large cloud
/// has so many bids in a round that fewer blocks suffice.
const MIN_BIDDING_TEAM: usize = 48;
const MIN_LARGE_BIDDING_TEAM: usize = 4;
const LARGE_CLOUD: usize = 12_000;
/// A pair with its prices in shared memory takes one launch. With more points, slow `f64` could make that too long.
const MAX_SHARED_WITH_SLOW_F64: usize = 2048;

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
        32 * (32 * candidate + 14 * self.price_bytes() + 192)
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
    /// The launches that share the work, and the clock cycles that each but the last may take.
    pub launches: usize,
    pub cycles: i64,
    /// The most targets that the scratch holds.
    capacity: usize,
}

pub(super) fn plan<T: Real>(pairs: &Pairs, options: &Options, device: Properties) -> Plan {
    let capacity = pairs.longest().max(1).next_multiple_of(128);
    let team = (device.multiprocessors / pairs.count().max(1)).min(capacity / ROWS_A_BLOCK).clamp(1, MAX_TEAM);
    let mut variant =
        Variant { precise: !options.tries_f32::<T>(pairs.longest()), shared: true, wide: pairs.x.width > 3 };
    // Scans outweigh all else for wide points, so one variant serves them.
    variant.shared = !variant.wide
        && (!variant.precise || device.is_data_centre() || capacity <= MAX_SHARED_WITH_SLOW_F64)
        && team < if capacity < LARGE_CLOUD { MIN_BIDDING_TEAM } else { MIN_LARGE_BIDDING_TEAM }
        && variant.shared_bytes(capacity) + BLOCK_STATE_BYTES <= device.shared_memory;
    // With more pairs than multiprocessors, several small blocks on each hide each other's latency.
    let crowded = pairs.count() > device.multiprocessors && 4 * variant.shared_bytes(capacity) < device.shared_memory;
    let threads = if crowded { 256 } else { variant.most_threads() }.min(2 * capacity);
    let launches = launches(pairs, variant, capacity, device);
    Plan { variant, threads, team, launches, cycles: LAUNCH_CYCLES, capacity }
}

/// Far more launches than the work needs on a slow card: a spare one takes microseconds.
fn launches(pairs: &Pairs, variant: Variant, capacity: usize, device: Properties) -> usize {
    let points_each = pairs.count().saturating_mul(capacity) / device.multiprocessors;
    let terms_of_a_full_scan = points_each.saturating_mul(capacity).saturating_mul(pairs.x.width);
    let slowness = if variant.wide { 8 } else { 1 } * if variant.precise { 32 } else { 1 };
    let for_scans = terms_of_a_full_scan / ((1 << 25) / slowness);
    (1 + points_each / 1024 + capacity / 4096 + for_scans).min(MAX_LAUNCHES)
}

impl Plan {
    /// The plan for the pairs whose `f32` prices have run out of digits.
    pub fn in_f64(self, pairs: &Pairs, device: Properties) -> Self {
        let variant = Variant { precise: true, shared: false, ..self.variant };
        let launches = self.launches.max(launches(pairs, variant, self.capacity, device));
        Self { variant, threads: self.threads.min(variant.most_threads()), launches, ..self }
    }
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

/// `Demands` in phases.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Demands {
    tolerance: f64,
    effort: u32,
    squared: u32,
}

mirror!(Demands as "Demands" in "phases.cuh" { tolerance, effort, squared });

/// `Problem` in solve.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Problem<T> {
    x: SideArgument<T>,
    y: SideArgument<T>,
    results: Results<T>,
    demands: Demands,
    axes: u32,
    pairs: u32,
    columns: u32,
    unused: u32,
}

mirror!(Problem<T> as "Problem" in "solve.cu" { x, y, results, demands, axes, pairs, columns, unused });

/// `Workspace` in solve.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Workspace {
    auctions: Ptr<u8>,
    states: Ptr<u8>,
    bookmarks: Ptr<u8>,
    next_tasks: Ptr<u32>,
    team_bytes: u64,
    team_size: u32,
    capacity: u32,
}

mirror!(Workspace as "Workspace" in "solve.cu" {
    auctions, states, bookmarks, next_tasks, team_bytes, team_size, capacity,
});

/// `Turn` in solve.cu.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Turn {
    cycles: i64,
    earlier_launches: u32,
    may_give_up: u32,
    only_given_up: u32,
    unused: u32,
}

mirror!(Turn as "Turn" in "solve.cu" { cycles, earlier_launches, may_give_up, only_given_up, unused });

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
    let sorted = plan.capacity > ALWAYS_SCANNED;
    let (x, y) = (Side::new(stream, &pairs.x, clouds[0], sorted)?, Side::new(stream, &pairs.y, clouds[1], sorted)?);
    let problem = Problem {
        x: x.argument,
        y: y.argument,
        results,
        demands: Demands { tolerance: options.tolerance, effort: options.effort, squared: options.squared.into() },
        axes: pairs.x.width as u32,
        pairs: pairs.count() as u32,
        columns: if pairs.crossed { pairs.y.items as u32 } else { 0 },
        unused: 0,
    };
    let may_give_up = !plan.variant.precise && options.needs_f64::<T>(pairs.longest());
    launch_series(stream, problem, pairs, plan, Turn { may_give_up: may_give_up.into(), ..Turn::default() })?;
    if !may_give_up {
        return Ok(());
    }
    let plan = plan.in_f64(pairs, stream.properties());
    launch_series(stream, problem, pairs, plan, Turn { only_given_up: 1, ..Turn::default() })
}

/// Queues the launches of one variant. Each goes on where the one before has stopped.
fn launch_series<T: Real>(stream: &Stream, problem: Problem<T>, pairs: &Pairs, plan: Plan, turn: Turn) -> Result<()> {
    let Plan { variant, threads, team, launches, cycles, capacity } = plan;
    let (program, shared) = (variant.program::<T>(), variant.shared_bytes(capacity));
    let resident =
        || stream.device().kernel(&program, "solve_pairs")?.resident_blocks(Launch::new(1, threads).shared(shared));
    let all_fit = team == 1 && pairs.count() <= stream.properties().multiprocessors;
    let resident = if all_fit { pairs.count() } else { resident()?.max(1) };
    // A team waits at barriers, so all its blocks must run at once, and its helpers know one pair only.
    let (team, teams) = (team.min(resident / pairs.count()).clamp(1, MAX_TEAM), resident.min(pairs.count()));
    let launch = Launch::new(teams * team, threads).shared(shared);
    let launch = if team > 1 { launch.cooperative() } else { launch };
    let launches = if variant.shared && teams == pairs.count() { 1 } else { launches };

    let (team_bytes, state_bytes) =
        (variant.team_bytes(pairs, capacity), if team > 1 { teams } else { 1 } * TEAM_STATE_BYTES);
    let mut layout = Layout::default();
    let slots =
        [teams.saturating_mul(team_bytes), state_bytes, teams * BOOKMARK_BYTES].map(|bytes| layout.add::<u8>(bytes));
    let next_tasks = layout.add::<u32>(32 * teams * team);
    let scratch = Scratch::new(stream, &layout)?;
    let [auctions, states, bookmarks] = slots.map(|slot| scratch.ptr(slot));
    let space = Workspace {
        auctions,
        states,
        bookmarks,
        next_tasks: scratch.ptr(next_tasks),
        team_bytes: team_bytes as u64,
        team_size: team as u32,
        capacity: capacity as u32,
    };
    if team > 1 || teams < pairs.count() {
        // SAFETY: the scratch has these bytes.
        unsafe { stream.fill_bytes(states, state_bytes, 0) }?;
    }
    for index in 0..launches {
        let cycles = if index + 1 < launches { cycles } else { i64::MAX };
        let turn = Turn { cycles, earlier_launches: index as u32, ..turn };
        // SAFETY: each team has scratch for the longest cloud, and the results have an entry for every pair.
        unsafe { stream.launch(&program, "solve_pairs", launch, (problem, space, turn)) }?;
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
