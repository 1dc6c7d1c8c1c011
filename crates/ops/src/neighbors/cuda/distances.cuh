// The distances from a query to points and to boxes.
//
// A box's distance is rounded by the same steps as a point's, and rounding is monotonic. With its lowest index, that
// makes a key below which no point in the box lies, so skipping boxes is exact.
#pragma once
#include "best.cuh"
#include "tree.cuh"

__device__ inline Real sum_of_terms(const Position& a, const Position& b) {
  Real sum = term(a.axis[0] - b.axis[0]);
#pragma unroll
  for (u32 axis = 1; axis < AXES; ++axis) sum += term(a.axis[axis] - b.axis[axis]);
  return sum;
}

__device__ inline Key key_of(const Search& search, const Entry& entry, const Position& query) {
  return Key::of(search, sum_of_terms(entry.position, query), entry.index);
}

__device__ inline Key key_of(const Search& search, const Node& node, const Position& query) {
  Entry closest;
#pragma unroll
  for (u32 axis = 0; axis < AXES; ++axis) {
    closest.position.axis[axis] = fmin(fmax(query.axis[axis], node.bounds.low[axis]), node.bounds.high[axis]);
  }
  closest.index = node.lowest_index;
  return key_of(search, closest, query);
}
