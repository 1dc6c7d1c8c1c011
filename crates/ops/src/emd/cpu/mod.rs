//! One pair on the CPU: an auction with ε-scaling. A large pair shares its work among the threads.
//!
//! The smaller cloud bids for the points of the larger one, the targets. Rows beyond the real bidders are dummy rows,
//! which have zero cost for every target, and make the problem square. For any prices p, the sum over rows of min(cost
//! + p), less the sum of p, is at most the optimum: that is the lower bound.

mod auction;
mod costs;
mod initial;
mod lift;
mod paths;
mod phases;
mod scan;
mod swaps;
mod tiles;

use fearless_simd::Level;
use ndarray::{Array2, ArrayView2, Axis};

use super::host::Solution;
use super::{Options, matrix};
use crate::base::cpu::{checkpoint, collect, in_pool, threads};
use crate::{Real, Result};
use auction::{Auction, MIN_SHARED_TARGETS};
use initial::EqualPoints;

pub(super) fn solve<T: Real>(
    level: Level,
    bidders: ArrayView2<T>,
    targets: ArrayView2<T>,
    options: &Options,
) -> Result<Solution> {
    checkpoint()?;
    if matrix::cpu::suits(bidders, targets, options) {
        return matrix::cpu::solve(level, bidders, targets, options);
    }
    let solve = || {
        if options.tries_f32::<T>(targets.nrows()) {
            let may_give_up = options.needs_f64::<T>(targets.nrows());
            let clouds = [converted::<T, f32>(bidders)?, converted(targets)?];
            if let Some(solution) = solve_in(level, clouds, options, may_give_up)? {
                return Ok(solution);
            }
        }
        let solution = solve_in(level, [converted::<T, f64>(bidders)?, converted(targets)?], options, false)?;
        Ok(solution.expect("it may not give up"))
    };
    // Rounds of bids follow each other closely, and start sooner from within the pool.
    if targets.nrows() >= MIN_SHARED_TARGETS && threads() > 1 { in_pool(solve) } else { solve() }
}

fn converted<T: Real, W: Real>(cloud: ArrayView2<T>) -> Result<Array2<W>> {
    let values = collect(cloud.iter().map(|value| W::of(value.as_f64())))?;
    Ok(Array2::from_shape_vec(cloud.dim(), values).expect("it has the cloud's shape"))
}

/// With `may_give_up`, there is no solution if the prices need more digits.
fn solve_in<W: Real>(
    level: Level,
    mut clouds: [Array2<W>; 2],
    options: &Options,
    may_give_up: bool,
) -> Result<Option<Solution>> {
    let auction = Auction::new(level, &clouds, options.squared)?;
    if options.squared || !auction.has_repeats() {
        drop(clouds);
        return phases::solve(auction, options, may_give_up);
    }
    drop(auction);
    // For distances that are not squared, some optimal matching pairs the points that coincide.
    let EqualPoints { pairs, remaining } = EqualPoints::new(&clouds);
    let mut partners = vec![0; clouds[0].nrows()];
    pairs.into_iter().for_each(|[bidder, target]| partners[bidder] = target);
    if remaining[0].is_empty() {
        return Ok(Some(Solution { partners, lower_bound: 0.0, converged: true }));
    }
    clouds = [0, 1].map(|side| clouds[side].select(Axis(0), &remaining[side]));
    let auction = Auction::new(level, &clouds, options.squared)?;
    drop(clouds);
    let Some(rest) = phases::solve(auction, options, may_give_up)? else { return Ok(None) };
    remaining[0].iter().zip(rest.partners).for_each(|(&bidder, target)| partners[bidder] = remaining[1][target]);
    Ok(Some(Solution { partners, ..rest }))
}
