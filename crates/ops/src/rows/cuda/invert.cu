// The inverted index in one launch: positions grouped by the row that they name. See group.cuh.
// Macro: TILE_ITEMS, the keys that a thread ranks at once.
#include "buckets.cuh"
#include "group.cuh"
#include "indices.cuh"

using Space = RadixSpace<u32, TILE_ITEMS>;
static_assert(sizeof(Space) == (2 * TILE_ITEMS * TEAM_THREADS + DIGITS) * 4, "see `invert_shared` in reduce.rs");

// With buckets, it takes only the indices that they have left.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
    invert(RowIndices indices, Grouping<u32> job, Buckets buckets) {
  if (is_done(buckets.left)) return;
  // A branch for each index would keep a thread's loads from starting together, so a bad one is reported afterwards.
  i64 bad_index = -1;
  group_by_key(job, *dynamic_shared<Space>(), [&](u32 position) {
    const i64 index = indices.values[position];
    const u32 first_row = indices.per_item ? position / (u32)indices.per_item * (u32)indices.size : 0;
    bad_index = (u64)index + 1 > (u64)indices.size ? index : bad_index;
    const u32 row = first_row + (u32)index;
    return indices.is_in_range(index) & buckets.is_left(row) ? row : (u32)job.skipped;
  });
  if (bad_index != -1) indices.errors.report_index(bad_index, indices.size);
}
