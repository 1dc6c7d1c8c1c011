"""What several drop-ins need."""

from __future__ import annotations

from typing import Any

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
