// Matching from boxes, in three launches and with no IoU matrix.
//
// `prepare` summarises each tile of TILE consecutive anchors (a warp a tile) and copies each image's
// boxes into padded scratch (a block an image). `survey` finds each ground truth's highest IoU (a
// block each) by branch and bound over the tiles. `assign` gives a warp one tile of one image: its
// lanes bound 32 ground truths at a time, and only those that could change a label, or rescue an
// anchor here, meet the anchors.
//
// It is exact because `iou_bound` is a true bound in floating point, and because `survey` and
// `assign` get the same bits from `iou`.
#include "tiles.cuh"

constexpr int WARPS = THREADS / 32;

// The boxes of `images` images from `first_image` on, laid out as `Given` is in Rust.
struct Given {
  const Real* padded;  // [images, slots, 4], unless the images are listed
  Ints lengths;        // absent if every slot is used
  const Real* listed[LISTED];
  int listed_lengths[LISTED];
  int first_image, images;
  int are_listed, are_crowds;
};

__device__ inline void stage_boxes(const Scene& scene, const Given& given, int item) {
  const int image = given.first_image + item;
  const int slots = given.are_crowds ? scene.crowd_slots : scene.box_slots;
  Box* staged = (given.are_crowds ? scene.crowds : scene.boxes) + (i64)image * slots;
  const Real* rows = given.are_listed ? given.listed[item] : given.padded + (i64)image * slots * 4;
  const i64 length = given.are_listed ? given.listed_lengths[item] : given.lengths.present() ? given.lengths[image] : slots;

  bool bad = length < 0 || length > slots;
  for (int row = threadIdx.x; row < length && !bad; row += THREADS) {
    const Box box = load_box(rows, row);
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

__device__ inline Box enclose(const Box (&boxes)[PER_LANE]) {
  Box all = boxes[0];
#pragma unroll
  for (int i = 1; i < PER_LANE; i++)
    all = {fmin(all.x1, boxes[i].x1), fmin(all.y1, boxes[i].y1), fmax(all.x2, boxes[i].x2), fmax(all.y2, boxes[i].y2)};
  return {warp_min(all.x1), warp_min(all.y1), warp_max(all.x2), warp_max(all.y2)};
}

__device__ inline void summarise_tile(const Scene& scene, int set, int tile) {
  Box anchors[PER_LANE];
  load_tile(scene, set, tile, anchors);
  Shape shape = {0, 0, infinity<Real>(), 0};
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const Box& anchor = anchors[i];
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
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) anchors[i] = center(anchors[i]);
  const Box centers = enclose(anchors);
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
                              const Box (&anchors)[PER_LANE]) {
  u32 covered = 0;
  for (int c = 0; c < count; c++) {
    const Box crowd = scene.crowds_of(image)[c];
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
  for (int tile = threadIdx.x; tile < scene.tiles; tile += THREADS) bad |= shapes[tile].least_area < 0;
  bad = __syncthreads_or(bad);
  if (threadIdx.x == 0) scene.checked[image] = bad ? Counts{-1, 0} : counts;
}

__device__ inline bool beats(const Claim& a, const Claim& b) {
  return a.quality > b.quality || (a.quality == b.quality && a.anchor < b.anchor);
}

__device__ inline Claim warp_best(const Claim& own) {
  const Real quality = warp_max(own.quality);
  return {quality, warp_min(own.quality == quality ? own.anchor : NO_INDEX)};
}

// Orders IoUs as integers. Distinct doubles may share a rank, which only makes pruning timid.
__device__ inline int rank(Real quality) { return __float_as_int((float)quality); }

__device__ inline void find_claim(const Scene& scene, const Rule& rule, int image, int slot) {
  // A queued tile is the rank of its bound, with its place in the stretch as the low bits.
  constexpr int STRETCH = 4096;
  __shared__ int queue[STRETCH], queued, reached;
  __shared__ Claim warp_claims[WARPS];

  const Counts counts = scene.staged[image];
  if (slot >= counts.boxes) return;
  const int lane = lane_index(), warp = warp_index();
  const Box box = scene.boxes_of(image)[slot];
  const Box* extents = scene.extents + scene.set_of(image) * scene.tiles;
  const Shape* shapes = scene.shapes + scene.set_of(image) * scene.tiles;
  if (threadIdx.x == 0) queued = 0, reached = 0;
  __syncthreads();

  Claim own = {-1, NO_INDEX};
  // Returns the rank of the highest IoU that the block has found so far.
  auto visit = [&](int tile) {
    Box anchors[PER_LANE];
    load_tile(scene, image, tile, anchors);
    const u32 skipped = counts.crowds > 0 ? crowded(scene, rule, image, counts.crowds, extents[tile], anchors) : 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      const Claim found = {iou(box, anchors[i]), anchor_index(tile, i)};
      if (!(skipped >> i & 1) && beats(found, own)) own = found;
    }
    int highest = warp_max(rank(own.quality));
    if (lane == 0) highest = max(highest, atomicMax(&reached, highest));
    return __shfl_sync(ALL_LANES, highest, 0);
  };

  // Each warp's most promising tile sets a bar that few others pass.
  Claim promising = {0, NO_INDEX};
#pragma unroll 4
  for (int tile = threadIdx.x; tile < scene.tiles; tile += THREADS) {
    const Real bound = iou_bound(box, extents[tile], shapes[tile]);
    if (bound > promising.quality) promising = {bound, tile};
  }
  const int seed = warp_best(promising).anchor;
  if (seed != NO_INDEX) visit(seed);
  __syncthreads();

  for (int start = 0; start < scene.tiles; start += STRETCH) {
    int bar = reached;
    if (promising.quality > 0 && rank(promising.quality) >= bar) {
#pragma unroll 4
      for (int tile = start + threadIdx.x; tile < min(start + STRETCH, scene.tiles); tile += THREADS) {
        const Real bound = iou_bound(box, extents[tile], shapes[tile]);
        if (bound > 0 && rank(bound) >= bar && tile != seed)
          queue[atomicAdd(&queued, 1)] = (rank(bound) & -STRETCH) | (tile - start);
      }
    }
    __syncthreads();
    const int count = queued;
    for (int i = warp; i < count; i += WARPS)
      if ((queue[i] | (STRETCH - 1)) >= bar) bar = visit(start + queue[i] % STRETCH);
    if (start + STRETCH >= scene.tiles) break;
    __syncthreads();
    if (threadIdx.x == 0) queued = 0;
    __syncthreads();
  }

  own = warp_best(own);
  if (lane == 0) warp_claims[warp] = own;
  __syncthreads();
  if (warp != 0) return;
  own = warp_claims[lane % WARPS];
  Claim claim = warp_best(own);
  if (claim.quality <= 0 && rescues(rule, 0)) {
    // Nothing overlaps, so all anchors tie: the first outside the crowds is the one.
    own = claim = {-1, NO_INDEX};
    for (int tile = 0; tile < scene.tiles && claim.quality < 0; tile++) visit(tile), claim = warp_best(own);
  }
  if (claim.quality < 0 || !rescues(rule, claim.quality)) claim.quality = infinity<Real>();
  if (lane == 0) scene.claims[(i64)image * scene.box_slots + slot] = claim;
}

// One block for each image, then, if the rule rescues, one for each slot of each image.
extern "C" __global__ __launch_bounds__(THREADS) void survey(const Scene scene, const Rule rule) {
  take_turn();
  if (blockIdx.x < scene.images) return check_image(scene, blockIdx.x);
  const u32 task = blockIdx.x - scene.images;
  find_claim(scene, rule, task / scene.box_slots, task % scene.box_slots);
}

// One warp for each tile of each image.
extern "C" __global__ __launch_bounds__(THREADS) void assign(const Scene scene, const Rule rule, const Outputs out) {
  take_turn();
  const u32 task = blockIdx.x * WARPS + warp_index();
  const int image = task % scene.images, tile = task / scene.images, lane = lane_index();
  if (tile >= scene.tiles) return;
  const Counts counts = scene.checked[image];
  const Box extent = scene.extents[scene.set_of(image) * scene.tiles + tile];
  const Shape shape = scene.shapes[scene.set_of(image) * scene.tiles + tile];
  const Box* boxes = scene.boxes_of(image);
  const Claim* claims = scene.claims + (i64)image * scene.box_slots;

  Box anchors[PER_LANE];
  bool loaded = counts.crowds > 0;
  u32 ignored = 0;
  if (loaded) {
    load_tile(scene, image, tile, anchors);
    ignored = crowded(scene, rule, image, counts.crowds, extent, anchors);
  }

  Real quality[PER_LANE];
  int best[PER_LANE], rescuer[PER_LANE];
  for (Real cutoff = rule.cutoff;;) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) quality[i] = 0, best[i] = 0, rescuer[i] = -1;
    for (int first = 0; first < counts.boxes; first += 32) {
      bool matters = false;
      if (first + lane < counts.boxes) {
        const Real claimed = rule.rescue ? claims[first + lane].quality : infinity<Real>();
        const Real bound = iou_bound(boxes[first + lane], extent, shape);
        matters = (bound > 0 && bound >= cutoff) || bound >= claimed;
      }
      for (u32 pending = __ballot_sync(ALL_LANES, matters); pending; pending &= pending - 1) {
        if (!loaded) load_tile(scene, image, tile, anchors), loaded = true;
        const int slot = first + __ffs(pending) - 1;
        const Box box = boxes[slot];
        const Claim claim = rule.rescue ? claims[slot] : Claim{infinity<Real>(), NO_INDEX};
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
          const Real overlap = iou(box, anchors[i]);
          if (overlap > quality[i]) quality[i] = overlap, best[i] = slot;
          if (overlap == claim.quality && (rule.rescue != FORCE || anchor_index(tile, i) == claim.anchor))
            rescuer[i] = slot;
        }
      }
    }
    if (!loaded || rule.rescue != KEEP) break;
    // A rescued anchor keeps its own best match, which the cutoff may have hidden: look once more.
    Real lowest = cutoff;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
      if (rescuer[i] >= 0) lowest = fmin(lowest, quality[i]);
    if (!__any_sync(ALL_LANES, lowest < cutoff)) break;
    cutoff = warp_min(lowest);
  }

  int match[PER_LANE];
  apply_thresholds(rule, quality, best, match);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    if (anchor_index(tile, i) >= scene.anchor_count) break;
    const i64 at = (i64)image * scene.anchor_count + anchor_index(tile, i);
    if (counts.boxes < 0) {
      store_poison(out, at);
      continue;
    }
    if (counts.boxes == 0) match[i] = best[i] = BACKGROUND;
    if (ignored >> i & 1)
      match[i] = IGNORED;
    else if (rescuer[i] >= 0 && rule.rescue == KEEP)
      match[i] = best[i];
    else if (rescuer[i] >= 0)
      match[i] = rescuer[i], quality[i] = claims[rescuer[i]].quality;
    store(out, at, match[i], quality[i], best[i]);
  }
}
