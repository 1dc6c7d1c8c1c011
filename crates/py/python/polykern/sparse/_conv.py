"""Convolution over a rulebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _torch
from .._arrays import Array, is_imported
from .._operator import Arguments, SavedCall, gradient_of, operator, run
from .._shapes import empty
from ._rulebook import Rulebook


def conv(
    features: Array,
    weight: Array,
    rules: Rulebook,
    *,
    bias: Array | None = None,
    groups: int = 1,
    allow_tf32: bool = False,
) -> Array:
    """Sparse convolution. At the output sites, it equals a dense convolution as PyTorch defines it.

    The features, the weight and the bias share one type, and half precision is summed in float32. Under
    `torch.autocast` they are cast as for `conv3d`.

    Args:
        features: `[N, in]`, a row for each input site.
        weight: `[out, *kernel_size, in / groups]`.
        rules: The result of `rulebook`, with N input sites and M output sites.
        bias: `[out]`.
        groups: The channels are cut into so many equal parts, and each part of the output reads only its own part of
            the input.
        allow_tf32: Lets a GPU round float32 factors to 10 bits of mantissa, which is faster.

    Returns:
        `[M, out]`, a row for each of `rules.out_coords`. It has gradients for `features`, `weight` and `bias`.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 3, submanifold=True)
        >>> pk.sparse.conv([[1.0], [2.0], [4.0]], np.ones((1, 3, 1)), rules).tolist()
        [[3.0], [3.0], [4.0]]
    """
    return _product(_conv, {"features": features, "weight": weight, "bias": bias}, rules, groups, allow_tf32)


def conv_input_gradient(
    gradient: Array, weight: Array, rules: Rulebook, *, groups: int = 1, allow_tf32: bool = False
) -> Array:
    """The gradient of `conv` for its features, for use without autograd.

    Args:
        gradient: `[M, out]`, the loss's gradient for the result of `conv`.
        weight: `[out, *kernel_size, in / groups]`.
        rules: The result of `rulebook`, with N input sites and M output sites.
        groups: The channels are cut into so many equal parts, and each part of the output reads only its own part of
            the input.
        allow_tf32: Lets a GPU round float32 factors to 10 bits of mantissa, which is faster.

    Returns:
        `[N, in]`.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 3, submanifold=True)
        >>> pk.sparse.conv_input_gradient(np.ones((3, 1)), np.ones((1, 3, 1)), rules).tolist()
        [[2.0], [2.0], [1.0]]
    """
    return _product(_conv_input_gradient, {"gradient": gradient, "weight": weight}, rules, groups, allow_tf32)


def conv_weight_gradient(
    features: Array, gradient: Array, rules: Rulebook, *, groups: int = 1, allow_tf32: bool = False
) -> Array:
    """The gradient of `conv` for its weight, for use without autograd.

    Args:
        features: `[N, in]`, a row for each input site.
        gradient: `[M, out]`, the loss's gradient for the result of `conv`.
        rules: The result of `rulebook`, with N input sites and M output sites.
        groups: The channels are cut into so many equal parts, and each part of the output reads only its own part of
            the input.
        allow_tf32: Lets a GPU round float32 factors to 10 bits of mantissa, which is faster.

    Returns:
        `[out, *kernel_size, in / groups]`.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 3, submanifold=True)
        >>> pk.sparse.conv_weight_gradient([[1.0], [2.0], [4.0]], np.ones((3, 1)), rules).tolist()
        [[[1.0], [7.0], [2.0]]]
    """
    return _product(_conv_weight_gradient, {"features": features, "gradient": gradient}, rules, groups, allow_tf32)


def _product(product: Any, factors: Arguments, rules: Rulebook, groups: int, allow_tf32: bool) -> Array:
    if not isinstance(rules, Rulebook):
        raise TypeError(f"rules is a {type(rules).__name__}; give the result of polykern.sparse.rulebook")
    if is_imported("torch") and _torch.autocast.is_active():
        _torch.autocast.cast(factors)
    factors.update(rules._links, groups=groups, allow_tf32=allow_tf32)
    return run(product, factors)[0]


def _layer(
    forward: Array,
    backward: Array | None,
    kernel_size: Sequence[int],
    in_rows: int,
    out_rows: int,
    groups: int,
    allow_tf32: bool,
) -> None:
    """What the three operators take besides their factors: a rulebook's links, and the options."""


@operator("output", extends=_layer)
def _conv(features: Array, weight: Array, bias: Array | None, **layer: Any) -> Array:
    return empty(features, (layer["out_rows"], weight.shape[0]))


@operator("features", extends=_layer)
def _conv_input_gradient(gradient: Array, weight: Array, **layer: Any) -> Array:
    return empty(gradient, (layer["in_rows"], weight.shape[-1] * layer["groups"]))


@operator("weight", extends=_layer)
def _conv_weight_gradient(features: Array, gradient: Array, **layer: Any) -> Array:
    return empty(features, (gradient.shape[1], *layer["kernel_size"], features.shape[1] // layer["groups"]))


# Each operator is the derivative of one form, which is linear in each of three factors, by the factor that it lacks.
_DERIVATIVE_BY: dict[str, Any] = {"gradient": _conv, "features": _conv_input_gradient, "weight": _conv_weight_gradient}


def _derivatives(call: SavedCall, lacking: str, incoming: Array) -> dict[str, Array]:
    factors, wanted = {**call, lacking: incoming.contiguous(), "bias": None}, call.wanted
    gradients = {name: run(derivative, factors)[0] for name, derivative in _DERIVATIVE_BY.items() if name in wanted}
    if "bias" in wanted:
        gradients["bias"] = incoming.sum(0)
    return gradients


@gradient_of(_conv)
def _conv_gradients(call: SavedCall, output: Array) -> dict[str, Array]:
    return _derivatives(call, "gradient", output)


@gradient_of(_conv_input_gradient)
def _input_gradient_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return _derivatives(call, "features", features)


@gradient_of(_conv_weight_gradient)
def _weight_gradient_gradients(call: SavedCall, weight: Array) -> dict[str, Array]:
    return _derivatives(call, "weight", weight)
