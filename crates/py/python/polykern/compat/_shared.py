"""What several drop-ins need."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._rows import gather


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


def gather_each(rows: Tensor, indices: Tensor) -> Tensor:
    """From rows `[B, N, C]`, each item's own at `indices` `[B, ...]`: `[B, ..., C]`. An index of -1 gives zeros."""
    items = rows.shape[0]
    if indices.shape[0] != items:
        raise ValueError(
            f"the indices are for {indices.shape[0]} items, but the batch has {items}; give one set for each"
        )
    item = torch.arange(items, device=indices.device).view(items, *[1] * (indices.ndim - 1))
    # With the items interleaved, an index beyond its own item is beyond the whole array, and is reported.
    interleaved = torch.where(indices < 0, indices, item.add(indices, alpha=items))
    picked: Tensor = gather(rows.transpose(0, 1).flatten(0, 1), interleaved)
    return picked
