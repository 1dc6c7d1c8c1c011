// The kernels in which each index is one row's own business: gather, and scatter-add where no index repeats.
// A thread owns one pack in each of DEPTH rows, and starts all their loads before it uses any.
#include "batch.cuh"
#include "cache.cuh"
#include "packs.cuh"

constexpr int DEPTH = 2;

// An index out of range is noted, and becomes -1.
__device__ inline i64 checked_index(i64 index, i64 size, i64* mailbox) {
  if ((u64)index < (u64)size) return index;
  if (index != -1) report_index(mailbox, index, size);
  return -1;
}

// This thread's indices, with -1 for those past the end or out of range.
__device__ inline void read_indices(Ints indices, i64 count, i64 size, Tiling tiling, i64* mailbox, i64* own) {
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    i64 position = tiling.row(DEPTH) + step * tiling.height;
    own[step] = position < count ? indices[position] : -1;
  }
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) own[step] = checked_index(own[step], size, mailbox);
}

extern "C" __global__ void gather(const Values* __restrict__ features, Ints indices, i64 count, i64 size, Tiling tiling,
                                  Values* __restrict__ out, i64* mailbox) {
  const i64 column = tiling.column();
  if (column >= tiling.packs) return;
  i64 index[DEPTH];
  read_indices(indices, count, size, tiling, mailbox, index);
  Word words[DEPTH] = {};
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    if (index[step] >= 0) words[step] = ((const Word*)features)[index[step] * tiling.packs + column];
  }
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    i64 position = tiling.row(DEPTH) + step * tiling.height;
    if (position < count) store_once((Word*)out + position * tiling.packs + column, words[step]);
  }
}

// Unless it is to `accumulate`, `out` holds zeros and is not read.
extern "C" __global__ void add_unique(const Values* __restrict__ rows, Ints indices, i64 count, i64 size, Tiling tiling,
                                      int accumulate, Values* out, i64* mailbox) {
  const i64 column = tiling.column();
  if (column >= tiling.packs) return;
  i64 index[DEPTH];
  read_indices(indices, count, size, tiling, mailbox, index);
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
// The same for short rows of half precision, with no round trip. Each value is added to once, so the result repeats.
extern "C" __global__ void add_unique_in_cache(const Word* __restrict__ rows, Ints indices, i64 count, i64 size,
                                               Tiling tiling, Values* out, i64* mailbox) {
  const i64 column = tiling.column(), position = tiling.row();
  if (column >= tiling.packs || position >= count) return;
  const Word added = rows[position * tiling.packs + column];
  const i64 index = checked_index(indices[position], size, mailbox);
  if (index >= 0) add_in_cache(out[index * tiling.packs + column].at, added);
}
#endif

// The gradient of a mean, from each target's count, or of a maximum, from each value's winner. A thread owns one pack.
extern "C" __global__ void spread(const Values* __restrict__ gradient, Ints indices, i64 count, i64 size, Tiling tiling,
                                  const int* counts, const Pack<int>* winners, Values* __restrict__ out, i64* mailbox) {
  const i64 column = tiling.column(), position = tiling.row();
  if (column >= tiling.packs || position >= count) return;
  const i64 index = checked_index(indices[position], size, mailbox);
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
