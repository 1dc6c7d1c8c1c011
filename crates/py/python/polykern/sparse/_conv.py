"""Convolution over a rulebook."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .. import _torch
from .._arrays import Array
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
    """Convolves `features`, `[N, in]`, with `weight`, `[out, *kernel_size, in / groups]`, at `rules.out_coords`.

    The result equals a dense cross-correlation at those sites, and has gradients for `features`, `weight` and `bias`.
    These share one type; half precision is summed in float32. Under `torch.autocast` they are cast as for `conv3d`.
    Each of `groups` equal parts of the output channels reads only its own part of the input channels.
    `allow_tf32` lets a GPU round float32 factors to 10 bits of mantissa, which is faster.
    """
    return _product(_conv, {"features": features, "weight": weight, "bias": bias}, rules, groups, allow_tf32)


def conv_input_gradient(
    gradient: Array, weight: Array, rules: Rulebook, *, groups: int = 1, allow_tf32: bool = False
) -> Array:
    """The gradient of `conv`'s `features`, from the `gradient` of its result, for callers without autograd."""
    return _product(_conv_input_gradient, {"gradient": gradient, "weight": weight}, rules, groups, allow_tf32)


def conv_weight_gradient(
    features: Array, gradient: Array, rules: Rulebook, *, groups: int = 1, allow_tf32: bool = False
) -> Array:
    """The gradient of `conv`'s `weight`, from the `gradient` of its result, for callers without autograd."""
    return _product(_conv_weight_gradient, {"features": features, "gradient": gradient}, rules, groups, allow_tf32)


def _product(product: Any, factors: Arguments, rules: Rulebook, groups: int, allow_tf32: bool) -> Array:
    if not isinstance(rules, Rulebook):
        raise TypeError(f"rules is a {type(rules).__name__}; give the result of polykern.sparse.rulebook")
    if "torch" in sys.modules and _torch.autocast.is_active():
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
