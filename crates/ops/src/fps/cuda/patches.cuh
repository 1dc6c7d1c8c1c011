// How a team cuts its cloud into patches and regions.
//
// A warp keeps its one patch in registers, and the points in shared memory if they fit. Larger cells would make both
// the rounds and each round's work grow with the cloud, so beyond LARGEST_CELL a warp serves several patches in turn,
// and saves them in global memory.
//
// Macros: without LARGE there is one turn and one region, which spares every round their bookkeeping. Without CONTINUES
// a task has no earlier rows.
#pragma once
#include "cell.cuh"
#include "teams.cuh"

constexpr u32 LARGEST_CELL = 16;   // as in teams.rs
constexpr u32 FEW_PATCHES = 1024;  // with fewer, reading every proposal is quicker than choosing regions

struct SavedCell {
  Key best;
  u32 slot, proposal;
  Bounds box;
};

struct SavedPatch {
  Key best;
  Position leader;
  Bounds box, parts[PARTS];
};

static_assert(sizeof(SavedCell) <= (4 + 2 * AXES) * sizeof(Real) &&
              sizeof(SavedPatch) <= (3 + 11 * AXES) * sizeof(Real) &&
              sizeof(Region) <= (3 + 2 * AXES) * sizeof(Real), "teams.rs reserves this much");

// Where the cells and patches are kept in global memory. A turn is one of the patches that a warp handles one after
// another, and each block has storage for `most_turns` of them. Mirrored in teams.rs.
struct CellStorage {
  u32* order;            // for each row
  Point* spilled;        // for each row, unless every cell fits in shared memory
  SavedCell* cells;     // for each turn of each thread
  SavedPatch* patches;  // for each turn of each warp
  Region* regions;       // for each turn of each block
  u32 most_turns;
  u32 shared_slots;  // the points of the largest cell that fits in shared memory
};

struct Patches {
  const CellStorage& storage;
  const Team& team;
  const Task& task;
  u32 warps, turns, capacity;  // the team's warps, the patches of each, and the points of a cell
  u32 region_size, region_count;
  u32 origin;  // the turns of the blocks before the team's

  __device__ Patches(const CellStorage& storage, const Team& team, const Task& task)
    : storage(storage), team(team), task(task), warps(team.blocks * WARPS) {
    const u32 points = (task.size + team.threads() - 1) / team.threads();
    turns = !LARGE || points <= storage.shared_slots ? 1 : (points + LARGEST_CELL - 1) / LARGEST_CELL;
    capacity = (points + turns - 1) / turns;
    region_size = !LARGE || (turns == 1 && warps < FEW_PATCHES) ? warps : max((warps + 31) / 32, WARPS);
    region_count = LARGE ? (count() + region_size - 1) / region_size : 1;
    origin = (blockIdx.x - team.rank) * storage.most_turns;
  }

  __device__ u32 count() const { return turns * warps; }

  // Neighbouring patches go to different blocks, which spreads the sparse regions where most picks fall.
  __device__ u32 first_own() const { return warp_index() * team.blocks + team.rank; }

  template <class Visit>
  __device__ void for_own(Visit visit) const {
    for (u32 turn = 0; turn < turns; ++turn) visit(first_own() + turn * warps);
  }

  __device__ SavedPatch& saved(u32 number) const { return storage.patches[origin * WARPS + number]; }

  __device__ SavedCell& saved_cell(u32 number) const {
    return storage.cells[origin * THREADS + 32 * number + lane_index()];
  }

  __device__ Region* regions() const { return storage.regions + origin; }

  // Points the patch at its rows, and returns the first.
  __device__ u32 locate(u32 number, Patch& patch) const {
    const u32 first = number * 32 * capacity, own_first = first + lane_index() * capacity;
    patch.capacity = capacity;
    patch.cell_size = own_first < task.size ? min(capacity, task.size - own_first) : 0;
    patch.store = {storage.spilled + task.first + first, storage.order + task.first + first, capacity, 1};
    return own_first;
  }

  // Loads a patch, with each point's gap to the start.
  __device__ void build(u32 number, const Job& job, Patch& patch, ProposalQueue& queue) const {
    const u32* order = storage.order + task.first + locate(number, patch);
    const bool fits = !LARGE || (turns == 1 && capacity <= storage.shared_slots);
    if (fits) {
      Point* points = reinterpret_cast<Point*>(dynamic_shared<ProposalQueue>() + WARPS);
      u32* indices = reinterpret_cast<u32*>(points + storage.shared_slots * (THREADS + 1));
      patch.store = {points + 32 * warp_index(), indices + 32 * warp_index(), 1, THREADS + 1};
    }
    const Position start = position_of(task.points, job.dims, task.start);
    patch.cell_box = Bounds::empty();
#pragma unroll 4
    for (u32 slot = 0; slot < patch.cell_size; ++slot) {
      const u32 index = __ldg(order + slot);
      const Position position = position_of(task.points, job.dims, index);
      patch.cell_box.include(Bounds::of(position));
      const bool is_picked = index == task.start || (CONTINUES && job.is_given(task, index));
      const Point point = {position, is_picked ? PICKED : gap_between(position, start)};
      if (fits) {
        patch.own(slot) = point, patch.store.indices[patch.store.at(lane_index(), slot)] = index;
      } else {
        store_whole(&patch.own(slot), point);
      }
    }
    patch.box = patch.cell_box.over_warp();
    patch.proposal = NOWHERE;
    patch.rescan_cell();
    patch.find_leader();
    patch.outline(queue);
    if (region_count > 1 && lane_index() == 0) saved(number).box = patch.box;
    if (turns == 1) return;
    saved_cell(number).box = patch.cell_box;
    if (lane_index() < PARTS) saved(number).parts[lane_index()] = queue.parts[lane_index()];
    save(number, patch);
  }

  // Called once all patches are built. The regions are ready after the team's next barrier.
  __device__ void build_regions(Team& team) const {
    if (region_count == 1) return;
    team.sync();
    for (u32 region = first_own(); region < region_count; region += warps) {
      Bounds box = Bounds::empty();
      const u32 first = region * region_size, end = min(first + region_size, count());
      for (u32 number = first + lane_index(); number < end; number += 32) box.include(saved(number).box);
      box = box.over_warp();
      if (lane_index() == 0) regions()[region] = {box, {}};
    }
  }

  __device__ void fetch(u32 number, Patch& patch, ProposalQueue& queue) const {
    if (turns == 1) return;
    const SavedCell cell = saved_cell(number);
    const SavedPatch& whole = saved(number);
    locate(number, patch);
    patch.cell_box = cell.box, patch.cell_best = {cell.best, cell.slot}, patch.proposal = cell.proposal;
    patch.box = whole.box, patch.best = whole.best, patch.leader = whole.leader;
    __syncwarp();
    if (lane_index() < PARTS) queue.parts[lane_index()] = whole.parts[lane_index()];
    __syncwarp();
  }

  __device__ void save(u32 number, const Patch& patch) const {
    if (turns == 1) return;
    SavedCell& cell = saved_cell(number);
    store_whole(&cell.best, patch.cell_best.key);
    cell.slot = patch.cell_best.slot, cell.proposal = patch.proposal;
    __syncwarp();
    if (lane_index() == 0) store_whole(&saved(number).best, patch.best), saved(number).leader = patch.leader;
  }
};
