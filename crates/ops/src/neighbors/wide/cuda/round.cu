// Rounds both sides to float16 for the filter. Each cloud and its queries first move to a frame of their own, in which
// the cloud is centred and has a modest size. Any frame gives exact results, so a sample of the cloud decides it.
#include "filter.cuh"

constexpr u32 SAMPLES = 32;
// The sample's largest coordinate gets this exponent. Float16 keeps its precision from 2^-14 to 2^16.
constexpr int SAMPLE_EXPONENT = 4;
constexpr u32 ROW_LANES = 8;

// Four axes of a row, with zeros beyond its last.
__device__ inline float4 load_axes(const float* row, u32 first, u32 dims, bool aligned) {
  if (aligned) return first < dims ? *(const float4*)(row + first) : float4{};
  auto axis = [&](u32 at) { return at < dims ? row[at] : 0.0f; };
  return {axis(first), axis(first + 1), axis(first + 2), axis(first + 3)};
}

// A block owns a cloud, and a thread some of its axes.
extern "C" __global__ void choose_frames(Filter filter) {
  release_next_kernel();
  __shared__ u32 widest;
  const u32 cloud = blockIdx.x, dims = filter.dims;
  const Rows rows = filter.points.clouds.rows(cloud);
  if (threadIdx.x == 0) widest = 0;
  bool bad = false;
  for (u32 item = threadIdx.x; cloud == 0 && filter.points.clouds.packed && item < gridDim.x; item += blockDim.x) {
    bad |= filter.points.clouds.span(item).bad || filter.queries.clouds.span(item).bad;
  }
  bad = __syncthreads_or(bad);

  float spread = 0;
  for (u32 axis = threadIdx.x; axis < dims; axis += blockDim.x) {
    float centre = 0, low = infinity<float>(), high = -low;
    if (rows.size > 0) {
#pragma unroll
      for (u32 sample = 0; sample < SAMPLES; sample++) {
        // Steps of the golden ratio fall evenly, whatever period the rows have.
        const u32 row = rows.start + __umulhi((sample + 1) * 0x9e3779b9u, rows.size);
        const float value = filter.points.values[u64(row) * dims + axis];
        centre += value * (1.0f / SAMPLES), low = min(low, value), high = max(high, value);
      }
      spread = max(spread, max(high - centre, centre - low));
    }
    filter.centres[u64(cloud) * dims + axis] = centre;
  }
  atomicMax(&widest, to_bits(fabsf(spread)));
  __syncthreads();
  if (threadIdx.x > 0) return;
  const int exponent = min(max(SAMPLE_EXPONENT + 127 - int(widest >> 23), -100), 100);
  filter.scales[cloud] = from_bits(u32(exponent + 127) << 23);
  filter.largest_norms[cloud] = 0;
  if (cloud == 0) *filter.offsets_are_valid = !bad;
}

// Eight lanes own a row. The grid's second axis has the points and then the queries, unless they are the same.
extern "C" __global__ void round_rows(Filter filter) {
  release_next_kernel();
  wait_for_previous_kernel();
  const Side side = blockIdx.y == 0 ? filter.points : filter.queries;
  const u32 row = thread_in_grid() / ROW_LANES, lane = threadIdx.x % ROW_LANES, dims = filter.dims;
  const bool exists = row < side.clouds.all_rows();
  if (exists && blockIdx.y == gridDim.y - 1) {
    if (lane == 0) filter.counts[row] = 0;
    for (u32 at = lane; at < filter.groups; at += ROW_LANES) filter.minima[u64(row) * filter.groups + at] = ~0u;
  }

  const u32 cloud = exists ? side.clouds.cloud_of(row) : 0;
  __shared__ u32 first_cloud, largest_in_first;
  if (threadIdx.x == 0) first_cloud = cloud, largest_in_first = 0;
  __syncthreads();
  const Rows rows = side.clouds.rows(cloud);
  const bool used = exists && row - rows.start < rows.size;
  const bool aligned = rows_are_aligned(side.values, dims);
  const float scale = filter.scales[cloud];
  float norm = 0;
  auto round = [&](float value, float centre) -> u32 {
    const u16 bits = float_to_half(min(max((value - centre) * scale, -LARGEST_HALF), LARGEST_HALF));
    norm = isfinite(value) ? fma(half_to_float(bits), half_to_float(bits), norm) : not_a_number<float>();
    return bits;
  };
#pragma unroll 2
  for (u32 first = 4 * lane; used && first < 8 * filter.vectors; first += 4 * ROW_LANES) {
    const float4 value = load_axes(side.values + u64(row) * dims, first, dims, aligned);
    const float4 centre = load_axes(filter.centres + u64(cloud) * dims, first, dims, aligned);
    ((uint2*)(side.rounded + u64(row) * filter.vectors))[first / 4] = {
        round(value.x, centre.x) | round(value.y, centre.y) << 16,
        round(value.z, centre.z) | round(value.w, centre.w) << 16};
  }
  for (u32 step = ROW_LANES / 2; step > 0; step /= 2) norm += __shfl_xor_sync(ALL_LANES, norm, step);
  if (used && lane == 0) side.biases[row] = -0.5f * norm;
  if (blockIdx.y > 0) return;

  // An atomic in global memory for each row would take longer than all the rest.
  if (used && lane == 0 && cloud == first_cloud) atomicMax(&largest_in_first, to_bits(norm));
  if (used && lane == 0 && cloud != first_cloud) atomicMax(filter.largest_norms + cloud, to_bits(norm));
  __syncthreads();
  if (threadIdx.x == 0 && exists) atomicMax(filter.largest_norms + cloud, largest_in_first);
}
