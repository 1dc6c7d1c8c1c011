"""OpenPCDet's and CenterPoint's `iou3d_nms_cuda`: overlaps and NMS of boxes on the ground plane.

A box is x, y, z, dx, dy, dz and a yaw. PointRCNN and the first PCDet give x1, y1, x2, y2 and a clockwise angle instead.
Results are written into the last tensor.
"""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from ..._arrays import BoxFormat
from .._boxes import overlaps, suppress, without_yaw
from .._shared import write_into

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> int:
    return _compare(boxes_a, boxes_b, ans_overlap, "intersection", aligned=False)


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> int:
    return _compare(boxes_a, boxes_b, ans_overlap, "intersection", aligned=True)


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> int:
    return _compare(boxes_a, boxes_b, ans_iou, "iou", aligned=False)


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> int:
    return _compare(boxes_a, boxes_b, ans_iou, "iou", aligned=True)


paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu


def nms_gpu(boxes: Tensor, keep: Tensor, nms_overlap_thresh: float) -> int:
    """Writes the kept rows of `boxes`, which come by falling score, to the start of `keep`, and counts them."""
    boxes, format = _native_layout(boxes)
    return _write_kept(keep, suppress(boxes, None, nms_overlap_thresh, format))


def nms_normal_gpu(boxes: Tensor, keep: Tensor, nms_overlap_thresh: float) -> int:
    """As `nms_gpu`, ignoring the angles."""
    corners = boxes[:, :4] if _has_corners(boxes) else without_yaw(boxes)
    return _write_kept(keep, suppress(corners, None, nms_overlap_thresh, "xyxy"))


def _has_corners(boxes: Tensor) -> bool:
    return boxes.ndim == 2 and boxes.shape[1] == 5


def _native_layout(boxes: Tensor) -> tuple[Tensor, BoxFormat]:
    if not _has_corners(boxes):
        return boxes, "bev"
    low, high, angle = boxes[:, :2], boxes[:, 2:4], boxes[:, 4:]
    return torch.cat([(low + high) / 2, high - low, -angle], 1), "rotated"


def _compare(a: Tensor, b: Tensor, out: Tensor, mode: Literal["iou", "intersection"], *, aligned: bool) -> int:
    (a, format), (b, _) = _native_layout(a), _native_layout(b)
    write_into(out, overlaps(a, b, format, mode, aligned))
    return 1


def _write_kept(keep: Tensor, kept: Tensor) -> int:
    write_into(keep[: len(kept)], kept)
    return len(kept)
