// Pairs each listed neighbour with its query. A warp owns a query.
#include "common.cuh"

// With no `offsets`, each query has `width` neighbours.
extern "C" __global__ void list_edges(const i64* indices, const i64* offsets, i64 queries, i64 width, i64 count,
                                      i64* edges) {
  const i64 query = thread_in_grid() / WARP;
  if (query >= queries) return;
  const i64 first = offsets ? max(offsets[query], (i64)0) : query * width;
  const i64 end = offsets ? min(offsets[query + 1], count) : first + width;
  for (i64 at = min(first, count) + lane_index(); at < end; at += WARP) {
    edges[at] = query;
    edges[count + at] = indices[at];
  }
}
