// Depthwise convolution and the gradient of its weight. A block takes LANES vectors of the channels, and a thread one
// of them. Every sum has a fixed order.
//
// Macros: Feature, LANES (a power of two, at most 16).
#include "rows.cuh"
#include "tiles.cuh"

constexpr u32 THREADS = TILE_ROWS * LANES, IN_FLIGHT = 4;

using Sums = Sum<Feature>[VECTOR_VALUES];

// As plain bits, a vector stays whole in its registers.
__device__ inline uint4 load(Rows from, u32 row, u32 vector) { return __ldg((const uint4*)from.at(row, vector)); }

__device__ inline void multiply_add(Sums& sums, uint4 first, uint4 second) {
  Vector a, b;
  memcpy(&a, &first, sizeof(Vector));
  memcpy(&b, &second, sizeof(Vector));
#pragma unroll
  for (u32 i = 0; i < VECTOR_VALUES; i++) sums[i] = fma(widen(a.values[i]), widen(b.values[i]), sums[i]);
}

// A block owns the 32 rows of a tile, and takes 32 offsets at a time. Its warps bring the tile's sources into shared
// memory and note which of them each row has, so that a thread then visits only its own row's. `weight` has a row for
// each offset. `bias` may be null.
extern "C" __global__ void __launch_bounds__(THREADS)
    convolve_depthwise(Rows features, Rows weight, const Feature* bias, Tiles tiles, Feature* out, u32 out_rows,
                       u32 channels) {
  __shared__ u32 sources[32][TILE_ROWS], present[LANES][TILE_ROWS];
  const u32 tile = blockIdx.x, row = threadIdx.x / LANES, vector = blockIdx.y * LANES + threadIdx.x % LANES;
  const u32 target = tiles.targets(tile)[row], first = vector * VECTOR_VALUES;
  const bool is_used = target < out_rows && vector < features.vectors;
  Sums sums = {};
  if (bias) {
#pragma unroll
    for (u32 i = 0; i < VECTOR_VALUES; i++) sums[i] = widen(bias[min(first + i, channels - 1)]);
  }

  for (u32 word = 0, next_mask = tiles.masks(0)[tile]; word < tiles.words(); word++) {
    const u32 mask = next_mask & ~0u >> (32 - min(tiles.offsets - 32 * word, 32u));
    if (word + 1 < tiles.words()) next_mask = tiles.masks(word + 1)[tile];
    if (!mask) continue;
    u32 found[32 / LANES], bits = 0;
#pragma unroll
    for (u32 i = 0; i < 32 / LANES; i++) {
      const u32 bit = i * LANES + warp_index();
      found[i] = mask >> bit & 1 ? tiles.sources(tile, 32 * word + bit)[lane_index()] : ~0u;
    }
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < 32 / LANES; i++) {
      const u32 bit = i * LANES + warp_index();
      sources[bit][lane_index()] = found[i];
      bits |= (u32)(found[i] < features.count) << bit;
    }
    present[warp_index()][lane_index()] = bits;
    __syncthreads();

    u32 left = 0;
#pragma unroll
    for (u32 warp = 0; warp < LANES; warp++) left |= present[warp][row];
    while (is_used && left) {
      uint4 values[IN_FLIGHT];
      u32 ahead = left;
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++, ahead &= ahead - 1) {
        if (ahead) values[i] = load(features, sources[__ffs(ahead) - 1][row], vector);
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++, left &= left - 1) {
        if (left) multiply_add(sums, values[i], load(weight, 32 * word + __ffs(left) - 1, vector));
      }
    }
  }

  if (is_used) store_run(out + (u64)target * channels, first, channels, sums);
}

constexpr u32 PART_WARPS = 4, TILES_AT_ONCE = 8, LINKS_AT_ONCE = WARP / LANES;

// The grid is [parts, offsets, runs of LANES vectors], and `parts` is [parts, offsets, the runs' values]. An offset's
// warps take its tiles in turn. Most rows of a tile lack the offset, so a warp first queues the links that there are.
extern "C" __global__ void __launch_bounds__(PART_WARPS* WARP)
    sum_depthwise_parts(Rows features, Rows gradient, Tiles tiles, Sum<Feature>* parts) {
  __shared__ uint2 queues[PART_WARPS][TILES_AT_ONCE * TILE_ROWS];
  __shared__ Sum<Feature> totals[PART_WARPS * LINKS_AT_ONCE][LANES * VECTOR_VALUES];
  uint2* const queue = queues[warp_index()];
  const u32 offset = blockIdx.y, lane = lane_index(), vector = blockIdx.z * LANES + lane % LANES;
  const u32 listed = min(tiles.list_lengths()[offset], tiles.count), warps = gridDim.x * PART_WARPS;
  Sums sums = {};
  for (u32 turn = blockIdx.x * PART_WARPS + warp_index(); turn < listed; turn += TILES_AT_ONCE * warps) {
    const u32 taken = min(tiles.list(offset)[min(turn + lane % TILES_AT_ONCE * warps, listed - 1)], tiles.count - 1);
    uint2 links[TILES_AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < TILES_AT_ONCE; i++) {
      const u32 tile = __shfl_sync(ALL_LANES, taken, i);
      links[i] = {tiles.sources(tile, offset)[lane], tiles.targets(tile)[lane]};
    }
    u32 queued = 0;
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < TILES_AT_ONCE; i++) {
      const bool is_link = turn + i * warps < listed && links[i].x < features.count && links[i].y < gradient.count;
      const u32 found = __ballot_sync(ALL_LANES, is_link);
      if (is_link) queue[queued + __popc(found & lanes_below())] = links[i];
      queued += __popc(found);
    }
    __syncwarp();
    for (u32 next = lane / LANES; vector < features.vectors && next < queued; next += IN_FLIGHT * LINKS_AT_ONCE) {
      uint4 inputs[IN_FLIGHT], outputs[IN_FLIGHT];
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        const uint2 link = queue[min(next + i * LINKS_AT_ONCE, queued - 1)];
        inputs[i] = load(features, link.x, vector), outputs[i] = load(gradient, link.y, vector);
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (next + i * LINKS_AT_ONCE < queued) multiply_add(sums, inputs[i], outputs[i]);
      }
    }
  }

#pragma unroll
  for (u32 i = 0; i < VECTOR_VALUES; i++) totals[threadIdx.x / LANES][lane % LANES * VECTOR_VALUES + i] = sums[i];
  __syncthreads();
  if (threadIdx.x >= LANES * VECTOR_VALUES) return;
  Sum<Feature> total = 0;
#pragma unroll
  for (u32 each = 0; each < PART_WARPS * LINKS_AT_ONCE; each++) total += totals[each][threadIdx.x];
  const u64 run = ((u64)blockIdx.x * gridDim.y + offset) * gridDim.z + blockIdx.z;
  parts[run * (LANES * VECTOR_VALUES) + threadIdx.x] = total;
}

// A warp adds up the parts of one value of the weight, [channels, offsets]. A part has `pitch` values for each offset.
extern "C" __global__ void add_depthwise_parts(const Sum<Feature>* parts, u32 count, u32 offsets, u32 pitch,
                                               u32 channels, Feature* out) {
  const u64 at = thread_in_grid() / WARP;
  if (at >= (u64)offsets * channels) return;
  const u32 offset = at / channels, channel = at % channels;
  Sum<Feature> sum = 0;
  for (u64 part = lane_index(); part < count; part += WARP) sum += parts[(part * offsets + offset) * pitch + channel];
  sum = warp_sum(sum);
  if (lane_index() == 0) out[(u64)channel * offsets + offset] = narrow<Feature>(sum);
}
