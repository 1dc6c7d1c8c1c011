// Ranks each query's candidates by their exact distances. A warp owns a query. It copies 32 axes of 32 candidates at a
// time to shared memory, where each lane adds up one candidate's in order. Zeros pad the axes, and change nothing.
//
// A query's count then says whether it is still pending: it had no bound, too many candidates, or bad input.
#include "best.cuh"
#include "filter.cuh"
#include "tensor_cores.cuh"

constexpr u32 WARPS = 4, THREADS = WARPS * WARP;
constexpr u32 VECTORS = 8, AXES = 4 * VECTORS;

// The squared distance to this lane's point, of which only the first `count` lanes have one.
__device__ inline float exact_distance(const float* query, const float* points, u32 point, u32 count, u32 dims) {
  // The spare vector spreads the rows over the banks.
  __shared__ float4 all_rows[WARPS][WARP][VECTORS + 1], centres[WARPS][VECTORS];
  auto& rows = all_rows[warp_index()];
  auto& centre = centres[warp_index()];
  const u32 lane = lane_index();
  auto row_of = [&](u32 owner) { return points + u64(__shfl_sync(ALL_LANES, point, owner)) * dims; };

  float sum = 0;
  for (u32 first = 0; first < dims; first += AXES) {
    __syncwarp();
    start_word_copy((float*)centre + lane, query + first + lane, first + lane < dims);
    if (rows_are_aligned(points, dims)) {
      const u32 vector = lane % VECTORS, axis = first + 4 * vector;
#pragma unroll
      for (u32 before = 0; before < WARP; before += WARP / VECTORS) {
        const u32 owner = before + lane / VECTORS;
        if (before < count) start_copy(rows[owner] + vector, row_of(owner) + axis, owner < count && axis < dims);
      }
    } else {
#pragma unroll 4
      for (u32 owner = 0; owner < count; owner++) {
        start_word_copy((float*)rows[owner] + lane, row_of(owner) + first + lane, first + lane < dims);
      }
    }
    close_copy_group();
    await_copy_groups<0>();
    __syncwarp();
    if (lane >= count) continue;
#pragma unroll
    for (u32 vector = 0; vector < VECTORS; vector++) {
      const float4 a = rows[lane][vector], b = centre[vector];
      sum = sum + term(a.x - b.x) + term(a.y - b.y) + term(a.z - b.z) + term(a.w - b.w);
    }
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 8) rank_candidates(Search search, Filter filter) {
  wait_for_previous_kernel();
  const u32 row = thread_in_grid() / WARP, lane = lane_index(), dims = search.dims;
  if (row >= search.query_clouds.all_rows()) return;
  const Task task = Task::of(search, search.query_clouds.cloud_of(row), row);
  const bool small = filter.is_small(task.points);
  const u32 count = small ? task.points.size : filter.counts[row];
  const bool pending = !task.valid || !filter.can_search(task.cloud) || count > filter.capacity ||
                       (count > 0 && !isfinite(filter.queries.biases[row]));
  __syncwarp();
  if (lane == 0) filter.counts[row] = pending;
  if (pending) return;

  const float *query = search.queries + u64(row) * dims, *points = search.points + u64(task.points.start) * dims;
  TopK best;
  best.begin(0, search.k);
  for (u32 first = 0; first < count; first += WARP) {
    const bool exists = first + lane < count;
    const u32 point = !exists ? 0 : small ? first + lane : *filter.candidate(row, first + lane);
    const float distance = exact_distance(query, points, point, min(count - first, u32(WARP)), dims);
    best.offer(exists ? Key::of(search, distance, point) : Key::last());
  }
  __syncwarp();
  best.store(search, row, task.points, true);
}
