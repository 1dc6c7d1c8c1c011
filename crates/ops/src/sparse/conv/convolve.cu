// A sparse convolution as one matrix product for each block of output rows, with no scatter.
//
// A block owns a few tiles of outputs and COLUMNS of their channels, and keeps the sums in registers. It visits only
// the offsets that its tiles have. In each step it gathers VECTORS vectors of every neighbour and of the offset's
// matrix into shared memory, DEPTH - 1 steps ahead of their use. A warp owns two bands of 16 rows. Every sum runs over
// offsets and channels in order, so results are deterministic.
//
// Further macros: Feature, TENSOR_CORES, SPLIT and WARPGROUP (0 or 1), BLOCKS (to fit on a multiprocessor).
#include "outputs.cuh"
#include "products.cuh"

constexpr u32 WARPS = 4, BANDS = 2;
constexpr u32 THREADS = WARP * WARPS;
constexpr u32 ROWS = 16 * BANDS * WARPS;
constexpr u32 TILES = ROWS / TILE_ROWS;
// The rows that the block's threads copy at once.
constexpr u32 SWEEP = THREADS / VECTORS;

using Sums = Band[BANDS];

struct Stage {
  Vector rows[ROWS * VECTORS], weights[COLUMNS * VECTORS];
};

// A warp that multiplies by itself owns one tile, so that it can skip the offsets that its tile lacks.
__device__ inline u32 first_row_of(u32 band) {
  return 16 * (WARPGROUP ? band * WARPS + warp_index() : warp_index() * BANDS + band);
}

#if WARPGROUP
__device__ inline void multiply(Sums& sums, const Stage& stage) {
  open_products();
#pragma unroll
  for (u32 vector = 0; vector < VECTORS; vector += 2) {
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      const Vector* const rows = stage.rows + 64 * band * VECTORS;
      start_product<0>(sums[band], describe(rows + vector, 16 * VECTORS),
                       describe(stage.weights + vector, 16 * VECTORS));
    }
  }
  close_products();
}
#elif TENSOR_CORES
__device__ inline void multiply(Sums& sums, const Stage& stage) {
  const u32 lane = lane_index();
#pragma unroll
  for (u32 vector = 0; vector < VECTORS; vector += 2) {
    Fragment rows[BANDS], weights;
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      const u32 at = first_row_of(band) * VECTORS + swizzled<VECTORS>(lane % 16, vector + lane / 16);
      load_fragments(rows[band].high, stage.rows + at);
      rows[band].prepare();
    }
#pragma unroll
    for (u32 strip = 0; strip < STRIPS; strip += 2) {
      const u32 at = swizzled<VECTORS>(lane / 16 * 8 + lane % 8, vector + lane / 8 % 2);
      load_fragments(weights.high, stage.weights + 8 * strip * VECTORS + at);
      weights.prepare();
#pragma unroll
      for (u32 band = 0; band < BANDS; band++) {
        add_product(sums[band][strip], rows[band], weights, 0, 1);
        add_product(sums[band][strip + 1], rows[band], weights, 2, 3);
      }
    }
  }
}
#else
__device__ inline void multiply(Sums& sums, const Stage& stage) {
  const u32 quad = lane_index() / 4, quad_lane = lane_index() % 4;
#pragma unroll 1
  for (u32 vector = 0; vector < VECTORS; vector++) {
    Vector rows[2 * BANDS];
#pragma unroll
    for (u32 row = 0; row < 2 * BANDS; row++) {
      rows[row] = stage.rows[(first_row_of(0) + 8 * row) * VECTORS + swizzled<VECTORS>(quad, vector)];
    }
#pragma unroll
    for (u32 place = 0; place < 2 * STRIPS; place++) {
      const u32 at = swizzled<VECTORS>(2 * quad_lane + place % 2, vector);
      const Vector weights = stage.weights[place / 2 * 8 * VECTORS + at];
#pragma unroll
      for (u32 i = 0; i < VECTOR_VALUES; i++) {
#pragma unroll
        for (u32 row = 0; row < 2 * BANDS; row++) {
          auto& sum = sums[row / 2][place / 2][row % 2 * 2 + place % 2];
          sum = fma(widen(rows[row].values[i]), widen(weights.values[i]), sum);
        }
      }
    }
  }
}
#endif

// Adds the products of a share of the 32 offsets that one word of the masks describes.
__device__ inline void accumulate(Sums& sums, Rows features, Rows weight, Tiles tiles, u32 first_tile, u32 first_column,
                                  u32 word, u32 share) {
  Stage* const stages = stage_memory<Stage>();
  u32* const sources = (u32*)(stages + DEPTH);
  auto tile_of = [&](u32 row) { return min(first_tile + row / TILE_ROWS, tiles.count - 1); };

  const u32 tile_mask = tiles.mask(word, tile_of(lane_index() % TILES * TILE_ROWS)) & share;
  const u32 warp_mask = __shfl_sync(ALL_LANES, tile_mask, first_row_of(0) / TILE_ROWS);
  const u32 block_mask = warp_or(tile_mask), copied_mask = __shfl_sync(ALL_LANES, tile_mask, lane_index() / 8);
  if (word > 0) __syncthreads();
#pragma unroll
  for (u32 first = 0; first < 32 * ROWS; first += 4 * THREADS) {
    const u32 at = first + 4 * threadIdx.x, bit = at / ROWS, row = at % ROWS;
    if (copied_mask >> bit & 1) {
      start_copy(sources + at, tiles.sources(tile_of(row), 32 * word + bit) + row % TILE_ROWS);
    } else if (block_mask >> bit & 1) {
      *(int4*)(sources + at) = {-1, -1, -1, -1};
    }
  }
  close_copy_group();
  await_copy_groups<0>();
  __syncthreads();

  const u32 own_row = threadIdx.x / VECTORS, own_vector = threadIdx.x % VECTORS;
  const u32 chunks = (features.vectors + VECTORS - 1) / VECTORS;
  u32 pending = chunks ? block_mask : 0, chunk = 0, wanted_stages = 0;
  auto fetch = [&](u32 stage) {
    if (pending) {
      const u32 bit = __ffs(pending) - 1, vector = chunk * VECTORS + own_vector;
      const bool inside = vector < features.vectors;
      wanted_stages = wanted_stages & ~(1u << stage) | (warp_mask >> bit & 1) << stage;
      u32 rows[ROWS / SWEEP];
#pragma unroll
      for (u32 i = 0; i < ROWS / SWEEP; i++) rows[i] = sources[bit * ROWS + i * SWEEP + own_row];
      const u32 place = swizzled<VECTORS>(own_row, own_vector);
#pragma unroll
      for (u32 i = 0; i < ROWS / SWEEP; i++) {
        start_copy(stages[stage].rows + place + i * THREADS, features.at(rows[i], vector),
                   inside && rows[i] < features.count);
      }
#pragma unroll
      for (u32 i = 0; i * SWEEP < COLUMNS; i++) {
        const u32 row = i * SWEEP + own_row;
        const u32 line = (first_column + column_in_line(row)) * tiles.offsets + 32 * word + bit;
        if (COLUMNS % SWEEP == 0 || row < COLUMNS) {
          start_copy(stages[stage].weights + place + i * THREADS, weight.at(line, vector),
                     inside && line < weight.count);
        }
      }
      if (++chunk == chunks) chunk = 0, pending &= pending - 1;
    }
    close_copy_group();
  };

#pragma unroll 1
  for (u32 stage = 0; stage < DEPTH - 1; stage++) fetch(stage);
#pragma unroll 1
  for (u32 steps = __popc(block_mask) * chunks, stage = 0, freed = DEPTH - 1; steps > 0; steps--) {
    await_copy_groups<DEPTH - 2>();
    publish_copies();
    __syncthreads();
    // The asynchronous step is issued first: the product with a warpgroup, and otherwise the copy.
    if (WARPGROUP) multiply(sums, stages[stage]);
    fetch(freed);
    if (!WARPGROUP && wanted_stages >> stage & 1) multiply(sums, stages[stage]);
    await_products(sums);
    freed = stage;
    stage = stage == DEPTH - 1 ? 0 : stage + 1;
  }
}

// `weight` has a row for each column and offset. The grid's second axis counts the groups, and its third the splits.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    convolve(Rows features, Rows weight, Tiles tiles, Outputs out) {
  features = features.of_group(blockIdx.y);
  weight.data = weight.at(blockIdx.y * weight.count, 0);
  const u32 first_tile = blockIdx.x / out.column_blocks() * TILES;
  const Piece piece = {blockIdx.y, blockIdx.x % out.column_blocks() * COLUMNS, blockIdx.z};
  wait_for_previous_kernel();
  uint2 targets[BANDS];
#pragma unroll
  for (u32 band = 0; band < BANDS; band++) targets[band] = targets_of(tiles, first_tile, first_row_of(band));
  Sums sums;
  out.start(sums, piece);
  for (u32 word = 0; word < tiles.words(); word++) {
    accumulate(sums, features, weight, tiles, first_tile, piece.first_column, word, out.share(piece));
  }
  out.store(sums, targets, piece);
}
