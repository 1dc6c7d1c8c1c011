// Orders each cloud of a batch along a Hilbert curve.
//
// The rows are cut into equal shares, one a block. The blocks whose first row lies in a cloud are that cloud's team,
// and a cloud that holds no such row goes to the block whose share it lies in. A team finds the cloud's box, gives each
// point the number of its cell on the curve and radix-sorts those. If many points then share cells, it sorts again on a
// finer grid that ignores far outliers. The order is a permutation whatever the coordinates are.
#pragma once
#include "radix.cuh"
#include "box.cuh"
#include "clouds.cuh"

constexpr u32 WORD_LEVELS = 10;  // the levels of the curve that fit in one key
constexpr u32 CROWDED_CELL = 128;       // this many points in one cell make its neighbourhood slow to search

using CurvePoint = PositionIn<3>;
using CurveBounds = BoundsIn<3>;

// The three axes of a cloud that the curve runs through. One that the cloud lacks is zero.
struct Projection {
  const Real* first_row;
  u32 dims;
  u32 axes[3] = {0, 1, 2};

  __device__ CurvePoint at(u32 row) const {
    const Real* from = first_row + u64(row) * dims;
    return {{from[axes[0]], dims > 1 ? from[axes[1]] : Real(0), dims > 2 ? from[axes[2]] : Real(0)}};
  }
};

// Mirrored in cuda.rs. The arrays have one entry a row; `arrivals` and `partials` one a block.
struct CurveWork {
  u32 *order, *spare_order, *keys, *spare_keys, *arrivals;
  Partial* partials;
  u32 share, unused;
};

// Calls `job(team, cloud, rows)` for each cloud of over `skipped` rows that this block has a part in. Bad offsets would
// make the blocks disagree about their teams, so then nothing is called and the result is false.
template <class Job>
__device__ inline bool for_each_cloud(const Clouds& clouds, const CurveWork& work, Job job, u32 skipped = 0) {
  if (clouds.packed) {
    bool bad = false;
    for (u32 cloud = threadIdx.x; cloud < clouds.items; cloud += TEAM_THREADS) {
      bad |= clouds.span(cloud).bad;
    }
    if (__syncthreads_or(bad)) return false;
  }
  const u32 begin = blockIdx.x * work.share, end = min(begin + work.share, clouds.all_rows());
  if (begin >= end) return true;
  for (u32 cloud = clouds.cloud_of(begin); cloud < clouds.items && clouds.start(cloud) < end; ++cloud) {
    // The lanes look ahead, as there may be thousands of small clouds.
    const u32 ahead = cloud + lane_index();
    const u32 stops = __ballot_sync(ALL_LANES, ahead + 1 >= clouds.items || clouds.rows(ahead).size > skipped);
    cloud += stops ? __ffs(stops) - 1 : WARP - 1;
    const Rows rows = clouds.rows(cloud);
    if (rows.size <= skipped || rows.start >= end) continue;
    const u32 first = (rows.start + work.share - 1) / work.share;
    const u32 past = (rows.start + rows.size + work.share - 1) / work.share;
    if (first == past ? rows.start < begin : blockIdx.x < first || blockIdx.x >= past) continue;
    Team team{first == past ? 0 : blockIdx.x - first, max(1u, past - first), work.arrivals + first,
              work.partials + first};
    job(team, cloud, rows);
  }
  return true;
}

__device__ inline CurveBounds block_bounds(const CurveBounds& own) {
  __shared__ CurveBounds of_warps[TEAM_WARPS];
  const CurveBounds of_warp = own.over_warp();
  __syncthreads();
  if (lane_index() == 0) of_warps[warp_index()] = of_warp;
  __syncthreads();
  return of_warps[lane_index()].over_warp();
}

// The box around a cloud. A NaN counts as infinite, so that it shows in the box.
__device__ inline CurveBounds cloud_bounds(Team& team, const Projection& points, u32 size) {
  u32 begin, end;
  team.share(size, begin, end);
  CurveBounds bounds = CurveBounds::empty();
#pragma unroll 4
  for (u32 row = begin + threadIdx.x; row < end; row += TEAM_THREADS) {
    CurvePoint point = points.at(row);
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) point.axis[axis] = fmin(point.axis[axis], infinity<Real>());
    bounds.include(CurveBounds::of(point));
  }
  bounds = block_bounds(bounds);
  if (team.size == 1) return bounds;
  if (threadIdx.x == 0) *reinterpret_cast<CurveBounds*>(team.partials[team.rank].bounds) = bounds;
  team.sync();
  for (u32 member = threadIdx.x; member < team.size; member += TEAM_THREADS) {
    bounds.include(*reinterpret_cast<const CurveBounds*>(team.partials[member].bounds));
  }
  return block_bounds(bounds);
}

__device__ inline Real warp_median(Real value) {
  u32 lower = 0;
#pragma unroll 1
  for (u32 lane = 0; lane < 32; ++lane) lower += __shfl_sync(ALL_LANES, value, lane) < value;
  return warp_max(lower <= 16 ? value : -infinity<Real>());
}

// Shrinks `bounds` to a large multiple of a sample's median absolute deviation, around the sample's median.
__device__ inline CurveBounds without_outliers(CurveBounds bounds, const Projection& points, u32 size) {
  const CurvePoint sample = points.at(u64(size) * (lane_index()) / 32);
  Real centre[3], away = 0;
#pragma unroll
  for (u32 axis = 0; axis < 3; ++axis) {
    centre[axis] = warp_median(sample.axis[axis]);
    away = fmax(away, fabs(sample.axis[axis] - centre[axis]));
  }
  const Real reach = 4096 * warp_median(away);
  if (!(reach > 0)) return bounds;
#pragma unroll
  for (u32 axis = 0; axis < 3; ++axis) {
    bounds.low[axis] = fmax(bounds.low[axis], centre[axis] - reach);
    bounds.high[axis] = fmin(bounds.high[axis], centre[axis] + reach);
  }
  return bounds;
}

// The place of a point's cell on the curve through the cube around `bounds`, by Skilling's construction.
__device__ inline u64 hilbert_code(const CurvePoint& point, const CurveBounds& bounds, Real cells_per_unit,
                                   u32 levels) {
  u32 cell[3];
#pragma unroll
  for (u32 axis = 0; axis < 3; ++axis) {
    const Real scaled = (point.axis[axis] - bounds.low[axis]) * cells_per_unit;
    cell[axis] = u32(fmin(fmax(scaled, Real(0)), Real((1u << levels) - 1)));
  }
  u64 code = 0;
  for (u32 bit = 1u << (levels - 1); bit; bit /= 2) {
    u32 octant = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
      const bool upper = cell[axis] & bit;
      const u32 swapped = upper ? 0 : (cell[0] ^ cell[axis]) & (bit - 1);
      cell[0] ^= upper ? bit - 1 : swapped;
      if (axis > 0) cell[axis] ^= swapped;
      octant = 2 * octant + upper;
    }
    code = code << 3 | octant;
  }
#pragma unroll
  for (u32 step = 1; step < 64; step *= 2) code ^= code >> step;
  return code;
}

// Whether more than an eighth of the sorted keys sit in crowded cells. Every block looks at the same keys.
__device__ inline bool is_crowded(const u32* keys, u32 size) {
  if (size <= 4 * CROWDED_CELL) return false;
  const u32 probe = u64(size - CROWDED_CELL) * threadIdx.x / TEAM_THREADS;
  return __syncthreads_count(keys[probe] == keys[probe + CROWDED_CELL]) > TEAM_THREADS / 8;
}

// Writes the cloud's part of `work.order`, for the whole team to read, and returns the cloud's box.
__device__ inline CurveBounds order_cloud(Team& team, const CurveWork& work, const Projection& points, Rows rows) {
  __shared__ RadixSpace<u32> space;
  const CurveBounds bounds = cloud_bounds(team, points, rows.size);
  u32 begin, end;
  team.share(rows.size, begin, end);

  // Sort 0 is the coarse one. Sorts 1 and 2 take the low and the high word of the fine code.
  CurveBounds grid = bounds;
  for (u32 sort = 0; sort < 3; ++sort) {
    const u32 passes = sort > 0 || rows.size > 32768 ? 4 : 3;
    const u32 levels = sort > 0 ? 2 * WORD_LEVELS : passes == 4 ? WORD_LEVELS : 8;
    const auto keys = [&](u32 pass) { return ((passes - pass) % 2 ? work.spare_keys : work.keys) + rows.start; };
    const auto order = [&](u32 pass) { return ((passes - pass) % 2 ? work.spare_order : work.order) + rows.start; };

    Real side = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) side = fmax(side, grid.high[axis] - grid.low[axis]);
    const Real cells_per_unit = Real(1u << levels) / side;
    for (u32 at = begin + threadIdx.x; at < end; at += TEAM_THREADS) {
      const CurvePoint point = points.at(sort == 2 ? order(0)[at] : at);
      const u64 code = hilbert_code(point, grid, cells_per_unit, levels);
      keys(0)[at] = u32(sort == 2 ? code >> 3 * WORD_LEVELS : code) & ((1u << 3 * WORD_LEVELS) - 1);
    }
    __syncthreads();
#pragma unroll 1
    for (u32 pass = 0; pass < passes; ++pass) {
      const u32* values = pass == 0 && sort < 2 ? nullptr : order(pass);
      radix_pass(team, space, keys(pass), values, keys(pass + 1), order(pass + 1), rows.size, 8 * pass, DIGITS - 1);
      team.sync();
    }
    if (sort > 0) continue;
    if (!is_crowded(keys(passes), rows.size)) break;
    grid = without_outliers(bounds, points, rows.size);
    team.sync();  // the others may still be probing the keys
  }
  return bounds;
}
