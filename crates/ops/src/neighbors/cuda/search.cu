// Searches in up to eight dimensions, in which a warp owns one query and its lanes look at 32 boxes or points at a
// time.
//
// `search_tree` goes down the tree, best box first, and skips a box whose key cannot beat the worst candidate.
// `search_direct` looks at every point.
#include "distances.cuh"

constexpr u32 THREADS = 128;
// The usual `search_tree` would take a few registers too many for a ninth block. Zero leaves the choice to ptxas.
constexpr u32 RESIDENT_BLOCKS = __CUDA_ARCH__ >= 800 && sizeof(Position) == 12 && SLOTS == 1 && !BALL ? 9 : 0;

struct Traversal {
  const Search& search;
  const Tree& tree;
  const Task& task;
  Position query;
  Collector& best;

  __device__ void visit_points(u32 group) {
    const u32 at = 32 * group + lane_index();
    Key key = Key::last();
    if (at < task.points.size) key = key_of(search, load_whole(tree.entries + task.points.start + at), query);
    best.offer(key);
  }

  // Orders the visits. Among boxes that hold the query, the one whose middle is nearest has the best neighbours.
  __device__ u32 priority(const Node& node, Key key) const {
#if !BALL
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) {
      const Real offset = (node.bounds.low[axis] - query.axis[axis]) + (node.bounds.high[axis] - query.axis[axis]);
      key.distance = fma(offset * Real(1.0 / 16384), offset, key.distance);
    }
#endif
    return key.coarse();
  }

  // Visits nodes 32 * group and up of a level.
  template <u32 LEVEL>
  __device__ void visit(u32 group) {
    const u32 lane = lane_index(), nodes = nodes_in_level(task.points.size, LEVEL);
    Key key = lane == 0 ? Key{} : Key::last();
    u32 turn = lane;
    if (nodes > 1 && 32 * group + lane < nodes) {
      const Node node = load_whole(tree.nodes(LEVEL, task.cloud, task.points) + 32 * group + lane);
      key = key_of(search, node, query);
      turn |= priority(node, key) & ~31u;
    }
    while (true) {
      const u32 next = warp_min(key < best.worst ? turn : NO_POINT);
      if (next == NO_POINT) return;
      if (next == turn) turn = NO_POINT;
      if constexpr (LEVEL == 0) {
        visit_points(32 * group + next % 32);
      } else {
        visit<LEVEL - 1>(32 * group + next % 32);
      }
    }
  }
};

__device__ inline void answer_from_tree(const Search& search, const Tree& tree, u32 row) {
  const auto find = [&](const Task& task, const Real* query, Collector& best) {
    Traversal traversal{search, tree, task, row_of(query, search.dims, 0), best};
    if (!tree.finite[task.cloud] || !Bounds::of(traversal.query).is_finite()) return false;
    for (u32 group = 0; group < nodes_in_level(task.points.size, LEVELS); ++group) traversal.visit<LEVELS - 1>(group);
    return true;
  };
  answer_query(search, find, row);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) search_tree(Search search, Tree tree) {
  wait_for_previous_kernel();
  answer_from_tree(search, tree, thread_in_grid() / WARP);
}

#if SLOTS == 1 && !BALL
// Follows `search_packets`, with the same arguments. The warps take turns at the queries that it has left.
extern "C" __global__ void __launch_bounds__(THREADS)
  search_leftovers(const __grid_constant__ Search first, const __grid_constant__ Search second,
                   const __grid_constant__ Tree of_points, const __grid_constant__ Tree of_queries) {
  const bool back = blockIdx.y;
  const Tree& queries = back ? of_points : of_queries;
  for (u32 at = thread_in_grid() / WARP; at < *queries.leftover_count; at += gridDim.x * (THREADS / WARP)) {
    answer_from_tree(back ? second : first, back ? of_queries : of_points, queries.leftovers[at]);
  }
}
#endif

__device__ inline void answer_directly(const Search& search) {
  answer_query(search, [&](const Task& task, const Real* query, Collector& best) {
    const Position centre = row_of(query, search.dims, 0);
    const u32 size = task.points.size;
    bool finite = true;
    for (u32 index = lane_index(); index < size + lane_index(); index += 32) {
      const Position point = row_of(search.points, search.dims, task.points.start + min(index, size - 1));
      const Real distance = sum_of_terms(point, centre);
      // Finite coordinates can overflow too, so check the coordinates themselves.
      if (!isfinite(distance)) finite &= Bounds::of(point).is_finite() && Bounds::of(centre).is_finite();
      best.offer(index < size ? Key::of(search, distance, index) : Key::last());
    }
    return bool(__all_sync(ALL_LANES, finite));
  });
}

// The grid's second axis picks the search, since two small ones take less time than a second launch.
extern "C" __global__ void __launch_bounds__(THREADS)
  search_direct(const __grid_constant__ Search first, const __grid_constant__ Search second) {
  answer_directly(blockIdx.y ? second : first);
}
