// The indices of a gather or scatter, and the rows that they name. Mirrored in indices.rs.
#pragma once
#include "batch.cuh"

struct RowIndices {
  Ints values;
  ErrorSlot errors;
  i64 count;
  i64 size;      // the rows of one item
  i64 per_item;  // the indices of one item of a batch, or 0 if there is no batch

  // The row among those of all items, or -1 for none. An index out of range is reported, and names no row.
  __device__ i64 row(i64 position, i64 index) const {
    if ((u64)index < (u64)size) return per_item ? index + item(position) * size : index;
    if (index != -1) errors.report_index(index, size);
    return -1;
  }

  __device__ i64 row(i64 position) const { return row(position, values[position]); }

  // A 32-bit division takes a fraction of the time.
  __device__ i64 item(i64 position) const { return count >> 32 ? position / per_item : (u32)position / (u32)per_item; }
};
