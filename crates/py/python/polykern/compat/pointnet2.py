"""PointNet++'s operations (`pointnet2_ops.pointnet2_utils`): int32 indices, and features with channels first."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .. import _fps, _neighbors
from .._rows import gather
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
    """`[B, N, 3]` gives `[B, npoint]`, from point 0. Samples beyond the N-th repeat point 0."""
    expect_axes("xyz", xyz, "B", "N", "3")
    samples = _fps.fps(xyz, min(npoint, xyz.shape[1])).int()
    return samples if npoint <= xyz.shape[1] else nn.functional.pad(samples, (0, npoint - xyz.shape[1]))


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, S]` gives `[B, C, S]`."""
    expect_axes("idx", idx, "B", "S")
    return _channels_first(_pick(features, idx))


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, S, K]` gives `[B, C, S, K]`."""
    expect_axes("idx", idx, "B", "S", "K")
    return _channels_first(_pick(features, idx))


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """`[B, S, nsample]`: the first points of `xyz` near each of `new_xyz`, padded with the first one, or with 0."""
    expect_axes("xyz", xyz, "B", "N", "3")
    found = _neighbors.ball_query(xyz, new_xyz, radius, nsample).int()
    return torch.where(found < 0, found[..., :1].clamp(min=0), found)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices, both `[B, n, 3]`, of the three of `known` nearest to each of `unknown`."""
    expect_axes("known", known, "B", "m", "3")
    indices, distances = _neighbors.knn(known.detach(), unknown.detach(), 3)
    return distances, indices.clamp(min=0).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """`[B, C, m]` at `[B, n, 3]`, summed with these weights, gives `[B, C, n]`. The weights get no gradient."""
    expect_axes("idx", idx, "B", "n", "3")
    if weight.ndim > 3:
        raise ValueError(f"weight has shape {list(weight.shape)}; give [B, n, 3]")
    return _channels_first((_pick(features, idx) * weight.detach().unsqueeze(-1)).sum(2))


def _pick(features: Tensor, idx: Tensor) -> Tensor:
    expect_axes("features", features, "B", "C", "N")
    rows: Tensor = gather(features.transpose(1, 2), idx)
    return rows


def _channels_first(values: Tensor) -> Tensor:
    return values.movedim(-1, 1).contiguous()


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
        parts = [gather(xyz, idx) - new_xyz.unsqueeze(2)] if self.use_xyz else []
        if features is not None:
            parts.append(_pick(features, idx))
        return torch.cat([part.movedim(-1, 1) for part in parts], 1).contiguous()


class GroupAll(nn.Module):
    """One group of all points: `[B, 3 + C, 1, N]`."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None) -> Tensor:
        parts = [xyz.transpose(1, 2)] if self.use_xyz or features is None else []
        return torch.cat(parts if features is None else [*parts, features], 1).unsqueeze(2)
