// The crew is the threads that run an auction together, and this file has their loops, barriers and sums.
//
// With SHARED the crew is one block, and the rest of its team only helps to make lists. Otherwise it is the whole
// team, which keeps all its state in global memory.
#pragma once
#include "common.cuh"
#include "uniform.cuh"

constexpr u32 GROUP = 8;  // threads that share a list
constexpr u32 MAX_TEAM = 256;

struct Counters {
  u32 slots, parked, won, selected, stop, work, idle_rounds, pair, is_late, paused_launch;
  u32 sinks[WARP];
};

// mod.rs reserves its size.
struct __align__(256) TeamState {
  u32 arrivals;
  u32 tickets;  // of the first team: the further pairs that teams have taken
  __align__(256) Counters counters;
  __align__(256) double partial[2][MAX_TEAM];
};

static_assert(sizeof(TeamState) == 4608, "the host reserves another size");

// What a crew carries from one launch to the next.
struct CrewProgress {
  Counters own_counters;
  u32 barriers, slots_taken;
};

struct BlockState : CrewProgress {
  Counters* counters;
  TeamState* team;
  u32 rank, blocks;
  double partial[WARP], total;
};

__shared__ BlockState block;

// `before` is null in the first launch.
__device__ inline void form_crew(TeamState* team, u32 rank, u32 blocks, const CrewProgress* before) {
  if (threadIdx.x == 0) {
    block.team = team, block.rank = rank, block.blocks = blocks;
    block.counters = blocks > 1 ? &team->counters : &block.own_counters;
    (CrewProgress&)block = before ? *before : CrewProgress{};
  }
  __syncthreads();
}

__device__ inline Counters& counters() { return SHARED ? block.own_counters : *block.counters; }
__device__ inline u32 crew_blocks() { return SHARED ? 1 : block.blocks; }
__device__ inline u32 crew_rank() { return SHARED ? 0 : block.rank; }
__device__ inline u32 crew_threads() { return crew_blocks() * blockDim.x; }
// Consecutive warps are in different blocks, so that a short loop also uses every multiprocessor.
__device__ inline u32 crew_thread() {
  return SHARED ? threadIdx.x : (warp_index() * crew_blocks() + crew_rank()) * WARP + lane_index();
}
__device__ inline u32 crew_warp() { return uniform(crew_thread() / WARP); }
__device__ inline bool is_leader() { return threadIdx.x == 0 && crew_rank() == 0; }

__device__ inline void crew_sync() {
  if (SHARED) return __syncthreads();
  const u32 passed = threadIdx.x == 0 ? block.barriers++ : 0;
  GridBarrier{&block.team->arrivals, block.blocks, passed * block.blocks}.sync();
}

template <typename Visit>
__device__ inline void for_each(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 at = crew_thread(), step = crew_threads(); at < count; at += step) visit(at);
}

template <typename Visit>
__device__ inline void for_each_warp(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 at = crew_warp(); uniformly(at < count); at += crew_threads() / WARP) visit(at);
}

// Gives each slot to a group of threads. Warps do not diverge: a spare group repeats a slot and is not `live`.
template <typename Visit>
__device__ inline void for_each_group(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 slot = crew_thread() / GROUP; uniformly(slot < count); slot += crew_threads() / GROUP) {
    visit(min(slot, count - 1), slot < count);
  }
}

template <typename T>
__device__ inline T group_min(T value) {
#pragma unroll
  for (u32 step = 1; step < GROUP; step *= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// Adds one to a counter, and returns its value before. In global memory the lanes that are here share one atomic.
__device__ inline u32 take_one(u32* counter) {
  if (SHARED) return atomicAdd(counter, 1u);
  const u32 lanes = __activemask(), below = __popc(lanes & lanes_below());
  return __shfl_sync(lanes, below == 0 ? atomicAdd(counter, __popc(lanes)) : 0, __ffs(lanes) - 1) + below;
}

// Runs `push` between two barriers. It takes slots with `next_slot` or `next_slots`. Returns how many it took.
template <typename Push>
__device__ inline u32 count_slots(Push push) {
  crew_sync();
  const u32 before = block.slots_taken;
  push();
  crew_sync();
  const u32 after = counters().slots;
  if (threadIdx.x == 0) block.slots_taken = after;
  return after - before;
}

__device__ inline u32 next_slot() { return take_one(&counters().slots) - block.slots_taken; }

// For a whole warp: the first of `count` slots for each lane.
__device__ inline u32 next_slots(u32 count) {
  const u32 running = warp_running_sum(count);
  const u32 first = lane_index() == WARP - 1 ? atomicAdd(&counters().slots, running) : 0;
  return __shfl_sync(ALL_LANES, first, WARP - 1) + running - count - block.slots_taken;
}

// A sum or a maximum, in a fixed order.
struct Reduction {
  bool sum;

  __device__ double operator()(double a, double b) const { return sum ? a + b : max(a, b); }
  __device__ double neutral() const { return sum ? 0 : -infinity<double>(); }

  // Over the block's first `warps` warps, each of which has its value in the last lane.
  __device__ double over_warps(double value, u32 warps) const {
    __syncthreads();
    if (lane_index() == WARP - 1) block.partial[warp_index()] = value;
    __syncthreads();
    return warp_reduce(lane_index() < warps ? block.partial[lane_index()] : neutral(), *this);
  }

  // Over the crew's first `blocks` blocks. Two buffers take turns, as a block may be one barrier ahead of another.
  __device__ double over_blocks(double value, u32 blocks) const {
    // Unless it is volatile, the compiler lets every thread load the count while the first one changes it.
    double* partial = block.team->partial[uniform(threadIdx.x == 0 ? (volatile u32&)block.barriers % 2 : 0)];
    if (threadIdx.x == 0) partial[crew_rank()] = value;
    crew_sync();
    if (uniformly(warp_index() == 0)) {
      value = neutral();
#pragma unroll
      for (u32 at = lane_index(); at < MAX_TEAM; at += WARP) {
        value = (*this)(value, at < blocks ? partial[at] : neutral());
      }
      if (value = warp_reduce(value, *this); lane_index() == 0) block.total = value;
    }
    __syncthreads();
    return block.total;
  }
};

// It is also a barrier.
__device__ __noinline__ double crew_reduce(double value, Reduction reduction) {
  value = reduction.over_warps(warp_reduce(value, reduction), blockDim.x / WARP);
  return crew_blocks() == 1 ? value : reduction.over_blocks(value, crew_blocks());
}

__device__ inline double crew_sum(double value) { return crew_reduce(value, {true}); }
__device__ inline double crew_max(double value) { return crew_reduce(value, {false}); }
__device__ inline bool crew_any(bool holds) { return SHARED ? __syncthreads_or(holds) : crew_max(holds) > 0; }

// The sum over the threads whose `Run` comes before this one's.
__device__ __noinline__ double crew_sum_before(double value) {
  const Reduction sum{true};
  const double running = warp_running_sum(value), before = sum.over_warps(running, warp_index()) + (running - value);
  if (crew_blocks() == 1) return before;
  return before + sum.over_blocks(sum.over_warps(running, blockDim.x / WARP), crew_rank());
}

// This thread's run, when the threads divide `count` things in order.
struct Run {
  u32 first, end;

  __device__ Run(u32 count) {
    const u32 length = (count + crew_threads() - 1) / crew_threads() | 1;  // an odd length avoids bank conflicts
    first = min((crew_rank() * blockDim.x + threadIdx.x) * length, count), end = min(first + length, count);
  }
};
