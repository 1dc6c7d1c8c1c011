"""One large input on all of the CPU's cores, beside one thread. The two results must have the same bits."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import polykern as pk
from harness import Bench, threads
from suites.emd import two_samplings


def _calls(bench: Bench) -> Iterator[tuple[str, Callable[[], Any]]]:
    for scan in ("fps-sweep", "fps-map"):
        yield f"fps of {scan}", partial(pk.fps, *bench.workloads.fps(scan))
    points = bench.workloads.fps("fps-map")[0][0]
    yield "voxelize of fps-map at 5 cm", lambda: pk.sparse.voxelize(points, 0.05).coords
    coords, shape = bench.workloads.voxels()
    yield "submanifold rulebook", lambda: pk.sparse.rulebook(coords, shape, 3, submanifold=True).neighbors
    yield "rulebook with stride 2", lambda: pk.sparse.rulebook(coords, shape, 3, stride=2, padding=1).neighbors
    for scan, count in (("sweep", 16_384), ("sweep", 60_000), ("map", 160_000)):
        clouds = two_samplings(bench, scan, count)
        yield f"emd of {count:,} from a {scan}", lambda clouds=clouds: pk.emd(*clouds).assignment


def _measure(bench: Bench, call: Callable[[], Any], count: int) -> tuple[float, Any]:
    """The time and the last result. A further call for the result would take seconds."""
    last: deque[Any] = deque(maxlen=1)
    with threads(count):
        return bench.time(lambda: last.append(call())), last[0]


def on_cpu(bench: Bench) -> None:
    cores = os.cpu_count() or 1
    for name, call in _calls(bench) if bench.wants("threads") else ():
        (alone, expected), (shared, found) = (_measure(bench, call, count) for count in (1, cores))
        bench.report(f"{name}, {cores} threads", shared, "one thread", alone, correct=np.array_equal(found, expected))


def on_gpu(bench: Bench) -> None:
    """A GPU call takes one thread."""
