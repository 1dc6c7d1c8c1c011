// Lists the best targets of a row. A warp owns a row, and a lane one target of each tile of 32.
//
// A tile is skipped only when its bound shows that it cannot matter, so the row's least value and the bound on what is
// not listed are exact. Candidates are ranked with random noise of up to epsilon, so that nearby points do not all
// choose the same candidates.
#pragma once
#include "tiles.cuh"

constexpr u32 TILES_AT_ONCE = 4;
constexpr u32 DISOWNED = ~0u;

__device__ inline int first_lane(bool holds) { return __ffs(__ballot_sync(ALL_LANES, holds)) - 1; }

// The two best candidates that a lane has seen, and the best key that it has dropped.
struct TopTwo {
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

  // The candidates so far belong to another part of the scan. They stay only to keep worse ones out.
  __device__ void disown() { first_target = second_target = DISOWNED; }

  __device__ void include(const TopTwo& other) {
    if (other.first_target != DISOWNED) offer(other.first, other.first_target);
    if (other.second_target != DISOWNED) offer(other.second, other.second_target);
    dropped = min(dropped, other.dropped);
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

// What a lane has found in its part of a row's scan.
struct Findings {
  TopTwo top;
  Work least, skipped;
};

struct Scan {
  const Auction& auction;
  u32 row;
  Point bidder = auction.bidder_points()[row];
  Work weight = bidder.tag, grain = auction.epsilon * (Work)0x1p-32;
  u32 seed = scramble(row + auction.salt * 0x632be5abu) | 1;
  u32 nearest = 0;
  TopTwo top;
  Work least = infinity<Work>(), limit = least, skipped = least;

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
      points[at] = auction.target_points()[targets[at]];
      prices[at] = max(auction.prices()[targets[at]], lanes ? (Work)0 : infinity<Work>());
      lanes &= ~(1u << lane);
    }
#pragma unroll
    for (u32 at = 0; at < TILES_AT_ONCE; at++) {
      Work distance = auction.from_squared(auction.squared_distance<Work>(bidder, row, points[at], targets[at]));
      Work value = fma(distance, weight, prices[at]);
      least = min(least, value);
      top.offer(fma((Work)(seed * points[at].tag), grain, value), targets[at]);
    }
    // The worst lane's best is well beyond the 32nd best.
    Work best = lowest(least), spread = highest(top.first) - best;
    limit = min(limit, best + max((Work)0.7 * spread - auction.epsilon, (Work)0));
  }

  // Calls `look` with this lane's tile of each supertile that may hold a value below `ceiling()`, which can fall
  // meanwhile. Only every `parts`-th supertile counts. Returns a bound on the others of those.
  template <typename Ceiling, typename Look>
  __device__ Work for_each_supertile(u32 part, u32 parts, Ceiling ceiling, Look look) const {
    Work skipped = infinity<Work>();
#if SHARED
    for (u32 first = 0; first < auction.tiles(); first += WARP) look(first + lane_index());
#else
    // Starting near the best supertile lowers the ceiling soonest.
    for (u32 done = part; done < auction.supertiles(); done += WARP * parts) {
      const u32 turn = done + lane_index() * parts;
      const u32 supertile = min(nearest + turn, nearest + turn - auction.supertiles());
      Work bound = turn < auction.supertiles() ? supertile_bound(auction, bidder, supertile) : infinity<Work>();
      while (const u32 lanes = __ballot_sync(ALL_LANES, bound < ceiling())) {
        const int lane = __ffs(lanes) - 1;
        look(__shfl_sync(ALL_LANES, supertile, lane) * WARP + lane_index());
        if (lane == lane_index()) bound = infinity<Work>();
      }
      skipped = min(skipped, bound);
    }
#endif
    return skipped;
  }

  __device__ Work jittered(Work bound, u32 index) const {
    return fma((Work)(seed * (index + 1) * (seed + 2 * index)), grain, bound);
  }

  __device__ void find_nearest_supertile() {
    Work best = infinity<Work>();
#pragma unroll 4
    for (u32 supertile = lane_index(); supertile < auction.supertiles(); supertile += WARP) {
      const Work key = jittered(supertile_bound(auction, bidder, supertile), supertile);
      if (key < best) best = key, nearest = supertile;
    }
    nearest = __shfl_sync(ALL_LANES, nearest, first_lane(best == lowest(best)));
  }

  // The supertile of the best target in the row's old list.
  __device__ u32 last_supertile() const {
    const u32 target = auction.candidates(row)[lane_index()];
    const Work value = auction.costs(min(row, auction.bidders))[lane_index()] + auction.prices()[target];
    return __shfl_sync(ALL_LANES, target, first_lane(value == lowest(value))) / (WARP * WARP);
  }

  // Visits a few promising tiles, and returns this lane's, if any.
  __device__ u32 start() {
    Work best_key = infinity<Work>();
    u32 start_tile = 0;
    auto look = [&](u32 tile) {
      const Work key = tile < auction.tiles() ? jittered(tile_bound(auction, bidder, tile), tile) : infinity<Work>();
      if (key < best_key) best_key = key, start_tile = tile;
    };
    if (!SHARED && uniformly(auction.has_lists)) {
      nearest = last_supertile();
      look(nearest * WARP + lane_index());
    } else {
      if (!SHARED) find_nearest_supertile();
      for_each_supertile(0, 1, [&] { return lowest(best_key) - auction.epsilon; }, look);
    }
    u32 start_tiles = 0;
#pragma unroll 1
    for (u32 at = 0; at < TILES_AT_ONCE; at++) {
      const u32 best = __ballot_sync(ALL_LANES, best_key == lowest(best_key) && best_key < infinity<Work>());
      start_tiles |= best & -best;
      if (start_tiles >> lane_index() & 1) best_key = infinity<Work>();
    }
    const u32 visited_tile = start_tiles >> lane_index() & 1 ? start_tile : ~0u;
    visit(start_tiles, start_tile);
    return visited_tile;
  }

  // All parts of a row start alike, and then divide the supertiles.
  __device__ void search(u32 part = 0, u32 parts = 1) {
    const u32 visited_tile = start();
    if (part > 0) top.disown();
    const Work beyond = for_each_supertile(part, parts, [&] { return limit; }, [&](u32 tile) {
      const bool is_new = tile < auction.tiles() && tile != visited_tile;
      Work bound = is_new ? tile_bound(auction, bidder, tile) : infinity<Work>();
      while (u32 lanes = __ballot_sync(ALL_LANES, bound < limit)) {
        u32 wanted = lanes;
        visit(lanes, tile);
        if ((wanted ^ lanes) >> lane_index() & 1) bound = infinity<Work>();
      }
      skipped = min(skipped, bound);
    });
    skipped = min(skipped, beyond);
  }

  __device__ Findings findings() const { return {top, least, skipped}; }

  __device__ void include(const Findings& other) {
    top.include(other.top), least = min(least, other.least), skipped = min(skipped, other.skipped);
  }

  __device__ void write_list() {
    top.settle();
    // With fewer than 32 targets, a list has spare entries. They name a padding target, whose infinite price keeps even
    // dummy rows from choosing it.
    const bool filled = top.first < infinity<Work>();
    const u32 target = filled ? top.first_target : auction.padded() - 1;
    auction.candidates(row)[lane_index()] = target;
    const Work cost = filled ? auction.cost(bidder, row, auction.target_points()[target], target) : infinity<Work>();
    if (bidder.tag) auction.costs(row)[lane_index()] = cost;
    Work bound = lowest(min(skipped, max(top.dropped - auction.epsilon, (Work)0))), best = lowest(least);
    if (lane_index() == 0) auction.bounds()[row] = auction.trusted_bounds()[row] = bound, auction.least()[row] = best;
  }
};
