//! The filter on a CPU. A run of queries meets one block of points after another, in a matrix product.
//!
//! Both sides are centred first. For centred rows P and Q with D axes, |P|² − 2 P·Q + |Q|² differs from the distance
//! that ranks them by at most (4 D + 16) u (|P|² + |Q|²), where u is half the type's epsilon: D u comes from the
//! product in any order, D u from the norms, (2 D + 4) u from that distance's own rounding, and the rest from single
//! steps. Underflow adds less than D times the least normal number.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2};

use crate::base::cpu::{self, dispatch};
use crate::neighbors::request::SearchSpec;
use crate::{Real, Result};

/// The points in one product.
const BLOCK: usize = 512;
/// The rows whose mean is the centre.
const SAMPLES: usize = 32;
/// The candidates whose distances are summed side by side, since each sum must wait for its last term.
const CHAINS: usize = 8;
/// The axes whose terms are computed, as vectors, before they are summed in order.
const RUN: usize = 128;

/// Squared distances and indices, nearest first.
pub type Found<T> = Vec<(T, u32)>;

pub fn is_faster<T>(spec: &SearchSpec<T>, points: usize, width: usize, queries: usize) -> bool {
    // A product's savings must pay for the upkeep of a query's candidates.
    let worthwhile = width >= 32 && queries >= 4 && points / 32 >= spec.k && points * width / 8192 >= spec.k + 8;
    super::applies(spec, width) && worthwhile
}

/// The `k` nearest points of each query, or `None` where the filter has given up.
pub fn nearest<T: Real>(
    level: Level,
    points: &[T],
    queries: &[T],
    width: usize,
    k: usize,
) -> Result<Vec<Option<Found<T>>>> {
    let (count, rows) = (points.len() / width, queries.len() / width);
    let relative_error = T::of(2.5 * (width + 8) as f64) * T::epsilon();
    let centre = sample_mean(points, width)?;
    let (mut left, mut right) = (Centred::new(rows, width)?, Centred::new(BLOCK.min(count), width)?);
    if !left.fill(level, queries, &centre) {
        return Ok(vec![None; rows]);
    }
    let slack = |&norm: &T| T::of(2.0) * (relative_error * norm + T::of(width as f64) * T::min_positive_value());
    // Beyond this, ranking a query's candidates would take nearly as long as brute force.
    let most = 2 * k + (count / 32).clamp(32, 4096);
    let mut lists = Vec::from_iter(left.norms.iter().map(|norm| Some(Shortlist::new(k, most, slack(norm)))));

    let mut products = cpu::zeros(&[rows, BLOCK])?;
    for (first, block) in (0..).step_by(BLOCK).zip(points.chunks(BLOCK * width)) {
        cpu::checkpoint()?;
        if lists.iter().all(Option::is_none) || !right.fill(level, block, &centre) {
            return Ok(vec![None; rows]);
        }
        let columns = right.norms.len();
        let matrix = ArrayViewMut2::from_shape((rows, columns), &mut products[..]).expect("a block fits");
        cpu::product(T::of(-2.0), left.matrix(), right.matrix().t(), matrix);
        for (products, slot) in products.chunks_exact(columns).zip(&mut lists) {
            let Some(list) = slot else { continue };
            if !dispatch!(level, simd => list.offer(simd, products, &right.norms, relative_error, first)) {
                *slot = None;
            }
        }
    }
    let candidates = |mut list: Shortlist<T>| {
        list.cut();
        Vec::from_iter(list.candidates.iter().map(|candidate| (T::zero(), candidate.index)))
    };
    let mut found = Vec::from_iter(lists.into_iter().map(|list| list.map(candidates)));
    rank(&mut found, points, queries, width, k)?;
    Ok(found)
}

/// Fills in the exact distances of each query's candidates, and keeps the `k` nearest.
fn rank<T: Real>(lists: &mut [Option<Found<T>>], points: &[T], queries: &[T], width: usize, k: usize) -> Result<()> {
    let (mut pairs, mut progress) = (Vec::new(), cpu::Progress::default());
    for (list, query) in lists.iter_mut().zip(queries.chunks_exact(width)) {
        for (distance, index) in list.iter_mut().flatten() {
            pairs.push((distance, [query, &points[*index as usize * width..][..width]]));
        }
    }
    let mut terms = [[T::zero(); RUN]; CHAINS];
    for group in pairs.chunks_mut(CHAINS) {
        progress.advance(CHAINS * width)?;
        let mut sums = [T::zero(); CHAINS];
        for first in (0..width).step_by(RUN) {
            for (terms, (_, [query, point])) in terms.iter_mut().zip(&*group) {
                for ((term, &to), &from) in terms.iter_mut().zip(&point[first..]).zip(&query[first..]) {
                    *term = (to - from) * (to - from);
                }
            }
            for axis in 0..RUN.min(width - first) {
                sums.iter_mut().zip(&terms).for_each(|(sum, terms)| *sum += terms[axis]);
            }
        }
        group.iter_mut().zip(sums).for_each(|((distance, _), sum)| **distance = sum);
    }
    for list in lists.iter_mut().flatten() {
        list.sort_unstable_by_key(|&(distance, index)| (distance.as_f64().to_bits(), index));
        list.truncate(k);
    }
    Ok(())
}

fn sample_mean<T: Real>(points: &[T], width: usize) -> Result<Vec<T>> {
    let mut mean: Vec<T> = cpu::zeros(&[width])?;
    for sample in 0..SAMPLES {
        let row = &points[sample * (points.len() / width) / SAMPLES * width..];
        mean.iter_mut().zip(row).for_each(|(mean, &value)| *mean += value / T::of(SAMPLES as f64));
    }
    Ok(mean)
}

/// Rows less a centre, and their squared norms.
struct Centred<T> {
    values: Vec<T>,
    norms: Vec<T>,
    width: usize,
}

impl<T: Real> Centred<T> {
    fn new(most_rows: usize, width: usize) -> Result<Self> {
        Ok(Self { values: cpu::zeros(&[most_rows, width])?, norms: Vec::new(), width })
    }

    /// Returns whether the rows are so small that no distance between two such overflows.
    fn fill(&mut self, level: Level, rows: &[T], centre: &[T]) -> bool {
        self.norms.clear();
        for (centred, row) in self.values.chunks_exact_mut(self.width).zip(rows.chunks_exact(self.width)) {
            self.norms.push(dispatch!(level, simd => subtract(simd, centred, row, centre)));
        }
        self.norms.iter().all(|&norm| norm < T::max_value() / T::of(16.0))
    }

    fn matrix(&self) -> ArrayView2<'_, T> {
        ArrayView2::from_shape((self.norms.len(), self.width), &self.values).expect("there is a row for each norm")
    }
}

/// Returns the squared norm of the difference.
#[inline(always)]
fn subtract<S: Simd, T: Real>(simd: S, difference: &mut [T], row: &[T], centre: &[T]) -> T {
    let (lanes, mut sums) = (T::Native::<S>::LEN, T::Native::<S>::splat(simd, T::zero()));
    let whole = row.len() / lanes * lanes;
    for at in (0..whole).step_by(lanes) {
        let values = T::Native::<S>::from_slice(simd, &row[at..at + lanes])
            - T::Native::<S>::from_slice(simd, &centre[at..at + lanes]);
        values.store_slice(&mut difference[at..at + lanes]);
        sums += values * values;
    }
    (whole..row.len()).fold(sums.reduce_sum(), |sum, at| {
        difference[at] = row[at] - centre[at];
        sum + difference[at] * difference[at]
    })
}

/// A point, with bounds on its squared distance that leave out the query's norm and that norm's share of the error.
#[derive(Clone, Copy)]
struct Candidate<T> {
    low: T,
    high: T,
    index: u32,
}

/// The points that could still be among a query's nearest.
struct Shortlist<T> {
    candidates: Vec<Candidate<T>>,
    /// No neighbour's lower bound is above this.
    limit: T,
    /// Twice the error that the bounds leave out.
    slack: T,
    k: usize,
    /// The length at which it is cut next.
    full: usize,
    most: usize,
}

impl<T: Real> Shortlist<T> {
    fn new(k: usize, most: usize, slack: T) -> Self {
        Self { candidates: Vec::new(), limit: T::infinity(), slack, k, full: 2 * k + 16, most }
    }

    /// Takes −2 P·Q and |P|² for the points from `first` on. Returns whether the list is still short.
    #[inline(always)]
    fn offer<S: Simd>(&mut self, simd: S, products: &[T], norms: &[T], relative_error: T, first: usize) -> bool {
        let (lanes, shrink) = (T::Native::<S>::LEN, T::one() - relative_error);
        for at in (0..norms.len()).step_by(lanes) {
            let mut near = match (norms.get(at..at + lanes), products.get(at..at + lanes)) {
                (Some(norms), Some(products)) => {
                    let lows =
                        T::Native::<S>::from_slice(simd, norms) * shrink + T::Native::<S>::from_slice(simd, products);
                    lows.simd_le(self.limit).to_bitmask()
                }
                _ => (1 << (norms.len() - at)) - 1,
            };
            while near != 0 {
                let point = at + near.trailing_zeros() as usize;
                let [low, high] = [shrink, T::one() + relative_error].map(|by| norms[point] * by + products[point]);
                self.candidates.push(Candidate { low, high, index: (first + point) as u32 });
                near &= near - 1;
            }
            if self.candidates.len() >= self.full && self.cut() > self.most {
                return false;
            }
        }
        true
    }

    /// Drops the points that k others are sure to beat, and returns how many are left.
    fn cut(&mut self) -> usize {
        if self.candidates.len() > self.k {
            let order = |a: &Candidate<T>, b: &Candidate<T>| a.high.as_f64().total_cmp(&b.high.as_f64());
            let limit = self.candidates.select_nth_unstable_by(self.k - 1, order).1.high + self.slack;
            self.candidates.retain(|candidate| candidate.low <= limit);
            (self.limit, self.full) = (limit, 2 * self.candidates.len() + 16);
        }
        self.candidates.len()
    }
}
