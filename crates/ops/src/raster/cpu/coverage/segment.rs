//! Exact tests between two segments. segment.cuh has the same for the GPU.
//!
//! The ends of segments lie on a [`Grid`], so the side of a line on which a point lies is known exactly. Ties are
//! broken by following a *probe*: a copy of the segment, moved right by an infinitesimal amount and down by far less.
//! It passes through no vertex and runs along no edge, so it goes in or out of the shape exactly where it crosses a
//! segment.

use num_traits::clamp;

pub(super) type Point = [f64; 2];

/// The finest grid on which the differences between a band's coordinates are exact.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub step: f64,
    steps_per_pixel: f64,
}

impl Grid {
    /// For coordinates that differ by less than `extent`.
    pub fn new(extent: usize) -> Self {
        let steps_per_pixel = ((1_u64 << f64::MANTISSA_DIGITS) / extent.next_power_of_two() as u64) as f64;
        Self { step: steps_per_pixel.recip(), steps_per_pixel }
    }

    #[inline]
    pub fn steps(&self, coordinate: f64) -> i64 {
        (coordinate * self.steps_per_pixel) as i64
    }

    #[inline]
    pub fn snap(&self, coordinate: f64) -> f64 {
        self.steps(coordinate) as f64 * self.step
    }
}

/// The part of an edge that lies in a window.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    /// The top [`precedes`] the bottom, unless the segment is a point.
    pub top: Point,
    pub bottom: Point,
    /// Where the top and the bottom are on the edge, from 0 at its start to 1 at its end.
    pub on_edge: [f64; 2],
    /// The index of the edge among those of the band.
    pub edge: u32,
}

/// A place at which the inside moves from one side of a segment to the other.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// From 0 at the segment's top to 1 at its bottom.
    pub along: f64,
    pub point: Point,
}

/// Orders points downwards, and from right to left at the same height. Then a segment's probe is on its positive side.
#[inline]
pub(super) fn precedes(one: Point, other: Point) -> bool {
    (one[1] < other[1]) | ((one[1] == other[1]) & (one[0] > other[0]))
}

/// `a·b − c·d` with the exact sign, and an error of a few units in the last place (Kahan's method).
#[inline]
fn difference_of_products(a: f64, b: f64, c: f64, d: f64) -> f64 {
    let (first, second) = (a * b, c * d);
    // A fused multiply-add may be a function call, and is needed only if the products cancel.
    if 4.0 * (first - second).abs() >= first.abs() {
        return first - second;
    }
    a.mul_add(b, -second) - c.mul_add(d, -second)
}

impl Segment {
    #[inline]
    pub fn is_horizontal(&self) -> bool {
        self.top[1] == self.bottom[1]
    }

    /// The least and the greatest coordinate on an axis.
    #[inline]
    pub fn range(&self, axis: usize) -> [f64; 2] {
        let (one, other) = (self.top[axis], self.bottom[axis]);
        [if one < other { one } else { other }, if one < other { other } else { one }]
    }

    /// Positive to the right of the segment's line, or below it if it is horizontal.
    #[inline]
    fn side(&self, [x, y]: Point) -> f64 {
        let Self { top, bottom, .. } = self;
        difference_of_products(x - top[0], bottom[1] - top[1], y - top[1], bottom[0] - top[0])
    }

    /// Adds the cuts that `other` makes in this segment to `cuts`. Returns whether `other` changes the side on which
    /// the inside is at the top, as it does by passing to the left of it. Neither segment may be a point.
    #[inline(always)]
    pub fn meet(&self, other: &Self, grid: &Grid, cuts: &mut Vec<Cut>) -> bool {
        let passes_top = (other.top[1] <= self.top[1]) & (self.top[1] < other.bottom[1]);
        let ([left, right], [other_left, other_right]) = (self.range(0), other.range(0));
        let shares_heights = self.is_horizontal() | ((other.bottom[1] > self.top[1]) & (other.top[1] < self.bottom[1]));
        if shares_heights & (other_right >= left) & (other_left <= right) {
            return self.meet_closely(other, passes_top, grid, cuts);
        }
        passes_top & (other_right < left)
    }

    /// [`meet`](Self::meet) for segments whose bounds overlap. `passes_top` says whether `other` has a point just below
    /// the height of this one's top.
    #[inline(never)]
    fn meet_closely(&self, other: &Self, passes_top: bool, grid: &Grid, cuts: &mut Vec<Cut>) -> bool {
        let (start, end) = (other.side(self.top), other.side(self.bottom));
        let flips = passes_top && start >= 0.0;
        if start == 0.0 && end == 0.0 {
            // Of two edges that run along each other, the later one counts as lying on the positive side.
            return flips ^ (other.edge > self.edge && self.overlap(other, cuts));
        }
        if (start >= 0.0) == (end >= 0.0) || end == 0.0 {
            return flips;
        }
        let (other_start, other_end) = (self.side(other.top), self.side(other.bottom));
        if (other_start > 0.0) == (other_end > 0.0) {
            return flips;
        }
        if start == 0.0 {
            return !flips;
        }
        // Both segments must be cut at the very same point, or pixels far from them would not be exactly 0 or 1.
        let along = start / (start - end);
        let point = if other_start == 0.0 {
            other.top
        } else if other_end == 0.0 {
            other.bottom
        } else if precedes(self.top, other.top) {
            self.crossing(along, other, grid)
        } else {
            other.crossing(other_start / (other_start - other_end), self, grid)
        };
        cuts.push(Cut { along, point });
        flips
    }

    /// Cuts this segment at the ends of one on the same line, and returns whether that one covers its top.
    fn overlap(&self, other: &Self, cuts: &mut Vec<Cut>) -> bool {
        let distance = |[x, y]: Point| (x - self.top[0]).abs() + (y - self.top[1]);
        for point in [other.top, other.bottom] {
            if precedes(self.top, point) && precedes(point, self.bottom) {
                cuts.push(Cut { along: distance(point) / distance(self.bottom), point });
            }
        }
        precedes(self.top, other.top) != precedes(self.top, other.bottom)
    }

    /// The point so far along this segment, kept within the bounds of the one that crosses there.
    fn crossing(&self, along: f64, other: &Self, grid: &Grid) -> Point {
        [0, 1].map(|axis| {
            let [low, high] = other.range(axis);
            clamp(grid.snap(self.top[axis] + along * (self.bottom[axis] - self.top[axis])), low, high)
        })
    }
}
