"""Whole training steps of three well-known models, before and after the drop-ins of `polykern.compat`."""

from __future__ import annotations

import copy
import importlib
import importlib.util
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import rpn

from harness import Bench, optional_module
from polykern import compat


def on_gpu(bench: Bench) -> None:
    for name, run in (("train-pointnet2", _pointnet), ("train-second", _second), ("train-rpn", _proposals)):
        if bench.wants(name):
            run(bench, name)


def on_cpu(bench: Bench) -> None:
    """These models are trained on GPUs."""


def _step(bench: Bench, model: nn.Module, loss: Callable[[], Tensor]) -> tuple[float, float]:
    """The first loss, and the time of a forward pass, a backward pass and an update."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value

    torch.manual_seed(0)
    return step().item(), bench.time(step)


def _compare(bench: Bench, name: str, ours: tuple[float, float], baseline: str, theirs: tuple[float, float]) -> None:
    correct = abs(ours[0] - theirs[0]) <= 0.01 * abs(theirs[0])
    bench.report(name, ours[1], baseline, theirs[1], correct=correct, note=f"losses {ours[0]:.4f}, {theirs[0]:.4f}")


def _pointnet(bench: Bench, name: str) -> None:
    """Four set-abstraction levels on lidar, as in PointRCNN's backbone, beside pointnet2_ops where it is built."""
    points = bench.tensor(bench.workloads.fps("fps-lidar")[0])
    levels, widths = [(4096, 0.5), (1024, 1.0), (256, 2.0), (64, 4.0)], [1, 64, 128, 256, 512]

    def train(layers: Any) -> tuple[float, float]:
        torch.manual_seed(0)
        model = nn.ModuleList(
            layers.PointnetSAModule([before, after // 2, after], count, radius, 32)
            for (count, radius), (before, after) in zip(levels, pairwise(widths), strict=True)
        ).to(bench.device)

        def loss() -> Tensor:
            xyz, features = points, points[:, None, :, 2].contiguous()
            for level in model:
                xyz, features = level(xyz, features)
            return features.square().mean()

        return _step(bench, model, loss)

    ours = train(compat.pointnet2_modules)
    if original := optional_module("pointnet2_ops.pointnet2_modules"):
        _compare(bench, name, ours, "pointnet2_ops", train(original))
    else:
        bench.report(name, ours[1], correct=math.isfinite(ours[0]), note="pointnet2_ops is not installed")


def _backbone(library: Any) -> nn.Module:
    """SECOND's: four stages of 16 to 64 channels, each but the first entered by a stride of two."""

    def block(layer: nn.Module, channels: int) -> list[nn.Module]:
        return [layer, nn.BatchNorm1d(channels), nn.ReLU()]

    layers = block(library.SubMConv3d(4, 16, 3, bias=False, indice_key="0"), 16)
    for stage, (before, after) in enumerate(pairwise([16, 16, 32, 64, 64])):
        if stage:
            layers += block(library.SparseConv3d(before, after, 3, 2, 1, bias=False), after)
        for _ in range(2 if stage else 1):
            layers += block(library.SubMConv3d(after, after, 3, bias=False, indice_key=str(stage)), after)
    layers += block(library.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False), 128)
    return library.SparseSequential(*layers)


def _second(bench: Bench, name: str) -> None:
    coords, shape = bench.workloads.voxels()
    coords = bench.tensor(coords)
    features, weights = torch.randn(len(coords), 4, device=bench.device), _backbone(compat.spconv).state_dict()

    def train(library: Any, half: bool) -> tuple[float, float]:
        model = _backbone(library).to(bench.device)
        model.load_state_dict(weights)

        def loss() -> Tensor:
            with torch.autocast("cuda", enabled=half):
                return model(library.SparseConvTensor(features, coords, shape, 4)).features.float().square().mean()

        return _step(bench, model, loss)

    single, half = train(compat.spconv, False), train(compat.spconv, True)
    if not importlib.util.find_spec("spconv") or importlib.import_module("spconv.cppconstants").CPU_ONLY_BUILD:
        _compare(bench, f"{name}, autocast", half, "float32; no spconv for CUDA", single)
        return
    real = importlib.import_module("spconv.pytorch")
    _compare(bench, f"{name}, float32", single, "spconv", train(real, False))
    _compare(bench, f"{name}, autocast", half, "spconv", train(real, True))


def _proposals(bench: Bench, name: str) -> None:
    """torchvision's region proposal network on a feature pyramid, with 100 boxes an image."""
    targets = [{"boxes": bench.tensor(boxes)} for boxes in bench.workloads.match("match-crowd")[0]]
    images = rpn.ImageList(torch.empty(len(targets), 3, 800, 1344, device=bench.device), [(800, 1344)] * len(targets))
    strides = 4, 8, 16, 32, 64
    pyramid = {str(s): torch.randn(len(targets), 256, -(-800 // s), 1344 // s, device=bench.device) for s in strides}
    anchors = rpn.AnchorGenerator([(8 * stride,) for stride in strides], [(0.5, 1.0, 2.0)] * 5)
    most = {"training": 2000, "testing": 1000}
    before = rpn.RegionProposalNetwork(anchors, rpn.RPNHead(256, 3), 0.7, 0.3, 256, 0.5, most, most, 0.7)
    after = copy.deepcopy(before)
    after.proposal_matcher = compat.torchvision.Matcher(0.7, 0.3, allow_low_quality_matches=True)

    def train(model: nn.Module) -> tuple[float, float]:
        return _step(bench, model.to(bench.device), lambda: sum(model(images, pyramid, targets)[1].values()))

    _compare(bench, name, train(after), "torchvision's Matcher", train(before))
