// A team is a run of consecutive blocks that work on one range and meet at barriers of their own.
// Teams of more than one block need a cooperative launch.
#pragma once
#include "common.cuh"

constexpr u32 TEAM_THREADS = 1024;
constexpr u32 TEAM_WARPS = TEAM_THREADS / 32;
constexpr u32 DIGITS = 256;

// The partial results that one block publishes to the rest of its team. mod.rs reserves its size.
struct alignas(16) Partial {
  u32 digit_counts[DIGITS];
  u32 subteam_counts[DIGITS];  // zero at the launch
  double bounds[6];
  u32 sum;
  u32 unused[19];
};

struct Team {
  u32 rank, size;
  Partial* partials;  // one for each member
  GridBarrier barrier;
  u32 past_all = 0, past_earlier = 0;  // see `place_digits` in radix.cuh

  // `arrivals` is the team's own counter, which is zero at the launch.
  __device__ Team(u32 rank, u32 size, u32* arrivals, Partial* partials)
    : rank(rank), size(size), partials(partials), barrier{arrivals, size} {}

  __device__ void sync() { barrier.sync(); }

  // This block's part of 0..count. Parts are whole multiples of the block's threads.
  __device__ void share(u32 count, u32& begin, u32& end) const {
    const u32 rounds = (count + TEAM_THREADS - 1) / TEAM_THREADS;
    const u32 part = (rounds + size - 1) / size * TEAM_THREADS;
    begin = min(rank * part, count);
    end = min(begin + part, count);
  }
};

// The sum of `value` over the earlier threads of the block; `total` gets the sum over all of them.
template <u32 THREADS = TEAM_THREADS>
__device__ inline u32 block_exclusive_sum(u32 value, u32& total) {
  __shared__ u32 warp_totals[TEAM_WARPS];
  const u32 within_warp = warp_running_sum(value);
  __syncthreads();
  if (lane_index() == 31) warp_totals[warp_index()] = within_warp;
  __syncthreads();
  const u32 own = THREADS == TEAM_THREADS || lane_index() < THREADS / WARP ? warp_totals[lane_index()] : 0;
  const u32 running = warp_running_sum(own);
  total = __shfl_sync(ALL_LANES, running, 31);
  return __shfl_sync(ALL_LANES, running - own, warp_index()) + within_warp - value;
}
