//! Which kernels sample a batch.

use polykern_gpu::Properties;

use crate::Real;
use crate::fps::request::Request;

/// The threads of a block that works in a team.
pub(super) const THREADS: usize = 512;

/// A kernel in which one block samples each cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BlockKernel {
    /// `steps.cu`.
    Steps,
    /// `block.cu`.
    Block,
}

/// Such a kernel and the shape of its blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub kernel: BlockKernel,
    pub warps: usize,
    /// For each thread.
    pub points: usize,
}

/// From the smallest up.
pub(crate) const TILES: [Tile; 9] = [
    Tile { kernel: BlockKernel::Steps, warps: 1, points: 4 },
    Tile { kernel: BlockKernel::Steps, warps: 4, points: 4 },
    Tile { kernel: BlockKernel::Block, warps: 8, points: 4 },
    Tile { kernel: BlockKernel::Steps, warps: 4, points: 8 },
    Tile { kernel: BlockKernel::Block, warps: 16, points: 4 },
    Tile { kernel: BlockKernel::Block, warps: 16, points: 8 },
    Tile { kernel: BlockKernel::Steps, warps: 8, points: 16 },
    Tile { kernel: BlockKernel::Block, warps: 16, points: 16 },
    Tile { kernel: BlockKernel::Steps, warps: 16, points: 16 },
];

impl Tile {
    /// The largest cloud that it holds.
    pub fn capacity(self) -> usize {
        32 * self.warps * self.points
    }

    /// `Steps` keeps the points, and the picks with a warp's worth to spare. `Block` keeps two keys a point.
    pub(super) fn shared_bytes<T>(self, count: usize) -> usize {
        let picks = if self.kernel == BlockKernel::Steps { count.min(self.capacity()) + 32 } else { 0 };
        (4 * self.capacity() + 2 * picks) * size_of::<T>()
    }

    pub fn fits<T>(self, count: usize, shared_memory: usize) -> bool {
        let fixed_bytes = 2560 * size_of::<T>();
        self.shared_bytes::<T>(count) + fixed_bytes <= shared_memory
    }

    /// Whether it beats the other kernels. `crowded` says that the clouds outnumber the multiprocessors.
    fn wins(self, count: usize, crowded: bool) -> bool {
        let count = count.min(self.capacity());
        match self.kernel {
            BlockKernel::Steps => self.capacity() <= 512 || count <= 256,
            BlockKernel::Block => count > 256 && self.capacity() * count <= if crowded { 12 << 20 } else { 4 << 20 },
        }
    }
}

/// A kernel in which a team of blocks samples each cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TeamKernel {
    /// `rounds.cu`, for up to three axes.
    Rounds,
    /// `shortlist.cu`.
    Shortlist,
}

/// `single_block` takes the clouds that it holds, and `teams` the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub single_block: Option<Tile>,
    pub teams: Option<TeamKernel>,
}

pub(crate) fn plan<T: Real>(request: &Request, device: Properties) -> Plan {
    let batch = &request.batch;
    if batch.width > 3 {
        return Plan { single_block: None, teams: Some(TeamKernel::Shortlist) };
    }
    let (count, crowded) = (request.width, batch.items > device.multiprocessors);
    let tiles =
        TILES.into_iter().filter(|tile| tile.fits::<T>(count, device.shared_memory) && tile.wins(count, crowded));
    let holding = |size| tiles.clone().find(|tile| tile.capacity() >= size);
    if let Some(tile) = holding(batch.longest()) {
        return Plan { single_block: Some(tile), teams: None };
    }
    let packed = (0..batch.items).filter(|_| batch.is_packed());
    let single_block = packed.filter_map(|cloud| holding(batch.range(cloud).len())).max_by_key(|tile| tile.capacity());
    Plan { single_block, teams: Some(if count <= 128 { TeamKernel::Shortlist } else { TeamKernel::Rounds }) }
}
