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
    """Match proposals by a matrix of qualities: `[G, P]` gives `[P]`, and `[B, G, P]` gives `[B, P]`.

    Each proposal gets the ground truth of its highest quality, the lowest index on a tie; -1 (background) if that
    quality is below `low`; -2 (ignore) if it is in [`low`, `high`). An image with no ground truth is all -1.

    Args:
        allow_low_quality: Short for `rescue="keep"`.
        lengths: How many ground truths each image uses.
        thresholds, labels: In place of `low` and `high`: rising thresholds, and for each band from the lowest a label
            of 1 (match), 0 (background) or -1 (ignore), as in detectron2.
        rescue: What becomes of the proposals that tie for a ground truth's highest quality. With "keep" each keeps its
            own best match (torchvision), with "claim" each goes to that ground truth (mmdetection), and with "force"
            the first does (SSD). The last ground truth to claim or force a proposal gets it.
        rescue_floor: A ground truth whose highest quality is below this rescues nobody.
        rescue_zero_overlap: Whether one whose highest quality is exactly 0 rescues, as it does in torchvision.
        return_quality: Also return each proposal's quality with its match, or its highest if it has none.
        return_best: Also return the ground truth of each proposal's highest quality, whatever its match.

    Returns:
        The matches, or a tuple of them and what else was asked for. Nothing carries a gradient.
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
    """As `match` on the IoUs of boxes with anchors, but with no matrix.

    An IoU has the bits of `box_iou`.

    Args:
        boxes: `[G, 4]`, a list of those, or `[B, G, 4]` with or without `lengths`.
        anchors: `[P, 4]` or `[B, P, 4]`.
        format: How all boxes are written, as in `box_iou`. A "rotated" box has 5 columns, and a "3d" or "bev" one 7.
        crowds, crowd_lengths: Crowd regions, in any form that `boxes` takes.
        crowd_threshold: An anchor with more than this share of its area in one crowd region gets -2, and is no ground
            truth's best.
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
    """Adaptive training sample selection (ATSS), with no matrix: each anchor's ground truth, or -1.

    A ground truth's candidates are the `topk` anchors of each level whose centres are nearest to its own, the lowest
    index on a tie. Its positives are those whose IoU reaches the candidates' mean plus their standard deviation, and
    whose centre is more than 0.01 inside it. An anchor that is positive for several goes to the highest IoU.

    `level_sizes` is the number of anchors of each pyramid level. `return_quality` adds each positive's IoU, with 0
    elsewhere. The other arguments are those of `match_boxes` for xyxy boxes; an anchor in a crowd is no candidate.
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
