// The indices of a gather or scatter, and the rows that they name. Mirrored in indices.rs.
#pragma once
#include "batch.cuh"

struct RowIndices {
  Ints values;
  ErrorSlot errors;
  i64 count;
  i64 size;      // the rows of one item
  i64 per_item;  // the indices of one item of a batch, or 0 if there is no batch

  __device__ bool is_in_range(i64 index) const { return (u64)index < (u64)size; }

  // The same, but it reports an index that is neither in range nor -1.
  __device__ bool names_row(i64 index) const {
    if (is_in_range(index)) return true;
    if (index != -1) errors.report_index(index, size);
    return false;
  }

  // The row among those of all items, or -1 for none.
  __device__ i64 row(i64 position, i64 index) const { return names_row(index) ? index + first_row(position) : -1; }
  __device__ i64 row(i64 position) const { return row(position, values[position]); }

  // The rows named at positions that are `stride` apart, with -1 past the end. Their loads start together.
  template <int COUNT>
  __device__ void read(i64 first, i64 stride, i64 (&rows)[COUNT]) const {
#pragma unroll
    for (int step = 0; step < COUNT; ++step) rows[step] = first + step * stride < count ? values[first + step * stride] : -1;
#pragma unroll
    for (int step = 0; step < COUNT; ++step) rows[step] = row(first + step * stride, rows[step]);
  }

  // The first row of the item that a position belongs to.
  __device__ i64 first_row(i64 position) const { return per_item ? quotient(position, per_item) * size : 0; }

  // For numbers up to `count`. A 32-bit division takes a fraction of the time.
  __device__ i64 quotient(i64 a, i64 b) const { return count >> 32 ? a / b : (u32)a / (u32)b; }
};
