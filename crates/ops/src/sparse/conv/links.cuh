// How a warp of the weight gradient finds the links of its block's share.
#pragma once
#include "shares.cuh"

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
    listed = min(tiles.list_lengths()[share.job], tiles.count);
    length = share.turns(listed);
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
    const u32 at = share.place(first + lane_index() % BATCH);
    tile = at < listed ? tiles.list(share.job)[at] : NONE;
  }

  __device__ void read_links() {
    const u32 row = warp_index() * OWN_ROWS + lane_index() % OWN_ROWS;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const u32 own = __shfl_sync(ALL_LANES, tile, i * WARPS + lane_index() / OWN_ROWS);
      coming[i] = {NONE, NONE};
      if (own < tiles.count) coming[i] = {tiles.sources(own, share.job)[row], tiles.targets(own)[row]};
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
