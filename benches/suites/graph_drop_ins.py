"""The torch_cluster, PyTorch3D and PointNet++ drop-ins, each beside the native call that it wraps."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import polykern as pk
from harness import Bench
from polykern.compat import pointnet2, pytorch3d, torch_cluster

Call = Callable[[], Tensor]


def _points(bench: Bench, *shape: int, seed: int = 0) -> Tensor:
    return bench.tensor(torch.rand(shape, generator=torch.Generator().manual_seed(seed)))


def _torch_cluster(bench: Bench, clouds: int, size: int) -> Iterator[tuple[str, Call, Call]]:
    x, features = _points(bench, clouds * size, 3), _points(bench, clouds * size, 64)
    batch, offsets = bench.tensor(torch.arange(clouds * size) // size), list(range(0, clouds * size + 1, size))
    layout, r = {"offsets": offsets, "query_offsets": offsets}, 2 / size ** (1 / 3)
    yield "fps", lambda: torch_cluster.fps(x, batch, 0.5, False), lambda: pk.fps(x, ratio=0.5, offsets=offsets)
    yield (
        "knn",
        lambda: torch_cluster.knn(x, x, 16, batch, batch)[1],
        lambda: pk.knn(x, x, 16, **layout).indices,
    )
    yield (
        "knn, 64-D",
        lambda: torch_cluster.knn(features, features, 16, batch, batch)[1],
        lambda: pk.knn(features, features, 16, **layout).indices,
    )
    yield (
        "radius",
        lambda: torch_cluster.radius(x, x, r, batch, batch, 64)[1],
        lambda: pk.radius_search(x, x, r, max_neighbors=64, **layout)[0],
    )


def _pytorch3d(bench: Bench, clouds: int, size: int) -> Iterator[tuple[str, Call, Call]]:
    x, y, r = _points(bench, clouds, size, 3), _points(bench, clouds, size, 3, seed=1), 2 / size ** (1 / 3)
    moving = x.clone().requires_grad_()
    yield "chamfer_distance", lambda: pytorch3d.chamfer_distance(x, y)[0], lambda: pk.chamfer(x, y).mean()
    yield (
        "chamfer_distance, both passes",
        lambda: torch.autograd.grad(pytorch3d.chamfer_distance(moving, y)[0], moving)[0],
        lambda: torch.autograd.grad(pk.chamfer(moving, y).mean(), moving)[0],
    )
    yield "knn_points", lambda: pytorch3d.knn_points(x, y, K=16).idx, lambda: pk.knn(y, x, 16).indices
    yield (
        "ball_query",
        lambda: pytorch3d.ball_query(x, y, K=32, radius=r).knn,
        lambda: pk.gather(y, pk.ball_query(y, x, r, 32)),
    )
    yield (
        "sample_farthest_points",
        lambda: pytorch3d.sample_farthest_points(x, K=size // 2)[0],
        lambda: pk.gather(x, pk.fps(x, size // 2)),
    )


def _pointnet2(bench: Bench, clouds: int, size: int) -> Iterator[tuple[str, Call, Call]]:
    """No point is so near the origin that it counts as padding, and each ball is full."""
    x, r = _points(bench, clouds, size, 3) + 1, 6 / size ** (1 / 3)
    centres = pk.gather(x, pk.fps(x, size // 4))
    yield "furthest_point_sample", lambda: pointnet2.furthest_point_sample(x, size // 4), lambda: pk.fps(x, size // 4)
    yield "ball_query", lambda: pointnet2.ball_query(r, 32, x, centres), lambda: pk.ball_query(x, centres, r, 32)
    yield "three_nn", lambda: pointnet2.three_nn(x, centres)[1], lambda: pk.knn(centres, x, 3).indices


def _compare(bench: Bench, clouds: int, size: int) -> None:
    for library, pairs in (("torch_cluster", _torch_cluster), ("pytorch3d", _pytorch3d), ("pointnet2", _pointnet2)):
        for name, drop_in, native in pairs(bench, clouds, size) if bench.wants(library) else ():
            correct = torch.equal(drop_in().flatten().double(), native().flatten().double())
            times = bench.time(drop_in), bench.time(native)
            bench.report(f"{library} {name}", times[0], "native", times[1], correct=correct, note=f"{clouds} x {size}")


def on_gpu(bench: Bench) -> None:
    _compare(bench, 32, 2048)
    _compare(bench, 16, 16384)


def on_cpu(bench: Bench) -> None:
    _compare(bench, 4, 1024)
