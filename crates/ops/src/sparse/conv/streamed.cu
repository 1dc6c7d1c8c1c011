// The product of convolve.cu for wide layers on Hopper, with one block on each multiprocessor that never drains.
//
// A task is ROWS outputs and COLUMNS of their channels. A block's first warpgroup takes tasks from a counter. For each
// offset that a task's tiles have, and each 128 bytes of the channels, it fills one of DEPTH stages with the neighbours
// and the weights. Two further warpgroups multiply BANDS bands of 64 rows each, and skip a band that lacks the
// offset. While they store one task's sums, the next one's rows arrive. No sum depends on which block takes its task.
//
// Further macros: Feature, BANDS (1 or 2), SPLIT (0 or 1), TENSOR_CORES and WARPGROUP (both 1).
#include "outputs.cuh"
#include "producers.cuh"
#include "products.cuh"

constexpr u32 CONSUMERS = 2, ALL_BANDS = CONSUMERS * BANDS, ROWS = 64 * ALL_BANDS, TILES = ROWS / TILE_ROWS;
constexpr u32 THREADS = 128 * (1 + CONSUMERS), VECTORS = 8;
// Together they have the 3 x 168 that the launch gives.
constexpr u32 PRODUCER_REGISTERS = 88, CONSUMER_REGISTERS = 208;

using Weights = Lines<COLUMNS>;

struct Stage {
  Vector rows[ROWS * VECTORS];
  Weights weights;
};

// What a stage holds: a bit for each of a task's tiles that has the offset, and LAST if the task ends with it.
struct alignas(8) Step {
  u32 task, tiles;
};

constexpr u32 LAST = 1u << 31, NO_TASK = ~0u;

struct Ring {
  Stage stages[DEPTH];
  PhaseBarrier full[DEPTH], empty[DEPTH];
  Step steps[DEPTH];
  u32 next_tasks[2];
};

struct Task {
  u32 first_tile;
  Piece piece;

  // Tasks that read the same rows run at the same time.
  __device__ Task(u32 number, const Outputs& out) {
    piece.first_column = number % out.column_blocks() * COLUMNS, number /= out.column_blocks();
    piece.split = number % out.splits, number /= out.splits;
    piece.group = number % out.groups, first_tile = number / out.groups * TILES;
  }
};

// The four rows of each band that a producer's thread copies a vector of.
struct Sources {
  u32 tiles;
  uint4 rows[ALL_BANDS];

  // Lane i has the mask of the task's tile i.
  __device__ void read(Tiles all, u32 first_tile, u32 mask, u32 offset) {
    tiles = __ballot_sync(ALL_LANES, mask >> offset % 32 & 1);
#pragma unroll
    for (u32 band = 0; band < ALL_BANDS; band++) {
      const u32 tile = 2 * band + threadIdx.x / 64;
      rows[band] = {~0u, ~0u, ~0u, ~0u};
      if (tiles >> tile & 1) rows[band] = ((const uint4*)all.sources(first_tile + tile, offset))[threadIdx.x / 8 % 8];
    }
  }

  __device__ void gather(Stage& stage, Rows features, u32 chunk) const {
    const u32 vector = chunk * VECTORS + threadIdx.x % 8, count = vector < features.vectors ? features.count : 0;
    const Vector* const first = features.data + vector;
#pragma unroll
    for (u32 band = 0; band < ALL_BANDS; band++) {
      if (!(tiles >> 2 * band & 3)) continue;
      const u32 four[4] = {rows[band].x, rows[band].y, rows[band].z, rows[band].w};
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 place = swizzled<VECTORS>(threadIdx.x / 8 * 4 + i, threadIdx.x % 8);
        // Written out, the products would leave the loop over the chunks, and take more registers than a producer has.
        const Vector* from;
        asm volatile("mad.wide.u32 %0, %1, %2, %3;" : "=l"(from) : "r"(four[i]), "r"(16 * features.pitch), "l"(first));
        start_copy(stage.rows + 64 * band * VECTORS + place, from, four[i] < count);
      }
    }
  }
};

__device__ inline void produce(Ring& ring, Rows features, const Weights* weights, Tiles tiles, const Outputs& out,
                               u32 tasks, u32* taken) {
  const u32 chunks = (features.vectors + VECTORS - 1) / VECTORS;
  RingPlace<DEPTH> place;
  // A step with no weights only carries its message.
  auto send = [&](Step step, const Weights* from, auto gather) {
    Stage& stage = ring.stages[place.stage];
    PhaseBarrier& full = ring.full[place.stage];
    ring.empty[place.stage].wait(place.parity ^ 1);
    if (threadIdx.x == 0) {
      ring.steps[place.stage] = step;
      from ? full.arrive_with_copy(&stage.weights, from) : full.arrive();
    }
    gather(stage);
    full.arrive_after_copies();
    place.advance();
  };

  for (u32 number = blockIdx.x, turn = 0; number < tasks; turn ^= 1) {
    const Task task(number, out);
    const u32 first_tile = task.first_tile;
    const Piece piece = task.piece;
    const u32 matrix = (piece.group * out.column_blocks() + piece.first_column / COLUMNS) * tiles.offsets;
    for (u32 word = 0; word < tiles.words(); word++) {
      const bool has_tile = lane_index() < TILES && first_tile + lane_index() < tiles.count;
      const u32 mask = has_tile ? tiles.mask(word, first_tile + lane_index()) & out.share(piece) : 0;
      const u32 ending = word + 1 == tiles.words() ? LAST : 0;
      u32 pending = warp_or(mask);
      Sources next;
      if (pending) {
        next.read(tiles, first_tile, mask, 32 * word + __ffs(pending) - 1);
      } else if (ending) {
        send({number, LAST}, nullptr, [](Stage&) {});
      }
      while (pending) {
        const Sources sources = next;
        const Weights* const from = weights + (u64)(matrix + 32 * word + __ffs(pending) - 1) * chunks;
        pending &= pending - 1;
        if (pending) next.read(tiles, first_tile, mask, 32 * word + __ffs(pending) - 1);
#pragma unroll 1
        for (u32 chunk = 0; chunk < chunks; chunk++) {
          send({number, sources.tiles | (pending || chunk + 1 < chunks ? 0 : ending)}, from + chunk,
               [&](Stage& stage) { sources.gather(stage, features.of_group(piece.group), chunk); });
        }
      }
    }
    if (threadIdx.x == 0) ring.next_tasks[turn] = gridDim.x + atomicAdd(taken, 1);
    sync_warpgroup();
    number = ring.next_tasks[turn];
  }
  send({NO_TASK, 0}, nullptr, [](Stage&) {});
  close_copy_group();
  await_copy_groups<0>();
}

// `tiles` has two bits for each band from `rows` on. It is a template so that only one of its branches is compiled.
template <typename T>
__device__ inline void multiply(Band (&sums)[BANDS], const T* rows, const Weights& weights, u32 tiles) {
  if constexpr (sizeof(rows->values[0]) == 2) {
    auto multiply_bands = [&](u32 first, u32 count) {
      open_products();
#pragma unroll
      for (u32 i = 0; i < 4 * count; i++) {
        const u32 band = first + i / 4;
        start_product<0>(sums[band], describe(rows + 64 * band * VECTORS, 128) + 2 * (i % 4), weights.terms(0, i % 4));
      }
      close_products();
      await_products(sums);
    };
    publish_copies();
    // Each case has its own wait, since the compiler serialises products that run on past a branch.
    const bool has_first = tiles & 3, has_second = BANDS == 2 && tiles & 12;
    if (has_first && has_second) {
      multiply_bands(0, BANDS);
    } else if (has_first) {
      multiply_bands(0, 1);
    } else if (has_second) {
      multiply_bands(BANDS - 1, 1);
    }
  } else {
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      if (!(tiles >> 2 * band & 3)) continue;
      Fragment factors[4];
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 row = 16 * (warp_index() % 4) + lane_index() % 16;
        load_fragments(factors[i].high, rows + 64 * band * VECTORS + swizzled<VECTORS>(row, 2 * i + lane_index() / 16));
        factors[i].prepare();
      }
      add_products(sums[band], factors, weights, [rows] {});
    }
  }
}

__device__ inline void consume(Ring& ring, Tiles tiles, const Outputs& out) {
  const u32 first_band = __shfl_sync(ALL_LANES, threadIdx.x / 128 - 1, 0) * BANDS;
  RingPlace<DEPTH> place;
  auto receive = [&] {
    ring.full[place.stage].wait(place.parity);
    // Only the lane that frees the stage reads it, which is an order that racecheck can follow.
    const Step step = lane_index() == 0 ? ring.steps[place.stage] : Step{};
    return Step{__shfl_sync(ALL_LANES, step.task, 0), __shfl_sync(ALL_LANES, step.tiles, 0)};
  };
  for (Step step = receive(); step.task != NO_TASK; step = receive()) {
    const auto [first_tile, piece] = Task(step.task, out);
    uint2 targets[BANDS];
#pragma unroll
    for (u32 band = 0; band < BANDS; band++) {
      targets[band] = targets_of(tiles, first_tile, 64 * (first_band + band) + 16 * (warp_index() % 4));
    }
    Band sums[BANDS];
    out.start(sums, piece);
    // NVRTC 12.0 would move the start among the products, and then serialise them.
    hold(sums);
    for (;; step = receive()) {
      const Stage& stage = ring.stages[place.stage];
      multiply(sums, stage.rows + 64 * first_band * VECTORS, stage.weights, step.tiles >> 2 * first_band);
      __syncwarp();
      if (lane_index() == 0) ring.empty[place.stage].arrive();
      place.advance();
      if (step.tiles & LAST) break;
    }
    out.store(sums, targets, piece);
  }
}

// `weights` and `taken` come from `pack_weights`. There is at least one channel.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    convolve_streamed(Rows features, const Weights* weights, Tiles tiles, Outputs out, u32 tasks, u32* taken) {
  Ring& ring = *stage_memory<Ring>();
  if (threadIdx.x < DEPTH) {
    ring.full[threadIdx.x].expect(128 + 1);
    ring.empty[threadIdx.x].expect(4 * CONSUMERS);
    publish_copies();
  }
  __syncthreads();
  wait_for_previous_kernel();
  if (threadIdx.x < 128) {
    keep_registers<PRODUCER_REGISTERS>();
    produce(ring, features, weights, tiles, out, tasks, taken);
  } else {
    claim_registers<CONSUMER_REGISTERS>();
    consume(ring, tiles, out);
  }
}

// Lays a weight out as the stages hold it, [groups, column blocks, offsets, chunks], and clears the counter of tasks.
// A thread writes one vector.
extern "C" __global__ void pack_weights(Strided weight, Weights* packed, u32* taken) {
  wait_for_previous_kernel();
  release_next_kernel();
  if (thread_in_grid() == 0) *taken = 0;
  const u32 columns = weight.shape[0], offsets = weight.shape[1];
  const u32 chunks = (weight.shape[2] + VECTORS * VECTOR_VALUES - 1) / (VECTORS * VECTOR_VALUES);
  const u32 step = thread_in_grid() / (COLUMNS * VECTORS), at = thread_in_grid() % (COLUMNS * VECTORS);
  // Neighbouring threads run along the axis that is contiguous in the source, in pairs that fill a sector.
  const bool across = weight.strides[0] == 1;
  const u32 line = across ? at / 2 % COLUMNS : at / VECTORS;
  const u32 vector = across ? at / 2 / COLUMNS * 2 + at % 2 : at % VECTORS;
  const u32 column = step / chunks / offsets * COLUMNS + column_in_line(line);
  Vector values = {};
  if (column < columns) {
    values = weight.vector(blockIdx.y, column, step / chunks % offsets, step % chunks * VECTORS + vector);
  }
  Fragment fragment;
  memcpy(fragment.high, &values, sizeof(Vector));
  packed[(u64)blockIdx.y * ((columns + COLUMNS - 1) / COLUMNS) * offsets * chunks + step].set(line, vector, fragment);
}
