// Points to unique voxels. `measure` finds the points' extent, `group_points` sorts them by cell (see group.cuh), and
// once the host knows how many voxels there are, `describe` writes the results. A thread owns one point.
// Cells are computed with the CPU's operations in the CPU's order, so both give the same voxels.
#include "batch.cuh"
#include "group.cuh"
#include "keys.cuh"

// Mirrored in grid.rs, which explains the fields.
struct Grid {
  double low[3], high[3], anchor[3], size[3], first[3];
  u64 cells[3], dims, skipped;
};

// It starts with every bit set. The extent is held as integers that order as the values do, `highest` inverted.
struct Status {
  u64 lowest[3], highest[3], finite, voxels;
};

// The item that uses a row, or -1 for padding. The host has checked the sizes.
__device__ inline int item_of(const Batch& batch, u32 row) {
  if (!batch.packed) {
    const int item = row / batch.max_rows;
    return row % batch.max_rows < batch.span(item).count ? item : -1;
  }
  int low = 0;
  for (int high = batch.items; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (batch.table[middle] <= row ? low : high) = middle;
  }
  return low;
}

__device__ inline bool is_finite(Real value) { return value - value == 0; }

// `cell` of grid.rs.
__device__ inline double cell_of(Real value, double anchor, double size, bool has_bounds) {
  constexpr Real FAR_CELLS = 8192;
  const Real quotient = (value - (Real)anchor) / (Real)size;
  return sizeof(Real) == 8 || has_bounds || fabs(quotient) < FAR_CELLS ? floor(quotient) : floor(value / size);
}

extern "C" __global__ void measure(const Real* points, Batch batch, u32 rows, int dims, Status* status) {
  const int axis = blockIdx.y;
  Real lowest = infinity<Real>(), highest = -lowest;
  for (i64 row = thread_in_grid(); row < rows; row += gridDim.x * blockDim.x) {
    if (!batch.packed && item_of(batch, row) < 0) continue;
    const Real value = points[row * dims + axis];
    if (!is_finite(value)) status->finite = 0;
    lowest = min(lowest, value);
    highest = max(highest, value);
  }
  lowest = warp_min(lowest);
  highest = warp_max(highest);
  if (lane_index() == 0) {
    atomicMin(status->lowest + axis, ordered_key((double)lowest));
    atomicMin(status->highest + axis, ~ordered_key((double)highest));
  }
}

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
    group_points(const Real* points, Batch batch, Grid grid, Grouping<u64> job, Status* status) {
  __shared__ RadixSpace<u64> space;
  const u32 voxels = group_by_key(job, space, [&](u32 row) {
    const int item = item_of(batch, row);
    if (item < 0) return grid.skipped;
    u64 key = item;
    bool inside = true;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      if (axis >= grid.dims) continue;
      const Real value = points[row * grid.dims + axis];
      if (!is_finite(value)) status->finite = 0;
      inside &= value >= (Real)grid.low[axis] && value < (Real)grid.high[axis];
      const bool has_bounds = isfinite(grid.low[axis]);
      const double cell = cell_of(value, grid.anchor[axis], grid.size[axis], has_bounds) - grid.first[axis];
      key = key * grid.cells[axis] + min((u64)cell, grid.cells[axis] - 1);
    }
    return inside ? key : grid.skipped;
  });
  if (thread_in_grid() == 0) status->voxels = voxels;
}

// A thread owns one sorted point and one voxel.
extern "C" __global__ void describe(Grid grid, Grouping<u64> job, u32 voxels, int* coords, i64* indices, i64* counts,
                                    u32* targets, u32* starts) {
  const u32 at = thread_in_grid();
  if (at < job.count) {
    u32 voxel = 0;
    for (u32 after = voxels + 1; after - voxel > 1;) {
      const u32 middle = voxel + (after - voxel) / 2;
      (job.starts[middle] <= at ? voxel : after) = middle;
    }
    targets[at] = voxel;
    indices[job.positions[at]] = voxel < voxels ? (i64)voxel : -1;
  }
  if (at <= voxels) starts[at] = job.starts[at];
  if (at >= voxels) return;
  counts[at] = job.starts[at + 1] - job.starts[at];
  u64 key = job.keys[job.starts[at]];
  int* own = coords + at * (1 + grid.dims);
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    if (axis >= grid.dims) continue;
    own[grid.dims - axis] = key % grid.cells[axis];
    key /= grid.cells[axis];
  }
  own[0] = key;
}
