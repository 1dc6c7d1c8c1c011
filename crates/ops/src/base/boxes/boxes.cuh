// Boxes of the format FORMAT, with numbers of the type Real: loading, checking, and the overlap of a pair.
//
// A kernel holds a box as a `Region`. `overlap` bounds the IoU of two regions in a few instructions, and `measure`
// gives its exact value, with the bits that a CPU gets.
#pragma once
#include "rotated.cuh"

// `Format` and `Mode` of format.rs.
#define XYXY 0
#define ROTATED 1
#define CUBOID 2
#define BEV 3
enum Mode : int { IOU, IOF, INTERSECTION };

constexpr int COLUMNS = FORMAT == XYXY ? 4 : FORMAT == ROTATED ? 5 : 7;
constexpr Real MAX_COORDINATE = 1e18, MAX_ANGLE = 1e8;

struct alignas(16) Box {
  Real x1, y1, x2, y2;
};

__device__ inline Real area(const Box& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }
__device__ inline Real shared_width(const Box& a, const Box& b) { return fmin(a.x2, b.x2) - fmax(a.x1, b.x1); }
__device__ inline Real shared_height(const Box& a, const Box& b) { return fmin(a.y2, b.y2) - fmax(a.y1, b.y1); }

// Not positive if the boxes do not overlap.
__device__ inline Real shared_area(const Box& a, const Box& b) {
  return fmax(shared_width(a, b), Real(0)) * shared_height(a, b);
}

// An IoU, or a bound on it, before its division.
struct Overlap {
  Real shared, united;

  // False only if the IoU is 0 or below `bar`. The slack outweighs all rounding, of subnormals too.
  __device__ bool may_reach(Real bar) const {
    return (shared > 0) & (shared >= fma(bar, Real(0.9999), Real(-1e-30)) * united);
  }
};

// The measure, from the shared area and the boxes' own.
template <typename T>
__device__ inline T measure_of(int mode, T shared, T first, T second) {
  const T whole = mode == IOU ? first + second - shared : mode == IOF ? first : 1;
  return shared > 0 ? shared / whole : 0;
}

__device__ inline Cuboid load_cuboid(const Real* row) {
  const auto half = [=](int column) { return row[column] * 0.5; };
  if (FORMAT == XYXY)
    return {{half(0) + half(2), half(1) + half(3), 0}, {half(2) - half(0), half(3) - half(1), 0.5}, 0};
  if (FORMAT == ROTATED) return {{row[0], row[1], 0}, {half(2), half(3), 0.5}, row[4]};
  if (FORMAT == CUBOID) return {{row[0], row[1], row[2]}, {half(3), half(4), half(5)}, row[6]};
  return {{row[0], row[1], 0}, {half(3), half(4), 0.5}, row[6]};
}

#if FORMAT == XYXY

using Region = Box;

// A caller's array may start at any element, so wide loads are not a given.
__device__ inline Region load_region(const Real* rows, i64 row) {
  const Real* at = rows + 4 * row;
  if ((u64)rows % alignof(Box) == 0) return *reinterpret_cast<const Box*>(at);
  return {at[0], at[1], at[2], at[3]};
}

__device__ inline bool is_valid(const Region& box) {
  return -MAX_COORDINATE <= box.x1 && box.x1 <= box.x2 && box.x2 <= MAX_COORDINATE &&
         -MAX_COORDINATE <= box.y1 && box.y1 <= box.y2 && box.y2 <= MAX_COORDINATE;
}

__device__ inline Overlap overlap(const Region& a, const Region& b) {
  const Real shared = shared_area(a, b);
  return {shared, area(a) + area(b) - shared};
}

__device__ inline Real measure(int mode, const Region& a, const Region& b) {
  return measure_of(mode, shared_area(a, b), area(a), area(b));
}

#else

// As a `Box`, it is a little more than the rectangle around the footprint.
struct Region : Box {
  Real footprint;  // negative if the box is bad input
  const Real* row;
};
static_assert(sizeof(Region) <= 8 * sizeof(Real), "see `region_values` in format.rs");

// The hull only has to hold the box, so quick sines will do, with a margin for their error.
__device__ inline Region load_region(const Real* rows, i64 at) {
  constexpr int FIRST_SIZE = COLUMNS / 2, ANGLE = COLUMNS - 1;
  constexpr Real MIN_SIZE = 1e-15, ROUNDING = sizeof(Real) == 4 ? 2.4e-7 : 4.5e-16;
  const Real* row = rows + COLUMNS * at;
  bool is_good = fabs(row[ANGLE]) <= MAX_ANGLE;
#pragma unroll
  for (int column = 0; column < ANGLE; column++)
    is_good &= (row[column] >= (column < FIRST_SIZE ? -MAX_COORDINATE : 0)) & (row[column] <= MAX_COORDINATE);
  if (!is_good) return {{0, 0, 0, 0}, -1, row};

  const float angle = row[ANGLE], half_turns = angle * 0.31830988f;
  const float rest = (half_turns - rintf(half_turns)) * 3.14159265f, error = fminf(1e-5f + 3e-7f * fabsf(angle), 1);
  const Real sin = fabsf(__sinf(rest)) + error, cos = fabsf(__cosf(rest)) + error;
  const Real x = row[0], y = row[1], width = row[FIRST_SIZE], depth = row[FIRST_SIZE + 1];
  const Real margin = ROUNDING * (fabs(x) + fabs(y)) + MIN_SIZE;
  const Real across = (cos * width + sin * depth) / 2 + margin, up = (sin * width + cos * depth) / 2 + margin;
  return {{x - across, y - up, x + across, y + up}, fmax(width * depth, MIN_SIZE * MIN_SIZE), row};
}

__device__ inline Real area(const Region& region) { return region.footprint; }
__device__ inline bool is_valid(const Region& region) { return region.footprint >= 0; }

// An IoU of cuboids is at most that of their footprints.
__device__ inline Overlap overlap(const Region& a, const Region& b) {
  const Real shared = fmin(shared_area(a, b), fmin(area(a), area(b)));
  return {shared, area(a) + area(b) - shared};
}

// Few pairs get this far, so its many registers are kept out of the callers' loops.
__device__ __noinline__ Real measure_rows(int mode, const Real* first, const Real* second) {
  const Cuboid a = load_cuboid(first), b = load_cuboid(second);
  return measure_of(mode, shared_footprint(a, b) * shared_height(a, b), volume(a), volume(b));
}

__device__ inline Real measure(int mode, const Region& a, const Region& b) {
  return shared_area(a, b) > 0 ? measure_rows(mode, a.row, b.row) : 0;
}

#endif

__device__ inline Real iou(const Region& a, const Region& b) { return measure(IOU, a, b); }
