// A tree of boxes over ordered clouds. A node of level 0 covers 32 points, and any other one 32 nodes.
#pragma once
#include "box.cuh"
#include "clouds.cuh"
#include "records.cuh"

constexpr u32 LEVELS = 4;

// tree.rs reserves the sizes of these two.
struct alignas(16) Entry {
  Position position;
  u32 index;
};

struct alignas(16) Node {
  Bounds bounds;
  u32 lowest_index;
};

__device__ inline u32 nodes_in_level(u32 points, u32 level) { return ((points - 1) >> 5 * (level + 1)) + 1; }

// Up to three axes, a program serves clouds with fewer too.
__device__ inline Position row_of(const Real* points, u32 dims, u32 row) {
  return position_of(points, AXES > 3 ? AXES : dims, row);
}

// Mirrored in tree.rs.
struct Tree {
  Entry* entries;  // one a row
  Node* levels[LEVELS];
  // Whether each cloud with points is finite. One more entry says whether the offsets were possible; if not, there are
  // no trees.
  u32* finite;
  // For a tree of queries: the rows that packets have given up on, in any order, and their number.
  u32 *leftovers, *leftover_count;

  // Leaving one spare node for each cloud keeps the clouds apart with no prefix sum.
  __device__ Node* nodes(u32 level, u32 cloud, Rows rows) const {
    return levels[level] + (rows.start >> 5 * (level + 1)) + cloud;
  }
};
