"""Neighbour search from a cloud's farthest point samples to the cloud and within a cloud, and the Chamfer distance."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

import polykern as pk
from harness import Bench, optional_module, threads
from suites.wide import report_flashlib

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
    """Compares a sample of the queries with the definition."""
    checked = min(256, CHUNK_DISTANCES // 4 // points.shape[1])
    step, k = max(1, queries.shape[0] * queries.shape[1] // checked), found.shape[2]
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


class _ExtensionDistances(torch.autograd.Function):
    """The squared distances both ways, by the compiled module `chamfer` of GRNet and PoinTr."""

    @staticmethod
    def forward(context: Any, extension: Any, x: Tensor, y: Tensor) -> Any:
        found = extension.forward(x, y)
        context.gradients = partial(extension.backward, x, y, *found[2:])
        return tuple(found[:2])

    @staticmethod
    def backward(context: Any, *incoming: Tensor) -> Any:
        return None, *context.gradients(*(each.contiguous() for each in incoming))


def _extension_chamfer(extension: Any, x: Tensor, y: Tensor) -> Any:
    from_x, from_y = _ExtensionDistances.apply(extension, x, y)  # type: ignore[no-untyped-call]
    return from_x.mean(1) + from_y.mean(1)


def _with_gradients(loss: Any, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss(x, y).sum(), (x, y))


def _sweep_with_intensity(bench: Bench) -> Any:
    sweep = bench.workloads.lidar().reshape(-1, 3)
    return np.hstack([sweep, np.random.default_rng(0).random((len(sweep), 1), np.float32)])


def _blob_and_sphere(size: int) -> tuple[Any, Any]:
    """An untrained decoder's output, and a target around it."""
    blob, sphere = np.random.default_rng(0).standard_normal((2, 1, size, 3), np.float32)
    return blob / 1000, sphere / np.linalg.norm(sphere, axis=2, keepdims=True)


def _knn_peers(bench: Bench, name: str, points: Tensor, queries: Tensor, correct: bool) -> None:
    """A row for each peer that is installed. jztree takes one cloud of three axes a call."""
    ours = partial(pk.knn, points, queries, NEAREST)
    if points.shape[1] <= 200_000:
        report_flashlib(bench, name, points, queries, NEAREST, correct=correct)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if points.shape[::2] == (1, 3) and (jztree := optional_module("jztree.knn")) and (jax := optional_module("jax")):
        cloud, asked = (jax.numpy.from_dlpack(each[0]) for each in (points, queries))
        theirs = partial(jztree.knn.jit, cloud, k=NEAREST, part_query=None if queries is points else asked)
        share = np.isclose(theirs()[0], ours().distances[0].cpu(), rtol=1e-4).mean()
        times = bench.time(ours), bench.time(lambda: jax.block_until_ready(theirs()))
        bench.report(name, times[0], "jztree", times[1], correct=correct, note=f"{share:.3%} of its distances agree")


def _within_a_cloud(bench: Bench) -> None:
    clouds: dict[str, Any] = {
        "knn-sweep": lambda: bench.workloads.lidar().reshape(1, -1, 3),
        "knn-intensity": lambda: _sweep_with_intensity(bench)[None],
        "knn-map": lambda: bench.workloads.fps("fps-map")[0],
        "knn-uniform": lambda: np.random.default_rng(0).random((1, 4_000_000, 3), np.float32),
    }
    for name in filter(bench.wants, clouds):
        points = bench.tensor(clouds[name]())
        ours = partial(pk.knn, points, points, NEAREST)
        correct = _is_exact(points, points, ours().indices)
        if points.shape[1] > 200_000:  # The baseline would take minutes.
            bench.report(name, bench.time(ours), correct=correct)
        else:
            theirs = bench.time(partial(_chunked, points, points, NEAREST))
            bench.report(name, bench.time(ours), "chunked cdist + topk", theirs, correct=correct)
        _knn_peers(bench, name, points, points, correct)

    if bench.wants("knn-ragged"):
        points = bench.tensor(bench.workloads.lidar().reshape(-1, 3)[:120_000])
        offsets, large = bench.tensor(np.append(0, np.arange(100_000, 120_001, 2))), points[:100_000]
        ours = partial(pk.knn, points, points, NEAREST, offsets=offsets, query_offsets=offsets)
        alone = partial(pk.knn, large, large, NEAREST)
        correct = torch.equal(ours().indices[:100_000], alone().indices)
        bench.report("knn-ragged", bench.time(ours), "its large cloud", bench.time(alone), correct=correct)


def on_gpu(bench: Bench) -> None:
    _within_a_cloud(bench)
    for name in filter(bench.wants, ("fps-lidar", "fps-sweep", "fps-features")):
        cloud, count = bench.workloads.fps(name)
        points = bench.tensor(cloud)
        queries = _samples(points, count)
        ours = partial(pk.knn, points, queries, NEAREST)
        theirs = bench.time(partial(_chunked, points, queries, NEAREST))
        correct = _is_exact(points, queries, ours().indices)
        bench.report(f"{name} knn", bench.time(ours), "chunked cdist + topk", theirs, correct=correct)
        _knn_peers(bench, f"{name} knn", points, queries, correct)

        radius = _radius(points, queries)
        ball = partial(pk.ball_query, points, queries, radius, IN_BALL)
        theirs = bench.time(partial(_chunked, points, queries, IN_BALL, radius))
        correct, note = _is_exact(points, queries, ball(), radius), f"radius {radius:.2f}"
        bench.report(f"{name} ball query", bench.time(ball), "chunked cdist + topk", theirs, correct=correct, note=note)
        if points.shape[2] == 3 and (pointnet2 := optional_module("pointnet2_batch_cuda")):
            found, sizes = torch.zeros_like(ball(), dtype=torch.int32), (*points.shape[:2], queries.shape[1])
            theirs = bench.time(partial(pointnet2.ball_query_wrapper, *sizes, radius, IN_BALL, queries, points, found))
            bench.report(f"{name} ball query", bench.time(ball), "PointNet++'s kernel", theirs, correct=correct)

    for name in filter(bench.wants, ("emd-2k", "emd-one")):
        x, y = (bench.tensor(cloud).requires_grad_() for cloud in bench.workloads.emd(name))
        correct = torch.allclose(pk.chamfer(x, y).double(), _torch_chamfer(x.double(), y.double()), rtol=1e-5)
        times = [bench.time(partial(loss, x.detach(), y.detach())) for loss in (pk.chamfer, _torch_chamfer)]
        bench.report(f"{name} chamfer", times[0], "cdist + min", times[1], correct=correct)
        times = [bench.time(partial(_with_gradients, loss, x, y)) for loss in (pk.chamfer, _torch_chamfer)]
        bench.report(f"{name} chamfer, forward + backward", times[0], "cdist + min", times[1], correct=correct)
        if extension := optional_module("chamfer"):
            losses = pk.chamfer, partial(_extension_chamfer, extension)
            correct = torch.allclose(*(loss(x, y) for loss in losses), rtol=1e-5)
            times = [bench.time(partial(loss, x.detach(), y.detach())) for loss in losses]
            bench.report(f"{name} chamfer", times[0], "GRNet's kernel", times[1], correct=correct)
            times = [bench.time(partial(_with_gradients, loss, x, y)) for loss in losses]
            bench.report(f"{name} chamfer, forward + backward", times[0], "GRNet's kernel", times[1], correct=correct)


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

    if bench.wants("knn-intensity"):
        points = _sweep_with_intensity(bench)[None]
        ours, theirs = partial(pk.knn, points, points, NEAREST), partial(_scipy_distances, points, points)
        correct = np.allclose(ours().distances, theirs(), rtol=1e-5)
        bench.report("knn-intensity", bench.time(ours), "cKDTree, build + query", bench.time(theirs), correct=correct)

    if bench.wants("chamfer-blob"):
        x, y = map(torch.from_numpy, _blob_and_sphere(8192))
        correct = torch.allclose(pk.chamfer(x, y), _torch_chamfer(x, y), rtol=1e-4)
        times = [bench.time(partial(loss, x, y)) for loss in (pk.chamfer, _torch_chamfer)]
        bench.report("chamfer-blob", times[0], "cdist + min", times[1], correct=correct)
