"""Pairing a batch of noise with a batch of images by `emd`, beside `cdist` and SciPy."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import polykern as pk
from harness import Bench, threads

PIXELS = 3072


def _scipy(x: Tensor, y: Tensor) -> Any:
    return linear_sum_assignment(torch.cdist(x, y).square().cpu())[1]


def _clouds(bench: Bench, count: int, kind: str) -> tuple[Tensor, Tensor]:
    """Like photographs, the images have most of their variance in a few directions, and differ in contrast."""
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, count, PIXELS, generator=generator)
    if kind == "images":
        y = y * 15 * torch.arange(1, PIXELS + 1) ** -0.65 * (0.3 * torch.randn(count, 1, generator=generator)).exp()
    return bench.tensor(x), bench.tensor(y)


def _compare(bench: Bench, baseline: str) -> None:
    for count, kind in ((256, "normal"), (1024, "normal"), (256, "images"), (1024, "images")):
        if not bench.wants(name := f"flow-{count}-{kind}"):
            continue
        x, y = _clouds(bench, count, kind)
        ours, best = partial(pk.emd, x, y, squared=True), torch.from_numpy(_scipy(x.double(), y.double()))
        totals = [float((x.double() - y[partners]).square().sum()) for partners in (ours().assignment, best)]
        note = f"{int((ours().assignment.cpu() != best).sum())} pairs differ from the optimum in float64"
        times = bench.time(ours), bench.time(partial(_scipy, x, y))
        bench.report(name, times[0], baseline, times[1], correct=totals[0] <= totals[1] * (1 + 1e-8), note=note)


def on_gpu(bench: Bench) -> None:
    _compare(bench, "cdist, a copy and SciPy")


def on_cpu(bench: Bench) -> None:
    with threads(2):
        _compare(bench, "cdist and SciPy, two threads")
