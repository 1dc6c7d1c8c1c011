// Lists the best targets of a row. A warp owns a row, and a lane one target of each tile of 32.
//
// A tile is skipped when its box and least price show that it cannot matter, so the row's least value
// and the bound on what is not listed are exact. Candidates are ranked with a random extra of up to
// epsilon, so that rows with equal tastes list different targets.
#pragma once
#include "market.cuh"

constexpr u32 TILES_AT_ONCE = 4;
// Fewer rows than this are not worth two barriers across blocks.
constexpr u32 LEAST_TEAM_ROWS = 33;

// For values that are not negative.
__device__ inline Work lowest(Work value) { return from_bits(warp_min(to_bits(value))); }
__device__ inline Work highest(Work value) { return from_bits(warp_max(to_bits(value))); }
__device__ inline int first_lane(bool holds) { return __ffs(__ballot_sync(ALL_LANES, holds)) - 1; }

// The two best candidates that a lane has seen, and the best key that it has dropped.
struct Leaders {
  Work first = infinity<Work>(), second = first, dropped = first;
  u32 first_target = 0, second_target = 0;

  __device__ void offer(Work key, u32 target) {
    const u32 loser = key < first ? first_target : target;
    first_target = key < first ? target : first_target;
    second_target = key < second ? loser : second_target;
    dropped = min(dropped, max(second, key));
    second = min(second, max(first, key));
    first = min(first, key);
  }

  // Leaves the warp's 32 best in `first`.
  __device__ void settle() {
    for (;;) {
      Work rising = lowest(second), falling = highest(first);
      if (rising >= falling) break;
      int from = first_lane(second == rising), to = first_lane(first == falling);
      u32 target = __shfl_sync(ALL_LANES, second_target, from);
      if (lane_index() == from) second = infinity<Work>();
      if (lane_index() == to) dropped = min(dropped, first), first = rising, first_target = target;
    }
    dropped = min(dropped, second);
  }
};

struct Scan {
  const Market& market;
  u32 row;
  Point bidder = market.bidder_points()[row];
  Work weight = bidder.tag, grain = market.epsilon * (Work)0x1p-32;
  u32 seed = scramble(row + market.salt * 0x632be5abu) | 1;
  Leaders leaders;
  Work least = infinity<Work>(), limit = least;

  __device__ Work tile_bound(u32 tile) const {
    const Four<Work> low = market.lows()[tile], high = market.highs()[tile];
    const Work cost = market.box_cost(bidder, {low.at[0], low.at[1], low.at[2]}, {high.at[0], high.at[1], high.at[2]});
    return fma(cost, weight, low.at[3]);
  }

  // Visits the tiles of the last few lanes in `lanes`, takes those lanes out, and tightens the limit.
  // There is no branch, so that all loads are in flight at once: a spare visit finds infinite prices.
  __device__ void visit(u32& lanes, u32 own_tile) {
    u32 targets[TILES_AT_ONCE];
    Point points[TILES_AT_ONCE];
    Work prices[TILES_AT_ONCE];
#pragma unroll
    for (u32 at = 0; at < TILES_AT_ONCE; at++) {
      const int lane = 31 - __clz(lanes | 1);
      const u32 tile = __shfl_sync(ALL_LANES, own_tile, lane);
      targets[at] = tile * WARP + lane_index();
      points[at] = market.target_points()[targets[at]];
      prices[at] = max(market.prices()[targets[at]], lanes ? (Work)0 : infinity<Work>());
      lanes &= ~(1u << lane);
    }
#pragma unroll
    for (u32 at = 0; at < TILES_AT_ONCE; at++) {
      Work distance = market.from_squared(market.squared_distance<Work>(bidder, row, points[at], targets[at]));
      Work value = fma(distance, weight, prices[at]);
      least = min(least, value);
      leaders.offer(fma((Work)(seed * points[at].tag), grain, value), targets[at]);
    }
    // The worst lane's best is well beyond the 32nd best.
    Work best = lowest(least), spread = highest(leaders.first) - best;
    limit = min(limit, best + max((Work)0.7 * spread - market.epsilon, (Work)0));
  }

  __device__ void run() {
    const u32 tiles = market.tiles();
    Work promise = infinity<Work>();
    u32 opener = 0;
#pragma unroll 2
    for (u32 tile = lane_index(); tile < tiles; tile += WARP) {
      Work key = fma((Work)(seed * (tile + 1) * (seed + 2 * tile)), grain, tile_bound(tile));
      if (key < promise) promise = key, opener = tile;
    }
    u32 openers = 0;
#pragma unroll 1
    for (u32 at = 0; at < min(TILES_AT_ONCE, tiles); at++) {
      const u32 best = __ballot_sync(ALL_LANES, promise == lowest(promise));
      openers |= best & -best;
      if (openers >> lane_index() & 1) promise = infinity<Work>();
    }
    const u32 opened = openers >> lane_index() & 1 ? opener : ~0u;
    visit(openers, opener);

    Work skipped = infinity<Work>();
    for (u32 tile = lane_index(); tile - lane_index() < tiles; tile += WARP) {
      Work bound = tile < tiles && tile != opened ? tile_bound(tile) : infinity<Work>();
      while (u32 lanes = __ballot_sync(ALL_LANES, bound < limit)) {
        u32 wanted = lanes;
        visit(lanes, tile);
        if ((wanted ^ lanes) >> lane_index() & 1) bound = infinity<Work>();
      }
      skipped = min(skipped, bound);
    }

    leaders.settle();
    const u32 target = leaders.first_target;
    const bool filled = leaders.first < infinity<Work>();
    market.candidates(row)[lane_index()] = target;
    const Work cost = filled ? market.cost(bidder, row, market.target_points()[target], target) : infinity<Work>();
    if (bidder.tag) market.costs(row)[lane_index()] = cost;
    Work bound = lowest(min(skipped, max(leaders.dropped - market.epsilon, (Work)0))), best = lowest(least);
    if (lane_index() == 0) market.bounds()[row] = bound, market.least()[row] = best;
  }
};

__device__ __noinline__ void find_boxes(Market market) {
  for_each(market.padded(), [&](u32 target) {
    const Point point = market.target_points()[target];
    const Four<Work> low{warp_min(point.x), warp_min(point.y), warp_min(point.z)};
    const Four<Work> high{warp_max(point.x), warp_max(point.y), warp_max(point.z)};
    if (lane_index() == 0) market.lows()[target / WARP] = low, market.highs()[target / WARP] = high;
  });
  __syncthreads();
}

// Finds each tile's least price, and copies the prices where asked.
__device__ __noinline__ void find_floors(Market market, const Work* prices, Work* copy) {
#pragma unroll 2
  for (u32 at = threadIdx.x; at < market.padded() / 4; at += blockDim.x) {
    Four<Work> four = ((const Four<Work>*)prices)[at];
    if (copy) ((Four<Work>*)copy)[at] = four;
    Work floor = min(min(four.at[0], four.at[1]), min(four.at[2], four.at[3]));
    for (int step = 1; step < 8; step *= 2) floor = min(floor, __shfl_xor_sync(ALL_LANES, floor, step));
    if (at % 8 == 0) market.lows()[at / 8].at[3] = floor;
  }
}

// This block's part of the waiting rows.
__device__ __noinline__ void scan_rows(Market market, u32 count, u32 rank, u32 blocks) {
  // The shuffle lets the compiler see that a warp stays together.
  for (u32 slot = __shfl_sync(ALL_LANES, warp_index(), 0) * blocks + rank; slot < count;
       slot += blockDim.x / WARP * blocks) {
    Scan{market, market.waiting()[slot]}.run();
  }
}

// Gives the first `count` waiting rows new lists. The result does not depend on who helps.
__device__ inline void refill(Market& market, GridBarrier& team, u32 count) {
  if (count == 0) return;
  const bool helped = team.blocks > 1 && count >= LEAST_TEAM_ROWS;
  market.salt++;
  __syncthreads();
  find_floors(market, market.prices(), SHARED && helped ? market.global_prices() : nullptr);
  if (helped && threadIdx.x == 0) *market.column<Orders>() = {count, market.targets, market.salt, market.epsilon};
  if (helped) team.sync();
  else __syncthreads();
  scan_rows(market, count, 0, helped ? team.blocks : 1);
  if (helped) team.sync();
  else __syncthreads();
}

// The life of a block that does not lead its team. Such a team has one pair only.
__device__ inline void help(Market market, GridBarrier& team, u32 rank) {
  for (bool first = true;; first = false) {
    team.sync();
    const Order order = *market.column<Orders>();
    if (order.count == 0) return;
    market.targets = order.targets, market.salt = order.salt, market.epsilon = order.epsilon;
    if (SHARED && first) find_boxes(market);
    if (SHARED) find_floors(market, market.global_prices(), market.prices());
    __syncthreads();
    scan_rows(market, order.count, rank, team.blocks);
    team.sync();
  }
}

__device__ inline void dismiss(const Market& market, GridBarrier& team) {
  if (threadIdx.x == 0) *market.column<Orders>() = {};
  team.sync();
}
