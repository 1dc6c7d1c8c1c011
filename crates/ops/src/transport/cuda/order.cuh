// Puts a cloud in kd order, in which every aligned run of a power of two of points is one cell. Runs along a Hilbert
// curve would be quicker to make, but are less compact, and the solver then needs twice the flows.
#pragma once
#include "crew.cuh"

// Each round sorts the points of every cell along the cell's longest side, and so makes its halves the next cells.
__device__ inline void make_order(Team& team, const Pair& pair, int side, u32 count) {
  u32 *order = pair.order(side), *moved = pair.mates();
  Box* cells = (Box*)(moved + (count + 1) / 2 * 2);
  const KeySort sort(pair, ~0u);
  const auto coordinate = [&](u32 at, u32 axis) {
    return axis < pair.problem.axes ? pair.coordinates(side, at)[axis] * pair.state.scale : 0;
  };
  for_each(team, count, [&](u32 at) { order[at] = at; });
  for (u32 shift = 32 - __clz(count - 1); shift > LEVEL_STEP; shift--) {
    const u32 last_cell = (count - 1) >> shift, bits = __clz(last_cell | 1), lanes = min(1 << shift, WARP);
    for_each(team, last_cell + 1, [&](u32 cell) { cells[cell] = {{FAR, FAR, FAR}, {-FAR, -FAR, -FAR}}; });
    for_each(team, (count + WARP - 1) / WARP * WARP, [&](u32 at) {
#pragma unroll
      for (u32 axis = 0; axis < 3; axis++) {
        double low = coordinate(min(at, count - 1), axis), high = low;
        for (u32 step = 1; step < lanes; step *= 2) {
          low = min(low, __shfl_xor_sync(ALL_LANES, low, step));
          high = max(high, __shfl_xor_sync(ALL_LANES, high, step));
        }
        if ((at & (lanes - 1)) > 0 || at >= count) continue;
        atomic_min(&cells[at >> shift].low[axis], low), atomic_max(&cells[at >> shift].high[axis], high);
      }
    });
    for_each(team, count, [&](u32 at) {
      const Box& cell = cells[at >> shift];
      u32 longest = 0;
      double length = 0x1p-500;
#pragma unroll
      for (u32 axis = 0; axis < 3; axis++) {
        if (cell.high[axis] - cell.low[axis] > length) longest = axis, length = cell.high[axis] - cell.low[axis];
      }
      const u32 along = (coordinate(at, longest) - cell.low[longest]) / length * ((1u << bits) - 1);
      sort.input()[at] = at >> shift << bits | along;
    });
    sort.run(team, count);
    for_each(team, count, [&](u32 at) { moved[at] = order[sort.origins()[at]]; });
    for_each(team, count, [&](u32 at) { order[at] = moved[at]; });
  }
}
