"""mmcv's fork of PointNet++, and its Chamfer distance. mmcv's wrappers give the sizes by keyword."""

from __future__ import annotations

import torch
from torch import Tensor

from ... import _pointnet
from ..._pairs import Pairs
from ..._shared import expect_axes
from .. import chamfer, pointnet2_stack


def furthest_point_sampling_forward(points: Tensor, temp: Tensor, idx: Tensor, b: int, n: int, m: int) -> None:
    idx.copy_(_pointnet.farthest(points, m))


def furthest_point_sampling_with_dist_forward(
    distances: Tensor, temp: Tensor, idx: Tensor, b: int, n: int, m: int
) -> None:
    """The textbook loop in PyTorch, on `[B, N, N]` distances that need not come from coordinates."""
    expect_axes("points_dist", distances, "B", "N", "N")
    items = torch.arange(b, device=idx.device)
    picks, nearest = [torch.zeros_like(items)], temp
    for _ in range(m - 1):
        nearest = torch.fmin(nearest, distances[items, picks[-1]])
        picks.append(nearest.argmax(1))
    idx.copy_(torch.stack(picks, 1)[:, :m])


def ball_query_forward(
    centres: Tensor,
    xyz: Tensor,
    idx: Tensor,
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
) -> None:
    """Points nearer than `min_radius` are left out, except for those at the centre itself."""
    if min_radius == 0:
        _pointnet.write_balls(_pointnet.ball(xyz, centres, max_radius, nsample), idx)
        return
    items = torch.arange(b + 1, device=xyz.device)
    pairs = Pairs.within(
        xyz.flatten(0, 1), centres.flatten(0, 1), max_radius, offsets=items * n, query_offsets=items * m
    )
    squared = pairs.squared()
    pairs = pairs.select((squared == 0) | (squared >= min_radius**2))
    found = pairs.table((pairs.point % n).int(), nsample, -1).view(idx.shape)
    _pointnet.write_balls(torch.maximum(found, found[..., :1]), idx)


def stack_ball_query_forward(
    centres: Tensor, centre_counts: Tensor, xyz: Tensor, counts: Tensor, idx: Tensor, max_radius: float, nsample: int
) -> None:
    sizes = len(counts), len(centres)
    pointnet2_stack.ball_query_wrapper(*sizes, max_radius, nsample, centres, centre_counts, xyz, counts, idx)


def knn_forward(xyz: Tensor, centres: Tensor, idx: Tensor, dist2: Tensor, b: int, n: int, m: int, nsample: int) -> None:
    """A missing neighbour has index 0."""
    squared, found = _pointnet.nearest(xyz, centres, nsample)
    dist2.copy_(squared)
    torch.clamp(found, min=0, out=idx)


def three_nn_forward(unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor, b: int, n: int, m: int) -> None:
    knn_forward(known, unknown, idx, dist2, b, m, n, 3)


def group_points_forward(
    features: Tensor, idx: Tensor, out: Tensor, b: int, c: int, n: int, npoints: int, nsample: int = 1
) -> None:
    _pointnet.group(features, idx, out)


def group_points_backward(
    gradient: Tensor, idx: Tensor, out: Tensor, b: int, c: int, n: int, npoints: int, nsample: int = 1
) -> None:
    _pointnet.group_gradient(gradient, idx, n, out)


gather_points_forward = group_points_forward
gather_points_backward = group_points_backward


def stack_group_points_forward(
    features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor, out: Tensor, b: int, c: int, m: int, nsample: int
) -> None:
    pointnet2_stack.group_points_wrapper(b, m, c, nsample, features, counts, idx, idx_counts, out)


def stack_group_points_backward(
    gradient: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    counts: Tensor,
    out: Tensor,
    b: int,
    c: int,
    m: int,
    n: int,
    nsample: int,
) -> None:
    pointnet2_stack.group_points_grad_wrapper(b, m, c, n, nsample, gradient, idx, idx_counts, counts, out)


def three_interpolate_forward(
    features: Tensor, idx: Tensor, weight: Tensor, out: Tensor, b: int, c: int, m: int, n: int
) -> None:
    _pointnet.interpolate(features, idx, weight, out)


def three_interpolate_backward(
    gradient: Tensor, idx: Tensor, weight: Tensor, out: Tensor, b: int, c: int, n: int, m: int
) -> None:
    _pointnet.interpolate_gradient(gradient, idx, weight, m, out)


def chamfer_distance_forward(x: Tensor, y: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor) -> None:
    chamfer.forward(x, y, dist1, dist2, idx1, idx2)


def chamfer_distance_backward(
    x: Tensor, y: Tensor, idx1: Tensor, idx2: Tensor, graddist1: Tensor, graddist2: Tensor, x_out: Tensor, y_out: Tensor
) -> None:
    chamfer.backward(x, y, x_out, y_out, graddist1, graddist2, idx1, idx2)
