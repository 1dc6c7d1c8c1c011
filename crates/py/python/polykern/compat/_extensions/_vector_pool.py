"""PV-RCNN++'s part of `pointnet2_stack_cuda`: the points near a centre, pooled into a small grid around it.

The wrappers guess the room that the lists need, and call again if they are told of more.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..._rows import gather, scatter_add, scatter_reduce
from .. import _pointnet
from .._pairs import Pairs
from . import _stacked

_BALL = 1
_MEAN = 0
_LONGEST_LIST = 1000


def _near(xyz: Tensor, counts: Tensor, centres: Tensor, centre_counts: Tensor, reach: float, shape: int) -> Pairs:
    layout = _stacked.layout(counts, centre_counts)
    if shape == _BALL:
        pairs = Pairs.within(xyz, centres, reach, **layout)
        return pairs.select(pairs.squared() <= reach**2)
    pairs = Pairs.within(xyz, centres, reach * 3**0.5, **layout)
    return pairs.select((pairs.step.abs() <= reach).all(1))


def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    counts: Tensor,
    centres: Tensor,
    centre_counts: Tensor,
    lists: Tensor,
    start_and_length: Tensor,
    total: Tensor,
    mean_length: int,
    reach: float,
    nsample: int,
    shape: int,
) -> None:
    pairs = _near(xyz, counts, centres, centre_counts, reach, shape)
    pairs = pairs.first(nsample if 0 < nsample < _LONGEST_LIST else _LONGEST_LIST)
    offsets, room = pairs.offsets(), min(len(lists), len(pairs.point))
    start_and_length.copy_(torch.stack([offsets[:-1], offsets.diff()], 1))
    total.fill_(len(pairs.point))
    lists[:room] = pairs.point[:room]


def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    centres: Tensor,
    cell_centres: Tensor,
    idx: Tensor,
    dist2: Tensor,
    lists: Tensor,
    start_and_length: Tensor,
    m: int,
    cells: int,
) -> None:
    """The three points of its centre's list that are nearest to each cell. The first fills in for missing ones."""
    offsets, query_offsets = _stacked.offsets(start_and_length[:, 1]), cells * torch.arange(m + 1, device=idx.device)
    listed = gather(xyz, lists)
    squared, found = _pointnet.nearest(
        listed, cell_centres.flatten(0, 1), 3, offsets=offsets, query_offsets=query_offsets
    )
    rows = torch.cat([lists, lists.new_full((1,), -1)])
    idx.copy_(rows[torch.where(found < 0, found[:, :1], found)].view_as(idx))
    dist2.copy_(torch.where(found < 0, squared[:, :1], squared).view_as(dist2))


def vector_pool_wrapper(
    xyz: Tensor,
    counts: Tensor,
    features: Tensor,
    centres: Tensor,
    centre_counts: Tensor,
    sums: Tensor,
    step_sums: Tensor,
    cell_counts: Tensor,
    members: Tensor,
    nx: int,
    ny: int,
    nz: int,
    reach: float,
    use_xyz: int,
    room: int,
    nsample: int,
    shape: int,
    pooling: int,
) -> int:
    """Sums each cell's points, or takes its first. `members` gets rows of (point, centre, cell)."""
    pairs, cells = _near(xyz, counts, centres, centre_counts, reach, shape), nx * ny * nz

    def slots(pairs: Pairs) -> Tensor:
        x, y, z = ((pairs.step + reach) / (2 * reach / pairs.step.new_tensor([nx, ny, nz]))).floor().long().T
        return pairs.query * cells + torch.clamp((x * ny + y) * nz + z, 0, cells - 1)

    if pooling != _MEAN:
        slot, order = slots(pairs), torch.arange(len(pairs.point), device=xyz.device)
        pairs = pairs.select(scatter_reduce(order, slot, "min", size=cell_counts.numel())[slot] == order)
    pairs = pairs.first(nsample) if nsample > 0 else pairs
    slot = slots(pairs)
    if len(slot) <= room:
        width = sums.shape[1] // cells
        # The channels are folded to a cell's width: added up for the mean, and otherwise the last ones are kept.
        folds = torch.unflatten(features.detach(), 1, (-1, width))
        folded = folds.sum(1) if pooling == _MEAN else folds[:, -1]
        scatter_add(gather(folded, pairs.point), slot, out=sums.view(-1, width))
        if use_xyz:
            scatter_add(pairs.step, slot, out=step_sums.view(-1, 3))
        cell_counts.copy_(slot.bincount(minlength=cell_counts.numel()).view_as(cell_counts))
        members[: len(slot)] = torch.stack([pairs.point, pairs.query, slot % cells], 1)
    return len(slot)


def vector_pool_grad_wrapper(gradient: Tensor, cell_counts: Tensor, members: Tensor, out: Tensor) -> None:
    cells = cell_counts.shape[1]
    shares = gradient.reshape(-1, gradient.shape[1] // cells) / cell_counts.view(-1, 1).clamp(min=1)
    folded = scatter_add(gather(shares, members[:, 1] * cells + members[:, 2]), members[:, 0], size=len(out))
    torch.unflatten(out, 1, (-1, shares.shape[1])).add_(folded.unsqueeze(1))
