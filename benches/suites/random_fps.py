"""Sampling on random shapes, types, layouts and data. It prints the cases that gain least on a PyTorch loop, and those
that lose most to plain normal clouds of their shape."""

from __future__ import annotations

import random
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import polykern as pk
from harness import Bench
from suites.fps import textbook

CASES, SHOWN = 60, 5
# The loop is timed for so many picks, and each further one takes as long.
LOOPED = 8


def _distorted(points: torch.Tensor, kind: str) -> torch.Tensor:
    if kind == "flat":
        return torch.cat([points[..., :2], points[..., 2:] / 50], -1)
    if kind == "rounded":
        return (4 * points).round()
    if kind == "zero-padded":
        return points * (torch.arange(points.shape[1], device=points.device) < points.shape[1] // 4)[:, None]
    if kind == "clumped":
        return points / 100 + points[:, torch.randint(20, points.shape[1:2], device=points.device)]
    return points.cumsum(1) if kind == "walk" else points


def _arguments(layout: str, points: torch.Tensor, count: int, draw: random.Random) -> dict[str, Any]:
    """The first cloud is whole in every layout."""
    clouds, size, _ = points.shape
    lengths = np.array([size, *(1 + int((size - 1) * draw.random() ** 3) for _ in range(clouds - 1))])
    if layout == "packed":
        rows = torch.cat([cloud[:length] for cloud, length in zip(points, lengths, strict=True)])
        return {"points": rows, "ratio": count / size, "offsets": np.append(0, lengths.cumsum())}
    picked = pk.fps(points, count // 2) if layout == "continued" else None
    return {"points": points, "k": count, "lengths": lengths if layout == "padded" else None, "picked": picked}


def _run(bench: Bench, most_bits: int) -> None:
    if not bench.wants("random-fps"):
        return
    quick, draw, found = replace(bench, budget=bench.budget / 40), random.Random(0), []
    torch.manual_seed(0)
    for _ in range(CASES):
        axes, dtype = draw.choice([2, 3, 3, 4, 6, 8, 12, 64, 512]), draw.choice([torch.float32] * 3 + [torch.float64])
        rows = max(int(2 ** draw.uniform(most_bits - 8, most_bits)) // axes, 32)
        clouds = max(int((rows / 32) ** draw.uniform(-0.4, 1)), 1)
        size = rows // clouds
        count = max(min(int(size * 2 ** draw.uniform(-7, 0)), 4096), LOOPED)
        kind = draw.choice(["normal", "flat", "rounded", "zero-padded", "clumped", "walk"])
        layout = draw.choice(["dense", "padded", "packed", "continued"])
        normal = torch.randn(clouds, size, axes, dtype=dtype, device=bench.device)
        points = _distorted(normal, kind)
        call = partial(pk.fps, **_arguments(layout, points, count, draw))
        correct = torch.equal(call().flatten()[:LOOPED], textbook(points[:1], LOOPED)[0])
        ours, loop = quick.time(call), quick.time(partial(textbook, points, LOOPED)) * (count - 1) / (LOOPED - 1)
        note = f"{clouds} x {size} x {axes} {str(dtype).removeprefix('torch.')} -> {count}, {kind}, {layout}"
        baselines = {"PyTorch loop": loop, "normal clouds": quick.time(partial(pk.fps, normal, count))}
        found.append((correct, ours, baselines, note))
    for baseline in found[0][2]:
        ranked = sorted((correct, theirs[baseline] / ours, ours, note) for correct, ours, theirs, note in found)
        for correct, ratio, ours, note in ranked[:SHOWN]:
            bench.report("random fps", ours, baseline, ratio * ours, correct=correct, note=note)


def on_gpu(bench: Bench) -> None:
    _run(bench, 22)


def on_cpu(bench: Bench) -> None:
    _run(bench, 17)
