// The sums of a block of COLUMNS output channels: how they start, and where they go.
//
// A layer with few sites is split: several blocks share the offsets of the same outputs, and a further kernel adds
// their sums in a fixed order.
#pragma once
#include "rows.cuh"
#include "tiles.cuh"

// Strips of 8 columns. A lane holds two columns of each, in two rows of each band of 16.
constexpr u32 STRIPS = COLUMNS / 8;
// The neighbouring channels that a lane stores at once.
constexpr u32 RUN = VECTOR_VALUES < 2 * STRIPS ? VECTOR_VALUES : 2 * STRIPS;

using Band = Sum<Feature>[STRIPS][4];

// The channel behind a lane's `place`th column. The weights are permuted so that these form runs.
__device__ inline u32 column_of(u32 quad_lane, u32 place) { return (place / RUN * 4 + quad_lane) * RUN + place % RUN; }

// The channel whose weights are in a line of shared memory.
__device__ inline u32 column_in_line(u32 line) { return column_of(line % 8 / 2, line / 8 * 2 + line % 2); }

// The outputs behind a lane's two rows of the band that starts `first_row` rows into a tile.
__device__ inline uint2 targets_of(Tiles tiles, u32 first_tile, u32 first_row) {
  const u32 tile = first_tile + first_row / TILE_ROWS, row = first_row % TILE_ROWS + lane_index() / 4;
  return tile < tiles.count ? uint2{tiles.targets(tile)[row], tiles.targets(tile)[row + 8]} : uint2{~0u, ~0u};
}

// What a block sums for its rows.
struct Piece {
  u32 group, first_column, split;
};

// `data` is [rows, groups, columns], and `parts` has such an array for each split, if there are several, with its
// columns padded to whole vectors. `bias` may be null. The first split takes the offsets that `first_share` marks in
// each word of a mask. Mirrored in cuda.rs.
struct Outputs {
  Feature* data;
  Sum<Feature>* parts;
  const Feature* bias;
  u32 rows, groups, columns, splits, first_share;

  __device__ u32 column_blocks() const { return (columns + COLUMNS - 1) / COLUMNS; }
  __device__ u32 share(Piece piece) const { return first_share << piece.split; }

  template <u32 COUNT>
  __device__ void start(Band (&sums)[COUNT], Piece piece) const {
    auto fill = [&](auto value_of) {
#pragma unroll
      for (u32 place = 0; place < 2 * STRIPS; place++) {
        const Sum<Feature> value = value_of(piece.first_column + column_of(lane_index() % 4, place));
#pragma unroll
        for (u32 row = 0; row < 2 * COUNT; row++) sums[row / 2][place / 2][row % 2 * 2 + place % 2] = value;
      }
    };
    if (bias && piece.split == 0) {
      fill([&](u32 column) { return widen(bias[piece.group * columns + min(column, columns - 1)]); });
    } else {
      fill([](u32) { return 0; });
    }
  }

  template <u32 COUNT>
  __device__ void store(const Band (&sums)[COUNT], const uint2 (&targets)[COUNT], Piece piece) const {
    auto store_in = [&](auto* array, u32 length) {
#pragma unroll
      for (u32 row = 0; row < 2 * COUNT; row++) {
        const u32 target = row % 2 ? targets[row / 2].y : targets[row / 2].x;
        if (target >= rows) continue;
        auto* const to = array + ((u64)target * groups + piece.group) * length;
#pragma unroll
        for (u32 first = 0; first < 2 * STRIPS; first += RUN) {
          Sum<Feature> run[RUN];
#pragma unroll
          for (u32 i = 0; i < RUN; i++) run[i] = sums[row / 2][(first + i) / 2][row % 2 * 2 + i % 2];
          store_run(to, piece.first_column + column_of(lane_index() % 4, first), length, run);
        }
      }
    };
    splits == 1 ? store_in(data, columns) : store_in(parts + piece.split * part_length(), padded_columns());
  }

  __device__ u32 padded_columns() const { return (columns + 7) / 8 * 8; }
  // A layer that is split is small.
  __device__ u32 part_length() const { return rows * groups * padded_columns(); }
};

// A thread adds up four values of each part.
extern "C" __global__ void add_splits(Outputs out) {
  const u32 first = 4 * thread_in_grid(), length = out.part_length(), pitch = out.padded_columns();
  wait_for_previous_kernel();
  if (first >= length) return;
  FourSums total = {};
#pragma unroll 4
  for (u32 split = 0; split < out.splits; split++) total.add(*(const FourSums*)(out.parts + split * length + first));
  store_run(out.data + first / pitch * out.columns, first % pitch, out.columns, total.values);
}
