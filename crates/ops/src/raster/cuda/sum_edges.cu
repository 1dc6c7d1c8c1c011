// The vertices' gradient from that of their edges. A block owns a shape, and a thread a vertex, which adds the shares
// of its two edges. So the result repeats bit for bit. A bad shape gets NaN, and padding gets zeros.
#include "shapes.cuh"

// Null `edges` stand for zeros, which is the gradient of a hard mask.
extern "C" __global__ void sum_edges(Outlines outlines, const EdgeGradient* edges, Real* gradient) {
  wait_for_previous_kernel();
  release_next_kernel();
  const Shape shape(outlines, blockIdx.x, 0);
  const bool good = is_valid(shape);
  for_each_in_block(max(shape.size, outlines.padded_length()), [&](int i) {
    const int row = shape.first_vertex + i;
    Point sum = {0, 0};
    if (!good && (i < shape.size || !shape.in_range)) sum = {not_a_number<Real>(), not_a_number<Real>()};
    else if (edges && i < shape.size) {
      const Point leaving = edges[row].start, arriving = edges[shape.first_vertex + shape.ring_of(i).before(i)].end;
      sum = {leaving.x + arriving.x, leaving.y + arriving.y};
    }
    gradient[2 * row] = sum.x, gradient[2 * row + 1] = sum.y;
  });
}
