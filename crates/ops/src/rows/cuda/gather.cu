// Gathers rows of any type, as packs of WIDTH bytes. A thread owns one pack in each of DEPTH rows, and starts all their
// loads before it uses any.
#include "cache.cuh"
#include "indices.cuh"
#include "packs.cuh"

constexpr int DEPTH = 2;

extern "C" __global__ void gather(const Word* __restrict__ features, RowIndices indices, Tiling tiling,
                                  Word* __restrict__ out) {
  const i64 column = tiling.column();
  if (column >= tiling.packs) return;
  i64 index[DEPTH];
  indices.read(tiling.row(DEPTH), tiling.height, index);
  Word words[DEPTH] = {};
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    if (index[step] >= 0) words[step] = features[index[step] * tiling.packs + column];
  }
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    i64 position = tiling.row(DEPTH) + step * tiling.height;
    if (position < indices.count) store_once(out + position * tiling.packs + column, words[step]);
  }
}
