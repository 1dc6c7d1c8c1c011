"""PyTorch3D's sampling, neighbour search and Chamfer loss (`pytorch3d.ops` and `pytorch3d.loss`)."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _fps, _neighbors
from .._rows import gather
from ._shared import as_float, expect_axes, is_padding

__all__ = [
    "_KNN",
    "ball_query",
    "chamfer_distance",
    "knn_gather",
    "knn_points",
    "masked_gather",
    "sample_farthest_points",
]


class KNN(NamedTuple):
    """Distances and indices, `[B, P1, K]`, and the neighbours themselves if they were asked for."""

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


_KNN = KNN


def sample_farthest_points(
    points: Tensor, lengths: Tensor | None = None, K: int | list[int] | Tensor = 50, random_start_point: bool = False
) -> tuple[Tensor, Tensor]:
    """The samples, `[B, max K, D]` padded with zeros, and their indices, padded with -1."""
    expect_axes("points", points, "B", "P", "D")
    points = as_float("points", points)
    # Only a padded batch may have fewer points than samples.
    if lengths is None and not (isinstance(K, int) and points.shape[1] >= K):
        lengths = torch.full(points.shape[:1], points.shape[1], device=points.device)
    indices = _fps.fps(points, K, lengths=lengths, start="random" if random_start_point else 0)
    return gather(points, indices), indices


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """The `K` nearest of `p2` to each of `p1`, nearest first. Missing ones have index 0 and distance 0.

    Distances are squared with `norm=2`, and sums of absolute differences with `norm=1`.
    """
    expect_axes("p1", p1, "B", "P1", "D")
    found, dists = _neighbors.knn(p2, p1, K, lengths=lengths2, query_lengths=lengths1, squared=True, norm=norm)
    if lengths1 is not None or lengths2 is not None or p2.shape[1] < K:
        # A bad cloud's NaN is kept, and so is a real neighbour's distance that overflows.
        dists = dists.masked_fill(dists.isinf() & (found < 0), 0)
    indices = found.clamp(min=0)
    return KNN(dists, indices, knn_gather(p2, indices, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The rows of `x`, `[B, M, U]`, at the indices of `knn_points`, with zeros where a cloud has too few."""
    expect_axes("x", x, "B", "M", "U")
    expect_axes("idx", idx, "B", "L", "K")
    if lengths is not None or x.shape[1] < idx.shape[2]:
        rank = torch.arange(idx.shape[2], device=idx.device)
        idx = idx.masked_fill(rank >= (x.shape[1] if lengths is None else lengths.view(-1, 1, 1)), -1)
    return masked_gather(x, idx)


def masked_gather(points: Tensor, idx: Tensor) -> Tensor:
    """The rows of `points`, `[B, P, D]`, at the indices of `ball_query` or of sampling, with zeros for -1."""
    expect_axes("points", points, "B", "P", "D")
    rows: Tensor = gather(points, idx)
    return rows


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The first `K` of `p2` nearer than `radius` to each of `p1`. Missing ones have index -1 and distance 0."""
    expect_axes("p1", p1, "B", "P1", "D")
    indices = _neighbors.ball_query(p2, p1, radius, K, lengths=lengths2, query_lengths=lengths1)
    neighbors = gather(p2, indices)
    # Padding may hold NaN, which a mask on the result would not keep out of the gradient.
    centres = p1 if lengths1 is None else p1.masked_fill(is_padding(lengths1, p1.shape[1]).unsqueeze(2), 0)
    squares = torch.nn.functional.mse_loss(neighbors, centres.unsqueeze(2).expand_as(neighbors), reduction="none")
    return KNN(squares.sum(3).masked_fill_(indices < 0, 0), indices, neighbors if return_nn else None)


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None

    @property
    def divisor(self) -> Tensor | int:
        return max(self.points.shape[1], 1) if self.lengths is None else self.lengths.clamp(min=1)


def _clouds(name: str, points: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(points, "points_padded"):
        return _Clouds(points.points_padded(), points.num_points_per_cloud(), points.normals_padded())
    if not isinstance(points, Tensor):
        raise ValueError(f"{name} is a {type(points).__name__}; give a tensor or Pointclouds")
    expect_axes(name, points, "B", "P", "D")
    if normals is not None:
        expect_axes(f"{name}_normals", normals, "B", "P", "D")
    return _Clouds(points, lengths, normals)


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The Chamfer loss of two padded batches or `Pointclouds`, and that of their normals or None.

    With `point_reduction=None` each is a pair of per-point losses, or one tensor if `single_directional`.
    """
    first, second = _clouds("x", x, x_lengths, x_normals), _clouds("y", y, y_lengths, y_normals)
    has_normals = first.normals is not None and second.normals is not None
    _check_reductions(batch_reduction, point_reduction, has_normals)
    if weights is not None and (weights.shape != first.points.shape[:1] or bool((weights < 0).any())):
        raise ValueError(f"weights is {weights.tolist()}; give one weight of 0 or more for each pair")
    if point_reduction == "mean" and not single_directional and not has_normals:
        lengths: dict[str, Any] = {"x_lengths": first.lengths, "y_lengths": second.lengths}
        costs = _neighbors.chamfer(first.points, second.points, norm=norm, **lengths)
        return _over_batch(costs if weights is None else costs * weights, weights, batch_reduction), None
    directions = [(first, second)] if single_directional else [(first, second), (second, first)]

    def reduce(losses: tuple[Tensor, ...]) -> Any:
        if weights is not None:
            losses = tuple(loss * weights.unsqueeze(1) for loss in losses)
        if point_reduction is None:
            return losses[0] if single_directional else losses
        if point_reduction == "max":
            return _over_batch(torch.cat(losses, 1).amax(1), weights, batch_reduction)
        totals = [loss.sum(1) for loss in losses]
        if point_reduction == "mean":
            totals = [total / source.divisor for total, (source, _) in zip(totals, directions, strict=True)]
        return _over_batch(sum(totals[1:], totals[0]), weights, batch_reduction)

    distances, angles = zip(*(_one_way(*direction, norm, abs_cosine) for direction in directions), strict=True)
    return reduce(distances), reduce(angles) if has_normals else None


def _over_batch(costs: Tensor, weights: Tensor | None, reduction: str | None) -> Tensor:
    """Reduces the pairs' costs, which are weighted already."""
    if reduction is None:
        return costs
    if reduction == "sum" or len(costs) == 0:
        return costs.sum()
    return costs.mean() if weights is None else costs.sum() / weights.sum().where(weights.any(), 1)


def _check_reductions(batch: str | None, point: str | None, has_normals: bool) -> None:
    if batch not in ("mean", "sum", None):
        raise ValueError(f"batch_reduction must be one of 'mean', 'sum' and None, not {batch!r}")
    if point not in ("mean", "sum", "max", None):
        raise ValueError(f"point_reduction must be one of 'mean', 'sum', 'max' and None, not {point!r}")
    if point is None and batch is not None:
        raise ValueError(f"batch_reduction is {batch!r}, but point_reduction is None; set both to None")
    if point == "max" and has_normals:
        raise ValueError("point_reduction is 'max', which has no loss for normals; leave the normals out")


def _one_way(source: _Clouds, target: _Clouds, norm: int, abs_cosine: bool) -> tuple[Tensor, Tensor | None]:
    """Each source point's distance to its nearest target, and their normals' cosine distance."""
    nearest = knn_points(source.points, target.points, source.lengths, target.lengths, norm)
    if source.normals is None or target.normals is None:
        return nearest.dists.squeeze(2), None
    partners = knn_gather(target.normals, nearest.idx, target.lengths)[:, :, 0]
    cosine = torch.nn.functional.cosine_similarity(source.normals, partners, dim=2, eps=1e-6)
    angles = 1 - (cosine.abs() if abs_cosine else cosine)
    if source.lengths is not None:
        angles = angles.masked_fill(is_padding(source.lengths, angles.shape[1]), 0)
    return nearest.dists.squeeze(2), angles
