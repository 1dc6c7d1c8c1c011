// A call's arguments, and the task that they give for one cloud.
#pragma once
#include "batch.cuh"
#include "key.cuh"

// A cloud with at least one sample to pick.
struct Task {
  const Real* points;
  i64* indices;
  Real* radii;
  i64 first;   // the cloud's first row
  i64 origin;  // what its indices count from
  u32 cloud, size, count, start;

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

// Mirrored in launch.rs.
struct Job {
  const Real* points;
  Batch batch;
  Ints totals;  // the running totals of the samples asked for, unless each cloud is asked for `width`
  Ints starts;
  i64* indices;
  Real* radii;
  ErrorSlot errors;
  i64 width;  // of a row of the output, unless it is packed
  u64 start;  // of every cloud, or the seed if `random`
  u32 random, dims;
  u32 least, most;  // the sizes of the clouds that this launch samples

  // Called by all the `threads` that own a cloud. Writes its padding, and returns whether there is more to do.
  __device__ bool open(u32 cloud, u32 thread, u32 threads, Task& task) const {
    const Span span = batch.span(cloud);
    const u32 size = span.count;
    if (size < least || size > most) return false;
    const i64 asked = totals.present() ? totals[cloud + 1] - totals[cloud] : width;
    const i64 out = batch.packed && totals.present() ? totals[cloud] : cloud * width;
    const i64 index = starts.present() ? starts[cloud] : random ? random_start(start, cloud, size) : i64(start);
    task = {points + span.first * dims, indices + out, radii ? radii + out : nullptr, span.first,
            batch.packed ? span.first : 0, cloud, size, u32(min(asked, i64(size))), u32(index)};
    const bool bad_start = size > 0 && (index < 0 || index >= size);
    if (bad_start && thread == 0) errors.report_index(index, size);
    if (span.bad && thread == 0) errors.report_item(cloud);
    if (bad_start) task.count = 0;
    const Real radius = bad_start || span.bad ? not_a_number<Real>() : 0;
    task.leave_out(i64(task.count) + thread, batch.packed ? asked : width, threads, radius);
    return task.count > 0;
  }

  // Called by the same threads for a cloud that is not finite.
  __device__ void reject(const Task& task, u32 thread, u32 threads) const {
    if (thread == 0) errors.report_item(task.cloud);
    task.leave_out(thread, task.count, threads, not_a_number<Real>());
  }
};
