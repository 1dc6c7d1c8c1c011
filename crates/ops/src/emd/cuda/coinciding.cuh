// Takes points that coincide out of an auction, which is slow on them. Each function calls `pair` with the positions of
// the pairs that it makes, and flags their rows in `kept` and their targets in `marks`.
#pragma once
#include "auction.cuh"

// The pairs of zeros that stay in the auction when distances are squared.
constexpr u32 KEPT_ZEROS = 32;
// All of them do once the phases aim at a narrower gap than this.
constexpr double MIN_PADDING_AIM = 0.005;

// For distances that are not squared, some optimal matching pairs the points that coincide.
template <typename Pair>
__device__ inline void pair_equal_points(const Auction& auction, Pair pair) {
  // Equal points are mostly consecutive, so the k-th bidder after the first with some hash is compared with the k-th
  // target after the first with that hash.
  const u32 slots = 4 * auction.targets;
  u32* firsts = (u32*)auction.candidates(0);
  auto first = [&](Point point, bool of_targets) {
    auto mixed = [](u32 hash, Work along) { return scramble(hash + to_bits((float)along + 0.0f)); };
    const u32 hash = mixed(mixed(mixed(0, point.x), point.y), point.z);
    return firsts + 2 * __umulhi(hash, slots) + of_targets;
  };
  for_each(2 * slots, [&](u32 slot) { firsts[slot] = auction.targets; });
  crew_sync();
  for_each(auction.targets, [&](u32 at) {
    atomicMin(first(auction.target_points()[at], true), at);
    if (at < auction.bidders) atomicMin(first(auction.bidder_points()[at], false), at);
    auction.marks()[at] = 0;
  });
  crew_sync();
  for_each(auction.bidders, [&](u32 row) {
    const u32* both = first(auction.bidder_points()[row], false);
    const u32 target = row - both[0] + both[1];
    const bool equal = target < auction.targets && auction.exact_cost(row, target) == 0;
    auction.kept()[row] = equal;
    if (equal) auction.marks()[target] = 1, pair(row, target);
  });
}

__device__ inline bool is_zero(Point point) { return point.x == 0 && point.y == 0 && point.z == 0; }

// With squared distances it can pay to part two equal points, so that each is a stop on a longer way. Few ways lead
// through one place, so this pairs all but a few of the zeros with which clouds are padded, and returns how many.
template <typename Pair>
__device__ inline u32 pair_padding(const Auction& auction, Pair pair) {
  u32 *rows = auction.waiting(), *targets = auction.waiting_nodes();
  for_each(auction.targets, [&](u32 at) {
    auction.kept()[at] = !is_zero(auction.bidder_points()[at]);
    auction.marks()[at] = !is_zero(auction.target_points()[at]);
  });
  const u32 zero_rows = list_marks(auction.kept(), auction.bidders, 0, rows);
  const u32 zero_targets = list_marks(auction.marks(), auction.targets, 0, targets);
  const u32 count = max(min(zero_rows, zero_targets), KEPT_ZEROS) - KEPT_ZEROS;
  for_each(auction.targets, [&](u32 at) { auction.kept()[at] = auction.marks()[at] = 0; });
  crew_sync();
  for_each(count, [&](u32 at) {
    auction.kept()[rows[at]] = auction.marks()[targets[at]] = 1;
    pair(rows[at], targets[at]);
  });
  return count;
}

// What those pairs take from the lower bound. Each of their targets has the price of the cheapest zero that is left,
// which changes no row's least value. The loss stays large only if more ways than are left should lead through zero.
__device__ __noinline__ double padding_loss(Auction auction) {
  double price = infinity<double>(), least = price;
  for_each(auction.targets, [&](u32 at) {
    if (is_zero(auction.target_points()[at])) price = min(price, (double)auction.prices()[at]);
    if (at < auction.bidders && is_zero(auction.bidder_points()[at])) least = min(least, (double)auction.least()[at]);
  });
  return auction.padding * (crew_max(-least) - crew_max(-price));
}
