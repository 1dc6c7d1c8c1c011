"""What several drop-ins need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def only(name: str, value: Any, supported: Any) -> None:
    """Refuses an option of the original that would change the result in a way that polykern does not offer."""
    if value != supported:
        raise NotImplementedError(f"{name}={value!r} is not supported by polykern; use {name}={supported!r}")


def expect_axes(name: str, tensor: Tensor, *axes: str) -> None:
    if tensor.ndim != len(axes):
        raise ValueError(f"{name} has shape {list(tensor.shape)}; give [{', '.join(axes)}]")


def as_float(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        raise TypeError(f"{name} has type {tensor.dtype}; convert it to float32")
    return tensor.float()


def write_into(out: Tensor, values: Tensor) -> None:
    """Fills a tensor that the caller of an extension allocated, whatever shape it has given to those elements."""
    if out.numel() != values.numel():
        raise ValueError(f"the tensor for the result has shape {list(out.shape)}; give {list(values.shape)}")
    out.detach().copy_(values.detach().reshape(out.shape))


def gradients(function: Callable[..., Tensor], incoming: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """An extension's backward function, by running its forward function again."""
    inputs = tuple(each.detach().requires_grad_() for each in inputs)
    with torch.enable_grad():
        return torch.autograd.grad(function(*inputs), inputs, incoming)


def is_padding(lengths: Tensor, size: int) -> Tensor:
    """`[B, size]`: which rows of a padded batch lie beyond their item's length."""
    return torch.arange(size, device=lengths.device) >= lengths.unsqueeze(1)
