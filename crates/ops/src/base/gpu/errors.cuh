// Reporting bad input to the host, which raises the error in a later call. The host's side is gpu-core's deferred.rs.
#pragma once
#include "ptx.cuh"

// The buffer has two words: the bad index or item, and a code that is zero while there is no error. From its lowest
// bit, the code holds whether it is an index, the 15 bits of the tag that names the operation, and the number of rows.
struct ErrorSlot {
  longlong2* buffer;
  i64 tag;

  // An index that is out of range for so many rows.
  __device__ void report_index(i64 index, i64 rows) const { write(index, min(rows, (1ll << 47) - 1) << 16 | 1); }
  // An item or row with a value that the operation cannot take.
  __device__ void report_item(i64 item) const { write(item, 0); }

  // An earlier error stays, as it is likely the cause of this one. One 16-byte store keeps two threads' errors from
  // mixing.
  __device__ void write(i64 value, i64 code) const {
    if (((volatile i64*)buffer)[1] == 0) *buffer = longlong2{value, code | tag << 1};
  }
};
