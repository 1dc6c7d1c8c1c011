// Rounds of bidding, within one block. Eight threads own a bid.
//
// All bids of a round see the same prices, and a target goes to the largest raise, then the highest row, so the order
// of the queue does not matter. A row whose candidate list is stale is parked until the next refill gives it a new one.
// Every owner is therefore within a few epsilons of its best choice.
#pragma once
#include "team.cuh"

constexpr u32 ROW_BITS = 20;
constexpr u32 STALE = ~0u;
// What a round costs besides its bids, in bids.
constexpr u32 ROUND_WORK = 32;
// The tail of a phase begins when the open rows are fewer than this multiple of those that bidding may leave open.
constexpr u32 TAIL = 5;
// A list is used until its best is this many epsilons above its bound.
constexpr u32 TRUST = 2;
// A refill takes at most this many rows for each one placed since the last, but may always take
// a share of all rows, or a least number.
constexpr u32 WINDOW_GROWTH = 3, WINDOW_SHARE = 40, LEAST_WINDOW = 512;
// This many losing bids count as the work of one. Winning bids count in full, since a price war consists of bids that
// win and only evict another row.
constexpr u32 LOST_BIDS = 4;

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

// Moves about `wanted` of the waiting rows to the front, and returns how many. Their copies in `waiting_nodes` are
// followed by the other rows. `desk.parked` must be `parked`, and is overwritten.
__device__ __noinline__ u32 draw_waiting(Market market, u32 parked, u32 wanted, u32 salt) {
  const u32 drawn = count_slots([&] {
    for_each(parked, [&](u32 slot) {
      const u32 row = market.waiting()[slot];
      const bool lucky = __umulhi(scramble(row + scramble(salt)), parked) < wanted;
      market.waiting_nodes()[lucky ? next_slot() : atomicSub(&desk.parked, 1u) - 1] = row;
    });
  });
  for_each(drawn, [&](u32 slot) { market.waiting()[slot] = market.waiting_nodes()[slot]; });
  return drawn;
}

// The limits of one call of `bid`. It stops when `leftover` rows are open, or when it has done `budget` work.
struct Terms {
  u32 leftover, budget;
  // No price rises by more than this, since adding a price far above the costs would round the costs away.
  Work reach;
  // Takes the place of TRUST in the tail, where a refill holds up the whole block.
  u32 tail_trust;
};

struct Bidding {
  const Market& market;
  Terms terms;
  u32 active, parked = 0, work = 0;
  u32 open_at_refill = active, least_window = max(LEAST_WINDOW, market.targets / WINDOW_SHARE);

  __device__ bool goes_on() const { return active + parked > terms.leftover && work < terms.budget; }

  // The most rows that one refill takes. Nearby points choose the same candidates, so most lists of a larger refill
  // would be stale before their rows could bid.
  __device__ u32 window() const { return max(WINDOW_GROWTH * (open_at_refill - active - parked), least_window); }
  __device__ bool wants_refill() const { return min(parked, window()) > 2 * active; }

  __device__ void refill_parked(Team& team) {
    const u32 drawn = agreed(window() < parked) ? draw_waiting(market, parked, window(), work) : parked;
    __syncthreads();
    for_each(drawn, [&](u32 slot) { market.queue().set(active + slot, market.waiting()[slot]); });
    refill(market, team, drawn);
    active += drawn, parked -= drawn, open_at_refill = active + parked;
    for_each(parked, [&](u32 slot) { market.waiting()[slot] = market.waiting_nodes()[drawn + slot]; });
    if (threadIdx.x == 0) desk.parked = parked;
  }

  // Counts a round, and returns how far above its bound a list is trusted in it.
  __device__ Work begin_round() {
    work += ROUND_WORK;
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

  __device__ static Id bidder_of(Entry offer) { return (offer.key & ((1u << ROW_BITS) - 1)) - 1; }

  __device__ void place(Entry offer) const {
    if (offer.node != STALE) atomicMax(market.marks() + offer.node, offer.key);
  }

  // Once all bids are placed: returns the row that is open after this bid, if any, which is the losing bidder or the
  // evicted owner.
  __device__ Id resolve(Entry offer) const {
    const Id row = bidder_of(offer);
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
    const u32 bids = active, won_before = desk.won;
    for_each_group(bids, [&](u32 slot, bool live) {
      Entry offer;
      if (weigh(market.queue().get(slot), trust, offer) != lane_index() || !live) return;
      place(offer), market.entries().set(slot, offer);
    });
    active = count_slots([&] {
      u32 won = 0;
      for_each(bids, [&](u32 slot) {
        const Entry offer = market.entries().get(slot);
        const Id row = resolve(offer);
        won += offer.node != STALE && row != bidder_of(offer);
        if (row != NOBODY) market.queue().set(next_slot(), row);
      });
      if (won) atomicAdd(&desk.won, won);
    });
    parked = desk.parked;
    work += desk.won - won_before + (bids - (desk.won - won_before)) / LOST_BIDS;
  }

  // The same rounds for when each bid has a group to itself, which then follows its chain of evictions in registers.
  // They stop when a third of the chains have ended, to pack the rest into fewer warps.
  __device__ void run_chains() {
    const u32 slot = threadIdx.x / GROUP, repack = active * 2 / 3;
    Id row = slot < active ? market.queue().get(slot) : NOBODY;
    do {
      const Work trust = begin_round();
      work += active;
      const bool busy = __any_sync(ALL_LANES, row != NOBODY);
      Entry offer{};
      const int holder = busy ? weigh(row == NOBODY ? 0 : row, trust, offer) : 0;
      const bool holds = row != NOBODY && holder == lane_index();
      if (holds) place(offer);
      parked += __syncthreads_count(holds && offer.node == STALE);
      const Id next = holds ? resolve(offer) : NOBODY;
      if (busy) row = __shfl_sync(ALL_LANES, next, holder);
      active = __syncthreads_count(next != NOBODY);
    } while (agreed(goes_on() && !wants_refill() && active > repack));
    count_slots([&] {
      if (row != NOBODY && threadIdx.x % GROUP == 0) market.queue().set(next_slot(), row);
    });
  }
};

// Lets the `open` queued rows bid until the leftover remain or the budget is spent. Returns the work done.
__device__ __noinline__ u32 bid(Market market, Team& team, u32 open, Terms terms) {
  Bidding bidding{market, terms, open};
  if (threadIdx.x == 0) desk.parked = desk.won = 0;
  __syncthreads();
  while (agreed(bidding.goes_on())) {
    if (agreed(bidding.wants_refill())) bidding.refill_parked(team);
    if (agreed(bidding.active > blockDim.x / GROUP)) bidding.run_round();
    else bidding.run_chains();
  }
  return bidding.work;
}
