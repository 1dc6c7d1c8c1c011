// A warp's products on the tensor cores.
//
// With SPLIT, a float is the sum of two TF32 values, and three products keep float32's accuracy. The tensor cores round
// their sums towards zero, so each step starts from zero and is added to the running sums by ordinary arithmetic.
//
// Macros: Feature, SPLIT (0 or 1).
#pragma once
#include "tensor_cores.cuh"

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
