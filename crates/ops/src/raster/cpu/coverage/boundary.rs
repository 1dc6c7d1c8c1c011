//! Finds the boundary of the inside of a shape, for one band of rows.
//!
//! The band is halved into windows that hold few edges. All that a window needs to know of the rest of the shape is
//! whether its top left corner is inside. In a window, each segment meets those that reach its height.

use super::segment::{Cut, Point, Segment};
use super::window::Window;
use crate::base::cpu::Progress;
use crate::raster::cpu::tiles::Region;
use crate::raster::scratch::{extend, grow};
use crate::raster::shape::{Edge, Shape};
use crate::{Real, Result};

/// A window with more segments than this is halved.
const MOST_SEGMENTS: usize = 256;
/// A band is halved at most this many times, which takes the widest to less than a thousandth of a pixel.
const MOST_HALVINGS: usize = 48;

/// A part of an edge that nothing crosses. The inside is to the right of one that goes down.
pub(super) struct Piece<'a> {
    pub ends: [Point; 2],
    /// Where those are on the edge, from 0 at its start to 1 at its end.
    pub on_edge: [f64; 2],
    pub edge: &'a Edge<f64>,
    /// The index of the edge among those of the band.
    pub index: usize,
}

/// Takes the boundary of the part of a shape that is in a window, less what lies on the other three borders.
pub(super) trait Visitor {
    fn piece(&mut self, window: &Window, piece: &Piece) -> Result<()>;

    /// A stretch of the left border, from one height to another. Stretches in opposite directions cancel.
    fn left_border(&mut self, window: &Window, heights: [f64; 2]) -> Result<()>;
}

/// It keeps its memory from one band to the next.
#[derive(Default)]
pub(super) struct Tracer {
    /// The edges that reach the band's rows, relative to its corner.
    edges: Vec<Edge<f64>>,
    /// Their indices, with those in the current window first.
    order: Vec<u32>,
    segments: Vec<Segment>,
    /// The heights at which segments end on the window's left border.
    border_crossings: Vec<f64>,
    /// The earlier segments that reach down to the current one.
    active: Vec<u32>,
    cuts: Vec<Cut>,
    progress: Progress,
}

impl Tracer {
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
        let is_crowded = self.segments.len() > MOST_SEGMENTS && depth < MOST_HALVINGS;
        let Some([first, second]) = is_crowded.then(|| window.halve(&self.segments)).flatten() else {
            return self.sweep(window, corner_is_inside, visitor);
        };
        let edges = self.order[..count].iter().map(|&index| &self.edges[index as usize]);
        let second_is_inside = edges.fold(corner_is_inside, |odd, edge| odd ^ window.changes_corner(&second, edge));
        self.subdivide(&first, corner_is_inside, count, depth + 1, visitor)?;
        self.subdivide(&second, second_is_inside, count, depth + 1, visitor)
    }

    /// Takes the window's segments from top to bottom.
    fn sweep(&mut self, window: &Window, corner_is_inside: bool, visitor: &mut dyn Visitor) -> Result<()> {
        let Self { edges, segments, border_crossings, active, cuts, progress, .. } = self;
        if corner_is_inside {
            visitor.left_border(window, [window.low[1], window.high[1]])?;
        }
        // The bits of a height below the window's top order as it does, and compare faster.
        segments.sort_unstable_by_key(|segment| (segment.top[1] - window.low[1]).to_bits());
        border_crossings.clear();
        active.clear();
        grow(border_crossings, segments.len())?;
        grow(active, segments.len())?;
        let ends = segments.iter().flat_map(|segment| [segment.top, segment.bottom]);
        border_crossings.extend(ends.filter(|end| end[0] == window.low[0]).map(|end| end[1]));
        border_crossings.sort_unstable_by(f64::total_cmp);
        for (at, segment) in segments.iter().enumerate() {
            // The way from the corner to the probe goes down the left border and then right, past the segment itself.
            let passed = border_crossings.partition_point(|&height| height <= segment.top[1]);
            let mut is_inside = corner_is_inside ^ (passed % 2 == 1) ^ !segment.is_horizontal();
            cuts.clear();
            grow(cuts, 2 * segments.len())?;
            active.retain(|&other| segments[other as usize].bottom[1] >= segment.top[1]);
            let later = segments[at + 1..].iter().take_while(|other| other.top[1] <= segment.bottom[1]);
            let mut met = 0;
            active.iter().map(|&other| &segments[other as usize]).chain(later).for_each(|other| {
                is_inside ^= segment.meet(other, &window.grid, |cut| cuts.push(cut));
                met += 1;
            });
            active.push(at as u32);
            progress.advance(50 + 10 * met + 50 * cuts.len())?;
            cuts.sort_unstable_by(|one, other| one.along.total_cmp(&other.along));
            visit_pieces(window, segment, &edges[segment.edge as usize], is_inside, cuts, visitor)?;
        }
        Ok(())
    }
}

/// `is_inside` says whether the segment's probe starts inside the shape.
fn visit_pieces(
    window: &Window,
    segment: &Segment,
    edge: &Edge<f64>,
    mut is_inside: bool,
    cuts: &[Cut],
    visitor: &mut dyn Visitor,
) -> Result<()> {
    fn directed<V>(forwards: bool, from: V, to: V) -> [V; 2] {
        if forwards { [from, to] } else { [to, from] }
    }
    let (&Segment { top, bottom, on_edge: [first, last], .. }, index) = (segment, segment.edge as usize);
    if top[0] == window.low[0] {
        visitor.left_border(window, directed(is_inside, window.high[1], top[1]))?;
    }
    let mut from = (top, first);
    for to in cuts.iter().map(|cut| (cut.point, first + cut.along * (last - first))).chain([(bottom, last)]) {
        let (ends, on_edge) = (directed(is_inside, from.0, to.0), directed(is_inside, from.1, to.1));
        visitor.piece(window, &Piece { ends, on_edge, edge, index })?;
        (from, is_inside) = (to, !is_inside);
    }
    if bottom[0] == window.low[0] {
        visitor.left_border(window, directed(!is_inside, bottom[1], window.high[1]))?;
    }
    Ok(())
}
