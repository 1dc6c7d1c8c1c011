// A neighbour table rearranged for the convolution kernels. Its rows are sorted by which offsets they
// have and cut into tiles of 32, so that a tile lacks most offsets altogether.
#pragma once
#include "common.cuh"

constexpr u32 TILE_ROWS = 32;

// One array in several parts. Mirrored in tiles.rs.
struct Tiles {
  u32* data;
  u32 count, offsets;

  __device__ u32 words() const { return (offsets + 31) / 32; }
  // The table rows that make up a tile, -1 past the table's end.
  __device__ u32* targets(u32 tile) const { return data + (u64)tile * (offsets + 1) * TILE_ROWS; }
  // What each of them reads at an offset, or -1. Only the offsets that a tile has are written.
  __device__ u32* sources(u32 tile, u32 offset) const { return targets(tile) + (offset + 1) * TILE_ROWS; }
  // For each tile, which of 32 offsets it has.
  __device__ u32* masks(u32 word) const { return targets(count) + (u64)word * count; }
  // The same for one tile, with no bit beyond the kernel even if the array has been altered.
  __device__ u32 mask(u32 word, u32 tile) const {
    return masks(word)[tile] & ~0u >> (32 - min(offsets - 32 * word, 32u));
  }
  // The tiles that have an offset, in order. The rest of a list means nothing.
  __device__ u32* list(u32 offset) const { return masks(words() + offset); }
  // All tiles, phase by phase.
  __device__ u32* by_phase() const { return list(offsets); }
  // A tile's phase is the eighth of the table that its rows come from. Such rows often lie close together, so the tiles
  // of a phase read much the same inputs, which stay in the cache.
  __device__ u32* phases() const { return list(offsets + 1); }
  __device__ u32* list_lengths() const { return list(offsets + 2); }
  // How many rows have each offset.
  __device__ u32* link_counts() const { return list_lengths() + offsets; }
  // How many tiles have each offset or one of the next two in its word.
  __device__ u32* trio_counts() const { return link_counts() + offsets; }
};
