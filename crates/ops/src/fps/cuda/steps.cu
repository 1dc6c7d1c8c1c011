// One pick a step, for small clouds of up to AXES axes: the textbook loop itself.
//
// A block owns a cloud, and a thread keeps POINTS consecutive points in registers. Lower lanes and warps thus hold
// lower indices, and a tie goes to the first of them. A step has one barrier.
#include "task.cuh"

constexpr u32 THREADS = 32 * WARPS;

// The highest of the warps' keys, in every thread.
__device__ inline Key highest(const Key* of_warps) {
  if (WARPS > 8) return of_warps[threadIdx.x % WARPS].over_warp();
  Key keys[WARPS];
#pragma unroll
  for (u32 warp = 0; warp < WARPS; ++warp) keys[warp] = of_warps[warp];
#pragma unroll
  for (u32 apart = 1; apart < WARPS; apart *= 2) {
#pragma unroll
    for (u32 warp = 0; warp < WARPS; warp += 2 * apart) {
      if (keys[warp + apart].gap > keys[warp].gap) keys[warp] = keys[warp + apart];
    }
  }
  return keys[0];
}

// Once every gap is zero, the points that are left follow in the order of their indices.
__device__ inline void append_unpicked(const Job& job, const Task& task, Point* points, Key* picks, u32 done) {
  for (u32 rank = threadIdx.x; rank < task.earlier; rank += THREADS) points[job.earlier_row(task, rank)].gap = NO_GAP;
  for (u32 rank = threadIdx.x; rank < done; rank += THREADS) points[picks[rank].index].gap = NO_GAP;
  __syncthreads();
  for (u32 index = threadIdx.x; threadIdx.x < 32 && done < task.count; index += 32) {
    const bool left = index < task.size && points[index].gap != NO_GAP;
    const u32 lanes = __ballot_sync(ALL_LANES, left);
    if (left) picks[done + count_earlier(lanes)] = {0, index};
    done += __popc(lanes);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS) fps_solo(Job job) {
  __shared__ __align__(16) Key of_warps[2][WARPS];
  Point* points = dynamic_shared<Point>();
  Key* picks = reinterpret_cast<Key*>(points + THREADS * POINTS);
  Task task;
  if (!job.open(blockIdx.x, threadIdx.x, THREADS, task)) return;

  bool finite = true;
#pragma unroll
  for (u32 slot = 0; slot < POINTS; ++slot) {
    const u32 index = slot * THREADS + threadIdx.x;
    const Position position = position_of(task.points, job.dims, min(index, task.size - 1));
    finite &= is_finite(position);
    points[index] = {position, 0};
  }
  if (__syncthreads_or(!finite)) return job.reject(task, threadIdx.x, THREADS);

  // The slots beyond the cloud repeat its last point, to which they lose every tie.
  Position own[POINTS];
  Gap gaps[POINTS];
#pragma unroll
  for (u32 slot = 0; slot < POINTS; ++slot) {
    own[slot] = points[threadIdx.x * POINTS + slot].position;
    gaps[slot] = BEYOND_INFINITY;
  }
#pragma unroll 2
  for (u32 rank = 0; rank < task.earlier; ++rank) {
    const Point given = points[job.earlier_row(task, rank)];
#pragma unroll
    for (u32 slot = 0; slot < POINTS; ++slot) gaps[slot] = min(gaps[slot], gap_between(own[slot], given.position));
  }

  Key pick = {BEYOND_INFINITY, task.start};
  u32 done = 0;
#pragma unroll 2
  while (done < task.count && pick.gap > 0) {
    const Point latest = points[pick.index];
    if (threadIdx.x == 0) picks[done] = pick;
    Gap widest = 0;
#pragma unroll
    for (u32 slot = 0; slot < POINTS; ++slot) {
      gaps[slot] = min(gaps[slot], gap_between(own[slot], latest.position));
      widest = max(widest, gaps[slot]);
    }
    const Gap of_warp = warp_max(widest);
    u32 best = POINTS - 1;
#pragma unroll
    for (int slot = POINTS - 2; slot >= 0; --slot) best = gaps[slot] == widest ? slot : best;
    pick = {of_warp, warp_min(widest == of_warp ? threadIdx.x * POINTS + best : ~0u)};
    if (WARPS > 1) {
      if (lane_index() == 0) of_warps[done % 2][warp_index()] = pick;
      __syncthreads();
      pick = highest(of_warps[done % 2]);
    }
    ++done;
  }
  __syncthreads();
  if (done < task.count) append_unpicked(job, task, points, picks, done);
  for (u32 rank = threadIdx.x; rank < task.count; rank += THREADS) task.write(rank, picks[rank]);
}
