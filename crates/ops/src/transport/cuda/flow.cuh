// Push-relabel, as in cpu/flow.rs, by a team of blocks.
//
// In a turn, all queued nodes of one side work at once. They read only the other side's labels, write only their own
// arcs and those arcs' mates, and add integers to the other side's excesses, so their order does not matter. A global
// update is a Bellman-Ford search in the same turns. Eight lanes own a narrow node, which has few arcs, and a warp owns
// a wide one.
//
// An arc has a word, which is its cost above its head's number, and a room, which is twice the mass that it has room
// for, plus one if its mate has room too.
#pragma once
#include "crew.cuh"

constexpr int HEAD_BITS = NODE_BITS + 1;
constexpr u32 NARROW = 8;  // lanes
constexpr u32 ARCS_A_LANE = 4;
constexpr int PLACE_BITS = 7;  // enough for the arcs that a warp holds
// A node with more arcs than a warp holds goes over them at most so often in a turn.
constexpr u32 MAX_PASSES = 4;

__device__ inline u32 head_of(i64 word) { return (u32)word & ((1u << HEAD_BITS) - 1); }
__device__ inline i64 cost_in(i64 word) { return word >> HEAD_BITS; }
__device__ inline i64 atomic_add(i64* to, i64 value) { return atomicAdd((u64*)to, (u64)value); }

// The least key of a node's lanes. Narrow nodes have 32-bit keys, and wide ones 64-bit keys.
__device__ inline u32 least_key(u32 key) {
#pragma unroll
  for (u32 step = NARROW / 2; step > 0; step /= 2) key = min(key, __shfl_xor_sync(ALL_LANES, key, step));
  return key;
}
__device__ inline u64 least_key(u64 key) { return warp_min(key); }

struct Flow {
  NodeArrays nodes;
  i64 *words, *rooms;
  const u32* mates;
  u32 sources;
  Progress progress;

  __device__ u32 turn() const { return progress.turn; }
  __device__ u32 epsilon() const { return 1 << progress.epsilon_bits; }
  __device__ u32 arcs_of(u32 node) const { return nodes.firsts()[node + 1] - nodes.firsts()[node]; }

  // Four queues take turns: this turn's, the next two, and one that is being emptied. Even turns are the sources'.
  // Narrow nodes fill a queue from its start, and wide ones from its end.
  __device__ QueueSize& size_of(u32 turn) const { return nodes.queue_sizes()[turn % 4]; }
  __device__ u32& place_in(u32 turn, bool is_wide, u32 at) const {
    const u32 begin = turn & 1 ? sources : 0, end = turn & 1 ? nodes.nodes : sources;
    return nodes.queues()[(turn & 2 ? nodes.nodes : 0) + (is_wide ? end - 1 - at : begin + at)];
  }
  __device__ void enqueue(u32 turn, u32 node, bool is_wide) const {
    place_in(turn, is_wide, atomicAdd(is_wide ? &size_of(turn).wide : &size_of(turn).narrow, 1)) = node;
  }
  __device__ void enqueue(u32 turn, u32 node) const { enqueue(turn, node, arcs_of(node) > NARROW * ARCS_A_LANE); }

  // `room` is the arc's before the push.
  __device__ void move(u32 arc, u32 mate, i64 room, i64 mass) const {
    const i64 left = (room >> 1) - mass;
    rooms[arc] = left << 1 | 1;
    atomic_add(&rooms[mate], 2 * mass - (left == 0));
  }

  // Pushes along the cheapest of the arcs that LANES lanes hold, until the excess is gone. It raises the label only if
  // these are all of the node's arcs. Otherwise it returns by how much the label could rise. A key is an arc's reduced
  // cost plus ε, above its place. An arc whose key would not fit is left for the node's next turn, as a wide one.
  template <u32 LANES, class Key>
  __device__ Key push_along(u32 first, u32 count, bool are_all, i64& excess, i64& label) const {
    constexpr Key NO_ARC = ~Key(0), TOO_DEAR = NO_ARC >> PLACE_BITS;
    const u32 lane = lane_index() % LANES;
    Key keys[ARCS_A_LANE], best = NO_ARC, raised = 0;
#pragma unroll
    for (u32 k = 0; k < ARCS_A_LANE; k++) {
      const u32 place = k * LANES + lane;
      const i64 word = place < count ? words[first + place] : 0, room = place < count ? rooms[first + place] : 0;
      const u64 rise = room > 1 ? cost_in(word) + nodes.labels()[head_of(word)] - (label - epsilon()) : TOO_DEAR;
      keys[k] = rise < TOO_DEAR ? (Key)rise << PLACE_BITS | place : NO_ARC;
    }
    u32 used = 0, last = ~0u;
    i64 last_mass = 0;
    for (bool goes_on = excess > 0; __any_sync(ALL_LANES, goes_on);) {
      best = least_key(min(min(keys[0], keys[1]), min(keys[2], keys[3])));
      const bool is_open = best >> PLACE_BITS < raised + epsilon();
      goes_on &= best != NO_ARC && (are_all || is_open);
      if (!goes_on) continue;
      if (!is_open) raised = best >> PLACE_BITS;
      last = (u32)best % (1 << PLACE_BITS), last_mass = min(excess, rooms[first + last] >> 1);
      excess -= last_mass, goes_on = excess > 0;
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        if (last == k * LANES + lane) keys[k] = NO_ARC, used |= 1 << k;
      }
    }
    label += raised;
    __syncwarp();
    for (; used; used &= used - 1) {
      const u32 place = (__ffs(used) - 1) * LANES + lane, arc = first + place;
      const u32 mate = mates[arc], head = head_of(words[arc]);
      const i64 room = rooms[arc], mass = place == last ? last_mass : room >> 1;
      const i64 before = atomic_add(&nodes.excesses()[head], mass);
      if (before <= 0 && before + mass > 0) enqueue(turn() + 1, head);
      move(arc, mate, room, mass);
    }
    __syncwarp();
    return best >> PLACE_BITS;
  }

  // A count of zero stands for no node.
  template <u32 LANES>
  __device__ void discharge(u32 node, u32 first, u32 count) const {
    constexpr u32 HELD = LANES * ARCS_A_LANE;
    i64 excess = count ? nodes.excesses()[node] : 0, label = count ? nodes.labels()[node] : 0;
    if constexpr (LANES == NARROW) {
      push_along<LANES, u32>(first, count, true, excess, label);
    } else {
      for (u32 pass = 0; pass < MAX_PASSES && excess > 0; pass++) {
        u64 rise = ~0ull;
        for (u32 done = 0; done < count && excess > 0; done += HELD) {
          rise = min(rise, push_along<LANES, u64>(first + done, min(count - done, HELD), count <= HELD, excess, label));
        }
        if (excess > 0) label += rise;
      }
    }
    if (count == 0 || lane_index() % LANES) return;
    nodes.excesses()[node] = excess, nodes.labels()[node] = label;
    if (excess > 0) enqueue(turn() + 2, node, true);
  }

  // Offers a node's distance to those that can push to it.
  template <u32 LANES>
  __device__ void relax(u32 node, u32 first, u32 count) const {
    if (count == 0) return;
    const u32 reach = progress.reach, bits = progress.epsilon_bits;
    const i64 start = nodes.labels()[node] + ((nodes.distances()[node] + 1ll) << bits);
    if (lane_index() % LANES == 0) atomicAnd(&nodes.marks()[node / 32], ~(1u << node % 32));
    for (u32 place = lane_index() % LANES; place < count; place += ARCS_A_LANE * LANES) {
      u32 heads[ARCS_A_LANE], offers[ARCS_A_LANE], known[ARCS_A_LANE], improved = 0;
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        const u32 arc = first + place + k * LANES;
        const bool exists = place + k * LANES < count;
        const i64 word = exists ? words[arc] : 0;
        const bool is_open = (exists ? (u32)rooms[arc] : 0) & 1;
        heads[k] = head_of(word);
        offers[k] = is_open ? min((u64)(start - cost_in(word) - nodes.labels()[heads[k]]) >> bits, (u64)reach) : reach;
      }
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) {
        known[k] = offers[k] < reach ? atomicMin(&nodes.distances()[heads[k]], offers[k]) : 0;
      }
#pragma unroll
      for (u32 k = 0; k < ARCS_A_LANE; k++) improved |= (offers[k] < known[k]) << k;
      for (; improved; improved &= improved - 1) {
        const u32 head = improved & 1 ? heads[0] : improved & 2 ? heads[1] : improved & 4 ? heads[2] : heads[3];
        const u32 bit = 1u << head % 32;
        if (!(atomicOr(&nodes.marks()[head / 32], bit) & bit)) enqueue(turn() + 1, head);
      }
    }
  }

  template <Phase PHASE, u32 LANES>
  __device__ void visit(u32 at, bool exists) const {
    const u32 node = exists ? place_in(turn(), LANES == WARP, at) : 0;
    const u32 first = nodes.firsts()[node], count = exists ? arcs_of(node) : 0;
    if (LANES == WARP && count > WARP * ARCS_A_LANE && lane_index() == 0) {
      atomicMax(&size_of(turn() + 1).most_arcs, count);
    }
    PHASE == PUSH ? discharge<LANES>(node, first, count) : relax<LANES>(node, first, count);
  }

  // The queue is dealt out to the blocks by warps, so that a short one uses them all. Wide nodes start at the last
  // warp.
  template <Phase PHASE>
  __device__ void take_turn(const Team& team, QueueSize size) const {
    const u32 warp = warp_index() * team.size + team.rank, warps = team.size * TEAM_WARPS;
    for (u32 at = warps - 1 - warp; at < size.wide; at += warps) visit<PHASE, WARP>(at, true);
    for (u32 first = warp * (WARP / NARROW); first < size.narrow; first += warps * (WARP / NARROW)) {
      const u32 at = first + lane_index() / NARROW;
      visit<PHASE, NARROW>(at, at < size.narrow);
    }
  }

  // Fills every arc whose reduced cost is below −ε.
  __device__ void saturate(Team& team) const {
    for_each(team, nodes.firsts()[nodes.nodes], [&](u32 arc) {
      const u32 mate = mates[arc], head = head_of(words[arc]), tail = head_of(words[mate]);
      if (cost_in(words[arc]) + nodes.labels()[head] - nodes.labels()[tail] + epsilon() >= 0) return;
      const i64 room = rooms[arc], mass = room >> 1;
      if (mass == 0) return;
      move(arc, mate, room, mass);
      atomic_add(&nodes.excesses()[head], mass), atomic_add(&nodes.excesses()[tail], -mass);
    });
  }

  // Turns every arc around, and every excess into a lack. The reduced costs stay the same.
  __device__ void reverse(Team& team) {
    for_each(team, nodes.firsts()[sources], [&](u32 arc) {
      const u32 mate = mates[arc];
      const i64 room = rooms[arc], change = 2 * cost_in(words[arc]) * (1 << HEAD_BITS);
      words[arc] -= change, words[mate] += change;
      rooms[arc] = rooms[mate], rooms[mate] = room;
    });
    for_each(team, nodes.nodes, [&](u32 node) { nodes.labels()[node] *= -1, nodes.excesses()[node] *= -1; });
    progress.is_reversed ^= 1;
  }

  __device__ bool is_better_reversed(Team& team) const {
    i64 balance = 0;
    for (u32 node = thread_in(team); node < nodes.nodes; node += threads_in(team)) {
      balance += nodes.excesses()[node] < 0 ? 1 : nodes.excesses()[node] > 0 ? -REVERSAL_RATIO : 0;
    }
    return team_sum(team, balance) > 0;
  }

  // Raises the labels by the search's distances, and sets the next search's reach.
  __device__ void raise_labels(Team& team) {
    u32& reach = progress.reach;
    i64 farthest = 0, balance = 0;
    for_each(team, nodes.nodes, [&](u32 node) {
      if (nodes.excesses()[node] <= 0) return;
      farthest = max(farthest, (i64)nodes.distances()[node]);
      balance += nodes.distances()[node] == reach ? 1 : -1;
    });
    farthest = team_max(team, farthest), balance = team_sum(team, balance);
    for_each(team, nodes.nodes, [&](u32 node) {
      nodes.labels()[node] += min(farthest, (i64)nodes.distances()[node]) << progress.epsilon_bits;
    });
    reach = balance > 0 ? min(reach, (u32)MAX_REACH / 4) * 4 : max(reach / 2, (u32)MIN_REACH);
  }

  // A search starts from the nodes that lack mass, and pushing from those with an excess.
  __device__ void start_next_phase(Team& team) {
    team.sync();
    for_each(team, 4, [&](u32 at) { nodes.queue_sizes()[at] = {}; });
    if (progress.phase == SATURATE) saturate(team);
    if (progress.phase == SEARCH) raise_labels(team);
    const bool searches = progress.phase == PUSH;
    if (searches && is_better_reversed(team)) reverse(team);
    progress.phase = searches ? SEARCH : PUSH, progress.work = 0;
    for_each(team, nodes.nodes, [&](u32 node) {
      const i64 excess = nodes.excesses()[node];
      if (searches) nodes.distances()[node] = excess < 0 ? 0 : progress.reach;
      if (searches ? excess < 0 : excess > 0) enqueue(turn() + (turn() % 2 != (node >= sources)), node);
    });
  }

  // Goes on until the flow is complete, or for very roughly `budget` microseconds of a small GPU.
  __device__ void run(Team& team, u32 budget) {
    const u32 between = DISCHARGES_BETWEEN_UPDATES * nodes.nodes;
    // Work is counted in parts of a microsecond, so that no turn needs a division.
    const u32 parts = 32 * team.size;
    for (i64 left = (i64)budget * parts; left > 0;) {
      const QueueSize size = size_of(turn());
      const u32 count = size.narrow + size.wide;
      // In a turn with no nodes, nothing joins the next queue.
      const bool is_over = count == 0 && size_of(turn() + 1).narrow + size_of(turn() + 1).wide == 0;
      if (is_over && progress.phase == PUSH) {
        if (progress.is_reversed) reverse(team);
        progress.phase = COMPLETE;
        return;
      }
      if (is_over || progress.work >= between) {
        start_next_phase(team);
        left -= 20 * parts + nodes.nodes / 8;
        continue;
      }
      left -= (4 + size.most_arcs / 4) * parts + count;
      if (thread_in(team) == 0) size_of(turn() + 3) = {};
      if (progress.phase == PUSH) {
        progress.work += count + (between + TURNS_BETWEEN_UPDATES - 1) / TURNS_BETWEEN_UPDATES;
        take_turn<PUSH>(team, size);
      } else {
        take_turn<SEARCH>(team, size);
      }
      progress.turn++;
      team.sync();
    }
  }
};
