//! One cloud, laid out for search: a tree of boxes in up to three dimensions, or else plain buckets.
//!
//! A box's distance is rounded by the same steps as a point's, and rounding is monotonic. So no point
//! is nearer than its box, and skipping boxes is exact.

use fearless_simd::prelude::*;
use fearless_simd::{Level, i32x16};
use ndarray::ArrayView2;

use super::collect::{BUCKET, Collector, Sink, coarse};
use crate::base::cpu;
use crate::base::spatial::{Bounds, Buckets, kd_buckets};
use crate::neighbors::request::{Metric, SearchSpec};
use crate::{Real, Result};

const FAN_OUT: usize = 16;
/// Enough levels for 2³¹ points.
const DEPTH: usize = 7;
/// The queries that are compared with a brute-force bucket while it is in the first-level cache.
const GROUP: usize = 8;

pub enum Index<T> {
    Tree(Tree<T>),
    /// For each bucket, each axis of its points.
    BruteForce {
        values: Vec<T>,
        width: usize,
        count: usize,
    },
}

impl<T: Real> Index<T> {
    fn tree_is_faster(points: usize, width: usize, queries: usize) -> bool {
        width <= 3 && points > 2 * BUCKET && queries >= 32
    }

    /// Roughly how many nanoseconds the queries take.
    pub fn cost(points: usize, width: usize, queries: usize, k: usize) -> usize {
        let looking = if Self::tree_is_faster(points, width, queries) { 100 } else { points * width / 8 };
        queries.saturating_mul(looking + 25 * k.min(points))
    }

    /// `points` holds at least one row.
    pub fn new(level: Level, points: &[T], width: usize, queries: usize) -> Result<Self> {
        let count = points.len() / width;
        if Self::tree_is_faster(count, width, queries) {
            let points = ArrayView2::from_shape((count, width), points).expect("the values are whole rows");
            return Ok(Self::Tree(Tree::new(kd_buckets(level, points, BUCKET)?, width)));
        }
        let mut values = cpu::zeros(&[count.next_multiple_of(BUCKET), width])?;
        let mut progress = cpu::Progress::default();
        for (bucket, values) in values.chunks_exact_mut(BUCKET * width).enumerate() {
            progress.advance(values.len())?;
            for at in 0..BUCKET {
                let point = &points[(bucket * BUCKET + at).min(count - 1) * width..][..width];
                values.chunks_exact_mut(BUCKET).zip(point).for_each(|(axis, &value)| axis[at] = value);
            }
        }
        Ok(Self::BruteForce { values, width, count })
    }

    #[inline(always)]
    pub fn answer<S: Simd, C: Collector<T>>(
        &self,
        simd: S,
        queries: &[T],
        spec: SearchSpec<T>,
        sink: Sink<C::Found>,
    ) -> Result<()> {
        let mut progress = cpu::Progress::default();
        match self {
            Self::Tree(tree) => {
                let mut collector = C::new(spec);
                let mut path =
                    [Step { node: 0, distances: [T::zero(); FAN_OUT], priorities: i32x16::splat(simd, 0) }; DEPTH];
                for query in queries.chunks_exact(tree.width) {
                    let query = [0, 1, 2].map(|axis| query.get(axis).copied().unwrap_or_default());
                    // At worst, a search looks at every point.
                    progress.advance(tree.buckets.order.len() / 16 + 25 * spec.k.min(tree.buckets.order.len()))?;
                    tree.search(simd, query, spec.metric, &mut path, &mut collector);
                    collector.finish(simd, sink)?;
                }
            }
            &Self::BruteForce { ref values, width, count } => {
                let mut collectors = [(); GROUP].map(|()| C::new(spec));
                for queries in queries.chunks(GROUP * width) {
                    for (first, bucket) in (0..count).step_by(BUCKET).zip(values.chunks_exact(BUCKET * width)) {
                        progress.advance(BUCKET * width)?;
                        let indices: [u32; BUCKET] = std::array::from_fn(|at| (first + at) as u32);
                        for (query, collector) in queries.chunks_exact(width).zip(&mut collectors) {
                            if collector.wants(T::zero(), first as u32) {
                                let distances = bucket_distances(simd, bucket.as_chunks().0.iter(), query, spec.metric);
                                collector.offer(simd, &distances, &indices[..BUCKET.min(count - first)]);
                            }
                        }
                    }
                    for collector in &mut collectors[..queries.len() / width] {
                        collector.finish(simd, sink)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// What one axis adds to a distance.
#[inline(always)]
fn term<S: Simd, T: Real>(difference: T::Native<S>, metric: Metric) -> T::Native<S> {
    if metric == Metric::Manhattan { difference.abs() } else { difference * difference }
}

#[inline(always)]
fn bucket_distances<'a, S: Simd, T: Real>(
    simd: S,
    axes: impl Iterator<Item = &'a [T; BUCKET]>,
    query: &[T],
    metric: Metric,
) -> [T; BUCKET] {
    let (lanes, mut sums) = (T::Native::<S>::LEN, [T::zero(); BUCKET]);
    for (axis, &centre) in axes.zip(query) {
        for (sums, values) in sums.chunks_exact_mut(lanes).zip(axis.chunks_exact(lanes)) {
            let difference = T::Native::<S>::from_slice(simd, values) - centre;
            (T::Native::<S>::from_slice(simd, sums) + term::<S, T>(difference, metric)).store_slice(sums);
        }
    }
    sums
}

/// The boxes of up to 16 buckets, or of as many nodes of the level below.
struct Node<T> {
    low: [[T; FAN_OUT]; 3],
    high: [[T; FAN_OUT]; 3],
    lowest_index: [u32; FAN_OUT],
    /// Each child's place, or `DONE` if there is none.
    places: [i32; FAN_OUT],
}

const DONE: i32 = i32::MAX;

/// A node that a search is in.
#[derive(Clone, Copy)]
struct Step<S: Simd, T> {
    node: usize,
    distances: [T; FAN_OUT],
    /// For each child, its coarse distance with its place in the low bits, or `DONE`.
    priorities: i32x16<S>,
}

pub struct Tree<T> {
    buckets: Buckets<T>,
    /// From the buckets' parents up to the root.
    levels: Vec<Vec<Node<T>>>,
    width: usize,
}

impl<T: Real> Tree<T> {
    fn new(buckets: Buckets<T>, width: usize) -> Self {
        let lowest = buckets.order.iter().copied().step_by(BUCKET);
        let mut children: Vec<(Bounds<T>, u32)> = buckets.bounds.iter().copied().zip(lowest).collect();
        let mut levels = Vec::new();
        while levels.is_empty() || children.len() > 1 {
            let (nodes, parents) = children.chunks(FAN_OUT).map(Self::parent).unzip();
            levels.push(nodes);
            children = parents;
        }
        Self { buckets, levels, width }
    }

    fn parent(children: &[(Bounds<T>, u32)]) -> (Node<T>, (Bounds<T>, u32)) {
        let child = |at: usize| children[at.min(children.len() - 1)];
        let node = Node {
            low: [0, 1, 2].map(|axis| std::array::from_fn(|at| child(at).0.low[axis])),
            high: [0, 1, 2].map(|axis| std::array::from_fn(|at| child(at).0.high[axis])),
            lowest_index: std::array::from_fn(|at| child(at).1),
            places: std::array::from_fn(|at| if at < children.len() { at as i32 } else { DONE }),
        };
        let bounds = Bounds {
            low: node.low.map(|values| values.into_iter().fold(T::infinity(), T::min)),
            high: node.high.map(|values| values.into_iter().fold(T::neg_infinity(), T::max)),
        };
        let lowest = node.lowest_index.into_iter().fold(u32::MAX, u32::min);
        (node, (bounds, lowest))
    }

    #[inline(always)]
    fn enter<S: Simd>(&self, simd: S, level: usize, at: usize, query: [T; 3], metric: Metric, step: &mut Step<S, T>) {
        let (node, lanes) = (&self.levels[level][at], T::Native::<S>::LEN);
        for first in (0..FAN_OUT).step_by(lanes) {
            let mut sum = T::Native::<S>::splat(simd, T::zero());
            for (axis, &centre) in query.iter().enumerate() {
                let low = T::Native::<S>::from_slice(simd, &node.low[axis][first..first + lanes]);
                let high = T::Native::<S>::from_slice(simd, &node.high[axis][first..first + lanes]);
                let difference = low.max(centre).min(high) - centre;
                sum += term::<S, T>(difference, metric);
            }
            sum.store_slice(&mut step.distances[first..first + lanes]);
        }
        let mut priorities = node.places;
        for (priority, &distance) in priorities.iter_mut().zip(&step.distances) {
            *priority |= coarse(distance) & -(FAN_OUT as i32);
        }
        (step.node, step.priorities) = (at, i32x16::from_slice(simd, &priorities));
    }

    /// Goes down the tree, nearest box first.
    #[inline(always)]
    fn search<S: Simd>(
        &self,
        simd: S,
        query: [T; 3],
        metric: Metric,
        path: &mut [Step<S, T>; DEPTH],
        collector: &mut impl Collector<T>,
    ) {
        let mut level = self.levels.len() - 1;
        self.enter(simd, level, 0, query, metric, &mut path[level]);
        while level < self.levels.len() {
            let step = &mut path[level];
            let priority = step.priorities.reduce_min();
            if priority & -(FAN_OUT as i32) > coarse(collector.reach()) {
                level += 1;
                continue;
            }
            step.priorities = step.priorities.simd_eq(priority).select(i32x16::splat(simd, DONE), step.priorities);
            let place = priority as usize % FAN_OUT;
            if !collector.wants(step.distances[place], self.levels[level][step.node].lowest_index[place]) {
                continue;
            }
            let child = step.node * FAN_OUT + place;
            if level > 0 {
                level -= 1;
                self.enter(simd, level, child, query, metric, &mut path[level]);
            } else {
                let Buckets { order, axes, .. } = &self.buckets;
                let distances =
                    bucket_distances(simd, axes.iter().map(|axis| &axis.as_chunks().0[child]), &query, metric);
                collector.offer(simd, &distances, &order[child * BUCKET..order.len().min((child + 1) * BUCKET)]);
            }
        }
    }
}
