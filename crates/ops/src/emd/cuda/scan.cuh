// Lists the best targets of a row. A warp owns a row, and a lane one target of each tile of 32.
//
// A tile is skipped only when its bound shows that it cannot matter, so the row's least value and the bound on what is
// not listed are exact. Candidates are ranked with random noise of up to epsilon, so that nearby points do not all
// choose the same candidates.
#pragma once
#include "tiles.cuh"

constexpr u32 TILES_AT_ONCE = 4;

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
  u32 nearest = 0;
  Leaders leaders;
  Work least = infinity<Work>(), limit = least;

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

  // Calls `look` with this lane's tile of each supertile that may hold a value below `ceiling()`, which can fall
  // meanwhile. Returns a bound on the other supertiles.
  template <typename Ceiling, typename Look>
  __device__ Work for_each_district(Ceiling ceiling, Look look) const {
    Work skipped = infinity<Work>();
#if SHARED
    for (u32 first = 0; first < market.tiles(); first += WARP) look(first + lane_index());
#else
    // Starting near the best supertile lowers the ceiling soonest.
    for (u32 done = 0; done < market.districts(); done += WARP) {
      const u32 turn = done + lane_index(), district = min(nearest + turn, nearest + turn - market.districts());
      Work bound = turn < market.districts() ? district_bound(market, bidder, district) : infinity<Work>();
      while (const u32 lanes = __ballot_sync(ALL_LANES, bound < ceiling())) {
        const int lane = __ffs(lanes) - 1;
        look(__shfl_sync(ALL_LANES, district, lane) * WARP + lane_index());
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

  __device__ void find_nearest_district() {
    Work best = infinity<Work>();
#pragma unroll 4
    for (u32 district = lane_index(); district < market.districts(); district += WARP) {
      const Work key = jittered(district_bound(market, bidder, district), district);
      if (key < best) best = key, nearest = district;
    }
    nearest = __shfl_sync(ALL_LANES, nearest, first_lane(best == lowest(best)));
  }

  __device__ void run() {
    const u32 tiles = market.tiles();
    if (!SHARED) find_nearest_district();
    Work promise = infinity<Work>();
    u32 opener = 0;
    auto ceiling = [&] { return lowest(promise) - market.epsilon; };
    for_each_district(ceiling, [&](u32 tile) {
      const Work key = tile < tiles ? jittered(tile_bound(market, bidder, tile), tile) : infinity<Work>();
      if (key < promise) promise = key, opener = tile;
    });
    u32 openers = 0;
#pragma unroll 1
    for (u32 at = 0; at < TILES_AT_ONCE; at++) {
      const u32 best = __ballot_sync(ALL_LANES, promise == lowest(promise) && promise < infinity<Work>());
      openers |= best & -best;
      if (openers >> lane_index() & 1) promise = infinity<Work>();
    }
    const u32 opened = openers >> lane_index() & 1 ? opener : ~0u;
    visit(openers, opener);

    Work skipped = infinity<Work>();
    const Work beyond = for_each_district([&] { return limit; }, [&](u32 tile) {
      Work bound = tile < tiles && tile != opened ? tile_bound(market, bidder, tile) : infinity<Work>();
      while (u32 lanes = __ballot_sync(ALL_LANES, bound < limit)) {
        u32 wanted = lanes;
        visit(lanes, tile);
        if ((wanted ^ lanes) >> lane_index() & 1) bound = infinity<Work>();
      }
      skipped = min(skipped, bound);
    });
    skipped = min(skipped, beyond);

    leaders.settle();
    // With fewer than 32 targets, a list has spare entries. They name a padding target, whose infinite price keeps even
    // dummy rows from choosing it.
    const bool filled = leaders.first < infinity<Work>();
    const u32 target = filled ? leaders.first_target : market.padded() - 1;
    market.candidates(row)[lane_index()] = target;
    const Work cost = filled ? market.cost(bidder, row, market.target_points()[target], target) : infinity<Work>();
    if (bidder.tag) market.costs(row)[lane_index()] = cost;
    Work bound = lowest(min(skipped, max(leaders.dropped - market.epsilon, (Work)0))), best = lowest(least);
    if (lane_index() == 0) market.bounds()[row] = bound, market.least()[row] = best;
  }
};
