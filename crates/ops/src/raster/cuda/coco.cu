// Masks by the rule of pycocotools, which walks each ring on a lattice of fifths of a pixel and flips the rest of a
// column wherever the walk steps across the column's middle. A mask is the union of its rings.
//
// A warp owns 32 x 32 pixels. A lane takes an edge and solves for those steps, with the same double arithmetic as
// the walk. Then it owns a row, as 32 bits, and the flips of the rows above reach it by a scan.
#include "shapes.cuh"

constexpr int WARPS = 4;
constexpr int UPSAMPLING = 5;
constexpr double MAX_LATTICE = 1e9;

// From the coordinates of one axis to the lattice.
struct Axis {
  double origin = 0, scale = 1;

  __device__ Axis() {}

  // The scale is rounded to the boxes' type, as NumPy does it for detectron2.
  __device__ Axis(Bound low, Bound high, int pixels)
      : origin(low), scale(high - low < Bound(0.1) ? pixels / 0.1 : (double)(Bound(pixels) / (high - low))) {}

  __device__ double operator()(double coordinate) const { return UPSAMPLING * ((coordinate - origin) * scale) + 0.5; }
};

__device__ inline int across(int start, double slope, int steps) { return (int)(start + slope * steps + 0.5); }

__device__ inline void flip_columns(u32* flips, int left, int top, int x0, int y0, int x1, int y1) {
  const int first = max(left, (max(min(x0, x1), 0) + 2) / UPSAMPLING);
  const int end = min(left + 32, (max(x0, x1) + 2) / UPSAMPLING);
  if (first >= end || min(y0, y1) > UPSAMPLING * (top + 32)) return;
  const bool flat = abs(x1 - x0) >= abs(y1 - y0), turned = flat ? x0 > x1 : y0 > y1;
  const int x = turned ? x1 : x0, y = turned ? y1 : y0;
  const int dx = turned ? x0 - x1 : x1 - x0, dy = turned ? y0 - y1 : y1 - y0;
  const double slope = flat ? (double)dy / dx : (double)dx / dy, run = flat ? 0 : 1 / slope;
  for (int column = first; column < end; column++) {
    const int middle = UPSAMPLING * column + 2;
    int level;
    if (flat) level = min(across(y, slope, middle - x), across(y, slope, middle - x + 1));
    else {
      const auto has_crossed = [&](int steps) { return (across(x, slope, steps) > middle) == (dx > 0); };
      int steps = (int)clamp_to((middle - x + 0.5) * run, 0.0, dy - 1.0);
      while (steps > 0 && has_crossed(steps)) steps--;
      while (steps + 1 < dy && !has_crossed(steps + 1)) steps++;
      level = y + steps;
    }
    const int row = max((max(level, 0) + 2) / UPSAMPLING - top, 0);
    if (row < 32) atomicXor(&flips[row], 1u << (column - left));
  }
}

// `boxes` may be null. A bad shape or box gives an empty mask and a deferred error.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
coco_masks(Outlines outlines, const Bound* __restrict__ boxes, int height, int width, u8* __restrict__ masks,
           ErrorSlot errors) {
  __shared__ u32 all_flips[WARPS][32];
  const int lane = lane_index(), tiles_across = max((width + 31) / 32, 1);
  const int tiles = tiles_across * max((height + 31) / 32, 1);
  const i64 job = (i64)blockIdx.x * WARPS + warp_index();
  if (job >= (i64)outlines.shapes.items * tiles) return;
  const int index = job / tiles, tile = job % tiles, left = tile % tiles_across * 32, top = tile / tiles_across * 32;
  u32* flips = all_flips[warp_index()];
  const Shape shape(outlines, index, 0);
  bool good = shape.offsets_are_sorted(lane, 32);
  Axis to_x, to_y;
  if (boxes) {
    const Bound* box = boxes + 4 * (i64)index;
    to_x = Axis(box[0], box[2], width), to_y = Axis(box[1], box[3], height);
    good = good && is_usable({box[0], box[1]}) && is_usable({box[2], box[3]});
  }
  u32 mask = 0;
  for (int ring_index = shape.first_ring; ring_index < shape.first_ring + shape.rings && shape.size > 0; ring_index++) {
    const Ring ring = shape.ring(ring_index);
    flips[lane] = 0;
    __syncwarp();
    for (int i = ring.begin + lane; i < ring.end; i += 32) {
      const Point from = shape.vertex(i), to = shape.vertex(ring.after(i));
      const double x0 = to_x(from.x), y0 = to_y(from.y), x1 = to_x(to.x), y1 = to_y(to.y);
      good = good && is_usable(from) && fabs(x0) <= MAX_LATTICE && fabs(y0) <= MAX_LATTICE;
      good = good && fabs(x1) <= MAX_LATTICE && fabs(y1) <= MAX_LATTICE;
      if (good) flip_columns(flips, left, top, (int)x0, (int)y0, (int)x1, (int)y1);
    }
    __syncwarp();
    u32 row = flips[lane];
    for (int step = 1; step < 32; step *= 2) {
      const u32 above = __shfl_up_sync(ALL_LANES, row, step);
      if (lane >= step) row ^= above;
    }
    mask |= row;
  }
  if (!__all_sync(ALL_LANES, good)) {
    mask = 0;
    if (tile == 0 && lane == 0) errors.report_item(index);
  }
  u8* pixel = masks + ((i64)index * height + top) * width + left + lane;
  for (int row = 0; row < min(32, height - top); row++) {
    const u32 bits = __shfl_sync(ALL_LANES, mask, row);
    if (left + lane < width) pixel[(i64)row * width] = bits >> lane & 1;
  }
}
