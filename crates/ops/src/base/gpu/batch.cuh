// Integer tables and batch layouts. tables.rs mirrors them.
#pragma once
#include "common.cuh"
#include "errors.cuh"

// An array of 32-bit or 64-bit integers, or none.
struct Ints {
  const void* data;
  i64 wide;

  __device__ bool present() const { return data != nullptr; }
  __device__ i64 operator[](i64 at) const { return wide ? ((const i64*)data)[at] : ((const int*)data)[at]; }
};

// One item's used rows among all rows of the array. A bad size gives no rows, and the kernel then marks the item's
// results as invalid (NaN or -1).
struct Span {
  i64 first;
  int count;
  bool bad;
};

struct Batch {
  Ints table;  // lengths, offsets or none
  int items;
  int max_rows;  // one item's rows with padding, or all rows when packed
  i64 packed;

  // A span is always within the array. Decreasing offsets can make two good spans overlap, so a kernel must stay in
  // bounds and end even if another item writes to its rows of scratch.
  __device__ Span span(int item) const {
    if (packed) {
      i64 first = table[item], end = table[item + 1];
      bool bad = first < 0 || end < first || end > max_rows;
      bad |= (item == 0 && first != 0) || (item == items - 1 && end != max_rows);
      return bad ? Span{0, 0, true} : Span{first, (int)(end - first), false};
    }
    i64 count = table.present() ? table[item] : max_rows;
    bool bad = count < 0 || count > max_rows;
    return {(i64)item * max_rows, bad ? 0 : (int)count, bad};
  }
};
