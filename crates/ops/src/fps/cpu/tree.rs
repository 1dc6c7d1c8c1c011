//! A wide tree of boxes in which each subtree knows its highest key, so that a pick visits only the leaves near it.

use std::ops::Range;

use fearless_simd::{Simd, prelude::*};

use super::key::Key;
use crate::base::cpu;
use crate::base::spatial::Buckets;
use crate::{Real, Result};

/// Points in a leaf, and children of a node.
pub(super) const LEAF: usize = 64;
const FAN: usize = 16;

#[repr(C, align(64))]
struct Leaf<T> {
    axes: [[T; LEAF]; 3],
    gaps: [T; LEAF],
}

/// The boxes of a node's children, their widest gaps, and the slots of the points that have their highest keys.
#[derive(Clone)]
#[repr(C, align(64))]
struct Node<T> {
    low: [[T; FAN]; 3],
    high: [[T; FAN]; 3],
    gaps: [T; FAN],
    slots: [u32; FAN],
}

/// The nodes at one depth, and those of them that the latest query has reached.
struct Tier<T> {
    nodes: Vec<Node<T>>,
    reached: Vec<u32>,
}

/// A point and its key.
pub(super) type Candidate<T> = (Key<T>, [T; 3]);

pub(super) struct Tree<'a, T> {
    /// The index of the point in each slot.
    order: &'a [u32],
    leaves: Vec<Leaf<T>>,
    reached_leaves: Vec<u32>,
    /// From the leaves' parents up to the root.
    tiers: Vec<Tier<T>>,
    best_slot: u32,
    bounds: ([T; 3], [T; 3]),
}

impl<'a, T: Real> Tree<'a, T> {
    /// A tree over some buckets, in which every gap is infinite.
    pub fn new(buckets: &'a Buckets<T>, range: Range<usize>) -> Result<Self> {
        let order = &buckets.order[range.start * LEAF..buckets.order.len().min(range.end * LEAF)];
        let leaf = |bucket: usize| Leaf {
            axes: buckets.axes.each_ref().map(|axis| axis.as_chunks().0[bucket]),
            gaps: std::array::from_fn(|slot| starting_gap(bucket * LEAF + slot < buckets.order.len())),
        };
        let leaves = cpu::collect(range.clone().map(leaf))?;
        let mut boxes: Vec<_> = buckets.bounds[range].iter().map(|bounds| (bounds.low, bounds.high)).collect();
        let mut tiers = Vec::new();
        while tiers.is_empty() || boxes.len() > 1 {
            let nodes: Vec<_> = boxes.chunks(FAN).map(Node::over).collect();
            boxes = nodes.iter().map(Node::bounds).collect();
            tiers.push(Tier { nodes, reached: Vec::new() });
        }
        Ok(Self { order, leaves, reached_leaves: Vec::new(), tiers, best_slot: 0, bounds: boxes[0] })
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    #[inline(always)]
    fn candidate(&self, slot: u32) -> Candidate<T> {
        let (Leaf { axes: [x, y, z], gaps }, at) = (&self.leaves[slot as usize / LEAF], slot as usize % LEAF);
        (Key { gap: gaps[at], index: self.order[slot as usize] }, [x[at], y[at], z[at]])
    }

    /// The point with the highest key.
    #[inline(always)]
    pub fn best(&self) -> Candidate<T> {
        self.candidate(self.best_slot)
    }

    /// The squared distance to the box around all its points.
    #[inline(always)]
    pub fn squared_to(&self, position: [T; 3]) -> T {
        let (low, high) = self.bounds;
        let nearest = |axis: usize| num_traits::clamp(position[axis], low[axis], high[axis]);
        squared([nearest(0), nearest(1), nearest(2)], position)
    }

    /// Lists in `reached_leaves` the leaves that may have `position` within a gap, of at least `floor`.
    #[inline(always)]
    fn reach<S: Simd>(&mut self, simd: S, position: [T; 3], floor: Option<T>) {
        let mut tiers = &mut self.tiers[..];
        while let Some((tier, lower)) = tiers.split_last_mut() {
            if tier.nodes.len() == 1 {
                tier.reached.clear();
                tier.reached.push(0);
            }
            let children = lower.last_mut().map_or(&mut self.reached_leaves, |tier| &mut tier.reached);
            children.clear();
            for &node in &tier.reached {
                for child in ones(tier.nodes[node as usize].near(simd, position, floor)) {
                    children.push(node * FAN as u32 + child as u32);
                }
            }
            tiers = lower;
        }
    }

    /// Lowers every gap to at most the squared distance from `position`.
    #[inline(always)]
    pub fn lower<S: Simd>(&mut self, simd: S, position: [T; 3]) {
        self.reach(simd, position, None);
        let order = self.order;
        for &number in &self.reached_leaves {
            let (number, leaf) = (number as usize, &mut self.leaves[number as usize]);
            let widest = leaf.lower(simd, position);
            let slot = lowest_index(order, equal(simd, &leaf.gaps, widest), widest, |at| (number * LEAF + at) as u32);
            self.tiers[0].nodes[number / FAN].set(number % FAN, widest, slot);
        }
        if self.reached_leaves.is_empty() {
            return;
        }
        let mut tiers = &mut self.tiers[..];
        while let Some((tier, upper)) = tiers.split_first_mut() {
            for &number in &tier.reached {
                let (number, node) = (number as usize, &tier.nodes[number as usize]);
                let widest = maximum(simd, &node.gaps);
                let slot = lowest_index(order, equal(simd, &node.gaps, widest), widest, |child| node.slots[child]);
                match upper.first_mut() {
                    Some(parents) => parents.nodes[number / FAN].set(number % FAN, widest, slot),
                    None => self.best_slot = slot,
                }
            }
            tiers = upper;
        }
    }

    /// Whether a point with a higher key has the candidate within its gap.
    #[inline(always)]
    pub fn vetoes<S: Simd>(&mut self, simd: S, (key, position): Candidate<T>) -> bool {
        let lanes = T::Native::<S>::LEN;
        self.reach(simd, position, Some(key.gap));
        for &number in &self.reached_leaves {
            let (leaf, mut rivals) = (&self.leaves[number as usize], 0);
            for at in (0..LEAF).step_by(lanes) {
                let gaps = load::<T, S>(simd, &leaf.gaps, at);
                rivals |= (leaf.squared(simd, at, position).simd_lt(gaps) & gaps.simd_ge(key.gap)).to_bitmask() << at;
            }
            if ones(rivals).any(|at| self.candidate(number * LEAF as u32 + at as u32).0.above(key)) {
                return true;
            }
        }
        false
    }

    /// The points whose gap reaches `threshold`, except those that are vetoed by the best point of their node or by an
    /// earlier proposal from their leaf.
    #[inline(always)]
    pub fn proposals<S: Simd>(&self, simd: S, threshold: T) -> Vec<Candidate<T>> {
        let mut proposals = Vec::new();
        for (number, node) in self.tiers[0].nodes.iter().enumerate() {
            let wide = at_least(simd, &node.gaps, threshold);
            let Some(leader) = self.highest(ones(wide).map(|child| node.slots[child])) else { continue };
            proposals.push(leader);
            for child in ones(wide) {
                let (leaf, first) = (&self.leaves[number * FAN + child], (number * FAN + child) * LEAF);
                let mut left = at_least(simd, &leaf.gaps, threshold) & leaf.beyond(simd, leader);
                while let Some(proposal) = self.highest(ones(left).map(|at| (first + at) as u32)) {
                    proposals.push(proposal);
                    left &= leaf.beyond(simd, proposal);
                }
            }
        }
        proposals
    }

    #[inline(always)]
    fn highest(&self, slots: impl Iterator<Item = u32>) -> Option<Candidate<T>> {
        slots.map(|slot| self.candidate(slot)).reduce(|best, next| if next.0.above(best.0) { next } else { best })
    }
}

impl<T: Real> Leaf<T> {
    #[inline(always)]
    fn squared<S: Simd>(&self, simd: S, at: usize, position: [T; 3]) -> T::Native<S> {
        let x = load::<T, S>(simd, &self.axes[0], at) - position[0];
        let y = load::<T, S>(simd, &self.axes[1], at) - position[1];
        let z = load::<T, S>(simd, &self.axes[2], at) - position[2];
        x * x + y * y + z * z
    }

    /// A bit for each point that is not within the candidate's gap.
    #[inline(always)]
    fn beyond<S: Simd>(&self, simd: S, (key, position): Candidate<T>) -> u64 {
        let mut bits = 0;
        for at in (0..LEAF).step_by(T::Native::<S>::LEN) {
            bits |= self.squared(simd, at, position).simd_ge(key.gap).to_bitmask() << at;
        }
        bits
    }

    /// Returns the widest gap that is left.
    #[inline(always)]
    fn lower<S: Simd>(&mut self, simd: S, position: [T; 3]) -> T {
        let lanes = T::Native::<S>::LEN;
        for at in (0..LEAF).step_by(lanes) {
            let lowered = self.squared(simd, at, position).min(load::<T, S>(simd, &self.gaps, at));
            lowered.store_slice(&mut self.gaps[at..at + lanes]);
        }
        maximum(simd, &self.gaps)
    }
}

impl<T: Real> Node<T> {
    fn over(boxes: &[([T; 3], [T; 3])]) -> Self {
        let of = |child: usize| boxes[child.min(boxes.len() - 1)];
        Self {
            low: std::array::from_fn(|axis| std::array::from_fn(|child| of(child).0[axis])),
            high: std::array::from_fn(|axis| std::array::from_fn(|child| of(child).1[axis])),
            gaps: std::array::from_fn(|child| starting_gap(child < boxes.len())),
            slots: [0; FAN],
        }
    }

    fn bounds(&self) -> ([T; 3], [T; 3]) {
        let low = self.low.map(|axis| axis.into_iter().fold(axis[0], T::min));
        (low, self.high.map(|axis| axis.into_iter().fold(axis[0], T::max)))
    }

    #[inline(always)]
    fn set(&mut self, child: usize, gap: T, slot: u32) {
        (self.gaps[child], self.slots[child]) = (gap, slot);
    }

    /// A bit for each child whose box is within its widest gap of `position`. Rounding is monotonic, so no point in a
    /// box is computed to be nearer than the box is.
    #[inline(always)]
    fn near<S: Simd>(&self, simd: S, position: [T; 3], floor: Option<T>) -> u64 {
        let mut children = 0;
        for at in (0..FAN).step_by(T::Native::<S>::LEN) {
            let mut apart = [T::Native::<S>::splat(simd, T::zero()); 3];
            for axis in 0..3 {
                let (low, high) = (load::<T, S>(simd, &self.low[axis], at), load::<T, S>(simd, &self.high[axis], at));
                apart[axis] = low.max(position[axis]).min(high) - position[axis];
            }
            let ([x, y, z], gaps) = (apart, load::<T, S>(simd, &self.gaps, at));
            // Equality counts, so that the first pick reaches every leaf even where distances overflow.
            let mut near = (x * x + y * y + z * z).simd_le(gaps);
            if let Some(floor) = floor {
                near &= gaps.simd_ge(floor);
            }
            children |= near.to_bitmask() << at;
        }
        children
    }
}

#[inline(always)]
fn squared<T: Real>(a: [T; 3], b: [T; 3]) -> T {
    let (x, y, z) = (a[0] - b[0], a[1] - b[1], a[2] - b[2]);
    x * x + y * y + z * z
}

fn starting_gap<T: Real>(used: bool) -> T {
    if used { T::infinity() } else { Key::none().gap }
}

#[inline(always)]
fn load<T: Real, S: Simd>(simd: S, values: &[T], at: usize) -> T::Native<S> {
    T::Native::<S>::from_slice(simd, &values[at..at + T::Native::<S>::LEN])
}

#[inline(always)]
fn maximum<T: Real, S: Simd>(simd: S, values: &[T]) -> T {
    let (lanes, mut widest) = (T::Native::<S>::LEN, load::<T, S>(simd, values, 0));
    for vector in 1..values.len() / lanes {
        widest = widest.max(load::<T, S>(simd, values, vector * lanes));
    }
    widest.reduce_max()
}

/// A bit for each of up to 64 values that equals `wanted`.
#[inline(always)]
pub(super) fn equal<T: Real, S: Simd>(simd: S, values: &[T], wanted: T) -> u64 {
    let mut bits = 0;
    for at in (0..values.len()).step_by(T::Native::<S>::LEN) {
        bits |= load::<T, S>(simd, values, at).simd_eq(wanted).to_bitmask() << at;
    }
    bits
}

/// A bit for each of up to 64 values that reaches `least`.
#[inline(always)]
fn at_least<T: Real, S: Simd>(simd: S, values: &[T], least: T) -> u64 {
    let mut bits = 0;
    for at in (0..values.len()).step_by(T::Native::<S>::LEN) {
        bits |= load::<T, S>(simd, values, at).simd_ge(least).to_bitmask() << at;
    }
    bits
}

/// Of the slots that tie with this gap, the one whose point has the lowest index. At a gap of zero any will do.
#[inline(always)]
fn lowest_index<T: Real>(order: &[u32], ties: u64, gap: T, slot_of: impl Fn(usize) -> u32) -> u32 {
    let first = slot_of(ties.trailing_zeros() as usize);
    if ties & (ties - 1) == 0 || gap == T::zero() {
        return first;
    }
    ones(ties).map(slot_of).min_by_key(|&slot| order[slot as usize]).unwrap_or(first)
}

/// The places of the bits that are set.
#[inline(always)]
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(place)
    })
}
