"""Sparse convolution: a 3×3×3 submanifold layer on four voxelised sweeps, its rulebook, and depthwise layers.

On a GPU, wide layers and layers drawn at random are also timed beside dense products of the same arithmetic. Draw N is
the same in every run, and `--only conv-draw-N` repeats it.
"""

from __future__ import annotations

import importlib
import math
import random
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

import polykern as pk
from harness import Bench, Call

CHANNELS = (16, 32, 64, 128)
DEPTHWISE_KERNELS = (3, 5, 7)
DRAWS = 60
WORST = 8


@dataclass(frozen=True)
class Layer:
    """A submanifold layer on the first `most_sites` of a named set, of which the share `kept` is left at random."""

    sites: str
    channels: int
    columns: int
    dtype: str = "float16"
    kernel: int = 3
    most_sites: int | None = None
    kept: float = 1


NAMED_LAYERS = {
    **{f"conv-shell-{width}": Layer("shell", width, width) for width in (128, 256, 512)},
    "conv-lidar-256": Layer("lidar", 256, 256),
    "conv-lidar-float32": Layer("lidar", 64, 64, "float32"),
    "conv-lidar-1x1x1": Layer("lidar", 128, 128, kernel=1),
    "conv-small": Layer("small", 256, 256),
    "conv-small-float32": Layer("small", 256, 256, "float32"),
}


class PerOffset:
    """The scheme of spconv 1.x: gather, `torch.mm` and scatter-add for each offset, and no gather for the centre."""

    def __init__(self, bench: Bench, rules: Any) -> None:
        self.upstream = bench.upstream
        self.name = "gather, mm, scatter: " + ("upstream" if self.upstream else "PyTorch")
        self.centre = rules.neighbors.shape[1] // 2
        self.pairs = []
        for offset, column in enumerate(rules.neighbors.T):
            outputs = (column >= 0).nonzero()[:, 0]
            if self.upstream:
                # Its launcher takes whole blocks of 64. Dropping the rest favours the baseline.
                outputs = outputs[: len(outputs) // 64 * 64].int()
            if offset != self.centre and len(outputs):
                self.pairs.append((offset, column[outputs].to(outputs.dtype), outputs))

    def gather(self, rows: Tensor, indices: Tensor) -> Tensor:
        return self.upstream.gather(rows, indices) if self.upstream else rows.index_select(0, indices)

    def scatter(self, out: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
        return self.upstream.scatter_add_(out, rows, indices) if self.upstream else out.index_add_(0, indices, rows)

    def forward(self, features: Tensor, matrices: list[Tensor]) -> Tensor:
        out = features @ matrices[self.centre]
        for offset, inputs, outputs in self.pairs:
            self.scatter(out, self.gather(features, inputs) @ matrices[offset], outputs)
        return out

    def backward(self, features: Tensor, matrices: list[Tensor], gradient: Tensor) -> tuple[Tensor, list[Tensor]]:
        of_features, of_matrices = gradient @ matrices[self.centre].T, [features.T @ gradient]
        for offset, inputs, outputs in self.pairs:
            picked = self.gather(gradient, outputs)
            of_matrices.append(self.gather(features, inputs).T @ picked)
            self.scatter(of_features, picked @ matrices[offset].T, inputs)
        return of_features, of_matrices


def neighbors_by_search(coords: Tensor, shape: list[int]) -> Tensor:
    """The 3×3×3 table from a sorted list of cells."""
    strides = coords.new_tensor([*shape, 1], dtype=torch.int64).add(2).flip(0).cumprod(0).flip(0) // 3
    cells = (coords * strides).sum(1)
    offsets = (torch.cartesian_prod(*[torch.arange(-1, 2)] * 3).to(coords.device) * strides[1:]).sum(1)
    (ordered, rows), wanted = cells.sort(), cells[:, None] + offsets
    at = torch.searchsorted(ordered, wanted).clamp(max=len(cells) - 1)
    return torch.where(ordered[at] == wanted, rows[at], -1).int()


def expected(features: Tensor, weight: Tensor, gradient: Tensor, neighbors: Tensor) -> list[Tensor]:
    """The result and both gradients, in float32."""
    features, matrices, gradient = features.detach().float(), weight.detach().float().flatten(1, 3), gradient.float()
    out, of_features, of_weight = torch.zeros_like(gradient), torch.zeros_like(features), torch.zeros_like(matrices)
    for offset, column in enumerate(neighbors.T):
        outputs = (column >= 0).nonzero()[:, 0]
        inputs = column[outputs].long()
        out[outputs] += features[inputs] @ matrices[:, offset].T
        of_features[inputs] += gradient[outputs] @ matrices[:, offset]
        of_weight[:, offset] = gradient[outputs].T @ features[inputs]
    return [out, of_features, of_weight.view_as(weight)]


def agrees(found: Tensor, exact: Tensor) -> bool:
    tolerance = {torch.bfloat16: 4e-3, torch.float16: 1e-3}.get(found.dtype, 1e-4)
    return bool((found.float() - exact).norm() <= tolerance * exact.norm())


def replayed(bench: Bench, ours: Call, theirs: Call) -> str:
    """Both times with no host work, which is most of the baseline's."""
    if bench.device != "cuda":
        return ""
    times, stream = [], torch.cuda.Stream()
    torch.cuda.synchronize()
    for call in (ours, theirs):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            call()
            graph.capture_begin()
            call()
            graph.capture_end()
        torch.cuda.synchronize()
        times.append(bench.time(graph.replay))
    return f"as CUDA graphs {times[0]:.4f} and {times[1]:.4f}, {times[1] / times[0]:.1f}x"


def find_spconv() -> Any:
    try:
        return importlib.import_module("spconv.pytorch")
    except ImportError:
        print("spconv is not installed, so its rows are left out")
        return None


def time_rulebook(bench: Bench, coords: Tensor, shape: list[int], spconv: Any) -> None:
    def build() -> Any:
        return pk.sparse.rulebook(coords, shape, 3, submanifold=True)

    ours, correct = bench.time(build), torch.equal(build().neighbors, neighbors_by_search(coords, shape))
    theirs = bench.time(lambda: neighbors_by_search(coords, shape))
    bench.report("conv-rulebook", ours, "sort + searchsorted", theirs, correct=correct)

    def build_strided() -> Any:
        return pk.sparse.rulebook(coords, shape, 3, stride=2, padding=1)

    # Along each axis, an even position reaches one output and an odd one two, unless the grid ends there.
    reached = (1 + (coords[:, 1:] % 2 == 1) * (coords[:, 1:] + 1 < coords.new_tensor(shape))).prod(1)
    is_whole = int((build_strided().neighbors >= 0).sum()) == int(reached.sum())
    bench.report("conv-rulebook, stride 2", bench.time(build_strided), "submanifold", ours, correct=is_whole)
    if spconv:
        sizes = [[3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3]
        arguments = (coords, int(coords[:, 0].max()) + 1, shape, spconv.ConvAlgo.MaskImplicitGemm, *sizes)
        scratch = spconv.ops.ThrustSortAllocator(coords.device)
        theirs = bench.time(lambda: spconv.ops.get_indice_pairs_implicit_gemm(*arguments, subm=True, alloc=scratch))
        bench.report("conv-rulebook", ours, "spconv", theirs, correct=correct)


def time_layer(bench: Bench, coords: Tensor, rules: Any, channels: int, dtype: torch.dtype, spconv: Any) -> None:
    torch.manual_seed(0)
    features, gradient = torch.randn(2, len(coords), channels, device=bench.device).to(dtype)
    weight = (torch.randn(channels, 3, 3, 3, channels, device=bench.device) / (5 * channels) ** 0.5).to(dtype)
    matrices = [matrix.T.contiguous() for matrix in weight.flatten(1, 3).unbind(1)]
    leaves = features.detach().requires_grad_(), weight.detach().requires_grad_()

    def forward() -> Tensor:
        return pk.sparse.conv(features, weight, rules)

    def both() -> tuple[Tensor, ...]:
        return torch.autograd.grad(pk.sparse.conv(*leaves, rules), leaves, gradient)

    def operators() -> tuple[Tensor, ...]:
        of_features = pk.sparse.conv_input_gradient(gradient, weight, rules)
        return forward(), of_features, pk.sparse.conv_weight_gradient(features, gradient, rules)

    scheme = PerOffset(bench, rules)
    baselines = {
        scheme.name: (
            lambda: scheme.forward(features, matrices),
            lambda: (scheme.forward(features, matrices), scheme.backward(features, matrices, gradient)),
        )
    }
    if spconv:
        layer = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="shared").to(features)
        first = spconv.SparseConvTensor(leaves[0], coords, rules.in_shape, int(coords[:, 0].max()) + 1)
        with_rulebook = layer(first).replace_feature(leaves[0])
        baselines["spconv"] = (
            torch.no_grad()(lambda: layer(with_rulebook)),
            lambda: torch.autograd.grad(layer(with_rulebook).features, (leaves[0], layer.weight), gradient),
        )
    checks = list(map(agrees, [forward(), *both()], expected(features, weight, gradient, rules.neighbors)))
    ours = bench.time(forward)
    for baseline, (theirs, _) in baselines.items():
        note = replayed(bench, forward, theirs) if baseline == scheme.name else ""
        bench.report(f"conv-{channels} forward", ours, baseline, bench.time(theirs), correct=checks[0], note=note)
    ours = bench.time(both)
    for baseline, (_, theirs) in baselines.items():
        note = replayed(bench, operators, theirs) if baseline == scheme.name else "both through autograd"
        bench.report(f"conv-{channels} + backward", ours, baseline, bench.time(theirs), correct=all(checks), note=note)


def time_depthwise(bench: Bench, coords: Tensor, shape: list[int], size: int, dtype: torch.dtype) -> None:
    torch.manual_seed(0)
    rules, channels = pk.sparse.rulebook(coords, shape, size, submanifold=True), 64
    features, gradient = torch.randn(2, len(coords), channels, device=bench.device).to(dtype)
    weight = torch.randn(channels, size, size, size, 1, device=bench.device).to(dtype)
    leaves = features.detach().requires_grad_(), weight.detach().requires_grad_()
    # The baseline is the same layer with no groups, whose matrices are diagonal.
    identity = torch.eye(channels, device=bench.device, dtype=dtype).view(channels, 1, 1, 1, channels)
    diagonal = (weight * identity).requires_grad_()
    out, of_features, of_weight = expected(features, diagonal, gradient, rules.neighbors)

    def passes(weight: Tensor, groups: int) -> tuple[Call, Call]:
        def forward() -> Tensor:
            return pk.sparse.conv(leaves[0], weight, rules, groups=groups)

        return torch.no_grad()(forward), lambda: torch.autograd.grad(forward(), (leaves[0], weight), gradient)

    ours, theirs = passes(leaves[1], channels), passes(diagonal, 1)
    exact = out, of_features, (of_weight * identity).sum(-1, keepdim=True)
    correct = all(map(agrees, [ours[0](), *ours[1]()], exact))
    times = [bench.time(call) for call in ours]
    for name, own, other in zip(("forward", "+ backward"), times, theirs, strict=True):
        bench.report(f"depthwise-{size} {name}", own, "no groups", bench.time(other), correct=correct)
    sources = rules.neighbors[rules.neighbors >= 0]
    gathering = bench.time(lambda: pk.gather(features, sources))
    bench.report(f"depthwise-{size} forward", times[0], "gather of its rows", gathering, correct=correct)


def small_cells(workloads: Any) -> Tensor:
    cells: Tensor = torch.as_tensor(workloads.bunny() * 63.9).int().unique(dim=0)
    return cells[:3000]


def time_small_on_cpu(bench: Bench) -> None:
    torch.manual_seed(0)
    coords, channels = torch.nn.functional.pad(small_cells(bench.workloads), (1, 0)), 256
    rules = pk.sparse.rulebook(coords, [64] * 3, 3, submanifold=True)
    features, weight = torch.randn(len(coords), channels), torch.randn(channels, 3, 3, 3, channels)
    terms = int((rules.neighbors >= 0).sum()) * channels // len(coords)
    gathered, matrix = torch.randn(len(coords), terms), torch.randn(terms, channels)
    correct = agrees(pk.sparse.conv(features, weight, rules), expected(features, weight, features, rules.neighbors)[0])
    ours, dense = bench.time(lambda: pk.sparse.conv(features, weight, rules)), bench.time(lambda: gathered @ matrix)
    bench.report("conv-small-float32 forward", ours, "dense product", dense, correct=correct)


@cache
def named_sites(workloads: Any, name: str) -> Tensor:
    """LiDAR has 5.5 neighbours a voxel, a sphere's shell 12.7, and a solid 26. `small` is like a U-Net's deep level."""
    if name == "lidar":
        return torch.as_tensor(workloads.voxels()[0]).cuda()
    if name == "small":
        cells = small_cells(workloads).cuda()
    else:
        squares = (torch.arange(256, device="cuda") - 127.5).square()
        radius = (squares.view(-1, 1, 1) + squares.view(-1, 1) + squares).sqrt()
        cells = ((radius >= 126.75) & (radius <= 128) if name == "shell" else radius <= 40).nonzero().int()
    return torch.nn.functional.pad(cells, (1, 0))


def draw_layer(number: int) -> Layer:
    rng = random.Random(number)

    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def width() -> int:
        return between(3, 600) if rng.random() < 0.25 else rng.choice([16, 32, 48, 64, 96, 128, 192, 256, 384, 512])

    while True:
        channels, kernel, sites = width(), rng.choice([1, 2, 3, 3, 3, 3, 5]), between(300, 250_000)
        columns, dtype = rng.choice([channels, width()]), rng.choice(["float16", "bfloat16", "float32", "float32"])
        if 2e8 < sites * kernel**3 * channels * columns < 1e11:
            name, kept = rng.choice(["lidar", "shell", "solid"]), rng.choice([1, 1, 0.6, 0.2])
            return Layer(name, channels, columns, dtype, kernel, sites, kept)


def time_against_dense(bench: Bench, name: str, layer: Layer) -> float:
    """Returns how many times longer than three dense products the layer takes with both gradients."""
    torch.manual_seed(0)
    coords, dtype = named_sites(bench.workloads, layer.sites), getattr(torch, layer.dtype)
    if layer.most_sites:
        coords = coords.unique(dim=0)
        coords = coords[torch.rand(len(coords), device="cuda") < layer.kept][: layer.most_sites]
    rules = pk.sparse.rulebook(coords, (coords[:, 1:].amax(0) + 1).tolist(), layer.kernel, submanifold=True)
    neighbours = float((rules.neighbors >= 0).sum()) / len(coords)
    terms = 8 * math.ceil(neighbours * layer.channels / 8)

    def values(*shape: int) -> Tensor:
        return torch.randn(shape, device="cuda", dtype=dtype)

    features, gradient = values(len(coords), layer.channels), values(len(coords), layer.columns)
    weight = values(layer.columns, *[layer.kernel] * 3, layer.channels) / terms**0.5
    gathered, matrix = values(len(coords), terms), values(terms, layer.columns)
    leaves, dense_leaves = (
        [x.detach().requires_grad_() for x in pair] for pair in ((features, weight), (gathered, matrix))
    )
    passes: dict[str, tuple[Any, Any]] = {
        "forward": (lambda: [pk.sparse.conv(features, weight, rules)], lambda: gathered @ matrix),
        "+ backward": (
            lambda: torch.autograd.grad(pk.sparse.conv(*leaves, rules), leaves, gradient),
            lambda: torch.autograd.grad(torch.mm(*dense_leaves), dense_leaves, gradient),
        ),
    }
    found = [result for ours, _ in passes.values() for result in ours()]
    correct = all(map(agrees, found, expected(features, weight, gradient, rules.neighbors)))
    note = (
        f"{len(coords)} of {layer.sites}, {neighbours:.1f} neighbours, kernel {layer.kernel}, "
        f"{layer.channels} to {layer.columns}, {layer.dtype}"
    )
    for which, calls in passes.items():
        ours, dense = map(bench.time, calls)
        bench.report(f"{name} {which}", ours, "dense product", dense, correct=correct, note=note)
    return ours / dense


def time_layers_against_dense(bench: Bench) -> None:
    layers = NAMED_LAYERS | {f"conv-draw-{number}": draw_layer(number) for number in range(DRAWS)}
    ratios = {name: time_against_dense(bench, name, layer) for name, layer in layers.items() if bench.wants(name)}
    if len(ratios) > WORST:
        worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:WORST]
        print("The worst ratios against dense products:", ", ".join(f"{name} {ratios[name]:.1f}x" for name in worst))


def run(bench: Bench, dtype: torch.dtype, with_spconv: bool) -> None:
    widths = [channels for channels in CHANNELS if bench.wants(f"conv-{channels}")]
    sizes = [size for size in DEPTHWISE_KERNELS if bench.wants(f"depthwise-{size}")]
    if not widths and not sizes and not bench.wants("conv-rulebook"):
        return
    coords, shape = bench.workloads.voxels()
    coords, spconv = bench.tensor(coords), find_spconv() if with_spconv else None
    if bench.wants("conv-rulebook"):
        time_rulebook(bench, coords, shape, spconv)
    rules = pk.sparse.rulebook(coords, shape, 3, submanifold=True)
    for channels in widths:
        time_layer(bench, coords, rules, channels, dtype, spconv)
    for size in sizes:
        time_depthwise(bench, coords, shape, size, dtype)


def on_gpu(bench: Bench) -> None:
    run(bench, torch.float16, with_spconv=True)
    time_layers_against_dense(bench)


def on_cpu(bench: Bench) -> None:
    run(bench, torch.float32, with_spconv=False)
    if bench.wants("conv-small-float32"):
        time_small_on_cpu(bench)
