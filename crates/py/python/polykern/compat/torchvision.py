"""torchvision's proposal matchers (`torchvision.models.detection._utils`)."""

from __future__ import annotations

from torch import Tensor

from .._matcher import Rescue, match
from ._shared import expect_axes

__all__ = ["Matcher", "SSDMatcher"]


class Matcher:
    """Turns `[G, P]` qualities into each proposal's ground truth, -1 or -2."""

    BELOW_LOW_THRESHOLD = -1
    BETWEEN_THRESHOLDS = -2

    def __init__(self, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool = False) -> None:
        if not low_threshold <= high_threshold:
            raise ValueError(
                f"low_threshold {low_threshold} is above high_threshold {high_threshold}; high comes first"
            )
        self.high_threshold = high_threshold
        self.low_threshold = low_threshold
        self.allow_low_quality_matches = allow_low_quality_matches

    def _rescue(self) -> Rescue | None:
        return "keep" if self.allow_low_quality_matches else None

    def __call__(self, match_quality_matrix: Tensor) -> Tensor:
        expect_axes("match_quality_matrix", match_quality_matrix, "G", "P")
        if match_quality_matrix.numel() == 0:
            shape = list(match_quality_matrix.shape)
            raise ValueError(f"match_quality_matrix has shape {shape}; give at least one ground truth and one proposal")
        low, high = self.low_threshold, self.high_threshold
        matches: Tensor = match(
            match_quality_matrix, low=low, high=high, rescue=self._rescue(), rescue_zero_overlap=True
        )
        return matches


class SSDMatcher(Matcher):
    """A matcher that also gives each ground truth its best proposal."""

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold, threshold)

    def _rescue(self) -> Rescue | None:
        return "force"
