// A cell is a short run of points along the curve, owned by one thread. A patch is the 32 cells of a warp. Both keep
// their box and their highest key, so that most proposals are ruled out without reading a point.
#pragma once
#include "proposals.cuh"

constexpr Gap PICKED = NO_GAP - 1;
constexpr u32 PARTS = 4;                               // boxes in a patch's outline
constexpr u32 GROUP = sizeof(Position) <= 24 ? 4 : 2;  // points that a lane has in flight
constexpr u32 SCANNED = GROUP;                         // proposals that a lane has in flight

// A warp's list of the proposals that reach its patch, and the 32 of them that it is working on.
struct ProposalQueue {
  Point points[32];
  u32 indices[32];
  u32 waiting[32 * 5];
  Bounds parts[PARTS];
};

static_assert(sizeof(ProposalQueue) == 32 * sizeof(Point) + 768 + 8 * sizeof(Position), "teams.rs reserves this much");

// Where the cells lie, in shared or global memory: point `slot` of lane `lane` is at lane * across + slot * along.
struct Store {
  Point* points;
  u32* indices;
  u32 across, along;

  __device__ u32 at(u32 lane, u32 slot) const { return lane * across + slot * along; }
};

struct Best {
  Key key;
  u32 slot;
};

struct Patch {
  Store store;
  u32 capacity, cell_size;  // the most points in a cell, and those in this one
  Bounds cell_box, box;
  Best cell_best;
  u32 proposal;  // where the cell's best point was last proposed, or NOWHERE
  Key best;
  Position leader;  // the point that has the key `best`

  __device__ Point& own(u32 slot) const { return store.points[store.at(lane_index(), slot)]; }

  __device__ Key own_key(u32 slot) const { return {own(slot).gap, store.indices[store.at(lane_index(), slot)]}; }

  __device__ void rescan_cell() {
    cell_best = {Key::none(), 0};
    for (u32 slot = 0; slot < cell_size; ++slot) {
      const Key key = own_key(slot);
      if (key.above(cell_best.key)) cell_best = {key, slot};
    }
  }

  // Where the curve crosses empty space, a patch's box may span the whole cloud. Cutting the patch at its longest
  // steps, at most one in a cell, gives boxes that leave those steps out.
  __device__ void outline(ProposalQueue& queue) const {
    const u32 lane = lane_index();
    Position previous = cell_size ? own(cell_size - 1).position : Position{};
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) previous.axis[axis] = __shfl_up_sync(ALL_LANES, previous.axis[axis], 1);
    Bounds passed = Bounds::empty(), before = passed, after = passed;
    Gap longest = NO_GAP;
    for (u32 slot = 0; slot < cell_size; ++slot) {
      const Position position = own(slot).position;
      const Gap step = lane + slot > 0 ? gap_between(position, previous) : NO_GAP;
      if (step > longest) longest = step, before = passed, after = Bounds::empty();
      passed.include(Bounds::of(position));
      after.include(Bounds::of(position));
      previous = position;
    }
    u32 cuts = 0;
    for (u32 part = 1; part < PARTS; ++part) {
      cuts |= 1u << Key{cuts >> lane & 1 ? NO_GAP : longest, lane}.over_warp().index;
    }
    const u32 part_before = count_earlier(cuts), part_after = part_before + (cuts >> lane & 1);
#pragma unroll 1
    for (u32 part = 0; part < PARTS; ++part) {
      Bounds box = part == part_before ? before : Bounds::empty();
      if (part == part_after) box.include(after);
      box = box.over_warp();
      if (lane == 0) queue.parts[part] = box;
    }
    __syncwarp();
  }

  // Finds the leader, and returns the cell's own best point.
  __device__ Point find_leader() {
    const Point point = cell_best.key.gap >= 0 ? own(cell_best.slot) : Point{};
    best = cell_best.key.over_warp();
    const u32 lane = first_lane(__ballot_sync(ALL_LANES, cell_best.key.index == best.index));
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) leader.axis[axis] = __shfl_sync(ALL_LANES, point.position.axis[axis], lane);
    return point;
  }

  // Applies the queued proposals whose bits are set in `hits` to every `step`-th point of a cell: with VETO it tests
  // them, and without it lowers the gaps. Returns the highest of those points.
  template <bool VETO>
  __device__ Best apply_to_cell(const ProposalQueue& queue, u32 lane, u32 slot, u32 size, u32 step, u32 hits,
                                u32& vetoes) const {
    Best highest = {Key::none(), 0};
    for (; slot < size; slot += GROUP * step) {
      Point points[GROUP];
      u32 indices[GROUP];
#pragma unroll
      for (u32 member = 0; member < GROUP; ++member) {
        const u32 at = store.at(lane, slot + member * step < size ? slot + member * step : slot);
        points[member] = store.points[at];
        indices[member] = store.indices[at];
      }
      for (u32 left = hits & ~vetoes; left; left &= left - 1) {
        const u32 hit = first_lane(left);
        const Point proposal = queue.points[hit];
        const Key key = {proposal.gap, VETO ? queue.indices[hit] : 0};
#pragma unroll
        for (u32 member = 0; member < GROUP; ++member) {
          Gap& gap = points[member].gap;
          const Gap between = gap_between(points[member].position, proposal.position);
          if (!VETO) gap = min(gap, between);
          if (VETO && ((between < gap) & Key{gap, indices[member]}.above(key))) vetoes |= 1u << hit;
        }
      }
#pragma unroll
      for (u32 member = 0; member < GROUP; ++member) {
        const Best point = {{points[member].gap, indices[member]}, slot + member * step};
        if (VETO || point.slot >= size) continue;
        store.points[store.at(lane, point.slot)].gap = point.key.gap;
        if (point.key.above(highest.key)) highest = point;
      }
    }
    return highest;
  }

  // Works through the queue's first `count` proposals, and returns the bits of those that this lane vetoes.
  template <bool VETO>
  __device__ u32 apply_queue(const ProposalQueue& queue, u32 count) {
    const u32 lane = lane_index();
    u32 hits = 0, vetoes = 0;
#pragma unroll 4
    for (u32 hit = 0; hit < count; ++hit) {
      const Point proposal = queue.points[hit];
      const bool near = gap_between(cell_box, proposal.position) < cell_best.key.gap;
      hits |= u32(near & (!VETO || cell_best.key.above({proposal.gap, queue.indices[hit]}))) << hit;
    }
    // The whole warp takes cells in turn if a few busy ones would keep the other lanes waiting.
    for (const u32 groups = (capacity + GROUP - 1) / GROUP; groups > 1;) {
      const u32 most = warp_max(u32(__popc(hits)));
      u32 busy = __ballot_sync(ALL_LANES, 2 * __popc(hits) > most);
      if (busy == 0 || 2 * __popc(busy) > groups) break;
      for (; busy; busy &= busy - 1) {
        const u32 owner = first_lane(busy), size = __shfl_sync(ALL_LANES, cell_size, owner);
        const Best part =
            apply_to_cell<VETO>(queue, owner, lane, size, 32, __shfl_sync(ALL_LANES, hits, owner), vetoes);
        if (lane == owner) hits = 0;
        if (VETO) continue;
        const Key key = part.key.over_warp();
        const u32 slot = warp_max(part.key.index == key.index ? part.slot : 0);
        if (lane == owner) cell_best = {key, slot};
      }
    }
    if (hits) {
      const Best highest = apply_to_cell<VETO>(queue, lane, 0, cell_size, 1, hits, vetoes);
      if (!VETO) cell_best = highest;
    }
    return vetoes;
  }

  // As `apply_queue`, for cells of at most two points, which cost no more to try than their box does.
  template <bool VETO>
  __device__ u32 apply_queue_to_pairs(const ProposalQueue& queue, u32 count) {
    Position positions[2] = {};
    Key keys[2] = {Key::none(), Key::none()};
#pragma unroll
    for (u32 slot = 0; slot < 2; ++slot) {
      if (slot < cell_size) positions[slot] = own(slot).position, keys[slot] = own_key(slot);
    }
    u32 vetoes = 0;
#pragma unroll 4
    for (u32 hit = 0; hit < count; ++hit) {
      const Point proposal = queue.points[hit];
#pragma unroll
      for (u32 slot = 0; slot < 2; ++slot) {
        const Gap between = gap_between(positions[slot], proposal.position);
        if (!VETO) keys[slot].gap = min(keys[slot].gap, between);
        if (VETO && ((between < keys[slot].gap) & keys[slot].above({proposal.gap, queue.indices[hit]}))) {
          vetoes |= 1u << hit;
        }
      }
    }
    if (!VETO) {
      if (cell_size > 0) own(0).gap = keys[0].gap;
      if (cell_size > 1) own(1).gap = keys[1].gap;
      cell_best = keys[1].above(keys[0]) ? Best{keys[1], 1} : Best{keys[0], 0};
    }
    return vetoes;
  }

  // With VETO, marks as vetoed each proposal that lies within the gap of a higher point of this patch. Without, lowers
  // the patch's gaps by the proposals that are left. Returns how many its boxes did not rule out.
  template <bool VETO>
  __device__ u32 sweep(ProposalQueue& queue, const Proposals& proposals) {
    const u32 lane = lane_index();
    Nearby nearby;
    u32 waiting = 0, tried = 0;
    for (bool more = nearby.remain(proposals, box, best.gap); more;) {
      Point points[SCANNED];
      u32 indices[SCANNED], places[SCANNED], counts[SCANNED];
#pragma unroll
      for (u32 part = 0; part < SCANNED; ++part) {
        counts[part] = nearby.take(proposals, places[part]);
        points[part] = proposals.points[places[part]];
        indices[part] = proposals.indices[places[part]];
      }
#pragma unroll
      for (u32 part = 0; part < SCANNED; ++part) {
        if (counts[part] == 0) break;
        const u32 at = places[part];
        const Point& point = points[part];
        bool near = (lane < counts[part]) & (indices[part] != VETOED) & (gap_between(box, point.position) < best.gap);
        if (VETO) near &= best.above({point.gap, indices[part]});
        if (!__any_sync(ALL_LANES, near)) continue;
        Gap nearest = BEYOND_INFINITY;
#pragma unroll
        for (u32 box = 0; box < PARTS; ++box) nearest = min(nearest, gap_between(queue.parts[box], point.position));
        near &= nearest < best.gap;
        if (VETO && near && gap_between(leader, point.position) < best.gap) {
          proposals.indices[at] = VETOED;
          near = false;
        }
        const u32 lanes = __ballot_sync(ALL_LANES, near);
        if (near) queue.waiting[waiting + count_earlier(lanes)] = at;
        waiting += __popc(lanes);
      }
      more = nearby.remain(proposals, box, best.gap);
      while (waiting >= (more ? 32 : 1)) {
        const u32 taken = min(waiting, 32u);
        waiting -= taken, tried += taken;
        __syncwarp();
        const u32 at = queue.waiting[waiting + min(lane, taken - 1)];
        queue.points[lane] = proposals.points[at];
        if (VETO) queue.indices[lane] = proposals.indices[at];
        __syncwarp();
        const u32 vetoes = capacity <= 2 ? apply_queue_to_pairs<VETO>(queue, taken) : apply_queue<VETO>(queue, taken);
        if (VETO && (warp_or(vetoes) >> lane & 1)) proposals.indices[at] = VETOED;
        __syncwarp();
      }
    }
    return tried;
  }
};
