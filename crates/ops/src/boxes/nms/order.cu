// Orders each image's boxes by falling score, the lowest index first on a tie, and readies the state of suppress.cu.
//
// A team of blocks owns an image, and runs the stable radix sort on it.
#include "batch.cuh"
#include "keys.cuh"
#include "radix.cuh"

using Key = Bits<Real>;

// `progress` has a word for each image and one more. `kept` has `width` places for each image.
extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  order_by_score(const Real* scores, Batch batch, u32 team_size, Key* keys, Key* spare_keys, u32* order,
                 u32* spare_order, u32* arrivals, Partial* partials, u64* progress, i64* kept, i64 width,
                 ErrorSlot bad_score) {
  __shared__ RadixSpace<Key> space;
  const u32 image = blockIdx.x / team_size;
  Team team(blockIdx.x % team_size, team_size, arrivals + image, partials + image * team_size);
  if (threadIdx.x == 0 && team.rank == 0) progress[image] = 0;
  if (threadIdx.x == 0 && blockIdx.x == 0) progress[batch.items] = 0;
  for (i64 at = team.rank * TEAM_THREADS + threadIdx.x; at < width; at += team_size * TEAM_THREADS)
    kept[image * width + at] = -1;

  const Span span = batch.span(image);
  Key *from = keys + span.first, *to = spare_keys + span.first;
  u32 *from_order = order + span.first, *to_order = spare_order + span.first;
  u32 begin, end;
  team.share(span.count, begin, end);
  for (u32 at = begin + threadIdx.x; at < end; at += TEAM_THREADS) {
    const Real score = scores[span.first + at];
    if (isnan(score)) bad_score.report_item(span.first + at);
    from[at] = ~ordered_key(score);
  }
  __syncthreads();
  // The number of passes is even, so the last one writes to `order`.
  for (u32 pass = 0; pass < sizeof(Key); pass++) {
    if (pass > 0) team.sync();
    radix_pass(team, space, from, pass > 0 ? from_order : nullptr, to, to_order, span.count, 8 * pass, 255);
    Key* const used = from;
    u32* const used_order = from_order;
    from = to, to = used, from_order = to_order, to_order = used_order;
  }
}
