// Copies rows by index. A thread owns one value of the output.
#include "batch.cuh"

extern "C" __global__ void gather(const Feature* features, Ints indices, i64 rows, i64 channels, i64 values,
                                  Feature* out, i64* mailbox) {
  i64 at = thread_in_grid();
  if (at >= values) return;
  i64 index = indices[at / channels];
  bool present = index >= 0 && index < rows;
  if (!present && index != -1) report_index(mailbox, index, rows);
  out[at] = present ? features[index * channels + at % channels] : narrow<Feature>(0);
}
