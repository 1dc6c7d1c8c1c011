// Max pooling over a table of rows, and its gradient. A thread owns one pack of one row of the result, and goes through
// that row's line of the table in order, so ties and sums come out as on the CPU.
#include "packs.cuh"

constexpr int IN_FLIGHT = 4;

extern "C" __global__ void max_pool(const Values* __restrict__ features, u32 inputs, const u32* __restrict__ neighbors,
                                    i64 outputs, int taps, Tiling tiling, Values* out, Pack<int>* winners) {
  const i64 column = tiling.column(), output = tiling.row();
  if (column >= tiling.packs || output >= outputs) return;
  Maxima best;
  for (int tap = 0; tap < taps; tap += IN_FLIGHT) {
    u32 rows[IN_FLIGHT];
    Word words[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      rows[step] = tap + step < taps ? neighbors[output * taps + tap + step] : ~0u;
    }
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (rows[step] < inputs) words[step] = ((const Word*)features)[rows[step] * tiling.packs + column];
    }
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (rows[step] < inputs) best.take<false>(unpacked(words[step]), rows[step]);
    }
  }
  store(out + output * tiling.packs + column, rounded(best.values));
  winners[output * tiling.packs + column] = best.winners;
}

extern "C" __global__ void max_pool_backward(const Values* __restrict__ gradient, const Pack<int>* __restrict__ winners,
                                             u32 outputs, const u32* __restrict__ readers, i64 inputs, int taps,
                                             Tiling tiling, Values* out) {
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
