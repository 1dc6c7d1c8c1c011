// Copies three axes of the selected clouds, for the Hilbert curve to order: those on which pairs of points differ most.
// The choice only affects the speed. A thread owns a strided subset of the rows, and each warp makes the same choice.
#include "clouds.cuh"
#include "teams.cuh"

// A row with a coordinate that is not finite becomes NaN, and a row of padding zero.
extern "C" __global__ void fps_project(Job job, Selection selection, Real* projected) {
  const Clouds items{selection.batch};
  const u32 rows = items.all_rows(), dims = job.dims;
  const Span sample = job.batch.span(selection.cloud(items.cloud_of(u64(rows) * (2 * lane_index() + 1) / 64)));
  const Real* one = job.points + (sample.first + random_start(0, lane_index(), sample.count)) * dims;
  const Real* other = job.points + (sample.first + random_start(1, lane_index(), sample.count)) * dims;
  u32 axes[3] = {0, 1, 2};
  Real spreads[3] = {-1, -1, -1};
  for (u32 axis = 0; dims > 3 && axis < dims; ++axis) {
    const Real spread = warp_sum(sample.count > 0 ? fabs(one[axis] - other[axis]) : Real(0));
#pragma unroll
    for (int place = 2; place >= 0; --place) {
      if (!(spread > spreads[place])) break;
      if (place < 2) axes[place + 1] = axes[place], spreads[place + 1] = spreads[place];
      axes[place] = axis, spreads[place] = spread;
    }
  }

  for (u32 row = thread_in_grid(); row < rows; row += gridDim.x * blockDim.x) {
    const u32 item = items.cloud_of(row), index = row - items.start(item);
    const Span span = job.batch.span(selection.cloud(item));
    const Real* point = job.points + (span.first + index) * dims;
    const u32 used = index < u32(span.count) ? dims : 0;
    bool finite = true;
    for (u32 axis = 0; axis < used; ++axis) finite &= isfinite(point[axis]);
#pragma unroll
    for (u32 place = 0; place < 3; ++place) {
      projected[3 * u64(row) + place] = !finite ? not_a_number<Real>() : axes[place] < used ? point[axes[place]] : 0;
    }
  }
}
