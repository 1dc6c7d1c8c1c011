// The inverted index in one launch: positions grouped by the row that they name. See group.cuh.
#include "group.cuh"
#include "indices.cuh"

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1) invert(Ints indices, Grouping<u32> job, i64* mailbox) {
  group_by_key(job, [&](u32 position) {
    return (u32)min((u64)checked_index(indices[position], job.skipped, mailbox), job.skipped);
  });
}
