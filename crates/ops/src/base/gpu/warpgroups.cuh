// Hopper's `wgmma`: a block of four warps multiplies two matrices in shared memory, in the background.
// Warp w gets rows 16w to 16w + 15 of the 64, in the fragment layout of `mma.sync`.
#pragma once
#include "tensor_cores.cuh"

// The block's shared memory from the first address at which a swizzle pattern starts.
template <typename T>
__device__ inline T* stage_memory() {
  u8* const start = dynamic_shared<u8>();
  return (T*)(start + (WARPGROUP ? -shared_address(start) % 1024 : 0));
}

#if WARPGROUP
// A matrix in lines of `bytes` (32, 64 or 128), whose vectors are swizzled over eight lines. If the
// sum runs across the lines, further values of a line are `next_panel` bytes on.
__device__ inline u64 describe(const void* first, u32 bytes, u32 next_panel = 16) {
  const u64 swizzle = bytes == 128 ? 1 : bytes == 64 ? 2 : 3;
  return (shared_address(first) >> 4 & 0x3fff) | next_panel / 16 << 16 | (u64)(8 * bytes / 16) << 32 | swizzle << 62;
}

// Lets the products read what this thread has copied. A barrier must follow.
__device__ inline void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// The empty statements keep the compiler from reading a sum before the wait.
template <int BANDS, int STRIPS>
__device__ inline void await_products(float (&sums)[BANDS][STRIPS][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < BANDS * STRIPS * 4; i++) asm volatile("" : "+f"(sums[i / 4 / STRIPS][i / 4 % STRIPS][i % 4]));
}

#define TYPES_Half ".f32.f16.f16"
#define TYPES_BFloat16 ".f32.bf16.bf16"
#define PASTE(a, b) a##b
#define TYPES(feature) PASTE(TYPES_, feature)
#define STRIP(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define EIGHT_STRIPS(i) \
  STRIP(i), STRIP(i + 1), STRIP(i + 2), STRIP(i + 3), STRIP(i + 4), STRIP(i + 5), STRIP(i + 6), STRIP(i + 7)
#define FIRST_32                                                           \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SECOND_32                                                                    \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// sums (64 x 64) += a * b over 16 terms, which lie along the lines or ACROSS them.
template <int ACROSS>
__device__ inline void start_product(float (&sums)[8][4], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16" TYPES(Feature) " {" FIRST_32 "}, %32, %33, 1, 1, 1, %34, %34;"
               : EIGHT_STRIPS(0)
               : "l"(a), "l"(b), "n"(ACROSS));
}

// The same for 64 x 128.
template <int ACROSS>
__device__ inline void start_product(float (&sums)[16][4], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16" TYPES(Feature) " {" FIRST_32 ", " SECOND_32
                                                                        "}, %64, %65, 1, 1, 1, %66, %66;"
               : EIGHT_STRIPS(0), EIGHT_STRIPS(8)
               : "l"(a), "l"(b), "n"(ACROSS));
}
#else
// The other ways to multiply are done when they return.
__device__ inline void publish_copies() {}

template <typename Sums>
__device__ inline void await_products(Sums&) {}
#endif
