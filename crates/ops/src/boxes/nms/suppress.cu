// Greedy suppression in one launch, in memory that is linear in the boxes.
//
// A block owns a chunk of CHUNK boxes that are consecutive by score, with PARTS threads for each box. It first finds
// the pairs within its chunk that overlap too much. It then tests its boxes against the image's list of kept boxes, as
// earlier chunks add to it. When they have all finished, it settles its own boxes and adds those that it keeps.
// Only that last step is serial, and a box never meets one that an earlier chunk has dropped.
//
// Blocks draw their chunks from a counter, so the chunks that a block waits for are running or done.
#include "batch.cuh"
#include "boxes.cuh"

constexpr int PARTS = CHUNK / 64, THREADS = CHUNK * PARTS, WORDS = CHUNK / 32;

// An image's progress is one word: the chunks that are done, above the boxes that they have kept.
__device__ inline u32 chunks_done(u64 progress) { return progress >> 32; }
__device__ inline u32 boxes_kept(u64 progress) { return (u32)progress; }

// The boxes that a chunk is being tested against.
struct Rivals {
  Region regions[CHUNK];
  i64 classes[CHUNK];

  // Bit i is set if rival `first` + i would suppress the box. With `any`, the search ends at the first that would.
  __device__ u64 suppressing(const Region& own, i64 own_class, Real threshold, int first, int count, bool any) const {
    u32 halves[2] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int start = first + 32 * half, length = min(count - 32 * half, 32);
#pragma unroll 4
      for (int i = 0; i < length; i++) {
        const bool is_near = overlap(regions[start + i], own).may_reach(threshold);
        halves[half] |= u32(is_near & (classes[start + i] == own_class)) << i;
      }
    }
    u64 found = 0;
    for (u64 near = (u64)halves[1] << 32 | halves[0]; near && !(any && found); near &= near - 1) {
      const int i = __ffsll(near) - 1;
      found |= u64(iou(regions[first + i], own) > threshold) << i;
    }
    return found;
  }
};

// `progress` starts as zeros, with the counter of chunks after the images' words. `kept` starts as −1.
extern "C" __global__ __launch_bounds__(THREADS) void suppress(
    const Real* boxes, const i64* classes, Batch batch, const u32* order, Real threshold, u32 limit,
    Region* kept_regions, i64* kept_classes, u64* progress, i64* kept, i64 width, ErrorSlot bad_box,
    ErrorSlot bad_length) {
  __shared__ Rivals rivals;
  __shared__ u64 within_chunk[PARTS][CHUNK], ticket, news;
  __shared__ u32 dropped[WORDS], keeping[2][WORDS];
  const int slot = threadIdx.x % CHUNK, part = threadIdx.x / CHUNK, word = slot / 32;
  if (threadIdx.x == 0) ticket = atomicAdd(progress + batch.items, 1ull);
  if (threadIdx.x < WORDS) dropped[threadIdx.x] = 0;
  __syncthreads();
  const u32 image = (u32)ticket % batch.items, chunk = (u32)ticket / batch.items;
  const Span span = batch.span(image);
  if (span.bad && threadIdx.x == 0) bad_length.report_item(image);
  if (chunk * CHUNK >= span.count) return;
  progress += image, kept += image * width, kept_regions += (i64)image * limit, kept_classes += (i64)image * limit;

  const u32 place = chunk * CHUNK + slot, index = order[span.first + min(place, span.count - 1)];
  const i64 row = span.first + index, own_class = classes ? classes[row] : 0;
  const Region own = load_region(boxes, row);
  bool is_alive = place < span.count && is_valid(own);
  if (part == 0) {
    if (!is_valid(own)) bad_box.report_item(row);
    rivals.regions[slot] = own, rivals.classes[slot] = own_class;
  }
  if (__syncthreads_or(threadIdx.x == 0 && boxes_kept(load_acquire(progress)) == limit)) return;
  const int earlier = is_alive ? min(slot - 64 * part, 64) : 0;
  within_chunk[part][slot] = rivals.suppressing(own, own_class, threshold, 64 * part, earlier, false);

  u32 seen = 0;
  for (bool is_next = false; !is_next;) {
    if (threadIdx.x == 0) {
      u64 now = load_acquire(progress);
      while (boxes_kept(now) == seen && chunks_done(now) < chunk) now = load_acquire(progress);
      news = now;
    }
    __syncthreads();
    const u32 listed = boxes_kept(news);
    if (listed == limit) return;
    is_next = chunks_done(news) == chunk;
    while (seen < listed) {
      const int count = min(listed - seen, CHUNK), share = (count + PARTS - 1) / PARTS, first = part * share;
      if (threadIdx.x < count)
        rivals.regions[slot] = kept_regions[seen + slot], rivals.classes[slot] = kept_classes[seen + slot];
      __syncthreads();
      const int tested = is_alive ? min(count - first, share) : 0;
      const bool is_hit = rivals.suppressing(own, own_class, threshold, first, tested, true) != 0;
      const u32 hits = __ballot_sync(ALL_LANES, is_hit);
      if (hits && lane_index() == 0) atomicOr(&dropped[word], hits);
      __syncthreads();
      is_alive &= !(dropped[word] >> lane_index() & 1);
      seen += count;
    }
  }

  // A box is kept unless an earlier kept one suppresses it. Each round gets at least one more box right for good, and a
  // round that changes nothing has reached the greedy result.
  bool is_kept = is_alive;
  int round = 0;
  for (bool has_changed = true;; round ^= 1) {
    const u32 bits = __ballot_sync(ALL_LANES, is_kept);
    if (part == 0 && lane_index() == 0) keeping[round][word] = bits;
    if (!__syncthreads_or(has_changed)) break;
    u64 suppressors = 0;
    if (part == 0) {
#pragma unroll
      for (int at = 0; at < PARTS; at++)
        suppressors |= within_chunk[at][slot] & ((u64)keeping[round][2 * at + 1] << 32 | keeping[round][2 * at]);
    }
    has_changed = is_kept != (is_alive && !suppressors);
    is_kept ^= has_changed;
  }

  u32 position = seen + __popc(keeping[round][word] & lanes_below()), total = seen;
#pragma unroll
  for (int at = 0; at < WORDS; at++) {
    const int count = __popc(keeping[round][at]);
    position += at < word ? count : 0, total += count;
  }
  if (part == 0 && is_kept && position < limit)
    kept[position] = index, kept_regions[position] = own, kept_classes[position] = own_class;
  __syncthreads();
  if (threadIdx.x == 0) store_release(progress, u64(chunk + 1) << 32 | min(total, limit));
}
