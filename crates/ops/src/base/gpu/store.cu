// Writes the values that came as a parameter to device memory. One block; a thread owns one value.
#include "common.cuh"

struct Values {
  i64 at[CAPACITY];
};

extern "C" __global__ void store_values(const __grid_constant__ Values values, int count, i64* out) {
  if ((int)threadIdx.x < count) out[threadIdx.x] = values.at[threadIdx.x];
}
