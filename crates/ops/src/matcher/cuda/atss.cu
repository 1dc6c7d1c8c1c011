// ATSS assignment, on top of `boxes.cu`, which has summarised the tiles and marked every anchor as
// background or ignored.
//
// A block owns a ground truth and a warp one level. The warp keeps the level's nearest anchors sorted
// in shared memory, starts from the tiles with the nearest centres, and visits only tiles that
// could still hold a nearer one. The block's positives compete for their anchors by compare-and-swap
// under a total order (higher IoU, then lower index), so the winner does not depend on timing.
#include "tiles.cuh"

constexpr Real MARGIN = 0.01;
// Finding the next nearest tile takes a pass over them all, so after this many the rest are swept in turn.
constexpr int ORDERED_VISITS = 8;

// Level l is the anchors from starts[l] up to starts[l + 1].
struct Levels {
  int starts[MAX_LEVELS + 1];
  int count, topk;
};

// An anchor or a tile, by its squared distance from the ground truth's centre.
struct Near {
  Real distance;
  int index;
};

__device__ inline bool nearer(const Near& a, const Near& b) {
  return (a.distance < b.distance) | ((a.distance == b.distance) & (a.index < b.index));
}

__device__ inline Near warp_nearest(const Near& own) {
  const Real distance = warp_min(own.distance);
  return {distance, warp_min(own.distance == distance ? own.index : NO_INDEX)};
}

// From the point `from` to the nearest point of `region`, which may be a point too.
__device__ inline Real squared_gap(const Box& from, const Box& region) {
  const Real x = fmax(-shared_width(from, region), Real(0)), y = fmax(-shared_height(from, region), Real(0));
  return x * x + y * y;
}

// Puts `item` into the sorted `list` and drops its last entry.
__device__ inline void warp_insert(Near* list, int length, const Near& item) {
  for (int first = (length - 1) / 32 * 32; first >= 0; first -= 32) {
    const int at = first + lane_index();
    const bool moves = at < length && nearer(item, list[at]);
    const Near entry = moves && at > 0 && nearer(item, list[at - 1]) ? list[at - 1] : item;
    __syncwarp();
    if (moves) list[at] = entry;
    __syncwarp();
  }
}

__device__ inline void find_nearest(const Scene& scene, int image, const i64* matches, const Box& from, int start,
                                    int end, Near* list, int topk) {
  const int lane = lane_index();
  const Near nobody = {infinity<Real>(), NO_INDEX};
  for (int i = lane; i < topk; i += 32) list[i] = nobody;
  __syncwarp();
  if (start == end) return;

  const bool has_crowds = scene.checked[image].crowds > 0;
  auto visit = [&](int tile) {
    Box anchors[PER_LANE];
    load_tile(scene, image, tile, anchors);
    Near found[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      const int index = anchor_index(tile, i);
      const bool counts = start <= index && index < end && !(has_crowds && matches[index] == IGNORED);
      found[i] = counts ? Near{squared_gap(from, center(anchors[i])), index} : nobody;
    }
    for (;;) {
      Near next = found[0];
#pragma unroll
      for (int i = 1; i < PER_LANE; i++)
        if (nearer(found[i], next)) next = found[i];
      if (!__any_sync(ALL_LANES, nearer(next, list[topk - 1]))) return;
      next = warp_nearest(next);
      warp_insert(list, topk, next);
#pragma unroll
      for (int i = 0; i < PER_LANE; i++)
        if (found[i].index == next.index) found[i] = nobody;
    }
  };

  const Box* centers = scene.centers + scene.set_of(image) * scene.tiles;
  const int first_tile = start / TILE, last_tile = (end - 1) / TILE;
  auto bound = [&](int tile) { return Near{squared_gap(from, centers[tile]), tile * TILE}; };
  Near reached = {-1, 0};
  for (int round = 0; round < ORDERED_VISITS; round++) {
    Near next = nobody;
#pragma unroll 8
    for (int tile = first_tile + lane; tile <= last_tile; tile += 32) {
      const Near near = bound(tile);
      if (nearer(reached, near) & nearer(near, next)) next = near;
    }
    reached = warp_nearest(next);
    if (!nearer(reached, list[topk - 1])) return;
    visit(reached.index / TILE);
  }

  for (int first = first_tile; first <= last_tile; first += 32) {
    const Near near = first + lane <= last_tile ? bound(first + lane) : nobody;
    bool pending = nearer(reached, near);
    while (const u32 lanes = __ballot_sync(ALL_LANES, pending && nearer(near, list[topk - 1]))) {
      const int chosen = __ffs(lanes) - 1;
      visit(first + chosen);
      pending &= lane != chosen;
    }
  }
}

// One block for each slot of each image, and one warp for each level.
extern "C" __global__ __launch_bounds__(32 * MAX_LEVELS) void select_positives(const Scene scene, const Levels levels,
                                                                               i64* all_matches) {
  take_turn();
  const int image = blockIdx.x / scene.box_slots, slot = blockIdx.x % scene.box_slots, level = warp_index();
  if (slot >= scene.checked[image].boxes) return;
  const Box* boxes = scene.boxes_of(image);
  const Box box = boxes[slot];
  const Real* anchors = scene.anchors_of(image);
  i64* matches = all_matches + (i64)image * scene.anchor_count;

  const int places = levels.count * levels.topk;
  Near* candidates = dynamic_shared<Near>();
  Real* overlaps = reinterpret_cast<Real*>(candidates + places);
  find_nearest(scene, image, matches, center(box), levels.starts[level], levels.starts[level + 1],
                 candidates + level * levels.topk, levels.topk);
  __syncthreads();
  for (int i = threadIdx.x; i < places; i += blockDim.x)
    overlaps[i] = candidates[i].index == NO_INDEX ? -1 : iou(box, load_region(anchors, candidates[i].index));
  __syncthreads();
  if (threadIdx.x >= places) return;

  // Summed in the candidates' order, as on the CPU.
  double sum = 0, squares = 0;
  int count = 0;
  for (int i = 0; i < places; i++)
    if (overlaps[i] >= 0) sum += overlaps[i], count++;
  const double mean = sum / count;
  for (int i = 0; i < places; i++)
    if (overlaps[i] >= 0) squares += (overlaps[i] - mean) * (overlaps[i] - mean);
  const double threshold = mean + sqrt(squares / max(count - 1, 1));

  for (int i = threadIdx.x; i < places; i += blockDim.x) {
    if (!(overlaps[i] >= threshold)) continue;
    const Box anchor = load_region(anchors, candidates[i].index), at = center(anchor);
    if (!(fmin(fmin(at.x1 - box.x1, box.x2 - at.x1), fmin(at.y1 - box.y1, box.y2 - at.y1)) > MARGIN)) continue;
    u64* owner = reinterpret_cast<u64*>(matches + candidates[i].index);
    for (i64 rival = BACKGROUND;;) {
      const i64 seen = atomicCAS(owner, (u64)rival, (u64)slot);
      if (seen == rival) break;
      rival = seen;
      const Real theirs = iou(boxes[rival], anchor);
      if (theirs > overlaps[i] || (theirs == overlaps[i] && rival < slot)) break;
    }
  }
}

// One thread for each anchor of each image.
extern "C" __global__ void measure_positives(const Scene scene, const Outputs out) {
  take_turn();
  const i64 at = thread_in_grid();
  if (at >= (i64)scene.images * scene.anchor_count || out.matches[at] < 0) return;
  const int image = at / scene.anchor_count;
  const Box anchor = load_region(scene.anchors_of(image), at % scene.anchor_count);
  out.quality[at] = iou(scene.boxes_of(image)[out.matches[at]], anchor);
}
