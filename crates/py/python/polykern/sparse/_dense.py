"""Conversion between rows at sites and dense arrays. Each direction is the other's gradient."""

from __future__ import annotations

from collections.abc import Sequence

from .._arrays import Array
from .._operator import Arguments, SavedCall, gradient_of, one_or_all, operator, run
from .._shapes import empty, unknown_size
from ._rulebook import integers


def _prepare(arguments: Arguments) -> None:
    arguments["spatial_shape"] = integers("spatial_shape", arguments["spatial_shape"], or_one=False)


@operator("dense", prepare=_prepare)
def to_dense(
    features: Array, coords: Array, spatial_shape: Sequence[int], batch_size: int, *, allow_repeats: bool = False
) -> Array:
    """Writes the rows of sites into a dense grid of zeros.

    A repeated, negative or out-of-grid site raises `ValueError`, which names its row. On a GPU, a later call raises it.

    Args:
        features: `[N, C]`.
        coords: `[N, 1 + dims]`: each site's item in the batch, and its place in the grid.
        spatial_shape: The grid's length along each axis.
        batch_size: The number of items.
        allow_repeats: Whether a site may come more than once. It then takes its last row.

    Returns:
        `[batch_size, C, *spatial_shape]`, with a gradient for `features`.

    Example:
        >>> pk.sparse.to_dense([[7.0]], [[0, 2]], [4], 1).tolist()
        [[[0.0, 0.0, 7.0, 0.0]]]
    """
    return empty(features, (batch_size, features.shape[1], *spatial_shape))


@operator("features", "coords", finish=one_or_all)
def from_dense(dense: Array) -> tuple[Array, Array]:
    """The sites of a dense grid at which some channel is not zero. A GPU call synchronises to learn their number.

    Args:
        dense: `[B, C, *spatial_shape]`.

    Returns:
        The features, `[N, C]`, which have a gradient, and the sorted int32 coordinates, `[N, 1 + dims]`.

    Example:
        >>> features, coords = pk.sparse.from_dense([[[0.0, 0.0, 7.0, 0.0]]])
        >>> features.tolist(), coords.tolist()
        ([[7.0]], [[0, 2]])
    """
    count = unknown_size()
    return empty(dense, (count, dense.shape[1])), empty(dense, (count, dense.ndim - 1), "int32")


@operator("features")
def _to_dense_backward(gradient: Array, coords: Array, allow_repeats: bool) -> Array:
    return empty(gradient, (coords.shape[0], gradient.shape[1]))


def _spread(rows: Array, coords: Array, shape: Sequence[int], allow_repeats: bool) -> Array:
    grid = {"spatial_shape": shape[2:], "batch_size": shape[0], "allow_repeats": allow_repeats}
    return run(to_dense, {"features": rows, "coords": coords, **grid})[0]


@gradient_of(to_dense, shape_only=("features",))
def _to_dense_gradients(call: SavedCall, dense: Array) -> dict[str, Array]:
    return {"features": _to_dense_backward(dense, call["coords"], call["allow_repeats"])}


@gradient_of(from_dense, keeps=("coords",), shape_only=("dense",))
def _from_dense_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return {"dense": _spread(features, call["coords"], call["dense_shape"], False)}


@gradient_of(_to_dense_backward, shape_only=("gradient",))
def _second_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return {"gradient": _spread(features, call["coords"], call["gradient_shape"], call["allow_repeats"])}
