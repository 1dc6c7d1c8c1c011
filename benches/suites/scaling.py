"""Each named workload at its own size and at ten times that: how time and the GPU's extra memory grow."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import polykern as pk
from harness import Bench
from suites.fps import textbook
from suites.transport import is_sound

SCALE = 10
NEAREST, IN_BALL, CHANNELS = 16, 32, 32
BANDS = {"low": 0.3, "high": 0.7, "allow_low_quality": True}
ROWS = {"rows-narrow": (1 << 22, 16), "rows-wide": (1 << 21, 128)}
# At ten times their size these take a CPU thread too long, or too much of a host's memory.
GPU_ONLY = ("fps-features", "emd-8k", "emd-one", "rows-wide")


class Task(NamedTuple):
    label: str
    call: Callable[[], Any]
    check: Callable[[Any], Any]


Tasks = Iterator[Task]


def _denser(clouds: Tensor, scale: int) -> Tensor:
    """More points on the same surfaces: each has copies scattered as far as its near neighbours."""
    if scale == 1:
        return clouds
    spacing = pk.knn(clouds, clouds, 4).distances[..., -1:].repeat(1, scale, 1)
    copies = clouds.repeat(1, scale, 1)
    return copies + torch.randn_like(copies) * spacing / clouds.shape[2] ** 0.5


def _points(workload: Any, bench: Bench, name: str, scale: int) -> Tasks:
    points = _denser(bench.tensor(workload[0]), scale)
    # With no spatial index the time is points times samples, so only the points grow.
    count = workload[1] * (scale if points.shape[2] <= 3 else 1)
    yield Task("", partial(pk.fps, points, count), lambda found: found[:1, :8].equal(textbook(points[:1], 8)))
    if name not in ("fps-lidar", "fps-sweep", "fps-features"):
        return
    samples = pk.fps(points, count)
    queries = pk.gather(points, samples)
    distances = (points[0] - queries[0, -1]).norm(dim=1)
    nearest = distances.topk(NEAREST, largest=False).values
    knn = partial(pk.knn, points, queries, NEAREST)
    yield Task("knn", knn, lambda found: torch.allclose(found.distances[0, -1], nearest))
    if name == "fps-features":
        return
    radius = float(pk.knn(points, queries, IN_BALL).distances[..., -1].median())
    inside = (distances < radius).nonzero()[:, 0]
    ball = partial(pk.ball_query, points, queries, radius, IN_BALL)
    yield Task("ball query", ball, lambda found: found[0, -1, : len(inside)].equal(inside[:IN_BALL]))
    if name == "fps-sweep":
        search = partial(pk.radius_search, points, queries, radius)
        yield Task("radius search", search, lambda found: found[0][found[1][-2] :].equal(inside))
        yield Task("from half picked", partial(pk.fps, points, count, picked=samples[:, : count // 2]), samples.equal)
        yield from _interpolation(points[0], queries[0])
        yield from _cuboids(points[0], scale)


def _interpolation(points: Tensor, samples: Tensor) -> Tasks:
    """Features go from the samples back to all points, as in PointNet++."""
    indices, distances = pk.knn(samples, points, 3)
    features, weights = torch.randn(len(samples), CHANNELS, device=points.device), (-distances).softmax(1)
    last, call = weights[-1] @ features[indices[-1]], partial(pk.interpolate, features, indices, weights)
    yield Task("interpolate", call, lambda found: torch.allclose(found[-1], last, atol=1e-5))


def _cuboids(points: Tensor, scale: int) -> Tasks:
    """A box of a car's size stands on each point. Forty of them are the objects."""
    sizes = points.new_tensor([4, 1.7, 1.5]).expand(len(points), 3)
    cuboids = torch.cat([points, sizes, 3 * torch.rand_like(points[:, :1])], 1)[torch.randperm(len(points))]
    objects, proposals = cuboids[:40], cuboids[: 9000 * scale]

    def is_symmetric(found: Tensor) -> Any:
        return torch.allclose(found[:999], pk.box_iou(objects, cuboids[:999], format="bev").T) and found[0, 0] > 0.999

    def is_greedy(kept: Tensor) -> Any:
        """Among the best thousand, a box is kept exactly if no kept box before it suppresses it."""
        best = kept[kept < 1000]
        later = torch.arange(1000, device=kept.device) > best[:, None]
        suppressed = ((pk.box_iou(proposals[best], proposals[:1000], format="bev") > 0.5) & later).any(0)
        return (~suppressed).nonzero()[:, 0].equal(best)

    def holds_the_near_points(found: Tensor) -> Any:
        distances = (points - objects[0, :3]).norm(dim=1)
        return (found[distances < 0.7] == 0).all() and (found[distances > 2.4] != 0).all()

    scores = -torch.arange(len(proposals), device=points.device).float()
    yield Task("rotated IoU", partial(pk.box_iou, cuboids, objects, format="bev"), is_symmetric)
    yield Task("rotated NMS", partial(pk.nms, proposals, scores, 0.5, format="bev"), is_greedy)
    yield Task("points in boxes", partial(pk.points_in_boxes, points, objects), holds_the_near_points)


def _pairs(workload: Any, bench: Bench, scale: int) -> list[Tensor]:
    return [_denser(bench.tensor(clouds if bench.device == "cuda" else clouds[:1]), scale) for clouds in workload]


def _emd(workload: Any, bench: Bench, name: str, scale: int) -> Tasks:
    x, y = _pairs(workload, bench, scale)

    def check(found: pk.Matching) -> Any:
        cost = (x[0] - y[0, found.assignment[0]]).norm(dim=1).mean()
        return len(found.assignment[0].unique()) == x.shape[1] and cost <= 1.0501 * found.lower_bound[0]

    yield Task("", partial(pk.emd, x, y), check)
    if name == "emd-2k":
        there, back = (pk.knn(a[0], b[0], 1).distances for a, b in ((y, x), (x, y)))
        squares, worst = there.square().mean() + back.square().mean(), torch.cat([there, back]).max()
        yield Task("chamfer", partial(pk.chamfer, x, y), lambda found: torch.allclose(found[0], squares))
        yield Task("compare", partial(pk.compare, x, y), lambda found: torch.allclose(found.hausdorff[0], worst))
        few = [clouds[:4] for clouds in (x, y)]
        least = pk.emd(*few).lower_bound
        matrix = partial(pk.emd_matrix, *few, progress=False)
        yield Task("matrix", matrix, lambda found: ((found.diagonal() / least - 1.05).abs() < 0.06).all())


def _flow(_workload: None, bench: Bench, _name: str, scale: int) -> Tasks:
    noise, images = torch.randn(2, 256 * scale, 3072, device=bench.device)

    def check(found: pk.Matching) -> Any:
        costs = torch.cdist(noise.double(), images.double()).square().cpu()
        return abs(found.cost.item() / costs[linear_sum_assignment(costs)].mean() - 1) < 1e-4

    yield Task("", partial(pk.emd, noise, images, squared=True), check)


def _transport(workload: Any, bench: Bench, _name: str, scale: int) -> Tasks:
    x, y = _pairs(workload, bench, scale)
    solve = partial(pk.transport, x, y, x_weights=torch.rand_like(x[..., 0]), y_weights=torch.rand_like(y[..., 0]))
    yield Task("", solve, lambda _: is_sound(solve))


def _assign(_workload: None, bench: Bench, name: str, scale: int) -> Tasks:
    """A detector's costs get ten times the queries, and a square matrix ten times the entries."""
    side = round(1000 * scale**0.5)
    cost = torch.rand((56, 900 * scale, 150) if name == "assign-crowd" else (1, side, side), device=bench.device)

    def check(found: Tensor) -> Any:
        first, columns = cost[0].cpu().double(), found[0].cpu()
        total = first[columns >= 0, columns[columns >= 0]].sum()
        return torch.allclose(total, first[linear_sum_assignment(first)].sum(), rtol=1e-12)

    yield Task("", partial(pk.assign, cost), check)


def _raster(workload: Any, bench: Bench, name: str, scale: int) -> Tasks:
    def task(label: str, vertices: Tensor, side: int) -> Task:
        upstream = torch.randn(len(vertices), side, side, device=bench.device)
        x, y = vertices.unbind(2)
        area = (x * y.roll(1, 1) - y * x.roll(1, 1)).sum(1).abs().sum() / 2

        def call() -> tuple[Tensor, Tensor]:
            image = pk.rasterize(vertices, side, side, inv_smoothness=tau)
            return image, pk.rasterize_backward(vertices, upstream, inv_smoothness=tau)

        return Task(label, call, lambda found: abs(found[0].sum() / area - 1) < 0.05)

    vertices, side, tau = bench.tensor(workload[0]), *workload[1:]
    steps = torch.arange(scale, device=bench.device)[:, None] / scale
    yield task("vertices", vertices[:, :, None].lerp(vertices.roll(-1, 1)[:, :, None], steps).flatten(1, 2), side)
    larger = round(side * scale**0.5)
    vertices = vertices * larger / side
    yield task("pixels", vertices, larger)
    if name == "raster-roi":
        soft = pk.rasterize(vertices, larger, larger, inv_smoothness=tau)
        dice = partial(pk.polygon_dice, vertices, soft, inv_smoothness=tau)
        yield Task("Dice loss, pixels", dice, lambda found: found.mean() < 0.1)
        rings = [ring * vertices.shape[1] for ring in range(len(vertices) + 1)]
        masks = partial(pk.coco_masks, vertices.flatten(0, 1).double(), larger, larger, ring_offsets=rings)
        yield Task("COCO masks, pixels", masks, lambda found: abs(found.sum() / soft.sum() - 1) < 0.05)


def _iou(boxes: Tensor, anchors: Tensor) -> Tensor:
    a, b = boxes[..., None, :], anchors
    overlap = (a[..., 2:].minimum(b[:, 2:]) - a[..., :2].maximum(b[:, :2])).clamp(min=0).prod(-1)
    return overlap / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[:, 2:] - b[:, :2]).prod(-1) - overlap)


def _matcher(workload: Any, bench: Bench, name: str, scale: int) -> Tasks:
    """Further anchor grids lie over the first, each shifted by a fraction of a cell."""
    boxes, grid = [bench.tensor(image) for image in workload[0]], bench.tensor(workload[1])
    anchors = torch.cat([grid + 4 * step / scale for step in range(scale)])
    quality, best = _iou(boxes[0], grid).max(0)

    def check(found: Tensor) -> Any:
        return found[0, : len(grid)][quality > 0.71].equal(best[quality > 0.71]) and (found[0] >= 0).any()

    yield Task("from boxes", partial(pk.match_boxes, boxes, anchors, **BANDS), check)
    if name == "match-coco":
        overlaps = _iou(boxes[0], anchors)

        def overlaps_its_box(found: Tensor) -> Any:
            matched = (found[0] >= 0).nonzero()[:, 0]
            return len(matched) > 0 and (overlaps[found[0, matched], matched] > 0).all()

        yield Task("ATSS", partial(pk.match_atss, boxes, anchors, [len(grid)] * scale), overlaps_its_box)
    if bench.device == "cuda":
        matrix = anchors.new_zeros(len(boxes), max(map(len, boxes)), len(anchors))
        for rows, image in zip(matrix, boxes, strict=True):
            rows[: len(image)] = _iou(image, anchors)
        yield Task("from a matrix", partial(pk.match, matrix, **BANDS), check)


def _rows(_workload: None, bench: Bench, name: str, scale: int) -> Tasks:
    size, channels = ROWS[name][0] * scale, ROWS[name][1]
    features = torch.randn(1024, channels, device=bench.device).half().repeat(size // 1024, 1)
    indices = torch.randperm(size, dtype=torch.int32, device=bench.device)[: size // 2]
    rows, last = features[: size // 2], indices[-999:]
    yield Task("gather", partial(pk.gather, features, indices), lambda found: found[-999:].equal(features[last]))
    for label, unique in [("unique scatter-add", True), ("scatter-add", False)]:
        add = partial(pk.scatter_add, rows, indices, size=size, unique=unique)
        yield Task(label, add, lambda found: found[last].equal(rows[-999:]))
    if name == "rows-narrow":
        offsets = torch.arange(0, len(rows) + 1, 8, device=bench.device)
        segments = partial(pk.segment_reduce, rows, offsets, "max")
        yield Task("segment maximum", segments, lambda found: found[-1].equal(rows[-8:].amax(0)))
        targets = indices // 16
        maximum = partial(pk.scatter_reduce, rows, targets, "max", size=size // 16)
        wanted = rows[targets == targets[-1]].amax(0)
        yield Task("scatter maximum", maximum, lambda found: found[targets[-1]].equal(wanted))
        invert, sums = partial(pk.invert_indices, targets, size // 16), partial(pk.scatter_add, rows, size=size // 16)
        yield Task("invert_indices", invert, lambda found: torch.allclose(sums(found), sums(targets), atol=0.05))


def _voxelize(workload: Any, bench: Bench, _name: str, scale: int) -> Tasks:
    """The larger input is ten sweeps side by side."""
    sweep = bench.tensor(workload[0][0])
    points = torch.cat([sweep + sweep.new_tensor([200 * copy, 0, 0]) for copy in range(scale)])

    def check(found: pk.sparse.Voxels) -> Any:
        return found.counts.sum() == len(points) and (found.features[found.indices] - points).abs().max() < 0.101

    yield Task("", partial(pk.sparse.voxelize, points, 0.1), check)


def _grids(_workload: None, bench: Bench, _name: str, scale: int) -> Tasks:
    """The larger input has ten times the grids. A tenth of their sites are active."""
    shape = (2, 200, 176)
    dense = torch.rand(scale, 64, *shape, device=bench.device).add(1)
    dense *= torch.rand_like(dense[:, :1]) < 0.1
    active = dense[:, 0].nonzero().int()
    features = dense.movedim(1, -1)[dense[:, 0] != 0]
    yield Task("to_dense", partial(pk.sparse.to_dense, features, active, shape, scale), dense.equal)
    yield Task("from_dense", partial(pk.sparse.from_dense, dense), lambda found: found[0].equal(features))


def _conv(workload: Any, bench: Bench, _name: str, scale: int) -> Tasks:
    sites, shape = bench.tensor(workload[0]), workload[1]
    items = sites.new_tensor([int(sites[:, 0].max()) + 1, 0, 0, 0])
    coords = torch.cat([sites + copy * items for copy in range(scale)])
    build = partial(pk.sparse.rulebook, coords, shape, 3, submanifold=True)
    near = ((coords - coords[-1]).abs() <= coords.new_tensor([0, 1, 1, 1])).all(1).nonzero()[:, 0]
    yield Task("rulebook", build, lambda rules: {*rules.neighbors[-1].tolist()} - {-1} == {*near.tolist()})

    rules, dtype = build(), torch.float16 if bench.device == "cuda" else torch.float32
    features = torch.rand(len(coords), CHANNELS, dtype=dtype, device=bench.device)
    weight = features.new_ones(CHANNELS, 3, 3, 3, CHANNELS)

    def call() -> tuple[Tensor, ...]:
        out = pk.sparse.conv(features, weight, rules)
        gradients = pk.sparse.conv_input_gradient(out, weight, rules), pk.sparse.conv_weight_gradient(out, out, rules)
        return out, *gradients

    yield Task("convolution", call, lambda found: torch.allclose(found[0][-1], features[near].sum(), rtol=0.01))
    window = features[near].float()
    depthwise = partial(pk.sparse.conv, features, weight[..., :1].contiguous(), rules, groups=CHANNELS)
    for label, layer, last in [
        ("depthwise", depthwise, window.sum(0)),
        ("max pool", partial(pk.sparse.max_pool, features, rules), window.amax(0)),
        ("average pool", partial(pk.sparse.average_pool, features, rules), window.mean(0)),
    ]:
        yield Task(label, layer, partial(_ends_with, last))


def _ends_with(row: Tensor, found: Tensor) -> bool:
    return torch.allclose(found[-1].float(), row, rtol=0.01)


def _measure(bench: Bench, task: Task) -> tuple[float, float, bool]:
    """Milliseconds, the peak of megabytes beyond inputs and results on a GPU, and whether the result is right."""
    on_gpu = bench.device == "cuda"

    def once() -> tuple[float, Any]:
        began, result = time.perf_counter(), task.call()
        if on_gpu:
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - began), result

    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    milliseconds, result = once()
    extra = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6 if on_gpu else 0
    correct = bool(task.check(result))
    del result
    # A GPU's first call may compile.
    milliseconds = once()[0] if on_gpu else milliseconds
    return milliseconds if milliseconds > bench.budget / 4 else bench.time(task.call), extra, correct


def _run(bench: Bench) -> None:
    named = bench.workloads
    for tasks, load, names in [
        (_points, named.fps, [f"fps-{name}" for name in ("small", "object", "lidar", "sweep", "map", "features")]),
        (_emd, named.emd, ["emd-2k", "emd-far", "emd-8k", "emd-one"]),
        (_flow, lambda _: None, ["flow-256"]),
        (_transport, lambda _: named.emd("emd-2k"), ["transport-2k"]),
        (_assign, lambda _: None, ["assign-crowd", "assign-square"]),
        (_raster, named.raster, ["raster-roi", "raster-large"]),
        (_matcher, named.match, ["match-coco", "match-crowd"]),
        (_rows, lambda _: None, list(ROWS)),
        (_voxelize, lambda _: named.fps("fps-sweep"), ["voxelize"]),
        (_conv, lambda _: named.voxels(), ["voxels"]),
        (_grids, lambda _: None, ["grids"]),
    ]:
        for name in (name for name in names if bench.wants(name) and (bench.device == "cuda" or name not in GPU_ONLY)):
            torch.manual_seed(0)
            workload = load(name)
            for small, large in zip(*(tasks(workload, bench, name, scale) for scale in (1, SCALE)), strict=True):
                (before, less, right), (after, more, still_right) = _measure(bench, small), _measure(bench, large)
                memory = f", extra memory {less:.1f} -> {more:.1f} MB" if bench.device == "cuda" else ""
                label, note = f"{name} {small.label}".strip(), f"time grows {after / before:.1f}x{memory}"
                bench.report(
                    f"{label} x{SCALE}", after, "its own size", before, correct=right and still_right, note=note
                )


on_gpu = on_cpu = _run
