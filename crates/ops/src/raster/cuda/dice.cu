// The Dice loss of soft masks against target images. A mask's pixels go from registers straight into two sums.
// Its gradient is the mask's (see differentiate.cuh), with an upstream gradient that is affine in the target.
// Blocks and threads own the pixels that they own in nearest.cuh, and every sum has a fixed order.
#include "differentiate.cuh"

struct Targets {
  const void* pixels;
  // A mask has bytes, of which any but 0 is 1. Other targets have values from 0 to 1.
  bool is_mask;

  // A value out of range becomes NaN, and so does its shape's loss.
  __device__ Run<Real> read(const RunAddress& address) const {
    Run<Real> run = is_mask ? address.read((const u8*)pixels) : address.read((const Real*)pixels);
    for (Real& pixel : run.pixels)
      pixel = is_mask ? min(pixel, Real(1)) : 0 <= pixel && pixel <= 1 ? pixel : not_a_number<Real>();
    return run;
  }
};

template <typename T>
struct Sums {
  T overlap, total;

  __device__ Sums over_warp() const { return {warp_sum(overlap), warp_sum(total)}; }

  __device__ void finish(int index, Real* losses, Real* denominators) const {
    denominators[index] = total + 1;
    losses[index] = 1 - (2 * overlap + 1) / (total + 1);
  }
};

using DiceSums = Sums<Real>;

// With several blocks to a shape, each leaves its sums in `partial` for `finish`.
TILE_KERNEL forward(Outlines outlines, Canvas canvas, Falloff falloff, Targets targets,
                    DiceSums* partial, Real* losses, Real* denominators) {
  __shared__ DiceSums of_warp[MAX_WARPS];
  DiceSums sums = {0, 0};
  render_tiles(outlines, canvas, falloff, [&](const RunAddress& address, const Run<Real>& mask) {
    const Run<Real> target = targets.read(address);
    for (int i = 0; i < RUN; i++)
      if (i < address.length)
        sums = {fma(mask.pixels[i], target.pixels[i], sums.overlap), sums.total + (mask.pixels[i] + target.pixels[i])};
  });
  sums = sums.over_warp();
  if (lane_index() == 0) of_warp[warp_index()] = sums;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < blockDim.x / 32; warp++)
    sums = {sums.overlap + of_warp[warp].overlap, sums.total + of_warp[warp].total};
  if (canvas.parts == 1) sums.finish(blockIdx.x, losses, denominators);
  else partial[blockIdx.x] = sums;
}

// A block is one warp, and owns a shape. A large image has so many parts that a float32 sum of them would drift.
extern "C" __global__ void finish(const DiceSums* __restrict__ partial, int parts, Real* losses, Real* denominators) {
  Sums<double> sums = {0, 0};
  for (int part = threadIdx.x; part < parts; part += 32) {
    const DiceSums more = partial[(i64)blockIdx.x * parts + part];
    sums = {sums.overlap + more.overlap, sums.total + more.total};
  }
  sums = sums.over_warp();
  if (threadIdx.x == 0) sums.finish(blockIdx.x, losses, denominators);
}

TILE_KERNEL backward(Outlines outlines, Canvas canvas, Falloff falloff, Targets targets,
                     const Real* __restrict__ losses, const Real* __restrict__ denominators,
                     const Real* __restrict__ loss_gradients, Real* __restrict__ copies) {
  const int index = shape_of_block(canvas);
  const Real scale = loss_gradients[index] / denominators[index], offset = scale * (1 - losses[index]);
  if (offset != offset) {
    // A NaN loss must also show in the vertices that are nearest to no pixel.
    const Shape shape(outlines, index, 0);
    return fill_gradient(gradient_of(copies, outlines, shape, blockIdx.x % canvas.parts), outlines, shape, offset);
  }
  differentiate(outlines, canvas, falloff, copies, [&](const RunAddress& address) {
    Run<Real> run = targets.read(address);
    for (int i = 0; i < RUN; i++) run.pixels[i] = fma(-2 * scale, run.pixels[i], offset);
    return run;
  });
}
