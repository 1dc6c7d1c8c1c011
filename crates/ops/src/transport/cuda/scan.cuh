// Prices one side's nodes against all nodes of the other, and lists their best partners, as cpu/scan.rs does.
// A warp owns a node. Its lanes bound 32 boxes or price 32 partners at a time, and its first lanes hold the list.
#pragma once
#include "state.cuh"

// Orders as the float does. It is its own inverse.
__device__ inline i64 ordered(i64 bits) { return bits ^ (i64)((u64)(bits >> 63) >> 1); }
// A float's high bits above a number.
__device__ inline i64 make_key(double value, u32 number) {
  return (ordered(__double_as_longlong(value)) & ~(i64)NO_NODE) | number;
}
__device__ inline i64 warp_min_key(i64 key) { return warp_min((u64)key ^ 1ull << 63) ^ 1ull << 63; }

constexpr i64 EMPTY_KEY = 0x7fefffffffffffffll;

template <int SIDE>
struct Search {
  const Pair& pair;
  const u32 node, others;
  const Point point;
  const double price, noise;
  i64 kept = EMPTY_KEY;   // this lane's place in the rising list
  i64 limit = EMPTY_KEY;  // the list's last key, with all low bits set
  double least = infinity<double>();
  u32 visits = 0;

  // The key of a lower bound on the slacks within a box. It is rounded as the slacks are, so it holds exactly.
  __device__ i64 bound(const Box* boxes, u32 at, u32 count) const {
    if (at >= count) return MAX_I64;
    const Box& box = boxes[at];
    const auto nearest = [&](int axis, double value) { return min(max(box.low[axis], value), box.high[axis]); };
    const double sum = squared_distance({nearest(0, point.x), nearest(1, point.y), nearest(2, point.z)}, point);
    return make_key(pair.cost_of(sum) + box.floor + price, at);
  }

  __device__ void visit_tile(u32 tile) {
    const u32 other = tile * WARP + lane_index();
    i64 key = MAX_I64;
    if (other < others) {
      const double sum = squared_distance(pair.point(1 - SIDE, other), point), theirs = pair.prices(1 - SIDE)[other];
      double value = pair.cost_of(sum) + theirs;
      if (pair.has_further_axes() && make_key(value + price, 0) < limit) {
        value = pair.cost_of(sum + pair.further_axes(SIDE ? other : node, SIDE ? node : other)) + theirs;
      }
      least = min(least, value);
      key = make_key(value + price + mix(node, other, pair.state.seed + SIDE) * noise, other);
    }
    while (const u32 entering = __ballot_sync(ALL_LANES, key < limit)) {
      const int lane = __ffs(entering) - 1;
      const i64 offered = __shfl_sync(ALL_LANES, key, lane), before = __shfl_up_sync(ALL_LANES, kept, 1);
      kept = min(kept, lane_index() == 0 ? offered : max(before, offered));
      limit = __shfl_sync(ALL_LANES, kept, CANDIDATES - 1) | NO_NODE;
      if (lane_index() == lane) key = MAX_I64;
    }
    visits++;
  }

  // Visits the boxes of the lanes' keys, best first, while they can matter.
  template <class Visit>
  __device__ void best_first(i64 key, Visit visit) {
    for (i64 best; (best = warp_min_key(key)) < limit;) {
      visit((u32)best & NO_NODE);
      if (key == best) key = MAX_I64;
    }
    visits++;
  }

  __device__ void run() {
    const u32 tiles = (others + WARP - 1) / WARP, groups = (tiles + WARP - 1) / WARP, runs = (groups + WARP - 1) / WARP;
    // The run of groups with the best bound goes first, which tightens the limit soonest.
    i64 best = MAX_I64;
    for (u32 run = 0; runs > 1 && run < runs; run++) {
      best = min(best, bound(pair.groups(1 - SIDE), run * WARP + lane_index(), groups));
    }
    const u32 first = runs > 1 ? ((u32)warp_min_key(best) & NO_NODE) / WARP : 0;
    for (u32 step = 0; step < runs; step++) {
      const u32 run = first + step < runs ? first + step : first + step - runs;
      best_first(bound(pair.groups(1 - SIDE), run * WARP + lane_index(), groups), [&](u32 group) {
        best_first(bound(pair.tiles(1 - SIDE), group * WARP + lane_index(), tiles),
                   [&](u32 tile) { visit_tile(tile); });
      });
    }
  }
};

// A warp stops once it has visited `budget` tiles, and a later launch goes on. Returns whether the warp has finished.
template <int SIDE>
__device__ inline bool scan_side(const Pair& pair, u32 budget) {
  const u32 nodes = pair.state.nodes(SIDE), warps = gridDim.x * blockDim.x / WARP;
  const double noise = max(pair.state.gap, 0.0) * pair.state.spread * 0x1p-32;
  for (u32 node = thread_in_grid() / WARP, visits = 0; node < nodes; node += warps) {
    if (pair.scanned(SIDE)[node]) continue;
    if (visits >= budget) return false;
    double& price = pair.prices(SIDE)[node];
    Search<SIDE> search{pair, node, pair.state.nodes(1 - SIDE), pair.point(SIDE, node), price, noise};
    const bool has_mass = search.price < infinity<double>();
    if (has_mass) search.run();
    visits += search.visits;
    const double lowest = rounded_up(-warp_min(search.least));
    const u32 found = (u32)search.kept & NO_NODE, remembered = pair.remembered(SIDE)[node];
    const bool is_listed = __any_sync(ALL_LANES, lane_index() < CANDIDATES && found == remembered);
    const bool is_replaced = lane_index() == CANDIDATES - 1 && remembered != NO_NODE && !is_listed;
    __syncwarp();
    if (lane_index() < CANDIDATES) pair.list(SIDE, node)[lane_index()] = is_replaced ? remembered : found;
    if (lane_index() > 0) continue;
    if (has_mass && lowest - search.price > noise * 0x1p32) pair.remembered(SIDE)[node] = found;
    pair.scanned(SIDE)[node] = 1;
    if (has_mass) price = lowest;
    if (has_mass && SIDE == pair.state.first_side()) {
      atomic_min(&pair.tiles(SIDE)[node / WARP].floor, lowest);
      atomic_min(&pair.groups(SIDE)[node / WARP / WARP].floor, lowest);
    }
  }
  return true;
}
