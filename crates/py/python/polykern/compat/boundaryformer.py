"""BoundaryFormer's polygon rasterizer (`diff_ras.polygon`)."""

from __future__ import annotations

from typing import Any, Literal

from torch import Tensor, nn

from .._raster import rasterize
from ._shared import expect_axes, only

__all__ = ["SoftPolygon"]


class SoftPolygon(nn.Module):
    """Draws `[B, V, 2]` polygons with pixel centres at integers. "hard_mask" is 1 inside and -1 outside."""

    MODES = ("boundary", "mask", "hard_mask")

    def __init__(
        self, inv_smoothness: float = 1.0, mode: Literal["boundary", "mask", "hard_mask"] = "boundary"
    ) -> None:
        super().__init__()
        if mode not in self.MODES:
            raise ValueError(f"mode is {mode!r}; use one of {', '.join(self.MODES)}")
        self.inv_smoothness = inv_smoothness
        self.mode = mode

    def forward(self, vertices: Tensor, width: int, height: int, p: Any = None, color: bool = False) -> Tensor:
        """`p` has no effect, as in the original."""
        only("color", color, False)
        expect_axes("vertices", vertices, "B", "V", "2")
        image: Tensor = rasterize(
            vertices, height, width, mode=self.mode, inv_smoothness=self.inv_smoothness, pixel_center=0.0
        )
        return 2 * image - 1 if self.mode == "hard_mask" else image
