//! Boxes of any format with axis-aligned hulls, which rule out most pairs cheaply.

use std::ops::Range;

use super::rotated::sin_cos;
use super::upright::{Xyxy, area, larger, shared_area, smaller};
use super::{Format, Mode};
use crate::base::cpu;
use crate::{Real, Result};

/// A bound from hulls is short of an IoU by less than this factor, which outweighs all rounding.
pub(crate) const BOUND_SLACK: f64 = 1.0001;
/// A rotated box counts as at least this wide in a bound, so that no area underflows float32.
const MIN_SIZE: f64 = 1e-15;

/// A box with what bounds its overlaps.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a, T> {
    /// An xyxy box itself, and else a little more than the rectangle around its footprint.
    pub hull: Xyxy<T>,
    /// The area of its footprint.
    pub area: T,
    pub row: &'a [T],
}

impl<'a, T: Real> Region<'a, T> {
    #[inline(always)]
    pub fn new(format: Format, row: &'a [T]) -> Self {
        if format == Format::Xyxy {
            let hull = [row[0], row[1], row[2], row[3]];
            return Self { hull, area: area(hull), row };
        }
        let cuboid = format.cuboid(row);
        let ((sin, cos), [x, y, _], [u, v, _]) = (sin_cos(cuboid.angle), cuboid.center, cuboid.half_size);
        let margin = 1e-6 * (u + v) + 2.0 * T::epsilon().as_f64() * (x.abs() + y.abs()) + MIN_SIZE;
        let (across, up) = (cos.abs() * u + sin.abs() * v + margin, sin.abs() * u + cos.abs() * v + margin);
        let hull = [T::of(x - across), T::of(y - up), T::of(x + across), T::of(y + up)];
        Self { hull, area: T::of(larger(cuboid.footprint(), MIN_SIZE * MIN_SIZE)), row }
    }

    /// False only if the IoU with a box of this hull and area is 0, or below `bar`. An IoU of cuboids is at most that
    /// of their footprints.
    #[inline(always)]
    pub fn may_reach(&self, hull: Xyxy<T>, area: T, bar: T) -> bool {
        let shared = smaller(shared_area(self.hull, hull), smaller(self.area, area));
        let lowered = bar * T::of(1.0 / BOUND_SLACK) - T::of(1e-30);
        (shared > T::zero()) & (shared >= lowered * (self.area + area - shared))
    }
}

/// The hulls and areas of rotated boxes. Axis-aligned boxes need none.
#[derive(Default)]
pub(crate) struct Outlines<T> {
    hulls: Vec<Xyxy<T>>,
    areas: Vec<T>,
}

impl<T: Real> Outlines<T> {
    pub fn new(format: Format, rows: &[T]) -> Result<Self> {
        const PIECE: usize = 4096;
        let count = if format == Format::Xyxy { 0 } else { rows.len() / format.columns() };
        let (mut hulls, mut areas) = (cpu::zeros(&[count])?, cpu::zeros(&[count])?);
        let pieces = hulls.chunks_mut(PIECE).zip(areas.chunks_mut(PIECE)).zip(rows.chunks(PIECE * format.columns()));
        cpu::for_each(pieces, 15 * count, |((hulls, areas), rows)| {
            for ((hull, area), row) in hulls.iter_mut().zip(areas).zip(rows.chunks_exact(format.columns())) {
                Region { hull: *hull, area: *area, .. } = Region::new(format, row);
            }
            Ok(())
        })?;
        Ok(Self { hulls, areas })
    }

    /// `format` and `rows` are those that it was made from.
    pub fn regions<'a>(&'a self, format: Format, rows: &'a [T]) -> Regions<'a, T> {
        let hulls = if format == Format::Xyxy { rows.as_chunks().0 } else { &self.hulls[..] };
        Regions { format, rows, hulls, areas: &self.areas }
    }
}

/// Consecutive boxes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Regions<'a, T> {
    pub format: Format,
    pub rows: &'a [T],
    pub hulls: &'a [Xyxy<T>],
    /// Empty for axis-aligned boxes.
    pub areas: &'a [T],
}

impl<'a, T: Real> Regions<'a, T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.hulls.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.hulls.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Region<'a, T> {
        let (hull, columns) = (self.hulls[at], self.format.columns());
        let area = self.areas.get(at).copied().unwrap_or_else(|| area(hull));
        Region { hull, area, row: &self.rows[at * columns..][..columns] }
    }

    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Region<'a, T>> + Clone {
        (0..self.len()).map(move |at| self.get(at))
    }

    /// The boxes of `range` that exist.
    #[inline(always)]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (range, columns) = (range.start..range.end.min(self.len()), self.format.columns());
        let (rows, hulls) = (&self.rows[range.start * columns..range.end * columns], &self.hulls[range.clone()]);
        Self { format: self.format, rows, hulls, areas: self.areas.get(range).unwrap_or_default() }
    }

    /// The IoU of `first` with the box `at`, or 0 if it is certain to be below `bar`.
    #[inline(always)]
    pub fn iou_above(&self, first: Region<T>, at: usize, bar: T) -> T {
        let second = self.get(at);
        if first.may_reach(second.hull, second.area, bar) {
            self.format.measure(Mode::Iou, first.row, second.row)
        } else {
            T::zero()
        }
    }
}
