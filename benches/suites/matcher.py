"""Proposal matching against torchvision, the upstream kernel and ATSS in plain PyTorch."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

import polykern as pk
from harness import Bench, threads

WORKLOADS = ("match-coco", "match-crowd")
LOW, HIGH = 0.3, 0.7
# Three anchors at each site of each level over 800 x 1344 pixels.
LEVEL_SIZES = [3 * len(range(0, 800, stride)) * len(range(0, 1344, stride)) for stride in (4, 8, 16, 32, 64)]

match = partial(pk.match, low=LOW, high=HIGH, allow_low_quality=True)
match_boxes = partial(pk.match_boxes, low=LOW, high=HIGH, allow_low_quality=True)


def torchvision_matches(boxes: list[Tensor], anchors: Tensor) -> list[Tensor]:
    matcher = Matcher(HIGH, LOW, allow_low_quality_matches=True)
    return [matcher(box_iou(image, anchors)) for image in boxes]


def plain_atss(boxes: Tensor, anchors: Tensor, level_sizes: list[int], *, break_ties: bool = False) -> Tensor:
    """One image. `topk` leaves ties to chance, so the check asks for a slower stable sort."""
    overlaps = box_iou(boxes, anchors)
    centers = (anchors[:, :2] + anchors[:, 2:]) / 2
    distances = ((boxes[:, None, :2] + boxes[:, None, 2:]) / 2 - centers).square().sum(-1)
    nearest, start = [], 0
    for level in distances.split(level_sizes, dim=1):  # type: ignore[no-untyped-call]
        order = level.argsort(dim=1, stable=True)[:, :9] if break_ties else level.topk(9, largest=False).indices
        nearest.append(start + order)
        start += level.shape[1]
    candidates = torch.cat(nearest, dim=1)
    values = overlaps.gather(1, candidates)
    wide = values.double()
    margins = torch.cat([centers[candidates] - boxes[:, None, :2], boxes[:, None, 2:] - centers[candidates]], dim=-1)
    positive = (wide >= (wide.mean(1) + wide.std(1))[:, None]) & (margins.amin(-1) > 0.01)
    quality, best = torch.full_like(overlaps, -1).scatter_(1, candidates, values.where(positive, -1)).max(dim=0)
    return best.where(quality >= 0, -1)


def _load(bench: Bench, name: str) -> tuple[list[Tensor], Tensor, Tensor]:
    """The boxes, the anchors and torchvision's answer."""
    images, grid = bench.workloads.match(name)
    boxes, anchors = [bench.tensor(image) for image in images], bench.tensor(grid)
    return boxes, anchors, torch.stack(torchvision_matches(boxes, anchors))


def _from_boxes(bench: Bench, name: str, boxes: list[Tensor], anchors: Tensor, expected: Tensor) -> tuple[float, bool]:
    ours = bench.time(lambda: match_boxes(boxes, anchors))
    correct = torch.equal(match_boxes(boxes, anchors), expected)
    theirs = bench.time(lambda: torchvision_matches(boxes, anchors))
    bench.report(f"{name}, from boxes", ours, "torchvision", theirs, correct=correct)
    return ours, correct


def _atss(bench: Bench, name: str, boxes: list[Tensor], anchors: Tensor) -> None:
    # ATSS itself uses one square anchor a site, from stride 8 on.
    sparse = anchors[LEVEL_SIZES[0] + 1 :: 3].contiguous(), [size // 3 for size in LEVEL_SIZES[1:]]
    for grid, sizes in (sparse, (anchors, LEVEL_SIZES)):
        expected = torch.stack([plain_atss(image, grid, sizes, break_ties=True) for image in boxes])
        call = partial(pk.match_atss, boxes, grid, sizes)
        theirs = bench.time(lambda: [plain_atss(image, grid, sizes) for image in boxes])  # noqa: B023
        label = f"{name}, ATSS, {len(grid):,} anchors"
        bench.report(label, bench.time(call), "plain PyTorch", theirs, correct=torch.equal(call(), expected))


def _gpu_rows(bench: Bench, name: str) -> None:
    boxes, anchors, expected = _load(bench, name)
    from_boxes, boxes_are_right = _from_boxes(bench, name, boxes, anchors, expected)
    padded = torch.nn.utils.rnn.pad_sequence(boxes, batch_first=True)

    def overlaps() -> Tensor:
        return box_iou(padded.flatten(0, 1), anchors).view(len(boxes), -1, len(anchors))  # type: ignore[no-any-return]

    quality = overlaps()
    given, correct = bench.time(lambda: match(quality)), torch.equal(match(quality), expected)
    report = partial(bench.report, f"{name}, matrix given", given, correct=correct)
    if bench.upstream:
        upstream = partial(bench.upstream.match_proposals, allow_low_quality=True, low=LOW, high=HIGH)
        theirs = bench.time(lambda: upstream(overlaps()))
        bench.report(f"{name}, from boxes", from_boxes, "box_iou + upstream", theirs, correct=boxes_are_right)
        report("upstream", bench.time(lambda: upstream(quality)))
    else:
        matcher = Matcher(HIGH, LOW, allow_low_quality_matches=True)
        report(
            "torchvision", bench.time(lambda: [matcher(rows[: len(b)]) for rows, b in zip(quality, boxes, strict=True)])
        )
    report("limit: read the matrix", bench.time(quality.sum))
    _atss(bench, name, boxes, anchors)


def _cpu_rows(bench: Bench, name: str) -> None:
    boxes, anchors, expected = _load(bench, name)
    _from_boxes(bench, name, boxes, anchors, expected)
    ours, one_thread = bench.on_two_threads(lambda: match_boxes(boxes, anchors))
    with threads(2):
        correct = torch.equal(match_boxes(boxes, anchors), expected)
    bench.report(f"{name}, from boxes, 2 threads", ours, "1 thread", one_thread, correct=correct)

    quality, matcher = box_iou(boxes[-1], anchors), Matcher(HIGH, LOW, allow_low_quality_matches=True)
    ours, theirs = bench.time(lambda: match(quality)), bench.time(lambda: matcher(quality))
    correct = torch.equal(match(quality), expected[-1])
    bench.report(f"{name}, last image's matrix", ours, "torchvision", theirs, correct=correct)


def on_gpu(bench: Bench) -> None:
    for name in filter(bench.wants, WORKLOADS):
        _gpu_rows(bench, name)


def on_cpu(bench: Bench) -> None:
    for name in filter(bench.wants, WORKLOADS):
        _cpu_rows(bench, name)
