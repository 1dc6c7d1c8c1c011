"""Voxels, conversion to and from dense, and max pooling as PyTorch operators."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, no_second_derivative
from .rows import fake_tables


def _fake_voxelize(points: Tensor, *_: object) -> list[Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    *leading, dims = points.shape
    return [
        torch.empty((2, dims), dtype=torch.float64, device="cpu"),
        points.new_empty((count, 1 + dims), dtype=torch.int32),
        points.new_empty(leading, dtype=torch.int64),
        points.new_empty((count,), dtype=torch.int64),
        *fake_tables(points, math.prod(leading), count),
    ]


voxelize = Operator(
    "voxelize(Tensor points, float[] voxel_size, float[]? bounds, Tensor? lengths, Tensor? offsets) -> Tensor[]",
    _native.voxelize,
    _fake_voxelize,
)


def _keep_sites(ctx: Any, dense: Tensor, coords: Tensor) -> None:
    ctx.grid = (dense.shape[2:], dense.shape[0])
    ctx.save_for_backward(coords)


to_dense: Operator = Operator(
    "to_dense(Tensor features, Tensor coords, SymInt[] spatial_shape, SymInt batch_size) -> Tensor",
    _native.to_dense,
    lambda features, coords, shape, items: features.new_empty((items, features.shape[1], *shape)),
    setup=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    backward=lambda ctx, gradient: (to_dense_backward(gradient, *ctx.saved_tensors), None, None, None),
)

to_dense_backward: Operator = Operator(
    "to_dense_backward(Tensor gradient, Tensor coords) -> Tensor",
    _native.to_dense_backward,
    lambda gradient, coords: gradient.new_empty((coords.shape[0], gradient.shape[1])),
    setup=lambda ctx, inputs, output: _keep_sites(ctx, *inputs),
    backward=lambda ctx, rows: (to_dense(rows, *ctx.saved_tensors, *ctx.grid), None),
)


def _fake_from_dense(dense: Tensor) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return dense.new_empty((count, dense.shape[1])), dense.new_empty((count, dense.ndim - 1), dtype=torch.int32)


from_dense = Operator(
    "from_dense(Tensor dense) -> (Tensor, Tensor)",
    _native.from_dense,
    _fake_from_dense,
    setup=lambda ctx, inputs, output: _keep_sites(ctx, inputs[0], output[1]),
    backward=lambda ctx, rows, _coords: to_dense(rows, *ctx.saved_tensors, *ctx.grid),
)


def _fake_max_pool(features: Tensor, neighbors: Tensor, _readers: Tensor) -> tuple[Tensor, Tensor]:
    shape = (neighbors.shape[0], features.shape[1])
    return features.new_empty(shape), features.new_empty(shape, dtype=torch.int32)


def _setup_max_pool(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[2])
    ctx.set_materialize_grads(False)


def _max_pool_backward(ctx: Any, gradient: Tensor | None, _trace: None) -> tuple[Tensor | None, ...]:
    return None if gradient is None else max_pool_backward(gradient, *ctx.saved_tensors), None, None


max_pool = Operator(
    "sparse_max_pool(Tensor features, Tensor neighbors, Tensor readers) -> (Tensor, Tensor)",
    _native.max_pool,
    _fake_max_pool,
    setup=_setup_max_pool,
    backward=_max_pool_backward,
)

max_pool_backward = Operator(
    "sparse_max_pool_backward(Tensor gradient, Tensor trace, Tensor readers) -> Tensor",
    _native.max_pool_backward,
    lambda gradient, trace, readers: gradient.new_empty((readers.shape[0], gradient.shape[1])),
    backward=no_second_derivative,
)
