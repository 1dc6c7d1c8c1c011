// What every search kernel shares: the order of candidates, a warp's list of the best ones, and the result's rows.
//
// Nearest-neighbour search orders candidates by (squared distance, index). With BALL they are ordered by index, and
// those outside the ball come last. Both orders are total, so the result does not depend on the order of the offers.
#pragma once
#include "clouds.cuh"

constexpr u32 NO_POINT = 0xffffffffu;
constexpr u32 CAPACITY = 32 * SLOTS;  // a larger k takes several passes, each beginning after the last one's worst
constexpr bool SEVERAL_PASSES = SLOTS == 4;
constexpr int NETWORK_UNROLL = SLOTS == 4 ? 1 : 5;  // unrolled for the longest list, it takes seconds to compile

// Mirrored in search.rs.
struct Search {
  const Real *points, *queries;
  i64* indices;
  Real* distances;  // null with BALL
  u32* counts;       // with COUNT, the only result
  const u32* starts;  // where each query's indices start, or null if each has k
  const u32* pending;  // if not null, the queries with a zero here have been answered
  Clouds point_clouds, query_clouds;
  ErrorSlot errors;  // with BALL, whose result has no place for a NaN
  double squared_radius;
  u32 dims, k;
  u32 squared;  // whether the sum over the axes is the distance, with no root
  int bad_index;  // the index that a bad item gets
};

// What one axis adds to a distance.
__device__ inline Real term(Real difference) {
#if MANHATTAN
  return fabs(difference);
#else
  return difference * difference;
#endif
}

#if BALL
struct Key {
  u32 index;

  __device__ static Key last() { return {NO_POINT}; }
  __device__ static Key of(const Search& search, Real distance, u32 index) {
    return {distance < Real(search.squared_radius) ? index : NO_POINT};
  }
  __device__ bool operator<(Key other) const { return index < other.index; }
  __device__ Key from_lane(u32 lane) const { return {__shfl_sync(ALL_LANES, index, lane)}; }
  __device__ Key lowest_in_warp() const { return {warp_min(index)}; }
  __device__ u32 coarse() const { return index; }
};
#else
struct Key {
  Real distance;
  u32 index;

  __device__ static Key last() { return {infinity<Real>(), NO_POINT}; }
  __device__ static Key of(const Search&, Real distance, u32 index) { return {distance, index}; }
  __device__ bool operator<(Key other) const {
    if constexpr (sizeof(Real) == 4) return (u64(coarse()) << 32 | index) < (u64(other.coarse()) << 32 | other.index);
    return distance < other.distance || (distance == other.distance && index < other.index);
  }
  __device__ Key from_lane(u32 lane) const {
    return {__shfl_sync(ALL_LANES, distance, lane), __shfl_sync(ALL_LANES, index, lane)};
  }
  __device__ Key lowest_in_warp() const {
    const Real lowest = from_bits(warp_min(to_bits(distance)));
    return {lowest, warp_min(distance == lowest ? index : NO_POINT)};
  }
  __device__ u32 coarse() const { return to_bits(distance) >> (8 * sizeof(Real) - 32); }
};
#endif

// Writes one entry of the result. `points` is the neighbour's cloud.
__device__ inline void store_key(const Search& search, u64 at, Key key, Rows points, bool valid) {
  const u32 base = search.point_clouds.packed ? points.start : 0;
  search.indices[at] = !valid ? search.bad_index : key.index != NO_POINT ? i64(base + key.index) : -1;
#if !BALL
  search.distances[at] = !valid ? not_a_number<Real>() : search.squared ? key.distance : sqrt(key.distance);
#endif
}

// Sorts each bitonic run of `width` lanes.
__device__ inline Key merge_runs(Key key, u32 width, bool rising) {
  const u32 lane = lane_index();
#pragma unroll NETWORK_UNROLL
  for (u32 step = width / 2; step > 0; step /= 2) {
    const Key other = key.from_lane(lane ^ step);
    if ((other < key) == (((lane & step) == 0) == rising)) key = other;
  }
  return key;
}

// The best candidates so far, in order: rank r is in slot r / 32 of lane r % 32.
struct TopK {
  Key slots[SLOTS];
  Key worst;  // the last one wanted, which a candidate has to beat
  Key after;
  u32 done, length;

  // Starts the pass that finds ranks `first` and up.
  __device__ void begin(u32 first, u32 k) {
    after = first ? worst : Key::last();
    worst = Key::last();
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) slots[slot] = worst;
    done = first;
    length = min(CAPACITY, k - first);
  }

  // Whether an earlier pass has run out of candidates.
  __device__ bool exhausted() const { return done > 0 && after.index == NO_POINT; }

  // Takes one candidate from each lane.
  __device__ void offer(Key key) {
    const bool better = key < worst && (!SEVERAL_PASSES || done == 0 || after < key);
    u32 lanes = __ballot_sync(ALL_LANES, better);
    if (!lanes) return;
    if (!better) key = Key::last();
    if (length == 1) {
      slots[0] = worst = key.lowest_in_warp();
      return;
    }
    if (__popc(lanes) > 8) {
      merge(key);
    } else {
      for (; lanes; lanes &= lanes - 1) insert(key.from_lane(__ffs(lanes) - 1));
    }
    worst = slots[0];
#pragma unroll
    for (u32 slot = 1; slot < SLOTS; ++slot) {
      if (length > 32 * slot) worst = slots[slot];
    }
    worst = worst.from_lane((length - 1) % 32);
  }

  __device__ void insert(Key key) {
    const u32 lane = lane_index();
    Key carried = key;
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
      const Key rotated = slots[slot].from_lane((lane + 31) % 32);
      const Key before = lane ? rotated : carried;
      if (key < slots[slot]) slots[slot] = key < before ? before : key;
      carried = rotated;
    }
  }

  __device__ void merge(Key key) {
#pragma unroll NETWORK_UNROLL
    for (u32 width = 2; width <= 32; width *= 2) key = merge_runs(key, width, width < 32 && (threadIdx.x & width));
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
      const Key held = slots[slot];
      const bool lower = key < held;
      slots[slot] = merge_runs(lower ? key : held, 32, true);
      if (slot + 1 < SLOTS) key = merge_runs(lower ? held : key, 32, false);
    }
  }

  // Writes this pass's part of a row of the result.
  __device__ void store(const Search& search, u32 row, Rows points, bool valid) const {
    if (BALL && !valid && lane_index() == 0) search.errors.report_item(search.query_clouds.cloud_of(row));
    const bool listed = BALL && search.starts;
    const u64 start = listed ? search.starts[row] : u64(row) * search.k;
    const u32 room = listed ? search.starts[row + 1] - u32(start) : NO_POINT;
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
      const u32 rank = 32 * slot + lane_index();
      if (rank >= length || done + rank >= room) continue;
      store_key(search, start + done + rank, slots[slot], points, valid);
    }
  }
};

#if COUNT
// Stands in for the list, and counts the points in a ball, up to k.
struct Collector {
  Key worst;
  u32 count, most;

  __device__ void begin(u32, u32 k) { worst = Key::last(), count = 0, most = k; }
  __device__ bool exhausted() const { return false; }

  __device__ void offer(Key key) {
    count += __popc(__ballot_sync(ALL_LANES, key < worst));
    if (count >= most) worst = Key{};
  }

  __device__ void store(const Search& search, u32 row, Rows, bool valid) const {
    if (lane_index() > 0) return;
    if (!valid) search.errors.report_item(search.query_clouds.cloud_of(row));
    search.counts[row] = valid ? min(count, most) : 0;
  }
};
#else
using Collector = TopK;
#endif

// What a row of the queries is to be compared with.
struct Task {
  u32 cloud;
  Rows points;  // none for a row of padding
  bool valid;   // false if the lengths or offsets are impossible

  __device__ static Task of(const Search& search, u32 cloud, u32 row) {
    const Rows queries = search.query_clouds.rows(cloud);
    const bool used = row - queries.start < queries.size;
    const bool valid = !search.point_clouds.span(cloud).bad && !search.query_clouds.span(cloud).bad &&
                           (used || !search.query_clouds.packed);
    return {cloud, used && valid ? search.point_clouds.rows(cloud) : Rows{0, 0}, valid};
  }
};

// Runs `find(task, query, best)` for each pass of the warp's query. It returns whether the cloud is finite.
template <class Find>
__device__ inline void answer_query(const Search& search, Find find, u32 row = thread_in_grid() / WARP) {
  if (row >= search.query_clouds.all_rows() || (search.pending && !search.pending[row])) return;
  const Task task = Task::of(search, search.query_clouds.cloud_of(row), row);
  const Real* query = search.queries + u64(row) * search.dims;
  bool valid = task.valid;
  Collector best;
  u32 done = 0;
  do {
    best.begin(done, search.k);
    if (valid && task.points.size > 0 && !best.exhausted()) valid = find(task, query, best);
    best.store(search, row, task.points, valid);
    done += CAPACITY;
  } while (SEVERAL_PASSES && done < search.k);
}
