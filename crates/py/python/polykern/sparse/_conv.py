"""Convolution over a rulebook."""

from __future__ import annotations

from .. import _native, _torch
from .._arrays import Array, has_tensor
from ._rulebook import Rulebook


def conv(
    features: Array, weight: Array, rules: Rulebook, *, bias: Array | None = None, allow_tf32: bool = False
) -> Array:
    """Convolves `features`, `[N, in]`, with `weight`, `[out, *kernel_size, in]`: a row for each of `rules.out_coords`.

    The result equals a dense cross-correlation at those sites, and has gradients for `features`, `weight` and `bias`.
    These share one type; half precision is summed in float32. Under `torch.autocast` they are cast as for `conv3d`.
    `allow_tf32` lets a GPU round float32 factors to 10 bits of mantissa and use its tensor cores.
    """
    return _product(features, weight, None, bias, rules, allow_tf32)


def conv_input_gradient(gradient: Array, weight: Array, rules: Rulebook, *, allow_tf32: bool = False) -> Array:
    """The gradient of `conv`'s `features`, from the `gradient` of its result, for callers without autograd."""
    return _product(None, weight, gradient, None, rules, allow_tf32)


def conv_weight_gradient(features: Array, gradient: Array, rules: Rulebook, *, allow_tf32: bool = False) -> Array:
    """The gradient of `conv`'s `weight`, from the `gradient` of its result, for callers without autograd."""
    return _product(features, None, gradient, None, rules, allow_tf32)


def _product(features: Array, weight: Array, gradient: Array, bias: Array, rules: Rulebook, allow_tf32: bool) -> Array:
    if not isinstance(rules, Rulebook):
        raise TypeError(f"rules is a {type(rules).__name__}; give the result of polykern.sparse.rulebook")
    if has_tensor(features, weight, gradient, bias):
        sparse = _torch.sparse
        return sparse.conv(*sparse.autocast(features, weight, gradient, bias), *rules._links, bool(allow_tf32))
    return _native.sparse_conv(features, weight, gradient, bias, *rules._links, bool(allow_tf32))
