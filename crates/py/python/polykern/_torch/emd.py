"""Earth mover's distance as PyTorch operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .operator import Operator, no_second_derivative, real_dtype


def _fake_emd(x: Tensor, y: Tensor, *_options: Any) -> tuple[Tensor, ...]:
    each, rows, real = x.shape[:-2], x.shape[:-1], real_dtype(x, y)
    parts = (each, real), (rows, torch.int64), (rows, real), (each, real), (each, torch.bool)
    return tuple(x.new_empty(shape, dtype=dtype) for shape, dtype in parts)


def _fake_backward(x: Tensor, y: Tensor, *_others: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=real_dtype(x, y)), y.new_empty(y.shape, dtype=real_dtype(x, y))


def _fake_matrix(a: Tensor, b: Tensor, *_options: Any) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[0]), dtype=real_dtype(a, b))


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, y, x_lengths, y_lengths, _tolerance, ctx.squared = inputs
    _cost, assignment, _distances, lower_bound, converged = output
    ctx.save_for_backward(x, y, x_lengths, y_lengths, assignment)
    ctx.mark_non_differentiable(assignment, lower_bound, converged)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, of_cost: Tensor | None, _: None, of_distances: Tensor | None, *_unused: None) -> Any:
    return *emd_backward(*ctx.saved_tensors, of_cost, of_distances, ctx.squared), None, None, None, None


emd = Operator(
    "emd(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, float tolerance, bool squared)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _native.emd,
    _fake_emd,
    setup=_setup,
    backward=_backward,
)
emd_backward = Operator(
    "emd_backward(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, Tensor assignment, Tensor? cost_gradient,"
    " Tensor? distances_gradient, bool squared) -> (Tensor, Tensor)",
    _native.emd_backward,
    _fake_backward,
    backward=no_second_derivative,
)
emd_matrix = Operator(
    "emd_matrix(Tensor a, Tensor b, Tensor? a_lengths, Tensor? b_lengths, float tolerance, bool squared) -> Tensor",
    _native.emd_matrix,
    _fake_matrix,
)
