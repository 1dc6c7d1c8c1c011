//! A two-level index over consecutive anchors, whose summaries let whole tiles be skipped.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Real;
use crate::base::boxes::upright::{Xyxy, is_valid, larger, shared_area, shared_size, smaller};
use crate::base::boxes::{BOUND_SLACK, Format, Mode, Region, Regions};

/// Anchors in a tile.
pub(super) const TILE: usize = 64;
/// Tiles in a group.
pub(super) const GROUP: usize = 32;

/// A tile's anchors, with their hulls as one array a coordinate.
pub(super) struct Tile<'a, T>([[T; TILE]; 4], Regions<'a, T>);

impl<'a, T: Real> Tile<'a, T> {
    pub(super) fn new() -> Self {
        Self([[T::zero(); TILE]; 4], Regions::default())
    }

    #[inline(always)]
    pub(super) fn load<S: Simd>(&mut self, simd: S, anchors: Regions<'a, T>, tile: usize) {
        let (lanes, mut padded) = (T::Native::<S>::LEN, None);
        self.1 = anchors.slice(tile * TILE..(tile + 1) * TILE);
        for (step, chunk) in whole_tile(anchors.hulls, tile, &mut padded).chunks_exact(lanes).enumerate() {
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

    /// The IoUs with `truth`. One that is below `least` may come as 0.
    #[inline(always)]
    pub(super) fn overlaps(&self, truth: Region<T>, least: T) -> [T; TILE] {
        if self.1.format == Format::Xyxy {
            return self.map(|anchor| Mode::Iou.of_upright(truth.hull, anchor));
        }
        self.map_meeting(truth, &|at| self.1.iou_above(truth, at, least))
    }

    /// `measure` of each rotated anchor whose hull meets that of `region`, and 0 for the others.
    #[inline(never)]
    fn map_meeting(&self, region: Region<T>, measure: &dyn Fn(usize) -> T) -> [T; TILE] {
        let shared = self.map(|hull| shared_area(region.hull, hull));
        std::array::from_fn(|i| if shared[i] > T::zero() { measure(i.min(self.1.len() - 1)) } else { T::zero() })
    }

    /// Bit i is set if more than the share `threshold` of anchor i lies in a crowd region.
    #[inline(always)]
    pub(super) fn crowded(&self, summary: &Summary<T>, crowds: Regions<T>, threshold: T) -> u64 {
        let mut bits = 0;
        for crowd in crowds.iter().filter(|crowd| summary.touches(crowd.hull)) {
            let shares = match self.1.format {
                Format::Xyxy => self.map(|anchor| Mode::Iof.of_upright(anchor, crowd.hull)),
                format => self.map_meeting(crowd, &|at| format.measure(Mode::Iof, self.1.get(at).row, crowd.row)),
            };
            let covered = shares.map(|share| share > threshold);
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
    /// The factor by which an IoU may exceed its bound.
    slack: T,
    /// Around the anchors' centres.
    pub(super) centers: Xyxy<T>,
}

impl<T: Real> Summary<T> {
    /// `None` if an anchor is bad input.
    #[inline(always)]
    fn new<S: Simd>(simd: S, anchors: Regions<T>) -> Option<Self> {
        let (of_hulls, is_good) = Self::of_hulls(simd, whole_tile(anchors.hulls, 0, &mut None));
        if anchors.format == Format::Xyxy {
            return is_good.then_some(of_hulls);
        }
        let [least_area, greatest_area] =
            [smaller, larger].map(|pick: fn(T, T) -> T| anchors.areas.iter().copied().fold(anchors.areas[0], pick));
        let summary = Self { least_area, greatest_area, slack: T::of(BOUND_SLACK), ..of_hulls };
        anchors.format.check("anchors", 0, anchors.rows).is_ok().then_some(summary)
    }

    /// The summary of xyxy boxes, and whether all are valid.
    #[inline(always)]
    fn of_hulls<S: Simd>(simd: S, anchors: &[Xyxy<T>; TILE]) -> (Self, bool) {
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
            slack: T::one(),
            centers: [least[3].reduce_min(), least[4].reduce_min(), greatest[3].reduce_max(), greatest[4].reduce_max()]
                .map(|twice| twice * T::of(0.5)),
        };
        (summary, in_order.all_true() && is_valid(summary.extent))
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
            slack: self.slack,
            centers: enclose(self.centers, other.centers),
        }
    }

    #[inline(always)]
    pub(super) fn touches(&self, region: Xyxy<T>) -> bool {
        shared_area(region, self.extent) > T::zero()
    }

    /// No anchor here has a higher IoU with `truth`. For xyxy boxes these are the steps of an IoU on the extremes, and
    /// rounding is monotonic, so the bound holds to the last bit.
    #[inline(always)]
    pub(super) fn iou_bound(&self, truth: Region<T>) -> T {
        let (width, height) = shared_size(truth.hull, self.extent);
        if width <= T::zero() || height <= T::zero() {
            return T::zero();
        }
        let of_hulls = smaller(width, self.width) * smaller(height, self.height);
        let shared = smaller(of_hulls, smaller(self.greatest_area, truth.area));
        smaller(Mode::Iou.of(shared, truth.area, self.least_area) * self.slack, T::one())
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
    pub(super) fn new<S: Simd>(simd: S, anchors: Regions<T>) -> Option<Self> {
        let mut tiles = Vec::with_capacity(GROUP);
        for tile in 0..anchors.len().div_ceil(TILE) {
            tiles.push(Summary::new(simd, anchors.slice(tile * TILE..(tile + 1) * TILE))?);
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
