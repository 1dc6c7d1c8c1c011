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

// The clouds that teams sample, as a batch of their own. Its rows are the ones that are shared out, and that scratch is
// kept for. Mirrored in teams.rs. Offsets have been checked by the host.
struct Selection {
  Batch batch;
  Ints clouds;  // for each of its items, unless they are all of the call's

  __device__ u32 cloud(u32 item) const { return clouds.present() ? clouds[item] : item; }
};

// Mirrored in teams.rs.
struct Teams {
  Selection selection;
  Arrivals* arrivals;  // for each block, zero at the launch
  u64 share;

  // Calls `work(team, task, item)` for each item of the selection that this block has a part in.
  template <class Work>
  __device__ void for_each_task(const Job& job, Work work) const {
    const Batch& batch = selection.batch;
    const auto first_row = [&](u32 item) { return batch.packed ? u32(batch.table[item]) : item * batch.max_rows; };
    const u32 rows = share, begin = blockIdx.x * rows;
    u32 item = batch.packed ? 0 : begin / batch.max_rows;
    for (u32 past = batch.items; batch.packed && past - item > 1;) {
      const u32 middle = (item + past) / 2;
      (first_row(middle) <= begin ? item : past) = middle;
    }
    for (; item < batch.items && first_row(item) < begin + rows; ++item) {
      const u32 first_block = (first_row(item) + rows - 1) / rows, past = (first_row(item + 1) + rows - 1) / rows;
      const bool member = first_block <= blockIdx.x && blockIdx.x < past;
      if (!member && (first_block < past || first_row(item) < begin)) continue;
      Team team = member ? Team{{&arrivals[first_block].count, past - first_block}, blockIdx.x - first_block}
                         : Team{{nullptr, 1}, 0};
      Task task;
      if (job.open(selection.cloud(item), team.thread(), team.threads(), task)) {
        task.first = first_row(item);
        work(team, task, item);
      }
      __syncthreads();
    }
  }
};
