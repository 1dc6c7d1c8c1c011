//! The directed pieces that make up the boundary of a shape.

use super::segment::{Cut, Point, Segment};
use super::window::Window;
use crate::Result;
use crate::raster::shape::Edge;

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

/// Hands over a segment's pieces, given its cuts in order. `is_inside` says whether the segment's probe starts inside
/// the shape.
pub(super) fn visit_pieces(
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

/// Puts cuts in order. Two at the same point cancel, so that equal segments get equal pieces.
#[inline]
pub(super) fn sort_cuts(cuts: &mut Vec<Cut>) {
    cuts.sort_unstable_by(|one, other| one.along.total_cmp(&other.along));
    let mut kept = 0;
    for at in 0..cuts.len() {
        if kept > 0 && cuts[kept - 1].point == cuts[at].point {
            kept -= 1;
        } else {
            cuts[kept] = cuts[at];
            kept += 1;
        }
    }
    cuts.truncate(kept);
}
