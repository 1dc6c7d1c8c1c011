// Features as the convolution kernels read them: rows of whole, aligned 16-byte vectors.
#pragma once
#include "common.cuh"

constexpr u32 VECTOR_VALUES = 16 / sizeof(Feature);

struct alignas(16) Vector {
  Feature values[VECTOR_VALUES];
};

// A row is `pitch` vectors long, and each group of channels has `vectors` of them. Mirrored in cuda.rs.
struct Rows {
  Vector* data;
  u32 count, vectors, pitch;

  __device__ Vector* at(u32 row, u32 vector) const { return data + vector + (u64)row * pitch; }
  __device__ Rows of_group(u32 group) const { return {data + group * vectors, count, vectors, pitch}; }
};
