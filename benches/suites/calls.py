"""What a call costs whatever its size: host time, and the first call with an empty and a full kernel cache."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import polykern as pk
from harness import Bench


def _small_calls(device: str) -> dict[str, Callable[[], torch.Tensor]]:
    generator = torch.Generator().manual_seed(0)
    points, polygons = (torch.rand(2, 64, dims, generator=generator).to(device) for dims in (3, 2))
    boxes = torch.rand(50, 2, 2, generator=generator).cumsum(1).flatten(1).to(device)
    (x, y), triangles, truths = points, polygons[:, :3] * 8, boxes[:4]
    rows = torch.arange(64, device=device) // 2
    weight = torch.rand(8, 3, 3, 3, generator=generator).to(device)
    sites = torch.cartesian_prod(*map(torch.arange, (1, 8, 8))).int().to(device)
    rules = []

    def convolve() -> torch.Tensor:
        if not rules:
            rules.append(pk.sparse.rulebook(sites, (8, 8), 3, submanifold=True))
        return pk.sparse.conv(x, weight, rules[0])

    return {
        "fps": lambda: pk.fps(points, 8),
        "knn": lambda: pk.knn(points, points, 4).indices,
        "chamfer": lambda: pk.chamfer(x, y),
        "emd": lambda: pk.emd(x, y, tolerance=0).cost,
        "rasterize": lambda: pk.rasterize(triangles, 8, 8),
        "match": lambda: pk.match(points, low=0.3, high=0.7),
        "match_boxes": lambda: pk.match_boxes(truths, boxes, low=0.3, high=0.7),
        "gather": lambda: pk.gather(x, rows),
        "scatter_add": lambda: pk.scatter_add(x, rows, size=32),
        "scatter_reduce": lambda: pk.scatter_reduce(x, rows, "max", size=32),
        "conv": convolve,
    }


def _host_milliseconds(call: Callable[[], object]) -> float:
    """Bursts too short to fill the launch queue, so that the GPU's own time does not count."""

    def burst() -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(50):
            call()
        return 1e3 * (time.perf_counter() - began) / 50

    return statistics.median(burst() for _ in range(15))


def _through_autograd(bench: Bench) -> None:
    """A forward and a backward pass. Most of either side is autograd's own hand-over to its GPU thread."""
    rows, indices = torch.rand(64, 3, device="cuda", requires_grad=True), torch.arange(64, device="cuda") // 2
    gradient = torch.rand_like(rows)

    def ours() -> torch.Tensor:
        return torch.autograd.grad(pk.gather(rows, indices), rows, gradient)[0]

    def theirs() -> torch.Tensor:
        return torch.autograd.grad(rows.index_select(0, indices), rows, gradient)[0]

    correct, times = torch.allclose(ours(), theirs()), [_host_milliseconds(call) for call in (ours, theirs)]
    bench.report("call-host gather with backward", times[0], "index_select", times[1], correct=correct)


def _first_calls(name: str) -> list[float]:
    """The first call's milliseconds in a new process, with an empty cache and then again."""
    with tempfile.TemporaryDirectory() as cache:
        path = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
        variables = os.environ | {"POLYKERN_CACHE": cache, "CUDA_CACHE_DISABLE": "1", "PYTHONPATH": path}
        command = [sys.executable, "-m", __name__, name]
        return [float(subprocess.check_output(command, env=variables)) for _ in range(2)]


def on_gpu(bench: Bench) -> None:
    calls, expected = _small_calls("cuda"), _small_calls("cpu")
    correct = {name: torch.allclose(call().cpu(), expected[name](), atol=1e-4) for name, call in calls.items()}
    if bench.wants("call-host"):
        one = torch.ones(1, device="cuda")
        for name, call in calls.items():
            ours, theirs = _host_milliseconds(call), _host_milliseconds(lambda: one + one)
            bench.report(f"call-host {name}", ours, "torch.add", theirs, correct=correct[name])
        _through_autograd(bench)
    if bench.wants("call-first"):
        # More at once would share cores, and slow each other's compiler.
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
            for name, (empty, full) in zip(calls, pool.map(_first_calls, calls), strict=True):
                bench.report(f"call-first {name}, full cache", full, "empty cache", empty, correct=correct[name])


def on_cpu(bench: Bench) -> None:
    """The CPU has no launches and no compiler."""


if __name__ == "__main__":
    first = _small_calls("cuda")[sys.argv[1]]
    torch.cuda.synchronize()
    start = time.perf_counter()
    first()
    torch.cuda.synchronize()
    print(1e3 * (time.perf_counter() - start))
