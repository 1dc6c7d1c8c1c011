// For a value that all lanes share, these return it unchanged. They show the compiler that the warp does not diverge,
// which spares it a convergence check at every shuffle.
#pragma once
#include "common.cuh"

template <typename T>
__device__ inline T uniform(T value) {
  return __shfl_sync(ALL_LANES, value, 0);
}

__device__ inline bool uniformly(bool holds) { return __any_sync(ALL_LANES, holds); }
