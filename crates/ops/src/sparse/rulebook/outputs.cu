// Finds and numbers the sites that a kernel reaches from the inputs, with no sort.
//
// Each input sets a bit for each of its outputs, in a bitmap of the output cells. An output's row is the number of bits
// before its own. The bitmap's size follows the inputs, so in a large grid a bit first stands for a long run of cells.
// Each further level divides only the runs that are occupied, until a bit is one cell.
//
// Macro: DIMS (1 to 3).
#include "sites.cuh"
#include "team.cuh"

// A group is three words of bits, and the number of bits that are set before them.
constexpr u32 GROUP_BITS = 96;

// Mirrored in outputs.rs.
struct Bitmap {
  uint4* groups;
  // For each output of each input: its bit, or the rank of that.
  u32* places;
  u32 group_count, inputs;

  __device__ u32& place(u32 input, u32 output) const { return places[(u64)output * inputs + input]; }
  __device__ u32* word(u32 bit) const { return (u32*)groups + bit / 32 + bit / GROUP_BITS; }

  __device__ u32 rank(u32 bit) const {
    const uint4 group = groups[bit / GROUP_BITS];
    const u32 word = bit % GROUP_BITS / 32, own = word == 0 ? group.x : word == 1 ? group.y : group.z;
    return group.w + (word > 0 ? __popc(group.x) : 0) + (word > 1 ? __popc(group.y) : 0) +
           __popc(own & (1u << bit % 32) - 1);
  }
};

// The outputs of one input. Along each axis, the taps that land are evenly spaced, and so are their positions.
struct Outputs {
  struct Run {
    int count, tap, tap_step, at, step;
  } runs[3];
  int batch;
  u32 count = 1;

  __device__ Outputs(const Site& input, const GridMapping& outward) : batch(input.batch) {
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      Run& run = runs[axis] = {axis < 3 - DIMS};
#pragma unroll 1
      for (int tap = 0; axis >= 3 - DIMS && tap < outward.axes[axis].kernel; tap++) {
        const int to = outward.step(axis, input.at[axis], tap);
        if (to < 0) continue;
        if (run.count == 0) run.tap = tap, run.at = to;
        if (run.count++ == 1) run.tap_step = tap - run.tap, run.step = to - run.at;
      }
      count *= run.count;
    }
  }

  // Calls `visit(number, fetch(number), site, taps)` for each. Several fetches go out together.
  template <u32 AT_ONCE, typename Fetch, typename Visit>
  __device__ void each(Fetch fetch, Visit visit) const {
    int along[3] = {};
    for (u32 first = 0; first < count; first += AT_ONCE) {
      u32 fetched[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) fetched[i] = fetch(min(first + i, count - 1));
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        if (first + i >= count) break;
        Site site = {batch};
        int taps[3];
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
          site.at[axis] = runs[axis].at + along[axis] * runs[axis].step;
          taps[axis] = runs[axis].tap + along[axis] * runs[axis].tap_step;
        }
        visit(first + i, fetched[i], site, taps);
        if (++along[2] == runs[2].count) along[2] = 0, along[1]++;
        if (along[1] == runs[1].count) along[1] = 0, along[0]++;
      }
    }
  }
};

// Writes the fourth word of the first `used` groups, and returns the number of bits set. A warp owns a run of groups.
__device__ inline u32 count_bits(Team& team, uint4* groups, u32 used) {
  const u32 run = (used + team.size * TEAM_THREADS - 1) / (team.size * TEAM_THREADS) * WARP;
  const u32 begin = (team.rank * TEAM_WARPS + warp_index()) * run + lane_index(), end = begin + run;
  const auto bits_in = [&](u32 at) {
    const uint4 group = at < used ? groups[at] : uint4{};
    return (u32)(__popc(group.x) + __popc(group.y) + __popc(group.z));
  };
  u32 own = 0, total;
#pragma unroll 4
  for (u32 at = begin; at < end; at += WARP) own += bits_in(at);
  u32 before = __shfl_sync(ALL_LANES, block_exclusive_sum(own, total), 0);
  if (threadIdx.x == 0) team.partials[team.rank].sum = total;
  team.sync();
  u32 earlier = 0, all = 0;
  for (u32 member = lane_index(); member < team.size; member += WARP) {
    const u32 sum = team.partials[member].sum;
    all += sum, earlier += member < team.rank ? sum : 0;
  }
  before += warp_sum(earlier);
  for (u32 at = begin, next = bits_in(at); at < end; at += WARP) {
    const u32 set = next, running = warp_running_sum(set);
    next = at + WARP < end ? bits_in(at + WARP) : 0;
    if (set) groups[at].w = before + running - set;
    before += __shfl_sync(ALL_LANES, running, WARP - 1);
  }
  return warp_sum(all);
}

// It starts as zeros. Earlier kernels set the first two.
struct Status {
  u32 faulty, has_repeats, last_batch;
};

// Leaves the outputs' bits in `places`. The report is their number, under a bit for each of the two flags.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
    find_outputs(const int* coords, GridMapping outward, Bitmap bitmap, Status* status, u32* arrivals,
                 Partial* partials, u32* report) {
  __shared__ u32 last_batch;
  Team team{blockIdx.x, gridDim.x, arrivals, partials};
  const u32 first = thread_in_grid(), threads = team.size * TEAM_THREADS, capacity = bitmap.group_count * GROUP_BITS;
  const Axis* const axes = outward.axes;
  const auto clear = [&] {
    for (u32 at = first; at < bitmap.group_count; at += threads) bitmap.groups[at] = {};
  };
  u32 batch = 0;
  for (u32 row = first; row < bitmap.inputs; row += threads) batch = max(batch, coords[(u64)row * (1 + DIMS)]);
  if (threadIdx.x == 0) last_batch = 0;
  clear();
  __syncthreads();
  batch = warp_max(batch);
  if (lane_index() == 0) atomicMax(&last_batch, batch);
  __syncthreads();
  if (threadIdx.x == 0) atomicMax(&status->last_batch, last_batch);
  team.sync();

  // A bit stands for 2^shift cells. Below the first level, each bit of the level above has become 2^width.
  const u64 last_cell = (status->last_batch + 1ull) * axes[0].size * axes[1].size * axes[2].size - 1;
  u32 shift = 0, width = 0, set;
  while (last_cell >> shift >= capacity) shift++;
  for (u32 used = (last_cell >> shift) + 1;; used = set << width) {
    for (u32 row = first; row < bitmap.inputs; row += threads) {
      const auto above = [&](u32 output) { return width ? bitmap.place(row, output) << width : 0; };
      Outputs(load_site(coords, row), outward).each<1>(above, [&](u32 output, u32 start, const Site& site, const int*) {
        const u64 line = ((u64)site.batch * axes[0].size + site.at[0]) * axes[1].size + site.at[1];
        const u32 part = line * axes[2].size + site.at[2] >> shift;
        const u32 bit = bitmap.place(row, output) = width ? start | part & (1u << width) - 1 : part;
        // Many outputs may share the bit of a long run, and their atomics would queue up.
        if (shift == 0 || !(__ldcg(bitmap.word(bit)) >> bit % 32 & 1)) atomicOr(bitmap.word(bit), 1u << bit % 32);
      });
    }
    team.sync();
    set = count_bits(team, bitmap.groups, (used + GROUP_BITS - 1) / GROUP_BITS);
    if (shift == 0 || set == 0) break;
    team.sync();
    for (u32 row = first; row < bitmap.inputs; row += threads) {
      const u32 count = Outputs(load_site(coords, row), outward).count;
      for (u32 output = 0; output < count; output++) bitmap.place(row, output) = bitmap.rank(bitmap.place(row, output));
    }
    team.sync();
    clear();
    team.sync();
    width = min(shift, 31u - __clz(capacity / set));
    shift -= width;
  }
  if (first == 0) *report = status->faulty << 31 | status->has_repeats << 30 | set;
}

constexpr u32 LINK_WARPS = 4, STAGED_OFFSETS = 27;

// Fills the inputs' table, and writes the outputs' sites: inputs that share an output write the same values. A warp
// owns 32 inputs. Inputs at the same place within a stride have the same offsets, so that place is their key. Unless
// `first_rows` is null, a row that repeats an earlier site is not linked.
extern "C" __global__ void __launch_bounds__(LINK_WARPS* WARP)
    link_inputs(const int* coords, const u32* first_rows, GridMapping outward, Bitmap bitmap, int* table, u32* keys,
                int* out_coords) {
  __shared__ __align__(16) int staged[LINK_WARPS][WARP * STAGED_OFFSETS];
  const u32 lane = lane_index(), row = thread_in_grid(), first_row = row - lane;
  if (first_row >= bitmap.inputs) return;
  const Axis* const axes = outward.axes;
  const u32 offsets = axes[0].kernel * axes[1].kernel * axes[2].kernel;
  const u32 entries = min(bitmap.inputs - first_row, (u32)WARP) * offsets;
  const Site input = load_site(coords, min(row, bitmap.inputs - 1));
  // Short lines are put together in shared memory, so that each is written once.
  table += (u64)first_row * offsets;
  int* const lines = offsets <= STAGED_OFFSETS ? staged[warp_index()] : table;
  clear_lines(lines, entries);
  __syncwarp();
  if (row < bitmap.inputs) {
    const bool is_linked = !first_rows || first_rows[row] == row;
    const auto rank = [&](u32 output) { return bitmap.rank(bitmap.place(row, output)); };
    Outputs(input, outward).each<4>(rank, [&](u32, u32 found, const Site& site, const int* taps) {
      store_site(out_coords, found, site);
      if (is_linked) lines[lane * offsets + (taps[0] * axes[1].kernel + taps[1]) * axes[2].kernel + taps[2]] = found;
    });
    u32 key = 0;
#pragma unroll
    for (int axis = 3 - DIMS; axis < 3; axis++) {
      key = key * axes[axis].stride + (u32)(input.at[axis] + axes[axis].padding) % axes[axis].stride;
    }
    keys[row] = key;
  }
  __syncwarp();
  if (lines == table) return;
  for (u32 at = lane; at < entries; at += WARP) table[at] = staged[warp_index()][at];
}
