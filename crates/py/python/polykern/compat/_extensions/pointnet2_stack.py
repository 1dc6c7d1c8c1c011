"""PointNet++ on stacked batches (OpenPCDet's `pointnet2_stack_cuda`). Results go into the last arguments."""

from __future__ import annotations

from itertools import accumulate

import torch
from torch import Tensor

from ..._rows import gather, scatter_add
from .. import _pointnet
from .._pairs import Pairs
from . import _stacked
from ._vector_pool import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)
from .pointnet2_batch import farthest_point_sampling_wrapper, furthest_point_sampling_wrapper

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, temp: Tensor, counts: Tensor, idx: Tensor, sample_counts: Tensor
) -> None:
    idx.copy_(_pointnet.farthest_packed(xyz, [0, *accumulate(counts.tolist())], sample_counts.tolist()))


def ball_query_wrapper(
    b: int,
    m: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_counts: Tensor,
    xyz: Tensor,
    counts: Tensor,
    idx: Tensor,
) -> None:
    """Indices count from the start of their cloud."""
    clouds = _stacked.clouds(counts, new_counts, m)
    # An untrained PV-RCNN puts some centres at infinity or NaN, and the original finds nothing there.
    centres = new_xyz.detach().nan_to_num(torch.finfo(new_xyz.dtype).max)
    _write_balls(_pointnet.ball(xyz, centres, radius, nsample, **clouds.layout) - clouds.starts, idx)


def voxel_query_wrapper(
    m: int,
    depth: int,
    height: int,
    width: int,
    nsample: int,
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> None:
    """A ball query among the voxels of a window, in the grid's order. `point_indices` has each cell's row of `xyz`."""
    cells = (point_indices >= 0).nonzero()
    rows = point_indices[tuple(cells.T)]
    items = torch.arange(len(point_indices) + 1, device=cells.device)
    query_items, by_item = new_coords[:, 0].long().sort(stable=True)
    layout = {
        "offsets": torch.searchsorted(cells[:, 0].contiguous(), items),
        "query_offsets": torch.searchsorted(query_items, items),
    }
    pairs = Pairs.within(xyz[rows], new_xyz[by_item], radius, **layout)
    apart = (cells[pairs.point, 1:] - new_coords[by_item[pairs.query], 1:]).abs()
    pairs = pairs.select(
        (apart <= apart.new_tensor([z_range, y_range, x_range])).all(1) & (pairs.squared() <= radius**2)
    )
    found = pairs.table(rows[pairs.point].int(), nsample, -1)[by_item.argsort()]
    _write_balls(torch.where(found < 0, found[:, :1], found), idx)


def _write_balls(found: Tensor, idx: Tensor) -> None:
    """Here an empty ball has -1 in its first slot."""
    idx[:, :1] = -1
    _pointnet.write_balls(found, idx)


def _rows(idx: Tensor, idx_counts: Tensor, counts: Tensor) -> Tensor:
    # The wrapper gives an empty ball index 0, which an empty cloud does not have.
    return idx + _stacked.clouds(counts, idx_counts, len(idx)).first_rows


def group_points_wrapper(
    b: int, m: int, c: int, k: int, features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor, out: Tensor
) -> None:
    out.copy_(gather(features, _rows(idx, idx_counts, counts)).transpose(1, 2))


def group_points_grad_wrapper(
    b: int,
    m: int,
    c: int,
    n: int,
    k: int,
    gradient: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    counts: Tensor,
    out: Tensor,
) -> None:
    scatter_add(gradient.transpose(1, 2), _rows(idx, idx_counts, counts), out=out)


def three_nn_wrapper(
    unknown: Tensor, unknown_counts: Tensor, known: Tensor, known_counts: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """Indices count from the start of all clouds."""
    clouds = _stacked.clouds(known_counts, unknown_counts, len(unknown))
    squared, found = _pointnet.nearest(known, unknown, 3, **clouds.layout)
    dist2.copy_(squared)
    torch.maximum(found, clouds.starts.clamp(max=len(known) - 1), out=idx)


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    out.copy_(_pointnet.interpolate_rows(features, idx, weight))


three_interpolate_grad_wrapper = _pointnet.interpolate_rows_gradient
