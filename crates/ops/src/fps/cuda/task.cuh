// A call's arguments, and the task that they give for one cloud.
#pragma once
#include "batch.cuh"
#include "key.cuh"

// A cloud with at least one sample to pick. If the caller gave picked rows, the last of them is the task's start, and
// the outputs and `count` begin there.
struct Task {
  const Real* points;
  i64* indices;
  Real* radii;
  i64 first;   // the cloud's first row in a team's scratch
  i64 origin;  // what its indices count from
  u32 cloud, size, count, start;
  u32 earlier, entry;  // the given rows before the start, and where they begin in `picked`

  __device__ void write(u32 rank, const Key& pick) const {
    indices[rank] = origin + pick.index;
    if (radii) radii[rank] = sqrt(squared_of(min(pick.gap, gap_of(infinity<Real>()))));
  }

  __device__ void leave_out(i64 begin, i64 end, u32 step, Real radius) const {
    for (i64 rank = begin; rank < end; rank += step) {
      indices[rank] = -1;
      if (radii) radii[rank] = radius;
    }
  }
};

// The same function as `random_start` in request.rs.
__device__ inline u32 random_start(u64 seed, u32 cloud, u32 size) {
  u64 mixed = seed + (cloud + u64(1)) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return (mixed >> 32) * size >> 32;
}

// The rows that the caller gave, and what picked.cu finds out about them. Mirrored in launch.rs.
struct Picked {
  Ints rows;
  u32* is_bad;   // for each cloud, or one for a packed batch, in which a bad row belongs to no cloud
  u32* ranges;   // for each cloud, where its entries begin and end
  u32* grouped;  // for each cloud, a counter for earlier.cuh
  u32* marks;    // a bit for each row of the batch
};

// Mirrored in launch.rs.
struct Job {
  const Real* points;
  Batch batch;
  Ints totals;  // the running totals of the samples asked for, unless each cloud is asked for `width`
  Ints starts;
  Picked picked;
  i64* indices;
  Real* radii;
  ErrorSlot errors;
  i64 width;  // of a row of the output, unless it is packed
  u64 start;  // of every cloud, or the seed if `random`
  u32 random, dims;
  u32 least, most;  // the sizes of the clouds that this launch samples

  __device__ i64 asked_of(u32 cloud) const { return totals.present() ? totals[cloud + 1] - totals[cloud] : width; }

  // One of the task's `earlier` rows, counted within its cloud.
  __device__ u32 earlier_row(const Task& task, u32 rank) const { return picked.rows[task.entry + rank] - task.origin; }

  __device__ bool is_given(const Task& task, u32 index) const {
    const u64 row = (batch.packed ? task.origin : u64(task.cloud) * batch.max_rows) + index;
    return picked.marks[row / 32] >> row % 32 & 1;
  }

  // Called by all the `threads` that own a cloud. Writes its padding and its earlier rows, and returns whether there is
  // more to do.
  __device__ bool open(u32 cloud, u32 thread, u32 threads, Task& task) const {
    const Span span = batch.span(cloud);
    const u32 size = span.count;
    if (size < least || size > most) return false;
    const i64 asked = asked_of(cloud), origin = batch.packed ? span.first : 0;
    const i64 out = batch.packed && totals.present() ? totals[cloud] : cloud * width;
    const bool continues = picked.rows.present(), bad_rows = continues && picked.is_bad[batch.packed ? 0 : cloud];
    const u32 entry = continues ? picked.ranges[2 * u64(cloud)] : 0;
    const u32 given = continues && !bad_rows ? picked.ranges[2 * u64(cloud) + 1] - entry : 0;
    const i64 index = given              ? picked.rows[entry + given - 1] - origin
                      : starts.present() ? starts[cloud]
                      : random           ? random_start(start, cloud, size)
                                         : i64(start);
    task = {points + span.first * dims, indices + out, radii ? radii + out : nullptr, span.first,
            origin, cloud, size, u32(min(asked, i64(size))), u32(index), given ? given - 1 : 0, entry};
    const bool bad_start = size > 0 && (index < 0 || index >= size);
    if (bad_start && thread == 0) errors.report_index(index, size);
    if (span.bad && thread == 0) errors.report_item(cloud);
    if (bad_start || bad_rows) task.count = 0;
    const Real radius = bad_start || bad_rows || span.bad ? not_a_number<Real>() : 0;
    task.leave_out(i64(task.count) + thread, batch.packed ? asked : width, threads, radius);
    if (task.count == 0) return false;
#pragma unroll 1
    for (u32 rank = thread; rank < task.earlier; rank += threads) {
      task.indices[rank] = picked.rows[entry + rank];
      if (radii) task.radii[rank] = infinity<Real>();
    }
    task.indices += task.earlier, task.count -= task.earlier;
    if (radii) task.radii += task.earlier;
    return true;
  }

  // Called by the same threads for a cloud that is not finite.
  __device__ void reject(const Task& task, u32 thread, u32 threads) const {
    if (thread == 0) errors.report_item(task.cloud);
    task.leave_out(i64(thread) - task.earlier, task.count, threads, not_a_number<Real>());
  }
};
