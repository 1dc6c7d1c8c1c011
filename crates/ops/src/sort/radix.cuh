// One pass of a least-significant-digit radix sort, by a team of blocks.
//
// A block owns a contiguous part of the input and a warp a contiguous part of each tile. A key's place is the number of
// keys with a lower digit, plus those with its digit in earlier blocks, tiles, warps and lanes. Nothing depends on
// timing, so the pass is stable and repeats. Tiles go through shared memory so that equal digits are written together.
#pragma once
#include "team.cuh"

template <class Key>
struct RadixSpace {
  static constexpr u32 ITEMS = sizeof(Key) == 4 ? 4 : 3;
  static constexpr u32 TILE = ITEMS * TEAM_THREADS;
  union {
    u16 warp_counts[TEAM_WARPS][DIGITS];
    uint4 warp_counts_cleared[TEAM_THREADS];
    Key keys[TILE];
  };
  u32 values[TILE];
  u32 next[DIGITS];   // where the block's next key with each digit goes
  u32 start[DIGITS];  // where each digit starts in the tile
  u32 counts[DIGITS];
};

// The lanes of `active` that hold this lane's digit.
__device__ inline u32 lanes_with_digit(u32 digit, u32 active) {
#pragma unroll
  for (u32 bit = 1; bit < DIGITS; bit *= 2) {
    const u32 set = __ballot_sync(ALL_LANES, digit & bit);
    active &= digit & bit ? set : ~set;
  }
  return active;
}

// Fills `next`, given in each of the first threads how often the block holds that thread's digit.
template <class Key>
__device__ inline void place_digits(Team& team, RadixSpace<Key>& space, u32 count) {
  const u32 digit = threadIdx.x % DIGITS;
  const bool owns_digit = threadIdx.x < DIGITS;
  if (owns_digit) space.next[digit] = space.counts[digit] = 0;
  if (team.size > 1) {
    // A quad holds digits a quarter apart, so that its four sums below meet no bank conflict.
    constexpr u32 QUADS = DIGITS / 4;
    const u32 quad = threadIdx.x % QUADS;
    if (owns_digit) team.posts[team.rank].digit_counts[4 * quad + digit / QUADS] = count;
    team.sync();
    u32 all[4] = {}, earlier[4] = {};
#pragma unroll 3
    for (u32 member = threadIdx.x / QUADS; member < team.size; member += TEAM_THREADS / QUADS) {
      const uint4 loaded = reinterpret_cast<const uint4*>(team.posts[member].digit_counts)[quad];
      const u32 held[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (u32 part = 0; part < 4; ++part) {
        all[part] += held[part];
        earlier[part] += member < team.rank ? held[part] : 0;
      }
    }
#pragma unroll
    for (u32 part = 0; part < 4; ++part) {
      if (all[part]) atomicAdd(&space.counts[quad + part * QUADS], all[part]);
      if (earlier[part]) atomicAdd(&space.next[quad + part * QUADS], earlier[part]);
    }
    __syncthreads();
    count = owns_digit ? space.counts[digit] : 0;
  }
  u32 total;
  const u32 lower = block_exclusive_sum(count, total);
  if (owns_digit) space.next[digit] += lower;
}

// Orders `count` pairs by `key >> shift & mask`. Null `values` stand for 0, 1, 2 and so on. A block reads only its own
// share of the input, and the caller syncs the team before anyone reads the output.
template <class Key>
__device__ inline void radix_pass(Team& team, RadixSpace<Key>& space, const Key* keys, const u32* values, Key* keys_out,
                                  u32* values_out, u32 count, u32 shift, u32 mask) {
  constexpr u32 ITEMS = RadixSpace<Key>::ITEMS, TILE = RadixSpace<Key>::TILE;
  const u32 thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const auto digit_of = [=](Key key) { return u32(key >> shift) & mask; };
  u32 begin, end;
  team.share(count, begin, end);

  // A lone tile's counts fall out of ranking it, which saves reading it twice.
  const bool lone_tile = end - begin <= TILE;
  if (!lone_tile) {
    if (thread < DIGITS) space.counts[thread] = 0;
    __syncthreads();
#pragma unroll 8
    for (u32 at = begin + thread; at < end; at += TEAM_THREADS) atomicAdd(&space.counts[digit_of(keys[at])], 1u);
    __syncthreads();
    place_digits(team, space, thread < DIGITS ? space.counts[thread] : 0);
  }

  do {
    const u32 filled = min(TILE, end - begin), rounds = (filled + TEAM_THREADS - 1) / TEAM_THREADS;
    const u32 first = warp * 32 * rounds + lane;
    const auto holds = [=](u32 item) { return item < rounds && first + 32 * item < filled; };
    Key key[ITEMS];
    u32 value[ITEMS], place[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 at = begin + first + 32 * item;
      key[item] = holds(item) ? keys[at] : 0;
      value[item] = holds(item) && values ? values[at] : at;
    }
    __syncthreads();
    space.warp_counts_cleared[thread] = make_uint4(0, 0, 0, 0);
    __syncwarp();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      place[item] = 0;
      if (item >= rounds) continue;
      const u32 digit = digit_of(key[item]);
      const u32 peers = lanes_with_digit(digit, __ballot_sync(ALL_LANES, holds(item)));
      place[item] = space.warp_counts[warp][digit] + __popc(peers & lanes_below());
      __syncwarp();
      if (peers >> lane == 1) space.warp_counts[warp][digit] = place[item] + 1;
      __syncwarp();
    }
    __syncthreads();

    u32 in_tile = 0, total;
    if (thread < DIGITS) {
#pragma unroll 8
      for (u32 other = 0; other < TEAM_WARPS; ++other) {
        const u32 held = space.warp_counts[other][thread];
        space.warp_counts[other][thread] = in_tile;
        in_tile += held;
      }
    }
    const u32 start = block_exclusive_sum(in_tile, total);
    if (thread < DIGITS) space.start[thread] = start;
    if (lone_tile) place_digits(team, space, in_tile);
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 digit = digit_of(key[item]);
      if (holds(item)) place[item] += space.start[digit] + space.warp_counts[warp][digit];
    }
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (!holds(item)) continue;
      space.keys[place[item]] = key[item];
      space.values[place[item]] = value[item];
    }
    __syncthreads();
    for (u32 at = thread; at < filled; at += TEAM_THREADS) {
      const Key moved = space.keys[at];
      const u32 to = space.next[digit_of(moved)] + at - space.start[digit_of(moved)];
      keys_out[to] = moved;
      values_out[to] = space.values[at];
    }
    __syncthreads();
    if (thread < DIGITS) space.next[thread] += in_tile;
    begin += filled;
  } while (begin < end);
}
