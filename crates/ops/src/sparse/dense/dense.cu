// Between rows at sites and a dense [B, C, *spatial] array. Values are only copied.
// Where the whole dense array is written or read, a thread owns one site, so that a warp touches adjacent values.
#include "batch.cuh"

constexpr u32 NO_ROW = ~0u;

// Mirrored in mod.rs.
struct Volume {
  u64 lengths[4], columns, channels, cells;

  __device__ u64 sites() const { return lengths[0] * cells; }
  __device__ u64 first_place(u64 site) const { return site / cells * cells * channels + site % cells; }

  // A row's site, counted through the whole batch, or -1 outside the grid.
  __device__ i64 locate(Ints coords, i64 row) const {
    u64 site = 0;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column >= columns) break;
      const u64 at = coords[row * columns + column];
      if (at >= lengths[column]) return -1;
      site = site * lengths[column] + at;
    }
    return site;
  }
};

// `owners` starts as NO_ROW. Of rows with the same site, the last is kept.
extern "C" __global__ void claim_sites(Ints coords, u32 rows, Volume volume, u32 allow_repeats, u32* owners,
                                       ErrorSlot errors) {
  const u32 row = thread_in_grid();
  if (row >= rows) return;
  const i64 site = volume.locate(coords, row);
  const u32 other = site < 0 ? row : atomicMax((int*)owners + site, (int)row);
  if (site < 0 || (other != NO_ROW && !allow_repeats)) errors.report_item(max(row, other));
}

// The grid's second axis splits the channels.
extern "C" __global__ void write_dense(const Feature* __restrict__ features, const u32* owners, Volume volume,
                                       u32 channels_per_block, Feature* __restrict__ dense) {
  const u64 site = thread_in_grid();
  if (site >= volume.sites()) return;
  const u32 row = owners[site], first = blockIdx.y * channels_per_block;
  const u32 end = min(first + channels_per_block, (u32)volume.channels);
  dense += volume.first_place(site);
#pragma unroll 8
  for (u32 channel = first; channel < end; ++channel) {
    dense[channel * volume.cells] = row == NO_ROW ? Feature{} : features[row * volume.channels + channel];
  }
}

// A thread owns one value of the rows. Unless `owners` is null, a row that does not own its site gets zeros.
extern "C" __global__ void read_dense(const Feature* dense, Ints coords, const u32* owners, u64 values, Volume volume,
                                      Feature* features, ErrorSlot errors) {
  const u64 at = thread_in_grid();
  if (at >= values) return;
  const i64 row = at / volume.channels, channel = at % volume.channels, site = volume.locate(coords, row);
  if (site < 0 && channel == 0) errors.report_item(row);
  const bool reads = site >= 0 && (!owners || owners[site] == row);
  features[at] = reads ? dense[volume.first_place(site) + channel * volume.cells] : Feature{};
}

extern "C" __global__ void mark_active(const Feature* dense, Volume volume, u32* active) {
  const u64 site = thread_in_grid();
  if (site >= volume.sites()) return;
  dense += volume.first_place(site);
  const int channels = volume.channels;
  u32 nonzero = 0;
#pragma unroll 16
  for (int channel = 0; channel < channels; ++channel) nonzero += widen(dense[channel * volume.cells]) != 0;
  active[site] = nonzero > 0;
}

// `before` counts the active sites before each one.
extern "C" __global__ void list_active(const u32* before, Volume volume, int* coords) {
  u32 site = thread_in_grid();
  if (site >= volume.sites() || before[site] == before[site + 1]) return;
  coords += before[site] * volume.columns;
#pragma unroll
  for (int column = 3; column >= 0; --column) {
    if (column >= volume.columns) continue;
    coords[column] = site % (u32)volume.lengths[column];
    site /= (u32)volume.lengths[column];
  }
}
