// Reductions of short runs of rows, with one pass over the indices where a sort takes three.
//
// `deal` orders each tile of indices by bucket. In `reduce_buckets` a block collects one bucket's indices from all tiles,
// sorts them by target and position in shared memory, and reduces each run as reduce.cu does. Integer atomics only hand
// out temporary places, so the bits are those of reduce.cu. A bucket that is too full, or that has a long run, is left to
// the sort, which otherwise ends at once.
#include "buckets.cuh"
#include "indices.cuh"
#include "reduce.cuh"
#include "team.cuh"

constexpr u32 TILE = 8 * TEAM_THREADS;
constexpr u32 THREADS = 512;
constexpr u32 CAPACITY = 12 * THREADS;  // a bucket's indices
constexpr u32 LOCALS = 4096;            // and its targets

// A block owns one tile. A record holds the target's number within its bucket, and the position within the tile.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1) deal(RowIndices indices, Buckets buckets) {
  constexpr u32 ITEMS = TILE / TEAM_THREADS;
  __shared__ u32 starts[TEAM_THREADS], records[TILE];
  const u32 first = blockIdx.x * TILE, count = 1 << buckets.bits;
  starts[threadIdx.x] = 0;
  if (first + threadIdx.x == 0) *buckets.left = 0;
  i64 targets[ITEMS];
  indices.read(first + threadIdx.x, TEAM_THREADS, targets);
  __syncthreads();
  u32 slots[ITEMS], total;
#pragma unroll
  for (u32 item = 0; item < ITEMS; ++item) {
    if (targets[item] >= 0) slots[item] = atomicAdd(&starts[buckets.bucket(targets[item])], 1);
  }
  __syncthreads();
  const u32 start = block_exclusive_sum(starts[threadIdx.x], total);
  starts[threadIdx.x] = start;
  u16* const own_starts = buckets.starts + blockIdx.x * (count + 1);
  if (threadIdx.x < count) own_starts[threadIdx.x] = start;
  if (threadIdx.x == 0) own_starts[count] = total;
  __syncthreads();
#pragma unroll
  for (u32 item = 0; item < ITEMS; ++item) {
    if (targets[item] < 0) continue;
    const u32 place = starts[buckets.bucket(targets[item])] + slots[item];
    records[place] = buckets.local(targets[item]) * TILE + item * TEAM_THREADS + threadIdx.x;
  }
  __syncthreads();
  for (u32 at = threadIdx.x; at < total; at += TEAM_THREADS) buckets.records[first + at] = records[at];
}

struct SortedBucket {
  u32 positions[CAPACITY];
  u32 starts[LOCALS + 1];

  // Returns whether the bucket fits and has only short runs. Its targets have numbers below `locals`.
  __device__ bool sort(Buckets buckets, u32 bucket, u32 locals) {
    constexpr u32 ITEMS = CAPACITY / THREADS;
    const u32 thread = threadIdx.x;
    for (u32 local = thread; local < locals; local += THREADS) starts[local] = 0;
    // A thread lists where one tile has the bucket's records.
    u32 begin = 0, end = 0, total;
    if (thread < buckets.tiles) {
      const u16* const bounds = buckets.starts + thread * ((1 << buckets.bits) + 1) + bucket;
      begin = bounds[0], end = bounds[1];
    }
    const u32 before = block_exclusive_sum<THREADS>(end - begin, total);
    if (total > CAPACITY) return false;
    for (u32 at = begin; at < end; ++at) positions[before + at - begin] = thread * TILE + at;
    __syncthreads();

    // A place is first a record. Then it is a target's number times CHUNK, plus a slot in that target's run.
    u32 own[ITEMS], places[ITEMS];
    const auto holds = [=](u32 item) { return item * THREADS + thread < total; };
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) own[item] = positions[item * THREADS + thread], places[item] = buckets.records[own[item]];
    }
    bool is_long = false;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (!holds(item)) continue;
      const u32 local = places[item] / TILE, slot = atomicAdd(&starts[local], 1);
      own[item] = own[item] / TILE * TILE + places[item] % TILE;
      places[item] = local * CHUNK + slot;
      is_long |= slot + 1 >= CHUNK;
    }
    if (__syncthreads_or(is_long)) return false;

    count_up(locals);
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) positions[starts[places[item] / CHUNK] + places[item] % CHUNK] = own[item];
    }
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) places[item] = place_in_run(places[item] / CHUNK, own[item]);
    }
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) positions[places[item]] = own[item];
    }
    __syncthreads();
    return true;
  }

  // Turns the runs' lengths into their starts.
  __device__ void count_up(u32 locals) {
    // An odd share keeps neighbouring threads in different banks.
    const u32 share = (locals + THREADS - 1) / THREADS | 1;
    const u32 first = min(threadIdx.x * share, locals), last = min(first + share, locals);
    u32 sum = 0, total;
    for (u32 local = first; local < last; ++local) sum += starts[local];
    sum = block_exclusive_sum<THREADS>(sum, total);
    for (u32 local = first; local < last; ++local) {
      const u32 length = starts[local];
      starts[local] = sum;
      sum += length;
    }
    if (threadIdx.x == 0) starts[locals] = total;
    __syncthreads();
  }

  __device__ u32 place_in_run(u32 local, u32 position) const {
    const u32 begin = starts[local], end = starts[local + 1];
    u32 place = begin;
#pragma unroll 2
    for (u32 at = begin; at < end; ++at) place += positions[at] < position;
    return place;
  }
};

struct SharedOrder {
  const u32* positions;

  __device__ u32 position(u32 at) const { return positions[at]; }
};

// A block owns one bucket, and a thread one pack of some of its targets. Only targets with rows are written.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    reduce_buckets(Rows rows, Buckets buckets, u32 locals, u32 packs, int accumulate, Values* out, int* trace) {
  __shared__ SortedBucket sorted;
  wait_for_previous_kernel();
  const bool is_sorted = sorted.sort(buckets, blockIdx.x, locals);
  if (threadIdx.x == 0) buckets.left[1 + blockIdx.x] = !is_sorted;
  if (!is_sorted) {
    if (threadIdx.x == 0) *buckets.left = 1;
    return;
  }
  for (u32 at = threadIdx.x; at < locals * packs; at += THREADS) {
    const u32 local = at / packs, begin = sorted.starts[local], end = sorted.starts[local + 1];
    if (begin == end) continue;
    const Job<SharedOrder> job{rows, {sorted.positions}, nullptr, nullptr, packs, at % packs};
    const u32 target = buckets.target(blockIdx.x, local);
    Total total;
    if (accumulate) total.values = widened(load(out + target * job.packs + job.column));
    if (is_plain(trace)) {
      job.take_rows<false>(total, begin, end);
    } else {
      job.take_rows<true>(total, begin, end);
    }
    job.finish(total, target, end - begin, out, trace);
  }
}
