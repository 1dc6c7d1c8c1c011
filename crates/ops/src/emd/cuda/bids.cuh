// Rounds of bidding. Eight threads own a bid.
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
constexpr u32 LIST_SLACK = 2;
// A refill takes at most this many rows for each one placed since the last, but may always take
// a share of all rows, or a least number.
constexpr u32 WINDOW_GROWTH = 3, WINDOW_SHARE = 40, MIN_WINDOW = 512;
// This many losing bids count as the work of one. Winning bids count in full, since a price war consists of bids that
// win and only evict another row.
constexpr u32 LOST_BIDS = 4;

// Queues the rows that own nothing, and clears the marks.
__device__ __noinline__ u32 queue_open_rows(Auction auction) {
  crew_sync();
  for_each(auction.targets, [&](u32 row) { auction.marks()[row] = 0; });
  crew_sync();
  for_each(auction.targets, [&](u32 target) {
    if (Id row = auction.owners()[target]; row != NO_ROW) auction.marks()[row] = 1;
  });
  return count_slots([&] {
    for_each(auction.rows, [&](u32 row) {
      if (!auction.marks()[row]) auction.queue().set(next_slot(), row);
      auction.marks()[row] = 0;
    });
  });
}

// Moves about `wanted` of the waiting rows to the front, and returns how many. Their copies in `waiting_nodes` are
// followed by the other rows. `counters().parked` must be `parked`, and is overwritten.
__device__ __noinline__ u32 draw_waiting(Auction auction, u32 parked, u32 wanted, u32 salt) {
  const u32 drawn = count_slots([&] {
    for_each(parked, [&](u32 slot) {
      const u32 row = auction.waiting()[slot];
      const bool chosen = __umulhi(scramble(row + scramble(salt)), parked) < wanted;
      auction.waiting_nodes()[chosen ? next_slot() : 2 * parked - 1 - take_one(&counters().parked)] = row;
    });
  });
  for_each(drawn, [&](u32 slot) { auction.waiting()[slot] = auction.waiting_nodes()[slot]; });
  return drawn;
}

// The limits of one call of `bid`. It stops when `leftover` rows are open, or when it has done `budget` work.
struct BidLimits {
  u32 leftover, budget;
  // No price rises by more than this, since adding a price far above the costs would round the costs away.
  Work max_raise;
  // Takes the place of LIST_SLACK in the tail, where a refill holds up the whole crew.
  u32 tail_slack;
  // With at most `few` open rows, it also stops after `patience` rounds that have not placed a quarter of them.
  u32 few, patience;
};

struct BidProgress {
  u32 active, parked = 0, work = 0;
  u32 open_at_refill = active, idle_rounds = 0, open_when_busy = active;
};

struct RefillProgress : BidProgress {
  u32 drawn;
};

struct Bidding : BidProgress {
  const Auction& auction;
  BidLimits limits;
  u32 least_window = max(MIN_WINDOW, auction.targets / WINDOW_SHARE);

  __device__ bool goes_on() const {
    return active + parked > limits.leftover && work < limits.budget && idle_rounds < limits.patience;
  }

  __device__ void note_progress() {
    const u32 open = active + parked;
    if (4 * open <= 3 * open_when_busy) idle_rounds = 0, open_when_busy = open;
  }

  // The most rows that one refill takes. Nearby points choose the same candidates, so most lists of a larger refill
  // would be stale before their rows could bid.
  __device__ u32 window() const { return max(WINDOW_GROWTH * (open_at_refill - active - parked), least_window); }
  __device__ bool wants_refill() const { return min(parked, window()) > 2 * active; }

  __device__ void refill_parked(Team& team) {
    u32 drawn = kept_or(RefillProgress{}).drawn;
    if (!is_paused()) {
      drawn = uniformly(window() < parked) ? draw_waiting(auction, parked, window(), work) : parked;
      __syncthreads();
      for_each(drawn, [&](u32 slot) { auction.queue().set(active + slot, auction.waiting()[slot]); });
    }
    refill(auction, team, drawn);
    if (is_paused()) return keep(RefillProgress{*this, drawn});
    active += drawn, parked -= drawn, open_at_refill = active + parked;
    for_each(parked, [&](u32 slot) { auction.waiting()[slot] = auction.waiting_nodes()[drawn + slot]; });
    if (is_leader()) counters().parked = parked;
  }

  // Counts a round, and returns how far above its bound a list is trusted in it.
  __device__ Work begin_round() {
    work += ROUND_WORK, idle_rounds += active + parked <= limits.few;
    return (active + parked < TAIL * limits.leftover ? limits.tail_slack : LIST_SLACK) * auction.epsilon;
  }

  // Works out a row's bid, and returns the lane that holds it.
  __device__ int make_bid(u32 row, Work list_slack, Entry& offer) const {
    const ListPart part(auction, row);
    Work own = part.values[0], second = auction.trusted_bounds()[row] + list_slack;
    u32 target = part.targets.at[0];
#pragma unroll
    for (u32 at = 1; at < PART_LENGTH; at++) {
      if (part.values[at] < own) target = part.targets.at[at];
      second = min(second, max(own, part.values[at]));
      own = min(own, part.values[at]);
    }
    const Work price = auction.prices()[target];
    Work best = own;
#pragma unroll
    for (u32 step = 1; step < GROUP; step *= 2) {
      Work other = __shfl_xor_sync(ALL_LANES, best, step);
      second = min(min(second, __shfl_xor_sync(ALL_LANES, second, step)), max(best, other));
      best = min(best, other);
    }
    const Work raise = min(max(second - best, (Work)0), limits.max_raise) + fma(best, 4 * ROUNDING, auction.epsilon);
    const u32 key = to_bits((float)raise) >> (ROW_BITS - 1) << ROW_BITS | (row + 1);
    offer = {best > fma(best, 8 * ROUNDING, second) ? STALE : target, key, price + raise};
    const u32 own_group = ((1u << GROUP) - 1) << (lane_index() & -GROUP);
    return 31 - __clz(__ballot_sync(ALL_LANES, own == best) & own_group);
  }

  __device__ static Id bidder_of(Entry offer) { return (offer.key & ((1u << ROW_BITS) - 1)) - 1; }

  __device__ void place(Entry offer) const {
    if (offer.node != STALE) atomicMax(auction.marks() + offer.node, offer.key);
  }

  // Once all bids are placed: returns the row that is open after this bid, if any, which is the losing bidder or the
  // evicted owner.
  __device__ Id resolve(Entry offer) const {
    const Id row = bidder_of(offer);
    if (offer.node == STALE) {
      auction.waiting()[take_one(&counters().parked)] = row;
      return NO_ROW;
    }
    if (atomicCAS(auction.marks() + offer.node, offer.key, 0u) != offer.key) return row;
    const Id evicted = auction.owners()[offer.node];
    auction.owners()[offer.node] = row, auction.prices()[offer.node] = offer.price;
    return evicted;
  }

  __device__ void run_round() {
    const Work list_slack = begin_round();
    const u32 bids = active, won_before = counters().won;
    for_each_group(bids, [&](u32 slot, bool live) {
      Entry offer;
      if (make_bid(auction.queue().get(slot), list_slack, offer) != lane_index() || !live) return;
      place(offer), auction.entries().set(slot, offer);
    });
    active = count_slots([&] {
      u32 won = 0;
      for_each(bids, [&](u32 slot) {
        const Entry offer = auction.entries().get(slot);
        const Id row = resolve(offer);
        won += offer.node != STALE && row != bidder_of(offer);
        if (row != NO_ROW) auction.queue().set(next_slot(), row);
      });
      if (won = warp_sum(won); won && lane_index() == 0) atomicAdd(&counters().won, won);
    });
    parked = counters().parked;
    work += counters().won - won_before + (bids - (counters().won - won_before)) / LOST_BIDS;
  }

  // The same rounds for when each bid has a group to itself, which then follows its chain of evictions in registers.
  // One block runs them. If it is the whole crew, it stops when a third of the chains have ended, to pack the rest into
  // fewer warps. Returns this group's open row.
  __device__ Id follow_chains() {
    const u32 slot = threadIdx.x / GROUP, repack = crew_blocks() == 1 ? active * 2 / 3 : 0;
    Id row = slot < active ? auction.queue().get(slot) : NO_ROW;
    do {
      const Work list_slack = begin_round();
      work += active;
      const bool busy = __any_sync(ALL_LANES, row != NO_ROW);
      Entry offer{};
      const int holder = busy ? make_bid(row == NO_ROW ? 0 : row, list_slack, offer) : 0;
      const bool holds = row != NO_ROW && holder == lane_index();
      if (holds) place(offer);
      parked += __syncthreads_count(holds && offer.node == STALE);
      const Id next = holds ? resolve(offer) : NO_ROW;
      if (busy) row = __shfl_sync(ALL_LANES, next, holder);
      active = __syncthreads_count(next != NO_ROW);
    } while (uniformly(goes_on() && !wants_refill() && active > repack));
    return row;
  }

  __device__ void run_chains() {
    if (!SHARED) crew_sync();
    const Id row = uniformly(crew_rank() == 0) ? follow_chains() : NO_ROW;
    if (!SHARED && is_leader()) counters().work = work, counters().idle_rounds = idle_rounds;
    active = count_slots([&] {
      if (row != NO_ROW && threadIdx.x % GROUP == 0) auction.queue().set(next_slot(), row);
    });
    if (!SHARED) parked = counters().parked, work = counters().work, idle_rounds = counters().idle_rounds;
  }
};

struct BidsDone {
  u32 work;
  bool stalled;
};

// Lets the `open` queued rows bid until one of the limits is reached. It may pause, and then reports nothing done.
__device__ __noinline__ BidsDone bid(Auction auction, Team& team, u32 open, BidLimits limits) {
  Bidding bidding{kept_or(BidProgress{open}), auction, limits};
  if (is_leader()) counters().parked = counters().won = 0;
  crew_sync();
  while (uniformly(bidding.goes_on())) {
    if (uniformly(bidding.wants_refill())) {
      bidding.refill_parked(team);
      if (is_paused()) return {};
    }
    if (uniformly(bidding.active > blockDim.x / GROUP)) bidding.run_round();
    else bidding.run_chains();
    bidding.note_progress();
  }
  return {bidding.work, bidding.idle_rounds >= limits.patience};
}
