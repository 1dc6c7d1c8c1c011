"""Farthest point sampling beside the PointNet++ kernel or plain PyTorch on a GPU, and beside fpsample on a CPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

import polykern as pk
from harness import Bench, optional_module, threads

SPATIAL = ("fps-small", "fps-object", "fps-lidar", "fps-sweep", "fps-map")
# The heights of fpsample's tree among which its best lies.
HEIGHTS = {"fps-small": (3, 4, 5), "fps-object": (5, 6, 7), "fps-lidar": (5, 6, 7), "fps-sweep": (7, 8, 9)}
LOOPED_PICKS = 1024


def textbook(points: torch.Tensor, count: int) -> torch.Tensor:
    """One pick a step on `[B, N, D]` clouds of distinct points, summing the axes in order."""
    axes = points.permute(2, 0, 1).contiguous()
    gaps = torch.full_like(axes[0], torch.inf)
    picks = [torch.zeros(len(points), 1, dtype=torch.int64, device=points.device)]
    for _ in range(count - 1):
        squares = (axes - axes.gather(2, picks[-1].expand(len(axes), -1, -1))).square_()
        for axis in squares[1:]:
            squares[0] += axis
        picks.append(torch.minimum(gaps, squares[0], out=gaps).argmax(1, keepdim=True))
    return torch.cat(picks, 1)


def variations(bench: Bench) -> None:
    """A sweep with a fourth axis, beside tiny clouds, and continued. Each is timed against the plain call."""
    sweep = bench.workloads.lidar()
    intensity = np.random.default_rng(0).random((len(sweep), 1), np.float32)
    points, wide = bench.tensor(sweep), bench.tensor(np.hstack([sweep, intensity]))
    if bench.wants("fps-intensity"):
        call = partial(pk.fps, wide, 8192)
        correct = torch.equal(call()[:256], textbook(wide[None], 256)[0])
        theirs = bench.time(partial(pk.fps, points, 8192))
        bench.report("fps-intensity", bench.time(call), "its three axes", theirs, correct=correct)
    if bench.wants("fps-ragged"):
        offsets = np.append(0, np.arange(100_000, 120_001, 2))
        call = partial(pk.fps, points[:120_000], ratio=0.1, offsets=offsets)
        alone = partial(pk.fps, points[:100_000], ratio=0.1)
        correct = call().tolist() == alone().tolist() + offsets[1:-1].tolist()
        bench.report("fps-ragged", bench.time(call), "its large cloud", bench.time(alone), correct=correct)
    if bench.wants("fps-continued"):
        anew = partial(pk.fps, points, 17_408)
        call = partial(anew, picked=anew()[:16_384])
        correct = torch.equal(call(), anew())
        bench.report("fps-continued", bench.time(call), "sampling anew", bench.time(anew), correct=correct)


def _pointnet2(extension: Any, points: torch.Tensor, count: int) -> None:
    picks = torch.empty(len(points), count, dtype=torch.int32, device=points.device)
    gaps = torch.full_like(points[..., 0], 1e10)
    extension.farthest_point_sampling_wrapper(*points.shape[:2], count, points, gaps, picks)


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, (*SPATIAL, "fps-features")):
        array, count = bench.workloads.fps(name)
        points = bench.tensor(array)
        ours = bench.time(partial(pk.fps, points, count))
        correct = np.array_equal(pk.fps(points, count).cpu().numpy(), pk.fps(array, count))
        if bench.upstream is not None and name in SPATIAL[:4]:
            bench.report(
                name, ours, "upstream", bench.time(partial(bench.upstream.fps, points, count)), correct=correct
            )
        elif count <= 4 * LOOPED_PICKS:
            bench.report(name, ours, "PyTorch loop", bench.time(partial(textbook, points, count)), correct=correct)
        else:
            bench.report(name, ours, correct=correct)
        if name in SPATIAL[:4] and (extension := optional_module("pointnet2_batch_cuda")):
            theirs = bench.time(partial(_pointnet2, extension, points, count))
            bench.report(name, ours, "PointNet++", theirs, correct=correct)
    variations(bench)


def _bucket_fps(fpsample: Any, clouds: Any, count: int, height: int) -> None:
    for cloud in clouds:
        fpsample.bucket_fps_kdline_sampling(cloud, count, h=height, start_idx=0)


def on_cpu(bench: Bench) -> None:
    fpsample = optional_module("fpsample")
    for name in filter(bench.wants, SPATIAL):
        points, count = bench.workloads.fps(name)
        call = partial(pk.fps, points, count)
        ours, found = bench.time(call), call()
        looped = min(count, LOOPED_PICKS * 16384 // points.shape[1])
        correct = np.array_equal(found[:1, :looped], textbook(torch.from_numpy(points[:1]), looped).numpy())
        if fpsample is None:
            bench.report(name, ours, correct=correct, note="install fpsample to compare")
        else:
            heights = HEIGHTS.get(name, (9, 10, 11))
            theirs, height = min((bench.time(partial(_bucket_fps, fpsample, points, count, h)), h) for h in heights)
            bench.report(name, ours, f"fpsample kd-line, height {height}", theirs, correct=correct)
        both, alone = bench.on_two_threads(call)
        with threads(2):
            bench.report(f"{name}, two threads", both, "one thread", alone, correct=np.array_equal(call(), found))
    variations(bench)
