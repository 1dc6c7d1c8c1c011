"""Voxels from points, conversion to and from dense, and max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .. import _native, _torch
from .._arrays import Array, adopt, has_tensor
from .._rows import InvertedIndex, Reduction, scatter_reduce
from ._rulebook import Rulebook, per_axis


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


def voxelize(
    points: Array,
    voxel_size: float | Sequence[float],
    *,
    bounds: Sequence[float] | Sequence[Sequence[float]] | None = None,
    features: Array | None = None,
    reduce: Reduction = "mean",
    lengths: Array | None = None,
    offsets: Array | None = None,
) -> Voxels:
    """The voxels that hold `points`: `[N, D]`, `[B, N, D]` or packed, as (x, y, z), with D from 1 to 3.

    `bounds` is the lowest and the highest corner, as a pair or one flat list; points outside are dropped. Without it,
    the voxels' faces lie at multiples of `voxel_size` and the grid just holds the points. `features`, by default the
    points, are pooled by `reduce`, with a gradient. On a GPU the call waits.
    """
    points = adopt("points", points)
    corners = None if bounds is None else _numbers("bounds", bounds)
    operations = _operations(points)
    found = operations.voxelize(points, _numbers("voxel_size", voxel_size), corners, lengths, offsets)
    grid, coords, indices, counts, targets, positions, starts = found
    features = _in_working_precision(points) if features is None else adopt("features", features)
    if features.shape[:-1] != points.shape[:-1]:
        raise ValueError(
            f"features has shape {list(features.shape)}; give a row for each point of {list(points.shape)}"
        )
    inverted = InvertedIndex(indices, coords.shape[0], (targets, positions, starts))
    items = len(offsets) - 1 if offsets is not None else points.shape[0] if points.ndim == 3 else 1
    return Voxels(coords, scatter_reduce(features, inverted, reduce), indices, counts, inverted, items, grid)


def to_dense(features: Array, coords: Array, spatial_shape: Sequence[int], batch_size: int) -> Array:
    """`[batch_size, C, *spatial_shape]` with `features`, `[N, C]`, at the sites `coords` and zeros elsewhere.

    A repeated, negative or out-of-grid site raises `ValueError` and names its row; on a GPU a later call raises it.
    """
    shape = per_axis("spatial_shape", spatial_shape, None, 0)
    return _operations(features, coords).to_dense(features, coords, shape, batch_size)


def from_dense(dense: Array) -> tuple[Array, Array]:
    """The features and sorted coordinates of the sites of `dense`, `[B, C, *shape]`, at which a channel is not zero.

    On a GPU the call waits.
    """
    features, coords = _operations(dense).from_dense(dense)
    return features, coords


def max_pool(features: Array, rules: Rulebook) -> Array:
    """Each channel's maximum over the active inputs in the window of each of `rules.out_coords`.

    It is NaN if any of them is. The gradient goes to the first input, in the kernel's order, with that value.
    """
    if not isinstance(rules, Rulebook):
        raise TypeError(f"rules is a {type(rules).__name__}; make one with sparse.rulebook")
    return _operations(features, rules.neighbors).max_pool(features, rules.neighbors, rules.readers)[0]


def _operations(*arrays: Array) -> ModuleType:
    return _torch.voxels if has_tensor(*arrays) else _native


def _numbers(name: str, value: Any) -> list[float]:
    """A number, or lists of them, as a flat list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [number for part in value for number in _numbers(name, part)]
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} holds {value!r}; give numbers")
    return [float(value)]


def _in_working_precision(points: Array) -> Array:
    if has_tensor(points):
        from .._torch.operator import real_dtype

        return points.to(real_dtype(points))
    return points.astype("float32" if points.itemsize <= 2 or points.dtype.name == "float32" else "float64", copy=False)
