// Gathers values from planes, or weighted sums of them. A block owns a stretch of the results in a few planes of one
// item, and a thread one place in each of those planes. The block first copies its planes to shared memory if that
// pays, since scattered reads are several times quicker there.
#include "indices.cuh"

constexpr u32 THREADS = 512;
constexpr int RESIDENT = __CUDA_ARCH__ >= 800 ? 3 : 2;
constexpr int MAX_PLANES = 8;
// The terms whose loads start together. Most interpolations have three.
constexpr int IN_FLIGHT = 3;

// Mirrored in cuda.rs.
struct GatherPlan {
  i64 channels;
  u32 count, terms;    // the results in a plane, and the indices of each
  u32 planes, groups;  // the planes of a block, and how many such groups an item has
  u32 share, parts;    // the results of a block in each plane, and how many such parts a plane has
};

template <bool STAGED>
__device__ inline void gather(const Feature* __restrict__ features, RowIndices indices,
                              const Sum<Feature>* __restrict__ weights, GatherPlan plan, Feature* __restrict__ out) {
  const u32 part = blockIdx.x % plan.parts, group = blockIdx.x / plan.parts % plan.groups;
  const i64 item = blockIdx.x / plan.parts / plan.groups, first_plane = item * plan.channels + (i64)group * plan.planes;
  const int planes = min((i64)plan.planes, plan.channels - (i64)group * plan.planes);
  const u32 size = indices.size, end = min(plan.count, (part + 1) * plan.share);
  const i64 first_index = item * plan.count * plan.terms;
  features += first_plane * size;
  out += first_plane * plan.count;
  Feature* const staged = dynamic_shared<Feature>();
  if (STAGED) {
#pragma unroll 8
    for (u32 at = threadIdx.x; at < planes * size; at += THREADS) staged[at] = features[at];
    __syncthreads();
  }
  const auto value = [&](int plane, u32 index) {
    return STAGED ? staged[plane * size + index] : features[(i64)plane * size + index];
  };

  u32 at = part * plan.share + threadIdx.x;
  if (!weights) {
    // The next index is loaded while this one is used.
    for (i64 next = at < end ? indices.values[first_index + at] : -1; at < end; at += THREADS) {
      const i64 index = next;
      next = indices.values[first_index + min(at + THREADS, end - 1)];
      const bool names_value = indices.names_row(index);
      Feature values[MAX_PLANES] = {};
#pragma unroll
      for (int plane = 0; plane < MAX_PLANES; ++plane) {
        if (names_value && plane < planes) values[plane] = value(plane, index);
      }
#pragma unroll
      for (int plane = 0; plane < MAX_PLANES; ++plane) {
        if (plane < planes) out[(i64)plane * plan.count + at] = values[plane];
      }
    }
    return;
  }
  for (; at < end; at += THREADS) {
    Sum<Feature> sums[MAX_PLANES] = {};
    const u32 past = (at + 1) * plan.terms;
    for (u32 first = at * plan.terms; first < past; first += IN_FLIGHT) {
      i64 index[IN_FLIGHT];
      Sum<Feature> weight[IN_FLIGHT];
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) {
        index[step] = first + step < past ? indices.values[first_index + first + step] : -1;
        weight[step] = first + step < past ? weights[first_index + first + step] : 0;
      }
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) {
        if (!indices.names_row(index[step])) continue;
#pragma unroll
        for (int plane = 0; plane < MAX_PLANES; ++plane) {
          if (plane < planes) sums[plane] += weight[step] * widen(value(plane, index[step]));
        }
      }
    }
#pragma unroll
    for (int plane = 0; plane < MAX_PLANES; ++plane) {
      if (plane < planes) out[(i64)plane * plan.count + at] = narrow<Feature>(sums[plane]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Feature) == 8 ? 2 : RESIDENT)
    gather_staged(const Feature* features, RowIndices indices, const Sum<Feature>* weights, GatherPlan plan,
                  Feature* out) {
  gather<true>(features, indices, weights, plan, out);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gather_direct(const Feature* features, RowIndices indices, const Sum<Feature>* weights, GatherPlan plan,
                  Feature* out) {
  gather<false>(features, indices, weights, plan, out);
}
