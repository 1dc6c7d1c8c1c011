// All of the solver but its scans and flows. The family's mod.rs describes the algorithm.
//
// A team of blocks owns a pair. The host queues a fixed number of steps and does not wait. A step is this kernel, the
// flows and the two scans, and each of them returns at once for a pair that is at another stage. Flows and scans pause
// after a budget of work, so that no launch runs long. The last launch ends every pair with the plan that it has by
// then.
#include "boxes.cuh"
#include "levels.cuh"
#include "network.cuh"

struct Results {
  Real* cost;
  Real* lower_bound;
  bool* converged;
  i64* sources;
  i64* targets;
  Real* masses;
  u64 width;
};

__device__ inline void clear_prices(Team& team, const Pair& pair) {
  const u32 sources = pair.state.nodes(0);
  for_each(team, pair.state.all_nodes(), [&](u32 node) {
    double& price = node < sources ? pair.prices(0)[node] : pair.prices(1)[node - sources];
    if (price < infinity<double>()) price = 0;
  });
}

// Measures the gap after both scans, and decides what comes next. It follows `Measure` in schedule.rs.
__device__ inline Stage judge(Team& team, Pair& pair) {
  State& state = pair.state;
  double cost = 0, gap = 0, magnitude = 0, squares = 0;
  for_each(team, state.entries, [&](u32 at) {
    const Entry entry = pair.plan()[at];
    const double own = pair.cost(entry.source, entry.target), mass = entry.mass;
    const double p = pair.prices(0)[entry.source], q = pair.prices(1)[entry.target];
    const double slack = own + p + q, size = own + fabs(p) + fabs(q);
    const double beyond_rounding = max(slack - size / (1ll << ROUNDING_BITS), 0.0);
    cost += mass * own, gap += mass * slack, magnitude += mass * size;
    squares += mass * beyond_rounding * beyond_rounding;
  });
  const double share = 1.0 / state.total;
  cost = team_sum(team, cost) * share, gap = team_sum(team, gap) * share, magnitude = team_sum(team, magnitude) * share;
  if (state.flows > 0 && 2 * gap > state.gap) state.spread = min(state.spread * SPREAD_STEP, (u32)MAX_SPREAD);
  state.gap = gap, state.bound = max(state.bound, cost - gap);

  const bool is_finest = state.level == 0;
  const double tolerance = is_finest ? pair.problem.tolerance : COARSE_PERCENT / 100.0;
  const double unproven = cost - state.bound - tolerance * state.bound;
  const bool is_rounding = unproven <= magnitude / (1ll << ROUNDING_BITS);
  const bool are_large = magnitude > cost * (1ll << LARGE_PRICE_BITS);
  const bool is_proven = is_rounding && !(unproven > 0 && are_large && 2 * cost < state.cleared_cost);
  state.converged = is_finest && is_proven;
  if (is_proven || state.flows == (is_finest ? MAX_FLOWS : COARSE_FLOWS)) return is_finest ? WRITE : DESCEND;
  if (is_rounding) {
    state.cleared_cost = cost, state.flows++;
    clear_prices(team, pair), prepare_scans(team, pair);
    return SCAN;
  }
  const double enough = tolerance * cost * (EPSILON_PERCENT / 100.0) / state.spread;
  const double wanted = min(max(enough, gap * (1.0 / FASTEST_FALL)), gap * (1.0 / SLOWEST_FALL));
  state.unit = max(wanted, team_sum(team, squares) * share / gap / (1 << SLACK_BITS)) / (1 << EPSILON_BITS);
  return BUILD;
}

__device__ inline void write_results(Team& team, const Pair& pair, const Results& results) {
  const State& state = pair.state;
  const double total = max(state.total, 1ll);
  double cost = 0;
  for_each(team, results.width, [&](u32 at) {
    const bool is_used = at < state.entries;
    const Entry entry = is_used ? pair.plan()[at] : Entry{};
    const u64 place = pair.item * results.width + at;
    results.sources[place] = is_used ? (i64)pair.order(0)[entry.source] : -1;
    results.targets[place] = is_used ? (i64)pair.order(1)[entry.target] : -1;
    results.masses[place] = entry.mass / total;
    if (is_used) cost += entry.mass * pair.cost(entry.source, entry.target);
  });
  cost = team_sum(team, cost) / total;
  if (thread_in(team) > 0) return;
  const auto unscaled = [&](double value) { return value / state.scale / (pair.problem.squared ? state.scale : 1); };
  results.cost[pair.item] = unscaled(cost);
  results.lower_bound[pair.item] = unscaled(min(state.bound, cost));
  results.converged[pair.item] = state.converged;
}

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  advance(const __grid_constant__ Problem problem, const __grid_constant__ Results results, u32 is_first, u32 is_last) {
  Pair pair(problem, blockIdx.y);
  State& state = pair.state = is_first ? State{} : pair.after_flow();
  Team team = team_of(pair, is_first ? gridDim.x : state.all_nodes() / NODES_A_BLOCK + 1);
  if (team.rank >= team.size) return;

  if (state.stage == START) state.stage = start(team, pair);
  if (state.stage == SCAN && !state.unfinished[0] && !state.unfinished[1]) state.stage = judge(team, pair);
  if (is_last && state.stage != DONE && state.stage != WRITE) state.stage = state.level > 0 ? DESCEND : WRITE;
  if (state.stage == BUILD) build_network(team, pair), state.stage = FLOW;
  while (state.stage == DESCEND) {
    descend(team, pair);
    if (!is_last) prepare_scans(team, pair);
    if (is_last && state.level == 0) state.stage = WRITE;
  }
  if (state.stage == WRITE) write_results(team, pair, results), state.stage = DONE;
  state.unfinished[0] = state.unfinished[1] = 0;
  save(team, state, pair.after_advance());
}
