// What the kernels of one call share: its arguments, and each pair's state and scratch. The family's mod.rs describes
// the algorithm, and schedule.rs the constants that come as macros.
#pragma once
#include "batch.cuh"

constexpr u32 NO_NODE = (1u << NODE_BITS) - 1;
constexpr double FAR = 0x1p500;  // beyond any scaled coordinate, and its square is finite
constexpr i64 MAX_I64 = 0x7fffffffffffffffll;

struct Cloud {
  const Real* points;
  const Real* weights;  // or null
  Batch batch;
};

// Where each array starts within a pair's scratch, in bytes. Those in twos are for the sources and the targets.
struct Offsets {
  u64 states, partials;
  u64 order[2], starts[2], axes[2], prices[2], remembered[2], tiles[2], groups[2];
  u64 plan, words, rooms, mates, network, matrix;
  u64 stride;
};

struct Problem {
  Cloud clouds[2];
  Offsets offsets;
  char* scratch;
  u32* arrivals;  // the counter of each pair's barrier, which starts at zero
  double tolerance;
  u32 axes, squared, has_matrix;
  u32 first_pair;
  u32 max_nodes[2];  // multiples of a warp
  u32 max_arcs;      // both directions count
  u32 unused;
};

enum Stage : u32 { START, SCAN, BUILD, FLOW, DESCEND, WRITE, DONE };
enum Phase : u32 { SATURATE, PUSH, SEARCH, COMPLETE };

// How far a flow has come.
struct Progress {
  Phase phase;
  u32 epsilon_bits, turn, work, reach, is_reversed;
};

// All that a pair carries from one launch to the next, beside its arrays.
struct State {
  Stage stage;
  u32 level, flows, spread, entries, seed, barrier_goal, converged;
  u32 points[2], shifts[2];
  u32 unfinished[2];  // set by the first or second scan, if it has run out of time
  Progress progress;
  i64 total;
  double scale, bound, gap, unit, cleared_cost;

  __device__ u32 nodes(int side) const { return (points[side] + (1u << shifts[side]) - 1) >> shifts[side]; }
  // The sides take turns to be scanned first; see cpu/mod.rs.
  __device__ u32 first_side() const { return flows % 2; }
  __device__ u32 all_nodes() const { return nodes(0) + nodes(1); }
};
static_assert(sizeof(State) <= STATE_BYTES);

// A move between two nodes. A plan's entries are sorted by their sources.
struct alignas(16) Entry {
  u32 source, target;
  i64 mass;
};

struct Point {
  double x, y, z;
};

// A tile is a warp's worth of nodes, and a group a warp's worth of tiles. Nodes with no mass are left out.
struct Box {
  double low[3], high[3];
  double floor;  // the least price
};

__device__ inline double squared_distance(Point a, Point b) {
  const double x = a.x - b.x, y = a.y - b.y, z = a.z - b.z;
  return x * x + y * y + z * z;
}

// As in schedule.rs.
__device__ inline double rounded_up(double price) { return price + fabs(price) / (1ll << MARGIN_BITS); }

__device__ inline u32 mix(u32 a, u32 b, u32 seed) {
  u32 hash = a * 0x9e3779b1u ^ b * 0x85ebca77u ^ seed;
  hash = (hash ^ hash >> 15) * 0x2c1b3c6du;
  return (hash ^ hash >> 13) * 0x297a2d39u;
}

// Floats order as signed integers where they are positive, and against unsigned ones where they are negative.
__device__ inline void atomic_min(double* to, double value) {
  const i64 bits = __double_as_longlong(value);
  bits >= 0 ? (void)atomicMin((i64*)to, bits) : (void)atomicMax((u64*)to, (u64)bits);
}

__device__ inline void atomic_max(double* to, double value) {
  const i64 bits = __double_as_longlong(value);
  bits >= 0 ? (void)atomicMax((i64*)to, bits) : (void)atomicMin((u64*)to, (u64)bits);
}

struct alignas(16) QueueSize {
  u32 narrow, wide;
  u32 most_arcs;  // of a wide node in the turn before
  u32 unused;
};

// The arrays over a network's nodes, which are the sources and then the targets. They are one piece of memory, which a
// block can copy to its shared memory.
struct NodeArrays {
  char* base;
  u32 nodes;

  __device__ static u32 bytes(u32 nodes) { return 32 * nodes + (nodes + 31) / 32 * 4 + 68; }
  __device__ QueueSize* queue_sizes() const { return (QueueSize*)base; }  // four
  __device__ i64* labels() const { return (i64*)(queue_sizes() + 4); }
  __device__ i64* excesses() const { return labels() + nodes; }
  __device__ u32* distances() const { return (u32*)(excesses() + nodes); }
  __device__ u32* queues() const { return distances() + nodes; }     // two for each side
  __device__ u32* firsts() const { return queues() + 2 * nodes; }    // where each node's arcs start, and their number
  __device__ u32* marks() const { return firsts() + nodes + 1; }      // a bit for each node
};

struct Pair {
  const Problem& problem;
  char* scratch;
  u32 item;
  State state;

  __device__ Pair(const Problem& problem, u32 index)
    : problem(problem), scratch(problem.scratch + index * problem.offsets.stride), item(problem.first_pair + index) {}

  // Each of the two kernels reads one state and writes the other, so that a late block still finds the old one.
  __device__ State& after_advance() const { return *(State*)(scratch + problem.offsets.states); }
  __device__ State& after_flow() const { return *(State*)(scratch + problem.offsets.states + STATE_BYTES); }
  __device__ u32* order(int side) const { return (u32*)(scratch + problem.offsets.order[side]); }
  // The mass before each point of the order, and then the total.
  __device__ i64* starts(int side) const { return (i64*)(scratch + problem.offsets.starts[side]); }
  __device__ double* axis(int side, u32 at) const {
    return (double*)(scratch + problem.offsets.axes[side]) + at * problem.max_nodes[side];
  }
  // They are infinite for nodes with no mass, which so take no part.
  __device__ double* prices(int side) const { return (double*)(scratch + problem.offsets.prices[side]); }
  // The partner that last drove each node's price up, or NO_NODE.
  __device__ u32* remembered(int side) const { return (u32*)(scratch + problem.offsets.remembered[side]); }
  __device__ Box* tiles(int side) const { return (Box*)(scratch + problem.offsets.tiles[side]); }
  __device__ Box* groups(int side) const { return (Box*)(scratch + problem.offsets.groups[side]); }
  __device__ Entry* plan() const { return (Entry*)(scratch + problem.offsets.plan); }
  __device__ double* matrix() const { return (double*)(scratch + problem.offsets.matrix); }
  // The arcs; see flow.cuh. Between flows, other steps borrow these three.
  __device__ i64* words() const { return (i64*)(scratch + problem.offsets.words); }
  __device__ i64* rooms() const { return (i64*)(scratch + problem.offsets.rooms); }
  __device__ u32* mates() const { return (u32*)(scratch + problem.offsets.mates); }
  __device__ NodeArrays network() const { return {scratch + problem.offsets.network, state.all_nodes()}; }
  // The scans' lists, and which of them are made.
  __device__ u32* list(int side, u32 node) const { return mates() + (side * state.nodes(0) + node) * CANDIDATES; }
  __device__ u32* scanned(int side) const { return network().distances() + side * state.nodes(0); }

  __device__ i64 first_row(int side) const { return (i64)item * problem.clouds[side].batch.max_rows; }
  __device__ const Real* coordinates(int side, u32 at) const {
    return problem.clouds[side].points + (first_row(side) + order(side)[at]) * problem.axes;
  }

  __device__ i64 start(int side, u32 node) const {
    return starts(side)[min(node << state.shifts[side], state.points[side])];
  }
  __device__ i64 mass(int side, u32 node) const { return start(side, node + 1) - start(side, node); }
  __device__ Point point(int side, u32 node) const {
    return {axis(side, 0)[node], axis(side, 1)[node], axis(side, 2)[node]};
  }

  // Coarse levels see the first three axes only.
  __device__ bool has_further_axes() const { return problem.axes > 3 && state.level == 0; }
  __device__ double further_axes(u32 source, u32 target) const {
    if (problem.has_matrix) return matrix()[(u64)source * state.points[1] + target];
    const Real *from = coordinates(0, source), *to = coordinates(1, target);
    double sum = 0;
    for (u32 at = 3; at < problem.axes; at++) {
      const double side = from[at] * state.scale - to[at] * state.scale;
      sum += side * side;
    }
    return sum;
  }

  __device__ double cost_of(double sum) const { return problem.squared ? sum : sqrt(sum); }
  __device__ double cost(u32 source, u32 target) const {
    const double sum = squared_distance(point(0, source), point(1, target));
    return cost_of(has_further_axes() ? sum + further_axes(source, target) : sum);
  }
};
