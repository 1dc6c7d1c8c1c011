// The nearest neighbours of many queries. The queries have a tree too, and a warp owns one of its leaves: a packet of
// 32 nearby queries, which walk the points' tree together. A lane owns a query, and keeps its LIST best in registers.
//
// The lanes test 32 boxes at a time against the packet's box, and then each box that passes against their own queries.
// In a leaf a lane holds a point, and the warp marks the points within reach of each query that wants the leaf. So the
// work follows what the queries need, even if they lie far apart. Each lane then queues its marked points, and all
// lanes merge their queues into their lists at once, by a sorting network.
//
// Queries that lie far apart among dense points meet their neighbours late, and queue many points before them. Such a
// packet gives up, and leaves its queries to `search_leftovers` in search.cu.
#include "distances.cuh"

constexpr u32 THREADS = 128;
// A lane can do with about this many registers.
constexpr u32 REGISTERS = 25 + LIST + (LIST + 5 * AXES) * sizeof(Real) / 4;
constexpr u32 RESIDENT_BLOCKS = REGISTERS < 64 ? 8 : 512 / REGISTERS;
constexpr u32 QUEUE = LIST < 8 ? LIST : 8;
// After a leaf, this many queued points in the warp are worth a merge, for the shorter reach that it brings.
constexpr u32 WORTH_MERGING = 8 * QUEUE;
// A packet starts with some credit, and gives up when that is spent. A round of queueing costs this much, and each
// query that wants a leaf earns one, as a warp of its own would have had to visit that leaf too.
constexpr int ROUND_COST = 4, FIRST_CREDIT = ROUND_COST * (112 + 8 * LIST + 64 * (AXES - 3));

struct alignas(16) Probe {
  Position query;
  Real reach;
};

// A warp's shared memory.
struct Desk {
  Probe probes[WARP];
  Entry leaf[WARP];
  Real distances[QUEUE][WARP];
  u32 indices[QUEUE][WARP];
};

__device__ inline void order_pair(Key& lower, Key& upper) {
  const Key a = lower, b = upper;
  const bool swap = b < a;
  lower = swap ? b : a;
  upper = swap ? a : b;
}

// Compares the keys that are `STEP` apart, and goes on with half the step. This sorts each bitonic run of 2 * STEP
// keys.
template <u32 STEP, u32 KEYS>
__device__ inline void sort_bitonic(Key (&keys)[KEYS]) {
  if constexpr (STEP > 0) {
#pragma unroll
    for (u32 at = 0; at < KEYS; ++at) {
      if (!(at & STEP)) order_pair(keys[at], keys[at | STEP]);
    }
    sort_bitonic<STEP / 2>(keys);
  }
}

// Sorts each run of SIZE keys.
template <u32 SIZE, u32 KEYS>
__device__ inline void sort_runs(Key (&keys)[KEYS]) {
  if constexpr (SIZE > 1) {
    sort_runs<SIZE / 2>(keys);
#pragma unroll
    for (u32 at = 0; at < KEYS; ++at) {
      if (!(at & SIZE / 2)) order_pair(keys[at], keys[at ^ (SIZE - 1)]);
    }
    sort_bitonic<SIZE / 4>(keys);
  }
}

struct Packet {
  const Search& search;
  const Tree& tree;
  Desk& desk;
  Position query;
  // In order. The list ends with the k-th best, as keys of zero fill the places before the first.
  Key list[LIST];
  u32 queued;
  // The rest is the same in all lanes.
  u32 cloud;
  Rows points;
  u32 home;  // the packet's own leaf if the queries are the points, or else NO_POINT
  Bounds bounds;
  u32 reach;  // the longest, as a coarse distance
  int credit;

  __device__ Key worst() const { return list[LIST - 1]; }

  __device__ bool has_given_up() const { return credit < 0; }

  __device__ void publish_reach() {
    desk.probes[lane_index()].reach = worst().distance;
    reach = warp_max(worst().coarse());
  }

  __device__ void merge_queue() {
    Key batch[QUEUE];
    const u32 lane = lane_index();
#pragma unroll
    for (u32 at = 0; at < QUEUE; ++at) {
      batch[at] = Key::last();
      if (at < queued) batch[at] = Key{desk.distances[at][lane], desk.indices[at][lane]};
    }
    queued = 0;
    sort_runs<QUEUE>(batch);
#pragma unroll
    for (u32 at = 0; at < QUEUE; ++at) {
      if (batch[at] < list[LIST - 1 - at]) list[LIST - 1 - at] = batch[at];
    }
    sort_bitonic<LIST / 2>(list);
    publish_reach();
  }

  // The lanes whose point is within reach of one lane's query.
  __device__ u32 within_reach(const Entry& entry, u32 lane) const {
    const Probe probe = desk.probes[lane];
    return __ballot_sync(ALL_LANES, sum_of_terms(entry.position, probe.query) <= probe.reach);
  }

  __device__ void visit_leaf(u32 leaf, u32 wanting) {
    const u32 lane = lane_index(), count = min(32u, points.size - 32 * leaf);
    const Entry entry = load_whole(tree.entries + points.start + 32 * leaf + min(lane, count - 1));
    __syncwarp();
    desk.leaf[lane] = entry;
    u32 marked = 0;
    credit += __popc(wanting);
    // Two queries at a time, so that their waits overlap.
    while (wanting) {
      const u32 last = 31 - __clz(wanting), first = __ffs(wanting) - 1;
      wanting &= (wanting - 1) & ~(1u << last);
      const u32 of_first = within_reach(entry, first), of_last = within_reach(entry, last);
      marked = lane == first ? of_first : lane == last ? of_last : marked;
    }
    marked &= ALL_LANES >> (32 - count);
    __syncwarp();
    for (bool more = __any_sync(ALL_LANES, marked); more; credit -= ROUND_COST) {
      if (marked) {
        const Key key = key_of(search, desk.leaf[__ffs(marked) - 1], query);
        marked &= marked - 1;
        if (key < worst()) {
          if constexpr (LIST == 1) {
            list[0] = key;
          } else {
            desk.distances[queued][lane] = key.distance;
            desk.indices[queued++][lane] = key.index;
          }
        }
      }
      more = __any_sync(ALL_LANES, marked);
      if constexpr (LIST == 1) {
        if (!more) publish_reach();
      } else if (__any_sync(ALL_LANES, queued == QUEUE) || (!more && warp_sum(queued) >= WORTH_MERGING)) {
        merge_queue();
      }
    }
  }

  // Visits nodes 32 * group and up of a level, nearest first.
  template <u32 LEVEL>
  __device__ void visit(u32 group) {
    const u32 lane = lane_index(), nodes = nodes_in_level(points.size, LEVEL);
    const Node* children = tree.nodes(LEVEL, cloud, points) + 32 * group;
    u32 gap = 0, turn = 32 * group + lane < nodes ? lane : NO_POINT;
    if (nodes > 1 && turn != NO_POINT) {
      const Bounds box = load_whole(children + lane).bounds;
      Real apart = 0, off_centre = 0;
#pragma unroll
      for (u32 axis = 0; axis < AXES; ++axis) {
        const Real above = box.low[axis] - bounds.high[axis], below = bounds.low[axis] - box.high[axis];
        apart += term(fmax(fmax(above, below), Real(0)));
        off_centre += term(above - below);
      }
      gap = Key{apart}.coarse();
      // Of the boxes that touch the packet, those whose middles are nearest have the best neighbours.
      const Key priority{fmin(fma(off_centre, Real(LEVEL == 0 ? 1.0 / 16 : 1.0 / 16384), apart), infinity<Real>())};
      if (32 * group + lane != home >> 5 * LEVEL) turn |= (priority.coarse() & ~31u) + 32;
    }
    while (true) {
      const u32 next = warp_min(gap <= reach ? turn : NO_POINT);
      if (next == NO_POINT || has_given_up()) return;
      if (next == turn) turn = NO_POINT;
      const Key key = nodes > 1 ? key_of(search, load_whole(children + next % 32), query) : Key{};
      const u32 wanting = __ballot_sync(ALL_LANES, key < worst());
      if (!wanting) continue;
      if constexpr (LEVEL == 0) {
        visit_leaf(32 * group + next % 32, wanting);
      } else {
        visit<LEVEL - 1>(32 * group + next % 32);
      }
    }
  }

  // A lane that does not search keeps a list of zeros, which no key can enter.
  __device__ void find(bool searches) {
#pragma unroll
    for (u32 at = 0; at < LIST; ++at) list[at] = searches && at + search.k >= LIST ? Key::last() : Key{};
    queued = 0;
    credit = FIRST_CREDIT;
    if (!__any_sync(ALL_LANES, searches)) return;
    bounds = (searches ? Bounds::of(query) : Bounds::empty()).over_warp();
    desk.probes[lane_index()].query = query;
    publish_reach();
    for (u32 group = 0; group < nodes_in_level(points.size, LEVELS); ++group) visit<LEVELS - 1>(group);
    if (LIST > 1 && __any_sync(ALL_LANES, queued)) merge_queue();
  }

  // Writes each lane's row, unless that is NO_POINT. The lists pass through the queue, so that neighbouring lanes write
  // neighbouring entries.
  __device__ void store(u32 row, bool searches, bool valid) {
    constexpr u32 ROWS_AT_ONCE = WARP / QUEUE;
    const u32 lane = lane_index(), place = lane % QUEUE, valid_lanes = __ballot_sync(ALL_LANES, valid);
#pragma unroll
    for (u32 first = 0; first < LIST; first += QUEUE) {
      if (first + QUEUE + search.k <= LIST) continue;
      __syncwarp();
#pragma unroll
      for (u32 at = 0; at < QUEUE; ++at) {
        const Key key = searches ? list[first + at] : Key::last();
        const u32 column = (lane + at * ROWS_AT_ONCE) % WARP;
        desk.distances[at][column] = key.distance;
        desk.indices[at][column] = key.index;
      }
      __syncwarp();
      const u32 rank = first + place + search.k - LIST;
#pragma unroll 1
      for (u32 owner = lane / QUEUE; owner < WARP; owner += ROWS_AT_ONCE) {
        const u32 its_row = __shfl_sync(ALL_LANES, row, owner), column = (owner + place * ROWS_AT_ONCE) % WARP;
        if (its_row == NO_POINT || rank >= search.k) continue;
        const Key key{desk.distances[place][column], desk.indices[place][column]};
        store_key(search, u64(its_row) * search.k + rank, key, points, valid_lanes >> owner & 1);
      }
    }
  }
};

// A cloud's first leaf among all leaves, as `Tree::nodes` numbers them.
__device__ inline u32 first_leaf(const Clouds& clouds, u32 cloud) { return clouds.start(cloud) / 32 + cloud; }

__device__ inline void answer_packet(const Search& search, const Tree& of_points, const Tree& of_queries) {
  __shared__ Desk desks[THREADS / WARP];
  const Clouds& clouds = search.query_clouds;
  const u32 warp = thread_in_grid() / WARP;
  Packet packet{search, of_points, desks[warp_index()]};
  // With impossible offsets there are no leaves, and the warps only mark every row.
  u32 row = thread_in_grid() < clouds.all_rows() ? thread_in_grid() : NO_POINT;
  bool valid = false, searches = false;
  if (of_queries.finite[clouds.items]) {
    u32 cloud = 0;
    for (u32 past = clouds.items; past - cloud > 1;) {
      const u32 middle = (cloud + past) / 2;
      if (first_leaf(clouds, middle) <= warp) {
        cloud = middle;
      } else {
        past = middle;
      }
    }
    const u32 leaf = warp - first_leaf(clouds, cloud), start = clouds.start(cloud);
    const u32 with_padding = clouds.start(cloud + 1) - start, at = 32 * leaf + lane_index();
    if (leaf >= (with_padding + 31) / 32) return;
    const Task task = Task::of(search, cloud, start);
    packet.cloud = cloud;
    packet.points = task.points;
    packet.home = of_points.entries == of_queries.entries ? leaf : NO_POINT;
    row = at < with_padding ? start + at : NO_POINT;
    valid = task.valid;
    if (at < clouds.rows(cloud).size) {
      const Entry entry = load_whole(of_queries.entries + start + at);
      row = start + entry.index;
      packet.query = entry.position;
      if (task.points.size > 0) searches = valid = of_points.finite[cloud] && Bounds::of(entry.position).is_finite();
    }
  }
  packet.find(searches);
  if (packet.has_given_up()) {
    const u32 lanes = __ballot_sync(ALL_LANES, searches);
    u32 first = 0;
    if (lane_index() == 0) first = atomicAdd(of_queries.leftover_count, __popc(lanes));
    first = __shfl_sync(ALL_LANES, first, 0);
    if (searches) of_queries.leftovers[first + __popc(lanes & lanes_below())] = row, row = NO_POINT;
  }
  packet.store(row, searches, valid);
}

// The grid's second axis picks the search. The second one goes from the first tree's points to the other's.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
  search_packets(const __grid_constant__ Search first, const __grid_constant__ Search second,
                 const __grid_constant__ Tree of_points, const __grid_constant__ Tree of_queries) {
  const bool back = blockIdx.y;
  answer_packet(back ? second : first, back ? of_queries : of_points, back ? of_points : of_queries);
}
