//! The state of an auction, and its bids.

use std::collections::VecDeque;

use fearless_simd::Level;
use ndarray::Array2;

use super::costs::{Cloud, Costs, TILE, fast_min, rounding};
use super::scan::{List, Market, Scanner};
use crate::base::cpu::{self, SharedSlice, checkpoint};
use crate::base::spatial::Bounds;
use crate::{Real, Result};

pub(super) const NO_ROW: u32 = u32::MAX;
/// Clouds are far apart once a row's proven cost is this share of the cost across a tile.
const FAR: f64 = 0.45;
/// Fewer targets have too few tiles to skip.
const MIN_FAR_TARGETS: usize = 512;
/// The tiles' tilts are recomputed whenever one in this many rows has got a new candidate list.
const TILTING_SHARE: usize = 4;
/// From this many targets on, rows bid in rounds, which threads share.
pub(super) const MIN_SHARED_TARGETS: usize = 50_000;
/// A round holds one in this many rows. Nearby points choose the same candidates, so most lists of a larger one would
/// be stale before their rows could bid.
const ROUND_SHARE: usize = 128;
/// A round is cut into about this many tasks, of at least this many rows.
const TASKS: usize = 48;
const SHORTEST_RUN: usize = 4;
/// Roughly what a list costs, in nanoseconds.
const SCAN_COST: usize = 2000;

/// The owners of the targets, and each row's candidate list.
pub(super) struct Auction<W> {
    pub market: Market<W>,
    /// Each target's row.
    pub owners: Vec<u32>,
    /// A candidate list for each row that takes part in the auction.
    pub lists: Vec<List<W>>,
    /// The open rows, which own no target.
    pub open: VecDeque<u32>,
    /// The most rows that bid at once.
    round: usize,
    lists_made: usize,
    /// The count of lists at which the tiles are next tilted, for clouds that are far apart.
    next_tilt: Option<usize>,
}

impl<W: Real> Auction<W> {
    pub fn new(level: Level, clouds: &[Array2<W>; 2], squared: bool) -> Result<Self> {
        let (bidders, targets) = (Cloud::new(level, &clouds[0])?, Cloud::new(level, &clouds[1])?);
        let (count, market) = (targets.len(), Market::new(level, Costs { bidders, targets, squared })?);
        Ok(Self {
            owners: cpu::filled(&[count], NO_ROW)?,
            lists: cpu::reserve(&[count])?,
            open: VecDeque::new(),
            round: if count < MIN_SHARED_TARGETS { 1 } else { count / ROUND_SHARE },
            lists_made: 0,
            next_tilt: None,
            market,
        })
    }

    /// Each owned target, with its row.
    pub fn owned(&self) -> impl Iterator<Item = (usize, usize)> {
        self.owners.iter().enumerate().filter(|(_, row)| **row != NO_ROW).map(|(target, &row)| (target, row as usize))
    }

    pub fn free_targets(&self) -> impl Iterator<Item = usize> {
        (0..self.owners.len()).filter(|&target| self.owners[target] == NO_ROW)
    }

    pub fn is_far(&self) -> bool {
        self.next_tilt.is_some()
    }

    /// Starts to tilt the tiles if this bound on the whole cost shows the clouds to be far apart.
    pub fn note_lower_bound(&mut self, lower: f64) {
        let costs @ Costs { bidders, targets, .. } = &self.market.costs;
        if self.next_tilt.is_some() || targets.len() < MIN_FAR_TARGETS || !targets.extra.is_empty() {
            return;
        }
        let across = |tile: &Bounds<W>| (0..3).map(|axis| (tile.high[axis] - tile.low[axis]).as_f64().powi(2)).sum();
        let sum: f64 = targets.tiles.iter().map(|tile| costs.of_squared::<f64>(across(tile))).sum();
        self.next_tilt = (lower * targets.tiles.len() as f64 > FAR * sum * bidders.len() as f64).then_some(0);
    }

    /// The estimate for a job that threads may share. A small pair stays on its thread.
    pub fn shared_work(&self, nanoseconds: usize) -> usize {
        if self.round > 1 { nanoseconds } else { 0 }
    }

    /// Sets each row's least cost plus price, with a new list where the old one cannot prove it.
    pub fn find_least_values(&mut self) -> Result<()> {
        let work = self.shared_work(50 * self.lists.len());
        cpu::for_each(self.lists.chunks_mut(1024), work, |lists| {
            lists.iter_mut().for_each(|list| list.least = list.choices(&self.market.prices).1);
            Ok(())
        })?;
        let stale = self.lists.iter().zip(0..).filter(|(list, _)| list.least > list.bound);
        self.refill(&cpu::collect(stale.map(|(_, row)| row))?)
    }

    /// Frees each target whose owner pays more than 1.5 ε above its best choice, and queues the open rows.
    pub fn release_loose_rows(&mut self) {
        let (market, mut is_open) = (&self.market, vec![true; self.lists.len()]);
        for (target, owner) in self.owners.iter_mut().enumerate().filter(|(_, owner)| **owner != NO_ROW) {
            let row = *owner as usize;
            let slack = market.costs.between(row, target) + market.prices[target] - self.lists[row].least;
            is_open[row] = slack > W::of(1.5) * market.epsilon;
            if is_open[row] {
                *owner = NO_ROW;
            }
        }
        // A round takes short runs of rows from all over the cloud.
        let (run, stripes) = (SHORTEST_RUN, self.round.div_ceil(SHORTEST_RUN));
        let stripe = is_open.len().div_ceil(stripes).next_multiple_of(run);
        let firsts = (0..stripe).step_by(run).flat_map(|first| (first..is_open.len()).step_by(stripe));
        let rows = firsts.flat_map(|first| first..first + run).filter(|&row| is_open.get(row) == Some(&true));
        self.open = rows.map(|row| row as u32).collect();
    }

    /// Tilts the tiles when that is due, and returns a seed for the next lists.
    fn before_scans(&mut self) -> u64 {
        if self.next_tilt.is_some_and(|next| self.lists_made >= next) {
            self.market.tiles.tilt(&self.market.costs, &self.owners, &self.market.prices);
            self.next_tilt = Some(self.lists_made + self.owners.len() / TILTING_SHARE);
        }
        (self.lists_made as u64) << 20
    }

    /// Shares some distinct rows among the threads, and returns the results of `work` in runs.
    fn map_rows<R: Send>(
        &mut self,
        rows: &[u32],
        work: impl Fn(&Market<W>, &mut Scanner<W>, u32, &mut List<W>) -> R + Sync,
    ) -> Result<Vec<Vec<R>>> {
        let (seed, nanoseconds) = (self.before_scans(), self.shared_work(rows.len() * SCAN_COST));
        let run = if self.round == 1 { usize::MAX } else { (rows.len() / TASKS).clamp(SHORTEST_RUN, 256) };
        let lists = SharedSlice::new(&mut self.lists);
        cpu::map(rows.chunks(run), nanoseconds, |rows| {
            let mut scanner = Scanner::new(seed | u64::from(rows[0]), self.round == 1);
            // SAFETY: the rows are distinct.
            let list = |row: u32| unsafe { &mut lists.part(row as usize..row as usize + 1)[0] };
            rows.iter().map(|&row| checkpoint().map(|()| work(&self.market, &mut scanner, row, list(row)))).collect()
        })
    }

    /// Gives some distinct rows new lists.
    pub fn refill(&mut self, rows: &[u32]) -> Result<()> {
        self.lists_made += rows.len();
        self.map_rows(rows, |market, scanner, row, list| scanner.scan(market, row as usize, list)).map(drop)
    }

    /// Lets open rows bid until `leftover` remain or `budget` bids are made, and returns how many were. Every owner
    /// ends within three epsilons of its best choice. No price rises by more than `max_raise`, since adding a price far
    /// above the costs would round the costs away.
    pub fn bid(&mut self, leftover: usize, budget: usize, max_raise: W) -> Result<usize> {
        let (mut bids, mut scanner) = (0, Scanner::new(self.lists_made as u64, true));
        while self.open.len() > leftover && bids < budget {
            if self.round > 1 {
                bids += self.run_round(max_raise)?;
            } else if let Some(row) = self.open.pop_front() {
                self.before_scans();
                let bid = Bid::new(&self.market, &mut scanner, row, &mut self.lists[row as usize], max_raise);
                if bid.scanned {
                    checkpoint()?;
                }
                self.accept(bid);
                bids += 1;
            }
        }
        checkpoint().map(|()| bids)
    }

    /// Many rows work out their bids at the same prices. Returns how many.
    fn run_round(&mut self, max_raise: W) -> Result<usize> {
        let rows: Vec<u32> = self.open.drain(..self.round.min(self.open.len())).collect();
        let bids =
            self.map_rows(&rows, |market, scanner, row, list| Bid::new(market, scanner, row, list, max_raise))?;
        for bid in bids.iter().flatten() {
            cpu::prefetch(&self.owners[bid.target]);
            cpu::prefetch(&self.market.prices[bid.target]);
        }
        bids.into_iter().flatten().for_each(|bid| self.accept(bid));
        Ok(rows.len())
    }

    /// A bid loses if another of its round has raised the price about as far.
    #[inline]
    fn accept(&mut self, Bid { row, target, price, scanned }: Bid<W>) {
        let market = &mut self.market;
        self.lists_made += usize::from(scanned);
        if price < market.prices[target] + market.epsilon * W::of(0.5) {
            return self.open.push_back(row);
        }
        market.prices[target] = price;
        market.tiles.update_floor(&market.prices, target / TILE);
        match std::mem::replace(&mut self.owners[target], row) {
            NO_ROW => {}
            evicted => self.open.push_back(evicted),
        }
    }
}

#[derive(Clone, Copy)]
struct Bid<W> {
    row: u32,
    target: usize,
    price: W,
    /// Whether the row has needed a new list.
    scanned: bool,
}

impl<W: Real> Bid<W> {
    #[inline]
    fn new(market: &Market<W>, scanner: &mut Scanner<W>, row: u32, list: &mut List<W>, max_raise: W) -> Self {
        let step = |best: W| market.epsilon + best * W::of(4.0 * rounding::<W>());
        let limit = |list: &List<W>, best: W| list.trusted_bound + W::of(2.0) * step(best);
        let (mut target, mut best, mut second) = list.choices(&market.prices);
        let scanned = best > limit(list, best);
        if scanned {
            if !scanner.copy_twin(market, row as usize, list, market.epsilon) {
                scanner.scan_from(market, row as usize, list, Some(target));
            }
            (target, best, second) = list.choices(&market.prices);
        }
        let margin = (fast_min(second, limit(list, best)) - best).max(W::zero());
        Self { row, target, price: market.prices[target] + (fast_min(margin, max_raise) + step(best)), scanned }
    }
}
