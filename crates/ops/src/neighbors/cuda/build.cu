// Builds the tree of every cloud of one or two batches in one launch. The grid's second axis picks the batch.
//
// A team of blocks orders a cloud along a curve (curve.cuh). Each block then takes its share a tile at a time, may
// split the tile into leaves (split.cuh), and copies the points. A warp makes each node from its 32 children. Only
// levels of several nodes are made. A cloud of one tile is only split, and a very small one is copied by one warp.
//
// With ALL_LARGE there is one batch, and each of its clouds has several tiles. Much less code is then run.
#include "curve.cuh"
#include "split.cuh"

constexpr u32 SMALL_CLOUD = 128;
// With fewer axes, the curve's leaves are nearly as tight as splitting would make them.
constexpr bool ALWAYS_SPLITS = AXES > 4;

// Mirrored in tree.rs.
struct Build {
  const Real* points;
  Clouds clouds;
  CurveWork work;
  Tree tree;
  u32 dims, unused;
};

__device__ inline void store_union(const Node& child, Node* parent) {
  const Node all{child.bounds.over_warp(), warp_min(child.lowest_index)};
  if (lane_index() == 0) store_whole(parent, all);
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

// Makes the leaf that starts at `first`. Each lane brings a row of the cloud, which counts if its place is in the
// cloud.
__device__ inline void build_leaf(const Build& build, u32 cloud, Rows rows, u32 first, u32 index) {
  const u32 at = first + lane_index();
  index = __shfl_sync(ALL_LANES, index, at < rows.size ? lane_index() : 0);
  const Position position = row_of(build.points, build.dims, rows.start + index);
  if (at < rows.size) store_whole(build.tree.entries + rows.start + at, Entry{position, index});
  if (!Bounds::of(position).is_finite()) build.tree.finite[cloud] = false;
  store_union(Node{Bounds::of(position), index}, build.tree.nodes(0, cloud, rows) + first / 32);
}

// The three axes on which a sample of the cloud spreads most.
__device__ inline Projection widest_axes(const Real* cloud, u32 dims, u32 size) {
  Projection projection{cloud, dims};
  if constexpr (AXES > 3) {
    const Position sample = row_of(cloud, dims, u64(size) * lane_index() / WARP);
    Real own = -1;
#pragma unroll
    for (u32 axis = 0; axis < AXES; ++axis) {
      const Real spread = warp_sum(fabs(sample.axis[axis] - warp_sum(sample.axis[axis]) / WARP));
      if (axis == lane_index()) own = fmax(spread, Real(0));
    }
#pragma unroll
    for (u32 rank = 0; rank < 3; ++rank) {
      projection.axes[rank] = __ffs(__ballot_sync(ALL_LANES, own == warp_max(own))) - 1;
      if (projection.axes[rank] == lane_index()) own = -1;
    }
  }
  return projection;
}

__device__ inline void build_tree(const Build& build, Team& team, u32 cloud, Rows rows) {
  __shared__ SplitSpace space;
  const Tree& tree = build.tree;
  const Real* points = build.points + u64(rows.start) * build.dims;
  // A barrier lies between this and the leaves, which may take it back.
  if (team.rank == 0 && threadIdx.x == 0) tree.finite[cloud] = true;
  const bool has_curve = ALL_LARGE || rows.size > TILE;
  if (has_curve) order_cloud(team, build.work, widest_axes(points, build.dims, rows.size), rows);
  u32 begin, end;
  team.share(rows.size, begin, end);
  for (u32 tile = begin; tile < end; tile += TILE) {
    u32 index = min(tile + threadIdx.x, end - 1);
    if (has_curve) index = build.work.order[rows.start + index];
    const u32 count = min(TILE, end - tile);
    if (ALWAYS_SPLITS || !has_curve) index = TileSplitter{space}.split(points, build.dims, index, count);
    const u32 first = tile + warp_index() * WARP;
    if (first < end) build_leaf(build, cloud, rows, first, index);
  }
  if (begin < end && nodes_in_level(rows.size, 1) > 1) {
    build_level(tree, 1, cloud, rows, begin / TILE, nodes_in_level(end, 1));
  }
  if (nodes_in_level(rows.size, 2) == 1) return;
  team.sync();
  if (team.rank > 0) return;
#pragma unroll
  for (u32 level = 2; level < LEVELS; ++level) {
    const u32 nodes = nodes_in_level(rows.size, level);
    if (nodes > 1) build_level(tree, level, cloud, rows, 0, nodes);
  }
}

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  build_trees(const __grid_constant__ Build first, const __grid_constant__ Build second) {
  release_next_kernel();
  const Build& build = !ALL_LARGE && blockIdx.y ? second : first;
  const auto job = [&](Team& team, u32 cloud, Rows rows) { build_tree(build, team, cloud, rows); };
  const bool ordered = for_each_cloud(build.clouds, build.work, job, SMALL_CLOUD);
  if (thread_in_grid() == 0) build.tree.finite[build.clouds.items] = ordered, *build.tree.leftover_count = 0;
  if (ALL_LARGE) return;
  for (u32 cloud = thread_in_grid() / WARP; cloud < build.clouds.items; cloud += gridDim.x * TEAM_WARPS) {
    const Rows rows = ordered ? build.clouds.rows(cloud) : Rows{0, 0};
    if (rows.size > SMALL_CLOUD) continue;
    if (lane_index() == 0) build.tree.finite[cloud] = ordered;
    __syncwarp();
    for (u32 leaf = 0; leaf < rows.size; leaf += WARP) build_leaf(build, cloud, rows, leaf, leaf + lane_index());
  }
}
