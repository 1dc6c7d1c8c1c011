//! A two-level index over consecutive anchors, whose summaries let whole tiles be skipped.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Real;
use crate::matcher::geometry::{Xyxy, area, center, covers, iou, is_valid, larger, shared_area, shared_size, smaller};

/// Anchors in a tile.
pub(super) const TILE: usize = 64;
/// Tiles in a group.
pub(super) const GROUP: usize = 32;

/// A tile's anchors, one array a coordinate. The last anchor stands in for any beyond it.
pub(super) struct Tile<T>([[T; TILE]; 4]);

impl<T: Real> Tile<T> {
    #[inline(always)]
    pub(super) fn load<S: Simd>(simd: S, anchors: &[Xyxy<T>], tile: usize) -> Self {
        let (rest, padded) = (&anchors[tile * TILE..], &mut None);
        let whole = match rest.first_chunk::<TILE>() {
            Some(whole) => whole,
            None => padded.insert(std::array::from_fn(|i| rest[i.min(rest.len() - 1)])),
        };
        let (lanes, mut columns) = (T::Native::<S>::LEN, [[T::zero(); TILE]; 4]);
        for (step, values) in whole.as_flattened().chunks_exact(4 * lanes).enumerate() {
            let (front, back) = values.split_at(2 * lanes);
            let (front_x, front_y) = deinterleaved(simd, front);
            let (back_x, back_y) = deinterleaved(simd, back);
            let ((x1, x2), (y1, y2)) = (front_x.deinterleave(back_x), front_y.deinterleave(back_y));
            for (column, vector) in columns.iter_mut().zip([x1, y1, x2, y2]) {
                vector.store_slice(&mut column[step * lanes..][..lanes]);
            }
        }
        Self(columns)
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

#[inline(always)]
fn deinterleaved<S: Simd, T: Real>(simd: S, values: &[T]) -> (T::Native<S>, T::Native<S>) {
    let (front, back) = values.split_at(T::Native::<S>::LEN);
    T::Native::<S>::from_slice(simd, front).deinterleave(T::Native::<S>::from_slice(simd, back))
}

/// The least and the greatest of a tile's values.
#[inline(always)]
pub(super) fn range<S: Simd, T: Real>(simd: S, values: &[T; TILE]) -> (T, T) {
    let first = T::Native::<S>::from_slice(simd, &values[..T::Native::<S>::LEN]);
    let (mut least, mut greatest) = (first, first);
    for chunk in values.chunks_exact(T::Native::<S>::LEN).skip(1) {
        let vector = T::Native::<S>::from_slice(simd, chunk);
        (least, greatest) = (least.min(vector), greatest.max(vector));
    }
    (least.reduce_min(), greatest.reduce_max())
}

/// The extremes of some anchors.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary<T> {
    extent: Xyxy<T>,
    width: T,
    height: T,
    least_area: T,
    greatest_area: T,
    /// Around the anchors' centres, if the index was built with them.
    pub(super) centers: Xyxy<T>,
}

impl<T: Real> Summary<T> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, tile: &Tile<T>, with_centers: bool) -> Self {
        let [x1, y1, x2, y2] = &tile.0;
        let (least_area, greatest_area) = range(simd, &tile.map(area));
        let mut centers = [T::zero(); 4];
        if with_centers {
            (centers[0], centers[2]) = range(simd, &tile.map(|anchor| center(anchor)[0]));
            (centers[1], centers[3]) = range(simd, &tile.map(|anchor| center(anchor)[1]));
        }
        Self {
            extent: [range(simd, x1).0, range(simd, y1).0, range(simd, x2).1, range(simd, y2).1],
            width: range(simd, &tile.map(|anchor| anchor[2] - anchor[0])).1,
            height: range(simd, &tile.map(|anchor| anchor[3] - anchor[1])).1,
            least_area,
            greatest_area,
            centers,
        }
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
    pub(super) fn new<S: Simd>(simd: S, anchors: &[Xyxy<T>], with_centers: bool) -> Option<Self> {
        let mut tiles = Vec::with_capacity(GROUP);
        for tile in 0..anchors.len().div_ceil(TILE) {
            let tile = Tile::load(simd, anchors, tile);
            if tile.map(|anchor| u32::from(!is_valid(anchor))).iter().sum::<u32>() > 0 {
                return None;
            }
            tiles.push(Summary::new(simd, &tile, with_centers));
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
