//! Places the last open rows along shortest augmenting paths, which bidding would take long to find.
//!
//! Paths grow from all open rows at once, over the lists and over direct edges to a few free targets, the sinks. Each
//! price then rises by the difference between its label and the farthest sink's. If that could make a row prefer a
//! target outside its candidate list, the row gets a new list, and if that list holds a shorter path the search
//! continues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::auction::{Auction, NO_ROW};
use super::costs::rounding;
use crate::{Real, Result};

const MAX_SINKS: usize = 32;
const MAX_REVISIONS: usize = 64;

/// A node is a target, standing for its owner, or after the targets an open row.
struct Search<W> {
    /// Each node's row, and what that pays.
    rows: Vec<u32>,
    paid: Vec<W>,
    /// Each node's distance in epsilons, and the node before it.
    labels: Vec<f32>,
    parents: Vec<u32>,
    sinks: Vec<usize>,
    /// The label of the farthest sink.
    stop: f32,
    /// A label's bits above its node.
    heap: BinaryHeap<Reverse<u64>>,
}

impl<W: Real> Search<W> {
    fn new(auction: &mut Auction<W>) -> Result<Self> {
        let targets = auction.owners.len();
        let rows: Vec<u32> = auction.owners.iter().chain(&auction.open).copied().collect();
        let mut paid = vec![W::zero(); rows.len()];
        for (target, row) in auction.owned() {
            paid[target] = auction.market.costs.between(row, target) + auction.market.prices[target];
        }
        auction.refill(&rows[targets..])?;
        let sinks = auction.free_targets().step_by(auction.open.len().div_ceil(MAX_SINKS)).collect();
        let (labels, parents) = (vec![f32::INFINITY; rows.len()], vec![NO_ROW; rows.len()]);
        let mut search = Self { rows, paid, labels, parents, sinks, stop: f32::INFINITY, heap: BinaryHeap::new() };
        for node in targets..search.rows.len() {
            (search.paid[node], search.labels[node]) = (auction.lists[search.rows[node] as usize].least, 0.0);
            search.enter(node);
        }
        Ok(search)
    }

    fn enter(&mut self, node: usize) {
        self.heap.push(Reverse(u64::from(self.labels[node].to_bits()) << 32 | node as u64));
    }

    /// Dijkstra's method, up to the farthest sink. Returns whether any label fell.
    fn spread(&mut self, auction: &Auction<W>) -> bool {
        let (per_epsilon, mut improved) = (auction.market.epsilon.recip(), false);
        while let Some(Reverse(entry)) = self.heap.pop() {
            let (from, node) = (f32::from_bits((entry >> 32) as u32), entry as u32 as usize);
            if from >= self.stop {
                break;
            }
            if from > self.labels[node] {
                continue;
            }
            let row = self.rows[node] as usize;
            // A small penalty for each edge favours short paths.
            let paid = self.paid[node] - W::of(0.1) * auction.market.epsilon;
            let mut relax = |search: &mut Self, target: usize, cost: W| {
                let length = ((cost + auction.market.prices[target] - paid) * per_epsilon).as_f64() as f32;
                let label = from + length.clamp(0.0, 1e30);
                if label < search.labels[target] && label <= search.stop {
                    (search.labels[target], search.parents[target], improved) = (label, node as u32, true);
                    if search.rows[target] == NO_ROW {
                        search.stop = search.sinks.iter().fold(0.0, |stop, &sink| search.labels[sink].max(stop));
                    } else {
                        search.enter(target);
                    }
                }
            };
            for (target, cost) in auction.lists[row].entries() {
                relax(self, target, cost);
            }
            for at in 0..self.sinks.len() {
                let sink = self.sinks[at];
                relax(self, sink, auction.market.costs.between(row, sink));
            }
        }
        self.heap.clear();
        improved
    }

    fn raise(&self, label: f32, epsilon: W) -> W {
        W::of((f64::from(self.stop) - f64::from(label)).max(0.0)) * epsilon
    }

    /// Whether a node's row would pay clearly more than `value` at the raised prices.
    fn exceeds(&self, node: usize, value: W, epsilon: W) -> bool {
        let paid = self.paid[node] + self.raise(self.labels[node], epsilon);
        paid > value + paid * W::of(8.0 * rounding::<W>()) + W::of(4.0 + 1e-6 * f64::from(self.stop)) * epsilon
    }

    /// Paths from different rows share no node. Each row takes the nearest sink of its tree.
    fn augment(mut self, auction: &mut Auction<W>) {
        let targets = auction.owners.len();
        self.sinks.sort_by_key(|&sink| self.labels[sink].to_bits());
        for &sink in &self.sinks {
            let path = std::iter::successors(Some(sink), |&node| (node < targets).then(|| self.parents[node] as usize));
            let root = path.clone().last().unwrap_or(sink);
            if self.rows[root] != NO_ROW {
                path.clone().zip(path.skip(1)).for_each(|(node, parent)| auction.owners[node] = self.rows[parent]);
                self.rows[root] = NO_ROW;
            }
        }
        auction.open = self.rows[targets..].iter().copied().filter(|&row| row != NO_ROW).collect();
    }
}

impl<W: Real> Auction<W> {
    /// Places at least one open row. Returns the work done, in bids.
    pub fn place_by_paths(&mut self) -> Result<usize> {
        let (mut search, epsilon, before) = (Search::new(self)?, self.market.epsilon, self.market.prices.clone());
        let (targets, mut revisions) = (self.owners.len(), 0);
        loop {
            revisions += 1;
            let improved = search.spread(self);
            for (target, &label) in search.labels[..targets].iter().enumerate() {
                self.market.prices[target] = before[target] + search.raise(label, epsilon);
            }
            self.market.tiles.update_floors(&self.market.prices);
            if !improved || revisions == MAX_REVISIONS {
                break;
            }
            let exposed = |&node: &usize| {
                let (row, raised) = (search.rows[node], search.labels[node] < search.stop);
                raised && row != NO_ROW && search.exceeds(node, self.lists[row as usize].bound, epsilon)
            };
            let nodes: Vec<usize> = (0..search.rows.len()).filter(exposed).collect();
            let rows: Vec<u32> = nodes.iter().map(|&node| search.rows[node]).collect();
            self.refill(&rows)?;
            for (&node, &row) in nodes.iter().zip(&rows) {
                if search.exceeds(node, self.lists[row as usize].least, epsilon) {
                    search.enter(node);
                }
            }
            if search.heap.is_empty() {
                break;
            }
            for row in rows {
                let list = &mut self.lists[row as usize];
                list.bound -= search.raise(0.0, epsilon);
                list.trusted_bound = list.bound;
            }
            self.market.prices.copy_from_slice(&before);
        }
        search.augment(self);
        Ok(revisions * 4 * targets)
    }
}
