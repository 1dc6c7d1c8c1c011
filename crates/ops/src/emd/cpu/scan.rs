//! Lists the best targets of a row.
//!
//! A tile is skipped only when its bound shows that it cannot matter, so the row's least value and the bound on what is
//! not listed are exact. Candidates are ranked with random noise of up to ε, so that nearby points do not all choose
//! the same candidates.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::costs::{Bidder, Costs, TILE, fast_min, load};
use super::tiles::{SUPERTILE, Tiles};
use crate::base::cpu::{self, dispatch, filled};
use crate::{Real, Result};

pub(super) const LISTED: usize = 32;
/// Shorter lists go stale too soon.
const MIN_LISTED: usize = 8;
/// Candidates are pruned when there are more than this.
const MAX_CANDIDATES: usize = 96;
const MAX_NOISE: usize = 2048;

/// The prices as one thread sees them: its own district's as they are, and the others as they were before the round.
#[derive(Clone, Copy)]
pub(super) struct Prices<'a, W> {
    pub level: Level,
    pub settled: &'a [W],
    /// The prices from target `first` on. They are whole tiles.
    pub own: &'a [W],
    pub first: usize,
}

impl<'a, W: Real> Prices<'a, W> {
    #[inline(always)]
    pub fn of(&self, target: usize) -> W {
        self.of_tile(target / TILE)[target % TILE]
    }

    /// A branch for each target would be mispredicted too often.
    #[inline(always)]
    fn of_list(&self, targets: &[u32; LISTED]) -> [W; LISTED] {
        let last = self.settled.len().checked_sub(1).expect("there are targets") as u32;
        let (own, settled) = (self.own.as_ptr().wrapping_sub(self.first), self.settled.as_ptr());
        let mut prices = [W::zero(); LISTED];
        if self.own.is_empty() {
            for at in 0..LISTED {
                prices[at] = self.settled[targets[at] as usize];
            }
            return prices;
        }
        let mut places = [settled; LISTED];
        for (place, &target) in places.iter_mut().zip(targets) {
            let is_own = target.min(last).wrapping_sub(self.first as u32) < self.own.len() as u32;
            *place = select_unpredictable(is_own, own, settled).wrapping_add(target.min(last) as usize);
        }
        for (price, place) in prices.iter_mut().zip(places) {
            // SAFETY: every place is within `settled`, or within `own`.
            *price = unsafe { *place };
        }
        prices
    }

    #[inline(always)]
    fn of_tile(&self, tile: usize) -> &'a [W] {
        let at = (tile * TILE).wrapping_sub(self.first);
        let (prices, at) = select_unpredictable(at < self.own.len(), (self.own, at), (self.settled, tile * TILE));
        &prices[at..at + TILE]
    }
}

/// A row's candidate list: its best targets when it was last scanned.
#[derive(Clone, Copy)]
pub(super) struct List<W> {
    pub targets: [u32; LISTED],
    /// Infinite beyond `count`.
    pub costs: [W; LISTED],
    count: u32,
    /// The best target when the row was last looked at, or one near it.
    pub home: u32,
    /// No other target's cost plus price lies below this. Prices only rise, so it stays true.
    pub bound: W,
    /// The bound that bids go by. It rises with the row when the prices are lifted, and then proves nothing.
    pub trusted_bound: W,
    /// The least cost plus price when the row was last looked at.
    pub least: W,
    /// How far above that the list ended.
    spread: W,
}

impl<W: Real> List<W> {
    pub fn empty() -> Self {
        let (zero, costs) = (W::zero(), [W::infinity(); LISTED]);
        Self {
            targets: [0; LISTED],
            costs,
            count: 0,
            home: 0,
            bound: zero,
            trusted_bound: zero,
            least: zero,
            spread: zero,
        }
    }

    /// The listed targets, with their costs.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (usize, W)> {
        let entries = self.targets.iter().zip(&self.costs).take(LISTED.min(self.count as usize));
        entries.map(|(&target, &cost)| (target as usize, cost))
    }

    /// The best listed target, its cost plus price, and the next best.
    #[inline(never)]
    pub fn choices(&self, prices: &Prices<W>) -> (usize, W, W) {
        dispatch!(prices.level, simd => self.choices_with(simd, prices))
    }

    #[inline(always)]
    fn choices_with<S: Simd>(&self, simd: S, prices: &Prices<W>) -> (usize, W, W) {
        let (mut values, lanes) = (prices.of_list(&self.targets), W::Native::<S>::LEN);
        for (value, &cost) in values.iter_mut().zip(&self.costs) {
            *value += cost;
        }
        let none = W::Native::<S>::splat(simd, W::infinity());
        let (mut bests, mut seconds) = (none, none);
        for at in (0..LISTED).step_by(lanes) {
            let values = load(simd, &values, at);
            (bests, seconds) = (bests.min(values), seconds.min(bests.max(values)));
        }
        let (best, mut places) = (bests.reduce_min(), 0);
        for at in (0..LISTED).step_by(lanes) {
            places |= load(simd, &values, at).simd_eq(best).to_bitmask() << at;
        }
        let second =
            if places.count_ones() > 1 { best } else { bests.simd_eq(best).select(seconds, bests).reduce_min() };
        (self.targets[places.trailing_zeros() as usize % LISTED] as usize, best, second)
    }

    #[inline]
    pub fn prefetch(&self) {
        let first = std::ptr::from_ref(self).cast::<u8>();
        (0..size_of::<Self>()).step_by(64).for_each(|at| cpu::prefetch(first.wrapping_add(at)));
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

    #[inline(always)]
    fn copy_to(&self, list: &mut List<W>) {
        for at in 0..LISTED {
            // Adding 2²³ leaves a whole number in the low bits, which is much quicker than a checked conversion.
            list.targets[at] = (self.targets[at].as_f64() as f32 + 8_388_608.0).to_bits() & 0x7f_ffff;
            list.costs[at] = select_unpredictable((at as u32) < self.count as u32, self.costs[at], W::infinity());
        }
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

/// What a scan reads.
pub(super) struct Market<W> {
    pub level: Level,
    pub costs: Costs<W>,
    /// Infinite for padding.
    pub prices: Vec<W>,
    pub tiles: Tiles<W>,
    pub epsilon: W,
    /// Random shares from 0 to 1.
    noise: Vec<W>,
}

impl<W: Real> Market<W> {
    pub fn new(level: Level, costs: Costs<W>) -> Result<Self> {
        let (padded, mut rng) = (costs.targets.axes[0].len(), SmallRng::seed_from_u64(0));
        let (prices, tiles) = (filled(&[padded], W::infinity())?, Tiles::new(&costs.targets));
        let noise = (0..(2 * padded).min(MAX_NOISE).next_power_of_two() + TILE).map(|_| W::of(rng.random())).collect();
        Ok(Self { level, costs, prices, tiles, epsilon: W::zero(), noise })
    }

    #[inline(always)]
    pub fn settled(&self) -> Prices<'_, W> {
        Prices { level: self.level, settled: &self.prices, own: &[], first: 0 }
    }

    /// A tile's worth of random shares, for any number.
    #[inline(always)]
    pub fn noise(&self, at: usize) -> &[W] {
        &self.noise[at & (self.noise.len() - TILE - 1)..][..TILE]
    }
}

/// The working memory of one thread's scans.
pub(super) struct Scanner<W> {
    /// For the current row, lower bounds on cost plus price: in each supertile, and in the tiles of one of them.
    supertile_bounds: Vec<W>,
    tile_bounds: [W; SUPERTILE],
    rng: SmallRng,
    /// How far above its best value the next list is expected to end. Rows that follow each other are alike.
    spread: W,
    candidates: Candidates<W>,
    /// The last row that equals the one before it, with its list.
    twin: Option<(usize, List<W>)>,
}

impl<W: Real> Scanner<W> {
    pub fn new(seed: u64) -> Self {
        let blank = [W::zero(); MAX_CANDIDATES + 2 * TILE];
        Self {
            supertile_bounds: Vec::new(),
            tile_bounds: [W::zero(); SUPERTILE],
            rng: SmallRng::seed_from_u64(seed),
            spread: W::infinity(),
            twin: None,
            candidates: Candidates { keys: blank, costs: blank, targets: blank, count: 0, limit: W::zero() },
        }
    }

    pub fn scan(&mut self, market: &Market<W>, row: usize, list: &mut List<W>) {
        let prices = market.settled();
        if !self.copy_twin(market, prices, row, list, W::zero()) {
            let last_best = (list.count > 0).then(|| list.choices(&prices).0);
            self.scan_from(market, prices, row, list, last_best);
        }
    }

    /// Gives a row the list of an equal one, if its best is at most `slack` above its bound. Masses of equal points,
    /// such as padding, have many targets that are equally good, and so their scans are slow.
    pub fn copy_twin(&self, market: &Market<W>, prices: Prices<W>, row: usize, list: &mut List<W>, slack: W) -> bool {
        let Some((_, twins)) = self.twin.as_ref().filter(|twin| market.costs.are_twins(twin.0, row)) else {
            return false;
        };
        let least = twins.choices(&prices).1;
        let serves = least <= twins.bound + slack;
        if serves {
            *list = List { least, ..*twins };
        }
        serves
    }

    /// `last_best` is a good target to start at.
    pub fn scan_from(
        &mut self,
        market: &Market<W>,
        prices: Prices<W>,
        index: usize,
        list: &mut List<W>,
        last_best: Option<usize>,
    ) {
        let row =
            Row { bidder: Bidder::new(&market.costs, index), market, prices, shift: self.rng.random::<u32>() as usize };
        self.supertile_bounds.resize(market.tiles.supertiles.len(), W::zero());
        if list.spread > W::zero() {
            self.spread = list.spread;
        }
        let least = dispatch!(market.level, simd => {
            let least = self.gather(simd, &row, last_best);
            self.candidates.copy_to(list);
            least
        });
        let found = &self.candidates;
        list.home = list.targets[0];
        (list.count, list.least, list.spread) = (found.count as u32, least, self.spread);
        list.bound = least.max(found.limit - market.epsilon);
        list.trusted_bound = list.bound;
        if index > 0 && market.costs.are_twins(index - 1, index) {
            self.twin = Some((index, *list));
        }
    }

    #[inline(always)]
    fn gather<S: Simd>(&mut self, simd: S, row: &Row<W>, last_best: Option<usize>) -> W {
        row.market.tiles.supertiles.bound(simd, &row.bidder, 0, &mut self.supertile_bounds);
        let start_tile = if let Some(target) = last_best { target / TILE } else { self.promising_tile(simd, row) };
        let epsilon = row.market.epsilon;
        let (start, supertiles) = (start_tile / SUPERTILE, row.market.tiles.supertile_count());
        self.candidates.limit = W::infinity();
        let mut least = W::infinity();
        loop {
            self.candidates.count = 0;
            let mut values = self.visit(simd, row, start_tile);
            least = fast_min(least, values.reduce_min());
            self.candidates.limit = least + self.spread;
            self.candidates.count = 0;
            values = self.visit(simd, row, start_tile);
            let mut cutoff = least.max(self.candidates.limit - epsilon);
            // Starting at the most promising tile tightens the limit soonest, and spreads rows over equally good tiles.
            for mut others in [start..supertiles, 0..start] {
                while let Some(supertile) = next_below(simd, &self.supertile_bounds, &mut others, cutoff) {
                    let tiles = below(simd, self.bounds_in(simd, row, supertile), cutoff);
                    let mut tiles = tiles.rotate_right(start_tile as u32 % 64) & !u64::from(supertile == start);
                    while tiles != 0 {
                        let tile = (tiles.trailing_zeros() as usize + start_tile) % SUPERTILE;
                        tiles &= tiles - 1;
                        if self.tile_bounds[tile] >= cutoff {
                            continue;
                        }
                        values = values.min(self.visit(simd, row, supertile * SUPERTILE + tile));
                        if self.candidates.count > MAX_CANDIDATES {
                            least = values.reduce_min();
                            self.candidates.prune(simd, least);
                            cutoff = least.max(self.candidates.limit - epsilon);
                        }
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

    /// The bounds of a supertile's tiles.
    #[inline(always)]
    fn bounds_in<S: Simd>(&mut self, simd: S, row: &Row<W>, supertile: usize) -> &[W] {
        let tiles = row.market.tiles.of_supertile(supertile);
        let bounds = &mut self.tile_bounds[..tiles.len()];
        row.market.tiles.bound(simd, &row.bidder, tiles.start, bounds);
        bounds
    }

    /// A tile whose bound is within ε of the lowest.
    #[inline(always)]
    fn promising_tile<S: Simd>(&mut self, simd: S, row: &Row<W>) -> usize {
        let (tiles, epsilon) = (&row.market.tiles, row.market.epsilon);
        let start = row.lowest(simd, &self.supertile_bounds, 0).1;
        let (mut best_key, mut best_tile) = (W::infinity(), 0);
        for mut others in [start..tiles.supertile_count(), 0..start] {
            while let Some(supertile) = next_below(simd, &self.supertile_bounds, &mut others, best_key - epsilon) {
                let (key, tile) = row.lowest(simd, self.bounds_in(simd, row, supertile), supertile * SUPERTILE);
                if key < best_key {
                    (best_key, best_tile) = (key, tile);
                }
            }
        }
        best_tile
    }

    /// Offers a tile's targets, and returns each lane's least cost plus price.
    #[inline(always)]
    fn visit<S: Simd>(&mut self, simd: S, row: &Row<W>, tile: usize) -> W::Native<S> {
        let (mut least, prices) = (W::Native::<S>::splat(simd, W::infinity()), row.prices.of_tile(tile));
        for part in 0..TILE / W::Native::<S>::LEN {
            let at = tile * TILE + part * W::Native::<S>::LEN;
            let costs = row.bidder.costs_from(simd, at);
            let values = costs + load(simd, prices, part * W::Native::<S>::LEN);
            least = least.min(values);
            self.candidates.offer::<S>([row.jittered(simd, values, at), costs, numbers::<S, W>(simd, at)]);
        }
        least
    }
}

/// The row being scanned.
struct Row<'a, W> {
    bidder: Bidder<'a, W>,
    market: &'a Market<W>,
    prices: Prices<'a, W>,
    /// Where this scan starts to read the noise.
    shift: usize,
}

impl<W: Real> Row<'_, W> {
    #[inline(always)]
    fn jittered<S: Simd>(&self, simd: S, values: W::Native<S>, at: usize) -> W::Native<S> {
        values + load(simd, self.market.noise(self.shift + at), 0) * self.market.epsilon
    }

    /// The lowest of some jittered bounds, which are numbered from `first`, and its number.
    #[inline(always)]
    fn lowest<S: Simd>(&self, simd: S, bounds: &[W], first: usize) -> (W, usize) {
        let none = W::Native::<S>::splat(simd, W::infinity());
        let (mut best_keys, mut best_numbers) = (none, none);
        for at in (0..bounds.len()).step_by(W::Native::<S>::LEN) {
            let keys = self.jittered(simd, load(simd, bounds, at), first + at);
            best_numbers = keys.simd_lt(best_keys).select(numbers::<S, W>(simd, first + at), best_numbers);
            best_keys = best_keys.min(keys);
        }
        let best = best_keys.reduce_min();
        (best, best_keys.simd_eq(best).select(best_numbers, none).reduce_min().as_f64() as usize)
    }
}

/// `first`, `first + 1` and so on.
#[inline(always)]
fn numbers<S: Simd, W: Real>(simd: S, first: usize) -> W::Native<S> {
    let steps: [W; TILE] = std::array::from_fn(|step| W::of(step as f64));
    load(simd, &steps, 0) + W::of(f64::from(first as i32))
}

/// A bit for each of up to 64 bounds that is below the cutoff.
#[inline(always)]
pub(super) fn below<S: Simd, W: Real>(simd: S, bounds: &[W], cutoff: W) -> u64 {
    let (mut bits, lanes) = (0, W::Native::<S>::LEN);
    for (at, bounds) in bounds.chunks_exact(lanes).enumerate() {
        bits |= W::Native::<S>::from_slice(simd, bounds).simd_lt(cutoff).to_bitmask() << (at * lanes);
    }
    bits
}

/// Advances `places` past the next one whose bound is below the cutoff, and returns that.
#[inline(always)]
pub(super) fn next_below<S: Simd, W: Real>(
    simd: S,
    bounds: &[W],
    places: &mut Range<usize>,
    cutoff: W,
) -> Option<usize> {
    while places.start < places.end {
        let (first, skipped) = (places.start / TILE * TILE, places.start % TILE);
        let bits = below(simd, &bounds[first..first + TILE], cutoff) >> skipped;
        if bits != 0 {
            places.start += bits.trailing_zeros() as usize;
            return places.next();
        }
        places.start = first + TILE;
    }
    None
}
