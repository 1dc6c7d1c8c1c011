// Lets the long loops of a step stop when the launch's time is up, and go on in the next launch.
//
// After a pause, each caller keeps its own progress and returns. The next launch makes the same calls with `is_paused`
// still true, and they skip what they did before the loop. A pair whose prices are in shared memory never pauses.
#pragma once
#include "crew.cuh"

struct Pause {
  u32 is_on;
  u32 progress[7];
};

struct LaunchState {
  i64 deadline;     // by this multiprocessor's clock
  u32 number;       // from 1
  u32* next_tasks;  // of each of this block's warps, during a pause
  Pause pause;
};

__shared__ LaunchState launch;

__device__ inline bool is_late() { return clock64() > launch.deadline; }
__device__ inline bool is_paused() { return !SHARED && uniformly(launch.pause.is_on); }

template <typename T>
__device__ inline void keep(const T& progress) {
  static_assert(sizeof(T) <= sizeof(Pause::progress));
  if (threadIdx.x == 0) memcpy(launch.pause.progress, &progress, sizeof(T));
}

// What was kept at the pause, if there is one to go on from.
template <typename T>
__device__ inline T kept_or(T progress) {
  if (is_paused()) memcpy(&progress, launch.pause.progress, sizeof(T));
  return progress;
}

// A barrier, after which the crew is paused if any warp wants that. Another barrier lies between two calls.
__device__ inline void pause_if(bool wanted) {
  const bool was_paused = is_paused();
  if (wanted && lane_index() == 0) atomicMax(&counters().paused_launch, launch.number);
  crew_sync();
  if (uniformly((counters().paused_launch == launch.number) == was_paused)) return;
  if (threadIdx.x == 0) launch.pause.is_on = !was_paused;
  __syncthreads();
}

// `for_each_warp` and a barrier. A warp does at least one of its tasks in each launch.
template <typename Visit>
__device__ inline void for_each_warp_or_pause(u32 count, Visit visit) {
  if (SHARED) return for_each_warp(count, visit), crew_sync();
  u32 at = uniform(is_paused() ? launch.next_tasks[warp_index()] : crew_warp());
  bool stops = false;
#pragma unroll 1
  for (; uniformly(at < count && !stops); at += crew_threads() / WARP) visit(at), stops = uniformly(is_late());
  pause_if(stops);
  if (is_paused() && lane_index() == 0) launch.next_tasks[warp_index()] = at;
}
