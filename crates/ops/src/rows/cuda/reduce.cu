// Sums, means or (with MAXIMUM) maxima of the rows that name each target, from the inverted index. No atomics.
//
// A thread owns one pack of one target and takes its rows in order of position. So that a long run does not hold it up,
// `reduce_long_runs` first reduces every aligned chunk of 64 sorted positions that lies within one run, and every such
// span of 64 chunks. The order of the sum depends on the indices alone. Long runs and means keep their rounding errors.
#include "packs.cuh"

constexpr u32 CHUNK = 64;
constexpr u32 SPAN = CHUNK * CHUNK;
constexpr int IN_FLIGHT = 4;

#if MAXIMUM
using Total = Maxima;
#else
struct Total : AccurateSums {
  // float32 has enough extra precision for half-precision rows, so for those only the merging of chunks keeps errors.
  template <bool ACCURATE>
  __device__ void take(Values row, int) {
    if constexpr (ACCURATE && sizeof(Feature) > 2) {
      FOR_EACH_VALUE(i) add(i, widen(row.at[i]));
    } else {
      ::add(values, row);
    }
  }
};
#endif

struct Bounds {
  u32 begin, end;
};

struct Head {
  u32 target, position;
};

// Mirrored in reduce.rs. What is read from the tables is clamped, so wrong ones cannot lead out of bounds.
struct Runs {
  const u32 *targets, *positions, *starts;
  u32 count, most_runs, size, unused;

  __device__ Bounds bounds(u32 run) const {
    return run < most_runs ? Bounds{starts[run], starts[run + 1]} : Bounds{count, count};
  }

  // Past the last run, the target is out of range.
  __device__ Head head(Bounds run) const {
    return run.begin < count ? Head{targets[run.begin], positions[run.begin]} : Head{~0u, 0};
  }
};

struct Job {
  const Values* rows;
  Runs runs;
  Total *chunks, *spans;
  i64 packs, column;

  __device__ u32 position(u32 at) const { return min(runs.positions[at], runs.count - 1); }
  __device__ Word row(u32 position) const { return ((const Word*)rows)[position * packs + column]; }

  template <bool ACCURATE = true>
  __device__ void take_rows(Total& total, u32 at, u32 end) const {
#pragma unroll 1
    for (; at + IN_FLIGHT <= end; at += IN_FLIGHT) {
      u32 positions[IN_FLIGHT];
      Word words[IN_FLIGHT];
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) positions[step] = position(at + step);
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) words[step] = row(positions[step]);
#pragma unroll
      for (int step = 0; step < IN_FLIGHT; ++step) total.take<ACCURATE>(unpacked(words[step]), positions[step]);
    }
#pragma unroll 1
    for (; at < end; ++at) total.take<ACCURATE>(unpacked(row(position(at))), position(at));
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

  __device__ bool is_one_run(u32 begin, u32 length) const {
    if (begin + length > runs.count) return false;
    const u32 target = runs.targets[begin];
    return target == runs.targets[begin + length - 1] && target < runs.size;
  }
};

// A block owns some packs of one span, and a thread one pack of one chunk.
extern "C" __global__ void reduce_long_runs(const Values* rows, Runs runs, Tiling tiling, Total* chunks, Total* spans) {
  const Job job{rows, runs, chunks, spans, tiling.packs, tiling.column()};
  const u32 chunk = tiling.row(), span = blockIdx.x;
  wait_for_previous_kernel();
  if (job.column < job.packs && job.is_one_run(chunk * CHUNK, CHUNK)) {
    Total total;
    job.take_rows(total, chunk * CHUNK, (chunk + 1) * CHUNK);
    chunks[chunk * job.packs + job.column] = total;
  }
  __syncthreads();
  if (tiling.line() == 0 && job.column < job.packs && job.is_one_run(span * SPAN, SPAN)) {
    Total total;
    job.merge(total, chunks, span * CHUNK, (span + 1) * CHUNK);
    spans[span * job.packs + job.column] = total;
  }
}

// The results of targets that have no rows. One launch costs the host less than two fills.
extern "C" __global__ void blank_results(u32 size, i64 packs, Values* out, int* trace) {
  const i64 place = thread_in_grid();
  if (place < size * packs) store(out + place, {});
#if MAXIMUM
  if (place < size * packs) ((Pack<int>*)trace)[place] = Total().winners;
#else
  if (trace && place < size) trace[place] = 0;
#endif
}

// Only targets with rows are written. `trace` is null for a sum, and gets a mean's counts or a maximum's winners.
extern "C" __global__ void __launch_bounds__(256, MAXIMUM ? 3 : 4)
    reduce_runs(const Values* rows, Runs runs, Tiling tiling, Total* chunks, Total* spans, int accumulate, Values* out,
                int* trace) {
  const Job job{rows, runs, chunks, spans, tiling.packs, tiling.column()};
  wait_for_previous_kernel();
  if (job.column >= job.packs) return;
  // The tables are read two runs ahead, so that only the rows are waited for.
  const u32 stride = gridDim.x * tiling.height;
  u32 run = tiling.row();
  Bounds bounds = runs.bounds(run), next_bounds = runs.bounds(run += stride);
  for (Head head = runs.head(bounds); head.target < runs.size;) {
    const u32 begin = bounds.begin, end = min(max(bounds.end, begin + 1), runs.count);
    const u32 target = head.target, position = min(head.position, runs.count - 1);
    bounds = next_bounds;
    head = runs.head(bounds);
    next_bounds = runs.bounds(run += stride);

    const i64 place = target * job.packs + job.column;
    const bool is_short = end - begin < CHUNK;
    // The first row's load starts beside the target's, since most runs have no other.
    const Word first = job.row(position);
    Total total;
    if (accumulate) total.values = widened(load(out + place));
    if (is_short && (MAXIMUM || sizeof(Feature) == 2 || !trace)) {
      total.take<false>(unpacked(first), position);
      job.take_rows<false>(total, begin + 1, end);
    } else {
      if (is_short) total.take<true>(unpacked(first), position);
      job.take_run(total, begin + is_short, end);
    }
#if MAXIMUM
    ((Pack<int>*)trace)[place] = total.winners;
#else
    if (trace) {
      total.divide(end - begin);
      if (job.column == 0) trace[target] = end - begin;
    }
#endif
    store(out + place, rounded(total.values));
  }
}
