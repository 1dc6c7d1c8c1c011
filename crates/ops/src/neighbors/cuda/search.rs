//! Which kernel searches, and its launch.

use std::rc::Rc;

use polykern_gpu::{ErrorSlot, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::tree::{self, Trees};
use crate::base::batch::{Batch, Ints};
use crate::base::gpu::{BatchArgument, DeviceBatch, mirror, source};
use crate::base::sort::countable;
use crate::neighbors::request::{Metric, Pair, SearchSpec};
use crate::neighbors::wide::cuda::{is_faster as filter_is_faster, try_filter};
use crate::{Index, Real, Result};

static SEARCH: Source = source!(
    "search.cu",
    "distances.cuh",
    "best.cuh",
    "tree.cuh",
    "../../base/gpu/records.cuh",
    "../../base/spatial/box.cuh",
    "../../base/spatial/clouds.cuh"
);
static PACKETS: Source = source!(
    "packets.cu",
    "distances.cuh",
    "best.cuh",
    "tree.cuh",
    "../../base/gpu/records.cuh",
    "../../base/spatial/box.cuh",
    "../../base/spatial/clouds.cuh"
);
static TILED: Source = source!("tiled.cu", "best.cuh", "../../base/spatial/clouds.cuh");

const SEARCH_WARPS: usize = 4;
/// The warps on each multiprocessor that answer the queries which packets have given up on.
const LEFTOVER_WARPS: usize = 48;
const TILE_QUERIES: usize = 32;
/// The most neighbours that one pass finds.
const LONGEST_LIST: usize = 128;
/// A block's part of a cloud has at least this many coordinates, or merging would cost more than sharing gains.
const MIN_PART_VALUES: usize = 16_384;
/// The most axes that a tree has.
pub(in crate::neighbors) const MOST_AXES: usize = 8;
/// The most neighbours that a lane of packets.cu keeps.
pub(in crate::neighbors) const LONGEST_LANE_LIST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::neighbors) enum Method {
    /// Build a tree, and give each query a warp.
    Tree,
    /// Build a tree of the queries too, and give each of its leaves a warp. For a few nearest neighbours.
    Packets,
    /// A warp reads all of a query's cloud.
    Direct,
    /// A block compares tiles of queries and points, of any width. This many blocks share each cloud.
    Tiled { parts: usize },
}

pub(in crate::neighbors) fn plan<T>(pair: &Pair, spec: &SearchSpec<T>, device: Properties) -> Method {
    let (points, queries, width) = (pair.points.longest(), pair.queries.rows(), pair.points.width);
    // What building the trees costs, in distances between a query and a point.
    let building = 8_500_000 + pair.points.items.saturating_mul(70_000);
    let direct = points <= 128 || (points <= 4096 && points.saturating_mul(queries) <= building);
    // A few queries do not repay the building, and a warp alone reads long rows slowly.
    let tiled = match width {
        ..=3 => false,
        4..=5 => !direct && pair.queries.longest() < 2 * TILE_QUERIES,
        6..=MOST_AXES => direct || pair.queries.longest() < 2 * TILE_QUERIES,
        _ => true,
    };
    // A packet takes long, so they must fill the GPU. It also needs queries that lie as densely as the points.
    let packets = spec.ball.is_none()
        && spec.k <= LONGEST_LANE_LIST
        && pair.queries.items > 0
        && queries >= (200 + 25 * spec.k) * device.multiprocessors
        && 2 * queries >= pair.points.rows();
    if tiled || filter_is_faster(spec, &pair.points, &pair.queries) {
        let idle = 4 * device.multiprocessors / tiled_blocks(&pair.queries).max(1);
        let worthwhile = points.saturating_mul(width) / MIN_PART_VALUES;
        Method::Tiled { parts: idle.min(worthwhile).max(1) }
    } else if direct {
        Method::Direct
    } else if packets {
        Method::Packets
    } else {
        Method::Tree
    }
}

fn tiled_blocks(queries: &Batch) -> usize {
    queries.max_rows.div_ceil(TILE_QUERIES) * if queries.is_packed() { 1 } else { queries.items }
}

/// One side of a call, ready for kernels.
pub(in crate::neighbors) struct Cloud<'a, T> {
    pub batch: Batch<'a>,
    pub table: Rc<DeviceBatch>,
    pub values: Ptr<T>,
}

impl<'a, T: Real> Cloud<'a, T> {
    pub fn new(stream: &Stream, batch: Batch<'a>, values: View<T>) -> Result<Self> {
        countable(batch.rows().max(batch.width))?;
        let table = DeviceBatch::new(stream, &batch)?.into();
        Ok(Self { batch, table, values: values.ptr_on(stream, batch.names.array)? })
    }

    /// The other side of the call. Equal offsets on the host are sent only once.
    pub fn beside(&self, stream: &Stream, batch: Batch<'a>, values: View<T>) -> Result<Self> {
        let offsets = |of: &Batch<'a>| of.table().filter(|_| of.is_packed()).and_then(|table| table.host());
        if offsets(&batch).is_none() || offsets(&batch) != offsets(&self.batch) {
            return Self::new(stream, batch, values);
        }
        Ok(Self { batch, table: self.table.clone(), values: values.ptr_on(stream, batch.names.array)? })
    }

    /// Whether both are the same rows of one array, so that one tree serves both.
    pub fn is_same(&self, stream: &Stream, other: &Self) -> Result<bool> {
        let same_sizes = match (self.batch.table(), other.batch.table()) {
            (None, None) => true,
            (Some(Ints::Host(a)), Some(Ints::Host(b))) => a == b,
            (Some(Ints::Device32(a)), Some(Ints::Device32(b))) => address(stream, a)? == address(stream, b)?,
            (Some(Ints::Device64(a)), Some(Ints::Device64(b))) => address(stream, a)? == address(stream, b)?,
            _ => false,
        };
        Ok(same_sizes && self.values.address() == other.values.address() && self.batch.max_rows == other.batch.max_rows)
    }
}

fn address<I: Index>(stream: &Stream, table: View<I>) -> Result<u64> {
    Ok(table.ptr_on(stream, "the sizes")?.address())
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

pub(super) fn program<T: Real>(method: Method, spec: SearchSpec<T>, width: usize) -> Program {
    match method {
        Method::Tiled { .. } => listing_program(&TILED, spec),
        Method::Packets => {
            let list = if spec.k == 1 { 1 } else { spec.k.next_power_of_two().max(4) };
            listing_program(&PACKETS, spec).with("AXES", tree::axes(width)).with("LIST", list)
        }
        _ => listing_program(&SEARCH, spec).with("AXES", tree::axes(width)),
    }
}

/// A kernel file that includes best.cuh.
pub(in crate::neighbors) fn listing_program<T: Real>(source: &'static Source, spec: SearchSpec<T>) -> Program {
    let program = Program::new(source).with_type::<T>("Real");
    let program = program.with("SLOTS", spec.k.min(LONGEST_LIST).div_ceil(32).next_power_of_two());
    program.with("BALL", spec.ball.is_some()).with("MANHATTAN", spec.metric == Metric::Manhattan)
}

pub(super) fn count_program<T: Real>(method: Method, spec: SearchSpec<T>, width: usize) -> Program {
    program(method, SearchSpec { k: 1, ..spec }, width).with("COUNT", true)
}

fn warp_each(rows: usize, searches: usize) -> Launch {
    Launch::grid([rows.div_ceil(SEARCH_WARPS), searches, 1], 32 * SEARCH_WARPS)
}

/// Runs one search, or also a second one that goes from the points to the queries. `queries` has a batch for each.
///
/// # Safety
/// The trees are new, and they and the results fit the searches.
unsafe fn search_packets<T: Real, const N: usize>(
    stream: &Stream,
    searches: [Search<T>; N],
    queries: [&Batch; N],
    trees: &Trees,
    spec: SearchSpec<T>,
) -> Result<()> {
    let [of_packets, of_leftovers] =
        [Method::Packets, Method::Tree].map(|method| program(method, spec, queries[0].width));
    let leaves = queries.map(|batch| batch.rows() / 32 + batch.items).into_iter().max().unwrap_or(0);
    let arguments = (searches[0], searches[N - 1], trees.points, trees.queries);
    // SAFETY: the caller's promise. A warp beyond its side's queries does nothing.
    unsafe {
        stream.launch(&of_packets, "search_packets", warp_each(leaves, N), arguments)?;
        let warps = LEFTOVER_WARPS * stream.properties().multiprocessors;
        Ok(stream.launch(&of_leftovers, "search_leftovers", warp_each(warps, N), arguments)?)
    }
}

/// Searches `y` for each point of `x`, and `x` for each of `y`. Methods and results come in that order.
pub(in crate::neighbors) fn search_both_ways<T: Real>(
    stream: &Stream,
    methods: [Method; 2],
    [x, y]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
    [of_x, of_y]: [(Ptr<i64>, Ptr<T>); 2],
) -> Result<()> {
    let [first, second] = [Search::new([y, x], spec, of_x), Search::new([x, y], spec, of_y)];
    let program = |method| program(method, spec, x.batch.width);
    let (x_rows, y_rows) = (x.batch.rows(), y.batch.rows());
    // SAFETY: as in `Searcher::run`. A warp beyond its side's queries does nothing.
    unsafe {
        match methods {
            [Method::Direct, Method::Direct] => stream.launch(
                &program(methods[0]),
                "search_direct",
                warp_each(x_rows.max(y_rows), 2),
                (first, second),
            )?,
            [Method::Packets, Method::Packets | Method::Tree] | [Method::Tree, Method::Packets] => {
                let trees = tree::build(stream, [y, x])?;
                search_packets(stream, [first, second], [&x.batch, &y.batch], &trees, spec)?
            }
            [Method::Tree, Method::Tree] => {
                let trees = tree::build(stream, [y, x])?;
                stream.launch(&program(methods[0]), "search_tree", warp_each(x_rows, 1), (first, trees.points))?;
                stream.launch(&program(methods[1]), "search_tree", warp_each(y_rows, 1), (second, trees.queries))?
            }
            _ => {
                search(stream, methods[0], [y, x], spec, of_x.0, of_x.1)?;
                search(stream, methods[1], [x, y], spec, of_y.0, of_y.1)?
            }
        }
    }
    Ok(())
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
    Searcher::new(stream, method, [points, queries])?.run(spec, Outputs::Table { indices, distances })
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

/// Points and queries that are ready for a search, or with a ball for several.
pub(super) struct Searcher<'a, T> {
    stream: &'a Stream,
    method: Method,
    points: &'a Cloud<'a, T>,
    queries: &'a Cloud<'a, T>,
    trees: Option<Trees>,
}

impl<'a, T: Real> Searcher<'a, T> {
    pub fn new(stream: &'a Stream, method: Method, [points, queries]: [&'a Cloud<'a, T>; 2]) -> Result<Self> {
        let trees = match method {
            Method::Tree => Some(tree::build(stream, [points])?),
            Method::Packets if points.is_same(stream, queries)? => Some(tree::build(stream, [points])?),
            Method::Packets => Some(tree::build(stream, [points, queries])?),
            _ => None,
        };
        Ok(Self { stream, method, points, queries, trees })
    }

    /// There is at least one query, and `k` is not zero.
    pub fn run(&self, spec: SearchSpec<T>, outputs: Outputs<T>) -> Result<()> {
        let (stream, queries, rows) = (self.stream, self.queries, self.queries.batch.rows());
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
        let program = (if counts { count_program } else { program })(self.method, spec, queries.batch.width);
        let warp_each = warp_each(rows, 1);
        let tiled = |parts| Launch::grid([tiled_blocks(&queries.batch), parts, 1], 256);
        // SAFETY: the kernels read rows within the batches' spans, and write what `outputs` has room for.
        unsafe {
            match (self.method, &self.trees) {
                (Method::Packets, Some(trees)) => search_packets(stream, [search], [&queries.batch], trees, spec)?,
                (_, Some(trees)) => {
                    stream.launch(&program, "search_tree", warp_each.early(), (search, trees.points))?
                }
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
