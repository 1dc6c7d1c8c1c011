// For tests: exercises common.cuh and each kind of launch.
#include "batch.cuh"

// Each block publishes its number, and after the barrier reads its neighbour's.
extern "C" __global__ void rotate_in_grid(u32* arrivals, int* published, int* out) {
  GridBarrier barrier{arrivals, gridDim.x};
  if (threadIdx.x == 1) published[blockIdx.x] = blockIdx.x;
  barrier.sync();
  if (threadIdx.x == 2) out[blockIdx.x] = published[(blockIdx.x + 1) % gridDim.x];
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void rotate_in_cluster(int* out) {
  int* published = dynamic_shared<int>();
  if (threadIdx.x == 1) *published = blockIdx.x;
  cluster_sync();
  if (threadIdx.x == 2) out[blockIdx.x] = *in_block(published, (cluster_rank() + 1) % cluster_size());
  cluster_sync();
}
#endif

extern "C" __global__ void reduce_warp(const u64* values, u64* out) {
  wait_for_previous_kernel();
  u64 value = values[threadIdx.x];
  u64 results[] = {warp_min(value), warp_max(value), warp_sum(value), warp_running_sum(value)};
  if (threadIdx.x == 5)
    for (int at = 0; at < 4; at++) out[at] = results[at];
}

extern "C" __global__ void list_spans(Batch batch, i64* out) {
  Span span = batch.span(blockIdx.x);
  out[2 * blockIdx.x] = span.bad ? -1 : span.first;
  out[2 * blockIdx.x + 1] = span.count;
}
