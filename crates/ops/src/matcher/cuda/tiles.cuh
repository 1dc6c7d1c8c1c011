// A call's boxes, and the summaries of tiles of consecutive anchors that let whole tiles be skipped.
#pragma once
#include "boxes.cuh"
#include "rule.cuh"

constexpr int PER_LANE = TILE / 32;

// The largest width and height among the hulls of a tile's anchors, and the range of their areas.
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
  const Real* anchors;  // [anchor_sets, anchor_count, COLUMNS]
  Region* boxes;        // [images, box_slots]
  Region* crowds;       // [images, crowd_slots]
  Box* extents;         // [anchor_sets, tiles], around a tile's anchors
  Shape* shapes;        // [anchor_sets, tiles]
  Box* centers;         // [anchor_sets, tiles], around their centres; null but for ATSS
  Claim* claims;        // [images, box_slots]
  Counts* staged;       // [images]
  Counts* checked;      // [images]; `boxes` is negative if anything in the image is bad
  ErrorSlot errors;
  int images, box_slots, crowd_slots, anchor_sets, anchor_count, tiles;

  __device__ i64 set_of(int image) const { return anchor_sets > 1 ? image : 0; }
  __device__ const Real* anchors_of(int image) const { return anchors + set_of(image) * anchor_count * COLUMNS; }
  __device__ const Region* boxes_of(int image) const { return boxes + (i64)image * box_slots; }
  __device__ const Region* crowds_of(int image) const { return crowds + (i64)image * crowd_slots; }
};

// Lane l gets anchors l, l + 32, ... of the tile. The last anchor stands in for any beyond it.
__device__ inline int anchor_index(int tile, int i) { return tile * TILE + i * 32 + lane_index(); }

__device__ inline void load_tile(const Scene& scene, int image, int tile, Region (&anchors)[PER_LANE]) {
  const Real* all = scene.anchors_of(image);
#if FORMAT == XYXY
  const bool is_plain = (u64)all % alignof(Box) == 0 && (tile + 1) * TILE <= scene.anchor_count;
  if (is_plain) {
    const Box* first = reinterpret_cast<const Box*>(all) + anchor_index(tile, 0);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) anchors[i] = first[32 * i];
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) anchors[i] = load_region(all, min(anchor_index(tile, i), scene.anchor_count - 1));
}

__device__ inline Box center(const Box& box) {
  const Real x = (box.x1 + box.x2) * Real(0.5), y = (box.y1 + box.y2) * Real(0.5);
  return {x, y, x, y};
}

// No anchor of the tile has a higher IoU with `box`. These are the steps of `overlap` on the tile's
// extremes, and rounding is monotonic, so the bound holds wherever that of `overlap` does.
__device__ inline Overlap overlap_bound(const Region& box, const Box& extent, const Shape& shape) {
  const Real width = fmin(shared_width(box, extent), shape.width);
  const Real height = fmin(shared_height(box, extent), shape.height);
  const Real greatest = FORMAT == XYXY ? shape.greatest_area : fmin(shape.greatest_area, area(box));
  const Real shared = fmin(fmax(width, Real(0)) * height, greatest);
  return {shared, area(box) + shape.least_area - shared};
}

__device__ inline bool covers(const Rule& rule, const Region& crowd, const Region& anchor) {
  return measure(IOF, anchor, crowd) > rule.crowd_threshold;
}
