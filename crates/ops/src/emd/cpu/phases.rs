//! Lowers ε phase by phase, until the prices prove the best matching good enough.
//! The GPU's schedule, in `cuda/phases.cuh`, adds what its parallel bids need.

use super::auction::{Auction, NO_ROW};
use super::costs::rounding;
use super::scan::List;
use crate::emd::host::Solution;
use crate::{Real, Result};

const MAX_PHASES: usize = 96;
/// Open rows that bidding leaves to the path search, or to the next phase.
const LEFTOVER: usize = 4;
/// The last ε, as a multiple of the tolerated excess for each row.
const LAST_EPSILON: f64 = 1.7;
/// The share of the cost that may stay unproven once the prices have run out of floating-point precision.
const NEGLIGIBLE: f64 = 1e-8;

/// The best matching and bound so far, as sums over all rows.
struct Incumbent {
    owners: Vec<u32>,
    upper: f64,
    lower: f64,
    work_left: i64,
}

/// What the prices prove.
struct Certificate {
    /// The sum of the rows' least values, less all prices.
    dual: f64,
    /// The least ε that prices of this size resolve.
    finest: f64,
}

impl<W: Real> Auction<'_, W> {
    pub fn solve(mut self) -> Result<Solution> {
        let (bidders, targets) = (self.costs.bidders.len(), self.owners.len());
        let work_left = i64::from(self.options.effort) * (targets as i64 + 256);
        let mut incumbent = Incumbent { owners: Vec::new(), upper: f64::INFINITY, lower: 0.0, work_left };
        let collinear = self.is_line();
        let converged = (collinear && self.try_along_line(&mut incumbent)?)
            || (16 * targets >= 17 * bidders && self.try_directly(&mut incumbent)?)
            || self.scale_down(!collinear, &mut incumbent)?;

        let mut partners = vec![0; bidders];
        for (&row, &target) in incumbent.owners.iter().zip(&self.costs.targets.order) {
            if let Some(&bidder) = self.costs.bidders.order.get(row as usize) {
                partners[bidder as usize] = target as usize;
            }
        }
        Ok(Solution { partners, lower_bound: incumbent.lower, converged })
    }

    /// For clouds that are only close to a line, its prices are still a good start.
    fn try_along_line(&mut self, incumbent: &mut Incumbent) -> Result<bool> {
        self.init_along_line();
        let (cost, rows) = (self.keep_if_better(incumbent), self.owners.len());
        self.reopen(rows, cost / (12 * rows) as f64);
        self.proves(cost, incumbent)
    }

    /// Whether the current prices prove the incumbent good enough, given that they came with a complete matching of
    /// this cost.
    fn proves(&mut self, cost: f64, incumbent: &mut Incumbent) -> Result<bool> {
        let proof = self.certify(incumbent)?;
        Ok(self.is_proven(incumbent, if proof.settles(cost, self.lists.len()) { NEGLIGIBLE } else { 0.0 }))
    }

    /// With targets to spare, one phase from zero prices needs no dummy rows and mostly succeeds.
    fn try_directly(&mut self, incumbent: &mut Incumbent) -> Result<bool> {
        let rows = self.costs.bidders.len();
        self.restart(rows, incumbent);
        let finest = self.certify(incumbent)?.finest;
        if self.is_proven(incumbent, 0.0) {
            return Ok(true);
        }
        self.epsilon = W::of(finest.max(self.options.tolerance * incumbent.lower / rows as f64));
        let budget = (24 * (self.owners.len() + 256)).min(incumbent.work_left as usize);
        incumbent.work_left -= self.bid(0, budget, self.max_raise(incumbent))? as i64;
        if !self.open.is_empty() {
            return Ok(false);
        }
        let cost = self.keep_if_better(incumbent);
        self.proves(cost, incumbent)
    }

    fn scale_down(&mut self, mut fresh: bool, incumbent: &mut Incumbent) -> Result<bool> {
        let (rows, mut whole_cost) = (self.owners.len(), None);
        for _ in 0..MAX_PHASES {
            if fresh {
                self.restart(rows, incumbent);
                whole_cost = None;
            }
            if self.is_proven(incumbent, 0.0) {
                return Ok(true);
            }
            let proof = self.certify(incumbent)?;
            let settled = whole_cost.is_some_and(|cost| proof.settles(cost, rows));
            if self.is_proven(incumbent, if settled { NEGLIGIBLE } else { 0.0 }) {
                return Ok(true);
            }
            if incumbent.work_left <= 0 {
                break;
            }
            // Prices left from a far worse matching are too large to resolve the costs of this one.
            fresh = settled;
            if fresh {
                continue;
            }
            let epsilon = self.epsilon.as_f64().max(proof.finest);
            self.epsilon = W::of(epsilon);
            self.place_all_but(LEFTOVER, incumbent)?;

            let mean = self.owned_cost() / rows as f64;
            let goal = proof.finest.max(LAST_EPSILON * self.options.tolerance * mean);
            // Only a phase that may be the last, or that shows the scale to be wrong, is finished.
            while (epsilon <= 1.2 * goal || 8.0 * mean < epsilon) && !self.open.is_empty() && incumbent.work_left > 0 {
                incumbent.work_left -= self.place_by_paths()? as i64;
            }
            whole_cost = self.open.is_empty().then(|| self.keep_if_better(incumbent));
            fresh = 8.0 * incumbent.upper < epsilon * rows as f64;
            self.epsilon = W::of(next_epsilon(epsilon, goal, mean));
        }
        Ok(false)
    }

    /// Bids, with a path search whenever bidding stalls: it ends a price war, in which a few rows outbid each other by
    /// small steps, at once.
    fn place_all_but(&mut self, leftover: usize, incumbent: &mut Incumbent) -> Result<()> {
        let mut budget = 12;
        while self.open.len() > leftover && incumbent.work_left > 0 {
            let before = self.open.len();
            incumbent.work_left -=
                self.bid(leftover, budget * (self.owners.len() + 256), self.max_raise(incumbent))? as i64;
            if self.open.len() > leftover.max(before * 3 / 5) {
                incumbent.work_left -= self.place_by_paths()? as i64;
            }
            budget = 3;
        }
        Ok(())
    }

    /// Starts from the bounding-box matching, whose cost sets the scale. With fewer rows than targets, prices start at
    /// zero.
    fn restart(&mut self, rows: usize, incumbent: &mut Incumbent) {
        let square = rows == self.owners.len();
        incumbent.lower = incumbent.lower.max(self.init_by_box(square));
        self.keep_if_better(incumbent);
        self.reopen(rows, if square { incumbent.upper / (4 * rows) as f64 } else { 0.0 });
    }

    /// Frees every target, and forgets the lists.
    fn reopen(&mut self, rows: usize, epsilon: f64) {
        self.scanner.tiles.update_floors(&self.prices);
        self.owners.fill(NO_ROW);
        self.lists.clear();
        self.lists.resize(rows, List::empty());
        (self.open, self.epsilon) = ((0..rows as u32).collect(), W::of(epsilon));
    }

    /// Raises the lower bound by what the prices prove, and reopens the rows that pay more than 1.5 ε above their best
    /// choice.
    fn certify(&mut self, incumbent: &mut Incumbent) -> Result<Certificate> {
        let mut least = Vec::with_capacity(self.lists.len());
        for row in 0..self.lists.len() {
            let best = self.choices(row).1;
            least.push(if best > self.lists[row].bound { self.refill(row)? } else { best });
        }
        let (mut dual, mut sum, mut largest) = (0.0, 0.0, 0.0_f64);
        for (at, price) in self.prices[..self.owners.len()].iter().enumerate() {
            let least = least.get(at).map_or(0.0, |least| least.as_f64());
            (dual, sum, largest) = (dual + (least - price.as_f64()), sum + least, largest.max(least));
        }
        let error = sum * (4 + self.costs.targets.extra.len()) as f64 * rounding::<W>();
        incumbent.lower = incumbent.lower.max(dual - error);
        self.note_lower_bound(incumbent.lower);

        let finest = (8.0 * rounding::<W>() * largest).max(1e-36);
        let max_slack = W::of(1.5 * finest.max(self.epsilon.as_f64()));
        for (target, owner) in self.owners.iter_mut().enumerate().filter(|(_, owner)| **owner != NO_ROW) {
            let row = *owner as usize;
            if self.costs.between(row, target) + self.prices[target] - least[row] > max_slack {
                self.open.push_back(std::mem::replace(owner, NO_ROW));
            }
        }
        Ok(Certificate { dual, finest })
    }

    fn is_proven(&self, incumbent: &Incumbent, allowance: f64) -> bool {
        incumbent.upper <= (1.0 + self.options.tolerance + allowance) * incumbent.lower
    }

    fn max_raise(&self, incumbent: &Incumbent) -> W {
        W::of(16.0 * incumbent.upper / self.costs.bidders.len() as f64)
    }

    fn owned_cost(&self) -> f64 {
        self.owned().map(|(target, row)| self.costs.between(row, target).as_f64()).sum()
    }

    /// Keeps the current matching, which is complete, if it is the best so far. Returns its cost.
    fn keep_if_better(&self, incumbent: &mut Incumbent) -> f64 {
        let cost = self.owned_cost();
        if cost < incumbent.upper {
            incumbent.upper = cost;
            incumbent.owners.clone_from(&self.owners);
        }
        cost
    }
}

impl Certificate {
    /// Whether only rounding separates this cost from the bound.
    fn settles(&self, cost: f64, rows: usize) -> bool {
        cost - self.dual <= 4.0 * self.finest * rows as f64
    }
}

/// Divides ε by equal factors down to the goal. A factor is at most 4, or 16 once ε is small beside the mean cost.
fn next_epsilon(epsilon: f64, goal: f64, mean: f64) -> f64 {
    if epsilon <= 1.2 * goal {
        return epsilon / 2.0;
    }
    let octaves = (epsilon / goal).log2();
    let steps = (octaves / if epsilon < 0.003 * mean { 4.0 } else { 2.0 } - 0.15).ceil().max(1.0);
    epsilon / (octaves / steps).exp2()
}
