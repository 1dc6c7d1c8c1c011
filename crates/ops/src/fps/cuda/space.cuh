// Points and axis-aligned boxes with AXES axes. A cloud with fewer has zeros for the rest, which change no distance.
#pragma once
#include "common.cuh"

struct Position {
  Real axis[AXES];
};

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

struct Bounds {
  Real low[AXES], high[AXES];

  __device__ static Bounds empty() {
    Bounds box;
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) box.low[axis] = infinity<Real>(), box.high[axis] = -infinity<Real>();
    return box;
  }

  __device__ static Bounds of(const Position& position) {
    Bounds box;
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) box.low[axis] = box.high[axis] = position.axis[axis];
    return box;
  }

  __device__ void include(const Bounds& other) {
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) {
      low[axis] = fmin(low[axis], other.low[axis]);
      high[axis] = fmax(high[axis], other.high[axis]);
    }
  }

  __device__ Bounds over_warp() const {
    Bounds all;
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) {
      all.low[axis] = lowest_in_warp(low[axis]);
      all.high[axis] = -lowest_in_warp(-high[axis]);
    }
    return all;
  }
};
