//! Which kernels sample a batch.

use polykern_gpu::Properties;

use crate::Real;
use crate::fps::request::Request;

/// The threads of a block that works in a team.
pub(super) const THREADS: usize = 512;

/// A block of `steps.cu`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub warps: usize,
    /// For each thread.
    pub points: usize,
}

/// From the smallest up.
pub(crate) const TILES: [Tile; 6] = [
    Tile { warps: 1, points: 4 },
    Tile { warps: 4, points: 4 },
    Tile { warps: 4, points: 8 },
    Tile { warps: 4, points: 16 },
    Tile { warps: 8, points: 16 },
    Tile { warps: 16, points: 16 },
];

impl Tile {
    /// The largest cloud that it holds.
    pub fn capacity(self) -> usize {
        32 * self.warps * self.points
    }

    /// Room for the points, and for the picks with a warp's worth to spare.
    pub(super) fn shared_bytes<T>(self, count: usize) -> usize {
        (4 * self.capacity() + 2 * (count.min(self.capacity()) + 32)) * size_of::<T>()
    }

    pub fn fits<T>(self, count: usize, device: Properties) -> bool {
        // A thread keeps four values a point in registers, and a block has 64 Ki of them.
        self.capacity() * size_of::<T>() <= 32 << 10 && self.shared_bytes::<T>(count) + 1024 <= device.shared_memory
    }
}

/// A kernel in which a team of blocks samples each cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Teamwork {
    /// `rounds.cu`, for up to three axes.
    Rounds,
    /// `shortlist.cu`.
    Shortlist,
}

/// `steps` takes the clouds that it holds, and `teams` the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub steps: Option<Tile>,
    pub teams: Option<Teamwork>,
}

pub(crate) fn plan<T: Real>(request: &Request, device: Properties) -> Plan {
    if let Ok(text) = std::env::var("FPS_PLAN") {
        // TEMPORARY
        let words: Vec<usize> = text.split(',').filter_map(|word| word.parse().ok()).collect();
        return match &text[..] {
            "rounds" => Plan { steps: None, teams: Some(Teamwork::Rounds) },
            "shortlist" => Plan { steps: None, teams: Some(Teamwork::Shortlist) },
            _ => Plan { steps: Some(Tile { warps: words[0], points: words[1] }), teams: None },
        };
    }
    let batch = &request.batch;
    if batch.width > 3 {
        return Plan { steps: None, teams: Some(Teamwork::Shortlist) };
    }
    let count = request.width;
    let tiles = TILES.into_iter().filter(|tile| tile.fits::<T>(count, device) && steps_win(*tile, count));
    let holding = |size| tiles.clone().find(|tile| tile.capacity() >= size);
    if let Some(tile) = holding(batch.longest()) {
        return Plan { steps: Some(tile), teams: None };
    }
    let packed = (0..batch.items).filter(|_| batch.is_packed());
    let steps = packed.filter_map(|cloud| holding(batch.range(cloud).len())).max_by_key(|tile| tile.capacity());
    Plan { steps, teams: Some(if count <= 8 { Teamwork::Shortlist } else { Teamwork::Rounds }) }
}

fn steps_win(tile: Tile, count: usize) -> bool {
    tile.capacity() * count.min(tile.capacity()) <= 2 << 20
}
