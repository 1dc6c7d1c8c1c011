//! Completes a matching with no change of prices: the open rows take the free targets, and then swap targets with other
//! rows wherever that saves cost. `cuda/swaps.cuh` says why this works.

use fearless_simd::prelude::*;

use super::auction::Auction;
use super::costs::{Bidder, Costs, TILE, load};
use super::scan::next_below;
use super::tiles::SUPERTILE;
use crate::base::cpu::{self, dispatch};
use crate::{Real, Result};

const MAX_ROUNDS: u8 = 48;
/// Savings are ranked with this much random loss, so that pairs that run side by side choose different swaps.
const NOISE: f64 = 0.3;
/// Roughly what looking for a swap costs, in nanoseconds.
const SEARCH_COST: usize = 5000;
/// The searches in a thread's task.
const SEARCHES: usize = 4;

impl<W: Real> Auction<W> {
    /// There are as many rows as targets.
    pub fn place_by_swaps(&mut self) -> Result<()> {
        let mut active: Vec<usize> = self.free_targets().collect();
        self.open.sort_unstable();
        self.open.drain(..).zip(&active).for_each(|(row, &target)| self.owners[target] = row);
        let (mut held, mut swapped_in) = (Held::new(self)?, cpu::filled(&[self.owners.len()], MAX_ROUNDS)?);
        for round in 0..MAX_ROUNDS {
            let offers = cpu::map(active.chunks(SEARCHES), self.shared_work(active.len() * SEARCH_COST), |owns| {
                let search = |&own| dispatch!(self.market.level, simd => self.best_swap(simd, &held, own, round));
                cpu::checkpoint().map(|()| owns.iter().filter_map(search).collect::<Vec<_>>())
            })?;
            active.clear();
            for [own, other] in offers.into_iter().flatten() {
                active.push(own);
                if swapped_in[own] != round && swapped_in[other] != round {
                    self.owners.swap(own, other);
                    for target in [own, other] {
                        held.set(self, target);
                        swapped_in[target] = round;
                    }
                    active.push(other);
                }
            }
            active.sort_unstable();
            active.dedup();
        }
        Ok(())
    }

    /// This target, and the one whose owner saves most by swapping with this one's. A row that gains nothing at the
    /// current prices leaves the swap to the other row, so most tiles are skipped.
    #[inline(always)]
    fn best_swap<S: Simd>(&self, simd: S, held: &Held<W>, own: usize, round: u8) -> Option<[usize; 2]> {
        let (market, lanes) = (&self.market, W::Native::<S>::LEN);
        let (bidder, cost) = (Bidder::new(&market.costs, self.owners[own] as usize), held.costs[own]);
        let (paid, shift) = (cost + market.prices[own], 997 * own + 131 * usize::from(round));
        let (mut worthwhile, mut best) = (market.epsilon, None);
        let (mut supertile_bounds, mut bounds) =
            (vec![W::zero(); market.tiles.supertiles.len()], [W::zero(); SUPERTILE]);
        market.tiles.supertiles.bound(simd, &bidder, 0, &mut supertile_bounds);
        let start = own / TILE / SUPERTILE;
        for mut supertiles in [start..market.tiles.supertile_count(), 0..start] {
            while let Some(supertile) = next_below(simd, &supertile_bounds, &mut supertiles, paid - worthwhile) {
                let (tiles, mut places) =
                    (market.tiles.of_supertile(supertile), 0..market.tiles.of_supertile(supertile).len());
                market.tiles.bound(simd, &bidder, tiles.start, &mut bounds[..tiles.len()]);
                while let Some(place) = next_below(simd, &bounds, &mut places, paid - worthwhile) {
                    for at in (0..TILE).step_by(lanes).map(|lane| (tiles.start + place) * TILE + lane) {
                        let after = bidder.costs_from(simd, at) + held.costs_to(simd, &market.costs, own, at);
                        let kept = load(simd, market.noise(shift + at), 0) * W::of(-NOISE) + W::one();
                        let ranks = (load(simd, &held.costs, at) + cost - after) * kept;
                        if ranks.simd_gt(worthwhile).any_true() {
                            worthwhile = ranks.reduce_max();
                            best = Some([own, at + ranks.simd_eq(worthwhile).to_bitmask().trailing_zeros() as usize]);
                        }
                    }
                }
            }
        }
        best
    }
}

/// Each target's owner, in columns for vector loops.
struct Held<W> {
    axes: Vec<Vec<W>>,
    /// 1, or 0 for a dummy row.
    weights: Vec<W>,
    /// Minus infinity for padding, with which no swap saves anything.
    costs: Vec<W>,
}

impl<W: Real> Held<W> {
    fn new(auction: &Auction<W>) -> Result<Self> {
        let column = |value| cpu::filled(&[auction.market.prices.len()], value);
        let axes = auction.market.costs.bidders.columns().map(|_| column(W::zero())).collect::<Result<_>>()?;
        let mut held = Self { axes, weights: column(W::zero())?, costs: column(W::neg_infinity())? };
        (0..auction.owners.len()).for_each(|target| held.set(auction, target));
        Ok(held)
    }

    fn set(&mut self, auction: &Auction<W>, target: usize) {
        let (costs, row) = (&auction.market.costs, auction.owners[target] as usize);
        let owner = Bidder::new(costs, row);
        self.axes.iter_mut().zip(costs.bidders.columns()).for_each(|(axis, from)| axis[target] = from[owner.index]);
        (self.weights[target], self.costs[target]) = (owner.weight, costs.between(row, target));
    }

    /// What one target costs the owners of a vector of targets.
    #[inline(always)]
    fn costs_to<S: Simd>(&self, simd: S, costs: &Costs<W>, target: usize, first: usize) -> W::Native<S> {
        let mut sum = W::Native::<S>::splat(simd, W::zero());
        for (from, to) in self.axes.iter().zip(costs.targets.columns()) {
            let side = load(simd, from, first) - to[target];
            sum += side * side;
        }
        (if costs.squared { sum } else { sum.sqrt() }) * load(simd, &self.weights, first)
    }
}
