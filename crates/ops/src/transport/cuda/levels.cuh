// The masses of a pair's points, and the step from one level to the next. cpu/masses.rs and cpu/nodes.rs explain both.
#pragma once
#include "order.cuh"

__device__ inline double weight(const Pair& pair, int side, u32 row) {
  const Real* weights = pair.problem.clouds[side].weights;
  return weights ? weights[pair.first_row(side) + row] : 1;
}

__device__ inline void make_masses(Team& team, Pair& pair, int side, u32 count, double largest) {
  constexpr double ONE = 0x1p40;
  // Each share waits in the place of its sum.
  i64* starts = pair.starts(side);
  i64 high = 0, low = 0, heaviest = 0, sum = 0;
  for_each(team, count, [&](u32 at) {
    const double share = weight(pair, side, pair.order(side)[at]) / largest;
    const i64 digits = share * ONE;
    high += digits, low += (i64)((share * ONE - digits) * ONE);
    if (share == 1) heaviest = max(heaviest, (i64)(count - at));
    starts[at] = __double_as_longlong(share);
  });
  high = team_sum(team, high), low = team_sum(team, low), heaviest = count - team_max(team, heaviest);
  const double factor = pair.state.total / ((high + low / ONE) / ONE);
  for_each(team, count, [&](u32 at) { sum += starts[at] = (i64)(__longlong_as_double(starts[at]) * factor + 0.5); });
  const i64 rest = pair.state.total - team_sum(team, sum);
  if (thread_in(team) == 0) starts[count] = pair.state.total;
  const auto mass = [&](u32 at) { return starts[at] + (at == heaviest ? rest : 0); };
  running_sums(team, count, mass, [&](u32 at, i64 before) { starts[at] = before; });
}

// Checks the input, and makes a plan between two nodes that hold everything. The scale of a bad pair is NaN.
__device__ inline Stage start(Team& team, Pair& pair) {
  const Problem& problem = pair.problem;
  State& state = pair.state;
  double magnitude = 0, largest[2];
  i64 product = 1;
#pragma unroll 1
  for (int side = 0; side < 2; side++) {
    const Span span = problem.clouds[side].batch.span(pair.item);
    const Real* values = problem.clouds[side].points + span.first * problem.axes;
    bool is_bad = span.bad;
    for (i64 at = thread_in(team); at < (i64)span.count * problem.axes; at += threads_in(team)) {
      const Real value = fabs(values[at]);
      is_bad |= !(value < infinity<Real>());
      magnitude = max(magnitude, (double)value);
    }
    double most = 0;
    i64 positive = 0;
    for_each(team, span.count, [&](u32 row) {
      const double value = weight(pair, side, row);
      is_bad |= !(value >= 0 && value < infinity<double>());
      most = max(most, value), positive += value > 0;
    });
    most = team_max(team, most), product *= team_sum(team, positive);
    const bool are_too_small = sizeof(Real) == 4 ? most < 0x1p-126 : most == 0;  // as in request.rs
    if (is_bad || (span.count > 0 && are_too_small)) magnitude = infinity<double>();
    side ? (largest[1] = most, state.points[1] = span.count) : (largest[0] = most, state.points[0] = span.count);
  }
  magnitude = team_max(team, magnitude);
  const int exponent = min(40 + 1023 - (int)(to_bits(magnitude) >> 52), 1000);
  state.converged = magnitude < infinity<double>();
  state.scale = state.converged ? from_bits((u64)(exponent + 1023) << 52) : not_a_number<double>();
  if (!state.converged || product == 0) return WRITE;

  state.total = product << (__clzll(product) - 4);
#pragma unroll 1
  for (int side = 0; side < 2; side++) {
    const u32 count = side ? state.points[1] : state.points[0];
    make_order(team, pair, side, count);
    make_masses(team, pair, side, count, side ? largest[1] : largest[0]);
  }
  if (thread_in(team) == 0) pair.plan()[0] = {0, 0, state.total};
  team.sync();
  state.entries = 1, state.shifts[0] = state.shifts[1] = NODE_BITS, state.converged = false;
  while (max(state.points[0], state.points[1]) > (u32)COARSEST_NODES << state.level) state.level += LEVEL_STEP;
  state.level += LEVEL_STEP;
  return DESCEND;
}

// As `shifts` in schedule.rs.
template <int SIDE>
__device__ inline u32 shift_of(const State& state) {
  const u32 most = (((max(state.points[0], state.points[1]) - 1) >> state.level) + 1) * 3 / 2;
  u32 shift = 0;
  while (shift < state.level && ((state.points[SIDE] - 1) >> shift) + 1 > most) shift++;
  return shift;
}

// Puts each node at its centre of mass. A warp sums a large node, and a thread a small one.
template <int SIDE>
__device__ inline void make_nodes(Team& team, const Pair& pair, double price) {
  const u32 shift = pair.state.shifts[SIDE], lanes = 1 << shift >= WARP ? WARP : 1;
  for_each(team, pair.state.nodes(SIDE) * lanes, [&](u32 task) {
    const u32 node = lanes > 1 ? task / WARP : task, lane = task & (lanes - 1);
    const double mass = pair.mass(SIDE, node);
    double sums[3] = {};
    for (u32 at = (node << shift) + lane; mass > 0 && at < min((node + 1) << shift, pair.state.points[SIDE]);
         at += lanes) {
      const double share = (pair.starts(SIDE)[at + 1] - pair.starts(SIDE)[at]) / mass;
      const Real* point = pair.coordinates(SIDE, at);
#pragma unroll
      for (u32 axis = 0; axis < 3; axis++) {
        sums[axis] += axis < pair.problem.axes ? point[axis] * pair.state.scale * share : 0;
      }
    }
#pragma unroll
    for (u32 axis = 0; axis < 3; axis++) {
      const double sum = lanes > 1 ? warp_sum(sums[axis]) : sums[axis];
      if (lane == 0) pair.axis(SIDE, axis)[node] = sum;
    }
    if (lane > 0) return;
    pair.prices(SIDE)[node] = mass > 0 ? price : infinity<double>(), pair.remembered(SIDE)[node] = NO_NODE;
  });
}

// Cuts the plan's entries wherever a finer node ends. `steps` are the powers of two of children in a parent.
__device__ inline void split_plan(Team& team, Pair& pair, u32 source_step, u32 target_step) {
  const u32 entries = pair.state.entries;
  Entry* plan = pair.plan();
  const KeySort sort(pair, (pair.state.nodes(1) - 1) >> target_step);
  for_each(team, entries, [&](u32 at) { sort.input()[at] = plan[at].target; });
  sort.run(team, entries);

  // Where each entry starts in the sources' mass, and in the targets'.
  i64 *from = pair.words(), *to = from + entries;
  Entry* pieces = (Entry*)(to + entries);
  running_sums(team, entries, [&](u32 at) { return plan[at].mass; }, [&](u32 at, i64 sum) { from[at] = sum; });
  const auto sorted_mass = [&](u32 at) { return plan[sort.origins()[at]].mass; };
  running_sums(team, entries, sorted_mass, [&](u32 at, i64 sum) { to[sort.origins()[at]] = sum; });

  const auto cut = [&](u32 at, Entry* out) {
    const Entry entry = plan[at];
    u32 source = entry.source << source_step, target = entry.target << target_step;
    i64 count = 0;
    for (i64 done = 0; done < entry.mass; count++) {
      i64 source_left, target_left;
      while ((source_left = pair.start(0, source + 1) - from[at] - done) <= 0) source++;
      while ((target_left = pair.start(1, target + 1) - to[at] - done) <= 0) target++;
      const i64 mass = min(entry.mass - done, min(source_left, target_left));
      if (out) out[count] = {source, target, mass};
      done += mass;
    }
    return count;
  };
  const auto count_pieces = [&](u32 at) { return cut(at, nullptr); };
  pair.state.entries = running_sums(team, entries, count_pieces, [&](u32 at, i64 sum) { cut(at, pieces + sum); });
  for_each(team, pair.state.entries, [&](u32 at) { plan[at] = pieces[at]; });
}

__device__ inline void descend(Team& team, Pair& pair) {
  State& state = pair.state;
  const bool is_first = state.shifts[0] == NODE_BITS;
  state.level -= LEVEL_STEP, state.flows = 0, state.spread = 1;
  state.bound = 0, state.cleared_cost = infinity<double>();
  const u32 source_step = state.shifts[0] - shift_of<0>(state), target_step = state.shifts[1] - shift_of<1>(state);
  state.shifts[0] -= source_step, state.shifts[1] -= target_step;

  make_nodes<1>(team, pair, is_first ? 0 : -infinity<double>());
  for_each(team, is_first ? 0 : state.entries, [&](u32 at) {
    const Entry entry = pair.plan()[at];
    const u32 end = min((entry.target + 1) << target_step, state.nodes(1));
    for (u32 target = entry.target << target_step; target < end; target++) {
      const double cost = pair.cost_of(squared_distance(pair.point(0, entry.source), pair.point(1, target)));
      atomic_max(&pair.prices(1)[target], -pair.prices(0)[entry.source] - cost);
    }
  });
  make_nodes<0>(team, pair, 0);
  split_plan(team, pair, source_step, target_step);
}
