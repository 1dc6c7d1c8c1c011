"""detectron2's proposal matcher (`detectron2.modeling.matcher`)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._matcher import match
from ._shared import expect_axes

__all__ = ["Matcher"]


class Matcher:
    """Turns `[G, P]` qualities into each proposal's best ground truth, and its label: 1, 0 or -1 (ignore)."""

    def __init__(
        self, thresholds: Sequence[float], labels: Sequence[int], allow_low_quality_matches: bool = False
    ) -> None:
        if len(labels) != len(thresholds) + 1:
            raise ValueError(f"labels is {labels} for thresholds {thresholds}; give one more label than thresholds")
        # detectron2's own code reads the thresholds with these two ends.
        self.thresholds = [-math.inf, *thresholds, math.inf]
        self.labels = labels
        self.allow_low_quality_matches = allow_low_quality_matches

    def __call__(self, match_quality_matrix: Tensor) -> tuple[Tensor, Tensor]:
        expect_axes("match_quality_matrix", match_quality_matrix, "G", "P")
        if match_quality_matrix.shape[0] == 0:
            best = match_quality_matrix.new_zeros(match_quality_matrix.shape[1], dtype=torch.int64)
            return best, torch.full_like(best, self.labels[0], dtype=torch.int8)
        matches, best = match(
            match_quality_matrix,
            thresholds=self.thresholds[1:-1],
            labels=self.labels,
            allow_low_quality=self.allow_low_quality_matches,
            rescue_zero_overlap=True,
            return_best=True,
        )
        return best, (matches.clamp(max=0) + 1).to(torch.int8)
