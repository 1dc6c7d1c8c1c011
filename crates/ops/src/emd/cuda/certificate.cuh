// The two sides of the proof: what the prices show that any matching costs, and what the current one does.
#pragma once
#include "coinciding.cuh"
#include "team.cuh"

// Sets each row's least cost plus price, with a new list where the old one cannot prove it. With `fresh` there are no
// lists yet. It may pause.
__device__ __noinline__ void find_least_values(Auction auction, Team& team, bool fresh) {
  const u32 stale = is_paused() ? kept_or(0u) : count_slots([&] {
    if (uniformly(fresh)) return for_each(auction.rows, [&](u32 row) { auction.waiting()[row] = row; });
    for_each_group(auction.rows, [&](u32 row, bool live) {
      const Work bound = auction.bounds()[row], best = ListPart(auction, row).least();
      if (!live || threadIdx.x % GROUP) return;
      auction.least()[row] = best;
      if (best > bound) auction.waiting()[next_slot()] = row;
    });
  });
  refill(auction, team, fresh ? auction.rows : stale);
  if (is_paused()) keep(stale);
}

struct Certificate {
  double dual;     // the sum of the rows' least values, less all prices
  double error;    // what rounding may have added to it
  double largest;  // of those values
  double lost;     // to the padding, and already taken off
};

__device__ __noinline__ Certificate certify(Auction auction) {
  double dual = 0, sum = 0, largest = 0;
  for_each(auction.targets, [&](u32 at) {
    const double least = at < auction.rows ? auction.least()[at] : 0;
    dual += least - auction.prices()[at], sum += least, largest = max(largest, least);
  });
  const double lost = auction.padding ? padding_loss(auction) : 0;
  largest = crew_max(largest), sum = crew_sum(sum) + auction.padding * largest;
  return {crew_sum(dual) - lost, sum * (4 + auction.extra_axes) * ROUNDING, largest, lost};
}

__device__ __noinline__ double owned_cost(Auction auction) {
  double sum = 0;
  crew_sync();
  for_each(auction.targets, [&](u32 target) {
    if (Id row = auction.owners()[target]; row != NO_ROW) sum += auction.cost(row, target);
  });
  return crew_sum(sum);
}

__device__ inline void keep_matching(const Auction& auction) {
  for_each(auction.targets, [&](u32 target) {
    const Id row = auction.owners()[target];
    auction.kept()[target] = row == NO_ROW ? ~0u : row;
  });
}
