// A stable radix sort of (key, value) pairs in one launch: the whole grid is one team that makes a pass for each 8
// bits.
#include "radix.cuh"

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  sort_pairs(const SortKey* keys, const u32* values, SortKey* keys_out, u32* values_out, SortKey* spare_keys,
               u32* spare_values, u32 count, u32 bits, u32* arrivals, Partial* partials) {
  __shared__ RadixSpace<SortKey> space;
  Team team{blockIdx.x, gridDim.x, arrivals, partials};
  const u32 passes = max(1u, (bits + 7) / 8);
  for (u32 pass = 0; pass < passes; ++pass) {
    if (pass > 0) team.sync();
    const bool to_spare = (passes - pass) % 2 == 0;
    SortKey* to_keys = to_spare ? spare_keys : keys_out;
    u32* to_values = to_spare ? spare_values : values_out;
    radix_pass(team, space, keys, values, to_keys, to_values, count, 8 * pass, (1u << min(8u, bits - 8 * pass)) - 1);
    keys = to_keys;
    values = to_values;
  }
}
