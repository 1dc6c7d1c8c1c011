"""Between a tensor that is indexed along any axis, and rows with one index each.

The indexed axis goes first. The other axes along which the index varies follow, and number the groups. The rest are the
channels. Index `i` of group `g` names row `i * groups + g`, so one that is out of range stays so.
"""

# TorchScript cannot read a named tuple's annotations if they are postponed.
from typing import NamedTuple

import torch
from torch import Tensor

from .utils import broadcast


class Layout(NamedTuple):
    indices: Tensor
    """One for each row."""
    axes: list[int]
    """The tensor's axes in the order above. It is empty if the tensor is rows already."""
    others: list[int]
    """The lengths of all of them but the first."""
    groups: int
    channels: int


def layout_of(src: Tensor, index: Tensor, dim: int) -> Layout:
    """For an index that `broadcast` fits to `src`."""
    if index.dim() == 1 and index.size(0) == src.size(dim):
        return along_one_axis(src, index, dim)
    return _layout(src, broadcast(index, src, dim), dim)


def layout_for_gather(src: Tensor, index: Tensor) -> Layout:
    """For an index whose axes are the first of `src`, and whose last one has a length of its own."""
    dim = index.dim() - 1
    if dim < 0 or dim >= src.dim():
        raise ValueError(f"index has shape {list(index.shape)}; give it from 1 to {src.dim()} axes, the first of src")
    if dim == 0:
        return along_one_axis(src, index, 0)
    shape = list(src.shape)
    shape[dim] = index.size(dim)
    return _layout(src, broadcast(index, src.new_empty(()).expand(shape), dim), dim)


def along_one_axis(src: Tensor, indices: Tensor, dim: int) -> Layout:
    if src.dim() == 1 or (src.dim() == 2 and dim % 2 == 0):
        return Layout(indices, [], [], 1, 1)
    return _with_axes(src, indices, dim % src.dim(), [])


def _layout(src: Tensor, index: Tensor, dim: int) -> Layout:
    dim = dim % src.dim()
    varying: list[int] = []
    for axis in range(src.dim()):
        if axis != dim and index.size(axis) != 1 and (index.stride(axis) != 0 or index.size(axis) == 0):
            varying.append(axis)
        elif axis != dim:
            index = index.narrow(axis, 0, 1)
    if len(varying) == 0:
        return along_one_axis(src, index.flatten(), dim)
    layout = _with_axes(src, index, dim, varying)
    by_group = index.movedim(dim, 0).reshape(index.size(dim), layout.groups)
    rows = torch.arange(layout.groups, device=index.device).add(by_group.long(), alpha=layout.groups)
    indices = rows.masked_fill_(by_group == -1, -1).flatten()
    return Layout(indices, layout.axes, layout.others, layout.groups, layout.channels)


def _with_axes(src: Tensor, indices: Tensor, dim: int, varying: list[int]) -> Layout:
    axes = [dim] + varying  # noqa: RUF005
    groups, channels = 1, 1
    for axis in range(src.dim()):
        if axis in varying:
            groups *= src.size(axis)
        elif axis != dim:
            channels *= src.size(axis)
            axes.append(axis)
    return Layout(indices, axes, [src.size(axis) for axis in axes[1:]], groups, channels)


def to_rows(tensor: Tensor, layout: Layout) -> Tensor:
    if len(layout.axes) == 0:
        return tensor
    return tensor.permute(layout.axes).reshape(tensor.size(layout.axes[0]) * layout.groups, layout.channels)


def from_rows(rows: Tensor, layout: Layout, length: int) -> Tensor:
    """The tensor whose indexed axis has this length."""
    if len(layout.axes) == 0:
        return rows
    shaped = rows.view([length] + layout.others)  # noqa: RUF005
    return shaped.permute([layout.axes.index(axis) for axis in range(len(layout.axes))]).contiguous()


def argument_from_rows(trace: Tensor, layout: Layout, length: int, none: int) -> Tensor:
    """The winning rows as places along the indexed axis, with `none`, its length, in place of -1."""
    places = trace.long() if layout.groups <= 1 else trace.long() // layout.groups
    return from_rows(places.remainder_(none + 1), layout, length)


def size_of(index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> int:
    """The length of the result's indexed axis. Finding it in the index synchronises with the GPU."""
    if out is not None:
        return out.size(dim)
    if dim_size is not None:
        return dim_size
    return int(index.max()) + 1 if index.numel() > 0 else 0


def check_out(out: Tensor, result: Tensor) -> None:
    if out.shape != result.shape or out.dtype != result.dtype:
        raise ValueError(f"out has shape {list(out.shape)}; give {list(result.shape)}, with the type of src")
