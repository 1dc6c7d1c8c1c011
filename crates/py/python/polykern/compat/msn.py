"""The earth mover's distance of MSN point cloud completion (`emd_module`)."""

from __future__ import annotations

import math

from torch import Tensor, nn

from .._emd import emd
from ._shared import as_float

__all__ = ["emdModule"]

# MSN's eps is a length in the unit cube, in which matched points are about a tenth apart.
_TOLERANCE_PER_EPS = 10


class emdModule(nn.Module):
    """Matches two batches of equal-sized clouds, and returns the squared distances and the int32 assignment.

    The mean unsquared distance is within `10 * eps` of the optimum, as a share of it. `iters` no longer cuts the search
    short: the result is always one-to-one.
    """

    def forward(self, input1: Tensor, input2: Tensor, eps: float, iters: int) -> tuple[Tensor, Tensor]:
        if input1.ndim != 3 or input1.shape != input2.shape:
            shapes = f"{list(input1.shape)} and {list(input2.shape)}"
            raise ValueError(f"input1 and input2 have shapes {shapes}; give both as [B, n, D], or use polykern.emd")
        if not 0 <= eps < math.inf or not iters >= 1:
            raise ValueError(f"eps is {eps} and iters is {iters}; give eps >= 0 and iters >= 1")
        result = emd(as_float("input1", input1), as_float("input2", input2), tolerance=_TOLERANCE_PER_EPS * eps)
        return result.distances.square(), result.assignment.int()
