"""The first PointNet++ extension (`pointnet2._ext`, `pointnet2_ops._ext`), whose functions return their results."""

from __future__ import annotations

from torch import Tensor

from .. import _pointnet, pointnet2

__all__ = [
    "ball_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]

furthest_point_sampling = pointnet2.furthest_point_sample
gather_points = pointnet2.gather_operation
group_points = pointnet2.grouping_operation
gather_points_grad = group_points_grad = _pointnet.group_gradient
three_interpolate = pointnet2.three_interpolate
three_interpolate_grad = _pointnet.interpolate_gradient


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2.ball_query(radius, nsample, xyz, new_xyz)


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    squared, idx = _pointnet.nearest(known, unknown, 3)
    return [squared, idx.clamp_(min=0)]
