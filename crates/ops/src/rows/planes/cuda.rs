//! The same on a GPU.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View, ViewMut};

use super::request::Request;
use crate::base::compiled::compiled;
use crate::base::gpu::{mirror, source};
use crate::base::sort::TEAM_THREADS;
use crate::rows::cuda::indices::RowIndices;
use crate::rows::cuda::tiling;
use crate::{Feature, Index, Result};

static GATHER: Source = source!("gather.cu", "../cuda/indices.cuh");
static SCATTER: Source = source!(
    "scatter.cu",
    "../cuda/group.cuh",
    "../cuda/indices.cuh",
    "../cuda/packs.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh",
);

/// As in the kernels.
const THREADS: usize = 512;
const MAX_PLANES: usize = 8;
/// A gather is cut into about so many blocks.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
/// The sums that a thread of scatter.cu takes at once, one from each of its planes.
const PACK_BYTES: usize = 16;
/// The shared memory of a scatter's tile, and the indices that a block sorts at once.
const TILE_BYTES: usize = 72 << 10;
const TILE_INDICES: usize = 4 * TEAM_THREADS;
/// A scatter with fewer groups of planes than this shares each group's tiles among several blocks. Their sums take no
/// more memory than the values do, or else than these bytes.
const SCATTER_BLOCKS: usize = 256;
const PARTS_BYTES: usize = 32 << 20;

/// [`gather`](super::gather) on a GPU.
pub fn gather<T: Feature, I: Index>(
    stream: &Stream,
    features: &View<T>,
    indices: &View<I>,
    weights: Option<View<T::Sum>>,
) -> Result<DeviceArray<T>> {
    let request = Request::of_features(features.shape(), indices.shape(), weights.map(|all| all.shape()))?;
    let mut out = stream.empty(&request.gathered_shape)?;
    gather_into(stream, out.view_mut(), features, indices, weights).map(|()| out)
}

/// [`gather_into`](super::gather_into) on a GPU.
pub fn gather_into<T: Feature, I: Index>(
    stream: &Stream,
    out: ViewMut<T>,
    features: &View<T>,
    indices: &View<I>,
    weights: Option<View<T::Sum>>,
) -> Result<()> {
    compiled!(gather_on::<T: Feature, I: Index>(stream, stream.properties(), out, *features, *indices, weights))
}

/// [`scatter_add`](super::scatter_add) on a GPU.
pub fn scatter_add<T: Feature, I: Index>(
    stream: &Stream,
    gradient: &View<T>,
    indices: &View<I>,
    weights: Option<View<T::Sum>>,
    size: usize,
) -> Result<DeviceArray<T>> {
    compiled!(add_tiles::<T: Feature, I: Index>(stream, *gradient, *indices, weights, size))
}

pub(super) fn programs<T: Feature>() -> [Program; 2] {
    [Program::new(&GATHER).with_type::<T>("Feature"), tiling::program::<T>(&SCATTER, PACK_BYTES / size_of::<T::Sum>())]
}

#[derive(Clone, Copy)]
#[repr(C)]
struct GatherPlan {
    channels: usize,
    count: u32,
    terms: u32,
    planes: u32,
    groups: u32,
    share: u32,
    parts: u32,
}

mirror!(GatherPlan as "GatherPlan" in "gather.cu" { channels, count, terms, planes, groups, share, parts });

impl GatherPlan {
    /// Blocks of up to so many planes, each with at least `least` results in a plane.
    fn new(request: &Request, planes: usize, least: usize, device: Properties) -> Self {
        let &Request { items, channels, count, terms, .. } = request;
        let groups = channels.div_ceil(planes);
        let parts =
            (BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors).div_ceil(items * groups).min(count / least).max(1);
        let share = count.div_ceil(parts).next_multiple_of(THREADS);
        let [count, terms, planes, groups, share, parts] =
            [count, terms, channels.div_ceil(groups), groups, share, count.div_ceil(share)].map(|number| number as u32);
        Self { channels, count, terms, planes, groups, share, parts }
    }

    /// The plan with planes in shared memory, if they fit and are read often enough to repay copying them.
    fn staged(request: &Request, plane_bytes: usize, device: Properties) -> Option<Self> {
        if !(1..=device.shared_memory).contains(&plane_bytes) || request.count * request.terms < request.size {
            return None;
        }
        // Three blocks share a multiprocessor if they can.
        let planes = (device.shared_memory / 3 / plane_bytes).clamp(1, MAX_PLANES);
        let plan = Self::new(request, planes, (4 * request.size).div_ceil(request.terms), device);
        (2 * plan.blocks(request) >= device.multiprocessors).then_some(plan)
    }

    fn blocks(&self, request: &Request) -> usize {
        request.items * self.groups as usize * self.parts as usize
    }
}

pub(super) fn gather_on<T: Feature, I: Index>(
    stream: &Stream,
    device: Properties,
    out: ViewMut<T>,
    features: View<T>,
    indices: View<I>,
    weights: Option<View<T::Sum>>,
) -> Result<()> {
    let request = Request::of_features(features.shape(), indices.shape(), weights.map(|all| all.shape()))?;
    request.check_gathered("out", out.view().shape())?;
    let table = RowIndices::begin(stream, "gather", indices, request.targets())?;
    let (from, to) = (features.ptr_on(stream, "features")?, out.view().ptr_on(stream, "out")?);
    if indices.is_empty() || out.view().is_empty() {
        // SAFETY: it fills the whole array.
        return Ok(unsafe { stream.fill_bytes(to, out.view().len(), 0) }?);
    }
    let plane_bytes = request.size * size_of::<T>();
    let (name, plan, shared) = match GatherPlan::staged(&request, plane_bytes, device) {
        Some(plan) => ("gather_staged", plan, plan.planes as usize * plane_bytes),
        None => ("gather_direct", GatherPlan::new(&request, MAX_PLANES, THREADS, device), 0),
    };
    let ([program, _], launch) = (programs::<T>(), Launch::new(plan.blocks(&request), THREADS).shared(shared));
    // SAFETY: the plan covers the checked shapes, and the kernel checks each index.
    Ok(unsafe { stream.launch(&program, name, launch, (from, table, pointer(stream, weights)?, plan, to)) }?)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Tiles {
    runs: Ptr<u64>,
    sources: Ptr<u16>,
    weights: Ptr<u8>,
    count: u32,
    terms: u32,
    values: u32,
    entries: u32,
    per_item: u32,
    size: u32,
}

mirror!(Tiles as "Tiles" in "scatter.cu" { runs, sources, weights, count, terms, values, entries, per_item, size });

fn add_tiles<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    indices: View<I>,
    weights: Option<View<T::Sum>>,
    size: usize,
) -> Result<DeviceArray<T>> {
    let request = Request::of_gradient(gradient.shape(), indices.shape(), weights.map(|all| all.shape()), size)?;
    let Request { items, channels, count, terms, .. } = request;
    let table = RowIndices::begin(stream, "scatter_add", indices, request.targets())?;
    if indices.is_empty() || channels == 0 {
        return Ok(stream.zeros(&request.features_shape())?);
    }
    let out = stream.empty::<T>(&request.features_shape())?;
    let weighted = usize::from(weights.is_some());
    let value_bytes = PACK_BYTES + terms * (weighted * size_of::<T::Sum>() + size_of::<u16>());
    let tile_bytes = TILE_BYTES.min(stream.properties().shared_memory);
    let values = (tile_bytes / value_bytes).min(TILE_INDICES / terms).min(count);
    let (entries, per_item) = (values * terms, count.div_ceil(values));
    let groups = channels.div_ceil(PACK_BYTES / size_of::<T::Sum>());
    let packs = items * groups * size;
    let affordable = (count * terms / size.max(1)).max(PARTS_BYTES / PACK_BYTES / packs.max(1));
    let parts = (SCATTER_BLOCKS / (items * groups)).min(per_item).min(affordable).max(1);

    let (mut layout, places) = (Layout::default(), items * per_item * entries);
    let (runs, sources, sorted_weights) =
        (layout.add(places), layout.add(places), layout.add::<T::Sum>(weighted * places));
    let words = layout.add::<u32>(5 * (places + items * per_item));
    let sums = layout.add::<[u8; PACK_BYTES]>(parts * packs);
    let scratch = Scratch::new(stream, &layout)?;
    let sums = scratch.ptr(sums);
    let tiles = Tiles {
        runs: scratch.ptr(runs),
        sources: scratch.ptr(sources),
        weights: weights.map_or(Ptr::NULL, |_| scratch.ptr(sorted_weights).cast()),
        count: count as u32,
        terms: terms as u32,
        values: values as u32,
        entries: entries as u32,
        per_item: per_item as u32,
        size: size as u32,
    };
    let ([_, program], from) = (programs::<T>(), gradient.ptr_on(stream, "gradient")?);
    // SAFETY: the scratch was made for these tiles and parts, and the first kernel checks each index.
    unsafe {
        let arguments = (table, pointer(stream, weights)?, tiles, scratch.ptr(words));
        stream.launch(&program, "sort_tiles", Launch::new(items * per_item, TEAM_THREADS), arguments)?;
        let launch = Launch::grid([items * groups, parts, 1], THREADS).shared(values * value_bytes).early();
        stream.launch(&program, "scatter_tiles", launch, (from, tiles, channels as i64, groups as u32, sums))?;
        let arguments = (sums, parts as u32, packs as i64, size as u32, channels as i64, groups as u32, out.ptr());
        stream.launch(&program, "add_parts", Launch::new(packs.div_ceil(256), 256).early(), arguments)?;
    }
    Ok(out)
}

fn pointer<S: Feature>(stream: &Stream, weights: Option<View<S>>) -> Result<Ptr<S>> {
    Ok(weights.map_or(Ok(Ptr::NULL), |weights| weights.ptr_on(stream, "weights"))?)
}
