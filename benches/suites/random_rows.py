"""Gathers, scatters and reductions on random shapes, types and indices: the worst ratios against plain PyTorch."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import polykern as pk
from harness import Bench, Call
from polykern.compat.pointnet2 import grouping_operation

CASES = 96
SHOWN = 16
OPERATIONS = ("gather", "interpolate", "grouping", "sum", "mean", "max", "segment sum", "segment max")

Function = Callable[[Tensor], Tensor]


def _indices(spread: str, count: int, size: int, device: str) -> Tensor:
    indices = (torch.rand(count, device=device) ** (4 if spread == "skewed" else 1) * size).long().clamp(max=size - 1)
    return indices.sort().values if spread == "sorted" else indices


def _plain_scatter(rows: Tensor, indices: Tensor, reduce: str, size: int) -> Tensor:
    zeros = rows.new_zeros(size, rows.shape[1])
    if reduce == "sum":
        return zeros.index_add_(0, indices, rows)
    name = "amax" if reduce == "max" else reduce
    return zeros.scatter_reduce_(0, indices[:, None].expand_as(rows), rows, name, include_self=False)


def _functions(operation: str, indices: Tensor, size: int, channels: int) -> tuple[tuple[int, ...], Function, Function]:
    """The shape of the input, our function of it, and PyTorch's."""
    if operation == "gather":
        return (size, channels), lambda x: pk.gather(x, indices), lambda x: x.index_select(0, indices)
    if operation == "interpolate":
        terms = indices.view(-1, 4)
        weights = torch.rand(terms.shape, device=terms.device)

        def plain(x: Tensor) -> Tensor:
            return (x.index_select(0, indices).unflatten(0, terms.shape) * weights[..., None].to(x.dtype)).sum(1)

        return (size, channels), lambda x: pk.interpolate(x, terms, weights), plain
    if operation == "grouping":
        points = max(size // 8, 1)
        groups = indices.view(8, -1, 4) // 8 % points
        spread = groups.view(8, 1, -1).expand(-1, channels, -1)
        ours = partial(grouping_operation, idx=groups)
        return (8, channels, points), ours, lambda x: x.gather(2, spread).unflatten(2, (-1, 4))
    shape, reduce = (len(indices), channels), operation.removeprefix("segment ")
    if reduce == operation:
        ours = partial(pk.scatter_reduce, indices=indices, reduce=reduce, size=size)
        return shape, ours, partial(_plain_scatter, indices=indices, reduce=reduce, size=size)
    ordered = indices.sort().values
    offsets = torch.searchsorted(ordered, torch.arange(size + 1, device=indices.device))
    ours = partial(pk.segment_reduce, offsets=offsets, reduce=reduce)
    return shape, ours, partial(_plain_scatter, indices=ordered, reduce=reduce, size=size)


def _call(function: Function, values: Tensor, backward: bool) -> Call:
    if not backward:
        return partial(function, values)
    values, incoming = values.detach().requires_grad_(), torch.ones_like(function(values))
    return lambda: torch.autograd.grad(function(values), values, incoming)


def _run(bench: Bench, most_bits: int) -> None:
    if not bench.wants("random-rows"):
        return
    quick, draw, found = replace(bench, budget=bench.budget / 40), random.Random(0), []
    torch.manual_seed(0)
    for case in range(CASES):
        operation, channels = OPERATIONS[case % len(OPERATIONS)], draw.choice([1, 3, 4, 9, 16, 32, 64, 100, 256])
        count = max(int(2 ** draw.uniform(most_bits - 6, most_bits)) // (channels + 8) // 32, 1) * 32
        size, spread = max(int(count / 2 ** draw.uniform(-1, 12)), 1), draw.choice(["even", "skewed", "sorted"])
        dtype, backward = draw.choice([torch.float32, torch.float32, torch.float16]), draw.random() < 0.5
        shape, ours, theirs = _functions(operation, _indices(spread, count, size, bench.device), size, channels)
        values = torch.randn(shape, device=bench.device, dtype=dtype)
        correct = torch.allclose(ours(values).double(), theirs(values.double()), rtol=2e-3, atol=1e-2)
        times = [quick.time(_call(function, values, backward)) for function in (ours, theirs)]
        note = f"{count} {spread} indices, {size} x {channels} {str(dtype).removeprefix('torch.')}"
        found.append((correct, times[1] / times[0], times, f"{operation}{', both passes' * backward}", note))
    for correct, _, times, name, note in sorted(found)[:SHOWN]:
        bench.report(f"random {name}", times[0], "PyTorch", times[1], correct=correct, note=note)


def on_gpu(bench: Bench) -> None:
    _run(bench, 27)


def on_cpu(bench: Bench) -> None:
    _run(bench, 22)
