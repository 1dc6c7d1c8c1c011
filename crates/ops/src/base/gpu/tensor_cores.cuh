// The PTX behind matrix products: asynchronous copies and matrix instructions.
#pragma once
#include "common.cuh"

__device__ inline u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Where a 16-byte vector goes among rows of `LENGTH`, so that eight successive rows spread it over all banks.
template <u32 LENGTH>
__device__ inline u32 swizzled(u32 row, u32 vector) {
  return row * LENGTH + (vector ^ row * LENGTH / 8 % LENGTH);
}

// Copies 16 bytes to shared memory, or zeros if they are not wanted. Before sm_80 it does so at once.
__device__ inline void start_copy(void* to, const void* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
#else
  *(uint4*)to = wanted ? *(const uint4*)from : uint4{};
#endif
}

// The same for one word.
__device__ inline void start_word_copy(void* to, const void* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 4 : 0)
               : "memory");
#else
  *(u32*)to = wanted ? *(const u32*)from : 0;
#endif
}

__device__ inline void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest `PENDING`.
template <int PENDING>
__device__ inline void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four matrices of 8 rows of 16 bytes. Lanes 8i to 8i + 7 name the rows of matrix i.
__device__ inline void load_fragments(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same for 16-bit values, each matrix transposed.
__device__ inline void load_transposed(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// sums (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8), in the fragment layout of `mma.sync`.
// The first argument picks the type, and `float` means TF32.
#define MULTIPLY(shape_and_types)                                                                                \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

__device__ inline void multiply_fragments(Half, float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  MULTIPLY("m16n8k16.row.col.f32.f16.f16");
#else
  for (int half = 0; half < 2; half++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
  }
#endif
}

#if __CUDA_ARCH__ >= 800
__device__ inline void multiply_fragments(BFloat16, float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  MULTIPLY("m16n8k16.row.col.f32.bf16.bf16");
}

__device__ inline void multiply_fragments(float, float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  MULTIPLY("m16n8k8.row.col.f32.tf32.tf32");
}
#endif

// Tensor cores would truncate a float to TF32, so this rounds it first. Other types are ready as they are.
template <typename T>
__device__ inline void round_factors(T, u32 (&fragment)[4]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int i = 0; sizeof(T) == 4 && i < 4; i++) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(fragment[i]) : "f"(from_bits(fragment[i])));
  }
#endif
}
