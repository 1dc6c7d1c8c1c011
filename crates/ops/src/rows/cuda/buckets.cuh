// Targets dealt into buckets. See buckets.cu. Mirrored in buckets.rs.
#pragma once
#include "common.cuh"

// Neighbouring targets go to a bucket in stripes of this many, so that its results fill whole sectors of memory.
constexpr u32 STRIPE = 8;

struct Buckets {
  u32* records;  // for each tile, its indices in the order of their buckets
  u16* starts;   // for each tile, where each bucket's records start, and where the last one's end
  u32* left;     // whether any bucket is left to the sort, and then whether each is; null if there are no buckets
  u32 bits;      // there are 2^bits buckets
  u32 tiles;

  __device__ u32 bucket(u32 target) const { return target / STRIPE & ((1 << bits) - 1); }
  // A target's number within its bucket, and the way back.
  __device__ u32 local(u32 target) const { return (target / STRIPE >> bits) * STRIPE + target % STRIPE; }
  __device__ u32 target(u32 bucket, u32 local) const { return (local / STRIPE << bits | bucket) * STRIPE + local % STRIPE; }

  __device__ bool is_left(u32 target) const { return !left || left[1 + bucket(target)]; }
};

// Whether the buckets have left nothing to the sort.
__device__ inline bool is_done(const u32* left) { return left && !*left; }
