// How the blocks of the weight gradient share a rulebook's links, and how a warp finds its own.
//
// An offset's tiles are dealt out in turn to its strands, whose number follows its links. Every block takes equally
// many successive strands. So all get about the same work, and move through the tiles at the same pace, which lets them
// find each other's rows in the cache.
#pragma once
#include "tiles.cuh"

// A block's `count` strands from `first` on, among the `strands` of one offset.
struct Share {
  u32 offset, first, count, strands;
};

// The sums of block b for offset k are part b + k. These are the parts of one offset.
struct Span {
  u32 first, count;
};

// Calls `work` with each share of a block, and the span of its offset. Every offset has a strand. With at most
// 2,048 blocks, there are fewer than 50,000 strands.
template <typename Work>
__device__ inline void for_each_share(Tiles tiles, u32 block, u32 blocks, Work work) {
  auto links = [&](u32 offset) -> u64 { return offset < tiles.offsets ? tiles.link_counts()[offset] + 1ull : 0; };
  u64 total = 0, before = 0;
  for (u32 offset = lane_index(); offset < tiles.offsets; offset += WARP) total += links(offset);
  total = warp_sum(total);
  // Starting on an offset takes as long as some 512 links, so smaller strands would not even out the work.
  const u32 least = (tiles.offsets + blocks - 1) / blocks;
  const u32 each = max((u32)min((total / 512 + tiles.offsets) / blocks, 12ull + 4 * least), least);
  const u32 begin = block * each, end = begin + each;
  for (u32 base = 0, dealt = 0; dealt < end; base += WARP) {
    const u64 so_far = before + warp_running_sum(links(base + lane_index()));
    const u32 last = min(base + lane_index() + 1, tiles.offsets) + (each * blocks - tiles.offsets) * so_far / total;
    const u32 below = __shfl_up_sync(ALL_LANES, last, 1), first = lane_index() ? below : dealt;
    for (u32 left = __ballot_sync(ALL_LANES, first < end && last > begin && first < last); left; left &= left - 1) {
      const u32 lane = __ffs(left) - 1, offset = base + lane;
      const u32 from = __shfl_sync(ALL_LANES, first, lane), to = __shfl_sync(ALL_LANES, last, lane);
      work(Share{offset, max(from, begin) - from, min(to, end) - max(from, begin), to - from},
           Span{from / each + offset, (to - 1) / each - from / each + 1});
    }
    before = __shfl_sync(ALL_LANES, so_far, WARP - 1), dealt = __shfl_sync(ALL_LANES, last, WARP - 1);
  }
}

struct alignas(8) Link {
  u32 source, target;
};

// The links of a share that one of a block's WARPS warps gathers: those in its own rows of each tile, with no gaps.
// It reads the tiles in batches, one batch ahead of their use, and their numbers two ahead.
template <u32 WARPS, int AT_ONCE>
struct LinkQueue {
  static constexpr u32 OWN_ROWS = TILE_ROWS / WARPS, BATCH = 8, LOADS = BATCH / WARPS, NONE = ~0u;
  using Storage = Link[BATCH * OWN_ROWS + 2 * AT_ONCE];

  const Tiles tiles;
  const Share share;
  Link* const queue;
  u32 listed, length, taken = 0, tile;
  int front = 0, back = 0;
  Link coming[LOADS];

  __device__ LinkQueue(Tiles tiles, Share share, Storage& storage) : tiles(tiles), share(share), queue(storage) {
    listed = min(tiles.list_lengths()[share.offset], tiles.count);
    length = (listed + share.strands - 1) / share.strands * share.count;
    if (lane_index() < AT_ONCE) queue[lane_index()] = {NONE, NONE};
    __syncwarp();
    read_tile(0);
    read_links();
  }

  // Moves on to the next AT_ONCE links, and says if there are any. Links to no row follow the last.
  __device__ bool advance() {
    front = min(front + AT_ONCE, back);
#pragma unroll 1
    while (back - front < AT_ONCE && taken < length) refill();
    return front < back;
  }

  __device__ Link at(u32 row) const { return queue[front + row]; }

  __device__ void read_tile(u32 first) {
    const u32 turn = first + lane_index() % BATCH;
    // Neighbouring tiles are equally full, so a prime above any number of strands scatters those of a block.
    const u32 strand = (share.first + turn % share.count) * 82003 % share.strands;
    const u32 at = turn / share.count * share.strands + strand;
    tile = at < listed ? tiles.list(share.offset)[at] : NONE;
  }

  __device__ void read_links() {
    const u32 row = warp_index() * OWN_ROWS + lane_index() % OWN_ROWS;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const u32 own = __shfl_sync(ALL_LANES, tile, i * WARPS + lane_index() / OWN_ROWS);
      coming[i] = {NONE, NONE};
      if (own < tiles.count) coming[i] = {tiles.sources(own, share.offset)[row], tiles.targets(own)[row]};
    }
    read_tile(taken + BATCH);
  }

  __device__ void refill() {
    const Link kept = at(lane_index() % AT_ONCE);
    back -= front, front = 0;
    __syncwarp();
    if (lane_index() < back) queue[lane_index()] = kept;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const u32 found = __ballot_sync(ALL_LANES, coming[i].source != NONE);
      if (coming[i].source != NONE) queue[back + __popc(found & lanes_below())] = coming[i];
      back += __popc(found);
    }
    if (lane_index() < AT_ONCE) queue[back + lane_index()] = {NONE, NONE};
    __syncwarp();
    taken += BATCH;
    read_links();
  }
};
