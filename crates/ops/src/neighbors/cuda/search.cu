// Searches in which a warp owns one query, and its lanes look at 32 boxes or points at a time.
//
// `search_tree` goes down the tree, best box first, and skips a box whose key cannot beat the worst candidate. A box's
// key is its distance and its lowest index. That distance is rounded by the same steps as a point's, and rounding is
// monotonic, so no point in the box has a lower key and the search is exact. `search_direct` looks at every point.
#include "best.cuh"
#include "tree.cuh"

constexpr u32 THREADS = 128;

// Reads a record in 16-byte pieces, which the compiler does not do for one with padding.
template <class Record>
__device__ inline Record load_whole(const Record* record) {
  union {
    uint4 pieces[sizeof(Record) / 16];
    Record whole;
  } loaded;
#pragma unroll
  for (u32 piece = 0; piece < sizeof(Record) / 16; ++piece) {
    loaded.pieces[piece] = __ldg(reinterpret_cast<const uint4*>(record) + piece);
  }
  return loaded.whole;
}

struct Descent {
  const Search& search;
  const Tree& tree;
  const Task& task;
  Position query;
  Best& best;

  __device__ Key key_of(const Entry& entry) const {
    const Real x = entry.position.axis[0] - query.axis[0];
    const Real y = entry.position.axis[1] - query.axis[1];
    const Real z = entry.position.axis[2] - query.axis[2];
    return Key::of(search, x * x + y * y + z * z, entry.index);
  }

  __device__ Key key_of(const Node& node) const {
    Entry closest;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
      closest.position.axis[axis] = fmin(fmax(query.axis[axis], node.bounds.low[axis]), node.bounds.high[axis]);
    }
    closest.index = node.lowest_index;
    return key_of(closest);
  }

  __device__ void visit_points(u32 group) {
    const u32 at = 32 * group + lane_index();
    Key key = Key::last();
    if (at < task.points.size) key = key_of(load_whole(tree.entries + task.points.start + at));
    best.offer(key);
  }

  // Visits nodes 32 * group and up of a level.
  template <u32 LEVEL>
  __device__ void visit(u32 group) {
    const u32 lane = lane_index(), nodes = nodes_in_level(task.points.size, LEVEL);
    Key key = Key::last();
    if (32 * group + lane < nodes) {
      key = nodes == 1 ? Key{} : key_of(load_whole(tree.nodes(LEVEL, task.cloud, task.points) + 32 * group + lane));
    }
    u32 turn = (key.coarse() & ~31u) | lane;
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

// Runs `find(task, query, best)` for each pass of the warp's query. It returns whether the cloud is finite.
template <class Find>
__device__ inline void answer_query(const Search& search, Find find) {
  const u32 row = blockIdx.x * (THREADS / 32) + warp_index();
  if (row >= search.query_clouds.all_rows()) return;
  const Task task = Task::of(search, search.query_clouds.cloud_of(row), row);
  const Real* query = search.queries + u64(row) * search.dims;
  bool sound = task.sound;
  Best best;
  u32 done = 0;
  do {
    best.begin(done, search.k);
    if (sound && task.points.size > 0 && !best.exhausted()) sound = find(task, query, best);
    best.store(search, row, task.points, sound);
    done += CAPACITY;
  } while (SEVERAL_PASSES && done < search.k);
}

extern "C" __global__ void __launch_bounds__(THREADS) search_tree(Search search, Tree tree) {
  answer_query(search, [&](const Task& task, const Real* query, Best& best) {
    Descent descent{search, tree, task, position_of(query, search.dims, 0), best};
    if (!tree.finite[task.cloud] || !Bounds::of(descent.query).is_finite()) return false;
    for (u32 group = 0; group < nodes_in_level(task.points.size, LEVELS); ++group) descent.visit<LEVELS - 1>(group);
    return true;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) search_direct(Search search) {
  answer_query(search, [&](const Task& task, const Real* query, Best& best) {
    const u32 dims = search.dims, size = task.points.size;
    const Position lead = position_of(query, dims, 0);
    bool finite = true;
    for (u32 first = 0; first < size; first += 32) {
      const u32 index = first + lane_index();
      const Real* point = search.points + u64(task.points.start + min(index, size - 1)) * dims;
      const Position position = position_of(point, dims, 0);
      Real sum = 0;
#pragma unroll
      for (u32 axis = 0; axis < 3; ++axis) sum += square(position.axis[axis] - lead.axis[axis]);
      for (u32 axis = 3; axis < dims; ++axis) sum += square(point[axis] - query[axis]);
      // Finite coordinates can overflow too, so look before blaming them.
      if (!isfinite(sum)) finite &= is_finite_row(point, dims) && is_finite_row(query, dims);
      best.offer(index < size ? Key::of(search, sum, index) : Key::last());
    }
    return bool(__all_sync(ALL_LANES, finite));
  });
}
