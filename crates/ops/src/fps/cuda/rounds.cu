// Hundreds of picks a round, for large clouds of up to AXES axes.
//
// A team of blocks owns a cloud, and a thread owns cells of it (cell.cuh). In a round, cells with a wide gap propose
// their best point. A point q vetoes a proposal p if q has the higher key and p lies within q's gap. The proposals that
// are left are picked, and lower the gaps around them.
//
// This is exact. Keys only fall, so only points with a higher key can come before p in the textbook order. None of them
// has p within its gap, which is no narrower than p's: they do not lower p's key, nor p theirs. So p is picked with the
// key that it has now, and the textbook order is the order of falling keys. The highest point is never vetoed.
#include "earlier.cuh"
#include "merge.cuh"

// A proposal's gap falls short of the last round's widest by at most a share, the slack. More slack gives fewer rounds,
// but more vetoes. The more directions a cloud extends in, the more alike its gaps are, and the less its boxes rule
// out. So above three axes the slack shrinks while many proposals are vetoed and that keeps some warp busy.
constexpr bool ADAPTS = AXES > 3;
constexpr float MOST_SLACK = AXES == 3 ? 0.4f : AXES == 4 ? 0.3f : 0.25f;
constexpr float FIRST_SLACK = ADAPTS ? 0.15f : MOST_SLACK;
constexpr float PROPOSALS_PER_PICK = 1.5f;
constexpr u32 BUSY = 100;  // pairs of a point and a proposal that a lane tries in one round's vetoes

__device__ inline float next_slack(float slack, u32 busiest, u32 proposed, u32 picked) {
  const float excess = fmin(busiest * (1.0f / BUSY), __fdividef(proposed, PROPOSALS_PER_PICK * picked));
  const float change = fmin(fmax(rsqrtf(excess), 0.3f), 1.3f);
  return fmin(fmax(slack * change, 0.002f), MOST_SLACK);
}

// What a team counts in one round.
struct Counters {
  u64 counts;   // the proposals in the high word, and the last round's picks in the low one
  u32 settled;  // picks whose gap is wider than any that is left
  u32 busiest;  // the most pairs of a point and a proposal that a lane tried, if those are many
  u64 widest;   // one more than the widest gap that is left
};

// Three sets of counters are used in rotation, so that one can be cleared while the others are in use.
struct alignas(128) CounterRing {
  Counters of_round[3];
};

// Mirrors `RoundsWork` in teams.rs.
struct Work {
  Teams teams;
  CellStorage storage;
  EarlierRows earlier;
  const Real* boxes;       // six numbers for each item, which are NaN if it is not finite
  Key *keys, *spare_keys;  // for each row
  CounterRing* rings;      // two for each block, zero at the launch
  Point* proposed_points;  // two for each turn of each thread
  u32* proposed_indices;
};

struct Round {
  Counters* counters;
  Proposals proposals;
  Gap threshold;

  __device__ Round(const Work& work, const Patches& patches, CounterRing& ring, u32 number, Gap threshold)
    : counters(ring.of_round + number % 3), threshold(threshold) {
    const u32 lists = 2 * patches.origin * THREADS + number % 2 * 32 * patches.count();
    proposals = {work.proposed_points + lists, work.proposed_indices + lists, patches.regions(),
                 patches.region_count,         32 * patches.region_size,      number % 3};
  }
};

// Lowers a patch's gaps by the last round's picks, lists its own from `picks` on, and lets its cells propose anew.
// Returns how many do.
__device__ inline u32 advance(const Task& task, Patch& patch, ProposalQueue& queue, u32 region, const Proposals& last,
                              const Round& round, Key* picks) {
  // After a round without proposals, every patch reports its widest gap.
  const bool first_in_warp = lane_index() == 0, survey = last.count == 0;
  const Best offered = patch.cell_best;
  const u32 verdict = patch.proposal != NOWHERE ? last.indices[patch.proposal] : VETOED;
  if (!survey && patch.best.gap > 0) patch.sweep<false>(queue, last);
  const u32 picked = __ballot_sync(ALL_LANES, verdict != VETOED);
  Key& key = patch.cell_best.key;
  if (verdict != VETOED) {
    patch.own(offered.slot).gap = PICKED;
    if (key.index == offered.key.index) patch.rescan_cell();
  }

  // Points that coincide with a pick are taken in the order of their indices, so those with a high index are never
  // needed.
  if (key.gap < 0 || (key.gap == 0 && key.index >= task.count + (CONTINUES ? task.earlier : 0))) key = Key::none();
  const Point point = patch.find_leader();
  const bool dominated = key.index != patch.best.index && gap_between(patch.leader, point.position) < patch.best.gap;
  const bool proposes = key.gap >= round.threshold && !dominated;
  const u32 lanes = __ballot_sync(ALL_LANES, proposes);
  const Proposals& proposals = round.proposals;
  const u64 counts = u64(__popc(lanes)) << 32 | __popc(picked);
  const u64 before = first_in_warp && counts ? atomicAdd(&round.counters->counts, counts) : 0;
  if (first_in_warp && (lanes || survey)) atomicMax(&round.counters->widest, u64(i64(patch.best.gap) + 1));
  u32 first = before >> 32;
  if (proposals.region_count > 1 && first_in_warp && lanes) {
    first = atomicAdd(proposals.regions[region].proposals + proposals.counter, u32(__popc(lanes)));
  }

  const u32 rank = __shfl_sync(ALL_LANES, u32(before), 0) + count_earlier(picked);
  if (verdict != VETOED) store_whole(picks + rank, offered.key);
  const u32 place = region * proposals.span + __shfl_sync(ALL_LANES, first, 0) + count_earlier(lanes);
  patch.proposal = proposes ? place : NOWHERE;
  if (proposes) store_whole(proposals.points + place, point), proposals.indices[place] = key.index;
  return __popc(lanes);
}

// Runs rounds until the cloud's samples are all among the `picks`, and returns the number of those.
__device__ inline u32 pick(const Job& job, const Work& work, Team& team, const Task& task, CounterRing& ring,
                           Key* picks) {
  ProposalQueue& queue = dynamic_shared<ProposalQueue>()[warp_index()];
  const Patches patches(work.storage, team, task);
  Patch patch;
  patches.for_own([&](u32 number) { patches.build(number, job, patch, queue); });
  if (CONTINUES) work.earlier.lower(job, team, task, patches, patch, queue);
  patches.build_regions(team);
  if (team.thread() == 0) store_whole(picks, Key{BEYOND_INFINITY, task.start});

  Gap threshold = BEYOND_INFINITY;
  float slack = FIRST_SLACK;
  u32 pace = 1;  // the picks of the latest round that had any
  for (u32 count = 0, picked = 1, proposed = 0;; ++count) {
    // The rounds' arrays rotate with periods of two and three. Adding five therefore gives the previous round's, with
    // no negative number.
    Round last(work, patches, ring, count + 5, threshold), round(work, patches, ring, count, threshold);
    last.proposals.count = proposed;
    u32 own_proposals = 0;
    patches.for_own([&](u32 number) {
      patches.fetch(number, patch, queue);
      const u32 region = LARGE ? number / patches.region_size : 0;
      own_proposals += advance(task, patch, queue, region, last.proposals, round, picks + picked);
      patches.save(number, patch);
    });
    team.sync();

    Counters& counters = *round.counters;
    picked += u32(counters.counts);
    proposed = round.proposals.count = counters.counts >> 32;
    if (u32(counters.counts) > 0) pace = counters.counts;
    const Gap widest = Gap(counters.widest - 1);
    if (last.proposals.count == 0 && widest == NO_GAP) return picked;
    if (team.thread() == 0) *last.counters = {};
    for (u32 region = team.thread(); LARGE && region < patches.region_count; region += team.threads()) {
      patches.regions()[region].proposals[last.proposals.counter] = 0;
    }

    u32 tried = 0;
    patches.for_own([&](u32 number) {
      if (proposed == 1 || own_proposals == 0) return;
      patches.fetch(number, patch, queue);
      if (!__any_sync(ALL_LANES, patch.proposal != NOWHERE)) return;
      tried += patches.capacity * patch.sweep<true>(queue, round.proposals);
    });
    if (ADAPTS && lane_index() == 0 && 2 * tried > BUSY) atomicMax(&counters.busiest, tried);
    const bool may_end = proposed > 0 && picked >= task.count;
    if (may_end) {
      u32 settled = 0;
#pragma unroll 4
      for (u32 at = team.thread(); at < picked; at += team.threads()) settled += picks[at].gap > widest;
      settled = warp_sum(settled);
      if (lane_index() == 0 && settled) atomicAdd(&counters.settled, settled);
    }
    if (proposed > 1 || may_end) team.sync();
    if (may_end && counters.settled >= task.count) return picked;
    if (ADAPTS) slack = next_slack(slack, proposed > 1 ? counters.busiest : 0, proposed, pace);
    threshold = gap_of(squared_of(widest == NO_GAP ? threshold : widest) * Real(1 - slack));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) fps_rounds(Job job, Work work) {
  work.teams.for_each_task(job, [&](Team& team, const Task& task, u32 item) {
    if (!isfinite(work.boxes[6 * u64(item)])) return job.reject(task, team.thread(), team.threads());
    CounterRing& ring = work.rings[2 * (blockIdx.x - team.rank) + (team.blocks == 1)];
    if (team.blocks == 1 && threadIdx.x == 0) ring = {};
    __syncthreads();
    Key *picks = work.keys + task.first, *spare = work.spare_keys + task.first;
    const u32 picked = pick(job, work, team, task, ring, picks);
    write_in_order<8>(task, picks, spare, picked, team.thread(), team.threads(), [&] { team.sync(); });
  });
}
