//! The state of an auction, and the passes over all its rows or targets.

use std::mem::MaybeUninit;

use fearless_simd::Level;
use ndarray::Array2;

use super::costs::{Cloud, Costs};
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
/// From this many targets on, threads share the work on one pair.
const MIN_SHARED_TARGETS: usize = 8192;
/// The rows or targets in a thread's task, when each is looked at, and when each gets a new list.
const RUN: usize = 256;
const SCANNED_RUN: usize = 32;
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
    pub open: Vec<u32>,
    pub lists_made: usize,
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
            open: Vec::new(),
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

    pub fn is_shared(&self) -> bool {
        self.owners.len() >= MIN_SHARED_TARGETS
    }

    /// The estimate for a job that threads may share. A small pair stays on its thread.
    pub fn shared_work(&self, nanoseconds: usize) -> usize {
        if self.is_shared() { nanoseconds } else { 0 }
    }

    /// Gives so many rows empty lists.
    pub fn clear_lists(&mut self, rows: usize) -> Result<()> {
        self.lists.clear();
        let work = self.shared_work(100 * rows);
        cpu::for_each(self.lists.spare_capacity_mut()[..rows].chunks_mut(16 * RUN), work, |lists| {
            lists.fill(MaybeUninit::new(List::empty()));
            Ok(())
        })?;
        // SAFETY: these lists have just been written.
        unsafe { self.lists.set_len(rows) };
        Ok(())
    }

    /// What the owners' targets cost them.
    pub fn owned_cost(&self) -> Result<f64> {
        let runs = self.owners.chunks(16 * RUN).zip((0..).step_by(16 * RUN));
        let sums = cpu::map(runs, self.shared_work(10 * self.owners.len()), |(owners, first)| {
            let owned = owners.iter().zip(first..).filter(|(row, _)| **row != NO_ROW);
            Ok(owned.map(|(&row, target)| self.market.costs.between(row as usize, target).as_f64()).sum::<f64>())
        })?;
        Ok(sums.into_iter().sum())
    }

    /// Sets each row's least cost plus price, with a new list where the old one cannot prove it.
    pub fn find_least_values(&mut self) -> Result<()> {
        let (seed, work) = (self.before_scans(), self.shared_work(SCAN_COST * self.lists.len()));
        let market = &self.market;
        let made = cpu::map(self.lists.chunks_mut(RUN).zip((0..).step_by(RUN)), work, |(lists, first)| {
            let (mut scanner, mut made) = (Scanner::new(seed | first as u64), 0);
            for (list, row) in lists.iter_mut().zip(first..) {
                let (home, least, _) = list.choices(&market.settled());
                (list.home, list.least) = (home as u32, least);
                if least > list.bound {
                    checkpoint()?;
                    scanner.scan(market, row, list);
                    made += 1;
                }
            }
            Ok(made)
        })?;
        self.lists_made += made.into_iter().sum::<usize>();
        Ok(())
    }

    /// Frees each target whose owner pays more than 1.5 ε above its best choice, and lists the open rows.
    pub fn release_loose_rows(&mut self) -> Result<()> {
        let (market, work) = (&self.market, self.shared_work(30 * self.owners.len()));
        cpu::for_each(self.owners.chunks_mut(4 * RUN).zip((0..).step_by(4 * RUN)), work, |(owners, first)| {
            for (owner, target) in owners.iter_mut().zip(first..).filter(|(owner, _)| **owner != NO_ROW) {
                let row = *owner as usize;
                let slack = market.costs.between(row, target) + market.prices[target] - self.lists[row].least;
                *owner = if slack > W::of(1.5) * market.epsilon { NO_ROW } else { *owner };
            }
            Ok(())
        })?;
        // The last place takes the writes of the free targets.
        let (rows, mut is_open) = (self.lists.len(), cpu::filled(&[self.lists.len() + 1], true)?);
        self.owners.iter().for_each(|&row| is_open[rows.min(row as usize)] = false);
        self.open = cpu::collect((0..rows as u32).filter(|&row| is_open[row as usize]))?;
        Ok(())
    }

    /// Tilts the tiles when that is due, and returns a seed for the next lists.
    pub fn before_scans(&mut self) -> u64 {
        if self.next_tilt.is_some_and(|next| self.lists_made >= next) {
            self.market.tiles.tilt(&self.market.costs, &self.owners, &self.market.prices);
            self.next_tilt = Some(self.lists_made + self.owners.len() / TILTING_SHARE);
        }
        (self.lists_made as u64) << 20
    }

    /// Gives some distinct rows new lists.
    pub fn refill(&mut self, rows: &[u32]) -> Result<()> {
        self.lists_made += rows.len();
        let (seed, work) = (self.before_scans(), self.shared_work(rows.len() * SCAN_COST));
        let run = if self.is_shared() { SCANNED_RUN } else { usize::MAX };
        let lists = SharedSlice::new(&mut self.lists);
        cpu::for_each(rows.chunks(run), work, |rows| {
            let mut scanner = Scanner::new(seed | u64::from(rows[0]));
            for row in rows.iter().map(|&row| row as usize) {
                checkpoint()?;
                // SAFETY: the rows are distinct.
                scanner.scan(&self.market, row, unsafe { &mut lists.part(row..row + 1)[0] });
            }
            Ok(())
        })
    }
}
