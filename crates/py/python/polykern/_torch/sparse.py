"""Rulebooks and sparse convolution as PyTorch operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from ..sparse._rulebook import is_symmetric
from .operator import Operator

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
_in_autocast = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


def _fake_rulebook(
    coords: Tensor,
    _spatial_shape: Sequence[int],
    kernel_size: Sequence[int],
    _stride: Sequence[int],
    _padding: Sequence[int],
    dilation: Sequence[int],
    _output_padding: Sequence[int],
    submanifold: bool,
    _transposed: bool,
) -> list[Tensor]:
    def side(rows: Any) -> list[Tensor]:
        offsets = math.prod(kernel_size)
        shapes: list[Any] = [(rows, coords.shape[1]), (rows, offsets)]
        if coords.is_cuda:
            # `Tiles::length` in the Rust crate.
            shapes.append(((rows + 31) // 32 * (33 * offsets + 32 + (offsets + 31) // 32) + offsets,))
        return [coords.new_empty(shape, dtype=torch.int32) for shape in shapes]

    outputs = side(coords.shape[0] if submanifold else torch.library.get_ctx().new_dynamic_size())
    return outputs if is_symmetric(kernel_size, dilation, submanifold) else outputs + side(coords.shape[0])


rulebook = Operator(
    "sparse_rulebook(Tensor coords, int[] spatial_shape, int[] kernel_size, int[] stride, int[] padding, "
    "int[] dilation, int[] output_padding, bool submanifold, bool transposed) -> Tensor[]",
    _native.sparse_rulebook,
    _fake_rulebook,
)


def _fake_conv(features: Any, weight: Any, gradient: Any, _bias: Any, *links: Any) -> Any:
    _forward, _backward, kernel_size, in_rows, out_rows, _allow_tf32 = links
    if gradient is None:
        return features.new_empty((out_rows, weight.shape[0]))
    if features is None:
        return gradient.new_empty((in_rows, weight.shape[-1]))
    return features.new_empty((gradient.shape[1], *kernel_size, features.shape[1]))


def _setup_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3], *inputs[4:6])
    ctx.options = inputs[6:]


def _conv_backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    """The operator gives the derivative of one trilinear form by its missing factor. So do its own gradients."""
    *given, forward, backward = ctx.saved_tensors
    factors = [incoming.contiguous() if factor is None else factor for factor in given]
    gradients = [
        conv(*factors[:at], None, *factors[at + 1 :], None, forward, backward, *ctx.options)
        if given[at] is not None and ctx.needs_input_grad[at]
        else None
        for at in range(3)
    ]
    return (*gradients, incoming.sum(0) if ctx.needs_input_grad[3] else None, *[None] * 6)


conv = Operator(
    "sparse_conv(Tensor? features, Tensor? weight, Tensor? gradient, Tensor? bias, Tensor forward, Tensor? backward, "
    "int[] kernel_size, SymInt in_rows, SymInt out_rows, bool allow_tf32) -> Tensor",
    _native.sparse_conv,
    _fake_conv,
    setup=_setup_conv,
    backward=_conv_backward,
)


def autocast(*values: Any) -> Sequence[Any]:
    """The values as `torch.autocast` would hand them to a dense convolution."""
    if not _in_autocast():
        return values
    return [
        value.to(torch.get_autocast_dtype(value.device.type))
        if isinstance(value, Tensor) and value.dtype in _CASTABLE and torch.is_autocast_enabled(value.device.type)
        else value
        for value in values
    ]
