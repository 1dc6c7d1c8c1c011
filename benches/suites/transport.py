"""Weighted transport beside GeomLoss on the GPU, and beside POT on the CPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

import polykern as pk
from harness import Bench, optional_module, threads

# GeomLoss's settings of blur and scaling, from the quickest to the most accurate. So small a blur needs no debiasing.
SINKHORN_SETTINGS = ((1e-3, 0.5), (3e-4, 0.95), (2e-4, 0.98))


def _weighted(bench: Bench, pairs: int) -> list[torch.Tensor]:
    """Noisy clouds of 2,048 points and true ones of 3,000, and random weights for both."""
    x, y = bench.workloads.emd("emd-2k")[0][:pairs], bench.workloads.emd("emd-8k")[1][:pairs, :3000]
    weights = [np.random.default_rng(seed).random(cloud.shape[:2], np.float32) for seed, cloud in enumerate((x, y))]
    return [bench.tensor(array) for array in (x, y, *(each / each.sum(1, keepdims=True) for each in weights))]


def _solver(x: Any, y: Any, a: Any = None, b: Any = None, **options: Any) -> partial[pk.TransportPlan]:
    return partial(pk.transport, x, y, x_weights=a, y_weights=b, **options)


def is_sound(solve: partial[pk.TransportPlan]) -> bool:
    """Whether the plan meets the weights, has its stated cost, and lies within the tolerance of its bound."""
    plan, ends = solve(), []
    masses, sound = plan.masses.double(), bool(plan.converged.all())
    for cloud, rows, name in zip(solve.args, (plan.sources, plan.targets), ("x_weights", "y_weights"), strict=True):
        given, rows = solve.keywords[name], rows.clamp(0)
        weights = torch.ones_like(cloud[..., 0]).double() if given is None else given.double()
        moved = torch.zeros_like(weights).scatter_add(-1, rows, masses)
        sound &= torch.allclose(moved, weights / weights.sum(-1, keepdim=True), rtol=1e-6, atol=1e-17)
        ends.append(cloud.double().take_along_dim(rows[..., None], -2))
    cost = ((ends[0] - ends[1]).norm(dim=-1) * masses).sum(-1)
    allowed = (1 + solve.keywords.get("tolerance", 0.05) + 1e-6) * plan.lower_bound
    return sound and torch.allclose(cost, plan.cost.double(), rtol=1e-6) and bool((cost <= allowed).all())


def _other_inputs(bench: Bench) -> None:
    rng = np.random.default_rng(0)
    grid = np.indices((128, 128), np.float32).reshape(2, -1).T
    blobs = [np.exp(-((grid - centre) ** 2).sum(1) / 500) + 0.01 * rng.random(len(grid)) for centre in (50, 70)]
    sweep = rng.permutation(bench.workloads.fps("fps-sweep")[0][0, :, :3])
    inputs: dict[str, tuple[Any, ...]] = {
        "transport-images": (grid, grid, *blobs),
        "transport-wide": tuple(rng.standard_normal((rows, 3072), np.float32) for rows in (1000, 1500)),
        "transport-scans": (sweep[:16_384], sweep[16_384:41_000]),
        "transport-sweep": (sweep[:50_000], sweep[50_000:]),
    }
    for name in filter(bench.wants, inputs):
        solve = _solver(*map(bench.tensor, inputs[name]))
        sizes = " against ".join(f"{len(cloud):,}" for cloud in inputs[name][:2])
        bench.report(name, bench.time(solve), correct=is_sound(solve), note=sizes)


def on_gpu(bench: Bench) -> None:
    if bench.wants("transport-2k"):
        x, y, a, b = inputs = _weighted(bench, 32)
        solve, exact = _solver(*inputs), _solver(*inputs, tolerance=0)
        optimum = exact().cost

        def error(costs: torch.Tensor) -> float:
            return float((costs / optimum - 1).abs().mean())

        ours, own_error = bench.time(solve), error(solve().cost)
        bench.report("transport-2k", ours, correct=is_sound(solve), note=f"error {own_error:.2%}")
        bench.report("transport-2k, tolerance=0", bench.time(exact), correct=is_sound(exact))
        geomloss = optional_module("geomloss")
        for blur, scaling in SINKHORN_SETTINGS if geomloss else ():
            assert geomloss
            loss = geomloss.SamplesLoss(p=1, blur=blur, scaling=scaling, debias=False, backend="tensorized")
            sinkhorn, peer = partial(loss, a, x, b, y), f"GeomLoss, blur {blur}, scaling {scaling}"
            their_error = error(sinkhorn())
            bench.report(
                "transport-2k", ours, peer, bench.time(sinkhorn), correct=True, note=f"error {their_error:.2%}"
            )
            if their_error <= own_error:
                break
    _other_inputs(bench)


def on_cpu(bench: Bench) -> None:
    if bench.wants("transport-2k"):
        x, y, a, b = inputs = [array[0] for array in _weighted(bench, 1)]
        pot, theirs, optimum = optional_module("ot"), None, _solver(*inputs, tolerance=0)().cost
        if pot:
            weights = [(each.double() / each.double().sum()).numpy() for each in (a, b)]

            def peer() -> Any:
                return pot.emd2(*weights, torch.cdist(x.double(), y.double()).numpy(), numItermax=10**8)

            with threads(2):
                theirs, optimum = bench.time(peer), peer()
        for label, tolerance in (("transport-2k", 0.05), ("transport-2k, tolerance=0", 0.0)):
            solve = _solver(*inputs, tolerance=tolerance)
            with threads(2):
                ours, excess = bench.time(solve), float(solve().cost / optimum) - 1
            correct = is_sound(solve) and -1e-6 < excess < tolerance + 1e-6
            bench.report(label, ours, "POT" if pot else "", theirs, correct=correct, note=f"{excess:+.2%}")
    with threads(2):
        _other_inputs(bench)
