// Shares the making of lists among the blocks that work on a pair.
#pragma once
#include "pause.cuh"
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

#if SHARED
// This block's part of the waiting rows, once the floors are set.
__device__ __noinline__ void scan_rows(Auction auction, u32 count, u32 rank, u32 blocks) {
  crew_sync();
  auction.far = uniformly(auction.far), auction.targets = uniform(auction.targets);
  for (u32 slot = uniform(warp_index()) * blocks + rank; uniformly(slot < count); slot += blockDim.x / WARP * blocks) {
    Scan scan{auction, auction.waiting()[slot]};
    scan.search(), scan.write_list();
  }
}
#else
// All waiting rows, once the floors are set.
__device__ __noinline__ void scan_rows(Auction auction, u32 count) {
  crew_sync();
  auction.far = uniformly(auction.far), auction.targets = uniform(auction.targets);
  for_each_warp_or_pause(count, [&](u32 slot) {
    Scan scan{auction, auction.waiting()[slot]};
    scan.search(), scan.write_list();
  });
}

// The same with several warps to a row, which all fit the crew at once. A few rows visit a hundred times as many tiles
// as most do, and everyone waits for them.
__device__ __noinline__ void scan_rows_in_parts(Auction auction, u32 count, u32 parts) {
  __shared__ __align__(16) u8 space[MAX_THREADS * sizeof(Findings)];
  Findings* findings = (Findings*)space + threadIdx.x;
  crew_sync();
  auction.far = uniformly(auction.far), auction.targets = uniform(auction.targets);
  const u32 part = uniform(warp_index() % parts), slot = uniform(warp_index() / parts * crew_blocks() + crew_rank());
  Scan scan{auction, auction.waiting()[min(slot, count - 1)]};
  if (uniformly(slot < count)) scan.search(part, parts), *findings = scan.findings();
  __syncthreads();
  if (uniformly(slot >= count || part > 0)) return;
  for (u32 other = 1; other < parts; other++) scan.include(findings[other * WARP]);
  scan.write_list();
}
#endif

// Gives the first `count` waiting rows new lists. The crew has met at a barrier since prices or owners last changed.
// It may pause.
__device__ inline void refill(Auction auction, Team& team, u32 count) {
  if (uniformly(count == 0)) return;
  const bool is_new = !is_paused();
  auction.salt = team.refills += is_new;
  __syncthreads();
  if (uniformly(is_new && auction.far && (!team.tilted || count * TILTING_SHARE >= auction.targets))) {
    find_tilts(auction, team.tilted), team.tilted = true;
    crew_sync();
  }
#if SHARED
  const bool helped = uniformly(team.blocks > 1 && count >= MIN_TEAM_ROWS);
  find_floors(auction, auction.prices(), helped ? auction.global_prices() : nullptr);
  if (helped) {
    if (threadIdx.x == 0) auction.request() = {count, auction.targets, auction.salt, auction.far, auction.epsilon};
    team.sync();
  }
  scan_rows(auction, count, 0, helped ? team.blocks : 1);
  if (helped) team.sync();
  crew_sync();
#else
  if (is_new) find_floors(auction);
  const u32 warps = blockDim.x / WARP, rows_in_block = (count + crew_blocks() - 1) / crew_blocks();
  const u32 parts = 1u << (31 - __clz(min(warps / rows_in_block, auction.supertiles()) | 1));
  if (uniformly(parts == 1)) return scan_rows(auction, count);
  if (is_new) scan_rows_in_parts(auction, count, parts);
  // Otherwise all such refills of a step are short together.
  if (WIDE || sizeof(Work) == 8) pause_if(is_new && is_late());
  else crew_sync();
#endif
}

#if SHARED
// The main loop of a block that does not lead its team. A team with helpers works on one pair only.
__device__ inline void run_helper(Auction auction, Team& team, u32 rank) {
  for (u32 known_targets = 0;; known_targets = auction.targets) {
    team.sync();
    const RefillRequest request = auction.request();
    if (request.count == 0) return;
    auction.targets = request.targets, auction.salt = request.salt;
    auction.far = request.far, auction.epsilon = request.epsilon;
    // The targets change once if the pair starts again with its padding.
    if (auction.targets != known_targets) find_boxes(auction);
    find_floors(auction, auction.global_prices(), auction.prices());
    scan_rows(auction, request.count, rank, team.blocks);
    team.sync();
  }
}

__device__ inline void stop_helpers(const Auction& auction, Team& team) {
  if (threadIdx.x == 0) auction.request() = {};
  team.sync();
}
#endif
