// Initial matchings and prices. For degenerate clouds, on which an auction is slow, they are often already optimal. The
// CPU's are in cpu/initial.rs.
#pragma once
#include "market.cuh"

// Neighbours along the curve that are nearer than this share of the mean cost count as equal.
constexpr double TIE = 0.003;
// Smaller clouds are quick to solve whatever their shape.
constexpr u32 LEAST_LINE = 129;

// The corner of the bidders' box towards `sign`, 1 or -1.
__device__ __noinline__ Point bidders_corner(Market market, Work sign) {
  Work x = -infinity<Work>(), y = x, z = x;
  for_each(market.bidders, [&](u32 row) {
    const Point point = market.bidder_points()[row];
    x = max(x, sign * point.x), y = max(y, sign * point.y), z = max(z, sign * point.z);
  });
  return {sign * (Work)block_max(x), sign * (Work)block_max(y), sign * (Work)block_max(z)};
}

// The least value that `rank` marks do not exceed.
__device__ inline u32 mark_of_rank(const Market& market, u32 rank, u32 highest) {
  u32 low = 0, high = highest;
  // Zero is tried first, as it is the answer for clouds that overlap.
  for (u32 middle = 0; low < high; middle = low + (high - low) / 2) {
    u32 count = 0;
    for_each(market.targets, [&](u32 target) { count += market.marks()[target] <= middle; });
    if (block_sum(count) >= rank) high = middle;
    else low = middle + 1;
  }
  return high;
}

// No bidder is nearer to a target than the bidders' bounding box is, so the targets nearest to that box give a lower
// bound. Pairs the bidders with those targets in curve order, and returns the bound. With `priced`, a nearer target
// starts with a price that is higher by the cost that it saves; otherwise all prices start at zero.
__device__ __noinline__ double open_by_box(Market market, bool priced) {
  const u32 bidders = market.bidders, targets = market.targets;
  const Point low = bidders_corner(market, -1), high = bidders_corner(market, 1);
  Work farthest = 0;
  for_each(targets, [&](u32 target) {
    const Work approach = market.box_cost(market.target_points()[target], low, high);
    market.prices()[target] = approach, market.marks()[target] = to_bits((float)approach);
    farthest = max(farthest, approach);
  });
  Work top = block_max(farthest);
  u32 last = to_bits((float)top);
  if (bidders < targets) last = mark_of_rank(market, bidders, last), top = from_bits(last);
  const u32 near = list_marks(market.marks(), targets, last, market.waiting());

  double sum = 0, nearer = 0;
  for_each(market.padded(), [&](u32 target) {
    const Work approach = target < targets ? min(market.prices()[target], top) : top;
    if (approach < top) sum += approach, nearer++;
    market.prices()[target] = target >= targets ? infinity<Work>() : priced ? top - approach : 0;
    market.owners()[target] = NOBODY;
  });
  const double lower = block_sum(sum) + (bidders - block_sum(nearer)) * top;
  const double stride = (double)near / bidders;
  for_each(bidders, [&](u32 row) { market.owners()[market.waiting()[(u32)((row + 0.5) * stride)]] = row; });
  return lower * (1 - 4.0 * ROUNDING);
}

// Whether many points of either cloud nearly coincide.
__device__ __noinline__ bool is_tied(Market market, double mean_cost) {
  u32 ties = 0;
  for_each(2 * market.targets, [&](u32 at) {
    if (at >= market.bidders && at <= market.targets) return;
    const Point* points = at < market.bidders ? market.bidder_points() + at : market.target_points() + (at - market.targets);
    ties += at > 0 && market.box_cost(points[0], points[-1], points[-1]) <= (Work)(TIE * mean_cost);
  });
  return 8 * block_sum(ties) > market.bidders + market.targets;
}

// Whether both clouds lie on one line: nearly all triangles of a sample from both are degenerate.
__device__ __noinline__ bool is_line(Market market) {
  if (market.targets < LEAST_LINE) return false;
  u32 flat = 0;
  for_each(LEAST_LINE, [&](u32 sample) {
    auto pick = [&](u32 corner) { return __umulhi(scramble(3 * sample + corner), market.targets); };
    const Point a = market.bidder_points()[pick(1)], b = market.target_points()[pick(2)], c = market.target_points()[pick(3)];
    const double u[] = {b.x - a.x, b.y - a.y, b.z - a.z}, v[] = {c.x - a.x, c.y - a.y, c.z - a.z};
    auto dot = [](const double* p, const double* q) { return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]; };
    const double first = dot(u, u), second = dot(v, v), both = dot(u, v), longer = max(first, second);
    flat += first * second - both * both <= 1e-3 * longer * longer;
  });
  return block_sum(flat) > 0.9 * LEAST_LINE;
}

// A bitonic sort of the points' numbers by one coordinate. Ties keep their order.
__device__ __noinline__ void sort_along(const Point* points, u32 count, u32 axis, u32* order) {
  for_each(count, [&](u32 at) { order[at] = at; });
  for (u32 merged = 1; merged < count; merged *= 2) {
    for (u32 step = merged; step > 0; step /= 2) {
      __syncthreads();
      for_each(count, [&](u32 pair) {
        const u32 low = 2 * pair - (pair & (step - 1)), high = low ^ (step == merged ? 2 * step - 1 : step);
        if (high >= count) return;
        const u32 first = order[low], second = order[high];
        const Work a = (&points[first].x)[axis], b = (&points[second].x)[axis];
        if (a > b || (a == b && first > second)) order[low] = second, order[high] = first;
      });
    }
  }
  __syncthreads();
}

// On a line, clouds of equal size are optimally matched in sorted order. The proof is a set of prices at which no
// bidder prefers its neighbour's target.
__device__ __noinline__ void open_along_line(Market market) {
  const Point low = bidders_corner(market, -1), high = bidders_corner(market, 1);
  const Work x = high.x - low.x, y = high.y - low.y, z = high.z - low.z;
  const u32 axis = x >= max(y, z) ? 0 : y >= z ? 1 : 2;
  u32 *rows = market.waiting(), *targets = market.waiting_nodes();
  sort_along(market.bidder_points(), market.targets, axis, rows);
  sort_along(market.target_points(), market.targets, axis, targets);
  auto rise = [&](u32 at) {
    double sum = 0;
#pragma unroll 1
    for (u32 corner = 0; at > 0 && corner < 4; corner++) {
      const double cost = market.exact_cost(rows[at - corner / 2], targets[at - corner % 2]);
      sum += corner % 2 ? cost : -cost;
    }
    return sum / 2;
  };
  const Run run(market.targets);
  double own = 0, lowest = 0;
  for (u32 at = run.first; at < run.end; at++) own += rise(at), lowest = min(lowest, own);
  double price = block_sum_before(own);
  price += block_max(-(price + lowest));
  for (u32 at = run.first; at < run.end; at++) {
    market.prices()[targets[at]] = max(price += rise(at), 0.0), market.owners()[targets[at]] = rows[at];
  }
}
