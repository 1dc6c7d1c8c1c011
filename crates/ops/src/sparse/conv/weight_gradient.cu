// The gradient of the weight: for each offset, the outputs' gradients (transposed) times their inputs.
//
// The blocks share the links of all offsets evenly, so a block may serve several offsets in turn. For each it sums a
// COLUMNS x CHANNELS part of the matrix in registers, a warp WARP_COLUMNS x WARP_CHANNELS of it. A step multiplies STEP
// links, whose rows were gathered into shared memory some steps ahead. A second kernel adds the blocks' sums in a fixed
// order, so there are no atomics and results are deterministic.
//
// Further macros: Feature, TENSOR_CORES, SPLIT and WARPGROUP (0 or 1), DEPTH (stages), BLOCKS (to fit on a
// multiprocessor), TAPS (1).
#include "links.cuh"
#include "products.cuh"

constexpr u32 WARPS_DOWN = COLUMNS / WARP_COLUMNS, WARPS = WARPS_DOWN * (CHANNELS / WARP_CHANNELS);
constexpr u32 THREADS = WARP * WARPS;
// The links of a step that one warp gathers.
constexpr u32 OWN_ROWS = STEP / WARPS;
// Whether warpgroups multiply the rows where they were gathered. They can only in half precision.
constexpr bool IN_PLACE = WARPGROUP && sizeof(Feature) == 2;
// The steps whose products may still run when the next starts, and the steps whose copies are under way.
constexpr u32 LAG = IN_PLACE && BLOCKS == 1, AHEAD = DEPTH - 1 - LAG;
// Bands of 16 columns and strips of 8 channels.
constexpr u32 BANDS = WARP_COLUMNS / 16, STRIPS = WARP_CHANNELS / 8;

using Links = LinkQueue<WARPS, OWN_ROWS>;
using Sums = Sum<Feature>[BANDS][STRIPS][4];

// A step's rows. To spread them over the banks, a warpgroup needs swizzled panels of 64 values, and warps padding.
template <u32 WIDTH>
struct alignas(16) Gathered {
  static constexpr u32 PITCH = IN_PLACE ? WIDTH : WIDTH + 8;
  Feature values[STEP * PITCH];

  __device__ Feature* at(u32 row, u32 place) {
    return values + (IN_PLACE ? (place / 64 * STEP + row) * 64 + (place % 64 ^ row % 8 * 8) : row * PITCH + place);
  }
};

struct Stage {
  Gathered<COLUMNS> gradient;
  Gathered<CHANNELS> features;
};

// Copies the `part`th WIDTH values of the warp's rows, or zeros. `row_of` names them.
template <u32 WIDTH, typename RowOf>
__device__ inline void gather(Gathered<WIDTH>& to, Rows from, u32 part, RowOf row_of) {
  constexpr u32 VECTORS = WIDTH / VECTOR_VALUES, ALL = OWN_ROWS * VECTORS, COPIES = (ALL + WARP - 1) / WARP;
  // Copies are not reordered, so all row numbers are read before the first.
  u32 rows[COPIES];
#pragma unroll
  for (u32 i = 0; i < COPIES; i++) rows[i] = row_of((i * WARP + threadIdx.x % WARP) / VECTORS % OWN_ROWS);
#pragma unroll
  for (u32 i = 0; i < COPIES; i++) {
    const u32 at = i * WARP + threadIdx.x % WARP, vector = part * VECTORS + at % VECTORS;
    if (ALL % WARP != 0 && at >= ALL) break;
    start_copy(to.at(warp_index() * OWN_ROWS + at / VECTORS, at % VECTORS * VECTOR_VALUES), from.at(rows[i], vector),
               rows[i] < from.count && vector < from.vectors);
  }
}

__device__ inline u32 first_column_of(u32 band) { return 16 * (band * WARPS_DOWN + warp_index() % WARPS_DOWN); }
__device__ inline u32 first_channel_of(u32 strip) { return warp_index() / WARPS_DOWN * WARP_CHANNELS + 8 * strip; }

#if TENSOR_CORES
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
#endif

// Each `multiply` adds a step's products, and calls `fetch` where that costs least.
#if WARPGROUP
template <typename Fetch>
__device__ inline void multiply(Sums& sums, Stage& stage, Fetch fetch) {
  if constexpr (IN_PLACE) {
    auto panels = [](const Feature* first) { return describe(first, 128, STEP * 128); };
    const u32 first_warp = WARPS > 4 ? __shfl_sync(ALL_LANES, warp_index() / 4 * 4, 0) : 0;
    open_products();
#pragma unroll
    for (u32 row = 0; row < STEP; row += 16) {
#pragma unroll
      for (u32 band = 0; band < BANDS; band++) {
        const u32 panel = (band * WARPS_DOWN + first_warp) / 4;
        start_product<1>(sums[band], panels(stage.gradient.at(row, 0) + panel * 64 * STEP),
                         panels(stage.features.at(row, 0)));
      }
    }
    close_products();
    fetch();
    await_products<LAG>(sums);
  } else {
    // TF32 products need the features transposed.
    auto& lines = *(Lines<CHANNELS>*)(stage_memory<Stage>() + DEPTH);
#pragma unroll
    for (u32 first = 0; first < 8 * CHANNELS; first += THREADS) {
      const u32 channel = (first + threadIdx.x) % CHANNELS, vector = (first + threadIdx.x) / CHANNELS;
      Fragment four;
#pragma unroll
      for (u32 i = 0; i < 4; i++) four.high[i] = to_bits(widen(*stage.features.at(4 * vector + i, channel)));
      lines.set(channel, vector, four);
    }
    publish_copies();
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      Fragment gradient[4];
#pragma unroll
      for (u32 i = 0; i < 4; i++) load_square(gradient[i], stage.gradient, 8 * i, first_column_of(band));
      if (band == 0) __syncthreads();
      add_products(sums[band], gradient, lines, [&] { band == 0 ? fetch() : void(); });
    }
  }
}
#elif TENSOR_CORES
template <typename Fetch>
__device__ inline void multiply(Sums& sums, Stage& stage, Fetch fetch) {
  fetch();
#pragma unroll
  for (u32 row = 0; row < STEP; row += ROWS_AT_ONCE) {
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
template <typename Fetch>
__device__ inline void multiply(Sums& sums, Stage& stage, Fetch fetch) {
  fetch();
  const u32 quad = lane_index() / 4, quad_lane = lane_index() % 4;
#pragma unroll 4
  for (u32 row = 0; row < STEP; row++) {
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

// Adds the products of a warp's links, until those of all warps have run out.
__device__ inline void accumulate(Sums& sums, Rows features, Rows gradient, uint2 corner, Links& links) {
  Stage* const stages = stage_memory<Stage>();
  u32 filled = 0, free_stage = 0;
  auto fetch = [&] {
    filled += links.advance();
    gather(stages[free_stage].gradient, gradient, corner.x, [&](u32 row) { return links.at(row).target; });
    gather(stages[free_stage].features, features, corner.y, [&](u32 row) { return links.at(row).source; });
    close_copy_group();
    free_stage = free_stage == DEPTH - 1 ? 0 : free_stage + 1;
  };
#pragma unroll 1
  for (u32 step = 0; step < AHEAD; step++) fetch();
#pragma unroll 1
  for (u32 step = 0, stage = 0;; step++, stage = stage == DEPTH - 1 ? 0 : stage + 1) {
    await_copy_groups<AHEAD - 1>();
    publish_copies();
    if (!__syncthreads_or(step < filled)) break;
    multiply(sums, stages[stage], fetch);
  }
  if (IN_PLACE) await_products(sums);
  await_copy_groups<0>();
  __syncthreads();
}

// The grid's first axis counts the pieces of the matrices of all groups, `down` by `across` for each.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    sum_parts(Rows features, Rows gradient, Tiles tiles, u32 down, u32 across, Sum<Feature>* parts, Span* spans) {
  __shared__ Links::Storage queues[WARPS];
  const u32 group = blockIdx.x / across / down;
  const uint2 corner = {blockIdx.x / across % down, blockIdx.x % across};
  features = features.of_group(group), gradient = gradient.of_group(group);
  wait_for_previous_kernel();
  // Looking through a tile's row for a link takes about as long as gathering so many values.
  constexpr u64 LOOKING = 32, GATHERING = COLUMNS + CHANNELS;
  auto cost_of = [&](u32 offset) {
    const u64 links = tiles.link_counts()[offset], rows = (u64)tiles.list_lengths()[offset] * TILE_ROWS;
    return (links * GATHERING + rows * LOOKING) / (GATHERING + LOOKING);
  };
  for_each_share(tiles.offsets, spans, cost_of, [&](Share share) {
    Links links(tiles, share, queues[warp_index()]);
    Sums sums = {};
    accumulate(sums, features, gradient, corner, links);
    store_part<16 * WARPS_DOWN>(parts, share.job, 0, first_column_of(0), first_channel_of(0), sums);
  });
}
