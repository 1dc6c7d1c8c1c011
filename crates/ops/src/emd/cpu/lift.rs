//! Lifts all prices at once, so that they fall towards the free targets from everywhere. See `cuda/lift.cuh`.
//!
//! Here a label belongs to a row. Threads take districts of consecutive rows, and see the labels of other districts as
//! they were before the round.

use fearless_simd::prelude::*;

use super::auction::{Auction, NO_ROW};
use super::costs::{Bidder, TILE, load};
use super::scan::LISTED;
use crate::base::cpu::{self, dispatch};
use crate::{Real, Result};

const DISTRICT: usize = 4096;
/// Labels and lengths are in epsilons. Added to each edge, this leaves a fall in prices that bids follow.
const SLOPE: f64 = 0.1;
const SHORTEST: f32 = 1.0 / 64.0;
/// A round passes on the labels that are within this distance and this share of the lowest pending one.
const BAND: f32 = 2.0;
const BAND_SHARE: f32 = 0.25;

/// The row of its district that an edge comes from, below the leading bits of the edge's length.
#[derive(Clone, Copy, Default)]
struct Edge(u32);

impl Edge {
    fn new(from: usize, length: f32) -> Self {
        Self(length.to_bits() & !(DISTRICT as u32 - 1) | from as u32)
    }

    fn from(self) -> usize {
        self.0 as usize % DISTRICT
    }

    fn length(self) -> f32 {
        f32::from_bits(self.0 & !(DISTRICT as u32 - 1))
    }
}

/// The free targets, padded to whole vectors.
struct Sinks<W> {
    axes: [Vec<W>; 3],
    prices: Vec<W>,
}

impl<W: Real> Sinks<W> {
    fn new(auction: &Auction<W>) -> Self {
        let mut free: Vec<usize> = auction.free_targets().collect();
        free.resize(free.len().next_multiple_of(TILE), free[0]);
        let column = |values: &Vec<W>| free.iter().map(|&target| values[target]).collect();
        Self { axes: auction.market.costs.targets.axes.each_ref().map(column), prices: column(&auction.market.prices) }
    }

    #[inline(always)]
    fn least<S: Simd>(&self, simd: S, bidder: &Bidder<W>) -> W {
        let mut least = W::Native::<S>::splat(simd, W::infinity());
        for at in (0..self.prices.len()).step_by(W::Native::<S>::LEN) {
            least = least.min(bidder.cost::<S>(bidder.squares_to(simd, &self.axes, at)) + load(simd, &self.prices, at));
        }
        least.reduce_min()
    }
}

/// The edges from some rows, by the node that they lead to. The first [`DISTRICT`] nodes are those rows, and the rest
/// are tiles of other districts' rows.
struct District {
    foreign_tiles: Vec<usize>,
    starts: Vec<u32>,
    edges: Vec<Edge>,
    labels: Vec<f32>,
    /// A node's label if that is yet to be passed on, or else infinity.
    pending: Vec<f32>,
    /// The lowest label that is pending, or has fallen in the last round.
    lowest: f32,
}

impl District {
    /// `targets` has each row's own target.
    fn new<W: Real>(auction: &Auction<W>, sinks: &Sinks<W>, targets: &[u32], first: usize) -> Self {
        let (market, per_epsilon, penalty) = (&auction.market, auction.market.epsilon.recip(), W::of(SLOPE));
        let length_of = |excess: W| ((excess * per_epsilon + penalty).as_f64() as f32).clamp(SHORTEST, 1e30);
        let (mut first_nodes, mut foreign_tiles) = (vec![NO_ROW; targets.len().div_ceil(TILE)], Vec::new());
        (first_nodes[first / TILE..].iter_mut().zip((0..DISTRICT as u32).step_by(TILE)))
            .for_each(|(at, node)| *at = node);
        let (mut labels, mut found) = (vec![f32::INFINITY; DISTRICT], Vec::with_capacity(DISTRICT * LISTED));
        for (from, row) in (first..targets.len()).take(DISTRICT).enumerate() {
            let (list, own) = (&auction.lists[row], targets[row] as usize);
            let paid = match market.prices.get(own) {
                Some(&price) => market.costs.between(row, own) + price,
                None => list.choices(&market.settled()).1,
            };
            let bidder = Bidder::new(&market.costs, row);
            let direct = length_of(dispatch!(market.level, simd => sinks.least(simd, &bidder)) - paid);
            labels[from] = direct;
            for (target, cost) in list.entries() {
                let (length, to) = (length_of(cost + market.prices[target] - paid), auction.owners[target]);
                if length >= direct || to == NO_ROW {
                    continue;
                }
                let first_node = &mut first_nodes[to as usize / TILE];
                if *first_node == NO_ROW {
                    *first_node = (DISTRICT + foreign_tiles.len() * TILE) as u32;
                    foreign_tiles.push(to as usize / TILE);
                }
                found.push((*first_node + to % TILE as u32, Edge::new(from, length)));
            }
        }
        labels.resize(DISTRICT + foreign_tiles.len() * TILE, f32::INFINITY);
        let (starts, edges) = grouped(&found, labels.len());
        Self { foreign_tiles, starts, edges, pending: labels.clone(), labels, lowest: 0.0 }
    }

    /// Passes on the labels up to `band`.
    fn pass_on(&mut self, all_labels: &[f32], band: f32) {
        let foreign =
            self.labels[DISTRICT..].chunks_exact_mut(TILE).zip(self.pending[DISTRICT..].chunks_exact_mut(TILE));
        for ((labels, pending), tile) in foreign.zip(&self.foreign_tiles) {
            for ((label, pending), &now) in labels.iter_mut().zip(pending).zip(&all_labels[tile * TILE..][..TILE]) {
                (*label, *pending) = (now, if now < *label { now } else { *pending });
            }
        }
        let mut queue = Vec::new();
        for (first, pending) in (0..).step_by(TILE).zip(self.pending.chunks_exact(TILE)) {
            if lowest(pending) <= band {
                queue.extend((first..first + TILE).filter(|&node| self.pending[node] <= band));
            }
        }
        let (mut done, mut fallen) = (0, f32::INFINITY);
        while let Some(&node) = queue.get(done) {
            done += 1;
            let label = std::mem::replace(&mut self.pending[node], f32::INFINITY);
            for edge in &self.edges[self.starts[node] as usize..self.starts[node + 1] as usize] {
                let (from, through) = (edge.from(), label + edge.length());
                if through < self.labels[from] {
                    if through <= band && self.pending[from] > band {
                        queue.push(from);
                    }
                    (self.labels[from], self.pending[from], fallen) = (through, through, fallen.min(through));
                }
            }
        }
        self.lowest = fallen.min(lowest(&self.pending));
    }
}

/// The edges in the order of their nodes, and where each node's begin.
fn grouped(found: &[(u32, Edge)], nodes: usize) -> (Vec<u32>, Vec<Edge>) {
    let (mut starts, mut edges) = (vec![0; nodes + 1], vec![Edge::default(); found.len()]);
    found.iter().for_each(|&(node, _)| starts[node as usize] += 1);
    (1..=nodes).for_each(|node| starts[node] += starts[node - 1]);
    for &(node, edge) in found {
        starts[node as usize] -= 1;
        edges[starts[node as usize] as usize] = edge;
    }
    (starts, edges)
}

/// Labels are positive, so their bits order them, and that loop is vectorised.
fn lowest(labels: &[f32]) -> f32 {
    f32::from_bits(labels.iter().fold(i32::MAX, |lowest, label| lowest.min(label.to_bits() as i32)) as u32)
}

impl<W: Real> Auction<W> {
    /// There are as many rows as targets, and some are open.
    pub fn lift_prices(&mut self) -> Result<()> {
        let targets = self.own_targets()?;
        let (labels, highest) = self.labels(&targets)?;
        for ((list, target), label) in self.lists.iter_mut().zip(targets).zip(labels) {
            let raise = W::of(label.min(highest).into()) * self.market.epsilon;
            list.trusted_bound += raise;
            if let Some(price) = self.market.prices.get_mut(target as usize) {
                *price += raise;
            }
        }
        self.market.tiles.update_floors(&self.market.prices);
        Ok(())
    }

    fn own_targets(&self) -> Result<Vec<u32>> {
        let mut targets = cpu::filled(&[self.lists.len()], NO_ROW)?;
        self.owned().for_each(|(target, row)| targets[row] = target as u32);
        Ok(targets)
    }

    /// Each row's label, and the highest of an open row. No price needs to rise by more, so higher ones are not final.
    fn labels(&self, targets: &[u32]) -> Result<(Vec<f32>, f32)> {
        let (rows, sinks) = (targets.len(), Sinks::new(self));
        let district = |first| Ok(District::new(self, &sinks, targets, first));
        let mut districts = cpu::map((0..rows).step_by(DISTRICT), self.shared_work(200 * rows), district)?;
        let (mut labels, mut lowest) = (cpu::filled(&[districts.len() * DISTRICT], 0.0)?, 0.0_f32);
        let (count, mut highest) = (districts.len(), 0.0);
        cpu::with_crew(count, count, |crew| {
            loop {
                crew.for_each(&mut Vec::from_iter(labels.chunks_mut(DISTRICT)), |index, labels| {
                    labels.copy_from_slice(&districts[index].labels[..DISTRICT]);
                    Ok(())
                })?;
                highest = self.open.iter().fold(0.0, |highest, &row| labels[row as usize].max(highest));
                if lowest >= highest {
                    return Ok(());
                }
                let band = lowest * (1.0 + BAND_SHARE) + BAND;
                crew.for_each(&mut districts, |_, district| {
                    cpu::checkpoint().map(|()| district.pass_on(&labels, band))
                })?;
                lowest = districts.iter().fold(f32::INFINITY, |lowest, district| lowest.min(district.lowest));
            }
        })?;
        Ok((labels, highest))
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::Level;

    use super::*;
    use crate::base::testing::{rng, uniform};
    use crate::emd::cpu::bids::Limits;
    use crate::emd::cpu::scan::List;

    #[test]
    fn labels_are_the_lengths_of_the_shortest_chains() {
        let (rows, epsilon) = (DISTRICT + 900, 0.01);
        let clouds =
            [1, 2].map(|seed| uniform::<f64>(&mut rng(seed), &[rows, 2], 0.0, 1.0).into_dimensionality().unwrap());
        let mut auction = Auction::new(Level::new(), &clouds, false).unwrap();
        auction.market.prices[..rows].fill(0.0);
        auction.market.tiles.update_floors(&auction.market.prices);
        (auction.market.epsilon, auction.lists) = (epsilon, vec![List::empty(); rows]);
        auction.find_least_values().unwrap();
        auction.release_loose_rows().unwrap();
        auction.bid(Limits { leftover: 40, bids: usize::MAX, max_raise: 1.0, few: 0, patience: 1 }).unwrap();
        let (market, targets) = (&auction.market, auction.own_targets().unwrap());
        let (labels, highest) = auction.labels(&targets).unwrap();

        let value = |row, target| market.costs.between(row, target) + market.prices[target];
        let free: Vec<usize> = auction.free_targets().collect();
        let edges = |row: usize| -> Vec<_> {
            let (list, own) = (&auction.lists[row], targets[row]);
            let paid = if own == NO_ROW { list.choices(&market.settled()).1 } else { value(row, own as usize) };
            let length = |to| ((value(row, to) - paid) / epsilon + SLOPE).max(SHORTEST.into());
            list.entries().map(|entry| entry.0).chain(free.clone()).map(|to| (auction.owners[to], length(to))).collect()
        };
        let (edges, mut expected) = ((0..rows).map(edges).collect::<Vec<_>>(), vec![f64::INFINITY; rows]);
        let mut before = Vec::new();
        while before != expected {
            before.clone_from(&expected);
            for (label, edges) in expected.iter_mut().zip(&edges) {
                let through = edges.iter().map(|&(to, length)| length + before.get(to as usize).unwrap_or(&0.0));
                *label = through.fold(f64::INFINITY, f64::min);
            }
        }
        let close = |found: f32, expected: f64| (f64::from(found) / expected - 1.0).abs() < 1e-3;
        assert!(close(highest, auction.open.iter().map(|&row| expected[row as usize]).fold(0.0, f64::max)));
        assert!(
            labels
                .iter()
                .zip(expected)
                .all(|(label, expected)| close(label.min(highest), expected.min(highest.into())))
        );
    }
}
