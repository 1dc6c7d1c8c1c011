// How the blocks of the weight gradient share a rulebook's tiles, and how their sums are added up.
//
// A job is TAPS successive offsets. Its tiles are dealt out in turn to its strands, whose number follows its cost.
// Every block takes equally many successive strands. So all get about the same work, and move through the tiles
// at the same pace, which lets them find each other's rows in the cache.
//
// Macros: Feature, TAPS, and the COLUMNS and CHANNELS of the piece of a matrix that a block sums.
#pragma once
#include "rows.cuh"
#include "tiles.cuh"

// A block's `count` strands from `first` on, among the `strands` of one job.
struct Share {
  u32 job, first, count, strands;

  // The turns that it takes to go through a list of tiles, and the place of each, which may lie past the end.
  __device__ u32 turns(u32 length) const { return (length + strands - 1) / strands * count; }

  __device__ u32 place(u32 turn) const {
    // Neighbouring tiles are equally full, so a prime above any number of strands scatters those of a block.
    return turn / count * strands + (first + turn % count) * 82003 % strands;
  }
};

// The sums of block b for job j are part b + j. These are the parts of one job.
struct Span {
  u32 first, count;
};

// Calls `work` with each share of a block, and notes the span of each job. `cost_of` a job is counted in links. The
// grid's first axis counts pieces, and its second the blocks that share one. Every job has a strand. With at most 2,048
// such blocks, there are fewer than 50,000 strands.
template <typename Cost, typename Work>
__device__ inline void for_each_share(u32 jobs, Span* spans, Cost cost_of, Work work) {
  auto cost = [&](u32 job) -> u64 { return job < jobs ? cost_of(job) + 1ull : 0; };
  const u32 blocks = gridDim.y;
  u64 total = 0, before = 0;
#pragma unroll 1
  for (u32 job = lane_index(); job < jobs; job += WARP) total += cost(job);
  total = warp_sum(total);
  // Starting on a job takes as long as some 512 links, so smaller strands would not even out the work.
  const u32 least = (jobs + blocks - 1) / blocks;
  const u32 each = max(min((u32)min(total / 512 + jobs, 1ull << 30) / blocks, 12 + 4 * least), least);
  const u32 begin = blockIdx.y * each, end = begin + each;
  // With the costs cut to 16 bits, their products with a number of strands have 32.
  const u32 cut = max(48 - __clzll(total), 0);
  for (u32 base = 0, dealt = 0; dealt < end; base += WARP) {
    const u64 so_far = before + warp_running_sum(cost(base + lane_index()));
    const u32 spare = (each * blocks - jobs) * (u32)(so_far >> cut) / (u32)(total >> cut);
    const u32 last = min(base + lane_index() + 1, jobs) + spare;
    const u32 below = __shfl_up_sync(ALL_LANES, last, 1), first = lane_index() ? below : dealt;
    for (u32 left = __ballot_sync(ALL_LANES, first < end && last > begin && first < last); left; left &= left - 1) {
      const u32 lane = __ffs(left) - 1, job = base + lane;
      const u32 from = __shfl_sync(ALL_LANES, first, lane), to = __shfl_sync(ALL_LANES, last, lane);
      if (blockIdx.x + threadIdx.x == 0 && from >= begin) {
        spans[job] = {blockIdx.y + job, (to - 1) / each - blockIdx.y + 1};
      }
      work(Share{job, max(from, begin) - from, min(to, end) - max(from, begin), to - from});
    }
    before = __shfl_sync(ALL_LANES, so_far, WARP - 1), dealt = __shfl_sync(ALL_LANES, last, WARP - 1);
  }
}

// Writes a warp's sums for one offset of a job. `parts` is [blocks in y + jobs - 1, TAPS, pieces, COLUMNS, CHANNELS].
// The warp's first band starts at `column` and `channel`, and the others follow every BAND_STEP columns.
template <u32 BAND_STEP, u32 BANDS, u32 STRIPS>
__device__ inline void store_part(Sum<Feature>* parts, u32 job, u32 tap, u32 column, u32 channel,
                                  const Sum<Feature> (&sums)[BANDS][STRIPS][4]) {
  struct alignas(2 * sizeof(Sum<Feature>)) Pair {
    Sum<Feature> first, second;
  };
  const u64 piece = (u64)((blockIdx.y + job) * TAPS + tap) * gridDim.x + blockIdx.x;
  const u64 first = (piece * COLUMNS + column + lane_index() / 4) * CHANNELS + channel;
  Pair* const to = (Pair*)parts + first / 2 + lane_index() % 4;
#pragma unroll
  for (u32 i = 0; i < BANDS * STRIPS * 4; i += 2) {
    const u32 band = i / 4 / STRIPS, strip = i / 4 % STRIPS, down = band * BAND_STEP + i % 4 * 4;
    to[down * CHANNELS / 2 + 4 * strip] = {sums[band][strip][i % 4], sums[band][strip][i % 4 + 1]};
  }
}

// A team of `warps` warps adds up 128 values of one offset, taking its parts in turn. A block holds whole teams.
extern "C" __global__ void __launch_bounds__(1024, 1)
    add_parts(const Sum<Feature>* parts, const Span* spans, u32 warps, u32 columns, u32 channels, Feature* out) {
  FourSums* const totals = dynamic_shared<FourSums>() + threadIdx.x;
  const u32 teams = blockDim.x / WARP / warps, rank = warp_index() % warps;
  const u64 four = ((u64)blockIdx.x * teams + warp_index() / warps) * WARP + lane_index();
  FourSums total = {};
  wait_for_previous_kernel();
  const Span span = spans[blockIdx.y / TAPS];
#pragma unroll 4
  for (u32 part = rank; part < span.count; part += warps) {
    const u64 matrix = (span.first + part) * TAPS + blockIdx.y % TAPS;
    total.add(((const FourSums*)parts)[matrix * gridDim.x * teams * WARP + four]);
  }
  *totals = total;
  __syncthreads();
  if (rank > 0) return;
  for (u32 warp = 1; warp < warps; warp++) total.add(totals[warp * WARP]);

  const u32 piece = four / (COLUMNS * CHANNELS / 4), at = four % (COLUMNS * CHANNELS / 4) * 4;
  const u32 down = (columns + COLUMNS - 1) / COLUMNS, across = (channels + CHANNELS - 1) / CHANNELS;
  const u32 column = piece / across % down * COLUMNS + at / CHANNELS;
  const u32 channel = piece % across * CHANNELS + at % CHANNELS;
  if (column >= columns) return;
  Feature* const to = out + (((u64)(piece / across / down) * columns + column) * gridDim.y + blockIdx.y) * channels;
  store_run(to, channel, channels, total.values);
}
