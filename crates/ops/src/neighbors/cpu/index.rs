//! One cloud, laid out for search: buckets of points, and in up to eight dimensions a tree of boxes over them.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::ArrayView2;

use super::collect::{BUCKET, Collector, Sink, within};
use super::distances::{GROUP, group_to_points, to_points};
use super::tree::{Path, Tree};
use crate::base::cpu;
use crate::base::spatial::kd_order;
use crate::neighbors::request::{Metric, SearchSpec};
use crate::{Real, Result};

const MOST_AXES: usize = 8;
/// The buckets that a thread fills at a time.
const RUN: usize = 128;
/// Reaching a bucket through the tree costs as much as brute force spends on so many.
const VISIT_COST: usize = 5;
/// The queries that take brute force once the tree has proved slower, before it is tried again.
const BRUTE_FORCE_RUN: usize = 128;

pub struct Index<T> {
    /// For each bucket, each axis of its points. Copies of the last point fill the last bucket.
    values: Vec<[T; BUCKET]>,
    /// The points' indices, which rise within a bucket.
    order: Vec<u32>,
    width: usize,
    tree: Option<Tree<T>>,
}

impl<T: Real> Index<T> {
    fn tree_is_faster(points: usize, width: usize, queries: usize) -> bool {
        width <= MOST_AXES && points > 2 * BUCKET && queries >= 32
    }

    /// Roughly how many nanoseconds the queries take.
    pub fn cost(points: usize, width: usize, queries: usize, k: usize) -> usize {
        let looking = if Self::tree_is_faster(points, width, queries) { 40 * width } else { points * width / 8 };
        queries.saturating_mul(looking + 25 * k.min(points))
    }

    /// `points` holds at least one row.
    pub fn new(level: Level, points: &[T], width: usize, queries: usize) -> Result<Self> {
        let count = points.len() / width;
        let has_tree = Self::tree_is_faster(count, width, queries);
        let rows = ArrayView2::from_shape((count, width), points).expect("the values are whole rows");
        let order = if has_tree { kd_order(level, rows, BUCKET)? } else { cpu::collect(0..count as u32)? };
        let mut values: Vec<[T; BUCKET]> = cpu::zeros(&[count.div_ceil(BUCKET), width])?;
        let runs = values.chunks_mut(RUN * width).zip(order.chunks(RUN * BUCKET));
        cpu::for_each(runs, 2 * points.len(), |(values, order)| fill_buckets(values, order, points, width))?;
        let tree = has_tree.then(|| Tree::new(level, &values, &order, width)).transpose()?;
        Ok(Self { values, order, width, tree })
    }

    /// An index with no tree, for a caller that holds a lock. A thread that waited for the pool would take up other
    /// tasks, which may want that lock.
    pub fn on_this_thread(points: &[T], width: usize) -> Result<Self> {
        let order = cpu::collect(0..(points.len() / width) as u32)?;
        let mut values = cpu::zeros(&[order.len().div_ceil(BUCKET), width])?;
        fill_buckets(&mut values, &order, points, width)?;
        Ok(Self { values, order, width, tree: None })
    }

    #[inline(always)]
    fn bucket(&self, bucket: usize) -> &[[T; BUCKET]] {
        &self.values[bucket * self.width..][..self.width]
    }

    #[inline(always)]
    fn indices(&self, bucket: usize) -> &[u32] {
        &self.order[bucket * BUCKET..self.order.len().min((bucket + 1) * BUCKET)]
    }

    /// Takes the tree while that is faster. It is not for a query that is about as far from all points, as at the
    /// centre of a sphere.
    #[inline(always)]
    pub fn answer<S: Simd, C: Collector<T>>(
        &self,
        simd: S,
        mut queries: &[T],
        spec: SearchSpec<T>,
        sink: Sink<C::Found>,
    ) -> Result<()> {
        let (width, buckets, k) = (self.width, self.order.len().div_ceil(BUCKET), spec.k.min(self.order.len()));
        let (mut collectors, mut progress) = ([(); GROUP].map(|()| C::new(spec)), cpu::Progress::default());
        // The visits that take as long as brute force, which has more points to put in its list.
        let (fair_visits, mut excess_visits) = (buckets / VISIT_COST + 8 + spec.ball.map_or(2 * k, |_| 0), 0);
        let mut path = Path::new(simd);
        while !queries.is_empty() {
            while let Some(tree) = &self.tree
                && excess_visits <= buckets
                && let Some(query) = queries.split_off(..width)
            {
                let (collector, mut visits) = (&mut collectors[0], 0);
                tree.start(simd, &mut path, query, spec.metric);
                while let Some(bucket) = tree.next_bucket(simd, &mut path, query, spec.metric, collector) {
                    let distances = to_points(simd, self.bucket(bucket), query, spec.metric);
                    collector.offer(simd, &distances, self.indices(bucket));
                    visits += 1;
                }
                collector.finish(simd, sink)?;
                progress.advance(100 * visits + 25 * k)?;
                excess_visits = (excess_visits + visits).saturating_sub(fair_visits);
            }
            let run = queries.split_off(..queries.len().min(BRUTE_FORCE_RUN * width)).unwrap_or_default();
            for group in run.chunks(GROUP * width) {
                let collectors = &mut collectors[..group.len() / width];
                self.scan(simd, group, spec.metric, collectors, &mut progress)?;
                for collector in collectors {
                    collector.finish(simd, sink)?;
                }
            }
            excess_visits = excess_visits.min(buckets);
        }
        Ok(())
    }

    /// Brute force for a group of queries.
    #[inline(always)]
    fn scan<S: Simd>(
        &self,
        simd: S,
        queries: &[T],
        metric: Metric,
        collectors: &mut [impl Collector<T>],
        progress: &mut cpu::Progress,
    ) -> Result<()> {
        let (width, buckets) = (self.width, self.order.len().div_ceil(BUCKET));
        let (mut by_axis, mut reaches) = (vec![[T::zero(); GROUP]; width], [-T::one(); GROUP]);
        for (at, query) in queries.chunks_exact(width).enumerate() {
            by_axis.iter_mut().zip(query).for_each(|(axis, &value)| axis[at] = value);
            reaches[at] = collectors[at].reach();
        }
        // In a tree's order the points could come ever nearer, and each would enter the list. So it takes them in
        // strides.
        let stride = if self.tree.is_some() { buckets.isqrt() } else { 1 };
        let mut distances = [[T::zero(); BUCKET]; GROUP];
        for first in 0..stride {
            for bucket in (first..buckets).step_by(stride) {
                progress.advance(BUCKET * width)?;
                let indices = self.indices(bucket);
                if !collectors.iter().any(|collector| collector.wants(T::zero(), indices[0]))
                    || !group_to_points(simd, self.bucket(bucket), &by_axis, metric, &reaches, &mut distances)
                {
                    continue;
                }
                for ((collector, distances), reach) in collectors.iter_mut().zip(&distances).zip(&mut reaches) {
                    if within(simd, distances, BUCKET, *reach) != 0 && collector.wants(T::zero(), indices[0]) {
                        collector.offer(simd, distances, indices);
                        *reach = collector.reach();
                    }
                }
            }
        }
        Ok(())
    }
}

/// Copies these rows of the points into buckets.
fn fill_buckets<T: Real>(values: &mut [[T; BUCKET]], rows: &[u32], points: &[T], width: usize) -> Result<()> {
    let mut progress = cpu::Progress::default();
    for (bucket, rows) in values.chunks_exact_mut(width).zip(rows.chunks(BUCKET)) {
        progress.advance(BUCKET * width)?;
        for at in 0..BUCKET {
            let point = &points[rows[at.min(rows.len() - 1)] as usize * width..][..width];
            bucket.iter_mut().zip(point).for_each(|(axis, &value)| axis[at] = value);
        }
    }
    Ok(())
}
