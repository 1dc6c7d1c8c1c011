// Reductions of rows that are in the order of their targets already. See reduce.cuh.
#include "batch.cuh"
#include "reduce.cuh"

// Mirrored in segments.rs.
struct Segments {
  Ints offsets;
  ErrorSlot errors;
  u32 count, size;  // of rows, and of segments
  i64 partial;      // whether rows before the first offset and after the last are allowed

  // A segment with bad offsets is reported, and has no rows.
  __device__ Span span(u32 segment) const {
    const i64 first = offsets[segment], end = offsets[segment + 1];
    const bool leaves_rows = (segment == 0 && first != 0) || (segment == size - 1 && end != count);
    if (first >= 0 && first <= end && end <= count && (partial || !leaves_rows)) return {first, (int)(end - first), false};
    errors.report_item(segment);
    return {0, 0, true};
  }

  // The segment that holds the `length` rows from `begin` on, or -1.
  __device__ int holder(u32 begin, u32 length) const {
    if (size == 0 || begin + length > count) return -1;
    u32 low = 0, high = size;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      if (offsets[middle] <= begin) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return offsets[low] <= begin && begin + length <= offsets[high] ? (int)low : -1;
  }

  __device__ u32 position(u32 at) const { return at; }
  __device__ bool is_one_run(u32 begin, u32 length) const { return holder(begin, length) >= 0; }
};

extern "C" __global__ void reduce_long_segments(Rows rows, Segments segments, Tiling tiling, Total* chunks,
                                                Total* spans) {
  release_next_kernel();
  Job<Segments>{rows, segments, chunks, spans, tiling.packs, tiling.column()}.reduce_chunks(tiling);
}

// It may start beside `reduce_long_segments`, which only starts once all earlier work has ended. So only long segments
// have to wait, and one block, so that this kernel is the last to end.
extern "C" __global__ void __launch_bounds__(256, EXTREME ? 3 : 4)
    reduce_segments(Rows rows, Segments segments, Tiling tiling, Total* chunks, Total* spans, Values* out, int* trace) {
  const Job<Segments> job{rows, segments, chunks, spans, tiling.packs, tiling.column()};
  if (blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
  if (job.column >= job.packs || tiling.row() >= segments.size) return;
  const Span span = segments.span(tiling.row());
  const u32 begin = span.first, end = begin + span.count;
  Total total;
  if (span.count < CHUNK && is_plain(trace)) {
    job.take_rows<false>(total, begin, end);
  } else {
    if (span.count >= CHUNK) wait_for_previous_kernel();
    job.take_run(total, begin, end);
  }
  job.finish(total, tiling.row(), span.count, out, trace);
}

// Each row's segment, or -1. The threads also check a segment each.
extern "C" __global__ void segment_indices(Segments segments, int* indices) {
  const i64 at = thread_in_grid();
  if (at < segments.size) segments.span(at);
  if (at < segments.count) indices[at] = segments.holder(at, 1);
}
