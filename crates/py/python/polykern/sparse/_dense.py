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
    """`[batch_size, C, *spatial_shape]` with `features`, `[N, C]`, at the sites `coords` and zeros elsewhere.

    A repeated, negative or out-of-grid site raises `ValueError` and names its row; on a GPU a later call raises it.
    With `allow_repeats`, a site takes its last row.
    """
    return empty(features, (batch_size, features.shape[1], *spatial_shape))


@operator("features", "coords", finish=one_or_all)
def from_dense(dense: Array) -> tuple[Array, Array]:
    """The features and sorted coordinates of the sites of `dense`, `[B, C, *shape]`, at which a channel is not zero.

    The call synchronises with the GPU, to learn the number of sites.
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
