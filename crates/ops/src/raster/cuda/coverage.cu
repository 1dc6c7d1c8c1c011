// The share of each pixel's area that lies inside a shape.
//
// A block owns a 64 x 64 tile and a thread an edge. In each row, the edge adds the signed area to its right, as
// differences from pixel to pixel. The sums are in fixed point, so their order does not matter, pixels away from the
// outline are exactly 0 or 1, and overflow takes the winding number modulo 2, which is the even-odd rule.
// The gradient of an edge is the integral of the image's gradient along it, times its normal.
#include "gradient.cuh"

constexpr int THREADS = 128;
constexpr int FRACTION_BITS = 8 * sizeof(Fixed) - 1;
constexpr Fixed ONE = Fixed(1) << FRACTION_BITS;
// How far rounding may push an area outside [0, 1].
constexpr Fixed SLACK = ONE >> (FRACTION_BITS + 1) / 2;

union Pixel {
  Fixed area;
  Real gradient;
};

using Pixels = Pixel[TILE][TILE + 1];

__device__ inline Fixed to_fixed(Real share) { return Fixed(clamp_to<Real>(share, 0, 1) * Real(ONE)); }

__device__ inline Point within(Corner corner, Point point) { return {point.x - corner.x, point.y - corner.y}; }

// The row or column that holds a position, or the tile's nearest.
__device__ inline int pixel_at(Real position) { return (int)clamp_to<Real>(position, 0, TILE - 1); }

__device__ inline void add_edge(Pixels& pixels, Point from, Point to, bool reversed) {
  const bool downwards = from.y < to.y;
  const Point top = downwards ? from : to, bottom = downwards ? to : from;
  if (!(top.y < bottom.y && top.y < TILE && bottom.y > 0 && min(top.x, bottom.x) < TILE)) return;
  const auto x_at = [&](Real y) { return (bottom.x - top.x) * (y - top.y) / (bottom.y - top.y) + top.x; };
  Real upper = max(top.y, Real(0)), upper_x = x_at(upper);
  for (int row = (int)upper; row < TILE && row < bottom.y; row++) {
    const Real lower = min(bottom.y, Real(row + 1)), lower_x = x_at(lower);
    const Real left = min(upper_x, lower_x), right = max(upper_x, lower_x);
    const Fixed height = to_fixed(lower - row) - to_fixed(upper - row);
    Fixed before = 0;
    for (int column = pixel_at(left); column < TILE && left < TILE; column++) {
      Fixed area = height;
      if (column < right) {
        const Real enter = clamp_to<Real>(column, left, right), leave = clamp_to<Real>(column + 1, left, right);
        const Real beside = column + 1 - (enter + leave) / 2;
        const Real share = left < right ? (enter - left + (leave - enter) * beside) / (right - left) : beside;
        area = to_fixed((lower - upper) * share);
      }
      atomicAdd(&pixels[row][column].area, downwards == reversed ? area - before : before - area);
      before = area;
      if (!(column < right)) break;
    }
    upper = lower, upper_x = lower_x;
  }
}

// Leaves each pixel's signed area in `pixels`, with the whole block. Returns false if the shape is bad.
__device__ inline bool measure_tile(Pixels& pixels, const Shape& shape, Corner corner, const double* ring_signs) {
  for (int i = threadIdx.x; i < TILE * TILE; i += THREADS) pixels[i / TILE][i % TILE].area = 0;
  __syncthreads();
  bool good = shape.offsets_are_sorted(threadIdx.x, THREADS);
  for (int i = threadIdx.x; i < shape.size; i += THREADS) {
    const Ring ring = shape.ring_of(i);
    const Point from = shape.vertex(i), to = shape.vertex(ring.after(i));
    good = good && is_usable(from);
    add_edge(pixels, within(corner, from), within(corner, to), ring_signs && ring_signs[ring.index] < 0);
  }
  good = __syncthreads_and(good);
  if (threadIdx.x < TILE) {
    Fixed area = 0;
#pragma unroll 16
    for (int column = 0; column < TILE; column++)
      pixels[threadIdx.x][column].area = area += pixels[threadIdx.x][column].area;
  }
  __syncthreads();
  return good;
}

// Calls visit(pixel of the tile, its place in the images) for the thread's share of the tile.
template <typename Visit>
__device__ inline void for_each_pixel(Pixels& pixels, const Canvas& canvas, int image, Corner corner, Visit visit) {
  const int column = threadIdx.x % TILE, rows = min(TILE, canvas.height - corner.y);
  const i64 start = ((i64)image * canvas.height + corner.y) * canvas.width + corner.x + column;
  if (corner.x + column >= canvas.width) return;
#pragma unroll 8
  for (int row = threadIdx.x / TILE; row < rows; row += THREADS / TILE)
    visit(pixels[row][column], start + (i64)row * canvas.width);
}

// `ring_signs` may be null if no shape has two rings.
extern "C" __global__ void __launch_bounds__(THREADS)
forward(Outlines outlines, Canvas canvas, Real shift, const double* __restrict__ ring_signs,
        Real* __restrict__ images) {
  __shared__ Pixels pixels;
  const int index = blockIdx.x / canvas.parts;
  const Shape shape(outlines, index, shift);
  for (int tile = blockIdx.x % canvas.parts; tile < canvas.tiles; tile += canvas.parts) {
    const Corner corner(canvas, tile);
    const bool good = measure_tile(pixels, shape, corner, ring_signs);
    for_each_pixel(pixels, canvas, index, corner, [&](Pixel pixel, i64 place) {
      images[place] = good ? Real(min(pixel.area, -pixel.area)) * (1 / Real(ONE)) : not_a_number<Real>();
    });
    __syncthreads();
  }
}

// A stretch of an edge, from 0 at its start to 1 at its end.
struct Stretch {
  Real begin, end, weight;

  // The part whose coordinate, start + t * step, is within a row or column. One that runs along the border
  // between two pixels counts half for each.
  __device__ Stretch inside(Real start, Real step, int pixel) const {
    if (step == 0) return {begin, end, start == pixel || start == pixel + 1 ? weight / 2 : weight};
    const Real one = (pixel - start) / step, other = (pixel + 1 - start) / step;
    return {clamp_to(min(one, other), begin, end), clamp_to(max(one, other), begin, end), weight};
  }

  // Calls visit(pixel, part) for each of the first `count` rows or columns that the stretch touches.
  template <typename Visit>
  __device__ void split(Real start, Real step, int count, Visit visit) const {
    const Real one = fma(begin, step, start), other = fma(end, step, start);
    const Real last = min(max(one, other), Real(count - 1));
    for (int pixel = (int)clamp_to<Real>(ceil(min(one, other)) - 1, 0, count); pixel <= last; pixel++)
      visit(pixel, inside(start, step, pixel));
  }
};

__device__ inline bool meets_tile(Point from, Point to) {
  return min(from.x, to.x) <= TILE && max(from.x, to.x) >= 0 && min(from.y, to.y) <= TILE && max(from.y, to.y) >= 0;
}

extern "C" __global__ void __launch_bounds__(THREADS)
backward(Outlines outlines, Canvas canvas, Real shift, const double* __restrict__ ring_signs,
         const Real* __restrict__ image_gradients, Real* copies) {
  __shared__ Pixels pixels;
  const int index = blockIdx.x / canvas.parts, part = blockIdx.x % canvas.parts;
  const Shape shape(outlines, index, shift);
  Real* sums = gradient_of(copies, outlines, shape, part);
  fill_gradient(sums, outlines, shape, 0);
  for (int tile = part; tile < canvas.tiles; tile += canvas.parts) {
    const Corner corner(canvas, tile);
    bool matters = !shape.offsets_are_sorted(threadIdx.x, THREADS);
    for (int i = threadIdx.x; i < shape.size; i += THREADS)
      matters |= !is_usable(shape.vertex(i)) ||
                 meets_tile(within(corner, shape.vertex(i)), within(corner, shape.vertex(shape.after(i))));
    if (!__syncthreads_or(matters)) continue;
    if (!measure_tile(pixels, shape, corner, ring_signs))
      return fill_gradient(sums, outlines, shape, not_a_number<Real>());
    // Where the outline has crossed itself, more signed area means less coverage.
    for_each_pixel(pixels, canvas, index, corner, [&](Pixel& pixel, i64 place) {
      pixel.gradient = pixel.area + SLACK <= ONE + 2 * SLACK ? image_gradients[place] : -image_gradients[place];
    });
    __syncthreads();
    for (int first = 0; first < shape.size; first += THREADS) {
      const int i = min(first + (int)threadIdx.x, shape.size - 1);
      const Ring ring = shape.ring_of(i);
      const Point from = within(corner, shape.vertex(i)), to = within(corner, shape.vertex(ring.after(i)));
      const Real dx = to.x - from.x, dy = to.y - from.y;
      Real whole = 0, towards_end = 0;
      if (first + threadIdx.x < shape.size && meets_tile(from, to)) {
        const Stretch edge = {0, 1, Real(ring_signs[ring.index] < 0 ? -1 : 1)};
        edge.split(from.y, dy, min(TILE, canvas.height - corner.y), [&](int row, Stretch in_row) {
          in_row.split(from.x, dx, min(TILE, canvas.width - corner.x), [&](int column, Stretch piece) {
            const Real integral = pixels[row][column].gradient * piece.weight * (piece.end - piece.begin);
            whole += integral;
            towards_end += integral * (piece.begin + piece.end) / 2;
          });
        });
      }
      // A vertex gets a share from two edges. The barrier fixes their order.
      const auto add = [&](int vertex, Real share) {
        if (share != 0) sums[2 * vertex] += share * dy, sums[2 * vertex + 1] -= share * dx;
        __syncthreads();
      };
      add(i, whole - towards_end);
      add(ring.after(i), towards_end);
    }
  }
}

// The two kernels below give each ring a sign that makes it count up if it is an outer ring and down if it is a
// hole, whichever way it winds. A block is one warp, and owns a ring.

// The shape that holds a ring.
__device__ inline Shape shape_of(const Outlines& outlines, int ring) {
  int low = outlines.shapes.packed ? 0 : ring, high = outlines.shapes.packed ? outlines.shapes.items : 0;
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    if (outlines.shapes.table[middle] <= ring) low = middle;
    else high = middle;
  }
  return Shape(outlines, low, 0);
}

__device__ inline Ring own_ring(const Shape& shape) {
  const int index = blockIdx.x;
  const bool found = shape.size > 0 && shape.first_ring <= index && index < shape.first_ring + shape.rings;
  const bool is_empty = !found || (shape.rings > 1 && shape.ring_offsets[index] >= shape.ring_offsets[index + 1]);
  return is_empty ? Ring{index, 0, 0} : shape.ring(index);
}

// Twice the signed area.
extern "C" __global__ void ring_areas(Outlines outlines, double* areas) {
  const Shape shape = shape_of(outlines, blockIdx.x);
  const Ring ring = own_ring(shape);
  double area = 0;
  for (int i = ring.begin + threadIdx.x; i < ring.end; i += 32) {
    const Point origin = shape.vertex(ring.begin), from = shape.vertex(i), to = shape.vertex(ring.after(i));
    area += ((double)from.x - origin.x + ((double)to.x - origin.x)) * ((double)to.y - from.y);
  }
  area = warp_sum(area);
  if (threadIdx.x == 0) areas[blockIdx.x] = area;
}

// A ring is a hole if a point just inside its longest edge lies in an odd number of larger rings.
extern "C" __global__ void ring_signs(Outlines outlines, const double* __restrict__ areas, double* signs) {
  const Shape shape = shape_of(outlines, blockIdx.x);
  const Ring ring = own_ring(shape);
  const double area = areas[ring.index];
  double longest = 0, x = 0, y = 0;
  for (int i = ring.begin + threadIdx.x; i < ring.end; i += 32) {
    const Point from = shape.vertex(i), to = shape.vertex(ring.after(i));
    const double dx = (double)to.x - from.x, dy = (double)to.y - from.y, squared = dx * dx + dy * dy;
    if (!(squared > longest)) continue;
    const double inwards = 1e-3 * area / squared;
    longest = squared, x = from.x + dx / 2 - dy * inwards, y = from.y + dy / 2 + dx * inwards;
  }
  const int owner = __ffs(__ballot_sync(ALL_LANES, longest == warp_max(longest))) - 1;
  x = __shfl_sync(ALL_LANES, x, owner), y = __shfl_sync(ALL_LANES, y, owner);
  int crossings = 0;
  for (int i = threadIdx.x; i < shape.size; i += 32) {
    const Ring other = shape.ring_of(i);
    const Point from = shape.vertex(i), to = shape.vertex(other.after(i));
    const double excess = fabs(areas[other.index]) - fabs(area);
    if ((from.y > y) != (to.y > y) && (excess > 0 || (excess == 0 && other.index < ring.index)))
      crossings += x < ((double)to.x - from.x) * (y - from.y) / ((double)to.y - from.y) + from.x;
  }
  crossings = warp_sum(crossings);
  if (threadIdx.x == 0) signs[ring.index] = crossings % 2 ? -area : area;
}
