// Copies a strided array of three axes into rows of whole 16-byte vectors, padded with zeros.
// It transposes weights for the input gradient, and pads odd channel counts. A thread writes a vector.
// The grid's second axis counts such arrays, which follow one another on both sides.
#include "rows.cuh"

extern "C" __global__ void repack(Strided from, Rows to) {
  const u64 at = thread_in_grid();
  wait_for_previous_kernel();
  if (at >= (u64)to.count * to.vectors) return;
  to.data += (u64)blockIdx.y * to.count * to.vectors;
  // Neighbouring threads run along the axis that is contiguous in the source.
  const bool across = from.strides[0] == 1;
  const u32 length = across ? from.shape[0] : to.vectors;
  const u32 inner = at % length, rest = at / length, middle = rest % from.shape[1], last = rest / from.shape[1];
  const u32 outer = across ? inner : last, vector = across ? last : inner;
  *to.at(outer * from.shape[1] + middle, vector) = from.vector(blockIdx.y, outer, middle, vector);
}
