// Reducing the run of rows that belongs to one target, with no atomics.
// Macros: EXTREME, which is 1 for maxima, 2 for minima and 0 for sums and means; and WEIGHTED.
//
// A thread owns one pack of one target and takes its rows in order of position. So that a long run does not hold it up,
// an earlier kernel reduces every aligned chunk of 64 sorted positions that lies within one run, and every such
// span of 64 chunks. The order of the sum depends on the runs alone. Long runs and means keep their rounding errors.
#pragma once
#include "packs.cuh"

constexpr u32 CHUNK = 64;
constexpr u32 SPAN = CHUNK * CHUNK;
constexpr int IN_FLIGHT = 4;

#if EXTREME
struct Total : Extremes<EXTREME == 2> {
  template <bool>
  __device__ void take(Sums row, int position) {
    FOR_EACH_VALUE(i) offer(i, row.at[i], position);
  }
};
#else
struct Total : AccurateSums {
  // float32 has enough extra precision for half-precision rows, so for those only the merging of chunks keeps errors.
  template <bool ACCURATE>
  __device__ void take(Sums row, int) {
    if constexpr (ACCURATE && sizeof(Feature) > 2) {
      FOR_EACH_VALUE(i) add(i, row.at[i]);
    } else {
      ::add(values, row);
    }
  }
};
#endif

// A row whose load may still be under way.
struct Row {
  Word word;
  Sum<Feature> weight;

  __device__ Sums values() const { return WEIGHTED ? scaled(widened(unpacked(word)), weight) : widened(unpacked(word)); }
};

// What is reduced. If WEIGHTED, each position has a weight, and `terms` positions in turn share a row of `values`.
// Mirrored in reduce.rs.
struct Rows {
  const Word* values;
  const Sum<Feature>* weights;
  u32 terms, unused;
};

// `Order` gives the `position` at each place of the sorted order, and tells whether a stretch of places `is_one_run`.
template <class Order>
struct Job {
  Rows rows;
  Order order;
  Total *chunks, *spans;
  i64 packs, column;

  __device__ Row row(u32 position) const {
    if (WEIGHTED) return {rows.values[position / rows.terms * packs + column], rows.weights[position]};
    return {rows.values[position * packs + column]};
  }

  template <bool ACCURATE = true>
  __device__ void take_rows(Total& total, u32 at, u32 end) const {
#pragma unroll 1
    for (; at < end; at += IN_FLIGHT) {
      u32 positions[IN_FLIGHT];
      Row loaded[IN_FLIGHT];
      // Past the end, the last row is loaded again. A branch would keep the loads from starting together.
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) positions[step] = order.position(min(at + step, end - 1));
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) loaded[step] = row(positions[step]);
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) {
        if (at + step < end) total.take<ACCURATE>(loaded[step].values(), positions[step]);
      }
    }
  }

  __device__ void merge(Total& total, const Total* parts, u32 at, u32 end) const {
#pragma unroll 2
    for (; at < end; ++at) total.merge(Total(parts[at * packs + column]));
  }

  __device__ void take_run(Total& total, u32 begin, u32 end) const {
    if (end - begin >= CHUNK) {
      const u32 first = (begin + CHUNK - 1) / CHUNK, last = end / CHUNK;
      const u32 first_span = (first + CHUNK - 1) / CHUNK, last_span = last / CHUNK;
      take_rows(total, begin, first * CHUNK);
      if (first_span < last_span) {
        merge(total, chunks, first, first_span * CHUNK);
        merge(total, spans, first_span, last_span);
      }
      merge(total, chunks, first_span < last_span ? last_span * CHUNK : first, last);
      begin = last * CHUNK;
    }
    take_rows(total, begin, end);
  }

  // Fills `chunks` and `spans`. A block owns some packs of one span, and a thread one pack of one chunk.
  __device__ void reduce_chunks(Tiling tiling) const {
    const u32 chunk = tiling.row(), span = blockIdx.x;
    const bool is_whole = column < packs && order.is_one_run(chunk * CHUNK, CHUNK);
    if (is_whole) {
      Total total;
      take_rows(total, chunk * CHUNK, (chunk + 1) * CHUNK);
      chunks[chunk * packs + column] = total;
    }
    __syncthreads();
    if (tiling.line() == 0 && is_whole && order.is_one_run(span * SPAN, SPAN)) {
      Total total;
      merge(total, chunks, span * CHUNK, (span + 1) * CHUNK);
      spans[span * packs + column] = total;
    }
  }

  // Writes the result of `count` rows. `trace` is null for a sum, and gets a mean's counts or the winning positions.
  __device__ void finish(Total& total, u32 target, u32 count, Values* out, int* trace) const {
    const i64 place = target * packs + column;
#if EXTREME
    ((Pack<int>*)trace)[place] = total.winners;
#else
    if (trace) {
      total.divide(max(count, 1u));
      if (column == 0) trace[target] = count;
    }
#endif
    store(out + place, rounded(total.values));
  }
};

// Whether a run shorter than a chunk needs no record of its rounding errors.
__device__ inline bool is_plain(const int* trace) { return EXTREME || sizeof(Feature) == 2 || !trace; }
