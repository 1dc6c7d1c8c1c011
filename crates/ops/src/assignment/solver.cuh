// Solves one problem whose rows are the shorter side, with the steps and the bits of cpu/solver.rs.
//
// A block owns the problem. In a round of bids, a warp takes a free row, and a column goes to the greatest key, which
// does not depend on timing. Paths are searched by the block's first threads alone, since more would only slow each
// step. Each of them owns some columns and their distances, so a step needs just the barrier of finding the nearest.
#pragma once
#include "keys.cuh"

constexpr int NOBODY = -1;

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
  int search_threads;
  // For each column. A round of bids keeps its keys in `distances`, and leaves zeros there.
  double *prices, *distances;
  int *owners, *previous;
  // For each row. `amounts` holds its bid, or the distance at which a search has reached it.
  double *levels, *amounts;
  int* choices;
  int* free_rows;
  double greatest_bid = infinity<double>();

  // False if there is no assignment.
  __device__ bool solve() {
    const int rows = problem.rows;
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x)
      prices[column] = distances[column] = 0;
    free_all();
    const double spread = rows == problem.columns ? reduce() : 0;
    if (spread < 0) return false;

    // One loop runs the first rounds, the auction's phases and the last rounds, so that `bid` is compiled once.
    int phases = 0;
    double least_bid = spread;
    for (int stage = 0; stage <= phases + 1; stage++) {
      const bool is_auction = 0 < stage && stage <= phases;
      if (stage > 0 && phases > 0) free_all();
      if (is_auction) least_bid *= 1.0 / BID_DIVISOR;
      const int rounds = is_auction ? PHASE_ROUNDS : stage == 0 ? FIRST_ROUNDS : LAST_ROUNDS;
      bid(rounds, is_auction ? least_bid : 0, is_auction ? rows / SETTLED_SHARE : FEW_ROWS);
      if (stage == 0 && spread > 0 && rows >= MIN_AUCTION_ROWS && *free_rows > rows / STALLED_SHARE)
        phases = BASE_PHASES + (31 - __clz(rows)) / 3;
    }

    return __syncthreads_and(threadIdx.x >= search_threads || augment_all());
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

  // Starts a square matrix's prices, and gives the spread of its reduced costs, or −1 if a line is all forbidden.
  __device__ double reduce() {
    const int size = problem.rows;
    bool is_forbidden = false;
    for (int row = warp_index(); row < size; row += blockDim.x / WARP) {
      Real own = infinity<Real>();
      for_each_cost(row, [&](int, Real cost) { own = fmin(own, cost); });
      const double least = from_ordered_key(warp_min(ordered_key<double>(own)));
      if (lane_index() == 0) levels[row] = least;
      is_forbidden |= isinf(least);
    }
    if (__syncthreads_or(is_forbidden)) return -1;

    double greatest = 0, spread = 0;
    for (int column = threadIdx.x; column < size; column += blockDim.x) {
      double least = infinity<double>();
#pragma unroll 8
      for (int row = 0; row < size; row++) least = fmin(least, problem.cost(row, column) - levels[row]);
      const int sampled = (column + size - size / 2) % size;
      const double sample = problem.cost(sampled, column) - levels[sampled] - least;
      prices[column] = least, greatest = fmax(greatest, least);
      if (isfinite(sample)) spread = fmax(spread, sample);
    }
    greatest_bid = block_max(greatest);
    return isinf(greatest_bid) ? -1 : fmin(block_max(spread), greatest_bid);
  }

  __device__ void bid(int rounds, double least_bid, int few) {
    u64* keys = (u64*)distances;
    const int warps = blockDim.x / WARP;
    for (int round = 0; round < rounds && *free_rows > few; round++) {
      for (int first = warp_index(); first < problem.rows; first += blockDim.x) {
        const int row = first + lane_index() * warps;
        u32 free = __ballot_sync(ALL_LANES, row < problem.rows && choices[row] == NOBODY);
        for (; free; free &= free - 1) make_bid(first + (__ffs(free) - 1) * warps, least_bid, keys);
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
    }
  }

  __device__ void make_bid(int row, double least_bid, u64* keys) {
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
    if (lane_index() != 0 || best == infinity<double>()) return;

    const int column = winner.tag + row;
    const double gap = fmin(second - best, greatest_bid), amount = (isfinite(gap) ? gap : 0) + least_bid;
    levels[row] = best + amount, amounts[row] = amount;
    if (amount > 0 || owners[column] == NOBODY) atomicMax(&keys[column], (u64)to_bits((float)amount) << 32 | ~(u32)row);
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
  __device__ bool augment(int start) {
    __shared__ Choice of_warps[2][WARP];
    for (int column = threadIdx.x; column < problem.columns; column += search_threads)
      distances[column] = infinity<double>();
    int row = start, column;
    double offset = 0, total;
    for (int turn = 0;; turn ^= 1) {
      const Choice own = relax(row, offset), of_warp = warp_least(own);
      if (lane_index() == 0) of_warps[turn][warp_index()] = of_warp;
      sync_search();
      const Choice nearest = warp_least(of_warps[turn][min(lane_index(), search_threads / WARP - 1)]);
      column = nearest.tag & 0x7fffffff, total = from_ordered_key(nearest.key);
      if (total == infinity<double>()) return false;
      if (nearest.tag == column) break;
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
      levels[start] = total;
      while (column != NOBODY) {
        const int taker = previous[column], given_up = choices[taker];
        owners[column] = taker, choices[taker] = column, column = given_up;
      }
    }
    sync_search();
    return true;
  }
};
