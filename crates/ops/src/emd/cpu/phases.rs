//! Lowers ε phase by phase, until the prices prove the best matching good enough. `cuda/phases.cuh` is the same
//! schedule, and `docs/emd.md` describes it.
//!
//! The steps do not depend on the tolerance, which only says where to stop, so a looser one does the first part of a
//! tighter one's work. The phases aim at a fixed series of gaps between cost and bound instead.

use super::auction::{Auction, NO_ROW};
use super::bids::Limits;
use super::coinciding::MIN_PADDING_AIM;
use super::costs::rounding;
use crate::emd::Options;
use crate::emd::host::Solution;
use crate::{Real, Result};

const MAX_PHASES: usize = 96;
/// The first gap that the phases aim at.
const FIRST_AIM: f64 = 0.05;
/// The last ε, as a multiple of the aimed-at excess for each row. It is smaller where swaps use up some of that,
/// which they hardly do if the clouds are far apart.
const LAST_EPSILON: f64 = 1.78;
const LAST_FAR_EPSILON: f64 = 1.47;
const LAST_SWAPPING_EPSILON: f64 = 1.05;
/// Swaps use up more of a narrower aim.
const LAST_NARROW_EPSILON: f64 = 0.75;
/// The least first ε, as a share of the initial matching's mean cost. Clouds that are far apart always start with it,
/// since any matching of theirs costs about as much as the best.
const LEAST_FIRST_SHARE: f64 = 0.25;
/// Sampling noise grows as the square root of the points. As multiples of that: the rows that the last phase leaves to
/// swaps, and that an earlier one leaves to the next.
const SWAPPED: f64 = 0.5;
const POSTPONED: f64 = 0.3;
/// Smaller clouds need no lifts.
const MIN_LIFTED_TARGETS: usize = 12_000;
/// Neighbours that are nearer than this share of the mean distance count as equal.
const TIE: f64 = 0.003;
/// Open rows that bidding always leaves to the path search, or to the next phase.
const FEW_ROWS: usize = 4;
/// The share of the cost that may stay unproven once the prices have run out of floating-point precision.
const NEGLIGIBLE: f64 = 1e-8;

#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    /// The clouds lie on one line, so their matching in sorted order is tried first.
    Sorted,
    /// There are targets to spare. One phase from zero prices then needs no dummy rows, and mostly succeeds.
    OnePhase,
    /// The general method, to which the other two fall back.
    Scaling,
}

/// What the last phase has left in the auction.
#[derive(Clone, Copy, PartialEq)]
enum Assignment {
    /// Nothing of use: the next phase starts from new prices.
    None,
    /// Some rows own no target.
    Partial,
    /// Every row owns a target.
    Complete,
}

pub(super) enum Outcome {
    Solved(Solution),
    /// The prices need more digits.
    NeedsDigits,
    /// The pairs of zeros that were left out must take part.
    NeedsPadding,
}

struct Schedule<W> {
    auction: Auction<W>,
    tolerance: f64,
    /// The gap that the current phases are to prove.
    aim: f64,
    strategy: Strategy,
    assignment: Assignment,
    /// Each target's row in the best matching so far.
    kept: Vec<u32>,
    /// Sums over all rows: that matching's cost, the best lower bound, and the cost that was measured last.
    upper: f64,
    lower: f64,
    cost: f64,
    /// The pairs of zeros that were left out, and what they took from the last lower bound.
    padding: f64,
    lost: f64,
    /// The least ε that the current prices resolve.
    finest: f64,
    /// It scales the rows that phases leave open, and falls whenever swaps have missed their aim.
    trust: f64,
    /// Whether the last phase was to meet its aim, and ended in swaps.
    swapped: bool,
    may_lift: bool,
    /// Whether distances are squared and many points nearly coincide. Their lists then hold little but each other's
    /// targets, so a lift would go by a false picture of the paths.
    tied: bool,
    /// In bids.
    work_left: i64,
}

/// `padding` pairs of zeros have been left out of the auction.
pub(super) fn solve<W: Real>(
    auction: Auction<W>,
    options: &Options,
    may_give_up: bool,
    padding: usize,
) -> Result<Outcome> {
    let (bidders, targets) = (auction.market.costs.bidders.len(), auction.owners.len());
    let collinear = auction.is_line();
    let strategy = match (collinear && bidders == targets, 16 * targets >= 17 * bidders) {
        (true, _) => Strategy::Sorted,
        (false, true) => Strategy::OnePhase,
        (false, false) => Strategy::Scaling,
    };
    let is_narrow = auction.market.costs.targets.extra.is_empty();
    let mut schedule = Schedule {
        // Along a line, chains of evictions are so long that a lift would overshoot.
        may_lift: is_narrow && targets >= MIN_LIFTED_TARGETS && !collinear,
        auction,
        tolerance: options.tolerance,
        aim: FIRST_AIM,
        strategy,
        assignment: Assignment::None,
        kept: Vec::new(),
        upper: f64::INFINITY,
        lower: 0.0,
        cost: f64::INFINITY,
        padding: padding as f64,
        lost: 0.0,
        finest: 0.0,
        trust: 1.0,
        swapped: false,
        tied: false,
        work_left: i64::from(options.effort) * (targets as i64 + 256),
    };
    schedule.run(may_give_up)
}

impl<W: Real> Schedule<W> {
    fn run(&mut self, may_give_up: bool) -> Result<Outcome> {
        for _ in 0..MAX_PHASES {
            if self.assignment == Assignment::None {
                self.restart()?;
            }
            if self.is_proven(0.0) {
                return Ok(self.solution(true));
            }
            let out_of_digits = self.raise_lower_bound()?;
            if self.is_proven(if out_of_digits { NEGLIGIBLE } else { 0.0 }) {
                return Ok(self.solution(true));
            }
            if may_give_up && 3.0 * self.finest * self.rows() as f64 > self.tolerance * self.cost {
                return Ok(Outcome::NeedsDigits);
            }
            if self.work_left <= 0 {
                break;
            }
            let after_one_phase = self.strategy == Strategy::OnePhase && self.assignment == Assignment::Complete;
            let missed = !self.take_aim();
            if self.needs_padding(missed) {
                return Ok(Outcome::NeedsPadding);
            }
            // Prices that are out of digits are left from a far worse matching, and cannot prove this one.
            if out_of_digits || (after_one_phase && missed) {
                self.fall_back();
            } else if after_one_phase {
                self.assignment = Assignment::None;
            } else if self.strategy == Strategy::OnePhase {
                self.run_one_phase()?;
            } else {
                self.run_scaling_phase(missed)?;
            }
        }
        Ok(self.solution(false))
    }

    fn solution(&self, converged: bool) -> Outcome {
        let costs = &self.auction.market.costs;
        let mut partners = vec![0; costs.bidders.len()];
        for (&row, &target) in self.kept.iter().zip(&costs.targets.order) {
            if let Some(&bidder) = costs.bidders.order.get(row as usize) {
                partners[bidder as usize] = target as usize;
            }
        }
        Outcome::Solved(Solution { partners, lower_bound: self.lower, converged })
    }

    /// A small loss to the padding fits the aim, or may still fall with ε. It stays large only if more ways than are
    /// left should lead through zero.
    fn needs_padding(&self, missed: bool) -> bool {
        let tolerable = (self.aim * self.cost / 2.0).max(4.0 * self.epsilon() * self.padding);
        let is_to_blame = self.assignment == Assignment::Complete && missed && self.lost > tolerable;
        self.padding > 0.0 && (self.aim < MIN_PADDING_AIM || is_to_blame)
    }

    fn rows(&self) -> usize {
        self.auction.lists.len()
    }

    /// Work is counted in bids. Its limits are multiples of this, which gives small clouds some more.
    fn work_unit(&self) -> usize {
        self.auction.owners.len() + 256
    }

    fn epsilon(&self) -> f64 {
        self.auction.market.epsilon.as_f64()
    }

    fn is_proven(&self, allowance: f64) -> bool {
        self.upper <= (1.0 + self.tolerance + allowance) * self.lower
    }

    /// Aims at the widest gap that is not proven yet. Returns whether that is narrower than the last aim.
    fn take_aim(&mut self) -> bool {
        let last = std::mem::replace(&mut self.aim, FIRST_AIM);
        while self.aim > 0.0 && self.upper <= (1.0 + self.aim) * self.lower {
            self.aim = next_aim(self.aim, self.strategy == Strategy::OnePhase);
        }
        self.aim < last
    }

    /// The ε at which a phase is expected to meet the aim.
    fn goal(&self) -> f64 {
        let factor = match (self.swappable(), self.auction.is_far()) {
            (0, _) => LAST_EPSILON,
            (_, true) => LAST_FAR_EPSILON,
            (_, false) if self.aim < FIRST_AIM => LAST_NARROW_EPSILON,
            (_, false) => LAST_SWAPPING_EPSILON,
        };
        self.finest.max(factor * self.aim / (1.0 + self.aim) * self.cost / (self.rows() as f64 + self.padding / 2.0))
    }

    fn may_be_last(&self) -> bool {
        self.epsilon() <= 1.2 * self.goal()
    }

    /// Whether a matching of this cost shows that the initial matching has set the scale of ε far too high.
    fn is_too_coarse(&self, cost: f64) -> bool {
        32.0 * self.first_share() * cost < self.epsilon() * self.rows() as f64
    }

    /// The first ε, as a share of the initial matching's mean cost. Mass has farther to go in a large cloud.
    fn first_share(&self) -> f64 {
        (self.root() / 512.0).clamp(LEAST_FIRST_SHARE, 2.0)
    }

    /// Measures the current matching, which is complete, and keeps it if it is the best so far.
    fn keep_if_better(&mut self) -> Result<()> {
        self.cost = self.auction.owned_cost()?;
        self.assignment = Assignment::Complete;
        if self.cost < self.upper {
            self.upper = self.cost;
            self.kept.clone_from(&self.auction.owners);
        }
        Ok(())
    }

    fn fall_back(&mut self) {
        (self.strategy, self.assignment, self.swapped) = (Strategy::Scaling, Assignment::None, false);
    }

    /// Takes the prices and the scale of ε from an initial matching, and then frees every target.
    fn restart(&mut self) -> Result<()> {
        self.lower = self.lower.max(self.auction.init_by_box(self.strategy != Strategy::OnePhase));
        if self.strategy == Strategy::Sorted {
            self.auction.init_along_line();
        }
        self.keep_if_better()?;
        (self.cost, self.assignment) = (self.upper, Assignment::None);
        let costs = &self.auction.market.costs;
        let mean_distance = (self.upper / costs.bidders.len() as f64).sqrt();
        self.tied = self.may_lift && costs.squared && self.auction.has_repeats(TIE * mean_distance);
        let (first_share, auction) = (self.first_share(), &mut self.auction);
        let (bidders, targets) = (auction.market.costs.bidders.len(), auction.owners.len());
        let (rows, share) = match self.strategy {
            Strategy::Sorted => (targets, 1.0 / 12.0),
            Strategy::OnePhase => (bidders, 0.0),
            Strategy::Scaling => (targets, first_share),
        };
        auction.market.epsilon = W::of(share * self.upper / rows as f64);
        auction.market.tiles.update_floors(&auction.market.prices);
        auction.owners.fill(NO_ROW);
        auction.clear_lists(rows)
    }

    /// Raises the lower bound to what the prices prove. Returns whether the prices are out of digits: they came with a
    /// complete matching, and only rounding separates its cost from their bound.
    fn raise_lower_bound(&mut self) -> Result<bool> {
        self.auction.find_least_values()?;
        let Auction { market, lists, owners, .. } = &self.auction;
        let (mut dual, mut sum, mut largest) = (0.0, 0.0, 0.0_f64);
        for (at, price) in market.prices[..owners.len()].iter().enumerate() {
            let least = lists.get(at).map_or(0.0, |list| list.least.as_f64());
            (dual, sum, largest) = (dual + (least - price.as_f64()), sum + least, largest.max(least));
        }
        if self.padding > 0.0 {
            self.lost = self.padding * self.auction.padding_loss();
            (dual, sum) = (dual - self.lost, sum + self.padding * largest);
        }
        let error = sum * (4 + market.costs.targets.extra.len()) as f64 * rounding::<W>();
        self.lower = self.lower.max(dual - error);
        self.auction.note_lower_bound(self.lower);
        self.finest = (8.0 * rounding::<W>() * largest).max(1e-36);
        let has_matching = self.strategy == Strategy::Sorted || self.assignment == Assignment::Complete;
        Ok(has_matching && self.cost - dual <= 4.0 * self.finest * self.rows() as f64)
    }

    fn begin_phase(&mut self, epsilon: f64) -> Result<()> {
        self.auction.market.epsilon = W::of(epsilon.max(self.finest));
        self.assignment = Assignment::Partial;
        self.auction.release_loose_rows()
    }

    fn run_bids(&mut self, leftover: usize, units: usize) -> Result<()> {
        let max_raise = W::of(16.0 * self.upper / self.auction.market.costs.bidders.len() as f64);
        let few = if self.strategy == Strategy::Scaling && self.lifts() { 8 * self.rows().isqrt() } else { 0 };
        let bids = (units * self.work_unit()).min(self.work_left as usize);
        self.work_left -= self.auction.bid(Limits { leftover, bids, max_raise, few, patience: self.rows() })? as i64;
        Ok(())
    }

    fn run_one_phase(&mut self) -> Result<()> {
        self.begin_phase(self.aim * self.lower / self.rows() as f64)?;
        self.run_bids(0, 24)?;
        if self.auction.open.is_empty() {
            self.keep_if_better()?
        } else {
            self.fall_back()
        }
        Ok(())
    }

    fn run_scaling_phase(&mut self, missed: bool) -> Result<()> {
        self.strategy = Strategy::Scaling;
        if self.assignment != Assignment::None {
            let mean = self.cost / self.rows() as f64;
            self.auction.market.epsilon = W::of(next_epsilon(self.epsilon(), self.goal(), mean));
        } else if self.auction.is_far() {
            self.auction.market.epsilon =
                W::of(self.epsilon().min(LEAST_FIRST_SHARE * self.upper / self.rows() as f64));
        }
        if std::mem::take(&mut self.swapped) && missed {
            self.trust_less();
        }
        self.begin_phase(self.epsilon())?;
        self.place_all_but(self.postponable().max(if self.may_be_last() { self.swappable() } else { 0 }), 12)?;
        self.cost = self.auction.owned_cost()?;
        if self.may_be_last() || self.is_too_coarse(self.cost) {
            self.place_all_but(self.swappable(), 3)?;
            if (1..=self.swappable()).contains(&self.auction.open.len()) {
                self.auction.place_by_swaps()?;
                self.swapped = self.may_be_last();
            }
        }
        if self.auction.open.is_empty() {
            self.keep_if_better()?;
        }
        if self.is_too_coarse(self.upper) {
            self.fall_back();
        }
        Ok(())
    }

    /// After swaps have missed their aim. If they missed by far or again, a large cloud's prices are wrong
    /// over long distances, which a coarser ε mends soonest. A second miss is blamed on the lifts.
    fn trust_less(&mut self) {
        let by_far = self.trust < 1.0 || self.upper > (1.0 + 2.0 * self.aim) * self.lower;
        if by_far && self.may_lift {
            self.auction.market.epsilon *= W::of(8.0);
            self.may_lift &= self.trust == 1.0;
        }
        self.trust /= if by_far { 8.0 } else { 2.0 };
    }

    fn root(&self) -> f64 {
        (self.auction.owners.len() as f64).sqrt()
    }

    /// The rows that swaps may place.
    fn swappable(&self) -> usize {
        // Without lifts, the rows that are left cost more when distances are squared.
        let is_costly = self.auction.market.costs.squared && !self.may_lift;
        let share = self.aim / FIRST_AIM * if is_costly { 0.5 } else { 1.0 };
        // Up to 1,024 points, the path search is quick enough, unless padding has left many of them equal.
        let beyond_small = (self.auction.owners.len() as f64 + self.padding).sqrt() - 32.0;
        (self.trust * share * (2.6 * beyond_small).min(12.0 + SWAPPED * self.root())) as usize
    }

    /// The rows that a phase before the last may leave open.
    fn postponable(&self) -> usize {
        FEW_ROWS.max(if self.lifts() { ((2.0 * self.trust).min(1.0) * POSTPONED * self.root()) as usize } else { 0 })
    }

    fn lifts(&self) -> bool {
        self.may_lift && !self.tied && self.epsilon() * self.rows() as f64 > 0.003 * self.cost
    }

    /// Bids while that makes progress. When it stalls, a lift or a path search moves the prices at once.
    fn place_all_but(&mut self, leftover: usize, mut units: usize) -> Result<()> {
        let (bids_leave, mut open_at_lift) = (leftover.max(FEW_ROWS), 8 * self.rows().isqrt());
        while self.auction.open.len() > leftover && self.work_left > 0 {
            let before = self.auction.open.len();
            self.run_bids(bids_leave, units)?;
            let open = self.auction.open.len();
            units = 3;
            if open <= leftover || (open > FEW_ROWS && 5 * open <= 3 * before) {
                continue;
            }
            if self.lifts() && 16 < open && open < open_at_lift {
                self.auction.lift_prices()?;
                (open_at_lift, self.work_left) = (open, self.work_left - 4 * self.rows() as i64);
                units = 1;
            } else {
                self.work_left -= self.auction.place_by_paths()? as i64;
            }
        }
        Ok(())
    }
}

/// The gap to aim at once `aim` is proven. A single phase starts anew each time, so it has fewer aims.
fn next_aim(aim: f64, one_phase: bool) -> f64 {
    match one_phase {
        true if aim > 0.02 => aim / 25.0,
        false if aim > 0.005 => aim / 5.0,
        false if aim > 1e-4 => aim / 100.0,
        _ => 0.0,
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
