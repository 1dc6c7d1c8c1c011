// The gradient of the distance between two points.
#pragma once
#include "common.cuh"

// Calls `use(axis, slope)` with `weight` times the gradient with respect to `x`. It is zero where the points coincide.
template <class Use>
__device__ inline void for_each_slope(const Real* x, const Real* y, u32 axes, bool squared, Real weight, Use use) {
  // Dividing by the longest side keeps the squares in range.
  Real longest = 1, factor = 2 * weight;
  if (!squared) {
    Real sum = longest = 0;
    for (u32 axis = 0; axis < axes; axis++) longest = max(longest, fabs(x[axis] - y[axis]));
    if (longest == 0) longest = 1;
    for (u32 axis = 0; axis < axes; axis++) {
      const Real along = (x[axis] - y[axis]) / longest;
      sum += along * along;
    }
    factor = sum == 0 ? 0 : weight / sqrt(sum);
  }
  for (u32 axis = 0; axis < axes; axis++) use(axis, (x[axis] - y[axis]) / longest * factor);
}
