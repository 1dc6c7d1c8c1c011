// How the rows that the caller gave lower the patches' gaps.
//
// Every patch first reads them in lists that grow fourfold. The lists are in bit-reversed order, so each is spread over
// all the rows even if those came in a scan's order. The gaps then fall quickly, and a patch's box rules out nearly all
// of the later lists. If the rows are many, the lists stop early. Each patch then offers the rows that lie in it as a
// group, and reads only the groups near it.
#pragma once
#include "patches.cuh"

// The lists hold all of up to MOST_LISTED rows, and SPREAD of more.
constexpr u32 MOST_LISTED = 16384;
constexpr u32 SPREAD = 2048;

struct Group {
  Bounds box;
  u32 first, count;
};

static_assert(sizeof(Group) <= (2 + 2 * AXES) * sizeof(Real), "teams.rs reserves this much");

// Mirrored in teams.rs.
struct EarlierRows {
  Point* points;  // two for each entry of `picked`: a cloud's lists, and then its groups
  u32* indices;
  Group* groups;  // for each turn of each warp

  __device__ void offer(const Job& job, const Task& task, const Patch& patch, Group& group) const {
    u32 own = 0;
    for (u32 slot = 0; slot < patch.cell_size; ++slot) own += patch.own(slot).gap == PICKED;
    const u32 running = warp_running_sum(own), count = __shfl_sync(ALL_LANES, running, 31);
    const u32 before = lane_index() == 0 && count ? atomicAdd(job.picked.grouped + task.cloud, count) : 0;
    const u32 first = 2 * task.entry + task.earlier + 1 + __shfl_sync(ALL_LANES, before, 0);
    Bounds box = Bounds::empty();
    for (u32 slot = 0, at = first + running - own; slot < patch.cell_size; ++slot) {
      const Point point = patch.own(slot);
      if (point.gap != PICKED) continue;
      box.include(Bounds::of(point.position));
      store_whole(points + at, point), indices[at++] = 0;
    }
    box = box.over_warp();
    if (lane_index() == 0) group = {box, first, count};
  }

  __device__ void apply(Patch& patch, ProposalQueue& queue, u32 first, u32 count) const {
    if (patch.best.gap <= 0) return;
    patch.sweep<false>(queue, {points + first, indices + first, nullptr, 1, 0, 0, count});
    patch.find_leader();
  }

  // Called by the whole team, once its patches are built.
  __device__ void lower(const Job& job, Team& team, const Task& task, const Patches& patches, Patch& patch,
                        ProposalQueue& queue) const {
    const u32 listed = task.earlier > MOST_LISTED ? SPREAD : task.earlier;
    const u32 group_count = listed < task.earlier ? patches.count() : 0;
    Group* own_groups = groups + patches.origin * WARPS;
    for (u32 rank = team.thread(); rank < listed; rank += team.threads()) {
      const u32 reversed = __brev(rank) >> __clz((task.earlier - 1) | 1);
      const u32 index = job.earlier_row(task, reversed < task.earlier ? reversed : rank);
      store_whole(points + 2 * task.entry + rank, Point{position_of(task.points, job.dims, index), 0});
      indices[2 * task.entry + rank] = 0;
    }
    patches.for_own([&](u32 number) {
      if (group_count == 0) return;
      patches.fetch(number, patch, queue);
      offer(job, task, patch, own_groups[number]);
    });
    team.sync();

    patches.for_own([&](u32 number) {
      patches.fetch(number, patch, queue);
#pragma unroll 1
      for (u32 done = 0, count; done < listed; done += count) {
        count = min(listed - done, max(32u, 3 * done));
        apply(patch, queue, 2 * task.entry + done, count);
      }
      // The patch's own group comes first.
#pragma unroll 1
      for (u32 tried = 0; tried < group_count && patch.best.gap > 0; tried += 32) {
        const Group& group = own_groups[(number + tried + lane_index()) % group_count];
        const bool is_new = tried + lane_index() < group_count;
        const u32 first = group.first, count = group.count;
        Gap apart = is_new && count > 0 ? gap_between(patch.box, group.box) : BEYOND_INFINITY;
        while (const u32 near = __ballot_sync(ALL_LANES, apart < patch.best.gap)) {
          const u32 lane = first_lane(near);
          apply(patch, queue, __shfl_sync(ALL_LANES, first, lane), __shfl_sync(ALL_LANES, count, lane));
          if (lane_index() == lane) apart = BEYOND_INFINITY;
        }
      }
      patches.save(number, patch);
    });
  }
};
