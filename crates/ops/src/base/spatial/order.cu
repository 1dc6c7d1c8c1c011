// The order of each cloud along a Hilbert curve, and its box. See curve.cuh for the algorithm.
#include "curve.cuh"

extern "C" __global__ void __launch_bounds__(TEAM_THREADS, 1)
  curve_order(const Real* points, u32 dims, Clouds clouds, CurveWork work, Bounds* boxes) {
  const Bounds poison = Bounds::of({{not_a_number<Real>(), not_a_number<Real>(), not_a_number<Real>()}});
  const bool ordered = for_each_cloud(clouds, work, [&](Team& team, u32 cloud, Rows rows) {
    const Bounds bounds = order_cloud(team, work, Projection{points + u64(rows.start) * dims, dims}, rows);
    if (team.rank == 0 && threadIdx.x == 0) boxes[cloud] = bounds.is_finite() ? bounds : poison;
  });
  const u32 thread = blockIdx.x * TEAM_THREADS + threadIdx.x, threads = gridDim.x * TEAM_THREADS;
  for (u32 cloud = thread; cloud < clouds.items; cloud += threads) {
    const Span span = clouds.span(cloud);
    if (!ordered || span.count == 0) boxes[cloud] = ordered && !span.bad ? Bounds::empty() : poison;
  }
  for (u32 row = thread; !ordered && row < clouds.all_rows(); row += threads) work.order[row] = 0;
}
