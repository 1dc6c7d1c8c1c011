//! Which kernel searches, and its launch.

use polykern_gpu::{Argument, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use crate::batch::Batch;
use crate::cuda::{BatchArgument, DeviceBatch, source};
use crate::neighbors::{Pair, Wanted};
use crate::sort::countable;
use crate::spatial::cuda::CurvePlan;
use crate::{Real, Result};

static BUILD: Source = source!(
    "build.cu",
    "tree.cuh",
    "../../spatial/curve.cuh",
    "../../spatial/box.cuh",
    "../../spatial/clouds.cuh",
    "../../sort/radix.cuh",
    "../../sort/team.cuh",
);
static SEARCH: Source =
    source!("search.cu", "best.cuh", "tree.cuh", "../../spatial/box.cuh", "../../spatial/clouds.cuh");
static TILED: Source = source!("tiled.cu", "best.cuh", "../../spatial/clouds.cuh");

const LEVELS: usize = 4;
const SEARCH_WARPS: usize = 4;
const TILE_QUERIES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::neighbors) enum Method {
    /// Build a tree, and give each query a warp. For up to three dimensions.
    Tree,
    /// A warp reads all of a query's cloud.
    Direct,
    /// A block compares tiles of queries and points.
    Tiled,
}

pub(in crate::neighbors) fn plan(pair: &Pair) -> Method {
    let (points, queries) = (pair.points.longest(), pair.queries.rows());
    let small = points <= 256 || (points <= 4096 && points * queries <= 1 << 24);
    match pair.points.width {
        ..=3 if !small => Method::Tree,
        ..=8 => Method::Direct,
        _ => Method::Tiled,
    }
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
struct Search<T> {
    values: [Ptr<T>; 2],
    indices: Ptr<i64>,
    distances: Ptr<T>,
    clouds: [BatchArgument; 2],
    squared_radius: f64,
    dims: u32,
    k: u32,
    squared: u64,
}

// SAFETY: the layout is that of its twin.
unsafe impl<T: Copy> Argument for Search<T> {}

/// `Tree` in tree.cuh. An entry has the size of four coordinates, and a node that of eight.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tree<T> {
    entries: Ptr<[T; 4]>,
    levels: [Ptr<[T; 8]>; LEVELS],
    finite: Ptr<u32>,
}

// SAFETY: the layout is that of its twin.
unsafe impl<T: Copy> Argument for Tree<T> {}

pub(super) fn build_program<T: Real>() -> Program {
    Program::new(&BUILD).with_type::<T>("Real")
}

pub(super) fn program<T: Real>(method: Method, wanted: Wanted<T>) -> Program {
    let program = Program::new(if method == Method::Tiled { &TILED } else { &SEARCH }).with_type::<T>("Real");
    program.with("SLOTS", wanted.k.div_ceil(32).min(4).next_power_of_two()).with("BALL", wanted.ball.is_some())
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
    // SAFETY: the scratch has room for every row, and for the nodes as `Tree::nodes` places them.
    unsafe { stream.launch(&build_program::<T>(), "build_trees", launch, arguments) }?;
    Ok((tree, scratch))
}

/// Fills `indices` and, unless it is a ball query, `distances`. They hold `k` entries for each row of the queries.
pub(in crate::neighbors) fn search<T: Real>(
    stream: &Stream,
    method: Method,
    [points, queries]: [&Cloud<T>; 2],
    wanted: Wanted<T>,
    indices: Ptr<i64>,
    distances: Ptr<T>,
) -> Result<()> {
    let rows = queries.batch.rows();
    if rows == 0 || wanted.k == 0 {
        return Ok(());
    }
    let search = Search {
        values: [points.values, queries.values],
        indices,
        distances,
        clouds: [points.table.argument, queries.table.argument],
        squared_radius: wanted.ball.unwrap_or_default().as_f64(),
        dims: points.batch.width as u32,
        k: wanted.k as u32,
        squared: wanted.squared.into(),
    };
    let (program, warp_each) = (program(method, wanted), Launch::new(rows.div_ceil(SEARCH_WARPS), 32 * SEARCH_WARPS));
    // SAFETY: the kernels read rows within the batches' spans, and write `k` entries for each query.
    unsafe {
        match method {
            Method::Tree => {
                let (tree, _scratch) = build_tree(stream, points)?;
                stream.launch(&program, "search_tree", warp_each, (search, tree))?
            }
            Method::Direct => stream.launch(&program, "search_direct", warp_each, (search,))?,
            Method::Tiled => {
                let blocks = rows / queries.batch.room * queries.batch.room.div_ceil(TILE_QUERIES);
                stream.launch(&program, "search_tiled", Launch::new(blocks, 256), (search,))?
            }
        }
    }
    Ok(())
}
