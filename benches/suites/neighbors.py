"""Neighbour search from a cloud's farthest point samples to the cloud, and the Chamfer distance."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

import polykern as pk
from harness import Bench, threads

NEAREST, IN_BALL = 16, 32
CHUNK_DISTANCES = 1 << 28


def _samples(points: Tensor, count: int) -> Tensor:
    return points.gather(1, pk.fps(points, count)[..., None].expand(-1, -1, points.shape[2]))


def _chunked(points: Tensor, queries: Tensor, k: int, radius: float | None = None) -> Tensor:
    """The baseline: `cdist` on a gigabyte at a time, and `topk` on the distances or on the indices in the ball."""
    batch, size, _ = points.shape
    numbers = torch.arange(size, device=points.device, dtype=torch.int32)
    parts = []
    for chunk in queries.split(max(1, CHUNK_DISTANCES // (batch * size)), dim=1):
        distances = torch.cdist(chunk, points)
        keys = distances if radius is None else torch.where(distances < radius, numbers, size)
        found = keys.topk(k, largest=False)
        parts.append(found.indices if radius is None else found.values)
    return torch.cat(parts, dim=1)


def _is_exact(points: Tensor, queries: Tensor, found: Tensor, radius: float | None = None) -> bool:
    """Compares some hundreds of queries with the definition."""
    step, k = max(1, queries.shape[0] * queries.shape[1] // 256), found.shape[2]
    squared = sum((queries[:, ::step, None, at] - points[:, None, :, at]).square() for at in range(points.shape[2]))
    keys = torch.as_tensor(squared if radius is None else (squared >= torch.tensor(radius).square()).int())
    ordered = keys.sort(stable=True)
    expected = ordered.indices if radius is None else ordered.indices.masked_fill(ordered.values > 0, -1)
    return torch.equal(found[:, ::step], expected[..., :k])


def _radius(points: Tensor, queries: Tensor) -> float:
    """The radius within which the median query has `IN_BALL` points."""
    return float(pk.knn(points, queries, IN_BALL).distances[..., -1].median())


def _torch_chamfer(x: Tensor, y: Tensor) -> Tensor:
    distances = torch.cdist(x, y)
    return distances.min(2).values.square().mean(1) + distances.min(1).values.square().mean(1)


def _with_gradients(loss: Any, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss(x, y).sum(), (x, y))


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, ("fps-lidar", "fps-sweep", "fps-features")):
        cloud, count = bench.workloads.fps(name)
        points = bench.tensor(cloud)
        queries = _samples(points, count)
        ours = partial(pk.knn, points, queries, NEAREST)
        theirs = bench.time(partial(_chunked, points, queries, NEAREST))
        correct = _is_exact(points, queries, ours().indices)
        bench.report(f"{name} knn", bench.time(ours), "chunked cdist + topk", theirs, correct=correct)

        radius = _radius(points, queries)
        ball = partial(pk.ball_query, points, queries, radius, IN_BALL)
        theirs = bench.time(partial(_chunked, points, queries, IN_BALL, radius))
        correct, note = _is_exact(points, queries, ball(), radius), f"radius {radius:.2f}"
        bench.report(f"{name} ball query", bench.time(ball), "chunked cdist + topk", theirs, correct=correct, note=note)

    for name in filter(bench.wants, ("emd-2k", "emd-one")):
        x, y = (bench.tensor(cloud).requires_grad_() for cloud in bench.workloads.emd(name))
        correct = torch.allclose(pk.chamfer(x, y).double(), _torch_chamfer(x.double(), y.double()), rtol=1e-5)
        times = [bench.time(partial(_with_gradients, loss, x, y)) for loss in (pk.chamfer, _torch_chamfer)]
        bench.report(f"{name} chamfer, forward + backward", times[0], "cdist + min", times[1], correct=correct)


def _scipy_distances(points: Any, queries: Any) -> Any:
    return np.stack([cKDTree(cloud).query(centres, NEAREST)[0] for cloud, centres in zip(points, queries, strict=True)])


def on_cpu(bench: Bench) -> None:
    for name in filter(bench.wants, ("fps-lidar", "fps-sweep")):
        points, count = bench.workloads.fps(name)
        queries = _samples(torch.from_numpy(points), count).numpy()
        ours, theirs = partial(pk.knn, points, queries, NEAREST), partial(_scipy_distances, points, queries)
        correct, alone = np.allclose(ours().distances, theirs(), rtol=1e-5), bench.time(ours)
        bench.report(f"{name} knn", alone, "cKDTree, build + query", bench.time(theirs), correct=correct)
        both, alone = bench.on_two_threads(ours)
        with threads(2):
            correct = np.allclose(ours().distances, theirs(), rtol=1e-5)
            bench.report(f"{name} knn, two threads", both, "one thread", alone, correct=correct)
