// Places the last open rows along shortest augmenting paths, which bidding would take thousands of
// rounds to find. One block; eight threads own a step.
//
// Paths grow over the lists from all open rows at once, which also have direct edges to a few free targets,
// the sinks. Labels are lowered in bands until the sinks are settled. The labels that count are the one fixed
// point of that process, so the timing of threads does not show in the result.
//
// Each price then rises by the difference between its label and the farthest sink's. If that could make a row prefer a
// target outside its candidate list, the row gets a new list, and if that list holds a shorter path the search
// continues.
#pragma once
#include "bids.cuh"

// A label is the bits of a float, in epsilons. Its lowest bit says that it has been passed on.
constexpr u32 PASSED_ON = 1, UNREACHED = 0x7f800000u;
constexpr u32 NO_SINK = ~0u;
constexpr u32 MOST_REVISIONS = 64;
// A search from many rows only has to move the prices. It makes at most this many lists for each target.
constexpr u32 ROUGH_LISTS = 2, MANY_ROWS = 1024;
// The band widens and narrows to keep the steps of a round between these.
constexpr u32 FEW_STEPS = 64, MANY_STEPS = 256;
// A small penalty on each edge favours paths of few edges, and every edge has a least length. Both are in epsilons.
constexpr float TOLL = 0.2f, SHORTEST = 0.03f;

// A node is a target, standing for its owner, or `capacity` plus an open row.
struct Search {
  const Market& market;
  Work per_epsilon = 1 / market.epsilon;
  u32 stop = UNREACHED;  // the label of the farthest sink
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
    __syncthreads();
    for_each(open * WARP, [&](u32 at) {
      const u32 row = market.queue().get(at / WARP), sink = desk.sinks[at % WARP];
      if (sink == NO_SINK) return;
      const Work value = market.cost(row, sink) + market.prices()[sink];
      const u32 label = extended(0, min(value - market.paid()[row], (Work)1e30 * market.epsilon));
      note({market.capacity + row}, sink, label, atomicMin(market.marks() + sink, label));
    });
  }

  // A label always grows along an edge.
  __device__ u32 extended(u32 label, Work excess) const {
    const int sum = to_bits(from_bits(label) + max((float)fma(excess, per_epsilon, (Work)TOLL), SHORTEST));
    return max(sum & ~(int)PASSED_ON, (int)label + 2);
  }

  __device__ void note(Entry from, u32 target, u32 label, u32 before) {
    if (label <= before) atomicMin(market.parents() + target, (u64)label << 32 | from.node);
    improved |= label + 1 < before && label < stop;
  }

  // Passes a label on to its row's candidates.
  __device__ void step(Entry from) {
    const Id row = row_of(from.node);
    if (row == NOBODY) return;
    const Work paid = market.paid()[row];
    const Share share(market, row);
    u32 labels[SHARE], before[SHARE];
#pragma unroll
    for (u32 at = 0; at < SHARE; at++) {
      labels[at] = extended(from.key, share.values[at] - paid), before[at] = 0;
      if (labels[at] <= stop) before[at] = atomicMin(market.marks() + share.targets.at[at], labels[at]);
    }
#pragma unroll
    for (u32 at = 0; at < SHARE; at++) note(from, share.targets.at[at], labels[at], before[at]);
  }

  // For a whole warp. The atomic read is safe while labels fall.
  __device__ u32 farthest_sink() const {
    const u32 sink = desk.sinks[lane_index()];
    return warp_max(sink == NO_SINK ? 0 : atomicOr(market.marks() + sink, 0u) & ~PASSED_ON);
  }

  __device__ void update_stop() {
    __syncthreads();
    if (own_warp() == 0) publish_stop();
    if (threadIdx.x == 0) desk.queued = 0;
    __syncthreads();
    stop = desk.stop;
    __syncthreads();
  }

  __device__ void publish_stop() const {
    const u32 label = farthest_sink();
    if (lane_index() == 0) desk.stop = label;
  }

  // Enters the labels up to `last` that are yet to be passed on, and returns this thread's lowest such label.
  __device__ u32 select(u32 last, u32 queued_before) {
    // Rotated, a label that has been passed on is above all that have not.
    auto rank = [](u32 label) { return __funnelshift_r(label, label, 1); };
    u32 lowest_rank = UNREACHED / 2;
    for_each(market.padded() / 4, [&](u32 quad) {
      Four<u32> labels = ((const Four<u32>*)market.marks())[quad];
      const u32 low = min(min(rank(labels.at[0]), rank(labels.at[1])), min(rank(labels.at[2]), rank(labels.at[3])));
      lowest_rank = min(lowest_rank, low);
      if (low > last / 2) return;
      u32 count = 0;
#pragma unroll
      for (u32 at = 0; at < 4; at++) count += rank(labels.at[at]) <= last / 2;
      u32 slot = atomicAdd(&desk.queued, count) - queued_before;
#pragma unroll
      for (u32 at = 0; at < 4; at++) {
        if (rank(labels.at[at]) > last / 2) continue;
        market.entries().set(slot++, {4 * quad + at, labels.at[at]});
        labels.at[at] |= PASSED_ON;
      }
      ((Four<u32>*)market.marks())[quad] = labels;
    });
    return 2 * lowest_rank;
  }

  // Lowers labels, starting from `count` entries.
  __device__ void spread(u32 count) {
    float width = 0.5f, band = width;
    update_stop();
    for (u32 queued_before = 0;; queued_before += count) {
      if (agreed(threadIdx.x + WARP >= blockDim.x)) publish_stop();
      for_each_group(count, [&](u32 slot, bool live) {
        if (live) step(market.entries().get(slot));
      });
      __syncthreads();
      stop = desk.stop;
      const u32 pending = select(min(to_bits(band), stop - 2), queued_before);
      __syncthreads();
      count = desk.queued - queued_before;
      if (agreed(count == 0)) {
        const u32 next = ~(u32)block_max(~pending);
        __syncthreads();
        if (agreed(next >= stop)) return update_stop();
        band = max(band, from_bits(next));
      }
      if (count <= FEW_STEPS) band += width, width = min(width * 1.2f, 1e30f);
      if (count > MANY_STEPS) width = max(width / 2, 0.05f);
    }
  }

  __device__ bool exceeds(u32 row, u32 label, Work value) const {
    const Work paid = market.paid()[row] + raise(label);
    return paid > value + fma(paid, 8 * ROUNDING, (4 + 1e-6f * from_bits(stop)) * market.epsilon);
  }

  // Raises the prices, and returns how many rows wait for new lists, because an unlisted target could now be their
  // best.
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
    if (own_warp() > 0) return;
    const u32 sink = desk.sinks[threadIdx.x];
    const u64 distance = sink == NO_SINK ? 0 : market.parents()[sink] >> 32 << 32 | sink;
    u32 root = sink;
    while (root < market.capacity) root = parents[root];
    bool nearest = sink != NO_SINK;
#pragma unroll 1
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
__device__ __noinline__ u64 place_by_paths(Market market, Team& team, u32 open) {
  __syncthreads();
  Search search{market};
  for_each(open, [&](u32 slot) { market.waiting()[slot] = market.queue().get(slot); });
  refill(market, team, open);
  search.start(open);
  u32 revisions = 1, lists = 0;
  for (u32 count = open;; revisions++) {
    search.spread(count);
    const bool improved = __syncthreads_or(search.improved);
    search.improved = false;
    const u32 waiting = search.raise_prices(open);
    if (open >= MANY_ROWS) lists += waiting;
    const bool enough = revisions == MOST_REVISIONS || lists > ROUGH_LISTS * market.targets;
    if (agreed(waiting == 0 || !improved || enough)) break;
    refill(market, team, waiting);
    count = search.find_shortcuts(waiting);
    if (agreed(count == 0)) break;
    search.restore_prices(waiting);
  }
  search.augment();
  return (u64)revisions * 4 * market.targets;
}
