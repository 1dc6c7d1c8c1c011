// The textbook loop for tiny clouds, in any dimension. A warp owns a cloud, and a lane one of its points.
#include "task.cuh"

extern "C" __global__ void __launch_bounds__(32) fps_solo(Job job) {
  const u32 lane = threadIdx.x, dims = job.dims;
  Task task;
  if (!job.open(blockIdx.x, lane, 32, task)) return;
  const Real* own = task.points + u64(min(lane, task.size - 1)) * dims;
  bool finite = true;
#pragma unroll 8
  for (u32 axis = 0; axis < dims; ++axis) finite &= isfinite(own[axis]);
  if (__any_sync(ALL_LANES, !finite)) return job.reject(task, lane, 32);

  Gap gap = lane < task.size ? BEYOND_INFINITY : NO_GAP;
  const auto lower = [&](u32 index) {
    const Real* pick = task.points + u64(index) * dims;
    Real sum = 0;
#pragma unroll 8
    for (u32 axis = 0; axis < dims; ++axis) {
      const Real apart = own[axis] - pick[axis];
      sum += apart * apart;
    }
    gap = lane == index ? NO_GAP : min(gap, gap_of(sum));
  };
  for (u32 rank = 0; rank < task.earlier; ++rank) lower(job.earlier_row(task, rank));
  Key pick = {BEYOND_INFINITY, task.start}, kept = pick;
  for (u32 rank = 1; rank < task.count; ++rank) {
    lower(pick.index);
    pick = Key{gap, lane}.over_warp();
    if (lane == rank) kept = pick;
  }
  if (lane < task.count) task.write(lane, kept);
}
