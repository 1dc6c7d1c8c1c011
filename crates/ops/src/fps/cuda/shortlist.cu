// Up to 32 picks a round, in any dimension, with no spatial index.
//
// A team of blocks owns a cloud, and a thread owns a strided subset of its points. In a round the team finds a
// shortlist of the highest keys, and a bound that no other key exceeds. Each block then runs the textbook loop on the
// shortlist alone.
//
// This is exact. Keys only fall, so as long as the highest key on the shortlist is above the bound it is the highest of
// the cloud. That holds at least once a round, and a round has one barrier across the team.
#include "teams.cuh"

constexpr u32 LISTED = 32;
constexpr u32 PITCH = LISTED + 4;  // `TABLE_PITCH` in teams.rs
constexpr u32 TOGETHER = 8;        // picks whose distances a thread sums at once
constexpr u32 IN_FLIGHT = 128 / sizeof(Real);  // coordinates that it loads at once, as few warps cannot hide the wait
static_assert(2 * WARPS == LISTED, "each warp puts two keys on its block's list");

// The highest keys of a block, in order, and its bound.
struct Offer {
  Key keys[LISTED], bound;
};

// Mirrors `ShortlistWork` in teams.rs.
struct Work {
  Teams teams;
  Real* columns;  // each cloud, transposed
  Gap* gaps;      // for each row
  Offer* offers;  // three for each block: two that alternate within a team, and one for clouds that it samples alone
  Real* tables;   // for each block, unless a table fits in shared memory
};

struct alignas(16) Distances {
  Real to[TOGETHER];
};

struct SharedStorage {
  Key pool[THREADS], list[LISTED + 1], bounds[WARPS];
  Gap between[LISTED][LISTED];
  u32 picked_places[LISTED], picked_indices[LISTED];
  u32 pooled, picks;
};

struct TopTwo {
  Key first, second;
};

// A point's least squared distance to every `step`-th group of the picks, from group `group` on.
__device__ inline Gap nearest(const Task& task, const Real* columns, u32 dims, u32 index, const Real* table, u32 picks,
                              u32 group, u32 step) {
  Gap gap = BEYOND_INFINITY;
  for (u32 first = group * TOGETHER; first < picks; first += step * TOGETHER) {
    Distances sums = {};
    const auto add = [&](u32 axis, Real own) {
      const Distances others = *reinterpret_cast<const Distances*>(table + u64(axis) * PITCH + first);
#pragma unroll
      for (u32 pick = 0; pick < TOGETHER; ++pick) {
        const Real apart = own - others.to[pick];
        sums.to[pick] += apart * apart;
      }
    };
    u32 axis = 0;
    for (; axis + IN_FLIGHT <= dims; axis += IN_FLIGHT) {
      Real own[IN_FLIGHT];
#pragma unroll
      for (u32 at = 0; at < IN_FLIGHT; ++at) own[at] = columns[u64(axis + at) * task.size + index];
#pragma unroll
      for (u32 at = 0; at < IN_FLIGHT; ++at) add(axis + at, own[at]);
    }
#pragma unroll 8
    for (; axis < dims; ++axis) add(axis, columns[u64(axis) * task.size + index]);
#pragma unroll
    for (u32 pick = 0; pick < TOGETHER; ++pick) gap = min(gap, gap_of(sums.to[pick]));
  }
  return gap;
}

// Lowers this thread's gaps by the picks, whose coordinates are the first columns of the table. Where the points are
// fewer than the threads, two or four threads of a block share a point's picks.
__device__ inline TopTwo lower(const Team& team, const Task& task, const Work& work, u32 dims, const Real* table,
                               SharedStorage& shared) {
  const Real* columns = work.columns + u64(task.first) * dims;
  const u32 picks = shared.picks;
  const u32 shift = picks <= TOGETHER ? 0 : (task.size <= team.threads() / 2) + (task.size <= team.threads() / 4);
  const u32 owners = THREADS >> shift;
  if (shift > 0) {
    const u32 group = threadIdx.x / owners, index = team.thread() - group * (team.threads() >> shift);
    if (index < task.size) {
      shared.pool[threadIdx.x].gap = nearest(task, columns, dims, index, table, picks, group, 1 << shift);
    }
    __syncthreads();
  }
  TopTwo top = {Key::none(), Key::none()};
  for (u32 index = team.thread(); index < task.size; index += team.threads()) {
    Gap gap = work.gaps[task.first + index];
    if (shift == 0) gap = min(gap, nearest(task, columns, dims, index, table, picks, 0, 1));
    for (u32 sharer = threadIdx.x; shift > 0 && sharer < THREADS; sharer += owners) {
      gap = min(gap, shared.pool[sharer].gap);
    }
    for (u32 pick = 0; gap == 0 && pick < picks; ++pick) gap = shared.picked_indices[pick] == index ? NO_GAP : gap;
    work.gaps[task.first + index] = gap;
    const Key key = {gap, index};
    if (gap >= 0) top = key.above(top.first) ? TopTwo{key, top.first} : TopTwo{top.first, top.second.or_higher(key)};
  }
  return top;
}

// Publishes the block's `length` highest keys.
__device__ inline void make_offer(TopTwo top, u32 length, SharedStorage& shared, Offer& offer) {
  const u32 lane = lane_index(), warp = warp_index();
  for (u32 place = 0; place < 2; ++place) {
    const Key highest = top.first.over_warp();
    if (top.first.index == highest.index) top.first = Key::none();
    if (lane == 0) shared.list[2 * warp + place] = highest;
  }
  const Key of_warp = top.first.or_higher(top.second).over_warp();
  if (lane == 0) shared.bounds[warp] = of_warp;
  __syncthreads();
  if (warp > 0) return;
  const Key own = shared.list[lane];
  u32 place = 0;
#pragma unroll 8
  for (u32 other = 0; other < LISTED; ++other) {
    const Key key = shared.list[other];
    place += key.above(own) | ((key.index == own.index) & (other < lane));
  }
  store_whole(offer.keys + place, own);
  const Key bound = shared.bounds[lane % WARPS].or_higher(place < length ? Key::none() : own).over_warp();
  if (lane == 0) store_whole(&offer.bound, bound), shared.pooled = 0;
}

// Merges the team's offers into `shared.list`. Returns the list's length, and the bound on all other keys.
__device__ inline u32 merge_offers(const Team& team, const Offer* offers, u32 length, SharedStorage& shared,
                                   Key& bound) {
  const u32 member = threadIdx.x / length;
  const Key own = member < team.blocks ? offers[3 * member].keys[threadIdx.x % length] : Key::none();
  bound = Key::none();
  for (u32 other = lane_index(); other < team.blocks; other += 32) bound = bound.or_higher(offers[3 * other].bound);
  bound = bound.over_warp();
  if (own.above(bound)) shared.pool[atomicAdd(&shared.pooled, 1u)] = own;
  __syncthreads();
  const u32 pooled = shared.pooled;
  if (threadIdx.x < pooled) {
    const Key key = shared.pool[threadIdx.x];
    u32 place = 0;
#pragma unroll 8
    for (u32 other = 0; other < pooled; ++other) place += shared.pool[other].above(key);
    if (place <= LISTED) shared.list[place] = key;
  }
  __syncthreads();
  if (pooled > LISTED) bound = shared.list[LISTED];
  return min(pooled, LISTED);
}

// Fills the table with the coordinates of the rows `row_at(0)` to `row_at(count - 1)`, and copies of the last.
template <class RowAt>
__device__ inline void load_table(const Task& task, u32 dims, Real* table, u32 count, RowAt row_at) {
  for (u32 axis = lane_index(); axis < dims; axis += 32) {
#pragma unroll
    for (u32 place = warp_index(); place < LISTED; place += WARPS) {
      table[u64(axis) * PITCH + place] = task.points[u64(row_at(min(place, count - 1))) * dims + axis];
    }
  }
  __syncthreads();
}

// Runs the textbook loop on the list, and leaves the picks' coordinates in the table.
__device__ inline void choose(const Team& team, const Task& task, u32 dims, Real* table, SharedStorage& shared,
                              u32 listed, Key bound, u32 done) {
  const u32 lane = lane_index(), warp = warp_index();
  load_table(task, dims, table, listed, [&](u32 place) { return shared.list[place].index; });
  if (warp < listed) {
    Real sums[2] = {};
#pragma unroll 8
    for (u32 axis = 0; axis < dims; ++axis) {
      const Real* row = table + u64(axis) * PITCH;
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        const Real apart = row[lane] - row[warp + half * WARPS];
        sums[half] += apart * apart;
      }
    }
    for (u32 half = 0; half < 2; ++half) shared.between[warp + half * WARPS][lane] = gap_of(sums[half]);
  }
  __syncthreads();
  if (warp == 0) {
    Key key = lane < listed ? shared.list[lane] : Key::none(), pick;
    u32 picks = 0;
    for (; picks < task.count - done; ++picks) {
      const Key highest = key.over_warp();
      if (!highest.above(bound)) break;
      const u32 place = first_lane(__ballot_sync(ALL_LANES, key.index == highest.index));
      if (lane == picks) pick = highest, shared.picked_places[lane] = place;
      key = lane == place ? Key::none() : Key{min(key.gap, shared.between[place][lane]), key.index};
    }
    if (lane < picks) shared.picked_indices[lane] = pick.index;
    if (lane < picks && team.rank == 0) task.write(done + lane, pick);
    if (lane == 0) shared.picks = picks;
  }
  __syncthreads();
  const u32 source = shared.picked_places[min(lane, shared.picks - 1)];
  for (u32 axis = warp; axis < dims; axis += WARPS) {
    const Real coordinate = table[u64(axis) * PITCH + source];
    __syncwarp();
    table[u64(axis) * PITCH + lane] = coordinate;
  }
  __syncthreads();
}

// Once every gap is zero, the points that are left follow in the order of their indices. One warp writes them.
__device__ inline void write_unpicked(const Task& task, const Gap* gaps, u32 done) {
  for (u32 index = lane_index(); done < task.count; index += 32) {
    const bool left = index < task.size && gaps[index] == 0;
    const u32 lanes = __ballot_sync(ALL_LANES, left), rank = done + count_earlier(lanes);
    if (left && rank < task.count) task.write(rank, {0, index});
    done += __popc(lanes);
  }
}

// Fills this thread's part of the columns and gaps, and returns whether its points are finite.
__device__ inline bool load_columns(const Team& team, const Task& task, const Work& work, u32 dims) {
  Real* columns = work.columns + u64(task.first) * dims;
  bool finite = true;
  for (u32 index = team.thread(); index < task.size; index += team.threads()) {
    work.gaps[task.first + index] = BEYOND_INFINITY;
#pragma unroll 8
    for (u32 axis = 0; axis < dims; ++axis) {
      const Real coordinate = __ldg(task.points + u64(index) * dims + axis);
      finite &= isfinite(coordinate);
      columns[u64(axis) * task.size + index] = coordinate;
    }
  }
  return finite;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) fps_shortlist(Job job, Work work) {
  __shared__ SharedStorage shared;
  Real* table = work.tables ? work.tables + u64(blockIdx.x) * job.dims * PITCH : dynamic_shared<Real>();
  work.teams.for_each_task(job, [&](Team& team, const Task& task, u32) {
    const bool finite = load_columns(team, task, work, job.dims);
    for (u32 first = 0; first < task.earlier; first += LISTED) {
      const u32 count = min(LISTED, task.earlier - first);
      if (threadIdx.x < count) shared.picked_indices[threadIdx.x] = job.earlier_row(task, first + threadIdx.x);
      if (threadIdx.x == 0) shared.picks = count;
      load_table(task, job.dims, table, count, [&](u32 place) { return job.earlier_row(task, first + place); });
      lower(team, task, work, job.dims, table, shared);
      __syncthreads();
    }
    const u32 length = min(LISTED, THREADS / team.blocks);
    if (threadIdx.x == 0) shared.list[0] = {BEYOND_INFINITY, task.start};
    __syncthreads();
    Key bound = Key::none();
    for (u32 round = 0, done = 0, listed = 1;; ++round) {
      choose(team, task, job.dims, table, shared, listed, bound, done);
      done += shared.picks;
      if (round > 0 && done == task.count) return;

      TopTwo top = lower(team, task, work, job.dims, table, shared);
      // A coordinate that is not finite reaches the whole team as a bound that no key can exceed.
      if (!finite) top.second = {BEYOND_INFINITY, 0};
      Offer* offers = work.offers + 3 * (blockIdx.x - team.rank) + (team.blocks > 1 ? round % 2 : 2);
      make_offer(top, length, shared, offers[3 * team.rank]);
      team.sync();
      listed = merge_offers(team, offers, length, shared, bound);
      if (bound.gap == BEYOND_INFINITY) return job.reject(task, team.thread(), team.threads());
      if (done == task.count) return;
      if (shared.list[0].gap > 0) continue;
      if (team.thread() < 32) write_unpicked(task, work.gaps + task.first, done);
      return;
    }
  });
}
