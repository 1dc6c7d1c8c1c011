// Finds each pixel's side of the outline, and its nearest edge.
//
// A block owns a 64 x 64 tile and reads the shape's edges once. Each edge flips the pixels to the left of where it
// crosses a row, and records which of the tile's 32 cells its chunk of 32 edges may matter to. Then a warp owns a
// 16 x 8 cell, and a lane four pixels of a row. The lanes test an edge each, and all measure the edges that pass.
//
// An edge is dropped only if it is beyond the distance at which the value saturates, or (with WIDE) if the edge
// nearest to the centre of the tile or cell is at least as near to each of its pixels. So nothing is approximated.
//
// With SOLO, a block is one warp and its shape is one chunk. That suits many small shapes, for which further warps
// would mostly wait for the scan. The scan then gives each lane a cell, against which it tests every edge.
#pragma once
#include "shapes.cuh"

constexpr int CELL_WIDTH = 16, CELL_HEIGHT = 8, CELLS_ACROSS = TILE / CELL_WIDTH;
constexpr int RUN = 4;
constexpr int MAX_WARPS = 16;
// In a longer outline several chunks share a slot. That is still correct, but a cell then looks at more chunks.
constexpr int CHUNK_SLOTS = SOLO ? 1 : 512;

// How a mask or a boundary falls off with distance. A hard mask has a reach of zero. SIGNED selects signed distances.
struct Falloff {
  Real shift;      // makes pixel centres whole numbers
  Real sharpness;  // 1 / inv_smoothness
  Real reach;      // the distance at which the value saturates
  Real cutoff;     // its square
  bool boundary;
};

__device__ inline float clamp_unit(float value) { return __saturatef(value); }
__device__ inline double clamp_unit(double value) { return fmin(fmax(value, 0.0), 1.0); }

// From the nearest point of an edge, which is at `t` along it, to a pixel.
struct Offset {
  Real x, y, t;

  __device__ Real squared() const { return fma(x, x, y * y); }
};

struct alignas(16) Edge {
  Real x, y, dx, dy;
  // The step over its squared length, or zero for an edge that is a point.
  Real along_x, along_y;
  int end;

  __device__ static Edge between(Point from, Point to, int end) {
    const Real dx = to.x - from.x, dy = to.y - from.y, squared_length = fma(dx, dx, dy * dy);
    const Real inverse = squared_length > Real(1e-30) ? 1 / squared_length : 0;
    return {from.x, from.y, dx, dy, dx * inverse, dy * inverse, end};
  }

  __device__ static Edge of(const Shape& shape, int start) {
    const int end = shape.after(start);
    return between(shape.vertex(start), shape.vertex(end), end);
  }

  __device__ Offset offset_to(Real pixel_x, Real pixel_y) const {
    const Real px = pixel_x - x, py = pixel_y - y, t = clamp_unit(fma(px, along_x, py * along_y));
    return {fma(-t, dx, px), fma(-t, dy, py), t};
  }
};

// Where the line from `top` to `bottom` meets row y. Both shapes on a shared edge get the same bits.
__device__ inline Real crossing(Point top, Point bottom, Real y) {
  return (bottom.x - top.x) * (y - top.y) / (bottom.y - top.y) + top.x;
}

// The pixel centres of a tile or a cell.
template <int WIDTH, int HEIGHT>
struct Region {
  static constexpr Real HALF_WIDTH = Real(WIDTH - 1) / 2, HALF_HEIGHT = Real(HEIGHT - 1) / 2;
  Real x, y;
  // The shortest offset from the outline to the centre.
  Offset closest = {MAX_COORDINATE * 4, 0, 0};

  __device__ Region(int left, int top) : x(left + HALF_WIDTH), y(top + HALF_HEIGHT) {}

  __device__ void consider(Offset offset) {
    if (offset.squared() < closest.squared()) closest = offset;
  }

  __device__ void reduce_in_warp() {
    const Real squared = closest.squared();
    const int lane = __ffs(__ballot_sync(ALL_LANES, squared == warp_min(squared))) - 1;
    closest = {__shfl_sync(ALL_LANES, closest.x, lane), __shfl_sync(ALL_LANES, closest.y, lane), 0};
  }

  __device__ bool needs(const Edge& edge, Real reach) const {
    if (!SIGNED) {
      const Real across = HALF_WIDTH + reach, down = HALF_HEIGHT + reach;
      const Real px = x - edge.x, py = y - edge.y;
      const bool apart = (fabs(fma(edge.dx, Real(-0.5), px)) > fma(fabs(edge.dx), Real(0.5), across)) |
                         (fabs(fma(edge.dy, Real(-0.5), py)) > fma(fabs(edge.dy), Real(0.5), down)) |
                         (fabs(fma(px, edge.dy, -py * edge.dx)) > fma(fabs(edge.dx), down, fabs(edge.dy) * across));
      if (apart) return false;
    }
    if (!WIDE) return true;
    // Distance to an edge is convex, so it stays above its tangent plane at the centre. Distance to the closest
    // point stays within r² / 2d of its own.
    const Offset offset = edge.offset_to(x, y);
    const Real own = sqrt(offset.squared()) + Real(1e-6), best = sqrt(closest.squared()) + Real(1e-6);
    const Real inverse_own = 1 / own, inverse_best = 1 / best;
    const Real squared_radius = HALF_WIDTH * HALF_WIDTH + HALF_HEIGHT * HALF_HEIGHT;
    const Real tilt = fabs(offset.x * inverse_own - closest.x * inverse_best) * HALF_WIDTH +
                      fabs(offset.y * inverse_own - closest.y * inverse_best) * HALF_HEIGHT;
    const Real gain = min(2 * sqrt(squared_radius), tilt + squared_radius / 2 * inverse_best);
    return own <= best * Real(1.000001) + gain + Real(1e-3);
  }
};

struct TileSummary {
  u32 inside[TILE][2];
  u32 cells;
  u32 cells_of_chunk[CHUNK_SLOTS];
  Offset closest[MAX_WARPS];
};

// Of the rows that an edge crosses, takes every `sharers`-th from the `turn`-th on.
__device__ inline void flip_rows(TileSummary& summary, Corner corner, Point from, Point to, int turn, int sharers) {
  const Point top = from.y < to.y ? from : to, bottom = from.y < to.y ? to : from;
  const int first = (int)ceil(clamp_to<Real>(top.y, corner.y, corner.y + TILE));
  const int end = (int)ceil(clamp_to<Real>(bottom.y, corner.y, corner.y + TILE));
#pragma unroll 1
  for (int row = first + turn; row < end; row += sharers) {
    const int left = (int)ceil(clamp_to<Real>(crossing(top, bottom, row), corner.x, corner.x + TILE)) - corner.x;
    if (left > 0) atomicXor(&summary.inside[row - corner.y][0], ~0u >> max(32 - left, 0));
    if (left > 32) atomicXor(&summary.inside[row - corner.y][1], ~0u >> (64 - left));
  }
}

// The cells that the edge's bounding box reaches, a bit each.
__device__ inline u32 cells_near(Corner corner, Point from, Point to, Real reach) {
  const auto pixel = [](Real position) { return (int)clamp_to<Real>(position, 0, TILE - 1); };
  const int left = pixel(ceil(min(from.x, to.x) - reach) - corner.x) / CELL_WIDTH;
  const int right = pixel(max(from.x, to.x) + reach - corner.x) / CELL_WIDTH;
  const int top = pixel(ceil(min(from.y, to.y) - reach) - corner.y) / CELL_HEIGHT;
  const int bottom = pixel(max(from.y, to.y) + reach - corner.y) / CELL_HEIGHT;
  const u32 columns = (2u << right) - (1u << left);
  return columns * 0x11111111u & (16u << CELLS_ACROSS * bottom) - (1u << CELLS_ACROSS * top);
}

// A warp's cell, and this lane's run of pixels in it.
struct Cell {
  int index, left, top, x, y;

  __device__ Cell(Corner corner, u32 index)
      : index(index), left(corner.x + index % CELLS_ACROSS * CELL_WIDTH),
        top(corner.y + index / CELLS_ACROSS * CELL_HEIGHT), x(left + threadIdx.x % 4 * RUN),
        y(top + threadIdx.x % 32 / 4) {}
};

// A bit for each of a tile's cells that is in the image.
__device__ inline u32 cells_in_image(const Canvas& canvas, Corner corner) {
  const Cell cell(corner, lane_index());
  return __ballot_sync(ALL_LANES, cell.left < canvas.width && cell.top < canvas.height);
}

// This warp's cells, when the block's warps take them in turn.
__device__ inline u32 cells_of_warp(u32 cells) {
  if (SOLO) return cells;
  const bool is_own = (__popc(cells & lanes_below()) & (blockDim.x / 32 - 1)) == warp_index();
  return cells & __ballot_sync(ALL_LANES, is_own);
}

// Clears the highest bit and returns its index. Finding the lowest takes an instruction more.
__device__ inline int take_highest(u32& bits) {
  const int place = 31 - __clz(bits);
  bits ^= 1u << place;
  return place;
}

// A block's search in one shape. Dynamic shared memory holds all its edges if they fit, and otherwise each
// warp's current chunk.
struct Search {
  TileSummary& summary;
  const Shape shape;
  const Falloff& falloff;
  const bool is_in_shared;
  Edge* const edges = dynamic_shared<Edge>();
  // With SOLO, a bit for each edge that may be nearest in the cell with this lane's index.
  u32 edges_of_cell;

  __device__ Search(TileSummary& summary, const Outlines& outlines, const Canvas& canvas, const Falloff& falloff,
                    int index)
      : summary(summary), shape(outlines, index, falloff.shift), falloff(falloff),
        is_in_shared(SOLO || shape.size <= canvas.shared_vertices) {}

  __device__ Edge edge(int start) const { return is_in_shared ? edges[start] : Edge::of(shape, start); }

  // Fills in the summary, with the whole block. Returns false if the shape is bad.
  __device__ bool scan_edges(Corner corner) {
    Region<TILE, TILE> tile(corner.x, corner.y);
    if (SOLO) {
      for (int row = 0; row < TILE; row += 32)
        summary.inside[row + threadIdx.x][0] = summary.inside[row + threadIdx.x][1] = 0;
    } else {
      for_each_in_block(TILE, [&](int row) { summary.inside[row][0] = summary.inside[row][1] = 0; });
      if (threadIdx.x == 0) summary.cells = 0;
      for_each_in_block(min((shape.size + 31) / 32, CHUNK_SLOTS), [&](int slot) { summary.cells_of_chunk[slot] = 0; });
    }
    if (WIDE && !SOLO) {
      for_each_in_block(shape.size, [&](int i) { tile.consider(Edge::of(shape, i).offset_to(tile.x, tile.y)); });
      tile.reduce_in_warp();
      if (lane_index() == 0) summary.closest[warp_index()] = tile.closest;
    }
    __syncthreads();
    if (WIDE && !SOLO)
      for (int warp = 0; warp < blockDim.x / 32; warp++) tile.consider(summary.closest[warp]);

    bool good = shape.offsets_are_sorted(threadIdx.x, blockDim.x);
    const Real top = corner.y - falloff.reach, bottom = corner.y + TILE + falloff.reach;
    // With SOLO, the lanes that have no edge of their own help with the others' rows.
    const int sharer_bits = SOLO ? __clz(max(shape.size, 1) - 1) - 27 : 0, sharers = 1 << sharer_bits;
    for_each_in_block(shape.size << sharer_bits, [&](int thread) {
      const int i = thread >> sharer_bits, turn = thread & (sharers - 1), end = shape.after(i);
      const Point from = shape.vertex(i), to = shape.vertex(end);
      good &= is_usable(from);
      if (is_in_shared && turn == 0) edges[i] = Edge::between(from, to, end);
      if (max(from.y, to.y) < top || min(from.y, to.y) > bottom) return;
      if (!SOLO && falloff.reach > 0 && tile.needs(Edge::between(from, to, end), falloff.reach)) {
        const u32 cells = cells_near(corner, from, to, falloff.reach);
        atomicOr(&summary.cells_of_chunk[(u32)i / 32 % CHUNK_SLOTS], cells);
        atomicOr(&summary.cells, cells);
      }
      if (!falloff.boundary) flip_rows(summary, corner, from, to, turn, sharers);
    });
    good = __syncthreads_and(good);
    if (SOLO) edges_of_cell = falloff.reach > 0 ? edges_for(Cell(corner, lane_index())) : 0;
    return good;
  }

  __device__ u32 edges_for(const Cell& cell) const {
    Region<CELL_WIDTH, CELL_HEIGHT> region(cell.left, cell.top);
    if (WIDE)
      for (int i = 0; i < shape.size; i++) region.consider(edges[i].offset_to(region.x, region.y));
    u32 needed = 0;
#pragma unroll 2
    for (int i = shape.size - 1; i >= 0; i--) needed = 2 * needed + region.needs(Edge(edges[i]), falloff.reach);
    return needed;
  }

  // A bit for each of the tile's cells that an edge may reach. The whole warp calls it.
  __device__ u32 near_cells() const { return SOLO ? __ballot_sync(ALL_LANES, edges_of_cell != 0) : summary.cells; }

  // A bit for each of the lane's pixels.
  __device__ u32 inside(const Cell& cell) const {
    return summary.inside[cell.y & (TILE - 1)][cell.x >> 5 & 1] >> (cell.x & 31);
  }

  // Calls visit(first edge) in descending order, for each chunk that the scan marked for the cell.
  template <typename Visit>
  __device__ void for_each_chunk(const Cell& cell, Visit visit) const {
    for (int base = (shape.size - 1) / 1024 * 32; base >= 0; base -= 32) {
      const u32 chunk = base + lane_index();
      const bool marked = chunk * 32 < shape.size && summary.cells_of_chunk[chunk % CHUNK_SLOTS] >> cell.index & 1;
      for (u32 chunks = __ballot_sync(ALL_LANES, marked); chunks;) visit((base + take_highest(chunks)) * 32);
    }
  }

  // Calls visit(start, edge) in descending order, with the whole warp, for each edge that may be nearest in the cell.
  template <typename Visit>
  __device__ void for_each_candidate(const Cell& cell, Visit visit) const {
    const auto visit_each = [&](u32 bits, int first, const Edge* chunk) {
#pragma unroll 1
      while (bits) {
        const int place = take_highest(bits);
        visit(first + place, chunk[place]);
      }
    };
    if (SOLO) return visit_each(__shfl_sync(ALL_LANES, edges_of_cell, cell.index), 0, edges);
    const int lane = lane_index();
    Region<CELL_WIDTH, CELL_HEIGHT> region(cell.left, cell.top);
    if (WIDE) {
      for_each_chunk(cell, [&](int first) {
        region.consider(edge(min(first + lane, shape.size - 1)).offset_to(region.x, region.y));
      });
      region.reduce_in_warp();
    }
    for_each_chunk(cell, [&](int first) {
      Edge* const chunk = edges + (is_in_shared ? first : 32 * warp_index());
      const Edge own = edge(min(first + lane, shape.size - 1));
      if (!is_in_shared) {
        __syncwarp();
        chunk[lane] = own;
        __syncwarp();
      }
      const bool needed = region.needs(own, falloff.reach) & (first + lane < shape.size);
      visit_each(__ballot_sync(ALL_LANES, needed), first, chunk);
    });
  }
};
