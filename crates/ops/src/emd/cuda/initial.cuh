// Initial matchings and prices. For degenerate clouds, on which an auction is slow, they are often already optimal. The
// CPU's are in cpu/initial.rs.
#pragma once
#include "auction.cuh"

// Neighbours along the curve that are nearer than this share of the mean distance count as equal.
constexpr double TIE = 0.003;
// Smaller clouds are quick to solve whatever their shape.
constexpr u32 MIN_LINE_POINTS = 129;

// The corner of the bidders' box towards `sign`, 1 or -1.
__device__ __noinline__ Point bidders_corner(Auction auction, Work sign) {
  Work x = -infinity<Work>(), y = x, z = x;
  for_each(auction.bidders, [&](u32 row) {
    const Point point = auction.bidder_points()[row];
    x = max(x, sign * point.x), y = max(y, sign * point.y), z = max(z, sign * point.z);
  });
  return {sign * (Work)crew_max(x), sign * (Work)crew_max(y), sign * (Work)crew_max(z)};
}

// The least value that `rank` marks do not exceed.
__device__ inline u32 mark_of_rank(const Auction& auction, u32 rank, u32 highest) {
  u32 low = 0, high = highest;
  // Zero is tried first, as it is the answer for clouds that overlap.
  for (u32 middle = 0; low < high; middle = low + (high - low) / 2) {
    u32 count = 0;
    for_each(auction.targets, [&](u32 target) { count += auction.marks()[target] <= middle; });
    if (crew_sum(count) >= rank) high = middle;
    else low = middle + 1;
  }
  return high;
}

// No bidder is nearer to a target than the bidders' bounding box is, so the targets nearest to that box give a lower
// bound. Pairs the bidders with those targets in curve order, and returns the bound. With `priced`, a nearer target
// starts with a price that is higher by the cost that it saves; otherwise all prices start at zero.
__device__ __noinline__ double init_by_box(Auction auction, bool priced) {
  const u32 bidders = auction.bidders, targets = auction.targets;
  const Point low = bidders_corner(auction, -1), high = bidders_corner(auction, 1);
  Work farthest = 0;
  for_each(targets, [&](u32 target) {
    const Work approach = auction.box_cost(auction.target_points()[target], low, high);
    auction.prices()[target] = approach, auction.marks()[target] = to_bits((float)approach);
    farthest = max(farthest, approach);
  });
  Work top = crew_max(farthest);
  u32 last = to_bits((float)top);
  if (bidders < targets) last = mark_of_rank(auction, bidders, last), top = from_bits(last);
  const u32 near = list_marks(auction.marks(), targets, last, auction.waiting());

  double sum = 0, nearer = 0;
  for_each(auction.padded(), [&](u32 target) {
    const Work approach = target < targets ? min(auction.prices()[target], top) : top;
    if (approach < top) sum += approach, nearer++;
    auction.prices()[target] = target >= targets ? infinity<Work>() : priced ? top - approach : 0;
    auction.owners()[target] = NO_ROW;
  });
  const double lower = crew_sum(sum) + (bidders - crew_sum(nearer)) * top;
  const double stride = (double)near / bidders;
  for_each(bidders, [&](u32 row) { auction.owners()[auction.waiting()[(u32)((row + 0.5) * stride)]] = row; });
  return lower * (1 - 4.0 * ROUNDING);
}

// Whether many points of either cloud nearly coincide.
__device__ __noinline__ bool is_tied(Auction auction, double mean_cost) {
  const Work near = (auction.squared ? TIE * TIE : TIE) * mean_cost;
  u32 ties = 0;
  for_each(2 * auction.targets, [&](u32 at) {
    if (at >= auction.bidders && at <= auction.targets) return;
    const Point* points =
        at < auction.bidders ? auction.bidder_points() + at : auction.target_points() + (at - auction.targets);
    ties += at > 0 && auction.box_cost(points[0], points[-1], points[-1]) <= near;
  });
  return 8 * crew_sum(ties) > auction.bidders + auction.targets;
}

// Whether both clouds lie on one line: nearly all triangles of a sample from both are degenerate.
__device__ __noinline__ bool is_line(Auction auction) {
  if (auction.targets < MIN_LINE_POINTS) return false;
  u32 flat = 0;
  for_each(MIN_LINE_POINTS, [&](u32 sample) {
    auto pick = [&](u32 corner) {
      return __umulhi(scramble(3 * sample + corner), corner == 1 ? auction.bidders : auction.targets);
    };
    const Point a = auction.bidder_points()[pick(1)], b = auction.target_points()[pick(2)],
                c = auction.target_points()[pick(3)];
    const double u[] = {b.x - a.x, b.y - a.y, b.z - a.z}, v[] = {c.x - a.x, c.y - a.y, c.z - a.z};
    auto dot = [](const double* p, const double* q) { return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]; };
    const double first = dot(u, u), second = dot(v, v), both = dot(u, v), longer = max(first, second);
    flat += first * second - both * both <= 1e-3 * longer * longer;
  });
  return crew_sum(flat) > 0.9 * MIN_LINE_POINTS;
}

// A bitonic sort of the points' numbers by one coordinate. Ties keep their order.
__device__ __noinline__ void sort_along(const Point* points, u32 count, u32 axis, u32* order) {
  for_each(count, [&](u32 at) { order[at] = at; });
  for (u32 merged = 1; merged < count; merged *= 2) {
    for (u32 step = merged; step > 0; step /= 2) {
      crew_sync();
      for_each(count, [&](u32 pair) {
        const u32 low = 2 * pair - (pair & (step - 1)), high = low ^ (step == merged ? 2 * step - 1 : step);
        if (high >= count) return;
        const u32 first = order[low], second = order[high];
        const Work a = (&points[first].x)[axis], b = (&points[second].x)[axis];
        if (a > b || (a == b && first > second)) order[low] = second, order[high] = first;
      });
    }
  }
  crew_sync();
}

// On a line, clouds of equal size are optimally matched in sorted order. The proof is a set of prices at which no
// bidder prefers its neighbour's target.
__device__ __noinline__ void init_along_line(Auction auction) {
  const Point low = bidders_corner(auction, -1), high = bidders_corner(auction, 1);
  const Work x = high.x - low.x, y = high.y - low.y, z = high.z - low.z;
  const u32 axis = x >= max(y, z) ? 0 : y >= z ? 1 : 2;
  u32 *rows = auction.waiting(), *targets = auction.waiting_nodes();
  sort_along(auction.bidder_points(), auction.targets, axis, rows);
  sort_along(auction.target_points(), auction.targets, axis, targets);
  auto rise = [&](u32 at) {
    double sum = 0;
#pragma unroll 1
    for (u32 corner = 0; at > 0 && corner < 4; corner++) {
      const double cost = auction.exact_cost(rows[at - corner / 2], targets[at - corner % 2]);
      sum += corner % 2 ? cost : -cost;
    }
    return sum / 2;
  };
  const Run run(auction.targets);
  double own = 0, lowest = 0;
  for (u32 at = run.first; at < run.end; at++) own += rise(at), lowest = min(lowest, own);
  double price = crew_sum_before(own);
  price += crew_max(-(price + lowest));
  for (u32 at = run.first; at < run.end; at++) {
    auction.prices()[targets[at]] = max(price += rise(at), 0.0), auction.owners()[targets[at]] = rows[at];
  }
}
