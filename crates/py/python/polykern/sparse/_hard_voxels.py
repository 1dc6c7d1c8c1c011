"""Hard voxelization, which the drop-ins for detectors share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arrays import Array
from .._operator import one_or_all, operator
from .._shapes import empty, unknown_size


@operator("members", "coords", "counts", "indices", finish=one_or_all)
def hard_voxelize(
    points: Array, voxel_size: Sequence[float], bounds: Sequence[float], max_voxels: int, max_points: int
) -> Any:
    """The first `max_voxels` voxels that `points`, `[N, C]`, reach, and the first `max_points` points of each.

    The first D columns are a point's position, `voxel_size` has D lengths, and `bounds` the lowest and then the highest
    corner. It returns the rows of each voxel's points, `[V, max_points]` padded with -1, the cells, `[V, D]` as
    (z, y, x), the numbers of rows, and each point's voxel or -1. The call synchronises with the GPU once.
    """
    count = unknown_size()
    tables = [empty(points, shape, "int32") for shape in [(count, max_points), (count, len(voxel_size)), (count,)]]
    return *tables, empty(points, points.shape[:1], "int64")
