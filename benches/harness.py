"""Timing and reporting for the benchmark's suites."""

from __future__ import annotations

import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

import polykern as pk

Call = Callable[[], object]


@dataclass
class Row:
    workload: str
    milliseconds: float
    baseline: str
    baseline_milliseconds: float | None
    correct: bool
    note: str

    def __str__(self) -> str:
        other = self.baseline_milliseconds
        versus = " " * 22 if other is None else f"{other:11.4f} {other / self.milliseconds:9.2f}x"
        check = "ok" if self.correct else "WRONG"
        return f"{self.workload:38} {self.milliseconds:10.4f} {versus}  {check:5}  {self.baseline:30} {self.note}"


HEADER = f"{'workload':38} {'ours, ms':>10} {'other, ms':>11} {'ratio':>10}  check  baseline"


@dataclass
class Bench:
    """What a suite needs: inputs, baselines, a clock and a table.

    `workloads` makes the named inputs. `upstream` calls the upstream kernels, and is None without their folder.
    """

    device: str
    workloads: ModuleType
    upstream: ModuleType | None
    budget: float
    only: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    def wants(self, workload: str) -> bool:
        return not self.only or workload in self.only

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array).to(self.device).contiguous()

    def time(self, call: Call) -> float:
        """Milliseconds for one call, host work included: the median of up to five runs of back-to-back calls."""
        clock = _gpu_clock if self.device == "cuda" else _cpu_clock
        once = clock(call, 1)
        # The first call may compile, which takes long only in absolute terms.
        if once < 10 * self.budget or self.device == "cuda":
            once = clock(call, 1)
        if once > self.budget:
            return once
        repeats = max(1, min(50, int(self.budget / 5 / once)))
        return statistics.median(clock(call, repeats) for _ in range(5 if 5 * once < self.budget else 2))

    def on_two_threads(self, call: Call) -> tuple[float, float]:
        """Milliseconds with two threads and with one. They take turns, as a shared machine's speed drifts."""
        times: dict[int, list[float]] = {2: [], 1: []}
        while len(times[1]) < 3 or sum(times[1]) < 3 * self.budget:
            for count, found in times.items():
                with threads(count):
                    found += [_cpu_clock(call, 1) for _ in range(3)]
        return statistics.median(times[2]), statistics.median(times[1])

    def report(
        self,
        workload: str,
        ours: float,
        baseline: str = "",
        theirs: float | None = None,
        *,
        correct: bool,
        note: str = "",
    ) -> None:
        """Prints one row. `correct` is the outcome of comparing our result with an independent one."""
        self.rows.append(Row(workload, ours, baseline, theirs, bool(correct), note))
        print(self.rows[-1], flush=True)


def optional_module(name: str) -> ModuleType | None:
    """A peer that is timed where it is installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _gpu_clock(call: Call, repeats: int) -> float:
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    before.record()
    for _ in range(repeats):
        call()
    after.record()
    after.synchronize()
    return before.elapsed_time(after) / repeats


def _cpu_clock(call: Call, repeats: int) -> float:
    before = time.perf_counter()
    for _ in range(repeats):
        call()
    return 1e3 * (time.perf_counter() - before) / repeats


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Gives polykern and PyTorch this many threads. CPU suites start with one."""
    before = pk.info().threads, torch.get_num_threads()
    pk.set_threads(count)
    torch.set_num_threads(count)
    try:
        yield
    finally:
        pk.set_threads(before[0])
        torch.set_num_threads(before[1])
