// A set of sites: a hash table, and before it a filter that rules out most absent neighbours in a few loads.
//
// A slot holds a row number under the high bits of its site's hash. A match is confirmed against that
// row's coordinates, so the result is exact and the same whichever thread wins a slot. Sites that are
// adjacent in x start from adjacent slots, which lets a warp's probes share memory sectors.
//
// The filter cuts the grid into tubes along x, 4 by 4 cells across. A tube starts at a hashed place, and has 16 bits
// for each x. Tubes overlap, so, as in a Bloom filter, a set bit may be a false positive.
//
// Macro: DIMS (1 to 3).
#pragma once
#include "mapping.cuh"

// Missing leading axes are 0.
struct Site {
  int batch, at[3];
};

__device__ inline Site load_site(const int* coords, u32 row) {
  if (DIMS == 3) {
    const int4 four = ((const int4*)coords)[row];
    return {four.x, {four.y, four.z, four.w}};
  }
  const int* from = coords + (i64)row * (1 + DIMS);
  return {from[0], {0, DIMS == 2 ? from[1] : 0, from[DIMS]}};
}

__device__ inline void store_site(int* coords, u32 row, const Site& site) {
  if (DIMS == 3) {
    ((int4*)coords)[row] = {site.batch, site.at[0], site.at[1], site.at[2]};
    return;
  }
  int* const to = coords + (i64)row * (1 + DIMS);
  to[0] = site.batch, to[DIMS] = site.at[2];
  if (DIMS == 2) to[1] = site.at[1];
}

// A warp sets the entries of its lines of a table to -1.
__device__ inline void clear_lines(int* first, u32 entries) {
  for (u32 at = lane_index(); at < entries / 4; at += WARP) ((int4*)first)[at] = {-1, -1, -1, -1};
  if (lane_index() < entries % 4) first[entries - 1 - lane_index()] = -1;
}

__device__ inline bool operator==(const Site& a, const Site& b) {
  return ((a.batch ^ b.batch) | (a.at[0] ^ b.at[0]) | (a.at[1] ^ b.at[1]) | (a.at[2] ^ b.at[2])) == 0;
}

__device__ inline u32 hash_of(int batch, int z, int y, int x = 0) {
  u32 mixed = batch * 0x2545F491u + z * 0x6C8E9CF5u + y * 0x9E3779B9u + x * 0xB5297A4Du;
  mixed = (mixed ^ mixed >> 15) * 0x85EBCA6Bu;
  return mixed ^ mixed >> 16;
}

__device__ inline u32 hash_of(const Site& site) {
  return hash_of(site.batch, site.at[0], site.at[1], site.at[2] >> 6) + site.at[2];
}

// A site as the filter has it. The cells that a dilated kernel reads together become a grid of their own.
__device__ inline Site undilated(Site site, const GridMapping& mapping) {
#pragma unroll
  for (int axis = 3 - DIMS; axis < 3; axis++) {
    const int dilation = mapping.axes[axis].dilation;
    if (dilation == 1) continue;
    const int rest = site.at[axis] % dilation;
    site.at[axis] = site.at[axis] / dilation - (rest < 0);
    site.batch = site.batch * (u32)dilation + rest + (rest < 0 ? dilation : 0);
  }
  return site;
}

constexpr u32 NO_ROW = ~0u;
// Odd, so that probes visit every slot, and large, so that runs of sites do not pile up.
constexpr u32 PROBE_STEP = 0x9E3779B1u;

// Mirrored in side.rs. The slots and the filter start as zeros. The filter is null if the mapping into the set divides
// by the stride.
struct Sites {
  int* coords;
  u32* slots;
  u16* filter;
  u32 slot_mask, filter_mask;

  __device__ u32 row_of(u32 entry) const { return (entry & slot_mask) - 1; }
  __device__ bool may_match(u32 entry, u32 hash) const { return (entry ^ hash) <= slot_mask; }

  // Enters a site, unless it `repeats` a row that is there, and says whether it did. Of the rows with one site, the
  // lowest ends up in the slot.
  template <typename Repeats>
  __device__ bool enter(const Site& site, u32 row, const GridMapping& mapping, Repeats repeats) const {
    if (filter) {
      const Site near = undilated(site, mapping);
      const u32 place = hash_of(near.batch, near.at[0] >> 2, near.at[1] >> 2) + near.at[2] & filter_mask;
      atomicOr((u32*)filter + place / 2, 1u << place % 2 * 16 + (near.at[0] & 3) * 4 + (near.at[1] & 3));
    }
    const u32 hash = hash_of(site), own = hash & ~slot_mask | row + 1;
    for (u32 slot = hash;; slot += PROBE_STEP) {
      const u32 entry = atomicCAS(slots + (slot & slot_mask), 0, own);
      if (entry == 0) return true;
      if (may_match(entry, hash) && repeats(row_of(entry))) {
        atomicMin(slots + (slot & slot_mask), own);
        return false;
      }
    }
  }

  // Bit 9x + 3z + y is set if the cell that far from the undilated `corner` may hold a site.
  __device__ u32 may_hold_sites(const Site& corner) const {
    const u32 z = corner.at[0] & 3, y = corner.at[1] & 3;
    u32 sections[3][2] = {};  // for each x and each tube along y, 8 by 4 cells
#pragma unroll
    for (int tube = 0; tube < 4; tube++) {
      const int further_z = tube / 2, further_y = tube % 2;
      const u32 start = hash_of(corner.batch, (corner.at[0] >> 2) + further_z, (corner.at[1] >> 2) + further_y);
      const bool met = (!further_z || z > 1) && (!further_y || y > 1);
#pragma unroll
      for (int x = 0; x < 3; x++) {
        sections[x][further_y] |= (met ? (u32)filter[start + corner.at[2] + x & filter_mask] : 0) << 16 * further_z;
      }
    }
    const u32 nearer = 0x11111111u * (15 >> y);
    u32 bits = 0;
#pragma unroll
    for (int x = 0; x < 3; x++) {
      const u32 square = (sections[x][0] >> y & nearer | sections[x][1] << 4 - y & ~nearer) >> 4 * z;
      bits |= (square & 7 | square >> 1 & 7 << 3 | square >> 2 & 7 << 6) << 9 * x;
    }
    return bits;
  }

  // The row of each site, or NO_ROW. Their probes go out together.
  template <u32 COUNT>
  __device__ void look_up(const Site (&sites)[COUNT], u32 (&rows)[COUNT]) const {
    u32 hashes[COUNT], entries[COUNT];
    Site there[COUNT];
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) entries[i] = slots[(hashes[i] = hash_of(sites[i])) & slot_mask];
    for (u32 step = PROBE_STEP, searching = true; searching; step += PROBE_STEP) {
      searching = false;
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) {
        const bool goes_on = entries[i] && !may_match(entries[i], hashes[i]);
        if (goes_on) entries[i] = slots[hashes[i] + step & slot_mask];
        searching |= goes_on;
      }
    }
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) there[i] = entries[i] ? load_site(coords, row_of(entries[i])) : sites[i];
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      // A plain search settles the rare cases in which two hashes agree.
      for (u32 slot = hashes[i]; entries[i] && !(there[i] == sites[i]); slot += PROBE_STEP) {
        entries[i] = slots[slot & slot_mask];
        if (entries[i]) there[i] = load_site(coords, row_of(entries[i]));
      }
      rows[i] = row_of(entries[i]);
    }
  }
};
