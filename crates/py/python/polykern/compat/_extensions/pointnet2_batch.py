"""PointNet++ on dense batches (`pointnet2_batch_cuda`, `pointnet2_cuda`). Results go into the last arguments.

The sizes that come first repeat the tensors' shapes.
"""

from __future__ import annotations

from torch import Tensor

from .. import _pointnet

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def farthest_point_sampling_wrapper(b: int, n: int, m: int, xyz: Tensor, temp: Tensor, idx: Tensor) -> None:
    idx.copy_(_pointnet.farthest(xyz, m))


furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> None:
    _pointnet.write_balls(_pointnet.ball(xyz, new_xyz, radius, nsample), idx)


def gather_points_wrapper(b: int, c: int, n: int, m: int, features: Tensor, idx: Tensor, out: Tensor) -> None:
    _pointnet.group(features, idx, out)


def gather_points_grad_wrapper(b: int, c: int, n: int, m: int, gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    _pointnet.group_gradient(gradient, idx, n, out)


def group_points_wrapper(b: int, c: int, n: int, m: int, k: int, features: Tensor, idx: Tensor, out: Tensor) -> None:
    _pointnet.group(features, idx, out)


def group_points_grad_wrapper(
    b: int, c: int, n: int, m: int, k: int, gradient: Tensor, idx: Tensor, out: Tensor
) -> None:
    _pointnet.group_gradient(gradient, idx, n, out)


def three_nn_wrapper(b: int, n: int, m: int, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor) -> None:
    _pointnet.write_nearest(known, unknown, 3, dist2, idx)


def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, features: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    _pointnet.interpolate(features, idx, weight, out)


def three_interpolate_grad_wrapper(
    b: int, c: int, n: int, m: int, gradient: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    _pointnet.interpolate_gradient(gradient, idx, weight, m, out)
