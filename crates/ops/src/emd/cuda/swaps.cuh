// Shortens a complete matching by letting two rows swap their targets. Prices do not change.
//
// The last rows of a phase are paired with whatever targets are free, often far away. Each such pair looks for the swap
// that saves most, which mostly cuts it into two shorter pairs, and those look again. A few rounds of this come close
// to the shortest augmenting paths.
#pragma once
#include "bids.cuh"

constexpr u32 MAX_SWAP_ROUNDS = 48;
// Savings are ranked with this much random loss, so that pairs that run side by side choose different swaps.
constexpr float SWAP_NOISE = 0.3f;

// Pairs the `open` queued rows with the free targets in curve order, unless that widens the gap by over `allowed`.
// Those targets stay listed in `waiting_nodes`.
__device__ __noinline__ bool place_by_rank(Auction auction, u32 open, double allowed) {
  u32 *marks = auction.marks(), *rows = auction.waiting(), *targets = auction.waiting_nodes();
  for_each(open, [&](u32 slot) { marks[auction.queue().get(slot)] = 1; });
  crew_sync();
  for_each(auction.rows, [&](u32 row) { marks[row] ^= 1; });
  list_marks(marks, auction.rows, 0, rows);
  for_each(auction.targets, [&](u32 target) { marks[target] = auction.owners()[target] != NO_ROW; });
  list_marks(marks, auction.targets, 0, targets);
  double excess = 0;
  for_each(open, [&](u32 slot) {
    excess += auction.cost(rows[slot], targets[slot]) + auction.prices()[targets[slot]] - auction.least()[rows[slot]];
  });
  if (crew_sum(excess) > allowed) return false;
  for_each(open, [&](u32 slot) { auction.owners()[targets[slot]] = rows[slot]; });
  return true;
}

// The best swap for a target's owner among every `parts`-th tile: the saving's bits above the other target, or zero.
// A row that gains nothing at the current prices leaves the swap to the other row, so most tiles are skipped.
__device__ inline u64 best_swap(const Auction& auction, u32 own, u32 part, u32 parts, u32 salt) {
  const u32 row = auction.owners()[own], seed = scramble(own + scramble(salt)) | 1;
  const Point bidder = auction.bidder_points()[row], target = auction.target_points()[own];
  const Work cost = auction.cost(bidder, row, target, own), paid = cost + auction.prices()[own];
  Work worthwhile = auction.epsilon;
  u64 best = 0;
  for (u32 first = part; uniformly(first < auction.tiles()); first += WARP * parts) {
    const u32 own_tile = first + lane_index() * parts;
    Work most = own_tile < auction.tiles() ? paid - tile_box(auction, own_tile).bound(auction, bidder) : 0;
    while (u32 lanes = __ballot_sync(ALL_LANES, most > worthwhile)) {
#pragma unroll
      for (u32 at = 0; at < TILES_AT_ONCE; at++) {
        const u32 lane = 31 - __clz(lanes);
        const u32 other = min((first + lane * parts) * WARP + lane_index(), auction.targets - 1);
        if (lane == lane_index()) most = 0;
        if (lanes != 1u << lane) lanes ^= 1u << lane;
        const u32 other_row = auction.owners()[other];
        const Point to = auction.target_points()[other], from = auction.bidder_points()[other_row];
        const Work saving = (cost + auction.cost(from, other_row, to, other)) -
                            (auction.cost(bidder, row, to, other) + auction.cost(from, other_row, target, own));
        const float rank = (float)saving * fma((float)(seed * to.tag), -SWAP_NOISE * 0x1p-32f, 1.0f);
        if (rank > worthwhile) best = max(best, (u64)to_bits(rank) << 32 | other);
      }
      worthwhile = max(worthwhile, (Work)from_bits(warp_max((u32)(best >> 32))));
    }
  }
  return warp_max(best);
}

struct SwapProgress {
  u32 count, round = 0;
};

// Starts from the first `count` targets in `waiting_nodes`. It may pause.
__device__ __noinline__ void improve_by_swaps(Auction auction, u32 count) {
  u32* claims = auction.marks();
  u64* offers = auction.parents();
  crew_sync();
  if (!is_paused()) {
    for_each(auction.targets, [&](u32 target) { claims[target] = offers[target] = 0; });
#if SHARED
    find_floors(auction, auction.prices(), nullptr);
#else
    find_floors(auction);
#endif
  }
  const SwapProgress first = kept_or(SwapProgress{count});
  count = first.count;
  for (u32 round = first.round; uniformly(count > 0 && round < MAX_SWAP_ROUNDS); round++) {
    u32* active = round % 2 ? auction.waiting() : auction.waiting_nodes();
    u32* next = round % 2 ? auction.waiting_nodes() : auction.waiting();
    crew_sync();
    const u32 parts = min(max(crew_threads() / WARP / count, 1u), max(auction.tiles() / 8, 1u));
    for_each_warp_or_pause(count * parts, [&](u32 task) {
      const u32 own = active[task / parts];
      const u64 best = best_swap(auction, own, task % parts, parts, round);
      if (best && lane_index() == 0) atomicMax(offers + own, best);
    });
    if (is_paused()) return keep(SwapProgress{count, round});
    auto for_each_offer = [&](auto visit) {
      for_each(count, [&](u32 slot) {
        const u32 own = active[slot];
        const u64 offer = offers[own];
        if (offer) visit(own, (u32)offer, (u32)(offer >> (31 + ROW_BITS)) << ROW_BITS | (own + 1));
      });
    };
    for_each_offer([&](u32 own, u32 other, u32 key) { atomicMax(claims + own, key), atomicMax(claims + other, key); });
    const u32 following = count_slots([&] {
      for_each_offer([&](u32 own, u32 other, u32 key) {
        next[next_slot()] = own;
        if (claims[own] != key || claims[other] != key) return;
        const Id row = auction.owners()[own];
        auction.owners()[own] = auction.owners()[other], auction.owners()[other] = row;
        if (!offers[other]) next[next_slot()] = other;
      });
    });
    for_each_offer([&](u32 own, u32 other, u32) { claims[own] = claims[other] = offers[own] = 0; });
    count = following;
  }
}
