//! A flow of nearly least cost in a bipartite network, by push-relabel.
//!
//! An arc's reduced cost is its cost, plus its head's label, minus its tail's. No arc with room has one below −ε. A
//! node with excess pushes it along arcs of negative reduced cost, and raises its label when there is none. The two
//! sides take turns. From time to time a global update raises all labels by their distances to the nodes that lack
//! mass, which opens a path from every excess to one of them.

use std::ops::Range;

use super::nodes::Entry;
use crate::Result;
use crate::base::cpu::{self, Progress};
use crate::transport::schedule::{
    DISCHARGES_BETWEEN_UPDATES, MAX_REACH, MIN_REACH, NODE_BITS, REVERSAL_RATIO, TURNS_BETWEEN_UPDATES,
};

/// The work limit of one flow. Most take tens of updates, and those of a million points hundreds.
const MAX_UPDATES: usize = 20_000;
const HEAD_BITS: usize = NODE_BITS + 1;
/// The arcs of a node are fetched so many nodes before its turn.
const LOOK_AHEAD: usize = 4;

/// One direction of an arc. Its mate is the other.
#[derive(Clone, Copy)]
pub struct Arc {
    /// The cost above the head's number.
    cost_and_head: i64,
    /// Twice the mass that it has room for, plus one if its mate has room too.
    room: i64,
}

impl Arc {
    pub fn new(head: usize, cost: i64, residual: i64, mate_residual: i64) -> Self {
        Self { cost_and_head: cost << HEAD_BITS | head as i64, room: residual << 1 | i64::from(mate_residual > 0) }
    }

    pub fn head(self) -> usize {
        self.cost_and_head as usize & ((1 << HEAD_BITS) - 1)
    }

    pub fn cost(self) -> i64 {
        self.cost_and_head >> HEAD_BITS
    }

    pub fn residual(self) -> i64 {
        self.room >> 1
    }

    fn mate_has_room(self) -> bool {
        self.room & 1 == 1
    }
}

/// A queue of nodes by distance, from which they are taken in rising order.
#[derive(Default)]
struct RadixHeap {
    /// Bucket `b` holds the distances whose highest bit that differs from `last` is bit `b − 1`.
    buckets: [Vec<(u32, u32)>; 32],
    last: u32,
    /// How much of the first bucket has been taken.
    taken: usize,
}

impl RadixHeap {
    fn clear(&mut self) {
        self.buckets.iter_mut().for_each(Vec::clear);
        (self.last, self.taken) = (0, 0);
    }

    fn push(&mut self, distance: u32, node: u32) {
        self.buckets[32 - (distance ^ self.last).leading_zeros() as usize].push((distance, node));
    }

    fn pop(&mut self) -> Option<(u32, u32)> {
        if self.taken == self.buckets[0].len() {
            self.buckets[0].clear();
            self.taken = 0;
            let lowest = self.buckets.iter().position(|bucket| !bucket.is_empty())?;
            let mut moved = std::mem::take(&mut self.buckets[lowest]);
            self.last = moved.iter().map(|entry| entry.0).min()?;
            moved.drain(..).for_each(|(distance, node)| self.push(distance, node));
            self.buckets[lowest] = moved;
        }
        self.taken += 1;
        Some(self.buckets[0][self.taken - 1])
    }

    /// A node that will be taken soon.
    fn upcoming(&self) -> Option<u32> {
        self.buckets[0].get(self.taken + LOOK_AHEAD).map(|entry| entry.1)
    }
}

/// Asks for as many of a node's arcs as most nodes have.
#[inline(always)]
fn prefetch_arcs(arcs: &[Arc], starts: &[u32], node: Option<u32>) {
    if let Some(node) = node {
        let first = arcs.as_ptr().wrapping_add(starts[node as usize] as usize);
        [0, 4, 8].into_iter().for_each(|at| cpu::prefetch(first.wrapping_add(at)));
    }
}

pub struct Network {
    sources: usize,
    /// Where each node's arcs start, and then their number.
    starts: Vec<u32>,
    arcs: Vec<Arc>,
    mates: Vec<u32>,
    labels: Vec<i64>,
    excesses: Vec<i64>,
    /// Each side's nodes with an excess.
    active: [Vec<u32>; 2],
    distances: Vec<u32>,
    heap: RadixHeap,
    progress: Progress,
}

impl Network {
    pub fn new(sources: usize, starts: Vec<u32>, arcs: Vec<Arc>, mates: Vec<u32>) -> Result<Self> {
        let nodes = [starts.len() - 1];
        let (labels, excesses, distances) = (cpu::zeros(&nodes)?, cpu::zeros(&nodes)?, cpu::zeros(&nodes)?);
        let (active, heap, progress) = Default::default();
        Ok(Self { sources, starts, arcs, mates, labels, excesses, active, distances, heap, progress })
    }

    pub fn label(&self, node: usize) -> i64 {
        self.labels[node]
    }

    /// The arcs with flow.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        (0..self.sources).flat_map(move |source| {
            self.arcs_of(source).filter(|&at| self.arcs[at].mate_has_room()).map(move |at| Entry {
                source: source as u32,
                target: (self.arcs[at].head() - self.sources) as u32,
                mass: self.arcs[self.mates[at] as usize].residual(),
            })
        })
    }

    fn arcs_of(&self, node: usize) -> Range<usize> {
        self.starts[node] as usize..self.starts[node + 1] as usize
    }

    /// Makes the flow optimal up to an ε of 2 to the power `bits`. Returns false at the work limit.
    pub fn refine(&mut self, bits: usize) -> Result<bool> {
        let (nodes, epsilon) = (self.labels.len(), 1 << bits);
        for node in 0..nodes {
            for at in self.arcs_of(node) {
                let arc = self.arcs[at];
                if arc.cost() + self.labels[arc.head()] - self.labels[node] < -epsilon && arc.residual() > 0 {
                    self.push(at, arc.residual());
                    self.excesses[node] -= arc.residual();
                    self.excesses[arc.head()] += arc.residual();
                }
            }
        }
        self.list_active();
        let mut is_reversed = false;
        let (mut side, mut reach, between) = (0, MIN_REACH, DISCHARGES_BETWEEN_UPDATES * nodes);
        for _ in 0..MAX_UPDATES {
            let mut work = 0;
            while work < between {
                work += self.active[side].len() + between.div_ceil(TURNS_BETWEEN_UPDATES);
                self.take_turn(side, epsilon)?;
                side = 1 - side;
                if self.count_active() == 0 {
                    if is_reversed {
                        self.reverse();
                    }
                    return Ok(true);
                }
            }
            if self.excesses.iter().filter(|&&excess| excess < 0).count() > REVERSAL_RATIO * self.count_active() {
                self.reverse();
                is_reversed = !is_reversed;
            }
            let (active, missed) = (self.count_active(), self.update_labels(bits, reach as u32)?);
            reach = if 2 * missed > active { MAX_REACH.min(4 * reach) } else { MIN_REACH.max(reach / 2) };
        }
        Ok(false)
    }

    fn list_active(&mut self) {
        self.active.iter_mut().for_each(Vec::clear);
        for node in (0..self.excesses.len()).filter(|&node| self.excesses[node] > 0) {
            self.active[usize::from(node >= self.sources)].push(node as u32);
        }
    }

    fn count_active(&self) -> usize {
        self.active[0].len() + self.active[1].len()
    }

    /// Turns every arc around, and every excess into a lack. The reduced costs stay the same.
    fn reverse(&mut self) {
        for at in 0..self.starts[self.sources] as usize {
            let mate = self.mates[at] as usize;
            let (own, other) = (self.arcs[at], self.arcs[mate]);
            self.arcs[at] = Arc::new(own.head(), other.cost(), other.residual(), own.residual());
            self.arcs[mate] = Arc::new(other.head(), own.cost(), own.residual(), other.residual());
        }
        self.labels.iter_mut().chain(&mut self.excesses).for_each(|value| *value = -*value);
        self.list_active();
    }

    #[inline(always)]
    fn push(&mut self, at: usize, mass: i64) {
        let left = self.arcs[at].residual() - mass;
        self.arcs[at].room = left << 1 | 1;
        let mate = &mut self.arcs[self.mates[at] as usize];
        mate.room = (mate.residual() + mass) << 1 | i64::from(left > 0);
    }

    /// Moves all excess of one side to the other.
    fn take_turn(&mut self, side: usize, epsilon: i64) -> Result<()> {
        let mut active = std::mem::take(&mut self.active[side]);
        for (place, &node) in active.iter().enumerate() {
            prefetch_arcs(&self.arcs, &self.starts, active.get(place + LOOK_AHEAD).copied());
            let (node, arcs) = (node as usize, self.arcs_of(node as usize));
            let (mut excess, mut label) = (std::mem::take(&mut self.excesses[node]), self.labels[node]);
            while excess > 0 {
                self.progress.advance(10 + 2 * arcs.len())?;
                // An arc is open when its cost plus its head's label lies below the node's label.
                let mut lowest = i64::MAX;
                for at in arcs.clone() {
                    let (arc, head) = (self.arcs[at], self.arcs[at].head());
                    let level = std::hint::select_unpredictable(arc.room > 1, arc.cost() + self.labels[head], i64::MAX);
                    if level >= label {
                        lowest = lowest.min(level);
                        continue;
                    }
                    let (mass, before) = (excess.min(arc.residual()), self.excesses[head]);
                    self.push(at, mass);
                    self.excesses[head] += mass;
                    if before <= 0 && before + mass > 0 {
                        self.active[1 - side].push(head as u32);
                    }
                    excess -= mass;
                    if excess == 0 {
                        break;
                    }
                }
                if excess > 0 {
                    label = lowest + epsilon;
                }
            }
            self.labels[node] = label;
        }
        active.clear();
        self.active[side] = active;
        Ok(())
    }

    /// Dijkstra's search, backwards from the nodes that lack mass and in steps of ε. It ends at the last active node,
    /// or at `reach`. Returns the number of active nodes beyond that.
    fn update_labels(&mut self, bits: usize, reach: u32) -> Result<usize> {
        let (mut missed, mut farthest) = (self.count_active(), reach);
        let Self { starts, arcs, labels, excesses, distances, heap, progress, .. } = self;
        heap.clear();
        distances.fill(reach);
        for node in (0..excesses.len()).filter(|&node| excesses[node] < 0) {
            distances[node] = 0;
            heap.push(0, node as u32);
        }
        while let Some((distance, node)) = heap.pop() {
            prefetch_arcs(arcs, starts, heap.upcoming());
            let node = node as usize;
            if distance > distances[node] {
                continue;
            }
            missed -= usize::from(excesses[node] > 0);
            if missed == 0 {
                farthest = distance;
                break;
            }
            let (own, label) = (&arcs[starts[node] as usize..starts[node + 1] as usize], labels[node]);
            progress.advance(10 + 2 * own.len())?;
            for arc in own {
                let steps = ((label - arc.cost() - labels[arc.head()]) >> bits) + 1;
                let further =
                    std::hint::select_unpredictable(arc.mate_has_room(), i64::from(distance) + steps, i64::MAX);
                if further < i64::from(distances[arc.head()]) {
                    distances[arc.head()] = further as u32;
                    heap.push(further as u32, arc.head() as u32);
                }
            }
        }
        labels
            .iter_mut()
            .zip(distances)
            .for_each(|(label, distance)| *label += i64::from(farthest.min(*distance)) << bits);
        Ok(missed)
    }
}
