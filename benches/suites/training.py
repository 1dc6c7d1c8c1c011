"""Whole training steps of four well-known models, before and after the drop-ins of `polykern.compat`."""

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

import networks
import polykern as pk
from harness import Bench, optional_module
from polykern import compat


def on_gpu(bench: Bench) -> None:
    runs = {"train-pointnet2": _pointnet, "train-second": _sparse, "train-unet": _sparse, "train-rpn": _proposals}
    for name, run in runs.items():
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


def _peers() -> dict[str, Any]:
    """The other libraries of sparse layers that are installed."""
    has_spconv = (
        importlib.util.find_spec("spconv") and not importlib.import_module("spconv.cppconstants").CPU_ONLY_BUILD
    )
    peers = {"spconv": optional_module("spconv.pytorch") if has_spconv else None}
    peers["spconv-triton"] = optional_module("spconv_triton.pytorch")
    return {name: library for name, library in peers.items() if library}


def _sparse(bench: Bench, name: str) -> None:
    """SECOND's backbone on lidar, or a U-Net on rooms, through the drop-in and through `pk.nn`."""
    is_second = name == "train-second"
    build, channels = (networks.second, 4) if is_second else (networks.UNet, 6)
    sites, shape = bench.workloads.voxels() if is_second else networks.rooms()
    coords, features = bench.tensor(sites), torch.randn(len(sites), channels, device=bench.device)
    weights = build(networks.Layers(pk.nn)).state_dict()

    def train(library: Any, half: bool) -> tuple[float, float]:
        model = build(layers := networks.Layers(library)).to(bench.device)
        model.load_state_dict(weights)

        def loss() -> Tensor:
            with torch.autocast("cuda", enabled=half):
                return model(layers.tensor(features, coords, shape, 4)).features.float().square().mean()

        return _step(bench, model, loss)

    for precision, half in (("float32", False), ("autocast", True)):
        drop_in = train(compat.spconv, half)
        _compare(bench, f"{name}, {precision}, pk.nn", train(pk.nn, half), "the drop-in", drop_in)
        for peer, library in _peers().items():
            _compare(bench, f"{name}, {precision}", drop_in, peer, train(library, half))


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
