"""`torch_scatter.scatter`: reductions of the values that an index sends to each place along `dim`.

The index is broadcast to `src`. The result has `dim_size` places, by default the highest index plus one. With `out`,
its values take part in the reduction, and it is changed in place.
"""

from __future__ import annotations

import torch
from torch import Tensor

from . import _operators
from ._layout import argument_from_rows, check_out, from_rows, layout_of, size_of, to_rows

__all__ = ["scatter", "scatter_add", "scatter_max", "scatter_mean", "scatter_min", "scatter_mul", "scatter_sum"]


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values of the reduction "sum", "add", "mul", "mean", "min" or "max"."""
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce not in ("min", "max"):
        raise ValueError(f"reduce is '{reduce}'; use 'sum', 'add', 'mul', 'mean', 'min' or 'max'")
    if out is None:
        return _reduced(src, index, dim, dim_size, reduce)
    return _extreme(src, index, dim, out, dim_size, reduce)[0]


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sums."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, out, dim_size)
    sums = from_rows(_operators.add(to_rows(src, layout), layout.indices, size * layout.groups), layout, size)
    if out is None:
        return sums
    check_out(out, sums)
    return out.add_(sums)


scatter_add = scatter_sum


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The means, rounded down for integers. The values of `out` are added to the sums, but are not counted."""
    if out is None:
        return _reduced(src, index, dim, dim_size, "mean")
    counts = count(src, index, dim, out.size(dim)).clamp(min=1)
    sums = scatter_sum(src, index, dim, out, None)
    return sums.div_(counts) if sums.is_floating_point() else sums.div_(counts, rounding_mode="floor")


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The products, and one where there is no value."""
    layout, size = layout_of(src, index, dim), size_of(index, dim, out, dim_size)
    products = from_rows(_products(to_rows(src, layout), layout.indices, size * layout.groups), layout, size)
    if out is None:
        return products
    check_out(out, products)
    return out.mul_(products)


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The minima, and their first places along `dim`. With no value they are zero and `src.size(dim)`."""
    return _extreme(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima, and their first places along `dim`. With no value they are zero and `src.size(dim)`."""
    return _extreme(src, index, dim, out, dim_size, "max")


def count(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """How many values go to each place, as int32 that broadcasts to the result."""
    shape = [1] * src.dim()
    if index.dim() == 1:
        shape[dim] = src.size(dim)
    else:
        shape = [src.size(axis) if axis < index.dim() or axis == dim % src.dim() else 1 for axis in range(src.dim())]
    return scatter_sum(torch.ones(shape, dtype=torch.int32, device=src.device), index, dim, None, size)


def _reduced(src: Tensor, index: Tensor, dim: int, dim_size: int | None, reduce: str) -> Tensor:
    layout, size = layout_of(src, index, dim), size_of(index, dim, None, dim_size)
    values, _ = _operators.scatter(to_rows(src, layout), layout.indices, reduce, size * layout.groups)
    return from_rows(values, layout, size)


def _extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    layout, size, none = layout_of(src, index, dim), size_of(index, dim, out, dim_size), src.size(dim)
    values, trace = _operators.scatter(to_rows(src, layout), layout.indices, reduce, size * layout.groups)
    values, places = from_rows(values, layout, size), argument_from_rows(trace, layout, size, none)
    if out is None:
        return values, places
    check_out(out, values)
    keeps = (places == none) | (values <= out if reduce == "max" else values >= out)
    return out.copy_(torch.where(keeps, out, values)), places.masked_fill(keeps, none)


def _products(rows: Tensor, indices: Tensor, size: int) -> Tensor:
    """Each step doubles the sorted rows that a running product covers. PyTorch's own would not repeat on a GPU."""
    shape = [-1] + [1] * (rows.dim() - 1)
    targets, order = indices.sort(dim=0, stable=True)
    running, covered = _operators.gather(rows, order), 1
    while covered < targets.size(0):
        continues = (targets[covered:] == targets[:-covered]).view(shape)
        earlier = running[:-covered].masked_fill(~continues, 1)
        running, covered = torch.cat([running[:covered], running[covered:] * earlier]), 2 * covered
    _, last = _operators.scatter(torch.arange(targets.size(0), device=targets.device), targets, "max", size)
    return _operators.gather(running, last).masked_fill((last < 0).view(shape), 1)
