"""Exact neighbour search, and the Chamfer distance."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ._arrays import Array, Counts
from ._operator import SavedCall, gradient_of, has_no_batch_axis, one_or_all, operator, run
from ._shapes import empty, gradients_like, items_between, real_type, unknown_size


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


@operator(
    "distances", "indices", finish=lambda _, found: Neighbors(found[1], found[0]), batches=has_no_batch_axis("points")
)
def knn(
    points: Array,
    queries: Array,
    k: int,
    *,
    lengths: Counts | None = None,
    query_lengths: Counts | None = None,
    offsets: Counts | None = None,
    query_offsets: Counts | None = None,
    squared: bool = False,
    norm: int = 2,
) -> Neighbors:
    """The `k` nearest of `points` to each of `queries`, exactly. Ties go to the lowest index.

    Clouds are `[N, D]`, or `[B, N, D]` with optional lengths, or packed `[sum of N, D]` with B + 1 offsets on both
    sides; packed clouds give indices into all of `points`. Distances are Euclidean unless `squared`, and have
    gradients for both sides. With `norm=1` they are sums of absolute differences, and `squared` is ignored.
    """
    shape = (*queries.shape[:-1], k)
    return empty(queries, shape, real_type(points, queries)), empty(queries, shape, "int64")  # type: ignore[return-value]


@operator("points", "queries", extends=knn, batches=has_no_batch_axis("points"), is_gradient=True)
def _knn_backward(indices: Array, gradient: Array, **forward: Any) -> Any:
    return gradients_like(forward["points"], forward["queries"])


@gradient_of(knn, keeps=("indices",))
def _knn_gradients(call: SavedCall, distances: Array) -> dict[str, Array]:
    points, queries = run(_knn_backward, {**call, "gradient": distances})
    return {"points": points, "queries": queries}


@operator("indices", batches=has_no_batch_axis("points"))
def ball_query(
    points: Array,
    queries: Array,
    radius: float,
    k: int,
    *,
    lengths: Counts | None = None,
    query_lengths: Counts | None = None,
    offsets: Counts | None = None,
    query_offsets: Counts | None = None,
) -> Array:
    """For each of `queries`, the `k` lowest indices of the `points` nearer than `radius`, and then -1s.

    Clouds are laid out as for `knn`. The test is `squared distance < radius * radius`, in the coordinates' type.
    """
    return empty(queries, (*queries.shape[:-1], k), "int64")


@operator("indices", "list_offsets", finish=one_or_all)
def radius_search(
    points: Array,
    queries: Array,
    radius: float,
    *,
    max_neighbors: int | None = None,
    lengths: Counts | None = None,
    query_lengths: Counts | None = None,
    offsets: Counts | None = None,
    query_offsets: Counts | None = None,
) -> tuple[Array, Array]:
    """For each of `queries`, all `points` nearer than `radius`, in memory that follows their number.

    Clouds are laid out as for `knn`, and the test is that of `ball_query`. A GPU call synchronises to learn the number.

    Args:
        max_neighbors: A query keeps at most this many neighbours: those of the lowest indices.

    Returns:
        Two flat arrays, `indices` and `offsets`. Query `q` has the neighbours `indices[offsets[q] : offsets[q + 1]]`,
        in rising order. In a batch `[B, M, D]`, row `m` of item `b` is query `b * M + m`, and padding has none.

    Example:
        >>> indices, offsets = pk.radius_search([[0.9], [1.0], [-0.5]], [[0.0], [5.0], [1.95]], 1.0)
        >>> indices.tolist(), offsets.tolist()
        ([0, 2, 1], [0, 2, 2, 3])
    """
    return empty(queries, [unknown_size()], "int64"), empty(queries, [math.prod(queries.shape[:-1]) + 1], "int64")


@operator("cost", "x_nearest", "y_nearest", batches=has_no_batch_axis("x"))
def chamfer(
    x: Array,
    y: Array,
    *,
    squared: bool = True,
    norm: int = 2,
    x_lengths: Counts | None = None,
    y_lengths: Counts | None = None,
    x_offsets: Counts | None = None,
    y_offsets: Counts | None = None,
) -> Array:
    """For each pair of clouds, the mean distance from `x` to its nearest of `y`, plus the same from `y` to `x`.

    Clouds are laid out as for `knn`. The result has gradients for both. A pair with an empty cloud costs zero.
    Distances are Euclidean, and squared unless `squared` is false. With `norm=1` they are sums of absolute differences,
    and `squared` is ignored.
    """
    cost = empty(x, x.shape[:-2] if x_offsets is None else [items_between(x_offsets)], real_type(x, y))
    return cost, empty(x, x.shape[:-1], "int64"), empty(y, y.shape[:-1], "int64")


@operator("x", "y", extends=chamfer, batches=has_no_batch_axis("x"), is_gradient=True)
def _chamfer_backward(x_nearest: Array, y_nearest: Array, gradient: Array, **forward: Any) -> Any:
    return gradients_like(forward["x"], forward["y"])


@gradient_of(chamfer, keeps=("x_nearest", "y_nearest"))
def _chamfer_gradients(call: SavedCall, cost: Array) -> dict[str, Array]:
    x, y = run(_chamfer_backward, {**call, "gradient": cost})
    return {"x": x, "y": y}
