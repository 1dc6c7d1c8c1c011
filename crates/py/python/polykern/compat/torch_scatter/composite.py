"""`torch_scatter.composite`: functions of the values that an index sends to one place. See `scatter`."""

from __future__ import annotations

import torch
from torch import Tensor

from . import _operators
from ._layout import Layout, check_out, from_rows, layout_of, size_of, to_rows
from ._scatter import count

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax among the values with the same index. It has the shape of `src`."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, None, dim_size)
    powers = _below_peaks(src, layout, size)[0].exp()
    return from_rows(powers / _operators.gather(_sums(powers, layout, size), layout.indices), layout, src.size(dim))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each sum."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, None, dim_size)
    shifted = _below_peaks(src, layout, size)[0]
    sums = _operators.gather(_sums(shifted.exp(), layout, size), layout.indices)
    return from_rows(shifted - (sums + eps).log(), layout, src.size(dim))


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each sum of exponentials, and zero where there is no value. Those of `out` take part."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, out, dim_size)
    shifted, peaks = _below_peaks(src, layout, size)
    sums = _sums(shifted.exp(), layout, size)
    is_empty = sums == 0
    logarithms = from_rows((sums.masked_fill(is_empty, 1) + eps).log() + peaks, layout, size)
    is_empty = from_rows(is_empty, layout, size)
    if out is None:
        return logarithms.masked_fill(is_empty, 0)
    check_out(out, logarithms)
    before = out.clone()
    return out.copy_(torch.where(is_empty, before, torch.logaddexp(before, logarithms)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviations. The sums of squared deviations are added to `out` first, if that is given."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, out, dim_size)
    rows = to_rows(src if src.is_floating_point() else src.float(), layout)
    means, _ = _operators.scatter(rows, layout.indices, "mean", size * layout.groups)
    squares = from_rows(_sums((rows - _operators.gather(means, layout.indices)).square(), layout, size), layout, size)
    if out is not None:
        check_out(out, squares)
        squares = out.add_(squares)
    freedom = (count(src, index, dim, size) - int(unbiased)).clamp(min=1)
    divisor = freedom.to(torch.promote_types(squares.dtype, torch.float32)) + 1e-6
    return (squares / divisor).sqrt().to(squares.dtype)


def _sums(rows: Tensor, layout: Layout, size: int) -> Tensor:
    return _operators.add(rows, layout.indices, size * layout.groups)


def _below_peaks(src: Tensor, layout: Layout, size: int) -> tuple[Tensor, Tensor]:
    """The rows less their targets' maxima, and those maxima. No result depends on them, so they have no gradient."""
    if not src.is_floating_point():
        raise ValueError("src holds integers; convert it to a float type")
    rows = to_rows(src, layout)
    peaks, _ = _operators.scatter(rows.detach(), layout.indices, "max", size * layout.groups)
    peaks = peaks.nan_to_num(0.0, 0.0, 0.0)
    return rows - _operators.gather(peaks, layout.indices), peaks
