"""mmcv's overlaps, NMS and points in boxes."""

from __future__ import annotations

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...._boxes import box_iou, points_in_boxes
from ...._rows import gather
from ..._boxes import mark_points_in_each_box, overlaps, suppress, usable, without_yaw
from ..._shared import write_into

_MOST_CORNERS = 8


def bbox_overlaps(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
    write_into(ious, overlaps(_grown(bboxes1, offset), _grown(bboxes2, offset), "xyxy", _mode(mode), aligned))


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    if ious.numel() > 0:
        write_into(ious, overlaps(boxes1, boxes2, "rotated", _mode(mode_flag), aligned))


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> None:
    write_into(ans_iou, overlaps(boxes_a, boxes_b, "bev", "intersection"))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return suppress(_grown(boxes, offset), scores, iou_threshold, "xyxy")


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: int,
) -> Tensor:
    """With `multi_label`, `dets` has a sixth column of labels, which mmcv's kernels skip."""
    return suppress(dets[:, :5] if multi_label else dets, scores, iou_threshold, "rotated")


def iou3d_nms3d_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    _write_kept(keep, num_out, suppress(boxes, None, nms_overlap_thresh, "bev"))


def iou3d_nms3d_normal_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    _write_kept(keep, num_out, suppress(without_yaw(boxes), None, nms_overlap_thresh, "xyxy"))


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box, followed by the boxes that it drops. An IoU equal to the threshold drops a box."""
    boxes, groups = usable("dets", dets[:, :4], "xyxy"), []
    left = dets[:, 4].argsort(descending=True, stable=True)
    while len(left) > 0:
        is_dropped = box_iou(boxes[left[:1]], boxes[left])[0] >= iou_threshold
        is_dropped[0] = True
        groups.append(left[is_dropped].tolist())
        left = left[~is_dropped]
    return groups


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Each pick lowers the scores of the boxes that it overlaps: to zero (`method` 0), linearly (1) or by a Gaussian.

    It returns the picks, and writes their boxes and final scores to the start of `dets`.
    """
    corners = usable("boxes", _grown(boxes, offset), "xyxy").numpy()
    left, current, picks = np.arange(len(boxes)), scores.detach().numpy().copy(), []
    while len(left) > 0:
        best = left[current[left].argmax()]
        picks.append(best)
        left = left[left != best]
        iou = box_iou(corners[best, None], corners[left])[0]
        if method == 2:
            current[left] *= np.exp(-iou * iou / sigma)
        else:
            current[left] *= np.where(iou >= iou_threshold, 1 - iou if method == 1 else 0, 1)
        left = left[current[left] >= min_score]
    kept = torch.tensor(picks, dtype=torch.int64)
    write_into(dets[: len(kept)], torch.cat([boxes[kept], torch.from_numpy(current)[kept, None]], 1))
    return kept


def points_in_boxes_part_forward(boxes_tensor: Tensor, pts_tensor: Tensor, box_idx_of_points_tensor: Tensor) -> None:
    write_into(box_idx_of_points_tensor, points_in_boxes(pts_tensor, _centered(boxes_tensor)))


def points_in_boxes_all_forward(boxes_tensor: Tensor, pts_tensor: Tensor, box_idx_of_points_tensor: Tensor) -> None:
    for points, boxes, inside in zip(pts_tensor, _centered(boxes_tensor), box_idx_of_points_tensor, strict=True):
        mark_points_in_each_box(points, boxes, inside.T)


def points_in_boxes_cpu_forward(boxes_tensor: Tensor, pts_tensor: Tensor, pts_indices_tensor: Tensor) -> None:
    mark_points_in_each_box(pts_tensor, _centered(boxes_tensor), pts_indices_tensor)


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, num_valid: Tensor) -> Tensor:
    """The closed outline, `[B, N, 9]`, through the `vertices` that `mask` marks. They surround the origin.

    An outline of fewer than eight corners is padded with its first one, which adds no area.
    """
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).remainder(2 * torch.pi)
    order = angles.masked_fill(~mask, torch.inf).argsort(dim=-1, stable=True)
    order = order.where(mask.gather(-1, order), order[..., :1])
    # Where two boxes touch, one corner is found several times. Those nearest to their predecessors are left out.
    outline = gather(vertices.flatten(0, 1), order.flatten(0, 1)).view(vertices.shape)
    gaps = (outline - outline.roll(1, -2)).norm(dim=-1)
    places = gaps.argsort(dim=-1, descending=True, stable=True)[..., :_MOST_CORNERS].sort().values
    corners = order.gather(-1, places)
    return torch.cat([corners, corners[..., :1]], -1).int()


def _mode(flag: int) -> Literal["iou", "iof"]:
    return "iof" if flag else "iou"


def _grown(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixels of its high corner."""
    return torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1) if offset else boxes


def _write_kept(keep: Tensor, num_out: Tensor, kept: Tensor) -> None:
    write_into(keep[: len(kept)], kept)
    num_out.fill_(len(kept))


def _centered(boxes: Tensor) -> Tensor:
    """mmcv gives the z of a box's bottom, and leaves out the points on its four upright faces."""
    boxes = usable("boxes", boxes, "3d")
    boxes[..., 2].add_(boxes[..., 5], alpha=0.5)
    boxes[..., 3:5].mul_(1 - torch.finfo(boxes.dtype).eps / 2)
    return boxes
