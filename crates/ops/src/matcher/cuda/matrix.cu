// Matching from a quality matrix, which is read once.
//
// `scan` gives a block TILE columns of one image. Its warps share out the rows, a lane holds the
// running best of TILE / 32 columns, and each row leaves its maximum over the tile behind. `revisit`
// gives a block one row: it takes the maximum of those maxima, and reads again only the tiles that
// reach it. Where a rescue goes to the rescuer, `settle` then hands each proposal to the last one.
// Values are only compared, so the result is exact.
#include "rule.cuh"

constexpr int PER_LANE = TILE / 32;

// One call's matrix and scratch, laid out as `Matrix` is in Rust.
struct Matrix {
  const Real* values;  // [images, rows, columns]
  Batch batch;
  Real* tile_maxima;   // [images, rows, tiles], if the rule rescues
  int* rescued_to;     // [images, columns]: a proposal's own best (KEEP), or its last rescuer
  int* bad_tiles;      // [images, tiles]
  ErrorSlot errors;
  int images, rows, columns, tiles;
};

extern "C" __global__ __launch_bounds__(32 * MAX_WARPS) void scan(const Matrix matrix, const Rule rule,
                                                                  const Outputs out) {
  take_turn();
  const int image = blockIdx.x / matrix.tiles, tile = blockIdx.x % matrix.tiles;
  const int lane = lane_index(), warp = warp_index(), warps = blockDim.x / 32;
  const Span span = matrix.batch.span(image);
  const int rows = span.count, column = tile * TILE + lane, columns_left = matrix.columns - column;

  Real quality[PER_LANE];
  int best[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) quality[i] = -infinity<Real>(), best[i] = 0;
  bool bad = span.bad;
  for (int first = warp * ROWS; first < rows; first += warps * ROWS) {
    Real values[ROWS][PER_LANE];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      const Real* row = matrix.values + (span.first + first + r) * matrix.columns + column;
      const int readable = first + r < rows ? columns_left : 0;
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) values[r][i] = 32 * i < readable ? row[32 * i] : -infinity<Real>();
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      Real highest = -infinity<Real>();
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        const Real value = values[r][i];
        bad |= value != value;
        highest = fmax(highest, value);
        if (value > quality[i]) quality[i] = value, best[i] = first + r;
      }
      if (!rule.rescue) continue;
      highest = warp_max(highest);
      if (lane == 0 && first + r < rows) matrix.tile_maxima[(span.first + first + r) * matrix.tiles + tile] = highest;
    }
  }

  Real* shared_quality = dynamic_shared<Real>() + lane;
  int* shared_best = reinterpret_cast<int*>(dynamic_shared<Real>() + (warps - 1) * TILE) + lane;
  if (warp > 0) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
      shared_quality[(warp - 1) * TILE + 32 * i] = quality[i], shared_best[(warp - 1) * TILE + 32 * i] = best[i];
  }
  bad = __syncthreads_or(bad);
  if (warp > 0) return;
  if (lane == 0) matrix.bad_tiles[blockIdx.x] = bad;
  for (int other = 0; other < warps - 1; other++) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      const Real value = shared_quality[other * TILE + 32 * i];
      const int row = shared_best[other * TILE + 32 * i];
      if (value > quality[i] || (value == quality[i] && row < best[i])) quality[i] = value, best[i] = row;
    }
  }

  int match[PER_LANE];
  apply_thresholds(rule, quality, best, match);
  const i64 first_output = (i64)image * matrix.columns + column;
  store_all<PER_LANE>(out, first_output, columns_left, [&](int i) {
    return rows == 0 ? Verdict{BACKGROUND, 0, -1} : Verdict{match[i], quality[i], best[i]};
  });
  if (!rule.rescue) return;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++)
    if (32 * i < columns_left) (matrix.rescued_to + first_output)[32 * i] = rule.rescue == KEEP ? best[i] : -1;
}

// `blocks_per_image` is at least the number of rows if the rule rescues. They share out a bad image's poison.
extern "C" __global__ __launch_bounds__(THREADS) void revisit(const Matrix matrix, const Rule rule, const Outputs out,
                                                              const int blocks_per_image) {
  constexpr int WARPS = THREADS / 32;
  __shared__ Real warp_highest[WARPS];
  __shared__ int first_column;
  take_turn();
  const int image = blockIdx.x / blocks_per_image, row = blockIdx.x % blocks_per_image;
  const int lane = lane_index(), warp = warp_index();
  const bool has_row = rule.rescue && row < matrix.batch.span(image).count;
  const Real* maxima = matrix.tile_maxima + ((i64)image * matrix.rows + row) * matrix.tiles;
  const i64 first_output = (i64)image * matrix.columns;

  bool bad = false;
  Real highest = -infinity<Real>();
#pragma unroll 8
  for (int tile = threadIdx.x; tile < matrix.tiles; tile += THREADS) {
    bad |= matrix.bad_tiles[(i64)image * matrix.tiles + tile];
    if (has_row) highest = fmax(highest, maxima[tile]);
  }
  highest = warp_max(highest);
  if (lane == 0) warp_highest[warp] = highest;
  if (threadIdx.x == 0) first_column = NO_INDEX;
  if (__syncthreads_or(bad)) {
    if (row == 0 && threadIdx.x == 0) matrix.errors.report_item(image);
    const i64 step = (i64)blocks_per_image * THREADS;
    for (i64 column = (i64)row * THREADS + threadIdx.x; column < matrix.columns; column += step)
      store_all<1>(out, first_output + column, 1, [](int) { return Verdict{IGNORED, not_a_number<Real>(), -1}; });
    return;
  }
  highest = warp_max(warp_highest[lane % WARPS]);
  if (!has_row || !rescues(rule, highest)) return;

  // Neighbouring tiles tend to tie together, so they go to different warps.
  const Real* values = matrix.values + ((i64)image * matrix.rows + row) * matrix.columns;
  int own_first = NO_INDEX;
  for (int first = warp; first < matrix.tiles && own_first == NO_INDEX; first += THREADS) {
    const int own_tile = first + lane * WARPS;
    u32 pending = __ballot_sync(ALL_LANES, own_tile < matrix.tiles && maxima[own_tile] == highest);
    for (; pending && own_first == NO_INDEX; pending &= pending - 1) {
      const int column = (first + (__ffs(pending) - 1) * WARPS) * TILE + lane;
      bool ties[PER_LANE];
      int own_best[PER_LANE];
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        const int at = min(column + 32 * i, matrix.columns - 1);
        ties[i] = values[at] == highest && at == column + 32 * i;
        own_best[i] = rule.rescue == KEEP ? matrix.rescued_to[first_output + at] : 0;
      }
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        if (!ties[i]) continue;
        const i64 at = first_output + column + 32 * i;
        if (rule.rescue == KEEP) out.matches[at] = own_best[i];
        if (rule.rescue == CLAIM) atomicMax(matrix.rescued_to + at, row);
        if (rule.rescue == FORCE) own_first = min(own_first, column + 32 * i);
      }
      if (rule.rescue == FORCE) own_first = warp_min(own_first);
    }
  }
  if (rule.rescue != FORCE) return;
  if (lane == 0) atomicMin(&first_column, own_first);
  __syncthreads();
  if (threadIdx.x == 0) atomicMax(matrix.rescued_to + first_output + first_column, row);
}

// One thread for each column of each image.
extern "C" __global__ void settle(const Matrix matrix, const Outputs out) {
  take_turn();
  const i64 at = thread_in_grid();
  if (at >= (i64)matrix.images * matrix.columns) return;
  const int row = matrix.rescued_to[at];
  if (row < 0) return;
  out.matches[at] = row;
  const i64 image = at / matrix.columns, column = at % matrix.columns;
  if (out.quality) out.quality[at] = matrix.values[(image * matrix.rows + row) * matrix.columns + column];
}
