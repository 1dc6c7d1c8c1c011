// The Chamfer distance, and the scores of `compare`, from both sides' nearest distances. A block owns a pair of clouds
// and adds in a fixed order, in double precision, which the CPU follows.
#include "batch.cuh"

constexpr u32 THREADS = 1024;

// Combines a term of each distance. Zero must leave a value as it is.
template <typename Term, typename Combine>
__device__ inline double block_reduce(const Real* distances, Span span, Term term, Combine combine) {
  __shared__ double of_warps[THREADS / WARP];
  double value = 0;
#pragma unroll 8
  for (u32 row = threadIdx.x; row < u32(span.count); row += THREADS) {
    value = combine(value, term(double(distances[span.first + row])));
  }
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = value;
  __syncthreads();
  return warp_reduce(of_warps[lane_index()], combine);
}

template <typename Term>
__device__ inline double block_mean(const Real* distances, Span span, Term term) {
  return block_reduce(distances, span, term, [](double a, double b) { return a + b; }) / span.count;
}

extern "C" __global__ void __launch_bounds__(THREADS)
  add_means(const Real* from_x, Batch x, const Real* from_y, Batch y, Real* cost) {
  const Span x_span = x.span(blockIdx.x), y_span = y.span(blockIdx.x);
  const auto itself = [](double distance) { return distance; };
  double sum = x_span.bad || y_span.bad ? not_a_number<double>() : 0;
  if (x_span.count > 0 && y_span.count > 0) {
    sum = block_mean(from_x, x_span, itself);
    sum += block_mean(from_y, y_span, itself);
  }
  if (threadIdx.x == 0) cost[blockIdx.x] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
  score(const Real* from_x, Batch x, const Real* from_y, Batch y, Real threshold, Real* chamfer_l1, Real* chamfer_l2,
        Real* hausdorff, Real* precision, Real* recall, Real* f_score) {
  const Span x_span = x.span(blockIdx.x), y_span = y.span(blockIdx.x);
  const bool is_bad = x_span.bad || y_span.bad;
  double l1 = is_bad ? not_a_number<double>() : infinity<double>(), l2 = l1, farthest = l1;
  double x_share = 0, y_share = 0;
  if (x_span.count > 0 && y_span.count > 0) {
    const auto itself = [](double distance) { return distance; };
    const auto square = [](double distance) { return distance * distance; };
    const auto is_near = [=](double distance) { return distance < double(threshold) ? 1.0 : 0.0; };
    const auto greater = [](double a, double b) { return a > b ? a : b; };
    l1 = block_mean(from_x, x_span, itself);
    l1 = (l1 + block_mean(from_y, y_span, itself)) / 2;
    l2 = block_mean(from_x, x_span, square);
    l2 += block_mean(from_y, y_span, square);
    farthest = block_reduce(from_x, x_span, itself, greater);
    farthest = greater(farthest, block_reduce(from_y, y_span, itself, greater));
    x_share = block_mean(from_x, x_span, is_near);
    y_share = block_mean(from_y, y_span, is_near);
  }
  if (threadIdx.x != 0) return;
  double harmonic_mean = x_share > 0 ? 2 * x_share * y_share / (x_share + y_share) : 0;
  // A NaN among the distances marks bad input, and only the sums pass it on.
  if (l1 != l1) farthest = x_share = y_share = harmonic_mean = l1;
  chamfer_l1[blockIdx.x] = l1;
  chamfer_l2[blockIdx.x] = l2;
  hausdorff[blockIdx.x] = farthest;
  precision[blockIdx.x] = x_share;
  recall[blockIdx.x] = y_share;
  f_score[blockIdx.x] = harmonic_mean;
}
