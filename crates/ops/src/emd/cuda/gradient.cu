// The gradient of a matching's distances. A thread owns a row of x, and adds to its partner's row of `to_y`, which
// starts at zero. In a matching no two rows have the same partner, so the result is deterministic.
#include "batch.cuh"
#include "slope.cuh"

// `of_cost` and `of_distances` may be null.
extern "C" __global__ void matching_gradient(const Real* x, Batch x_batch, const Real* y, Batch y_batch, u32 axes,
                                             const i64* assignment, u32 squared, const Real* of_cost,
                                             const Real* of_distances, Real* to_x, Real* to_y, ErrorSlot errors) {
  const i64 row = thread_in_grid();
  if (row >= (i64)x_batch.items * x_batch.max_rows) return;
  const int item = row / x_batch.max_rows;
  const Span own = x_batch.span(item), other = y_batch.span(item);
  const i64 partner = row - own.first < own.count && !other.bad ? assignment[row] : -1;
  if (partner < 0 || partner >= other.count) {
    if (partner != -1) errors.report_index(partner, other.count);
    for (u32 axis = 0; axis < axes; axis++) to_x[row * axes + axis] = 0;
    return;
  }
  x += row * axes, to_x += row * axes;
  y += (other.first + partner) * axes, to_y += (other.first + partner) * axes;
  Real weight = of_distances ? of_distances[row] : 0;
  if (of_cost) weight += of_cost[item] / min(own.count, other.count);
  for_each_slope(x, y, axes, squared, weight, [&](u32 axis, Real slope) {
    to_x[axis] = slope;
    atomicAdd(to_y + axis, -slope);
  });
}
