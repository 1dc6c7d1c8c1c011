// Earth mover's distance by an auction with epsilon-scaling, finished along shortest paths.
//
// A team of blocks owns a pair of clouds from start to end. Its first block bids and searches, which is
// bound by latency; the others join in whenever many rows need new candidates. For any prices p, the
// sum over rows of min(cost + p), less the sum of p, is at most the optimum: that is the lower bound.
#include "batch.cuh"
#include "phases.cuh"

// One side of the problem. Small clouds come with no `order`. Mirrored in mod.rs.
struct Side {
  const Real* points;
  const u32* order;
  Batch batch;
};

// All but `cost` are null together. Mirrored in mod.rs.
struct Results {
  Real *cost, *lower_bound;
  bool* converged;
  i64* assignment;
  Real* distances;
};

struct Cloud {
  Span span;
  const Real* points;
  const u32* order;

  __device__ Cloud(const Side& side, u32 item, u32 axes) : span(side.batch.span(item)) {
    points = side.points + span.first * axes, order = side.order ? side.order + span.first : nullptr;
  }

  __device__ u32 row_at(u32 position) const { return order ? order[position] : position; }

  __device__ void keep_unmarked(const u32* marks, u32* rows) {
    span.count = list_marks(marks, span.count, 0, rows);
    for_each(span.count, [&](u32 at) { rows[at] = row_at(rows[at]); });
    order = rows;
    __syncthreads();
  }

  // Infinite if any value is not finite.
  __device__ double magnitude(u32 axes) const {
    Real largest = 0;
#pragma unroll 1
    for (u64 at = threadIdx.x; at < (u64)span.count * axes; at += blockDim.x) {
      largest = points[at] == points[at] ? max(largest, fabs(points[at])) : infinity<Real>();
    }
    return largest;
  }
};

// Copies a cloud in curve order. Its last point stands in for dummy rows and padding.
__device__ inline void load(const Auction& auction, const Cloud& cloud, bool as_targets, u32 axes, double scale) {
  for_each(auction.padded(), [&](u32 at) {
    const u32 count = cloud.span.count;
    const Real* values = cloud.points + (u64)cloud.row_at(min(at, count - 1)) * axes;
    auto along = [&](u32 axis) { return (Work)(axis < axes ? values[axis] * scale : 0); };
    const Point point{along(0), along(1), along(2), as_targets ? scramble(at + 1) : at < count};
    (as_targets ? auction.target_points() : auction.bidder_points())[at] = point;
    for (u32 axis = 3; WIDE && axis < axes; axis++) auction.extra(axis - 3, as_targets)[at] = along(axis);
  });
}

// For distances that are not squared, some optimal matching pairs the points that coincide. Calls `pair` with the
// positions of each such pair, and removes them from the clouds.
template <typename Pair>
__device__ inline void pair_equal_points(const Auction& auction, Cloud& bidders, Cloud& targets, Pair pair) {
  // Equal points are mostly consecutive, so the k-th bidder after the first with some hash is compared with the k-th
  // target after the first with that hash.
  const u32 slots = 4 * auction.targets;
  u32* firsts = (u32*)auction.candidates(0);
  auto first = [&](Point point, bool of_targets) {
    auto mixed = [](u32 hash, Work along) { return scramble(hash + to_bits((float)along + 0.0f)); };
    const u32 hash = mixed(mixed(mixed(0, point.x), point.y), point.z);
    return firsts + 2 * __umulhi(hash, slots) + of_targets;
  };
  for_each(2 * slots, [&](u32 slot) { firsts[slot] = auction.targets; });
  __syncthreads();
  for_each(auction.targets, [&](u32 at) {
    atomicMin(first(auction.target_points()[at], true), at);
    if (at < auction.bidders) atomicMin(first(auction.bidder_points()[at], false), at);
    auction.marks()[at] = 0;
  });
  __syncthreads();
  for_each(auction.bidders, [&](u32 row) {
    const u32* both = first(auction.bidder_points()[row], false);
    const u32 target = row - both[0] + both[1];
    const bool equal = target < auction.targets && auction.exact_cost(row, target) == 0;
    auction.kept()[row] = equal;
    if (equal) auction.marks()[target] = 1, pair(row, target);
  });
  bidders.keep_unmarked(auction.kept(), auction.remaining(false));
  targets.keep_unmarked(auction.marks(), auction.remaining(true));
}

// A power of two that brings `magnitude` near 2^40, where squared distances are farthest from both overflow and
// underflow.
__device__ inline double scale_for(double magnitude) {
  const int exponent = (int)(to_bits(magnitude) >> 52) - 1023;
  return from_bits((u64)(1023 + min(40 - exponent, 1000)) << 52);
}

// Pair p is x[p] with y[p], or with `columns`, x[p / columns] with y[p % columns].
// `counters` are the next pair's ticket and each team's barrier. They start at zero if either is needed.
extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    solve_pairs(Side x, Side y, u32 axes, u32 pairs, u32 columns, double tolerance, u32 squared, u32 effort,
                u32 team_size, u32 capacity, u8* scratch, u64 team_bytes, u32* counters, Results results) {
  const u32 team_index = blockIdx.x / team_size, rank = blockIdx.x % team_size;
  Team team{{counters + 1 + team_index, team_size}};
  Auction auction{scratch + team_index * team_bytes, capacity, WIDE ? axes - 3 : 0, squared};
  if (rank > 0) return run_helper(auction, team, rank);

  for (u32 pair = team_index; pair < pairs;) {
    const Cloud from(x, columns ? pair / columns : pair, axes), to(y, columns ? pair % columns : pair, axes);
    const double magnitude = block_max(max(from.magnitude(axes), to.magnitude(axes)));
    const bool bad = from.span.bad || to.span.bad || magnitude == infinity<double>();
    const bool swapped = from.span.count > to.span.count;
    Cloud bidders = swapped ? to : from, targets = swapped ? from : to;
    const Real blank = bad ? not_a_number<Real>() : 0;
    if (results.assignment) {
      for_each(x.batch.max_rows, [&](u32 row) {
        results.assignment[from.span.first + row] = -1, results.distances[from.span.first + row] = blank;
      });
    }
    double cost = blank, lower = blank;
    bool converged = !bad;
    if (!bad && bidders.span.count > 0) {
      const double scale = scale_for(magnitude), inverse = 1 / scale;
      auto unscaled = [&](double value) { return value * inverse * (squared ? inverse : 1); };
      auto report = [&](u32 row, u32 target, double distance) {
        if (!results.assignment) return;
        const u32 ends[] = {bidders.row_at(row), targets.row_at(target)};
        const i64 at = from.span.first + (swapped ? ends[1] : ends[0]);
        results.assignment[at] = swapped ? ends[0] : ends[1], results.distances[at] = distance;
      };
      const u32 count = bidders.span.count;
      for (bool reduced = squared; bidders.span.count > 0; reduced = true) {
        auction.bidders = bidders.span.count, auction.targets = targets.span.count;
        team.refills = 0, team.tilted = false;
#pragma unroll 1
        for (u32 side = 0; side < 2; side++) load(auction, side ? targets : bidders, side, axes, scale);
        __syncthreads();
        if (reduced || !is_tied(auction, 0)) break;
        pair_equal_points(auction, bidders, targets, [&](u32 row, u32 target) { report(row, target, 0); });
      }
      Proof proof{0, true};
      double sum = 0;
      if (bidders.span.count > 0) {
        for_each(LISTED, [&](u32 at) { auction.costs(auction.bidders)[at] = 0; });
        proof = Schedule{auction, team, tolerance, effort}.solve();
        for_each(auction.targets, [&](u32 target) {
          const u32 row = auction.kept()[target];
          if (row >= auction.bidders) return;
          const double distance = auction.exact_cost(row, target);
          sum += distance, report(row, target, unscaled(distance));
        });
      }
      sum = block_sum(sum);
      cost = unscaled(sum / count), lower = unscaled(min(proof.lower, sum) / count);
      converged = proof.converged;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      results.cost[pair] = cost;
      if (results.converged) results.lower_bound[pair] = lower, results.converged[pair] = converged;
      const u32 teams = gridDim.x / team_size;
      block.parked = teams < pairs ? teams + atomicAdd(counters, 1u) : pairs;
    }
    __syncthreads();
    pair = block.parked;
  }
  stop_helpers(auction, team);
}
