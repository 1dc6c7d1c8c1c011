"""PyTorch3D's sampling, neighbour search and Chamfer loss (`pytorch3d.ops` and `pytorch3d.loss`)."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _fps, _neighbors
from .._rows import gather
from ._shared import as_float, expect_axes, only

__all__ = ["ball_query", "chamfer_distance", "knn_gather", "knn_points", "sample_farthest_points"]


class KNN(NamedTuple):
    """Squared distances and indices, `[B, P1, K]`, and the neighbours themselves if they were asked for."""

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def sample_farthest_points(
    points: Tensor, lengths: Tensor | None = None, K: int | list[int] | Tensor = 50, random_start_point: bool = False
) -> tuple[Tensor, Tensor]:
    """The samples, `[B, max K, D]` padded with zeros, and their indices, padded with -1."""
    expect_axes("points", points, "B", "P", "D")
    points = as_float("points", points)
    if lengths is None:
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
    """The `K` nearest of `p2` to each of `p1`, nearest first. Missing ones have index 0 and distance 0."""
    only("norm", norm, 2)
    expect_axes("p1", p1, "B", "P1", "D")
    found, squared = _neighbors.knn(p2, p1, K, lengths=lengths2, query_lengths=lengths1, squared=True)
    indices = found.clamp(min=0)
    # A bad cloud's NaN is kept, and so is a real neighbour's distance that overflows.
    squared = squared.masked_fill(squared.isinf() & (found < 0), 0)
    return KNN(squared, indices, knn_gather(p2, indices, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The rows of `x`, `[B, M, U]`, at the indices of `knn_points`, with zeros where a cloud has too few."""
    expect_axes("x", x, "B", "M", "U")
    expect_axes("idx", idx, "B", "L", "K")
    rank = torch.arange(idx.shape[2], device=idx.device)
    rows: Tensor = gather(x, idx.masked_fill(rank >= (x.shape[1] if lengths is None else lengths.view(-1, 1, 1)), -1))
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
    differences = (neighbors - p1.unsqueeze(2)).masked_fill(indices.unsqueeze(3) < 0, 0)
    return KNN(differences.square().sum(3), indices, neighbors if return_nn else None)


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor
    normals: Tensor | None


def _clouds(name: str, points: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(points, "points_padded"):
        return _Clouds(points.points_padded(), points.num_points_per_cloud(), points.normals_padded())
    expect_axes(name, points, "B", "P", "D")
    if lengths is None:
        lengths = torch.full(points.shape[:1], points.shape[1], device=points.device)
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
    only("norm", norm, 2)
    first, second = _clouds("x", x, x_lengths, x_normals), _clouds("y", y, y_lengths, y_normals)
    has_normals = first.normals is not None and second.normals is not None
    _check_reductions(batch_reduction, point_reduction, has_normals)
    if weights is not None and (weights.shape != first.lengths.shape or bool((weights < 0).any())):
        raise ValueError(f"weights is {weights.tolist()}; give one weight of 0 or more for each pair")
    directions = [(first, second)] if single_directional else [(first, second), (second, first)]

    def reduce(losses: tuple[Tensor, ...]) -> Any:
        if weights is not None:
            losses = tuple(loss * weights.unsqueeze(1) for loss in losses)
        if point_reduction is None:
            return losses[0] if single_directional else losses
        if point_reduction == "max":
            total = torch.cat(losses, 1).amax(1)
        else:
            sizes = [source.lengths.clamp(min=1) if point_reduction == "mean" else 1 for source, _ in directions]
            total = torch.stack([loss.sum(1) / size for loss, size in zip(losses, sizes, strict=True)]).sum(0)
        if batch_reduction != "mean":
            return total if batch_reduction is None else total.sum()
        return total.sum() / (max(len(total), 1) if weights is None else weights.sum().where(weights.any(), 1))

    distances, angles = zip(*(_one_way(source, target, abs_cosine) for source, target in directions), strict=True)
    return reduce(distances), reduce(angles) if has_normals else None


def _check_reductions(batch: str | None, point: str | None, has_normals: bool) -> None:
    if batch not in ("mean", "sum", None):
        raise ValueError(f"batch_reduction is {batch!r}; use 'mean', 'sum' or None")
    if point not in ("mean", "sum", "max", None):
        raise ValueError(f"point_reduction is {point!r}; use 'mean', 'sum', 'max' or None")
    if point is None and batch is not None:
        raise ValueError(f"batch_reduction is {batch!r}, but point_reduction is None; set both to None")
    if point == "max" and has_normals:
        raise ValueError("point_reduction is 'max', which has no loss for normals; leave the normals out")


def _one_way(source: _Clouds, target: _Clouds, abs_cosine: bool) -> tuple[Tensor, Tensor | None]:
    """Each source point's squared distance to its nearest target, and their normals' cosine distance."""
    nearest = knn_points(source.points, target.points, source.lengths, target.lengths)
    if source.normals is None or target.normals is None:
        return nearest.dists[..., 0], None
    partners = knn_gather(target.normals, nearest.idx, target.lengths)[:, :, 0]
    cosine = torch.nn.functional.cosine_similarity(source.normals, partners, dim=2, eps=1e-6)
    padding = torch.arange(cosine.shape[1], device=cosine.device) >= source.lengths.unsqueeze(1)
    return nearest.dists[..., 0], (1 - (cosine.abs() if abs_cosine else cosine)).masked_fill(padding, 0)
