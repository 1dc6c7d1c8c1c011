// Push-relabel, as in cpu/flow.rs, by a team of blocks.
//
// In a turn, all queued nodes of one side work at once. They read only the other side's labels, write only their own
// arcs and those arcs' mates, and add integers to the other side's excesses, so their order does not matter. A global
// update is a Bellman-Ford search in the same turns. Eight lanes own a node, or a warp if it has many arcs.
//
// An arc has a word, which is its cost above its head's number, and a room, which is twice the mass that it has room for,
// plus one if its mate has room too.
#pragma once
#include "crew.cuh"

constexpr int HEAD_BITS = NODE_BITS + 1;
constexpr u32 NARROW = 8;      // the lanes of a node with few arcs
constexpr u32 ARCS_A_LANE = 4;
constexpr int PLACE_BITS = 7;  // enough for a warp's arcs
// A node with more arcs than a warp holds goes over them at most so often in a turn.
constexpr u32 MAX_PASSES = 4;

__device__ inline u32 head_of(i64 word) { return (u32)word & ((1u << HEAD_BITS) - 1); }
__device__ inline i64 cost_in(i64 word) { return word >> HEAD_BITS; }
__device__ inline i64 atomic_add(i64* to, i64 value) { return atomicAdd((u64*)to, (u64)value); }

template <bool SHARED>
struct Flow {
  NodeArrays nodes;
  const i64* words;
  i64* rooms;
  const u32* mates;
  u32 sources, bits, turn;

  // Four queues take turns: this turn's, the next two, and one that is being emptied.
  __device__ u32& queued(u32 turn) const { return nodes.counters()[turn % 4]; }
  __device__ u32& most_arcs(u32 turn) const { return nodes.counters()[4 + turn % 4]; }
  __device__ u32* queue(u32 turn) const { return nodes.queues() + (turn & 2 ? nodes.nodes : 0) + (turn & 1 ? sources : 0); }
  __device__ void enqueue(u32 turn, u32 node) const { queue(turn)[atomicAdd(&queued(turn), 1)] = node; }
  __device__ void enqueue(u32 node) const { enqueue(turn + (turn % 2 != (node >= sources)), node); }

  // Returns the head's excess before.
  __device__ i64 push(u32 arc, i64 mass) const {
    const i64 left = (rooms[arc] >> 1) - mass;
    const u32 mate = mates[arc];
    const i64 before = atomic_add(&nodes.excesses()[head_of(words[arc])], mass);
    rooms[arc] = left << 1 | 1;
    atomic_add(&rooms[mate], 2 * mass - (left == 0));
    return before;
  }

  // Pushes along the cheapest of the arcs that LANES lanes hold, until the excess is gone. Unless these are all of the
  // node's arcs, it stops at the first that is not open, and returns the label up to which that one stays closed.
  template <u32 LANES>
  __device__ i64 push_along(u32 first, u32 count, bool are_all, i64& excess, i64& label) const {
    const u32 lane = lane_index() % LANES;
    i64 keys[ARCS_A_LANE], best = MAX_I64, last_mass = 0;
#pragma unroll
    for (u32 k = 0; k < ARCS_A_LANE; k++) {
      const u32 place = k * LANES + lane;
      const i64 word = place < count ? words[first + place] : 0, room = place < count ? rooms[first + place] : 0;
      keys[k] = room > 1 ? (cost_in(word) + nodes.labels()[head_of(word)]) * (1 << PLACE_BITS) + place : MAX_I64;
    }
    u32 used = 0, last = ~0u;
    for (bool goes_on = excess > 0; __any_sync(ALL_LANES, goes_on);) {
      best = min(min(keys[0], keys[1]), min(keys[2], keys[3]));
#pragma unroll
      for (u32 step = LANES / 2; step > 0; step /= 2) best = min(best, __shfl_xor_sync(ALL_LANES, best, step));
      goes_on &= best != MAX_I64 && (are_all || best >> PLACE_BITS < label);
      if (!goes_on) continue;
      if (best >> PLACE_BITS >= label) label = (best >> PLACE_BITS) + (1 << bits);
      last = (u32)best % (1 << PLACE_BITS), last_mass = min(excess, rooms[first + last] >> 1);
      excess -= last_mass, goes_on = excess > 0;
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        if (last == k * LANES + lane) keys[k] = MAX_I64, used |= 1 << k;
      }
    }
    __syncwarp();
    for (; used; used &= used - 1) {
      const u32 place = (__ffs(used) - 1) * LANES + lane, arc = first + place;
      const i64 mass = place == last ? last_mass : rooms[arc] >> 1, before = push(arc, mass);
      if (before <= 0 && before + mass > 0) enqueue(turn + 1, head_of(words[arc]));
    }
    __syncwarp();
    return best >> PLACE_BITS;
  }

  // A count of zero stands for no node.
  template <u32 LANES>
  __device__ void discharge(u32 node, u32 first, u32 count) const {
    constexpr u32 HELD = LANES * ARCS_A_LANE;
    i64 excess = count ? nodes.excesses()[node] : 0, label = count ? nodes.labels()[node] : 0;
    if (LANES < WARP) push_along<LANES>(first, count, true, excess, label);
    for (u32 pass = 0; LANES == WARP && pass < MAX_PASSES && excess > 0; pass++) {
      i64 lowest = MAX_I64;
      for (u32 done = 0; done < count && excess > 0; done += HELD) {
        lowest = min(lowest, push_along<LANES>(first + done, min(count - done, HELD), count <= HELD, excess, label));
      }
      if (excess > 0) label = lowest + (1 << bits);
    }
    if (count == 0 || lane_index() % LANES) return;
    nodes.excesses()[node] = excess, nodes.labels()[node] = label;
    if (excess > 0) enqueue(turn + 2, node);
  }

  // Offers a node's distance to those that can push to it.
  template <u32 LANES>
  __device__ void relax(u32 node, u32 first, u32 count, u32 reach) const {
    if (count == 0) return;
    const i64 label = nodes.labels()[node], distance = nodes.distances()[node];
    if (lane_index() % LANES == 0) atomicAnd(&nodes.marks()[node / 32], ~(1u << node % 32));
    for (u32 place = lane_index() % LANES; place < count; place += ARCS_A_LANE * LANES) {
      i64 held[ARCS_A_LANE];
      bool is_open[ARCS_A_LANE];
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        const bool exists = place + k * LANES < count;
        held[k] = exists ? words[first + place + k * LANES] : 0;
        is_open[k] = (exists ? rooms[first + place + k * LANES] : 0) & 1;
      }
      u32 offers[ARCS_A_LANE], known[ARCS_A_LANE];
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        const i64 steps = is_open[k] ? ((label - cost_in(held[k]) - nodes.labels()[head_of(held[k])]) >> bits) + 1 : reach;
        offers[k] = min((u64)(distance + steps), (u64)reach);
      }
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        known[k] = offers[k] < reach ? atomicMin(&nodes.distances()[head_of(held[k])], offers[k]) : 0;
      }
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        const u32 head = head_of(held[k]), bit = 1u << head % 32;
        if (offers[k] < known[k] && !(atomicOr(&nodes.marks()[head / 32], bit) & bit)) enqueue(turn + 1, head);
      }
    }
  }

  // The queue is dealt out to the blocks by warps, so that a short one uses them all.
  template <Phase PHASE>
  __device__ void take_turn(const Team& team, u32 count, u32 reach) const {
    constexpr u32 A_WARP = WARP / NARROW;
    const u32 warp = warp_index() * team.size + team.rank;
    for (u32 start = warp * A_WARP; start < count; start += threads_in(team) / NARROW) {
      const u32 at = start + lane_index() / NARROW, node = at < count ? queue(turn)[at] : 0;
      const u32 first = nodes.firsts()[node], arcs = at < count ? nodes.firsts()[node + 1] - first : 0;
      const bool is_wide = arcs > NARROW * ARCS_A_LANE;
      if (PHASE == PUSH) discharge<NARROW>(node, first, is_wide ? 0 : arcs);
      if (PHASE == SEARCH) relax<NARROW>(node, first, is_wide ? 0 : arcs, reach);
      for (u32 wide = __ballot_sync(ALL_LANES, is_wide && lane_index() % NARROW == 0); wide; wide &= wide - 1) {
        const auto theirs = [&](u32 value) { return __shfl_sync(ALL_LANES, value, __ffs(wide) - 1); };
        const u32 its_node = theirs(node), its_first = theirs(first), its_arcs = theirs(arcs);
        if (its_arcs > WARP * ARCS_A_LANE && lane_index() == 0) atomicMax(&most_arcs(turn + 1), its_arcs);
        if (PHASE == PUSH) discharge<WARP>(its_node, its_first, its_arcs);
        if (PHASE == SEARCH) relax<WARP>(its_node, its_first, its_arcs, reach);
      }
    }
  }

  // Fills every arc whose reduced cost is below −ε.
  __device__ void saturate(Team& team) const {
    for_each(team, nodes.firsts()[nodes.nodes], [&](u32 arc) {
      const u32 tail = head_of(words[mates[arc]]);
      if (cost_in(words[arc]) + nodes.labels()[head_of(words[arc])] - nodes.labels()[tail] >= -(1 << bits)) return;
      const i64 mass = rooms[arc] >> 1;
      if (mass > 0) push(arc, mass), atomic_add(&nodes.excesses()[tail], -mass);
    });
  }

  // Raises the labels by the search's distances, and returns the next search's reach.
  __device__ u32 raise_labels(Team& team, u32 reach) const {
    i64 farthest = 0, balance = 0;
    for_each(team, nodes.nodes, [&](u32 node) {
      if (nodes.excesses()[node] <= 0) return;
      farthest = max(farthest, (i64)nodes.distances()[node]);
      balance += nodes.distances()[node] == reach ? 1 : -1;
    });
    farthest = team_max(team, farthest), balance = team_sum(team, balance);
    for_each(team, nodes.nodes, [&](u32 node) { nodes.labels()[node] += min(farthest, (i64)nodes.distances()[node]) << bits; });
    return balance > 0 ? min(reach, (u32)MAX_REACH / 4) * 4 : max(reach / 2, (u32)MIN_REACH);
  }

  // Goes on with the state's flow for very roughly `budget` microseconds of a small GPU. Returns whether it is complete.
  __device__ bool run(Team& team, State& state, u32 budget) {
    const u32 between = DISCHARGES_BETWEEN_UPDATES * nodes.nodes;
    for (u32 spent = 0; spent < budget;) {
      const u32 count = queued(turn);
      const bool is_empty = count == 0 && queued(turn + 1) == 0;
      if (is_empty && state.phase == PUSH) return true;
      if (is_empty || (state.phase == PUSH && state.work >= between)) {
        team.sync();
        for_each(team, 8, [&](u32 at) { nodes.counters()[at] = 0; });
        if (state.phase == SATURATE) saturate(team);
        if (state.phase == SEARCH) state.reach = raise_labels(team, state.reach);
        state.phase = state.phase == PUSH ? SEARCH : PUSH, state.work = 0;
        for_each(team, nodes.nodes, [&](u32 node) {
          const i64 excess = nodes.excesses()[node];
          if (state.phase == SEARCH) nodes.distances()[node] = excess < 0 ? 0 : state.reach;
          if (state.phase == SEARCH ? excess < 0 : excess > 0) enqueue(node);
        });
        spent += 20 + nodes.nodes / (256 * team.size);
        continue;
      }
      spent += 4 + (SHARED ? count : count / team.size) / 32 + most_arcs(turn) / 4;
      if (thread_in(team) == 0) queued(turn + 3) = most_arcs(turn + 3) = 0;
      if (state.phase == PUSH) {
        state.work += count + (between + TURNS_BETWEEN_UPDATES - 1) / TURNS_BETWEEN_UPDATES;
        take_turn<PUSH>(team, count, 0);
      } else {
        take_turn<SEARCH>(team, count, state.reach);
      }
      turn++;
      SHARED ? __syncthreads() : team.sync();
    }
    return false;
  }
};

// With SHARED, the team is one block, and keeps the nodes' arrays in its shared memory meanwhile.
template <bool SHARED>
__device__ inline bool run_flow(Team& team, Pair& pair, u32 budget) {
  State& state = pair.state;
  const NodeArrays kept = pair.network(), nodes{SHARED ? shared_memory : kept.base, kept.nodes};
  const auto copy = [&](const NodeArrays& from, const NodeArrays& to) {
    for_each(team, NodeArrays::bytes(kept.nodes) / 4, [&](u32 at) { ((u32*)to.base)[at] = ((const u32*)from.base)[at]; });
  };
  if (SHARED) copy(kept, nodes);
  Flow<SHARED> flow{nodes, pair.words(), pair.rooms(), pair.mates(), state.nodes(0), state.epsilon_bits, state.turn};
  const bool is_complete = flow.run(team, state, budget);
  state.turn = flow.turn;
  if (SHARED) copy(nodes, kept);
  return is_complete;
}
