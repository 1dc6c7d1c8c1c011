"""The Chamfer extension (`chamfer`, `chamfer_3D`). GRNet's fork returns its results, and AtlasNet's fills arguments."""

from __future__ import annotations

from torch import Tensor

from ..._neighbors import _knn_backward
from ..._operator import run
from .. import _pointnet
from .._shared import expect_axes

__all__ = ["backward", "forward"]

_RETURNING_FORK = 4


def forward(x: Tensor, y: Tensor, *outputs: Tensor) -> list[Tensor]:
    """The squared distances from `x` to the nearest of `y` and from `y` to `x`, and then the two int32 indices."""
    expect_axes("xyz1", x, "B", "N", "D")
    (x_squared, x_nearest), (y_squared, y_nearest) = _pointnet.nearest(y, x, 1), _pointnet.nearest(x, y, 1)
    results = [each.squeeze(2) for each in (x_squared, y_squared, x_nearest, y_nearest)]
    return [out.copy_(result) for out, result in zip(outputs, results, strict=True)] if outputs else results


def backward(x: Tensor, y: Tensor, *rest: Tensor) -> list[Tensor]:
    """Both clouds' gradients. `rest` is the two indices and the two distances' gradients.

    In AtlasNet's form it is the two tensors to add to, the distances' gradients, and the indices.
    """
    if len(rest) != _RETURNING_FORK:
        parts = backward(x, y, *rest[4:], *rest[2:4])
        return [out.add_(part) for out, part in zip(rest[:2], parts, strict=True)]
    x_nearest, y_nearest, x_gradient, y_gradient = rest
    y_as_target, x_as_source = _one_way(x, y, x_nearest, x_gradient)
    x_as_target, y_as_source = _one_way(y, x, y_nearest, y_gradient)
    return [x_as_source + x_as_target, y_as_source + y_as_target]


def _one_way(source: Tensor, target: Tensor, nearest: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    search = {"points": target, "queries": source, "k": 1, "squared": True, "norm": 2}
    return run(_knn_backward, {**search, "indices": nearest.unsqueeze(2).long(), "gradient": gradient.unsqueeze(2)})
