"""Rasterization: soft masks and their gradients, the other modes, the fused Dice loss, and Mask R-CNN's targets."""

from __future__ import annotations

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import polykern as pk
from harness import Bench, threads

WORKLOADS = ("raster-roi", "raster-large")
OTHER_MODES = (("boundary", 0.1), ("hard_mask", 1), ("coverage", 1), ("signed_distance", 1), ("mask", 1), ("mask", 100))
Pair = tuple[Tensor, Tensor]


def _inputs(bench: Bench, name: str) -> tuple[Tensor, Tensor, float]:
    vertices, side, smoothness = bench.workloads.raster(name)
    upstream = torch.randn(len(vertices), side, side, generator=torch.Generator().manual_seed(0))
    return bench.tensor(vertices), bench.tensor(upstream), smoothness


def _forward(vertices: Tensor, upstream: Tensor, tau: float, mode: Any = "mask") -> Any:
    return pk.rasterize(vertices, upstream.shape[1], upstream.shape[2], mode=mode, inv_smoothness=tau, pixel_center=0)


def _both(vertices: Tensor, upstream: Tensor, tau: float, mode: Any = "mask") -> Pair:
    image = _forward(vertices, upstream, tau, mode)
    return image, pk.rasterize_backward(vertices, upstream, mode=mode, inv_smoothness=tau, pixel_center=0)


def _with_gradient(function: Callable[[Tensor], Tensor], vertices: Tensor, upstream: Tensor) -> Pair:
    leaf = vertices.detach().requires_grad_()
    result = function(leaf)
    return result, torch.autograd.grad(result, leaf, upstream)[0]


def _agree(ours: Pair, theirs: Pair) -> bool:
    """Compares as many items as `theirs` has. Near ties between two edges move a few gradients a little."""
    (image, gradient), (other_image, other_gradient) = ours, (part.to(ours[0].device) for part in theirs)
    count = len(other_image)
    close = (gradient[:count] - other_gradient).norm() <= 1e-2 * other_gradient.norm()
    return bool(close and torch.allclose(image[:count], other_image, rtol=0, atol=1e-3))


def _plain_torch(vertices: Tensor, upstream: Tensor, tau: float) -> Pair:
    """Every pixel against every edge, with autograd, some 64 million pairs at a time."""
    side = upstream.shape[-1]
    pixels = torch.cartesian_prod(*[torch.arange(side).to(vertices)] * 2).flip(1)[:, None]

    def masks(start: Tensor) -> Tensor:
        step, away = (start.roll(-1, 1) - start)[:, None], pixels - start[:, None]
        t = ((away * step).sum(-1) / step.square().sum(-1).clamp_min(1e-30)).clamp(0, 1)
        squared = (away - t[..., None] * step).square().sum(-1).min(-1).values
        above = away[..., 1] < 0
        crossings = (above != above.roll(-1, 2)) & (away[..., 0] < step[..., 0] * away[..., 1] / step[..., 1])
        return torch.sigmoid((crossings.sum(-1) % 2 * 2 - 1) * squared / tau).view(-1, side, side)

    size = max(1, 2**26 // (side * side * vertices.shape[1]))
    parts = [_with_gradient(masks, *pair) for pair in zip(vertices.split(size), upstream.split(size), strict=True)]
    return torch.cat([image.detach() for image, _ in parts]), torch.cat([gradient for _, gradient in parts])


def _upstream_both(kernels: Any, vertices: Tensor, upstream: Tensor, tau: float) -> Pair:
    image, nearest = kernels.rasterize(vertices, *upstream.shape[1:], tau, "mask")
    return image, kernels.rasterize_backward(vertices, image, nearest, upstream, tau)


def _compiled_loop() -> Callable[..., Pair] | None:
    compiler = shutil.which("cc")
    if compiler is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("raster_loop.c"), f"{folder}/loop.so"
        subprocess.run([compiler, "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        every_edge = ctypes.CDLL(library).every_edge

    def run(vertices: Tensor, upstream: Tensor, tau: float, backward: bool = True) -> Pair:
        images, gradient = torch.empty_like(upstream), torch.zeros_like(vertices)
        points, *rest = (ctypes.c_void_p(array.data_ptr()) for array in (vertices, images, upstream, gradient))
        sizes = (*vertices.shape[:2], upstream.shape[1], ctypes.c_float(tau))
        every_edge(points, *sizes, rest[0], rest[1] if backward else None, rest[2])
        return images, gradient

    return run


def _other_modes(bench: Bench, name: str, vertices: Tensor, upstream: Tensor) -> None:
    for mode, tau in OTHER_MODES:
        call = partial(_both, vertices, upstream, tau, mode)
        image, gradient = _both(vertices[:2].cpu().double(), upstream[:2].cpu().double(), tau, mode)
        correct = _agree(call(), (image.float(), gradient.float()))
        bench.report(f"{name} {mode} tau={tau}", bench.time(call), correct=correct, note="checked in float64")


def _octagons(rng: np.random.Generator) -> Any:
    angles = (np.arange(8) + rng.random((51_200, 8))) * np.pi / 4
    return 14 + rng.uniform(6, 14, (51_200, 8, 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)


def _small_shapes(bench: Bench) -> None:
    vertices = bench.tensor(_octagons(np.random.default_rng(0))).float()
    upstream = torch.randn(len(vertices), 28, 28, device=bench.device)
    call = partial(_both, vertices, upstream, 1.0)
    correct = _agree(call(), _plain_torch(vertices[:256], upstream[:256], 1.0))
    bench.report("raster-small 51,200 octagons", bench.time(call), correct=correct)


def _coverage(bench: Bench) -> None:
    """Both passes, on many small shapes and on one shape of many rings. An image's sum must be its shape's area."""
    rng = np.random.default_rng(0)
    octagons = _octagons(rng)
    corners = rng.permutation(np.mgrid[:100, :100].reshape(2, -1).T) * 5.0
    squares = corners[:, None] + rng.random((10_000, 1, 2)) + [[0, 0], [3, 0], [3, 3], [0, 3]]
    as_one_shape = {"ring_offsets": np.arange(0, 40_001, 4), "shape_offsets": np.array([0, 10_000])}

    def both(vertices: Tensor, upstream: Tensor, **layout: Any) -> Pair:
        image = pk.rasterize(vertices, upstream.shape[1], upstream.shape[2], mode="coverage", **layout)
        return image, pk.rasterize_backward(vertices, upstream, mode="coverage", **layout)

    for name, rings, side, layout in (
        ("51,200 octagons", octagons, 28, {}),
        ("10,000 rings", squares, 512, as_one_shape),
    ):
        x, y = rings[..., 0], rings[..., 1]
        areas = (x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).reshape(1 if layout else len(rings), -1).sum(1) / 2
        vertices = bench.tensor(rings.reshape(-1, 2) if layout else rings).float()
        offsets = {key: bench.tensor(table) for key, table in layout.items()}
        call = partial(both, vertices, vertices.new_ones(len(areas), side, side), **offsets)
        correct = np.allclose(call()[0].sum((1, 2)).cpu(), areas, rtol=1e-4)
        bench.report(f"raster-coverage {name}", bench.time(call), correct=correct, note="checked by area")


def _dice(bench: Bench, name: str, vertices: Tensor, side: int, tau: float) -> None:
    target = pk.rasterize(vertices.roll(1, 0), side, side, mode="hard_mask")
    ones = vertices.new_ones(len(vertices))

    def two_steps(leaf: Tensor) -> Any:
        mask = pk.rasterize(leaf, side, side, inv_smoothness=tau)
        return 1 - (2 * (mask * target).sum((1, 2)) + 1) / ((mask + target).sum((1, 2)) + 1)

    ours = partial(_with_gradient, partial(pk.polygon_dice, target=target, inv_smoothness=tau), vertices, ones)
    theirs = partial(_with_gradient, two_steps, vertices, ones)
    note = f"peak memory {_peak_megabytes(ours):.2f} MB against {_peak_megabytes(theirs):.1f}" if ones.is_cuda else ""
    correct = _agree(ours(), theirs())
    times = bench.time(ours), bench.time(theirs)
    bench.report(f"{name} Dice, autograd", times[0], "rasterize, then the loss", times[1], correct=correct, note=note)


def _peak_megabytes(call: Callable[[], object]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def _mask_targets(bench: Bench, side: int = 28) -> None:
    """The targets for 1,024 proposals, each a loose box around an outline of 32 vertices."""
    try:
        from pycocotools import mask as coco
    except ImportError:
        print("coco-targets: skipped, as pycocotools is not installed")
        return
    rng = np.random.default_rng(0)
    outlines = bench.workloads.raster("raster-roi")[0][:, ::2].astype(np.float64)
    scales, corners = rng.uniform(0.5, 4, (len(outlines), 1, 2)), rng.uniform(0, 300, (len(outlines), 1, 2))
    segmentations = [[ring.ravel()] for ring in outlines * scales + corners]
    extents = np.array([[0, 0], [64, 64]]) + rng.normal(0, 6, (len(outlines), 2, 2))
    boxes = bench.tensor((extents * scales + corners).reshape(-1, 4).astype(np.float32))

    def loop() -> Tensor:
        masks = []
        for rings, box in zip(segmentations, boxes.cpu().numpy(), strict=True):
            scale = side / np.maximum(box[2:] - box[:2], 0.1)
            moved = [((ring.reshape(-1, 2) - box[:2]) * scale).ravel() for ring in rings]
            masks.append(torch.from_numpy(coco.decode(coco.merge(coco.frPyObjects(moved, side, side))).astype(bool)))
        return torch.stack(masks).to(boxes.device)

    ours = partial(pk.coco_masks, segmentations, side, side, boxes=boxes)
    times = bench.time(ours), bench.time(loop)
    bench.report("coco-targets", times[0], "pycocotools loop", times[1], correct=torch.equal(ours(), loop()))


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, WORKLOADS):
        vertices, upstream, tau = _inputs(bench, name)
        ours = partial(_both, vertices, upstream, tau)
        recorded = partial(_with_gradient, partial(_forward, upstream=upstream, tau=tau), vertices, upstream)
        baseline, theirs = "PyTorch", partial(_plain_torch, vertices, upstream, tau)
        if bench.upstream is not None:
            baseline, theirs = "upstream", partial(_upstream_both, bench.upstream, vertices, upstream, tau)
        expected, their_time = theirs(), bench.time(theirs)
        limit = bench.time(partial(lambda images: (torch.zeros_like(images), images.sum()), upstream))
        note = f"filling and summing an image take {limit:.4f}"
        bench.report(name, bench.time(ours), baseline, their_time, correct=_agree(ours(), expected), note=note)
        correct = _agree(recorded(), expected)
        bench.report(f"{name} autograd", bench.time(recorded), baseline, their_time, correct=correct)
        _other_modes(bench, name, vertices, upstream)
        _dice(bench, name, vertices, upstream.shape[1], tau)
    if bench.wants("raster-small"):
        _small_shapes(bench)
    if bench.wants("raster-coverage"):
        _coverage(bench)
    if bench.wants("coco-targets"):
        _mask_targets(bench)


def on_cpu(bench: Bench) -> None:
    loop = _compiled_loop()
    for name in filter(bench.wants, WORKLOADS):
        vertices, upstream, tau = _inputs(bench, name)
        forward, both = (partial(call, vertices, upstream, tau) for call in (_forward, _both))
        # The baseline's time is the same for each item, so a sixteenth of the batch stands for it.
        few = (vertices[: len(vertices) // 16], upstream[: len(vertices) // 16], tau)
        baseline, theirs = ("compiled loop", loop) if loop else ("PyTorch", _plain_torch)
        correct, note, alone = _agree(both(), theirs(*few)), "baseline timed on 1/16 of the batch", bench.time(both)
        bench.report(name, alone, baseline, 16 * bench.time(partial(theirs, *few)), correct=correct, note=note)
        if loop:
            their_time = 16 * bench.time(partial(loop, *few, backward=False))
            bench.report(f"{name} forward", bench.time(forward), baseline, their_time, correct=correct, note=note)
        (shared, alone), expected = bench.on_two_threads(both), both()
        with threads(2):
            correct = all(map(torch.equal, both(), expected))
            bench.report(f"{name} two threads", shared, "one thread", alone, correct=correct)
        _other_modes(bench, name, vertices, upstream)
        _dice(bench, name, vertices, upstream.shape[1], tau)
    if bench.wants("raster-small"):
        _small_shapes(bench)
    if bench.wants("raster-coverage"):
        _coverage(bench)
    if bench.wants("coco-targets"):
        _mask_targets(bench)
