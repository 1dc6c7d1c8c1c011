"""Farthest point sampling as a PyTorch operator."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, real_dtype


def _share(ratio: float, size: int) -> int:
    """The least k for which k / size reaches the ratio."""
    return next((k for k in range(max(math.floor(ratio * size) - 1, 0), size) if k / size >= ratio), size)


def _fake_fps(
    points: Tensor,
    k: list[int] | None,
    ratio: list[float] | None,
    _each: bool,
    lengths: Tensor | None,
    offsets: Tensor | None,
    _start: int,
    _starts: Tensor | None,
    _seed: Tensor | None,
    radii: bool,
) -> list[Tensor]:
    size = points.shape[-2]
    width: Any = 0
    if offsets is None and k is not None:
        for count in k if lengths is not None or size > 0 else []:
            width = torch.sym_max(width, count)  # type: ignore[no-untyped-call]
    elif offsets is None and lengths is None and ratio is not None and isinstance(size, int):
        width = _share(max(ratio, default=0), size)
    else:
        width = torch.library.get_ctx().new_dynamic_size()
    shape = (*points.shape[:-2], width)
    return [points.new_empty(shape, dtype=dtype) for dtype in (torch.int64, real_dtype(points))[: 1 + radii]]


fps = Operator(
    "fps(Tensor points, SymInt[]? k, float[]? ratio, bool each, Tensor? lengths, Tensor? offsets, SymInt start, "
    "Tensor? starts, Tensor? seed, bool radii) -> Tensor[]",
    _native.fps,
    _fake_fps,
)
