// Unsigned keys that order as floats of either sign do.
#pragma once
#include "common.cuh"

// The two zeros get one key.
template <typename T>
__device__ inline Bits<T> ordered_key(T value) {
  constexpr Bits<T> SIGN = Bits<T>(1) << (8 * sizeof(T) - 1);
  const Bits<T> bits = to_bits(value + T(0));
  return bits & SIGN ? ~bits : bits | SIGN;
}

__device__ inline double from_ordered_key(u64 key) { return from_bits(key >> 63 ? key ^ 1ull << 63 : ~key); }
