// Brute-force search in any dimension. A block owns 32 queries and walks their cloud in tiles of 128 points and 32
// axes, staged in shared memory. A warp owns 4 queries and a lane 4 points, so 8 loads feed 64 differences. Each
// distance is summed over the axes in order; the zeros that pad the axes change nothing.
//
// When the queries are too few to fill the GPU, the blocks along the grid's second axis take turns at the tiles and
// write a partial result each. `merge_parts` then picks the best of those, with a warp for each query.
#include "best.cuh"

constexpr u32 THREADS = 256;
constexpr u32 RESIDENT_BLOCKS = SLOTS == 1 && sizeof(Real) == 4 ? 2 : 1;  // as many as have registers enough
constexpr u32 WARP_QUERIES = 4, LANE_POINTS = 4;
constexpr u32 TILE_QUERIES = THREADS / 32 * WARP_QUERIES, TILE_POINTS = 32 * LANE_POINTS, TILE_AXES = 32;

struct alignas(16) Quad {
  Real axis[4];
};

// The spare quad spreads the rows over the banks.
using TileRow = Quad[TILE_AXES / 4 + 1];

// Copies axes `first..first + width` of `count` rows into AXES columns of a tile, with zeros elsewhere. Returns whether
// they are finite.
template <u32 ROWS, u32 AXES>
__device__ inline bool stage(TileRow* tile, const Real* rows, u32 count, u32 dims, u32 first, u32 width) {
  constexpr u32 STEP = THREADS / AXES;
  const u32 axis = threadIdx.x % AXES, row = threadIdx.x / AXES;
  const Real* source = rows + u64(row) * dims + first + axis;
  bool finite = true;
#pragma unroll
  for (u32 below = 0; below < ROWS; below += STEP) {
    const Real value = row + below < count && axis < width ? __ldg(source + u64(below) * dims) : Real(0);
    tile[row + below][axis / 4].axis[axis % 4] = value;
    finite &= isfinite(value);
  }
  return finite;
}

// Offers this block's tiles of a cloud to the `count` queries from `row` on. Returns whether the points are finite.
__device__ inline bool scan_cloud(const Search& search, Rows cloud, u32 row, u32 count, Collector (&best)[WARP_QUERIES]) {
  __shared__ TileRow points[TILE_POINTS], queries[TILE_QUERIES];
  const u32 lane = lane_index(), own = warp_index() * WARP_QUERIES, dims = search.dims;
  bool finite = true;
  for (u32 tile = blockIdx.y * TILE_POINTS; tile < cloud.size; tile += gridDim.y * TILE_POINTS) {
    Real sums[WARP_QUERIES][LANE_POINTS] = {};
    for (u32 first = 0; first < dims; first += TILE_AXES) {
      const u32 width = min(TILE_AXES, dims - first);
      const Real* source = search.points + u64(cloud.start + tile) * dims;
      __syncthreads();
      finite &= width <= 8 ? stage<TILE_POINTS, 8>(points, source, cloud.size - tile, dims, first, width)
                           : stage<TILE_POINTS, TILE_AXES>(points, source, cloud.size - tile, dims, first, width);
      if (tile == blockIdx.y * TILE_POINTS || dims > TILE_AXES) {
        stage<TILE_QUERIES, TILE_AXES>(queries, search.queries + u64(row) * dims, count, dims, first, width);
      }
      __syncthreads();
      for (u32 quad = 0; own < count && 4 * quad < width; ++quad) {
        Quad query[WARP_QUERIES];
#pragma unroll
        for (u32 q = 0; q < WARP_QUERIES; ++q) query[q] = queries[own + q][quad];
#pragma unroll
        for (u32 p = 0; p < LANE_POINTS; ++p) {
          const Quad point = points[32 * p + lane][quad];
#pragma unroll
          for (u32 step = 0; step < 4 * WARP_QUERIES; ++step) {
            const u32 q = step % WARP_QUERIES, axis = step / WARP_QUERIES;
            sums[q][p] += term(point.axis[axis] - query[q].axis[axis]);
          }
        }
      }
    }
#pragma unroll
    for (u32 q = 0; q < WARP_QUERIES; ++q) {
      if (own + q >= count) continue;
      // Rotating the sums keeps them in registers with one copy of the list's code.
#pragma unroll 1
      for (u32 index = tile + lane; index < tile + TILE_POINTS; index += 32) {
        best[q].offer(index < cloud.size ? Key::of(search, sums[q][0], index) : Key::last());
#pragma unroll
        for (u32 p = 1; p < LANE_POINTS; ++p) sums[q][p - 1] = sums[q][p];
      }
    }
  }
  return __syncthreads_and(finite);
}

// Answers `count` queries of one cloud. Padding can only follow the used rows.
__device__ inline void answer_queries(const Search& search, u32 cloud, u32 row, u32 count) {
  const Rows points = Task::of(search, cloud, row).points, queries = search.query_clouds.rows(cloud);
  const u32 used = points.size ? min(count, queries.start + queries.size - row) : 0;
  Collector best[WARP_QUERIES];
  bool finite_points = true;
  u32 done = 0;
  do {
#pragma unroll
    for (u32 q = 0; q < WARP_QUERIES; ++q) best[q].begin(done, search.k);
    if (done < points.size) finite_points = scan_cloud(search, points, row, used, best);
#pragma unroll
    for (u32 q = 0; q < WARP_QUERIES; ++q) {
      const u32 at = warp_index() * WARP_QUERIES + q;
      if (at >= count) continue;
      const Real* query = search.queries + u64(row + at) * search.dims;
      bool finite = finite_points || at >= used;
      for (u32 axis = lane_index(); at < used && axis < search.dims; axis += 32) finite &= isfinite(query[axis]);
      const bool valid = __all_sync(ALL_LANES, finite) && Task::of(search, cloud, row + at).valid;
      best[q].store(search, blockIdx.y * search.query_clouds.all_rows() + row + at, points, valid);
    }
    done += CAPACITY;
  } while (SEVERAL_PASSES && done < search.k);
}

// Each run of `max_rows` rows is cut into tiles: a run is a cloud, or all rows when they are packed.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) search_tiled(Search search) {
  const Clouds& clouds = search.query_clouds;
  const u32 tiles = (clouds.max_rows + TILE_QUERIES - 1) / TILE_QUERIES, run = blockIdx.x / tiles * clouds.max_rows;
  u32 row = run + blockIdx.x % tiles * TILE_QUERIES;
  const u32 end = min(row + TILE_QUERIES, run + clouds.max_rows);
  if (search.pending && !__syncthreads_or(row + threadIdx.x < end && search.pending[row + threadIdx.x])) return;
  while (row < end) {
    const u32 cloud = clouds.cloud_of(row);
    const u32 stop = clouds.packed ? min(end, max(row + 1, clouds.start(cloud + 1))) : end;
    answer_queries(search, cloud, row, stop - row);
    row = stop;
  }
}

// Each part has `search`'s shape, squared distances, and an index below -1 for bad input.
extern "C" __global__ void merge_parts(Search search, const i64* indices, const Real* distances, u32 parts) {
  answer_query(search, [&](const Task& task, const Real*, Collector& best) {
    const u32 base = search.point_clouds.packed ? task.points.start : 0, count = parts * search.k;
    bool valid = true;
    for (u32 first = 0; first < count; first += 32) {
      const u32 entry = min(first + lane_index(), count - 1);
      const u64 row = u64(entry / search.k) * search.query_clouds.all_rows() + thread_in_grid() / WARP;
      const u64 at = row * search.k + entry % search.k;
      const i64 index = indices[at];
      valid &= index >= -1;
      const bool found = index >= 0 && first + lane_index() < count;
      best.offer(found ? Key::of(search, BALL ? 0 : distances[at], index - base) : Key::last());
    }
    return bool(__all_sync(ALL_LANES, valid));
  });
}
