"""Linear assignment against SciPy and torch-linear-assignment, and the matching of a DETR training step."""

from __future__ import annotations

import time

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import generalized_box_iou

import polykern as pk
from harness import Bench, optional_module, threads

LAYERS, CLASSES = 7, 91
# The queries, and the objects of each image.
DETECTORS = {
    "assign-detr": (300, [1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 14]),
    "assign-crowd": (900, [150] * 8),
}


def _boxes(generator: torch.Generator, *shape: int) -> Tensor:
    centres, sizes = torch.rand(2, *shape, 2, generator=generator)
    return torch.cat([centres - sizes / 4, centres + sizes / 4], -1)


class Step:
    """Each decoder layer's predictions for a batch, and its padded targets."""

    def __init__(self, bench: Bench, queries: int, counts: list[int]) -> None:
        generator, images = torch.Generator().manual_seed(0), len(counts)
        self.counts = counts
        self.scores = bench.tensor(torch.randn(LAYERS, images, queries, CLASSES, generator=generator).softmax(-1))
        self.boxes = bench.tensor(_boxes(generator, LAYERS, images, queries))
        self.labels = bench.tensor(torch.randint(CLASSES, (images, max(counts)), generator=generator))
        self.targets = bench.tensor(_boxes(generator, images, max(counts)))

    def costs(self) -> Tensor:
        """`[layers * images, queries, objects]`, with DETR's weights."""
        scores = self.scores.gather(-1, self.labels[:, None].expand(*self.scores.shape[:-1], -1))
        boxes, targets = self.boxes.flatten(0, 1), self.targets.repeat(LAYERS, 1, 1)
        distances = (boxes[:, :, None] - targets[:, None]).abs().sum(-1)
        return 5 * distances - scores.flatten(0, 1) - 2 * generalized_box_iou(boxes, targets)

    def match_on_host(self) -> list[object]:
        """As DETR does it: each layer's costs for all targets of the batch, a copy, and SciPy for each image."""
        labels, targets = (
            torch.cat([rows[:count] for rows, count in zip(padded, self.counts, strict=True)])
            for padded in (self.labels, self.targets)
        )
        found = []
        for scores, boxes in zip(self.scores.flatten(1, 2), self.boxes.flatten(1, 2), strict=True):
            cost = 5 * torch.cdist(boxes, targets, p=1) - scores[:, labels] - 2 * generalized_box_iou(boxes, targets)
            parts = cost.view(len(self.counts), -1, len(labels)).cpu().split(self.counts, -1)
            found += [linear_sum_assignment(part[image]) for image, part in enumerate(parts)]
        return found


def _scipy(cost: Tensor, lengths: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [linear_sum_assignment(item[:, :length]) for item, length in zip(cost.cpu().numpy(), lengths, strict=True)]


def _is_optimal(cost: Tensor, lengths: list[int], found: Tensor) -> bool:
    items = zip(cost.cpu().double().numpy(), found.cpu().numpy(), _scipy(cost, lengths), strict=True)
    return all(
        np.isclose(item[ours >= 0, ours[ours >= 0]].sum(), item[theirs].sum(), rtol=1e-12)
        for item, ours, theirs in items
    )


def _rows(bench: Bench, name: str, cost: Tensor, lengths: list[int] | None = None) -> None:
    def ours() -> Tensor:
        return pk.assign(cost, column_lengths=lengths)

    used = lengths or [cost.shape[2]] * len(cost)
    milliseconds, correct = bench.time(ours), _is_optimal(cost, used, ours())
    baseline = "copy and SciPy" if cost.is_cuda else "SciPy"
    bench.report(name, milliseconds, baseline, bench.time(lambda: _scipy(cost, used)), correct=correct)
    if cost.is_cuda and set(used) == {cost.shape[2]} and (peer := optional_module("torch_linear_assignment")):
        theirs = bench.time(lambda: peer.batch_linear_assignment(cost))
        bench.report(name, milliseconds, "torch-linear-assignment", theirs, correct=correct)


def _square_costs(bench: Bench, items: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x, y = bench.tensor(torch.rand(2, items, 256, 3, generator=generator))
    noise, data = bench.tensor(torch.randn(2, 1, 1024, 3072, generator=generator))
    return {
        "assign-clouds": torch.cdist(x, y),
        "assign-apart": torch.cdist(x, y / 2 + 0.7),
        "assign-images": torch.cdist(noise, data).square(),
    }


def _large(bench: Bench) -> None:
    """SciPy takes seconds, so it runs once."""
    cost = torch.rand(10_000, 10_000, generator=torch.Generator().manual_seed(0))
    began = time.perf_counter()
    optimum = cost.double().numpy()[linear_sum_assignment(cost)].sum()
    theirs, cost = 1e3 * (time.perf_counter() - began), bench.tensor(cost)
    correct = np.isclose(cost.gather(1, pk.assign(cost)[:, None]).double().sum().item(), optimum, rtol=1e-12)
    bench.report("assign-large", bench.time(lambda: pk.assign(cost)), "SciPy", theirs, correct=correct)


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, DETECTORS):
        step = Step(bench, *DETECTORS[name])
        cost, lengths = step.costs(), step.counts * LAYERS
        _rows(bench, name, cost, lengths)
        after = bench.time(lambda: pk.assign(step.costs(), column_lengths=lengths))  # noqa: B023
        correct = _is_optimal(cost, lengths, pk.assign(cost, column_lengths=lengths))
        bench.report(f"{name}, a step's matching", after, "DETR's way", bench.time(step.match_on_host), correct=correct)
    for name, cost in _square_costs(bench, 256).items():
        if bench.wants(name):
            _rows(bench, name, cost)
    if bench.wants("assign-large"):
        _large(bench)


def on_cpu(bench: Bench) -> None:
    for name in filter(bench.wants, DETECTORS):
        step = Step(bench, *DETECTORS[name])
        _rows(bench, name, step.costs(), step.counts * LAYERS)
        with threads(2):
            _rows(bench, f"{name}, 2 threads", step.costs(), step.counts * LAYERS)
    for name, cost in _square_costs(bench, 16).items():
        if bench.wants(name):
            _rows(bench, name, cost)
