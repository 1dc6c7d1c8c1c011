// One pass of a least-significant-digit radix sort, by a team of blocks.
//
// A block owns a contiguous part of the input and a warp a contiguous part of each tile. A key's place is the number of
// keys with a lower digit, plus those with its digit in earlier blocks, tiles, warps and lanes. Nothing depends on
// timing, so the pass is stable and deterministic. Tiles go through shared memory so that equal digits are written
// together.
#pragma once
#include "team.cuh"

// A quad of neighbouring threads keeps the counts of each digit.
constexpr u32 QUAD = TEAM_THREADS / DIGITS;

// A thread takes up to ITEMS keys of a tile. The default fits in static shared memory.
template <class Key, u32 ITEMS = sizeof(Key) == 4 ? 4 : 3>
struct RadixSpace {
  // Finding the lanes with the same digit is faster through shared-memory masks than by ballots, if the masks fit.
  static constexpr bool HAS_MASKS = ITEMS >= 8;
  union {
    struct {
      u16 counts[TEAM_WARPS][DIGITS + 2];  // padded, to spread a quad over the banks
      u32 masks[HAS_MASKS ? TEAM_WARPS : 1][DIGITS];
    } warps;
    struct {
      Key keys[ITEMS * TEAM_THREADS];
      u32 values[ITEMS * TEAM_THREADS];
    } tile;
  };
  // For each digit, the offset from a key's position in the tile to its position in the output. Before that, the
  // block's counts.
  u32 digits[DIGITS];

  __device__ void clear_warp() {
#pragma unroll
    for (u32 digit = lane_index(); digit < DIGITS; digit += WARP) {
      warps.counts[warp_index()][digit] = 0;
      if (HAS_MASKS) warps.masks[warp_index()][digit] = 0;
    }
    __syncwarp();
  }

  // Counts a digit from each `active` lane, and returns how often the warp has met it before this lane.
  __device__ u32 rank_in_warp(u32 digit, bool active) {
    u32 peers;
    if (HAS_MASKS) {
      if (active) atomicOr(&warps.masks[warp_index()][digit], 1u << lane_index());
      __syncwarp();
      peers = warps.masks[warp_index()][digit];
    } else {
      peers = __ballot_sync(ALL_LANES, active);
#pragma unroll
      for (u32 bit = 1; bit < DIGITS; bit *= 2) {
        const u32 set = __ballot_sync(ALL_LANES, digit & bit);
        peers &= digit & bit ? set : ~set;
      }
    }
    const u32 rank = warps.counts[warp_index()][digit] + __popc(peers & lanes_below());
    __syncwarp();
    if (peers >> lane_index() == 1) {
      warps.counts[warp_index()][digit] = rank + 1;
      if (HAS_MASKS) warps.masks[warp_index()][digit] = 0;
    }
    __syncwarp();
    return rank;
  }
};

__device__ inline u32 quad_sum(u32 value) {
  value += __shfl_xor_sync(ALL_LANES, value, 1);
  return value + __shfl_xor_sync(ALL_LANES, value, 2);
}

// Blocks also add up their counts in subteams of this size, so that no block has to read every other block's counts.
constexpr u32 SUBTEAM = 8;

// Publishes the block's count of each quad's digit to the team.
__device__ inline void publish_digits(Team& team, u32 count) {
  if (team.size == 1 || threadIdx.x % QUAD) return;
  team.partials[team.rank].digit_counts[threadIdx.x / QUAD] = count;
  atomicAdd(&team.partials[team.rank / SUBTEAM].subteam_counts[threadIdx.x / QUAD], count);
}

// Waits for all blocks' counts. The first thread of a quad gets the place of the block's first key with its digit.
__device__ inline u32 place_digits(Team& team, u32 count) {
  const u32 digit = threadIdx.x / QUAD, part = threadIdx.x % QUAD, own_subteam = team.rank / SUBTEAM;
  u32 all = part ? 0 : count, earlier = 0, total;
  if (team.size > 1) {
    team.sync();
    u32 all_subteams = 0, earlier_subteams = 0;
#pragma unroll
    for (u32 step = 0; step < SUBTEAM; step += QUAD) {
      const u32 member = own_subteam * SUBTEAM + step + part;
      earlier += member < team.rank ? team.partials[member].digit_counts[digit] : 0;
    }
    constexpr u32 AT_ONCE = 5;
    for (u32 first = part; first * SUBTEAM < team.size; first += AT_ONCE * QUAD) {
#pragma unroll
      for (u32 subteam = first; subteam < first + AT_ONCE * QUAD; subteam += QUAD) {
        const u32 held = subteam * SUBTEAM < team.size ? team.partials[subteam].subteam_counts[digit] : 0;
        all_subteams += held;
        earlier_subteams += subteam < own_subteam ? held : 0;
      }
    }
    // The subteams' counts are never cleared, so those of past passes are taken off.
    all = all_subteams - team.past_all;
    earlier += earlier_subteams - team.past_earlier;
    team.past_all = all_subteams;
    team.past_earlier = earlier_subteams;
  }
  return block_exclusive_sum(all, total) + quad_sum(earlier);
}

// Orders `count` pairs by `key >> shift & mask`. Null `values` stand for 0, 1, 2 and so on. A block reads only its own
// share of the input, and the caller syncs the team before anyone reads the output.
template <class Key, u32 ITEMS>
__device__ inline void radix_pass(Team& team, RadixSpace<Key, ITEMS>& space, const Key* keys, const u32* values,
                                  Key* keys_out, u32* values_out, u32 count, u32 shift, u32 mask) {
  constexpr u32 TILE = ITEMS * TEAM_THREADS, QUAD_WARPS = TEAM_WARPS / QUAD;
  // Otherwise the values would not fit in registers beside the keys.
  constexpr bool EARLY_VALUES = ITEMS <= 8;
  const u32 thread = threadIdx.x, own_digit = thread / QUAD;
  const auto digit_of = [=](Key key) { return u32(key >> shift) & mask; };
  u32 begin, end, next = 0;
  team.share(count, begin, end);

  // If the block has a single tile, ranking it also counts its digits, which saves reading it twice.
  const bool single_tile = end - begin <= TILE;
  if (!single_tile) {
    if (thread < DIGITS) space.digits[thread] = 0;
    __syncthreads();
#pragma unroll 8
    for (u32 at = begin + thread; at < end; at += TEAM_THREADS) atomicAdd(&space.digits[digit_of(keys[at])], 1u);
    __syncthreads();
    publish_digits(team, space.digits[own_digit]);
    next = place_digits(team, space.digits[own_digit]);
  }

  do {
    const u32 filled = min(TILE, end - begin), rounds = (filled + TEAM_THREADS - 1) / TEAM_THREADS;
    const u32 first = begin + warp_index() * WARP * rounds + lane_index();
    const u32 past = min(begin + filled, first + WARP * rounds);
    const auto holds = [=](u32 item) { return first + WARP * item < past; };
    const auto value_of = [=](u32 item) {
      return values && holds(item) ? values[first + WARP * item] : first + WARP * item;
    };
    Key key[ITEMS];
    u32 value[ITEMS], place[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      key[item] = holds(item) ? keys[first + WARP * item] : 0;
      if (EARLY_VALUES) value[item] = value_of(item);
    }
    space.clear_warp();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      place[item] = item < rounds ? space.rank_in_warp(digit_of(key[item]), holds(item)) : 0;
    }
    __syncthreads();

    // Each warp's count of a digit becomes the place in the tile of its first key with that digit.
    const auto warp_counts = space.warps.counts + thread % QUAD * QUAD_WARPS;
    u32 own = 0, total;
#pragma unroll
    for (u32 warp = 0; warp < QUAD_WARPS; ++warp) own += warp_counts[warp][own_digit];
    const u32 in_tile = quad_sum(own);
    if (single_tile) publish_digits(team, in_tile);
    const u32 start = block_exclusive_sum(own, total);
#pragma unroll
    for (u32 warp = 0, running = start; warp < QUAD_WARPS; ++warp) {
      const u32 held = warp_counts[warp][own_digit];
      warp_counts[warp][own_digit] = running;
      running += held;
    }
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) place[item] += space.warps.counts[warp_index()][digit_of(key[item])];
    }
    __syncthreads();

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) space.tile.keys[place[item]] = key[item];
      if (!EARLY_VALUES) value[item] = value_of(item);
    }
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (holds(item)) space.tile.values[place[item]] = value[item];
    }
    if (single_tile) next = place_digits(team, in_tile);
    if (thread % QUAD == 0) space.digits[own_digit] = next - start;
    next += in_tile;
    __syncthreads();
#pragma unroll 4
    for (u32 at = thread; at < filled; at += TEAM_THREADS) {
      const Key moved = space.tile.keys[at];
      const u32 to = at + space.digits[digit_of(moved)];
      keys_out[to] = moved;
      values_out[to] = space.tile.values[at];
    }
    __syncthreads();
    begin += filled;
  } while (begin < end);
}
