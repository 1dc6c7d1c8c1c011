// Gives each cloud a team of blocks in proportion to its rows, in one cooperative launch.
//
// The rows are cut into equal shares, one a block. The blocks whose first row lies in a cloud are its team, and a cloud
// that holds no such row goes to the block whose share it lies in. A block thus works in its team first, and then alone
// on any smaller clouds.
#pragma once
#include "task.cuh"

constexpr u32 THREADS = 512;  // as in plan.rs
constexpr u32 WARPS = THREADS / 32;

struct Team : GridBarrier {
  u32 rank;

  // Consecutive warps lie in different blocks, so that a short loop still uses them all.
  __device__ u32 thread() const { return (warp_index() * blocks + rank) * 32 + lane_index(); }
  __device__ u32 threads() const { return blocks * THREADS; }
};

struct alignas(128) Arrivals {
  u32 count;
};

// Mirrored in launch.rs. Offsets have been checked by the host.
struct Teams {
  Arrivals* arrivals;  // for each block, zero at the launch
  u64 share;

  template <class Work>
  __device__ void for_each_task(const Job& job, Work work) const {
    const Batch& batch = job.batch;
    const auto first_row = [&](u32 cloud) { return batch.packed ? u32(batch.table[cloud]) : cloud * batch.max_rows; };
    const u32 rows = share, begin = blockIdx.x * rows;
    u32 cloud = batch.packed ? 0 : begin / batch.max_rows;
    for (u32 past = batch.items; batch.packed && past - cloud > 1;) {
      const u32 middle = (cloud + past) / 2;
      (first_row(middle) <= begin ? cloud : past) = middle;
    }
    for (; cloud < batch.items && first_row(cloud) < begin + rows; ++cloud) {
      const u32 first_block = (first_row(cloud) + rows - 1) / rows, past = (first_row(cloud + 1) + rows - 1) / rows;
      const bool member = first_block <= blockIdx.x && blockIdx.x < past;
      if (!member && (first_block < past || first_row(cloud) < begin)) continue;
      Team team = member ? Team{{&arrivals[first_block].count, past - first_block}, blockIdx.x - first_block}
                         : Team{{nullptr, 1}, 0};
      Task task;
      if (job.open(cloud, team.thread(), team.threads(), task)) work(team, task);
      __syncthreads();
    }
  }
};
