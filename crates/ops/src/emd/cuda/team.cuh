// Shares the making of lists among the blocks that work on a pair. The result does not depend on who helps.
#pragma once
#include "scan.cuh"

// Fewer rows than this are not worth two barriers across blocks.
constexpr u32 MIN_TEAM_ROWS = 33;
// The tilts are worked out again before a refill of one in this many rows.
constexpr u32 TILTING_SHARE = 16;

struct Team : GridBarrier {
  // Both start anew with each pair.
  u32 refills;
  bool tilted;
};

// This block's part of the waiting rows, once all its threads have set the floors.
__device__ __noinline__ void scan_rows(Auction auction, u32 count, u32 rank, u32 blocks) {
  __syncthreads();
  auction.far = uniformly(auction.far), auction.targets = uniform(auction.targets);
  for (u32 slot = own_warp() * blocks + rank; uniformly(slot < count); slot += blockDim.x / WARP * blocks) {
    Scan{auction, auction.waiting()[slot]}.run();
  }
}

// Gives the first `count` waiting rows new lists.
__device__ inline void refill(Auction auction, Team& team, u32 count) {
  if (uniformly(count == 0)) return;
  const bool helped = uniformly(team.blocks > 1 && count >= MIN_TEAM_ROWS);
  auction.salt = ++team.refills;
  __syncthreads();
  if (uniformly(auction.far && (!team.tilted || count * TILTING_SHARE >= auction.targets))) {
    find_tilts(auction, team.tilted), team.tilted = true;
    __syncthreads();
  }
#if SHARED
  find_floors(auction, auction.prices(), helped ? auction.global_prices() : nullptr);
#else
  find_floors(auction);
#endif
  if (helped) {
    if (threadIdx.x == 0) auction.request() = {count, auction.targets, auction.salt, auction.far, auction.epsilon};
    team.sync();
  }
  scan_rows(auction, count, 0, helped ? team.blocks : 1);
  if (helped) team.sync();
  __syncthreads();
}

// The main loop of a block that does not lead its team. A team with helpers works on one pair only.
__device__ inline void run_helper(Auction auction, Team& team, u32 rank) {
  for ([[maybe_unused]] bool first = true;; first = false) {
    team.sync();
    const RefillRequest request = auction.request();
    if (request.count == 0) return;
    auction.targets = request.targets, auction.salt = request.salt;
    auction.far = request.far, auction.epsilon = request.epsilon;
#if SHARED
    if (first) find_boxes(auction);
    find_floors(auction, auction.global_prices(), auction.prices());
#endif
    scan_rows(auction, request.count, rank, team.blocks);
    team.sync();
  }
}

__device__ inline void stop_helpers(const Auction& auction, Team& team) {
  if (threadIdx.x == 0) auction.request() = {};
  team.sync();
}
