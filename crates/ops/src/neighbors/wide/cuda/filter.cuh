// What the kernels of the filter share: the rounded copies of both sides, and each query's list of candidates.
#pragma once
#include "clouds.cuh"

// The largest float16. Coordinates beyond it are clamped.
constexpr float LARGEST_HALF = 65504;

// Mirrored in mod.rs.
struct Side {
  const float* values;
  uint4* rounded;  // each row in its cloud's frame, as float16, padded with zeros to whole vectors
  float* biases;   // -|rounded row|^2 / 2, or NaN if the row is not finite
  Clouds clouds;
};

// Mirrored in mod.rs.
struct Filter {
  Side points, queries;
  float *centres, *scales;  // each cloud's frame
  u32* largest_norms;       // the bits of each cloud's largest |rounded point|^2, which is NaN if one is not finite
  u32* offsets_are_valid;
  u32* counts;  // of each query's candidates, which can exceed the capacity
  u32* minima;  // `groups` for each query, if several blocks share a cloud
  u32* result;  // the result's indices, which hold a query's first 2k candidates until it is ranked
  u32* spare;   // the others
  u32 dims, vectors, k, capacity, groups, longest_stride;

  __device__ u32* candidate(u32 row, u32 at) const {
    return at < 2 * k ? result + u64(row) * (2 * k) + at : spare + u64(row) * (capacity - 2 * k) + (at - 2 * k);
  }

  // All points of a small cloud are candidates.
  __device__ bool is_small(Rows cloud) const { return cloud.size <= 2 * k + 32; }

  // Impossible offsets can put a row in two clouds, and so in the wrong frame.
  __device__ bool can_search(u32 cloud) const {
    return *offsets_are_valid && isfinite(from_bits(largest_norms[cloud]));
  }
};

__device__ inline bool rows_are_aligned(const float* values, u32 dims) { return (u64(values) / 4 | dims) % 4 == 0; }
