//! How a call divides its work among launches, and a pair's scratch.

use polykern_gpu::{Layout, Properties};

use crate::base::gpu::mirror;
use crate::base::sort::Partial;
use crate::emd::Pairs;
use crate::transport::schedule::{self, CANDIDATES, COARSE_FLOWS, LEVEL_STEP, MAX_FLOWS};

pub const SCAN_THREADS: usize = 256;
pub const STATE_BYTES: usize = 128;
/// A further block of a team needs so many nodes to make up for the cost of the barriers.
pub const NODES_A_BLOCK: usize = 1024;
/// The shared memory of a sort.
pub const SORT_BYTES: usize = 34 << 10;
/// At least the static shared memory of a flow.
const STATIC_SHARED_BYTES: usize = 4 << 10;
const WARP: usize = 32;

/// A launch does about a quarter of a second's work on a small GPU, whose `f64` is slow. That is so many tiles of a
/// scan on each multiprocessor, or so many microseconds of a flow, or so many terms of the matrix on each
/// multiprocessor.
const TILES_A_LAUNCH: usize = 1 << 19;
const FLOW_BUDGET: usize = 200_000;
const TERMS_A_LAUNCH: usize = 1 << 28;
/// Pairs are solved in rounds of so many for each multiprocessor.
const PAIRS_A_MULTIPROCESSOR: usize = 4;
/// The most steps that a large pair gets for its scans, and for its flows, beyond one for each.
const MAX_FURTHER_STEPS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(in crate::transport) struct Sizing {
    /// The most points of each side.
    pub points: [usize; 2],
    /// The pairs that are solved at once.
    pub pairs: usize,
    /// The most blocks that work on one pair.
    pub team: usize,
    /// A flow whose nodes fit in so much shared memory takes one block.
    pub shared_bytes: usize,
    pub has_matrix: bool,
    pub axes_a_launch: usize,
    /// The work limit, in steps; see advance.cu.
    pub steps: usize,
    pub flow_budget: usize,
    /// The blocks that scan one pair, and the tiles that each of their warps visits in a launch.
    pub scan_blocks: usize,
    pub scan_budget: usize,
}

/// At least `NodeArrays::bytes` in state.cuh.
fn network_bytes(nodes: usize) -> usize {
    32 * nodes + nodes / 8 + 72
}

impl Sizing {
    pub fn new(all: &Pairs, tolerance: f64, device: Properties) -> Self {
        let (points, units) = ([all.x.longest(), all.y.longest()], device.multiprocessors);
        let (nodes, longest, axes) = (points[0] + points[1], all.longest(), all.x.width);
        // Wide pairs go a few at a time if that lets each have a matrix.
        let most = all.count().clamp(1, PAIRS_A_MULTIPROCESSOR * units);
        let with_matrix = (1..=most).rfind(|&pairs| schedule::has_matrix(points, axes, pairs));
        let (pairs, has_matrix) = (with_matrix.unwrap_or(most), with_matrix.is_some());
        let room = device.shared_memory - STATIC_SHARED_BYTES;
        let team = (units / pairs).clamp(1, nodes / NODES_A_BLOCK + 1);

        // No warp stops within a node, so fewer warps run where one node may take more than a warp's share.
        let tile_cost = if has_matrix { 2 } else { axes.div_ceil(4) };
        let (tiles, node_tiles) = ((TILES_A_LAUNCH * units / tile_cost / pairs).max(1), longest.div_ceil(WARP).max(1));
        let warps = (48 * units).div_ceil(pairs).min(longest).min(2 * tiles / node_tiles).max(1);
        let scan_blocks = warps.div_ceil(SCAN_THREADS / WARP);

        let waves = pairs.div_ceil(units);
        let coarse_steps = schedule::coarsest_level(longest) / LEVEL_STEP * (COARSE_FLOWS + 1);
        let flows = if tolerance < 0.01 { MAX_FLOWS } else { MAX_FLOWS / 2 };
        let further = [(flows / 2 * longest * node_tiles).div_ceil(tiles), flows * nodes * waves / (1 << 15)];
        Self {
            points,
            pairs,
            team,
            shared_bytes: network_bytes(nodes).min(room),
            has_matrix,
            axes_a_launch: (TERMS_A_LAUNCH * units / (pairs * points[0] * points[1]).max(1)).max(WARP),
            steps: 2 + coarse_steps + flows + further.map(|steps| steps.min(MAX_FURTHER_STEPS)).iter().sum::<usize>(),
            flow_budget: FLOW_BUDGET / waves,
            scan_blocks,
            scan_budget: (tiles / (scan_blocks * SCAN_THREADS / WARP)).max(1),
        }
    }

    pub fn max_nodes(&self) -> [usize; 2] {
        self.points.map(|count| count.next_multiple_of(WARP))
    }

    /// Both directions of each entry of a plan, and of each place of the lists.
    pub fn max_arcs(&self) -> usize {
        2 * (2 + CANDIDATES) * (self.points[0] + self.points[1])
    }

    pub fn offsets(&self) -> Offsets {
        let (mut layout, nodes) = (Layout::default(), self.points[0] + self.points[1]);
        let mut add = |bytes: usize| {
            layout.add::<u8>(bytes);
            (layout.bytes() - bytes) as u64
        };
        let box_bytes = 7 * size_of::<f64>();
        Offsets {
            states: add(2 * STATE_BYTES),
            partials: add(self.team * size_of::<Partial>()),
            order: self.points.map(|count| add(4 * count)),
            starts: self.points.map(|count| add(8 * (count + 1))),
            axes: self.max_nodes().map(|count| add(3 * 8 * count)),
            prices: self.points.map(|count| add(8 * count)),
            remembered: self.points.map(|count| add(4 * count)),
            tiles: self.points.map(|count| add(box_bytes * count.div_ceil(WARP))),
            groups: self.points.map(|count| add(box_bytes * count.div_ceil(WARP * WARP))),
            plan: add(2 * 16 * nodes),
            words: add(8 * self.max_arcs()),
            rooms: add(8 * self.max_arcs()),
            mates: add(4 * self.max_arcs()),
            network: add(network_bytes(nodes)),
            matrix: add(if self.has_matrix { 8 * self.points[0] * self.points[1] } else { 0 }),
            stride: add(0),
        }
    }
}

/// `Offsets` in state.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Offsets {
    states: u64,
    partials: u64,
    order: [u64; 2],
    starts: [u64; 2],
    axes: [u64; 2],
    prices: [u64; 2],
    remembered: [u64; 2],
    tiles: [u64; 2],
    groups: [u64; 2],
    plan: u64,
    words: u64,
    rooms: u64,
    mates: u64,
    network: u64,
    matrix: u64,
    pub stride: u64,
}

mirror!(Offsets as "Offsets" in "state.cuh" {
    states, partials, order, starts, axes, prices, remembered, tiles, groups, plan, words, rooms, mates, network,
    matrix, stride,
});
