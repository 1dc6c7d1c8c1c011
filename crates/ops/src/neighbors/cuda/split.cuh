// Orders a tile of up to 1,024 points as a kd-tree does. Each level halves every run of points at the median of its
// widest axis, down to leaves of 32. Such leaves are tighter than a curve's, and on all axes.
//
// A thread owns one place in the tile. The halves of a run are sorted by a bitonic network, and one more step leaves
// the lower points in the first half. The order is a permutation whatever the coordinates are.
#pragma once
#include "team.cuh"
#include "tree.cuh"

constexpr u32 TILE = TEAM_THREADS;

struct SplitSpace {
  u32 rows[TILE];     // the cloud's row that each thread began with
  u32 keys[2][TILE];  // used by turns, so that an exchange needs one barrier
};

struct TileSplitter {
  SplitSpace& space;
  u32 turn = 0;

  // The key of another thread of the block.
  __device__ u32 key_in(u32 thread, u32 own) {
    turn ^= 1;
    space.keys[turn][threadIdx.x] = own;
    __syncthreads();
    return space.keys[turn][thread];
  }

  // Of this thread and the one whose number differs by `mask`, the one without `bit` keeps the lower key.
  __device__ u32 compare(u32 key, u32 mask, u32 bit) {
    const u32 other = mask < WARP ? __shfl_xor_sync(ALL_LANES, key, mask) : key_in(threadIdx.x ^ mask, key);
    return threadIdx.x & bit ? max(key, other) : min(key, other);
  }

  // Leaves the lower half of the keys of each run of `width` threads in its first half, and with `sorts` all in order.
  __device__ u32 halve(u32 key, u32 width, bool sorts) {
#pragma unroll
    for (u32 size = 2; size <= WARP; size *= 2) {
      key = compare(key, size - 1, size / 2);
#pragma unroll
      for (u32 step = size / 4; step > 0; step /= 2) key = compare(key, step, step);
    }
#pragma unroll 1
    for (u32 size = 2 * WARP; size < width + sorts; size *= 2) {
      key = compare(key, size - 1, size / 2);
#pragma unroll 1
      for (u32 step = size / 4; step >= WARP; step /= 2) key = compare(key, step, step);
#pragma unroll
      for (u32 step = WARP / 2; step > 0; step /= 2) key = compare(key, step, step);
    }
    return sorts ? key : compare(key, width - 1, width / 2);
  }

  // Takes a row of the cloud from each of the first `count` threads, and gives those threads the rows in their new
  // order. The other threads pass any row.
  __device__ u32 split(const Real* cloud, u32 dims, u32 row, u32 count) {
    __syncthreads();
    space.rows[threadIdx.x] = row;
    // A key is a coordinate's leading bits, and then the place at which its point began.
    u32 key = threadIdx.x;
#pragma unroll 1
    for (u32 width = TILE; width > WARP; width /= 2) {
      if (width / 2 >= count) continue;
      // All warps of a run read the same sample of it, and so agree on the axis.
      const u32 first = threadIdx.x & ~(width - 1), used = first < count ? min(width, count - first) : 0;
      const u32 sampled = key_in(first + used * lane_index() / WARP, key) % TILE, own = key % TILE;
      const Bounds box = Bounds::of(row_of(cloud, dims, space.rows[sampled])).over_warp();
      u32 widest = 0;
      Real extent = 0, middle = 0;
#pragma unroll
      for (u32 axis = 0; axis < AXES; ++axis) {
        const Real along = box.high[axis] - box.low[axis];
        if (along > extent) widest = axis, extent = along, middle = box.low[axis] + along / 2;
      }
      const u32 bits = to_bits(float(cloud[u64(space.rows[own]) * dims + widest] - middle));
      const u32 ordered = own >= count ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
      // In a tile that is not full, a whole sort keeps the unused places at the end.
      key = halve((ordered & ~(TILE - 1)) | own, width, count < TILE);
    }
    return space.rows[key % TILE];
  }
};
