// The share of each pixel's area that lies inside a shape, by the even-odd rule.
//
// A block owns a 64 x 64 tile and a thread the part of an edge that is in it. The edges are cut where they cross, and
// each piece is directed so that the inside is on the same side of it (boundary.cuh). These pieces are the true
// boundary of the shape. In each row, a piece adds the signed area to its right, as differences from pixel to pixel.
// The sums are in fixed point, so their order does not matter, and pixels away from the outline are exactly 0 or 1.
// The gradient of an edge is the integral of the image's gradient along its pieces, times their normal.
#include "boundary.cuh"
#include "gradient.cuh"

// Left to itself, the compiler aims at more blocks on a multiprocessor, and spills registers.
constexpr int LEAST_BLOCKS = sizeof(Real) == 4 ? 2 : 1;
// A whole pixel. Sums may wrap around on their way, and end between 0 and this.
constexpr Fixed ONE = Fixed(1) << (8 * sizeof(Fixed) - 2);

// A value for each pixel of a tile. They follow the segments in shared memory.
template <typename Value>
struct Tile {
  Value* values;
  Corner corner;
  int columns, rows;

  __device__ Tile(const Canvas& canvas, int tile)
      : values((Value*)(dynamic_shared<Segment>() + canvas.shared_vertices)),
        corner(canvas, tile),
        columns(min(TILE, canvas.width - corner.x)),
        rows(min(TILE, canvas.height - corner.y)) {}

  // An odd stride puts the pixels of a column in different banks.
  __device__ Value& at(int row, int column) const { return values[row * (columns | 1) + column]; }

  // Calls visit(value, its place in the images) for the thread's share of the pixels.
  template <typename Visit>
  __device__ void for_each_pixel(const Canvas& canvas, int image, Visit visit) const {
    const i64 start = ((i64)image * canvas.height + corner.y) * canvas.width + corner.x;
    const int warps = blockDim.x / WARP;
#pragma unroll 1
    for (int column = lane_index(); column < columns; column += WARP) {
#pragma unroll 8
      for (int row = warp_index(); row < rows; row += warps)
        visit(at(row, column), start + (i64)row * canvas.width + column);
    }
  }
};

// The block's own part of `orders`, which has a number for each vertex and part, or is null.
__device__ inline u32* order_of(u32* orders, const Outlines& outlines, const Shape& shape, int part) {
  return orders ? orders + part * outlines.vertex_count() + shape.first_vertex : nullptr;
}

__device__ inline Fixed to_fixed(Real share) { return Fixed(clamp_to<Real>(share, 0, 1) * Real(ONE)); }

// Rounding can leave a sum a little below 0, where it wraps around, or above 1.
__device__ inline Real from_fixed(Fixed area) { return area > 2 * ONE ? 0 : Real(min(area, ONE)) * (1 / Real(ONE)); }

// Adds the area to the right of a line that goes down, and takes off that of one that goes up.
__device__ inline void add_line(const Tile<Fixed>& steps, const Edge& line) {
  const Point top = line.top(), bottom = line.bottom();
  const Real last = min(bottom.y, Real(steps.rows));
  Real upper = max(top.y, Real(0));
  if (!(upper < last && min(top.x, bottom.x) < steps.columns)) return;
  const Real slope = (bottom.x - top.x) / (bottom.y - top.y);
  Real upper_x = fma(upper - top.y, slope, top.x);
  for (int row = (int)upper; upper < last; row++) {
    const Real lower = min(Real(row + 1), last), lower_x = fma(lower - top.y, slope, top.x);
    const Real left = min(upper_x, lower_x), right = max(upper_x, lower_x);
    Fixed before = 0;
    for (int column = max((int)left, 0); column < steps.columns; column++) {
      const Real enter = clamp_to<Real>(column, left, right), leave = clamp_to<Real>(column + 1, left, right);
      Real share = column >= right ? 1 : column + 1 - (enter + leave) / 2;
      if (column < right && leave - enter < right - left)
        share = (enter - left + (leave - enter) * share) / (right - left);
      // As a difference, so that lines that continue each other add up with no rounding.
      const Fixed area = to_fixed((lower - row) * share) - to_fixed((upper - row) * share);
      atomicAdd(&steps.at(row, column), line.goes_down() ? area - before : before - area);
      before = area;
      if (column >= right) break;
    }
    upper = lower, upper_x = lower_x;
  }
}

// Adds a line's area only as far as the window's right border.
__device__ inline void add_within(const Tile<Fixed>& steps, const Window& window, Point from, Point to) {
  add_line(steps, {from, to});
  add_line(steps, {{window.high.x, to.y}, {window.high.x, from.y}});
}

extern "C" __global__ void __launch_bounds__(WARP * MOST_WARPS, LEAST_BLOCKS)
forward(Outlines outlines, Canvas canvas, Real shift, u32* orders, Real* __restrict__ images) {
  __shared__ TracerMemory memory;
  const int index = shape_of_block(canvas), part = blockIdx.x - index * canvas.parts;
  const Shape shape(outlines, index, shift);
  u32* order = order_of(orders, outlines, shape, part);
  for (int number = part; number < canvas.tiles; number += canvas.parts) {
    const Tile<Fixed> tile(canvas, number);
    Tracer tracer = {shape, memory, dynamic_shared<Segment>(), canvas.shared_vertices, order, tile.corner};
    const Node& node = tracer.node;
    const bool good = tracer.start(tile.columns, tile.rows);
    if (!good || node.count == 0) {
      const Real value = good ? Real(node.corner_is_inside) : not_a_number<Real>();
      tile.for_each_pixel(canvas, index, [&](Fixed&, i64 place) { images[place] = value; });
      continue;
    }
    tile.for_each_pixel(canvas, index, [](Fixed& step, i64) { step = 0; });
    __syncthreads();
    tracer.for_each_window([&] {
      const Window& window = node.window;
      const auto piece = [&](Place from, Place to) { add_within(tile, window, from.point, to.point); };
      const auto left_border = [&](Real from, Real to) {
        add_within(tile, window, {window.low.x, from}, {window.low.x, to});
      };
      if (node.corner_is_inside && threadIdx.x == blockDim.x - 1) left_border(window.low.y, window.high.y);
      for_each_in_block(node.count, [&](int place) { tracer.trace(tracer.segment_at(place), piece, left_border); });
    });
    __syncthreads();
    for_each_in_block(tile.rows, [&](int row) {
      Fixed area = 0;
#pragma unroll 8
      for (int column = 0; column < tile.columns; column++) tile.at(row, column) = area += tile.at(row, column);
    });
    __syncthreads();
    tile.for_each_pixel(canvas, index, [&](Fixed area, i64 place) { images[place] = from_fixed(area); });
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

extern "C" __global__ void __launch_bounds__(WARP * MOST_WARPS, LEAST_BLOCKS)
backward(Outlines outlines, Canvas canvas, Real shift, u32* orders, const Real* __restrict__ image_gradients,
         Real* copies) {
  __shared__ TracerMemory memory;
  const int index = shape_of_block(canvas), part = blockIdx.x - index * canvas.parts;
  const Shape shape(outlines, index, shift);
  u32* order = order_of(orders, outlines, shape, part);
  Real* sums = gradient_of(copies, outlines, shape, part);
  fill_gradient(sums, outlines, shape, 0);
  for (int number = part; number < canvas.tiles; number += canvas.parts) {
    const Tile<Real> tile(canvas, number);
    Tracer tracer = {shape, memory, dynamic_shared<Segment>(), canvas.shared_vertices, order, tile.corner};
    const Node& node = tracer.node;
    if (!tracer.start(tile.columns, tile.rows)) return fill_gradient(sums, outlines, shape, not_a_number<Real>());
    if (node.count == 0) continue;
    tile.for_each_pixel(canvas, index, [&](Real& gradient, i64 place) { gradient = image_gradients[place]; });
    __syncthreads();
    tracer.for_each_window([&] {
      for (int first = 0; first < node.count; first += blockDim.x) {
        const Segment segment = tracer.segment_at(min(first + (int)threadIdx.x, node.count - 1));
        const Edge edge = tracer.edge(segment.edge);
        const Real dx = edge.to.x - edge.from.x, dy = edge.to.y - edge.from.y;
        Real whole = 0, towards_end = 0;
        const auto integrate = [&](Place from, Place to) {
          const Stretch piece = {min(from.t, to.t), max(from.t, to.t), Real(from.t < to.t ? -1 : 1)};
          piece.split(edge.from.y, dy, tile.rows, [&](int row, Stretch in_row) {
            in_row.split(edge.from.x, dx, tile.columns, [&](int column, Stretch in_pixel) {
              const Real integral = tile.at(row, column) * in_pixel.weight * (in_pixel.end - in_pixel.begin);
              whole += integral;
              towards_end += integral * (in_pixel.begin + in_pixel.end) / 2;
            });
          });
        };
        // A window's border does not move with the vertices.
        if (first + (int)threadIdx.x < node.count) tracer.trace(segment, integrate, [](Real, Real) {});
        // A vertex gets a share from two edges. The barrier fixes their order.
        const auto add = [&](int vertex, Real share) {
          if (share != 0) sums[2 * vertex] += share * dy, sums[2 * vertex + 1] -= share * dx;
          __syncthreads();
        };
        add(segment.edge, whole - towards_end);
        add(shape.after(segment.edge), towards_end);
      }
    });
  }
}
