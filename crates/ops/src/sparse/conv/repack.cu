// Copies a strided array of three axes into rows of whole 16-byte vectors, padded with zeros.
// It transposes weights for the input gradient, and pads odd channel counts. A thread writes a vector.
// The grid's second axis counts such arrays, which follow one another on both sides.
#include "common.cuh"
#include "rows.cuh"

struct Shape {
  u32 of[3];
};

struct Strides {
  i64 of[3];
};

extern "C" __global__ void repack(const Feature* from, Shape shape, Strides strides, Rows to) {
  const u64 at = thread_in_grid();
  if (at >= (u64)to.count * to.vectors) return;
  from += (u64)blockIdx.y * to.count * shape.of[2];
  to.data += (u64)blockIdx.y * to.count * to.vectors;
  // Neighbouring threads run along the axis that is contiguous in the source.
  const bool across = strides.of[0] == 1;
  const u32 length = across ? shape.of[0] : to.vectors;
  const u32 inner = at % length, rest = at / length, middle = rest % shape.of[1], last = rest / shape.of[1];
  const u32 outer = across ? inner : last, vector = across ? last : inner;
  Vector packed = {};
#pragma unroll
  for (u32 i = 0; i < VECTOR_VALUES; i++) {
    const u32 channel = vector * VECTOR_VALUES + i;
    if (channel < shape.of[2]) {
      packed.values[i] = from[outer * strides.of[0] + middle * strides.of[1] + channel * strides.of[2]];
    }
  }
  *to.at(outer * shape.of[1] + middle, vector) = packed;
}
