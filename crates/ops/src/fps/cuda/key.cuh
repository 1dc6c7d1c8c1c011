// The order in which points are picked. A point's gap is its squared distance to the picked points.
#pragma once
#include "box.cuh"
#include "records.cuh"

// A gap is held as the bits of its number, which order as the numbers do. Negative ones mark picked points and padding.
__device__ inline int gap_of(float squared) { return __float_as_int(squared); }
__device__ inline i64 gap_of(double squared) { return __double_as_longlong(squared); }
__device__ inline float squared_of(int gap) { return __int_as_float(gap); }
__device__ inline double squared_of(i64 gap) { return __longlong_as_double(gap); }

using Gap = decltype(gap_of(Real(0)));
constexpr Gap NO_GAP = -1;
constexpr Gap BEYOND_INFINITY = Gap(~u64(0) >> (65 - 8 * sizeof(Gap)));

struct alignas(2 * sizeof(Gap)) Key {
  Gap gap;
  u32 index;

  __device__ static Key none() { return {NO_GAP, ~0u}; }

  __device__ bool above(const Key& other) const {
    return (gap > other.gap) | ((gap == other.gap) & (index < other.index));
  }

  __device__ Key or_higher(const Key& other) const { return other.above(*this) ? other : *this; }

  __device__ Key over_warp() const {
    const Gap widest = warp_max(gap);
    return {widest, warp_min(gap == widest ? index : ~0u)};
  }
};

__device__ inline Gap gap_between(const Position& a, const Position& b) {
  Real sum;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) {
    const Real apart = a.axis[axis] - b.axis[axis];
    sum = axis == 0 ? apart * apart : sum + apart * apart;
  }
  return gap_of(sum);
}

__device__ inline bool is_finite(const Position& position) {
  bool finite = true;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) finite &= isfinite(position.axis[axis]);
  return finite;
}

struct alignas(16) Point {
  Position position;
  Gap gap;
};

__device__ inline u32 first_lane(u32 lanes) { return __ffs(lanes) - 1; }

__device__ inline u32 count_earlier(u32 lanes) { return __popc(lanes & lanes_below()); }
