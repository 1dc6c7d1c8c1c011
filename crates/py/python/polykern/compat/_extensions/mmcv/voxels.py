"""mmcv's hard and dynamic voxelization, and its pooling of points by voxel."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...._rows import scatter_reduce
from ..._shared import expect_axes, gradients, write_into
from ...spconv.utils import PointToVoxel


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    """Writes the first `voxel_num` rows of the three results, in order of first appearance."""
    expect_axes("points", points, "N", "C")
    found = PointToVoxel(voxel_size.tolist(), coors_range.tolist(), points.shape[1], max_voxels, max_points)(points)
    for out, values in zip((voxels, coors, num_points_per_voxel), found, strict=True):
        write_into(out[: len(values)], values)
    voxel_num.fill_(len(found[0]))


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    """Writes each point's cell as (z, y, x), or three times -1 for a point outside the range."""
    expect_axes("points", points, "N", "C")
    low, high = coors_range.view(2, NDim)
    low, size, extent = torch.stack([low, voxel_size, ((high - low) / voxel_size + 0.5).floor()]).to(points.device)
    cells = ((points[:, :NDim] - low) / size).floor()
    write_into(coors, cells.flip(1).where(((cells >= 0) & (cells < extent)).all(1, keepdim=True), -1))


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: Any) -> list[Tensor]:
    """The pooled features of the sorted cells, those cells, each point's cell or -1, and their numbers of points."""
    expect_axes("coors", coors, "N", "D")
    rows = (coors >= 0).all(1).nonzero()[:, 0]
    cells = coors[rows].long()
    extent = (cells.amax(0) + 1).tolist() if len(cells) > 0 else [1] * coors.shape[1]
    if math.prod(extent) >= 2**63:
        raise ValueError(f"coors spans a grid of {extent} cells; use fewer than 2^63")
    steps, extent = cells.new_tensor([[math.prod(extent[axis + 1 :]) for axis in range(len(extent))], extent])
    keys, inverse, counts = torch.unique((cells * steps).sum(1), return_inverse=True, return_counts=True)
    voxel_of_point = coors.new_full((len(coors),), -1, dtype=torch.int32).index_put_((rows,), inverse.int())
    pooled = scatter_reduce(feats.detach(), voxel_of_point, reduce_type, size=len(keys))
    return [pooled, (keys[:, None] // steps % extent).to(coors.dtype), voxel_of_point, counts.int()]


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: Any,
) -> None:
    size = len(reduced_feats)
    (gradient,) = gradients(
        lambda rows: scatter_reduce(rows, coors_idx, reduce_type, size=size), grad_reduced_feats, feats
    )
    write_into(grad_feats, gradient)
