//! The launch of build.cu.

use polykern_gpu::{Layout, Program, Ptr, Scratch, Source, Stream};

use super::search::Cloud;
use crate::base::gpu::{BatchArgument, mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::base::spatial::cuda::{CurvePlan, CurveWork};
use crate::{Real, Result};

static BUILD: Source = source!(
    "build.cu",
    "split.cuh",
    "tree.cuh",
    "../../base/gpu/records.cuh",
    "../../base/spatial/curve.cuh",
    "../../base/spatial/box.cuh",
    "../../base/spatial/clouds.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh",
);

const LEVELS: usize = 4;

/// Entries and nodes are made of whole pieces.
type Piece = [u32; 4];

/// `Tree` in tree.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Tree {
    entries: Ptr<Piece>,
    levels: [Ptr<Piece>; LEVELS],
    finite: Ptr<u32>,
    leftovers: Ptr<u32>,
    leftover_count: Ptr<u32>,
}

mirror!(Tree as "Tree" in "tree.cuh" { entries, levels, finite, leftovers, leftover_count });

/// `Build` in build.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Build<T> {
    points: Ptr<T>,
    clouds: BatchArgument,
    work: CurveWork,
    tree: Tree,
    dims: u32,
    unused: u32,
}

mirror!(Build<T> as "Build" in "build.cu" { points, clouds, work, tree, dims, unused });

/// The trees of the points and of the queries, which may be the same one.
pub(super) struct Trees {
    pub points: Tree,
    pub queries: Tree,
    _scratch: Scratch,
}

/// The axes that the kernels work on, for clouds of this width.
pub(super) fn axes(width: usize) -> usize {
    width.max(3)
}

pub(super) fn program<T: Real>(width: usize, all_large: bool) -> Program {
    Program::new(&BUILD).with_type::<T>("Real").with("AXES", axes(width)).with("ALL_LARGE", all_large)
}

/// Builds the trees of one batch or of two.
pub(super) fn build<T: Real, const N: usize>(stream: &Stream, clouds: [&Cloud<T>; N]) -> Result<Trees> {
    let (width, mut layout, mut device) = (clouds[0].batch.width, Layout::default(), stream.properties());
    device.multiprocessors = (device.multiprocessors / N).max(1);
    let pieces = |coordinates: usize| (coordinates * size_of::<T>() + size_of::<u32>()).div_ceil(size_of::<Piece>());
    let (entry, node) = (pieces(axes(width)), pieces(2 * axes(width)));
    let mut plans = Vec::with_capacity(N);
    for cloud in clouds {
        plans.push(CurvePlan::new(&mut layout, &cloud.batch, device)?);
    }
    let slots = clouds.map(|cloud| {
        let (rows, items) = (cloud.batch.rows(), cloud.batch.items);
        let levels: [_; LEVELS] = std::array::from_fn(|level| layout.add(((rows >> (5 * (level + 1))) + items) * node));
        (layout.add(rows), layout.add(rows * entry), levels, layout.add(items + 1), layout.add(1))
    });
    let scratch = Scratch::new(stream, &layout)?;
    let prepare = |side: usize| -> Result<Build<T>> {
        let (order, entries, levels, finite, leftover_count) = slots[side];
        let levels = levels.map(|slot| scratch.ptr(slot));
        // The order is not needed after the build.
        let (leftovers, leftover_count) = (scratch.ptr(order), scratch.ptr(leftover_count));
        Ok(Build {
            points: clouds[side].values,
            clouds: clouds[side].table.argument,
            work: plans[side].prepare(stream, &scratch, scratch.ptr(order))?,
            tree: Tree {
                entries: scratch.ptr(entries),
                levels,
                finite: scratch.ptr(finite),
                leftovers,
                leftover_count,
            },
            dims: width as u32,
            unused: 0,
        })
    };
    let first = prepare(0)?;
    let second = if N > 1 { prepare(1)? } else { first };
    let all_large = N == 1 && clouds[0].batch.table().is_none() && clouds[0].batch.max_rows > TEAM_THREADS;
    // SAFETY: the scratch holds every row, and the nodes as `Tree::nodes` places them.
    unsafe {
        stream.launch(&program::<T>(width, all_large), "build_trees", CurvePlan::launch(&plans), (first, second))
    }?;
    Ok(Trees { points: first.tree, queries: second.tree, _scratch: scratch })
}
