"""The `approxmatch` extension (`emd_cuda`). Its plan, `[B, m, n]`, is here a true matching and not a soft one."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._emd import emd
from ..._rows import scatter_add
from .._shared import expect_axes

__all__ = ["approxmatch_forward", "matchcost_backward", "matchcost_forward"]


def approxmatch_forward(x: Tensor, y: Tensor) -> Tensor:
    """Each point of the larger cloud has mass 1, and each of the smaller the whole ratio of their sizes."""
    expect_axes("xyz1", x, "B", "n", "D")
    expect_axes("xyz2", y, "B", "m", "D")
    if x.shape[1] > y.shape[1]:
        return approxmatch_forward(y, x).mT.contiguous()
    (items, n, _), m = x.shape, y.shape[1]
    plan = x.new_zeros(items, m, n)
    if n:
        matching = emd(x.detach().repeat(1, m // n, 1), y.detach(), squared=True)
        partners = matching.assignment.unflatten(1, (-1, n))
        # A bad cloud has no partners. NaN masses carry that into its cost.
        plan.scatter_(1, partners.clamp(min=0), torch.where(partners < 0, torch.nan, 1).to(plan.dtype))
    return plan


def _moves(x: Tensor, y: Tensor, plan: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """For each entry of the plan that is not zero: its item, its two rows, its mass, and the step from y to x."""
    item, y_row, x_row = plan.nonzero(as_tuple=True)
    return item, x_row, y_row, plan[item, y_row, x_row].unsqueeze(1), x[item, x_row] - y[item, y_row]


def matchcost_forward(x: Tensor, y: Tensor, plan: Tensor) -> Tensor:
    """`[B]`: the sum of mass times squared distance."""
    item, _, _, mass, step = _moves(x, y, plan)
    costs: Tensor = scatter_add(mass * step.square(), item, size=len(x))
    return costs.sum(1)


def matchcost_backward(gradient: Tensor, x: Tensor, y: Tensor, plan: Tensor) -> list[Tensor]:
    """The gradients of both clouds, with the plan held fixed."""
    item, x_row, y_row, mass, step = _moves(x, y, plan)
    pull = 2 * gradient[item].unsqueeze(1) * mass * step
    return [
        scatter_add(rows, item * cloud.shape[1] + row, size=len(cloud) * cloud.shape[1]).view(cloud.shape)
        for cloud, row, rows in ((x, x_row, pull), (y, y_row, -pull))
    ]
