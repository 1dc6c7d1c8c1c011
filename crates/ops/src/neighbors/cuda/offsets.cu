// Widens the running totals of the queries' neighbours, and sums up for the host. A thread owns one total.
#include "common.cuh"

// `summary` starts as zeros. It gets the number of neighbours, the longest list, and whether the totals wrapped around.
extern "C" __global__ void widen_offsets(const u32* starts, u32 queries, i64* offsets, u32* summary) {
  const i64 row = thread_in_grid();
  u32 count = 0;
  if (row <= queries) offsets[row] = starts[row];
  if (row == queries) summary[0] = starts[row];
  if (row < queries) {
    count = starts[row + 1] - starts[row];
    if (starts[row + 1] < starts[row]) summary[2] = 1;
  }
  count = warp_max(count);
  if (lane_index() == 0) atomicMax(summary + 1, count);
}
