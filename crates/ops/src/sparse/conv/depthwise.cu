// Depthwise convolution and the gradient of its weight. A block takes LANES vectors of the channels, and a thread one
// of them. Every sum has a fixed order.
//
// Macros: Feature, LANES (a power of two, at most 8), RESIDENT_BLOCKS (that fill a multiprocessor).
#include "rows.cuh"
#include "tiles.cuh"

constexpr u32 THREADS = TILE_ROWS * LANES;

using Sums = Sum<Feature>[VECTOR_VALUES];

// One vector of every row. These kernels are bound by their instructions, and here an address takes one.
struct Column {
  const char* first;
  u32 step;

  __device__ static Column of(Rows rows, u32 vector) { return {(const char*)rows.at(0, vector), rows.pitch * 16}; }
  // As plain bits, a vector stays whole in its registers.
  __device__ uint4 operator[](u32 row) const { return __ldg((const uint4*)(first + (u64)row * step)); }
};

__device__ inline void multiply_add(Sums& sums, uint4 first, uint4 second) {
  Vector a, b;
  memcpy(&a, &first, sizeof(Vector));
  memcpy(&b, &second, sizeof(Vector));
#pragma unroll
  for (u32 i = 0; i < VECTOR_VALUES; i++) sums[i] = fma(widen(a.values[i]), widen(b.values[i]), sums[i]);
}

constexpr u32 OFFSETS_A_WARP = LANES > 2 ? 8 : 16, SPAN = LANES * OFFSETS_A_WARP;

__device__ inline u32 sum_of_bytes(u64 bytes, u32 count) {
  return count ? (bytes * 0x0101010101010101ull) >> 8 * (count - 1) & 255 : 0;
}

// A block owns the 32 rows of a tile, and takes SPAN offsets at a time. Most rows lack most offsets, so its warps first
// list those that each row has, with a lane for each row. `weight` has a row for each offset. `bias` may be null.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    convolve_depthwise(Rows features, Rows weight, const Feature* bias, Tiles tiles, Feature* out, u32 out_rows,
                       u32 channels) {
  __shared__ u32 sources[SPAN][TILE_ROWS];
  __shared__ u8 offsets[TILE_ROWS][SPAN + 4];  // the spare places spread the rows over the banks
  __shared__ u64 counts[TILE_ROWS];            // a byte from each warp
  const u32 tile = blockIdx.x, row = threadIdx.x / LANES, vector = blockIdx.y * LANES + threadIdx.x % LANES;
  const u32 target = tiles.targets(tile)[row], first = vector * VECTOR_VALUES;
  const bool is_used = target < out_rows && vector < features.vectors;
  const Column inputs = Column::of(features, vector), weights = Column::of(weight, vector);
  Sums sums = {};
  if (bias) {
#pragma unroll
    for (u32 i = 0; i < VECTOR_VALUES; i++) sums[i] = widen(bias[min(first + i, channels - 1)]);
  }

  for (u32 first_offset = 0; first_offset < tiles.offsets; first_offset += SPAN) {
    const u32 own = first_offset + warp_index() * OFFSETS_A_WARP;
    const u32 mask = own < tiles.offsets ? tiles.mask(own / 32, tile) >> own % 32 : 0;
    u32 found[OFFSETS_A_WARP], present = 0;
#pragma unroll
    for (u32 i = 0; i < OFFSETS_A_WARP; i++) {
      found[i] = mask >> i & 1 ? tiles.sources(tile, own)[i * TILE_ROWS + lane_index()] : ~0u;
    }
#pragma unroll
    for (u32 i = 0; i < OFFSETS_A_WARP; i++) present |= (u32)(found[i] < features.count) << i;
    ((u8*)&counts[lane_index()])[warp_index()] = __popc(present);
    __syncthreads();
    const u32 listed = is_used ? sum_of_bytes(counts[row], LANES) : 0;
    u8* next = offsets[lane_index()] + sum_of_bytes(counts[lane_index()], warp_index());
#pragma unroll
    for (u32 i = 0; i < OFFSETS_A_WARP; i++) sources[warp_index() * OFFSETS_A_WARP + i][lane_index()] = found[i];
#pragma unroll 1
    for (; present; present &= present - 1) *next++ = warp_index() * OFFSETS_A_WARP + __ffs(present) - 1;
    __syncthreads();

    u32 done = 0;
#pragma unroll 1
    for (; done + 2 <= listed; done += 2) {
      const u32 one = offsets[row][done], two = offsets[row][done + 1];
      const uint4 values[] = {inputs[sources[one][row]], inputs[sources[two][row]]};
      const uint4 factors[] = {weights[first_offset + one], weights[first_offset + two]};
      multiply_add(sums, values[0], factors[0]), multiply_add(sums, values[1], factors[1]);
    }
    if (done == listed) continue;
    const u32 last = offsets[row][done];
    multiply_add(sums, inputs[sources[last][row]], weights[first_offset + last]);
  }

  if (is_used) store_run(out + (u64)target * channels, first, channels, sums);
}

constexpr u32 PART_WARPS = 4, TILES_AT_ONCE = 8, IN_FLIGHT = 4, LINKS_AT_ONCE = WARP / LANES;

// The grid is [parts, offsets, runs of LANES vectors], and `parts` is [parts, offsets, the runs' values]. An offset's
// warps take its tiles in turn. Most rows of a tile lack the offset, so a warp first queues the links that there are.
extern "C" __global__ void __launch_bounds__(PART_WARPS* WARP)
    sum_depthwise_parts(Rows features, Rows gradient, Tiles tiles, Sum<Feature>* parts) {
  __shared__ uint2 queues[PART_WARPS][TILES_AT_ONCE * TILE_ROWS];
  __shared__ Sum<Feature> totals[PART_WARPS * LINKS_AT_ONCE][LANES * VECTOR_VALUES];
  uint2* const queue = queues[warp_index()];
  const u32 offset = blockIdx.y, lane = lane_index(), vector = blockIdx.z * LANES + lane % LANES;
  const u32 listed = min(tiles.list_lengths()[offset], tiles.count), warps = gridDim.x * PART_WARPS;
  const Column inputs = Column::of(features, vector), outputs = Column::of(gradient, vector);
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
      uint4 values[IN_FLIGHT], factors[IN_FLIGHT];
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        const uint2 link = queue[min(next + i * LINKS_AT_ONCE, queued - 1)];
        values[i] = inputs[link.x], factors[i] = outputs[link.y];
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (next + i * LINKS_AT_ONCE < queued) multiply_add(sums, values[i], factors[i]);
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
