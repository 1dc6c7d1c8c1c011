// All of the solver but its scans. The family's mod.rs describes the algorithm.
//
// A team of blocks owns a pair. Each launch takes the pair from one scan to the next, or as far as a budget of work allows,
// so that no launch runs long. The host queues a fixed number of launches and does not wait, and those after a pair's
// end return at once. The last one ends every pair, with the plan that it has by then.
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

// A further block needs so many nodes to make up for the cost of the barriers.
constexpr u32 NODES_A_BLOCK = 1024;

// Measures the gap after both scans, and decides what comes next. It follows `Measure` in schedule.rs.
__device__ inline Stage judge(Team& team, Pair& pair) {
  State& state = pair.state;
  double cost = 0, gap = 0, magnitude = 0;
  for_each(team, state.entries, [&](u32 at) {
    const Entry entry = pair.plan()[at];
    const double own = pair.cost(entry.source, entry.target), mass = entry.mass;
    const double p = pair.prices(0)[entry.source], q = pair.prices(1)[entry.target];
    cost += mass * own, gap += mass * (own + p + q), magnitude += mass * (own + fabs(p) + fabs(q));
  });
  const double share = 1.0 / state.total;
  cost = team_sum(team, cost) * share, gap = team_sum(team, gap) * share, magnitude = team_sum(team, magnitude) * share;
  state.gap = gap, state.bound = max(state.bound, cost - gap);

  const bool is_finest = state.level == 0;
  const double tolerance = max(pair.problem.tolerance, is_finest ? 0 : COARSE_PERCENT / 100.0);
  const bool is_proven = cost - state.bound <= tolerance * state.bound + magnitude / (1ll << ROUNDING_BITS);
  state.converged = is_finest && is_proven;
  if (is_proven || state.flows == (is_finest ? MAX_FLOWS : COARSE_FLOWS)) return is_finest ? WRITE : DESCEND;
  const double enough = tolerance * cost * (EPSILON_PERCENT / 100.0);
  state.unit = min(max(enough, gap * (1.0 / FASTEST_FALL)), gap * (1.0 / SLOWEST_FALL)) / (1 << EPSILON_BITS);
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
    results.sources[place] = is_used ? (i64)pair.row(0, entry.source) : -1;
    results.targets[place] = is_used ? (i64)pair.row(1, entry.target) : -1;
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

// `arrivals` has a counter for each pair, which is zero before the first step.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  advance(const __grid_constant__ Problem problem, const __grid_constant__ Results results, u32* arrivals, u32 step,
          u32 is_last, u32 budget, u32 shared_bytes) {
  Pair pair(problem, blockIdx.y);
  State& state = pair.state = step > 0 ? pair.saved(step) : State{};
  const bool fits = NodeArrays::bytes(state.all_nodes()) <= shared_bytes;
  const u32 blocks = step == 0 ? gridDim.x : fits ? 1 : min(gridDim.x, state.all_nodes() / NODES_A_BLOCK + 2);
  if (blockIdx.x >= blocks) return;
  Team team(blockIdx.x, blocks, arrivals + blockIdx.y, (Partial*)(pair.scratch + problem.offsets.partials));
  team.barrier.goal = state.barrier_goal;

  if (state.stage == START) state.stage = start(team, pair);
  if (state.stage == SCAN && !state.unfinished[0] && !state.unfinished[1]) state.stage = judge(team, pair);
  if (state.stage == BUILD) build_network(team, pair), state.stage = FLOW;
  if (state.stage == FLOW && (fits ? run_flow<true>(team, pair, budget) : run_flow<false>(team, pair, budget))) {
    state.stage = adopt_flow(team, pair);
  }
  if (is_last && state.stage != DONE && state.stage != WRITE) state.stage = state.level > 0 ? DESCEND : WRITE;
  while (state.stage == DESCEND) {
    descend(team, pair);
    state.stage = !is_last ? PREPARE : state.level > 0 ? DESCEND : WRITE;
  }
  if (state.stage == PREPARE) {
    prepare_scan<0>(team, pair), prepare_scan<1>(team, pair);
    state.stage = SCAN, state.seed = mix(state.seed, 1, 0);
  }
  if (state.stage == WRITE) write_results(team, pair, results), state.stage = DONE;

  state.barrier_goal = team.barrier.goal, state.unfinished[0] = state.unfinished[1] = 0;
  if (thread_in(team) == 0) pair.saved(step + 1) = state;
}
