// Rounds of bidding, within one block. Eight threads own a bid.
//
// All bids of a round see the same prices, and a target goes to the largest raise, then the highest row,
// so the order of the queue does not matter. A row whose list has gone stale waits for a new one.
// Every owner is therefore within a few epsilons of its best choice.
#pragma once
#include "scan.cuh"

constexpr u32 ROW_BITS = 20;
constexpr u32 STALE = ~0u;
// What a round costs besides its bids, in bids.
constexpr u32 ROUND_WORK = 32;
// The tail of a phase begins at this multiple of its leftover.
constexpr u32 TAIL = 5;
// A list is used until its best is this many epsilons above its bound.
constexpr u32 TRUST = 2;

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

// How one call of `bid` goes about it.
struct Terms {
  u32 leftover, budget;
  // No raise exceeds this: a price far above the costs would swallow their digits.
  Work reach;
  // Takes the place of TRUST in the tail, where a refill holds up the whole block.
  u32 tail_trust;
};

struct Bidding {
  Market& market;
  Terms terms;
  u32 active, parked = 0, work = 0;

  __device__ bool goes_on() const { return active + parked > terms.leftover && work < terms.budget; }
  __device__ bool wants_refill() const { return parked > 2 * active; }

  // Counts a round, and returns how far above its bound a list is trusted in it.
  __device__ Work begin_round() {
    work += active + ROUND_WORK;
    return (active + parked < TAIL * terms.leftover ? terms.tail_trust : TRUST) * market.epsilon;
  }

  // Works out a row's bid, and returns the lane that holds it.
  __device__ int weigh(u32 row, Work trust, Entry& offer) const {
    const Share share(market, row);
    Work own = share.values[0], second = market.bounds()[row] + trust;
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
    const Work raise = min(max(second - best, (Work)0), terms.reach) + fma(best, 4 * ROUNDING, market.epsilon);
    const u32 key = to_bits((float)raise) >> (ROW_BITS - 1) << ROW_BITS | (row + 1);
    offer = {best > fma(best, 8 * ROUNDING, second) ? STALE : target, key, price + raise};
    const u32 own_group = ((1u << GROUP) - 1) << (lane_index() & -GROUP);
    return 31 - __clz(__ballot_sync(ALL_LANES, own == best) & own_group);
  }

  __device__ void place(Entry offer) const {
    if (offer.node != STALE) atomicMax(market.marks() + offer.node, offer.key);
  }

  // Once all bids are placed: returns the row that this one leaves to bid next, if any.
  __device__ Id resolve(Entry offer) const {
    const Id row = (offer.key & ((1u << ROW_BITS) - 1)) - 1;
    if (offer.node == STALE) {
      market.waiting()[atomicAdd(&desk.parked, 1u)] = row;
      return NOBODY;
    }
    if (atomicCAS(market.marks() + offer.node, offer.key, 0u) != offer.key) return row;
    const Id evicted = market.owners()[offer.node];
    market.owners()[offer.node] = row, market.prices()[offer.node] = offer.price;
    return evicted;
  }

  __device__ void run_round() {
    const Work trust = begin_round();
    const u32 bids = active;
    for_each_group(bids, [&](u32 slot, bool live) {
      Entry offer;
      if (weigh(market.queue().get(slot), trust, offer) != lane_index() || !live) return;
      place(offer), market.entries().set(slot, offer);
    });
    active = count_slots([&] {
      for_each(bids, [&](u32 slot) {
        if (Id row = resolve(market.entries().get(slot)); row != NOBODY) market.queue().set(next_slot(), row);
      });
    });
    parked = desk.parked;
  }

  // The same rounds for when each bid has a group to itself, which then follows its chain of evictions
  // in registers. They end when enough chains have, to pack the rest into fewer warps.
  __device__ void run_chains() {
    const u32 slot = threadIdx.x / GROUP, repack = active * 2 / 3;
    Id row = slot < active ? market.queue().get(slot) : NOBODY;
    do {
      const Work trust = begin_round();
      const bool busy = __any_sync(ALL_LANES, row != NOBODY);
      Entry offer{};
      const int holder = busy ? weigh(row == NOBODY ? 0 : row, trust, offer) : 0;
      const bool holds = row != NOBODY && holder == lane_index();
      if (holds) place(offer);
      parked += __syncthreads_count(holds && offer.node == STALE);
      const Id next = holds ? resolve(offer) : NOBODY;
      if (busy) row = __shfl_sync(ALL_LANES, next, holder);
      active = __syncthreads_count(next != NOBODY);
    } while (goes_on() && !wants_refill() && active > repack);
    count_slots([&] {
      if (row != NOBODY && threadIdx.x % GROUP == 0) market.queue().set(next_slot(), row);
    });
  }
};

// Lets the `open` queued rows bid until the leftover remain or the budget is spent. Returns the work done.
__device__ inline u32 bid(Market& market, GridBarrier& team, u32 open, Terms terms) {
  Bidding bidding{market, terms, open};
  if (threadIdx.x == 0) desk.parked = 0;
  while (bidding.goes_on()) {
    if (bidding.wants_refill()) {
      for_each(bidding.parked, [&](u32 slot) { market.queue().set(bidding.active + slot, market.waiting()[slot]); });
      refill(market, team, bidding.parked);
      bidding.active += bidding.parked, bidding.parked = 0;
      if (threadIdx.x == 0) desk.parked = 0;
    }
    if (bidding.active > blockDim.x / GROUP) bidding.run_round();
    else bidding.run_chains();
  }
  return bidding.work;
}
