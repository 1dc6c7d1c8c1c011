"""Pooling over a rulebook."""

from __future__ import annotations

from typing import Any

from .._arrays import Array
from .._operator import SavedCall, gradient_of, operator, run
from .._shapes import empty
from ._rulebook import Rulebook


def max_pool(features: Array, rules: Rulebook) -> Array:
    """Each channel's maximum over the active inputs in each window. Empty cells do not count as zero.

    Args:
        features: `[N, C]`, a row for each input site.
        rules: The result of `rulebook`, with N input sites and M output sites.

    Returns:
        `[M, C]`, a row for each of `rules.out_coords`. A maximum is NaN if any of its inputs is. Its gradient goes to
        the first input with that value, in the kernel's order.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 2, stride=2)
        >>> pk.sparse.max_pool([[1.0], [2.0], [4.0]], rules).tolist()
        [[2.0], [4.0]]
    """
    return _max_pool(features, *_tables(rules))


def average_pool(features: Array, rules: Rulebook) -> Array:
    """Each channel's mean over the active inputs in each window. Empty cells do not count.

    Args:
        features: `[N, C]`, a row for each input site.
        rules: The result of `rulebook`, with N input sites and M output sites.

    Returns:
        `[M, C]`, a row for each of `rules.out_coords`. A window with no input gives zeros. Half precision is summed in
        float32.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 2, stride=2)
        >>> pk.sparse.average_pool([[1.0], [2.0], [4.0]], rules).tolist()
        [[1.5], [4.0]]
    """
    return _average_pool(features, *_tables(rules))


def _tables(rules: Rulebook) -> tuple[Array, Array]:
    if not isinstance(rules, Rulebook):
        raise TypeError(f"rules is a {type(rules).__name__}; make one with sparse.rulebook")
    return rules.neighbors, rules.readers


@operator("values", "trace")
def _max_pool(features: Array, neighbors: Array, readers: Array) -> Any:
    shape = (neighbors.shape[0], features.shape[1])
    return empty(features, shape), empty(features, shape, "int32")


@operator("features", is_gradient=True)
def _max_pool_backward(gradient: Array, trace: Array, readers: Array) -> Array:
    return empty(gradient, (readers.shape[0], gradient.shape[1]))


@gradient_of(_max_pool, keeps=("trace",), shape_only=("features", "neighbors"))
def _max_pool_gradients(call: SavedCall, values: Array) -> dict[str, Array]:
    return {"features": run(_max_pool_backward, {**call, "gradient": values})[0]}


@operator("values", "trace")
def _average_pool(features: Array, neighbors: Array, readers: Array) -> Any:
    outputs = neighbors.shape[0]
    return empty(features, (outputs, features.shape[1])), empty(features, (outputs,), "int32")


@operator("features")
def _average_pool_backward(gradient: Array, trace: Array, neighbors: Array, readers: Array) -> Array:
    return empty(gradient, (readers.shape[0], gradient.shape[1]))


@gradient_of(_average_pool, keeps=("trace",), shape_only=("features",))
def _average_pool_gradients(call: SavedCall, values: Array) -> dict[str, Array]:
    return {"features": run(_average_pool_backward, {**call, "gradient": values})[0]}


@gradient_of(_average_pool_backward, shape_only=("gradient", "trace"))
def _average_pool_second_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return {"gradient": _average_pool(features, call["neighbors"], call["readers"])}
