// Places the last open rows along shortest augmenting paths, which bidding would take thousands of
// rounds to find. One block; eight threads own a step.
//
// Paths grow from all open rows at once, over the lists and over direct edges to a few free targets, the
// sinks. Labels are lowered in bands until the sinks are settled. The labels that count are the one fixed
// point of that process, so the timing of threads does not show in the result.
//
// Prices then rise by what each label lacks to the last sink's. A row for which that may make an unlisted
// target attractive gets a new list, and if it does the search goes on.
#pragma once
#include "bids.cuh"

// A label is the bits of a float, in epsilons. Its lowest bit says that it has been passed on.
constexpr u32 PASSED_ON = 1, UNREACHED = 0x7f800000u;
constexpr u32 NO_SINK = ~0u;
constexpr u32 MOST_REVISIONS = 64;
// The band widens and narrows to keep the steps of a round between these.
constexpr u32 FEW_STEPS = 64, MANY_STEPS = 256;

// A node is a target, standing for its owner, or `capacity` plus an open row.
struct Search {
  Market& market;
  u32 stop = UNREACHED;
  bool improved = false;

  __device__ u32 row_of(u32 node) const {
    return node < market.capacity ? market.owners()[node] : node - market.capacity;
  }

  __device__ Work raise(u32 label) const {
    return ((Work)from_bits(stop) - from_bits(label & ~PASSED_ON)) * market.epsilon;
  }

  __device__ void start(u32 open) {
    if (threadIdx.x < WARP) desk.sinks[threadIdx.x] = NO_SINK;
    count_slots([&] {
      for_each(market.padded(), [&](u32 target) {
        market.marks()[target] = UNREACHED | PASSED_ON, market.parents()[target] = ~0ull;
        if (target >= market.targets) return;
        const Id row = market.owners()[target];
        if (row != NOBODY) market.paid()[row] = market.cost(row, target) + market.prices()[target];
        else atomicMin(desk.sinks + (open <= WARP ? next_slot() : scramble(target) % WARP), target);
      });
    });
    for_each(open, [&](u32 slot) {
      const u32 row = market.queue().get(slot);
      market.paid()[row] = market.least()[row];
      market.entries().set(slot, {market.capacity + row, 0});
    });
    if (threadIdx.x < WARP) {
      const u32 sink = desk.sinks[threadIdx.x];
      desk.sink_labels[threadIdx.x] = sink == NO_SINK ? 0 : UNREACHED;
      if (sink != NO_SINK) desk.sink_points[threadIdx.x] = market.target_points()[sink];
    }
  }

  // Passes a label on to all that its row can reach.
  __device__ void step(Entry from, u32 sinks, Work per_epsilon) {
    const u32 row = row_of(from.node);
    // A small toll for each edge favours short paths.
    const Work paid = market.paid()[row] - (Work)0.1 * market.epsilon;
    const Point bidder = market.bidder_points()[row];
    const Share share(market, row);
    auto relax = [&](u32 target, Work value) {
      const float length = min(max((float)((value - paid) * per_epsilon), 0.0f), 1e30f);
      const u32 label = max(to_bits(from_bits(from.key) + length) & ~PASSED_ON, from.key + 2);
      if (label > stop || value == infinity<Work>()) return UNREACHED;
      const u32 before = atomicMin(market.marks() + target, label) & ~PASSED_ON;
      if (label > before) return UNREACHED;
      atomicMin(market.parents() + target, (u64)label << 32 | from.node);
      improved |= label < before && label < stop;
      return label;
    };
#pragma unroll
    for (u32 at = 0; at < SHARE; at++) relax(share.targets.at[at], share.values[at]);
#pragma unroll 1
    for (u32 at = threadIdx.x % GROUP; at < sinks; at += GROUP) {
      const u32 sink = desk.sinks[at];
      if (sink == NO_SINK) continue;
      const u32 label = relax(sink, market.cost(bidder, row, desk.sink_points[at], sink) + market.prices()[sink]);
      if (label != UNREACHED) atomicMin(desk.sink_labels + at, label);
    }
  }

  // Lowers labels, starting from `count` entries. Returns whether any fell.
  __device__ bool spread(u32 count, u32 sinks) {
    const Work per_epsilon = 1 / market.epsilon;
    float width = 0.5f, band = width;
    u32 queued_before = 0;
    improved = false;
    __syncthreads();
    if (threadIdx.x == 0) desk.queued = 0;
    for (;;) {
      for_each_group(count, [&](u32 slot, bool live) {
        if (live) step(market.entries().get(slot), sinks, per_epsilon);
      });
      __syncthreads();
      stop = warp_max(desk.sink_labels[lane_index()]);
      // Rotated, a label that has been passed on is above all that have not.
      auto rank = [](u32 label) { return __funnelshift_r(label, label, 1); };
      const u32 last = min(to_bits(band), stop - 2) >> 1;
      u32 lowest_rank = ~0u;
      for_each(market.padded() / 4, [&](u32 quad) {
        const Four<u32> labels = ((const Four<u32>*)market.marks())[quad];
        const u32 low = min(min(rank(labels.at[0]), rank(labels.at[1])), min(rank(labels.at[2]), rank(labels.at[3])));
        lowest_rank = min(lowest_rank, low);
        if (low > last) return;
#pragma unroll
        for (u32 at = 0; at < 4; at++) {
          const u32 target = 4 * quad + at;
          if (rank(labels.at[at]) > last) continue;
          market.marks()[target] = labels.at[at] | PASSED_ON;
          if (market.owners()[target] == NOBODY) continue;
          market.entries().set(next_slot() - queued_before, {target, labels.at[at]});
        }
      });
      __syncthreads();
      count = desk.queued - queued_before, queued_before += count;
      if (count == 0) {
        lowest_rank = ~(u32)block_max(~lowest_rank);
        if (lowest_rank >= stop >> 1) return __syncthreads_or(improved);
        band = max(band, from_bits(lowest_rank << 1));
      }
      if (count <= FEW_STEPS) band += width, width = min(width * 1.2f, 1e30f);
      if (count > MANY_STEPS) width = max(width / 2, 0.05f);
    }
  }

  __device__ bool exceeds(u32 row, u32 label, Work value) const {
    const Work paid = market.paid()[row] + raise(label);
    return paid > value + fma(paid, 8 * ROUNDING, (4 + 1e-6f * from_bits(stop)) * market.epsilon);
  }

  // Raises the prices, and returns how many rows wait because their lists no longer vouch for them.
  __device__ u32 raise_prices(u32 open) {
    return count_slots([&] {
      for_each(market.targets + open, [&](u32 at) {
        const bool is_target = at < market.targets;
        const u32 node = is_target ? at : market.capacity + market.queue().get(at - market.targets);
        const u32 label = is_target ? market.marks()[at] : 0;
        if (label >= stop) return;
        if (is_target) {
          market.saved_prices()[at] = market.prices()[at], market.prices()[at] += raise(label);
          if (market.owners()[at] == NOBODY) return;
        }
        const u32 row = row_of(node);
        if (!exceeds(row, label, market.bounds()[row])) return;
        const u32 slot = next_slot();
        market.waiting()[slot] = row, market.waiting_nodes()[slot] = node;
      });
    });
  }

  // Enters the rows whose new lists hold a shortcut.
  __device__ u32 find_shortcuts(u32 waiting) {
    return count_slots([&] {
      for_each(waiting, [&](u32 slot) {
        const u32 row = market.waiting()[slot], node = market.waiting_nodes()[slot];
        const u32 label = node < market.capacity ? market.marks()[node] & ~PASSED_ON : 0;
        if (exceeds(row, label, market.least()[row])) market.entries().set(next_slot(), {node, label});
      });
    });
  }

  __device__ void restore_prices(u32 waiting) {
    for_each(waiting, [&](u32 slot) { market.bounds()[market.waiting()[slot]] -= raise(0); });
    for_each(market.targets, [&](u32 target) {
      if (market.marks()[target] < stop) market.prices()[target] = market.saved_prices()[target];
    });
  }

  // Paths from different rows share no node. Each row takes the nearest sink of its tree.
  __device__ void augment() {
    u32* parents = market.marks();
    for_each(market.targets, [&](u32 target) { parents[target] = (u32)market.parents()[target]; });
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    const u32 sink = desk.sinks[threadIdx.x];
    const u64 distance = (u64)desk.sink_labels[threadIdx.x] << 32 | sink;
    u32 root = sink;
    while (root < market.capacity) root = parents[root];
    bool nearest = sink != NO_SINK;
    for (int lane = 0; lane < WARP; lane++) {
      const bool nearer = __shfl_sync(ALL_LANES, distance, lane) < distance;
      if (__shfl_sync(ALL_LANES, root, lane) == root && nearer) nearest = false;
    }
    for (u32 node = sink; nearest && node < market.capacity; node = parents[node]) {
      market.owners()[node] = row_of(parents[node]);
    }
  }
};

// Places at least one of the `open` queued rows. Returns the work done.
__device__ inline u64 place_by_paths(Market& market, GridBarrier& team, u32 open) {
  Search search{market};
  for_each(open, [&](u32 slot) { market.waiting()[slot] = market.queue().get(slot); });
  refill(market, team, open);
  search.start(open);
  u32 revisions = 1;
  for (u32 count = open;; revisions++) {
    const bool improved = search.spread(count, min(open, (u32)WARP));
    const u32 waiting = search.raise_prices(open);
    if (waiting == 0 || !improved || revisions == MOST_REVISIONS) break;
    refill(market, team, waiting);
    count = search.find_shortcuts(waiting);
    if (count == 0) break;
    search.restore_prices(waiting);
  }
  search.augment();
  return (u64)revisions * 4 * market.targets;
}
