//! A tree of boxes over buckets in kd order, with 16 children a node, and the way of a search through it.

use fearless_simd::prelude::*;
use fearless_simd::{Level, i32x16};

use super::collect::{BUCKET, Collector, coarse};
use super::distances::to_boxes;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::base::spatial::range;
use crate::neighbors::request::Metric;
use crate::{Real, Result};

const FAN_OUT: usize = 16;
/// Enough levels for 2³¹ points.
const DEPTH: usize = 7;
const DONE: i32 = i32::MAX;

/// The children's lowest and highest values on one axis. Copies of the last child fill a node.
type Ends<T> = [[T; FAN_OUT]; 2];

struct Children {
    lowest_index: [u32; FAN_OUT],
    /// Each child's place, or `DONE` if there is none.
    places: [i32; FAN_OUT],
}

/// The nodes of one level.
struct Nodes<T> {
    /// Each axis of each node.
    boxes: Vec<Ends<T>>,
    children: Vec<Children>,
}

impl<T: Real> Nodes<T> {
    /// The parents of `count` children. `ends` takes a child and an axis.
    fn above(
        count: usize,
        width: usize,
        ends: impl Fn(usize, usize) -> (T, T) + Sync,
        lowest_index: impl Fn(usize) -> u32,
    ) -> Result<Self> {
        /// The nodes that a thread makes at a time.
        const RUN: usize = 16;
        let (nodes, child) = (count.div_ceil(FAN_OUT), |node: usize, at: usize| (node * FAN_OUT + at).min(count - 1));
        let mut boxes: Vec<Ends<T>> = cpu::zeros(&[nodes, width])?;
        cpu::for_each(boxes.chunks_mut(RUN * width).enumerate(), 10 * count * width, |(run, boxes)| {
            for (node, axes) in (run * RUN..).zip(boxes.chunks_exact_mut(width)) {
                for (axis, [low, high]) in axes.iter_mut().enumerate() {
                    (0..FAN_OUT).for_each(|at| (low[at], high[at]) = ends(child(node, at), axis));
                }
            }
            Ok(())
        })?;
        let children = cpu::collect((0..nodes).map(|node| Children {
            lowest_index: std::array::from_fn(|at| lowest_index(child(node, at))),
            places: std::array::from_fn(|at| if node * FAN_OUT + at < count { at as i32 } else { DONE }),
        }))?;
        Ok(Self { boxes, children })
    }

    fn parents(&self, width: usize) -> Result<Self> {
        let ends = |node: usize, axis: usize| {
            let [low, high] = self.boxes[node * width + axis];
            (low.into_iter().fold(T::infinity(), T::min), high.into_iter().fold(T::neg_infinity(), T::max))
        };
        let lowest_index = |node: usize| self.children[node].lowest_index.into_iter().fold(u32::MAX, u32::min);
        Self::above(self.children.len(), width, ends, lowest_index)
    }
}

/// A node that a search is in.
#[derive(Clone, Copy)]
struct Step<S: Simd, T> {
    node: usize,
    distances: [T; FAN_OUT],
    /// For each child, its coarse distance with its place in the low bits, or `DONE`.
    priorities: i32x16<S>,
}

/// Where a search stands: its steps from `level` up to the root.
pub struct Path<S: Simd, T> {
    steps: [Step<S, T>; DEPTH],
    level: usize,
}

impl<S: Simd, T: Real> Path<S, T> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let step = Step { node: 0, distances: [T::zero(); FAN_OUT], priorities: i32x16::splat(simd, 0) };
        Self { steps: [step; DEPTH], level: 0 }
    }
}

pub struct Tree<T> {
    /// From the buckets' parents up to the root.
    levels: Vec<Nodes<T>>,
}

impl<T: Real> Tree<T> {
    /// Takes the parts of an index.
    pub fn new(level: Level, values: &[[T; BUCKET]], order: &[u32], width: usize) -> Result<Self> {
        let ends = |bucket: usize, axis: usize| dispatch!(level, simd => range(simd, &values[bucket * width + axis]));
        let mut levels = vec![Nodes::above(values.len() / width, width, ends, |bucket| order[bucket * BUCKET])?];
        while let Some(top) = levels.last().filter(|top| top.children.len() > 1) {
            levels.push(top.parents(width)?);
        }
        Ok(Self { levels })
    }

    #[inline(always)]
    fn enter<S: Simd>(&self, simd: S, path: &mut Path<S, T>, node: usize, query: &[T], metric: Metric) {
        path.level -= 1;
        let nodes = &self.levels[path.level];
        let distances = to_boxes(simd, &nodes.boxes[node * query.len()..], query, metric);
        let mut priorities = nodes.children[node].places;
        for (priority, &distance) in priorities.iter_mut().zip(&distances) {
            *priority |= coarse(distance) & -(FAN_OUT as i32);
        }
        path.steps[path.level] = Step { node, distances, priorities: i32x16::from_slice(simd, &priorities) };
    }

    #[inline(always)]
    pub fn start<S: Simd>(&self, simd: S, path: &mut Path<S, T>, query: &[T], metric: Metric) {
        path.level = self.levels.len();
        self.enter(simd, path, 0, query, metric);
    }

    /// Goes on through the tree, nearest box first, to a bucket that may have a point for the collector.
    #[inline(always)]
    pub fn next_bucket<S: Simd>(
        &self,
        simd: S,
        path: &mut Path<S, T>,
        query: &[T],
        metric: Metric,
        collector: &impl Collector<T>,
    ) -> Option<usize> {
        while let Some(nodes) = self.levels.get(path.level) {
            let step = &mut path.steps[path.level];
            let priority = step.priorities.reduce_min();
            if priority & -(FAN_OUT as i32) > coarse(collector.reach()) {
                path.level += 1;
                continue;
            }
            step.priorities = step.priorities.simd_eq(priority).select(i32x16::splat(simd, DONE), step.priorities);
            let place = priority as usize % FAN_OUT;
            if collector.wants(step.distances[place], nodes.children[step.node].lowest_index[place]) {
                let child = step.node * FAN_OUT + place;
                if path.level == 0 {
                    return Some(child);
                }
                self.enter(simd, path, child, query, metric);
            }
        }
        None
    }
}
