//! The optimal matching by the Hungarian method: cubic in time, and plain.

use ndarray::{ArrayRef, ArrayView2, Dimension};

use super::host::{Clouds, Solution};
use super::{HostMatching, Options};
use crate::{Real, Result};

/// As [`emd`](fn@crate::emd), but optimal whatever the tolerance.
pub fn emd<T: Real, D: Dimension>(
    x: &ArrayRef<T, D>,
    y: &ArrayRef<T, D>,
    options: &Options,
) -> Result<HostMatching<T>> {
    Clouds::new(x, y, options, false)?.matching(|pair| {
        let [bidders, targets] = pair.scaled_clouds()?;
        Ok(hungarian(bidders.view(), targets.view(), options.squared))
    })
}

pub(crate) fn distance<'a, T: Real, P: IntoIterator<Item = &'a T>>(from: P, to: P, squared: bool) -> f64 {
    let sum: f64 = from.into_iter().zip(to).map(|(a, b)| (a.as_f64() - b.as_f64()).powi(2)).sum();
    if squared { sum } else { sum.sqrt() }
}

/// Adds one bidder at a time, along the shortest path to a free target.
fn hungarian(bidders: ArrayView2<f64>, targets: ArrayView2<f64>, squared: bool) -> Solution {
    let cost = |bidder, target| distance(bidders.row(bidder), targets.row(target), squared);
    let count = targets.nrows();
    let (mut prices, mut owners) = (vec![0.0; count], vec![None; count]);
    let mut partners = Vec::new();
    for newcomer in 0..bidders.nrows() {
        let (mut lengths, mut parents, mut settled) = (vec![f64::INFINITY; count], vec![0; count], vec![false; count]);
        let (mut bidder, mut offset) = (newcomer, 0.0);
        let mut end = loop {
            let open = (0..count).filter(|&target| !settled[target]);
            for target in open.clone() {
                let length = offset + cost(bidder, target) + prices[target];
                if length < lengths[target] {
                    (lengths[target], parents[target]) = (length, bidder);
                }
            }
            let nearest = open.min_by(|&a, &b| lengths[a].total_cmp(&lengths[b])).expect("a target is free");
            settled[nearest] = true;
            let Some(owner) = owners[nearest] else { break nearest };
            (bidder, offset) = (owner, lengths[nearest] - cost(owner, nearest) - prices[nearest]);
        };
        for target in (0..count).filter(|&target| settled[target]) {
            prices[target] += lengths[end] - lengths[target];
        }
        while parents[end] != newcomer {
            owners[end] = Some(parents[end]);
            end = std::mem::replace(&mut partners[parents[end]], end);
        }
        owners[end] = Some(newcomer);
        partners.push(end);
    }
    let lower_bound = partners.iter().enumerate().map(|(bidder, &target)| cost(bidder, target)).sum();
    Solution { partners, lower_bound, converged: true }
}
