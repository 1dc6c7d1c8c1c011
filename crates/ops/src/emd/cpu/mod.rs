//! One pair on the CPU: an auction with ε-scaling. A large pair shares its work among the threads.
//!
//! The smaller cloud bids for the points of the larger one, the targets. Rows beyond the real bidders are dummy rows,
//! which have zero cost for every target, and make the problem square. For any prices p, the sum over rows of min(cost
//! + p), less the sum of p, is at most the optimum: that is the lower bound.

mod auction;
mod bids;
mod coinciding;
mod costs;
mod initial;
mod lift;
mod paths;
mod phases;
mod scan;
mod swaps;
mod tiles;

use fearless_simd::Level;
use ndarray::{Array2, Axis};

use super::host::{Pair, Solution};
use super::{Options, matrix};
use crate::base::cpu::checkpoint;
use crate::{Real, Result};
use auction::Auction;
use coinciding::EqualPoints;
use phases::Outcome;

pub(super) fn solve<T: Real>(level: Level, pair: Pair<T>, options: &Options) -> Result<Solution> {
    checkpoint()?;
    if matrix::cpu::suits(pair, options) {
        return matrix::cpu::solve(level, pair, options);
    }
    let targets = pair.sizes()[1];
    let (mut is_precise, mut pairs_padding) = (!options.tries_f32::<T>(targets), true);
    loop {
        let may_give_up = !is_precise && options.needs_f64::<T>(targets);
        let outcome = match is_precise {
            true => solve_in::<f64>(level, pair.scaled_clouds()?, options, may_give_up, pairs_padding)?,
            false => solve_in::<f32>(level, pair.scaled_clouds()?, options, may_give_up, pairs_padding)?,
        };
        match outcome {
            Outcome::Solved(solution) => return Ok(solution),
            Outcome::NeedsDigits => is_precise = true,
            Outcome::NeedsPadding => pairs_padding = false,
        }
    }
}

/// With `may_give_up`, there is no solution if the prices need more digits.
fn solve_in<W: Real>(
    level: Level,
    mut clouds: [Array2<W>; 2],
    options: &Options,
    may_give_up: bool,
    pairs_padding: bool,
) -> Result<Outcome> {
    let padding = (options.squared && pairs_padding).then(|| EqualPoints::padding(&clouds)).flatten();
    let EqualPoints { pairs, remaining } = match padding {
        Some(padding) => padding,
        None => {
            let auction = Auction::new(level, &clouds, options.squared)?;
            if options.squared || !auction.has_repeats(0.0) {
                drop(clouds);
                return phases::solve(auction, options, may_give_up, 0);
            }
            EqualPoints::all(&clouds)
        }
    };
    let (mut partners, padding) = (vec![0; clouds[0].nrows()], if options.squared { pairs.len() } else { 0 });
    pairs.into_iter().for_each(|[bidder, target]| partners[bidder] = target);
    if remaining[0].is_empty() {
        return Ok(Outcome::Solved(Solution { partners, lower_bound: 0.0, converged: true }));
    }
    clouds = [0, 1].map(|side| clouds[side].select(Axis(0), &remaining[side]));
    let auction = Auction::new(level, &clouds, options.squared)?;
    drop(clouds);
    let outcome = phases::solve(auction, options, may_give_up, padding)?;
    let Outcome::Solved(rest) = outcome else { return Ok(outcome) };
    remaining[0].iter().zip(rest.partners).for_each(|(&bidder, target)| partners[bidder] = remaining[1][target]);
    Ok(Outcome::Solved(Solution { partners, ..rest }))
}
