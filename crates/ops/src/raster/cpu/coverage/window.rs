//! Clips edges to a rectangle, and halves one that holds too many. window.cuh has the same for the GPU.

use num_traits::clamp;

use super::segment::{Grid, Point, Segment, precedes};
use crate::raster::shape::Edge;

/// A window reaches this far beyond its pixels, before and after them, so that it holds the edges on their borders.
/// The two differ so that halving it does not give borders at round numbers, where many edges lie.
const MARGINS: [f64; 2] = [23.0 / 64.0, 9.0 / 64.0];
/// A side shorter than this many steps of the grid is not halved.
const SHORTEST_SIDE: f64 = 64.0;
/// Halving may raise the number of pairs of segments by this factor, since the next halving often more than pays it
/// back.
const MOST_GROWTH: f64 = 1.2;

/// A rectangle that includes its left and top borders, but not the other two. Its corners are on the grid.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub low: Point,
    pub high: Point,
    pub grid: Grid,
}

/// The coordinate at `t` on the way from one to another. Rounding never takes it backwards or past the end.
#[inline]
fn between(from: f64, to: f64, t: f64) -> f64 {
    clamp(from + t * (to - from), from.min(to), from.max(to))
}

/// Where the line from `from` to `to` has this coordinate on an axis, as a point and as a share of the way.
#[inline]
fn reach(from: Point, to: Point, axis: usize, coordinate: f64) -> (Point, f64) {
    let t = (coordinate - from[axis]) / (to[axis] - from[axis]);
    let mut point = [between(from[1 - axis], to[1 - axis], t); 2];
    point[axis] = coordinate;
    (point, t)
}

impl Window {
    pub fn around(columns: usize, rows: usize) -> Self {
        let high = [columns, rows].map(|count| count as f64 + MARGINS[1]);
        Self { low: [-MARGINS[0]; 2], high, grid: Grid::new(columns.max(rows) + 1) }
    }

    /// The part of an edge that is in the window. Its ends lie on a border only where the edge crosses that border, and
    /// never on a corner.
    #[inline]
    pub fn clip(&self, edge: &Edge<f64>, index: u32) -> Option<Segment> {
        let is_clear = |point: Point, axis: usize| {
            (point[axis] >= self.low[axis] + self.grid.step) & (point[axis] <= self.high[axis] - self.grid.step)
        };
        let ends = if is_clear(edge.from, 0) & is_clear(edge.from, 1) & is_clear(edge.to, 0) & is_clear(edge.to, 1) {
            let snap = |[x, y]: Point| [self.grid.snap(x), self.grid.snap(y)];
            [(snap(edge.from), 0.0), (snap(edge.to), 1.0)]
        } else {
            self.clip_at_borders(edge)?
        };
        let first = usize::from(precedes(ends[1].0, ends[0].0));
        let (top, bottom) = (ends[first], ends[1 - first]);
        Some(Segment { top: top.0, bottom: bottom.0, on_edge: [top.1, bottom.1], edge: index })
    }

    /// The two ends of that part, and where they are on the edge.
    fn clip_at_borders(&self, edge: &Edge<f64>) -> Option<[(Point, f64); 2]> {
        let (top, bottom) = edge.downwards();
        let mut ends = [(top, 0.0), (bottom, 1.0)];
        let mut cut_on = [None; 2];
        for axis in [1, 0] {
            let (low, high) = (self.low[axis], self.high[axis]);
            let [one, other] = [ends[0].0[axis], ends[1].0[axis]];
            if ((one < low) & (other < low)) | ((one >= high) & (other >= high)) {
                return None;
            }
            for (end, coordinate) in [one, other].into_iter().enumerate() {
                if (coordinate < low) | (coordinate >= high) {
                    ends[end] = reach(top, bottom, axis, if coordinate < low { low } else { high });
                    cut_on[end] = Some(axis);
                }
            }
        }
        let place = |end: usize| {
            let ((point, t), step) = (ends[end], self.grid.step);
            let snap = |axis: usize| {
                let within = clamp(point[axis], self.low[axis] + step, self.high[axis] - step);
                if cut_on[end] == Some(axis) { point[axis] } else { self.grid.snap(within) }
            };
            ([snap(0), snap(1)], if edge.from[1] < edge.to[1] { t } else { 1.0 - t })
        };
        Some([place(0), place(1)])
    }

    /// The heights at which segments end on the left border.
    #[inline]
    pub fn border_crossings(&self, segments: &[Segment]) -> impl Iterator<Item = f64> {
        let touching = segments.iter().filter(|segment| segment.range(0)[0] == self.low[0]);
        touching.flat_map(|segment| [segment.top, segment.bottom]).filter(|end| end[0] == self.low[0]).map(|end| end[1])
    }

    /// The window's corner is inside a shape if an odd number of edges pass to the left of it.
    #[inline]
    pub fn passes_left_of_corner(&self, edge: &Edge<f64>) -> bool {
        let ((top, bottom), [x, y]) = (edge.downwards(), self.low);
        (top[1] < y) & (y <= bottom[1]) && reach(top, bottom, 1, y).0[0] < x
    }

    /// The corner of a half differs from this window's if this holds for an odd number of the edges in this window.
    pub fn changes_corner(&self, half: &Self, edge: &Edge<f64>) -> bool {
        // An edge to the left of the window counts once for each of its ends between the two corners' heights. Every
        // vertex there has two edges, so the ends of the edges in the window give the same parity.
        let is_beside = |[x, y]: Point| x < self.low[0] && self.low[1] <= y && y < half.low[1];
        self.passes_left_of_corner(edge) ^ half.passes_left_of_corner(edge) ^ is_beside(edge.from) ^ is_beside(edge.to)
    }

    /// The two halves that hold the fewest pairs of these segments, unless they hold too many.
    pub fn halve(&self, segments: &[Segment]) -> Option<[Self; 2]> {
        let halves = [0, 1].map(|axis| {
            let (middle, mut halves) = (self.grid.snap((self.low[axis] + self.high[axis]) / 2.0), [*self; 2]);
            (halves[0].high[axis], halves[1].low[axis]) = (middle, middle);
            let before = segments.iter().filter(|segment| segment.range(axis)[0] < middle).count() as f64;
            let after = segments.iter().filter(|segment| segment.range(axis)[1] >= middle).count() as f64;
            let is_too_short = self.high[axis] - self.low[axis] < SHORTEST_SIDE * self.grid.step;
            (if is_too_short { f64::INFINITY } else { before * before + after * after }, halves)
        });
        let (pairs, halves) = halves[usize::from(halves[1].0 < halves[0].0)];
        (pairs < MOST_GROWTH * (segments.len() as f64).powi(2)).then_some(halves)
    }
}
