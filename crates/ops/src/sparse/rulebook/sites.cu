// Finds each site's neighbours through a hash table, and the sites that a strided kernel reaches.
//
// A slot holds only a row number, and a match is confirmed against that row's coordinates, so the
// result is exact and the same whichever thread wins a slot. Sites that are adjacent in x start
// from adjacent slots, which lets a warp's probes share memory sectors.
//
// Macros: DIMS (1 to 3), Index (the type of the caller's coordinates).
#include "tiles.cuh"

// Missing leading axes are 0.
struct Site {
  int batch, at[3];
};

// Twins of the structs in geometry.rs.
struct Axis {
  int kernel, stride, padding, dilation, size;
};

struct Walk {
  Axis axes[3];
  int divides;

  // Where a tap leads from a position, or -1.
  __device__ int step(int axis, int position, int tap) const {
    const Axis& a = axes[axis];
    const int shift = tap * a.dilation - a.padding;
    int to = divides ? position - shift : position * a.stride + shift;
    if (divides && a.stride > 1) to = to % a.stride == 0 ? to / a.stride : -1;
    return (u32)to < (u32)a.size ? to : -1;
  }
};

// What the host reads back. All start as -1, set together with the empty slots.
struct Status {
  int valid, last_output, last_batch;
};

constexpr u32 EMPTY = ~0u;
// Odd, so that probes visit every slot, and large, so that runs of sites do not pile up.
constexpr u32 PROBE_STEP = 0x9E3779B1u;

__device__ inline Site load_site(const int* coords, u32 row) {
  if (DIMS == 3) {
    const int4 four = ((const int4*)coords)[row];
    return {four.x, {four.y, four.z, four.w}};
  }
  const int* from = coords + (i64)row * (1 + DIMS);
  return {from[0], {0, DIMS == 2 ? from[1] : 0, from[DIMS]}};
}

__device__ inline bool operator==(const Site& a, const Site& b) {
  return ((a.batch ^ b.batch) | (a.at[0] ^ b.at[0]) | (a.at[1] ^ b.at[1]) | (a.at[2] ^ b.at[2])) == 0;
}

__device__ inline u32 first_slot(const Site& site) {
  u32 line = site.batch * 0x2545F491u + site.at[0] * 0x6C8E9CF5u + site.at[1] * 0x9E3779B9u + (site.at[2] >> 6) * 0xB5297A4Du;
  line = (line ^ line >> 15) * 0x85EBCA6Bu;
  return (line ^ line >> 16) + site.at[2];
}

// A thread checks one site, copies it as int32 and enters it. `inward` leads into the sites' grid.
extern "C" __global__ void enter_sites(const Index* coords, u32 rows, Walk inward, i64 batch_limit, int* copy, u32* slots,
                                       u32 slot_mask, Status* status) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  Index given[1 + DIMS];
  Site site = {};
  bool faulty = false;
#pragma unroll
  for (int column = 0; column <= DIMS; column++) {
    const int axis = column + 2 - DIMS;
    given[column] = coords[(i64)row * (1 + DIMS) + column];
    faulty |= given[column] < 0 || given[column] >= (column ? inward.axes[axis].size : batch_limit);
    (column ? site.at[axis] : site.batch) = (int)given[column];
  }
#pragma unroll
  for (int column = 0; column <= DIMS; column++) copy[(i64)row * (1 + DIMS) + column] = (int)given[column];
  for (u32 slot = first_slot(site); !faulty; slot += PROBE_STEP) {
    const u32 other = atomicCAS(slots + (slot & slot_mask), EMPTY, row);
    if (other == EMPTY) return;
    faulty = true;
#pragma unroll
    for (int column = 0; column <= DIMS; column++) faulty &= coords[(i64)other * (1 + DIMS) + column] == given[column];
  }
  status->valid = 0;
}

// A thread lists those outputs of one input that no other thread has, as indices into the dense grid.
// The list's order varies from run to run; the host sorts it.
extern "C" __global__ void list_outputs(const int* coords, u32 rows, Walk outward, u64* seen, u32 capacity, u64* listed,
                    Status* status) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows || !status->valid) return;
  const Site site = load_site(coords, row);
  const Axis* const axes = outward.axes;
  for (int tap_z = 0; tap_z < axes[0].kernel; tap_z++) {
    const int z = outward.step(0, site.at[0], tap_z);
    for (int tap_y = 0; z >= 0 && tap_y < axes[1].kernel; tap_y++) {
      const int y = outward.step(1, site.at[1], tap_y);
      for (int tap_x = 0; y >= 0 && tap_x < axes[2].kernel; tap_x++) {
        const int x = outward.step(2, site.at[2], tap_x);
        if (x < 0) continue;
        const u64 cell = (((u64)site.batch * axes[0].size + z) * axes[1].size + y) * axes[2].size + x;
        const u64 mixed = cell * 0x9E3779B97F4A7C15ull;
        u32 slot = ((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull >> 32) * capacity >> 32;
        u64 other;
        while (other = atomicCAS(seen + slot, ~0ull, cell), other != ~0ull && other != cell) {
          slot = slot + 1 == capacity ? 0 : slot + 1;
        }
        if (other != cell) {
          listed[atomicAdd(&status->last_output, 1) + 1] = cell;
          if (site.batch > status->last_batch) atomicMax(&status->last_batch, site.batch);
        }
      }
    }
  }
}

// A thread turns one index into the dense grid back into coordinates, and enters them.
extern "C" __global__ void enter_outputs(const u64* cells, u32 rows, Walk outward, int* coords, u32* slots, u32 slot_mask) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  int* const to = coords + (i64)row * (1 + DIMS);
  u64 cell = cells[row];
  Site site = {};
#pragma unroll
  for (int axis = 2; axis >= 3 - DIMS; axis--) {
    to[axis + DIMS - 2] = site.at[axis] = (int)(cell % outward.axes[axis].size);
    cell /= outward.axes[axis].size;
  }
  to[0] = site.batch = (int)cell;
  for (u32 slot = first_slot(site); atomicCAS(slots + (slot & slot_mask), EMPTY, row) != EMPTY;) slot += PROBE_STEP;
}

// Rows with equal keys have the same offsets, and rows with near keys nearly so. The rarest offsets,
// those of the first and last third of the kernel, weigh most. Large kernels share the 27 bits.
__device__ inline u32 key_bits(int offset, int offsets) {
  const int place = offset * 27 / offsets;
  return place < 9 ? 1u << (place + 9) | 1u << 27 : place < 18 ? 1u << (place - 9) : 1u << place | 1u << 28;
}

// Reads the bits as a Gray code, in which successive keys differ by one offset, and puts the fullest
// rows first, so that the longest tiles start first.
__device__ inline u32 sort_key(u32 bits) {
#pragma unroll
  for (int shift = 1; shift < 32; shift *= 2) bits ^= bits >> shift;
  return ~bits;
}

constexpr int ROWS_AT_ONCE = 4;
constexpr int ROUNDS = 2;

// A warp fills a few rows of the table, a lane for each offset, and writes their sort keys.
extern "C" __global__ void __launch_bounds__(256)
    find_neighbors(const int* __restrict__ coords, u32 rows, Walk walk, const int* __restrict__ others,
                   const u32* __restrict__ slots, u32 slot_mask, int* __restrict__ table, u32* __restrict__ keys) {
  const u32 lane = threadIdx.x % 32, first_row = (blockIdx.x * 8 + threadIdx.x / 32) * (ROWS_AT_ONCE * ROUNDS);
  const u32 width = walk.axes[2].kernel, height = walk.axes[1].kernel, offsets = walk.axes[0].kernel * height * width;
  if (first_row >= rows) return;
  u32 own_bits = 0;
  for (u32 offset = lane; offset - lane < offsets; offset += 32) {
    const u32 line = offset / width, plane = line / height;
    const u32 taps[3] = {plane, line - plane * height, offset - line * width};
    const u32 bits = offset < offsets ? key_bits(offset, offsets) : 0;
#pragma unroll 1
    for (u32 first = first_row; first < first_row + ROWS_AT_ONCE * ROUNDS; first += ROWS_AT_ONCE) {
      Site wanted[ROWS_AT_ONCE];
      u32 slot[ROWS_AT_ONCE], found[ROWS_AT_ONCE];
      bool open[ROWS_AT_ONCE];
#pragma unroll
      for (int i = 0; i < ROWS_AT_ONCE; i++) {
        wanted[i] = load_site(coords, min(first + i, rows - 1));
#pragma unroll
        for (int axis = 3 - DIMS; axis < 3; axis++) wanted[i].at[axis] = walk.step(axis, wanted[i].at[axis], taps[axis]);
        open[i] = offset < offsets && (wanted[i].at[0] | wanted[i].at[1] | wanted[i].at[2]) >= 0;
        slot[i] = first_slot(wanted[i]);
        found[i] = EMPTY;
      }
      // The rows' probes go out together, since each is two dependent reads.
      for (bool any_open = true; any_open;) {
        Site there[ROWS_AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
          if (open[i]) found[i] = slots[slot[i] & slot_mask];
          slot[i] += PROBE_STEP;
        }
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
          open[i] &= found[i] != EMPTY;
          if (open[i]) there[i] = load_site(others, found[i]);
        }
        any_open = false;
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) any_open |= open[i] &= !(there[i] == wanted[i]);
      }
#pragma unroll
      for (int i = 0; i < ROWS_AT_ONCE; i++) {
        if (offset < offsets && first + i < rows) table[(i64)(first + i) * offsets + offset] = found[i];
        const u32 row_bits = warp_or(found[i] == EMPTY ? 0 : bits);
        if (first_row + lane == first + i) own_bits |= row_bits;
      }
    }
  }
  const u32 row = first_row + lane;
  if (lane < ROWS_AT_ONCE * ROUNDS && row < rows) keys[row] = sort_key(own_bits);
}
