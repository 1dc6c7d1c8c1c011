"""What the forks of the PointNet++ extension share: int32 indices, and features with their channels first.

A function with `out` writes there, as the compiled modules do. A gradient is added to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .. import _fps, _neighbors, _rows
from .._planes import add_to_planes, gather_planes, gather_planes_into
from ._shared import expect_axes

# The first PointNet++ kernel takes a point for padding if its squared length is at most 1e-3.
_PADDING_RADIUS = 1e-3**0.5


def farthest(xyz: Tensor, count: int, *, skip_padding: bool = False) -> Tensor:
    """`[B, N, D]` gives `[B, count]`, from point 0. Samples beyond the N-th repeat point 0."""
    expect_axes("xyz", xyz, "B", "N", "3")
    xyz, size = xyz.detach(), xyz.shape[1]
    if skip_padding and count < size:
        is_padding = torch.linalg.vector_norm(xyz, dim=2, keepdim=True) <= _PADDING_RADIUS
        # A copy of the first sample is never the farthest. A cloud with too few other points is just a small one.
        xyz = torch.where(is_padding & (is_padding.sum(1, keepdim=True) <= size - count), xyz[:, :1], xyz)
    samples: Tensor = _fps.fps(xyz, min(count, size)).int()
    return samples if count <= size else nn.functional.pad(samples, (0, count - size))


def farthest_packed(xyz: Tensor, offsets: Sequence[int], counts: Sequence[int]) -> Tensor:
    """The rows of each packed cloud's samples, one cloud after another. Samples beyond its size repeat its first."""
    possible = [min(count, end - start) for count, (start, end) in zip(counts, pairwise(offsets), strict=True)]
    rows: Tensor = _fps.fps(xyz.detach(), possible, offsets=offsets)
    if possible != list(counts):
        parts = zip(rows.split(possible), counts, offsets, strict=False)  # type: ignore[no-untyped-call]
        rows = torch.cat([nn.functional.pad(part, (0, count - len(part)), value=first) for part, count, first in parts])
    return rows.int()


def ball(xyz: Tensor, centres: Tensor, radius: float, count: int, **layout: Tensor) -> Tensor:
    """The first `count` points near each centre, padded with the first of them. An empty ball is all -1."""
    found = _neighbors.ball_query(xyz.detach(), centres.detach(), radius, count, **layout).int()
    # A row rises until its -1s, so its first entry is its lowest.
    return torch.maximum(found, found[..., :1])


def write_balls(found: Tensor, out: Tensor) -> None:
    """An empty ball keeps what the wrapper has put in `out`."""
    torch.where(found < 0, out, found, out=out)


def nearest(known: Tensor, unknown: Tensor, count: int, **layout: Any) -> tuple[Tensor, Tensor]:
    """The squared distances and indices of the `known` nearest to each `unknown`; infinity and -1 if too few."""
    indices, squared = _neighbors.knn(known.detach(), unknown.detach(), count, squared=True, **layout)
    return squared, indices.int()


def write_nearest(known: Tensor, unknown: Tensor, count: int, squared: Tensor, idx: Tensor) -> None:
    """`nearest` on dense batches, where a missing neighbour is point 0."""
    distances, found = nearest(known, unknown, count)
    squared.copy_(distances)
    torch.clamp(found.to(idx.dtype), min=0, out=idx)


def group(features: Tensor, idx: Tensor, out: Tensor | None = None) -> Tensor:
    """`[B, C, N]` at `[B, ...]` gives `[B, C, ...]`."""
    return _gathered(features, idx, None, out)


def group_gradient(gradient: Tensor, idx: Tensor, size: int, out: Tensor | None = None) -> Tensor:
    """The gradient of `group`'s features, which have `size` points."""
    return _scattered(gradient, idx, None, size, out)


def interpolate(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    """`[B, C, m]` at `[B, n, k]`, summed with these weights, gives `[B, C, n]`. The weights get no gradient."""
    return _gathered(features, idx, weight.detach(), out)


def interpolate_gradient(gradient: Tensor, idx: Tensor, weight: Tensor, size: int, out: Tensor | None = None) -> Tensor:
    """The gradient of `interpolate`'s features, which have `size` points."""
    return _scattered(gradient, idx, weight.detach(), size, out)


def interpolate_rows(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """`interpolate` for packed clouds: `[m, C]` at `[n, k]` gives `[n, C]`."""
    rows: Tensor = _rows.interpolate(features, idx, weight.detach())
    return rows


def interpolate_rows_gradient(gradient: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Adds the gradient of `interpolate_rows`'s features to `out`."""
    out.add_(_rows._interpolate_feature_gradient(gradient, idx, weight, len(out), False))


def inverse_distance_weights(distances: Tensor) -> Tensor:
    """The weights with which PointNet++ carries features from the nearest points to others."""
    closeness = (distances + 1e-8).reciprocal()
    return closeness / closeness.sum(-1, keepdim=True)


def _gathered(features: Tensor, idx: Tensor, weight: Tensor | None, out: Tensor | None) -> Tensor:
    if out is None:
        gathered: Tensor = gather_planes(features, idx, weight)
        return gathered
    # Under autocast the features may be of half precision, while the wrapper still allocates float32.
    gather_planes_into(out, features.to(out.dtype), idx, weight)
    return out


def _scattered(gradient: Tensor, idx: Tensor, weight: Tensor | None, size: int, out: Tensor | None) -> Tensor:
    sums: Tensor = add_to_planes(gradient, idx, weight, size)
    return sums if out is None else out.add_(sums)
