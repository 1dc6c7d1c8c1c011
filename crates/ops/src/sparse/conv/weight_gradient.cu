// The gradient of the weight: for each offset, the outputs' gradients (transposed) times their inputs.
//
// Each offset gets blocks in proportion to its tiles, and they take those tiles in turn. A block sums a COLUMNS x
// CHANNELS part of the offset's matrix in registers, a warp WARP_COLUMNS x WARP_CHANNELS of it, gathering both factors
// into shared memory DEPTH - 1 tiles ahead. A second kernel adds the blocks' sums in a fixed order, so there are no
// atomics and results are deterministic.
//
// Further macros: Feature, TENSOR_CORES, SPLIT and WARPGROUP (0 or 1), BLOCKS (to fit on a multiprocessor).
#include "rows.cuh"
#include "tiles.cuh"
#include "warpgroups.cuh"

constexpr u32 WARPS_DOWN = COLUMNS / WARP_COLUMNS, THREADS = WARP * WARPS_DOWN * (CHANNELS / WARP_CHANNELS);
// Bands of 16 columns and strips of 8 channels.
constexpr u32 BANDS = WARP_COLUMNS / 16, STRIPS = WARP_CHANNELS / 8;

using Sums = Sum<Feature>[BANDS][STRIPS][4];

// A tile's rows. To spread them over the banks, a warpgroup needs swizzled panels of 64 values, and warps padding.
template <u32 WIDTH>
struct alignas(16) Gathered {
  static constexpr u32 PITCH = WARPGROUP ? WIDTH : WIDTH + 8;
  Feature values[TILE_ROWS * PITCH];

  __device__ Feature* at(u32 row, u32 place) {
    return values +
           (WARPGROUP ? (place / 64 * TILE_ROWS + row) * 64 + (place % 64 ^ row % 8 * 8) : row * PITCH + place);
  }
};

struct Stage {
  Gathered<COLUMNS> gradient;
  Gathered<CHANNELS> features;
};

struct alignas(16) RowNumbers {
  u32 targets[TILE_ROWS], sources[TILE_ROWS];
};

// The blocks that work on one offset.
struct Span {
  u32 first, blocks;
};

struct Share {
  u32 offset, tiles;
  Span span;
};

// Every warp computes the same assignment of the grid's blocks to offsets. Blocks that are left over get an empty span.
__device__ inline Share share_of_block(Tiles tiles) {
  auto length = [&](u32 offset) { return offset < tiles.offsets ? min(tiles.list_lengths()[offset], tiles.count) : 0; };
  u64 total = 0;
  for (u32 offset = lane_index(); offset < tiles.offsets; offset += WARP) total += length(offset);
  total = max(warp_sum(total), 1ull);
  for (u32 base = 0, dealt = 0; base < tiles.offsets; base += WARP) {
    const u32 offset = base + lane_index(), own = length(offset);
    const u32 blocks = offset < tiles.offsets ? 1 + (u64)(gridDim.x - tiles.offsets) * own / total : 0;
    const u32 end = dealt + warp_running_sum(blocks), reached = __ballot_sync(ALL_LANES, blockIdx.x < end);
    auto chosen = [&](u32 value) { return __shfl_sync(ALL_LANES, value, __ffs(reached) - 1); };
    if (reached) return {chosen(offset), chosen(own), {chosen(end - blocks), chosen(blocks)}};
    dealt = __shfl_sync(ALL_LANES, end, WARP - 1);
  }
  return {};
}

// Copies the `part`th WIDTH values of the rows `picked`, and zeros where the tile lacks the offset.
template <u32 WIDTH>
__device__ inline void gather(Gathered<WIDTH>& to, Rows from, u32 part, const u32* picked, const u32* sources) {
  constexpr u32 VECTORS = WIDTH / VECTOR_VALUES, SWEEP = THREADS / VECTORS < TILE_ROWS ? THREADS / VECTORS : TILE_ROWS;
  // A narrow factor beside a wide one has fewer vectors than the block has threads.
  if (THREADS > SWEEP * VECTORS && threadIdx.x >= SWEEP * VECTORS) return;
  const u32 own_row = threadIdx.x / VECTORS, own_vector = threadIdx.x % VECTORS, vector = part * VECTORS + own_vector;
  // Copies are not reordered, so all row numbers are read before the first.
  u32 rows[TILE_ROWS / SWEEP];
#pragma unroll
  for (u32 i = 0; i < TILE_ROWS / SWEEP; i++) {
    rows[i] = picked[i * SWEEP + own_row] | sources[i * SWEEP + own_row] & 1u << 31;
  }
  const u32 count = vector < from.vectors ? from.count : 0;
#pragma unroll
  for (u32 i = 0; i < TILE_ROWS / SWEEP; i++) {
    start_copy(to.at(i * SWEEP + own_row, own_vector * VECTOR_VALUES), from.at(rows[i], vector), rows[i] < count);
  }
}

__device__ inline u32 first_column_of(u32 band) { return 16 * (band * WARPS_DOWN + warp_index() % WARPS_DOWN); }
__device__ inline u32 first_channel_of(u32 strip) { return warp_index() / WARPS_DOWN * WARP_CHANNELS + 8 * strip; }

#if WARPGROUP
__device__ inline void multiply(Sums& sums, Stage& stage) {
  auto panels = [](const Feature* first) { return describe(first, 128, TILE_ROWS * 128); };
  open_products();
#pragma unroll
  for (u32 row = 0; row < TILE_ROWS; row += 16) {
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      start_product<1>(sums[band], panels(stage.gradient.at(row, 64 * band)), panels(stage.features.at(row, 0)));
    }
  }
  close_products();
}
#elif TENSOR_CORES
#include "products.cuh"

constexpr u32 ROWS_AT_ONCE = 32 / sizeof(Feature);

// The fragments of 16 values of ROWS_AT_ONCE rows: [first 8 values, last 8] of the upper rows, then of the lower.
template <u32 WIDTH>
__device__ inline void load_square(Fragment& to, Gathered<WIDTH>& from, u32 row, u32 place) {
  const u32 lane = lane_index();
  if (sizeof(Feature) == 2) {
    return load_transposed(to.high, from.at(row + lane / 16 * 8 + lane % 8, place + (lane & 8)));
  }
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    to.high[i] = to_bits(widen(*from.at(row + i / 2 * 4 + lane % 4, place + i % 2 * 8 + lane / 4)));
  }
  to.prepare();
}

__device__ inline void multiply(Sums& sums, Stage& stage) {
#pragma unroll
  for (u32 row = 0; row < TILE_ROWS; row += ROWS_AT_ONCE) {
    Fragment gradient[BANDS], features;
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) load_square(gradient[band], stage.gradient, row, first_column_of(band));
#pragma unroll
    for (u32 strip = 0; strip < STRIPS; strip += 2) {
      load_square(features, stage.features, row, first_channel_of(strip));
#pragma unroll
      for (u32 band = 0; band < BANDS; band++) {
        add_product(sums[band][strip], gradient[band], features, 0, 2);
        add_product(sums[band][strip + 1], gradient[band], features, 1, 3);
      }
    }
  }
}
#else
__device__ inline void multiply(Sums& sums, Stage& stage) {
  const u32 quad = lane_index() / 4, quad_lane = lane_index() % 4;
#pragma unroll 4
  for (u32 row = 0; row < TILE_ROWS; row++) {
#pragma unroll
    for (u32 i = 0; i < BANDS * STRIPS * 4; i++) {
      const u32 band = i / 4 / STRIPS, strip = i / 4 % STRIPS;
      const auto gradient = widen(*stage.gradient.at(row, first_column_of(band) + i / 2 % 2 * 8 + quad));
      const auto feature = widen(*stage.features.at(row, first_channel_of(strip) + 2 * quad_lane + i % 2));
      sums[band][strip][i % 4] = fma(gradient, feature, sums[band][strip][i % 4]);
    }
  }
}
#endif

// `parts` is [blocks in x, y, z, COLUMNS, CHANNELS], and `spans` gets an entry for each offset. Along y, each
// group has `down` blocks.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    sum_parts(Rows features, Rows gradient, Tiles tiles, u32 down, Sum<Feature>* parts, Span* spans) {
  const u32 group = blockIdx.y / down, column_block = blockIdx.y % down;
  features = features.of_group(group), gradient = gradient.of_group(group);
  const auto [offset, listed, span] = share_of_block(tiles);
  if (span.blocks == 0) return;
  const u32 lane = lane_index(), warp = warp_index(), rank = blockIdx.x - span.first;
  if (rank + threadIdx.x + blockIdx.y + blockIdx.z == 0) spans[offset] = span;
  const u32 steps = (listed + span.blocks - 1 - rank) / span.blocks;
  Stage* const stages = stage_memory<Stage>();
  RowNumbers* const numbers = (RowNumbers*)(stages + DEPTH);
  Sums sums = {};

  // A tile's row numbers are fetched in one turn, its rows AHEAD turns later, and used after as many again.
  constexpr u32 AHEAD = DEPTH - 1;
  u32 next_tiles = 0;
  for (u32 turn = 0; turn < steps + 2 * AHEAD; turn++) {
    if (warp == 0 && turn % WARP == 0 && turn + lane < steps) {
      next_tiles = min(tiles.list(offset)[rank + (turn + lane) * span.blocks], tiles.count - 1);
    }
    await_copy_groups<DEPTH - 2>();
    publish_copies();
    __syncthreads();
    // The asynchronous step is issued first: the product with a warpgroup, and otherwise the copy.
    if (WARPGROUP && turn >= 2 * AHEAD) multiply(sums, stages[(turn + 2) % DEPTH]);
    if (warp == 0 && turn < steps) {
      const u32 tile = __shfl_sync(ALL_LANES, next_tiles, turn % WARP);
      const u32* const from = lane < 8 ? tiles.targets(tile) : tiles.sources(tile, offset);
      if (lane < 16) start_copy((u32*)&numbers[turn % DEPTH] + 4 * lane, from + lane % 8 * 4);
    }
    if (turn - AHEAD < steps) {
      const u32 slot = (turn + 1) % DEPTH;
      gather(stages[slot].gradient, gradient, column_block, numbers[slot].targets, numbers[slot].sources);
      gather(stages[slot].features, features, blockIdx.z, numbers[slot].sources, numbers[slot].sources);
    }
    close_copy_group();
    if (!WARPGROUP && turn >= 2 * AHEAD) multiply(sums, stages[(turn + 2) % DEPTH]);
    await_products(sums);
  }

  struct alignas(2 * sizeof(Sum<Feature>)) Pair {
    Sum<Feature> first, second;
  };
  auto* const part =
      parts + (((u64)blockIdx.x * gridDim.y + blockIdx.y) * gridDim.z + blockIdx.z) * (COLUMNS * CHANNELS);
#pragma unroll
  for (u32 i = 0; i < BANDS * STRIPS * 4; i += 2) {
    const u32 band = i / 4 / STRIPS, strip = i / 4 % STRIPS, row = first_column_of(band) + i % 4 * 4 + lane / 4;
    *(Pair*)(part + row * CHANNELS + first_channel_of(strip) + lane % 4 * 2) = {sums[band][strip][i % 4],
                                                                                sums[band][strip][i % 4 + 1]};
  }
}

// A block of at least four warps adds up 128 values of one offset. The warps take the parts in turn.
extern "C" __global__ void __launch_bounds__(1024)
    add_parts(const Sum<Feature>* parts, const Span* spans, u32 columns, u32 channels, Feature* out) {
  struct alignas(16) Four {
    Sum<Feature> values[4];
  };
  __shared__ Four totals[32][WARP];
  const u32 warps = blockDim.x / WARP;
  const Span span = spans[blockIdx.y];
  Four total = {};
#pragma unroll 8
  for (u32 part = warp_index(); part < span.blocks; part += warps) {
    const Four four = ((const Four*)parts)[((u64)(span.first + part) * gridDim.x + blockIdx.x) * WARP + lane_index()];
#pragma unroll
    for (u32 i = 0; i < 4; i++) total.values[i] += four.values[i];
  }
  totals[warp_index()][lane_index()] = total;
  __syncthreads();
  if (threadIdx.x >= 4 * WARP) return;
  Sum<Feature> sum = 0;
  for (u32 warp = 0; warp < warps; warp++) sum += totals[warp][threadIdx.x / 4].values[threadIdx.x % 4];
  const u32 at = blockIdx.x * 4 * WARP + threadIdx.x, block = at / (COLUMNS * CHANNELS),
            across = (channels + CHANNELS - 1) / CHANNELS;
  const u32 down = (columns + COLUMNS - 1) / COLUMNS, group = block / across / down;
  const u32 column = block / across % down * COLUMNS + at / CHANNELS % COLUMNS,
            channel = block % across * CHANNELS + at % CHANNELS;
  if (column < columns && channel < channels) {
    out[((u64)(group * columns + column) * gridDim.y + blockIdx.y) * channels + channel] = narrow<Feature>(sum);
  }
}
