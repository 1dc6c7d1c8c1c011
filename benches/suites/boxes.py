"""Overlaps and suppression against torchvision, and against detectron2's and OpenPCDet's kernels where installed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
import torchvision
from torch import Tensor

import polykern as pk
from harness import Bench, Call, optional_module

BEV = [0, 1, 3, 4, 6]


def _cars(generator: torch.Generator, count: int) -> Tensor:
    """Cuboids of about a car's size in KITTI's range."""
    low, high = torch.tensor([[0, -40, -1.5, 3.3, 1.4, 1.3, -math.pi], [70.4, 40, -0.5, 4.6, 1.9, 1.8, math.pi]])
    return low + (high - low) * torch.rand(count, 7, generator=generator)


def _anchors() -> Tensor:
    """SECOND's: 200 x 176 sites, each with three classes at two angles."""
    sizes = [[3.9, 1.6, 1.56], [0.8, 0.6, 1.73], [1.76, 0.6, 1.73]]
    shapes = torch.tensor([[-1.0, *size, angle] for size in sizes for angle in (0, 1.57)])
    sites = torch.cartesian_prod(torch.linspace(-40, 40, 200), torch.linspace(0, 70.4, 176)).flip(1)
    return torch.cat([sites[:, None].expand(-1, 6, -1), shapes.expand(len(sites), -1, -1)], -1).flatten(0, 1)


def _proposals(generator: torch.Generator, count: int, objects: int) -> Tensor:
    """Half crowd around some objects, and half are scattered."""
    near = _cars(generator, objects)[torch.randint(objects, (count // 2,), generator=generator)]
    near += torch.randn(near.shape, generator=generator) * torch.tensor([0.4, 0.4, 0.1, 0.2, 0.1, 0.1, 0.15])
    return torch.cat([near, _cars(generator, count - len(near))])


def _image_boxes(generator: torch.Generator, images: int, count: int) -> Tensor:
    """Boxes of 16 to 512 pixels, in groups of about eight."""
    groups = torch.rand(images, count // 8, 4, generator=generator)[:, torch.arange(count) % (count // 8)]
    sizes = 16 * 32 ** groups[..., 2:] * (1 + 0.1 * torch.randn(images, count, 2, generator=generator))
    centres = groups[..., :2] * torch.tensor([1344, 800]) + 0.06 * sizes * torch.randn(sizes.shape, generator=generator)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def _in_degrees(cuboids: Tensor) -> Tensor:
    """detectron2's angle is in degrees, and turns the other way."""
    return cuboids[:, BEV] * cuboids.new_tensor([1, 1, 1, 1, -180 / math.pi])


def _rotated_peers(a: Tensor, b: Tensor, scores: Tensor, threshold: float) -> Iterator[tuple[str, Call, Call]]:
    """Each installed peer's name, its IoU of `a` with `b`, and its suppression of `a`."""
    if a.is_cuda and optional_module("detectron2._C"):
        first, second, operators = _in_degrees(a), _in_degrees(b), torch.ops.detectron2
        yield (
            "detectron2",
            lambda: operators.box_iou_rotated(first, second),
            lambda: operators.nms_rotated(first, scores, threshold),
        )
    if a.is_cuda and (kernels := optional_module("pcdet.ops.iou3d_nms.iou3d_nms_cuda")):

        def iou() -> Tensor:
            kernels.boxes_iou_bev_gpu(a, b, out := a.new_zeros(len(a), len(b)))
            return out

        def nms() -> Tensor:
            order, kept = scores.argsort(descending=True), torch.empty(len(a), dtype=torch.int64)
            count = kernels.nms_gpu(a[order], kept, threshold)
            return order[kept[:count].cuda()]

        yield "OpenPCDet", iou, nms


def _rotated_iou(bench: Bench, name: str, a: Tensor, b: Tensor) -> None:
    def ours() -> Tensor:
        return pk.box_iou(a, b, format="bev")

    time, expected = bench.time(ours), pk.box_iou(a.cpu().double(), b.cpu().double(), format="bev")
    correct, peers = torch.equal(ours().cpu(), expected.float()), list(_rotated_peers(a, b, a[:, 0], 0))
    for peer, theirs, _ in peers:
        note = f"its worst error is {(theirs().cpu() - expected).abs().max():.2g}"  # type: ignore[attr-defined]
        bench.report(name, time, peer, bench.time(theirs), correct=correct, note=note)
    if not peers:
        bench.report(name, time, correct=correct)


def _is_greedy(boxes: Tensor, scores: Tensor, threshold: float, kept: Tensor) -> bool:
    """A box is kept exactly if no kept box before it suppresses it."""
    suppresses = (pk.box_iou(boxes[kept], boxes, format="bev") > threshold) & (scores[kept, None] > scores)
    return torch.equal((~suppresses.any(0)).nonzero()[:, 0], kept.sort().values)


def _rotated_nms(bench: Bench, boxes: Tensor, scores: Tensor, threshold: float) -> None:
    def ours() -> Tensor:
        return pk.nms(boxes, scores, threshold, format="bev")

    name, time, correct = f"nms-rotated, {threshold}", bench.time(ours), _is_greedy(boxes, scores, threshold, ours())
    peers, note = list(_rotated_peers(boxes, boxes, scores, threshold)), f"{len(ours())} kept"
    for peer, _, theirs in peers:
        bench.report(name, time, peer, bench.time(theirs), correct=correct, note=note)
    if not peers:
        bench.report(name, time, correct=correct, note=note)


def _upright_nms(bench: Bench, name: str, images: int, count: int, classes: int, threshold: float) -> None:
    generator = torch.Generator().manual_seed(0)
    boxes = bench.tensor(_image_boxes(generator, images, count))
    scores = bench.tensor(torch.stack([torch.randperm(count, generator=generator) / count for _ in range(images)]))
    labels = bench.tensor((torch.arange(count) % (count // 8) % classes).expand(images, -1))
    each = list(zip(boxes, scores, labels, strict=True))

    def ours() -> Tensor:
        if images == 1:
            return pk.nms(boxes[0], scores[0], threshold, classes=labels[0])[None]
        return pk.nms(boxes, scores, threshold, classes=labels)

    # `batched_nms` may shift each class by a large offset, which rounds the boxes. The check uses its exact form.
    expected = [torchvision.ops.boxes._batched_nms_vanilla(*image, threshold) for image in each]
    correct = all(torch.equal(found[found >= 0], wanted) for found, wanted in zip(ours(), expected, strict=True))
    theirs = bench.time(lambda: [torchvision.ops.batched_nms(*image, threshold) for image in each])
    bench.report(name, bench.time(ours), "torchvision", theirs, correct=correct, note=f"{len(expected[0])} kept")


def _rotated_matching(bench: Bench, objects: Tensor, anchors: Tensor) -> None:
    rule, batch = {"low": 0.45, "high": 0.6, "allow_low_quality": True}, objects.view(4, -1, 7)

    def ours() -> Tensor:
        return pk.match_boxes(batch, anchors, format="bev", **rule)

    def with_matrix() -> Tensor:
        return pk.match(pk.box_iou(objects, anchors, format="bev").view(4, -1, len(anchors)), **rule)

    correct = torch.equal(ours(), with_matrix())
    bench.report("match-rotated", bench.time(ours), "our box_iou and match", bench.time(with_matrix), correct=correct)


def _run(bench: Bench) -> None:
    generator, anchors = torch.Generator().manual_seed(0), bench.tensor(_anchors())
    objects, proposals = bench.tensor(_cars(generator, 160)), bench.tensor(_proposals(generator, 9000, 40))
    if bench.wants("iou-anchors"):
        _rotated_iou(bench, "iou-anchors", anchors, objects[:40])
    if bench.wants("iou-dense"):
        crowd = bench.tensor(_proposals(generator, 2000, 1)[:1000])
        _rotated_iou(bench, "iou-dense", crowd, crowd)
    if bench.wants("iou-xyxy"):
        a, b = bench.tensor(_image_boxes(generator, 2, 2000))
        ours, theirs = (lambda: pk.box_iou(a, b)), (lambda: torchvision.ops.box_iou(a, b))
        bench.report(
            "iou-xyxy", bench.time(ours), "torchvision", bench.time(theirs), correct=torch.equal(ours(), theirs())
        )
    for threshold in (0.8, 0.1) if bench.wants("nms-rotated") else ():
        _rotated_nms(bench, proposals, bench.tensor(torch.randperm(9000, generator=generator) / 9000), threshold)
    for name, shape in {"nms-batch": (8, 8819, 5, 0.7), "nms-small": (1, 1000, 80, 0.5)}.items():
        if bench.wants(name):
            _upright_nms(bench, name, *shape)
    if bench.wants("nms-large") and bench.device == "cuda":
        _upright_nms(bench, "nms-large", 1, 200_000, 5, 0.5)
    if bench.wants("match-rotated"):
        _rotated_matching(bench, objects, anchors)


on_gpu = on_cpu = _run
