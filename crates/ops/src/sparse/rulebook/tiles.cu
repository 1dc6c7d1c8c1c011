// Rearranges a neighbour table as tiles.cuh describes. No entry has two writers.
#include "tiles.cuh"

// As in tiles.rs.
constexpr u32 PHASES = 8;

// The rows are in the order of the low 16 bits of their keys. This sorts a block's rows, at most 512, by seven more
// bits, and gives the place that the thread's row comes from.
__device__ inline u32 refined_place(const u32* keys, u32 rows) {
  __shared__ u32 exchanged[2][512];
  const u32 first = blockIdx.x * blockDim.x, key = first + threadIdx.x < rows ? keys[first + threadIdx.x] : ~0u;
  u32 entry = key << 16 | (key >> 16 & 127) << 9 | threadIdx.x, turn = 0;
#pragma unroll
  for (u32 length = 2; length <= 512; length *= 2) {
    if (length > blockDim.x) break;
#pragma unroll
    for (u32 step = length / 2; step > 0; step /= 2) {
      // A bitonic merge, whose first step pairs the two halves from their ends.
      const u32 flip = 2 * step == length ? length - 1 : step;
      u32 other;
      if (step < WARP) {
        other = __shfl_xor_sync(ALL_LANES, entry, flip);
      } else {
        exchanged[turn ^= 1][threadIdx.x] = entry;
        __syncthreads();
        other = exchanged[turn][threadIdx.x ^ flip];
      }
      entry = threadIdx.x & step ? max(entry, other) : min(entry, other);
    }
  }
  return first + entry % 512;
}

// A warp transposes the 32 table rows of one tile, 32 offsets at a time, and notes which offsets occur.
// It leaves the tile's number of links at each offset in that offset's list, for the next kernel. `keys` may be null.
extern "C" __global__ void __launch_bounds__(512, 2)
    cut_tiles(const int* table, const int* order, const u32* keys, u32 rows, Tiles tiles) {
  const int lane = lane_index(), tile = thread_in_grid() / TILE_ROWS;
  auto& square = dynamic_shared<int[TILE_ROWS][33]>()[warp_index()];
  wait_for_previous_kernel();
  const u32 place = keys ? refined_place(keys, rows) : thread_in_grid();
  if (tile >= tiles.count) return;
  const int target = place < rows ? order[place] : -1;
  tiles.targets(tile)[lane] = target;
  const u32 phase = warp_sum((u32)max(target, 0) / TILE_ROWS) / ((rows + PHASES - 1) / PHASES);
  if (lane == 0) tiles.phases()[tile] = phase;
  for (int first = 0; first < tiles.offsets; first += 32) {
    int sources[TILE_ROWS], links = 0;
#pragma unroll
    for (int place = 0; place < TILE_ROWS; place++) {
      const int row = __shfl_sync(ALL_LANES, target, place);
      sources[place] = row >= 0 && first + lane < tiles.offsets ? table[(i64)row * tiles.offsets + first + lane] : -1;
    }
#pragma unroll
    for (int place = 0; place < TILE_ROWS; place++) links += (square[place][lane] = sources[place]) >= 0;
    if (first + lane < tiles.offsets) tiles.list(first + lane)[tile] = links;
    const u32 mask = __ballot_sync(ALL_LANES, links > 0);
    if (lane == 0) tiles.masks(first / 32)[tile] = mask;
    __syncwarp();
    for (u32 left = mask; left; left &= left - 1) {
      const int bit = __ffs(left) - 1;
      tiles.sources(tile, first + bit)[lane] = square[lane][bit];
    }
    __syncwarp();
  }
}

// A block of 32 warps lists the tiles that have one offset, or further on in the grid, those of one phase. A warp
// counts a run of tiles, then lists it.
extern "C" __global__ void __launch_bounds__(1024) list_tiles(Tiles tiles) {
  __shared__ u32 counts[32], link_counts[32], trio_counts[32];
  const u32 lane = lane_index(), warp = warp_index(), offset = min(blockIdx.x, tiles.offsets);
  const u32 run = (tiles.count + 1023) / 1024 * 32, begin = warp * run, phase = blockIdx.x - offset;
  const bool is_phase = offset == tiles.offsets;
  const u32* const words = is_phase ? tiles.phases() : tiles.masks(offset / 32);
  // Bit 0 is set if a tile is listed. Those above it are the next offsets, or say that its phase is an earlier one.
  auto bits = [&](u32 tile) -> u32 {
    const u32 word = tile < tiles.count ? words[tile] : is_phase ? PHASES : 0;
    return is_phase ? (word == phase) | (word < phase) << 1 : word >> offset % 32 & 7;
  };
  wait_for_previous_kernel();
  u32 count = 0, links = 0, trios = 0;
#pragma unroll 8
  for (u32 tile = begin + lane; tile < begin + run; tile += 32) {
    count += bits(tile) & 1, trios += bits(tile) > 0;
    links += tile < tiles.count && !is_phase ? tiles.list(offset)[tile] : 0;
  }
  count = warp_sum(count), links = warp_sum(links), trios = warp_sum(trios);
  if (lane == 0) counts[warp] = count, link_counts[warp] = links, trio_counts[warp] = trios;
  __syncthreads();
  const u32 length = warp_sum(counts[lane]);
  links = warp_sum(link_counts[lane]), trios = warp_sum(trio_counts[lane]);
  u32 next = warp_sum(lane < warp ? counts[lane] : 0) + (is_phase ? trios - length : 0);
  for (u32 tile = begin + lane; tile < begin + run; tile += 32) {
    const u32 present = __ballot_sync(ALL_LANES, bits(tile) & 1);
    if (present >> lane & 1) tiles.list(offset)[next + __popc(present & lanes_below())] = tile;
    next += __popc(present);
  }
  if (threadIdx.x > 0 || is_phase) return;
  tiles.list_lengths()[offset] = length, tiles.link_counts()[offset] = links, tiles.trio_counts()[offset] = trios;
}
