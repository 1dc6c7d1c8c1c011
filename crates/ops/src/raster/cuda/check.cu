// Reports bad shapes as a deferred error, for the calls whose images have no pixel that could hold a NaN.
// A block owns a shape, and a thread some of its vertices and offsets.
#include "shapes.cuh"

extern "C" __global__ void report_bad_shapes(Outlines outlines, ErrorSlot errors) {
  if (!is_valid(Shape(outlines, blockIdx.x, 0)) && threadIdx.x == 0) errors.report_item(blockIdx.x);
}
