//! A two-level index over consecutive anchors, whose summaries let whole tiles be skipped.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Real;
use crate::matcher::geometry::{Xyxy, area, covers, iou, is_valid, larger, shared_area, shared_size, smaller};

/// Anchors in a tile.
pub(super) const TILE: usize = 64;
/// Tiles in a group.
pub(super) const GROUP: usize = 32;

/// A tile's anchors, one array a coordinate.
pub(super) struct Tile<T>([[T; TILE]; 4]);

impl<T: Real> Tile<T> {
    pub(super) fn new() -> Self {
        Self([[T::zero(); TILE]; 4])
    }

    #[inline(always)]
    pub(super) fn load<S: Simd>(&mut self, simd: S, anchors: &[Xyxy<T>], tile: usize) {
        let (lanes, mut padded) = (T::Native::<S>::LEN, None);
        for (step, chunk) in whole_tile(anchors, tile, &mut padded).chunks_exact(lanes).enumerate() {
            for (column, vector) in self.0.iter_mut().zip(coordinates(simd, chunk)) {
                vector.store_slice(&mut column[step * lanes..][..lanes]);
            }
        }
    }

    /// Plain loops over this are vectorised by the compiler.
    #[inline(always)]
    pub(super) fn map<U: Copy + Default>(&self, value: impl Fn(Xyxy<T>) -> U) -> [U; TILE] {
        let ([x1, y1, x2, y2], mut values) = (&self.0, [U::default(); TILE]);
        for i in 0..TILE {
            values[i] = value([x1[i], y1[i], x2[i], y2[i]]);
        }
        values
    }

    #[inline(always)]
    pub(super) fn overlaps(&self, truth: Xyxy<T>) -> [T; TILE] {
        self.map(|anchor| iou(truth, anchor))
    }

    /// Bit i is set if a crowd region covers anchor i.
    #[inline(always)]
    pub(super) fn crowded(&self, summary: &Summary<T>, crowds: &[Xyxy<T>], threshold: T) -> u64 {
        let mut bits = 0;
        for &crowd in crowds.iter().filter(|&&crowd| summary.touches(crowd)) {
            let covered = self.map(|anchor| covers(crowd, anchor, threshold));
            bits |= covered.iter().rev().fold(0, |bits, &covered| bits << 1 | u64::from(covered));
        }
        bits
    }
}

/// The last anchor stands in for any beyond it.
#[inline(always)]
fn whole_tile<'a, T: Real>(
    anchors: &'a [Xyxy<T>],
    tile: usize,
    padded: &'a mut Option<[Xyxy<T>; TILE]>,
) -> &'a [Xyxy<T>; TILE] {
    let rest = &anchors[tile * TILE..];
    rest.first_chunk().unwrap_or_else(|| padded.insert(std::array::from_fn(|i| rest[i.min(rest.len() - 1)])))
}

/// One vector's worth of anchors, as a vector for each coordinate.
#[inline(always)]
fn coordinates<S: Simd, T: Real>(simd: S, anchors: &[Xyxy<T>]) -> [T::Native<S>; 4] {
    let (values, lanes) = (anchors.as_flattened(), T::Native::<S>::LEN);
    let mut quarters = [T::Native::<S>::splat(simd, T::zero()); 4];
    for (at, quarter) in quarters.iter_mut().enumerate() {
        *quarter = T::Native::<S>::from_slice(simd, &values[at * lanes..][..lanes]);
    }
    let ((front_x, front_y), (back_x, back_y)) =
        (quarters[0].deinterleave(quarters[1]), quarters[2].deinterleave(quarters[3]));
    let ((x1, x2), (y1, y2)) = (front_x.deinterleave(back_x), front_y.deinterleave(back_y));
    [x1, y1, x2, y2]
}

/// The extremes of some anchors.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary<T> {
    extent: Xyxy<T>,
    width: T,
    height: T,
    least_area: T,
    greatest_area: T,
    /// Around the anchors' centres.
    pub(super) centers: Xyxy<T>,
}

impl<T: Real> Summary<T> {
    /// `None` if an anchor is bad input.
    #[inline(always)]
    fn new<S: Simd>(simd: S, anchors: &[Xyxy<T>; TILE]) -> Option<Self> {
        let (above, below) =
            (T::Native::<S>::splat(simd, T::infinity()), T::Native::<S>::splat(simd, T::neg_infinity()));
        let (mut least, mut greatest, mut in_order) = ([above; 5], [below; 7], below.simd_le(above));
        for chunk in anchors.chunks_exact(T::Native::<S>::LEN) {
            let [x1, y1, x2, y2] = coordinates(simd, chunk);
            let (width, height, twice_x, twice_y) = (x2 - x1, y2 - y1, x1 + x2, y1 + y2);
            in_order &= x1.simd_le(x2) & y1.simd_le(y2);
            for (extreme, value) in least.iter_mut().zip([x1, y1, width * height, twice_x, twice_y]) {
                *extreme = extreme.min(value);
            }
            for (extreme, value) in greatest.iter_mut().zip([x2, y2, width * height, twice_x, twice_y, width, height]) {
                *extreme = extreme.max(value);
            }
        }
        let summary = Self {
            extent: [least[0].reduce_min(), least[1].reduce_min(), greatest[0].reduce_max(), greatest[1].reduce_max()],
            width: greatest[5].reduce_max(),
            height: greatest[6].reduce_max(),
            least_area: least[2].reduce_min(),
            greatest_area: greatest[2].reduce_max(),
            centers: [least[3].reduce_min(), least[4].reduce_min(), greatest[3].reduce_max(), greatest[4].reduce_max()]
                .map(|twice| twice * T::of(0.5)),
        };
        (in_order.all_true() && is_valid(summary.extent)).then_some(summary)
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let enclose =
            |a: Xyxy<T>, b: Xyxy<T>| [smaller(a[0], b[0]), smaller(a[1], b[1]), larger(a[2], b[2]), larger(a[3], b[3])];
        Self {
            extent: enclose(self.extent, other.extent),
            width: larger(self.width, other.width),
            height: larger(self.height, other.height),
            least_area: smaller(self.least_area, other.least_area),
            greatest_area: larger(self.greatest_area, other.greatest_area),
            centers: enclose(self.centers, other.centers),
        }
    }

    #[inline(always)]
    pub(super) fn touches(&self, region: Xyxy<T>) -> bool {
        shared_area(region, self.extent) > T::zero()
    }

    /// No anchor here has a higher IoU with `truth`. These are the steps of `iou` on the extremes,
    /// and rounding is monotonic, so the bound holds to the last bit.
    #[inline(always)]
    pub(super) fn iou_bound(&self, truth: Xyxy<T>) -> T {
        let (width, height) = shared_size(truth, self.extent);
        if width <= T::zero() || height <= T::zero() {
            return T::zero();
        }
        let shared = smaller(smaller(width, self.width) * smaller(height, self.height), self.greatest_area);
        if shared > T::zero() {
            smaller(shared / (area(truth) + self.least_area - shared), T::one())
        } else {
            T::zero()
        }
    }
}

/// Up to `GROUP` consecutive tiles.
pub(super) struct Group<T> {
    pub(super) summary: Summary<T>,
    pub(super) tiles: Vec<Summary<T>>,
}

impl<T: Real> Group<T> {
    /// `None` if an anchor is bad input.
    #[inline(always)]
    pub(super) fn new<S: Simd>(simd: S, anchors: &[Xyxy<T>]) -> Option<Self> {
        let mut tiles = Vec::with_capacity(GROUP);
        for tile in 0..anchors.len().div_ceil(TILE) {
            tiles.push(Summary::new(simd, whole_tile(anchors, tile, &mut None))?);
        }
        Some(Self { summary: tiles.iter().copied().reduce(Summary::merge)?, tiles })
    }
}

/// A value that is never NaN.
#[derive(PartialEq)]
struct Score<T>(T);

impl<T: Real> Eq for Score<T> {}

impl<T: Real> PartialOrd for Score<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Real> Ord for Score<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).unwrap_or(Ordering::Equal)
    }
}

/// The tiles that hold the anchors `within`, with their scores: the highest first, and the earliest
/// on a tie. A group must score at least what its tiles do.
pub(super) fn best_first<T: Real>(
    groups: &[Group<T>],
    within: Range<usize>,
    score: impl Fn(&Summary<T>) -> T,
) -> impl Iterator<Item = (T, usize)> {
    let tiles = within.start / TILE..within.end.div_ceil(TILE);
    let mut heap: BinaryHeap<_> = (tiles.start / GROUP..tiles.end.div_ceil(GROUP))
        .map(|group| (Score(score(&groups[group].summary)), Reverse(group * GROUP), true))
        .collect();
    std::iter::from_fn(move || {
        loop {
            let (Score(best), Reverse(first), is_group) = heap.pop()?;
            if !is_group {
                return Some((best, first));
            }
            let inside = (first..).zip(&groups[first / GROUP].tiles).filter(|(tile, _)| tiles.contains(tile));
            heap.extend(inside.map(|(tile, summary)| (Score(score(summary)), Reverse(tile), false)));
        }
    })
}
