// Turns a plan and the scans' lists into a sparse network, as cpu/network.rs does.
#pragma once
#include "flow.cuh"

__device__ inline void begin_flow(State& state, u32 epsilon_bits) {
  state.progress = {SATURATE, epsilon_bits, state.progress.turn, 0, MIN_REACH};
}

// The first place from which `holds` is true.
template <class Predicate>
__device__ inline u32 first_where(u32 count, Predicate holds) {
  u32 low = 0;
  while (low < count) {
    const u32 middle = (low + count) / 2;
    holds(middle) ? count = middle : low = middle + 1;
  }
  return low;
}

// Each entry of the plan and each place of a list is a slot, with a direction from either end. A stable sort of the
// directions by their tails gives each node its arcs, in an order that does not depend on timing.
__device__ inline void build_network(Team& team, Pair& pair) {
  const NodeArrays nodes = pair.network();
  const u32 sources = pair.state.nodes(0), entries = pair.state.entries, slots = entries + CANDIDATES * nodes.nodes;
  const Entry* plan = pair.plan();
  i64 *words = pair.words(), *rooms = pair.rooms();
  u32* mates = pair.mates();

  // A pair that comes twice keeps its first slot. The others sort to the end.
  for_each(team, entries * CANDIDATES, [&](u32 task) {
    const Entry entry = plan[task / CANDIDATES];
    u32 *forward = pair.list(0, entry.source), *backward = pair.list(1, entry.target);
    if (forward[task % CANDIDATES] == entry.target) forward[task % CANDIDATES] = NO_NODE;
    if (backward[task % CANDIDATES] == entry.source) backward[task % CANDIDATES] = NO_NODE;
  });
  const KeySort sort(pair, nodes.nodes);
  for_each(team, slots, [&](u32 slot) {
    u32 source, target;
    if (slot < entries) {
      source = plan[slot].source, target = plan[slot].target;
    } else if (const u32 node = (slot - entries) / CANDIDATES, listed = pair.list(0, 0)[slot - entries];
               node < sources) {
      source = node, target = listed;
    } else {
      source = listed, target = node - sources;
#pragma unroll
      for (u32 k = 0; k < CANDIDATES; k++) {
        if (listed != NO_NODE && pair.list(0, listed)[k] == target) source = NO_NODE;
      }
    }
    const bool is_used = source != NO_NODE && target != NO_NODE;
    sort.input()[slot] = is_used ? source : nodes.nodes;
    sort.input()[slots + slot] = is_used ? sources + target : nodes.nodes;
  });
  sort.run(team, 2 * slots);

  for_each(team, nodes.nodes + 1, [&](u32 node) {
    nodes.firsts()[node] = first_where(2 * slots, [&](u32 at) { return sort.keys()[at] >= node; });
    if (node < nodes.nodes) nodes.labels()[node] = nodes.excesses()[node] = 0;
    // A flow may copy the queues whole.
    if (node < nodes.nodes) nodes.queues()[node] = nodes.queues()[nodes.nodes + node] = 0;
    if (node * 32 < nodes.nodes) nodes.marks()[node] = 0;
    if (node == 0) for (u32 at = 0; at < 4; at++) nodes.queue_sizes()[at] = {};
  });
  const u32 forward_arcs = nodes.firsts()[sources];
  u32 *backward_arcs = (u32*)words, *planned_arcs = nodes.queues();
  for_each(team, forward_arcs, [&](u32 at) {
    backward_arcs[sort.origins()[forward_arcs + at] - slots] = forward_arcs + at;
  });
  for_each(team, forward_arcs, [&](u32 arc) {
    const u32 slot = sort.origins()[arc], mate = backward_arcs[slot];
    mates[arc] = mate, mates[mate] = arc;
    if (slot < entries) planned_arcs[slot] = arc;
  });
  const double per_unit = 1 / pair.state.unit, limit = 1ll << COST_BITS;
  for_each(team, forward_arcs, [&](u32 arc) {
    const u32 source = sort.keys()[arc], head = sort.keys()[mates[arc]], target = head - sources;
    const double slack = pair.cost(source, target) + pair.prices(0)[source] + pair.prices(1)[target];
    const i64 cost = (i64)min(max(slack * per_unit, -limit), limit) + (mix(source, target, 0) >> (32 - NOISE_BITS));
    words[arc] = cost * (1 << HEAD_BITS) + head, words[mates[arc]] = -cost * (1 << HEAD_BITS) + source;
  });
  for_each(team, forward_arcs, [&](u32 arc) {
    const u32 mate = mates[arc];
    rooms[arc] = min(pair.mass(0, head_of(words[mate])), pair.mass(1, head_of(words[arc]) - sources)) << 1;
    rooms[mate] = 1;
  });
  for_each(team, entries, [&](u32 at) {
    const u32 arc = planned_arcs[at];
    const i64 left = (rooms[arc] >> 1) - plan[at].mass;
    rooms[arc] = left << 1 | 1, rooms[mates[arc]] = plan[at].mass << 1 | (left > 0);
  });
  begin_flow(pair.state, EPSILON_BITS);
}
