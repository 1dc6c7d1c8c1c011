"""Neighbour search as PyTorch operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, no_second_derivative, real_dtype

_SEARCH_TABLES = "Tensor? lengths, Tensor? offsets, Tensor? query_lengths, Tensor? query_offsets"
_CHAMFER_TABLES = "Tensor? x_lengths, Tensor? x_offsets, Tensor? y_lengths, Tensor? y_offsets"


def _indices(queries: Tensor, *tail: int) -> Tensor:
    return queries.new_empty((*queries.shape[:-1], *tail), dtype=torch.int64)


def _fake_knn(points: Tensor, queries: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    indices = _indices(queries, k)
    return torch.empty_like(indices, dtype=real_dtype(points, queries)), indices


def _fake_ball_query(_points: Tensor, queries: Tensor, _radius: float, k: int, *_: Any) -> Tensor:
    return _indices(queries, k)


def _fake_chamfer(
    x: Tensor, y: Tensor, _squared: bool, _lengths: Tensor | None, offsets: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    shape = x.shape[:-2] if offsets is None else (offsets.shape[0] - 1,)
    return x.new_empty(shape, dtype=real_dtype(x, y)), _indices(x), _indices(y)


def _fake_gradients(first: Tensor, second: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    dtype = real_dtype(first, second)
    return first.new_empty(first.shape, dtype=dtype), second.new_empty(second.shape, dtype=dtype)


def _setup_knn(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    points, queries, _, ctx.squared, *tables = inputs
    ctx.save_for_backward(points, queries, output[1], *tables)
    ctx.set_materialize_grads(False)


def _knn_gradients(ctx: Any, gradient: Tensor | None, _indices: None) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return (None,) * 8
    points, queries, indices, *tables = ctx.saved_tensors
    return *knn_backward(points, queries, indices, gradient, ctx.squared, *tables), *(None,) * 6


def _setup_chamfer(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    x, y, ctx.squared, *tables = inputs
    ctx.save_for_backward(x, y, *output[1:], *tables)
    ctx.set_materialize_grads(False)


def _chamfer_gradients(ctx: Any, gradient: Tensor | None, *_nearest: None) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return (None,) * 7
    x, y, x_nearest, y_nearest, *tables = ctx.saved_tensors
    return *chamfer_backward(x, y, x_nearest, y_nearest, gradient, ctx.squared, *tables), *(None,) * 5


knn = Operator(
    f"knn(Tensor points, Tensor queries, SymInt k, bool squared, {_SEARCH_TABLES}) -> (Tensor, Tensor)",
    _native.knn,
    _fake_knn,
    setup=_setup_knn,
    backward=_knn_gradients,
)
knn_backward = Operator(
    "knn_backward(Tensor points, Tensor queries, Tensor indices, Tensor gradient, bool squared, "
    f"{_SEARCH_TABLES}) -> (Tensor, Tensor)",
    _native.knn_backward,
    _fake_gradients,
    backward=no_second_derivative,
)
ball_query = Operator(
    f"ball_query(Tensor points, Tensor queries, float radius, SymInt k, {_SEARCH_TABLES}) -> Tensor",
    _native.ball_query,
    _fake_ball_query,
)
chamfer = Operator(
    f"chamfer(Tensor x, Tensor y, bool squared, {_CHAMFER_TABLES}) -> (Tensor, Tensor, Tensor)",
    _native.chamfer,
    _fake_chamfer,
    setup=_setup_chamfer,
    backward=_chamfer_gradients,
)
chamfer_backward = Operator(
    "chamfer_backward(Tensor x, Tensor y, Tensor x_nearest, Tensor y_nearest, Tensor gradient, bool squared, "
    f"{_CHAMFER_TABLES}) -> (Tensor, Tensor)",
    _native.chamfer_backward,
    _fake_gradients,
    backward=no_second_derivative,
)
