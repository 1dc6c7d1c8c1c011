"""What the forks of the PointNet++ extension share: int32 indices, and features with their channels first.

A function with `out` writes there, as the compiled modules do. A gradient is added to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .. import _fps, _neighbors
from .._rows import gather, scatter_add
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
    # An untrained detector puts some centres at infinity or NaN, and the originals find nothing there.
    centres = centres.detach().nan_to_num(torch.finfo(centres.dtype).max)
    found = _neighbors.ball_query(xyz.detach(), centres, radius, count, **layout).int()
    # A row rises until its -1s, so its first entry is its lowest.
    return torch.maximum(found, found[..., :1])


def write_balls(found: Tensor, out: Tensor) -> None:
    """An empty ball keeps what the wrapper has put in `out`."""
    torch.where(found < 0, out, found, out=out)


def nearest(known: Tensor, unknown: Tensor, count: int, **layout: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances and indices of the `known` nearest to each `unknown`; infinity and -1 if too few."""
    indices, squared = _neighbors.knn(known.detach(), unknown.detach(), count, squared=True, **layout)
    return squared, indices.int()


def group(features: Tensor, idx: Tensor, out: Tensor | None = None) -> Tensor:
    """`[B, C, N]` at `[B, ...]` gives `[B, C, ...]`."""
    return _channels_first(_pick(features, idx), out)


def group_gradient(gradient: Tensor, idx: Tensor, size: int, out: Tensor | None = None) -> Tensor:
    """The gradient of `group`'s features, which have `size` points."""
    sums: Tensor = scatter_add(gradient.movedim(1, -1), idx, size=size, batched=True).transpose(1, 2)
    return sums.contiguous() if out is None else out.add_(sums)


def interpolate(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    """`[B, C, m]` at `[B, n, k]`, summed with these weights, gives `[B, C, n]`. The weights get no gradient."""
    return _channels_first((_pick(features, idx) * weight.detach().unsqueeze(-1)).sum(2), out)


def interpolate_gradient(gradient: Tensor, idx: Tensor, weight: Tensor, size: int, out: Tensor | None = None) -> Tensor:
    """The gradient of `interpolate`'s features, which have `size` points."""
    return group_gradient(gradient.unsqueeze(3) * weight.unsqueeze(1), idx, size, out)


def interpolate_rows(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """`interpolate` for packed clouds: `[m, C]` at `[n, k]` gives `[n, C]`."""
    rows: Tensor = gather(features, idx)
    return (rows * weight.detach().unsqueeze(-1)).sum(1)


def interpolate_rows_gradient(gradient: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Adds the gradient of `interpolate_rows`'s features to `out`."""
    scatter_add(gradient.unsqueeze(1) * weight.unsqueeze(2), idx, out=out)


def inverse_distance_weights(distances: Tensor) -> Tensor:
    """The weights with which PointNet++ carries features from the nearest points to others."""
    closeness = (distances + 1e-8).reciprocal()
    return closeness / closeness.sum(-1, keepdim=True)


def _pick(features: Tensor, idx: Tensor) -> Tensor:
    expect_axes("features", features, "B", "C", "N")
    rows: Tensor = gather(features.transpose(1, 2), idx)
    return rows


def _channels_first(values: Tensor, out: Tensor | None) -> Tensor:
    return values.movedim(-1, 1).contiguous() if out is None else out.copy_(values.movedim(-1, 1))
