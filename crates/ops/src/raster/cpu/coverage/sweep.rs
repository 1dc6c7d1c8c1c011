//! Finds the cuts of a window's segments, and the side of each on which the inside is.
//!
//! A line sweeps across the window, and each segment meets only those that the line touches at the same time. The line
//! is usually horizontal. Among many long segments side by side, as in nested rings, it is parallel to them.

use super::parities::Parities;
use super::pieces::{Visitor, sort_cuts, visit_pieces};
use super::segment::{Cut, Grid, Point, Segment};
use super::window::Window;
use crate::Result;
use crate::base::cpu::Progress;
use crate::raster::scratch::{extend, grow};
use crate::raster::shape::Edge;

/// A sweep is quick if its line touches about this many segments at a time.
const FEW_NEIGHBORS: usize = 12;

/// The way in which the line moves.
#[derive(Clone, Copy, Default)]
pub(super) struct Direction {
    /// A unit vector that does not point left. So a segment that the line has left behind is to the left of, or else
    /// above, those that the line touches.
    unit: Point,
    /// More than the rounding error of a position.
    slack: f64,
    /// The number of segments that the line would touch at a time, if they were spread evenly.
    neighbors: f64,
}

impl Direction {
    pub fn best_for(segments: &[Segment], window: &Window) -> Self {
        let down = Self::new([0.0, 1.0], 0.0, segments);
        if down.seems_quick() {
            return down;
        }
        let steps = segments.iter().map(|Segment { top, bottom, .. }| [bottom[0] - top[0], bottom[1] - top[1]]);
        let longest = steps.max_by_key(|[dx, dy]| (dx.abs() + dy).to_bits());
        let across = longest.map(|[dx, dy]| [dy, -dx].map(|part| part / dx.hypot(dy)));
        let across = across.map(|unit| Self::new(unit, 8.0 * window.grid.step, segments));
        across.filter(|across| 2.0 * across.neighbors < down.neighbors).unwrap_or(down)
    }

    fn new(unit: Point, slack: f64, segments: &[Segment]) -> Self {
        let direction = Self { unit, slack, neighbors: segments.len() as f64 };
        if direction.seems_quick() {
            return direction;
        }
        let (mut first, mut last, mut total) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
        for [enter, leave] in segments.iter().map(|segment| direction.span(segment)) {
            (first, last, total) = (first.min(enter), last.max(leave), total + (leave - enter));
        }
        if first < last { Self { neighbors: total / (last - first), ..direction } } else { direction }
    }

    pub fn seems_quick(&self) -> bool {
        self.neighbors <= FEW_NEIGHBORS as f64
    }

    /// The positions of the line between which it touches a segment.
    #[inline]
    fn span(&self, segment: &Segment) -> [f64; 2] {
        let [one, other] = [segment.top, segment.bottom].map(|[x, y]| x * self.unit[0] + y * self.unit[1]);
        if one < other { [one, other + self.slack] } else { [other, one + self.slack] }
    }
}

/// A segment in the order of the sweep. Equal segments follow each other, in the order of their edges.
#[derive(Clone, Copy)]
struct Entry {
    /// Its span, in steps of the grid, since integers sort faster.
    enter: i64,
    leave: i64,
    segment: u32,
    /// The number of equal segments from this one on.
    copies: u32,
}

/// It keeps its memory from one window to the next.
#[derive(Default)]
pub(super) struct Sweep {
    direction: Direction,
    entries: Vec<Entry>,
    /// The earlier entries that the line still touches, with one for each run of equal segments.
    active: Vec<u32>,
    /// For each height, whether an odd number of the segments that the line has left behind reach it.
    behind: Parities,
    /// The heights at which segments end on the window's left border.
    border_crossings: Vec<f64>,
    cuts: Vec<Cut>,
    progress: Progress,
}

impl Sweep {
    pub fn sort(&mut self, segments: &[Segment], direction: Direction, grid: &Grid) -> Result<()> {
        let entries = &mut self.entries;
        entries.clear();
        extend(entries, segments.len(), |part| {
            part.map(|index| {
                let [enter, leave] = direction.span(&segments[index]).map(|position| grid.steps(position));
                Entry { enter, leave, segment: index as u32, copies: 1 }
            })
        })?;
        entries.sort_unstable_by_key(|entry| entry.enter);
        let key = |entry: &Entry| {
            let Segment { top, bottom, edge, .. } = &segments[entry.segment as usize];
            ([top[0], top[1], bottom[0], bottom[1]].map(f64::to_bits), *edge)
        };
        for ties in entries.chunk_by_mut(|one, other| one.enter == other.enter).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by_key(key);
            for at in (1..ties.len()).rev() {
                if key(&ties[at - 1]).0 == key(&ties[at]).0 {
                    ties[at - 1].copies += ties[at].copies;
                }
            }
        }
        self.direction = direction;
        Ok(())
    }

    /// Whether the sorted segments do have few neighbours, wherever in the window they are.
    pub fn is_quick(&self) -> bool {
        let mut pairs = (0..self.entries.len()).flat_map(|at| later_neighbors(&self.entries, at));
        pairs.nth(2 * FEW_NEIGHBORS * self.entries.len()).is_none()
    }

    /// Hands the boundary that the sorted segments make to `visitor`.
    pub fn run(
        &mut self,
        window: &Window,
        corner_is_inside: bool,
        segments: &[Segment],
        edges: &[Edge<f64>],
        visitor: &mut dyn Visitor,
    ) -> Result<()> {
        self.start(window, segments)?;
        let Self { direction, entries, active, behind, border_crossings, cuts, progress } = self;
        if corner_is_inside {
            visitor.left_border(window, [window.low[1], window.high[1]])?;
        }
        let segment_of = |entry: &Entry| &segments[entry.segment as usize];
        let mut at = 0;
        while let Some(first) = entries.get(at) {
            active.retain(|&other| {
                let other = &entries[other as usize];
                let is_behind = other.leave < first.enter;
                if is_behind && direction.unit[0] > 0.0 && other.copies % 2 == 1 {
                    behind.flip_between(segment_of(other).range(1));
                }
                !is_behind
            });
            // The way from the corner to a probe goes down the left border, and then right past all the equal segments.
            let height = segment_of(first).top[1];
            let on_border = border_crossings.partition_point(|&crossing| crossing <= height);
            let copies_passed = if segment_of(first).is_horizontal() { 0 } else { first.copies as usize };
            let beyond_copies = corner_is_inside ^ ((on_border + copies_passed) % 2 == 1) ^ behind.at(height);
            for entry in &entries[at..][..first.copies as usize] {
                let (segment, mut is_inside, mut met) = (segment_of(entry), beyond_copies ^ (entry.copies % 2 == 0), 0);
                cuts.clear();
                let mut meet = |other: usize| {
                    let copies = &entries[other..][..entries[other].copies as usize];
                    let mut meet_one = |copy| is_inside ^= segment.meet(segment_of(copy), &window.grid, cuts);
                    if let [only] = copies {
                        meet_one(only);
                    } else {
                        // Equal segments cancel in pairs, unless this one's edge comes between theirs.
                        let (earlier, later) =
                            copies.split_at(copies.partition_point(|copy| segment_of(copy).edge < segment.edge));
                        [earlier, later]
                            .into_iter()
                            .filter(|part| part.len() % 2 == 1)
                            .for_each(|part| meet_one(&part[0]));
                    }
                    met += 1;
                };
                active.iter().for_each(|&other| meet(other as usize));
                later_neighbors(entries, at).for_each(meet);
                progress.advance(50 + 10 * met + 50 * cuts.len())?;
                sort_cuts(cuts);
                visit_pieces(window, segment, &edges[segment.edge as usize], is_inside, cuts, visitor)?;
            }
            active.push(at as u32);
            at += first.copies as usize;
        }
        Ok(())
    }

    fn start(&mut self, window: &Window, segments: &[Segment]) -> Result<()> {
        let Self { direction, active, behind, border_crossings, cuts, .. } = self;
        active.clear();
        cuts.clear();
        border_crossings.clear();
        grow(active, segments.len())?;
        grow(cuts, 2 * segments.len())?;
        grow(border_crossings, segments.len())?;
        border_crossings.extend(window.border_crossings(segments));
        border_crossings.sort_unstable_by(f64::total_cmp);
        // What a horizontal line has left behind reaches no later height.
        let asking = if direction.unit[0] > 0.0 { segments } else { &[] };
        behind.reset(asking.iter().map(|segment| segment.top[1]))
    }
}

/// The runs of equal segments that the line enters while it touches the entry at `at`.
#[inline]
fn later_neighbors(entries: &[Entry], at: usize) -> impl Iterator<Item = usize> {
    let (leave, mut next) = (entries[at].leave, at + entries[at].copies as usize);
    std::iter::from_fn(move || {
        let entry = entries.get(next).filter(|entry| entry.enter <= leave)?;
        next += entry.copies as usize;
        Some(next - entry.copies as usize)
    })
}
