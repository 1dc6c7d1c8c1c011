//! The nodes of a level, and the step from one level to the next.

use std::ops::Range;

use ndarray::ArrayView2;

use crate::base::cpu;
use crate::transport::schedule::NODE_BITS;
use crate::{Real, Result};

/// A scan takes so many nodes at a time.
pub const TILE: usize = 16;
/// The number in a list's unused places.
pub const NO_NODE: u32 = (1 << NODE_BITS) - 1;

/// A cloud in kd order.
pub struct Cloud<'a, T> {
    pub points: ArrayView2<'a, T>,
    /// What its coordinates are multiplied by.
    pub scale: f64,
    pub order: Vec<u32>,
}

impl<T: Real> Cloud<'_, T> {
    /// The centres of mass of runs of 2 to the power `shift` points, along the first three axes.
    fn centres(&self, point_starts: &[i64], shift: usize) -> Result<[Vec<f64>; 3]> {
        let column = || cpu::zeros::<f64>(&[self.order.len().div_ceil(1 << shift).next_multiple_of(TILE)]);
        let mut axes = [column()?, column()?, column()?];
        for (node, rows) in self.order.chunks(1 << shift).enumerate() {
            let starts = &point_starts[node << shift..][..=rows.len()];
            let mass = (starts[rows.len()] - starts[0]).max(1);
            for (&row, ends) in rows.iter().zip(starts.windows(2)) {
                let share = (ends[1] - ends[0]) as f64 / mass as f64;
                for (axis, value) in axes.iter_mut().zip(self.points.row(row as usize)) {
                    axis[node] += value.as_f64() * self.scale * share;
                }
            }
        }
        Ok(axes)
    }
}

/// A move between two nodes. A plan's entries are sorted by their sources.
#[derive(Clone, Copy)]
pub struct Entry {
    pub source: u32,
    pub target: u32,
    pub mass: i64,
}

/// One side of a level.
pub struct Nodes {
    /// A node holds 2 to this power points.
    shift: usize,
    /// The mass before each node, and then the total.
    starts: Vec<i64>,
    /// The first three coordinates, padded to whole tiles.
    pub axes: [Vec<f64>; 3],
    /// They are infinite for padding and for nodes with no mass, which so take no part.
    pub prices: Vec<f64>,
    /// The partner that last drove each node's price up, or `NO_NODE`.
    pub remembered: Vec<u32>,
}

impl Nodes {
    /// `point_starts` has the mass before each of the cloud's points, and then the total.
    pub fn new<T: Real>(cloud: &Cloud<T>, point_starts: &[i64], shift: usize) -> Result<Self> {
        let (points, count) = (cloud.order.len(), cloud.order.len().div_ceil(1 << shift));
        let starts = cpu::collect((0..=count).map(|node| point_starts[points.min(node << shift)]))?;
        let price = |node| if node < count && starts[node + 1] > starts[node] { 0.0 } else { f64::INFINITY };
        let prices = cpu::collect((0..count.next_multiple_of(TILE)).map(price))?;
        let (axes, remembered) = (cloud.centres(point_starts, shift)?, cpu::filled(&[count], NO_NODE)?);
        Ok(Self { shift, starts, axes, prices, remembered })
    }

    /// Frees the coordinates of nodes that are single points, which `restore_axes` can copy from the cloud again.
    pub fn free_axes(&mut self) {
        if self.shift == 0 {
            self.axes = Default::default();
        }
    }

    pub fn restore_axes<T: Real>(&mut self, cloud: &Cloud<T>) -> Result<()> {
        if self.shift == 0 {
            self.axes = cloud.centres(&self.starts, 0)?;
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn mass(&self, node: usize) -> i64 {
        self.starts[node + 1] - self.starts[node]
    }

    #[inline(always)]
    pub fn point(&self, node: usize) -> [f64; 3] {
        [self.axes[0][node], self.axes[1][node], self.axes[2][node]]
    }

    /// Gives this price to each node that has mass.
    pub fn fill_prices(&mut self, price: f64) {
        self.prices.iter_mut().filter(|own| own.is_finite()).for_each(|own| *own = price);
    }

    /// The node in the middle of the mass.
    pub fn median(&self) -> usize {
        self.starts.partition_point(|&start| start <= self.starts[self.len()] / 2) - 1
    }

    /// The nodes into which a node of a coarser level splits.
    fn children(&self, coarse: &Self, parent: u32) -> Range<usize> {
        let (parent, step) = (parent as usize, coarse.shift - self.shift);
        parent << step..self.len().min((parent + 1) << step)
    }
}

#[inline(always)]
pub fn squared_distance(a: [f64; 3], b: [f64; 3]) -> f64 {
    let [x, y, z] = [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
    x * x + y * y + z * z
}

/// Gives each finer target the lowest price at which it has no negative slack with the sources of its parent.
pub fn inherit_prices(plan: &[Entry], [sources, parents]: &[Nodes; 2], targets: &mut Nodes, squared: bool) {
    targets.fill_prices(f64::NEG_INFINITY);
    for entry in plan {
        for target in targets.children(parents, entry.target) {
            let sum = squared_distance(sources.point(entry.source as usize), targets.point(target));
            let price = -sources.prices[entry.source as usize] - if squared { sum } else { sum.sqrt() };
            targets.prices[target] = targets.prices[target].max(price);
        }
    }
}

/// The same plan between finer nodes. Each entry takes the next stretch of its source's mass and of its target's, and
/// is cut wherever a finer node ends on either.
pub fn split_plan(plan: &[Entry], coarse: &[Nodes; 2], finer: &[Nodes; 2]) -> Result<Vec<Entry>> {
    let mut taken = [cpu::collect(coarse[0].starts.iter().copied())?, cpu::collect(coarse[1].starts.iter().copied())?];
    let mut pieces = cpu::reserve(&[plan.len() + finer[0].len() + finer[1].len()])?;
    for entry in plan {
        let parents = [entry.source, entry.target];
        let mut children = [0, 1].map(|side| finer[side].children(&coarse[side], parents[side]).start);
        let mut left = entry.mass;
        while left > 0 {
            let mut mass = left;
            for side in 0..2 {
                let (ends, at) = (&finer[side].starts[1..], taken[side][parents[side] as usize]);
                while ends[children[side]] <= at {
                    children[side] += 1;
                }
                mass = mass.min(ends[children[side]] - at);
            }
            pieces.push(Entry { source: children[0] as u32, target: children[1] as u32, mass });
            (0..2).for_each(|side| taken[side][parents[side] as usize] += mass);
            left -= mass;
        }
    }
    Ok(pieces)
}
