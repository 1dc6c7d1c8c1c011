"""The `approxmatch` extension (`emd_cuda`): a soft plan, `[B, m, n]`, and its cost.

The plan costs several times the optimum, and loss weights and published scores rest on that. So this follows the
original's heuristic in plain PyTorch, and does not use `polykern.emd`.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from .._shared import expect_axes

__all__ = ["approxmatch_forward", "matchcost_backward", "matchcost_forward"]

# Mass moves in rounds, first between near points only, and at last between any.
_SHARPNESS = [*(4.0**power for power in range(7, -2, -1)), 0.0]
_TINY = 1e-9


def _steps(x: Tensor, y: Tensor) -> Iterator[Tensor]:
    """For each axis, `[B, m, n]`: from each point of `y` to each of `x`."""
    expect_axes("xyz1", x, "B", "n", "D")
    if y.ndim != 3 or y.shape[::2] != x.shape[::2]:
        raise ValueError(f"xyz2 has shape {list(y.shape)}; give [{len(x)}, m, {x.shape[2]}], to match xyz1")
    return (x[:, None, :, axis].detach() - y[:, :, None, axis].detach() for axis in range(x.shape[2]))


def _squared_distances(x: Tensor, y: Tensor) -> Tensor:
    steps = _steps(x, y)
    total = x.new_zeros(len(x), y.shape[1], x.shape[1])
    for step in steps:
        total.addcmul_(step, step)
    return total


def approxmatch_forward(x: Tensor, y: Tensor) -> Tensor:
    """Each point of the larger cloud has mass 1, and each of the smaller the whole ratio of their sizes."""
    squared = _squared_distances(x, y)
    items, m, n = squared.shape
    supply = x.new_full((items, 1, n), max(m // max(n, 1), 1))
    demand = x.new_full((items, 1, m), max(n // max(m, 1), 1))
    plan, affinity = torch.zeros_like(squared), torch.empty_like(squared)
    with torch.autocast(x.device.type, enabled=False):
        for sharpness in _SHARPNESS:
            torch.mul(squared, -sharpness, out=affinity).exp_()
            # Each source offers what it has left, in proportion to affinity and demand. No target takes too much.
            offers = affinity.mul_(supply / (demand @ affinity + _TINY))
            offered = offers.sum(2).unsqueeze(1) * demand
            taken = demand * (demand / (offered + _TINY)).clamp(max=1)
            plan.addcmul_(offers, taken.mT)
            supply, demand = (supply - taken @ offers).clamp(min=0), (demand - offered).clamp(min=0)
    return plan


def matchcost_forward(x: Tensor, y: Tensor, plan: Tensor) -> Tensor:
    """`[B]`: the sum of mass times squared distance."""
    return _squared_distances(x, y).mul_(plan).sum((1, 2))


def matchcost_backward(gradient: Tensor, x: Tensor, y: Tensor, plan: Tensor) -> list[Tensor]:
    """The gradients of both clouds, with the plan held fixed."""
    pulls = [(step.mul_(plan).sum(1), -step.sum(2)) for step in _steps(x, y)]
    return [2 * gradient.reshape(-1, 1, 1) * torch.stack(axes, 2) for axes in zip(*pulls, strict=True)]
