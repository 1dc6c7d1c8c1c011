// Finds where the clouds of a batch vector start, and checks it and the points. See mod.rs for the result, which starts
// as zeros. The threads take turns at the clouds, the rows and the values. A warp searches 32 ways at once.
#include "common.cuh"

extern "C" __global__ void survey(const Real* points, const i64* batch, i64 rows, i64 width, i64 count, u64* found) {
  const i64 threads = (i64)gridDim.x * blockDim.x;
  for (i64 cloud = thread_in_grid() / WARP; batch && cloud <= count; cloud += threads / WARP) {
    // The start is from `low` to `high`. Each lane looks at the last row of its part.
    i64 low = 0, high = rows;
    while (low < high) {
      const i64 part = (high - low + WARP - 1) / WARP, last = low + (lane_index() + 1) * part - 1;
      low += part * __popc(__ballot_sync(ALL_LANES, last < high && batch[last] < cloud));
      high = min(high, low + part - 1);
    }
    if (lane_index() == 0) found[cloud] = low;
  }
  for (i64 row = thread_in_grid() + 1; batch && row < rows; row += threads)
    if (batch[row] < batch[row - 1]) found[count + 1] = 1;
  i64 first_bad = rows * width;
#pragma unroll 4
  for (i64 at = thread_in_grid(); at < rows * width; at += threads)
    if (!isfinite(points[at])) first_bad = min(first_bad, at);
  if (first_bad < rows * width) atomicMax(found + count + 2, (u64)(rows - first_bad / width));
}
