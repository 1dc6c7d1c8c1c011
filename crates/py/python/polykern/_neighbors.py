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
    """The `k` nearest points to each query, exactly. Ties go to the lowest index.

    Args:
        points: `[N, D]`, `[B, N, D]`, or with `offsets` all clouds packed into `[sum of N, D]`.
        queries: `[M, D]`, `[B, M, D]` or `[sum of M, D]`, in the same layout.
        k: The number of neighbours.
        lengths: `[B]`, how many rows each cloud of padded `points` uses.
        query_lengths: The same for `queries`.
        offsets: `[B + 1]`, the rows at which the clouds of packed `points` start and end. The indices in the result
            then count from the first row of `points`.
        query_offsets: The same for `queries`. Give both or neither.
        squared: Return squared distances.
        norm: 2 for Euclidean distances, or 1 for sums of absolute differences, which ignore `squared`.

    Returns:
        `indices` and `distances`, each `[M, k]` or `[B, M, k]`, nearest first. A missing neighbour has index -1 and an
        infinite distance. The distances have gradients for both clouds.

    Example:
        >>> indices, distances = pk.knn([[0.0], [1.0], [5.0]], [[4.0]], 2)
        >>> indices.tolist(), distances.tolist()
        ([[2, 1]], [[1.0, 3.0]])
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
    """Up to `k` points within a radius of each query, in an array of fixed shape, as PointNet++ needs them.

    Args:
        points: `[N, D]`, `[B, N, D]`, or with `offsets` all clouds packed into `[sum of N, D]`.
        queries: `[M, D]`, `[B, M, D]` or `[sum of M, D]`, in the same layout.
        radius: A point is a neighbour if its squared distance is below `radius * radius`, in the coordinates' type.
        k: The most neighbours of a query. If it has more, it keeps those of the lowest indices.
        lengths: `[B]`, how many rows each cloud of padded `points` uses.
        query_lengths: The same for `queries`.
        offsets: `[B + 1]`, the rows at which the clouds of packed `points` start and end. The indices in the result
            then count from the first row of `points`.
        query_offsets: The same for `queries`. Give both or neither.

    Returns:
        `[M, k]` or `[B, M, k]`: the neighbours' indices in rising order, padded with -1.

    Example:
        >>> pk.ball_query([[0.0], [1.0], [5.0]], [[0.5]], 2.0, 3).tolist()
        [[0, 1, -1]]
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

    A GPU call synchronises to learn the number.

    Args:
        points: `[N, D]`, `[B, N, D]`, or with `offsets` all clouds packed into `[sum of N, D]`.
        queries: `[M, D]`, `[B, M, D]` or `[sum of M, D]`, in the same layout.
        radius: A point is a neighbour if its squared distance is below `radius * radius`, in the coordinates' type.
        max_neighbors: A query keeps at most this many neighbours: those of the lowest indices.
        lengths: `[B]`, how many rows each cloud of padded `points` uses.
        query_lengths: The same for `queries`.
        offsets: `[B + 1]`, the rows at which the clouds of packed `points` start and end. The indices in the result
            then count from the first row of `points`.
        query_offsets: The same for `queries`. Give both or neither.

    Returns:
        Two flat arrays, `indices` and `offsets`.
        Query `q` has the neighbours `indices[offsets[q] : offsets[q + 1]]`, in rising order.
        In a batch `[B, M, D]`, row `m` of item `b` is query `b * M + m`, and padding has none.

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
    """The Chamfer distance: the mean distance from a point of `x` to its nearest in `y`, plus the same the other way.

    Args:
        x: `[N, D]`, `[B, N, D]`, or with `x_offsets` all clouds packed into `[sum of N, D]`.
        y: `[M, D]`, `[B, M, D]` or `[sum of M, D]`, in the same layout.
        squared: Whether each distance is squared before the mean is taken.
        norm: 2 for Euclidean distances, or 1 for sums of absolute differences, which ignore `squared`.
        x_lengths: `[B]`, how many rows each cloud of a padded `x` uses.
        y_lengths: The same for `y`.
        x_offsets: `[B + 1]`, the rows at which the clouds of a packed `x` start and end.
        y_offsets: The same for `y`. Give both or neither.

    Returns:
        A scalar, or `[B]` for a batch, with gradients for both clouds. A pair with an empty cloud costs zero.

    Example:
        >>> float(pk.chamfer([[0.0], [4.0]], [[1.0]]))
        6.0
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
