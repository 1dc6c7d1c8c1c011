// Pooling over a table of rows, and its gradients. A thread owns one pack of one row of the result, and goes through
// that row's line of the table in order, so ties and sums come out as on the CPU.
#include "packs.cuh"

constexpr int IN_FLIGHT = 4;

// Calls `take` with the pack at `column` of each row that a line names, and the row.
template <typename Take>
__device__ inline void for_each_named(const u32* __restrict__ line, int taps, const Values* __restrict__ from, u32 count,
                                      i64 packs, i64 column, Take take) {
  for (int tap = 0; tap < taps; tap += IN_FLIGHT) {
    u32 rows[IN_FLIGHT];
    Word words[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) rows[step] = tap + step < taps ? line[tap + step] : ~0u;
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (rows[step] < count) words[step] = ((const Word*)from)[rows[step] * packs + column];
    }
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (rows[step] < count) take(unpacked(words[step]), rows[step]);
    }
  }
}

extern "C" __global__ void max_pool(const Values* __restrict__ features, u32 inputs, const u32* __restrict__ neighbors,
                                    i64 outputs, int taps, Tiling tiling, Pack<int>* winners, Values* out) {
  const i64 column = tiling.column(), output = tiling.row();
  if (column >= tiling.packs || output >= outputs) return;
  Maxima best;
  for_each_named(neighbors + output * taps, taps, features, inputs, tiling.packs, column,
                 [&](Values values, u32 row) { best.take<false>(values, row); });
  store(out + output * tiling.packs + column, rounded(best.values));
  winners[output * tiling.packs + column] = best.winners;
}

extern "C" __global__ void max_pool_backward(const Values* __restrict__ gradient, u32 outputs,
                                             const u32* __restrict__ readers, i64 inputs, int taps, Tiling tiling,
                                             const Pack<int>* __restrict__ winners, Values* out) {
  const i64 column = tiling.column(), input = tiling.row();
  if (column >= tiling.packs || input >= inputs) return;
  Sums sums = {};
#pragma unroll 4
  for (int tap = 0; tap < taps; ++tap) {
    const u32 reader = readers[input * taps + tap];
    if (reader >= outputs) continue;
    const Values values = load(gradient + reader * tiling.packs + column);
    const Pack<int> won = winners[reader * tiling.packs + column];
    FOR_EACH_VALUE(i) sums.at[i] += won.at[i] == input ? widen(values.at[i]) : 0;
  }
  store(out + input * tiling.packs + column, rounded(sums));
}

extern "C" __global__ void average_pool(const Values* __restrict__ features, u32 inputs,
                                        const u32* __restrict__ neighbors, i64 outputs, int taps, Tiling tiling,
                                        int* counts, Values* out) {
  const i64 column = tiling.column(), output = tiling.row();
  if (column >= tiling.packs || output >= outputs) return;
  Sums sums = {};
  int count = 0;
  for_each_named(neighbors + output * taps, taps, features, inputs, tiling.packs, column, [&](Values values, u32) {
    FOR_EACH_VALUE(i) sums.at[i] += widen(values.at[i]);
    count++;
  });
  FOR_EACH_VALUE(i) sums.at[i] /= max(count, 1);
  store(out + output * tiling.packs + column, rounded(sums));
  if (column == 0) counts[output] = count;
}

extern "C" __global__ void average_pool_backward(const Values* __restrict__ gradient, u32 outputs,
                                                 const u32* __restrict__ readers, i64 inputs, int taps, Tiling tiling,
                                                 const int* __restrict__ counts, Values* out) {
  const i64 column = tiling.column(), input = tiling.row();
  if (column >= tiling.packs || input >= inputs) return;
  Sums sums = {};
  for_each_named(readers + input * taps, taps, gradient, outputs, tiling.packs, column, [&](Values values, u32 reader) {
    const Sum<Feature> count = max(counts[reader], 1);
    FOR_EACH_VALUE(i) sums.at[i] += widen(values.at[i]) / count;
  });
  store(out + input * tiling.packs + column, rounded(sums));
}
