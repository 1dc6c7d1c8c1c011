"""Voxels from points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array, Counts, adopt, copy, has_tensor, imported_torch
from .._operator import Arguments, Results, operator
from .._rows import InvertedIndex, Reduction, empty_tables, scatter_reduce
from .._shapes import empty, real_type, unknown_size


@dataclass(frozen=True, eq=False, repr=False)
class Voxels:
    """The occupied voxels of a batch of clouds, from `voxelize`."""

    coords: Array
    """int32 `[V, 1 + D]` as (batch, z, y, x), sorted."""
    features: Array
    """`[V, C]`: the features of each voxel's points, pooled."""
    indices: Array
    """Each point's voxel, or -1 for padding and points outside the bounds."""
    counts: Array
    """`[V]`: the number of points in each voxel."""
    inverted: InvertedIndex
    """`indices` inverted, for pooling other features with `scatter_reduce` and for `gather` back to the points."""
    batch_size: int
    _grid: Array

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        """The grid's lengths as (z, y, x)."""
        return tuple(int(length) for length in self._grid[0].tolist())

    @property
    def origin(self) -> tuple[float, ...]:
        """The grid's lowest corner as (x, y, z)."""
        return tuple(self._grid[1].tolist())

    def __repr__(self) -> str:
        voxels, channels = self.features.shape
        return f"Voxels({voxels} in {self.batch_size} x {self.spatial_shape}, {channels} channels)"


def _prepare(arguments: Arguments) -> None:
    arguments["points"] = adopt("points", arguments["points"])
    arguments["voxel_size"] = _numbers("voxel_size", arguments["voxel_size"])
    if arguments["bounds"] is not None:
        arguments["bounds"] = _numbers("bounds", arguments["bounds"])


def _pool_features(arguments: Arguments, results: Results) -> Voxels:
    points, features, offsets = arguments["points"], arguments["features"], arguments["offsets"]
    grid, coords, indices, counts, *tables = results
    features = _in_working_precision(points) if features is None else adopt("features", features)
    if features.shape[:-1] != points.shape[:-1]:
        raise ValueError(
            f"features has shape {list(features.shape)}; give a row for each point of {list(points.shape)}"
        )
    if "float" not in getattr(features.dtype, "name", str(features.dtype)):
        raise TypeError(f"features has type {features.dtype}; convert it to float16, bfloat16, float32 or float64")
    inverted = InvertedIndex(copy(indices), coords.shape[0], tuple(tables))
    items = len(offsets) - 1 if offsets is not None else points.shape[0] if points.ndim == 3 else 1
    pooled = scatter_reduce(features, inverted, arguments["reduce"])
    return Voxels(coords, pooled, indices, counts, inverted, items, grid)


@operator(
    "grid", "coords", "indices", "counts", "targets", "positions", "starts", prepare=_prepare, finish=_pool_features
)
def voxelize(
    points: Array,
    voxel_size: float | Sequence[float],
    *,
    bounds: Sequence[float] | Array | None = None,
    align: int = 32,
    features: Array | None = None,
    reduce: Reduction = "mean",
    lengths: Counts | None = None,
    offsets: Counts | None = None,
) -> Voxels:
    """Sorts points into the cells of a regular grid, and pools their features. A GPU call synchronises.

    Args:
        points: `[N, D]`, `[B, N, D]`, or with `offsets` a packed `[sum of N, D]`. The axes are (x, y, z), and D is 1 to
            3.
        voxel_size: A voxel's edge, or one for each axis.
        bounds: The grid's lowest and highest corner, as a pair or as one flat list. Points outside are dropped. Without
            it, the voxels' faces lie at multiples of `voxel_size`, and the grid holds all points.
        align: Without `bounds`, the grid's origin and size are multiples of this many cells. Strided layers then lose
            no voxel, and do not depend on the rest of the batch.
        features: A row of floats for each point. By default they are the points themselves.
        reduce: How a voxel's features are pooled: `"mean"`, `"sum"`, `"max"` or `"min"`.
        lengths: `[B]`, how many rows each cloud of a padded batch uses.
        offsets: `[B + 1]`, the rows at which the clouds of a packed batch start and end.

    Returns:
        `Voxels`, with the V occupied voxels' `coords`, `[V, 1 + D]`, and pooled `features`, `[V, C]`, which have a
        gradient.

    Example:
        >>> voxels = pk.sparse.voxelize([[0.5], [2.25], [2.75]], 1.0)
        >>> voxels.coords.tolist(), voxels.features.tolist()
        ([[0, 0], [0, 2]], [[0.5], [2.5]])
    """
    count, (*leading, dims) = unknown_size(), points.shape
    grid = imported_torch().empty((2, dims), dtype=imported_torch().float64, device="cpu")
    coords, indices = empty(points, (count, 1 + dims), "int32"), empty(points, leading, "int64")
    return grid, coords, indices, empty(points, [count], "int64"), *empty_tables(points, math.prod(leading), count)  # type: ignore[return-value]


def _numbers(name: str, value: Any) -> list[float]:
    """A number, or lists of them, as a flat list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [number for part in value for number in _numbers(name, part)]
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} holds {value!r}; give numbers")
    return [float(value)]


def _in_working_precision(points: Array) -> Array:
    dtype = real_type(points)
    return points.to(getattr(imported_torch(), dtype)) if has_tensor(points) else points.astype(dtype, copy=False)
