"""Exact neighbour search, and the Chamfer distance."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from . import _native, _torch
from ._arrays import Array, has_tensor


class Neighbors(NamedTuple):
    """The result of `knn`. Both arrays have `k` entries for each query."""

    indices: Array
    """The neighbours, nearest first, and then -1 for each one that is missing."""
    distances: Array
    """Their distances, which are infinite for the missing ones."""

    def __repr__(self) -> str:
        try:
            found = self.distances[self.indices >= 0]
            missing = math.prod(self.indices.shape) - len(found)
            span = f", distances from {found.min().item():.4g} to {found.max().item():.4g}" if len(found) else ""
        except Exception:  # fake, meta and vmapped tensors have no values, and a tree map can put anything here
            return f"Neighbors(indices={self.indices!r}, distances={self.distances!r})"
        gaps = f" with {missing} missing" if missing else ""
        return f"Neighbors(indices {list(self.indices.shape)}{gaps}{span})"


def _backend(first: Array, second: Array) -> Any:
    return _torch.neighbors if has_tensor(first, second) else _native


def knn(
    points: Array,
    queries: Array,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
    squared: bool = False,
) -> Neighbors:
    """The `k` nearest of `points` to each of `queries`, exactly. Ties go to the lowest index.

    Clouds are `[N, D]`, or `[B, N, D]` with optional lengths, or packed `[sum of N, D]` with B + 1 offsets on both
    sides; packed clouds give indices into all of `points`. Distances are Euclidean unless `squared`, and have
    gradients for both sides.
    """
    tables = lengths, offsets, query_lengths, query_offsets
    distances, indices = _backend(points, queries).knn(points, queries, k, squared, *tables)
    return Neighbors(indices, distances)


def ball_query(
    points: Array,
    queries: Array,
    radius: float,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
) -> Array:
    """For each of `queries`, the `k` lowest indices of the `points` nearer than `radius`, and then -1s.

    Clouds are laid out as for `knn`. The test is `squared distance < radius * radius`, in the coordinates' type.
    """
    tables = lengths, offsets, query_lengths, query_offsets
    return _backend(points, queries).ball_query(points, queries, radius, k, *tables)


def chamfer(
    x: Array,
    y: Array,
    *,
    squared: bool = True,
    x_lengths: Array | None = None,
    y_lengths: Array | None = None,
    x_offsets: Array | None = None,
    y_offsets: Array | None = None,
) -> Array:
    """For each pair of clouds, the mean distance from `x` to its nearest of `y`, plus the same from `y` to `x`.

    Clouds are laid out as for `knn`. The result has gradients for both. A pair with an empty cloud costs zero.
    """
    return _backend(x, y).chamfer(x, y, squared, x_lengths, x_offsets, y_lengths, y_offsets)[0]
