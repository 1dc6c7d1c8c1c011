"""The proposal matcher of MLPerf's Mask R-CNN (`maskrcnn_benchmark._C`)."""

from __future__ import annotations

from torch import Tensor

from .._matcher import match
from ._shared import expect_axes

__all__ = ["match_proposals"]


def match_proposals(
    match_quality_matrix: Tensor, allow_low_quality_matches: bool, low_th: float, high_th: float
) -> Tensor:
    """`[B, G, P]` qualities give `[B, P]`: a ground truth, -1 below `low_th`, or -2 below `high_th`."""
    expect_axes("match_quality_matrix", match_quality_matrix, "B", "G", "P")
    matches: Tensor = match(match_quality_matrix, low=low_th, high=high_th, allow_low_quality=allow_low_quality_matches)
    return matches
