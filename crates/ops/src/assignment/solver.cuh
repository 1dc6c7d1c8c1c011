// Solves one problem whose rows are the shorter side, with the steps and the bits of cpu/solver.rs.
//
// A team of blocks owns the problem. In a round of bids, a warp takes a free row, and a column goes to the greatest
// key, which does not depend on timing. Paths are searched by the first block's first threads alone, since more would
// only slow each step. Each of them owns some columns and their distances, so a step needs just the barrier of finding
// the nearest.
#pragma once
#include "keys.cuh"
#include "team.cuh"
#include "uniform.cuh"

constexpr int NOBODY = -1;
// A block makes up to this many bids sooner by itself than its team passes a barrier.
constexpr int LONE_BIDS = 8;

struct Problem {
  const Real* costs;
  i64 stride;
  int rows, columns;
  Real sign;  // −1 to maximise, and else 1

  __device__ double cost(int row, int column) const { return costs[row * stride + column] * sign; }
};

// A column with the key of its distance or reduced cost. The lowest tag wins a tie.
struct Choice {
  u64 key;
  u32 tag;
};

__device__ inline Choice warp_least(Choice own) {
  const u64 key = warp_min(own.key);
  return {key, warp_min(own.key == key ? own.tag : ~0u)};
}

// The greatest of the threads' values, none of which is negative.
__device__ inline double block_max(double value) {
  __shared__ u64 greatest;
  __syncthreads();
  if (threadIdx.x == 0) greatest = 0;
  __syncthreads();
  const u64 bits = warp_max(to_bits(value + 0.0));
  if (lane_index() == 0) atomicMax(&greatest, bits);
  __syncthreads();
  return from_bits(greatest);
}

struct Solver {
  Problem problem;
  Team team;
  int search_threads;
  // For each column. A round of bids keeps its keys in `distances`, and leaves zeros there.
  double *prices, *distances;
  int *owners, *previous;
  // For each row. `amounts` holds its bid, or the distance at which a search has reached it.
  double *levels, *amounts;
  int* choices;
  int* free_rows;
  double greatest_bid = infinity<double>(), ceiling = 0;

  // False if there is no assignment. Only the team's first block ends with the assignment.
  __device__ bool solve() {
    const int rows = problem.rows, spare = problem.columns - rows;
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x)
      prices[column] = distances[column] = 0;
    free_all();

    // One loop runs the first rounds, the auction's phases and the last rounds, so that each step is compiled once.
    const int halvings = rows < MANY_ROWS ? 3 : 2;
    int phases = 0;
    bool is_stalled = false;
    double least_bid = 0;
    for (int stage = 0; uniformly(stage <= phases + 1); stage++) {
      if (uniformly(spare == 0 ? stage == 0 : stage == 1 && is_stalled)) least_bid = reduce();
      if (uniformly(least_bid < 0)) return false;
      if (stage == 1 && is_stalled && least_bid > 0) phases = BASE_PHASES + (31 - __clz(rows)) / halvings;
      if (uniformly(is_stalled)) free_all();
      const bool is_auction = 0 < stage && stage <= phases;
      if (is_auction) least_bid *= halvings == 3 ? 0.125 : 0.25;
      const int rounds = is_auction ? PHASE_ROUNDS : stage == 0 ? FIRST_ROUNDS : LAST_ROUNDS;
      bid(rounds, is_auction ? least_bid : 0, is_auction ? min(rows / SETTLED_SHARE, SETTLED_ROWS) : FEW_ROWS);
      if (stage == 0 && (i64)rows * rows >= (i64)MIN_AUCTION_ROWS * problem.columns)
        is_stalled = *free_rows > min(rows / STALLED_SHARE + spare, rows / 2);
    }
    if (team.rank() > 0) return true;

    const bool is_solved = uniformly(threadIdx.x >= search_threads) || augment_all();
    if (uniformly(threadIdx.x < search_threads && is_solved && is_stalled && spare > 0)) leave_out_spare_columns();
    return __syncthreads_and(is_solved);
  }

  __device__ void leave_out_spare_columns() {
    int doubtful = 0;
    for (int column = lane_index(); column < problem.columns; column += WARP)
      doubtful += owners[column] == NOBODY && prices[column] < ceiling;
    doubtful = warp_sum(doubtful);
    sync_search();
    for (int column = threadIdx.x; column < problem.columns; column += search_threads)
      if (owners[column] == NOBODY && prices[column] == ceiling) prices[column] = -infinity<double>();
    for (; doubtful > 0; doubtful--) augment(NOBODY);
  }

  __device__ bool augment_all() {
    for (int first = 0; first < problem.rows; first += WARP) {
      const int row = first + lane_index();
      // A path frees no row, and fills none but its start.
      for (u32 free = __ballot_sync(ALL_LANES, row < problem.rows && choices[row] == NOBODY); free; free &= free - 1)
        if (!augment(first + __ffs(free) - 1)) return false;
    }
    return true;
  }

  __device__ void sync_search() const { asm volatile("barrier.sync 1, %0;" ::"r"(search_threads) : "memory"); }

  // Calls `visit(column, cost)` for this lane's columns of a row, with several loads in flight at once. Beyond the end,
  // the last column stands in with an infinite cost.
  template <typename Visit>
  __device__ void for_each_cost(int row, Visit visit) const {
    constexpr int AT_ONCE = 8;
    const Real* costs = problem.costs + row * problem.stride;
    for (int first = lane_index(); first < problem.columns; first += AT_ONCE * WARP) {
      Real loaded[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++)
        loaded[i] = first + i * WARP < problem.columns ? costs[first + i * WARP] : problem.sign * infinity<Real>();
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) visit(min(first + i * WARP, problem.columns - 1), loaded[i] * problem.sign);
    }
  }

  __device__ void free_all() {
    __syncthreads();
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x) owners[column] = NOBODY;
    for (int row = threadIdx.x; row < problem.rows; row += blockDim.x) choices[row] = NOBODY;
    if (threadIdx.x == 0) *free_rows = problem.rows;
    __syncthreads();
  }

  // Lowers the ceiling to the price that as many columns as rows have or undercut, which is found bit by bit. Columns
  // above it get that price, and lose their rows.
  __device__ void lower_ceiling() {
    u64 key = 0;
#pragma unroll 1
    for (u64 bit = 1ull << 63; bit > 0; bit /= 2) {
      int below = 0;
#pragma unroll 1
      for (int column = threadIdx.x; column < problem.columns + (int)threadIdx.x; column += blockDim.x)
        below += __syncthreads_count(column < problem.columns && ordered_key(prices[column]) < (key | bit));
      if (below < problem.rows) key |= bit;
    }
    ceiling = from_ordered_key(key);
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x) {
      if (prices[column] <= ceiling) continue;
      if (owners[column] != NOBODY) choices[owners[column]] = NOBODY, atomicAdd(free_rows, 1);
      prices[column] = ceiling, owners[column] = NOBODY;
    }
    __syncthreads();
  }

  // Starts the prices, and gives the spread of the reduced costs, or −1 if too many lines are all forbidden.
  __device__ double reduce() {
    const int rows = problem.rows, columns = problem.columns;
    bool is_allowed = true;
    for (int row = team.begin(rows) + warp_index(), end = team.end(rows); row < end; row += blockDim.x / WARP) {
      Real own = infinity<Real>();
      for_each_cost(row, [&](int, Real cost) { own = fmin(own, cost); });
      const double least = from_ordered_key(warp_min(ordered_key<double>(own)));
      if (lane_index() == 0) levels[row] = least;
    }
    for (int column = threadIdx.x; column < columns; column += blockDim.x) prices[column] = infinity<double>();
    team.share(levels, rows);
    for (int row = threadIdx.x; row < rows; row += blockDim.x) is_allowed &= isfinite(levels[row]);
    if (!__syncthreads_and(is_allowed)) return -1;

    // Several threads share a column if there are more than enough.
    const int left = team.begin(columns), width = team.end(columns) - left;
    const int slices = max(1, (int)blockDim.x / max(width, 1));
    for (int task = threadIdx.x; task < width * slices; task += blockDim.x) {
      const int column = left + task % width;
      double least = infinity<double>();
#pragma unroll 8
      for (int row = task / width; row < rows; row += slices)
        least = fmin(least, problem.cost(row, column) - levels[row]);
      atomicMin((u64*)prices + column, to_bits(least + 0.0));
    }
    team.share(prices, columns);
    if (rows < columns) lower_ceiling();

    double greatest = 0, spread = 0;
    for (int column = threadIdx.x; column < columns; column += blockDim.x) greatest = fmax(greatest, prices[column]);
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
      const int column = (row + rows / 2) % rows;
      const double sample = problem.cost(row, column) - levels[row] - prices[column];
      if (isfinite(sample)) spread = fmax(spread, sample);
    }
    greatest_bid = block_max(greatest);
    return isinf(greatest_bid) ? -1 : fmin(block_max(spread), greatest_bid);
  }

  __device__ void bid(int rounds, double least_bid, int few) {
    u64* keys = (u64*)distances;
    for (int round = 0; uniformly(round < rounds && *free_rows > few); round++) {
      const bool is_shared = TEAMS && *free_rows > LONE_BIDS;
      const int blocks = is_shared ? team.size() : 1, warps = blocks * (blockDim.x / WARP);
      const int own_warp = is_shared ? warp_index() * blocks + team.rank() : uniform(warp_index());
      for (int first = own_warp; first < problem.rows; first += warps * WARP) {
        const int own_row = first + lane_index() * warps;
        u32 free = __ballot_sync(ALL_LANES, own_row < problem.rows && choices[own_row] == NOBODY);
        for (; free; free &= free - 1) {
          const int row = first + (__ffs(free) - 1) * warps;
          const Bid bid = make_bid(row, least_bid);
          if (lane_index() == 0 && is_shared) team.board[row] = bid;
          if (lane_index() == 0 && !is_shared) enter(row, bid);
        }
      }
      if (is_shared) {
        const Bid* bids = team.exchange();
        for (int row = threadIdx.x; row < problem.rows; row += blockDim.x)
          if (choices[row] == NOBODY) enter(row, bids[row]);
      }
      __syncthreads();
      bool has_bid = false;
      for (int column = threadIdx.x; column < problem.columns; column += blockDim.x) {
        if (keys[column] == 0) continue;
        const int row = ~(u32)keys[column], outbid = owners[column];
        keys[column] = 0, prices[column] -= amounts[row], owners[column] = row, choices[row] = column, has_bid = true;
        if (outbid == NOBODY)
          atomicSub(free_rows, 1);
        else
          choices[outbid] = NOBODY;
      }
      if (!__syncthreads_or(has_bid)) return;
      if (uniformly(least_bid > 0 && problem.rows < problem.columns)) lower_ceiling();
    }
  }

  __device__ void enter(int row, Bid bid) {
    if (bid.column == NOBODY) return;
    levels[row] = bid.level, amounts[row] = bid.amount;
    if (bid.amount > 0 || owners[bid.column] == NOBODY)
      atomicMax((u64*)distances + bid.column, (u64)to_bits((float)bid.amount) << 32 | ~(u32)row);
  }

  __device__ Bid make_bid(int row, double least_bid) const {
    double best = infinity<double>(), second = best;
    // A tie goes to the first column from the row's own number on, which has the lowest tag as that wraps around.
    u32 best_tag = ~0u;
    for_each_cost(row, [&](int column, Real cost) {
      const double reduced = cost - prices[column];
      const u32 tag = column - row;
      const bool is_best = (reduced < best) | ((reduced == best) & (tag < best_tag));
      const double loser = is_best ? best : reduced;
      second = loser < second ? loser : second;
      best = is_best ? reduced : best, best_tag = is_best ? tag : best_tag;
    });
    const Choice winner = warp_least({ordered_key(best), best_tag});
    second = from_ordered_key(warp_min(ordered_key(best_tag == winner.tag ? second : best)));
    best = from_ordered_key(winner.key);
    const double gap = fmin(second - best, greatest_bid), amount = (isfinite(gap) ? gap : 0) + least_bid;
    return {best + amount, amount, best == infinity<double>() ? NOBODY : (int)(winner.tag + row)};
  }

  // Shortens the distances of this thread's columns by the way through `row`, and gives the nearest of them.
  __device__ Choice relax(int row, double offset) {
    constexpr u32 OWNED = 1u << 31;
    const Real* costs = problem.costs + row * problem.stride;
    double nearest = infinity<double>();
    u32 nearest_tag = ~0u;
    for (int first = threadIdx.x; first < problem.columns; first += SEARCHED_AT_ONCE * search_threads) {
      Real loaded[SEARCHED_AT_ONCE];
      // Beyond the end, the thread's first column stands in, and meeting it again changes nothing.
      const auto column_at = [&](int i) {
        return first + i * search_threads < problem.columns ? first + i * search_threads : first;
      };
#pragma unroll
      for (int i = 0; i < SEARCHED_AT_ONCE; i++) loaded[i] = costs[column_at(i)];
#pragma unroll
      for (int i = 0; i < SEARCHED_AT_ONCE; i++) {
        const int column = column_at(i);
        const u32 tag = owners[column] == NOBODY ? column : column | OWNED;
        const double distance = (loaded[i] * problem.sign - prices[column]) + offset;
        double known = distances[column];
        if (distance < known) distances[column] = known = distance, previous[column] = row;
        const bool is_nearer = (known < nearest) | ((known == nearest) & (tag < nearest_tag));
        nearest = is_nearer ? known : nearest, nearest_tag = is_nearer ? tag : nearest_tag;
      }
    }
    return {ordered_key(nearest), nearest_tag};
  }

  // Gives the row `start` a column by Dijkstra's search for the nearest free one. False if none can be reached.
  // `NOBODY` is a row that costs nothing anywhere, and its column is left out from then on.
  __device__ bool augment(int start) {
    __shared__ Choice of_warps[2][WARP];
    for (int column = threadIdx.x; column < problem.columns; column += search_threads) {
      distances[column] = start == NOBODY ? -prices[column] : infinity<double>();
      if (start == NOBODY) previous[column] = NOBODY;
    }
    int row = max(start, 0), column;
    double offset = start == NOBODY ? infinity<double>() : 0, total;
    for (int turn = 0;; turn ^= 1) {
      const Choice own = relax(row, offset), of_warp = warp_least(own);
      if (lane_index() == 0) of_warps[turn][warp_index()] = of_warp;
      sync_search();
      const Choice nearest = warp_least(of_warps[turn][min(lane_index(), search_threads / WARP - 1)]);
      column = nearest.tag & 0x7fffffff, total = from_ordered_key(nearest.key);
      if (uniformly(total == infinity<double>())) return false;
      if (uniformly(nearest.tag == column)) break;
      row = owners[column], offset = total - levels[row];
      // A settled column's distance is NaN, which no comparison picks.
      if (own.tag == nearest.tag) distances[column] = not_a_number<double>(), amounts[row] = total;
    }

    for (int settled = threadIdx.x; settled < problem.columns; settled += search_threads) {
      if (!isnan(distances[settled])) continue;
      const int owner = owners[settled];
      prices[settled] -= total - amounts[owner], levels[owner] += total - amounts[owner];
    }
    sync_search();
    if (threadIdx.x == 0) {
      if (start != NOBODY) levels[start] = total;
      while (column != NOBODY && previous[column] != NOBODY) {
        const int taker = previous[column], given_up = choices[taker];
        owners[column] = taker, choices[taker] = column, column = given_up;
      }
      if (column != NOBODY) owners[column] = NOBODY, prices[column] = -infinity<double>();
    }
    sync_search();
    return true;
  }
};
