// The gradient of the modes that follow from a distance.
//
// The nearest edges are found again, so the forward pass keeps nothing. A warp adds up its cell's pixels one edge
// at a time, or with SOLO each lane adds up its own. Every sum has a fixed order.
#pragma once
#include "gradient.cuh"
#include "render.cuh"

// A pixel's share of the gradient: for the point at `t` along the edge that begins at vertex `start`, or none if -1.
struct PixelGradient {
  int start;
  Real x, y, t;
  int end;
};

__device__ inline PixelGradient gradient_of_pixel(const Search& search, int start, Edge edge, Real x, Real y,
                                                  bool inside, Real upstream) {
  const Falloff& falloff = search.falloff;
  Offset offset = edge.offset_to(x, y);
  if (inside) upstream = -upstream;
  if (!SIGNED) {
    const Real near = decay(offset.squared(), falloff.sharpness), share = falloff.boundary ? 1 : reciprocal(1 + near);
    const Real weight = upstream * (2 * falloff.sharpness) * (near * share * share);
    return {start, weight * offset.x, weight * offset.y, offset.t, edge.end};
  }
  // On the outline the offset is rounding noise. The normal is not, and its side comes from the test for `inside`.
  if (0 < offset.t && offset.t < 1) {
    const Point from = {edge.x, edge.y}, to = search.shape.vertex(edge.end);
    const bool forwards = from.y == to.y ? from.x < to.x : from.y < to.y;
    const Point top = forwards ? from : to, bottom = forwards ? to : from;
    const bool left = top.y == bottom.y ? y >= top.y : x < crossing(top, bottom, y);
    offset = {top.y - bottom.y, bottom.x - top.x, offset.t};
    if (!left) upstream = -upstream;
  }
  const Real weight = offset.squared() > Real(1e-30) ? upstream * rsqrt(offset.squared()) : 0;
  return {start, weight * offset.x, weight * offset.y, offset.t, edge.end};
}

// Finds the lane's gradients, given the loss's gradient for its pixels, of which `length` are in the image.
__device__ inline void find_gradients(const Search& search, const Cell& cell, int length, Run<Real> upstream,
                                      PixelGradient (&gradients)[RUN]) {
  Real least[RUN];
  for (int i = 0; i < RUN; i++) least[i] = i < length ? search.falloff.cutoff : -1;
  search.for_each_candidate(cell, [&](int start, Edge edge) {
    for (int i = 0; i < RUN; i++) {
      const Real squared = edge.offset_to(Real(cell.x) + i, cell.y).squared();
      if (squared <= least[i]) least[i] = squared, gradients[i].start = start;
    }
  });
  const u32 inside = search.inside(cell);
  const auto finish = [&](auto edge_at) {
    for (int i = 0; i < RUN; i++) {
      const int start = gradients[i].start;
      const Edge edge = edge_at(max(start, 0));
      gradients[i] =
          gradient_of_pixel(search, start, edge, Real(cell.x) + i, cell.y, inside >> i & 1, upstream.pixels[i]);
    }
  };
  // One branch for all four pixels lets their loads overlap.
  if (search.is_in_shared) finish([&](int start) { return search.edges[start]; });
  else finish([&](int start) { return Edge::of(search.shape, start); });
}

// Sums the warp's gradients by edge. One lane calls add(start, for_end, axis, sum) for each sum.
template <typename Add>
__device__ inline void sum_by_edge(PixelGradient (&gradients)[RUN], Add add) {
  const int lane = lane_index();
  const bool for_end = lane & 16, along_y = lane & 8;
  while (true) {
    const int start =
        warp_max(max(max(gradients[0].start, gradients[1].start), max(gradients[2].start, gradients[3].start)));
    if (start < 0) return;
    Point all = {0, 0}, end = {0, 0};
    for (PixelGradient& gradient : gradients) {
      if (gradient.start != start) continue;
      gradient.start = -1;
      all = {all.x + gradient.x, all.y + gradient.y};
      end = {fma(gradient.t, gradient.x, end.x), fma(gradient.t, gradient.y, end.y)};
    }
    // Four sums in six shuffles: each of the first steps halves the numbers that a lane carries.
    const Point rest = {all.x - end.x, all.y - end.y}, kept = for_end ? end : rest, sent = for_end ? rest : end;
    const Real x = kept.x + __shfl_xor_sync(ALL_LANES, sent.x, 16), y = kept.y + __shfl_xor_sync(ALL_LANES, sent.y, 16);
    Real sum = (along_y ? y : x) + __shfl_xor_sync(ALL_LANES, along_y ? x : y, 8);
    for (int step = 4; step > 0; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    // In a ring of one vertex, both ends of the edge are that vertex. The second end's share is zero, and is skipped.
    if (lane % 8 == 0 && sum != 0) add(start, for_end, along_y, sum);
    __syncwarp();
  }
}

struct alignas(2 * sizeof(Real)) Pair {
  Real x, y;
};

// Adds the lane's gradients to its own copy of the vertices' gradient. The 32 copies are interleaved, so that each lane
// keeps to its own banks.
__device__ inline void add_to_own_copy(const PixelGradient (&gradients)[RUN], Pair* copy) {
  for (const PixelGradient& gradient : gradients) {
    const auto add = [&](Pair& sum, Real share) {
      const Pair before = sum, after = {fma(share, gradient.x, before.x), fma(share, gradient.y, before.y)};
      if (gradient.start >= 0) sum = after;
    };
    add(copy[32 * max(gradient.start, 0)], 1 - gradient.t);
    add(copy[32 * gradient.end], gradient.t);
  }
}

// Replaces the interleaved copies with their sum. Four lanes share a vertex.
__device__ inline void merge_copies(Pair* copies, int vertices) {
  __syncwarp();
#pragma unroll 1
  for (int first = 0; first < vertices; first += 8) {
    const int vertex = first + threadIdx.x / 4;
    Pair sum = {0, 0};
    if (vertex < vertices)
      for (int step = 0; step < 32; step += 4) {
        const Pair part = copies[32 * vertex + (lane_index() ^ step)];
        sum = {sum.x + part.x, sum.y + part.y};
      }
    for (int step = 1; step < 4; step *= 2)
      sum = {sum.x + __shfl_xor_sync(ALL_LANES, sum.x, step), sum.y + __shfl_xor_sync(ALL_LANES, sum.y, step)};
    __syncwarp();
    if (vertex < vertices && threadIdx.x % 4 == 0) copies[vertex] = sum;
  }
}

// upstream(address) gives the loss's gradient for a run of pixels.
template <typename Upstream>
__device__ inline void differentiate(const Outlines& outlines, const Canvas& canvas, const Falloff& falloff,
                                     Real* copies, Upstream upstream) {
  __shared__ TileSummary summary;
  const int index = shape_of_block(canvas), part = blockIdx.x - index * canvas.parts;
  const int warp = warp_index(), warps = SOLO ? 1 : blockDim.x / 32;
  Search search(summary, outlines, canvas, falloff, index);
  const Shape& shape = search.shape;
  // Where the outline fits in shared memory, each warp sums into its own copy of the gradient there, or with SOLO each
  // lane. Otherwise the warps add to the block's copy one after the other.
  Real* const sums = gradient_of(copies, outlines, shape, part);
  Real* const own_sums = reinterpret_cast<Real*>(search.edges + shape.size);
  Pair* const own_copy = reinterpret_cast<Pair*>(own_sums) + threadIdx.x;
  const int stride = 2 * shape.size;
  if (SOLO)
    for (int vertex = 0; vertex < shape.size; vertex++) own_copy[32 * vertex] = {0, 0};
  else if (search.is_in_shared) for_each_in_block(stride * warps, [&](int i) { own_sums[i] = 0; });
  else fill_gradient(sums, outlines, shape, 0);

  for (int tile = part; tile < canvas.tiles; tile += canvas.parts) {
    if (tile != part) __syncthreads();
    const Corner corner(canvas, tile);
    if (!search.scan_edges(corner)) return fill_gradient(sums, outlines, shape, not_a_number<Real>());
    const u32 near = cells_in_image(canvas, corner) & search.near_cells();
    u32 own = cells_of_warp(near);
    for (int rest = search.is_in_shared ? __popc(own) * warps : __popc(near); rest > 0; rest -= warps) {
      PixelGradient gradients[RUN] = {{-1}, {-1}, {-1}, {-1}};
      if (SOLO || own) {
        const Cell cell(corner, take_highest(own));
        const RunAddress address(canvas, index, cell);
        find_gradients(search, cell, address.length, upstream(address), gradients);
      }
      if (SOLO) add_to_own_copy(gradients, own_copy);
      else if (search.is_in_shared)
        sum_by_edge(gradients, [&](int start, bool for_end, int axis, Real sum) {
          own_sums[stride * warp + 2 * (for_end ? search.edges[start].end : start) + axis] += sum;
        });
      else
        for (int next = 0; next < warps; next++) {
          if (next == warp)
            sum_by_edge(gradients, [&](int start, bool for_end, int axis, Real sum) {
              atomicAdd(&sums[2 * (for_end ? shape.after(start) : start) + axis], sum);
            });
          __syncthreads();
        }
    }
  }
  if (!search.is_in_shared) return;
  if (SOLO) merge_copies(reinterpret_cast<Pair*>(own_sums), shape.size);
  __syncthreads();
  for_each_in_block(2 * max(shape.size, outlines.padded_length()), [&](int i) {
    Real sum = 0;
    if (i < stride)
#pragma unroll 1
      for (int other = 0; other < warps; other++) sum += own_sums[stride * other + i];
    sums[i] = sum;
  });
}
