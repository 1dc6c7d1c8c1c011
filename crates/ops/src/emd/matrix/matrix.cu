// The cost matrices of some pairs of clouds, and the results that follow from their assignments.
//
// A matrix has a row for each point of the smaller cloud. A block owns a tile of it and a part of the axes, and a
// thread 8 x 4 entries. Where there are few tiles the axes have several parts, which a further launch adds in order.
//
// Macros: Real, Work (the type of the entries), CHUNK.
#include "batch.cuh"

constexpr int TILE = 64, THREADS = 128, ROWS = 8, COLUMNS = 4;
// The axes in shared memory at one time, and the values of each cloud that a thread copies there.
constexpr int STEP = 16, COPIED = TILE * STEP / THREADS;

// One side's clouds. `magnitudes` has the bits of each one's largest value as a double. Mirrored in cuda.rs.
struct Clouds {
  const Real* points;
  u64* magnitudes;
  Batch batch;
};

// The pairs from `first` on. Pair p is x[p] with y[p], or with `crossed`, x[p / crossed] with y[p % crossed]. Each has
// a matrix of `rows` by `columns`, of which it uses `used_rows` by `used_columns`. Mirrored in cuda.rs.
struct Group {
  Clouds x, y;
  int *used_rows, *used_columns;
  i64* partners;
  double* matched;
  u32 first, count, crossed, axes, squared, rows, columns, parts;
};

// A pair with a bad length or value has no points.
struct Pair {
  const Real *bidders, *targets;
  int rows, columns;
  bool is_bad, is_swapped;
  // A power of two that brings the largest value near 2^40, where squares are far from overflow and underflow.
  int exponent;

  __device__ Pair(const Group& group, u32 in_group) {
    const u32 pair = group.first + in_group;
    const u32 x_item = group.crossed ? pair / group.crossed : pair;
    const u32 y_item = group.crossed ? pair % group.crossed : pair;
    const Span x = group.x.batch.span(x_item), y = group.y.batch.span(y_item);
    const int biased = max(group.x.magnitudes[x_item], group.y.magnitudes[y_item]) >> 52;
    is_bad = x.bad || y.bad || biased >= 0x7ff, is_swapped = x.count > y.count;
    const Real *of_x = group.x.points + x.first * group.axes, *of_y = group.y.points + y.first * group.axes;
    bidders = is_swapped ? of_y : of_x, targets = is_swapped ? of_x : of_y;
    rows = is_bad ? 0 : min(x.count, y.count), columns = is_bad ? 0 : max(x.count, y.count);
    exponent = min(40 + 1023 - biased, sizeof(Work) == 4 ? 127 : 1000);
  }

  __device__ double scale() const { return from_bits((u64)(1023 + exponent) << 52); }
  __device__ double inverse() const { return from_bits((u64)(1023 - exponent) << 52); }
};

// Each cloud has `slices` blocks. The magnitudes start at zero, and a NaN's bits are above all others.
extern "C" __global__ void measure_clouds(Group group, u32 slices) {
  const u32 cloud = blockIdx.x / slices;
  const bool is_x = cloud < group.x.batch.items;
  const Clouds side = is_x ? group.x : group.y;
  const u32 item = is_x ? cloud : cloud - group.x.batch.items;
  const Span span = side.batch.span(item);
  const Real* values = side.points + span.first * group.axes;
  const u64 count = (u64)span.count * group.axes;
  Bits<Real> largest = 0;
#pragma unroll 8
  for (u64 at = blockIdx.x % slices * blockDim.x + threadIdx.x; at < count; at += slices * blockDim.x)
    largest = max(largest, to_bits(values[at]) << 1);
  const double magnitude = from_bits(warp_max(largest) >> 1);
  if (lane_index() == 0) atomicMax(side.magnitudes + item, to_bits(magnitude));
}

__device__ inline Work cost_of(const Group& group, Work sum) { return group.squared ? sum : sqrt(sum); }

// The grid's second axis has the parts, each of which writes matrices of its own.
extern "C" __global__ __launch_bounds__(THREADS, sizeof(Work) == 4 ? 4 : 2)
  void fill_matrices(Group group, Work* costs) {
  __shared__ __align__(16) Work staged[2][2][STEP][TILE + 4];
  const u32 across = (group.columns + TILE - 1) / TILE, tiles = across * ((group.rows + TILE - 1) / TILE);
  const u32 in_group = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const Pair pair(group, in_group);
  if (tile == 0 && blockIdx.y == 0 && threadIdx.x == 0)
    group.used_rows[in_group] = pair.rows, group.used_columns[in_group] = pair.columns;
  const int top = tile / across * TILE, left = tile % across * TILE;
  if (top >= pair.rows || left >= pair.columns) return;

  const u64 chunks = ((u64)group.axes + CHUNK - 1) / CHUNK, share = (chunks + group.parts - 1) / group.parts * CHUNK;
  const u64 first_axis = blockIdx.y * share;
  const u32 axes = min(share, group.axes - first_axis), own_axis = threadIdx.x % STEP, own_point = threadIdx.x / STEP;
  const Real* sources[2] = {pair.bidders + (u64)(top + own_point) * group.axes + first_axis + own_axis,
                            pair.targets + (u64)(left + own_point) * group.axes + first_axis + own_axis};
  const int remaining[2] = {pair.rows - top - (int)own_point, pair.columns - left - (int)own_point};
  const Work scale = pair.scale();
  Real fetched[2][COPIED];
  const auto fetch = [&](u32 done) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
#pragma unroll
      for (int i = 0; i < COPIED; i++) {
        const int point = i * (THREADS / STEP);
        const bool exists = point < remaining[side] && done + own_axis < axes;
        fetched[side][i] = exists ? sources[side][(u64)point * group.axes + done] : 0;
      }
    }
  };

  const int own_top = threadIdx.x / (TILE / COLUMNS) * ROWS, own_left = threadIdx.x % (TILE / COLUMNS) * COLUMNS;
  Work totals[ROWS][COLUMNS] = {};
  fetch(0);
  for (u32 done = 0; done < axes;) {
    Work sums[ROWS][COLUMNS] = {};
#pragma unroll 1
    do {
      const auto stage = staged[done / STEP % 2];
#pragma unroll
      for (int side = 0; side < 2; side++) {
#pragma unroll
        for (int i = 0; i < COPIED; i++)
          stage[side][own_axis][own_point + i * (THREADS / STEP)] = fetched[side][i] * scale;
      }
      __syncthreads();
      fetch(done += STEP);
#pragma unroll
      for (int axis = 0; axis < STEP; axis++) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
#pragma unroll
          for (int column = 0; column < COLUMNS; column++) {
            const Work side = stage[1][axis][own_left + column] - stage[0][axis][own_top + row];
            sums[row][column] = fma(side, side, sums[row][column]);
          }
        }
      }
    } while (done < axes && done % CHUNK != 0);
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) totals[at / COLUMNS][at % COLUMNS] += sums[at / COLUMNS][at % COLUMNS];
  }

  costs += ((u64)blockIdx.y * group.count + in_group) * group.rows * group.columns;
#pragma unroll
  for (int at = 0; at < ROWS * COLUMNS; at++) {
    const int row = top + own_top + at / COLUMNS, column = left + own_left + at % COLUMNS;
    const Work total = totals[at / COLUMNS][at % COLUMNS];
    if (row < pair.rows && column < pair.columns)
      costs[row * group.columns + column] = group.parts > 1 ? total : cost_of(group, total);
  }
}

// A thread owns an entry, and leaves it in the first part.
extern "C" __global__ void add_parts(Group group, Work* costs) {
  const u32 at = thread_in_grid(), each = group.rows * group.columns, entries = group.count * each;
  if (at >= entries) return;
  const u32 pair = at / each, row = at % each / group.columns, column = at % group.columns;
  if (row >= group.used_rows[pair] || column >= group.used_columns[pair]) return;
  Work sum = 0;
#pragma unroll 4
  for (u32 part = 0; part < group.parts; part++) sum += costs[(u64)part * entries + at];
  costs[at] = cost_of(group, sum);
}

// A warp owns a row, and finds the distance to its partner in float64.
extern "C" __global__ void measure_matches(Group group) {
  const u32 at = thread_in_grid() / WARP, row = at % group.rows;
  if (at >= group.count * group.rows) return;
  const Pair pair(group, at / group.rows);
  if (row >= pair.rows) return;
  const Real *from = pair.bidders + (u64)row * group.axes, *to = pair.targets + group.partners[at] * group.axes;
  double sum = 0;
#pragma unroll 8
  for (u64 axis = lane_index(); axis < group.axes; axis += WARP) {
    const double side = from[axis] * pair.scale() - to[axis] * pair.scale();
    sum = fma(side, side, sum);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) group.matched[at] = group.squared ? sum : sqrt(sum);
}

// A block of THREADS owns a pair. All results but `cost` are null together. The last three are those of `Precision`.
extern "C" __global__ void write_results(Group group, const Work* costs, Real* cost, Real* lower_bound, bool* converged,
                                         i64* assignment, Real* distances, double error, double underflow,
                                         double tolerance) {
  __shared__ double of_warps[2][THREADS / WARP];
  const Pair pair(group, blockIdx.x);
  const u32 number = group.first + blockIdx.x;
  const i64 first_row = (i64)number * group.x.batch.max_rows;
  const Real blank = pair.is_bad ? not_a_number<Real>() : 0;
  const auto unscaled = [&](double value) { return value * pair.inverse() * (group.squared ? pair.inverse() : 1); };
  for (int row = threadIdx.x; assignment && row < group.x.batch.max_rows; row += THREADS)
    assignment[first_row + row] = -1, distances[first_row + row] = blank;
  __syncthreads();

  double sum = 0, total = 0;
#pragma unroll 4
  for (int row = threadIdx.x; row < pair.rows; row += THREADS) {
    const u32 at = blockIdx.x * group.rows + row, target = group.partners[at];
    const double distance = group.matched[at];
    sum += distance, total += costs[at * group.columns + target];
    if (!assignment) continue;
    const i64 place = first_row + (pair.is_swapped ? target : row);
    assignment[place] = pair.is_swapped ? row : target, distances[place] = unscaled(distance);
  }
  sum = warp_sum(sum), total = warp_sum(total);
  if (lane_index() == 0) of_warps[0][warp_index()] = sum, of_warps[1][warp_index()] = total;
  __syncthreads();
  if (threadIdx.x > 0) return;

  for (int warp = 1; warp < THREADS / WARP; warp++) sum += of_warps[0][warp], total += of_warps[1][warp];
  const double lower = min(max(total * (1 - error) - pair.rows * underflow, 0.0), sum);
  cost[number] = pair.rows > 0 ? unscaled(sum / pair.rows) : blank;
  if (!assignment) return;
  lower_bound[number] = pair.rows > 0 ? unscaled(lower / pair.rows) : blank;
  converged[number] = !pair.is_bad && sum <= (1 + tolerance) * lower;
}
