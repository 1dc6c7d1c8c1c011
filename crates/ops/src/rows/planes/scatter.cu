// Adds values into planes, with no atomics and no transposed copy.
//
// An item's indices are cut into tiles, and `sort_tiles` groups each tile's indices by their target, once for all planes.
// In `scatter_tiles` a block owns WIDTH planes of one item, and takes some of its tiles in order. It loads a tile's values
// into shared memory, and a thread then adds up one target's run of them. Each block has sums of its own, in
// packs that hold one target in all its planes. `add_parts` adds those of the blocks that share planes, in order.
#include "group.cuh"
#include "indices.cuh"
#include "packs.cuh"

constexpr u32 THREADS = 512;

// The sorted places from `begin` to `end` of a tile name one target. Past the last run, the target is out of range.
struct alignas(8) Run {
  u32 target;
  u16 begin, end;
};

// The sorted tiles, with `entries` places for each in every array. Mirrored in cuda.rs.
struct Tiles {
  Run* runs;
  u16* sources;           // the value in the tile that each sorted index belongs to
  Sum<Feature>* weights;  // in the same order, or null
  u32 count, terms;       // the values in a plane, and the indices of each
  u32 values, entries;    // the same for a whole tile: its values, and all their indices
  u32 per_item, size;     // an item's tiles, and the targets in a plane

  __device__ u32 values_of(u32 tile) const { return min(values, count - tile * values); }
  __device__ u32 most_runs(u32 tile) const { return min(values_of(tile) * terms, size); }
};

// A block owns one tile. `scratch` has five arrays of `entries + 1` words for each.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
    sort_tiles(RowIndices indices, const Sum<Feature>* weights, Tiles tiles, u32* scratch) {
  __shared__ RadixSpace<u32> space;
  const u32 tile = blockIdx.x % tiles.per_item, count = tiles.values_of(tile) * tiles.terms, stride = tiles.entries + 1;
  const i64 first = ((i64)(blockIdx.x / tiles.per_item) * tiles.count + tile * tiles.values) * tiles.terms;
  const i64 own = (i64)blockIdx.x * tiles.entries;
  u32* const words = scratch + (i64)blockIdx.x * 5 * stride;
  const Grouping<u32> job{words,   words + stride, words + 2 * stride, words + 3 * stride, words + 4 * stride,
                          nullptr, nullptr,        tiles.size,         count,              tiles.most_runs(tile)};
  Team team{0, 1, nullptr, nullptr};
  i64 bad_index = -1;
  sort_positions(team, space, job, [&](u32 position) {
    const i64 index = indices.values[first + position];
    bad_index = (u64)index + 1 > tiles.size ? index : bad_index;
    return indices.is_in_range(index) ? (u32)index : tiles.size;
  });
  indices.names_row(bad_index);
  list_starts(team, job);
  __syncthreads();
  for (u32 at = threadIdx.x; at < count; at += TEAM_THREADS) {
    tiles.sources[own + at] = job.positions[at] / tiles.terms;
    if (weights) tiles.weights[own + at] = weights[first + job.positions[at]];
    if (at >= job.most_runs) continue;
    const u32 begin = job.starts[at], end = job.starts[at + 1];
    tiles.runs[own + at] = {begin < count ? job.keys[begin] : ~0u, (u16)begin, (u16)end};
  }
}

// The grid's first axis numbers each item's groups of planes, and its second the parts. Each block has `size` sums.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    scatter_tiles(const Feature* __restrict__ gradient, Tiles tiles, i64 channels, u32 groups, Sums* sums) {
  const i64 item = blockIdx.x / groups, first_channel = (i64)(blockIdx.x % groups) * WIDTH;
  const int planes = min((i64)WIDTH, channels - first_channel);
  gradient += (item * channels + first_channel) * tiles.count;
  sums += ((i64)blockIdx.y * gridDim.x + blockIdx.x) * tiles.size;
  Sums* const values = dynamic_shared<Sums>();
  Sum<Feature>* const weights = (Sum<Feature>*)(values + tiles.values);
  u16* const sources = (u16*)(weights + (tiles.weights ? tiles.entries : 0));

  wait_for_previous_kernel();
  for (u32 at = threadIdx.x; at < tiles.size; at += THREADS) sums[at] = {};
  for (u32 tile = blockIdx.y; tile < tiles.per_item; tile += gridDim.y) {
    const i64 own = (item * tiles.per_item + tile) * tiles.entries;
    const u32 filled = tiles.values_of(tile), entries = filled * tiles.terms, most_runs = tiles.most_runs(tile);
    const auto run_at = [&](u32 at) { return at < most_runs ? tiles.runs[own + at] : Run{~0u}; };
    const auto sums_of = [&](Run run) { return run.target < tiles.size ? sums[run.target] : Sums{}; };
    Run next = run_at(threadIdx.x), after_next = run_at(threadIdx.x + THREADS);

    // Loads are clamped rather than skipped, and precede their stores, so that they start together.
    constexpr u32 IN_FLIGHT = 4;
    for (u32 first = threadIdx.x; first < entries; first += IN_FLIGHT * THREADS) {
      Values loaded[IN_FLIGHT];
      Sum<Feature> weight[IN_FLIGHT];
      u16 source[IN_FLIGHT];
#pragma unroll
      for (u32 step = 0; step < IN_FLIGHT; ++step) {
        const u32 at = first + step * THREADS, place = tile * tiles.values + min(at, filled - 1);
        if (first < filled) FOR_EACH_VALUE(i) loaded[step].at[i] = gradient[(i64)min(i, planes - 1) * tiles.count + place];
        source[step] = tiles.sources[own + min(at, entries - 1)];
        if (tiles.weights) weight[step] = tiles.weights[own + min(at, entries - 1)];
      }
#pragma unroll
      for (u32 step = 0; step < IN_FLIGHT; ++step) {
        const u32 at = first + step * THREADS;
        if (at < filled) values[at] = widened(loaded[step]);
        if (at < entries) sources[at] = source[step];
        if (at < entries && tiles.weights) weights[at] = weight[step];
      }
    }
    __syncthreads();

    // Runs are read two steps ahead, and their targets' sums one step.
    Sums next_sums = sums_of(next);
    for (u32 number = threadIdx.x + THREADS; next.target < tiles.size;) {
      const Run run = next;
      const Sums before = next_sums;
      next = after_next;
      next_sums = sums_of(next);
      after_next = run_at(number += THREADS);
      Sums total = {};
      if (tiles.weights) {
#pragma unroll 2
        for (u32 at = run.begin; at < run.end; ++at) add(total, scaled(values[sources[at]], weights[at]));
      } else {
#pragma unroll 2
        for (u32 at = run.begin; at < run.end; ++at) add(total, values[sources[at]]);
      }
      add(total, before);
      sums[run.target] = total;
    }
    __syncthreads();
  }
}

// A thread owns one of the `count` packs of sums that each part has.
extern "C" __global__ void add_parts(const Sums* sums, u32 parts, i64 count, u32 size, i64 channels, u32 groups,
                                     Feature* out) {
  const i64 at = thread_in_grid();
  const u32 block = count >> 32 ? at / size : (u32)at / size;
  const i64 first_channel = (i64)(block % groups) * WIDTH;
  out += (block / groups * channels + first_channel) * size + (at - (i64)block * size);
  wait_for_previous_kernel();
  if (at >= count) return;
  Sums total = {};
#pragma unroll 4
  for (u32 part = 0; part < parts; ++part) add(total, sums[part * count + at]);
  FOR_EACH_VALUE(i) {
    if (first_channel + i < channels) out[(i64)i * size] = narrow<Feature>(total.at[i]);
  }
}
