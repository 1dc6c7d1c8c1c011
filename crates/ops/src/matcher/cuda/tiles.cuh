// Boxes, and the summaries of tiles of consecutive anchors that let whole tiles be skipped.
#pragma once
#include "rule.cuh"

constexpr int PER_LANE = TILE / 32;
constexpr Real MAX_COORDINATE = 1e18;

struct alignas(16) Box {
  Real x1, y1, x2, y2;
};

// The largest width and height among a tile's anchors, and the range of their areas.
struct alignas(16) Shape {
  Real width, height;
  Real least_area;  // negative if an anchor is bad input
  Real greatest_area;
};

// How many boxes and crowd regions an image has. Negative marks bad input.
struct alignas(8) Counts {
  int boxes, crowds;
};

// A ground truth's highest IoU and the first anchor to reach it. Infinite if it rescues nobody.
struct alignas(2 * sizeof(Real)) Claim {
  Real quality;
  int anchor;
};

// One call's anchors and scratch, laid out as `Scene` is in Rust.
struct Scene {
  const Real* anchors;  // [anchor_sets, anchor_count, 4]
  Box* boxes;           // [images, box_slots]
  Box* crowds;          // [images, crowd_slots]
  Box* extents;         // [anchor_sets, tiles], around a tile's anchors
  Shape* shapes;        // [anchor_sets, tiles]
  Box* centers;         // [anchor_sets, tiles], around their centres; null but for ATSS
  Claim* claims;        // [images, box_slots]
  Counts* staged;       // [images]
  Counts* checked;      // [images]; `boxes` is negative if anything in the image is bad
  ErrorSlot errors;
  int images, box_slots, crowd_slots, anchor_sets, anchor_count, tiles;

  __device__ i64 set_of(int image) const { return anchor_sets > 1 ? image : 0; }
  __device__ const Real* anchors_of(int image) const { return anchors + set_of(image) * anchor_count * 4; }
  __device__ const Box* boxes_of(int image) const { return boxes + (i64)image * box_slots; }
  __device__ const Box* crowds_of(int image) const { return crowds + (i64)image * crowd_slots; }
};

// A caller's array may start at any element, so wide loads are not a given.
__device__ inline Box load_box(const Real* boxes, i64 row) {
  const Real* at = boxes + 4 * row;
  if ((u64)boxes % alignof(Box) == 0) return *reinterpret_cast<const Box*>(at);
  return {at[0], at[1], at[2], at[3]};
}

// Lane l gets anchors l, l + 32, ... of the tile. The last anchor stands in for any beyond it.
__device__ inline int anchor_index(int tile, int i) { return tile * TILE + i * 32 + lane_index(); }

__device__ inline void load_tile(const Scene& scene, int image, int tile, Box (&anchors)[PER_LANE]) {
  const Real* all = scene.anchors_of(image);
  const bool is_plain = (u64)all % alignof(Box) == 0 && (tile + 1) * TILE <= scene.anchor_count;
  if (is_plain) {
    const Box* first = reinterpret_cast<const Box*>(all) + anchor_index(tile, 0);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) anchors[i] = first[32 * i];
    return;
  }
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const Real* at = all + 4 * (i64)min(anchor_index(tile, i), scene.anchor_count - 1);
    anchors[i] = {at[0], at[1], at[2], at[3]};
  }
}

__device__ inline bool is_valid(const Box& box) {
  return -MAX_COORDINATE <= box.x1 && box.x1 <= box.x2 && box.x2 <= MAX_COORDINATE &&
           -MAX_COORDINATE <= box.y1 && box.y1 <= box.y2 && box.y2 <= MAX_COORDINATE;
}

__device__ inline Real area(const Box& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

__device__ inline Box center(const Box& box) {
  const Real x = (box.x1 + box.x2) * Real(0.5), y = (box.y1 + box.y2) * Real(0.5);
  return {x, y, x, y};
}

__device__ inline Real shared_width(const Box& a, const Box& b) { return fmin(a.x2, b.x2) - fmax(a.x1, b.x1); }
__device__ inline Real shared_height(const Box& a, const Box& b) { return fmin(a.y2, b.y2) - fmax(a.y1, b.y1); }

// Not positive if the boxes do not overlap.
__device__ inline Real shared_area(const Box& a, const Box& b) {
  return fmax(shared_width(a, b), Real(0)) * shared_height(a, b);
}

// An IoU before its division, which most pairs can be spared.
struct Overlap {
  Real shared, united;

  __device__ Real iou() const { return shared > 0 ? shared / united : 0; }

  // False only if the IoU is 0 or below `bar`. The slack outweighs all rounding, of subnormals too.
  __device__ bool may_reach(Real bar) const {
    return (shared > 0) & (shared >= fma(bar, Real(0.9999), Real(-1e-30)) * united);
  }
};

__device__ inline Overlap overlap(const Box& a, const Box& b) {
  const Real shared = shared_area(a, b);
  return {shared, area(a) + area(b) - shared};
}

__device__ inline Real iou(const Box& a, const Box& b) { return overlap(a, b).iou(); }

// No anchor of the tile has a higher IoU with `box`. These are the steps of `overlap` on the tile's
// extremes, and rounding is monotonic, so the bound holds to the last bit.
__device__ inline Overlap overlap_bound(const Box& box, const Box& extent, const Shape& shape) {
  const Real width = fmin(shared_width(box, extent), shape.width);
  const Real height = fmin(shared_height(box, extent), shape.height);
  const Real shared = fmin(fmax(width, Real(0)) * height, shape.greatest_area);
  return {shared, area(box) + shape.least_area - shared};
}

__device__ inline bool covers(const Rule& rule, const Box& crowd, const Box& anchor) {
  const Real shared = shared_area(crowd, anchor);
  return shared > 0 && shared / area(anchor) > rule.crowd_threshold;
}
