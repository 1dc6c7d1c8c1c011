// Loops, sums and a sort by the team of blocks that works on one pair. All of them end with the team's barrier, and
// none depends on timing.
#pragma once
#include "radix.cuh"
#include "state.cuh"

extern __shared__ __align__(16) char shared_memory[];
static_assert(sizeof(RadixSpace<u32>) <= SORT_BYTES);

// The first blocks of the pair's row of the grid, at most so many. The others have a rank beyond the team's size.
__device__ inline Team team_of(const Pair& pair, u32 blocks) {
  Partial* partials = (Partial*)(pair.scratch + pair.problem.offsets.partials);
  Team team(blockIdx.x, min(blocks, gridDim.x), pair.problem.arrivals + blockIdx.y, partials);
  team.barrier.goal = pair.state.barrier_goal;
  return team;
}

__device__ inline u32 thread_in(const Team& team) { return team.rank * TEAM_THREADS + threadIdx.x; }
__device__ inline u32 threads_in(const Team& team) { return team.size * TEAM_THREADS; }

__device__ inline void save(const Team& team, State& state, State& to) {
  state.barrier_goal = team.barrier.goal;
  if (thread_in(team) == 0) to = state;
}

template <class Work>
__device__ inline void for_each(Team& team, u32 count, Work work) {
  for (u32 at = thread_in(team); at < count; at += threads_in(team)) work(at);
  team.sync();
}

// As `for_each`, with a whole warp for each.
template <class Work>
__device__ inline void for_each_by_warp(Team& team, u32 count, Work work) {
  for (u32 at = thread_in(team) / WARP; at < count; at += threads_in(team) / WARP) work(at);
  team.sync();
}

// A word through which a block publishes a value to its team.
template <class T>
__device__ inline T& published(const Team& team, u32 rank) {
  return *(T*)team.partials[rank].bounds;
}

// Combines all threads' 64-bit values. `nothing` changes no value.
template <class T, class Combine>
__device__ __noinline__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warps[TEAM_WARPS];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = value;
  __syncthreads();
  return warp_reduce(of_warps[lane_index()], combine);
}

template <class T, class Combine>
__device__ inline T team_reduce(Team& team, T value, T nothing, Combine combine) {
  value = block_reduce(value, combine);
  if (team.size == 1) return value;
  if (threadIdx.x == 0) published<T>(team, team.rank) = value;
  team.sync();
  value = block_reduce(threadIdx.x < team.size ? published<T>(team, threadIdx.x) : nothing, combine);
  team.sync();
  return value;
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

struct Larger {
  template <class T>
  __device__ T operator()(T a, T b) const { return max(a, b); }
};

template <class T>
__device__ inline T team_sum(Team& team, T value) {
  return team_reduce(team, value, T(0), Add{});
}

// No value is negative.
template <class T>
__device__ inline T team_max(Team& team, T value) {
  return team_reduce(team, value, T(0), Larger{});
}

// Calls `use(at, sum)` with the sum of `value` before each place, and returns the total. A warp owns a stretch of
// places, and reads it twice.
template <class Value, class Use>
__device__ inline i64 running_sums(Team& team, u32 count, Value value, Use use) {
  __shared__ i64 of_warps[TEAM_WARPS];
  const u32 stretch = (count + threads_in(team) - 1) / threads_in(team) * WARP;
  const u32 begin = min(thread_in(team) / WARP * stretch, count), end = min(begin + stretch, count);
  i64 own = 0;
  for (u32 at = begin + lane_index(); at < end; at += WARP) own += value(at);
  own = warp_sum(own);
  if (lane_index() == 0) of_warps[warp_index()] = own;
  __syncthreads();
  i64 sum = warp_sum(lane_index() < warp_index() ? of_warps[lane_index()] : 0);
  i64 total = warp_sum(of_warps[lane_index()]);
  if (team.size > 1) {
    if (threadIdx.x == 0) published<i64>(team, team.rank) = total;
    team.sync();
    const i64 theirs = threadIdx.x < team.size ? published<i64>(team, threadIdx.x) : 0;
    sum += block_reduce(threadIdx.x < team.rank ? theirs : 0, Add{});
    total = block_reduce(theirs, Add{});
  }
  for (u32 at = begin + lane_index(); at - lane_index() < end; at += WARP) {
    const i64 here = at < end ? value(at) : 0, through = sum + warp_running_sum(here);
    if (at < end) use(at, through - here);
    sum = __shfl_sync(ALL_LANES, through, WARP - 1);
  }
  team.sync();
  return total;
}

// A stable sort of keys up to `largest`, in the memory of the arcs. It leaves the keys and their first places in that
// of the rooms.
struct KeySort {
  u32 *spare, *sorted;
  u32 capacity, passes;

  __device__ KeySort(const Pair& pair, u32 largest)
    : spare((u32*)pair.words()), sorted((u32*)pair.rooms()), capacity(pair.problem.max_arcs),
      passes((39 - __clz(largest | 1)) / 8) {}

  __device__ u32* input() const { return passes % 2 ? spare : sorted; }
  __device__ const u32* keys() const { return sorted; }
  __device__ const u32* origins() const { return sorted + capacity; }

  __device__ void run(Team& team, u32 count) const { team.barrier.goal = sort(*this, team, count); }

  // One copy of this long code serves all callers. It returns the goal of the team's barrier.
  __device__ __noinline__ static u32 sort(KeySort self, Team team, u32 count) {
    if (team.size > 1 && threadIdx.x < DIGITS) team.partials[team.rank].subteam_counts[threadIdx.x] = 0;
    team.sync();
    for (u32 pass = 0; pass < self.passes; pass++) {
      const bool from_spare = (self.passes - pass) % 2;
      u32 *from = from_spare ? self.spare : self.sorted, *to = from_spare ? self.sorted : self.spare;
      const u32* values = pass > 0 ? from + self.capacity : nullptr;
      radix_pass(team, *(RadixSpace<u32>*)shared_memory, from, values, to, to + self.capacity, count, 8 * pass, 255);
      team.sync();
    }
    return team.barrier.goal;
  }
};
