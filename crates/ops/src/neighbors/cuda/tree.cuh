// A tree of boxes over clouds in curve order. A node of level 0 covers 32 points, and any other one 32 nodes.
#pragma once
#include "box.cuh"
#include "clouds.cuh"

constexpr u32 LEVELS = 4;

struct alignas(16) Entry {
  Position position;
  u32 index;
};

struct alignas(16) Node {
  Bounds bounds;
  u32 lowest_index;
};

__device__ inline u32 nodes_in_level(u32 points, u32 level) { return ((points - 1) >> 5 * (level + 1)) + 1; }

// Mirrored in search.rs.
struct Tree {
  Entry* entries;  // one a row
  Node* levels[LEVELS];
  u32* finite;  // for each cloud with points: whether it is finite and so has a tree

  // Leaving one spare node for each cloud keeps the clouds apart with no prefix sum.
  __device__ Node* nodes(u32 level, u32 cloud, Rows rows) const {
    return levels[level] + (rows.start >> 5 * (level + 1)) + cloud;
  }
};
