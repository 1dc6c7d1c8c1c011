"""Gather and scatter as PyTorch operators. Each is the other's gradient, so they have derivatives of any order."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays import Array
from .operator import Operator, no_second_derivative

_TABLES = "Tensor targets, Tensor positions, Tensor starts"
_OPTIONAL_TABLES = _TABLES.replace("Tensor", "Tensor?")


def _fake_gather(features: Tensor, indices: Tensor, *_: object) -> Tensor:
    return features.new_empty((*indices.shape, features.shape[1]))


def _setup_gather(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.size = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:])


gather: Operator = Operator(
    "gather(Tensor features, Tensor indices) -> Tensor",
    _native.gather,
    _fake_gather,
    setup=_setup_gather,
    backward=lambda ctx, gradient: (scatter_add(gradient, *ctx.saved_tensors, ctx.size, False), None),
)

gather_inverted = Operator(
    f"gather_inverted(Tensor features, Tensor indices, {_TABLES}) -> Tensor",
    lambda features, indices, *_: _native.gather(features, indices),
    _fake_gather,
    setup=_setup_gather,
    backward=lambda ctx, gradient: (scatter_reduce(gradient, *ctx.saved_tensors, ctx.size, "sum")[0], *[None] * 4),
)

scatter_add: Operator = Operator(
    "scatter_add(Tensor rows, Tensor indices, SymInt size, bool unique) -> Tensor",
    _native.scatter_add,
    lambda rows, indices, size, unique: rows.new_empty((size, rows.shape[-1])),
    setup=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    backward=lambda ctx, gradient: (gather(gradient, *ctx.saved_tensors), None, None, None),
)


def _add_and_count_version(out: Tensor, *arguments: Any) -> None:
    _native.scatter_add_into(out, *arguments)
    torch.autograd.graph.increment_version(out)


scatter_add_in_place = Operator(
    f"scatter_add_(Tensor(a!) out, Tensor rows, Tensor indices, bool unique, {_OPTIONAL_TABLES}) -> ()",
    _add_and_count_version,
    lambda *_: None,
)


def scatter_add_into(out: Array, rows: Array, indices: Array, unique: bool, *tables: Array) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"out is a {type(out).__name__}, but rows or indices is a tensor; make out a tensor too")
    if not (torch.is_grad_enabled() and (out.requires_grad or getattr(rows, "requires_grad", False))):
        scatter_add_in_place(out, rows, indices, unique, *tables)
        return
    if out.ndim != 2:
        raise ValueError(f"out has shape {list(out.shape)}; give [N, C]")
    # An operator that writes to its input cannot have a gradient, so PyTorch does the writing.
    size = out.shape[0]
    if tables[0] is None:
        sums = scatter_add(rows, indices, size, unique)
    else:
        sums = scatter_reduce(rows, indices, *tables, size, "sum")[0]
    if sums.dtype != out.dtype:
        raise TypeError(f"rows has type {sums.dtype}; convert it to {out.dtype}, the type of out")
    if (sums.shape, sums.device) != (out.shape, out.device):
        raise ValueError(f"out is {list(out.shape)} on {out.device}; give [N, {sums.shape[1]}] on {sums.device}")
    out.add_(sums)


def fake_tables(like: Tensor, count: Any, size: Any) -> tuple[Tensor, ...]:
    """The tables of an inverted index."""
    lengths = (count, count, torch.sym_min(count, size) + 1)  # type: ignore[no-untyped-call]
    return tuple(like.new_empty((length,), dtype=torch.uint32) for length in lengths)


invert_indices = Operator(
    "invert_indices(Tensor indices, SymInt size) -> (Tensor, Tensor, Tensor)",
    _native.invert_indices,
    lambda indices, size: fake_tables(indices, indices.numel(), size),
)


def _fake_reduce(rows: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *_, size, reduce = arguments
    shape = (size, rows.shape[-1])
    trace = {"mean": shape[:1], "max": shape}.get(reduce, (0,))
    return rows.new_empty(shape), rows.new_empty(trace, dtype=torch.int32)


def _setup_reduce(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.reduce = inputs[-1]
    ctx.save_for_backward(inputs[1], output[1])
    ctx.set_materialize_grads(False)


def _reduce_backward(ctx: Any, gradient: Tensor | None, _trace: None) -> tuple[Tensor | None, ...]:
    indices, trace = ctx.saved_tensors
    if gradient is not None and ctx.reduce == "sum":
        gradient = gather(gradient, indices)
    elif gradient is not None:
        gradient = scatter_reduce_backward(gradient, indices, trace, ctx.reduce)
    return gradient, *[None] * 6


scatter_reduce: Operator = Operator(
    f"scatter_reduce(Tensor rows, Tensor indices, {_OPTIONAL_TABLES}, SymInt size, str reduce) -> (Tensor, Tensor)",
    _native.scatter_reduce,
    _fake_reduce,
    setup=_setup_reduce,
    backward=_reduce_backward,
)

scatter_reduce_backward = Operator(
    "scatter_reduce_backward(Tensor gradient, Tensor indices, Tensor trace, str reduce) -> Tensor",
    _native.scatter_reduce_backward,
    _fake_gather,
    backward=no_second_derivative,
)
