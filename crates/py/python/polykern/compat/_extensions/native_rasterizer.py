"""The rasterizer under BoundaryFormer's and RoomFormer's `SoftPolygon` (`native_rasterizer`)."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..._raster import rasterize_backward
from ..boundaryformer import SoftPolygon

__all__ = ["backward_rasterize", "forward_rasterize"]


def _mode(number: int) -> Any:
    if number not in range(len(SoftPolygon.MODES)):
        raise ValueError(f"mode is {number}; use 0 for boundary, 1 for mask or 2 for hard_mask")
    return SoftPolygon.MODES[number]


def forward_rasterize(
    vertices: Tensor, image: Tensor, nearest_edges: Tensor, width: int, height: int, inv_smoothness: float, mode: int
) -> list[Tensor]:
    """Fills `image`. `nearest_edges` is only the original's note to its backward pass, and stays as it is."""
    return [image.copy_(SoftPolygon(inv_smoothness, _mode(mode))(vertices.detach(), width, height)), nearest_edges]


def backward_rasterize(
    vertices: Tensor,
    image: Tensor,
    nearest_edges: Tensor,
    gradient: Tensor,
    out: Tensor,
    width: int,
    height: int,
    inv_smoothness: float,
    mode: int,
) -> Tensor:
    """Adds the vertices' gradient to `out`."""
    name = _mode(mode)
    if name != "hard_mask":
        out.add_(rasterize_backward(vertices, gradient, mode=name, inv_smoothness=inv_smoothness, pixel_center=0.0))
    return out
