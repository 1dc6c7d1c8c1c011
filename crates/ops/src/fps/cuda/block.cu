// Tens of picks a round, for small clouds of up to AXES axes.
//
// A block owns a cloud, and a thread keeps POINTS of its points in registers. In a round, the lowest of the warps' best
// keys is the threshold. Every point that reaches it is proposed, so every point that could veto a proposal is among
// them. Those that no other vetoes are picked; rounds.cu says why that is exact.
#include "merge.cuh"

constexpr u32 THREADS = 32 * WARPS;
constexpr u32 MAX_PROPOSALS = THREADS < 256 ? THREADS : 256;

struct SharedStorage {
  Point proposals[MAX_PROPOSALS], accepted[MAX_PROPOSALS];
  u32 indices[MAX_PROPOSALS];
  Key bests[WARPS];
  u32 proposed, picked;
};

struct ThreadPoints {
  Position positions[POINTS];
  Gap gaps[POINTS];
  u32 indices[POINTS];

  __device__ void lower(const Position& pick) {
#pragma unroll
    for (u32 slot = 0; slot < POINTS; ++slot) gaps[slot] = min(gaps[slot], gap_between(positions[slot], pick));
  }
};

// Each run of WARPS points is spread over the warps from a hashed start, so that every warp holds a similar sample of
// the cloud.
__device__ inline u32 index_of(u32 slot) {
  const u32 run = slot * 32 + lane_index();
  u32 mixed = run * 0x9e3779b9u;
  mixed = (mixed ^ mixed >> 15) * 0x85ebca6bu;
  return run * WARPS + (warp_index() + (mixed >> 24)) % WARPS;
}

// Lists the points that reach the threshold, and returns their number, which may exceed the list's capacity.
__device__ inline u32 propose(const ThreadPoints& own, const Key& threshold, SharedStorage& shared) {
  u32 slots = 0;
#pragma unroll
  for (u32 slot = 0; slot < POINTS; ++slot) slots |= u32(!threshold.above({own.gaps[slot], own.indices[slot]})) << slot;
  if (slots) {
    u32 at = atomicAdd(&shared.proposed, u32(__popc(slots)));
#pragma unroll
    for (u32 slot = 0; slot < POINTS; ++slot) {
      if (!(slots >> slot & 1) || at >= MAX_PROPOSALS) continue;
      shared.proposals[at] = {own.positions[slot], own.gaps[slot]};
      shared.indices[at++] = own.indices[slot];
    }
  }
  __syncthreads();
  return shared.proposed;
}

// Some neighbouring lanes share a proposal, and each tries a part of the others against it.
__device__ inline void accept(u32 count, u32 picked, SharedStorage& shared, Key* picks) {
  const u32 shift = min(5, __clz(count - 1) - __clz(THREADS - 1)), sharers = 1u << shift;
  const u32 own = threadIdx.x >> shift, part = threadIdx.x & (sharers - 1);
  if (warp_index() * 32 >> shift >= count) return;
  const Point proposal = shared.proposals[min(own, count - 1)];
  const Key key = {proposal.gap, shared.indices[min(own, count - 1)]};
  bool vetoed = own >= count;
#pragma unroll 4
  for (u32 other = part; other < count; other += sharers) {
    const Point rival = shared.proposals[other];
    vetoed |= (gap_between(rival.position, proposal.position) < rival.gap) &
              Key{rival.gap, shared.indices[other]}.above(key);
  }
  const u32 vetoes = __ballot_sync(ALL_LANES, vetoed) >> lane_index() << (32 - sharers);
  if (part == 0 && vetoes == 0) {
    const u32 at = atomicAdd(&shared.picked, 1u);
    shared.accepted[at - picked] = proposal;
    picks[at] = key;
  }
}

// Once every gap is zero, the points that are left follow in the order of their indices.
__device__ inline void write_unpicked(const Job& job, const Task& task, const Key* picks, u32 picked, u8* is_picked) {
  for (u32 index = threadIdx.x; index < THREADS * POINTS; index += THREADS) is_picked[index] = false;
  __syncthreads();
  for (u32 at = threadIdx.x; at < picked; at += THREADS) is_picked[picks[at].index] = true;
  for (u32 rank = threadIdx.x; rank < task.earlier; rank += THREADS) is_picked[job.earlier_row(task, rank)] = true;
  __syncthreads();
  for (u32 index = threadIdx.x; threadIdx.x < 32 && picked < task.count; index += 32) {
    const u32 lanes = __ballot_sync(ALL_LANES, !is_picked[index]), rank = picked + count_earlier(lanes);
    if (!is_picked[index] && rank < task.count) task.write(rank, {0, index});
    picked += __popc(lanes);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS) fps_solo(Job job) {
  __shared__ SharedStorage shared;
  Key* picks = dynamic_shared<Key>();
  Task task;
  if (!job.open(blockIdx.x, threadIdx.x, THREADS, task)) return;

  ThreadPoints own;
  bool finite = true;
  const Position start = position_of(task.points, job.dims, task.start);
#pragma unroll
  for (u32 slot = 0; slot < POINTS; ++slot) {
    const u32 index = own.indices[slot] = index_of(slot);
    const Position position = own.positions[slot] = position_of(task.points, job.dims, min(index, task.size - 1));
    finite &= is_finite(position);
    own.gaps[slot] = index < task.size ? gap_between(position, start) : 0;
  }
  if (threadIdx.x == 0) picks[0] = {BEYOND_INFINITY, task.start}, shared.picked = 1;
  if (__syncthreads_or(!finite)) return job.reject(task, threadIdx.x, THREADS);
#pragma unroll 2
  for (u32 rank = 0; rank < task.earlier; ++rank) {
    own.lower(position_of(task.points, job.dims, job.earlier_row(task, rank)));
  }

  u32 picked = 1;
  while (true) {
    Key best = {own.gaps[0], own.indices[0]};
#pragma unroll
    for (u32 slot = 1; slot < POINTS; ++slot) {
      best = own.gaps[slot] > best.gap ? Key{own.gaps[slot], own.indices[slot]} : best;
    }
    best = best.over_warp();
    if (lane_index() == 0) shared.bests[warp_index()] = best, shared.proposed = 0;
    __syncthreads();
    best = shared.bests[threadIdx.x % WARPS];
    const Gap widest = warp_max(best.gap), narrowest = warp_min(best.gap);
    if (widest == 0) break;
    if (picked >= task.count) {
      const Key top = best.over_warp();
      u32 settled = 0;
      for (u32 at = 0; at < picked; at += THREADS) {
        settled += __syncthreads_count(at + threadIdx.x < picked && picks[at + threadIdx.x].above(top));
      }
      if (settled >= task.count) break;
    }
    // A picked point has a gap of zero, and is never proposed again.
    const u32 last = warp_max(best.gap == narrowest ? best.index : 0);
    const Key threshold = narrowest > 0 ? Key{narrowest, last} : Key{1, ~0u};
    u32 count = propose(own, threshold, shared);
    if (count > MAX_PROPOSALS) {  // then only the highest point is proposed
      __syncthreads();
      if (threadIdx.x == 0) shared.proposed = 0;
      __syncthreads();
      count = propose(own, best.over_warp(), shared);
    }
    accept(count, picked, shared, picks);
    __syncthreads();
    const u32 accepted = shared.picked - picked;
    picked += accepted;
#pragma unroll 4
    for (u32 at = 0; at < accepted; ++at) {
      const Point pick = shared.accepted[at];
      own.lower(pick.position);
    }
  }
  Key* spare = picks + THREADS * POINTS;
  if (picked < task.count) write_unpicked(job, task, picks, picked, reinterpret_cast<u8*>(spare));
  write_in_order<4>(task, picks, spare, picked, threadIdx.x, THREADS, [] { __syncthreads(); });
}
