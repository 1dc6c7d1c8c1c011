"""The native operations on rows, in a form that TorchScript compiles. Eager calls go around the dispatcher."""

from __future__ import annotations

import torch
from torch import Tensor

from ... import _rows
from ..._operator import run
from ..._torch import operators as _registered  # noqa: F401


def gather(features: Tensor, indices: Tensor) -> Tensor:
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        rows: Tensor = torch.ops.polykern.gather(features, indices, None, None, None)
    else:
        rows = _rows.gather(features, indices)
    return rows


def add(rows: Tensor, indices: Tensor, size: int) -> Tensor:
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        sums: Tensor = torch.ops.polykern.scatter_add(_widened(rows), indices, size, False, False)
    else:
        sums = _rows.scatter_add(_widened(rows), indices, size=size)
    return _like(sums, rows)


def scatter(rows: Tensor, indices: Tensor, reduce: str, size: int) -> tuple[Tensor, Tensor]:
    """The values, and for a maximum or minimum the row that each came from, or -1."""
    wide = _widened(rows)
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        values, trace = torch.ops.polykern.scatter_reduce(wide, indices, reduce, size, None, None, None)
    else:
        values, trace = run(_rows._scatter_reduce, {"rows": wide, "indices": indices, "reduce": reduce, "size": size})
    return _like(values, rows), trace


def segment(rows: Tensor, offsets: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """As `scatter`. Rows before the first offset and after the last are left out."""
    wide = _widened(rows)
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        values, trace = torch.ops.polykern.segment_reduce(wide, None, offsets, reduce, True)
    else:
        arguments = {"rows": wide, "offsets": offsets, "reduce": reduce, "partial": True}
        values, trace = run(_rows._segment_reduce, arguments)
    return _like(values, rows), trace


def _widened(rows: Tensor) -> Tensor:
    """Booleans and small integers are reduced as int32."""
    return rows if rows.is_floating_point() or rows.element_size() >= 4 else rows.to(torch.int32)


def _like(values: Tensor, rows: Tensor) -> Tensor:
    return values if values.dtype == rows.dtype else values.to(rows.dtype)
