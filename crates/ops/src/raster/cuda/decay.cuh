// The two functions of a falloff. In float32 each is one instruction: no argument or result that counts is subnormal,
// and CUDA's own functions would spend several more on that case.
#pragma once

// exp(-rate * x)
__device__ inline float decay(float x, float rate) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * (rate * -1.44269504f)));
  return result;
}

__device__ inline float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

__device__ inline double decay(double x, double rate) { return exp(-rate * x); }
__device__ inline double reciprocal(double value) { return 1 / value; }
