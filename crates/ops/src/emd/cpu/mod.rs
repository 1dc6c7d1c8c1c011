//! One pair on one thread: an auction with ε-scaling, finished along shortest paths.
//!
//! The smaller cloud bids for the points of the larger one, the targets. Rows beyond the real bidders are
//! fillers that cost nothing anywhere, and make the problem square. For any prices p, the sum over rows
//! of min(cost + p), less the sum of p, is at most the optimum: that is the lower bound.

mod market;
mod paths;
mod phases;
mod scan;

use fearless_simd::Level;
use ndarray::ArrayView2;

use super::Options;
use super::host::Solution;
use crate::{Real, Result};
use market::Market;

pub(super) fn solve<T: Real>(
    level: Level,
    bidders: ArrayView2<T>,
    targets: ArrayView2<T>,
    options: &Options,
) -> Result<Solution> {
    options.go_on()?;
    if options.needs_f64::<T>(targets.nrows()) {
        solve_f64(level, [bidders, targets].map(|cloud| cloud.mapv(T::as_f64)), options)
    } else {
        solve_f32(level, [bidders, targets].map(|cloud| cloud.mapv(|value| value.as_f64() as f32)), options)
    }
}

// Not generic, so that the solver is compiled once, in this crate.
fn solve_f32(level: Level, clouds: [ndarray::Array2<f32>; 2], options: &Options) -> Result<Solution> {
    Market::new(level, clouds, options)?.solve()
}

fn solve_f64(level: Level, clouds: [ndarray::Array2<f64>; 2], options: &Options) -> Result<Solution> {
    Market::new(level, clouds, options)?.solve()
}
