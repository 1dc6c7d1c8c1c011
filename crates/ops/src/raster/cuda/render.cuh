// Turns each pixel's side and distance into its value.
#pragma once
#include "decay.cuh"
#include "nearest.cuh"

// With 64 registers a thread, 32 warps fit on a multiprocessor. Warps that never wait for each other need not be so
// many, so SOLO's bounds allow 80.
constexpr int BOUND_THREADS = SOLO ? 384 : 32 * MAX_WARPS;
#define TILE_KERNEL extern "C" __global__ void __launch_bounds__(BOUND_THREADS, sizeof(Real) == 4 ? 2 : 1)

template <typename T>
struct alignas(sizeof(T) == 1 ? RUN : 16) Run {
  T pixels[RUN];
};

// The part of an image that a lane's run of pixels covers.
struct RunAddress {
  i64 start;
  int length;

  __device__ RunAddress(const Canvas& canvas, int image, const Cell& cell)
      : start((i64)image * canvas.height * canvas.width + ((i64)cell.y * canvas.width + cell.x)),
        length(cell.y < canvas.height ? canvas.width - cell.x : 0) {}

  template <typename T>
  __device__ bool is_whole(const T* images) const {
    return length >= RUN && (u64)(images + start) % alignof(Run<T>) == 0;
  }

  template <typename T>
  __device__ Run<Real> read(const T* images) const {
    Run<T> run = {};
    if (is_whole(images)) run = *reinterpret_cast<const Run<T>*>(images + start);
    else
      for (int i = 0; i < RUN; i++)
        if (i < length) run.pixels[i] = images[start + i];
    return {{Real(run.pixels[0]), Real(run.pixels[1]), Real(run.pixels[2]), Real(run.pixels[3])}};
  }

  __device__ void write(Real* images, const Run<Real>& run) const {
    if (is_whole(images)) *reinterpret_cast<Run<Real>*>(images + start) = run;
    else
      for (int i = 0; i < RUN; i++)
        if (i < length) images[start + i] = run.pixels[i];
  }
};

__device__ inline Real shade(Real squared, bool inside, const Falloff& falloff) {
  if (SIGNED) return inside ? sqrt(squared) : -sqrt(squared);
  const Real near = squared < falloff.cutoff ? decay(squared, falloff.sharpness) : 0;
  const Real outside = falloff.boundary ? near : near * reciprocal(1 + near);
  return inside ? 1 - outside : outside;
}

__device__ inline Run<Real> render(const Search& search, const Cell& cell) {
  const u32 inside = search.inside(cell);
  Run<Real> run;
  Real squared[RUN];
  for (int i = 0; i < RUN; i++) squared[i] = search.falloff.cutoff;
  search.for_each_candidate(cell, [&](int, Edge edge) {
    for (int i = 0; i < RUN; i++) squared[i] = min(squared[i], edge.offset_to(Real(cell.x) + i, cell.y).squared());
  });
  for (int i = 0; i < RUN; i++) run.pixels[i] = shade(squared[i], inside >> i & 1, search.falloff);
  return run;
}

// Calls visit(address, run of values) for each of the lane's runs in the block's tiles.
template <typename Visit>
__device__ inline void render_tiles(const Outlines& outlines, const Canvas& canvas, const Falloff& falloff,
                                    Visit visit) {
  __shared__ TileSummary summary;
  const int index = shape_of_block(canvas), part = blockIdx.x - index * canvas.parts;
  Search search(summary, outlines, canvas, falloff, index);
  for (int tile = part; tile < canvas.tiles; tile += canvas.parts) {
    if (tile != part) __syncthreads();
    const Corner corner(canvas, tile);
    const bool good = search.scan_edges(corner);
    const u32 cells = cells_in_image(canvas, corner), near = !good ? 0 : SIGNED ? cells : cells & search.near_cells();
    // Cells with no edge nearby come first, so that their stores complete while the other cells are measured.
    for (u32 own = cells_of_warp(cells & ~near); own;) {
      const Cell cell(corner, take_highest(own));
      const Real one = good ? 1 : not_a_number<Real>(), zero = good ? 0 : one;
      const u32 inside = search.inside(cell);
      Run<Real> run;
      for (int i = 0; i < RUN; i++) run.pixels[i] = inside >> i & 1 ? one : zero;
      visit(RunAddress(canvas, index, cell), run);
    }
    for (u32 own = cells_of_warp(near); own;) {
      const Cell cell(corner, take_highest(own));
      const Run<Real> run = render(search, cell);
      visit(RunAddress(canvas, index, cell), run);
    }
  }
}
