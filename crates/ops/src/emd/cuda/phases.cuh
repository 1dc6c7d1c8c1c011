// Lowers epsilon phase by phase, until the prices prove the best matching good enough.
// The CPU has a plainer form of this schedule, in cpu/phases.rs.
#pragma once
#include "initial.cuh"
#include "paths.cuh"

constexpr u32 MAX_PHASES = 96;
// The last epsilon, as a multiple of the tolerated excess for each row.
constexpr double LAST_EPSILON = 1.7;
// How much pairing the last rows in curve order may add to the duality gap, in epsilons for each row.
constexpr float PAIRING_SLACK = 0.15f;
// The share of the cost that may stay unproven once the prices have run out of floating-point precision.
constexpr double NEGLIGIBLE = 1e-8;
// Clouds are far apart once a row's proven cost is this share of the cost across a tile. The first proof is weak.
constexpr double FAR = 0.45, FAR_AT_FIRST = 0.2;
// Fewer targets have too few tiles to skip.
constexpr u32 MIN_FAR_TARGETS = 512;

struct Certificate {
  double dual;     // the sum of the rows' least values, less all prices
  double error;    // what rounding may have added to it
  double largest;  // of those values
};

// With `fresh` there are no lists yet.
__device__ __noinline__ Certificate certify(Auction auction, Team& team, bool fresh) {
  const u32 stale = count_slots([&] {
    if (uniformly(fresh)) return for_each(auction.rows, [&](u32 row) { auction.waiting()[row] = row; });
    for_each_group(auction.rows, [&](u32 row, bool live) {
      const Work bound = auction.bounds()[row];
      const ListPart part(auction, row);
      Work best = min(min(part.values[0], part.values[1]), min(part.values[2], part.values[3]));
      for (u32 step = 1; step < GROUP; step *= 2) best = min(best, __shfl_xor_sync(ALL_LANES, best, step));
      if (!live || threadIdx.x % GROUP) return;
      auction.least()[row] = best;
      if (best > bound) auction.waiting()[next_slot()] = row;
    });
  });
  refill(auction, team, fresh ? auction.rows : stale);
  double dual = 0, sum = 0, largest = 0;
  for_each(auction.targets, [&](u32 at) {
    const double least = at < auction.rows ? auction.least()[at] : 0;
    dual += least - auction.prices()[at], sum += least, largest = max(largest, least);
  });
  return {block_sum(dual), block_sum(sum) * (4 + auction.extra_axes) * ROUNDING, block_max(largest)};
}

__device__ __noinline__ double owned_cost(Auction auction) {
  double sum = 0;
  __syncthreads();
  for_each(auction.targets, [&](u32 target) {
    if (Id row = auction.owners()[target]; row != NO_ROW) sum += auction.cost(row, target);
  });
  return block_sum(sum);
}

__device__ inline void keep_matching(const Auction& auction) {
  for_each(auction.targets, [&](u32 target) {
    const Id row = auction.owners()[target];
    auction.kept()[target] = row == NO_ROW ? ~0u : row;
  });
}

// Pairs the `open` queued rows with the free targets in curve order, unless that widens the gap by over `allowed`.
__device__ __noinline__ bool place_by_rank(Auction auction, u32 open, double allowed) {
  u32 *marks = auction.marks(), *rows = auction.waiting(), *targets = auction.waiting_nodes();
  for_each(open, [&](u32 slot) { marks[auction.queue().get(slot)] = 1; });
  __syncthreads();
  for_each(auction.rows, [&](u32 row) { marks[row] ^= 1; });
  list_marks(marks, auction.rows, 0, rows);
  for_each(auction.targets, [&](u32 target) { marks[target] = auction.owners()[target] != NO_ROW; });
  list_marks(marks, auction.targets, 0, targets);
  double excess = 0;
  for_each(open, [&](u32 slot) {
    excess += auction.cost(rows[slot], targets[slot]) + auction.prices()[targets[slot]] - auction.least()[rows[slot]];
  });
  if (block_sum(excess) > allowed) return false;
  for_each(open, [&](u32 slot) { auction.owners()[targets[slot]] = rows[slot]; });
  return true;
}

// Divides epsilon by equal factors down to the goal. A factor is at most 4, or 16 once epsilon is small beside the mean
// cost.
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

enum class Strategy {
  // The clouds lie on one line, so their matching in sorted order is tried first.
  SORTED,
  // There are targets to spare. One phase from zero prices then needs no dummy rows, and mostly succeeds.
  ONE_PHASE,
  // The general method, to which the other two fall back.
  SCALING,
};

// What the last phase has left in the auction.
enum class Assignment {
  // Nothing of use: the next phase starts from new prices.
  NONE,
  // Some rows own no target.
  PARTIAL,
  // Every row owns a target.
  COMPLETE,
};

// The leading block's progress on one pair. Every thread holds the same values, so every branch on them is uniform
// and may contain barriers. The methods are always inlined, which keeps the state in registers.
struct Schedule {
  Auction& auction;
  Team& team;
  const double tolerance;
  const u32 effort;
  const u32 bidders = auction.bidders, targets = auction.targets;
  // The mean cost across a tile.
  const double tile_cost = find_boxes(auction);

  Strategy strategy = first_strategy();
  Assignment assignment = Assignment::NONE;
  // Whether many points nearly coincide.
  bool tied = false;
  // Sums over all rows: the cost of the best matching, the best lower bound, and the cost that was measured last.
  double upper = infinity<double>(), lower = 0, cost = upper;
  // The least epsilon that the current prices resolve.
  double finest = 0;
  i64 work_left = work_limit();

  // Leaves the best matching in `kept`.
  __device__ __forceinline__ Proof solve() {
    for (u32 phase = 0; phase < MAX_PHASES; phase++) {
      if (assignment == Assignment::NONE) restart();
      if (is_proven(0)) return {lower, true};
      const bool out_of_digits = raise_lower_bound();
      if (is_proven(out_of_digits ? NEGLIGIBLE : 0)) return {lower, true};
      if (work_left <= 0) break;

      if (strategy == Strategy::SORTED) strategy = Strategy::SCALING;
      const bool one_phase_failed = strategy == Strategy::ONE_PHASE && assignment == Assignment::COMPLETE;
      // Prices that are out of digits are left from a far worse matching, and cannot prove this one.
      if (out_of_digits || one_phase_failed) fall_back();
      else run_phase();
    }
    return {lower, false};
  }

  __device__ __forceinline__ Strategy first_strategy() const {
    if (bidders == targets && is_line(auction)) return Strategy::SORTED;
    return 16 * targets >= 17 * bidders ? Strategy::ONE_PHASE : Strategy::SCALING;
  }

  // Work is counted in bids. Its limits are multiples of this, which gives small clouds some more.
  __device__ __forceinline__ u32 work_unit() const { return targets + 256; }
  __device__ __forceinline__ i64 work_limit() const { return (i64)effort * work_unit(); }

  __device__ __forceinline__ bool is_proven(double allowance) const {
    return upper <= (1 + tolerance + allowance) * lower;
  }

  __device__ __forceinline__ bool is_far(double fraction) const {
    return !WIDE && targets >= MIN_FAR_TARGETS && lower > fraction * tile_cost * bidders;
  }

  // The epsilon at which a phase is expected to meet the tolerance.
  __device__ __forceinline__ double goal() const { return max(LAST_EPSILON * tolerance * cost / auction.rows, finest); }

  // Measures the current matching, which is complete, and keeps it if it is the best so far.
  __device__ __forceinline__ void keep_if_better() {
    cost = owned_cost(auction);
    if (cost < upper) upper = cost, keep_matching(auction);
  }

  __device__ __forceinline__ void fall_back() { strategy = Strategy::SCALING, assignment = Assignment::NONE; }

  // Takes the prices and the scale of epsilon from an initial matching, and then frees every target.
  __device__ __forceinline__ void restart() {
    const bool one_phase = strategy == Strategy::ONE_PHASE, sorted = strategy == Strategy::SORTED;
    lower = max(lower, init_by_box(auction, !one_phase));
    if (sorted) init_along_line(auction);
    keep_if_better();
    cost = upper;
    for_each(targets, [&](u32 target) { auction.owners()[target] = NO_ROW; });
    tied = is_tied(auction, upper / bidders);
    auction.rows = one_phase ? bidders : targets;
    auction.epsilon = one_phase ? 0 : upper / ((sorted ? 12.0 : tied ? 10.0 : 4.0) * targets);
  }

  // Raises the lower bound to what the prices prove. Returns whether the prices are out of digits: they came with a
  // complete matching, and only rounding separates its cost from their bound.
  __device__ __forceinline__ bool raise_lower_bound() {
    const bool restarted = assignment == Assignment::NONE;
    if (restarted) auction.far = is_far(FAR_AT_FIRST);
    const Certificate proof = certify(auction, team, restarted);
    lower = max(lower, proof.dual - proof.error);
    auction.far = is_far(restarted ? FAR_AT_FIRST : FAR);
    finest = max(8 * ROUNDING * proof.largest, 1e-36);
    const bool has_matching = strategy == Strategy::SORTED || assignment == Assignment::COMPLETE;
    return has_matching && cost - proof.dual <= 4 * finest * auction.rows;
  }

  // Assigns the rows at the current epsilon, and decides how the next phase starts.
  __device__ __forceinline__ void run_phase() {
    const bool one_phase = strategy == Strategy::ONE_PHASE;
    auction.epsilon = max(one_phase ? tolerance * lower / auction.rows : auction.epsilon, finest);
    const double epsilon = auction.epsilon;
    release_loose_rows();
    const bool complete = one_phase ? assign_by_bidding() : assign_rows(epsilon);
    if (complete) keep_if_better();

    assignment = complete ? Assignment::COMPLETE : Assignment::PARTIAL;
    if (one_phase ? !complete : is_too_coarse(epsilon, upper)) fall_back();
    auction.epsilon = next_epsilon(epsilon, goal(), cost / auction.rows);
  }

  // Whether a matching of this cost shows that the initial matching has set the scale of epsilon far too high.
  __device__ __forceinline__ bool is_too_coarse(double epsilon, double total_cost) const {
    return 8 * total_cost < epsilon * auction.rows;
  }

  // Frees each target whose owner pays more than 1.5 epsilons above its best choice.
  __device__ __forceinline__ void release_loose_rows() const {
    for_each(targets, [&](u32 target) {
      const Id row = auction.owners()[target];
      if (row == NO_ROW) return;
      const Work slack = auction.cost(row, target) + auction.prices()[target] - auction.least()[row];
      if (slack > (Work)1.5 * auction.epsilon) auction.owners()[target] = NO_ROW;
    });
  }

  // Lets the `open` queued rows bid, for at most `units` of work.
  __device__ __forceinline__ void run_bids(u32 open, u32 leftover, u32 units, u32 tail_slack) {
    work_left -= bid(auction, team, open, {leftover, units * work_unit(), (Work)(16 * upper / bidders), tail_slack});
  }

  // The one phase of that strategy. Returns whether every row owns a target.
  __device__ __forceinline__ bool assign_by_bidding() {
    const u32 open = queue_open_rows(auction);
    if (open == 0) return true;
    run_bids(open, 0, 24, LIST_SLACK);
    return queue_open_rows(auction) == 0;
  }

  // A phase of scaling: bids while that makes progress, and otherwise searches for augmenting paths.
  // Returns whether every row owns a target.
  __device__ __forceinline__ bool assign_rows(double epsilon) {
    // Bidding leaves a few rows to the path search or to the next phase, which also corrects what stale candidate
    // lists have missed. Large clouds have longer tails, so they leave more rows and use their lists for longer.
    const u32 size_class = min(targets / 1500, 16u), leftover = 16 + size_class;
    // If the clouds are far apart, a list spans a fraction of epsilon, so it is soon stale and rows need more bids.
    const bool lists_last = !tied && !auction.far && bidders == targets && epsilon > 1.2 * goal();
    const u32 tail_slack = lists_last ? 7 + size_class : LIST_SLACK;
    constexpr u32 NO_BIDS_YET = ~0u;
    u32 open_before_bids = NO_BIDS_YET, units = auction.far ? 24 : 12;
    bool finishing = false;
    for (;;) {
      const u32 open = queue_open_rows(auction);
      if (open == 0 || work_left <= 0) return open == 0;
      const bool stalled = open > 0.6f * open_before_bids;
      if (open > leftover && !stalled) {
        run_bids(open, leftover, units, tail_slack);
        open_before_bids = open, units = auction.far ? 6 : 3;
        continue;
      }
      if (open <= leftover && !finishing) {
        if (!is_worth_finishing(epsilon)) return false;
        finishing = true;
      }
      if (try_pairing_in_order(open, epsilon)) continue;
      work_left -= place_by_paths(auction, team, open);
      open_before_bids = NO_BIDS_YET;
    }
  }

  // Measures the cost so far. The last rows are placed only if the phase may be the last, or is far too coarse.
  __device__ __forceinline__ bool is_worth_finishing(double epsilon) {
    cost = owned_cost(auction);
    return epsilon <= 1.2 * goal() || is_too_coarse(epsilon, cost);
  }

  // A pair that is slow to solve spends some of its tolerance on pairing the last rows in curve order.
  __device__ __forceinline__ bool try_pairing_in_order(u32 open, double epsilon) const {
    const bool slow = tied || work_limit() - work_left > 150 * work_unit();
    return slow && 4 * open <= PAIRING_SLACK * auction.rows &&
           place_by_rank(auction, open, PAIRING_SLACK * epsilon * auction.rows);
  }
};
