// Shares the making of lists among the blocks that work on a pair. The result does not depend on who helps.
#pragma once
#include "scan.cuh"

// Fewer rows than this are not worth two barriers across blocks.
constexpr u32 LEAST_TEAM_ROWS = 33;
// The tilts are worked out again before a refill of one in this many rows.
constexpr u32 TILTING_SHARE = 16;

struct Team : GridBarrier {
  // Both start anew with each pair.
  u32 refills;
  bool tilted;
};

// This block's part of the waiting rows, once all its threads have set the floors.
__device__ __noinline__ void scan_rows(Market market, u32 count, u32 rank, u32 blocks) {
  __syncthreads();
  market.far = agreed(market.far), market.targets = uniform(market.targets);
  for (u32 slot = own_warp() * blocks + rank; agreed(slot < count); slot += blockDim.x / WARP * blocks) {
    Scan{market, market.waiting()[slot]}.run();
  }
}

// Gives the first `count` waiting rows new lists.
__device__ inline void refill(Market market, Team& team, u32 count) {
  if (agreed(count == 0)) return;
  const bool helped = agreed(team.blocks > 1 && count >= LEAST_TEAM_ROWS);
  market.salt = ++team.refills;
  __syncthreads();
  if (agreed(market.far && (!team.tilted || count * TILTING_SHARE >= market.targets))) {
    find_tilts(market, team.tilted), team.tilted = true;
    __syncthreads();
  }
#if SHARED
  find_floors(market, market.prices(), helped ? market.global_prices() : nullptr);
#else
  find_floors(market);
#endif
  if (helped) {
    if (threadIdx.x == 0) market.order() = {count, market.targets, market.salt, market.far, market.epsilon};
    team.sync();
  }
  scan_rows(market, count, 0, helped ? team.blocks : 1);
  if (helped) team.sync();
  __syncthreads();
}

// The main loop of a block that does not lead its team. A team with helpers works on one pair only.
__device__ inline void help(Market market, Team& team, u32 rank) {
  for ([[maybe_unused]] bool first = true;; first = false) {
    team.sync();
    const Order order = market.order();
    if (order.count == 0) return;
    market.targets = order.targets, market.salt = order.salt, market.far = order.far, market.epsilon = order.epsilon;
#if SHARED
    if (first) find_boxes(market);
    find_floors(market, market.global_prices(), market.prices());
#endif
    scan_rows(market, order.count, rank, team.blocks);
    team.sync();
  }
}

__device__ inline void dismiss(const Market& market, Team& team) {
  if (threadIdx.x == 0) market.order() = {};
  team.sync();
}
