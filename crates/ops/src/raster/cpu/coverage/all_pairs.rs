//! Finds the cuts and sides of a few segments by comparing each with all, in vectors. That beats sorting them.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::pieces::{Visitor, sort_cuts, visit_pieces};
use super::segment::{Cut, Segment};
use super::window::Window;
use crate::Result;
use crate::base::cpu::dispatch;
use crate::raster::cpu::lanes::{Vector, vector_starts};
use crate::raster::shape::Edge;

/// The most segments, with a bit for each.
pub(super) const FEW_SEGMENTS: usize = 64;

/// What the bounds of the segments say about one of them.
#[derive(Clone, Copy, Default)]
struct Neighbors {
    /// Whether an odd number pass wholly to the left of its top.
    flips: bool,
    /// Those that it has to [`meet`](Segment::meet).
    close: u64,
}

#[inline(always)]
fn compare_bounds<S: Simd>(simd: S, segments: &[Segment], found: &mut [Neighbors]) {
    let mut bounds = [[f64::NAN; FEW_SEGMENTS]; 4];
    for (at, segment) in segments.iter().enumerate() {
        let [left, right] = segment.range(0);
        (bounds[0][at], bounds[1][at], bounds[2][at], bounds[3][at]) = (left, right, segment.top[1], segment.bottom[1]);
    }
    for (at, (segment, found)) in segments.iter().zip(found).enumerate() {
        let [left, right, top, bottom] = [bounds[0][at], bounds[1][at], bounds[2][at], bounds[3][at]];
        // A horizontal segment also meets those that only touch its height.
        let [above, below] = if segment.is_horizontal() { [top.next_down(), top.next_up()] } else { [top, bottom] };
        let (mut passing, mut close) = (0, 0);
        for start in vector_starts::<f64, S>(0..segments.len()) {
            let mut others = [Vector::<f64, S>::splat(simd, 0.0); 4];
            for (vector, column) in others.iter_mut().zip(&bounds) {
                *vector = Vector::<f64, S>::from_slice(simd, &column[start..start + Vector::<f64, S>::LEN]);
            }
            let [lefts, rights, tops, bottoms] = others;
            passing ^= (tops.simd_le(top) & bottoms.simd_gt(top) & rights.simd_lt(left)).to_bitmask();
            let overlaps = bottoms.simd_gt(above) & tops.simd_lt(below) & rights.simd_ge(left) & lefts.simd_le(right);
            close |= overlaps.to_bitmask() << start;
        }
        // A probe is to the right of its own segment.
        let flips = (passing.count_ones() % 2 == 1) ^ !segment.is_horizontal();
        *found = Neighbors { flips, close: close & !(1 << at) };
    }
}

/// Hands the boundary that the segments make to `visitor`. `cuts` is scratch memory.
pub(super) fn run(
    level: Level,
    window: &Window,
    corner_is_inside: bool,
    segments: &[Segment],
    edges: &[Edge<f64>],
    cuts: &mut Vec<Cut>,
    visitor: &mut dyn Visitor,
) -> Result<()> {
    let mut neighbors = [Neighbors::default(); FEW_SEGMENTS];
    dispatch!(level, simd => compare_bounds(simd, segments, &mut neighbors));
    if corner_is_inside {
        visitor.left_border(window, [window.low[1], window.high[1]])?;
    }
    let (mut crossings, mut count) = ([0.0; 2 * FEW_SEGMENTS], 0);
    for height in window.border_crossings(segments) {
        (crossings[count], count) = (height, count + 1);
    }
    for (segment, Neighbors { flips, mut close }) in segments.iter().zip(neighbors) {
        // The way from the corner to a probe goes down the left border, and then right.
        let on_border = crossings[..count].iter().filter(|&&height| height <= segment.top[1]).count();
        let mut is_inside = corner_is_inside ^ (on_border % 2 == 1) ^ flips;
        cuts.clear();
        while close != 0 {
            is_inside ^= segment.meet(&segments[close.trailing_zeros() as usize], &window.grid, cuts);
            close &= close - 1;
        }
        sort_cuts(cuts);
        visit_pieces(window, segment, &edges[segment.edge as usize], is_inside, cuts, visitor)?;
    }
    Ok(())
}
