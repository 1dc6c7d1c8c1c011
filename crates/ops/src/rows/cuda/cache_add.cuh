// Adds eight half-precision values to global memory inside the L2 cache, from sm_90 on. The sums are rounded to nearest
// and keep subnormals, so they equal a float32 sum that is rounded once.
#pragma once
#include "common.cuh"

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
