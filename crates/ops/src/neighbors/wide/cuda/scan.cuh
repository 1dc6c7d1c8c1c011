// The scores of a block's queries against a cloud, as a matrix product that is handed over one tile at a time.
//
// A tile has 128 points. In each step the block copies VECTORS vectors of every point and query into shared memory,
// DEPTH - 1 steps ahead of their use. Queries that fit there whole are copied once. A warp owns 16 queries of each band
// of 64, and a lane 32 points of each of its LANE_ROWS queries.
//
// Further macros: Feature (Half), WARPGROUP (0 or 1), QUERY_BANDS.
#pragma once
#include "filter.cuh"
#include "warpgroups.cuh"

constexpr u32 THREADS = 128, ROWS = 64 * QUERY_BANDS, COLUMNS = 128, STRIPS = COLUMNS / 8;
constexpr u32 LANE_ROWS = 2 * QUERY_BANDS, LANE_COLUMNS = 2 * STRIPS;
// The rows that the block's threads copy at once.
constexpr u32 SWEEP = THREADS / VECTORS;
// The score of a column beyond the cloud. No real one comes near it.
constexpr float NO_SCORE = -1e30f;

struct Stages {
  uint4 queries[DEPTH][ROWS * VECTORS], points[DEPTH][COLUMNS * VECTORS];
  float biases[DEPTH][COLUMNS];
};

struct Scores {
  float sums[QUERY_BANDS][STRIPS][4];

  __device__ float& at(u32 row, u32 column) { return sums[row / 2][column / 2][row % 2 * 2 + column % 2]; }
};

// Where a lane's rows and columns are in the tile.
__device__ inline u32 row_in_tile(u32 row) { return row / 2 * 64 + 16 * warp_index() + row % 2 * 8 + lane_index() / 4; }
__device__ inline u32 column_in_tile(u32 column) { return column / 2 * 8 + lane_index() % 4 * 2 + column % 2; }

__device__ inline void multiply(Scores& scores, const uint4* queries, const uint4* points) {
#if WARPGROUP
  open_products();
#pragma unroll
  for (u32 vector = 0; vector < VECTORS; vector += 2) {
#pragma unroll
    for (u32 band = 0; band < QUERY_BANDS; band++) {
      start_product<0>(scores.sums[band], describe(queries + 64 * band * VECTORS + vector, 16 * VECTORS),
                       describe(points + vector, 16 * VECTORS));
    }
  }
  close_products();
#else
  const u32 lane = lane_index();
#pragma unroll
  for (u32 vector = 0; vector < VECTORS; vector += 2) {
    u32 rows[QUERY_BANDS][4], columns[4];
#pragma unroll
    for (u32 band = 0; band < QUERY_BANDS; band++) {
      const u32 first = 64 * band + 16 * warp_index();
      load_fragments(rows[band], queries + first * VECTORS + swizzled<VECTORS>(lane % 16, vector + lane / 16));
    }
#pragma unroll
    for (u32 strip = 0; strip < STRIPS; strip += 2) {
      load_fragments(columns,
                     points + 8 * strip * VECTORS + swizzled<VECTORS>(lane / 16 * 8 + lane % 8, vector + lane / 8 % 2));
#pragma unroll
      for (u32 band = 0; band < QUERY_BANDS; band++) {
        multiply_fragments(Half{}, scores.sums[band][strip], rows[band], columns[0], columns[1]);
        multiply_fragments(Half{}, scores.sums[band][strip + 1], rows[band], columns[2], columns[3]);
      }
    }
  }
#endif
}

// Calls `take(scores, tile)` for this block's share of the tiles, with `least` taken from the scores of each row.
// A SAMPLED scan takes one point in `stride`, and shuffles each tile, so that no period in the rows' order fills a few
// columns with all of a query's neighbours.
template <bool SAMPLED, typename Take>
__device__ inline void scan(const Filter& filter, Rows cloud, Rows queries, u32 stride, const float (&least)[LANE_ROWS],
                            Take take) {
  Stages& stages = *stage_memory<Stages>();
  const u32 vectors = filter.vectors, chunks = (vectors + VECTORS - 1) / VECTORS;
  const u32 tiles = (cloud.size - 1) / (stride * COLUMNS) + 1;
  const u32 own_row = threadIdx.x / VECTORS, own_vector = threadIdx.x % VECTORS;
  const u32 place = swizzled<VECTORS>(own_row, own_vector);
  const bool resident = chunks <= DEPTH;

  u32 next_tile = blockIdx.y, next_chunk = 0;
  auto fetch = [&](u32 stage) {
    if (next_tile < tiles) {
      const u32 vector = next_chunk * VECTORS + own_vector, random = SAMPLED ? next_tile * 0x9e3779b9u : 0;
      const u32 first = next_tile * COLUMNS * stride + __umulhi(random << 7, stride);
      auto point_of = [&](u32 column) { return first + (column ^ random >> 25) * stride; };
      const uint4* const points = filter.points.rounded + u64(cloud.start) * vectors + vector;
#pragma unroll
      for (u32 i = 0; i < COLUMNS / SWEEP; i++) {
        const u32 point = point_of(i * SWEEP + own_row);
        start_copy(stages.points[stage] + place + i * THREADS, points + u64(point) * vectors,
                   vector < vectors && point < cloud.size);
      }
      if (!resident || next_tile == blockIdx.y) {
        const uint4* const rows = filter.queries.rounded + u64(queries.start) * vectors + vector;
#pragma unroll
        for (u32 i = 0; i < ROWS / SWEEP; i++) {
          const u32 row = i * SWEEP + own_row;
          start_copy(stages.queries[stage] + place + i * THREADS, rows + u64(row) * vectors,
                     vector < vectors && row < queries.size);
        }
      }
      if (next_chunk == 0) {
        const u32 point = point_of(threadIdx.x);
        if (point < cloud.size) {
          start_word_copy(stages.biases[stage] + threadIdx.x, filter.points.biases + cloud.start + point);
        } else {
          stages.biases[stage][threadIdx.x] = NO_SCORE;
        }
      }
      if (++next_chunk == chunks) next_chunk = 0, next_tile += gridDim.y;
    }
    close_copy_group();
  };
  auto await_stage = [] {
    await_copy_groups<DEPTH - 2>();
    publish_copies();
    __syncthreads();
  };

#pragma unroll 1
  for (u32 stage = 0; stage < DEPTH - 1; stage++) fetch(stage);
  await_stage();
  u32 stage = 0, freed = DEPTH - 1;
#pragma unroll 1
  for (u32 tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    Scores scores;
#pragma unroll
    for (u32 column = 0; column < LANE_COLUMNS; column += 2) {
      const float2 biases = *(const float2*)(stages.biases[stage] + column_in_tile(column));
#pragma unroll
      for (u32 row = 0; row < LANE_ROWS; row++) {
        scores.at(row, column) = biases.x - least[row], scores.at(row, column + 1) = biases.y - least[row];
      }
    }
    u32 chunk = 0;
#pragma unroll 1
    do {
      const uint4* const rows = stages.queries[resident ? chunk : stage];
      // The asynchronous step is issued first: the product with a warpgroup, and otherwise the copy.
      if (WARPGROUP) multiply(scores, rows, stages.points[stage]);
      fetch(freed);
      if (!WARPGROUP) multiply(scores, rows, stages.points[stage]);
      await_products(scores.sums);
      freed = stage;
      stage = stage == DEPTH - 1 ? 0 : stage + 1;
      await_stage();
    } while (++chunk < chunks);
    take(scores, tile);
  }
}
