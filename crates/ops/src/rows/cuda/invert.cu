// The inverted index in one launch: positions grouped by the row that they name. See group.cuh.
// Macro: TILE_ITEMS, the keys that a thread ranks at once.
#include "batch.cuh"
#include "group.cuh"

using Space = RadixSpace<u32, TILE_ITEMS>;
static_assert(sizeof(Space) == (2 * TILE_ITEMS * TEAM_THREADS + DIGITS) * 4, "see `invert_shared` in reduce.rs");

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1) invert(Ints indices, Grouping<u32> job, i64* mailbox) {
  i64 stray = -1;
  group_by_key(job, *dynamic_shared<Space>(), [&](u32 position) {
    const i64 index = indices[position];
    stray = (u64)index + 1 > job.skipped ? index : stray;
    return (u32)min((u64)index, job.skipped);
  });
  if (stray != -1) report_index(mailbox, stray, job.skipped);
}
