// The kernels that use the whole device for any pair: the scans, and the matrix of wide points.
#include "scan.cuh"

extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 3)
  scan(const __grid_constant__ Problem problem, u32 is_second, u32 budget) {
  Pair pair(problem, blockIdx.y);
  State& saved = pair.after_flow();
  if (saved.stage != SCAN || (is_second && saved.unfinished[0])) return;
  pair.state = saved;
  const bool of_targets = pair.state.first_side() != is_second;
  if (!(of_targets ? scan_side<1>(pair, budget) : scan_side<0>(pair, budget))) saved.unfinished[is_second] = 1;
}

// Adds the squared distances along some further axes to the matrix. A block owns 32 sources by 32 targets, and a thread
// a few of those sources for one target. The sums have the order, and so the bits, of those made without a matrix.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS)
  fill_matrix(const __grid_constant__ Problem problem, u32 first_axis, u32 end_axis) {
  constexpr u32 WARPS = SCAN_THREADS / WARP, EACH = WARP / WARPS;
  __shared__ double staged[2][WARP][WARP + 1];
  Pair pair(problem, blockIdx.y);
  pair.state = pair.after_advance();
  if (pair.state.stage == DONE) return;
  const u32 columns = problem.max_nodes[1] / WARP;
  const u32 firsts[2] = {blockIdx.x / columns * WARP, blockIdx.x % columns * WARP};
  const u32 source = firsts[0] + warp_index(), target = firsts[1] + lane_index();
  const auto is_used = [&](u32 k) {
    return source + k * WARPS < pair.state.points[0] && target < pair.state.points[1];
  };
  const auto place = [&](u32 k) { return pair.matrix() + (u64)(source + k * WARPS) * pair.state.points[1] + target; };
  double sums[EACH];
#pragma unroll
  for (u32 k = 0; k < EACH; k++) sums[k] = first_axis > 3 && is_used(k) ? *place(k) : 0;
  for (u32 first = first_axis; first < end_axis; first += WARP) {
    __syncthreads();
#pragma unroll
    for (int side = 0; side < 2; side++) {
      for (u32 row = warp_index(), axis = first + lane_index(); row < WARP; row += WARPS) {
        const bool exists = firsts[side] + row < pair.state.points[side] && axis < end_axis;
        staged[side][row][lane_index()] =
          exists ? pair.coordinates(side, firsts[side] + row)[axis] * pair.state.scale : 0;
      }
    }
    __syncthreads();
    for (u32 axis = 0; axis < WARP; axis++) {
#pragma unroll
      for (u32 k = 0; k < EACH; k++) {
        const double side = staged[0][warp_index() + k * WARPS][axis] - staged[1][lane_index()][axis];
        sums[k] += side * side;
      }
    }
  }
#pragma unroll
  for (u32 k = 0; k < EACH; k++) {
    if (is_used(k)) *place(k) = sums[k];
  }
}
