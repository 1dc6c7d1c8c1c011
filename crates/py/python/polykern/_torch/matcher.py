"""Proposal matching as PyTorch operators. Each returns a list: the matches, then whatever else was asked for."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, real_dtype

_RULE = (
    "float[] thresholds, int[] labels, str? rescue, float? rescue_floor, bool rescue_zero_overlap, "
    "bool return_quality, bool return_best"
)
# Boxes come as one array or as a list of images.
_SCENE = (
    "Tensor anchors, Tensor? boxes, Tensor[] box_list, Tensor? lengths, "
    "Tensor? crowds, Tensor[] crowd_list, Tensor? crowd_lengths, float crowd_threshold"
)


def _results(inputs: list[Tensor], shape: list[int], with_quality: bool, with_best: bool) -> list[Tensor]:
    dtypes = [torch.int64] + [real_dtype(*inputs)] * with_quality + [torch.int64] * with_best
    return [inputs[0].new_empty(shape, dtype=dtype) for dtype in dtypes]


def _scene_results(arguments: tuple[Any, ...], with_quality: bool, with_best: bool) -> list[Tensor]:
    anchors, boxes, box_list, _, crowds, crowd_list = arguments[:6]
    batch = [len(box_list)] if boxes is None else boxes.shape[:-2] or anchors.shape[:-2]
    given = [array for array in (boxes, crowds, *box_list, *crowd_list) if array is not None and array.numel() > 0]
    return _results([anchors, *given], [*batch, anchors.shape[-2] if anchors.ndim > 1 else 0], with_quality, with_best)


def _fake_quality(quality: Tensor, *options: Any) -> list[Tensor]:
    return _results([quality], [*quality.shape[:-2], quality.shape[-1]], options[-2], options[-1])


def _fake_boxes(*arguments: Any) -> list[Tensor]:
    return _scene_results(arguments, arguments[-2], arguments[-1])


def _fake_atss(*arguments: Any) -> list[Tensor]:
    return _scene_results(arguments, arguments[-1], False)


match_quality = Operator(
    f"match_quality(Tensor quality, Tensor? lengths, {_RULE}) -> Tensor[]", _native.match_quality, _fake_quality
)
match_boxes = Operator(f"match_boxes({_SCENE}, {_RULE}) -> Tensor[]", _native.match_boxes, _fake_boxes)
match_atss = Operator(
    f"match_atss({_SCENE}, SymInt[] level_sizes, int topk, bool return_quality) -> Tensor[]",
    _native.match_atss,
    _fake_atss,
)
