// An exclusive prefix sum in one launch. A block owns a contiguous part: it publishes that part's sum, waits for the
// grid, and then scans the part from the sum of the earlier ones. Integer addition is exact in any order.
#include "team.cuh"

constexpr u32 ITEMS = 4;

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  exclusive_sum(const u32* counts, u32* sums, u32 count, u32* arrivals, Partial* partials) {
  Team team{blockIdx.x, gridDim.x, arrivals, partials};
  u32 begin, end, carried = 0;
  team.share(count, begin, end);
  if (team.size > 1) {
    u32 own = 0, earlier = 0, total;
#pragma unroll 8
    for (u32 at = begin + threadIdx.x; at < end; at += TEAM_THREADS) own += counts[at];
    block_exclusive_sum(own, total);
    if (threadIdx.x == 0) partials[team.rank].sum = total;
    team.sync();
    for (u32 member = threadIdx.x; member < team.rank; member += TEAM_THREADS) earlier += partials[member].sum;
    block_exclusive_sum(earlier, carried);
  }
  for (u32 tile = begin; tile < end; tile += ITEMS * TEAM_THREADS) {
    const u32 first = tile + ITEMS * threadIdx.x;
    u32 held[ITEMS], own = 0, total;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      held[item] = first + item < end ? counts[first + item] : 0;
      own += held[item];
    }
    u32 running = carried + block_exclusive_sum(own, total);
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (first + item < end) sums[first + item] = running;
      running += held[item];
    }
    carried += total;
  }
  if (team.rank == team.size - 1 && threadIdx.x == 0) sums[count] = carried;
}
