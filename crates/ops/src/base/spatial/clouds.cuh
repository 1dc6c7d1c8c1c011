// A batch of fewer than 2^31 rows in all, with look-ups from a row to its cloud.
#pragma once
#include "batch.cuh"

struct Rows {
  u32 start, size;
};

struct Clouds : Batch {
  __device__ u32 all_rows() const { return packed ? max_rows : items * max_rows; }

  // A cloud's first row, or for `cloud == items` the end of the array. It lies within the array even if the offsets do
  // not.
  __device__ u32 start(u32 cloud) const {
    return packed ? min(max(table[cloud], i64(0)), i64(max_rows)) : cloud * max_rows;
  }

  __device__ Rows rows(u32 cloud) const {
    const Span used = span(cloud);
    return {u32(used.first), u32(used.count)};
  }

  // The last cloud that starts at or before `row`, or else the first.
  __device__ u32 cloud_of(u32 row) const {
    if (!packed) return row / max_rows;
    u32 low = 0, high = items;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      if (table[middle] <= row) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};
