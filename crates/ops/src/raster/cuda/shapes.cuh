// How a kernel finds a shape's vertices and rings, and which tiles of its image a block owns.
#pragma once
#include "batch.cuh"

constexpr int TILE = 64;
// Squared distances between such coordinates still fit a float.
constexpr float MAX_COORDINATE = 1e15f;

// A batch of rings, and a batch whose rows are those rings.
struct Outlines {
  const Real* vertices;
  Batch rings;
  Batch shapes;

  __device__ int padded_length() const { return rings.packed ? 0 : rings.max_rows; }
  __device__ i64 vertex_count() const { return rings.packed ? rings.max_rows : (i64)rings.items * rings.max_rows; }
};

// The images, and how many blocks share each of them.
struct Canvas {
  int height;
  int width;
  int tiles_across;
  int tiles;
  int parts;
  // The most vertices that fit in a block's shared memory.
  int shared_vertices;
};

struct Point {
  Real x, y;
};

// An edge's share of the gradient of its two vertices.
struct alignas(16) EdgeGradient {
  Point start, end;
};

// A run of a shape's vertices. `index` counts the rings of the whole batch.
struct Ring {
  int index, begin, end;

  __device__ int after(int vertex) const { return vertex + 1 < end ? vertex + 1 : begin; }
  __device__ int before(int vertex) const { return (vertex > begin ? vertex : end) - 1; }
};

template <typename T>
__device__ inline T clamp_to(T value, T low, T high) {
  return min(max(value, low), high);
}

// Calls visit(i) for each i below `count`, shared among the block. There is usually one round, so it is not unrolled.
template <typename Visit>
__device__ inline void for_each_in_block(int count, Visit visit) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += blockDim.x) visit(i);
}

struct Shape {
  const Real* vertices;
  Ints ring_offsets;
  Real shift;
  int first_vertex, size;
  int first_ring, rings;
  // False if its length or offsets are out of range. It then has no vertices.
  bool in_range;

  // `shift` is taken off every coordinate.
  __device__ Shape(const Outlines& outlines, int index, Real shift)
      : ring_offsets(outlines.rings.table), shift(shift) {
    // The usual shape is one ring. The general code would be a tenth of a small tile's instructions.
    if (!outlines.shapes.packed) {
      const Span ring = outlines.rings.span(index);
      in_range = !ring.bad, first_vertex = (int)ring.first, size = ring.count, first_ring = index, rings = in_range;
      vertices = outlines.vertices + 2 * ring.first;
      return;
    }
    const Span own = outlines.shapes.span(index);
    const Span first = own.count > 0 ? outlines.rings.span(own.first) : Span{0, 0, own.bad};
    const Span last = own.count > 1 ? outlines.rings.span(own.first + own.count - 1) : first;
    in_range = !first.bad && !last.bad && first.first <= last.first;
    first_vertex = (int)first.first;
    size = in_range ? (int)(last.first - first.first) + last.count : 0;
    first_ring = (int)own.first;
    rings = in_range ? own.count : 0;
    vertices = outlines.vertices + 2 * first.first;
  }

  __device__ Point vertex(int index) const { return {vertices[2 * index] - shift, vertices[2 * index + 1] - shift}; }

  // Stays inside the shape even if the offsets are not sorted.
  __device__ Ring ring(int index) const {
    if (rings == 1) return {index, 0, size};
    const i64 low = first_vertex, high = low + size;
    return {index, (int)(clamp_to(ring_offsets[index], low, high - 1) - low),
            (int)(clamp_to(ring_offsets[index + 1], low, high) - low)};
  }

  __device__ Ring ring_of(int vertex) const {
    int low = first_ring, high = first_ring + rings;
    while (high - low > 1) {
      const int middle = low + (high - low) / 2;
      if (ring_offsets[middle] <= first_vertex + vertex) low = middle;
      else high = middle;
    }
    return ring(low);
  }

  __device__ int after(int vertex) const { return (rings == 1 ? Ring{0, 0, size} : ring_of(vertex)).after(vertex); }

  // Whether thread `thread` of `threads` finds its share of the offsets in order.
  __device__ bool offsets_are_sorted(int thread, int threads) const {
    bool sorted = in_range;
    if (rings > 1)
#pragma unroll 1
      for (int ring = first_ring + thread; ring < first_ring + rings; ring += threads)
        sorted = sorted && ring_offsets[ring] <= ring_offsets[ring + 1];
    return sorted;
  }
};

__device__ inline bool is_usable(Point point) {
  return fabs(point.x) <= MAX_COORDINATE && fabs(point.y) <= MAX_COORDINATE;
}

// Whether a shape's offsets and coordinates are all good. The whole block calls it.
__device__ inline bool is_valid(const Shape& shape) {
  bool good = shape.offsets_are_sorted(threadIdx.x, blockDim.x);
#pragma unroll 4
  for (int i = threadIdx.x; i < shape.size; i += blockDim.x) good &= is_usable(shape.vertex(i));
  return __syncthreads_and(good);
}

// Small images skip the divisions here and in `Corner`, which would be a noticeable part of their work.
__device__ inline int shape_of_block(const Canvas& canvas) {
  return canvas.parts == 1 ? blockIdx.x : blockIdx.x / canvas.parts;
}

// The top left pixel of a tile.
struct Corner {
  int x, y;

  __device__ Corner(const Canvas& canvas, u32 tile) : x(0), y(0) {
    if (tile > 0) x = tile % canvas.tiles_across * TILE, y = tile / canvas.tiles_across * TILE;
  }
};
