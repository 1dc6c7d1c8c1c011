//! Lists the best targets of a row.
//!
//! A tile is skipped only when its bound shows that it cannot matter, so the row's least value and the bound on what is
//! not listed are exact. Candidates are ranked with random noise of up to ε, so that nearby points do not all choose
//! the same candidates.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::costs::{Bidder, Cloud, Costs, TILE, fast_min, load};
use super::tiles::Tiles;
use crate::Real;
use crate::base::cpu::dispatch;

pub(super) const LISTED: usize = 32;
/// Shorter lists go stale too soon.
const MIN_LISTED: usize = 8;
/// Candidates are pruned when there are more than this.
const MAX_CANDIDATES: usize = 96;
const NOISE_SHIFTS: usize = 1024;

/// A row's candidate list: its best targets when it was last scanned.
#[derive(Clone, Copy)]
pub(super) struct List<W> {
    pub targets: [u32; LISTED],
    pub count: usize,
    /// No other target's cost plus price lies below this. Prices only rise, so it stays true.
    pub bound: W,
}

impl<W: Real> List<W> {
    pub fn empty() -> Self {
        Self { targets: [0; LISTED], count: 0, bound: W::zero() }
    }
}

/// The targets whose keys are below `limit`. Their numbers are floats, so that one mask moves all three columns.
struct Candidates<W> {
    keys: [W; MAX_CANDIDATES + 2 * TILE],
    costs: [W; MAX_CANDIDATES + 2 * TILE],
    targets: [W; MAX_CANDIDATES + 2 * TILE],
    count: usize,
    limit: W,
}

impl<W: Real> Candidates<W> {
    #[inline(always)]
    fn offer<S: Simd>(&mut self, [keys, costs, targets]: [W::Native<S>; 3]) {
        let (wanted, slots) = (keys.simd_lt(self.limit), self.count..self.count + W::Native::<S>::LEN);
        keys.compress(wanted).store_slice(&mut self.keys[slots.clone()]);
        costs.compress(wanted).store_slice(&mut self.costs[slots.clone()]);
        targets.compress(wanted).store_slice(&mut self.targets[slots]);
        self.count += wanted.to_bitmask().count_ones() as usize;
    }

    /// Lowers the limit until about a list's worth is left. No key is below `least`.
    #[inline(always)]
    fn prune<S: Simd>(&mut self, simd: S, least: W) {
        let (count, lanes) = (self.count, W::Native::<S>::LEN);
        if count <= LISTED {
            return;
        }
        self.keys[count..count + TILE].fill(W::infinity());
        let keys = &self.keys[..count.next_multiple_of(lanes)];
        let (mut low, mut high) = ((least, 0), (self.limit, count));
        if high.0 == W::infinity() {
            high.0 = keys[..count].iter().fold(least, |most, &key| most.max(key));
        }
        for _ in 0..8 {
            let share = W::of((LISTED - 3 - low.1) as f64 / (high.1 - low.1) as f64);
            let middle = low.0 + (high.0 - low.0) * fast_min(W::of(0.1) + share * W::of(0.9), W::of(0.9));
            let mut below = 0;
            for keys in keys.chunks_exact(lanes) {
                below += W::Native::<S>::from_slice(simd, keys).simd_lt(middle).to_bitmask().count_ones() as usize;
            }
            *(if below > LISTED { &mut high } else { &mut low }) = (middle, below);
            if low.1 >= LISTED * 3 / 4 {
                (self.count, self.limit) = (0, middle);
                for at in (0..count).step_by(lanes) {
                    self.offer::<S>([
                        load(simd, &self.keys, at),
                        load(simd, &self.costs, at),
                        load(simd, &self.targets, at),
                    ]);
                }
                return;
            }
        }
        self.prune_ties();
    }

    #[cold]
    fn prune_ties(&mut self) {
        let mut ranked = [[W::zero(); 3]; MAX_CANDIDATES + TILE];
        let ranked = &mut ranked[..self.count];
        for (at, entry) in ranked.iter_mut().enumerate() {
            *entry = [self.keys[at], self.costs[at], self.targets[at]];
        }
        ranked.select_nth_unstable_by_key(LISTED, |entry| entry[0].as_f64().to_bits());
        for (at, &entry) in ranked[..LISTED].iter().enumerate() {
            [self.keys[at], self.costs[at], self.targets[at]] = entry;
        }
        (self.count, self.limit) = (LISTED, ranked[LISTED][0]);
    }
}

pub(super) struct Scanner<W> {
    level: Level,
    pub tiles: Tiles<W>,
    /// For each tile, a lower bound on the current row's cost plus price.
    bounds: Vec<W>,
    /// 0, 1, 2 and so on.
    numbers: Vec<W>,
    /// Random shares of ε. Each scan reads them from another start.
    noise: Vec<W>,
    rng: SmallRng,
    /// How far above its best value the next list is expected to end. Rows that follow each other are alike.
    spread: W,
    candidates: Candidates<W>,
}

impl<W: Real> Scanner<W> {
    pub fn new(level: Level, targets: &Cloud<W>) -> Self {
        let (tiles, mut rng) = (Tiles::new(targets), SmallRng::seed_from_u64(0));
        let (padded, blank) = (targets.axes[0].len(), [W::zero(); MAX_CANDIDATES + 2 * TILE]);
        Self {
            level,
            bounds: vec![W::infinity(); tiles.len()],
            tiles,
            numbers: (0..padded).map(|number| W::of(number as f64)).collect(),
            noise: (0..padded + padded.min(NOISE_SHIFTS)).map(|_| W::of(rng.random())).collect(),
            rng,
            spread: W::infinity(),
            candidates: Candidates { keys: blank, costs: blank, targets: blank, count: 0, limit: W::zero() },
        }
    }

    /// Fills `list`, and returns the row's least cost plus price.
    pub fn scan(&mut self, costs: &Costs<W>, prices: &[W], epsilon: W, row: usize, list: &mut List<W>) -> W {
        let shift = self.rng.random_range(0..=self.noise.len() - prices.len());
        let row = Row { bidder: Bidder::new(costs, row), prices, epsilon, shift };
        let least = dispatch!(self.level, simd => self.gather(simd, &row));
        let found = &self.candidates;
        // Adding 2²³ leaves a whole number in the low bits, which is much quicker than a checked conversion.
        list.targets =
            std::array::from_fn(|at| (found.targets[at].as_f64() as f32 + 8_388_608.0).to_bits() & 0x7f_ffff);
        (list.count, list.bound) = (found.count, least.max(found.limit - epsilon));
        least
    }

    /// What the targets of the last list cost.
    pub fn listed_costs(&self) -> &[W] {
        &self.candidates.costs[..LISTED]
    }

    #[inline(always)]
    fn gather<S: Simd>(&mut self, simd: S, row: &Row<W>) -> W {
        let start_tile = self.bound_tiles(simd, row);
        let (lanes, words) = (W::Native::<S>::LEN, self.bounds.len().div_ceil(64));
        self.candidates.limit = W::infinity();
        let mut least = W::infinity();
        loop {
            self.candidates.count = 0;
            let mut values = self.visit(simd, row, start_tile);
            least = fast_min(least, values.reduce_min());
            self.candidates.limit = least + self.spread;
            self.candidates.count = 0;
            values = self.visit(simd, row, start_tile);
            let mut cutoff = least.max(self.candidates.limit - row.epsilon);
            for word in (start_tile / 64..words).chain(0..start_tile / 64) {
                let mut tiles = 0;
                for (at, bounds) in self.bounds[word * 64..].chunks_exact(lanes).take(64 / lanes).enumerate() {
                    tiles |= W::Native::<S>::from_slice(simd, bounds).simd_lt(cutoff).to_bitmask() << (at * lanes);
                }
                // Starting at the most promising tile tightens the limit soonest, and spreads rows over equally good
                // tiles.
                tiles = tiles.rotate_right(start_tile as u32 % 64) & !u64::from(word == start_tile / 64);
                while tiles != 0 {
                    let tile = word * 64 + (tiles.trailing_zeros() as usize + start_tile) % 64;
                    tiles &= tiles - 1;
                    if self.bounds[tile] >= cutoff {
                        continue;
                    }
                    values = values.min(self.visit(simd, row, tile));
                    if self.candidates.count > MAX_CANDIDATES {
                        least = values.reduce_min();
                        self.candidates.prune(simd, least);
                        cutoff = least.max(self.candidates.limit - row.epsilon);
                    }
                }
            }
            least = values.reduce_min();
            self.candidates.prune(simd, least);
            if self.candidates.count >= MIN_LISTED || self.spread == W::infinity() {
                self.spread = (self.candidates.limit - least) * W::of(1.1);
                return least;
            }
            self.spread = W::infinity();
        }
    }

    /// Bounds every tile, and returns a promising one.
    #[inline(always)]
    fn bound_tiles<S: Simd>(&mut self, simd: S, row: &Row<W>) -> usize {
        let mut best_key = W::Native::<S>::splat(simd, W::infinity());
        let mut start_tiles = best_key;
        self.tiles.bound(simd, &row.bidder, &mut self.bounds);
        for at in (0..self.bounds.len()).step_by(W::Native::<S>::LEN) {
            let keys = load(simd, &self.bounds, at) + load(simd, &self.noise, row.shift + at) * row.epsilon;
            start_tiles = keys.simd_lt(best_key).select(load(simd, &self.numbers, at), start_tiles);
            best_key = best_key.min(keys);
        }
        let first = best_key.simd_eq(best_key.reduce_min());
        first.select(start_tiles, W::Native::<S>::splat(simd, W::infinity())).reduce_min().as_f64() as usize
    }

    /// Offers a tile's targets, and returns each lane's least cost plus price.
    #[inline(always)]
    fn visit<S: Simd>(&mut self, simd: S, row: &Row<W>, tile: usize) -> W::Native<S> {
        let (bidders, targets) = (&row.bidder.costs.bidders, &row.bidder.costs.targets);
        let mut least = W::Native::<S>::splat(simd, W::infinity());
        for part in 0..TILE / W::Native::<S>::LEN {
            let at = tile * TILE + part * W::Native::<S>::LEN;
            let x = load(simd, &targets.axes[0], at) - row.bidder.point[0];
            let y = load(simd, &targets.axes[1], at) - row.bidder.point[1];
            let z = load(simd, &targets.axes[2], at) - row.bidder.point[2];
            let mut sum = x * x + y * y + z * z;
            for (from, to) in bidders.extra.iter().zip(&targets.extra) {
                let side = load(simd, to, at) - from[row.bidder.index];
                sum += side * side;
            }
            let costs = row.bidder.cost::<S>(sum);
            let values = costs + load(simd, row.prices, at);
            least = least.min(values);
            let keys = values + load(simd, &self.noise, row.shift + at) * row.epsilon;
            self.candidates.offer::<S>([keys, costs, load(simd, &self.numbers, at)]);
        }
        least
    }
}

/// The row being scanned.
struct Row<'a, W> {
    bidder: Bidder<'a, W>,
    prices: &'a [W],
    epsilon: W,
    /// Where this scan starts to read the noise.
    shift: usize,
}
