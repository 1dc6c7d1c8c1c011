// How the rows that the caller gave lower a patch's gaps: as lists of picks that grow fourfold.
//
// The rows are listed in bit-reversed order, so each list is spread over them all even if they came in a scan's order.
// The gaps then fall quickly, and the patch's box rules out nearly all of the later lists.
#pragma once
#include "cell.cuh"
#include "teams.cuh"

// The arrays have a place for each entry of `picked`. Mirrored in teams.rs.
struct EarlierRows {
  Point* points;
  u32* indices;

  __device__ void list(const Job& job, Team& team, const Task& task) const {
    for (u32 rank = team.thread(); rank < task.earlier; rank += team.threads()) {
      const u32 reversed = __brev(rank) >> __clz((task.earlier - 1) | 1);
      const u32 index = job.earlier_row(task, reversed < task.earlier ? reversed : rank);
      points[task.entry + rank] = {position_of(task.points, job.dims, index), 0};
      indices[task.entry + rank] = index;
    }
    team.sync();
  }

  __device__ void lower(const Task& task, Patch& patch, ProposalQueue& queue) const {
#pragma unroll 1
    for (u32 done = 0; done < task.earlier && patch.best.gap > 0;) {
      const u32 first = task.entry + done, count = min(task.earlier - done, max(32u, 3 * min(done, 1u << 28)));
      patch.sweep<false>(queue, {points + first, indices + first, nullptr, 1, 0, 0, count});
      patch.find_leader();
      done += count;
    }
  }
};
