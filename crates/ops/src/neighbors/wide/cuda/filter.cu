// Lists for each query a few candidates that must include its k nearest points, in two scans on the tensor cores.
//
// The first scan deals the points into groups, and keeps each group's best score. The k best of those are nearly the k
// best of all, and cost one instruction for each pair. They give a least score (bound.cuh), and the second scan lists
// every point that reaches it. In a large cloud the first scan takes a sample, at the price of more candidates.
//
// A block owns ROWS queries of one cloud. When they are too few to fill the GPU, the blocks along the grid's second
// axis take turns at the tiles. The scans then have a launch each, and the groups meet in global memory.
//
// Further macros: KEPT (16 or 64 scores of a row in each of four lanes), BLOCKS (to fit on a multiprocessor).
#include "bound.cuh"
#include "scan.cuh"

constexpr u32 FIRST_SCAN = 1, SECOND_SCAN = 2;

// The bits of approximate squared distances, each to another point.
using Minima = u32[LANE_ROWS][KEPT];

// This block's cloud and queries. Packed, a cloud's blocks begin at its first row / ROWS + its number.
__device__ inline Rows own_queries(const Clouds& clouds, u32& cloud) {
  u32 block;
  if (clouds.packed) {
    cloud = 0;
    for (u32 end = clouds.items; end - cloud > 1;) {
      const u32 middle = (cloud + end) / 2;
      if (clouds.start(middle) / ROWS + middle <= blockIdx.x) {
        cloud = middle;
      } else {
        end = middle;
      }
    }
    block = blockIdx.x - clouds.start(cloud) / ROWS - cloud;
  } else {
    const u32 blocks = (clouds.max_rows + ROWS - 1) / ROWS;
    cloud = blockIdx.x / blocks, block = blockIdx.x % blocks;
  }
  const Rows rows = clouds.rows(cloud);
  const u32 before = min(u64(block) * ROWS, u64(rows.size));
  return {rows.start + before, min(rows.size - before, ROWS)};
}

__device__ inline float query_norm(const Filter& filter, Rows queries, u32 row) {
  return -2 * filter.queries.biases[queries.start + min(row_in_tile(row), queries.size - 1)];
}

__device__ inline void find_minima(const Filter& filter, Rows cloud, Rows queries, Minima& minima) {
  float best[LANE_ROWS][KEPT];
#pragma unroll
  for (u32 i = 0; i < LANE_ROWS * KEPT; i++) best[i / KEPT][i % KEPT] = NO_SCORE;
  // This stride balances the scan against the ranking of further candidates, which multiply with the axes.
  const u32 balanced = approximate_sqrt(cloud.size / (filter.k * (400 + filter.dims / 2)));
  const u32 stride = max(min(balanced, filter.longest_stride), 1u);
  scan<true>(filter, cloud, queries, stride, {}, [&](Scores& scores, u32) {
#pragma unroll
    for (u32 i = 0; i < LANE_ROWS * LANE_COLUMNS; i++) {
      const u32 row = i / LANE_COLUMNS, column = i % LANE_COLUMNS;
      float &first = best[row][column % KEPT], &second = best[row][(column + LANE_COLUMNS) % KEPT];
      if (KEPT > LANE_COLUMNS) second = max(second, min(first, scores.at(row, column)));
      first = max(first, scores.at(row, column));
    }
  });
#pragma unroll
  for (u32 row = 0; row < LANE_ROWS; row++) {
    const float norm = query_norm(filter, queries, row);
#pragma unroll
    for (u32 i = 0; i < KEPT; i++) minima[row][i] = to_bits(max(fma(-2.0f, best[row][i], norm), 0.0f));
  }
}

// Calls `visit(own, shared)` for each of a lane's minima. Every other block swaps the groups' best and second best.
template <typename Visit>
__device__ inline void with_shared_minima(const Filter& filter, Rows queries, Minima& minima, Visit visit) {
#pragma unroll
  for (u32 row = 0; row < LANE_ROWS; row++) {
    u32* const groups = filter.minima + u64(queries.start + row_in_tile(row)) * (4 * KEPT) + lane_index() % 4;
    if (row_in_tile(row) >= queries.size) continue;
#pragma unroll
    for (u32 i = 0; i < KEPT; i++) visit(minima[row][i], groups + 4 * ((i + blockIdx.y * LANE_COLUMNS) % KEPT));
  }
}

// A little more than the k-th least of a row's minima, which four lanes hold. It is found one bit at a time.
__device__ inline void select_kth(const Minima& minima, u32 k, u32 (&kth)[LANE_ROWS]) {
  constexpr u32 LAST_BIT = 1 << 11;
#pragma unroll
  for (u32 row = 0; row < LANE_ROWS; row++) kth[row] = 0;
#pragma unroll 1
  for (u32 bit = 1 << 30; bit >= LAST_BIT; bit /= 2) {
#pragma unroll
    for (u32 row = 0; row < LANE_ROWS; row++) {
      u32 below = 0;
#pragma unroll
      for (u32 i = 0; i < KEPT; i++) below += (minima[row][i] - (kth[row] + bit)) >> 31;
      below += __shfl_xor_sync(ALL_LANES, below, 1);
      below += __shfl_xor_sync(ALL_LANES, below, 2);
      if (below < k) kth[row] += bit;
    }
  }
#pragma unroll
  for (u32 row = 0; row < LANE_ROWS; row++) kth[row] += LAST_BIT;
}

__device__ inline void list_candidates(const Filter& filter, Rows cloud, Rows queries,
                                       const float (&least)[LANE_ROWS]) {
  // A tile's finds are written a tile later, so that no lane waits for their places in the lists.
  u32 found[LANE_ROWS] = {}, places[LANE_ROWS] = {}, first_point = 0;
  auto write = [&] {
#pragma unroll
    for (u32 row = 0; row < LANE_ROWS; row++) {
#pragma unroll 1
      for (; found[row] && places[row] < filter.capacity; found[row] &= found[row] - 1) {
        const u32 point = first_point + column_in_tile(__ffs(found[row]) - 1);
        *filter.candidate(queries.start + row_in_tile(row), places[row]++) = point;
      }
    }
  };
  scan<false>(filter, cloud, queries, 1, least, [&](Scores& scores, u32 tile) {
    write();
    first_point = tile * COLUMNS;
#pragma unroll
    for (u32 row = 0; row < LANE_ROWS; row++) {
      u32 signs = 0;
#pragma unroll
      for (u32 i = 1; i <= LANE_COLUMNS; i++) {
        signs = __funnelshift_l(to_bits(scores.at(row, LANE_COLUMNS - i)), signs, 1);
      }
      found[row] = ~signs;
    }
#pragma unroll
    for (u32 row = 0; row < LANE_ROWS; row++) {
      if (found[row]) places[row] = atomicAdd(filter.counts + queries.start + row_in_tile(row), __popc(found[row]));
    }
  });
  write();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) filter_points(Filter filter, u32 scans) {
  release_next_kernel();
  wait_for_previous_kernel();
  u32 item;
  const Rows queries = own_queries(filter.queries.clouds, item), cloud = filter.points.clouds.rows(item);
  if (queries.size == 0 || filter.is_small(cloud) || !filter.can_search(item)) return;

  Minima minima = {};
  if (scans & FIRST_SCAN) {
    find_minima(filter, cloud, queries, minima);
  } else {
    with_shared_minima(filter, queries, minima, [](u32& own, u32* shared) { own = *shared; });
  }
  if (!(scans & SECOND_SCAN)) {
    return with_shared_minima(filter, queries, minima, [](u32& own, u32* shared) { atomicMin(shared, own); });
  }

  u32 kth[LANE_ROWS];
  select_kth(minima, filter.k, kth);
  float least[LANE_ROWS];
  bool any_bound = false;
#pragma unroll
  for (u32 row = 0; row < LANE_ROWS; row++) {
    const float score = least_score(from_bits(kth[row]), query_norm(filter, queries, row),
                                    from_bits(filter.largest_norms[item]), filter.scales[item], filter.dims);
    const bool used = row_in_tile(row) < queries.size, bounded = used && score == score;
    if (used && !bounded) filter.counts[queries.start + row_in_tile(row)] = ~0u;
    least[row] = bounded ? score : -NO_SCORE;
    any_bound |= bounded;
  }
  if (__syncthreads_or(any_bound)) list_candidates(filter, cloud, queries, least);
}
