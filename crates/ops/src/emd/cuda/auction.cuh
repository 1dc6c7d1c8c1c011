// The state of one auction. The smaller cloud bids for the larger one's points, the targets. Rows beyond the real
// bidders are dummy rows, which have zero cost for every target, and make the problem square.
//
// Each stage is a function that is not inlined and takes the auction by value, so that the stages compile in parallel.
// A barrier at a function's start, or after a call, shows the compiler that its warps have not diverged.
//
// Macros: `Work`, the working precision; SHARED, whether prices, owners and marks fit shared memory;
// WIDE, whether points have more than three axes.
#pragma once
#include "common.cuh"

#if SHARED
typedef u16 Id;
#else
typedef u32 Id;
#endif

constexpr Id NO_ROW = (Id)~0u;
constexpr Work ROUNDING = sizeof(Work) == 4 ? 0x1p-23 : 0x1p-52;
constexpr u32 LISTED = WARP;  // candidates of a row
constexpr u32 GROUP = 8;      // threads that share a list
constexpr u32 PART_LENGTH = LISTED / GROUP;
constexpr u32 NEAR_SLOTS = 256;

// `tag` is random bits for a target, and for a row whether it is real.
struct __align__(16) Point {
  Work x, y, z;
  u32 tag;
};

template <typename T>
struct __align__(sizeof(T) == 2 ? 8 : 16) Vec4 {
  T at[4];
};

// A bid (target, priority, price), or a step of the path search (node, label).
struct __align__(16) Entry {
  u32 node, key;
  Work price;
};

// The leading block's request to its helpers for new candidate lists. A count of zero tells them to exit.
struct __align__(16) RefillRequest {
  u32 count, targets, salt, far;
  Work epsilon;
};

// The block's counters, and the first slots of its queues, in shared memory.
struct BlockState {
  u32 queued, parked, won, stop;
  u32 sinks[WARP];
  u32 rows[NEAR_SLOTS];
  Entry entries[NEAR_SLOTS];
  double partial[WARP];
};

__shared__ BlockState block;

// A queue whose first slots, which most rounds stay within, are in shared memory.
template <typename T>
struct SplitQueue {
  T *near, *far;

  __device__ T get(u32 slot) const {
    if (slot < NEAR_SLOTS) return near[slot];
    return far[slot];
  }

  __device__ void set(u32 slot, T value) const {
    if (slot < NEAR_SLOTS) near[slot] = value;
    else far[slot] = value;
  }
};

// An array in scratch, with `COUNT` values for each 32 targets. Offsets are in bytes for 32 targets too.
template <typename T, u32 COUNT, u32 OFFSET>
struct Column {
  static constexpr u32 END = OFFSET + COUNT * sizeof(T);
  __device__ static T* at(u8* base, u32 tiles) { return (T*)(base + (u64)OFFSET * tiles); }
};

using Candidates = Column<Id, WARP * LISTED, 0>;
using Bidders = Column<Point, WARP, Candidates::END>;
using Targets = Column<Point, WARP, Bidders::END>;
using Entries = Column<Entry, WARP, Targets::END>;
using Corners = Column<Vec4<Work>, 2, Entries::END>;
using Parents = Column<u64, WARP, Corners::END>;
using Numbers = Column<Work, 5 * WARP, Parents::END>;
using Words = Column<u32, 8 * WARP, Numbers::END>;
using Tilts = Column<Vec4<float>, 1, Words::END>;
using TiltOffsets = Column<float, WARP, Tilts::END>;
using Supertiles = Column<Vec4<Work>, 1, TiltOffsets::END>;
// There are at least four tiles, and one request.
using Requests = Column<u8, sizeof(RefillRequest) / 4, Supertiles::END>;
static_assert(Requests::END <= TILE_BYTES, "the host reserves too little scratch");

struct Auction {
  u8* base;
  u32 capacity;  // a multiple of 128
  u32 extra_axes, squared;
  u32 bidders, targets, rows;
  u32 salt;
  u32 far;  // whether costs are large beside a tile
  Work epsilon;

  template <typename C>
  __device__ auto column() const {
    __builtin_assume(__isGlobal(base));
    return C::at(base, capacity / WARP);
  }

  __device__ u32 tiles() const { return (targets + WARP - 1) / WARP; }
  __device__ u32 supertiles() const { return (tiles() + WARP - 1) / WARP; }
  __device__ u32 padded() const { return (targets + 127) / 128 * 128; }

  __device__ RefillRequest& request() const { return *(RefillRequest*)column<Requests>(); }
  __device__ Point* bidder_points() const { return column<Bidders>(); }
  __device__ Point* target_points() const { return column<Targets>(); }
  __device__ Work* extra(u32 axis, bool of_targets) const {
    __builtin_assume(__isGlobal(base));
    return (Work*)(base + (u64)TILE_BYTES * (capacity / WARP)) + (u64)(2 * axis + of_targets) * capacity;
  }

  // A row's list, and a bound below which no other target's cost plus price lies. The costs end the scratch, and all
  // dummy rows read theirs from one row of zeros.
  __device__ Work* costs(u32 row) const { return extra(WIDE ? extra_axes : 0, false) + row * LISTED; }
  __device__ Id* candidates(u32 row) const { return column<Candidates>() + row * LISTED; }
  __device__ Work* bounds() const { return column<Numbers>(); }
  // A row's least cost plus price when it was last looked at, and what it pays during a search.
  __device__ Work* least() const { return bounds() + capacity; }
  __device__ Work* paid() const { return bounds() + 2 * capacity; }
  __device__ Work* saved_prices() const { return bounds() + 3 * capacity; }
  __device__ Work* global_prices() const { return bounds() + 4 * capacity; }

  // Rows that wait for a new list; and their nodes during a search, or the rows that a refill passes over.
  __device__ u32* waiting() const { return column<Words>(); }
  __device__ u32* waiting_nodes() const { return waiting() + capacity; }
  // Each target's row in the best whole matching so far.
  __device__ u32* kept() const { return waiting() + 2 * capacity; }
  __device__ SplitQueue<u32> queue() const { return {block.rows, waiting() + 3 * capacity}; }
  __device__ SplitQueue<Entry> entries() const { return {block.entries, column<Entries>()}; }
  // The rows of a cloud that are left once equal points have been paired.
  __device__ u32* remaining(bool of_targets) const { return waiting() + (4 + of_targets) * capacity; }
  __device__ u64* parents() const { return column<Parents>(); }

  // A mark is a target's best offer while bidding, and its label during a search.
  // A tile's corners hold its two floors as fourth values.
#if SHARED
  __device__ Work* prices() const { return dynamic_shared<Work>(); }
  __device__ u32* marks() const { return (u32*)(prices() + capacity); }
  __device__ Id* owners() const { return (Id*)(marks() + capacity); }
  __device__ Vec4<Work>* lows() const { return (Vec4<Work>*)(owners() + capacity); }
#else
  __device__ Work* prices() const { return global_prices(); }
  __device__ u32* marks() const { return waiting() + 6 * capacity; }
  __device__ Id* owners() const { return waiting() + 7 * capacity; }
  __device__ Vec4<Work>* lows() const { return column<Corners>(); }
#endif
  __device__ Vec4<Work>* highs() const { return lows() + capacity / WARP; }

  template <typename T>
  __device__ T squared_distance(Point from, u32 row, Point to, u32 target) const {
    T x = (T)from.x - to.x, y = (T)from.y - to.y, z = (T)from.z - to.z;
    T sum = fma(z, z, fma(y, y, x * x));
    for (u32 axis = 0; WIDE && axis < extra_axes; axis++) {
      T along = (T)extra(axis, false)[row] - extra(axis, true)[target];
      sum = fma(along, along, sum);
    }
    return sum;
  }

  __device__ float from_squared(float sum) const { return squared ? sum : approximate_sqrt(sum); }
  __device__ double from_squared(double sum) const { return squared ? sum : sqrt(sum); }

  __device__ Work cost(Point from, u32 row, Point to, u32 target) const {
    return from_squared(squared_distance<Work>(from, row, to, target)) * (Work)from.tag;
  }

  __device__ Work cost(u32 row, u32 target) const {
    return cost(bidder_points()[row], row, target_points()[target], target);
  }

  __device__ double exact_cost(u32 row, u32 target) const {
    return from_squared(squared_distance<double>(bidder_points()[row], row, target_points()[target], target));
  }

  // The least cost between a point and a box.
  __device__ Work box_cost(Point from, Point low, Point high) const {
    Work x = from.x - min(max(from.x, low.x), high.x);
    Work y = from.y - min(max(from.y, low.y), high.y);
    Work z = from.z - min(max(from.z, low.z), high.z);
    return from_squared(fma(z, z, fma(y, y, x * x)));
  }
};

// One thread's part of a list, with each candidate's cost plus price.
struct ListPart {
  Vec4<Id> targets;
  Work values[PART_LENGTH];

  __device__ ListPart(const Auction& auction, u32 row) {
    targets = ((const Vec4<Id>*)auction.candidates(row))[threadIdx.x % GROUP];
    Vec4<Work> costs = ((const Vec4<Work>*)auction.costs(min(row, auction.bidders)))[threadIdx.x % GROUP];
#pragma unroll
    for (u32 at = 0; at < PART_LENGTH; at++) values[at] = costs.at[at] + auction.prices()[targets.at[at]];
  }
};

// For a value that all lanes share, these return it unchanged. They show the compiler that the warp does not diverge,
// which spares it a convergence check at every shuffle.
template <typename T>
__device__ inline T uniform(T value) {
  return __shfl_sync(ALL_LANES, value, 0);
}

__device__ inline bool uniformly(bool holds) { return __any_sync(ALL_LANES, holds); }
__device__ inline u32 own_warp() { return uniform(warp_index()); }

template <typename Visit>
__device__ inline void for_each(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < count; at += blockDim.x) visit(at);
}

template <typename Visit>
__device__ inline void for_each_warp(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 at = own_warp(); uniformly(at < count); at += blockDim.x / WARP) visit(at);
}

// Gives each slot to a group of threads. Warps do not diverge: a spare group repeats a slot and is not `live`.
template <typename Visit>
__device__ inline void for_each_group(u32 count, Visit visit) {
#pragma unroll 1
  for (u32 slot = threadIdx.x / GROUP; __any_sync(ALL_LANES, slot < count); slot += blockDim.x / GROUP) {
    visit(min(slot, count - 1), slot < count);
  }
}

// Runs `push`, which takes slots with `next_slot`, and returns how many it took.
template <typename Push>
__device__ inline u32 count_slots(Push push) {
  __syncthreads();
  if (threadIdx.x == 0) block.queued = 0;
  __syncthreads();
  push();
  __syncthreads();
  return block.queued;
}

__device__ inline u32 next_slot() { return atomicAdd(&block.queued, 1u); }

// The sum or the maximum over the block, in a fixed order.
__device__ __noinline__ double block_reduce(double value, bool sum) {
  auto combine = [=](double a, double b) { return sum ? a + b : max(a, b); };
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) block.partial[warp_index()] = value;
  __syncthreads();
  const double neutral = sum ? 0 : -infinity<double>();
  return warp_reduce(lane_index() < blockDim.x / WARP ? block.partial[lane_index()] : neutral, combine);
}

__device__ inline double block_sum(double value) { return block_reduce(value, true); }
__device__ inline double block_max(double value) { return block_reduce(value, false); }

// The sum over the threads before this one.
__device__ __noinline__ double block_sum_before(double value) {
  const double running = warp_running_sum(value);
  __syncthreads();
  if (lane_index() == WARP - 1) block.partial[warp_index()] = running;
  __syncthreads();
  return warp_sum(lane_index() < warp_index() ? block.partial[lane_index()] : 0) + (running - value);
}

// This thread's run, when the threads divide `count` things in order.
struct Run {
  u32 first, end;

  __device__ Run(u32 count) {
    const u32 length = (count + blockDim.x - 1) / blockDim.x | 1;  // an odd length avoids bank conflicts
    first = min(threadIdx.x * length, count), end = min(first + length, count);
  }
};

// Lists the first `count` marks that are at most `most`, in order, and returns how many they are.
__device__ __noinline__ u32 list_marks(const u32* marks, u32 count, u32 most, u32* list) {
  const Run run(count);
  u32 own = 0;
  __syncthreads();
#pragma unroll 1
  for (u32 at = run.first; at < run.end; at++) own += marks[at] <= most;
  u32 slot = block_sum_before(own);
#pragma unroll 1
  for (u32 at = run.first; at < run.end; at++) {
    if (marks[at] <= most) list[slot++] = at;
  }
  return block_sum(own);
}

__device__ inline u32 scramble(u32 bits) {
  bits = (bits ^ bits >> 16) * 0x9e3779b1u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  return bits ^ bits >> 13;
}
