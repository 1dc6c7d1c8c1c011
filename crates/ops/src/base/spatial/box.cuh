// Points and axis-aligned boxes with N axes. `Position` and `Bounds` have a program's AXES, or else three.
#pragma once
#include "common.cuh"

#ifndef AXES
#define AXES 3
#endif

template <u32 N>
struct PositionIn {
  Real axis[N];
};

using Position = PositionIn<AXES>;

// The first coordinates of a row, with zeros for those that it lacks.
__device__ inline Position position_of(const Real* points, u32 dims, u32 row) {
  const Real* at = points + u64(row) * dims;
  Position position;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) position.axis[axis] = axis == 0 || axis < dims ? at[axis] : Real(0);
  return position;
}

// Through integers that order as the numbers do, for which a warp has one instruction.
__device__ inline Real lowest_in_warp(Real value) {
  constexpr Bits<Real> SIGN = ~(~Bits<Real>(0) >> 1);
  const Bits<Real> bits = to_bits(value), lowest = warp_min(bits & SIGN ? ~bits : bits | SIGN);
  return from_bits(lowest & SIGN ? lowest ^ SIGN : ~lowest);
}

template <u32 N>
struct BoundsIn {
  Real low[N], high[N];

  __device__ static BoundsIn empty() {
    BoundsIn box;
#pragma unroll
    for (u32 axis = 0; axis < N; ++axis) box.low[axis] = infinity<Real>(), box.high[axis] = -infinity<Real>();
    return box;
  }

  __device__ static BoundsIn of(const PositionIn<N>& position) {
    BoundsIn box;
#pragma unroll
    for (u32 axis = 0; axis < N; ++axis) box.low[axis] = box.high[axis] = position.axis[axis];
    return box;
  }

  __device__ void include(const BoundsIn& other) {
#pragma unroll
    for (u32 axis = 0; axis < N; ++axis) {
      low[axis] = fmin(low[axis], other.low[axis]);
      high[axis] = fmax(high[axis], other.high[axis]);
    }
  }

  __device__ bool is_finite() const {
    bool finite = true;
#pragma unroll
    for (u32 axis = 0; axis < N; ++axis) finite &= isfinite(low[axis]) && isfinite(high[axis]);
    return finite;
  }

  __device__ BoundsIn over_warp() const {
    BoundsIn all;
#pragma unroll
    for (u32 axis = 0; axis < N; ++axis) {
      all.low[axis] = lowest_in_warp(low[axis]);
      all.high[axis] = -lowest_in_warp(-high[axis]);
    }
    return all;
  }
};

using Bounds = BoundsIn<AXES>;
