"""What the stand-ins for detectors' box extensions share."""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor

from .._arrays import BoxFormat
from .._boxes import box_iou, nms, points_in_boxes

_COLUMNS = {"xyxy": 4, "rotated": 5, "bev": 7, "3d": 7}
_SIZES = {"rotated": slice(2, 4), "bev": slice(3, 6), "3d": slice(3, 6)}
_LARGEST_NUMBER = 1e8

# Each box of a call needs its own copy of the points.
_PAIRS_A_CALL = 2**22


def usable(name: str, boxes: Tensor, format: BoxFormat) -> Tensor:
    """A copy of `boxes` in which those of negative size, or not finite, are empty.

    A detector predicts such boxes early in training. The originals carry on there, where the native calls raise.
    """
    if boxes.ndim < 2 or boxes.shape[-1] != _COLUMNS[format]:
        raise ValueError(f"{name} has shape {list(boxes.shape)}; give rows of {_COLUMNS[format]} numbers")
    boxes = boxes.detach().to(torch.promote_types(boxes.dtype, torch.float32))
    boxes = boxes.where(boxes.abs().amax(-1, keepdim=True) <= _LARGEST_NUMBER, 0)
    if format == "xyxy":
        boxes[..., 2:].clamp_(min=boxes[..., :2])
    else:
        boxes[..., _SIZES[format]].clamp_(min=0)
    return boxes


def overlaps(
    a: Tensor, b: Tensor, format: BoxFormat, mode: Literal["iou", "iof", "intersection"], aligned: bool = False
) -> Tensor:
    a, b = usable("the first array of boxes", a, format), usable("the second array of boxes", b, format)
    values: Tensor = box_iou(a, b, format=format, mode=mode, aligned=aligned)
    return values


def suppress(boxes: Tensor, scores: Tensor | None, threshold: float, format: BoxFormat) -> Tensor:
    """The kept indices of NMS. Without `scores`, the boxes are in order already."""
    # Ties go to the lowest index, and the originals sort a NaN first.
    scores = boxes.new_zeros(len(boxes)) if scores is None else scores.detach().nan_to_num(torch.inf, torch.inf)
    kept: Tensor = nms(usable("boxes", boxes, format), scores, min(threshold, 1.0), format=format)
    return kept


def without_yaw(boxes: Tensor) -> Tensor:
    """The xyxy boxes that "3d" boxes would cover on the ground if they were not turned."""
    boxes = usable("boxes", boxes, "3d")
    centers, halves = boxes[:, :2], boxes[:, 3:5] / 2
    return torch.cat([centers - halves, centers + halves], 1)


def mark_points_in_each_box(points: Tensor, boxes: Tensor, inside: Tensor) -> None:
    """Sets `inside`, `[M, N]`, to whether each of M "3d" boxes holds each of N points."""
    if inside.shape != (len(boxes), len(points)):
        raise ValueError(f"the result has shape {list(inside.shape)}; give a place for each box and point")
    columns: Any = slice(None)
    if points.is_cpu:
        # One pass rules out the points in no box, which in a sweep are nearly all. A GPU would have to synchronise.
        columns = (points_in_boxes(points, boxes) >= 0).nonzero()[:, 0]
        points = points[columns]
        inside.zero_()
    step = max(_PAIRS_A_CALL // max(len(points), 1), 1)
    for start in range(0, len(boxes), step):
        part = boxes[start : start + step, None]
        holds = points_in_boxes(points.expand(len(part), -1, -1), part) == 0
        inside[start : start + step, columns] = holds.to(inside.dtype)
