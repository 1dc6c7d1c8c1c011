// Goes on with each pair's flow, as flow.cuh describes, and takes a complete one as the next plan. A team of blocks
// owns a pair. If the nodes' arrays fit in shared memory, the team is one block, which keeps them there meanwhile.
#include "boxes.cuh"
#include "network.cuh"

// As in cpu/network.rs.
template <int SIDE>
__device__ inline void mend_prices(Team& team, const Pair& pair) {
  for_each(team, pair.state.entries, [&](u32 at) {
    const Entry entry = pair.plan()[at];
    const u32 own = SIDE ? entry.target : entry.source, other = SIDE ? entry.source : entry.target;
    if (entry.mass < pair.mass(SIDE, own)) return;
    pair.prices(SIDE)[own] = rounded_up(-pair.cost(entry.source, entry.target) - pair.prices(1 - SIDE)[other]);
  });
}

// Takes a complete flow as the plan, and its labels into the prices. A flow with too many arcs goes on with a smaller
// ε.
__device__ inline void adopt_flow(Team& team, Pair& pair) {
  State& state = pair.state;
  const NodeArrays nodes = pair.network();
  const u32 sources = state.nodes(0), forward_arcs = nodes.firsts()[sources];
  const auto has_flow = [&](u32 arc) { return pair.rooms()[arc] & 1; };
  i64 used = 0;
  for_each(team, forward_arcs, [&](u32 arc) { used += has_flow(arc); });
  if (team_sum(team, used) <= state.points[0] + state.points[1] + nodes.nodes) {
    state.entries = running_sums(team, forward_arcs, has_flow, [&](u32 arc, i64 at) {
      if (!has_flow(arc)) return;
      const u32 mate = pair.mates()[arc];
      pair.plan()[at] = {head_of(pair.words()[mate]), head_of(pair.words()[arc]) - sources, pair.rooms()[mate] >> 1};
    });
  } else if (state.progress.epsilon_bits > 0) {
    begin_flow(state, state.progress.epsilon_bits - 2);
    return;
  }
  const u32 median = first_where(sources, [&](u32 node) { return pair.start(0, node + 1) > state.total / 2; });
  const i64 origin = nodes.labels()[median];
  for_each(team, nodes.nodes, [&](u32 node) {
    const double change = (nodes.labels()[node] - origin) * state.unit;
    double& price = node < sources ? pair.prices(0)[node] : pair.prices(1)[node - sources];
    price = rounded_up(node < sources ? price - change : price + change);
  });
  state.flows++;
  state.first_side() == 0 ? mend_prices<1>(team, pair) : mend_prices<0>(team, pair);
  prepare_scans(team, pair);
}

template <bool SHARED>
__device__ inline Progress run_flow(Team& team, const Pair& pair, u32 budget) {
  const NodeArrays kept = pair.network(), nodes{SHARED ? shared_memory : kept.base, kept.nodes};
  const auto copy = [&](const char* from, char* to) {
    for_each(team, NodeArrays::bytes(kept.nodes) / 4, [&](u32 at) { ((u32*)to)[at] = ((const u32*)from)[at]; });
  };
  // The compiler can then leave out the barrier between blocks.
  if (SHARED) team.rank = 0, team.size = team.barrier.blocks = 1;
  if (SHARED) copy(kept.base, nodes.base);
  Flow flow{nodes, pair.words(), pair.rooms(), pair.mates(), pair.state.nodes(0), pair.state.progress};
  flow.run(team, budget);
  if (SHARED) copy(nodes.base, kept.base);
  return flow.progress;
}

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  continue_flows(const __grid_constant__ Problem problem, u32 budget, u32 shared_bytes) {
  Pair pair(problem, blockIdx.y);
  State& state = pair.state = pair.after_advance();
  const bool fits = NodeArrays::bytes(state.all_nodes()) <= shared_bytes;
  Team team = team_of(pair, fits ? 1 : state.all_nodes() / NODES_A_BLOCK + 1);
  if (team.rank >= team.size) return;
  if (state.stage == FLOW) {
    const Progress progress = fits ? run_flow<true>(team, pair, budget) : run_flow<false>(team, pair, budget);
    // Reading the state again spares the flow's registers.
    state = pair.after_advance(), state.progress = progress;
    if (progress.phase == COMPLETE) adopt_flow(team, pair);
  }
  save(team, state, pair.after_flow());
}
