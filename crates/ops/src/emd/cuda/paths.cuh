// Places the last open rows along shortest augmenting paths, which bidding would take thousands of
// rounds to find. Eight threads own a step.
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
constexpr u32 MAX_REVISIONS = 64;
// A search from many rows only has to move the prices. It makes at most this many lists for each target.
constexpr u32 ROUGH_LISTS = 2, MANY_ROWS = 1024;
// The band widens and narrows to keep the steps of a round between these.
constexpr u32 FEW_STEPS = 64, MANY_STEPS = 256;
// A small penalty on each edge favours paths of few edges, and every edge has a least length. Both are in epsilons.
constexpr float EDGE_PENALTY = 0.2f, MIN_EDGE = 0.03f;

// A node is a target, standing for its owner, or `capacity` plus an open row.
struct Search {
  const Auction& auction;
  u32 stop;  // the label of the farthest sink
  Work per_epsilon = 1 / auction.epsilon;
  bool improved = false;

  __device__ u32 row_of(u32 node) const {
    return node < auction.capacity ? auction.owners()[node] : node - auction.capacity;
  }

  __device__ Work raise(u32 label) const {
    return ((Work)from_bits(stop) - from_bits(label & ~PASSED_ON)) * auction.epsilon;
  }

  __device__ void start(u32 open) {
    if (crew_thread() < WARP) counters().sinks[threadIdx.x] = NO_SINK;
    count_slots([&] {
      for_each(auction.padded(), [&](u32 target) {
        auction.marks()[target] = UNREACHED | PASSED_ON, auction.parents()[target] = ~0ull;
        if (target >= auction.targets) return;
        const Id row = auction.owners()[target];
        if (row != NO_ROW) auction.paid()[row] = auction.cost(row, target) + auction.prices()[target];
        else atomicMin(counters().sinks + (open <= WARP ? next_slot() : scramble(target) % WARP), target);
      });
    });
    for_each(open, [&](u32 slot) {
      const u32 row = auction.queue().get(slot);
      auction.paid()[row] = auction.least()[row];
      auction.entries().set(slot, {auction.capacity + row, 0});
    });
    crew_sync();
    for_each(open * WARP, [&](u32 at) {
      const u32 row = auction.queue().get(at / WARP), sink = counters().sinks[at % WARP];
      if (sink == NO_SINK) return;
      const Work value = auction.cost(row, sink) + auction.prices()[sink];
      const u32 label = extended(0, min(value - auction.paid()[row], (Work)1e30 * auction.epsilon));
      note({auction.capacity + row}, sink, label, atomicMin(auction.marks() + sink, label));
    });
  }

  // A label always grows along an edge.
  __device__ u32 extended(u32 label, Work excess) const {
    const int sum = to_bits(from_bits(label) + max((float)fma(excess, per_epsilon, (Work)EDGE_PENALTY), MIN_EDGE));
    return max(sum & ~(int)PASSED_ON, (int)label + 2);
  }

  __device__ void note(Entry from, u32 target, u32 label, u32 before) {
    if (label <= before) atomicMin(auction.parents() + target, (u64)label << 32 | from.node);
    improved |= label + 1 < before && label < stop;
  }

  // Passes a label on to its row's candidates.
  __device__ void step(Entry from) {
    const Id row = row_of(from.node);
    if (row == NO_ROW) return;
    const Work paid = auction.paid()[row];
    const ListPart part(auction, row);
    u32 labels[PART_LENGTH], before[PART_LENGTH];
#pragma unroll
    for (u32 at = 0; at < PART_LENGTH; at++) {
      labels[at] = extended(from.key, part.values[at] - paid), before[at] = 0;
      if (labels[at] <= stop) before[at] = atomicMin(auction.marks() + part.targets.at[at], labels[at]);
    }
#pragma unroll
    for (u32 at = 0; at < PART_LENGTH; at++) note(from, part.targets.at[at], labels[at], before[at]);
  }

  // For a whole warp. The atomic read is safe while labels fall.
  __device__ u32 farthest_sink() const {
    const u32 sink = counters().sinks[lane_index()];
    return warp_max(sink == NO_SINK ? 0 : atomicOr(auction.marks() + sink, 0u) & ~PASSED_ON);
  }

  __device__ void update_stop() {
    crew_sync();
    if (crew_warp() == 0) publish_stop();
    if (is_leader()) counters().selected = 0;
    crew_sync();
    stop = counters().stop;
    crew_sync();
  }

  __device__ void publish_stop() const {
    const u32 label = farthest_sink();
    if (lane_index() == 0) counters().stop = label;
  }

  // Enters the labels up to `last` that are yet to be passed on, and returns this thread's lowest such label.
  __device__ u32 select(u32 last, u32 queued_before) {
    // Rotated, a label that has been passed on is above all that have not.
    auto rank = [](u32 label) { return __funnelshift_r(label, label, 1); };
    u32 lowest_rank = UNREACHED / 2;
    for_each(auction.padded() / 4, [&](u32 quad) {
      Vec4<u32> labels = ((const Vec4<u32>*)auction.marks())[quad];
      const u32 low = min(min(rank(labels.at[0]), rank(labels.at[1])), min(rank(labels.at[2]), rank(labels.at[3])));
      lowest_rank = min(lowest_rank, low);
      if (low > last / 2) return;
      u32 count = 0;
#pragma unroll
      for (u32 at = 0; at < 4; at++) count += rank(labels.at[at]) <= last / 2;
      u32 slot = atomicAdd(&counters().selected, count) - queued_before;
#pragma unroll
      for (u32 at = 0; at < 4; at++) {
        if (rank(labels.at[at]) > last / 2) continue;
        auction.entries().set(slot++, {4 * quad + at, labels.at[at]});
        labels.at[at] |= PASSED_ON;
      }
      ((Vec4<u32>*)auction.marks())[quad] = labels;
    });
    return 2 * lowest_rank;
  }

  // Lowers labels, starting from `count` entries.
  __device__ void spread(u32 count) {
    float width = 0.5f, band = width;
    update_stop();
    for (u32 queued_before = 0;; queued_before += count) {
      if (uniformly(crew_thread() + WARP >= crew_threads())) publish_stop();
      for_each_group(count, [&](u32 slot, bool live) {
        if (live) step(auction.entries().get(slot));
      });
      crew_sync();
      stop = counters().stop;
      const u32 pending = select(min(to_bits(band), stop - 2), queued_before);
      crew_sync();
      count = counters().selected - queued_before;
      if (uniformly(count == 0)) {
        const u32 next = ~(u32)crew_max(~pending);
        crew_sync();
        if (uniformly(next >= stop)) return update_stop();
        band = max(band, from_bits(next));
      }
      if (count <= FEW_STEPS * crew_blocks()) band += width, width = min(width * 1.2f, 1e30f);
      if (count > MANY_STEPS * crew_blocks()) width = max(width / 2, 0.05f);
    }
  }

  __device__ bool exceeds(u32 row, u32 label, Work value) const {
    const Work paid = auction.paid()[row] + raise(label);
    return paid > value + fma(paid, 8 * ROUNDING, (4 + 1e-6f * from_bits(stop)) * auction.epsilon);
  }

  // Raises the prices, and returns how many rows wait for new lists, because an unlisted target could now be their
  // best.
  __device__ u32 raise_prices(u32 open) {
    return count_slots([&] {
      for_each(auction.targets + open, [&](u32 at) {
        const bool is_target = at < auction.targets;
        const u32 node = is_target ? at : auction.capacity + auction.queue().get(at - auction.targets);
        const u32 label = is_target ? auction.marks()[at] : 0;
        if (label >= stop) return;
        if (is_target) {
          auction.saved_prices()[at] = auction.prices()[at], auction.prices()[at] += raise(label);
          if (auction.owners()[at] == NO_ROW) return;
        }
        const u32 row = row_of(node);
        if (!exceeds(row, label, auction.bounds()[row])) return;
        const u32 slot = next_slot();
        auction.waiting()[slot] = row, auction.waiting_nodes()[slot] = node;
      });
    });
  }

  // Enters the rows whose new lists hold a shortcut.
  __device__ u32 find_shortcuts(u32 waiting) {
    return count_slots([&] {
      for_each(waiting, [&](u32 slot) {
        const u32 row = auction.waiting()[slot], node = auction.waiting_nodes()[slot];
        const u32 label = node < auction.capacity ? auction.marks()[node] & ~PASSED_ON : 0;
        if (exceeds(row, label, auction.least()[row])) auction.entries().set(next_slot(), {node, label});
      });
    });
  }

  __device__ void restore_prices(u32 waiting) {
    for_each(waiting, [&](u32 slot) {
      const u32 row = auction.waiting()[slot];
      auction.trusted_bounds()[row] = auction.bounds()[row] -= raise(0);
    });
    for_each(auction.targets, [&](u32 target) {
      if (auction.marks()[target] < stop) auction.prices()[target] = auction.saved_prices()[target];
    });
  }

  // Paths from different rows share no node. Each row takes the nearest sink of its tree.
  __device__ void augment() {
    u32* parents = auction.marks();
    for_each(auction.targets, [&](u32 target) { parents[target] = (u32)auction.parents()[target]; });
    crew_sync();
    if (crew_warp() > 0) return;
    const u32 sink = counters().sinks[threadIdx.x];
    const u64 distance = sink == NO_SINK ? 0 : auction.parents()[sink] >> 32 << 32 | sink;
    u32 root = sink;
    while (root < auction.capacity) root = parents[root];
    bool nearest = sink != NO_SINK;
#pragma unroll 1
    for (int lane = 0; lane < WARP; lane++) {
      const bool nearer = __shfl_sync(ALL_LANES, distance, lane) < distance;
      if (__shfl_sync(ALL_LANES, root, lane) == root && nearer) nearest = false;
    }
    for (u32 node = sink; nearest && node < auction.capacity; node = parents[node]) {
      auction.owners()[node] = row_of(parents[node]);
    }
  }
};

struct SearchProgress {
  u32 waiting, revisions = 0, lists = 0, stop = UNREACHED;
};

// Places at least one of the `open` queued rows, and returns the work done. It may pause.
__device__ __noinline__ u64 place_by_paths(Auction auction, Team& team, u32 open) {
  crew_sync();
  auto [waiting, revisions, lists, stop] = kept_or(SearchProgress{open});
  Search search{auction, stop};
  if (!is_paused()) for_each(open, [&](u32 slot) { auction.waiting()[slot] = auction.queue().get(slot); });
  for (;;) {
    refill(auction, team, waiting);
    if (is_paused()) return keep(SearchProgress{waiting, revisions, lists, search.stop}), 0;
    const u32 count = uniformly(revisions == 0) ? open : search.find_shortcuts(waiting);
    if (uniformly(count == 0)) break;
    if (uniformly(revisions++ == 0)) search.start(open);
    else search.restore_prices(waiting);
    search.spread(count);
    const bool improved = crew_any(search.improved);
    search.improved = false;
    waiting = search.raise_prices(open);
    if (open >= MANY_ROWS) lists += waiting;
    const bool enough = revisions == MAX_REVISIONS || lists > ROUGH_LISTS * auction.targets;
    if (uniformly(waiting == 0 || !improved || enough)) break;
  }
  search.augment();
  return (u64)revisions * 4 * auction.targets;
}
