// Reading and writing a struct in pieces of 16 bytes, which the compiler does not do for one with padding.
#pragma once
#include "common.cuh"

template <class Record>
union InPieces {
  uint4 pieces[sizeof(Record) / 16];
  Record whole;
};

// The record lies in global memory, and nothing may write it while the kernel runs.
template <class Record>
__device__ inline Record load_whole(const Record* place) {
  InPieces<Record> loaded;
#pragma unroll
  for (u32 piece = 0; piece < sizeof(Record) / 16; ++piece) {
    loaded.pieces[piece] = __ldg(reinterpret_cast<const uint4*>(place) + piece);
  }
  return loaded.whole;
}

// This writes the padding too, so that a wide load reads no byte that was never written.
template <class Record>
__device__ inline void store_whole(Record* place, const Record& record) {
  if constexpr (alignof(Record) < 16) {
    *place = record;
  } else {
    InPieces<Record> stored;
    stored.whole = record;
#pragma unroll
    for (u32 piece = 0; piece < sizeof(Record) / 16; ++piece) {
      const uint4 words = stored.pieces[piece];
      asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<uint4*>(place) + piece), "r"(words.x),
                   "r"(words.y), "r"(words.z), "r"(words.w)
                   : "memory");
    }
  }
}
