// Hard voxelization. A stable sort by cell (see group.cuh) puts each voxel's points side by side in their own order. A
// voxel's number is then the count of the voxels whose first point comes before its own. A thread owns one point.
#include "group.cuh"

constexpr int MAX_AXES = 4;

// Mirrored in mod.rs, which explains the fields.
struct Cells {
  double low[MAX_AXES], size[MAX_AXES];
  u64 lengths[MAX_AXES], axes, columns, skipped;
};

struct Sizes {
  u32 occupied, kept, max_points;
};

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
    group_by_cell(const Real* points, Cells cells, Grouping<u64> job) {
  __shared__ RadixSpace<u64> space;
  group_by_key(job, space, [&](u32 row) {
    u64 key = 0;
    bool inside = true;
#pragma unroll
    for (int axis = MAX_AXES - 1; axis >= 0; --axis) {
      if (axis >= cells.axes) continue;
      const Real cell = (points[row * cells.columns + axis] - (Real)cells.low[axis]) / (Real)cells.size[axis];
      // The length was rounded from a `Real`, so it is one.
      inside &= cell >= 0 && cell < (Real)cells.lengths[axis];
      key = key * cells.lengths[axis] + (inside ? (u32)cell : 0);
    }
    return inside ? key : cells.skipped;
  });
}

extern "C" __global__ void mark_first_points(Grouping<u64> job, u32* is_first) {
  const u32 at = thread_in_grid();
  if (at >= job.count) return;
  const u64 key = job.keys[at];
  is_first[job.positions[at]] = key != job.skipped && (at == 0 || key != job.keys[at - 1]);
}

// `ranks` counts the first points before each point. `members` starts as -1.
extern "C" __global__ void list_members(Cells cells, Grouping<u64> job, const u32* ranks, Sizes sizes, int* members,
                                        int* coords, int* counts, i64* indices) {
  const u32 at = thread_in_grid();
  if (at >= job.count) return;
  u32 run = 0;
  for (u32 after = sizes.occupied + 1; after - run > 1;) {
    const u32 middle = run + (after - run) / 2;
    (job.starts[middle] <= at ? run : after) = middle;
  }
  const u32 start = job.starts[run], row = job.positions[at];
  const u32 voxel = run < sizes.occupied ? ranks[job.positions[start]] : ~0u;
  indices[row] = voxel < sizes.kept ? (i64)voxel : -1;
  if (voxel >= sizes.kept) return;
  if (at - start < sizes.max_points) members[(u64)voxel * sizes.max_points + (at - start)] = row;
  if (at != start) return;
  counts[voxel] = min(job.starts[run + 1] - start, sizes.max_points);
  u64 key = job.keys[at];
#pragma unroll
  for (int axis = 0; axis < MAX_AXES; ++axis) {
    if (axis >= cells.axes) continue;
    coords[(voxel + 1) * cells.axes - 1 - axis] = key % cells.lengths[axis];
    key /= cells.lengths[axis];
  }
}
