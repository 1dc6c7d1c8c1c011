//! The derivatives of one pair's overlap. `gradient.cu` has the same steps.
//!
//! When a box moves, the shared area changes only along those parts of its sides that lie inside the other box. Each
//! such part adds its length times the outward speed of its middle.

use crate::base::boxes::rotated::{Cuboid, Pose, sin_cos};
use crate::boxes::{Format, Mode};

/// Derivatives by a cuboid's centre, its sizes and its angle.
pub(super) type Slopes = [f64; 7];

/// How much of a side at this offset counts as inside ±`half`. On the boundary, the two boxes get half each. Sides
/// that were given as equal can be apart by the `rounding` of their centres and sizes.
fn share_inside(offset: f64, half: f64, rounding: f64) -> f64 {
    if (offset.abs() - half).abs() <= rounding { 0.5 } else { f64::from(offset.abs() < half) }
}

/// The length and the middle of the part of `middle` + t `direction`, for t in ±`reach`, that lies in ±`half`.
fn clip(middle: [f64; 2], direction: [f64; 2], reach: f64, half: [f64; 3], rounding: f64) -> (f64, f64) {
    let (mut from, mut to, mut share) = (-reach, reach, 1.0);
    for axis in 0..2 {
        if direction[axis].abs() > 1e-100 {
            let (crossing, spread) = (-middle[axis] / direction[axis], half[axis] / direction[axis].abs());
            (from, to) = (from.max(crossing - spread), to.min(crossing + spread));
        } else {
            share = share_inside(middle[axis], half[axis], rounding);
        }
    }
    if from < to { (share * (to - from), (from + to) * 0.5) } else { (0.0, 0.0) }
}

/// The derivatives of the shared volume by `own`, given the shared `area` and `height`.
fn shared_slopes(own: &Cuboid, other: &Cuboid, area: f64, height: f64) -> Slopes {
    let (Pose { center, sin, cos }, half) = (other.pose_of(own), own.half_size);
    let (axes, mut slopes) = ([[cos, sin], [-sin, cos]], [0.0; 7]);
    let rounding =
        (0..3).fold(0.0, |sum, axis| sum + (own.center[axis].abs() + half[axis] + other.half_size[axis])) * 4e-16;
    for side in [-1.0, 1.0] {
        for axis in 0..2 {
            let middle = [0, 1].map(|at| center[at] + side * half[axis] * axes[axis][at]);
            let (length, offset) = clip(middle, axes[1 - axis], half[1 - axis], other.half_size, rounding);
            let face = length * height;
            slopes[axis] += side * face;
            slopes[3 + axis] += 0.5 * face;
            slopes[6] += side * face * if axis == 0 { -offset } else { offset };
        }
        let face = area * share_inside(own.center[2] - other.center[2] + side * half[2], other.half_size[2], rounding);
        slopes[2] += side * face;
        slopes[5] += 0.5 * face;
    }
    let (sin, cos) = sin_cos(own.angle);
    (slopes[0], slopes[1]) = (cos * slopes[0] - sin * slopes[1], sin * slopes[0] + cos * slopes[1]);
    slopes
}

/// The derivatives of a pair's measure by its first box or by its second.
pub(super) fn pair_slopes(mode: Mode, first: &Cuboid, second: &Cuboid, by_first: bool) -> Slopes {
    let (area, height) = (first.shared_footprint(second), first.shared_height(second));
    let (shared, total) = (area * height, first.volume() + second.volume());
    if shared == 0.0 {
        return [0.0; 7];
    }
    let (by_shared, by_volume) = match mode {
        Mode::Iou => (total / (total - shared) / (total - shared), -shared / (total - shared) / (total - shared)),
        Mode::Iof => (1.0 / first.volume(), if by_first { -shared / first.volume() / first.volume() } else { 0.0 }),
        Mode::Intersection => (1.0, 0.0),
    };
    let (own, other) = if by_first { (first, second) } else { (second, first) };
    let mut slopes = shared_slopes(own, other, area, height).map(|slope| slope * by_shared);
    for axis in 0..3 {
        slopes[3 + axis] += by_volume * 4.0 * own.half_size[(axis + 1) % 3] * own.half_size[(axis + 2) % 3];
    }
    slopes
}

/// The same derivatives by the numbers of a row. A format uses as many of them as it has columns.
pub(super) fn by_columns(format: Format, [x, y, z, dx, dy, dz, angle]: Slopes) -> [f64; 7] {
    match format {
        Format::Xyxy => [0.5 * x - dx, 0.5 * y - dy, 0.5 * x + dx, 0.5 * y + dy, 0.0, 0.0, 0.0],
        Format::Rotated => [x, y, dx, dy, angle, 0.0, 0.0],
        Format::Cuboid => [x, y, z, dx, dy, dz, angle],
        Format::Bev => [x, y, 0.0, dx, dy, 0.0, angle],
    }
}
