// Weighted sums of gathered rows, and the gradient of their weights. Each row of the result has `terms` indices.
#include "indices.cuh"
#include "packs.cuh"

constexpr int IN_FLIGHT = 4;

// A thread owns one pack of one of the `count` rows of the result, and adds its terms in order.
extern "C" __global__ void interpolate(const Word* __restrict__ features, RowIndices indices,
                                       const Sum<Feature>* __restrict__ weights, i64 count, i64 terms, Tiling tiling,
                                       Values* __restrict__ out) {
  const i64 column = tiling.column(), row = tiling.row();
  if (column >= tiling.packs || row >= count) return;
  const i64 end = (row + 1) * terms, first_row = indices.first_row(row * terms);
  Sums sums = {};
  for (i64 first = row * terms; first < end; first += IN_FLIGHT) {
    i64 index[IN_FLIGHT];
    Sum<Feature> weight[IN_FLIGHT];
    Word words[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      index[step] = first + step < end ? indices.values[first + step] : -1;
      weight[step] = first + step < end ? weights[first + step] : 0;
    }
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (indices.is_in_range(index[step])) words[step] = features[(first_row + index[step]) * tiling.packs + column];
    }
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      if (indices.names_row(index[step])) add(sums, scaled(widened(unpacked(words[step])), weight[step]));
    }
  }
  store(out + row * tiling.packs + column, rounded(sums));
}

// For each index, the product of the row that it names with the result's gradient. It belongs to 2^`lane_bits`
// neighbouring lanes of a warp.
extern "C" __global__ void weight_gradient(const Values* __restrict__ gradient, const Values* __restrict__ features,
                                           RowIndices indices, i64 terms, i64 packs, u32 lane_bits,
                                           Sum<Feature>* __restrict__ out) {
  const u32 lanes = 1 << lane_bits, lane = threadIdx.x % lanes;
  const i64 position = thread_in_grid() >> lane_bits;
  const i64 index = position < indices.count ? indices.row(position) : -1;
  Sum<Feature> sum = 0;
  if (index >= 0) {
    const i64 row = indices.quotient(position, terms);
#pragma unroll 4
    for (i64 column = lane; column < packs; column += lanes) {
      const Sums a = widened(load(gradient + row * packs + column)), b = widened(load(features + index * packs + column));
      FOR_EACH_VALUE(i) sum = fma(a.at[i], b.at[i], sum);
    }
  }
  for (u32 step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
  if (lane == 0 && position < indices.count) out[position] = sum;
}
