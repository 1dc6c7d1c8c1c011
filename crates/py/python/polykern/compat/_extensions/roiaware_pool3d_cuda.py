"""The tests for points in boxes of OpenPCDet's `roiaware_pool3d_cuda`. Its RoI pooling is not offered."""

from __future__ import annotations

from torch import Tensor

from ..._boxes import points_in_boxes
from .._boxes import mark_points_in_each_box, usable
from .._shared import write_into

__all__ = ["points_in_boxes_cpu", "points_in_boxes_gpu"]


def points_in_boxes_gpu(boxes: Tensor, pts: Tensor, box_idx_of_points: Tensor) -> int:
    """For `[B, M, 7]` boxes and `[B, N, 3]` points, writes each point's first box or -1."""
    write_into(box_idx_of_points, points_in_boxes(pts, _with_margin(boxes, 1e-5)))
    return 1


def points_in_boxes_cpu(boxes: Tensor, pts: Tensor, pts_indices: Tensor) -> int:
    """For `[M, 7]` boxes and `[N, 3]` points, writes `[M, N]`: 1 where the box holds the point, and otherwise 0."""
    mark_points_in_each_box(pts, _with_margin(boxes, 1e-2), pts_indices)
    return 1


def _with_margin(boxes: Tensor, margin: float) -> Tensor:
    """The original moves the four upright faces outwards."""
    boxes = usable("boxes", boxes, "3d")
    boxes[..., 3:5].add_(2 * margin)
    return boxes
