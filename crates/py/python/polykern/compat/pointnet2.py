"""PointNet++'s operations (`pointnet2_ops.pointnet2_utils`): int32 indices, and features with channels first."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from . import _pointnet
from ._shared import expect_axes

__all__ = [
    "GroupAll",
    "QueryAndGroup",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """`[B, N, 3]` gives `[B, npoint]`, from point 0. Points within 0.032 of the origin count as padding."""
    return _pointnet.farthest(xyz, npoint, skip_padding=True)


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, S]` gives `[B, C, S]`."""
    expect_axes("idx", idx, "B", "S")
    return _pointnet.group(features, idx)


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, S, K]` gives `[B, C, S, K]`."""
    expect_axes("idx", idx, "B", "S", "K")
    return _pointnet.group(features, idx)


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """`[B, S, nsample]`: the first points of `xyz` near each of `new_xyz`, padded with the first one, or with 0."""
    expect_axes("xyz", xyz, "B", "N", "3")
    return _pointnet.ball(xyz, new_xyz, radius, nsample).clamp_(min=0)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices, both `[B, n, 3]`, of the three of `known` nearest to each of `unknown`."""
    expect_axes("known", known, "B", "m", "3")
    squared, indices = _pointnet.nearest(known, unknown, 3)
    return squared.sqrt_(), indices.clamp_(min=0)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """`[B, C, m]` at `[B, n, 3]`, summed with these weights, gives `[B, C, n]`. The weights get no gradient."""
    expect_axes("idx", idx, "B", "n", "3")
    if weight.ndim > 3:
        raise ValueError(f"weight has shape {list(weight.shape)}; give [B, n, 3]")
    return _pointnet.interpolate(features, idx, weight)


class QueryAndGroup(nn.Module):
    """Groups the points near each centre: `[B, 3 + C, S, nsample]`, with coordinates relative to the centre first."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius = radius
        self.nsample = nsample
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("features is None and use_xyz is False, which leaves nothing to group; give one of them")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        parts = [] if features is None else [_pointnet.group(features, idx)]
        if self.use_xyz:
            parts.insert(0, _pointnet.group(xyz.transpose(1, 2), idx) - new_xyz.transpose(1, 2).unsqueeze(3))
        return torch.cat(parts, 1).contiguous()


class GroupAll(nn.Module):
    """One group of all points: `[B, 3 + C, 1, N]`."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None) -> Tensor:
        parts = [xyz.transpose(1, 2)] if self.use_xyz or features is None else []
        return torch.cat(parts if features is None else [*parts, features], 1).unsqueeze(2)
