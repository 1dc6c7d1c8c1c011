// The state of one auction. The smaller cloud bids for the larger one's points, the targets. Rows beyond the real
// bidders are dummy rows, which have zero cost for every target, and make the problem square.
//
// Each stage is a function that is not inlined and takes the auction by value, so that the stages compile in parallel.
// A barrier at a function's start, or after a call, shows the compiler that its warps have not diverged.
//
// Macros: `Work`, the working precision; SHARED, whether prices, owners and marks fit shared memory;
// WIDE, whether points have more than three axes.
#pragma once
#include "crew.cuh"

#if SHARED
typedef u16 Id;
#else
typedef u32 Id;
#endif

constexpr Id NO_ROW = (Id)~0u;
constexpr Work ROUNDING = sizeof(Work) == 4 ? 0x1p-23 : 0x1p-52;
constexpr u32 LISTED = WARP;  // candidates of a row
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

// The first slots of the queues, which most rounds of a small pair stay within.
#if SHARED
__shared__ u32 near_rows[NEAR_SLOTS];
__shared__ Entry near_entries[NEAR_SLOTS];
#else
constexpr u32* near_rows = nullptr;
constexpr Entry* near_entries = nullptr;
#endif

template <typename T>
struct SplitQueue {
  T *near, *far;

  __device__ T get(u32 slot) const {
    if (SHARED && slot < NEAR_SLOTS) return near[slot];
    return far[slot];
  }

  __device__ void set(u32 slot, T value) const {
    if (SHARED && slot < NEAR_SLOTS) near[slot] = value;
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
using Numbers = Column<Work, 6 * WARP, Parents::END>;
using Words = Column<u32, 8 * WARP, Numbers::END>;
using Edges = Column<u32, WARP * LISTED, Words::END>;
using Tilts = Column<Vec4<float>, 1, Edges::END>;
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
  u32 padding;  // the pairs of zeros that have been left out; see coinciding.cuh
  u32 has_lists;  // whether every row has had one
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
  // The bound that bids go by. It rises with the row when the prices are lifted, and then proves nothing.
  __device__ Work* trusted_bounds() const { return bounds() + 5 * capacity; }

  // Rows that wait for a new list; and their nodes during a search, or the rows that a refill passes over.
  __device__ u32* waiting() const { return column<Words>(); }
  __device__ u32* waiting_nodes() const { return waiting() + capacity; }
  // Each target's row in the best whole matching so far.
  __device__ u32* kept() const { return waiting() + 2 * capacity; }
  __device__ SplitQueue<u32> queue() const { return {near_rows, waiting() + 3 * capacity}; }
  __device__ SplitQueue<Entry> entries() const { return {near_entries, column<Entries>()}; }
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

  // Of the whole list, for a warp that has not diverged.
  __device__ Work least() const { return group_min(min(min(values[0], values[1]), min(values[2], values[3]))); }
};

// Lists the first `count` marks that are at most `most`, in order, and returns how many they are.
__device__ __noinline__ u32 list_marks(const u32* marks, u32 count, u32 most, u32* list) {
  const Run run(count);
  u32 own = 0;
  crew_sync();
#pragma unroll 1
  for (u32 at = run.first; at < run.end; at++) own += marks[at] <= most;
  u32 slot = crew_sum_before(own);
#pragma unroll 1
  for (u32 at = run.first; at < run.end; at++) {
    if (marks[at] <= most) list[slot++] = at;
  }
  return crew_sum(own);
}

__device__ inline u32 scramble(u32 bits) {
  bits = (bits ^ bits >> 16) * 0x9e3779b1u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  return bits ^ bits >> 13;
}
