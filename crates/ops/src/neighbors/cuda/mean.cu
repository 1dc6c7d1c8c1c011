// The Chamfer distance from both sides' nearest distances. A block owns a pair of clouds and adds in a fixed order, in
// double precision, which the CPU follows.
#include "batch.cuh"

constexpr u32 THREADS = 1024;

__device__ inline double block_mean(const Real* distances, Span span) {
  __shared__ double of_warps[THREADS / WARP];
  double sum = 0;
#pragma unroll 8
  for (u32 row = threadIdx.x; row < u32(span.count); row += THREADS) sum += distances[span.first + row];
  sum = warp_sum(sum);
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = sum;
  __syncthreads();
  return warp_sum(of_warps[lane_index()]) / span.count;
}

extern "C" __global__ void __launch_bounds__(THREADS)
  add_means(const Real* from_x, Batch x, const Real* from_y, Batch y, Real* cost) {
  const Span x_span = x.span(blockIdx.x), y_span = y.span(blockIdx.x);
  double sum = x_span.bad || y_span.bad ? not_a_number<double>() : 0;
  if (x_span.count > 0 && y_span.count > 0) {
    sum = block_mean(from_x, x_span);
    sum += block_mean(from_y, y_span);
  }
  if (threadIdx.x == 0) cost[blockIdx.x] = sum;
}
