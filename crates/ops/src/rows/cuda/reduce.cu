// Reductions of the rows that name each target, from the inverted index. See reduce.cuh.
#include "buckets.cuh"
#include "reduce.cuh"

struct Bounds {
  u32 begin, end;
};

struct Head {
  u32 target, position;
};

// Mirrored in reduce.rs. What is read from the tables is clamped, so wrong ones cannot lead out of bounds.
struct Runs {
  const u32 *targets, *positions, *starts;
  const u32* left;  // see `Buckets`; if they have left nothing, the tables are not written
  u32 count, most_runs, size, unused;

  __device__ Bounds bounds(u32 run) const {
    return run < most_runs ? Bounds{starts[run], starts[run + 1]} : Bounds{count, count};
  }

  // Past the last run, the target is out of range.
  __device__ Head head(Bounds run) const {
    return run.begin < count ? Head{targets[run.begin], positions[run.begin]} : Head{~0u, 0};
  }

  __device__ u32 position(u32 at) const { return min(positions[at], count - 1); }

  __device__ bool is_one_run(u32 begin, u32 length) const {
    if (begin + length > count) return false;
    const u32 target = targets[begin];
    return target == targets[begin + length - 1] && target < size;
  }
};

extern "C" __global__ void reduce_long_runs(Rows rows, Runs runs, Tiling tiling, Total* chunks, Total* spans) {
  wait_for_previous_kernel();
  if (is_done(runs.left)) return;
  Job<Runs>{rows, runs, chunks, spans, tiling.packs, tiling.column()}.reduce_chunks(tiling);
}

// The results of targets that have no rows. One launch costs the host less than two fills.
extern "C" __global__ void blank_results(u32 size, i64 packs, Values* out, int* trace) {
  const i64 place = thread_in_grid();
  if (place < size * packs) store(out + place, {});
#if EXTREME
  if (place < size * packs) ((Pack<int>*)trace)[place] = Total().winners;
#else
  if (trace && place < size) trace[place] = 0;
#endif
}

// Only targets with rows are written.
extern "C" __global__ void __launch_bounds__(256, EXTREME ? 3 : 4)
    reduce_runs(Rows rows, Runs runs, Tiling tiling, Total* chunks, Total* spans, int accumulate, Values* out,
                int* trace) {
  const Job<Runs> job{rows, runs, chunks, spans, tiling.packs, tiling.column()};
  wait_for_previous_kernel();
  if (job.column >= job.packs || is_done(runs.left)) return;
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

    const bool is_short = end - begin < CHUNK;
    // The first row's load starts beside the target's, since most runs have no other.
    const Row first = job.row(position);
    Total total;
    if (accumulate) total.values = widened(load(out + target * job.packs + job.column));
    if (is_short && is_plain(trace)) {
      total.take<false>(first.values(), position);
      job.take_rows<false>(total, begin + 1, end);
    } else {
      if (is_short) total.take<true>(first.values(), position);
      job.take_run(total, begin + is_short, end);
    }
    job.finish(total, target, end - begin, out, trace);
  }
}
