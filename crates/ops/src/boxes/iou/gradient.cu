// The gradient of the overlaps, by the steps of gradient.rs, which explains them.
//
// A box sums over the pairs that it is in: a thread owns it if the boxes are aligned, and else a warp, whose lanes add
// their sums in a fixed order. Where few boxes have many partners, several warps take a part each, and a second kernel
// adds those. The grid's second axis is the side, a or b. A pair with a bad box gives NaN.
#include "boxes.cuh"

// Derivatives by a cuboid's centre, its sizes and its angle.
using Slopes = double[7];

__device__ inline double share_inside(double offset, double half, double rounding) {
  return fabs(fabs(offset) - half) <= rounding ? 0.5 : fabs(offset) < half;
}

struct Part {
  double length, offset;
};

__device__ inline Part clip(const double (&middle)[2], const double (&direction)[2], double reach,
                            const double (&half)[3], double rounding) {
  double from = -reach, to = reach, share = 1;
#pragma unroll
  for (int axis = 0; axis < 2; axis++) {
    if (fabs(direction[axis]) > 1e-100) {
      const double crossing = -middle[axis] / direction[axis], spread = half[axis] / fabs(direction[axis]);
      from = fmax(from, crossing - spread), to = fmin(to, crossing + spread);
    } else {
      share = share_inside(middle[axis], half[axis], rounding);
    }
  }
  return from < to ? Part{share * (to - from), (from + to) * 0.5} : Part{0, 0};
}

__device__ inline void add_shared_slopes(const Cuboid& own, const Cuboid& other, double area, double height,
                                         Slopes& slopes) {
  const Point center = locate(other, own.center);
  const Direction relative = sin_cos(own.angle - other.angle);
  const double axes[2][2] = {{relative.cos, relative.sin}, {-relative.sin, relative.cos}};
  const auto& half = own.half_size;
  double rounding = 0;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) rounding += fabs(own.center[axis]) + half[axis] + other.half_size[axis];
  rounding *= 4e-16;
#pragma unroll 1
  for (int side = -1; side <= 1; side += 2) {
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
      const double reach = side * half[axis];
      const double middle[2] = {center.x + reach * axes[axis][0], center.y + reach * axes[axis][1]};
      const Part part = clip(middle, axes[1 - axis], half[1 - axis], other.half_size, rounding);
      const double face = part.length * height;
      slopes[axis] += side * face;
      slopes[3 + axis] += 0.5 * face;
      slopes[6] += side * face * (axis == 0 ? -part.offset : part.offset);
    }
    const double offset = own.center[2] - other.center[2] + side * half[2];
    const double face = area * share_inside(offset, other.half_size[2], rounding);
    slopes[2] += side * face;
    slopes[5] += 0.5 * face;
  }
  const auto [sin, cos] = sin_cos(own.angle);
  const double along = slopes[0], across = slopes[1];
  slopes[0] = cos * along - sin * across, slopes[1] = sin * along + cos * across;
}

// `slopes` start as zeros.
__device__ inline void pair_slopes(int mode, const Cuboid& own, const Cuboid& other, bool is_first, Slopes& slopes) {
  const Cuboid first = is_first ? own : other, second = is_first ? other : own;
  const double area = shared_footprint(first, second), height = shared_height(first, second);
  const double shared = area * height, total = volume(first) + volume(second);
  if (shared == 0) return;
  const double whole = mode == IOU ? total - shared : mode == IOF ? volume(first) : 1;
  const double by_shared = (mode == IOU ? total / whole : 1) / whole;
  const double by_volume = mode == IOU || (mode == IOF && is_first) ? -shared / whole / whole : 0;
  add_shared_slopes(own, other, area, height, slopes);
#pragma unroll
  for (int at = 0; at < 7; at++) slopes[at] *= by_shared;
#pragma unroll
  for (int axis = 0; axis < 3; axis++)
    slopes[3 + axis] += by_volume * 4 * own.half_size[(axis + 1) % 3] * own.half_size[(axis + 2) % 3];
}

__device__ inline void store_by_columns(Real* row, const Slopes& slopes) {
  const auto [x, y, z, dx, dy, dz, angle] = slopes;
#if FORMAT == XYXY
  const double values[] = {0.5 * x - dx, 0.5 * y - dy, 0.5 * x + dx, 0.5 * y + dy};
#elif FORMAT == ROTATED
  const double values[] = {x, y, dx, dy, angle};
#else
  const double values[] = {x, y, FORMAT == BEV ? 0 : z, dx, dy, FORMAT == BEV ? 0 : dz, angle};
#endif
#pragma unroll
  for (int column = 0; column < COLUMNS; column++) row[column] = values[column];
}

// Mirrored in cuda.rs.
struct Side {
  const Real* boxes;
  Real* result;
  double* partial;  // [boxes, parts, 7], if there are several parts
  int count, parts;
};

__device__ inline void sum_over_warp(Slopes& sum) {
#pragma unroll
  for (int at = 0; at < 7; at++) sum[at] = warp_sum(sum[at]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    differentiate(Side a, Side b, const Real* gradient, int items, int aligned, int mode) {
  const bool is_first = blockIdx.y == 0;
  const Side side = is_first ? a : b;
  const Real *boxes = side.boxes, *others = is_first ? b.boxes : a.boxes;
  const int count = side.count, columns = b.count, partners = aligned ? 1 : is_first ? b.count : a.count;
  const int lanes = aligned ? 1 : WARP, lane = aligned ? 0 : lane_index();
  const i64 task = aligned ? thread_in_grid() : thread_in_grid() / WARP, own = task / side.parts;
  if (own >= (i64)items * count) return;
  const i64 first_other = aligned ? own : own / count * partners;
  gradient += aligned ? own : is_first ? own * columns : first_other * columns + own % count;

  const Region region = load_region(boxes, own);
  Slopes sum = {};
  for (i64 partner = task % side.parts * lanes + lane; partner < partners; partner += side.parts * lanes) {
    const Region other = load_region(others, first_other + partner);
    const bool are_valid = is_valid(region) && is_valid(other);
    const Real weight = are_valid ? gradient[is_first ? partner : partner * columns] : not_a_number<Real>();
    const bool has_slopes = are_valid && weight != 0 && shared_area(region, other) > 0;
    // Most pairs add zeros, and double precision is slow on many GPUs.
    if (!has_slopes && isfinite(weight)) continue;
    Slopes slopes = {};
    if (has_slopes) {
      const Cuboid partner_box = load_cuboid(others + (first_other + partner) * COLUMNS);
      pair_slopes(mode, load_cuboid(boxes + own * COLUMNS), partner_box, is_first, slopes);
    }
#pragma unroll
    for (int at = 0; at < 7; at++) sum[at] += weight * slopes[at];
  }
  if (!aligned) sum_over_warp(sum);
  if (lane > 0) return;
  if (side.parts == 1) return store_by_columns(side.result + own * COLUMNS, sum);
#pragma unroll
  for (int at = 0; at < 7; at++) side.partial[task * 7 + at] = sum[at];
}

// A warp adds up one box's parts.
extern "C" __global__ void add_box_parts(Side side, i64 boxes) {
  const i64 own = thread_in_grid() / WARP;
  if (own >= boxes) return;
  Slopes sum = {};
  for (int part = lane_index(); part < side.parts; part += WARP) {
#pragma unroll
    for (int at = 0; at < 7; at++) sum[at] += side.partial[(own * side.parts + part) * 7 + at];
  }
  sum_over_warp(sum);
  if (lane_index() == 0) store_by_columns(side.result + own * COLUMNS, sum);
}
