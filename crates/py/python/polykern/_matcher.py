"""Matching a detector's proposals or anchors to ground truths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ._arrays import Array, BoxFormat, Counts, adopt
from ._operator import Arguments, has_no_batch_axis, one_or_all, operator
from ._shapes import empty, real_type

Rescue: TypeAlias = Literal["keep", "claim", "force"]
Boxes: TypeAlias = Array | Sequence[Array]
"""`[G, 4]`, `[B, G, 4]`, or a list of `[G, 4]`."""


def _prepare_rule(arguments: Arguments) -> None:
    """Turns `low` and `high` into `thresholds` and `labels`."""
    low, high, thresholds, labels = arguments["low"], arguments["high"], arguments["thresholds"], arguments["labels"]
    if low is not None and high is not None and thresholds is None and labels is None:
        arguments["thresholds"], arguments["labels"] = [low, high], [0, -1, 1]
    elif low is None and high is None and thresholds is not None and labels is not None:
        arguments["thresholds"], arguments["labels"] = list(thresholds), list(labels)
    else:
        raise TypeError(
            f"got low={low}, high={high}, thresholds={thresholds} and labels={labels}; "
            "give either low and high, or thresholds and labels"
        )


def _prepare_boxes(arguments: Arguments) -> None:
    """Leaves as a list only a list of images. A list of rows is one array, as it is to NumPy."""
    if arguments["boxes"] is None:
        raise TypeError("boxes is None; give an array of shape [0, 4] for an image with no ground truth")
    for name in ("boxes", "crowds"):
        if isinstance(boxes := arguments[name], (list, tuple)):
            arguments[name] = list(boxes) if len(boxes) == 0 or _is_image(boxes[0]) else adopt(name, boxes)


def _prepare_boxes_and_rule(arguments: Arguments) -> None:
    _prepare_rule(arguments)
    _prepare_boxes(arguments)


@operator(prepare=_prepare_rule, finish=one_or_all, batches=has_no_batch_axis("quality"))
def match(
    quality: Array,
    *,
    low: float | None = None,
    high: float | None = None,
    allow_low_quality: bool = False,
    lengths: Counts | None = None,
    thresholds: Sequence[float] | None = None,
    labels: Sequence[int] | None = None,
    rescue: Rescue | None = None,
    rescue_floor: float | None = None,
    rescue_zero_overlap: bool = False,
    return_quality: bool = False,
    return_best: bool = False,
) -> Array:
    """Assigns a detector's proposals to ground truths, given a matrix of qualities such as IoUs.

    Each proposal's best ground truth is the one of its highest quality, and the lowest index on a tie. In an image with
    no ground truth, every proposal gets -1.

    Args:
        quality: `[G, P]` or `[B, G, P]`, for G ground truths and P proposals.
        low: A proposal whose highest quality is below this is background, and gets -1.
        high: One whose highest quality is at least this gets its ground truth. Between the two it gets -2, to be
            ignored.
        allow_low_quality: Short for `rescue="keep"`.
        lengths: `[B]`, how many ground truths each image of a padded batch uses.
        thresholds: In place of `low` and `high`, rising thresholds that cut the qualities into bands, as in detectron2.
        labels: For each band from the lowest, 1 (match), 0 (background) or -1 (ignore).
        rescue: Makes the proposals that tie for a ground truth's highest quality positive, whatever the thresholds.
            With "keep", each is assigned to its own best ground truth (torchvision). With "claim", each is assigned to
            the ground truth that rescued it (mmdetection). With "force", only the first of them is (SSD). If several
            ground truths claim or force one proposal, the last gets it.
        rescue_floor: A ground truth whose highest quality is below this rescues no proposal.
        rescue_zero_overlap: Whether a ground truth whose highest quality is exactly 0 rescues, as it does in
            torchvision.
        return_quality: Also return each proposal's quality with its match, or its highest quality if it has no match.
        return_best: Also return the ground truth of each proposal's highest quality, whatever the thresholds.

    Returns:
        `[P]` or `[B, P]`: each proposal's ground truth, -1 or -2. If more is asked for, a tuple of the matches, the
        qualities and the best ground truths, all of that shape. Nothing carries a gradient.

    Example:
        >>> pk.match([[0.9, 0.5, 0.1], [0.2, 0.4, 0.2]], low=0.3, high=0.7).tolist()
        [0, -2, -1]
    """
    return _results([quality], [*quality.shape[:-2], quality.shape[-1]], return_quality, return_best)


@operator(prepare=_prepare_boxes_and_rule, finish=one_or_all)
def match_boxes(
    boxes: Boxes,
    anchors: Array,
    *,
    format: BoxFormat = "xyxy",
    low: float | None = None,
    high: float | None = None,
    allow_low_quality: bool = False,
    lengths: Counts | None = None,
    thresholds: Sequence[float] | None = None,
    labels: Sequence[int] | None = None,
    rescue: Rescue | None = None,
    rescue_floor: float | None = None,
    rescue_zero_overlap: bool = False,
    crowds: Boxes | None = None,
    crowd_lengths: Counts | None = None,
    crowd_threshold: float = 0.5,
    return_quality: bool = False,
    return_best: bool = False,
) -> Array:
    """Assigns anchors or proposals to ground-truth boxes by their IoU.

    The result is that of `match` on the matrix of `box_iou`, but the matrix is never built.

    Args:
        boxes: The ground truths: `[G, 4]`, a list of those, or `[B, G, 4]` with or without `lengths`.
        anchors: `[P, 4]`, or `[B, P, 4]` if each image has its own.
        format: How all boxes are written, as in `box_iou`. A "rotated" box has 5 columns, and a "3d" or "bev" one 7.
        low: A proposal whose highest quality is below this is background, and gets -1.
        high: One whose highest quality is at least this gets its ground truth. Between the two it gets -2, to be
            ignored.
        allow_low_quality: Short for `rescue="keep"`.
        lengths: `[B]`, how many ground truths each image of a padded batch uses.
        thresholds: In place of `low` and `high`, rising thresholds that cut the qualities into bands, as in detectron2.
        labels: For each band from the lowest, 1 (match), 0 (background) or -1 (ignore).
        rescue: Makes the proposals that tie for a ground truth's highest quality positive, whatever the thresholds.
            With "keep", each is assigned to its own best ground truth (torchvision). With "claim", each is assigned to
            the ground truth that rescued it (mmdetection). With "force", only the first of them is (SSD). If several
            ground truths claim or force one proposal, the last gets it.
        rescue_floor: A ground truth whose highest quality is below this rescues no proposal.
        rescue_zero_overlap: Whether a ground truth whose highest quality is exactly 0 rescues, as it does in
            torchvision.
        crowds: Crowd regions, in any form that `boxes` takes.
        crowd_lengths: `[B]`, how many crowd regions each image of a padded batch uses.
        crowd_threshold: An anchor with more than this share of its area in one crowd region gets -2, to be ignored.
        return_quality: Also return each proposal's quality with its match, or its highest quality if it has no match.
        return_best: Also return the ground truth of each proposal's highest quality, whatever the thresholds.

    Returns:
        `[P]` or `[B, P]`: each proposal's ground truth, -1 or -2. If more is asked for, a tuple of the matches, the
        qualities and the best ground truths, all of that shape. Nothing carries a gradient.

    Example:
        >>> pk.match_boxes([[0, 0, 10, 9]], [[0, 0, 10, 10], [20, 0, 30, 10]], low=0.3, high=0.7).tolist()
        [0, -1]
    """
    return _results_of_boxes(boxes, anchors, crowds, return_quality, return_best)


@operator(prepare=_prepare_boxes, finish=one_or_all)
def match_atss(
    boxes: Boxes,
    anchors: Array,
    level_sizes: Sequence[int],
    *,
    topk: int = 9,
    lengths: Counts | None = None,
    crowds: Boxes | None = None,
    crowd_lengths: Counts | None = None,
    crowd_threshold: float = 0.5,
    return_quality: bool = False,
) -> Array:
    """Assigns anchors to ground-truth boxes by adaptive training sample selection (ATSS), with no matrix.

    A ground truth's candidates are the `topk` anchors of each level whose centres are nearest to its own, the lowest
    index on a tie. Its positives are those whose IoU reaches the candidates' mean plus their standard deviation, and
    whose centre is more than 0.01 inside it. An anchor that is positive for several goes to the highest IoU.

    Args:
        boxes: The ground truths, as x1, y1, x2, y2: `[G, 4]`, a list of those, or `[B, G, 4]`.
        anchors: `[P, 4]` or `[B, P, 4]`, one pyramid level after another.
        level_sizes: The number of anchors in each level.
        topk: The number of candidates that a ground truth has in each level.
        lengths: `[B]`, how many ground truths each image of a padded batch uses.
        crowds: Crowd regions, in any form that `boxes` takes.
        crowd_lengths: `[B]`, how many crowd regions each image of a padded batch uses.
        crowd_threshold: An anchor with more than this share of its area in one crowd region gets -2, to be ignored.
        return_quality: Also return each positive anchor's IoU, with 0 for the others.

    Returns:
        `[P]` or `[B, P]`: each anchor's ground truth, -1 for background, or -2 in a crowd. With `return_quality`, a
        pair of such arrays.

    Example:
        >>> pk.match_atss([[9, 0, 20, 10]], [[0, 0, 10, 10], [10, 0, 20, 10], [0, 0, 40, 40]], [2, 1]).tolist()
        [-1, 0, -1]
    """
    return _results_of_boxes(boxes, anchors, crowds, return_quality, False)


def _results(inputs: list[Array], shape: list[int], with_quality: bool, with_best: bool) -> list[Array]:
    dtypes = ["int64"] + [real_type(*inputs)] * with_quality + ["int64"] * with_best
    return [empty(inputs[0], shape, dtype) for dtype in dtypes]


def _results_of_boxes(boxes: Any, anchors: Array, crowds: Any, with_quality: bool, with_best: bool) -> list[Array]:
    batch = [len(boxes)] if isinstance(boxes, list) else boxes.shape[:-2] or anchors.shape[:-2]
    arrays = [array for given in (boxes, crowds) for array in (given if isinstance(given, list) else [given])]
    inputs = [anchors, *(array for array in arrays if array.numel() > 0)]
    return _results(inputs, [*batch, anchors.shape[-2] if anchors.ndim > 1 else 0], with_quality, with_best)


def _is_image(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) == 0 or isinstance(value[0], (list, tuple)) or getattr(value[0], "ndim", 0) > 0
    if hasattr(value, "shape"):
        return len(value.shape) > 1 or tuple(value.shape) == (0,)
    return hasattr(value, "__dlpack__")
