"""Matching a detector's proposals or anchors to ground truths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from . import _native, _torch
from ._arrays import Array, has_tensor

Rescue: TypeAlias = Literal["keep", "claim", "force"]


def match(
    quality: Array,
    *,
    low: float | None = None,
    high: float | None = None,
    allow_low_quality: bool = False,
    lengths: Array | None = None,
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
    rule = _rule(low, high, thresholds, labels, allow_low_quality, rescue)
    arguments = (quality, lengths, *rule, rescue_floor, bool(rescue_zero_overlap), return_quality, return_best)
    if has_tensor(quality):
        return _unpack(_torch.matcher.match_quality(*arguments))
    return _unpack(_native.match_quality(*arguments))


def match_boxes(
    boxes: Array,
    anchors: Array,
    *,
    low: float | None = None,
    high: float | None = None,
    allow_low_quality: bool = False,
    lengths: Array | None = None,
    thresholds: Sequence[float] | None = None,
    labels: Sequence[int] | None = None,
    rescue: Rescue | None = None,
    rescue_floor: float | None = None,
    rescue_zero_overlap: bool = False,
    crowds: Array | None = None,
    crowd_lengths: Array | None = None,
    crowd_threshold: float = 0.5,
    return_quality: bool = False,
    return_best: bool = False,
) -> Array:
    """As `match` on the IoUs of xyxy boxes with anchors, but with no matrix.

    An IoU has the bits of torchvision's `box_iou`, except that 0/0 is 0.

    Args:
        boxes: `[G, 4]`, a list of those, or `[B, G, 4]` with or without `lengths`.
        anchors: `[P, 4]` or `[B, P, 4]`.
        crowds, crowd_lengths: Crowd regions, in any form that `boxes` takes.
        crowd_threshold: An anchor with more than this share of its area in one crowd region gets -2, and is no ground
            truth's best.
    """
    rule = _rule(low, high, thresholds, labels, allow_low_quality, rescue)
    scene = (anchors, *_split(boxes), lengths, *_split(crowds), crowd_lengths, crowd_threshold)
    arguments = (*scene, *rule, rescue_floor, bool(rescue_zero_overlap), return_quality, return_best)
    if _needs_torch(boxes, scene):
        return _unpack(_torch.matcher.match_boxes(*arguments))
    return _unpack(_native.match_boxes(*arguments))


def match_atss(
    boxes: Array,
    anchors: Array,
    level_sizes: Sequence[int],
    *,
    topk: int = 9,
    lengths: Array | None = None,
    crowds: Array | None = None,
    crowd_lengths: Array | None = None,
    crowd_threshold: float = 0.5,
    return_quality: bool = False,
) -> Array:
    """Adaptive training sample selection (ATSS), with no matrix: each anchor's ground truth, or -1.

    A ground truth's candidates are the `topk` anchors of each level whose centres are nearest to its own, the lowest
    index on a tie. Its positives are those whose IoU reaches the candidates' mean plus their standard deviation, and
    whose centre is more than 0.01 inside it. An anchor that is positive for several goes to the highest IoU.

    `level_sizes` is the number of anchors of each pyramid level. `return_quality` adds each positive's IoU, with 0
    elsewhere. The other arguments are those of `match_boxes`; an anchor in a crowd is no candidate.
    """
    scene = (anchors, *_split(boxes), lengths, *_split(crowds), crowd_lengths, crowd_threshold)
    arguments = (*scene, list(level_sizes), topk, return_quality)
    if _needs_torch(boxes, scene):
        return _unpack(_torch.matcher.match_atss(*arguments))
    return _unpack(_native.match_atss(*arguments))


def _rule(
    low: float | None,
    high: float | None,
    thresholds: Sequence[float] | None,
    labels: Sequence[int] | None,
    allow_low_quality: bool,
    rescue: Rescue | None,
) -> tuple[list[float], list[int], Rescue | None]:
    if rescue is None and allow_low_quality:
        rescue = "keep"
    if low is not None and high is not None and thresholds is None and labels is None:
        return [low, high], [0, -1, 1], rescue
    if low is None and high is None and thresholds is not None and labels is not None:
        return list(thresholds), list(labels), rescue
    raise TypeError(
        f"got low={low}, high={high}, thresholds={thresholds} and labels={labels}; "
        "give either low and high, or thresholds and labels"
    )


def _split(boxes: Array) -> tuple[Array | None, list[Array]]:
    """Boxes as one array or as a list of images. A list of rows is one array, as it is to NumPy."""
    if not isinstance(boxes, (list, tuple)):
        return boxes, []
    if len(boxes) > 0 and not _is_image(boxes[0]):
        return boxes, []
    return None, list(boxes)


def _is_image(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) == 0 or isinstance(value[0], (list, tuple)) or getattr(value[0], "ndim", 0) > 0
    if hasattr(value, "shape"):
        return len(value.shape) > 1 or tuple(value.shape) == (0,)
    return hasattr(value, "__dlpack__")


def _needs_torch(boxes: Array, scene: tuple[Any, ...]) -> bool:
    if boxes is None:
        raise TypeError("boxes is None; give an array of shape [0, 4] for an image with no ground truth")
    return has_tensor(scene[0]) or has_tensor(boxes, *scene[2])


def _unpack(results: list[Array]) -> Array:
    return results[0] if len(results) == 1 else tuple(results)
