//! The geometry of rotated boxes, in float64 whatever the input's type. `rotated.cuh` takes the same steps in the same
//! order, and so gets the same bits.
//!
//! One box is placed in the other's frame, where that one is an axis-aligned rectangle about the origin. Clamping the
//! first box's outline to the rectangle gives an outline whose area is the shared area. That area is a sum of one term
//! for each edge, and each term is continuous in the inputs, so edges that nearly coincide need no tolerance.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::upright::{larger, smaller};

/// Up to here, a whole number of quarter turns is taken off an angle exactly.
pub(crate) const MAX_ANGLE: f64 = 1e8;

/// A box that is turned about z. One in the plane has a height of 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cuboid {
    pub center: [f64; 3],
    pub half_size: [f64; 3],
    pub angle: f64,
}

/// A box's centre and direction in another box's frame.
pub(crate) struct Pose {
    pub center: [f64; 2],
    pub sin: f64,
    pub cos: f64,
}

/// The sine and cosine by their series. The libraries of a CPU and a GPU would differ in the last bit.
#[inline(always)]
pub(crate) fn sin_cos(angle: f64) -> (f64, f64) {
    const QUARTER_TURN: [f64; 2] = [FRAC_PI_2 as f32 as f64, -4.371_139_000_186_242_6e-8];
    // Adding this rounds a number to an integer, which the sum's lowest bits then hold.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    let shifted = angle * FRAC_2_PI + ROUNDER;
    let (quarters, quadrant) = (shifted - ROUNDER, shifted.to_bits());
    let rest = (angle - quarters * QUARTER_TURN[0]) - quarters * QUARTER_TURN[1];
    let (square, mut sin, mut cos) = (rest * rest, 1.0, 1.0);
    for power in [16.0, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        sin = 1.0 - square * (1.0 / (power * (power + 1.0))) * sin;
        cos = 1.0 - square * (1.0 / (power * (power - 1.0))) * cos;
    }
    let (sin, cos) = if quadrant & 1 == 0 { (sin * rest, cos) } else { (cos, -(sin * rest)) };
    if quadrant & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

#[inline(always)]
fn clamp(value: f64, low: f64, high: f64) -> f64 {
    smaller(larger(value, low), high)
}

/// The integral of x dy along an edge that is clamped to the rectangle ±`half`. `run` is the edge's dx/dy, and `rise`
/// its dy/dx. The clamped edge runs along one side, then across the rectangle, then along the opposite side.
#[inline(always)]
fn edge_integral([x0, y0]: [f64; 2], [x1, y1]: [f64; 2], run: f64, rise: f64, half: [f64; 3]) -> f64 {
    let (first_y, last_y) = (clamp(y0, -half[1], half[1]), clamp(y1, -half[1], half[1]));
    let first_x = clamp(x0 + (first_y - y0) * run, -half[0], half[0]);
    let last_x = clamp(x1 + (last_y - y1) * run, -half[0], half[0]);
    let (low, high) = (smaller(first_y, last_y), larger(first_y, last_y));
    let middle = (clamp(y0 + (first_x - x0) * rise, low, high) + clamp(y1 + (last_x - x1) * rise, low, high)) * 0.5;
    first_x * (middle - first_y) + last_x * (last_y - middle)
}

/// Where the divisor vanishes, the edge is parallel to an axis and any finite slope gives the same integral.
#[inline(always)]
fn slope(dividend: f64, divisor: f64) -> f64 {
    if divisor.abs() > 1e-100 { dividend / divisor } else { 0.0 }
}

impl Cuboid {
    #[inline(always)]
    pub fn footprint(&self) -> f64 {
        4.0 * self.half_size[0] * self.half_size[1]
    }

    #[inline(always)]
    pub fn volume(&self) -> f64 {
        self.footprint() * (2.0 * self.half_size[2])
    }

    /// A point's x and y in this box's frame.
    #[inline(always)]
    fn locate(&self, point: [f64; 3]) -> [f64; 2] {
        let ((sin, cos), x, y) = (sin_cos(self.angle), point[0] - self.center[0], point[1] - self.center[1]);
        [cos * x + sin * y, cos * y - sin * x]
    }

    #[inline(always)]
    pub fn pose_of(&self, other: &Self) -> Pose {
        let (sin, cos) = sin_cos(other.angle - self.angle);
        Pose { center: self.locate(other.center), sin, cos }
    }

    /// The faces count as inside, but a box of no volume holds nothing.
    pub fn contains(&self, point: [f64; 3]) -> bool {
        let ([x, y], z, half) = (self.locate(point), point[2] - self.center[2], self.half_size);
        x.abs() <= half[0] && y.abs() <= half[1] && z.abs() <= half[2] && self.volume() > 0.0
    }

    /// The area that the two footprints share.
    #[inline(always)]
    pub fn shared_footprint(&self, other: &Self) -> f64 {
        let (Pose { center: [x, y], sin, cos }, own, half) = (self.pose_of(other), self.half_size, other.half_size);
        // Boxes that some side separates get exactly 0, where the integrals would leave their rounding.
        let (across, along) = (sin.abs(), cos.abs());
        let are_apart = (x.abs() >= own[0] + (along * half[0] + across * half[1]))
            | (y.abs() >= own[1] + (across * half[0] + along * half[1]))
            | ((cos * x + sin * y).abs() >= half[0] + (along * own[0] + across * own[1]))
            | ((cos * y - sin * x).abs() >= half[1] + (across * own[0] + along * own[1]));
        if are_apart {
            return 0.0;
        }
        let corner = |u: f64, v: f64| [x + (cos * u - sin * v), y + (sin * u + cos * v)];
        let (p0, p1) = (corner(-half[0], -half[1]), corner(half[0], -half[1]));
        let (p2, p3) = (corner(half[0], half[1]), corner(-half[0], half[1]));
        let (tangent, cotangent) = (slope(sin, cos), slope(cos, sin));
        let area = (edge_integral(p0, p1, cotangent, tangent, own) + edge_integral(p2, p3, cotangent, tangent, own))
            + (edge_integral(p1, p2, -tangent, -cotangent, own) + edge_integral(p3, p0, -tangent, -cotangent, own));
        clamp(area, 0.0, smaller(self.footprint(), other.footprint()))
    }

    #[inline(always)]
    pub fn shared_height(&self, other: &Self) -> f64 {
        let (own, half) = (self.half_size[2], other.half_size[2]);
        clamp(own + half - (other.center[2] - self.center[2]).abs(), 0.0, 2.0 * smaller(own, half))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_match_the_library() {
        for step in -2000..2000 {
            for angle in [f64::from(step) * 0.00731, f64::from(step) * FRAC_PI_2 / 2.0, f64::from(step) * 99_999.1] {
                let ((sin, cos), expected) = (sin_cos(angle), angle.sin_cos());
                assert!((sin - expected.0).abs().max((cos - expected.1).abs()) < 2e-15, "{angle}");
            }
        }
        assert_eq!(sin_cos(0.0), (0.0, 1.0));
    }
}
