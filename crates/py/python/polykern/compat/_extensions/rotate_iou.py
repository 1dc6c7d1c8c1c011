"""The numba.cuda kernel in the KITTI evaluation that OpenPCDet, mmdetection3d and many others share."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray

from .._boxes import overlaps

__all__ = ["rotate_iou_gpu_eval"]


def rotate_iou_gpu_eval(
    boxes: NDArray[np.floating], query_boxes: NDArray[np.floating], criterion: int = -1, device_id: int = 0
) -> NDArray[np.float32]:
    """`[N, K]` overlaps of boxes given as cx, cy, w, h and a clockwise angle. It runs on the CPU.

    `criterion` divides the shared area by that of the union (-1), the query box (0) or the box (1), or else by 1.
    """
    if len(boxes) == 0 or len(query_boxes) == 0:
        return np.zeros((len(boxes), len(query_boxes)), np.float32)
    a, b = (torch.from_numpy((each * [1, 1, 1, 1, -1]).astype(np.float32)) for each in (boxes, query_boxes))
    if criterion == 0:
        return overlaps(b, a, "rotated", "iof").T.contiguous().numpy()
    return overlaps(a, b, "rotated", "iou" if criterion == -1 else "iof" if criterion == 1 else "intersection").numpy()
