// Rounds of bidding, within one block. Eight threads own a bid.
//
// All bids of a round see the same prices, and a target goes to the largest raise, then the highest row,
// so the order of the queue does not matter. A row whose list has gone stale waits for a new one.
// Every owner is therefore within three epsilons of its best choice.
#pragma once
#include "scan.cuh"

constexpr u32 ROW_BITS = 20;
constexpr u32 STALE = ~0u;
// What a round costs besides its bids, in bids.
constexpr u32 ROUND_WORK = 32;

// Queues the rows that own nothing, and clears the marks.
__device__ __noinline__ u32 queue_open_rows(Market market) {
  __syncthreads();
  for_each(market.targets, [&](u32 row) { market.marks()[row] = 0; });
  __syncthreads();
  for_each(market.targets, [&](u32 target) {
    if (Id row = market.owners()[target]; row != NOBODY) market.marks()[row] = 1;
  });
  return count_slots([&] {
    for_each(market.rows, [&](u32 row) {
      if (!market.marks()[row]) market.queue().set(next_slot(), row);
      market.marks()[row] = 0;
    });
  });
}

// No raise exceeds `reach`: a price far above the costs would swallow their digits.
__device__ inline void place_bid(const Market& market, u32 slot, bool live, Work reach) {
  const u32 row = market.queue().get(slot);
  const Work bound = market.bounds()[row];
  const Share share(market, row);
  Work own = share.values[0], second = infinity<Work>();
  u32 target = share.targets.at[0];
#pragma unroll
  for (u32 at = 1; at < SHARE; at++) {
    if (share.values[at] < own) target = share.targets.at[at];
    second = min(second, max(own, share.values[at]));
    own = min(own, share.values[at]);
  }
  const Work price = market.prices()[target];
  Work best = own;
#pragma unroll
  for (u32 step = 1; step < GROUP; step *= 2) {
    Work other = __shfl_xor_sync(ALL_LANES, best, step);
    second = min(min(second, __shfl_xor_sync(ALL_LANES, second, step)), max(best, other));
    best = min(best, other);
  }
  const u32 earlier_in_group = lanes_below() & ~0u << (lane_index() & -GROUP);
  if (__ballot_sync(ALL_LANES, own == best) & earlier_in_group || own != best || !live) return;

  const Work epsilon = fma(best, 4 * ROUNDING, market.epsilon), trusted = bound + 2 * epsilon;
  const Work raise = min(max(min(second, trusted) - best, (Work)0), reach) + epsilon;
  const u32 key = to_bits((float)raise) >> (ROW_BITS - 1) << ROW_BITS | (row + 1);
  if (best > trusted) target = STALE;
  else atomicMax(market.marks() + target, key);
  market.entries().set(slot, {target, key, price + raise});
}

// Lets the `active` queued rows bid until `leftover` remain or `budget` is spent. Returns the work done.
__device__ inline u32 bid(Market& market, GridBarrier& team, u32 active, u32 leftover, u32 budget, Work reach) {
  // The counters only rise, which spares each round the barrier of a reset.
  u32 queued_before = 0, parked_before = 0, parked = 0, work = 0;
  __syncthreads();
  if (threadIdx.x == 0) desk.queued = desk.parked = 0;
  while (active + parked > leftover && work < budget) {
    if (parked > 2 * active) {
      for_each(parked, [&](u32 slot) { market.queue().set(active + slot, market.waiting()[slot]); });
      refill(market, team, parked);
      active += parked, parked_before += parked;
    }
    work += active + ROUND_WORK;
    for_each_group(active, [&](u32 slot, bool live) { place_bid(market, slot, live, reach); });
    __syncthreads();
    for_each(active, [&](u32 slot) {
      const Entry offer = market.entries().get(slot);
      Id row = (offer.key & ((1u << ROW_BITS) - 1)) - 1;
      if (offer.node == STALE) {
        market.waiting()[atomicAdd(&desk.parked, 1u) - parked_before] = row;
        return;
      }
      if (atomicCAS(market.marks() + offer.node, offer.key, 0u) == offer.key) {
        const Id evicted = market.owners()[offer.node];
        market.owners()[offer.node] = row, market.prices()[offer.node] = offer.price;
        row = evicted;
      }
      if (row != NOBODY) market.queue().set(next_slot() - queued_before, row);
    });
    __syncthreads();
    active = desk.queued - queued_before, parked = desk.parked - parked_before;
    queued_before += active;
  }
  return work;
}
