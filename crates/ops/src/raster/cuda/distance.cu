// Masks, boundaries and signed distances. nearest.cuh has the algorithm.
#include "differentiate.cuh"

TILE_KERNEL forward(Outlines outlines, Canvas canvas, Falloff falloff, Real* __restrict__ images) {
  wait_for_previous_kernel();
  release_next_kernel();
  render_tiles(outlines, canvas, falloff,
               [&](const RunAddress& address, const Run<Real>& run) { address.write(images, run); });
}

TILE_KERNEL backward(Outlines outlines, Canvas canvas, Falloff falloff, const Real* image_gradients,
                     Real* __restrict__ copies) {
  wait_for_previous_kernel();
  release_next_kernel();
  differentiate(outlines, canvas, falloff, copies,
                [&](const RunAddress& address) { return address.read(image_gradients); });
}
