// Hundreds of picks a round, for large clouds of up to three axes.
//
// A team of blocks owns a cloud, and a thread owns a cell of it (cell.cuh). In a round, cells with a wide gap propose
// their best point. A point q vetoes a proposal p if q has the higher key and p lies within q's gap. The proposals that
// are left are picked, and lower the gaps around them.
//
// This is exact. Keys only fall, so only points with a higher key can come before p in the textbook order. None of them
// has p within its gap, which is no narrower than p's: they do not lower p's key, nor p theirs. So p is picked with the
// key that it has now, and the textbook order is the order of falling keys. The highest point is never vetoed.
#include "cell.cuh"
#include "merge.cuh"
#include "teams.cuh"

// A proposal's gap is at least this share of the last round's widest. Less makes fewer rounds, but more vetoes.
constexpr Real THRESHOLD = 0.6;

// What a team counts in one round.
struct Tally {
  u32 proposals;
  u32 settled;  // picks whose gap is wider than any that is left
  u64 widest;   // one more than the widest gap that is left
};

// Three tallies take turns, so that one can be cleared while the others are in use.
struct alignas(128) Board {
  Tally tallies[3];
  u32 kept;
};

// Mirrors `RoundsWork` in launch.rs.
struct Work {
  Teams teams;
  const Bounds* boxes;  // for each cloud
  u32* order;           // for each row
  Point* spilled;       // for each row, unless every cell fits in shared memory
  Key *keys, *spare_keys;
  Board* boards;        // two for each block, zero at the launch
  Proposals proposals;  // two for each thread
  u64 room;             // the largest cell that fits in shared memory
};

__device__ inline Patch load_patch(const Job& job, const Work& work, const Team& team, const Task& task) {
  const u32 lane = lane_index(), warp = warp_index();
  const u32 capacity = (task.size + team.threads() - 1) / team.threads();
  // Neighbouring patches go to different blocks, which spreads the sparse regions where most picks fall.
  const u32 first = (warp * team.blocks + team.rank) * 32 * capacity, own_first = first + lane * capacity;
  Patch patch;
  patch.capacity = capacity;
  patch.cell_size = own_first < task.size ? min(capacity, task.size - own_first) : 0;
  const bool fits = capacity <= work.room;
  if (fits) {
    Point* points = dynamic_shared<Point>();
    u32* indices = reinterpret_cast<u32*>(points + work.room * (THREADS + 1));
    patch.store = {points + 32 * warp, indices + 32 * warp, 1, THREADS + 1};
  } else {
    patch.store = {work.spilled + task.first + first, work.order + task.first + first, capacity, 1};
  }
  const Position start = position_of(task.points, job.dims, task.start);
  patch.cell_box = Bounds::empty();
#pragma unroll 4
  for (u32 slot = 0; slot < patch.cell_size; ++slot) {
    const u32 index = __ldg(work.order + task.first + own_first + slot);
    const Position position = position_of(task.points, job.dims, index);
    patch.cell_box.include(Bounds::of(position));
    patch.own(slot) = {position, index == task.start ? PICKED | BEYOND_INFINITY : gap_between(position, start)};
    if (fits) patch.store.indices[patch.store.at(lane, slot)] = index;
  }
  patch.box = patch.cell_box.over_warp();
  patch.rescan_cell();
  return patch;
}

__device__ inline bool is_settled(Gap gap, Gap widest) { return gap < 0 && (gap & ~PICKED) > widest; }

__device__ inline u32 count_settled(const Patch& patch, Gap widest) {
  u32 count = 0;
#pragma unroll 4
  for (u32 slot = 0; slot < patch.cell_size; ++slot) count += is_settled(patch.own(slot).gap, widest);
  return count;
}

// Runs rounds until the cloud's samples are all among the picks with a gap wider than the one returned.
__device__ inline Gap pick(Team& team, const Task& task, Patch& patch, Board& board, const Proposals& lists) {
  __shared__ Inbox inboxes[WARPS];
  Inbox& inbox = inboxes[warp_index()];
  patch.outline(inbox);
  const bool first_in_warp = lane_index() == 0;
  Gap threshold = BEYOND_INFINITY;
  bool survey = true;  // after a round without proposals, every warp reports its widest gap
  u64 proposed = 1;
  for (u32 round = 0;; ++round) {
    Tally& tally = board.tallies[round % 3];
    const u32 half = round % 2 * team.threads();
    const Proposals proposals = {lists.points + half, lists.indices + half};

    // Repeated points go by index, so those with a high one are never needed.
    Key& key = patch.cell_best.key;
    if (key.gap < 0 || (key.gap == 0 && key.index >= task.count)) key = Key::none();
    const Point point = patch.elect();
    const Best offered = patch.cell_best;
    const bool shaded = key.index != patch.best.index && gap_between(patch.leader, point.position) < patch.best.gap;
    const bool proposes = key.gap >= threshold && !shaded;
    const u32 lanes = __ballot_sync(ALL_LANES, proposes);
    u32 at = 0;
    if (first_in_warp && lanes) at = atomicAdd(&tally.proposals, u32(__popc(lanes)));
    if (first_in_warp && (lanes || survey)) atomicMax(&tally.widest, u64(i64(patch.best.gap) + 1));
    at = __shfl_sync(ALL_LANES, at, 0) + count_earlier(lanes);
    if (proposes) {
      proposals.points[at] = point;
      proposals.indices[at] = key.index;
    }
    team.sync();

    const u32 count = tally.proposals;
    const Gap widest = Gap(tally.widest - 1);
    if (team.rank == 0 && threadIdx.x == 0) board.tallies[(round + 2) % 3] = {};
    if (survey && widest == NO_GAP) return NO_GAP;
    threshold = gap_of(squared_of(widest == NO_GAP ? threshold : widest) * THRESHOLD);
    survey = count == 0;
    if (survey) continue;

    if (lanes && count > 1) patch.sweep<true>(inbox, proposals, count);
    const bool may_end = proposed >= task.count;
    if (may_end) {
      const u32 settled = warp_sum(count_settled(patch, widest));
      if (first_in_warp && settled) atomicAdd(&tally.settled, settled);
    }
    if (count > 1 || may_end) team.sync();

    if (may_end && tally.settled >= task.count) return widest;
    proposed += count;
    const u32 verdict = proposes ? proposals.indices[at] : VETOED;
    if (patch.best.gap > 0) patch.sweep<false>(inbox, proposals, count);
    if (verdict != VETOED) {
      patch.own(offered.slot).gap = offered.key.gap | PICKED;
      if (key.index == offered.key.index) patch.rescan_cell();
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) fps_rounds(Job job, Work work) {
  work.teams.for_each_task(job, [&](Team& team, const Task& task) {
    if (!work.boxes[task.cloud].is_finite()) return task.poison(team.thread(), team.threads());
    const u32 captain = blockIdx.x - team.rank;
    Board& board = work.boards[2 * captain + (team.blocks == 1)];
    if (team.blocks == 1 && threadIdx.x == 0) board = {};
    __syncthreads();

    Patch patch = load_patch(job, work, team, task);
    const u32 lists = 2 * captain * THREADS;
    const Gap widest = pick(team, task, patch, board, {work.proposals.points + lists, work.proposals.indices + lists});

    Key* keys = work.keys + task.first;
    const u32 settled = count_settled(patch, widest), through_lane = warp_running_sum(settled);
    u32 at = 0;
    if (lane_index() == 31 && through_lane) at = atomicAdd(&board.kept, through_lane);
    at = __shfl_sync(ALL_LANES, at, 31) + through_lane - settled;
    for (u32 slot = 0; settled && slot < patch.cell_size; ++slot) {
      const Key key = patch.own_key(slot);
      if (is_settled(key.gap, widest)) keys[at++] = {key.gap & ~PICKED, key.index};
    }
    team.sync();
    Key* spare = work.spare_keys + task.first;
    write_in_order<8>(task, keys, spare, board.kept, team.thread(), team.threads(), [&] { team.sync(); });
  });
}
