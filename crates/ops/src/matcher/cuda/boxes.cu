// Matching from boxes, in three launches and with no IoU matrix.
//
// `prepare` summarises each tile of TILE consecutive anchors (a warp a tile) and copies each image's
// boxes into padded scratch (a block an image). `survey` finds each ground truth's highest IoU (a
// block each) by branch and bound over the tiles. `assign` gives a warp one tile of one image: its
// lanes bound 32 ground truths at a time, and only those that could change a label, or rescue an
// anchor here, meet the anchors.
//
// It is exact because `overlap_bound` is a true bound in floating point, and because `survey` and
// `assign` get the same bits from `iou`.
#include "tiles.cuh"

constexpr int WARPS = THREADS / 32;
constexpr bool SINGLE = sizeof(Real) == 4;
// Whether the kernels get by with few registers.
constexpr bool LIGHT = SINGLE && FORMAT == XYXY;

// The boxes of `images` images from `first_image` on, laid out as `Given` is in Rust.
struct Given {
  const Real* padded;  // [images, slots, COLUMNS], unless the images are listed
  Ints lengths;        // absent if every slot is used
  const Real* listed[LISTED];
  int listed_lengths[LISTED];
  int first_image, images;
  int are_listed, are_crowds;
};

__device__ inline void stage_boxes(const Scene& scene, const Given& given, int item) {
  const int image = given.first_image + item;
  const int slots = given.are_crowds ? scene.crowd_slots : scene.box_slots;
  Region* staged = (given.are_crowds ? scene.crowds : scene.boxes) + (i64)image * slots;
  const Real* rows = given.are_listed ? given.listed[item] : given.padded + (i64)image * slots * COLUMNS;
  i64 length = given.are_listed ? given.listed_lengths[item] : slots;
  if (given.lengths.present()) length = given.lengths[image];

  bool bad = length < 0 || length > slots;
  for (int row = threadIdx.x; row < length && !bad; row += blockDim.x) {
    const Region box = load_region(rows, row);
    staged[row] = box;
    bad = !is_valid(box);
  }
  const int count = __syncthreads_or(bad) ? -1 : (int)length;
  if (threadIdx.x != 0) return;
  if (given.are_crowds)
    scene.staged[image].crowds = count;
  else
    scene.staged[image] = {count, 0};
}

template <typename Hull>
__device__ inline Box enclose(const Hull (&boxes)[PER_LANE]) {
  Box all = boxes[0];
#pragma unroll
  for (int i = 1; i < PER_LANE; i++)
    all = {fmin(all.x1, boxes[i].x1), fmin(all.y1, boxes[i].y1), fmax(all.x2, boxes[i].x2), fmax(all.y2, boxes[i].y2)};
  return {warp_min(all.x1), warp_min(all.y1), warp_max(all.x2), warp_max(all.y2)};
}

__device__ inline void summarise_tile(const Scene& scene, int set, int tile) {
  Region anchors[PER_LANE];
  load_tile(scene, set, tile, anchors);
  Shape shape = {0, 0, infinity<Real>(), 0};
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const Region& anchor = anchors[i];
    shape.width = fmax(shape.width, anchor.x2 - anchor.x1);
    shape.height = fmax(shape.height, anchor.y2 - anchor.y1);
    shape.least_area = fmin(shape.least_area, is_valid(anchor) ? area(anchor) : -1);
    shape.greatest_area = fmax(shape.greatest_area, area(anchor));
  }
  shape = {warp_max(shape.width), warp_max(shape.height), warp_min(shape.least_area), warp_max(shape.greatest_area)};
  const Box extent = enclose(anchors);
  const i64 at = (i64)set * scene.tiles + tile;
  if (lane_index() == 0) scene.extents[at] = extent, scene.shapes[at] = shape;
  if (!scene.centers) return;
  Box points[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) points[i] = center(anchors[i]);
  const Box centers = enclose(points);
  if (lane_index() == 0) scene.centers[at] = centers;
}

// One block for each image of `given`, then any number for the tiles.
extern "C" __global__ __launch_bounds__(THREADS) void prepare(const Scene scene, const __grid_constant__ Given given) {
  take_turn();
  if (blockIdx.x < given.images) return stage_boxes(scene, given, blockIdx.x);
  const u32 task = (blockIdx.x - given.images) * WARPS + warp_index();
  if (task < scene.anchor_sets * scene.tiles) summarise_tile(scene, task / scene.tiles, task % scene.tiles);
}

// Bit i is set if a crowd region covers this lane's anchor i.
__device__ inline u32 crowded(const Scene& scene, const Rule& rule, int image, int count, const Box& extent,
                              const Region (&anchors)[PER_LANE]) {
  u32 covered = 0;
  for (int c = 0; c < count; c++) {
    const Region crowd = scene.crowds_of(image)[c];
    if (!(shared_area(crowd, extent) > 0)) continue;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) covered |= u32(covers(rule, crowd, anchors[i])) << i;
  }
  return covered;
}

__device__ inline void check_image(const Scene& scene, int image) {
  const Counts counts = scene.staged[image];
  const Shape* shapes = scene.shapes + scene.set_of(image) * scene.tiles;
  bool bad = counts.boxes < 0 || counts.crowds < 0;
#pragma unroll 8
  for (int tile = threadIdx.x; tile < scene.tiles; tile += blockDim.x) bad |= shapes[tile].least_area < 0;
  bad = __syncthreads_or(bad);
  if (threadIdx.x == 0 && bad) scene.errors.report_item(image);
  if (threadIdx.x == 0) scene.checked[image] = bad ? Counts{-1, 0} : counts;
}

__device__ inline bool beats(const Claim& a, const Claim& b) {
  return a.quality > b.quality || (a.quality == b.quality && a.anchor < b.anchor);
}

__device__ inline Claim warp_best(const Claim& own) {
  const Real quality = warp_max(own.quality);
  return {quality, warp_min(own.quality == quality ? own.anchor : NO_INDEX)};
}

// A little above the IoU, or 0 if nothing is shared. The bits of such floats order as integers.
__device__ inline float ceiling(const Overlap& overlap) {
  const float ratio =
      SINGLE ? overlap.shared * approximate_reciprocal(overlap.united) : overlap.shared / overlap.united;
  return overlap.shared > 0 ? fma(ratio, 1.0001f, 1e-30f) : 0;
}

__device__ inline void find_claim(const Scene& scene, const Rule& rule, int image, int slot) {
  // A tile's key is the bits of its ceiling, with its place in the stretch as the lowest ones.
  constexpr int STRETCH = 4096;
  // Summaries that a thread loads at once.
  constexpr int BATCH = 4;
  __shared__ int keys[STRETCH], reached;
  __shared__ Claim warp_claims[32];

  const Counts counts = scene.staged[image];
  if (slot >= counts.boxes) return;
  const int lane = lane_index(), warp = warp_index(), threads = blockDim.x, warps = threads / 32;
  const Region box = scene.boxes_of(image)[slot];
  const Box* extents = scene.extents + scene.set_of(image) * scene.tiles;
  const Shape* shapes = scene.shapes + scene.set_of(image) * scene.tiles;
  if (threadIdx.x == 0) reached = 0;

  auto skipped = [&](int tile, const Region (&anchors)[PER_LANE]) {
    return counts.crowds > 0 ? crowded(scene, rule, image, counts.crowds, extents[tile], anchors) : 0;
  };
  Claim own = {0, NO_INDEX};
  // The bits of a float that is at most the highest IoU that the block has found.
  int bar = 0;
  auto visit = [&](int tile) {
    Region anchors[PER_LANE];
    load_tile(scene, image, tile, anchors);
    const u32 ignored = skipped(tile, anchors);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      if (!overlap(box, anchors[i]).may_reach(__int_as_float(bar)) || ignored >> i & 1) continue;
      const Claim found = {iou(box, anchors[i]), anchor_index(tile, i)};
      if (beats(found, own)) own = found;
    }
    bar = warp_max(__float_as_int((float)own.quality) - 1);
    if (lane == 0) bar = max(bar, atomicMax(&reached, bar));
    bar = __shfl_sync(ALL_LANES, bar, 0);
  };

  // The largest anchors come last in a pyramid, and it is large boxes that need a bar early.
  for (int end = scene.tiles; end > 0; end -= STRETCH) {
    const int start = max(end - STRETCH, 0), length = end - start;
    for (int first = threadIdx.x; first < length; first += BATCH * threads) {
      float ceilings[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const int tile = min(start + first + i * threads, end - 1);
        ceilings[i] = ceiling(overlap_bound(box, extents[tile], shapes[tile]));
      }
#pragma unroll
      for (int i = 0, place = first; i < BATCH; i++, place += threads)
        if (place < length) keys[place] = ceilings[i] > 0 ? (__float_as_int(ceilings[i]) & -STRETCH) | place : 0;
    }
    __syncthreads();
    // Neighbouring tiles go to different warps, and each warp takes its own from the highest key down.
    for (int key = NO_INDEX;;) {
      int next = 0;
#pragma unroll 4
      for (int place = lane * warps + warp; place < length; place += threads)
        next = max(next, keys[place] < key ? keys[place] : 0);
      key = warp_max(next);
      if (key == 0 || (key | (STRETCH - 1)) <= bar) break;
      visit(start + key % STRETCH);
    }
    if (start > 0) __syncthreads();
  }

  own = warp_best(own);
  if (lane == 0) warp_claims[warp] = own;
  __syncthreads();
  if (warp != 0) return;
  Claim claim = warp_best(warp_claims[min(lane, warps - 1)]);
  if (claim.quality == 0 && rescues(rule, 0)) {
    // Nothing overlaps, so all anchors tie: the first outside the crowds is the one.
    claim.anchor = NO_INDEX;
    for (int tile = 0; tile < scene.tiles && claim.anchor == NO_INDEX; tile++) {
      Region anchors[PER_LANE];
      load_tile(scene, image, tile, anchors);
      const int place = __ffs(~skipped(tile, anchors)) - 1;
      claim.anchor = warp_min(place < PER_LANE ? anchor_index(tile, place) : NO_INDEX);
    }
  }
  if (!rescues(rule, claim.quality)) claim.quality = infinity<Real>();
  if (lane == 0) scene.claims[(i64)image * scene.box_slots + slot] = claim;
}

// One block for each image, then, if the rule rescues, one for each slot of each image.
// Two blocks would leave double precision's division too few registers; see `arithmetic_routines` in testing.rs.
extern "C" __global__ __launch_bounds__(512, LIGHT ? 2 : 1) void survey(const Scene scene, const Rule rule) {
  take_turn();
  if (blockIdx.x < scene.images) return check_image(scene, blockIdx.x);
  const u32 task = blockIdx.x - scene.images;
  find_claim(scene, rule, task / scene.box_slots, task % scene.box_slots);
}

// `prepare` and `survey` at once, for inputs so small that a launch costs more than repeated work: each
// block prepares its whole image, writing what the image's other blocks write.
extern "C" __global__ __launch_bounds__(512, 1) void prepare_and_survey(const Scene scene, const Rule rule,
                                                                        const __grid_constant__ Given given) {
  take_turn();
  const int image = blockIdx.x % scene.images, slot = (int)(blockIdx.x / scene.images) - 1;
  for (int tile = warp_index(); tile < scene.tiles; tile += blockDim.x / 32)
    summarise_tile(scene, scene.set_of(image), tile);
  stage_boxes(scene, given, image);
  __syncthreads();
  if (slot < 0) return check_image(scene, image);
  find_claim(scene, rule, image, slot);
}

// One warp for each tile of each image. More blocks at once would spill registers, which costs more.
extern "C" __global__ __launch_bounds__(THREADS, LIGHT ? 5 : 3) void assign(const Scene scene, const Rule rule,
                                                                            const Outputs out) {
  take_turn();
  // A pyramid ends with its largest anchors, which meet the most boxes, so the last tiles start first.
  const u32 task = blockIdx.x * WARPS + warp_index();
  const int image = task % scene.images, tile = scene.tiles - 1 - task / scene.images, lane = lane_index();
  if (tile < 0) return;
  const Counts counts = scene.checked[image];
  const Box extent = scene.extents[scene.set_of(image) * scene.tiles + tile];
  const Shape shape = scene.shapes[scene.set_of(image) * scene.tiles + tile];
  const Region* boxes = scene.boxes_of(image);
  const Claim* claims = scene.claims + (i64)image * scene.box_slots;
  const int remaining = scene.anchor_count - anchor_index(tile, 0);
  const i64 first_output = (i64)image * scene.anchor_count + anchor_index(tile, 0);

  // The lanes whose ground truth, from `first` on, could matter here.
  auto relevant = [&](int first, Real cutoff) {
    const int slot = min(first + lane, counts.boxes - 1);
    const Real claimed = rule.rescue ? claims[slot].quality : infinity<Real>();
    const bool matters = overlap_bound(boxes[slot], extent, shape).may_reach(fmin(cutoff, claimed)) | (claimed == 0);
    return __ballot_sync(ALL_LANES, matters & (slot == first + lane));
  };
  int first = 0;
  u32 pending = 0;
  while (first < counts.boxes && !(pending = relevant(first, rule.cutoff))) first += 32;

  if (!pending && counts.crowds == 0) {
    const int match = counts.boxes < 0 ? IGNORED : counts.boxes == 0 ? BACKGROUND : rule.outcome_of_zero;
    const Real quality = counts.boxes < 0 ? not_a_number<Real>() : 0;
    const Verdict same = {match, quality, counts.boxes > 0 ? 0 : -1};
    store_all<PER_LANE>(out, first_output, remaining, [&](int) { return same; });
    return;
  }

  Region anchors[PER_LANE];
  load_tile(scene, image, tile, anchors);
  Real quality[PER_LANE];
  int best[PER_LANE], rescuer[PER_LANE];
  for (Real cutoff = rule.cutoff;;) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) quality[i] = 0, best[i] = 0, rescuer[i] = -1;
    while (first < counts.boxes) {
      for (; pending; pending &= pending - 1) {
        const int slot = first + __ffs(pending) - 1;
        const Region box = boxes[slot];
        const Claim claim = rule.rescue ? claims[slot] : Claim{infinity<Real>(), NO_INDEX};
        bool matters[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; i++)
          matters[i] = overlap(box, anchors[i]).may_reach(fmin(cutoff, claim.quality)) | (claim.quality == 0);
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
          if (!matters[i]) continue;
          const Real found = iou(box, anchors[i]);
          if (found > quality[i]) quality[i] = found, best[i] = slot;
          const bool is_chosen = rule.rescue != FORCE || anchor_index(tile, i) == claim.anchor;
          if (found == claim.quality && is_chosen) rescuer[i] = slot;
        }
      }
      first += 32;
      if (first < counts.boxes) pending = relevant(first, cutoff);
    }
    if (rule.rescue != KEEP) break;
    // A rescued anchor keeps its own best match, which the cutoff may have hidden: look once more.
    Real lowest = cutoff;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
      if (rescuer[i] >= 0) lowest = fmin(lowest, quality[i]);
    if (!__any_sync(ALL_LANES, lowest < cutoff)) break;
    cutoff = warp_min(lowest);
    pending = relevant(first = 0, cutoff);
  }

  int match[PER_LANE];
  apply_thresholds(rule, quality, best, match);
  const u32 ignored = crowded(scene, rule, image, counts.crowds, extent, anchors);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    if (counts.boxes == 0) match[i] = best[i] = BACKGROUND;
    if (ignored >> i & 1)
      match[i] = IGNORED;
    else if (rescuer[i] >= 0 && rule.rescue == KEEP)
      match[i] = best[i];
    else if (rescuer[i] >= 0)
      match[i] = rescuer[i], quality[i] = claims[rescuer[i]].quality;
  }
  store_all<PER_LANE>(out, first_output, remaining, [&](int i) { return Verdict{match[i], quality[i], best[i]}; });
}
