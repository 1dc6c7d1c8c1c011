// Enters sites in their set, and finds the sites that a kernel reaches from them.
//
// Macros: DIMS (1 to 3), Index (the type of the caller's coordinates).
#include "sites.cuh"

// What the host reads back. It starts as zeros.
struct Status {
  u32 faulty, outputs, cell_bits, has_repeats;
};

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

// A thread puts the outputs of one input in the set `seen`, as indices into the dense grid that count from 1.
extern "C" __global__ void mark_outputs(const int* coords, u32 rows, GridMapping outward, u64* seen, u32 capacity) {
  const u32 row = thread_in_grid();
  if (row >= rows) return;
  const Site site = load_site(coords, row);
  const Axis* const axes = outward.axes;
  // Each lane skips ahead to its own next tap that lands, so that a warp's atomics go out together.
  auto next = [&](int axis, int& tap) {
    int to = -1;
    while (to < 0 && tap < axes[axis].kernel) to = outward.step(axis, site.at[axis], tap++);
    return to;
  };
  for (int tap_z = 0, z; (z = next(0, tap_z)) >= 0;) {
    for (int tap_y = 0, y; (y = next(1, tap_y)) >= 0;) {
      for (int tap_x = 0, x; (x = next(2, tap_x)) >= 0;) {
        const u64 cell = (((u64)site.batch * axes[0].size + z) * axes[1].size + y) * axes[2].size + x + 1;
        const u64 mixed = cell * 0x9E3779B97F4A7C15ull;
        u32 slot = ((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull >> 32) * capacity >> 32;
        for (u64 other; other = atomicCAS(seen + slot, 0, cell), other != 0 && other != cell;) {
          slot = slot + 1 == capacity ? 0 : slot + 1;
        }
      }
    }
  }
}

constexpr int SLOTS_PER_THREAD = 8;

// A block moves the cells of its part of `seen` to the list. Their order varies; the host sorts them.
extern "C" __global__ void list_outputs(const u64* seen, u32 capacity, u64* listed, Status* status) {
  __shared__ u32 count, bits, start;
  if (threadIdx.x == 0) count = bits = 0;
  __syncthreads();
  u64 cells[SLOTS_PER_THREAD], largest = 0;
  u32 own = 0;
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; i++) {
    const u32 slot = (blockIdx.x * SLOTS_PER_THREAD + i) * blockDim.x + threadIdx.x;
    cells[i] = slot < capacity ? seen[slot] : 0;
    if (cells[i]) own++, largest = max(largest, cells[i] - 1);
  }
  u32 place = atomicAdd(&count, own);
  atomicMax(&bits, 64u - __clzll(largest));
  __syncthreads();
  if (threadIdx.x == 0) {
    start = atomicAdd(&status->outputs, count);
    atomicMax(&status->cell_bits, bits);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; i++) {
    if (cells[i]) listed[start + place++] = cells[i] - 1;
  }
}

// A thread turns one index into the dense grid back into coordinates, and enters them.
extern "C" __global__ void enter_outputs(const u64* cells, u32 rows, GridMapping outward, Sites sites) {
  const u32 row = thread_in_grid();
  if (row >= rows) return;
  u64 cell = cells[row];
  Site site = {};
#pragma unroll
  for (int axis = 2; axis >= 3 - DIMS; axis--) {
    site.at[axis] = (int)(cell % outward.axes[axis].size);
    cell /= outward.axes[axis].size;
  }
  site.batch = (int)cell;
  store_site(sites.coords, row, site);
  sites.enter(site, row, outward, [](u32) { return false; });
}
