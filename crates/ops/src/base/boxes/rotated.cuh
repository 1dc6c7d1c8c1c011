// The geometry of rotated boxes in double precision. These are the steps of rotated.rs, which explains them, in the
// same order, so both get the same bits.
#pragma once
#include "common.cuh"

// One in the plane has a height of 1.
struct Cuboid {
  double center[3], half_size[3], angle;
};

struct Direction {
  double sin, cos;
};

struct Point {
  double x, y;
};

// Unlike fmax and fmin, these treat the two zeros as a CPU's instructions do.
__device__ inline double larger(double a, double b) { return a > b ? a : b; }
__device__ inline double smaller(double a, double b) { return a < b ? a : b; }
__device__ inline double clamp(double value, double low, double high) { return smaller(larger(value, low), high); }

__device__ inline Direction sin_cos(double angle) {
  constexpr double QUARTERS_PER_RADIAN = 0.6366197723675814, ROUNDER = double(3ull << 51);
  constexpr double QUARTER_TURN = 1.5707963705062866, QUARTER_TURN_REST = -4.3711390001862426e-8;
  const double shifted = angle * QUARTERS_PER_RADIAN + ROUNDER, quarters = shifted - ROUNDER;
  const double rest = (angle - quarters * QUARTER_TURN) - quarters * QUARTER_TURN_REST, square = rest * rest;
  double sin = 1, cos = 1;
#pragma unroll
  for (int power = 16; power > 0; power -= 2) {
    sin = 1 - square * (1.0 / (power * (power + 1))) * sin;
    cos = 1 - square * (1.0 / (power * (power - 1))) * cos;
  }
  const u32 quadrant = to_bits(shifted);
  const Direction turned = quadrant & 1 ? Direction{cos, -(sin * rest)} : Direction{sin * rest, cos};
  return quadrant & 2 ? Direction{-turned.sin, -turned.cos} : turned;
}

__device__ inline double footprint(const Cuboid& box) { return 4 * box.half_size[0] * box.half_size[1]; }
__device__ inline double volume(const Cuboid& box) { return footprint(box) * (2 * box.half_size[2]); }

// A point's x and y in the frame of a box.
__device__ inline Point locate(const Cuboid& box, const double (&point)[3]) {
  const auto [sin, cos] = sin_cos(box.angle);
  const double x = point[0] - box.center[0], y = point[1] - box.center[1];
  return {cos * x + sin * y, cos * y - sin * x};
}

__device__ inline bool contains(const Cuboid& box, const double (&point)[3]) {
  const auto [x, y] = locate(box, point);
  const auto& half = box.half_size;
  return fabs(x) <= half[0] && fabs(y) <= half[1] && fabs(point[2] - box.center[2]) <= half[2] && volume(box) > 0;
}

__device__ inline double edge_integral(Point from, Point to, double run, double rise, const double (&half)[3]) {
  const double first_y = clamp(from.y, -half[1], half[1]), last_y = clamp(to.y, -half[1], half[1]);
  const double first_x = clamp(from.x + (first_y - from.y) * run, -half[0], half[0]);
  const double last_x = clamp(to.x + (last_y - to.y) * run, -half[0], half[0]);
  const double low = smaller(first_y, last_y), high = larger(first_y, last_y);
  const double middle =
      (clamp(from.y + (first_x - from.x) * rise, low, high) + clamp(to.y + (last_x - to.x) * rise, low, high)) * 0.5;
  return first_x * (middle - first_y) + last_x * (last_y - middle);
}

__device__ inline double slope(double dividend, double divisor) {
  return fabs(divisor) > 1e-100 ? dividend / divisor : 0;
}

__device__ inline double shared_footprint(const Cuboid& a, const Cuboid& b) {
  const Point center = locate(a, b.center);
  const Direction direction = sin_cos(b.angle - a.angle);
  const double x = center.x, y = center.y, sin = direction.sin, cos = direction.cos;
  const double across = fabs(sin), along = fabs(cos);
  const auto &own = a.half_size, &half = b.half_size;
  const bool are_apart = (fabs(x) >= own[0] + (along * half[0] + across * half[1])) |
                         (fabs(y) >= own[1] + (across * half[0] + along * half[1])) |
                         (fabs(cos * x + sin * y) >= half[0] + (along * own[0] + across * own[1])) |
                         (fabs(cos * y - sin * x) >= half[1] + (across * own[0] + along * own[1]));
  if (are_apart) return 0;
  const double tangent = slope(sin, cos), cotangent = slope(cos, sin);
  const auto corner = [=](double u, double v) { return Point{x + (cos * u - sin * v), y + (sin * u + cos * v)}; };
  const Point p0 = corner(-half[0], -half[1]), p1 = corner(half[0], -half[1]);
  const Point p2 = corner(half[0], half[1]), p3 = corner(-half[0], half[1]);
  const double area =
      (edge_integral(p0, p1, cotangent, tangent, own) + edge_integral(p2, p3, cotangent, tangent, own)) +
      (edge_integral(p1, p2, -tangent, -cotangent, own) + edge_integral(p3, p0, -tangent, -cotangent, own));
  return clamp(area, 0, smaller(footprint(a), footprint(b)));
}

__device__ inline double shared_height(const Cuboid& a, const Cuboid& b) {
  const double own = a.half_size[2], half = b.half_size[2];
  return clamp(own + half - fabs(b.center[2] - a.center[2]), 0, 2 * smaller(own, half));
}
