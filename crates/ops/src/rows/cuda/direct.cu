// The sums that handle each index independently: scatter-add where no index repeats, and a reduction's gradient.
#include "cache.cuh"
#include "indices.cuh"
#include "packs.cuh"

constexpr int DEPTH = 2;

// A thread owns one pack in each of DEPTH rows, and starts all their loads before it uses any.
// Unless it is to `accumulate`, `out` holds zeros and is not read.
extern "C" __global__ void add_unique(const Values* __restrict__ rows, RowIndices indices, Tiling tiling,
                                      int accumulate, Values* out) {
  const i64 column = tiling.column();
  if (column >= tiling.packs) return;
  i64 index[DEPTH];
  indices.read(tiling.row(DEPTH), tiling.height, index);
  Word added[DEPTH], present[DEPTH] = {};
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    if (index[step] < 0) continue;
    added[step] = ((const Word*)rows)[(tiling.row(DEPTH) + step * tiling.height) * tiling.packs + column];
    if (accumulate) present[step] = ((const Word*)out)[index[step] * tiling.packs + column];
  }
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    if (index[step] < 0) continue;
    Sums sums = widened(unpacked(present[step]));
    add(sums, unpacked(added[step]));
    store(out + index[step] * tiling.packs + column, rounded(sums));
  }
}

#if __CUDA_ARCH__ >= 900 && WIDTH == 8
// The same for short rows of half precision, with no round trip. Each value is added to once, so the result is
// deterministic.
extern "C" __global__ void add_unique_in_cache(const Word* __restrict__ rows, RowIndices indices,
                                               Tiling tiling, Values* out) {
  const i64 column = tiling.column(), position = tiling.row();
  if (column >= tiling.packs || position >= indices.count) return;
  const Word added = rows[position * tiling.packs + column];
  const i64 index = indices.row(position);
  if (index >= 0) add_in_cache(out[index * tiling.packs + column].at, added);
}
#endif

// The gradient of a mean, from each target's count, or of an extreme, from each value's winner. A thread owns one pack.
extern "C" __global__ void spread(const Values* __restrict__ gradient, RowIndices indices, Tiling tiling,
                                  const int* counts, const Pack<int>* winners, Values* __restrict__ out) {
  const i64 column = tiling.column(), position = tiling.row();
  if (column >= tiling.packs || position >= indices.count) return;
  const i64 index = indices.row(position);
  Sums share = {};
  if (index >= 0) {
    share = widened(load(gradient + index * tiling.packs + column));
    if (counts) {
      const Sum<Feature> rows = counts[index];
      FOR_EACH_VALUE(i) share.at[i] /= rows;
    } else {
      const Pack<int> won = winners[index * tiling.packs + column];
      FOR_EACH_VALUE(i) share.at[i] = won.at[i] == position ? share.at[i] : 0;
    }
  }
  store(out + position * tiling.packs + column, rounded(share));
}
