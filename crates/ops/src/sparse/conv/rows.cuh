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

struct alignas(16) FourSums {
  Sum<Feature> values[4];

  __device__ void add(FourSums more) {
#pragma unroll
    for (u32 i = 0; i < 4; i++) values[i] += more.values[i];
  }
};

// Writes values from `first` on, as far as a row of `length` goes. `first` is a multiple of their number.
template <typename T, u32 COUNT>
__device__ inline void store_run(T* row, u32 first, u32 length, const Sum<T> (&values)[COUNT]) {
  struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Run {
    T values[COUNT];
  } run;
#pragma unroll
  for (u32 i = 0; i < COUNT; i++) run.values[i] = narrow<T>(values[i]);
  if (length % COUNT == 0) {
    if (first < length) *(Run*)(row + first) = run;
  } else {
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      if (first + i < length) row[first + i] = run.values[i];
    }
  }
}

// Arrays of three axes with any strides, which follow one another. Mirrored in cuda.rs.
struct Strided {
  const Feature* first;
  i64 strides[3];
  u32 shape[3];

  // A vector along the last axis, padded with zeros.
  __device__ Vector vector(u32 array, u32 outer, u32 middle, u32 number) const {
    const Feature* const line =
        first + (u64)array * shape[0] * shape[1] * shape[2] + outer * strides[0] + middle * strides[1];
    Vector values = {};
#pragma unroll
    for (u32 i = 0; i < VECTOR_VALUES; i++) {
      const u32 at = number * VECTOR_VALUES + i;
      if (at < shape[2]) values.values[i] = line[at * strides[2]];
    }
    return values;
  }
};
