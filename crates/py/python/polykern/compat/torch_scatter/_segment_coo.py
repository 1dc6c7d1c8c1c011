"""`torch_scatter.segment_coo`: scatters along the last axis of the index, whose axes are the first of `src`."""

from __future__ import annotations

from torch import Tensor

from . import _operators
from ._layout import check_out, from_rows, layout_for_gather, to_rows
from ._scatter import scatter, scatter_max, scatter_mean, scatter_min, scatter_sum

__all__ = [
    "gather_coo",
    "segment_add_coo",
    "segment_coo",
    "segment_max_coo",
    "segment_mean_coo",
    "segment_min_coo",
    "segment_sum_coo",
]


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """The values of the reduction "sum", "add", "mean", "min" or "max"."""
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """See `scatter_sum`."""
    return scatter_sum(src, index, index.dim() - 1, out, dim_size)


segment_add_coo = segment_sum_coo


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """See `scatter_mean`."""
    return scatter_mean(src, index, index.dim() - 1, out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """See `scatter_min`."""
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """See `scatter_max`."""
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The values of `src` at the index, written to `out` if that is given."""
    layout = layout_for_gather(src, index)
    picked = from_rows(_operators.gather(to_rows(src, layout), layout.indices), layout, index.size(-1))
    if out is None:
        return picked
    check_out(out, picked)
    return out.copy_(picked)
