"""Earth mover's distance beside the MSN kernel's two settings on the GPU, and beside SciPy and POT on the CPU."""

from __future__ import annotations

import importlib.util
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polykern as pk
from harness import Bench, optional_module, threads

WORKLOADS = ("emd-2k", "emd-far", "emd-8k", "emd-one")
UPSTREAM_SETTINGS = {"training": (0.005, 50), "evaluation": (0.002, 10000)}
SCANS = (("sweep", 16_384), ("sweep", 60_000), ("map", 160_000), ("map", 480_000))
# The true error that the default tolerance may leave on the usual workloads: half of what it promises.
DEFAULT_ERROR = 0.025
CURVE_TOLERANCES = (0.2, 0.1, 0.05, 0.02, 0.01, 0.002, 0.0)


def scipy_cost(x: Any, y: Any) -> float:
    distances = cdist(x, y)
    return float(distances[linear_sum_assignment(distances)].mean())


def pot_cost(x: Any, y: Any) -> float:
    return float(importlib.import_module("ot").emd2([], [], cdist(x, y), numItermax=10**8))


def excess(x: torch.Tensor, y: torch.Tensor, result: pk.Matching, optimum: torch.Tensor) -> float:
    """The worst pair's share above its optimum, from the assignment alone. Infinite if a promise is broken."""
    partners = result.assignment
    cost = (x.double() - y.double().take_along_dim(partners[..., None], 1)).norm(dim=-1).mean(-1)
    kept = (
        (partners >= 0).all()
        and partners.sort().values.diff().all()
        and torch.allclose(cost, result.cost.double(), rtol=1e-6)
        and (result.lower_bound <= optimum * (1 + 1e-6)).all()
        and result.converged.all()
    )
    return float(torch.where(cost == optimum, 1, cost / optimum).max()) - 1 if kept else float("inf")


def hard_inputs(x: torch.Tensor, y: torch.Tensor) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Degenerate clouds made from a usual batch. They are full of ties, on which an auction wages price wars."""
    count, rng = x.shape[1], np.random.default_rng(0)
    row, fewer = torch.arange(count, device=x.device)[:, None], count * 19 // 20
    thin = x.new_tensor([1, 0.002, 0.002])

    def repeated(cloud: torch.Tensor) -> torch.Tensor:
        return cloud[:, rng.integers(20, size=count)]

    return {
        "identical": (y.flip(1), y),
        "collapsed": (0 * x + 0.4, y),
        "collapsed, fewer": (0 * x[:, :fewer] + 0.4, y),
        "shrunk, fewer": (0.1 * x[:, :fewer] + 0.4, y),
        "the same 20 places": (repeated(y), repeated(y)),
        "nearly the same 20 places": (repeated(y) + 1e-5 * x, repeated(y) + 1e-5 * y),
        "20 places each": (repeated(x), repeated(y)),
        "20 places and a cloud": (repeated(x), y),
        "lattice": ((8 * x).round(), (8 * y).round()),
        "zero padding": (x * (row < 0.5 * count), y * (row < 0.6 * count)),
        "clusters, 30 astray": (x + 100 * (row < count // 2), y + 100 * (row < count // 2 + 30)),
        "clusters, a fifth astray": (x + 100 * (row < 0.5 * count), y + 100 * (row < 0.7 * count)),
        "1-D": (x[..., :1], y[..., :1]),
        "1-D, fewer": (x[:, : count * 49 // 50, :1], y[..., :1]),
        "rod": (x * thin, y * thin),
    }


def _hard(bench: Bench, pairs: int) -> None:
    """Each hard input beside the usual one of its size. Its own lower bound stands in for the optimum."""
    for name in (WORKLOADS[0], WORKLOADS[3]):
        usual = [bench.tensor(cloud[:pairs]) for cloud in bench.workloads.emd(name)]
        baseline = bench.time(partial(pk.emd, *usual))
        for label, clouds in hard_inputs(*usual).items():
            ours, correct = _time_proven(bench, *map(bench.tensor, clouds))
            bench.report(
                f"{name}, {label}", ours, name, baseline, correct=correct, note=f"takes {ours / baseline:.2f}x"
            )


def two_samplings(bench: Bench, scan: str, count: int) -> list[torch.Tensor]:
    """Two disjoint random subsets of a lidar sweep, or of a map of eight sweeps, each as a batch of one."""
    points = bench.workloads.fps(f"fps-{scan}")[0]
    rows = np.random.default_rng(0).permutation(points.shape[1])
    return [bench.tensor(points[:, rows[first : first + count]]) for first in (0, count)]


def _time_proven(bench: Bench, x: torch.Tensor, y: torch.Tensor) -> tuple[float, bool]:
    """The time of a default call, and whether its own lower bound proves its matching."""
    result = pk.emd(x, y)
    return bench.time(partial(pk.emd, x, y)), excess(x, y, result, result.lower_bound.double()) <= 0.05 + 1e-6


def _scans_on_cpu(bench: Bench) -> None:
    with threads(1):
        (small, _), (large, correct) = (_time_proven(bench, *two_samplings(bench, "sweep", n)) for n in (4000, 40_000))
    bench.report("emd-scans, sweep, 40,000, one thread", large, "4,000 points", small, correct=correct)


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, WORKLOADS):
        x, y = map(bench.tensor, bench.workloads.emd(name))
        optimum = pk.emd(x, y, tolerance=0).cost.double()
        error = excess(x, y, pk.emd(x, y), optimum)
        # The exact mode stands in for SciPy, which takes minutes on these batches. One pair ties the two together.
        agrees = name != WORKLOADS[0] or np.isclose(float(optimum[0]), scipy_cost(x[0].cpu(), y[0].cpu()), rtol=1e-6)
        ours, note = bench.time(partial(pk.emd, x, y)), f"worst pair {error:+.2%}"
        report = partial(bench.report, correct=bool(agrees) and error <= DEFAULT_ERROR)
        if name in WORKLOADS[:2] and (geomloss := optional_module("geomloss")):
            sinkhorn = partial(geomloss.SamplesLoss(p=1, blur=5e-4, debias=False, backend="tensorized"), x, y)
            their_error = float((sinkhorn() / optimum).mean()) - 1
            report(name, ours, "GeomLoss", bench.time(sinkhorn), note=f"{note}, GeomLoss's mean {their_error:+.2%}")
        if bench.upstream is None:
            report(name, ours, "torch.cdist alone", bench.time(partial(_distances, x, y)), note=note)
            continue
        for setting, arguments in UPSTREAM_SETTINGS.items():
            upstream = partial(bench.upstream.emd, x, y, *arguments)
            theirs = bench.time(upstream)
            their_error = float((upstream()[0].sqrt().mean(1) / optimum).mean()) - 1
            report(name, ours, f"upstream {setting}", theirs, note=f"{note}, upstream's mean {their_error:+.2%}")
    for scan, count in SCANS if bench.wants("emd-scans") else ():
        ours, correct = _time_proven(bench, *two_samplings(bench, scan, count))
        bench.report(f"emd-scans, {scan}, {count:,}", ours, correct=correct)
    if bench.wants("emd-curve"):
        _curve(bench)
    if bench.wants("emd-hard"):
        _hard(bench, pairs=32)
    if bench.wants("emd-matrix"):
        a, b = map(bench.tensor, bench.workloads.emd("emd-2k"))
        matrix = partial(pk.emd_matrix, a, b, progress=False)
        close = torch.allclose(matrix().diagonal(), pk.emd(a, b).cost, rtol=DEFAULT_ERROR)
        bench.report("emd-matrix, 32 x 32 clouds of 2,048", bench.time(matrix), correct=close)


def _distances(x: torch.Tensor, y: torch.Tensor) -> None:
    for pair in zip(x, y, strict=True):
        torch.cdist(*pair)


def _curve(bench: Bench) -> None:
    """Time against true error, for the chart of docs/emd.md."""
    for name in WORKLOADS[:2]:
        x, y = map(bench.tensor, bench.workloads.emd(name))
        optimum = pk.emd(x, y, tolerance=0).cost.double()
        for tolerance in CURVE_TOLERANCES:
            solve = partial(pk.emd, x, y, tolerance=tolerance)
            note = f"mean {float((solve().cost / optimum).mean()) - 1:+.4%}"
            correct = excess(x, y, solve(), optimum) <= tolerance + 1e-6
            bench.report(f"{name}, tolerance={tolerance}", bench.time(solve), correct=correct, note=note)


def on_cpu(bench: Bench) -> None:
    peers = {"SciPy": scipy_cost}
    if importlib.util.find_spec("ot"):
        peers["POT"] = pot_cost
    else:
        print("POT is not installed, so SciPy alone is the baseline")
    for name in filter(bench.wants, WORKLOADS[:2]):
        xs, ys = map(bench.tensor, bench.workloads.emd(name))
        x, y = xs[:1], ys[:1]
        pair = x[0].numpy(), y[0].numpy()
        optimum = torch.tensor([scipy_cost(*pair)], dtype=torch.float64)
        theirs, peer = min((bench.time(partial(solve, *pair)), peer) for peer, solve in peers.items())
        for label, tolerance, allowed in ((name, 0.05, DEFAULT_ERROR), (f"{name}, tolerance=0", 0.0, 1e-12)):
            solve = partial(pk.emd, x, y, tolerance=tolerance)
            error = excess(x, y, solve(), optimum)
            bench.report(label, bench.time(solve), peer, theirs, correct=error <= allowed, note=f"{error:+.2%}")

        batch = partial(pk.emd, xs[:16], ys[:16])
        (both, alone), expected = bench.on_two_threads(batch), batch().assignment
        with threads(2):
            same = torch.equal(batch().assignment, expected)
        bench.report(f"{name}, 16 pairs, two threads", both, "one thread", alone, correct=same)
    if bench.wants("emd-scans"):
        _scans_on_cpu(bench)
    if bench.wants("emd-hard"):
        _hard(bench, pairs=1)
