// The rule for an index into rows: -1 means none, and anything else out of range is noted and skipped.
#pragma once
#include "batch.cuh"

__device__ inline i64 checked_index(i64 index, i64 size, i64* mailbox) {
  if ((u64)index < (u64)size) return index;
  if (index != -1) report_index(mailbox, index, size);
  return -1;
}
