// The boxes by which the scans skip distant nodes.
#pragma once
#include "crew.cuh"

// The box around each lane's box. The side that is scanned first gets its floors from that scan.
__device__ inline void store_union(Box box, bool has_floor, Box& to) {
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    box.low[axis] = warp_min(box.low[axis]), box.high[axis] = warp_max(box.high[axis]);
  }
  box.floor = has_floor ? warp_min(box.floor) : infinity<double>();
  if (lane_index() == 0) to = box;
}

template <int SIDE>
__device__ inline void make_boxes(Team& team, const Pair& pair) {
  const Box empty{{FAR, FAR, FAR}, {-FAR, -FAR, -FAR}, infinity<double>()};
  const bool has_floor = SIDE != pair.state.first_side();
  const u32 nodes = pair.state.nodes(SIDE), tiles = (nodes + WARP - 1) / WARP;
  for_each_by_warp(team, tiles, [&](u32 tile) {
    const u32 node = tile * WARP + lane_index();
    Box box = empty;
    if (node < nodes) pair.scanned(SIDE)[node] = 0;
    if (node < nodes && pair.prices(SIDE)[node] < infinity<double>()) {
      const Point point = pair.point(SIDE, node);
      box = {{point.x, point.y, point.z}, {point.x, point.y, point.z}, pair.prices(SIDE)[node]};
    }
    store_union(box, has_floor, pair.tiles(SIDE)[tile]);
  });
  for_each_by_warp(team, (tiles + WARP - 1) / WARP, [&](u32 group) {
    const u32 tile = group * WARP + lane_index();
    Box box = empty;
    if (tile < tiles) box = pair.tiles(SIDE)[tile];
    store_union(box, has_floor, pair.groups(SIDE)[group]);
  });
}

__device__ inline void prepare_scans(Team& team, Pair& pair) {
  make_boxes<0>(team, pair), make_boxes<1>(team, pair);
  pair.state.stage = SCAN, pair.state.seed = mix(pair.state.seed, 1, 0);
}
