// Points and axis-aligned boxes in three dimensions.
#pragma once
#include "common.cuh"

struct Position {
  Real axis[3];
};

// The first three coordinates of a row, with zeros for those that it lacks.
__device__ inline Position position_of(const Real* points, u32 dims, u32 row) {
  const Real* at = points + u64(row) * dims;
  return {{at[0], dims > 1 ? at[1] : Real(0), dims > 2 ? at[2] : Real(0)}};
}

// Through integers that order as the numbers do, for which a warp has one instruction.
__device__ inline Real lowest_in_warp(Real value) {
  constexpr Bits<Real> SIGN = ~(~Bits<Real>(0) >> 1);
  const Bits<Real> bits = to_bits(value), lowest = warp_min(bits & SIGN ? ~bits : bits | SIGN);
  return from_bits(lowest & SIGN ? lowest ^ SIGN : ~lowest);
}

struct Bounds {
  Real low[3], high[3];

  __device__ static Bounds empty() {
    const Real far = infinity<Real>();
    return {{far, far, far}, {-far, -far, -far}};
  }

  __device__ static Bounds of(const Position& p) {
    return {{p.axis[0], p.axis[1], p.axis[2]}, {p.axis[0], p.axis[1], p.axis[2]}};
  }

  __device__ void include(const Bounds& other) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
      low[axis] = fmin(low[axis], other.low[axis]);
      high[axis] = fmax(high[axis], other.high[axis]);
    }
  }

  __device__ bool is_finite() const {
    bool finite = true;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) finite &= isfinite(low[axis]) && isfinite(high[axis]);
    return finite;
  }

  __device__ Bounds over_warp() const {
    Bounds all;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
      all.low[axis] = lowest_in_warp(low[axis]);
      all.high[axis] = -lowest_in_warp(-high[axis]);
    }
    return all;
  }
};
