//! The forms in which a box is written, and the measures of two boxes' overlap.

use polykern_gpu::Program;

use super::rotated::{Cuboid, MAX_ANGLE};
use super::upright::{self, MAX_COORDINATE, Xyxy};
use crate::base::cpu::Progress;
use crate::{Error, Real, Result};

/// What the numbers of a box mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// x1, y1, x2, y2.
    #[default]
    Xyxy = 0,
    /// cx, cy, w, h, angle. The angle is in radians, and turns the w side from +x towards +y.
    Rotated = 1,
    /// x, y, z of the centre, dx, dy, dz, and the yaw about z. This is Python's `"3d"`.
    Cuboid = 2,
    /// The seven numbers of `Cuboid`, compared on the ground plane only.
    Bev = 3,
}

/// How the overlap of two boxes is measured. For cuboids, read volume for area.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The shared area over the area of the union.
    #[default]
    Iou = 0,
    /// The shared area over the area of the first box.
    Iof = 1,
    /// The shared area.
    Intersection = 2,
}

impl Mode {
    /// The measure, from the shared area and the boxes' own.
    #[inline(always)]
    pub(crate) fn of<T: Real>(self, shared: T, first: T, second: T) -> T {
        let whole = match self {
            Self::Iou => first + second - shared,
            Self::Iof => first,
            Self::Intersection => T::one(),
        };
        if shared > T::zero() { shared / whole } else { T::zero() }
    }

    /// The measure of two axis-aligned boxes, with the bits of torchvision.
    #[inline(always)]
    pub(crate) fn of_upright<T: Real>(self, a: Xyxy<T>, b: Xyxy<T>) -> T {
        self.of(upright::shared_area(a, b), upright::area(a), upright::area(b))
    }
}

impl Format {
    /// How many numbers a box has.
    pub const fn columns(self) -> usize {
        match self {
            Self::Xyxy => 4,
            Self::Rotated => 5,
            Self::Cuboid | Self::Bev => 7,
        }
    }

    /// The end of a message about a wrong number of columns.
    pub(crate) const fn columns_by_format() -> &'static str {
        "format xyxy has 4 columns, rotated has 5, and 3d and bev have 7"
    }

    #[inline(always)]
    pub(crate) fn cuboid<T: Real>(self, row: &[T]) -> Cuboid {
        let (at, half) = (|column: usize| row[column].as_f64(), |column: usize| row[column].as_f64() * 0.5);
        let (center, half_size, angle) = match self {
            Self::Xyxy => {
                ([half(0) + half(2), half(1) + half(3), 0.0], [half(2) - half(0), half(3) - half(1), 0.5], 0.0)
            }
            Self::Rotated => ([at(0), at(1), 0.0], [half(2), half(3), 0.5], at(4)),
            Self::Cuboid => ([at(0), at(1), at(2)], [half(3), half(4), half(5)], at(6)),
            Self::Bev => ([at(0), at(1), 0.0], [half(3), half(4), 0.5], at(6)),
        };
        Cuboid { center, half_size, angle }
    }

    /// The overlap of two boxes of this format.
    #[inline(always)]
    pub(crate) fn measure<T: Real>(self, mode: Mode, a: &[T], b: &[T]) -> T {
        match self {
            Self::Xyxy => mode.of_upright([a[0], a[1], a[2], a[3]], [b[0], b[1], b[2], b[3]]),
            _ => self.measure_rotated(mode, a, b),
        }
    }

    #[inline(never)]
    fn measure_rotated<T: Real>(self, mode: Mode, a: &[T], b: &[T]) -> T {
        let (a, b) = (self.cuboid(a), self.cuboid(b));
        T::of(mode.of(a.shared_footprint(&b) * a.shared_height(&b), a.volume(), b.volume()))
    }

    /// What is wrong with a box, as a remedy.
    #[inline(always)]
    fn problem<T: Real>(self, row: &[T]) -> Option<&'static str> {
        let last = row.len() - 1;
        if !row.iter().all(|value| value.abs() <= T::of(MAX_COORDINATE)) {
            Some("give finite numbers within 1e18 of zero")
        } else if self == Self::Xyxy {
            (row[0] > row[2] || row[1] > row[3])
                .then_some("give x1, y1, x2, y2 with x1 <= x2 and y1 <= y2. Are the boxes xywh?")
        } else if row[last / 2..last].iter().any(|&size| size < T::zero()) {
            Some("a size is negative; give sizes of 0 or more")
        } else {
            (row[last].abs() > T::of(MAX_ANGLE)).then_some("give an angle in radians, within 1e8 of zero")
        }
    }

    /// Names the first of an item's boxes that is bad input.
    pub(crate) fn check<T: Real>(self, name: &str, item: usize, boxes: &[T]) -> Result<()> {
        let mut progress = Progress::default();
        for (row, values) in boxes.chunks_exact(self.columns()).enumerate() {
            progress.advance(5)?;
            if let Some(remedy) = self.problem(values) {
                return Err(Error::Value(format!("{name} holds {values:?} in item {item}, row {row}; {remedy}")));
            }
        }
        Ok(())
    }

    /// A `Region` of `boxes.cuh` takes at most the memory of so many numbers.
    pub(crate) fn region_values(self) -> usize {
        if self == Self::Xyxy { 4 } else { 8 }
    }

    /// Defines the macros that `boxes.cuh` needs.
    pub(crate) fn specialise<T: Real>(self, program: Program) -> Program {
        program.with_type::<T>("Real").with("FORMAT", self as usize)
    }
}
