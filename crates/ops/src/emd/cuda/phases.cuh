// Lowers epsilon phase by phase, until the prices prove the best matching good enough.
// The CPU follows the same schedule, in cpu/phases.rs.
#pragma once
#include "paths.cuh"

constexpr u32 MOST_PHASES = 96;
// The last epsilon, as a multiple of the tolerated excess for each row.
constexpr double LAST_EPSILON = 1.7;
// A share of the cost that may stay unproven once the prices have no digits left.
constexpr double NEGLIGIBLE = 1e-8;

struct Certificate {
  double dual;     // the sum of the rows' least values, less all prices
  double error;    // what rounding may have added to it
  double largest;  // of those values
};

// With `fresh` there are no lists yet.
__device__ inline Certificate certify(Market& market, GridBarrier& team, bool fresh) {
  const u32 stale = count_slots([&] {
    if (fresh) return for_each(market.rows, [&](u32 row) { market.waiting()[row] = row; });
    for_each_group(market.rows, [&](u32 row, bool live) {
      const Work bound = market.bounds()[row];
      const Share share(market, row);
      Work best = min(min(share.values[0], share.values[1]), min(share.values[2], share.values[3]));
      for (u32 step = 1; step < GROUP; step *= 2) best = min(best, __shfl_xor_sync(ALL_LANES, best, step));
      if (!live || threadIdx.x % GROUP) return;
      market.least()[row] = best;
      if (best > bound) market.waiting()[next_slot()] = row;
    });
  });
  refill(market, team, fresh ? market.rows : stale);
  double dual = 0, sum = 0, largest = 0;
  for_each(market.targets, [&](u32 at) {
    const double least = at < market.rows ? market.least()[at] : 0;
    dual += least - market.prices()[at], sum += least, largest = max(largest, least);
  });
  return {block_sum(dual), block_sum(sum) * (4 + market.extra_axes) * ROUNDING, block_max(largest)};
}

__device__ __noinline__ double owned_cost(Market market) {
  double sum = 0;
  __syncthreads();
  for_each(market.targets, [&](u32 target) {
    if (Id row = market.owners()[target]; row != NOBODY) sum += market.cost(row, target);
  });
  return block_sum(sum);
}

__device__ inline void keep_matching(const Market& market) {
  for_each(market.targets, [&](u32 target) {
    const Id row = market.owners()[target];
    market.kept()[target] = row == NOBODY ? ~0u : row;
  });
}

// The corner of the bidders' box towards `sign`, 1 or -1.
__device__ __noinline__ Point bidders_corner(Market market, Work sign) {
  Work x = -infinity<Work>(), y = x, z = x;
  for_each(market.bidders, [&](u32 row) {
    const Point point = market.bidder_points()[row];
    x = max(x, sign * point.x), y = max(y, sign * point.y), z = max(z, sign * point.z);
  });
  return {sign * (Work)block_max(x), sign * (Work)block_max(y), sign * (Work)block_max(z)};
}

// Frees every target and sets first prices. With no fillers, each target must be reached from the bidders'
// box: that prices distant targets well, and gives the lower bound that is returned.
__device__ inline double open_market(const Market& market) {
  const Point low = bidders_corner(market, -1), high = bidders_corner(market, 1);
  auto approach = [&](u32 target) {
    return market.bidders == market.targets ? market.box_cost(market.target_points()[target], low, high) : 0;
  };
  double sum = 0, farthest = 0;
  for_each(market.targets, [&](u32 target) {
    const double cost = approach(target);
    sum += cost, farthest = max(farthest, cost);
  });
  const Work top = block_max(farthest);
  for_each(market.padded(), [&](u32 target) {
    market.owners()[target] = NOBODY;
    market.prices()[target] = target < market.targets ? top - approach(target) : infinity<Work>();
  });
  return block_sum(sum) * (1 - 4.0 * ROUNDING);
}

// Equal steps down to the goal, of at most 4, or 16 once little changes any more.
__device__ inline double next_epsilon(double epsilon, double goal, double mean) {
  if (epsilon <= 1.2 * goal) return epsilon / 2;
  const float octaves = __log2f((float)min(epsilon / goal, 1e30));
  const float steps = max(ceilf(octaves / (epsilon < 0.003 * mean ? 4 : 2) - 0.15f), 1.0f);
  return epsilon * approximate_exp2(-octaves / steps);
}

struct Proof {
  double lower;
  bool converged;
};

// Leaves the best matching in `kept`.
__device__ inline Proof solve(Market& market, GridBarrier& team, double tolerance, u32 effort) {
  const u32 bidders = market.bidders, targets = market.targets;
  // Pairing by rank along the curve is a first matching, whose cost sets the scale.
  for_each(targets, [&](u32 target) { market.owners()[target] = NOBODY; });
  __syncthreads();
  for_each(bidders, [&](u32 row) { market.owners()[(u64)row * targets / bidders] = row; });
  double upper = owned_cost(market), lower = 0, cost = upper;
  keep_matching(market);

  // With targets to spare, one phase from zero prices needs no fillers and mostly succeeds.
  bool direct = 16 * targets >= 17 * bidders, fresh = true, whole = false;
  i64 work_left = (i64)effort * (targets + 256);
  for (u32 phase = 0; phase < MOST_PHASES; phase++) {
    if (fresh) {
      lower = max(lower, open_market(market));
      market.rows = direct ? bidders : targets;
      market.epsilon = direct ? 0 : upper / (4.0 * targets);
    }
    if (upper <= (1 + tolerance) * lower) return {lower, true};
    const u32 rows = market.rows;
    const Certificate proof = certify(market, team, fresh);
    lower = max(lower, proof.dual - proof.error);
    const double finest = max(8 * ROUNDING * proof.largest, 1e-36);
    const bool settled = !fresh && whole && cost - proof.dual <= 4 * finest * rows;
    if (upper <= (1 + tolerance + (settled ? NEGLIGIBLE : 0)) * lower) return {lower, true};
    if (work_left <= 0) break;
    // Settled prices are left from a far worse matching, and have too few digits for this one.
    if (settled || (direct && !fresh)) {
      direct = false, fresh = true;
      continue;
    }
    market.epsilon = max(direct ? tolerance * lower / rows : market.epsilon, finest);
    const double epsilon = market.epsilon;
    for_each(targets, [&](u32 target) {
      const Id row = market.owners()[target];
      if (row == NOBODY) return;
      const Work slack = market.cost(row, target) + market.prices()[target] - market.least()[row];
      if (slack > (Work)1.5 * market.epsilon) market.owners()[target] = NOBODY;
    });

    auto goal = [&] { return max(LAST_EPSILON * tolerance * cost / rows, finest); };
    // Bidding leaves a few rows to the path search or to the next phase, which also mends what old lists
    // have missed. Large clouds have longer tails, and gain from more of both.
    const u32 largeness = min(targets / 1500, 16u), leftover = direct ? 0 : 16 + largeness;
    const u32 tail_trust = bidders == targets && epsilon > 1.2 * goal() ? 7 + largeness : TRUST;
    u32 open, before = ~0u, budget = (direct ? 24 : 12) * (targets + 256);
    for (whole = false; (open = queue_open_rows(market)) > 0 && work_left > 0;) {
      const bool stalled = open > 0.6f * before;
      if (direct && before != ~0u) break;
      if (open > leftover && !stalled) {
        work_left -= bid(market, team, open, {leftover, budget, (Work)(16 * upper / bidders), tail_trust});
        before = open, budget = 3 * (targets + 256);
        continue;
      }
      if (open <= leftover && !whole) {
        // Only a phase that may be the last, or that shows the scale to be wrong, is finished.
        cost = owned_cost(market);
        whole = epsilon <= 1.2 * goal() || 8 * cost < epsilon * rows;
        if (!whole) break;
      }
      work_left -= place_by_paths(market, team, open);
      before = ~0u;
    }

    whole = open == 0;
    if (whole && (cost = owned_cost(market)) < upper) upper = cost, keep_matching(market);
    fresh = direct ? !whole : 8 * upper < epsilon * rows;
    direct = direct && whole;
    market.epsilon = next_epsilon(epsilon, goal(), cost / rows);
  }
  return {lower, false};
}
