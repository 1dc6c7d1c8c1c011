//! Rounds of bids.
//!
//! The targets are divided into districts, and each open row waits in one of them. In a round, a district's rows bid
//! one after another. They see its own prices as they rise, and the other districts' as they were before the round.
//! Those can only be too low, so a row that wins a target is still within a few epsilons of its best choice. A bid for
//! another district's target is settled there after the round. Nothing depends on which thread takes which district.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::auction::{Auction, NO_ROW};
use super::costs::{TILE, fast_min, rounding};
use super::scan::{List, Market, Prices, Scanner};
use crate::base::cpu::{self, Crew, SharedSlice, checkpoint};
use crate::{Real, Result};

/// In smaller districts too many bids are for the neighbours' targets.
const MIN_DISTRICT: usize = 512;
const MAX_DISTRICTS: usize = 192;
/// The least work that a district may do in a round, in bids, and what a new list counts for.
const QUOTA: usize = 128;
const LIST_WORK: usize = 8;

#[derive(Clone, Copy)]
struct Bid<W> {
    row: u32,
    target: u32,
    price: W,
}

/// What ends a call of [`Auction::bid`], and what bounds one bid.
#[derive(Clone, Copy)]
pub(super) struct Limits<W> {
    /// The rows that may stay open.
    pub leftover: usize,
    pub bids: usize,
    /// No price rises by more than this, since adding a price far above the costs would round the costs away.
    pub max_raise: W,
    /// With at most `few` open rows, bidding also ends after `patience` bids that have not placed a quarter of them.
    pub few: usize,
    pub patience: usize,
}

/// What districts have done.
#[derive(Default)]
struct Tally<N> {
    bids: N,
    lists: N,
    placed: N,
    lost: N,
}

/// A run of whole tiles.
#[repr(align(128))]
struct District<W> {
    first: usize,
    prices: Vec<W>,
    open: VecDeque<u32>,
    /// The targets whose prices have risen in this round.
    raised: Vec<u32>,
    tally: Tally<usize>,
    scanner: Scanner<W>,
}

/// The bids that have come to a district from the others in this round, in cache lines of their own.
#[repr(align(128))]
struct Inbox<W>(Mutex<Vec<Bid<W>>>);

impl<W> Inbox<W> {
    fn lock(&self) -> MutexGuard<'_, Vec<Bid<W>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<W: Real> District<W> {
    /// Works out a row's bid, with a new list if its old one is stale.
    #[inline]
    fn make_bid(&mut self, market: &Market<W>, row: u32, list: &mut List<W>, max_raise: W) -> Result<Bid<W>> {
        let prices = match self.prices.len() == market.prices.len() {
            true => Prices { settled: &self.prices, ..market.settled() },
            false => Prices { own: &self.prices, first: self.first, ..market.settled() },
        };
        let step = |best: W| market.epsilon + best * W::of(4.0 * rounding::<W>());
        let limit = |list: &List<W>, best: W| list.trusted_bound + W::of(2.0) * step(best);
        let (mut target, mut best, mut second) = list.choices(&prices);
        if best > limit(list, best) {
            checkpoint()?;
            if !self.scanner.copy_twin(market, prices, row as usize, list, market.epsilon) {
                self.scanner.scan_from(market, prices, row as usize, list, Some(target));
            }
            (target, best, second) = list.choices(&prices);
            self.tally.lists += 1;
        }
        self.tally.bids += 1;
        let margin = (fast_min(second, limit(list, best)) - best).max(W::zero());
        Ok(Bid { row, target: target as u32, price: prices.of(target) + (fast_min(margin, max_raise) + step(best)) })
    }

    /// Takes a bid for one of this district's targets, whose `owners` these are.
    #[inline]
    fn accept(&mut self, Bid { row, target, price }: Bid<W>, owners: &mut [u32]) {
        let at = target as usize - self.first;
        self.prices[at] = price;
        self.raised.push(target);
        match std::mem::replace(&mut owners[at], row) {
            NO_ROW => self.tally.placed += 1,
            evicted => self.open.push_back(evicted),
        }
    }
}

/// The districts of one call of [`Auction::bid`].
struct Rounds<W> {
    /// A district has 2 to this power of targets.
    shift: u32,
    /// The rows that were open at first.
    open: usize,
    districts: Vec<District<W>>,
    inboxes: Vec<Inbox<W>>,
}

impl<W: Real> Rounds<W> {
    /// The districts grow eightfold with each of the `mergers`.
    fn new(auction: &mut Auction<W>, mergers: u32) -> Result<Self> {
        let (seed, targets) = (auction.before_scans(), auction.market.prices.len());
        let size = if auction.is_shared() { MIN_DISTRICT.max(targets / MAX_DISTRICTS) } else { targets };
        let size = targets.min(size << (3 * mergers)).next_power_of_two();
        let district = |(prices, first): (&[W], usize)| District {
            first,
            prices: prices.to_vec(),
            open: VecDeque::new(),
            raised: Vec::new(),
            tally: Tally::default(),
            scanner: Scanner::new(seed | first as u64),
        };
        let mut districts = cpu::collect(auction.market.prices.chunks(size).zip((0..).step_by(size)).map(district))?;
        let open = auction.open.len();
        for row in auction.open.drain(..) {
            districts[auction.lists[row as usize].home as usize >> size.ilog2()].open.push_back(row);
        }
        Ok(Self {
            shift: size.ilog2(),
            open,
            inboxes: cpu::collect(districts.iter().map(|_| Inbox(Mutex::default())))?,
            districts,
        })
    }

    /// Returns the bids made, and whether it has stopped because too many of them lose. Masses of nearly equal points
    /// all bid for the same few targets, unless they see each other's bids.
    fn run(&mut self, crew: &mut Crew, auction: &mut Auction<W>, limits: Limits<W>) -> Result<(usize, bool)> {
        let (count, targets, mut open) = (self.districts.len(), auction.owners.len(), self.open);
        let (mut bids, mut floors_due, mut idle, mut open_when_busy, mut crowding) = (0, 0, 0, open, 0);
        while open > limits.leftover && bids < limits.bids && idle < limits.patience {
            checkpoint()?;
            let quota = QUOTA + if count > 1 { open / count } else { 0 };
            self.bid(crew, auction, quota, open - limits.leftover, limits.max_raise)?;
            let done = self.settle(crew, auction)?;
            (open, bids) = (open - done.placed, bids + done.bids);
            idle += if open <= limits.few { done.bids } else { 0 };
            if 4 * open <= 3 * open_when_busy {
                (idle, open_when_busy) = (0, open);
            }
            if bids >= floors_due {
                auction.market.tiles.update_supertile_floors();
                floors_due = bids + targets / 32;
            }
            auction.lists_made += done.lists;
            auction.before_scans();
            // It grows while over two in five bids lose.
            crowding = (crowding + done.lost).saturating_sub(done.bids * 2 / 5);
            if crowding > targets / 8 {
                return Ok((bids, true));
            }
        }
        Ok((bids, false))
    }

    /// Lets each district bid until it has done `quota` work, or has placed `wanted` rows.
    fn bid(
        &mut self,
        crew: &mut Crew,
        auction: &mut Auction<W>,
        quota: usize,
        wanted: usize,
        max_raise: W,
    ) -> Result<()> {
        let (market, targets) = (&auction.market, auction.owners.len());
        let (lists, owners) = (SharedSlice::new(&mut auction.lists), SharedSlice::new(&mut auction.owners));
        crew.for_each(&mut self.districts, |index, district| {
            // SAFETY: districts do not overlap.
            let owners = unsafe { owners.part(district.first..targets.min(district.first + district.prices.len())) };
            while district.tally.bids + LIST_WORK * district.tally.lists < quota && district.tally.placed < wanted {
                let Some(row) = district.open.pop_front() else { break };
                // SAFETY: an open row is in one district.
                let list = unsafe { &mut lists.part(row as usize..row as usize + 1)[0] };
                if let Some(&next) = district.open.front() {
                    // SAFETY: likewise.
                    let next = unsafe { lists.part(next as usize..next as usize + 1) };
                    next[0].prefetch();
                }
                let bid = district.make_bid(market, row, list, max_raise)?;
                match bid.target as usize >> self.shift {
                    own if own == index => district.accept(bid, owners),
                    other => self.inboxes[other].lock().push(bid),
                }
            }
            Ok(())
        })
    }

    /// Decides the bids between districts, publishes the new prices, and returns what the round has done.
    fn settle(&mut self, crew: &mut Crew, auction: &mut Auction<W>) -> Result<Tally<usize>> {
        let (Market { prices, tiles, epsilon, .. }, targets) = (&mut auction.market, auction.owners.len());
        let (prices, floors, owners) =
            (SharedSlice::new(prices), tiles.floors(), SharedSlice::new(&mut auction.owners));
        let (total, least_raise) = (Tally::<AtomicUsize>::default(), *epsilon * W::of(0.5));
        crew.for_each(&mut self.districts, |index, district| {
            let mut inbox = self.inboxes[index].lock();
            if district.tally.bids == 0 && inbox.is_empty() {
                return Ok(());
            }
            let (first, end) = (district.first, district.first + district.prices.len());
            // SAFETY: districts do not overlap.
            let (prices, owners) = unsafe { (prices.part(first..end), owners.part(first..end.min(targets))) };
            inbox.sort_unstable_by_key(|bid| bid.row);
            for bid in inbox.drain(..) {
                // A bid loses if another has raised the price about as far.
                if bid.price < district.prices[bid.target as usize - first] + least_raise {
                    district.open.push_back(bid.row);
                    district.tally.lost += 1;
                } else {
                    district.accept(bid, owners);
                }
            }
            for target in district.raised.drain(..).map(|target| target as usize) {
                prices[target - first] = district.prices[target - first];
                // SAFETY: the tile is this district's.
                unsafe { floors.set(target / TILE, &district.prices[(target - first) / TILE * TILE..]) };
            }
            let Tally { bids, lists, placed, lost } = std::mem::take(&mut district.tally);
            for (total, count) in
                [(&total.bids, bids), (&total.lists, lists), (&total.placed, placed), (&total.lost, lost)]
            {
                if count > 0 {
                    total.fetch_add(count, Relaxed);
                }
            }
            Ok(())
        })?;
        let [bids, lists, placed, lost] =
            [total.bids, total.lists, total.placed, total.lost].map(AtomicUsize::into_inner);
        Ok(Tally { bids, lists, placed, lost })
    }
}

impl<W: Real> Auction<W> {
    /// Lets open rows bid until a limit is reached, and returns how many bids they have made. Every owner ends within
    /// three epsilons of its best choice.
    pub fn bid(&mut self, limits: Limits<W>) -> Result<usize> {
        let (mut bids, mut mergers) = (0, 0);
        loop {
            // Merged districts leave threads idle, so small ones are tried again once most rows are placed.
            let leftover = limits.leftover.max(if mergers > 0 { self.open.len() / 16 } else { 0 });
            let (mut rounds, now) =
                (Rounds::new(self, mergers)?, Limits { bids: limits.bids - bids, leftover, ..limits });
            let count = rounds.districts.len();
            let (made, is_crowded) = cpu::with_crew(count, count, |crew| rounds.run(crew, self, now))?;
            self.market.tiles.update_supertile_floors();
            rounds.districts.iter().for_each(|district| self.open.extend(&district.open));
            (bids, mergers) = (bids + made, if is_crowded { mergers + 1 } else { 0 });
            let has_stalled = !is_crowded && self.open.len() > leftover;
            if has_stalled || bids >= limits.bids || self.open.len() <= limits.leftover {
                return Ok(bids);
            }
        }
    }
}
