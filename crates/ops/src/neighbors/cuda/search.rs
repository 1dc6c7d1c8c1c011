//! Which kernel searches, and its launch.

use polykern_gpu::{ErrorSlot, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use crate::base::batch::Batch;
use crate::base::gpu::{BatchArgument, DeviceBatch, mirror, source};
use crate::base::sort::countable;
use crate::base::spatial::cuda::CurvePlan;
use crate::neighbors::request::{Metric, Pair, SearchSpec};
use crate::neighbors::wide::cuda::try_filter;
use crate::{Real, Result};

static BUILD: Source = source!(
    "build.cu",
    "tree.cuh",
    "../../base/spatial/curve.cuh",
    "../../base/spatial/box.cuh",
    "../../base/spatial/clouds.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh",
);
static SEARCH: Source =
    source!("search.cu", "best.cuh", "tree.cuh", "../../base/spatial/box.cuh", "../../base/spatial/clouds.cuh");
static TILED: Source = source!("tiled.cu", "best.cuh", "../../base/spatial/clouds.cuh");

const LEVELS: usize = 4;
const SEARCH_WARPS: usize = 4;
const TILE_QUERIES: usize = 32;
/// The most neighbours that one pass finds.
const LONGEST_LIST: usize = 128;
/// A block's part of a cloud has at least this many coordinates, or merging would cost more than sharing gains.
const MIN_PART_VALUES: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::neighbors) enum Method {
    /// Build a tree, and give each query a warp. For up to three dimensions.
    Tree,
    /// A warp reads all of a query's cloud. For up to three dimensions.
    Direct,
    /// A block compares tiles of queries and points. This many blocks share each cloud.
    Tiled { parts: usize },
}

pub(in crate::neighbors) fn plan(pair: &Pair, k: usize, device: Properties) -> Method {
    let (points, width) = (pair.points.longest(), pair.points.width);
    if width > 3 {
        let idle = 4 * device.multiprocessors / tiled_blocks(&pair.queries).max(1);
        let worthwhile = points.saturating_mul(width) / MIN_PART_VALUES;
        return Method::Tiled { parts: if k > LONGEST_LIST { 1 } else { idle.min(worthwhile).max(1) } };
    }
    // What building the trees costs, in distances between a query and a point.
    let building = 8_500_000 + pair.points.items.saturating_mul(70_000);
    let direct = points <= 128 || (points <= 4096 && points.saturating_mul(pair.queries.rows()) <= building);
    if direct { Method::Direct } else { Method::Tree }
}

fn tiled_blocks(queries: &Batch) -> usize {
    queries.max_rows.div_ceil(TILE_QUERIES) * if queries.is_packed() { 1 } else { queries.items }
}

/// One side of a call, ready for kernels.
pub(in crate::neighbors) struct Cloud<'a, T> {
    pub batch: Batch<'a>,
    pub table: DeviceBatch,
    pub values: Ptr<T>,
}

impl<'a, T: Real> Cloud<'a, T> {
    pub fn new(stream: &Stream, batch: Batch<'a>, values: View<T>) -> Result<Self> {
        countable(batch.rows().max(batch.width))?;
        Ok(Self { batch, table: DeviceBatch::new(stream, &batch)?, values: values.ptr_on(stream, batch.names.array)? })
    }
}

/// `Search` in best.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::neighbors) struct Search<T> {
    points: Ptr<T>,
    queries: Ptr<T>,
    pub indices: Ptr<i64>,
    distances: Ptr<T>,
    counts: Ptr<u32>,
    starts: Ptr<u32>,
    pending: Ptr<u32>,
    point_clouds: BatchArgument,
    query_clouds: BatchArgument,
    errors: ErrorSlot,
    squared_radius: f64,
    dims: u32,
    k: u32,
    squared: u32,
    bad_index: i32,
}

mirror!(Search<T> as "Search" in "best.cuh" {
    points, queries, indices, distances, counts, starts, pending, point_clouds, query_clouds, errors, squared_radius,
    dims, k, squared, bad_index,
});

impl<T: Real> Search<T> {
    pub fn new(
        [points, queries]: [&Cloud<T>; 2],
        spec: SearchSpec<T>,
        (indices, distances): (Ptr<i64>, Ptr<T>),
    ) -> Self {
        Self {
            points: points.values,
            queries: queries.values,
            indices,
            distances,
            counts: Ptr::NULL,
            starts: Ptr::NULL,
            pending: Ptr::NULL,
            point_clouds: points.table.argument,
            query_clouds: queries.table.argument,
            errors: ErrorSlot::NONE,
            squared_radius: spec.ball.unwrap_or_default().as_f64(),
            dims: points.batch.width as u32,
            k: spec.k as u32,
            squared: (spec.metric != Metric::Euclidean).into(),
            bad_index: -1,
        }
    }
}

/// `Tree` in tree.cuh. An entry has the size of four coordinates, and a node that of eight.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tree<T> {
    entries: Ptr<[T; 4]>,
    levels: [Ptr<[T; 8]>; LEVELS],
    finite: Ptr<u32>,
}

mirror!(Tree<T> as "Tree" in "tree.cuh" { entries, levels, finite });

pub(super) fn build_program<T: Real>() -> Program {
    Program::new(&BUILD).with_type::<T>("Real")
}

pub(super) fn program<T: Real>(method: Method, spec: SearchSpec<T>) -> Program {
    listing_program(if matches!(method, Method::Tiled { .. }) { &TILED } else { &SEARCH }, spec)
}

/// A kernel file that includes best.cuh.
pub(in crate::neighbors) fn listing_program<T: Real>(source: &'static Source, spec: SearchSpec<T>) -> Program {
    let program = Program::new(source).with_type::<T>("Real");
    let program = program.with("SLOTS", spec.k.min(LONGEST_LIST).div_ceil(32).next_power_of_two());
    program.with("BALL", spec.ball.is_some()).with("MANHATTAN", spec.metric == Metric::Manhattan)
}

pub(super) fn count_program<T: Real>(method: Method, spec: SearchSpec<T>) -> Program {
    program(method, SearchSpec { k: 1, ..spec }).with("COUNT", true)
}

/// The tree lives in the scratch.
fn build_tree<T: Real>(stream: &Stream, points: &Cloud<T>) -> Result<(Tree<T>, Scratch)> {
    let (rows, items, mut layout) = (points.batch.rows(), points.batch.items, Layout::default());
    let curve = CurvePlan::new(&mut layout, &points.batch, stream.properties())?;
    let (order, entries, finite) = (layout.add(rows), layout.add(rows), layout.add(items));
    let levels: [_; LEVELS] = std::array::from_fn(|level| layout.add((rows >> (5 * (level + 1))) + items));
    let scratch = Scratch::new(stream, &layout)?;
    let tree = Tree {
        entries: scratch.ptr(entries),
        levels: levels.map(|slot| scratch.ptr(slot)),
        finite: scratch.ptr(finite),
    };
    let (launch, work) = curve.prepare(stream, &scratch, scratch.ptr(order))?;
    let arguments = (points.values, points.batch.width as u32, points.table.argument, work, tree);
    // SAFETY: the scratch holds every row, and the nodes as `Tree::nodes` places them.
    unsafe { stream.launch(&build_program::<T>(), "build_trees", launch, arguments) }?;
    Ok((tree, scratch))
}

/// Searches `y` for each point of `x`, and `x` for each of `y`. Methods and results come in that order.
pub(super) fn search_both_ways<T: Real>(
    stream: &Stream,
    methods: [Method; 2],
    [x, y]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
    [of_x, of_y]: [(Ptr<i64>, Ptr<T>); 2],
) -> Result<()> {
    if methods != [Method::Direct; 2] {
        search(stream, methods[0], [y, x], spec, of_x.0, of_x.1)?;
        return search(stream, methods[1], [x, y], spec, of_y.0, of_y.1);
    }
    let launch = Launch::grid([x.batch.rows().max(y.batch.rows()).div_ceil(SEARCH_WARPS), 2, 1], 32 * SEARCH_WARPS);
    let arguments = (Search::new([y, x], spec, of_x), Search::new([x, y], spec, of_y));
    // SAFETY: as in `search`. A warp beyond its side's queries does nothing.
    Ok(unsafe { stream.launch(&program(Method::Direct, spec), "search_direct", launch, arguments) }?)
}

/// Fills `indices` and, unless it is a ball query, `distances`. They hold `k` entries for each row of the queries.
pub(in crate::neighbors) fn search<T: Real>(
    stream: &Stream,
    method: Method,
    [points, queries]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
    indices: Ptr<i64>,
    distances: Ptr<T>,
) -> Result<()> {
    if queries.batch.rows() == 0 || spec.k == 0 {
        return Ok(());
    }
    Searcher::new(stream, method, points)?.run(queries, spec, Outputs::Table { indices, distances })
}

#[derive(Clone, Copy)]
pub(super) enum Outputs<T> {
    /// `k` entries for each query.
    Table { indices: Ptr<i64>, distances: Ptr<T> },
    /// How many points each query's ball holds, up to `k`.
    Counts(Ptr<u32>),
    /// A ball's indices for each query, from its start to the next one's.
    Lists { indices: Ptr<i64>, starts: Ptr<u32> },
}

/// Points that are ready for any number of searches.
pub(super) struct Searcher<'a, T> {
    stream: &'a Stream,
    method: Method,
    points: &'a Cloud<'a, T>,
    tree: Option<(Tree<T>, Scratch)>,
}

impl<'a, T: Real> Searcher<'a, T> {
    pub fn new(stream: &'a Stream, method: Method, points: &'a Cloud<'a, T>) -> Result<Self> {
        let tree = (method == Method::Tree).then(|| build_tree(stream, points)).transpose()?;
        Ok(Self { stream, method, points, tree })
    }

    /// There is at least one query, and `k` is not zero.
    pub fn run(&self, queries: &Cloud<T>, spec: SearchSpec<T>, outputs: Outputs<T>) -> Result<()> {
        let (stream, rows) = (self.stream, queries.batch.rows());
        let blank = Search::new([self.points, queries], spec, (Ptr::NULL, Ptr::NULL));
        let (mut search, operation) = match outputs {
            Outputs::Table { indices, distances } => (Search { indices, distances, ..blank }, "ball_query"),
            Outputs::Counts(counts) => (Search { counts, ..blank }, "radius_search"),
            Outputs::Lists { indices, starts } => (Search { indices, starts, ..blank }, "radius_search"),
        };
        if spec.ball.is_some() {
            let problem = "item {} of points or queries holds NaN or infinity, or has an impossible size";
            search.errors = stream.error_slot(operation, problem)?;
        }
        let is_tiled = matches!(self.method, Method::Tiled { .. });
        let pending = if is_tiled { try_filter(stream, [self.points, queries], spec, search)? } else { None };
        search.pending = pending.as_ref().map_or(Ptr::NULL, |pending| pending.flags);
        let counts = matches!(outputs, Outputs::Counts(_));
        let program = if counts { count_program(self.method, spec) } else { program(self.method, spec) };
        let warp_each = Launch::new(rows.div_ceil(SEARCH_WARPS), 32 * SEARCH_WARPS);
        let tiled = |parts| Launch::grid([tiled_blocks(&queries.batch), parts, 1], 256);
        // SAFETY: the kernels read rows within the batches' spans, and write what `outputs` has room for.
        unsafe {
            match (self.method, &self.tree) {
                (_, Some((tree, _))) => stream.launch(&program, "search_tree", warp_each, (search, *tree))?,
                (Method::Tiled { parts }, _) if parts > 1 && !counts && spec.k <= LONGEST_LIST => {
                    let (mut layout, entries) = (Layout::default(), parts * rows * spec.k);
                    let slots = (layout.add(entries), layout.add(entries));
                    let scratch = Scratch::new(stream, &layout)?;
                    let (indices, distances) = (scratch.ptr(slots.0), scratch.ptr(slots.1));
                    let partial = Search { indices, distances, starts: Ptr::NULL, squared: 1, bad_index: -2, ..search };
                    stream.launch(&program, "search_tiled", tiled(parts), (partial,))?;
                    stream.launch(&program, "merge_parts", warp_each, (search, indices, distances, parts as u32))?
                }
                (Method::Tiled { .. }, _) => stream.launch(&program, "search_tiled", tiled(1), (search,))?,
                _ => stream.launch(&program, "search_direct", warp_each, (search, search))?,
            }
        }
        Ok(())
    }
}
