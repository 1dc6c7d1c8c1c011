// A round's proposals. They are listed by region, a run of patches along the curve, so that a patch reads only those
// of the regions near it.
#pragma once
#include "key.cuh"

constexpr u32 VETOED = ~0u;   // in place of a proposal's index
constexpr u32 NOWHERE = ~0u;  // in place of its place in the list

// Rounding is monotonic, so no point in the box has a smaller computed gap.
__device__ inline Gap gap_between(const Bounds& box, const Position& position) {
  Position nearest;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) {
    nearest.axis[axis] = fmin(fmax(position.axis[axis], box.low[axis]), box.high[axis]);
  }
  return gap_between(nearest, position);
}

__device__ inline Gap gap_between(const Bounds& a, const Bounds& b) {
  Position apart;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) {
    apart.axis[axis] = fmax(fmax(a.low[axis] - b.high[axis], b.low[axis] - a.high[axis]), Real(0));
  }
  return gap_between(apart, Position{});
}

struct Region {
  Bounds box;
  u32 proposals[3];  // used in rotation, like the counters in rounds.cu
};

struct Proposals {
  Point* points;
  u32* indices;
  Region* regions;
  u32 region_count, span;  // each region has `span` places in the list
  u32 counter;             // which of a region's counts is this round's
  u32 count;               // in all regions
};

// A warp's walk through the proposals of the regions that lie within a gap of a box.
struct Nearby {
  u32 tried = 0;          // regions, in steps of one a lane
  u32 pending = 0;        // those of the last step that are near and not begun
  u32 listed = 0;         // the proposals of this lane's region
  u32 next = 0, end = 0;  // what is left of the current region

  __device__ bool remain(const Proposals& proposals, const Bounds& box, Gap gap) {
    if (proposals.region_count == 1 && tried == 0) tried = 32, end = proposals.count;
    for (; next == end && !pending && tried < proposals.region_count; tried += 32) {
      const u32 own = tried + lane_index();
      const Region& region = proposals.regions[min(own, proposals.region_count - 1)];
      listed = region.proposals[proposals.counter];
      const bool near = (own < proposals.region_count) & (listed > 0) & (gap_between(box, region.box) < gap);
      pending = __ballot_sync(ALL_LANES, near);
    }
    return next < end || pending;
  }

  // Gives up to 32 lanes a proposal each, and returns their number. The other lanes get the place of some proposal too.
  __device__ u32 take(const Proposals& proposals, u32& place) {
    if (LARGE && next == end && pending) {
      const u32 lane = first_lane(pending);
      pending &= pending - 1;
      next = (tried - 32 + lane) * proposals.span;
      end = next + __shfl_sync(ALL_LANES, listed, lane);
    }
    const u32 count = min(end - next, 32u);
    place = min(next + lane_index(), end - 1);
    next += count;
    return count;
  }
};
