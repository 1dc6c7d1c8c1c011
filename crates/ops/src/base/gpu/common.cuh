// What kernels share: number types, warp reductions and barriers. All of it works from sm_75 on.
// Kernels are compiled with no contraction, so a * b + c rounds twice, as on the CPU.
#pragma once
#include "ptx.cuh"

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

struct Half {
  u16 bits;
};

struct BFloat16 {
  u16 bits;
};

// Converts a feature to the type in which it is summed. `narrow` converts back.
__device__ inline float widen(Half value) { return half_to_float(value.bits); }
__device__ inline float widen(BFloat16 value) { return __uint_as_float((u32)value.bits << 16); }
__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }
__device__ inline i64 widen(int value) { return value; }
__device__ inline i64 widen(i64 value) { return value; }

template <typename T>
using Sum = decltype(widen(T{}));

template <typename T>
__device__ inline T narrow(Sum<T> value) {
  return value;
}

template <>
__device__ inline Half narrow<Half>(float value) {
  return {float_to_half(value)};
}

template <>
__device__ inline BFloat16 narrow<BFloat16>(float value) {
  return {float_to_bfloat16(value)};
}

template <typename T>
__device__ inline T infinity() {
  return __uint_as_float(0x7f800000u);
}

template <typename T>
__device__ inline T not_a_number() {
  return __uint_as_float(0x7fc00000u);
}

// The bits of a float, which order as the float does if it is not negative.
__device__ inline u32 to_bits(float value) { return __float_as_uint(value); }
__device__ inline u64 to_bits(double value) { return __double_as_longlong(value); }
__device__ inline float from_bits(u32 bits) { return __uint_as_float(bits); }
__device__ inline double from_bits(u64 bits) { return __longlong_as_double(bits); }

template <typename T>
using Bits = decltype(to_bits(T{}));

__device__ inline int lane_index() { return threadIdx.x % WARP; }
__device__ inline int warp_index() { return threadIdx.x / WARP; }
__device__ inline u32 lanes_below() { return (1u << lane_index()) - 1; }
__device__ inline i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Reductions over a whole warp, in a fixed order. Every lane gets the result.
template <typename T, typename Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int step = WARP / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

template <typename T>
__device__ inline T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
__device__ inline T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return min(a, b); });
}

template <typename T>
__device__ inline T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return max(a, b); });
}

#if __CUDA_ARCH__ >= 800
// Before 12.5, ptxas can put a reduction's result in the wrong register of a pair on sm_90. An operation with a zero
// that it cannot see keeps the result out of the pair. Blocks have one axis.
template <typename T>
__device__ inline T reduced(T value) {
  return COMPILER_VERSION < 1205 ? value | threadIdx.z : value;
}

__device__ inline u32 warp_or(u32 bits) { return reduced(__reduce_or_sync(ALL_LANES, bits)); }
__device__ inline int warp_sum(int value) { return reduced(__reduce_add_sync(ALL_LANES, value)); }
__device__ inline u32 warp_sum(u32 value) { return reduced(__reduce_add_sync(ALL_LANES, value)); }
__device__ inline int warp_min(int value) { return reduced(__reduce_min_sync(ALL_LANES, value)); }
__device__ inline u32 warp_min(u32 value) { return reduced(__reduce_min_sync(ALL_LANES, value)); }
__device__ inline int warp_max(int value) { return reduced(__reduce_max_sync(ALL_LANES, value)); }
__device__ inline u32 warp_max(u32 value) { return reduced(__reduce_max_sync(ALL_LANES, value)); }

__device__ inline u64 warp_min(u64 value) {
  u32 high = warp_min((u32)(value >> 32));
  return (u64)high << 32 | warp_min((u32)(value >> 32) == high ? (u32)value : ~0u);
}

__device__ inline u64 warp_max(u64 value) { return ~warp_min(~value); }
#else
__device__ inline u32 warp_or(u32 bits) {
  return warp_reduce(bits, [](u32 a, u32 b) { return a | b; });
}
#endif

// The sum over this lane and those below it.
template <typename T>
__device__ inline T warp_running_sum(T value) {
#pragma unroll
  for (int step = 1; step < WARP; step *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_index() >= step) value += below;
  }
  return value;
}

// A barrier for some blocks of a cooperative launch, on a counter in global memory that starts at zero.
// It orders their memory accesses.
struct GridBarrier {
  u32* arrivals;
  u32 blocks;
  u32 goal = 0;

  __device__ void sync() {
    __syncthreads();
    if (blocks == 1) return;
    goal += blocks;
    if (threadIdx.x == 0) {
      add_release(arrivals, 1);
      while ((int)(load_acquire(arrivals) - goal) < 0) {
      }
    }
    __syncthreads();
  }
};

#if __CUDA_ARCH__ >= 900
__device__ inline void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}
#endif
