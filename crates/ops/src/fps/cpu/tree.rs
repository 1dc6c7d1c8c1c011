//! A wide tree of boxes in which each subtree knows its highest key, so that a pick visits only the leaves near it.

use fearless_simd::{Level, Simd, prelude::*};
use ndarray::ArrayView2;

use super::Cloud;
use super::key::Key;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::base::spatial::{kd_order, range};
use crate::{Real, Result};

/// Points in a leaf, and children of a node.
const LEAF: usize = 64;
const FAN: usize = 16;
/// The candidates that go down the tree together.
const TOGETHER: usize = 64;

#[repr(C, align(64))]
struct Leaf<T, const A: usize> {
    axes: [[T; LEAF]; A],
    gaps: [T; LEAF],
}

/// The boxes of a node's children, their widest gaps, and the slots of the points that have their highest keys.
#[derive(Clone)]
#[repr(C, align(64))]
struct Node<T, const A: usize> {
    low: [[T; FAN]; A],
    high: [[T; FAN]; A],
    gaps: [T; FAN],
    slots: [u32; FAN],
}

/// The nodes at one depth, and those of them that the latest query has reached.
struct Tier<T, const A: usize> {
    nodes: Vec<Node<T, A>>,
    reached: Vec<u32>,
}

/// A point and its key.
pub(super) type Candidate<T, const A: usize> = (Key<T>, [T; A]);

/// The lowest and the highest corner.
pub(super) type Corners<T, const A: usize> = ([T; A], [T; A]);

/// Scratch for two lists of pairs, each a child's number times [`TOGETHER`] plus a candidate's.
#[derive(Default)]
pub(super) struct Pairs([Vec<u32>; 2]);

/// A tree for points of up to `A` axes.
pub(super) struct Tree<T, const A: usize> {
    /// The index of the point in each slot. They rise within a leaf, so the first of its ties has the highest key.
    order: Vec<u32>,
    leaves: Vec<Leaf<T, A>>,
    reached_leaves: Vec<u32>,
    /// From the leaves' parents up to the root.
    tiers: Vec<Tier<T, A>>,
    best: Candidate<T, A>,
    bounds: Corners<T, A>,
}

impl<T: Real, const A: usize> Tree<T, A> {
    /// A tree over some rising rows of a cloud.
    pub fn over_rows(level: Level, cloud: Cloud<T>, rows: &[u32]) -> Result<Self> {
        debug_assert!(rows.is_sorted());
        let mut values = cpu::reserve(&[rows.len()])?;
        values.extend(rows.iter().map(|&row| cloud.position::<A>(row)));
        let mut tree = Self::new(level, Cloud { values: values.as_flattened(), dims: A, ..cloud })?;
        tree.order.iter_mut().for_each(|index| *index = rows[*index as usize]);
        Ok(tree)
    }

    /// A tree in which every gap is infinite.
    pub fn new(level: Level, cloud: Cloud<T>) -> Result<Self> {
        let points =
            ArrayView2::from_shape((cloud.len(), cloud.dims), cloud.values).expect("the values are whole rows");
        let order = kd_order(level, points, LEAF)?;
        let (mut leaves, mut boxes) = (cpu::reserve(&[order.len().div_ceil(LEAF)])?, Vec::new());
        let mut progress = cpu::Progress::default();
        for rows in order.chunks(LEAF) {
            progress.advance(8 * LEAF)?;
            debug_assert!(rows.is_sorted());
            let leaf = Leaf::of(cloud, rows);
            boxes.push(dispatch!(level, simd => leaf.bounds(simd)));
            leaves.push(leaf);
        }
        let mut tiers = Vec::new();
        while tiers.is_empty() || boxes.len() > 1 {
            let nodes: Vec<_> = boxes.chunks(FAN).map(Node::over).collect();
            boxes = nodes.iter().map(Node::bounds).collect();
            tiers.push(Tier { nodes, reached: Vec::new() });
        }
        Ok(Self {
            order,
            leaves,
            reached_leaves: Vec::new(),
            tiers,
            best: (Key::given(0), [T::zero(); A]),
            bounds: boxes[0],
        })
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    #[inline(always)]
    fn candidate(&self, slot: u32) -> Candidate<T, A> {
        let (Leaf { axes, gaps }, at) = (&self.leaves[slot as usize / LEAF], slot as usize % LEAF);
        (Key { gap: gaps[at], index: self.order[slot as usize] }, std::array::from_fn(|axis| axes[axis][at]))
    }

    /// The point with the highest key.
    #[inline(always)]
    pub fn best(&self) -> Candidate<T, A> {
        self.best
    }

    pub fn bounds(&self) -> Corners<T, A> {
        self.bounds
    }

    /// Lists in `reached_leaves` the leaves that may have `position` within a gap.
    #[inline(always)]
    fn reach<S: Simd>(&mut self, simd: S, position: [T; A]) {
        let mut tiers = &mut self.tiers[..];
        while let Some((tier, lower)) = tiers.split_last_mut() {
            if tier.nodes.len() == 1 {
                tier.reached.clear();
                tier.reached.push(0);
            }
            let children = lower.last_mut().map_or(&mut self.reached_leaves, |tier| &mut tier.reached);
            children.clear();
            for &node in &tier.reached {
                for child in ones(tier.nodes[node as usize].near(simd, position, None)) {
                    children.push(node * FAN as u32 + child as u32);
                }
            }
            tiers = lower;
        }
    }

    /// Lowers every gap to at most the squared distance from `position`.
    #[inline(always)]
    pub fn lower<S: Simd>(&mut self, simd: S, position: [T; A]) {
        self.reach(simd, position);
        for at in 0..self.reached_leaves.len() {
            self.lower_leaf(simd, self.reached_leaves[at] as usize, position);
        }
        if !self.reached_leaves.is_empty() {
            self.update_reached(simd);
        }
    }

    #[inline(always)]
    fn lower_leaf<S: Simd>(&mut self, simd: S, number: usize, position: [T; A]) {
        let leaf = &mut self.leaves[number];
        let widest = leaf.lower(simd, position);
        let slot = (number * LEAF) as u32 + equal(simd, &leaf.gaps, widest).trailing_zeros();
        self.tiers[0].nodes[number / FAN].set(number % FAN, widest, slot);
    }

    /// Passes the highest keys of the reached nodes up to the root.
    #[inline(always)]
    fn update_reached<S: Simd>(&mut self, simd: S) {
        let order = &self.order[..];
        let (mut tiers, mut best) = (&mut self.tiers[..], 0);
        while let Some((tier, upper)) = tiers.split_first_mut() {
            for &number in &tier.reached {
                let (number, node) = (number as usize, &tier.nodes[number as usize]);
                let widest = maximum(simd, &node.gaps);
                let slot = lowest_index(order, equal(simd, &node.gaps, widest), widest, |child| node.slots[child]);
                match upper.first_mut() {
                    Some(parents) => parents.nodes[number / FAN].set(number % FAN, widest, slot),
                    None => best = slot,
                }
            }
            tiers = upper;
        }
        self.best = self.candidate(best);
    }

    /// Lowers the gaps by each of many positions, most of which may be far away.
    pub fn lower_by_all(&mut self, level: Level, positions: &[[T; A]]) -> Result<()> {
        let (mut widest, mut progress) = (self.best().0.gap, cpu::Progress::default());
        dispatch!(level, simd => {
            for &position in positions {
                if squared_between(&self.bounds, &(position, position)) <= widest {
                    self.lower(simd, position);
                    widest = self.best().0.gap;
                    progress.advance(200 + 20 * self.reached_leaves.len())?;
                }
            }
            Ok(())
        })
    }

    /// Lowers the gaps by picks that leave each other's alone. They go down the tree together, a tier at a time, which
    /// takes no branch that depends on the data.
    #[inline(always)]
    pub fn lower_by_round<S: Simd>(&mut self, simd: S, picks: &[Candidate<T, A>], pairs: &mut Pairs) -> Result<()> {
        let mut progress = cpu::Progress::default();
        for picks in picks.chunks(TOGETHER) {
            for &pair in self.reach_together::<S, false>(simd, picks, pairs) {
                progress.advance(20)?;
                self.lower_leaf(simd, pair as usize / TOGETHER, picks[pair as usize % TOGETHER].1);
            }
        }
        for tier in &mut self.tiers {
            tier.reached.clear();
            tier.reached.extend(0..tier.nodes.len() as u32);
        }
        self.update_reached(simd);
        Ok(())
    }

    /// The pairs of a candidate and a leaf that may have it within a gap. With `HIGHER`, that gap must reach its own.
    #[inline(always)]
    fn reach_together<'p, S: Simd, const HIGHER: bool>(
        &self,
        simd: S,
        candidates: &[Candidate<T, A>],
        Pairs([parents, children]): &'p mut Pairs,
    ) -> &'p [u32] {
        let (mut count, lanes) = (candidates.len(), S::u32s::LEN);
        let steps = S::u32s::from_fn(simd, |lane| (lane * TOGETHER) as u32);
        parents.resize(parents.len().max(count), 0);
        parents.iter_mut().zip(0..count as u32).for_each(|(pair, candidate)| *pair = candidate);
        for tier in self.tiers.iter().rev() {
            children.resize(children.len().max(FAN * count), 0);
            let mut found = 0;
            for &pair in &parents[..count] {
                let (node, candidate) = (pair as usize / TOGETHER, pair as usize % TOGETHER);
                let (key, position) = candidates[candidate];
                let near = tier.nodes[node].near(simd, position, HIGHER.then_some(key.gap));
                for at in (0..FAN).step_by(lanes) {
                    let (pairs, near) =
                        (steps + ((node * FAN + at) * TOGETHER + candidate) as u32, near >> at & ((1 << lanes) - 1));
                    pairs.compress(SimdMask::from_bitmask(simd, near)).store_slice(&mut children[found..found + lanes]);
                    found += near.count_ones() as usize;
                }
            }
            std::mem::swap(parents, children);
            count = found;
        }
        &parents[..count]
    }

    /// Tells for each candidate whether a point with a higher key has it within its gap.
    #[inline(always)]
    pub fn veto<S: Simd>(&self, simd: S, candidates: &[Candidate<T, A>], pairs: &mut Pairs, vetoed: &mut Vec<bool>) {
        vetoed.clear();
        vetoed.resize(candidates.len(), false);
        for (candidates, vetoed) in candidates.chunks(TOGETHER).zip(vetoed.chunks_mut(TOGETHER)) {
            for &pair in self.reach_together::<S, true>(simd, candidates, pairs) {
                let (number, candidate) = (pair as usize / TOGETHER, pair as usize % TOGETHER);
                // With more axes a candidate reaches so many leaves that the branch pays.
                if A > 3 && vetoed[candidate] {
                    continue;
                }
                let (leaf, (key, position)) = (&self.leaves[number], candidates[candidate]);
                let (mut wider, mut tied) = (0, 0);
                for at in (0..LEAF).step_by(T::Native::<S>::LEN) {
                    let (gaps, squared) = (load::<T, S>(simd, &leaf.gaps, at), leaf.squared(simd, at, position));
                    let holds = squared.simd_lt(gaps);
                    wider |= (holds & gaps.simd_gt(key.gap)).to_bitmask() << at;
                    tied |= (holds & gaps.simd_eq(key.gap)).to_bitmask() << at;
                }
                let first_tied = self.order[number * LEAF + tied.trailing_zeros() as usize % LEAF];
                vetoed[candidate] |= (wider != 0) | ((tied != 0) & (first_tied < key.index));
            }
        }
    }

    /// Appends the points whose gap reaches `threshold`, except those that are vetoed by the best point of their node or by a
    /// higher point of their leaf.
    #[inline(always)]
    pub fn propose<S: Simd>(&self, simd: S, threshold: T, proposals: &mut Vec<Candidate<T, A>>) {
        for (number, node) in self.tiers[0].nodes.iter().enumerate() {
            let widest = maximum(simd, &node.gaps);
            if widest < threshold {
                continue;
            }
            let ties = equal(simd, &node.gaps, widest);
            let leader = self.candidate(lowest_index(&self.order, ties, widest, |child| node.slots[child]));
            proposals.push(leader);
            for child in ones(at_least(simd, &node.gaps, threshold) & node.beyond(simd, leader)) {
                let (leaf, first) = (&self.leaves[number * FAN + child], (number * FAN + child) * LEAF);
                let mut left = at_least(simd, &leaf.gaps, threshold) & leaf.beyond(simd, leader);
                let mut at = node.slots[child] as usize % LEAF;
                while left != 0 {
                    let highest = self.candidate((first + at) as u32);
                    proposals.extend((left >> at & 1 == 1).then_some(highest));
                    left &= leaf.beyond(simd, highest);
                    let wider = |at, next| std::hint::select_unpredictable(leaf.gaps[next] > leaf.gaps[at], next, at);
                    at = ones(left).reduce(wider).unwrap_or(0);
                }
            }
        }
    }
}

impl<T: Real, const A: usize> Leaf<T, A> {
    /// Unused slots repeat the last point.
    fn of(cloud: Cloud<T>, rows: &[u32]) -> Self {
        let gaps = std::array::from_fn(|slot| starting_gap(slot < rows.len()));
        let mut leaf = Self { axes: [[T::zero(); LEAF]; A], gaps };
        for slot in 0..LEAF {
            let position = cloud.position::<A>(rows[slot.min(rows.len() - 1)]);
            leaf.axes.iter_mut().zip(position).for_each(|(axis, value)| axis[slot] = value);
        }
        leaf
    }

    #[inline(always)]
    fn bounds<S: Simd>(&self, simd: S) -> Corners<T, A> {
        let mut corners = ([T::zero(); A], [T::zero(); A]);
        for (axis, values) in self.axes.iter().enumerate() {
            (corners.0[axis], corners.1[axis]) = range(simd, values);
        }
        corners
    }

    #[inline(always)]
    fn squared<S: Simd>(&self, simd: S, at: usize, position: [T; A]) -> T::Native<S> {
        let mut sum = T::Native::<S>::splat(simd, T::zero());
        for (axis, values) in self.axes.iter().enumerate() {
            let apart = load::<T, S>(simd, values, at) - position[axis];
            sum = if axis == 0 { apart * apart } else { sum + apart * apart };
        }
        sum
    }

    /// A bit for each point that is not within the candidate's gap.
    #[inline(always)]
    fn beyond<S: Simd>(&self, simd: S, (key, position): Candidate<T, A>) -> u64 {
        let mut bits = 0;
        for at in (0..LEAF).step_by(T::Native::<S>::LEN) {
            bits |= self.squared(simd, at, position).simd_ge(key.gap).to_bitmask() << at;
        }
        bits
    }

    /// Returns the widest gap that is left.
    #[inline(always)]
    fn lower<S: Simd>(&mut self, simd: S, position: [T; A]) -> T {
        let lanes = T::Native::<S>::LEN;
        for at in (0..LEAF).step_by(lanes) {
            let lowered = self.squared(simd, at, position).min(load::<T, S>(simd, &self.gaps, at));
            lowered.store_slice(&mut self.gaps[at..at + lanes]);
        }
        maximum(simd, &self.gaps)
    }
}

impl<T: Real, const A: usize> Node<T, A> {
    fn over(boxes: &[Corners<T, A>]) -> Self {
        let of = |child: usize| boxes[child.min(boxes.len() - 1)];
        Self {
            low: std::array::from_fn(|axis| std::array::from_fn(|child| of(child).0[axis])),
            high: std::array::from_fn(|axis| std::array::from_fn(|child| of(child).1[axis])),
            gaps: std::array::from_fn(|child| starting_gap(child < boxes.len())),
            slots: [0; FAN],
        }
    }

    fn bounds(&self) -> Corners<T, A> {
        let low = self.low.map(|axis| axis.into_iter().fold(axis[0], T::min));
        (low, self.high.map(|axis| axis.into_iter().fold(axis[0], T::max)))
    }

    #[inline(always)]
    fn set(&mut self, child: usize, gap: T, slot: u32) {
        (self.gaps[child], self.slots[child]) = (gap, slot);
    }

    /// A bit for each child whose box is not wholly within the candidate's gap.
    #[inline(always)]
    fn beyond<S: Simd>(&self, simd: S, (key, position): Candidate<T, A>) -> u64 {
        let mut children = 0;
        for at in (0..FAN).step_by(T::Native::<S>::LEN) {
            let mut sum = T::Native::<S>::splat(simd, T::zero());
            for (axis, &coordinate) in position.iter().enumerate() {
                let (low, high) = (load::<T, S>(simd, &self.low[axis], at), load::<T, S>(simd, &self.high[axis], at));
                let (low, high) = (low - coordinate, high - coordinate);
                sum += (low * low).max(high * high);
            }
            children |= sum.simd_ge(key.gap).to_bitmask() << at;
        }
        children
    }

    /// A bit for each child whose box is within its widest gap of `position`. Rounding is monotonic, so no point in a
    /// box is computed to be nearer than the box is.
    #[inline(always)]
    fn near<S: Simd>(&self, simd: S, position: [T; A], floor: Option<T>) -> u64 {
        let mut children = 0;
        for at in (0..FAN).step_by(T::Native::<S>::LEN) {
            let mut sum = T::Native::<S>::splat(simd, T::zero());
            for (axis, &coordinate) in position.iter().enumerate() {
                let (low, high) = (load::<T, S>(simd, &self.low[axis], at), load::<T, S>(simd, &self.high[axis], at));
                let apart = low.max(coordinate).min(high) - coordinate;
                sum = if axis == 0 { apart * apart } else { sum + apart * apart };
            }
            let gaps = load::<T, S>(simd, &self.gaps, at);
            // Equality counts, so that the first pick reaches every leaf even where distances overflow.
            let mut near = sum.simd_le(gaps);
            if let Some(floor) = floor {
                near &= gaps.simd_ge(floor);
            }
            children |= near.to_bitmask() << at;
        }
        children
    }
}

/// The squared distance between two boxes. No two of their points are computed to be nearer.
#[inline(always)]
pub(super) fn squared_between<T: Real, const A: usize>(a: &Corners<T, A>, b: &Corners<T, A>) -> T {
    (0..A).fold(T::zero(), |sum, axis| {
        let apart = num_traits::clamp_min(a.0[axis] - b.1[axis], T::zero());
        let apart = num_traits::clamp_min(b.0[axis] - a.1[axis], apart);
        sum + apart * apart
    })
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
