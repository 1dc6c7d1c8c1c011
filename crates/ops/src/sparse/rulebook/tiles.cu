// Rearranges a neighbour table as tiles.cuh describes. No entry has two writers.
#include "tiles.cuh"

constexpr int CUT_WARPS = 4;

// A warp transposes the 32 table rows of one tile, 32 offsets at a time, and notes which offsets occur.
// It leaves the tile's number of links at each offset in that offset's list, for the next kernel.
extern "C" __global__ void __launch_bounds__(32 * CUT_WARPS)
    cut_tiles(const int* table, const int* order, int rows, Tiles tiles) {
  __shared__ int squares[CUT_WARPS][TILE_ROWS][33];
  const int lane = threadIdx.x % 32, tile = blockIdx.x * CUT_WARPS + threadIdx.x / 32;
  wait_for_previous_kernel();
  if (tile >= tiles.count) return;
  auto& square = squares[threadIdx.x / 32];
  const int target = tile * TILE_ROWS + lane < rows ? order[tile * TILE_ROWS + lane] : -1;
  tiles.targets(tile)[lane] = target;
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

// A block of 32 warps lists the tiles that have one offset. A warp counts a run of tiles, then lists it.
extern "C" __global__ void __launch_bounds__(1024) list_tiles(Tiles tiles) {
  __shared__ int counts[32], link_counts[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, offset = blockIdx.x;
  const int run = (tiles.count + 1023) / 1024 * 32, begin = warp * run;
  const u32* const masks = tiles.masks(offset / 32);
  auto has = [&](int tile) { return tile < tiles.count ? masks[tile] >> offset % 32 & 1 : 0; };
  wait_for_previous_kernel();
  int count = 0, links = 0;
#pragma unroll 8
  for (int tile = begin + lane; tile < begin + run; tile += 32) {
    count += has(tile);
    links += tile < tiles.count ? tiles.list(offset)[tile] : 0;
  }
  count = warp_sum(count), links = warp_sum(links);
  if (lane == 0) counts[warp] = count, link_counts[warp] = links;
  __syncthreads();
  const int length = warp_sum(counts[lane]);
  int next = warp_sum(lane < warp ? counts[lane] : 0);
  for (int tile = begin + lane; tile < begin + run; tile += 32) {
    const u32 present = __ballot_sync(ALL_LANES, has(tile));
    if (present >> lane & 1) tiles.list(offset)[next + __popc(present & lanes_below())] = tile;
    next += __popc(present);
  }
  links = warp_sum(link_counts[lane]);
  if (threadIdx.x == 0) tiles.list_lengths()[offset] = length, tiles.link_counts()[offset] = links;
}
