// The gradients of neighbours' distances, with no atomics.
//
// A link joins a row of one side to its neighbour on the other, and pulls both by scale * (own - other), or by
// scale times its sign. Rows are numbered through both sides, and links too. In `weigh_links` a thread owns a link. The
// links are then sorted by neighbour, and in `sum_links` a thread owns one coordinate and adds its links in their
// order; its warp helps if they are many.
#include "clouds.cuh"

constexpr u32 THREADS = 256;

// As in request.rs.
enum Metric : u32 { MANHATTAN, EUCLIDEAN, SQUARED };

// Both structs are mirrored in gradient.rs.
struct Side {
  const Real* values;
  const i64* neighbors;  // k for each row
  Real* gradient;
  Clouds clouds;
  u32 first_row, first_link, k;
};

struct Graph {
  Side sides[2];
  u32* targets;  // for each link, its neighbour's row, or `rows` for none
  double* scales;
  u32 rows, links, dims;
  Metric metric;

  __device__ double pull(double difference) const {
    return metric == MANHATTAN && fabs(difference) > 0 ? copysign(1.0, difference) : difference;
  }

  __device__ const Real* row(u32 number) const {
    const Side& side = sides[number >= sides[1].first_row];
    return side.values + u64(number - side.first_row) * dims;
  }

  __device__ u32 source(u32 link) const {
    const Side& side = sides[link >= sides[1].first_link];
    return side.first_row + (link - side.first_link) / side.k;
  }
};

// `weights` has an entry for each link, or with `means` one for each pair of clouds, which a side's rows share.
extern "C" __global__ void __launch_bounds__(THREADS)
  weigh_links(const __grid_constant__ Graph graph, const Real* weights, u32 means, ErrorSlot errors) {
  const u32 link = blockIdx.x * THREADS + threadIdx.x;
  if (link >= graph.links) return;
  const bool second = link >= graph.sides[1].first_link;
  const Side &own = graph.sides[second], &other = graph.sides[!second];
  const u32 source = graph.source(link), row = source - own.first_row, cloud = own.clouds.cloud_of(row);
  const Span from = own.clouds.span(cloud), to = other.clouds.span(cloud);
  const i64 index = own.neighbors[link - own.first_link], base = other.clouds.packed ? to.first : 0;
  const bool used = u64(row - from.first) < u64(from.count);
  u32 target = graph.rows;
  double scale = 0;
  // If a query has no nearest point although its cloud has points, the search met bad input, and the gradient is NaN.
  if (from.bad || to.bad || (used && index == -1 && to.count > 0 && (link - own.first_link) % own.k == 0)) {
    scale = not_a_number<double>();
  } else if (used && u64(index) - u64(base) < u64(to.count)) {
    target = other.first_row + to.first + (index - base);
    double distance = graph.metric == SQUARED ? 0.5 : 1;
    if (graph.metric == EUCLIDEAN) {
      const Real *a = graph.row(source), *b = graph.row(target);
      double sum = 0;
      for (u32 axis = 0; axis < graph.dims; ++axis) sum += (double(a[axis]) - b[axis]) * (double(a[axis]) - b[axis]);
      distance = sqrt(sum);
    }
    if (distance != 0) scale = (means ? double(weights[cloud]) / from.count : weights[link]) / distance;
  } else if (used && index != -1) {
    errors.report_index(index, to.count);
  }
  graph.targets[link] = target;
  graph.scales[link] = scale;
}

// The number of sorted targets below `row`.
__device__ inline u32 count_below(const u32* targets, u32 count, u32 row) {
  u32 low = 0;
  while (low < count) {
    const u32 middle = (low + count) / 2;
    if (targets[middle] < row) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(THREADS)
  sum_links(const __grid_constant__ Graph graph, const u32* sorted_targets, const u32* sorted_links) {
  const bool active = u64(thread_in_grid()) < u64(graph.rows) * graph.dims;
  const u32 row = active ? thread_in_grid() / graph.dims : 0, axis = thread_in_grid() % graph.dims;
  const Side& side = graph.sides[row >= graph.sides[1].first_row];
  const double value = graph.row(row)[axis];
  const auto incoming = [&](u32 at, double own, u32 along) {
    const u32 link = sorted_links[at];
    return graph.scales[link] * graph.pull(own - graph.row(graph.source(link))[along]);
  };

  double sum = 0;
  for (u32 rank = 0; rank < side.k; ++rank) {
    const u32 link = side.first_link + (row - side.first_row) * side.k + rank, target = graph.targets[link];
    sum += graph.scales[link] * (target < graph.rows ? graph.pull(value - graph.row(target)[axis]) : 0);
  }
  const u32 begin = count_below(sorted_targets, graph.links, row);
  const bool many = active && begin + WARP < graph.links && sorted_targets[begin + WARP] == row;
  for (u32 at = begin; !many && at < graph.links && sorted_targets[at] == row; ++at) sum += incoming(at, value, axis);

  const u32 end = many ? count_below(sorted_targets, graph.links, row + 1) : 0;
  for (u32 lanes = __ballot_sync(ALL_LANES, many); lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const u32 first = __shfl_sync(ALL_LANES, begin, lane), past = __shfl_sync(ALL_LANES, end, lane);
    const u32 along = __shfl_sync(ALL_LANES, axis, lane);
    const double own = __shfl_sync(ALL_LANES, value, lane);
    double part = 0;
#pragma unroll 4
    for (u32 at = first + lane_index(); at < past; at += WARP) part += incoming(at, own, along);
    part = warp_sum(part);
    if (lane == lane_index()) sum += part;
  }
  if (active) side.gradient[u64(row - side.first_row) * graph.dims + axis] = sum;
}
