// Vertex gradients that repeat bit for bit. Each of the blocks that share a shape sums into its own copy of the
// gradient, in a fixed order. Where there are several copies, `sum_parts` adds them up.
#pragma once
#include "shapes.cuh"

// Fills a block's copy of one shape's gradient, padding included.
__device__ inline void fill_gradient(Real* sums, const Outlines& outlines, const Shape& shape, Real value) {
  for_each_in_block(2 * max(shape.size, outlines.padded_length()),
                    [&](int i) { sums[i] = i < 2 * shape.size || !shape.in_range ? value : 0; });
}

__device__ inline Real* gradient_of(Real* copies, const Outlines& outlines, const Shape& shape, int part) {
  return copies + 2 * (part * outlines.vertex_count() + shape.first_vertex);
}

constexpr int SUM_WARPS = 8;

// A block owns 32 numbers, and each of its warps every eighth copy.
extern "C" __global__ void __launch_bounds__(32 * SUM_WARPS)
sum_parts(const Real* copies, int parts, int size, Real* __restrict__ gradient) {
  __shared__ Real sums[SUM_WARPS][32];
  wait_for_previous_kernel();
  release_next_kernel();
  const int lane = lane_index(), warp = warp_index();
  const i64 i = (i64)blockIdx.x * 32 + lane;
  Real sum = 0;
  if (i < size) {
#pragma unroll 8
    for (int part = warp; part < parts; part += SUM_WARPS) sum += copies[(i64)part * size + i];
  }
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || i >= size) return;
  for (int other = 1; other < SUM_WARPS; other++) sum += sums[other][lane];
  gradient[i] = sum;
}
