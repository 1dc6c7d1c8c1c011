//! Which kernels sample a batch.

use polykern_gpu::Properties;

use crate::Real;
use crate::fps::request::{Request, padded_axes};

/// The threads of a block that works in a team.
pub(super) const THREADS: usize = 512;
/// With more clouds than this for each multiprocessor, a launch of their own beats sharing one with larger clouds.
const MANY_CLOUDS: usize = 4;

/// The size of `Point` in key.cuh.
pub(super) fn point_bytes<T>(axes: usize) -> usize {
    ((axes + 1) * size_of::<T>()).next_multiple_of(16)
}

/// The shared memory of rounds.cu with so many points of each thread's cell, after the warps' queues.
pub(super) fn rounds_shared_bytes<T>(axes: usize, slots: usize) -> usize {
    let point = point_bytes::<T>(axes);
    THREADS / 32 * (32 * point + 768 + 8 * axes * size_of::<T>()) + slots * (THREADS + 1) * (point + 4)
}

/// The most such points that a device has room for.
pub(super) fn most_slots<T>(axes: usize, device: Properties) -> usize {
    let [queues, with_one] = [0, 1].map(|slots| rounds_shared_bytes::<T>(axes, slots));
    (device.shared_memory - queues) / (with_one - queues)
}

/// Whether shortlist.cu has room for a table of so many values beside its own shared memory.
pub(super) fn table_fits<T>(values: usize, device: Properties) -> bool {
    (values + (5 << 9)) * size_of::<T>() <= device.shared_memory
}

/// A kernel in which one block samples each cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BlockKernel {
    /// `steps.cu`.
    Steps,
    /// `block.cu`.
    Block,
    /// `warp.cu`.
    Warp,
}

/// Such a kernel and the shape of its blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub kernel: BlockKernel,
    pub warps: usize,
    /// For each thread.
    pub points: usize,
}

/// The only tile for more than eight axes.
pub(crate) const WIDE_TILE: Tile = Tile { kernel: BlockKernel::Warp, warps: 1, points: 1 };

/// The tiles for up to eight axes, from the smallest up.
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
    pub(super) fn shared_bytes<T>(self, axes: usize, count: usize) -> usize {
        let (capacity, key_bytes) = (self.capacity(), 2 * size_of::<T>());
        match self.kernel {
            BlockKernel::Steps => capacity * point_bytes::<T>(axes) + (count.min(capacity) + 32) * key_bytes,
            BlockKernel::Block => 2 * capacity * key_bytes,
            BlockKernel::Warp => 0,
        }
    }

    /// Whether its points fit in the registers, and all else in shared memory.
    pub fn fits<T>(self, axes: usize, count: usize, shared_memory: usize) -> bool {
        let registers = self.points * ((axes + 1) * size_of::<T>() / 4 + 1) + 32;
        let fixed_bytes = 512 * (point_bytes::<T>(axes) + size_of::<T>());
        registers <= (2048 / self.warps).min(255) && self.shared_bytes::<T>(axes, count) + fixed_bytes <= shared_memory
    }

    /// Whether it beats the other kernels. `crowded` says that the clouds outnumber the multiprocessors.
    fn wins(self, count: usize, crowded: bool) -> bool {
        match self.kernel {
            BlockKernel::Steps | BlockKernel::Warp => self.capacity() <= 512 || count <= 256,
            BlockKernel::Block => count > 256 && self.capacity() * count <= if crowded { 12 << 20 } else { 4 << 20 },
        }
    }
}

/// A kernel in which a team of blocks samples each cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TeamKernel {
    /// `rounds.cu`, for up to eight axes.
    Rounds,
    /// `shortlist.cu`.
    Shortlist,
}

/// A cloud goes to the first of the tiles that holds it, or else to the teams.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Plan {
    /// Each with the most samples that one of its clouds gives.
    pub tiles: Vec<(Tile, usize)>,
    pub teams: Option<TeamKernel>,
}

/// Some clouds: their number, and the most samples that one of them gives.
#[derive(Clone, Copy, Default)]
struct Group {
    clouds: usize,
    count: usize,
}

impl Group {
    fn of(groups: &[Self]) -> Self {
        let join = |a: Self, b: &Self| Self { clouds: a.clouds + b.clouds, count: a.count.max(b.count) };
        groups.iter().fold(Self::default(), join)
    }
}

/// The exponent of the least power of two that reaches a size.
fn size_class(size: usize) -> usize {
    size.next_power_of_two().ilog2() as usize
}

/// The clouds of each size class. Where the host does not know the sizes, all count as large as they may be.
fn by_size(request: &Request) -> [Group; 32] {
    let (batch, mut groups) = (&request.batch, [Group::default(); 32]);
    let mut add = |size: usize, clouds, asked: usize| {
        let group = &mut groups[size_class(size)];
        *group = Group::of(&[*group, Group { clouds, count: asked.min(size) }]);
    };
    if batch.table().is_some() && batch.is_known() {
        (0..batch.items).for_each(|cloud| add(batch.range(cloud).len(), 1, request.asked(cloud)));
    } else {
        add(batch.max_rows, batch.items, request.width);
    }
    groups
}

pub(crate) fn plan<T: Real>(request: &Request, device: Properties) -> Plan {
    let (groups, mut tiles) = (by_size(request), Vec::new());
    let axes = padded_axes(request.batch.width);
    // The last tile takes the `held` clouds from class `first` on. While they are few, a larger tile may replace it.
    let (mut first, mut held, mut past) = (0, 0, 0);
    let tiny = Group::of(&groups[..=size_class(WIDE_TILE.capacity())]);
    if axes.is_none() && tiny.clouds > 0 {
        tiles.push((WIDE_TILE, tiny.count));
        past = size_class(WIDE_TILE.capacity()) + 1;
    }
    for (tile, axes) in TILES.into_iter().filter_map(|tile| Some((tile, axes?))) {
        let end = size_class(tile.capacity()) + 1;
        let Group { clouds, count } = Group::of(&groups[first..end]);
        let crowded = clouds > device.multiprocessors;
        if clouds > held && tile.fits::<T>(axes, count, device.shared_memory) && tile.wins(count, crowded) {
            tiles.truncate(tiles.len() - usize::from(held > 0));
            tiles.push((tile, count));
            (first, held) = if clouds > MANY_CLOUDS * device.multiprocessors { (end, 0) } else { (first, clouds) };
            past = end;
        }
    }
    let large = Group::of(&groups[past..]);
    // The first rounds are slow, and more so where the points fill many dimensions.
    let kernel = match (axes, large.count) {
        (Some(..=4), 129..) | (Some(..=6), 257..) | (Some(_), 769..) => TeamKernel::Rounds,
        _ => TeamKernel::Shortlist,
    };
    Plan { tiles, teams: (large.clouds > 0).then_some(kernel) }
}
