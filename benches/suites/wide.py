"""Nearest neighbours in many dimensions, against a matrix product and `topk`, which is not exact."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

import polykern as pk
from harness import Bench, optional_module, threads

CHUNK_DISTANCES = 1 << 28

# The clouds, their points, their queries if those are not the points, the axes, and k.
GPU_SHAPES = [
    (32, 1024, 0, 64, 16),
    (1, 32_768, 0, 128, 16),
    (1, 200_000, 4000, 512, 10),
    (1, 100_000, 10_000, 99, 100),
]
CPU_SHAPES = [(1, 20_000, 500, 512, 10)]


def _normal(bench: Bench, *shape: int) -> Tensor:
    return torch.randn(shape, device=bench.device)


def _learned(bench: Bench, items: int, rows: int, width: int) -> Tensor:
    """What a layer of a network makes of points on a sphere."""
    sphere = torch.nn.functional.normalize(_normal(bench, items, rows, 3), dim=2)
    return torch.relu(sphere @ _normal(bench, 3, width) + 1)


def _product(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """The baseline, on a gigabyte of distances at a time."""
    norms = points.square().sum(2)[:, None]
    chunks = queries.split(max(1, CHUNK_DISTANCES // norms.numel()), dim=1)
    found = [torch.baddbmm(norms, chunk, points.mT, alpha=-2).topk(k, largest=False).indices for chunk in chunks]
    return torch.cat(found, dim=1)


def _is_exact(points: Tensor, queries: Tensor, found: Tensor) -> bool:
    """Compares some dozens of queries with the definition."""
    step = max(1, queries.shape[0] * queries.shape[1] // 64)
    axes = zip(queries[:, ::step].unbind(2), points.mT.contiguous().unbind(1), strict=True)
    squared = torch.as_tensor(sum((query[:, :, None] - point[:, None]).square() for query, point in axes))
    return torch.equal(found[:, ::step], squared.sort(stable=True).indices[..., : found.shape[2]])


def report_flashlib(bench: Bench, name: str, points: Tensor, queries: Tensor, k: int, *, correct: bool) -> None:
    """A row beside flashlib, if it is installed, with the share of the true neighbours that it finds."""
    if points.is_cuda and (flashlib := optional_module("flashlib")):
        ours, theirs = partial(pk.knn, points, queries, k), partial(flashlib.flash_knn, queries, points, k)
        share = float((ours().indices[..., None] == theirs()[1][..., None, :]).any(-1).float().mean())
        bench.report(
            name, bench.time(ours), "flashlib", bench.time(theirs), correct=correct, note=f"it finds {share:.1%}"
        )


def _compare(bench: Bench, name: str, points: Tensor, queries: Tensor, k: int) -> None:
    ours, theirs = partial(pk.knn, points, queries, k), partial(_product, points, queries, k)
    correct = _is_exact(points, queries, ours().indices)
    bench.report(name, bench.time(ours), "matmul + topk", bench.time(theirs), correct=correct, note=f"k = {k}")
    report_flashlib(bench, name, points, queries, k, correct=correct)


def _compare_shapes(bench: Bench, shapes: list[tuple[int, int, int, int, int]]) -> None:
    torch.manual_seed(0)
    for items, rows, query_rows, width, k in shapes:
        points = _normal(bench, items, rows, width)
        queries = _normal(bench, items, query_rows, width) if query_rows else points
        _compare(bench, f"{items} x {query_rows or rows} in {rows} x {width}", points, queries, k)


def on_gpu(bench: Bench) -> None:
    if bench.wants("wide"):
        _compare_shapes(bench, GPU_SHAPES)
        features = _learned(bench, 32, 2048, 128)
        _compare(bench, "32 x 2048 x 128, learned", features, features, 40)


def on_cpu(bench: Bench) -> None:
    if bench.wants("wide"):
        with threads(2):
            _compare_shapes(bench, CPU_SHAPES)
