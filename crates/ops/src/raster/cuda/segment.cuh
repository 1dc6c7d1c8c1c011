// Exact tests between two segments. cpu/coverage/segment.rs has the same for the CPU.
//
// The ends of segments lie on a grid, so the side of a line on which a point lies is known exactly. Ties are broken by
// following a probe: a copy of the segment, moved right by an infinitesimal amount and down by far less. It passes
// through no vertex and runs along no edge, so it goes in or out of the shape exactly where it crosses a segment.
#pragma once
#include "shapes.cuh"

// The finest grid on which differences of up to two tiles are exact.
constexpr Real STEPS_PER_PIXEL = Real((1ull << (sizeof(Real) == 4 ? 24 : 53)) / (2 * TILE));
constexpr Real GRID_STEP = 1 / STEPS_PER_PIXEL;

__device__ inline Real snap(Real coordinate) { return rint(coordinate * STEPS_PER_PIXEL) * GRID_STEP; }

// Orders points downwards, and from right to left at the same height. Then a segment's probe is on its positive side.
__device__ inline bool precedes(Point one, Point other) {
  return one.y < other.y || (one.y == other.y && one.x > other.x);
}

// a * b - c * d with the exact sign, and an error of a few units in the last place (Kahan's method).
__device__ inline Real difference_of_products(Real a, Real b, Real c, Real d) {
  const Real second = c * d;
  return fma(a, b, -second) - fma(c, d, -second);
}

// A place at which the inside moves from one side of a segment to the other.
struct Cut {
  // From 0 at the segment's top to 1 at its bottom.
  Real along;
  Point point;

  __device__ bool is_before(const Cut& other) const {
    return along < other.along || (along == other.along && precedes(point, other.point));
  }
};

// The part of an edge that lies in a window. plan.rs knows its size.
struct Segment {
  // The top precedes the bottom, unless the segment is a point.
  Point top, bottom;
  // Where the two are on the edge, from 0 at its start to 1 at its end.
  Real top_on_edge, bottom_on_edge;
  // The vertex at which the edge starts.
  int edge;
  // See Window::coarse_bounds.
  u32 bounds;

  __device__ bool is_point() const { return !precedes(top, bottom); }
  __device__ bool is_horizontal() const { return top.y == bottom.y; }
  __device__ Real left() const { return min(top.x, bottom.x); }
  __device__ Real right() const { return max(top.x, bottom.x); }

  // Positive to the right of the segment's line, or below it if it is horizontal.
  __device__ Real side(Point point) const {
    return difference_of_products(point.x - top.x, bottom.y - top.y, point.y - top.y, bottom.x - top.x);
  }

  // Calls cut(Cut) for each cut that `other` makes in this segment. Returns whether `other` changes the side on which
  // the inside is at the top, as it does by passing to the left of it. This segment must not be a point.
  template <typename Visit>
  __device__ bool meet(const Segment& other, Visit cut) const {
    if (other.is_point() || (!is_horizontal() && (other.bottom.y <= top.y || other.top.y >= bottom.y))) return false;
    const Real start = other.side(top), end = other.side(bottom);
    const bool flips = other.top.y <= top.y && top.y < other.bottom.y && start >= 0;
    // Of two edges that run along each other, the later one counts as lying on the positive side.
    if (start == 0 && end == 0) return flips != (other.edge > edge && overlap(other, cut));
    if ((start >= 0) == (end >= 0) || end == 0) return flips;
    const Real other_start = side(other.top), other_end = side(other.bottom);
    if ((other_start > 0) == (other_end > 0)) return flips;
    if (start == 0) return !flips;
    // Both segments must be cut at the very same point, or pixels far from them would not be exactly 0 or 1.
    const Real along = start / (start - end);
    Point point;
    if (other_start == 0) point = other.top;
    else if (other_end == 0) point = other.bottom;
    else if (precedes(top, other.top)) point = crossing(along, other);
    else point = other.crossing(other_start / (other_start - other_end), *this);
    cut(Cut{along, point});
    return flips;
  }

  // Cuts this segment at the ends of one on the same line, and returns whether that one covers its top.
  template <typename Visit>
  __device__ bool overlap(const Segment& other, Visit cut) const {
    const auto distance = [&](Point point) { return fabs(point.x - top.x) + (point.y - top.y); };
    const auto cut_at = [&](Point point) {
      if (precedes(top, point) && precedes(point, bottom)) cut(Cut{distance(point) / distance(bottom), point});
    };
    cut_at(other.top);
    cut_at(other.bottom);
    return precedes(top, other.top) != precedes(top, other.bottom);
  }

  // The point so far along this segment, kept within the bounds of the one that crosses there.
  __device__ Point crossing(Real along, const Segment& other) const {
    return {clamp_to(snap(top.x + along * (bottom.x - top.x)), other.left(), other.right()),
            clamp_to(snap(top.y + along * (bottom.y - top.y)), other.top.y, other.bottom.y)};
  }
};

static_assert(sizeof(Segment) == 6 * sizeof(Real) + 8, "plan.rs sets aside this much for a segment");
