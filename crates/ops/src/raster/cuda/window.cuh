// Clips edges to a rectangle. cpu/coverage/window.rs has the same for the CPU.
#pragma once
#include "segment.cuh"

// A window reaches this far beyond its pixels, before and after them, so that it holds the edges on their borders.
// The two differ so that halving it does not give borders at round numbers, where many edges lie.
constexpr Real MARGIN_BEFORE = Real(23) / 64, MARGIN_AFTER = Real(9) / 64;
// A shorter side is not halved.
constexpr Real SHORTEST_SIDE = 64 * GRID_STEP;

// An edge, relative to the corner of a tile.
struct Edge {
  Point from, to;

  __device__ bool goes_down() const { return from.y < to.y; }
  __device__ Point top() const { return goes_down() ? from : to; }
  __device__ Point bottom() const { return goes_down() ? to : from; }
};

// The coordinate at `t` on the way from one to another. Rounding never takes it backwards or past the end.
__device__ inline Real between(Real from, Real to, Real t) {
  return clamp_to(from + t * (to - from), min(from, to), max(from, to));
}

// A point of an edge, and how far it is from the edge's top to its bottom.
struct Place {
  Point point;
  Real t;
};

__device__ inline Place place_at_y(Point top, Point bottom, Real y) {
  const Real t = (y - top.y) / (bottom.y - top.y);
  return {{between(top.x, bottom.x, t), y}, t};
}

__device__ inline Place place_at_x(Point top, Point bottom, Real x) {
  const Real t = (x - top.x) / (bottom.x - top.x);
  return {{x, between(top.y, bottom.y, t)}, t};
}

// A rectangle that includes its left and top borders, but not the other two. Its corners are on the grid.
struct Window {
  Point low, high;

  __device__ static Window around(int columns, int rows) {
    return {{-MARGIN_BEFORE, -MARGIN_BEFORE}, {columns + MARGIN_AFTER, rows + MARGIN_AFTER}};
  }

  __device__ Point middle() const { return {snap((low.x + high.x) / 2), snap((low.y + high.y) / 2)}; }

  __device__ Window half(bool halves_x, bool second) const {
    const Point centre = middle();
    if (second) return {halves_x ? Point{centre.x, low.y} : Point{low.x, centre.y}, high};
    return {low, halves_x ? Point{centre.x, high.y} : Point{high.x, centre.y}};
  }

  // Returns whether the edge is in the window, and if so sets the ends of `segment`. They lie on a border only where
  // the edge crosses that border, and never on a corner.
  __device__ bool clip(const Edge& edge, Segment& segment) const {
    const Point top = edge.top(), bottom = edge.bottom();
    if (bottom.y < low.y || top.y >= high.y) return false;
    const bool cuts_top = top.y < low.y, cuts_bottom = bottom.y >= high.y;
    Place one = cuts_top ? place_at_y(top, bottom, low.y) : Place{top, 0};
    Place other = cuts_bottom ? place_at_y(top, bottom, high.y) : Place{bottom, 1};
    if (max(one.point.x, other.point.x) < low.x || min(one.point.x, other.point.x) >= high.x) return false;
    const auto finish = [&](Place place, bool is_cut_in_y) {
      const bool is_cut_in_x = place.point.x < low.x || place.point.x >= high.x;
      if (is_cut_in_x) place = place_at_x(top, bottom, place.point.x < low.x ? low.x : high.x);
      else place.point.x = snap(clamp_to(place.point.x, low.x + GRID_STEP, high.x - GRID_STEP));
      if (is_cut_in_x || !is_cut_in_y)
        place.point.y = snap(clamp_to(place.point.y, low.y + GRID_STEP, high.y - GRID_STEP));
      return Place{place.point, edge.goes_down() ? place.t : 1 - place.t};
    };
    one = finish(one, cuts_top), other = finish(other, cuts_bottom);
    const bool swaps = precedes(other.point, one.point);
    const Place first = swaps ? other : one, last = swaps ? one : other;
    segment.top = first.point, segment.top_on_edge = first.t;
    segment.bottom = last.point, segment.bottom_on_edge = last.t;
    return true;
  }

  // The window's corner is inside a shape if an odd number of edges pass to the left of it.
  __device__ bool passes_left_of_corner(const Edge& edge) const {
    const Point top = edge.top(), bottom = edge.bottom();
    return top.y < low.y && low.y <= bottom.y && place_at_y(top, bottom, low.y).point.x < low.x;
  }

  // The corner of a half differs from this window's if this holds for an odd number of the edges in this window.
  __device__ bool changes_corner(const Window& half, const Edge& edge) const {
    // An edge to the left of the window counts once for each of its ends between the two corners' heights. Every
    // vertex there has two edges, so the ends of the edges in the window give the same parity.
    const auto is_beside = [&](Point point) { return point.x < low.x && low.y <= point.y && point.y < half.low.y; };
    return passes_left_of_corner(edge) ^ half.passes_left_of_corner(edge) ^ is_beside(edge.from) ^ is_beside(edge.to);
  }

  // Bounds in 127ths of the window, a byte each, for `may_matter`: the top, the bottom counted upwards, and the left.
  // A segment that ends on the left border matters to all below it.
  __device__ u32 coarse_bounds(const Segment& segment) const {
    const u32 bottom = segment.left() == low.x ? 127 : coarse_y(segment.bottom.y);
    return coarse_y(segment.top.y) | (127 - bottom) << 8 | coarse_x(segment.left()) << 16;
  }

  // The most that each byte of another segment's bounds can be if it meets this one or passes to its left.
  __device__ u32 coarse_limits(const Segment& segment) const {
    return coarse_y(segment.bottom.y) | (127 - coarse_y(segment.top.y)) << 8 | coarse_x(segment.right()) << 16;
  }

  __device__ static bool may_matter(u32 bounds, u32 limits) {
    constexpr u32 HIGH_BITS = 0x808080;
    return (((limits | HIGH_BITS) - bounds) & HIGH_BITS) == HIGH_BITS;
  }

  __device__ u32 coarse_x(Real x) const { return (u32)((x - low.x) * (127 / (high.x - low.x))); }
  __device__ u32 coarse_y(Real y) const { return (u32)((y - low.y) * (127 / (high.y - low.y))); }
};
