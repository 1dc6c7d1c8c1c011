// Checks the rows that the caller gave, marks them, and finds each cloud's entries. A thread owns an entry.
#include "clouds.cuh"
#include "task.cuh"

// The arrays of `job.picked` are zero at the launch.
extern "C" __global__ void fps_picked(Job job, u32 entries) {
  const i64 at = thread_in_grid();
  if (at >= entries) return;
  const Picked& picked = job.picked;
  const bool packed = job.batch.packed;
  const i64 row = picked.rows[at];
  if (!packed && row == -1) return;

  const u32 width = entries / job.batch.items, cloud = packed ? Clouds{job.batch}.cloud_of(row) : u32(at) / width;
  const Span span = job.batch.span(cloud);
  if (span.bad) return;
  const u64 origin = packed ? span.first : 0;
  const i64 begin = packed ? 0 : i64(cloud) * width, end = packed ? entries : begin + width;
  const auto is_own = [&](i64 entry) {
    return entry >= begin && entry < end && u64(picked.rows[entry]) - origin < u64(span.count);
  };

  const bool is_first = !is_own(at - 1);
  const bool is_misplaced = is_first && at > begin && (!packed || picked.rows[at - 1] > row);
  bool bad = !is_own(at) || is_misplaced || is_own(at - job.asked_of(cloud));
  if (!bad) {
    const u64 mark = span.first + (row - origin);
    bad = atomicOr(picked.marks + mark / 32, 1u << mark % 32) >> mark % 32 & 1;
  }
  if (bad) {
    atomicOr(picked.is_bad + (packed ? 0 : cloud), 1u);
    return job.errors.report_item(at);
  }
  if (is_first) atomicMax(picked.ranges + 2 * u64(cloud), u32(at));
  if (!is_own(at + 1)) atomicMax(picked.ranges + 2 * u64(cloud) + 1, u32(at + 1));
}
