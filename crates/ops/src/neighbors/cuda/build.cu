// Builds every cloud's tree in one launch. A team of blocks orders a cloud (curve.cuh); each block then copies its
// share of the points in that order, and a warp makes each node from its 32 children. Only levels of several nodes are
// made.
#include "curve.cuh"
#include "tree.cuh"

__device__ inline void store_union(const Node& child, Node* parent) {
  const Node all{child.bounds.over_warp(), warp_min(child.lowest_index)};
  if (lane_index() == 0) *parent = all;
}

// Makes nodes `begin..end` of a level from the level below, which this block has written or waited for.
__device__ inline void build_level(const Tree& tree, u32 level, u32 cloud, Rows rows, u32 begin, u32 end) {
  __syncthreads();
  const Node* children = tree.nodes(level - 1, cloud, rows);
  const u32 last = nodes_in_level(rows.size, level - 1) - 1;
  for (u32 node = begin + warp_index(); node < end; node += TEAM_WARPS) {
    store_union(children[min(32 * node + lane_index(), last)], tree.nodes(level, cloud, rows) + node);
  }
}

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  build_trees(const Real* points, u32 dims, Clouds clouds, CurveWork work, Tree tree) {
  const bool ordered = for_each_cloud(clouds, work, [&](Team& team, u32 cloud, Rows rows) {
    const bool finite = order_cloud(team, work, points, dims, rows).is_finite();
    if (team.rank == 0 && threadIdx.x == 0) tree.finite[cloud] = finite;
    if (!finite) return;
    u32 begin, end;
    team.share(rows.size, begin, end);
    for (u32 first = begin + warp_index() * 32; first < end; first += TEAM_THREADS) {
      const u32 at = first + lane_index(), index = work.order[rows.start + min(at, end - 1)];
      const Position position = position_of(points, dims, rows.start + index);
      if (at < end) tree.entries[rows.start + at] = Entry{position, index};
      store_union(Node{Bounds::of(position), index}, tree.nodes(0, cloud, rows) + first / 32);
    }
    if (begin < end && nodes_in_level(rows.size, 1) > 1) {
      build_level(tree, 1, cloud, rows, begin / 1024, nodes_in_level(end, 1));
    }
    if (nodes_in_level(rows.size, 2) == 1) return;
    team.sync();
    if (team.rank > 0) return;
#pragma unroll
    for (u32 level = 2; level < LEVELS; ++level) {
      const u32 nodes = nodes_in_level(rows.size, level);
      if (nodes > 1) build_level(tree, level, cloud, rows, 0, nodes);
    }
  });
  for (i64 cloud = thread_in_grid(); !ordered && cloud < clouds.items; cloud += gridDim.x * TEAM_THREADS) {
    tree.finite[cloud] = false;
  }
}
