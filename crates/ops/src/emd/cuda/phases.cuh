// Lowers epsilon phase by phase, until the prices prove the best matching good enough. cpu/phases.rs is the same
// schedule, and docs/emd.md describes it.
//
// The steps do not depend on the tolerance, which only says where to stop, so a looser one does the first part of a
// tighter one's work. The phases aim at a fixed series of gaps between cost and bound instead.
//
// The work comes in steps. A launch may end between two of them, or at a pause within one; see pause.cuh.
#pragma once
#include "certificate.cuh"
#include "initial.cuh"
#include "lift.cuh"
#include "paths.cuh"
#include "swaps.cuh"

constexpr u32 MAX_PHASES = 96;
// The first gap that the phases aim at.
constexpr float FIRST_AIM = 0.05f;
// The last epsilon, as a multiple of the aimed-at excess for each row. It is smaller where swaps use up some of that,
// which they hardly do if the clouds are far apart.
constexpr double LAST_EPSILON = 1.78, LAST_FAR_EPSILON = 1.47, LAST_SWAPPING_EPSILON = 1.05;
// Swaps use up more of a narrower aim.
constexpr double LAST_NARROW_EPSILON = 0.75;
// The least first epsilon, as a share of the initial matching's mean cost. Clouds that are far apart always start with
// it, since any matching of theirs costs about as much as the best.
constexpr float LEAST_FIRST_SHARE = 0.25f;
// Sampling noise grows as the square root of the points. As multiples of that: the rows that the last phase leaves to
// swaps, and that an earlier one leaves to the next.
constexpr float SWAPPED = 0.5f, POSTPONED = 0.4f;
// Smaller clouds need no lifts.
constexpr u32 MIN_LIFTED_TARGETS = 12000;
// The rounds of bids with little progress after which the prices are lifted.
constexpr u32 PATIENCE = 250;
// How much pairing the last rows in curve order may add to the duality gap, in epsilons for each row.
constexpr float PAIRING_SLACK = 0.15f;
// The share of the cost that may stay unproven once the prices have run out of floating-point precision.
constexpr double NEGLIGIBLE = 1e-8;
// Clouds are far apart once a row's proven cost is this share of the cost across a tile. The first proof is weak.
constexpr double FAR = 0.45, FAR_AT_FIRST = 0.2;
// Fewer targets have too few tiles to skip.
constexpr u32 MIN_FAR_TARGETS = 512;
// After this many lifts in a row have placed nothing, the path search takes over, which always places a row.
constexpr u32 MAX_FUTILE_LIFTS = 4;
// The most bids of one step.
constexpr u32 STEP_WORK = 1 << 20;

// Divides epsilon by equal factors down to the goal. A factor is at most 4, or 16 once epsilon is small beside the mean
// cost.
__device__ inline double next_epsilon(double epsilon, double goal, double mean) {
  if (epsilon <= 1.2 * goal) return epsilon / 2;
  const float octaves = __log2f((float)min(epsilon / goal, 1e30));
  const float steps = max(ceilf(octaves / (epsilon < 0.003 * mean ? 4 : 2) - 0.15f), 1.0f);
  return epsilon * approximate_exp2(-octaves / steps);
}

// The gap to aim at once `aim` is proven. A single phase starts anew each time, so it has fewer aims.
__device__ inline float next_aim(float aim, bool one_phase) {
  if (one_phase) return aim > 0.02f ? aim / 25 : 0;
  return aim > 0.005f ? aim / 5 : aim > 1e-4f ? aim / 100 : 0;
}

enum class Strategy : u32 {
  // The clouds lie on one line, so their matching in sorted order is tried first.
  SORTED,
  // There are targets to spare. One phase from zero prices then needs no dummy rows, and mostly succeeds.
  ONE_PHASE,
  // The general method, to which the other two fall back.
  SCALING,
};

// What the last phase has left in the auction.
enum class Assignment : u32 {
  // Nothing of use: the next phase starts from new prices.
  NONE,
  // Some rows own no target.
  PARTIAL,
  // Every row owns a target.
  COMPLETE,
};

// What the next step does, or why there is none.
enum class Stage : u32 {
  // Start a phase: from new prices if the last has left nothing.
  OPEN,
  // Find the rows' least values, and what they prove.
  PROVE,
  // Place rows until the phase's leftover remain.
  PLACE,
  // Place those too, since the phase may be the last.
  FINISH,
  PROVEN,
  OUT_OF_WORK,
  // The prices need more digits, and a later launch has them.
  NEEDS_DIGITS,
  // The pairs of zeros that were left out must take part.
  NEEDS_PADDING,
};

// What the caller asks for. Mirrored in mod.rs.
struct Demands {
  double tolerance;
  u32 effort, squared;
};

// The crew's progress on one pair. Every thread holds the same values, so every branch on them is uniform and may
// contain barriers. Small ones are packed, since each register here is one less for the bids and the scans.
struct Progress {
  Stage stage : 3;
  Strategy strategy : 2;
  Assignment assignment : 2;
  // Whether many points nearly coincide.
  u32 tied : 1;
  u32 may_lift : 1;
  // Whether the last phase was to meet its aim, and ended in swaps.
  u32 swapped : 1;
  u32 phases : 8, futile_lifts : 8;
  // It scales the rows that phases leave open, and falls whenever swaps have missed their aim.
  float trust;
  // The gap that the current phases are to prove.
  float aim;
  // The rows that this stage may leave open, and those that were open before this step, before the last bids and at the
  // last lift.
  u32 leftover, open_before_step, open_before_bids, open_at_lift;
  // In bids: what the current run of them may still do, and the whole pair.
  u32 budget;
  i64 work_left;
  // The mean cost across a tile.
  float tile_cost;
  // Sums over all rows: the cost of the best matching, the best lower bound, and the cost that was measured last.
  double upper, lower, cost;
  // The least epsilon that the current prices resolve.
  float finest;
};

// The methods are always inlined, which keeps the state in registers. The best matching is left in `kept`.
struct Schedule : Progress {
  Auction& auction;
  Team& team;
  const Demands demands;
  // Whether a later launch has more precise prices.
  const bool may_give_up;

  __device__ __forceinline__ void start() {
    const u32 bidders = auction.bidders, targets = auction.targets;
    stage = Stage::OPEN, assignment = Assignment::NONE, phases = 0;
    tile_cost = find_boxes(auction);
    strategy = 16 * targets >= 17 * bidders ? Strategy::ONE_PHASE : Strategy::SCALING;
    // Along a line, chains of evictions are so long that a lift would overshoot.
    const bool is_large = !WIDE && targets >= MIN_LIFTED_TARGETS;
    const bool collinear = (strategy == Strategy::SCALING || is_large) && is_line(auction);
    if (bidders == targets && collinear) strategy = Strategy::SORTED;
    may_lift = is_large && !collinear;
    // Swaps mostly miss their aim on a short line with spare targets.
    trust = collinear && !is_large && bidders != targets ? 0 : 1;
    swapped = false, aim = FIRST_AIM;
    work_left = work_limit(), upper = cost = infinity<double>(), lower = 0, finest = 0;
  }

  __device__ __forceinline__ bool is_over() const { return stage >= Stage::PROVEN; }

  __device__ __forceinline__ void step() {
    if (stage == Stage::OPEN) open_phase();
    else if (stage == Stage::PROVE) prove();
    else place();
  }

  __device__ __forceinline__ float root() const { return sqrtf(auction.targets); }
  // Work is counted in bids. Its limits are multiples of this, which gives small clouds some more.
  __device__ __forceinline__ u32 work_unit() const { return auction.targets + 256; }
  __device__ __forceinline__ i64 work_limit() const { return (i64)demands.effort * work_unit(); }
  // Open rows that bidding always leaves to the other means. Large clouds have longer tails.
  __device__ __forceinline__ u32 few_rows() const { return 16 + min(auction.targets / 1500, 16u); }

  __device__ __forceinline__ bool is_proven(double allowance) const {
    return upper <= (1 + demands.tolerance + allowance) * lower;
  }

  __device__ __forceinline__ bool is_far(double fraction) const {
    return !WIDE && auction.targets >= MIN_FAR_TARGETS && lower > fraction * tile_cost * auction.bidders;
  }

  // The epsilon at which a phase is expected to meet the aim.
  __device__ __forceinline__ double goal() const {
    const double excess = cost * aim / (1 + aim);
    const double swapping = aim < FIRST_AIM ? LAST_NARROW_EPSILON : LAST_SWAPPING_EPSILON;
    const double factor = swappable() == 0 ? LAST_EPSILON : auction.far ? LAST_FAR_EPSILON : swapping;
    return max(factor * excess / (auction.rows + auction.padding / 2), (double)finest);
  }

  __device__ __forceinline__ bool may_be_last() const { return auction.epsilon <= 1.2 * goal(); }

  // Whether a matching of this cost shows that the initial matching has set the scale of epsilon far too high.
  __device__ __forceinline__ bool is_too_coarse(double total_cost) const {
    return 32 * first_share() * total_cost < (double)auction.epsilon * auction.rows;
  }

  // The first epsilon, as a share of the initial matching's mean cost. Mass has farther to go in a large cloud.
  __device__ __forceinline__ float first_share() const { return min(max(root() / 256, LEAST_FIRST_SHARE), 2.0f); }

  __device__ __forceinline__ bool lifts() const {
    return may_lift && !tied && (double)auction.epsilon * auction.rows > 0.003 * cost;
  }

  // Measures the current matching, which is complete, and keeps it if it is the best so far.
  __device__ __forceinline__ void keep_if_better() {
    cost = owned_cost(auction);
    if (cost < upper) upper = cost, keep_matching(auction);
  }

  __device__ __forceinline__ void fall_back() {
    strategy = Strategy::SCALING, assignment = Assignment::NONE, stage = Stage::OPEN, swapped = false;
  }

  __device__ __forceinline__ void open_phase() {
    if (assignment == Assignment::NONE) restart();
    stage = is_proven(0) ? Stage::PROVEN : phases++ < MAX_PHASES ? Stage::PROVE : Stage::OUT_OF_WORK;
  }

  // Takes the prices and the scale of epsilon from an initial matching, and then frees every target.
  __device__ __forceinline__ void restart() {
    const bool one_phase = strategy == Strategy::ONE_PHASE, sorted = strategy == Strategy::SORTED;
    lower = max(lower, init_by_box(auction, !one_phase));
    if (sorted) init_along_line(auction);
    keep_if_better();
    cost = upper;
    for_each(auction.targets, [&](u32 target) { auction.owners()[target] = NO_ROW; });
    tied = is_tied(auction, upper / auction.bidders);
    auction.rows = one_phase ? auction.bidders : auction.targets;
    const float share = one_phase ? 0 : sorted ? 1 / 12.0f : (tied ? 0.4f : 1) * first_share();
    auction.epsilon = share * upper / auction.rows;
    auction.far = is_far(FAR_AT_FIRST), auction.has_lists = false;
  }

  __device__ __forceinline__ void prove() {
    find_least_values(auction, team, assignment == Assignment::NONE);
    if (is_paused()) return;
    auction.has_lists = true;

    const Certificate proof = certify(auction);
    const bool out_of_digits = raise_lower_bound(proof), complete = assignment == Assignment::COMPLETE;
    const bool after_one_phase = strategy == Strategy::ONE_PHASE && complete, missed = !take_aim();
    if (is_proven(out_of_digits ? NEGLIGIBLE : 0)) stage = Stage::PROVEN;
    else if (may_give_up && 3.0 * finest * auction.rows > demands.tolerance * cost) stage = Stage::NEEDS_DIGITS;
    else if (auction.padding && (aim < MIN_PADDING_AIM || (complete && missed && proof.lost > tolerable_loss())))
      stage = Stage::NEEDS_PADDING;
    else if (work_left <= 0) stage = Stage::OUT_OF_WORK;
    // Prices that are out of digits are left from a far worse matching, and cannot prove this one.
    else if (out_of_digits || (after_one_phase && missed)) fall_back();
    else if (after_one_phase) assignment = Assignment::NONE, stage = Stage::OPEN;
    else begin_placing(missed);
  }

  // Aims at the widest gap that is not proven yet. Returns whether that is narrower than the last aim.
  __device__ __forceinline__ bool take_aim() {
    const float last = aim;
    const bool one_phase = strategy == Strategy::ONE_PHASE;
#pragma unroll 1
    for (aim = FIRST_AIM; aim > 0 && upper <= (1.0 + aim) * lower;) aim = next_aim(aim, one_phase);
    return aim < last;
  }

  // Of the bound, to the padding. A smaller one fits the aim, or may still fall with epsilon.
  __device__ __forceinline__ double tolerable_loss() const {
    return max(aim * cost / 2, 4.0 * auction.epsilon * auction.padding);
  }

  // Raises the lower bound to what the prices prove. Returns whether the prices are out of digits: they came with a
  // complete matching, and only rounding separates its cost from their bound.
  __device__ __forceinline__ bool raise_lower_bound(Certificate proof) {
    lower = max(lower, proof.dual - proof.error);
    auction.far = is_far(assignment == Assignment::NONE ? FAR_AT_FIRST : FAR);
    finest = max(8 * ROUNDING * proof.largest, 1e-36);
    const bool has_matching = strategy == Strategy::SORTED || assignment == Assignment::COMPLETE;
    return has_matching && cost - proof.dual <= 4.0 * finest * auction.rows;
  }

  // After swaps have missed their aim. If they missed by far or again, a large cloud's prices are wrong over
  // long distances, which a coarser epsilon mends soonest. A second miss is blamed on the lifts.
  __device__ __forceinline__ void trust_less() {
    const bool by_far = trust < 1 || upper > (1 + 2 * aim) * lower;
    if (by_far && may_lift) auction.epsilon *= 8, may_lift &= trust == 1;
    trust /= by_far ? 8 : 2;
  }

  // The rows that swaps may place, and that a phase before the last may leave open.
  __device__ __forceinline__ u32 swappable() const {
    // Without lifts, the rows that are left cost more when distances are squared.
    const float share = aim / FIRST_AIM * (auction.squared && !may_lift ? 0.5f : 1);
    // Up to 1,024 points, the path search is quick enough, unless padding has left many of them equal.
    const float beyond_small = max(sqrtf(auction.targets + auction.padding) - 32, 0.0f);
    // A batch waits for its slowest pair, so small clouds risk fewer misses than on the CPU.
    return trust * share * min((auction.far ? 2.6f : 1.82f) * beyond_small, 12 + SWAPPED * root());
  }

  __device__ __forceinline__ u32 postponable() const {
    return max(few_rows(), lifts() ? (u32)(min(2 * trust, 1.0f) * POSTPONED * root()) : 0);
  }

  __device__ __forceinline__ void begin_placing(bool missed) {
    const bool one_phase = strategy == Strategy::ONE_PHASE;
    if (!one_phase) strategy = Strategy::SCALING;
    if (assignment != Assignment::NONE) auction.epsilon = next_epsilon(auction.epsilon, goal(), cost / auction.rows);
    else if (auction.far) auction.epsilon = min((double)auction.epsilon, LEAST_FIRST_SHARE * upper / auction.rows);
    if (swapped && missed) trust_less();
    auction.epsilon = max(one_phase ? aim * lower / auction.rows : auction.epsilon, (double)finest);
    release_loose_rows();
    leftover = max(postponable(), may_be_last() ? swappable() : 0);
    if (one_phase) leftover = 0;
    stage = Stage::PLACE, open_before_bids = auction.rows, open_at_lift = ~0u, futile_lifts = 0;
    allow_bids(one_phase ? 24 : 12);
  }

  // Frees each target whose owner pays more than 1.5 epsilons above its best choice.
  __device__ __forceinline__ void release_loose_rows() const {
    for_each(auction.targets, [&](u32 target) {
      const Id row = auction.owners()[target];
      if (row == NO_ROW) return;
      const Work slack = auction.cost(row, target) + auction.prices()[target] - auction.least()[row];
      if (slack > (Work)1.5 * auction.epsilon) auction.owners()[target] = NO_ROW;
    });
  }

  // If the clouds are far apart, a list spans a fraction of epsilon, so it is soon stale and rows need more bids.
  __device__ __forceinline__ void allow_bids(u32 units) {
    budget = units * work_unit() * (auction.far && strategy == Strategy::SCALING ? 2 : 1);
  }

  // After a pause, it comes to the same choice again.
  __device__ __forceinline__ void place() {
    const u32 open = open_before_step = is_paused() ? open_before_step : queue_open_rows(auction);
    const bool one_phase = strategy == Strategy::ONE_PHASE;
    if (stage == Stage::PLACE && open <= leftover && open > 0 && is_worth_finishing()) {
      stage = Stage::FINISH, leftover = swappable();
    }
    if (open <= leftover || work_left <= 0 || (one_phase && budget == 0)) end_phase(open);
    else if (!one_phase && open <= few_rows()) move_prices(open);
    else if (budget > 0 || 5 * open <= 3 * open_before_bids) run_bids(open);
    else move_prices(open);
  }

  // Measures the cost so far. The last rows are placed only if the phase may be the last, or is far too coarse.
  __device__ __forceinline__ bool is_worth_finishing() {
    cost = owned_cost(auction);
    return may_be_last() || is_too_coarse(cost);
  }

  __device__ __forceinline__ void run_bids(u32 open) {
    if (budget == 0) allow_bids(3), open_before_bids = open;
    const bool one_phase = strategy == Strategy::ONE_PHASE;
    // The next phase corrects what stale candidate lists have missed, so tails use them for longer.
    const bool lists_last = !tied && !auction.far && auction.bidders == auction.targets && !may_be_last();
    const BidLimits limits{
        one_phase ? 0 : max(leftover, few_rows()),
        min(budget, STEP_WORK),
        (Work)(16 * upper / auction.bidders),
        lists_last ? min(few_rows() - 9, 8u) : LIST_SLACK,
        !one_phase && lifts() ? liftable() : 0,
        PATIENCE,
    };
    const BidsDone done = bid(auction, team, open, limits);
    work_left -= done.work, budget -= min(budget, done.work);
    if (done.stalled) budget = open_before_bids = 0;
  }

  // A lift tries an edge from every row to every free target, so there must not be too many of those.
  __device__ __forceinline__ u32 liftable() const { return min(auction.targets / 16, (u32)(8 * root())); }

  // For when bids have stalled, or too few rows are left for them.
  __device__ __forceinline__ void move_prices(u32 open) {
    if (!is_paused()) futile_lifts = open < open_at_lift ? 0 : min(futile_lifts + 1u, MAX_FUTILE_LIFTS);
    if (lifts() && few_rows() < open && open <= liftable() && futile_lifts < MAX_FUTILE_LIFTS) {
      lift_prices(auction, open), work_left -= 4 * auction.targets, open_at_lift = open;
    } else if (is_paused() || !try_pairing_in_order(open)) {
      work_left -= place_by_paths(auction, team, open);
      if (is_paused()) return;
    }
    budget = 0, open_before_bids = ~0u / 3;
  }

  // A pair that is slow to solve spends some of its aim on pairing the last rows in curve order.
  __device__ __forceinline__ bool try_pairing_in_order(u32 open) const {
    const bool slow = tied || work_limit() - work_left > 150 * (i64)work_unit();
    return slow && 4 * open <= PAIRING_SLACK * auction.rows &&
           place_by_rank(auction, open, (double)PAIRING_SLACK * auction.epsilon * auction.rows);
  }

  // Decides how the next phase starts.
  __device__ __forceinline__ void end_phase(u32 open) {
    const bool swaps = stage == Stage::FINISH && open > 0 && open <= leftover;
    swapped = swaps && may_be_last();
    if (swaps) {
      if (!is_paused()) place_by_rank(auction, open, infinity<double>());
      improve_by_swaps(auction, open);
      if (is_paused()) return;
    }
    assignment = swaps || open == 0 ? Assignment::COMPLETE : Assignment::PARTIAL, stage = Stage::OPEN;
    if (assignment == Assignment::COMPLETE) keep_if_better();
    if (strategy == Strategy::ONE_PHASE ? open > 0 : is_too_coarse(upper)) fall_back();
  }
};
