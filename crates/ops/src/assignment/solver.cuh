// Solves one problem whose rows are the shorter side, with the steps and the bits of cpu/solver.rs.
//
// A block owns the problem. In a round of bids, a warp takes a free row, and a column goes to the greatest key, which
// does not depend on timing. In a search for a path, a thread owns some columns and their distances, so each step
// needs only the barrier of finding the nearest column.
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
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x) prices[column] = distances[column] = 0;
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

    for (int first = 0; first < rows; first += WARP) {
      const int row = first + lane_index();
      // A path frees no row and fills none but its start.
      for (u32 free = __ballot_sync(ALL_LANES, row < rows && choices[row] == NOBODY); free; free &= free - 1)
        if (!augment(first + __ffs(free) - 1)) return false;
    }
    return true;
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
      double least = infinity<double>();
#pragma unroll 8
      for (int column = lane_index(); column < size; column += WARP) least = fmin(least, problem.cost(row, column));
      least = from_ordered_key(warp_min(ordered_key(least)));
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
      prices[column] = least, greatest = fmax(greatest, least), spread = isfinite(sample) ? fmax(spread, sample) : spread;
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
    const int columns = problem.columns;
    const auto column_at = [=](int step) { return row + step < columns ? row + step : row + step - columns; };
    double best = infinity<double>(), second = best;
    u32 best_step = ~0u;
#pragma unroll 8
    for (int step = lane_index(); step < columns; step += WARP) {
      const double reduced = problem.cost(row, column_at(step)) - prices[column_at(step)];
      const bool is_best = reduced < best;
      second = is_best ? best : reduced < second ? reduced : second;
      best = is_best ? reduced : best, best_step = is_best ? step : best_step;
    }
    const Choice winner = warp_least({ordered_key(best), best_step});
    second = from_ordered_key(warp_min(ordered_key(best_step == winner.tag ? second : best)));
    best = from_ordered_key(winner.key);
    if (lane_index() != 0 || best == infinity<double>()) return;

    const int column = column_at(winner.tag);
    const double gap = fmin(second - best, greatest_bid), amount = (isfinite(gap) ? gap : 0) + least_bid;
    levels[row] = best + amount, amounts[row] = amount;
    if (amount > 0 || owners[column] == NOBODY) atomicMax(&keys[column], (u64)to_bits((float)amount) << 32 | ~(u32)row);
  }

  // Shortens the distances of this thread's columns by the way through `row`, and gives the nearest of them.
  __device__ Choice relax(int row, double offset) {
    constexpr int AT_ONCE = WIDE ? 4 : 1;
    constexpr u32 OWNED = 1u << 31;
    double nearest = infinity<double>();
    u32 nearest_tag = ~0u;
    for (int first = threadIdx.x; first < problem.columns; first += AT_ONCE * blockDim.x) {
      double reduced[AT_ONCE], known[AT_ONCE];
      u32 tags[AT_ONCE];
#pragma unroll
      for (int i = 0, column = first; i < AT_ONCE; i++, column += blockDim.x) {
        const int loaded = column < problem.columns ? column : first;
        known[i] = distances[loaded], tags[i] = owners[loaded] == NOBODY ? column : column | OWNED;
        reduced[i] = problem.cost(row, loaded) - prices[loaded];
      }
#pragma unroll
      for (int i = 0, column = first; i < AT_ONCE && column < problem.columns; i++, column += blockDim.x) {
        if (reduced[i] + offset < known[i]) distances[column] = known[i] = reduced[i] + offset, previous[column] = row;
        if (known[i] < nearest || (known[i] == nearest && tags[i] < nearest_tag)) nearest = known[i], nearest_tag = tags[i];
      }
    }
    return {ordered_key(nearest), nearest_tag};
  }

  // Gives the row `start` a column by Dijkstra's search for the nearest free one. False if none can be reached.
  __device__ bool augment(int start) {
    __shared__ Choice of_warps[2][WARP];
    for (int column = threadIdx.x; column < problem.columns; column += blockDim.x) distances[column] = infinity<double>();
    int row = start, column;
    double offset = 0, total;
    for (int turn = 0;; turn ^= 1) {
      const Choice own = relax(row, offset), of_warp = warp_least(own);
      if (lane_index() == 0) of_warps[turn][warp_index()] = of_warp;
      __syncthreads();
      const Choice nearest = warp_least(of_warps[turn][min(lane_index(), blockDim.x / WARP - 1)]);
      column = nearest.tag & 0x7fffffff, total = from_ordered_key(nearest.key);
      if (total == infinity<double>()) return false;
      if (nearest.tag == column) break;
      row = owners[column], offset = total - levels[row];
      // A settled column's distance is NaN, which no comparison picks.
      if (own.tag == nearest.tag) distances[column] = not_a_number<double>(), amounts[row] = total;
    }

    for (int settled = threadIdx.x; settled < problem.columns; settled += blockDim.x) {
      if (!isnan(distances[settled])) continue;
      const int owner = owners[settled];
      prices[settled] -= total - amounts[owner], levels[owner] += total - amounts[owner];
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      levels[start] = total;
      while (column != NOBODY) {
        const int taker = previous[column], given_up = choices[taker];
        owners[column] = taker, choices[taker] = column, column = given_up;
      }
    }
    __syncthreads();
    return true;
  }
};
