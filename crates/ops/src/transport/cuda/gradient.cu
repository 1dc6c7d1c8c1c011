// What each entry of a plan adds to the gradient of its point in one cloud. A thread owns an entry.
#include "batch.cuh"
#include "slope.cuh"

// `own` and `other` are the two clouds, and `rows` and `partners` the plan's rows in them.
extern "C" __global__ void entry_slopes(const Real* own, Batch own_batch, const i64* rows, const Real* other,
                                        Batch other_batch, const i64* partners, const Real* masses, const Real* of_cost,
                                        u64 width, u32 axes, u32 squared, Real* slopes, ErrorSlot errors) {
  const i64 entry = thread_in_grid();
  if (entry >= own_batch.items * width) return;
  const int item = entry / width;
  const Span from = own_batch.span(item), to = other_batch.span(item);
  const i64 row = rows[entry], partner = partners[entry];
  if ((row < -1 || row >= from.count) && !from.bad) errors.report_index(row, from.count);
  slopes += entry * axes;
  if (row < 0 || row >= from.count || partner < 0 || partner >= to.count) {
    for (u32 axis = 0; axis < axes; axis++) slopes[axis] = 0;
    return;
  }
  own += (from.first + row) * axes, other += (to.first + partner) * axes;
  const Real weight = masses[entry] * of_cost[item];
  for_each_slope(own, other, axes, squared, weight, [&](u32 axis, Real slope) { slopes[axis] = slope; });
}
