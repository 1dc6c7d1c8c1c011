// Checks sites, and enters them in their set.
//
// Macros: DIMS (1 to 3), Index (the type of the caller's coordinates).
#include "sites.cuh"

// A thread checks one site, copies it as int32 and enters it. `mapping` leads into the sites' grid.
extern "C" __global__ void enter_sites(const Index* coords, u32 rows, GridMapping mapping, i64 batch_limit,
                                       u32 allow_repeats, Sites sites, u32* bad_input) {
  const u32 row = thread_in_grid();
  if (row >= rows) return;
  Index given[1 + DIMS];
  bool faulty = false;
#pragma unroll
  for (int column = 0; column <= DIMS; column++) {
    given[column] = coords[(i64)row * (1 + DIMS) + column];
    faulty |= given[column] < 0 || given[column] >= (column ? mapping.axes[column + 2 - DIMS].size : batch_limit);
  }
  // Later kernels may run before the host has seen the flag, so they get a site of the grid in any case.
  Site site = {};
#pragma unroll
  for (int column = 0; column <= DIMS; column++) {
    (column ? site.at[column + 2 - DIMS] : site.batch) = faulty ? 0 : (int)given[column];
  }
  store_site(sites.coords, row, site);
  const auto repeats = [&](u32 other) {
    bool same = true;
#pragma unroll
    for (int column = 0; column <= DIMS; column++) same &= coords[(i64)other * (1 + DIMS) + column] == given[column];
    return same;
  };
  if (faulty || !(sites.enter(site, row, mapping, repeats) || allow_repeats)) *bad_input = 1;
}

// A thread looks up the site of one row in its own set.
extern "C" __global__ void find_first_rows(Sites sites, u32 rows, u32* first_rows, u32* has_repeats) {
  const u32 row = thread_in_grid();
  if (row >= rows) return;
  const Site site[1] = {load_site(sites.coords, row)};
  u32 first[1];
  sites.look_up(site, first);
  first_rows[row] = first[0];
  if (first[0] != row) *has_repeats = 1;
}
