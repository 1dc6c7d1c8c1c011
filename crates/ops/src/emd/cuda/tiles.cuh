// Lower bounds on a row's cost plus price in a tile of 32 targets. The plain bound is the cost to the tile's bounding
// box plus the tile's least price, which is called its floor.
//
// When the targets lie far from their bidders, prices fall across a tile by as much as costs rise, and that bound is
// weak. Such a tile also has a tilt: the mean gradient of its owners' costs. A second floor is the least of the prices
// plus that linear function. A bound from it loses only the difference between the tilt and the row's own gradient.
//
// Where prices are not in shared memory, 32 tiles form a supertile, with a box and a floor of its own.
#pragma once
#include "auction.cuh"

// Covers the rounding of tilted bounds, which are worked out in float.
constexpr float MARGIN = 0x1p-19f;
// A tile with fewer owners keeps its tilt.
constexpr u32 MIN_OWNERS = 4;

// For values that are not negative.
__device__ inline Work lowest(Work value) { return from_bits(warp_min(to_bits(value))); }
__device__ inline Work highest(Work value) { return from_bits(warp_max(to_bits(value))); }

struct Box {
  Vec4<Work> low, high;

  __device__ Work bound(const Auction& auction, Point bidder) const {
    const Work cost = auction.box_cost(bidder, {low.at[0], low.at[1], low.at[2]}, {high.at[0], high.at[1], high.at[2]});
    return fma(cost, (Work)bidder.tag, low.at[3]);
  }

  // The box around all lanes' boxes, with no floors.
  __device__ Box of_warp() const {
    return {{warp_min(low.at[0]), warp_min(low.at[1]), warp_min(low.at[2])},
            {warp_max(high.at[0]), warp_max(high.at[1]), warp_max(high.at[2])}};
  }

  // Differences come first, so that rounding is relative to them and not to the coordinates.
  __device__ float half_size(u32 axis) const { return (float)(high.at[axis] - low.at[axis]) / 2; }
  __device__ float centre_from(Work along, u32 axis) const { return (float)(low.at[axis] - along) + half_size(axis); }
};

__device__ inline Box tile_box(const Auction& auction, u32 tile) {
  return {auction.lows()[tile], auction.highs()[tile]};
}

__device__ inline Box* supertile_boxes(const Auction& auction) { return (Box*)auction.column<Supertiles>(); }

__device__ inline Work supertile_bound(const Auction& auction, Point bidder, u32 supertile) {
  return supertile_boxes(auction)[supertile].bound(auction, bidder);
}

// The cost from a point to a box's centre, and its gradient there. Costs are convex, so none lies under that plane.
struct Plane {
  float cost, slope[3];

  __device__ Plane(const Auction& auction, Point from, const Box& box) {
    const float x = box.centre_from(from.x, 0), y = box.centre_from(from.y, 1), z = box.centre_from(from.z, 2);
    const float sum = fma(z, z, fma(y, y, x * x));
    const float scale = (auction.squared ? 1 : rsqrtf(max(sum, 1e-30f))) * (from.tag ? 1 : 0);
    const float steepness = auction.squared ? 2 * scale : scale;
    cost = sum * scale, slope[0] = x * steepness, slope[1] = y * steepness, slope[2] = z * steepness;
  }
};

__device__ inline Work tile_bound(const Auction& auction, Point bidder, u32 tile) {
  const Box box = tile_box(auction, tile);
  const Work level = box.bound(auction, bidder);
  if (!auction.far) return level;
  const Vec4<float> tilt = auction.column<Tilts>()[tile];
  const Plane plane(auction, bidder, box);
  float least = plane.cost * (1 - MARGIN);
#pragma unroll
  for (u32 axis = 0; axis < 3; axis++) {
    const float lost = fma(fabs(plane.slope[axis]), MARGIN, fabs(plane.slope[axis] - tilt.at[axis]));
    least = fma(-lost, box.half_size(axis), least);
  }
  return max(level, box.high.at[3] + least);
}

// Returns the mean cost from one corner of a box to the other.
__device__ __noinline__ double find_boxes(Auction auction) {
  double sum = 0;
  crew_sync();
  for_each_warp(auction.padded() / WARP, [&](u32 tile) {
    const Point point = auction.target_points()[tile * WARP + lane_index()];
    const Box box = Box{{point.x, point.y, point.z}, {point.x, point.y, point.z}}.of_warp();
    if (lane_index() > 0) return;
    auction.lows()[tile] = box.low, auction.highs()[tile] = box.high;
    sum += Box{box.low, box.low}.bound(auction, {box.high.at[0], box.high.at[1], box.high.at[2], true});
  });
  sum = crew_sum(sum);
  crew_sync();
  for_each_warp(SHARED ? 0 : auction.supertiles(), [&](u32 supertile) {
    const Box box = tile_box(auction, min(supertile * WARP + lane_index(), auction.tiles() - 1)).of_warp();
    if (lane_index() == 0) supertile_boxes(auction)[supertile] = box;
  });
  return sum * approximate_reciprocal(auction.tiles());
}

// Also sets each target's tilt offset: what the tilt adds to its price. With `known` there are earlier tilts.
__device__ __noinline__ void find_tilts(Auction auction, bool known) {
  __syncthreads();
  for_each_warp(auction.padded() / WARP, [&](u32 tile) {
    const u32 target = tile * WARP + lane_index();
    const Box box = tile_box(auction, tile);
    const Id row = auction.owners()[target];
    const bool owned = row < auction.bidders;
    const u32 owners = __popc(__ballot_sync(ALL_LANES, owned));
    const Plane plane(auction, auction.bidder_points()[owned ? row : 0], box);
    const Point point = auction.target_points()[target];
    const Work along[] = {point.x, point.y, point.z};
    Vec4<float> tilt = known ? auction.column<Tilts>()[tile] : Vec4<float>{};
    float tilt_offset = -1e-30f;
#pragma unroll
    for (u32 axis = 0; axis < 3; axis++) {
      const float sum = warp_sum(owned ? plane.slope[axis] : 0);
      if (owners >= MIN_OWNERS) tilt.at[axis] = sum * approximate_reciprocal(owners);
      tilt_offset -=
          fma(tilt.at[axis], box.centre_from(along[axis], axis), MARGIN * fabs(tilt.at[axis]) * box.half_size(axis));
    }
    auction.column<TiltOffsets>()[target] = tilt_offset;
    __syncwarp();
    if (lane_index() == 0) auction.column<Tilts>()[tile] = tilt;
  });
}

// The least of eight lanes' values.
__device__ inline Work floor_of(Vec4<Work> four) {
  Work floor = min(min(four.at[0], four.at[1]), min(four.at[2], four.at[3]));
  for (int step = 1; step < 8; step *= 2) floor = min(floor, __shfl_xor_sync(ALL_LANES, floor, step));
  return floor;
}

// A lane's four targets, of the four tiles whose floors a warp finds at once.
struct Quad {
  u32 at;
  Vec4<Work> prices;
  Vec4<float> tilt_offsets{};

  __device__ Quad(const Auction& auction, const Work* from, u32 at) : at(at), prices(((const Vec4<Work>*)from)[at]) {
    if (auction.far) tilt_offsets = ((const Vec4<float>*)auction.column<TiltOffsets>())[at];
  }

  // Returns the plain floor.
  __device__ Work set_floors(const Auction& auction) const {
    const Work floor = floor_of(prices);
    if (at % 8 == 0) auction.lows()[at / 8].at[3] = floor;
    if (!uniformly(auction.far)) return floor;
    Vec4<Work> tilted;
#pragma unroll
    for (u32 one = 0; one < 4; one++) {
      tilted.at[one] = fma(prices.at[one], 1 - 8 * ROUNDING, (Work)tilt_offsets.at[one]);
    }
    if (const Work least = floor_of(tilted); at % 8 == 0) auction.highs()[at / 8].at[3] = least;
    return floor;
  }
};

#if SHARED
// Finds each tile's floors, and copies the prices where asked.
__device__ inline void find_floors(const Auction& auction, const Work* prices, Work* copy) {
#pragma unroll 1
  for (u32 at = threadIdx.x; uniformly(at < auction.padded() / 4); at += blockDim.x) {
    const Quad quad(auction, prices, at);
    if (copy) ((Vec4<Work>*)copy)[at] = quad.prices;
    quad.set_floors(auction);
  }
}
#else
// Finds the floors of all tiles and supertiles. A warp has several loads in flight, and spare ones repeat the last.
__device__ __noinline__ void find_floors(Auction auction) {
  __syncthreads();
  for_each_warp(auction.supertiles(), [&](u32 supertile) {
    Work floor = infinity<Work>();
#pragma unroll 1
    for (u32 step = 8 * supertile; uniformly(step < min(8 * supertile + 8, auction.padded() / 128)); step += 4) {
      auto load = [&](u32 ahead) {
        return Quad(auction, auction.prices(), min(step + ahead, auction.padded() / 128 - 1) * WARP + lane_index());
      };
      const Quad quads[] = {load(0), load(1), load(2), load(3)};
#pragma unroll
      for (const Quad& quad : quads) floor = min(floor, quad.set_floors(auction));
    }
    if (floor = lowest(floor); lane_index() == 0) supertile_boxes(auction)[supertile].low.at[3] = floor;
  });
}
#endif
