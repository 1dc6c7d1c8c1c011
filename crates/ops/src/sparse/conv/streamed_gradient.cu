// The gradient of the weight on Hopper in half precision, with fewer rows to gather than in weight_gradient.cu. A block
// sums a COLUMNS x CHANNELS piece of the matrices of TAPS offsets at once, which share the rows of the gradient.
//
// A stage holds a tile's gradients, and its inputs at those of the offsets that it has. The four warps of the first
// warpgroup fill the stages in turn. Each further warpgroup multiplies 64 of the columns. Every sum runs over
// the tiles in a fixed order.
//
// Macros: Feature, COLUMNS (128), CHANNELS (at most 128), TAPS (3), DEPTH (stages), WARPGROUP (1).
#include "producers.cuh"
#include "shares.cuh"
#include "warpgroups.cuh"

constexpr u32 PRODUCERS = 4, CONSUMERS = 2, THREADS = 128 * (1 + CONSUMERS);
// Together they have the 3 x 168 that the launch gives.
constexpr u32 PRODUCER_REGISTERS = 56, CONSUMER_REGISTERS = 224;

// WIDTH values of a tile's rows, in swizzled panels of 64.
template <u32 WIDTH>
struct Panels {
  static constexpr u32 COUNT = (WIDTH + 63) / 64;
  Vector vectors[COUNT][TILE_ROWS * 8];

  // A warp copies the `piece`th WIDTH values of the rows that its lanes name, or zeros. Eight lanes take eight rows.
  __device__ void gather(Rows from, u32 piece, u32 own_row) {
    const u32 vector = piece * (WIDTH / 8) + lane_index() % 8, corner = lane_index() / 8 * 64 + lane_index() % 8;
    const u8* const first = (const u8*)(from.data + vector);
#pragma unroll
    for (u32 line = 0; line < 8; line++) {
      const u32 row = __shfl_sync(ALL_LANES, own_row, line, 8);
#pragma unroll
      for (u32 panel = 0; panel < COUNT; panel++) {
        start_copy(vectors[panel] + 8 * line + (corner ^ line), first + (u64)row * (16 * from.pitch) + 128 * panel,
                   row < (vector + 8 * panel < from.vectors ? from.count : 0));
      }
    }
  }

  __device__ u64 terms(u32 panel) const { return describe(vectors[panel], 128, TILE_ROWS * 128); }
};

struct Stage {
  Panels<COLUMNS> gradient;
  Panels<CHANNELS> features[TAPS];
};

constexpr u32 LAST = 1u << 31, NONE = ~0u;

struct Ring {
  Stage stages[DEPTH];
  PhaseBarrier full[DEPTH], empty[DEPTH];
  // What a stage holds: a bit for each of the job's offsets that the tile has, and LAST if the share ends with it.
  u32 taps[DEPTH];
  // The grid has a block for each job, so none has more strands than this.
  Share shares[16];
  u32 share_count;
};

// A lane's row of a tile.
struct Row {
  u32 taps, target, sources[TAPS];
};

// The tiles of a share that have one of its offsets. All producers go through them, and each keeps every fourth. It
// reads their masks one batch ahead, and their numbers two.
struct TileQueue {
  const Tiles tiles;
  const Share& share;
  u32 turns = share.turns(tiles.count), turn = 0, pending = 0;
  // A lane's tile of the present batch, above a bit for each offset.
  u32 entry = 0;
  u32 next_tile = tile_at(0), later_tile = tile_at(WARP), next_mask = mask_of(next_tile);

  __device__ u32 tile_at(u32 first) const {
    const u32 at = share.place(first + lane_index());
    return at < tiles.count ? tiles.by_phase()[at] : NONE;
  }

  __device__ u32 mask_of(u32 tile) const { return tile < tiles.count ? tiles.masks(0)[tile] : 0; }
  __device__ bool has_more() const { return pending || turn < turns; }

  // Past the end, a row has no offsets.
  __device__ Row next() {
    u32 own = 0;
#pragma unroll 1
    for (u32 warp = 0; warp < PRODUCERS; warp++) {
      while (!pending && has_more()) read_batch();
      if (warp == warp_index() && pending) own = __shfl_sync(ALL_LANES, entry, __ffs(pending) - 1);
      pending &= pending - 1;
    }
    Row row = {own % (1 << TAPS), NONE};
    if (row.taps) row.target = tiles.targets(own >> TAPS)[lane_index()];
#pragma unroll
    for (u32 tap = 0; tap < TAPS; tap++) {
      row.sources[tap] = own >> tap & 1 ? tiles.sources(own >> TAPS, share.job * TAPS + tap)[lane_index()] : NONE;
    }
    return row;
  }

  __device__ void read_batch() {
    const u32 taps = (next_mask & ~0u >> (32 - tiles.offsets)) >> share.job * TAPS & (1 << TAPS) - 1;
    entry = next_tile << TAPS | taps;
    pending = __ballot_sync(ALL_LANES, taps);
    turn += WARP;
    next_tile = later_tile, next_mask = mask_of(next_tile), later_tile = tile_at(turn + WARP);
  }
};

// A job's time in links. Each stage counts, and so does each tile of inputs in it.
__device__ inline u64 cost_of(Tiles tiles, u32 job) {
  u64 fifths = 3ull * tiles.trio_counts()[job * TAPS];
#pragma unroll
  for (u32 tap = 0, offset = job * TAPS; tap < TAPS; tap++, offset++) {
    if (offset < tiles.offsets) fifths += 2ull * tiles.list_lengths()[offset];
  }
  return fifths * (TILE_ROWS / 5);
}

__device__ inline void produce(Ring& ring, Rows features, Rows gradient, Tiles tiles, uint2 corner) {
  RingPlace<DEPTH> place = {(u32)warp_index()};
  for (u32 share = 0; share < ring.share_count; share++) {
    TileQueue queue = {tiles, ring.shares[share]};
    Row coming = queue.next();
    for (bool has_more = true; has_more; place.advance(PRODUCERS)) {
      const Row row = coming;
      has_more = queue.has_more();
      if (has_more) coming = queue.next();
      ring.empty[place.stage].wait(place.parity ^ 1);
      if (lane_index() == 0) {
        ring.taps[place.stage] = row.taps | (has_more || warp_index() < PRODUCERS - 1 ? 0 : LAST);
        ring.full[place.stage].arrive();
      }
      Stage& stage = ring.stages[place.stage];
      u32 common = NONE;
#pragma unroll
      for (u32 tap = 0; tap < TAPS; tap++) {
        if (row.taps >> tap & 1) stage.features[tap].gather(features, corner.y, row.sources[tap]);
        common &= row.sources[tap];
      }
      if (row.taps) stage.gradient.gather(gradient, corner.x, common == NONE ? NONE : row.target);
      ring.full[place.stage].arrive_after_copies();
    }
  }
  close_copy_group();
  await_copy_groups<0>();
}

using Sums = float[TAPS][1][CHANNELS / 8][4];

// Each set of offsets has its own wait, since the compiler serialises products that run on past a branch.
template <u32 SET = (1 << TAPS) - 1>
__device__ inline void multiply(Sums& sums, u64 gradient, u64 features, u32 taps) {
  if (taps == SET) {
    open_products();
#pragma unroll
    for (u32 i = 0; i < TILE_ROWS / 16 * TAPS; i++) {
      // A description counts in vectors.
      const u32 tap = i % TAPS, line = i / TAPS * 16 * 8, other = tap * sizeof(Panels<CHANNELS>) / sizeof(Vector);
      if (SET >> tap & 1) start_product<1>(sums[tap][0], gradient + line, features + other + line);
    }
    close_products();
    await_products(sums);
  } else if constexpr (SET > 1) {
    multiply<SET - 1>(sums, gradient, features, taps);
  }
}

__device__ inline void consume(Ring& ring, float* parts) {
  const u32 band = __shfl_sync(ALL_LANES, threadIdx.x / 128 - 1, 0);
  RingPlace<DEPTH> place;
  for (u32 share = 0; share < ring.share_count; share++) {
    Sums sums = {};
    // NVRTC 12.0 would move the start among the products, and then serialise them.
    hold(sums);
    for (u32 taps = 0; taps < LAST; place.advance()) {
      const Stage& stage = ring.stages[place.stage];
      ring.full[place.stage].wait(place.parity);
      taps = __shfl_sync(ALL_LANES, lane_index() == 0 ? ring.taps[place.stage] : 0, 0);
      publish_copies();
      multiply(sums, stage.gradient.terms(band), stage.features[0].terms(0), taps & ~LAST);
      __syncwarp();
      if (lane_index() == 0) ring.empty[place.stage].arrive();
    }
#pragma unroll
    for (u32 tap = 0; tap < TAPS; tap++) {
      store_part<0>(parts, ring.shares[share].job, tap, 16 * (warp_index() - PRODUCERS), 0, sums[tap]);
    }
  }
}

// The grid's first axis counts the pieces of the matrices of all groups, `down` by `across` for each. The kernel has at
// most 32 offsets.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sum_parts(Rows features, Rows gradient, Tiles tiles, u32 down, u32 across, float* parts, Span* spans) {
  Ring& ring = *stage_memory<Ring>();
  if (threadIdx.x < DEPTH) {
    ring.full[threadIdx.x].expect(WARP + 1);
    ring.empty[threadIdx.x].expect(4 * CONSUMERS);
  }
  wait_for_previous_kernel();
  if (warp_index() == 0) {
    u32 count = 0;
    auto cost = [&](u32 job) { return cost_of(tiles, job); };
    for_each_share((tiles.offsets + TAPS - 1) / TAPS, spans, cost, [&](Share share) {
      if (lane_index() == 0) ring.shares[count++] = share;
    });
    if (lane_index() == 0) ring.share_count = count;
  }
  __syncthreads();
  if (threadIdx.x < 128) {
    keep_registers<PRODUCER_REGISTERS>();
    const u32 group = blockIdx.x / across / down;
    const uint2 corner = {blockIdx.x / across % down, blockIdx.x % across};
    produce(ring, features.of_group(group), gradient.of_group(group), tiles, corner);
  } else {
    claim_registers<CONSUMER_REGISTERS>();
    consume(ring, parts);
  }
}
