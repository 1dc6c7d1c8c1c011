"""Every operation gives the same bits each time, whatever else the GPU does and whatever its memory held."""

import faulthandler
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import polykern as pk
from polykern.compat.pointnet2 import grouping_operation
from polykern.sparse._hard_voxels import hard_voxelize

REPEATS = 1000
BURST = 20
GRID = [24, 96, 96]
RPN = {"low": 0.3, "high": 0.7, "return_quality": True}


class Inputs:
    """Seeded tensors on a device."""

    def __init__(self, device, seed):
        self.device, self.generator = device, torch.Generator().manual_seed(seed)

    def values(self, *shape, dtype=torch.float32):
        return torch.rand(shape, generator=self.generator).to(self.device, dtype)

    def ties(self, *shape, dtype=torch.float32):
        """Few distinct values, so that the order of a race would show."""
        return (self.values(*shape, dtype=dtype) * 24).round()

    def indices(self, size, count):
        """Most rows are named a few times, and the first ones thousands of times."""
        return (self.values(count) ** 8 * size).long()

    def distinct(self, size, count):
        return torch.randperm(size, generator=self.generator)[:count].to(self.device)

    def boxes(self, *shape):
        corners = self.ties(*shape, 2) * 8
        return torch.cat([corners, corners + self.ties(*shape, 2) * 2], -1)

    def outlines(self, batch, count, side):
        angles = torch.linspace(0, 6.28, count, device=self.device)[:, None]
        return side * (0.5 + (0.25 + 0.2 * self.values(batch, count, 1)) * torch.cat([angles.cos(), angles.sin()], 1))

    def sites(self):
        sites = torch.cartesian_prod(*map(torch.arange, [2, *GRID])).to(self.device, torch.int32)
        return sites[self.distinct(len(sites), 20_000)]


def calling(function, *arguments, **options):
    return lambda: function(*arguments, **options)


def with_gradients(function, *inputs):
    """A call that adds the inputs' gradients to its results, the first of which is differentiable."""
    inputs = [tensor.requires_grad_() for tensor in inputs]

    def call():
        results = function(*inputs)
        results = [results] if torch.is_tensor(results) else list(results)
        return [*results, *torch.autograd.grad(results[0], inputs, results[0].detach())]

    return call


def sampling(given, *shape, count, **options):
    return calling(pk.fps, given.ties(*shape), count, return_radii=True, **options)


def nearest(given, size, queries, dims):
    return with_gradients(
        lambda *sides: pk.knn(*sides, 8)[::-1], given.ties(2, size, dims), given.ties(2, queries, dims)
    )


def transport(given, batch, n, m, **options):
    return with_gradients(lambda x, y: pk.emd(x, y, **options), given.values(batch, n, 3), given.values(batch, m, 3))


def weighted(given, batch, n, m, shift):
    solve = partial(pk.transport, x_weights=given.values(batch, n))
    return with_gradients(solve, given.values(batch, n, 3), given.ties(batch, m, 3) / 24 + shift)


def images(given, mode):
    return with_gradients(lambda vertices: pk.rasterize(vertices, 200, 200, mode=mode), given.outlines(3, 300, 200))


def dice(given):
    target = given.values(8, 100, 100)
    return with_gradients(lambda vertices: pk.polygon_dice(vertices, target), given.outlines(8, 40, 100))


def masks(given):
    offsets = list(range(0, 321, 40))
    return calling(pk.coco_masks, given.outlines(8, 40, 200).view(-1, 2), 200, 200, ring_offsets=offsets)


def gathering(given):
    indices = given.indices(5000, 60_000)
    return with_gradients(lambda features: pk.gather(features, indices), given.values(5000, 8))


def reducing(given, reduce):
    indices = given.indices(5000, 60_000)
    return with_gradients(lambda rows: pk.scatter_reduce(rows, indices, reduce, size=5000), given.ties(60_000, 8) / 7)


def segments(given):
    offsets = [0, 7, 7, 100, 20_000, 60_000]
    return with_gradients(lambda rows: pk.segment_reduce(rows, offsets, "mean"), given.values(60_000, 8))


def interpolating(given):
    indices = given.indices(500, 60_000).view(-1, 3)
    mix = lambda features, weights: pk.interpolate(features, indices, weights)  # noqa: E731
    return with_gradients(mix, given.values(500, 24), given.values(20_000, 3))


def grouping(given):
    indices = given.indices(500, 60_000).view(2, -1, 30)
    return with_gradients(lambda features: grouping_operation(features, indices), given.values(2, 6, 500))


def voxels(given):
    points = given.values(40_000, 3)

    def call():
        found = pk.sparse.voxelize(points, 0.05, bounds=[0, 0, 0, 1, 1, 1], features=points)
        return found.coords, found.features, found.indices, found.counts

    return call


def rulebooks(given):
    sites = given.sites()

    def call():
        rules = pk.sparse.rulebook(sites, GRID, 3, stride=2, padding=1)
        return rules.out_coords, rules.neighbors

    return call


def repeating(given):
    sites = given.sites() // 2

    def call():
        rules = pk.sparse.rulebook(sites, GRID, 3, submanifold=True, allow_repeats=True)
        return rules.first_rows, rules.neighbors

    return call


def convolution(given, channels, dtype, groups=1, **geometry):
    rules = pk.sparse.rulebook(given.sites(), GRID, 3, **geometry)
    features, weight = (
        given.values(20_000, channels, dtype=dtype),
        given.values(channels, 3, 3, 3, channels // groups, dtype=dtype),
    )
    return with_gradients(
        lambda *inputs: pk.sparse.conv(*inputs, rules, groups=groups), features / 8 - 0.06, weight / 8 - 0.06
    )


def pooling(given, pool):
    rules = pk.sparse.rulebook(given.sites(), GRID, 3, stride=2, padding=1)
    return with_gradients(lambda features: pool(features, rules), given.ties(20_000, 8) / 7)


def densifying(given):
    sites = given.sites()
    return with_gradients(lambda features: pk.sparse.to_dense(features, sites, GRID, 2), given.values(20_000, 2))


# The sizes reach the kernels in which blocks wait for each other or share their outputs.
OPERATIONS = {
    "fps-steps": lambda given: sampling(given, 4, 500, 3, count=100),
    "fps-block": lambda given: sampling(given, 4, 2000, 3, count=400),
    "fps-rounds": lambda given: sampling(given, 3, 40_000, 3, count=1000, lengths=[40_000, 300, 25_000]),
    "fps-shortlist": lambda given: sampling(given, 2, 6000, 9, count=100),
    "knn-direct": lambda given: nearest(given, 500, 300, 3),
    "knn-tree": lambda given: nearest(given, 40_000, 1000, 3),
    "knn-tiled": lambda given: nearest(given, 4000, 100, 16),
    "ball_query": lambda given: calling(pk.ball_query, given.ties(40_000, 3), given.ties(1000, 3), 2.5, 16),
    "radius_search": lambda given: calling(pk.radius_search, given.ties(40_000, 3), given.ties(1000, 3), 2.5),
    "compare": lambda given: calling(pk.compare, given.ties(2, 6000, 3), given.values(2, 5000, 3), threshold=0.5),
    "chamfer": lambda given: with_gradients(pk.chamfer, given.ties(2, 6000, 3), given.values(2, 5000, 3)),
    "emd-batch": lambda given: transport(given, 140, 60, 64),
    "emd-team": lambda given: transport(given, 2, 1024, 1024),
    "emd-exact": lambda given: transport(given, 1, 200, 300, tolerance=0),
    "transport-batch": lambda given: weighted(given, 20, 60, 45, 0),
    "transport-large": lambda given: weighted(given, 1, 6000, 2000, 0.3),
    "emd_matrix": lambda given: calling(pk.emd_matrix, given.values(4, 64, 3), given.values(5, 64, 3), progress=False),
    "rasterize-mask": lambda given: images(given, "mask"),
    "rasterize-distance": lambda given: images(given, "signed_distance"),
    "rasterize-coverage": lambda given: images(given, "coverage"),
    "polygon_dice": dice,
    "coco_masks": masks,
    "match": lambda given: calling(pk.match, given.ties(2, 40, 9000) / 24, rescue="claim", **RPN),
    "match_boxes-few": lambda given: calling(
        pk.match_boxes, given.boxes(2, 9), given.boxes(2000), rescue="keep", **RPN
    ),
    "match_boxes": lambda given: calling(
        pk.match_boxes, given.boxes(3, 50), given.boxes(20_000), rescue="force", **RPN
    ),
    "match_atss": lambda given: calling(pk.match_atss, given.boxes(2, 200), given.boxes(5000), [4000, 1000]),
    "box_iou": lambda given: with_gradients(
        lambda a, b: pk.box_iou(a, b, format="rotated"), given.ties(300, 5), given.ties(200, 5)
    ),
    "nms": lambda given: calling(pk.nms, given.boxes(3, 5000), given.ties(3, 5000), 0.5),
    "points_in_boxes": lambda given: calling(pk.points_in_boxes, given.ties(5000, 3), given.ties(300, 7)),
    "assign": lambda given: calling(pk.assign, given.ties(4, 100, 100) + given.ties(4, 100, 1) * given.ties(4, 1, 100)),
    "gather": gathering,
    "scatter_add-unique": lambda given: calling(
        pk.scatter_add, given.values(9000, 8), given.distinct(10_000, 9000), size=10_000, unique=True
    ),
    "scatter_reduce-mean": lambda given: reducing(given, "mean"),
    "scatter_reduce-max": lambda given: reducing(given, "max"),
    "segment_reduce": segments,
    "interpolate": interpolating,
    "gather_planes": grouping,
    "voxelize": voxels,
    "rulebook": rulebooks,
    "conv-half": lambda given: convolution(given, 64, torch.float16, submanifold=True),
    "conv-strided": lambda given: convolution(given, 8, torch.float32, stride=2, padding=1),
    "conv-depthwise": lambda given: convolution(given, 32, torch.float32, groups=32, submanifold=True),
    "max_pool": lambda given: pooling(given, pk.sparse.max_pool),
    "average_pool": lambda given: pooling(given, pk.sparse.average_pool),
    "hard_voxelize": lambda given: calling(
        hard_voxelize, given.values(40_000, 3), [0.05] * 3, [0] * 3 + [1] * 3, 5000, 3
    ),
    "rulebook-repeats": repeating,
    "to_dense": densifying,
    "from_dense": lambda given: calling(pk.sparse.from_dense, (given.values(2, 2, 16, 40, 40) - 0.9).relu()),
}


def bits(results):
    results = [results] if torch.is_tensor(results) else results
    return torch.cat([result.detach().reshape(-1).view(torch.uint8) for result in results])


def soil_free_memory(byte):
    """Fills the blocks from which PyTorch will serve the current stream's next outputs and scratch."""
    stream = torch.cuda.current_stream().cuda_stream
    for segment in torch.cuda.memory_snapshot():
        for block in segment["blocks"]:
            if segment["stream"] == stream and block["state"] == "inactive":
                layout = {"shape": (block["size"],), "typestr": "|u1", "data": (block["address"], False), "version": 2}
                torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda").fill_(byte)


def assert_repeats(name, stream_count):
    """Each stream has inputs of its own, so that any state that calls share would mix their results."""
    torch.cuda.empty_cache()
    calls = [OPERATIONS[name](Inputs("cuda", seed)) for seed in range(stream_count)]
    expected = [bits(call()) for call in calls]
    wrong = [torch.zeros_like(first, dtype=torch.bool) for first in expected]
    streams = [torch.cuda.Stream() for _ in calls]
    torch.cuda.synchronize()
    for burst in range(REPEATS // BURST):
        for stream in streams:
            with torch.cuda.stream(stream):
                soil_free_memory((0xFF, 0x00, 0x7F, 0x01, 0xA5)[burst % 5])
        for stream in streams:
            with torch.cuda.stream(stream):
                # The calls queue up behind this, and then run back to back and side by side.
                torch.cuda._sleep(5_000_000)
        for turn in range(BURST):
            lane = turn % stream_count
            with torch.cuda.stream(streams[lane]):
                wrong[lane] |= bits(calls[lane]()) != expected[lane]
    torch.cuda.synchronize()
    assert [int(flags.sum()) for flags in wrong] == [0] * stream_count


@pytest.fixture(autouse=True)
def _end_on_deadlock():
    """Nothing interrupts a wait for the GPU, so a deadlock ends the process with a traceback."""
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(scope="module")
def rival():
    """Another process that keeps the GPU full until its input closes."""
    code = """
import select, sys, torch
square = torch.ones(4096, 4096, device="cuda")
print((square @ square)[0, 0].item(), flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    torch.stack([(square @ square)[0, 0] for _ in range(20)]).tolist()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert float(process.stdout.readline()) == 4096
        yield process


@pytest.mark.parametrize("name", OPERATIONS)
def test_any_number_of_threads(name):
    call, before = OPERATIONS[name](Inputs("cpu", 0)), pk.info().threads
    try:
        pk.set_threads(1)
        expected = bits(call())
        pk.set_threads(5)
        assert torch.equal(bits(call()), expected)
    finally:
        pk.set_threads(before)


@pytest.mark.gpu
def test_soiling_reaches_new_arrays():
    sizes = [100, 5 << 20]
    [torch.zeros(size, dtype=torch.uint8, device="cuda") for size in sizes]
    soil_free_memory(0xA5)
    arrays = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    assert all((array == 0xA5).all() for array in arrays)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATIONS)
def test_one_stream(name):
    assert_repeats(name, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATIONS)
def test_two_streams(name):
    assert_repeats(name, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATIONS)
def test_two_streams_beside_a_busy_process(name, rival):
    assert_repeats(name, 2)
    assert rival.poll() is None
