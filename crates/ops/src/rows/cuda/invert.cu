// The inverted index in one launch: positions grouped by the row that they name. See group.cuh.
#include "batch.cuh"
#include "group.cuh"

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1) invert(Ints indices, Grouping<u32> job, i64* mailbox) {
  i64 stray = -1;
  group_by_key(job, [&](u32 position) {
    const i64 index = indices[position];
    stray = (u64)index + 1 > job.skipped ? index : stray;
    return (u32)min((u64)index, job.skipped);
  });
  if (stray != -1) report_index(mailbox, stray, job.skipped);
}
