"""Boxes of any format: their overlaps, non-maximum suppression, and the points that they hold."""

from __future__ import annotations

from typing import Any, Literal

from ._arrays import Array, BoxFormat, Counts
from ._operator import SavedCall, gradient_of, has_no_batch_axis, operator, run
from ._shapes import empty, gradients_like, real_type, unknown_size


def _rows(boxes: Array) -> Any:
    """The axes before the columns. An array of shape `[0]` is an image with no boxes."""
    return boxes.shape[:-1] if boxes.ndim > 1 else boxes.shape


@operator("overlaps", batches=has_no_batch_axis("a", "b"))
def box_iou(
    a: Array,
    b: Array,
    *,
    format: BoxFormat = "xyxy",
    mode: Literal["iou", "iof", "intersection"] = "iou",
    aligned: bool = False,
) -> Array:
    """The overlap of each box of `a` with each box of `b`.

    An IoU is always in [0, 1], and is 0 for a box of no area. A NaN or a negative size is an error.

    Args:
        a: `[N, K]` or `[B, N, K]`.
        b: `[M, K]` or `[B, M, K]`.
        format: "xyxy" is x1, y1, x2, y2. "rotated" is cx, cy, w, h and an angle in radians that turns the w side from
            +x towards +y. "3d" is x, y, z of the centre, dx, dy, dz and the yaw about z. "bev" is the same seven
            numbers, compared on the ground plane only.
        mode: The shared area or volume over that of the union ("iou"), over that of the box of `a` ("iof"), or as it
            is ("intersection").
        aligned: Compare only the boxes in the same row.

    Returns:
        `[N, M]`, or `[N]` if `aligned`, behind the batch axis if there is one. It has gradients for `a` and `b`.

    Example:
        >>> pk.box_iou([[0.0, 0, 4, 2, 0]], [[1.0, 0, 4, 2, 0]], format="rotated").tolist()
        [[0.6]]
    """
    return empty(a, _rows(a) if aligned else (*_rows(a), _rows(b)[-1]), real_type(a, b))


@operator("a", "b", extends=box_iou, batches=has_no_batch_axis("a", "b"), is_gradient=True)
def _box_iou_backward(gradient: Array, **forward: Any) -> Any:
    return gradients_like(forward["a"], forward["b"])


@gradient_of(box_iou)
def _box_iou_gradients(call: SavedCall, overlaps: Array) -> dict[str, Array]:
    a, b = run(_box_iou_backward, {**call, "gradient": overlaps})
    return {"a": a, "b": b}


@operator("kept")
def nms(
    boxes: Array,
    scores: Array,
    threshold: float,
    *,
    format: BoxFormat = "xyxy",
    classes: Array | None = None,
    max_kept: int | None = None,
    lengths: Counts | None = None,
) -> Array:
    """Greedy non-maximum suppression: the indices of the kept boxes, by falling score.

    Boxes take their turns by falling score, the lowest index first on a tie. A box is dropped if its IoU with a kept
    box of its class exceeds `threshold`.

    Args:
        boxes: `[N, K]` or `[B, N, K]`, in a `format` of `box_iou`.
        scores: `[N]` or `[B, N]`.
        threshold: The highest IoU at which two boxes of a class are both kept, from 0 to 1.
        format: How the boxes are written, as in `box_iou`.
        classes: Any integers, in the shape of `scores`. Without them, all boxes are of one class.
        max_kept: An image keeps at most this many boxes, of all classes together.
        lengths: How many boxes each image of a batch uses.

    Returns:
        For one image, the kept indices; a GPU call synchronises to learn their number. For a batch, `[B, max_kept]` or
        `[B, N]`, padded with -1, with no synchronisation.

    Example:
        >>> pk.nms([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], [0.8, 0.9, 0.3], 0.5).tolist()
        [1, 2]
    """
    if boxes.ndim < 3:
        return empty(boxes, [unknown_size()], "int64")
    return empty(boxes, (boxes.shape[0], boxes.shape[1] if max_kept is None else max_kept), "int64")


@operator("indices", batches=has_no_batch_axis("points", "boxes"))
def points_in_boxes(points: Array, boxes: Array) -> Array:
    """For each point, the first box that holds it, or -1.

    A point on a face is inside. A box of no volume holds nothing, so zeros can pad a batch of boxes.

    Args:
        points: `[N, 3]` or `[B, N, 3]`.
        boxes: `[M, 7]` or `[B, M, 7]`: x, y, z of the centre, dx, dy, dz and the yaw about z.

    Returns:
        `[N]` or `[B, N]`.

    Example:
        >>> pk.points_in_boxes([[1.5, 0, 0], [0, 1.5, 0]], [[0, 0, 0, 4, 1, 1, 0]]).tolist()
        [0, -1]
    """
    return empty(points, _rows(points), "int64")
