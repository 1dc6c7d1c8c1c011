// The gradient of the modes that follow from a distance.
//
// The nearest edges are found again, so the forward pass keeps nothing. A warp adds up its cell's pixels one edge
// at a time, and every sum has a fixed order.
#pragma once
#include "gradient.cuh"
#include "render.cuh"

// How many numbers a block has for its warps' own copies of a gradient.
constexpr int SHARED_SUMS = 4096;

// The loss's gradient for the point of the edge that is nearest to a pixel, given that for the pixel.
__device__ inline Point pull(const Shape& shape, int edge, Offset offset, Real x, Real y, bool inside, Real upstream,
                             const Falloff& falloff) {
  const Real squared = offset.squared();
  if (inside) upstream = -upstream;
  if (MODE != SIGNED_DISTANCE) {
    const Real near = decay(squared * falloff.sharpness), share = MODE == MASK ? reciprocal(1 + near) : 1;
    const Real weight = upstream * (2 * falloff.sharpness) * (near * share * share);
    return {weight * offset.x, weight * offset.y};
  }
  // On the outline the offset is rounding noise. The normal is not, and its side comes from the test that gave `inside`.
  if (0 < offset.t && offset.t < 1) {
    const Point from = shape.vertex(edge), to = shape.vertex(shape.after(edge));
    const bool forwards = from.y == to.y ? from.x < to.x : from.y < to.y;
    const Point top = forwards ? from : to, bottom = forwards ? to : from;
    const bool left = top.y == bottom.y ? y >= top.y : x < crossing(top, bottom, y);
    offset = {top.y - bottom.y, bottom.x - top.x, offset.t};
    if (!left) upstream = -upstream;
  }
  const Real weight = offset.squared() > Real(1e-30) ? upstream / sqrt(offset.squared()) : 0;
  return {weight * offset.x, weight * offset.y};
}

// What a lane's pixels give to their nearest edges.
struct Pulls {
  int edges[RUN];
  Offset offsets[RUN];

  __device__ int last_edge() const { return warp_max(max(max(edges[0], edges[1]), max(edges[2], edges[3]))); }

  // Calls add(position in the shape's gradient, sum), from one lane for each number.
  template <typename Add>
  __device__ void hand_over(const Shape& shape, Add add) {
    const int lane = lane_index();
    const bool to_end = lane & 16, along_y = lane & 8;
    for (int edge = last_edge(); edge >= 0; edge = last_edge()) {
      Point all = {0, 0}, end = {0, 0};
      for (int i = 0; i < RUN; i++) {
        if (edges[i] != edge) continue;
        const Offset& pull = offsets[i];
        all = {all.x + pull.x, all.y + pull.y};
        end = {fma(pull.t, pull.x, end.x), fma(pull.t, pull.y, end.y)};
        edges[i] = -1;
      }
      // Four sums in six shuffles: each step halves the numbers that a lane carries.
      const Point start = {all.x - end.x, all.y - end.y}, kept = to_end ? end : start, sent = to_end ? start : end;
      const Real x = kept.x + __shfl_xor_sync(ALL_LANES, sent.x, 16), y = kept.y + __shfl_xor_sync(ALL_LANES, sent.y, 16);
      Real sum = (along_y ? y : x) + __shfl_xor_sync(ALL_LANES, along_y ? x : y, 8);
      for (int step = 4; step > 0; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
      // A lone vertex is both ends of its edge. The far end then gets zero, which is skipped.
      const int vertex = to_end ? shape.after(edge) : edge;
      if (lane % 8 == 0 && sum != 0) add(2 * vertex + along_y, sum);
      __syncwarp();
    }
  }
};

// upstream(strip) gives the loss's gradient for a run of pixels.
template <typename Upstream>
__device__ inline void differentiate(const Outlines& outlines, const Canvas& canvas, const Falloff& falloff, Real* copies,
                                     Upstream upstream) {
  __shared__ TileNotes notes;
  __shared__ Real warp_sums[SHARED_SUMS];
  const int index = blockIdx.x / canvas.parts, part = blockIdx.x % canvas.parts;
  const int warp = warp_index(), warps = blockDim.x / 32;
  const Shape shape(outlines, index, falloff.shift);
  Real* sums = gradient_of(copies, outlines, shape, part);
  // The warps of a long outline have no room for a copy each, and take turns at the block's.
  const bool take_turns = 2 * shape.size > SHARED_SUMS / warps;
  if (take_turns) fill_gradient(sums, outlines, shape, 0);
  else
    for (int i = threadIdx.x; i < 2 * shape.size * warps; i += blockDim.x) warp_sums[i] = 0;

  for (int tile = part; tile < canvas.tiles; tile += canvas.parts) {
    const Corner corner(canvas, tile);
    if (!survey_tile(notes, shape, corner, falloff.reach)) return fill_gradient(sums, outlines, shape, not_a_number<Real>());
    for (int turn = warp; turn < CELLS; turn += warps) {
      const Cell cell(notes, corner, turn);
      const Strip strip(canvas, index, cell);
      Pulls pulls;
      Run<Real> gradient;
      Real squared[RUN];
      bool measured = false;
      for (int i = 0; i < RUN; i++) pulls.edges[i] = -1, squared[i] = i < strip.length ? falloff.cutoff : 0;
      if (cell.left < canvas.width && cell.top < canvas.height)
        for_each_candidate(notes, shape, cell, falloff.reach, [&](int candidate, const Edge& edge) {
          if (!measured) gradient = upstream(strip);
          measured = true;
          for (int i = 0; i < RUN; i++) {
            const Offset offset = edge.offset_to(Real(cell.x) + i, cell.y);
            if (offset.squared() < squared[i]) squared[i] = offset.squared(), pulls.edges[i] = candidate, pulls.offsets[i] = offset;
          }
        });
      if (measured)
        for (int i = 0; i < RUN; i++) {
          if (pulls.edges[i] < 0) continue;
          Offset& offset = pulls.offsets[i];
          const Point point = pull(shape, pulls.edges[i], offset, cell.x + i, cell.y, cell.is_inside(i), gradient.pixels[i], falloff);
          offset = {point.x, point.y, offset.t};
        }
      if (!take_turns) {
        if (measured) pulls.hand_over(shape, [&](int i, Real sum) { warp_sums[2 * shape.size * warp + i] += sum; });
      } else if (__syncthreads_or(measured)) {
        for (int next = 0; next < warps; next++) {
          if (next == warp) pulls.hand_over(shape, [&](int i, Real sum) { atomicAdd(sums + i, sum); });
          __syncthreads();
        }
      }
    }
    __syncthreads();
  }
  if (take_turns) return;
  for (int i = threadIdx.x; i < 2 * max(shape.size, outlines.padded_length()); i += blockDim.x) {
    Real sum = 0;
    if (i < 2 * shape.size)
      for (int other = 0; other < warps; other++) sum += warp_sums[2 * shape.size * other + i];
    sums[i] = sum;
  }
}
