// Groups positions 0..count by a key: a stable radix sort, and then a list of where each run of equal keys starts.
// A block owns a contiguous part of the positions and a warp a contiguous part of that, so nothing depends on timing.
#pragma once
#include "radix.cuh"

// Loads that a thread starts together. They are clamped rather than skipped, since a branch would keep them from being
// issued together.
constexpr u32 LOADS = 8;

// Mirrored in group.rs.
template <typename Key>
struct Grouping {
  Key* keys;       // [count], ascending
  u32* positions;  // [count], ascending within a run
  u32* starts;     // [most_runs + 1], padded with `count`
  Key* spare_keys;
  u32* spare_positions;
  u32* arrivals;
  Partial* partials;
  u64 skipped;  // the highest key, for positions that belong to no group
  u32 count, most_runs;
};

template <typename Key, typename Space, typename KeyOf>
__device__ inline void sort_positions(Team& team, Space& space, const Grouping<Key>& job, KeyOf key_of) {
  const u32 passes = (64 - __clzll(job.skipped | 1) + 7) / 8;
  u32 begin, end;
  team.share(job.count, begin, end);
  Key* keys = passes % 2 ? job.spare_keys : job.keys;
  const u32* positions = nullptr;
  // A wide key takes several loads of its own.
  constexpr u32 KEYS = sizeof(Key) == 4 ? LOADS : 1;
  for (u32 first = begin + threadIdx.x; first < end; first += KEYS * TEAM_THREADS) {
    Key own[KEYS];
#pragma unroll
    for (u32 step = 0; step < KEYS; ++step) own[step] = key_of(min(first + step * TEAM_THREADS, end - 1));
#pragma unroll
    for (u32 step = 0; step < KEYS; ++step) {
      if (first + step * TEAM_THREADS < end) keys[first + step * TEAM_THREADS] = own[step];
    }
  }
  __syncthreads();
  for (u32 pass = 0; pass < passes; ++pass) {
    const bool to_spare = (passes - pass) % 2 == 0;
    Key* to_keys = to_spare ? job.spare_keys : job.keys;
    u32* to_positions = to_spare ? job.spare_positions : job.positions;
    radix_pass(team, space, keys, positions, to_keys, to_positions, job.count, 8 * pass, DIGITS - 1);
    team.sync();
    keys = to_keys;
    positions = to_positions;
  }
}

// Returns the number of runs, that of the skipped key included.
template <typename Key>
__device__ inline u32 list_starts(Team& team, const Grouping<Key>& job) {
  u32 begin, end;
  team.share(job.count, begin, end);
  const u32 rounds = (end - begin + TEAM_THREADS - 1) / TEAM_THREADS;
  const u32 first = begin + warp_index() * rounds * WARP + lane_index();
  // A bit for each of the rounds from `round` on in which this thread's key starts a run.
  const auto starts_from = [&](u32 round) {
    u32 bits = 0;
#pragma unroll
    for (u32 step = 0; step < LOADS; ++step) {
      const u32 at = first + (round + step) * WARP, within = min(at, end - 1);
      const bool differs = (job.keys[within] != job.keys[max(within, 1u) - 1]) | (at == 0);
      bits |= (u32)(differs & (at < end) & (round + step < rounds)) << step;
    }
    return bits;
  };

  u32 own = 0, runs;
  for (u32 round = 0; round < rounds; round += LOADS) own += __popc(starts_from(round));
  u32 next = __shfl_sync(ALL_LANES, block_exclusive_sum(own, runs), 0);
  if (team.size > 1) {
    if (threadIdx.x == 0) team.partials[team.rank].sum = runs;
    team.sync();
    u32 all = 0, earlier = 0, before;
    for (u32 member = threadIdx.x; member < team.size; member += TEAM_THREADS) {
      all += team.partials[member].sum;
      earlier += member < team.rank ? team.partials[member].sum : 0;
    }
    block_exclusive_sum(all, runs);
    block_exclusive_sum(earlier, before);
    next += before;
  }
  for (u32 round = 0; round < rounds; round += LOADS) {
    const u32 bits = starts_from(round);
#pragma unroll
    for (u32 step = 0; step < LOADS; ++step) {
      const u32 starting = __ballot_sync(ALL_LANES, bits >> step & 1);
      if (bits >> step & 1) job.starts[next + __popc(starting & lanes_below())] = first + (round + step) * WARP;
      next += __popc(starting);
    }
  }
  const u32 threads = team.size * TEAM_THREADS;
  for (u32 run = runs + team.rank * TEAM_THREADS + threadIdx.x; run <= job.most_runs; run += threads) job.starts[run] = job.count;
  return runs;
}

// The whole grid calls this. It returns the number of groups.
template <typename Key, u32 ITEMS, typename KeyOf>
__device__ inline u32 group_by_key(const Grouping<Key>& job, RadixSpace<Key, ITEMS>& space, KeyOf key_of) {
  Team team{blockIdx.x, gridDim.x, job.arrivals, job.partials};
  sort_positions(team, space, job, key_of);
  return list_starts(team, job) - (job.count > 0 && job.keys[job.count - 1] == job.skipped);
}
