// Finds each site's neighbours through a hash table, and the sites that a strided kernel reaches.
//
// A slot holds a row number under the high bits of its site's hash. A match is confirmed against that
// row's coordinates, so the result is exact and the same whichever thread wins a slot. Sites that are
// adjacent in x start from adjacent slots, which lets a warp's probes share memory sectors.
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
  int valid, last_output, cell_bits;
};

constexpr u32 EMPTY = ~0u;
constexpr u64 NO_CELL = ~0ull;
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

__device__ inline u32 hash_of(const Site& site) {
  u32 line =
      site.batch * 0x2545F491u + site.at[0] * 0x6C8E9CF5u + site.at[1] * 0x9E3779B9u + (site.at[2] >> 6) * 0xB5297A4Du;
  line = (line ^ line >> 15) * 0x85EBCA6Bu;
  return (line ^ line >> 16) + site.at[2];
}

// A thread checks one site, copies it as int32 and enters it. `inward` leads into the sites' grid.
extern "C" __global__ void enter_sites(const Index* coords, u32 rows, Walk inward, i64 batch_limit, int* copy,
                                       u32* slots, u32 slot_mask, Status* status) {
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
  const u32 hash = hash_of(site), entry = hash & ~slot_mask | row;
  for (u32 slot = hash; !faulty; slot += PROBE_STEP) {
    const u32 other = atomicCAS(slots + (slot & slot_mask), EMPTY, entry);
    if (other == EMPTY) return;
    if ((other ^ hash) > slot_mask) continue;
    const Index* const there = coords + (i64)(other & slot_mask) * (1 + DIMS);
    faulty = true;
#pragma unroll
    for (int column = 0; column <= DIMS; column++) faulty &= there[column] == given[column];
  }
  status->valid = 0;
}

// A thread puts the outputs of one input in the set `seen`, as indices into the dense grid.
extern "C" __global__ void mark_outputs(const int* coords, u32 rows, Walk outward, u64* seen, u32 capacity,
                                        const Status* status) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows || !status->valid) return;
  const Site site = load_site(coords, row);
  const Axis* const axes = outward.axes;
  // Each lane skips ahead to its own next tap that lands, so that a warp's atomics go out together.
  auto next = [&](int axis, int& tap) {
    int to = -1;
    while (to < 0 && tap < axes[axis].kernel) to = outward.step(axis, site.at[axis], tap++);
    return to;
  };
  for (int tap_z = 0, z; (z = next(0, tap_z)) >= 0;) {
    for (int tap_y = 0, y; (y = next(1, tap_y)) >= 0;) {
      for (int tap_x = 0, x; (x = next(2, tap_x)) >= 0;) {
        const u64 cell = (((u64)site.batch * axes[0].size + z) * axes[1].size + y) * axes[2].size + x;
        const u64 mixed = cell * 0x9E3779B97F4A7C15ull;
        u32 slot = ((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull >> 32) * capacity >> 32;
        for (u64 other; other = atomicCAS(seen + slot, NO_CELL, cell), other != NO_CELL && other != cell;) {
          slot = slot + 1 == capacity ? 0 : slot + 1;
        }
      }
    }
  }
}

constexpr int SLOTS_PER_THREAD = 8;

// A block moves the cells of its part of `seen` to the list. Their order varies; the host sorts them.
extern "C" __global__ void list_outputs(const u64* seen, u32 capacity, u64* listed, Status* status) {
  __shared__ int count, bits, start;
  if (threadIdx.x == 0) count = bits = 0;
  __syncthreads();
  u64 cells[SLOTS_PER_THREAD], largest = 0;
  int own = 0;
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; i++) {
    const u32 slot = (blockIdx.x * SLOTS_PER_THREAD + i) * blockDim.x + threadIdx.x;
    cells[i] = slot < capacity ? seen[slot] : NO_CELL;
    if (cells[i] != NO_CELL) own++, largest = max(largest, cells[i]);
  }
  int place = atomicAdd(&count, own);
  atomicMax(&bits, 64 - __clzll(largest));
  __syncthreads();
  if (threadIdx.x == 0) {
    start = atomicAdd(&status->last_output, count) + 1;
    atomicMax(&status->cell_bits, bits);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < SLOTS_PER_THREAD; i++) {
    if (cells[i] != NO_CELL) listed[start + place++] = cells[i];
  }
}

// A thread turns one index into the dense grid back into coordinates, and enters them.
extern "C" __global__ void enter_outputs(const u64* cells, u32 rows, Walk outward, int* coords, u32* slots,
                                         u32 slot_mask) {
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
  const u32 hash = hash_of(site), entry = hash & ~slot_mask | row;
  for (u32 slot = hash; atomicCAS(slots + (slot & slot_mask), EMPTY, entry) != EMPTY;) slot += PROBE_STEP;
}

// Rows with equal keys have the same offsets, and rows with near keys nearly so. The rarest offsets,
// those of the first and last third of the kernel, weigh most. Large kernels share the 27 bits.
__device__ inline u32 key_bits(int offset, int offsets) {
  const int place = offset * 27 / offsets;
  return place < 9 ? 1u << (place + 9) | 1u << 27 : place < 18 ? 1u << (place - 9) : 1u << place | 1u << 28;
}

// Reads the bits as a Gray code, in which successive keys differ by one offset, and puts the fullest
// rows first, so that the longest tiles start first. Rows with rare offsets lose the five bits that
// matter least, which spares the sort a pass.
__device__ inline u32 sort_key(u32 bits) {
#pragma unroll
  for (int shift = 1; shift < 32; shift *= 2) bits ^= bits >> shift;
  return ~(bits >> 27 ? bits >> 5 : bits);
}

// The row of a site, or EMPTY. This plain search settles the rare cases in which two hashes agree.
__device__ inline u32 look_up(const Site& site, const int* coords, const u32* slots, u32 slot_mask) {
  for (u32 slot = hash_of(site);; slot += PROBE_STEP) {
    const u32 entry = slots[slot & slot_mask];
    if (entry == EMPTY) return EMPTY;
    if (load_site(coords, entry & slot_mask) == site) return entry & slot_mask;
  }
}

// A site or a tap's shift, in the cells of the grid that a walk leads into. On a coarser grid there is
// a remainder, and a tap lands only if its own equals the site's.
struct alignas(16) Scaled {
  Site whole;
  int rest[3];

  __device__ void set(int axis, int value, const Walk& walk) {
    const int stride = walk.axes[axis].stride;
    whole.at[axis] = walk.divides ? value / stride - (value % stride < 0) : value;
    rest[axis] = walk.divides ? value % stride + (value % stride < 0 ? stride : 0) : 0;
  }
};

constexpr u32 FIND_WARPS = 8, WARP_ROWS = 16, ROWS_AT_ONCE = 2;

// For each site, its row or EMPTY; `found` comes in as EMPTY where there is no site to look for.
// The probes go out together, until each meets an empty slot or its own hash.
__device__ inline void look_up_together(const Site (&sites)[ROWS_AT_ONCE], u32 (&found)[ROWS_AT_ONCE],
                                        const int* coords, const u32* slots, u32 slot_mask) {
  u32 hashes[ROWS_AT_ONCE];
#pragma unroll
  for (u32 i = 0; i < ROWS_AT_ONCE; i++) {
    hashes[i] = hash_of(sites[i]);
    if (found[i] != EMPTY) found[i] = __ldg(slots + (hashes[i] & slot_mask));
  }
  auto goes_on = [&](u32 i) { return found[i] != EMPTY && (found[i] ^ hashes[i]) > slot_mask; };
  for (u32 step = PROBE_STEP; goes_on(0) || goes_on(1); step += PROBE_STEP) {
#pragma unroll
    for (u32 i = 0; i < ROWS_AT_ONCE; i++) {
      if (goes_on(i)) found[i] = __ldg(slots + (hashes[i] + step & slot_mask));
    }
  }
  Site there[ROWS_AT_ONCE];
#pragma unroll
  for (u32 i = 0; i < ROWS_AT_ONCE; i++) {
    there[i] = found[i] == EMPTY ? sites[i] : load_site(coords, found[i] &= slot_mask);
  }
#pragma unroll
  for (u32 i = 0; i < ROWS_AT_ONCE; i++) {
    if (!(there[i] == sites[i])) found[i] = look_up(sites[i], coords, slots, slot_mask);
  }
}

// A warp fills a few rows of the table, a lane for each offset, and writes their sort keys. Sites
// outside the grid need no test, since the hash table has none.
extern "C" __global__ void __launch_bounds__(FIND_WARPS* WARP)
    find_neighbors(const int* coords, u32 rows, Walk walk, const int* __restrict__ others, const u32* slots,
                   u32 slot_mask, int* __restrict__ table, u32* keys) {
  __shared__ Scaled all_starts[FIND_WARPS][WARP_ROWS];
  Scaled* const starts = all_starts[warp_index()];
  const u32 lane = lane_index(), first_row = (blockIdx.x * FIND_WARPS + warp_index()) * WARP_ROWS;
  if (first_row >= rows) return;
  const u32 count = min(rows - first_row, WARP_ROWS);
  if (lane < WARP_ROWS) {
    const Site site = load_site(coords, first_row + min(lane, count - 1));
    Scaled start = {site};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      start.set(axis, site.at[axis] * (walk.divides ? 1 : walk.axes[axis].stride), walk);
    }
    starts[lane] = start;
  }
  __syncwarp();

  const u32 width = walk.axes[2].kernel, height = walk.axes[1].kernel, offsets = walk.axes[0].kernel * height * width;
  u32 own_bits = 0;
  for (u32 offset = lane; offset - lane < offsets; offset += WARP) {
    const u32 used = min(offset, offsets - 1), line = used / width, bits = key_bits(used, offsets);
    const u32 taps[3] = {line / height, line % height, used % width};
    Scaled shift = {};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      shift.set(axis, (int)taps[axis] * walk.axes[axis].dilation - walk.axes[axis].padding, walk);
      if (walk.divides) shift.whole.at[axis] = -shift.whole.at[axis];
    }
    int* entry = table + (u64)first_row * offsets + offset;
#pragma unroll 1
    for (u32 first = 0; first < count; first += ROWS_AT_ONCE) {
      Site sites[ROWS_AT_ONCE];
      u32 found[ROWS_AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < ROWS_AT_ONCE; i++) {
        const Scaled start = starts[first + i];
        bool lands = offset < offsets;
        sites[i] = start.whole;
#pragma unroll
        for (int axis = 3 - DIMS; axis < 3; axis++) {
          sites[i].at[axis] += shift.whole.at[axis];
          lands &= start.rest[axis] == shift.rest[axis];
        }
        found[i] = lands ? 0 : EMPTY;
      }
      look_up_together(sites, found, others, slots, slot_mask);
#pragma unroll
      for (u32 i = 0; i < ROWS_AT_ONCE; i++, entry += offsets) {
        if (offset < offsets && first + i < count) *entry = found[i];
        const u32 row_bits = warp_or(found[i] == EMPTY ? 0 : bits);
        if (lane == first + i) own_bits |= row_bits;
      }
    }
  }
  if (lane < count) keys[first_row + lane] = sort_key(own_bits);
}
