// The overlaps of two sets of boxes.
//
// In `measure_matrix` a block owns a tile of the matrix, and keeps the hulls of its rows and columns in shared memory.
// Rotated boxes mostly do not meet: a pair whose hulls are apart gets 0 at once, and the others join a queue, which the
// block then measures with full warps. A pair with a bad box gets NaN.
#include "boxes.cuh"
#include "errors.cuh"

// Loads a tile's hulls, and says whether this thread has met a bad box.
__device__ inline bool stage(Box* hulls, const Real* boxes, i64 first, int count, ErrorSlot errors) {
  if (threadIdx.x >= count) return false;
  const Region region = load_region(boxes, first + threadIdx.x);
  hulls[threadIdx.x] = region;
  if (!is_valid(region)) errors.report_item(first + threadIdx.x);
  return !is_valid(region);
}

// A tile has at most THREADS rows and columns, and at most TILE_PAIRS pairs.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
  measure_matrix(const Real* a, const Real* b, Real* out, int rows, int columns, int tile_rows, int tile_columns,
                 int mode, ErrorSlot bad_a, ErrorSlot bad_b) {
  __shared__ Box row_hulls[THREADS], column_hulls[THREADS];
  const u32 tiles_across = (columns - 1) / tile_columns + 1, tiles_down = (rows - 1) / tile_rows + 1;
  const u32 band = blockIdx.x / tiles_across, item = band / tiles_down;
  const int top = band % tiles_down * tile_rows, left = blockIdx.x % tiles_across * tile_columns;
  const int height = min(tile_rows, rows - top), width = min(tile_columns, columns - left);
  const i64 first_a = (i64)item * rows + top, first_b = (i64)item * columns + left;
  out += first_a * columns + left;

#if FORMAT != XYXY
  __shared__ u16 queue[TILE_PAIRS];
  __shared__ int queued;
  if (threadIdx.x == 0) queued = 0;
#endif
  const bool is_bad = stage(row_hulls, a, first_a, height, bad_a) | stage(column_hulls, b, first_b, width, bad_b);
  const bool has_bad = __syncthreads_or(is_bad);

  // Threads take the tile's pairs in row-major order.
  const int step_down = THREADS / width, step_across = THREADS % width;
  for (int row = threadIdx.x / width, column = threadIdx.x % width; row < height;) {
    Real& value = out[(i64)row * columns + column];
    if (has_bad && !(is_valid(load_region(a, first_a + row)) && is_valid(load_region(b, first_b + column)))) {
      value = not_a_number<Real>();
    } else {
#if FORMAT == XYXY
      value = measure(mode, row_hulls[row], column_hulls[column]);
#else
      value = 0;
      if (shared_area(row_hulls[row], column_hulls[column]) > 0) queue[atomicAdd(&queued, 1)] = row * THREADS + column;
#endif
    }
    row += step_down, column += step_across;
    if (column >= width) row++, column -= width;
  }

#if FORMAT != XYXY
  __syncthreads();
  for (int at = threadIdx.x; at < queued; at += THREADS) {
    const int row = queue[at] / THREADS, column = queue[at] % THREADS;
    out[(i64)row * columns + column] =
        measure_rows(mode, a + (first_a + row) * COLUMNS, b + (first_b + column) * COLUMNS);
  }
#endif
}

// A loss must be able to carry a NaN from a network's overflow, so only a finite box that is bad is an error.
__device__ inline void report_if_finite(const Real* boxes, i64 row, ErrorSlot errors) {
  bool is_finite = true;
  for (int column = 0; column < COLUMNS; column++) is_finite &= isfinite(boxes[row * COLUMNS + column]);
  if (is_finite) errors.report_item(row);
}

extern "C" __global__ __launch_bounds__(THREADS) void measure_aligned(const Real* a, const Real* b, Real* out,
                                                                      i64 count, int mode, ErrorSlot bad_a,
                                                                      ErrorSlot bad_b) {
  const i64 row = thread_in_grid();
  if (row >= count) return;
  const Region first = load_region(a, row), second = load_region(b, row);
  if (!is_valid(first)) report_if_finite(a, row, bad_a);
  if (!is_valid(second)) report_if_finite(b, row, bad_b);
  out[row] = is_valid(first) && is_valid(second) ? measure(mode, first, second) : not_a_number<Real>();
}
