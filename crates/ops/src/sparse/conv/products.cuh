// Products on the tensor cores.
//
// With SPLIT, a float is the sum of two TF32 values, and three products keep float32's accuracy. The tensor cores round
// their sums towards zero, so each step starts from zero and is added to the running sums by ordinary arithmetic.
//
// Macros: Feature, TENSOR_CORES, SPLIT and WARPGROUP (0 or 1).
#pragma once
#include "warpgroups.cuh"

#if TENSOR_CORES
// The nearest value that stays finite when it is rounded to TF32.
__device__ inline float saturated(float value) {
  const float largest = from_bits(0x7f7fe000u);
#if __CUDA_ARCH__ >= 860
  asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(largest));
  return value;
#else
  return fminf(fmaxf(value, -largest), largest);
#endif
}

// Four registers of a factor. Load `high`, then call `prepare`.
struct Fragment {
  u32 high[4], low[4];

  __device__ void prepare() {
    if (!SPLIT) return round_factors(Feature{}, high);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      // An infinity goes into the low part. In the high one it would meet the other factor's low part, which may be 0.
      const float value = from_bits(high[i]);
      high[i] = to_bits(saturated(value)) + 0x1000 & ~0x1fffu;
      low[i] = to_bits(value - from_bits(high[i]));
    }
  }
};

// sums += a * (two registers of b).
__device__ inline void add_product(float (&sums)[4], const Fragment& a, const Fragment& b, int first, int second) {
  if (!SPLIT) return multiply_fragments(Feature{}, sums, a.high, b.high[first], b.high[second]);
  float step[4] = {};
  multiply_fragments(Feature{}, step, a.low, b.high[first], b.high[second]);
  multiply_fragments(Feature{}, step, a.high, b.low[first], b.low[second]);
  multiply_fragments(Feature{}, step, a.high, b.high[first], b.high[second]);
#pragma unroll
  for (int i = 0; i < 4; i++) sums[i] += step[i];
}
#endif

#if WARPGROUP
// A warpgroup's second factor: WIDTH swizzled lines of 128 bytes, and with SPLIT as many of their low parts.
template <u32 WIDTH>
struct Lines {
  uint4 planes[1 + SPLIT][WIDTH * 8];

  __device__ void set(u32 line, u32 vector, Fragment values) {
    values.prepare();
    const u32 at = swizzled<8>(line, vector);
    planes[0][at] = {values.high[0], values.high[1], values.high[2], values.high[3]};
    if (SPLIT) planes[SPLIT][at] = {values.low[0], values.low[1], values.low[2], values.low[3]};
  }

  __device__ u64 terms(u32 plane, u32 quarter) const { return describe(planes[plane], 128) + 2 * quarter; }
};

// sums += a * b over 32 floats. It calls `meanwhile` while the tensor cores work.
template <u32 WIDTH, typename Work>
__device__ inline void add_products(float (&sums)[WIDTH / 8][4], const Fragment (&a)[4], const Lines<WIDTH>& b,
                                    Work meanwhile) {
  float step[WIDTH / 8][4];
  open_products();
  start_product<0>(step, SPLIT ? a[0].low : a[0].high, b.terms(0, 0));
  // The small terms come first, so that only the last four products lose a bit.
#pragma unroll
  for (u32 i = 1; i < (SPLIT ? 12 : 4); i++) {
    start_product<1>(step, SPLIT && i < 4 ? a[i % 4].low : a[i % 4].high, b.terms(i / 4 == 1, i % 4));
  }
  close_products();
  meanwhile();
  await_products(step);
#pragma unroll
  for (u32 i = 0; i < WIDTH / 2; i++) sums[i / 4][i % 4] += step[i / 4][i % 4];
}
#endif
