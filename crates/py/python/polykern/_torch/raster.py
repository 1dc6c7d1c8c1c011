"""Polygon rasterization as PyTorch operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, no_second_derivative, real_dtype

_SHAPES = "Tensor vertices, Tensor? lengths, Tensor? ring_offsets, Tensor? shape_offsets"
_FALLOFF = "float inv_smoothness, float pixel_center"


def _batch_axis(vertices: Tensor, ring_offsets: Tensor | None, shape_offsets: Tensor | None) -> tuple[int, ...]:
    offsets = ring_offsets if shape_offsets is None else shape_offsets
    return tuple(vertices.shape[:-2]) if offsets is None else (offsets.shape[0] - 1,)


def _fake_images(vertices: Tensor, _lengths: Any, rings: Any, shapes: Any, height: int, width: int, *_: Any) -> Tensor:
    return vertices.new_empty((*_batch_axis(vertices, rings, shapes), height, width), dtype=real_dtype(vertices))


def _fake_gradient(vertices: Tensor, *_: Any) -> Tensor:
    return vertices.new_empty(vertices.shape, dtype=real_dtype(vertices))


def _fake_dice(vertices: Tensor, _lengths: Any, rings: Any, shapes: Any, *_: Any) -> tuple[Tensor, Tensor]:
    loss = vertices.new_empty(_batch_axis(vertices, rings, shapes), dtype=real_dtype(vertices))
    return loss, torch.empty_like(loss)


def _fake_masks(vertices: Tensor, rings: Any, shapes: Any, _boxes: Any, height: int, width: int) -> Tensor:
    return vertices.new_empty((*_batch_axis(vertices, rings, shapes), height, width), dtype=torch.bool)


def _keep_shapes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[6:]


def _images_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return (rasterize_backward(*ctx.saved_tensors, gradient, *ctx.options),) + (None,) * 8


def _keep_dice(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[5:]


def _dice_backward(ctx: Any, gradient: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    *shapes, target, loss, denominator = ctx.saved_tensors
    for_vertices = for_target = None
    if gradient is not None and ctx.needs_input_grad[0]:
        for_vertices = polygon_dice_backward(*shapes, target, loss, denominator, gradient, *ctx.options)
    if gradient is not None and ctx.needs_input_grad[4]:
        mask = rasterize(*shapes, *target.shape[-2:], "mask", *ctx.options)
        for_target = (gradient / denominator)[..., None, None] * ((1 - loss)[..., None, None] - 2 * mask)
    return for_vertices, None, None, None, for_target, None, None


rasterize = Operator(
    f"rasterize({_SHAPES}, SymInt height, SymInt width, str mode, {_FALLOFF}) -> Tensor",
    _native.rasterize,
    _fake_images,
    setup=_keep_shapes,
    backward=_images_backward,
)
rasterize_backward = Operator(
    f"rasterize_backward({_SHAPES}, Tensor image_gradient, str mode, {_FALLOFF}) -> Tensor",
    _native.rasterize_backward,
    _fake_gradient,
    backward=no_second_derivative,
)
polygon_dice = Operator(
    f"polygon_dice({_SHAPES}, Tensor target, {_FALLOFF}) -> (Tensor, Tensor)",
    _native.polygon_dice,
    _fake_dice,
    setup=_keep_dice,
    backward=_dice_backward,
)
polygon_dice_backward = Operator(
    f"polygon_dice_backward({_SHAPES}, Tensor target, Tensor loss, Tensor denominator, Tensor loss_gradient, "
    f"{_FALLOFF}) -> Tensor",
    _native.polygon_dice_backward,
    _fake_gradient,
    backward=no_second_derivative,
)
coco_masks = Operator(
    "coco_masks(Tensor vertices, Tensor? ring_offsets, Tensor? shape_offsets, Tensor? boxes, SymInt height, "
    "SymInt width) -> Tensor",
    _native.coco_masks,
    _fake_masks,
)
