// Finds the boundary of the inside of a shape, for one tile, with a whole block.
//
// The tile is halved into windows whose segments fit in shared memory. All that a window needs to know of the rest of
// the shape is whether its top left corner is inside. In a window, a thread owns a segment, and meets it with the
// others.
#pragma once
#include "window.cuh"

constexpr int MOST_WARPS = 8;
constexpr int MOST_HALVINGS = 32;
// Halving may raise the number of pairs of segments by this factor, since the next halving often more than pays it
// back.
constexpr float MOST_GROWTH = 1.2f;

// A window with the number of edges in it.
struct Node {
  Window window;
  int count;
  bool corner_is_inside;
  // How it is halved, if it is.
  bool halves_x;
  u8 depth;
};

struct TracerMemory {
  // The windows whose second half is still to come.
  Node waiting[MOST_HALVINGS];
  int warp_counts[MOST_WARPS];
};

struct Tracer {
  const Shape& shape;
  TracerMemory& memory;
  // The current window's first `capacity` segments. The others are clipped again whenever they are needed.
  Segment* segments;
  int capacity;
  // The tile's edges, with those in the current window first. It is null if no shape has more than `capacity`.
  u32* order;
  Corner corner;
  Node node;

  __device__ Edge edge(int start) const {
    const Point from = shape.vertex(start), to = shape.vertex(shape.after(start));
    return {{from.x - corner.x, from.y - corner.y}, {to.x - corner.x, to.y - corner.y}};
  }

  // With bad offsets, another shape may write to the same part of the order.
  __device__ int edge_at(int place) const { return (int)min(order[place], (u32)shape.size - 1); }

  __device__ Segment segment_at(int place) const {
    if (place < capacity) return segments[place];
    Segment segment = {};
    segment.edge = edge_at(place);
    node.window.clip(edge(segment.edge), segment);
    return segment;
  }

  // Starts on a tile of this size. Returns false if the shape is bad.
  __device__ bool start(int columns, int rows) {
    bool good = shape.offsets_are_sorted(threadIdx.x, blockDim.x);
    node = {Window::around(columns, rows), shape.size, false, false, 0};
    keep_edges_in_window(true, [&](int start, const Edge& edge) {
      good &= is_usable(shape.vertex(start));
      return node.window.passes_left_of_corner(edge);
    });
    return __syncthreads_and(good);
  }

  // Calls visit() with the whole block, once for each of the windows that make up the tile.
  template <typename Visit>
  __device__ void for_each_window(Visit visit) {
    for (int waiting = 0;;) {
      const bool descends = node.count > capacity && node.depth < MOST_HALVINGS && choose_halves();
      if (descends) {
        if (threadIdx.x == 0) memory.waiting[waiting] = node;
        waiting++;
      } else {
        visit();
        if (waiting == 0) return;
        node = memory.waiting[--waiting];
      }
      const Window whole = node.window;
      node.window = whole.half(node.halves_x, !descends), node.depth++;
      keep_edges_in_window(false,
                           [&](int, const Edge& edge) { return !descends && whole.changes_corner(node.window, edge); });
    }
  }

  // Calls piece(from, to) for each part of a segment that nothing crosses. The two are places on its edge, in the order
  // in which the inside is to the right of a piece that goes down. Calls left_border(from, to) with the heights of a
  // stretch of the window's left border that continues such a piece.
  template <typename Piece, typename Border>
  __device__ void trace(const Segment& own, Piece piece, Border left_border) const {
    if (own.is_point()) return;
    const Window& window = node.window;
    Cut cut = {-1, own.top};
    Place from = {own.top, own.top_on_edge};
    bool is_inside = false;
    // A thread has no room for a list of cuts, so it searches again for each. Equal cuts are taken together.
    for (bool is_first = true, are_more = true;; is_first = false) {
      Cut next = {2, own.bottom};
      int later_cuts = 0, copies = 0;
      // The way from the corner to the probe goes down the left border and then right, past the segment itself.
      bool starts_inside = node.corner_is_inside;
      if (are_more) {
        for_each_neighbor(own, [&](const Segment& other) {
          const Point leftmost = other.top.x == window.low.x ? other.top : other.bottom;
          starts_inside ^= leftmost.x == window.low.x && leftmost.y <= own.top.y;
          starts_inside ^= own.meet(other, [&](const Cut& found) {
            if (!cut.is_before(found)) return;
            later_cuts++;
            if (found.is_before(next)) next = found, copies = 0;
            copies += !next.is_before(found);
          });
        });
      }
      if (is_first) is_inside = starts_inside;
      const Real on_edge = own.top_on_edge + next.along * (own.bottom_on_edge - own.top_on_edge);
      const Place to = {next.point, later_cuts > 0 ? on_edge : own.bottom_on_edge};
      piece(is_inside ? from : to, is_inside ? to : from);
      const bool enters = is_first && own.top.x == window.low.x;
      if (enters || (later_cuts == 0 && own.bottom.x == window.low.x)) {
        const Real y = enters ? own.top.y : own.bottom.y;
        const bool goes_down = enters != is_inside;
        left_border(goes_down ? y : window.high.y, goes_down ? window.high.y : y);
      }
      if (later_cuts == 0) return;
      from = to, cut = next, are_more = later_cuts > copies;
      is_inside ^= copies % 2 == 1;
    }
  }

  // Calls visit(segment) for at least those that meet this one, pass to its left or end on the border above it.
  template <typename Visit>
  __device__ void for_each_neighbor(const Segment& own, Visit visit) const {
    const u32 limits = node.window.coarse_limits(own);
    for (int first = 0; first < node.count; first += 32) {
      // A cheap pass first, so that the lanes then work on their few neighbours at the same time.
      const int count = min(32, node.count - first), stored = clamp_to(capacity - first, 0, count);
      u32 near = ALL_LANES >> (32 - count);
#pragma unroll 4
      for (int i = 0; i < stored; i++) near ^= u32(!Window::may_matter(segments[first + i].bounds, limits)) << i;
      for (; near != 0; near &= near - 1) visit(segment_at(first + __ffs(near) - 1));
    }
  }

  // Chooses the halves that hold the fewest pairs of segments. Returns false if halving does not pay.
  __device__ bool choose_halves() {
    const Window& window = node.window;
    const Point middle = window.middle();
    float left = 0, right = 0, upper = 0, lower = 0, crossed = 0;
    for (int first = 0; first < node.count; first += blockDim.x) {
      const int place = min(first + (int)threadIdx.x, node.count - 1);
      const Segment segment = segment_at(place);
      const bool counts = first + (int)threadIdx.x < node.count && !segment.is_point();
      bool is_crossed = false;
      if (counts) segment.meet(segment_at(place / 2), [&](const Cut&) { is_crossed = true; });
      left += __syncthreads_count(counts && segment.left() < middle.x);
      right += __syncthreads_count(counts && segment.right() >= middle.x);
      upper += __syncthreads_count(counts && segment.top.y < middle.y);
      lower += __syncthreads_count(counts && segment.bottom.y >= middle.y);
      crossed += __syncthreads_count(is_crossed);
    }
    const Real width = window.high.x - window.low.x, height = window.high.y - window.low.y;
    const float pairs_x = width < SHORTEST_SIDE ? infinity<float>() : left * left + right * right;
    const float pairs_y = height < SHORTEST_SIDE ? infinity<float>() : upper * upper + lower * lower;
    node.halves_x = pairs_x <= pairs_y;
    if (min(pairs_x, pairs_y) < MOST_GROWTH * node.count * node.count) return left + right > 0;
    // Each cut costs a search of the window, so one in which many of the sampled pairs cross is halved anyway.
    node.halves_x = width >= height;
    return 16 * crossed > node.count && max(width, height) >= SHORTEST_SIDE;
  }

  // Of the first `node.count` edges of the order, or of the shape, moves those in the window to the front and stores
  // their segments. The corner changes sides for each edge of which flips_corner(start, edge) holds.
  template <typename Flips>
  __device__ void keep_edges_in_window(bool from_shape, Flips flips_corner) {
    const int thread = threadIdx.x, candidates = node.count;
    int kept = 0;
    bool flips = false;
    for (int first = 0; first < candidates; first += blockDim.x) {
      const int size = min((int)blockDim.x, candidates - first);
      Segment segment = {};
      bool keeps = false;
      if (thread < size) {
        segment.edge = from_shape ? first + thread : edge_at(first + thread);
        const Edge own = edge(segment.edge);
        flips ^= flips_corner(segment.edge, own);
        keeps = node.window.clip(own, segment);
      }
      const int more = __syncthreads_count(keeps);
      if (more == 0) continue;
      // The edges that are left out stay in the order, for the other half.
      const bool displaces = !from_shape && thread < min(more, first - kept);
      const u32 displaced = displaces ? order[kept + thread] : 0;
      const int rank = rank_in_block(keeps);
      if (displaces) order[first + more - 1 - thread] = displaced;
      if (keeps) {
        segment.bounds = node.window.coarse_bounds(segment);
        if (kept + rank < capacity) segments[kept + rank] = segment;
        if (order) order[kept + rank] = segment.edge;
      } else if (!from_shape && thread < size) {
        order[first + more + thread - rank] = segment.edge;
      }
      kept += more;
    }
    node.count = kept;
    node.corner_is_inside ^= __syncthreads_count(flips) % 2 == 1;
  }

  // The number of lower threads for which `holds` is true. There must be a barrier between two calls.
  __device__ int rank_in_block(bool holds) const {
    const u32 lanes = __ballot_sync(ALL_LANES, holds);
    if (lane_index() == 0) memory.warp_counts[warp_index()] = __popc(lanes);
    __syncthreads();
    int rank = __popc(lanes & lanes_below());
#pragma unroll 1
    for (int warp = 0; warp < warp_index(); warp++) rank += memory.warp_counts[warp];
    return rank;
  }
};
