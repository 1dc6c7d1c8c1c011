//! The filter on a GPU: round both sides to float16, list candidates on the tensor cores, and rank them.

mod plan;

use polykern_gpu::{Launch, Layout, Program, Ptr, Scratch, Source, Stream};

pub(in crate::neighbors) use self::plan::{Plan, is_faster};
use crate::base::gpu::{BatchArgument, mirror, source};
use crate::neighbors::cuda::search::{Cloud, Search, listing_program};
use crate::neighbors::request::SearchSpec;
use crate::{Real, Result};

static ROUND: Source = source!("round.cu", "filter.cuh", "../../../base/spatial/clouds.cuh");
static RANK: Source = source!(
    "rank.cu",
    "filter.cuh",
    "../../cuda/best.cuh",
    "../../../base/gpu/tensor_cores.cuh",
    "../../../base/spatial/clouds.cuh",
);

/// The bits of filter.cu's `scans`.
const FIRST_SCAN: u32 = 1;
const SECOND_SCAN: u32 = 2;

/// `Side` in filter.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    values: Ptr<f32>,
    rounded: Ptr<[u16; 8]>,
    biases: Ptr<f32>,
    clouds: BatchArgument,
}

mirror!(Side as "Side" in "filter.cuh" { values, rounded, biases, clouds });

/// `Filter` in filter.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Filter {
    points: Side,
    queries: Side,
    centres: Ptr<f32>,
    scales: Ptr<f32>,
    largest_norms: Ptr<u32>,
    offsets_are_valid: Ptr<u32>,
    counts: Ptr<u32>,
    minima: Ptr<u32>,
    result: Ptr<u32>,
    spare: Ptr<u32>,
    dims: u32,
    vectors: u32,
    k: u32,
    capacity: u32,
    groups: u32,
    longest_stride: u32,
}

mirror!(Filter as "Filter" in "filter.cuh" {
    points, queries, centres, scales, largest_norms, offsets_are_valid, counts, minima, result, spare, dims, vectors, k,
    capacity, groups, longest_stride,
});

/// A word for each query, which is zero if the filter has answered it.
pub(in crate::neighbors) struct Pending {
    pub flags: Ptr<u32>,
    _scratch: Scratch,
}

/// Answers the queries that it can, if a filter suits the search.
pub(in crate::neighbors) fn try_filter<T: Real>(
    stream: &Stream,
    clouds @ [points, queries]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
    search: Search<T>,
) -> Result<Option<Pending>> {
    if !is_faster(&spec, &points.batch, &queries.batch) {
        return Ok(None);
    }
    let plan = Plan::new(&points.batch, &queries.batch, points.is_same(stream, queries)?, spec.k, stream.properties());
    filter(stream, plan, clouds, spec, search).map(Some)
}

/// `T` is `f32`. There is at least one query, and `k` is from 1 to 128.
pub(super) fn filter<T: Real>(
    stream: &Stream,
    plan: Plan,
    [points, queries]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
    search: Search<T>,
) -> Result<Pending> {
    let (items, width, rows) = (points.batch.items, points.batch.width, queries.batch.rows());
    let (vectors, groups) = (width.div_ceil(8), if plan.parts > 1 { plan.variant.groups } else { 0 });
    let (is_self, mut layout) = (points.is_same(stream, queries)?, Layout::default());
    let mut copy = |rows: usize| (layout.add(rows * vectors), layout.add(rows));
    let of_points = copy(points.batch.rows());
    let of_queries = if is_self { of_points } else { copy(rows) };
    let (centres, scales, largest_norms) = (layout.add(items * width), layout.add(items), layout.add(items));
    let (offsets_are_valid, counts, minima) = (layout.add(1), layout.add(rows), layout.add(rows * groups));
    let spare = layout.add(rows * (plan.capacity - 2 * spec.k));
    let scratch = Scratch::new(stream, &layout)?;
    let side = |cloud: &Cloud<T>, (rounded, biases)| Side {
        values: cloud.values.cast(),
        rounded: scratch.ptr(rounded),
        biases: scratch.ptr(biases),
        clouds: cloud.table.argument,
    };
    let filter = Filter {
        points: side(points, of_points),
        queries: side(queries, of_queries),
        centres: scratch.ptr(centres),
        scales: scratch.ptr(scales),
        largest_norms: scratch.ptr(largest_norms),
        offsets_are_valid: scratch.ptr(offsets_are_valid),
        counts: scratch.ptr(counts),
        minima: scratch.ptr(minima),
        result: search.indices.cast(),
        spare: scratch.ptr(spare),
        dims: width as u32,
        vectors: vectors as u32,
        k: spec.k as u32,
        capacity: plan.capacity as u32,
        groups: groups as u32,
        longest_stride: plan.longest_stride as u32,
    };

    let (round, scan) = (Program::new(&ROUND), plan.variant.program());
    let all_rows = Launch::grid([rows.max(points.batch.rows()).div_ceil(32), if is_self { 1 } else { 2 }, 1], 256);
    let launches: &[u32] = if plan.parts > 1 { &[FIRST_SCAN, SECOND_SCAN] } else { &[FIRST_SCAN | SECOND_SCAN] };
    // SAFETY: the kernels read rows within the batches' spans, and the scratch has the sizes that `filter` states. A
    // row of the result has room for 2k candidates.
    unsafe {
        stream.launch(&round, "choose_frames", Launch::new(items, 256), (filter,))?;
        stream.launch(&round, "round_rows", all_rows.early(), (filter,))?;
        for &scans in launches {
            stream.launch(&scan, "filter_points", plan.launch().early(), (filter, scans))?;
        }
        let warp_each = Launch::new(rows.div_ceil(4), 128).early();
        stream.launch(&listing_program(&RANK, spec), "rank_candidates", warp_each, (search, filter))?;
    }
    Ok(Pending { flags: filter.counts, _scratch: scratch })
}

#[cfg(test)]
pub(super) fn programs(architecture: u32) -> Vec<Program> {
    use crate::neighbors::request::Metric;
    let card = polykern_gpu::Properties::of_card(architecture);
    let scans = [(16, 1), (32, 64), (64, 1)].map(|(width, k)| plan::Variant::new(width, k, card).program());
    let ranks = [1, 128].map(|k| listing_program(&RANK, SearchSpec::<f32>::nearest(k, Metric::Squared).unwrap()));
    scans.into_iter().chain(ranks).chain([Program::new(&ROUND)]).collect()
}
