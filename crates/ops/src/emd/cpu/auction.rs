//! The state of an auction, and its bids.

use std::collections::VecDeque;

use fearless_simd::Level;
use ndarray::Array2;

use super::costs::{Cloud, Costs, TILE, fast_min, rounding};
use super::scan::{LISTED, List, Scanner};
use crate::base::cpu;
use crate::base::cpu::checkpoint;
use crate::base::spatial::Bounds;
use crate::emd::Options;
use crate::{Real, Result};

pub(super) const NO_ROW: u32 = u32::MAX;
/// Clouds are far apart once a row's proven cost is this share of the cost across a tile.
const FAR: f64 = 0.45;
/// Fewer targets have too few tiles to skip.
const MIN_FAR_TARGETS: usize = 512;
/// The tiles' tilts are recomputed whenever one in this many rows has got a new candidate list.
const TILTING_SHARE: usize = 4;

/// Prices and owners of the targets, and each row's candidate list.
pub(super) struct Auction<'a, W> {
    pub options: &'a Options<'a>,
    pub costs: Costs<W>,
    /// Infinite for padding.
    pub prices: Vec<W>,
    /// Each target's row.
    pub owners: Vec<u32>,
    /// A candidate list for each row that takes part in the auction.
    pub lists: Vec<List<W>>,
    /// The costs of each bidder's list. A last row of zeros serves all dummy rows.
    list_costs: Vec<[W; LISTED]>,
    /// The open rows, which own no target.
    pub open: VecDeque<u32>,
    pub epsilon: W,
    pub scanner: Scanner<W>,
    /// The lists to make before the tiles are tilted, for clouds that are far apart.
    until_tilt: Option<usize>,
}

impl<'a, W: Real> Auction<'a, W> {
    pub fn new(level: Level, clouds: &[Array2<W>; 2], options: &'a Options<'a>) -> Result<Self> {
        let (bidders, targets) = (Cloud::new(level, &clouds[0])?, Cloud::new(level, &clouds[1])?);
        Ok(Self {
            options,
            prices: vec![W::infinity(); targets.axes[0].len()],
            owners: vec![NO_ROW; targets.len()],
            lists: cpu::reserve(&[targets.len()])?,
            list_costs: cpu::filled(&[bidders.len() + 1], [W::zero(); LISTED])?,
            open: VecDeque::new(),
            epsilon: W::zero(),
            scanner: Scanner::new(level, &targets),
            until_tilt: None,
            costs: Costs { bidders, targets, squared: options.squared },
        })
    }

    /// Each owned target, with its row.
    pub fn owned(&self) -> impl Iterator<Item = (usize, usize)> {
        self.owners.iter().enumerate().filter(|(_, row)| **row != NO_ROW).map(|(target, &row)| (target, row as usize))
    }

    /// Starts to tilt the tiles if this bound on the whole cost shows the clouds to be far apart.
    pub fn note_lower_bound(&mut self, lower: f64) {
        let Costs { bidders, targets, .. } = &self.costs;
        if self.until_tilt.is_some() || targets.len() < MIN_FAR_TARGETS || !targets.extra.is_empty() {
            return;
        }
        let across = |tile: &Bounds<W>| (0..3).map(|axis| (tile.high[axis] - tile.low[axis]).as_f64().powi(2)).sum();
        let sum: f64 = targets.tiles.iter().map(|tile| self.costs.of_squared::<f64>(across(tile))).sum();
        self.until_tilt = (lower * targets.tiles.len() as f64 > FAR * sum * bidders.len() as f64).then_some(0);
    }

    /// Gives a row a new list, and returns its least cost plus price.
    pub fn refill(&mut self, row: usize) -> Result<W> {
        checkpoint()?;
        if let Some(left) = &mut self.until_tilt {
            if *left == 0 {
                self.scanner.tiles.tilt(&self.costs, &self.owners, &self.prices);
                *left = self.owners.len() / TILTING_SHARE;
            }
            *left -= 1;
        }
        let least = self.scanner.scan(&self.costs, &self.prices, self.epsilon, row, &mut self.lists[row]);
        if row < self.costs.bidders.len() {
            self.list_costs[row].copy_from_slice(self.scanner.listed_costs());
        }
        Ok(least)
    }

    /// A row's listed targets, with their costs.
    #[inline]
    pub fn listed(&self, row: usize) -> impl Iterator<Item = (&u32, &W)> {
        let (list, costs) = (&self.lists[row], &self.list_costs[row.min(self.costs.bidders.len())]);
        list.targets.iter().zip(costs).take(list.count.min(LISTED))
    }

    /// A row's best listed target, its cost plus price, and the next best.
    #[inline]
    pub fn choices(&self, row: usize) -> (usize, W, W) {
        let (mut choice, mut best, mut second) = (0, W::infinity(), W::infinity());
        for (&target, &cost) in self.listed(row) {
            let value = cost + self.prices[target as usize];
            let better = value < best;
            choice = std::hint::select_unpredictable(better, target, choice);
            second = fast_min(second, if best > value { best } else { value });
            best = fast_min(value, best);
        }
        (choice as usize, best, second)
    }

    /// Lets open rows bid until `leftover` remain or `budget` bids are made, and returns how many were. Every owner
    /// ends within three epsilons of its best choice. No price rises by more than `max_raise`, since adding a price far
    /// above the costs would round the costs away.
    pub fn bid(&mut self, leftover: usize, budget: usize, max_raise: W) -> Result<usize> {
        let mut bids = 0;
        while self.open.len() > leftover && bids < budget {
            let Some(row) = self.open.pop_front() else { break };
            bids += 1;
            let (target, best, second) = self.choices(row as usize);
            let epsilon = self.epsilon + best * W::of(4.0 * rounding::<W>());
            let list_limit = self.lists[row as usize].bound + epsilon + epsilon;
            if best > list_limit {
                self.refill(row as usize)?;
                self.open.push_front(row);
                continue;
            }
            self.prices[target] += fast_min(fast_min(second, list_limit) - best, max_raise) + epsilon;
            self.scanner.tiles.update_floor(&self.prices, target / TILE);
            match std::mem::replace(&mut self.owners[target], row) {
                NO_ROW => {}
                evicted => self.open.push_back(evicted),
            }
        }
        checkpoint().map(|()| bids)
    }
}
