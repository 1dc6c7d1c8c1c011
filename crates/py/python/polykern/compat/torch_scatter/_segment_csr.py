"""`torch_scatter.segment_csr`: reductions between the offsets along the last axis of `indptr`.

The axes of `indptr` are the first of `src`. An `out` is overwritten.
"""

from __future__ import annotations

import torch
from torch import Tensor

from . import _operators
from ._layout import Layout, along_one_axis, argument_from_rows, check_out, from_rows, layout_of, to_rows
from ._segment_coo import gather_coo
from .utils import broadcast

__all__ = [
    "gather_csr",
    "segment_add_csr",
    "segment_csr",
    "segment_max_csr",
    "segment_mean_csr",
    "segment_min_csr",
    "segment_sum_csr",
]


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """The values of the reduction "sum", "add", "mean", "min" or "max", and zero for an empty segment."""
    return _reduce(src, indptr, out, "sum" if reduce == "add" else reduce)[0]


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sums."""
    return segment_csr(src, indptr, out, "sum")


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The means."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The minima and their places, as for `scatter_min`."""
    return _extreme(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The maxima and their places, as for `scatter_max`."""
    return _extreme(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each value of `src`, repeated over its segment. Without `out`, reading the length synchronises with the GPU."""
    dim = indptr.dim() - 1
    if src.size(dim) != _segments(indptr):
        raise ValueError(f"indptr has shape {list(indptr.shape)}; give {src.size(dim) + 1} offsets along its last axis")
    if out is None:
        return gather_coo(src, _as_index(indptr, int(indptr.flatten()[-1]) if indptr.numel() > 0 else 0), None)
    index = _as_index(indptr, out.size(dim))
    picked = gather_coo(src, index, None)
    check_out(out, picked)
    return out.copy_(torch.where(broadcast(index < 0, out, dim), out, picked))


def _reduce(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor, Layout]:
    """The values, and the native trace with its layout."""
    dim, size = indptr.dim() - 1, _segments(indptr)
    if size > 0 and indptr.numel() == size + 1:
        layout = along_one_axis(src, indptr, dim)
        values, trace = _operators.segment(to_rows(src, layout), indptr.flatten(), reduce)
    else:
        layout = layout_of(src, _as_index(indptr, src.size(dim)), dim)
        values, trace = _operators.scatter(to_rows(src, layout), layout.indices, reduce, size * layout.groups)
    values = from_rows(values, layout, size)
    if out is None:
        return values, trace, layout
    check_out(out, values)
    return out.copy_(values), trace, layout


def _extreme(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    values, trace, layout = _reduce(src, indptr, out, reduce)
    return values, argument_from_rows(trace, layout, _segments(indptr), src.size(indptr.dim() - 1))


def _segments(indptr: Tensor) -> int:
    return max(indptr.size(-1) - 1, 0)


def _as_index(indptr: Tensor, length: int) -> Tensor:
    """The segment of each of so many places, or -1."""
    places = torch.arange(length, device=indptr.device).expand(list(indptr.shape[:-1]) + [length])  # noqa: RUF005
    index = torch.searchsorted(indptr.contiguous(), places.contiguous(), right=True) - 1
    return index.masked_fill_(index == _segments(indptr), -1)
