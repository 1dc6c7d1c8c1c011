// Writes that make better use of the L2 cache.
#pragma once
#include "common.cuh"

// Stores what this kernel will not read again. From sm_80 on, the widest words are the first to leave the cache.
template <typename Word>
__device__ inline void store_once(Word* to, Word word) {
  *to = word;
}

#if __CUDA_ARCH__ >= 800
__device__ inline void store_once(uint4* to, uint4 bits) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(__cvta_generic_to_global(to)),
               "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w), "l"(policy)
               : "memory");
}
#endif

#if __CUDA_ARCH__ >= 900
#if COMPILER_VERSION >= 1201
// Adds eight half-precision values to global memory inside the cache. The sums are rounded to nearest and keep
// subnormals, so they equal a float32 sum that is rounded once.
__device__ inline void add_in_cache(Half* to, uint4 bits) {
  asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(bits.x),
               "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

__device__ inline void add_in_cache(BFloat16* to, uint4 bits) {
  asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}
#else
// The same in four parts, as the vector form came with CUDA 12.1.
__device__ inline void add_pair_in_cache(Half* to, u32 bits) {
  asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(__cvta_generic_to_global(to)), "r"(bits) : "memory");
}

__device__ inline void add_pair_in_cache(BFloat16* to, u32 bits) {
  asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(__cvta_generic_to_global(to)), "r"(bits) : "memory");
}

template <typename T>
__device__ inline void add_in_cache(T* to, uint4 bits) {
  add_pair_in_cache(to, bits.x), add_pair_in_cache(to + 2, bits.y);
  add_pair_in_cache(to + 4, bits.z), add_pair_in_cache(to + 6, bits.w);
}
#endif
#endif
