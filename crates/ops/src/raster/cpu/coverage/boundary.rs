//! Finds the boundary of the inside of a shape, for one band of rows.
//!
//! The band is halved into windows in which each edge has few others near it. All that a window needs to know of the
//! rest of the shape is whether its top left corner is inside.

use fearless_simd::Level;

use super::all_pairs::{self, FEW_SEGMENTS};
use super::pieces::Visitor;
use super::segment::{Cut, Segment};
use super::sweep::{Direction, Sweep};
use super::window::Window;
use crate::base::cpu::Progress;
use crate::raster::cpu::tiles::Region;
use crate::raster::scratch::{extend, grow};
use crate::raster::shape::{Edge, Shape};
use crate::{Real, Result};

/// A window with more segments than this is halved even if it is quick to sweep, since a sort cannot be interrupted.
const MANY_SEGMENTS: usize = 1 << 16;
/// A band is halved at most this many times, which bounds the recursion.
const MOST_HALVINGS: usize = 48;

/// It keeps its memory from one band to the next.
pub(super) struct Tracer {
    pub level: Level,
    /// The edges that reach the band's rows, relative to its corner.
    edges: Vec<Edge<f64>>,
    /// Their indices, with those in the current window first.
    order: Vec<u32>,
    segments: Vec<Segment>,
    cuts: Vec<Cut>,
    sweep: Sweep,
    progress: Progress,
}

impl Tracer {
    pub fn new(level: Level) -> Self {
        let (edges, order, segments, cuts, sweep, progress) = Default::default();
        Self { level, edges, order, segments, cuts, sweep, progress }
    }

    /// Takes the edges of a shape that reach a band's rows, and returns their number.
    pub fn load<T: Real>(&mut self, shape: &Shape<'_, T>, shift: T, band: &Region) -> Result<usize> {
        let window = Window::around(band.columns.len(), band.rows.len());
        let within = |[x, y]: [T; 2]| [x.as_f64(), y.as_f64() - band.rows.start as f64];
        let (top, bottom) = (window.low[1], window.high[1]);
        self.edges.clear();
        for ring in shape.rings() {
            for Edge { from, to, ends } in ring.edges(shift) {
                self.progress.advance(5)?;
                let (from, to) = (within(from), within(to));
                if ((from[1] >= top) | (to[1] >= top)) & ((from[1] < bottom) | (to[1] < bottom)) {
                    grow(&mut self.edges, 1)?;
                    self.edges.push(Edge { from, to, ends });
                }
            }
        }
        Ok(self.edges.len())
    }

    pub fn edges(&self) -> &[Edge<f64>] {
        &self.edges
    }

    /// Hands the boundary that the loaded edges make to `visitor`.
    pub fn trace(&mut self, band: &Region, visitor: &mut dyn Visitor) -> Result<()> {
        let (window, count) = (Window::around(band.columns.len(), band.rows.len()), self.edges.len());
        self.order.clear();
        extend(&mut self.order, count, |part| part.map(|index| index as u32))?;
        let is_inside = self.edges.iter().fold(false, |odd, edge| odd ^ window.passes_left_of_corner(edge));
        self.subdivide(&window, is_inside, count, 0, visitor)
    }

    /// The first `candidates` of the order include all edges in the window.
    fn subdivide(
        &mut self,
        window: &Window,
        corner_is_inside: bool,
        candidates: usize,
        depth: usize,
        visitor: &mut dyn Visitor,
    ) -> Result<()> {
        self.segments.clear();
        grow(&mut self.segments, candidates)?;
        let mut count = 0;
        for at in 0..candidates {
            self.progress.advance(20)?;
            let index = self.order[at];
            if let Some(segment) = window.clip(&self.edges[index as usize], index) {
                self.order.swap(count, at);
                count += 1;
                if segment.top != segment.bottom {
                    self.segments.push(segment);
                }
            }
        }
        let Self { level, edges, segments, cuts, sweep, .. } = self;
        if segments.len() <= FEW_SEGMENTS {
            return all_pairs::run(*level, window, corner_is_inside, segments, edges, cuts, visitor);
        }
        let direction = Direction::best_for(segments, window);
        if direction.seems_quick() && segments.len() <= MANY_SEGMENTS {
            sweep.sort(segments, direction, &window.grid)?;
            if sweep.is_quick() {
                return sweep.run(window, corner_is_inside, segments, edges, visitor);
            }
        }
        let Some([first, second]) = window.halve(segments).filter(|_| depth < MOST_HALVINGS) else {
            sweep.sort(segments, direction, &window.grid)?;
            return sweep.run(window, corner_is_inside, segments, edges, visitor);
        };
        let edges = self.order[..count].iter().map(|&index| &self.edges[index as usize]);
        let second_is_inside = edges.fold(corner_is_inside, |odd, edge| odd ^ window.changes_corner(&second, edge));
        self.subdivide(&first, corner_is_inside, count, depth + 1, visitor)?;
        self.subdivide(&second, second_is_inside, count, depth + 1, visitor)
    }
}
