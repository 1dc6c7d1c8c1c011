// Lifts all prices at once, so that they fall towards the free targets from everywhere. Bids would take many rounds to
// do that, since each raises one price by little more than epsilon.
//
// A target stands for its owner. Its label is the least extra cost at which the owner can move on and, through a chain
// of evictions, end at a free target. Labels spread backwards along the lists from direct edges to the free targets.
// They have one fixed point, so the timing of threads does not show in the result.
#pragma once
#include "bids.cuh"

// A label is the bits of a float, in epsilons. Its lowest bit says that it is yet to be passed on.
constexpr u32 PENDING = 1;
// Added to each edge, it leaves a fall in prices that bids follow.
constexpr float SLOPE = 0.1f;
// A round passes on the labels that are within this distance and this share of the lowest pending one.
constexpr float BAND = 2, BAND_SHARE = 0.25f;
// The passes between two barriers, the consecutive targets that a warp takes, and a thread's loads in flight.
constexpr u32 PASSES = 3, RUN = 4, EDGES_AT_ONCE = 4;

// The target that an edge comes from, below the leading bits of the edge's length.
struct Edge {
  static constexpr float SHORTEST = 0x1p-6f, LONGEST = 0x1p25f;
  static constexpr u32 SHORTEST_BITS = (127 - 6) << 23, DROPPED_BITS = 16;
  u32 bits;

  __device__ static Edge of(u32 from, float length) {
    return {(to_bits(min(length, LONGEST)) - SHORTEST_BITS) >> DROPPED_BITS << ROW_BITS | from};
  }

  __device__ u32 from() const { return bits & ((1u << ROW_BITS) - 1); }
  __device__ float length() const { return from_bits((bits >> ROW_BITS << DROPPED_BITS) + SHORTEST_BITS); }
};

struct Lift {
  const Auction& auction;
  const Work per_epsilon = 1 / auction.epsilon;
  u32* const labels = auction.marks();
  // The edges into each target lie between these.
  u32 *const starts = auction.waiting(), *const ends = auction.waiting_nodes();
  Edge* const edges = (Edge*)auction.column<Edges>();

  __device__ float length_of(Work excess) const {
    return min(max((float)fma(excess, per_epsilon, (Work)SLOPE), Edge::SHORTEST), 1e30f);
  }

  __device__ float label_of(u32 target) const { return from_bits(labels[target] & ~PENDING); }

  // The direct edges keep a label from rising where lists miss a shortcut.
  __device__ void start() const {
    // In float, which some GPUs are far quicker at. Differences come first, so that rounding is relative to them.
    Vec4<float>* sinks = (Vec4<float>*)auction.column<Entries>();
    auto placed = [origin = auction.target_points()[auction.targets / 2]](Point point, Work price) {
      return Vec4<float>{float(point.x - origin.x), float(point.y - origin.y), float(point.z - origin.z), (float)price};
    };
    const u32 count = count_slots([&] {
      for_each(auction.padded(), [&](u32 target) {
        labels[target] = ends[target] = 0;
        if (target >= auction.targets || auction.owners()[target] != NO_ROW) return;
        sinks[next_slot()] = placed(auction.target_points()[target], auction.prices()[target]);
      });
    });
    for_each(auction.targets, [&](u32 target) {
      const Id row = auction.owners()[target];
      if (row == NO_ROW) return;
      const Vec4<float> from = placed(auction.bidder_points()[row], 0);
      const float weight = row < auction.bidders;
      float least = infinity<float>();
#pragma unroll 4
      for (u32 at = 0; at < count; at++) {
        const Vec4<float> sink = sinks[at];
        const float x = from.at[0] - sink.at[0], y = from.at[1] - sink.at[1], z = from.at[2] - sink.at[2];
        least = min(least, fma(auction.from_squared(fma(z, z, fma(y, y, x * x))), weight, sink.at[3]));
      }
      const Work paid = auction.paid()[row] = auction.cost(row, target) + auction.prices()[target];
      labels[target] = to_bits(length_of(least - paid)) | PENDING;
    });
    crew_sync();
  }

  // Calls `visit(to, edge)` for each listed edge that is shorter than its row's direct edge.
  template <typename Visit>
  __device__ void for_each_edge(Visit visit) const {
    for_each_group(auction.targets, [&](u32 from, bool live) {
      const Id row = auction.owners()[from];
      if (!live || row == NO_ROW) return;
      const ListPart part(auction, row);
      const Work paid = auction.paid()[row];
      const float direct = label_of(from);
#pragma unroll
      for (u32 at = 0; at < PART_LENGTH; at++) {
        const float length = length_of(part.values[at] - paid);
        if (length < direct && part.targets.at[at] != from) visit(part.targets.at[at], Edge::of(from, length));
      }
    });
  }

  __device__ void reverse_edges() const {
    for_each_edge([&](u32 to, Edge) { atomicAdd(ends + to, 1u); });
    count_slots([&] { for_each(auction.padded(), [&](u32 to) { starts[to] = ends[to] = next_slots(ends[to]); }); });
    for_each_edge([&](u32 to, Edge edge) { edges[atomicAdd(ends + to, 1u)] = edge; });
    crew_sync();
  }

  // Passes on the pending labels up to `band`, and returns this thread's lowest pending one. Some targets are in
  // thousands of lists, so a warp shares out the edges of its 32 targets evenly.
  __device__ float pass_on(float band) const {
    float lowest = infinity<float>();
    for_each_warp(auction.tiles(), [&](u32 turn) {
      // Neighbours fall due together, so a warp has short runs from all over the cloud.
      const u32 to = (lane_index() / RUN * auction.tiles() + turn) * RUN + lane_index() % RUN;
      const u32 seen = *(volatile u32*)(labels + to);
      if (seen & PENDING) lowest = min(lowest, from_bits(seen));
      const bool due = seen & PENDING && from_bits(seen) <= band;
      if (!uniformly(due)) return;
      const u32 end = due ? ends[to] : 0, all = due ? end - starts[to] : 0;
      const float label = due ? from_bits(atomicAnd(labels + to, ~PENDING) & ~PENDING) : 0;
      const u32 running = warp_running_sum(all), total = __shfl_sync(ALL_LANES, running, WARP - 1);
      for (u32 done = 0; uniformly(done < total); done += EDGES_AT_ONCE * WARP) {
        Edge some[EDGES_AT_ONCE];
        u32 lanes[EDGES_AT_ONCE] = {};
#pragma unroll
        for (u32 at = 0; at < EDGES_AT_ONCE; at++) {
          const u32 place = min(done + at * WARP + lane_index(), total - 1);
#pragma unroll
          for (u32 step = WARP / 2; step > 0; step /= 2) {
            if (__shfl_sync(ALL_LANES, running, lanes[at] + step - 1) <= place) lanes[at] += step;
          }
          some[at] = edges[__shfl_sync(ALL_LANES, end - running, lanes[at]) + place];
        }
#pragma unroll
        for (u32 at = 0; at < EDGES_AT_ONCE; at++) {
          const u32 through = to_bits(__shfl_sync(ALL_LANES, label, lanes[at]) + some[at].length());
          if (done + at * WARP + lane_index() < total) atomicMin(labels + some[at].from(), through | PENDING);
        }
      }
    });
    return lowest;
  }

  __device__ void spread() const {
    for (float lowest = 0; lowest < infinity<float>();) {
      const float band = fma(lowest, 1 + BAND_SHARE, BAND);
      lowest = infinity<float>();
      for (u32 pass = 0; pass < PASSES; pass++) lowest = min(lowest, pass_on(band));
      lowest = -crew_max(-lowest);
    }
  }

  // Lifts the open rows' bounds, and returns their highest label. No price needs to rise by more.
  __device__ float lift_open_rows(u32 open) const {
    float highest = 0;
    for_each_group(open, [&](u32 slot, bool live) {
      const u32 row = auction.queue().get(slot);
      const ListPart part(auction, row);
      const Work best = part.least();
      float label = infinity<float>();
#pragma unroll
      for (u32 at = 0; at < PART_LENGTH; at++) {
        label = min(label, length_of(part.values[at] - best) + label_of(part.targets.at[at]));
      }
      label = group_min(label), highest = max(highest, label);
      if (live && threadIdx.x % GROUP == 0) auction.trusted_bounds()[row] += label * auction.epsilon;
    });
    return crew_max(highest);
  }
};

// There are as many rows as targets, and `open` of them are queued.
__device__ __noinline__ void lift_prices(Auction auction, u32 open) {
  const Lift lift{auction};
  lift.start(), lift.reverse_edges(), lift.spread();
  const float highest = lift.lift_open_rows(open);
  for_each(auction.targets, [&](u32 target) {
    const Id row = auction.owners()[target];
    if (row == NO_ROW) return;
    const Work raise = min(lift.label_of(target), highest) * auction.epsilon;
    auction.prices()[target] += raise, auction.trusted_bounds()[row] += raise;
  });
}
