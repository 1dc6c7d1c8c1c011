// Earth mover's distance by an auction with epsilon-scaling.
//
// A team of blocks owns a pair of clouds from start to end; crew.cuh says how they share the work. For any prices p,
// the sum over rows of min(cost + p), less the sum of p, is at most the optimum: that is the lower bound.
//
// A display's watchdog resets a GPU whose kernel runs for two seconds. So a team leaves a bookmark when its time is up,
// and the host queues further launches that go on from there, or end at once. The results do not depend on that.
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
    crew_sync();
  }

  // Infinite if any value is not finite.
  __device__ double magnitude(u32 axes) const {
    Real largest = 0;
#pragma unroll 1
    for (u64 at = crew_thread(); at < (u64)span.count * axes; at += crew_threads()) {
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

// A power of two that brings `magnitude` near 2^40, where squared distances are farthest from both overflow and
// underflow.
__device__ inline double scale_for(double magnitude) {
  const int exponent = (int)(to_bits(magnitude) >> 52) - 1023;
  return from_bits((u64)(1023 + min(40 - exponent, 1000)) << 52);
}

// Pair p is x[p] with y[p], or with `columns`, x[p / columns] with y[p % columns]. Mirrored in mod.rs.
struct Problem {
  Side x, y;
  Results results;
  Demands demands;
  u32 axes, pairs, columns, unused;
};

// Where a team has stopped. mod.rs reserves its size.
struct __align__(256) Bookmark {
  Progress progress;
  Auction auction;
  Pause pause;
  CrewProgress crew;
  double scale;
  u32 pair, refills;
  bool within_pair, reduced, tilted;
};

static_assert(sizeof(Bookmark) == 512, "the host reserves another size");

// `states` is zero before the first launch, if teams have several blocks or several pairs. Mirrored in mod.rs.
struct Workspace {
  u8* auctions;
  TeamState* states;
  Bookmark* bookmarks;
  u32* next_tasks;  // of each block's warps
  u64 team_bytes;
  u32 team_size, capacity;
};

// This launch's place among those of a call. Mirrored in mod.rs.
struct Turn {
  // After this many clock cycles, a team stops at the next chance.
  i64 cycles;
  u32 earlier_launches;
  // With float prices first and double prices later, the first series marks the pairs that the second must solve.
  u32 may_give_up, only_given_up, unused;
};

// In place of a cost.
constexpr Real GIVEN_UP = -1;

struct Pair {
  const Problem& problem;
  const u32 index;
  const Cloud from{problem.x, problem.columns ? index / problem.columns : index, problem.axes};
  const Cloud to{problem.y, problem.columns ? index % problem.columns : index, problem.axes};
  const bool swapped = from.span.count > to.span.count;
  // Once equal points have been paired, the clouds are `reduced` to the others.
  Cloud bidders = swapped ? to : from, targets = swapped ? from : to;
  bool reduced = false;
  double scale = 1;

  __device__ double unscaled(double value) const {
    const double inverse = 1 / scale;
    return value * inverse * (problem.demands.squared ? inverse : 1);
  }

  __device__ void report_match(u32 row, u32 target, double distance) const {
    if (!problem.results.assignment) return;
    const u32 ends[] = {bidders.row_at(row), targets.row_at(target)};
    const i64 at = from.span.first + (swapped ? ends[1] : ends[0]);
    problem.results.assignment[at] = swapped ? ends[0] : ends[1], problem.results.distances[at] = distance;
  }

  __device__ void report(double cost, double lower, bool converged) const {
    if (!is_leader()) return;
    const Results& results = problem.results;
    results.cost[index] = cost;
    if (results.converged) results.lower_bound[index] = lower, results.converged[index] = converged;
  }

  // Loads the clouds. Returns false if there is nothing to solve, and then the results are written.
  __device__ __forceinline__ bool prepare(Auction& auction, bool may_skip_padding) {
    const double magnitude = crew_max(max(from.magnitude(problem.axes), to.magnitude(problem.axes)));
    const bool bad = from.span.bad || to.span.bad || magnitude == infinity<double>();
    const Real blank = bad ? not_a_number<Real>() : 0;
    for_each(problem.results.assignment ? problem.x.batch.max_rows : 0, [&](u32 row) {
      problem.results.assignment[from.span.first + row] = -1, problem.results.distances[from.span.first + row] = blank;
    });
    scale = scale_for(magnitude), auction.padding = 0;
    for (; !bad && bidders.span.count > 0; reduced = true) {
      auction.bidders = bidders.span.count, auction.targets = targets.span.count;
#pragma unroll 1
      for (u32 side = 0; side < 2; side++) load(auction, side ? targets : bidders, side, problem.axes, scale);
      for_each(LISTED, [&](u32 at) { auction.costs(auction.bidders)[at] = 0; });
      crew_sync();
      if (reduced || (auction.squared && !may_skip_padding) || !is_tied(auction, 0)) return true;
      auto pair = [&](u32 row, u32 target) { report_match(row, target, 0); };
      if (auction.squared) auction.padding = pair_padding(auction, pair);
      else pair_equal_points(auction, pair);
      bidders.keep_unmarked(auction.kept(), auction.remaining(false));
      targets.keep_unmarked(auction.marks(), auction.remaining(true));
    }
    report(blank, blank, !bad);
    return false;
  }

  __device__ void resume(const Auction& auction, const Bookmark& mark) {
    scale = mark.scale, reduced = mark.reduced;
    if (reduced) bidders.order = auction.remaining(false), targets.order = auction.remaining(true);
  }

  __device__ __forceinline__ void finish(const Auction& auction, const Progress& progress) const {
    if (progress.stage == Stage::NEEDS_DIGITS) return report(GIVEN_UP, 0, false);
    double sum = 0;
    for_each(auction.targets, [&](u32 target) {
      const u32 row = auction.kept()[target];
      if (row >= auction.bidders) return;
      const double distance = auction.exact_cost(row, target);
      sum += distance, report_match(row, target, unscaled(distance));
    });
    sum = crew_sum(sum);
    const u32 count = min(from.span.count, to.span.count);
    report(unscaled(sum / count), unscaled(min(progress.lower, sum) / count), progress.stage == Stage::PROVEN);
  }
};

// How work on a pair begins.
enum class Start { ANEW, WITH_PADDING, AT_BOOKMARK };

// Returns how the work goes on: `ANEW` is for the next pair. A pair whose prices are in shared memory is small, and is
// solved within one launch.
__device__ __forceinline__ Start solve(Pair pair, Schedule schedule, Bookmark& mark, Start start) {
  Auction& auction = schedule.auction;
  Team& team = schedule.team;
  if (!SHARED && start == Start::AT_BOOKMARK) {
    (Progress&)schedule = mark.progress, auction = mark.auction, team.refills = mark.refills, team.tilted = mark.tilted;
    pair.resume(auction, mark);
  } else {
    if (!pair.prepare(auction, !WIDE && start == Start::ANEW)) return Start::ANEW;
    team.refills = 0, team.tilted = false;
    schedule.start();
  }
  for (;;) {
    schedule.step();
    if (schedule.is_over()) break;
    if (SHARED || !crew_any(is_paused() || is_late())) continue;
    if (is_leader()) {
      mark.progress = schedule, mark.auction = auction, mark.refills = team.refills, mark.tilted = team.tilted;
      mark.scale = pair.scale, mark.reduced = pair.reduced;
    }
    return Start::AT_BOOKMARK;
  }
  if (schedule.stage == Stage::NEEDS_PADDING) return Start::WITH_PADDING;
  pair.finish(auction, schedule);
  return Start::ANEW;
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    solve_pairs(const __grid_constant__ Problem problem, Workspace space, Turn turn) {
  const bool resumes = turn.earlier_launches > 0;
  const u32 team_index = blockIdx.x / space.team_size, rank = blockIdx.x % space.team_size;
  const u32 teams = gridDim.x / space.team_size;
  Bookmark& mark = space.bookmarks[team_index];
  u32 pair = resumes ? mark.pair : team_index;
  if (pair >= problem.pairs) return;

  TeamState* state = space.states + team_index;
  Team team{{&state->arrivals, space.team_size}};
  Auction auction{space.auctions + team_index * space.team_bytes, space.capacity, WIDE ? problem.axes - 3 : 0,
                  problem.demands.squared};
  if (threadIdx.x == 0) {
    launch.deadline = clock64() + min(turn.cycles, 1ll << 62), launch.number = turn.earlier_launches + 1;
    launch.next_tasks = space.next_tasks + blockIdx.x * WARP, launch.pause = resumes ? mark.pause : Pause{};
  }
  form_crew(state, rank, space.team_size, resumes ? &mark.crew : nullptr);
#if SHARED
  if (rank > 0) return run_helper(auction, team, rank);
#endif
  Start start = resumes && mark.within_pair ? Start::AT_BOOKMARK : Start::ANEW;
  for (bool stops = false; pair < problem.pairs && !stops;) {
    if (start != Start::ANEW || !turn.only_given_up || problem.results.cost[pair] == GIVEN_UP) {
      const Schedule schedule{{}, auction, team, problem.demands, (bool)turn.may_give_up};
      start = solve({problem, pair}, schedule, mark, start);
      if (start == Start::AT_BOOKMARK) break;
      if (start == Start::WITH_PADDING) continue;
    }
    crew_sync();
    if (is_leader()) {
      counters().pair = teams < problem.pairs ? teams + atomicAdd(&space.states->tickets, 1u) : problem.pairs;
      counters().is_late = is_late();
    }
    crew_sync();
    pair = counters().pair, stops = counters().is_late;
  }
  if (is_leader()) {
    mark.pair = pair, mark.within_pair = start == Start::AT_BOOKMARK;
    mark.crew = block, mark.pause = launch.pause;
  }
#if SHARED
  stop_helpers(auction, team);
#endif
}
