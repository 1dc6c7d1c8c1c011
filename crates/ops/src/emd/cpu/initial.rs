//! Initial matchings and prices. For degenerate clouds, on which an auction is slow, they are often already optimal.
//! The GPU's are in `cuda/initial.cuh`.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::auction::{Auction, NO_ROW};
use super::costs::{Cloud, rounding};
use crate::Real;

/// Smaller clouds are quick to solve whatever their shape.
const MIN_LINE_POINTS: usize = 129;

impl<W: Real> Cloud<W> {
    fn corners(&self) -> [[W; 3]; 2] {
        let (mut low, mut high) = (self.point(0), self.point(0));
        for (tile, axis) in self.tiles.iter().flat_map(|tile| (0..3).map(move |axis| (tile, axis))) {
            (low[axis], high[axis]) = (low[axis].min(tile.low[axis]), high[axis].max(tile.high[axis]));
        }
        [low, high]
    }

    fn sorted_along(&self, axis: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.len()).collect();
        order.sort_by(|&a, &b| self.axes[axis][a].as_f64().total_cmp(&self.axes[axis][b].as_f64()));
        order
    }
}

impl<W: Real> Auction<W> {
    /// Whether many points lie within `distance` of the one before them, along each axis.
    pub fn has_repeats(&self, distance: f64) -> bool {
        let clouds = [&self.market.costs.bidders, &self.market.costs.targets];
        let repeats = clouds.map(|cloud| {
            let is_near =
                |&at: &usize| cloud.axes.iter().all(|axis| (axis[at] - axis[at - 1]).abs() <= W::of(distance));
            (1..cloud.len()).filter(is_near).count()
        });
        8 * (repeats[0] + repeats[1]) > clouds[0].len() + clouds[1].len()
    }

    /// No bidder is nearer to a target than the bidders' bounding box is, so the targets nearest to that box give a
    /// lower bound. Pairs the bidders with those targets in kd order, and returns the bound. With `priced`, a nearer
    /// target starts with a price that is higher by the cost that it saves.
    pub fn init_by_box(&mut self, priced: bool) -> f64 {
        let (bidders, targets) = (self.market.costs.bidders.len(), &self.market.costs.targets);
        let [low, high] = self.market.costs.bidders.corners();
        let approach = |target| {
            let point = targets.point(target);
            let sides = (0..3).map(|axis| point[axis] - point[axis].max(low[axis]).min(high[axis]));
            self.market.costs.of_squared(sides.fold(W::zero(), |sum, side| sum + side * side))
        };
        let approaches: Vec<W> = (0..targets.len()).map(approach).collect();
        let mut ranked = approaches.clone();
        let top = *ranked.select_nth_unstable_by_key(bidders - 1, |cost| cost.as_f64().to_bits()).1;
        for (price, &cost) in self.market.prices.iter_mut().zip(&approaches) {
            *price = if priced { top - cost.min(top) } else { W::zero() };
        }
        let near: Vec<usize> = (0..targets.len()).filter(|&target| approaches[target] <= top).collect();
        self.owners.fill(NO_ROW);
        (0..bidders).for_each(|row| self.owners[near[row * near.len() / bidders]] = row as u32);
        ranked[..bidders].iter().map(|cost| cost.as_f64()).sum::<f64>() * (1.0 - 4.0 * rounding::<W>())
    }

    /// Whether the clouds lie on one line: nearly all triangles of a sample from both are degenerate.
    pub fn is_line(&self) -> bool {
        let (bidders, targets, mut rng) =
            (&self.market.costs.bidders, &self.market.costs.targets, SmallRng::seed_from_u64(0));
        let flat = |_: &usize| {
            let [a, b, c] = [bidders, targets, targets].map(|cloud| cloud.point(rng.random_range(0..cloud.len())));
            let [u, v] = [b, c].map(|end| [0, 1, 2].map(|axis| (end[axis] - a[axis]).as_f64()));
            let dot = |p: [f64; 3], q: [f64; 3]| p[0] * q[0] + p[1] * q[1] + p[2] * q[2];
            dot(u, u) * dot(v, v) - dot(u, v).powi(2) <= 1e-3 * dot(u, u).max(dot(v, v)).powi(2)
        };
        targets.len() >= MIN_LINE_POINTS && 10 * (0..MIN_LINE_POINTS).filter(flat).count() > 9 * MIN_LINE_POINTS
    }

    /// On a line, clouds of equal size are optimally matched in sorted order. The proof is a set of prices at which no
    /// bidder prefers its neighbour's target.
    pub fn init_along_line(&mut self) {
        let [low, high] = self.market.costs.bidders.corners();
        let axis = (0..3).max_by_key(|&axis| (high[axis] - low[axis]).abs().as_f64().to_bits()).unwrap_or(0);
        let (rows, targets) =
            (self.market.costs.bidders.sorted_along(axis), self.market.costs.targets.sorted_along(axis));
        let cost = |row: usize, target: usize| self.market.costs.between_as::<f64>(rows[row], targets[target]);
        let mut prices = vec![0.0];
        for at in 1..rows.len() {
            let rise = (cost(at, at - 1) - cost(at, at)) + (cost(at - 1, at - 1) - cost(at - 1, at));
            prices.push(prices[at - 1] + rise / 2.0);
        }
        let lowest = prices.iter().copied().fold(0.0, f64::min);
        for ((row, target), price) in rows.into_iter().zip(targets).zip(prices) {
            (self.owners[target], self.market.prices[target]) = (row as u32, W::of(price - lowest));
        }
    }
}
