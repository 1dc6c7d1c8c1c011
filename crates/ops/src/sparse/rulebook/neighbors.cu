// Fills a rulebook's table, and gives each row a key that says which offsets it has.
//
// A warp owns 32 rows, and goes through the kernel in windows of 3 by 3 by 3 taps. Each lane queues the taps of its
// row that may lead to a site, which are few. The whole warp then looks those up.
#include "sites.cuh"

constexpr u32 WARPS = 4, WINDOW = 27, AT_ONCE = 3;

// Small kernels have a bit for each offset, and larger ones share 27.
constexpr u32 KEY_BITS = 16;
// Above those that the sort reads, a key has further bits of less weight, for `cut_tiles`.
constexpr u32 FINE_BITS = 7;

__device__ inline u32 gray_rank(u32 code) {
#pragma unroll
  for (u32 shift = 1; shift < 32; shift *= 2) code ^= code >> shift;
  return code;
}

// Rows with near keys have nearly the same offsets: the bits are read as a Gray code, in which successive keys differ
// by one. The fullest rows come first, so that the longest tiles start first. The first and last third of a kernel are
// its rarest offsets, so they weigh most, and an empty third takes no bits.
__device__ inline u32 sort_key(u32 bits, u32 offsets) {
  if (offsets <= KEY_BITS) return ~gray_rank(bits);
  const u32 first = bits & 511, last = bits >> 18, middle = bits >> 9 & 15 | bits >> 10 & 240;
  // Each case has 26 bits.
  const u32 code = first && last   ? last << 17 | first << 8 | middle
                   : first || last ? ((first | last) << 8 | middle) << 9
                                   : middle << 12;
  const u32 rank = ~((last != 0) << 27 | (first != 0) << 26 | gray_rank(code)) >> (28 - KEY_BITS - FINE_BITS);
  return rank << (32 - FINE_BITS) >> (32 - FINE_BITS - KEY_BITS) | rank >> FINE_BITS & (1 << KEY_BITS) - 1;
}

// Bit 9x + 3z + y is set if that tap of the window may lead to a site.
__device__ inline u32 candidates(const Site& site, const GridMapping& mapping, const Sites& others,
                                 const int (&first)[3]) {
  constexpr u32 STEPS[3] = {3, 1, 9};
  Site corner = site;
  u32 landing = 1;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    u32 along = 0;
#pragma unroll
    for (int tap = 0; tap < (axis < 3 - DIMS ? 1 : 3); tap++) {
      const int at = first[axis] + tap;
      along |= (at < mapping.axes[axis].kernel && mapping.step(axis, site.at[axis], at) >= 0) << tap * STEPS[axis];
    }
    landing *= along;
    const Axis& a = mapping.axes[axis];
    corner.at[axis] = (u32)site.at[axis] * a.stride + (first[axis] * a.dilation - a.padding);
  }
  return others.filter ? landing & others.may_hold_sites(undilated(corner, mapping)) : landing;
}

// Unless `first_rows` is null, a row that repeats an earlier site gets no neighbours.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 8)
    find_neighbors(const int* coords, const u32* first_rows, u32 rows, GridMapping mapping, Sites others, int* table,
                   u32* keys) {
  struct alignas(16) WarpStorage {
    Site sites[WARP];
    u32 bits[WARP];
    u16 queue[WARP * WINDOW];
  };
  __shared__ WarpStorage storages[WARPS];
  WarpStorage& storage = storages[warp_index()];
  const u32 lane = lane_index(), row = thread_in_grid(), first_row = row - lane;
  if (first_row >= rows) return;
  const u32 depth = mapping.axes[0].kernel, height = mapping.axes[1].kernel, width = mapping.axes[2].kernel;
  const u32 offsets = depth * height * width, entries = min(rows - first_row, (u32)WARP) * offsets;
  const u32 to_bit = offsets <= KEY_BITS ? 1 << 16 : ((27 << 16) + offsets - 1) / offsets;
  const Site site = storage.sites[lane] = load_site(coords, min(row, rows - 1));
  const bool is_linked = row < rows && (!first_rows || first_rows[row] == row);
  storage.bits[lane] = 0;
  table += (u64)first_row * offsets;
  clear_lines(table, entries);

  for (int first[3] = {}; first[0] < depth;) {
    u32 left = is_linked ? candidates(site, mapping, others, first) : 0;
    const u32 end = warp_running_sum((u32)__popc(left)), queued = __shfl_sync(ALL_LANES, end, WARP - 1);
    __syncwarp();
    for (u32 place = end; left; left &= left - 1) storage.queue[--place] = lane * WARP + __ffs(left) - 1;
    __syncwarp();
#pragma unroll 1
    for (u32 next = lane; next < queued; next += AT_ONCE * WARP) {
      Site sites[AT_ONCE];
      u32 lines[AT_ONCE], columns[AT_ONCE], found[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        // Past the queue's end, a lane repeats its first lookup.
        const u32 task = storage.queue[next + i * WARP < queued ? next + i * WARP : next], tap = task % WARP;
        const u32 taps[3] = {first[0] + tap / 3 % 3, first[1] + tap % 3, first[2] + tap / 9};
        sites[i] = storage.sites[lines[i] = task / WARP];
#pragma unroll
        for (int axis = 3 - DIMS; axis < 3; axis++) {
          sites[i].at[axis] = mapping.step(axis, sites[i].at[axis], taps[axis]);
        }
        columns[i] = (taps[0] * height + taps[1]) * width + taps[2];
      }
      others.look_up(sites, found);
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        if (found[i] == NO_ROW) continue;
        table[lines[i] * offsets + columns[i]] = found[i];
        atomicOr(storage.bits + lines[i], 1u << min(columns[i] * to_bit >> 16, 26u));
      }
    }
    if ((first[2] += 3) >= width) first[2] = 0, first[1] += 3;
    if (first[1] >= height) first[1] = 0, first[0] += 3;
  }
  __syncwarp();
  if (row < rows) keys[row] = sort_key(storage.bits[lane], offsets);
}
