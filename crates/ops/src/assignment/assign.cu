// The linear assignment problem for a batch, in one launch.
//
// A block, or a team of blocks, owns an item. It checks the costs, copies them transposed if the item has more rows
// than columns, and solves it with solver.cuh. The solver's arrays are in shared memory as far as they fit.
#include "batch.cuh"
#include "solver.cuh"

constexpr double MAX_COST = 1e290;

// Whether all costs are allowed. Unless `turned` is null, it gets their transpose.
__device__ inline bool check_and_transpose(const Problem& given, Real* turned, Team& team) {
  constexpr int AT_ONCE = 8;
  // The lanes run along the rows of what they write, or else of what they read.
  const int across = turned ? given.rows : given.columns, down = turned ? given.columns : given.rows;
  const i64 step_across = turned ? given.stride : 1, step_down = turned ? 1 : given.stride;
  const i64 tasks = (i64)across * ((down + AT_ONCE - 1) / AT_ONCE);
  bool is_allowed = true;
  for (i64 task = team.rank() * blockDim.x + threadIdx.x; task < tasks; task += team.size() * blockDim.x) {
    const int place = task % across, first = task / across * AT_ONCE;
    Real costs[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      costs[i] = given.costs[place * step_across + min(first + i, down - 1) * step_down];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const bool is_small = sizeof(Real) == 4 ? isfinite(costs[i]) : fabs(costs[i]) <= MAX_COST;
      is_allowed &= is_small | (costs[i] * given.sign == infinity<Real>());
      if (turned && first + i < down) turned[(i64)(first + i) * across + place] = costs[i];
    }
  }
  return team.all(is_allowed);
}

// Hands out consecutive arrays of an even length, so that all are aligned.
template <typename T>
__device__ inline T* take(u8*& memory, int count) {
  T* array = (T*)memory;
  memory += sizeof(T) * ((count + 1) & ~1);
  return array;
}

// `SHARED_PARTS` of the solver's two parts are in shared memory; see `part_bytes` in cuda.rs. A block has
// `spilled_bytes` of `spilled` for the others. A team has a zero in `arrivals`, and two `boards` of `board_size`.
extern "C" __global__ __launch_bounds__(1024) void assign(const Real* cost, Batch row_sizes, Batch column_sizes,
                                                          Real sign, int search_threads, Real* transposes, u8* spilled,
                                                          i64 spilled_bytes, u32 team_size, u32* arrivals, Bid* boards,
                                                          i64 board_size, i64* result, ErrorSlot bad_cost,
                                                          ErrorSlot no_assignment) {
  __shared__ int free_rows;
  const int item = TEAMS ? blockIdx.x / team_size : blockIdx.x;
  const Span rows = row_sizes.span(item), columns = column_sizes.span(item);
  const i64 first_cost = rows.first * column_sizes.max_rows;
  const Problem given = {cost + first_cost, column_sizes.max_rows, rows.count, columns.count, sign};
  const bool is_tall = rows.count > columns.count;
  result += rows.first;

  const Problem turned = {transposes + first_cost, rows.count, columns.count, rows.count, sign};
  boards += 2 * item * board_size;
  const Team team = {{arrivals + item, team_size}, boards, boards + board_size};
  Solver solver = {is_tall ? turned : given, team, search_threads};
  const int shorter = solver.problem.rows, longer = solver.problem.columns;
  u8 *shared = dynamic_shared<u8>(), *global = spilled + blockIdx.x * spilled_bytes;
  u8 *&first_part = SHARED_PARTS > 0 ? shared : global, *&second_part = SHARED_PARTS > 1 ? shared : global;
  solver.prices = take<double>(first_part, longer), solver.distances = take<double>(first_part, longer);
  solver.owners = take<int>(first_part, longer), solver.previous = take<int>(second_part, longer);
  solver.levels = take<double>(second_part, shorter), solver.amounts = take<double>(second_part, shorter);
  solver.choices = take<int>(second_part, shorter), solver.free_rows = &free_rows;

  const bool is_good =
      !rows.bad && !columns.bad && check_and_transpose(given, is_tall ? transposes + first_cost : nullptr, solver.team);
  const bool is_solved = is_good && shorter > 0 && solver.solve();
  if (solver.team.rank() > 0) return;
  if (threadIdx.x == 0 && !is_good) bad_cost.report_item(item);
  if (threadIdx.x == 0 && is_good && shorter > 0 && !is_solved) no_assignment.report_item(item);
  const int* partners = is_tall ? solver.owners : solver.choices;
  for (int row = threadIdx.x; row < row_sizes.max_rows; row += blockDim.x)
    result[row] = is_solved && row < rows.count ? partners[row] : NOBODY;
}
