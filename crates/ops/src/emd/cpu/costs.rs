//! The two clouds in kd order, and the cost of matching a bidder with a target.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::Array2;

use crate::base::cpu::collect;
use crate::base::spatial::{Bounds, kd_buckets};
use crate::{Real, Result};

/// The points in a tile. It is a multiple of every vector's length.
pub(super) const TILE: usize = 16;

/// A cloud in kd order.
pub(super) struct Cloud<W> {
    /// The original row of each point.
    pub order: Vec<u32>,
    /// The first three axes, padded to whole tiles.
    pub axes: [Vec<W>; 3],
    /// Any further axes, likewise.
    pub extra: Vec<Vec<W>>,
    pub tiles: Vec<Bounds<W>>,
}

impl<W: Real> Cloud<W> {
    pub fn new(level: Level, points: &Array2<W>) -> Result<Self> {
        let buckets = kd_buckets(level, points.view(), TILE)?;
        let further = |axis| {
            let values = buckets.order.iter().map(|&row| points[[row as usize, axis]]);
            collect(values.chain(std::iter::repeat(W::zero())).take(buckets.axes[0].len()))
        };
        let extra = (3..points.ncols()).map(further).collect::<Result<_>>()?;
        Ok(Self { order: buckets.order, axes: buckets.axes, extra, tiles: buckets.bounds })
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    #[inline(always)]
    pub fn columns(&self) -> impl Iterator<Item = &Vec<W>> {
        self.axes.iter().chain(&self.extra)
    }

    pub fn point(&self, at: usize) -> [W; 3] {
        [self.axes[0][at], self.axes[1][at], self.axes[2][at]]
    }
}

/// The cost of matching each bidder with each target, computed on demand.
pub(super) struct Costs<W> {
    pub bidders: Cloud<W>,
    pub targets: Cloud<W>,
    pub squared: bool,
}

impl<W: Real> Costs<W> {
    pub fn of_squared<T: Real>(&self, sum: T) -> T {
        if self.squared { sum } else { sum.sqrt() }
    }

    /// Whether two rows have the same costs.
    #[inline]
    pub fn are_twins(&self, one: usize, other: usize) -> bool {
        let real = self.bidders.len();
        one.min(other) >= real || (one.max(other) < real && self.bidders.columns().all(|axis| axis[one] == axis[other]))
    }

    /// The cost of one pair, rounded exactly as a scan rounds it.
    #[inline]
    pub fn between(&self, row: usize, target: usize) -> W {
        self.between_as(row, target)
    }

    #[inline]
    pub fn between_as<T: Real>(&self, row: usize, target: usize) -> T {
        if row >= self.bidders.len() {
            return T::zero();
        }
        let side = |from: &[W], to: &[W]| T::of(to[target].as_f64()) - T::of(from[row].as_f64());
        let [x, y, z] = [0, 1, 2].map(|axis| side(&self.bidders.axes[axis], &self.targets.axes[axis]));
        let further = self.bidders.extra.iter().zip(&self.targets.extra).map(|(from, to)| side(from, to));
        self.of_squared(further.fold(x * x + y * y + z * z, |sum, side| sum + side * side))
    }
}

/// One row's side of the costs, for vector loops over targets or tiles.
pub(super) struct Bidder<'a, W> {
    pub costs: &'a Costs<W>,
    pub index: usize,
    pub point: [W; 3],
    /// 1, or 0 for a dummy row, which costs nothing anywhere.
    pub weight: W,
}

impl<'a, W: Real> Bidder<'a, W> {
    pub fn new(costs: &'a Costs<W>, row: usize) -> Self {
        let (index, weight) = if row < costs.bidders.len() { (row, W::one()) } else { (0, W::zero()) };
        Self { costs, index, point: costs.bidders.point(index), weight }
    }

    #[inline(always)]
    pub fn cost<S: Simd>(&self, squares: W::Native<S>) -> W::Native<S> {
        (if self.costs.squared { squares } else { squares.sqrt() }) * self.weight
    }

    /// The costs of a vector of targets.
    #[inline(always)]
    pub fn costs_from<S: Simd>(&self, simd: S, first: usize) -> W::Native<S> {
        let Costs { bidders, targets, .. } = self.costs;
        let mut sum = self.squares_to(simd, &targets.axes, first);
        for (from, to) in bidders.extra.iter().zip(&targets.extra) {
            let side = load(simd, to, first) - from[self.index];
            sum += side * side;
        }
        self.cost::<S>(sum)
    }

    /// The squared distances to a vector of points, along the first three axes.
    #[inline(always)]
    pub fn squares_to<S: Simd>(&self, simd: S, axes: &[Vec<W>; 3], first: usize) -> W::Native<S> {
        let x = load(simd, &axes[0], first) - self.point[0];
        let y = load(simd, &axes[1], first) - self.point[1];
        let z = load(simd, &axes[2], first) - self.point[2];
        x * x + y * y + z * z
    }
}

#[inline(always)]
pub(super) fn load<S: Simd, W: Real>(simd: S, values: &[W], at: usize) -> W::Native<S> {
    W::Native::<S>::from_slice(simd, &values[at..at + W::Native::<S>::LEN])
}

pub(super) fn rounding<W: Real>() -> f64 {
    <W as num_traits::Float>::epsilon().as_f64()
}

/// The minimum in one instruction. It does not handle NaN, which cannot occur here.
#[inline(always)]
pub(super) fn fast_min<W: Real>(a: W, b: W) -> W {
    if a < b { a } else { b }
}
