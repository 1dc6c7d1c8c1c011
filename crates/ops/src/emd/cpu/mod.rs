//! One pair on one thread: an auction with ε-scaling, finished along shortest paths.
//!
//! The smaller cloud bids for the points of the larger one, the targets. Rows beyond the real bidders are dummy rows,
//! which have zero cost for every target, and make the problem square. For any prices p, the sum over rows of min(cost
//! + p), less the sum of p, is at most the optimum: that is the lower bound.

mod auction;
mod costs;
mod initial;
mod paths;
mod phases;
mod scan;
mod tiles;

use fearless_simd::Level;
use ndarray::{Array2, ArrayView2, Axis};

use super::host::Solution;
use super::{Options, matrix};
use crate::base::cpu::{checkpoint, collect};
use crate::{Real, Result};
use auction::Auction;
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
    if options.needs_f64::<T>(targets.nrows()) {
        solve_in(level, [converted::<T, f64>(bidders)?, converted(targets)?], options)
    } else {
        solve_in(level, [converted::<T, f32>(bidders)?, converted(targets)?], options)
    }
}

fn converted<T: Real, W: Real>(cloud: ArrayView2<T>) -> Result<Array2<W>> {
    let values = collect(cloud.iter().map(|value| W::of(value.as_f64())))?;
    Ok(Array2::from_shape_vec(cloud.dim(), values).expect("it has the cloud's shape"))
}

fn solve_in<W: Real>(level: Level, mut clouds: [Array2<W>; 2], options: &Options) -> Result<Solution> {
    let auction = Auction::new(level, &clouds, options)?;
    if options.squared || !auction.has_repeats() {
        drop(clouds);
        return auction.solve();
    }
    drop(auction);
    // For distances that are not squared, some optimal matching pairs the points that coincide.
    let EqualPoints { pairs, remaining } = EqualPoints::new(&clouds);
    let mut partners = vec![0; clouds[0].nrows()];
    pairs.into_iter().for_each(|[bidder, target]| partners[bidder] = target);
    if remaining[0].is_empty() {
        return Ok(Solution { partners, lower_bound: 0.0, converged: true });
    }
    clouds = [0, 1].map(|side| clouds[side].select(Axis(0), &remaining[side]));
    let auction = Auction::new(level, &clouds, options)?;
    drop(clouds);
    let rest = auction.solve()?;
    remaining[0].iter().zip(rest.partners).for_each(|(&bidder, target)| partners[bidder] = remaining[1][target]);
    Ok(Solution { partners, ..rest })
}
