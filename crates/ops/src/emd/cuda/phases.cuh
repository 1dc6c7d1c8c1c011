// Lowers epsilon phase by phase, until the prices prove the best matching good enough.
// The CPU has a plainer form of this schedule, in cpu/phases.rs.
#pragma once
#include "openings.cuh"
#include "paths.cuh"

constexpr u32 MOST_PHASES = 96;
// The last epsilon, as a multiple of the tolerated excess for each row.
constexpr double LAST_EPSILON = 1.7;
// What pairing by rank may add to the gap, in epsilons for each row.
constexpr float HASTE = 0.15f;
// A share of the cost that may stay unproven once the prices have no digits left.
constexpr double NEGLIGIBLE = 1e-8;
// Clouds are far apart once a row's proven cost is this share of the cost across a tile. The first proof is weak.
constexpr double FAR = 0.45, FAR_AT_FIRST = 0.2;
// Fewer targets have too few tiles to skip.
constexpr u32 LEAST_FAR = 512;

struct Certificate {
  double dual;     // the sum of the rows' least values, less all prices
  double error;    // what rounding may have added to it
  double largest;  // of those values
};

// With `fresh` there are no lists yet.
__device__ __noinline__ Certificate certify(Market market, Team& team, bool fresh) {
  const u32 stale = count_slots([&] {
    if (agreed(fresh)) return for_each(market.rows, [&](u32 row) { market.waiting()[row] = row; });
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

// Pairs the `open` queued rows with the free targets in curve order, unless that widens the gap by over `allowed`.
__device__ __noinline__ bool place_by_rank(Market market, u32 open, double allowed) {
  u32 *marks = market.marks(), *rows = market.waiting(), *targets = market.waiting_nodes();
  for_each(open, [&](u32 slot) { marks[market.queue().get(slot)] = 1; });
  __syncthreads();
  for_each(market.rows, [&](u32 row) { marks[row] ^= 1; });
  list_marks(marks, market.rows, 0, rows);
  for_each(market.targets, [&](u32 target) { marks[target] = market.owners()[target] != NOBODY; });
  list_marks(marks, market.targets, 0, targets);
  double excess = 0;
  for_each(open, [&](u32 slot) {
    excess += market.cost(rows[slot], targets[slot]) + market.prices()[targets[slot]] - market.least()[rows[slot]];
  });
  if (block_sum(excess) > allowed) return false;
  for_each(open, [&](u32 slot) { market.owners()[targets[slot]] = rows[slot]; });
  return true;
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
__device__ inline Proof solve(Market& market, Team& team, double tolerance, u32 effort) {
  const u32 bidders = market.bidders, targets = market.targets;
  double upper = infinity<double>(), lower = 0, cost = upper;
  const double tile_cost = find_boxes(market);
  auto is_far = [&](double share) { return !WIDE && targets >= LEAST_FAR && lower > share * tile_cost * bidders; };
  bool lined = bidders == targets && is_line(market), tied = false;

  // With targets to spare, one phase from zero prices needs no fillers and mostly succeeds.
  bool direct = 16 * targets >= 17 * bidders, fresh = true, whole = false;
  i64 work_left = (i64)effort * (targets + 256);
  for (u32 phase = 0; phase < MOST_PHASES; phase++) {
    if (fresh) {
      lower = max(lower, open_by_box(market, !direct));
      if (lined) open_along_line(market);
      if ((cost = owned_cost(market)) < upper) upper = cost, keep_matching(market);
      cost = upper;
      for_each(targets, [&](u32 target) { market.owners()[target] = NOBODY; });
      tied = is_tied(market, upper / bidders);
      market.rows = direct ? bidders : targets;
      market.epsilon = direct ? 0 : upper / ((lined ? 12.0 : tied ? 10.0 : 4.0) * targets);
    }
    if (upper <= (1 + tolerance) * lower) return {lower, true};
    const u32 rows = market.rows;
    if (fresh) market.far = is_far(FAR_AT_FIRST);
    const Certificate proof = certify(market, team, fresh);
    lower = max(lower, proof.dual - proof.error);
    market.far = is_far(fresh ? FAR_AT_FIRST : FAR);
    const double finest = max(8 * ROUNDING * proof.largest, 1e-36);
    const bool settled = (fresh ? lined : whole) && cost - proof.dual <= 4 * finest * rows;
    if (upper <= (1 + tolerance + (settled ? NEGLIGIBLE : 0)) * lower) return {lower, true};
    if (work_left <= 0) break;
    lined = false;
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
    // Far apart, a list spans a fraction of epsilon, so it is soon outdated and rows need more bids.
    const u32 tail_trust = !tied && !market.far && bidders == targets && epsilon > 1.2 * goal() ? 7 + largeness : TRUST;
    u32 open, before = ~0u, budget = (direct || market.far ? 24 : 12) * (targets + 256);
    for (whole = false; (open = queue_open_rows(market)) > 0 && work_left > 0;) {
      const bool stalled = open > 0.6f * before;
      if (direct && before != ~0u) break;
      if (open > leftover && !stalled) {
        work_left -= bid(market, team, open, {leftover, budget, (Work)(16 * upper / bidders), tail_trust});
        before = open, budget = (market.far ? 6 : 3) * (targets + 256);
        continue;
      }
      if (open <= leftover && !whole) {
        // Only a phase that may be the last, or that shows the scale to be wrong, is finished.
        cost = owned_cost(market);
        whole = epsilon <= 1.2 * goal() || 8 * cost < epsilon * rows;
        if (!whole) break;
      }
      // A slow pair spends some of its tolerance on pairing the last rows as they come.
      const bool impatient = tied || (i64)effort * (targets + 256) - work_left > 150 * (targets + 256);
      if (impatient && 4 * open <= HASTE * rows && place_by_rank(market, open, HASTE * epsilon * rows)) continue;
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
