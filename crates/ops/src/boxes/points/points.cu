// The first box that holds each point.
//
// A thread owns a point, and the block brings the boxes' hulls through shared memory. Only a box whose hull holds the
// point gets the exact test, which has the bits that a CPU gets.
#include "boxes.cuh"
#include "errors.cuh"

extern "C" __global__ __launch_bounds__(THREADS) void find_boxes(const Real* points, const Real* boxes, i64* out,
                                                                 int point_count, int box_count, ErrorSlot bad_point,
                                                                 ErrorSlot bad_box) {
  __shared__ Box hulls[THREADS];
  const u32 item_blocks = (point_count - 1) / THREADS + 1, item = blockIdx.x / item_blocks;
  const u32 place = blockIdx.x % item_blocks * THREADS + threadIdx.x;
  const i64 row = (i64)item * point_count + min(place, point_count - 1);
  const Real x = points[3 * row], y = points[3 * row + 1], z = points[3 * row + 2];
  if (!(isfinite(x) && isfinite(y) && isfinite(z))) bad_point.report_item(row);

  i64 found = -1;
  for (i64 first = 0; first < box_count; first += THREADS) {
    const int count = min(box_count - first, (i64)THREADS);
    const i64 first_row = (i64)item * box_count + first;
    __syncthreads();
    if (threadIdx.x < count) {
      const Region region = load_region(boxes, first_row + threadIdx.x);
      hulls[threadIdx.x] = region;
      if (!is_valid(region)) bad_box.report_item(first_row + threadIdx.x);
    }
    __syncthreads();
    // The lanes list their candidates first, so that they take the exact test together.
    for (int group = 0; group < count && found < 0; group += 32) {
      u32 near = 0;
      for (int at = 0; at < min(32, count - group); at++) {
        const Box hull = hulls[group + at];
        near |= u32((hull.x1 <= x) & (x <= hull.x2) & (hull.y1 <= y) & (y <= hull.y2)) << at;
      }
      for (; near && found < 0; near &= near - 1) {
        const int at = group + __ffs(near) - 1;
        if (contains(load_cuboid(boxes + (first_row + at) * COLUMNS), {x, y, z})) found = first + at;
      }
    }
  }
  if (place < point_count) out[row] = found;
}
