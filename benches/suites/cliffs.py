"""Calls drawn at random, to find where polykern loses to plain PyTorch or is far slower than on a nearby shape.

Draw N is the same in every run, and `--only cliff-N` repeats it. The summary lists the worst ratios of both kinds.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import polykern as pk
from harness import Bench
from polykern.compat.pointnet2 import grouping_operation

DRAWS = 160
WORST = 12
POINT_OPERATIONS = ("knn", "knn", "ball_query", "chamfer", "fps")
ROW_OPERATIONS = ("gather", "sum", "mean", "max", "segment sum", "segment max", "interpolate", "grouping")
CLOUDS = ("cube", "sphere", "clumps", "grid", "flat", "walk", "zero-padded")
Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Draw:
    """`size` points or rows of `width` numbers in each of `items`, against `other` queries or indices."""

    operation: str
    items: int
    size: int
    other: int
    width: int
    k: int
    dtype: str
    layout: str
    data: str
    backward: bool

    def __str__(self) -> str:
        return " ".join(f"{field.name}={getattr(self, field.name)}" for field in fields(self)[1:])


def _draw(rng: random.Random, most_work: int) -> Draw:
    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    operation = rng.choice(POINT_OPERATIONS + ROW_OPERATIONS)
    while True:
        if operation in POINT_OPERATIONS:
            items, size, k = rng.choice([1, 1, 4, 32, 512]), between(128, 300_000), rng.choice([1, 3, 8, 16, 32, 100])
            other, width = rng.choice([size, between(16, size)]), rng.choice([2, 3, 3, 3, 4, 6, 8, 9, 16, 64, 256])
            layout, data = rng.choice(["dense", "padded", "packed"]), rng.choice(CLOUDS)
            k = between(2, min(size, 512)) if operation == "fps" else k
            work = items * size * max(other, 4 * width)
            dtype = rng.choice(["float32"] * 4 + ["float16", "float64"])
        else:
            items, size, other, k = 1, between(16, 2_000_000), between(1000, 4_000_000), rng.choice([2, 3, 8])
            width, layout = rng.choice([1, 2, 3, 4, 7, 16, 35, 64, 256]), rng.choice(["int32", "int64", "int64"])
            work, data = 8 * max(size, other * k) * width, rng.choice(["uniform", "sorted", "skewed"])
            dtype = rng.choice(["float32"] * 3 + ["float16", "bfloat16", "float64"])
        if most_work / 300 < work < most_work:
            backward = operation not in ("fps", "ball_query") and rng.random() < 0.5
            return Draw(operation, items, size, other, width, k, dtype, layout, data, backward)


def _nearby(draw: Draw, rng: random.Random) -> Draw:
    name = rng.choice(["size", "other", "width", "width", "k"])
    value = getattr(draw, name)
    return replace(draw, **{name: value + 1 if name in ("width", "k") else value * 9 // 8})


def _cloud(draw: Draw, size: int, device: str) -> Tensor:
    points = torch.rand(draw.items, size, draw.width, device=device)
    if draw.data == "sphere":
        points = torch.nn.functional.normalize(points - 0.5, dim=2)
    elif draw.data == "clumps":
        points = (points[..., :1] * 8).floor() / 8 + 0.05 * torch.randn_like(points)
    elif draw.data == "grid":
        points = (points * 16).floor() / 16
    elif draw.data == "flat":
        points[..., 2:] /= 50
    elif draw.data == "walk":
        points = (points - 0.5).cumsum(1) / math.sqrt(size)
    elif draw.data == "zero-padded":
        points[:, size // 4 :] = 0
    return points.to(getattr(torch, draw.dtype))


def _point_calls(draw: Draw, device: str) -> tuple[Tensor, Function, Function]:
    """The input that gets a gradient, and the two sides. Plain PyTorch always has the padded batch."""
    points, queries = _cloud(draw, draw.size, device), _cloud(draw, draw.other, device)
    shortest = draw.size if draw.layout == "dense" else max(draw.k, draw.size // 2)
    lengths = torch.randint(shortest, draw.size + 1, (draw.items,))
    used = (torch.arange(draw.size) < lengths.unsqueeze(1)).to(device)
    sizes: dict[str, Any] = {"lengths": lengths.to(device)} if draw.layout == "padded" else {}
    own, starts = points, torch.zeros(draw.items, 1, 1, dtype=torch.int64, device=device)
    if draw.layout == "packed":
        offsets = [0, *lengths.cumsum(0).tolist()]
        sizes = {"offsets": offsets, "query_offsets": list(range(0, queries[..., 0].numel() + 1, draw.other))}
        own, starts = points[used], torch.tensor(offsets[:-1], device=device).view(-1, 1, 1)
    wide = torch.promote_types(points.dtype, torch.float32)

    def laid_out(queries: Tensor) -> Tensor:
        return queries.flatten(0, 1) if draw.layout == "packed" else queries

    def distances(queries: Tensor) -> Tensor:
        matrix = torch.cdist(queries.to(wide), points.to(wide))
        return matrix if draw.layout == "dense" else matrix.masked_fill(~used.unsqueeze(1), math.inf)

    def plain_chamfer(queries: Tensor) -> Tensor:
        matrix = distances(queries)
        return matrix.amin(2).square().mean(1) + matrix.amin(1).where(used, 0).square().sum(1) / used.sum(1)

    def plain_ball(queries: Tensor) -> Tensor:
        rows = torch.where(distances(queries) < radius, torch.arange(draw.size, device=device).int(), draw.size)
        return (rows.topk(draw.k, largest=False).values < draw.size).sum(2)

    def plain_fps(_: Tensor) -> Tensor:
        gaps, last = torch.where(used, math.inf, -1).to(wide), torch.zeros_like(starts)
        for _step in range(draw.k - 1):
            gaps = gaps.minimum((points.to(wide) - points.take_along_dim(last, 1)).square().sum(2))
            last = gaps.argmax(1).view(-1, 1, 1)
        return gaps.amax(1).sqrt()

    if draw.operation == "knn":
        return (
            queries,
            lambda queries: pk.knn(own, laid_out(queries), draw.k, **sizes).distances,
            lambda queries: distances(queries).topk(draw.k, largest=False).values,
        )
    if draw.operation == "ball_query":
        radius = 1.01 * float(distances(queries[:, :8]).kthvalue(draw.k).values.median()) + 0.011
        return queries, lambda q: (pk.ball_query(own, laid_out(q), radius, draw.k, **sizes) >= 0).sum(-1), plain_ball
    if draw.operation == "chamfer":
        named = {"y_offsets" if name == "query_offsets" else f"x_{name}": value for name, value in sizes.items()}
        return queries, lambda queries: pk.chamfer(own, laid_out(queries), **named), plain_chamfer
    sizes.pop("query_offsets", None)
    return queries, lambda _: pk.fps(own, draw.k, return_radii=True, **sizes)[1].view(draw.items, -1)[:, -1], plain_fps


def _row_calls(draw: Draw, device: str) -> tuple[Tensor, Function, Function]:
    places = torch.rand(draw.other, draw.k, device=device) ** (8 if draw.data == "skewed" else 1)
    places = places.sort(0).values if draw.data == "sorted" or "segment" in draw.operation else places
    table = (places * draw.size).clamp(max=draw.size - 1).to(getattr(torch, draw.layout))
    indices, reads = table[:, 0].contiguous(), draw.operation in ("gather", "interpolate", "grouping")
    values = torch.rand(draw.size if reads else draw.other, draw.width, device=device).to(getattr(torch, draw.dtype))
    if draw.operation == "gather":
        return values, partial(pk.gather, indices=indices), lambda rows: rows.index_select(0, indices)
    if draw.operation == "interpolate":
        weights = torch.rand_like(table, dtype=values.dtype)
        plain = partial(torch.nn.functional.embedding_bag, table, mode="sum", per_sample_weights=weights)
        return values, lambda rows: pk.interpolate(rows, table, weights), plain
    if draw.operation == "grouping":
        planes, groups = values.T.contiguous().unsqueeze(0), table.unsqueeze(0)
        spread = groups.long().view(1, 1, -1).expand(-1, draw.width, -1)
        return planes, partial(grouping_operation, idx=groups), lambda x: x.gather(2, spread).unflatten(2, table.shape)
    if draw.operation.startswith("segment"):
        reduce: Any = draw.operation.removeprefix("segment ")
        offsets = torch.searchsorted(indices, torch.arange(draw.size + 1, device=device))
        plain = partial(torch.segment_reduce, reduce=reduce, offsets=offsets, unsafe=True, initial=0)
        return values, lambda rows: pk.segment_reduce(rows, offsets, reduce), plain
    wide = indices.long().unsqueeze(1).expand_as(values)

    def scatter(rows: Tensor) -> Tensor:
        out = rows.new_zeros(draw.size, draw.width)
        if draw.operation == "sum":
            return out.index_add_(0, indices, rows)
        return out.scatter_reduce_(0, wide, rows, {"max": "amax", "mean": "mean"}[draw.operation], include_self=False)

    return values, lambda rows: pk.scatter_reduce(rows, indices, draw.operation, size=draw.size), scatter


def _calls(draw: Draw, device: str) -> tuple[Tensor, Function, Function]:
    torch.manual_seed(0)
    return (_point_calls if draw.operation in POINT_OPERATIONS else _row_calls)(draw, device)


def _time(bench: Bench, draw: Draw, given: Tensor, function: Function) -> float:
    leaf, incoming = given.detach().requires_grad_(), torch.ones_like(function(given))

    def call() -> object:
        return torch.autograd.grad(function(leaf), leaf, incoming) if draw.backward else function(given)

    # The first backward pass of a process takes seconds.
    call()
    return bench.time(call)


def _agree(draw: Draw, given: Tensor, ours: Function, plain: Function) -> bool:
    """Loosely, since `cdist` cancels digits and breaks ties in its own way. The tests make the exact comparisons."""
    # PyTorch's own sums in half precision stop growing.
    is_sum = draw.operation in ("sum", "mean", "segment sum")
    found, expected = ours(given).double().flatten(), plain(given.double() if is_sum else given).double().flatten()
    is_finite = expected < torch.finfo(given.dtype).max
    return bool(torch.isclose(found, expected, rtol=0.05, atol=0.03)[is_finite].logical_not().sum() <= len(found) / 20)


def _run(bench: Bench, most_work: int) -> None:
    losses: list[tuple[float, str]] = []
    steps: list[tuple[float, str]] = []
    for number in range(DRAWS):
        if not bench.wants(f"cliff-{number}"):
            continue
        rng = random.Random(number)
        draw = _draw(rng, most_work)
        name, nearby = f"cliff-{number} {draw.operation}", _nearby(draw, rng)
        given, ours, plain = _calls(draw, bench.device)
        mine, theirs = (_time(bench, draw, given, side) for side in (ours, plain))
        bench.report(name, mine, "plain PyTorch", theirs, correct=_agree(draw, given, ours, plain), note=str(draw))
        beside = _time(bench, nearby, *_calls(nearby, bench.device)[:2])
        losses.append((mine / theirs, f"{name}: {mine:.3f} against {theirs:.3f} ms; {draw}"))
        steps.append(
            (max(mine / beside, beside / mine), f"{name}: {mine:.3f} ms for {draw}; {beside:.3f} for {nearby}")
        )
    for title, ratios in (("plain PyTorch", losses), ("a nearby shape", steps)) if losses else ():
        print(f"\nThe worst ratios against {title}")
        for ratio, line in sorted(ratios, reverse=True)[:WORST]:
            print(f"{ratio:7.2f}x  {line}")


def on_gpu(bench: Bench) -> None:
    _run(bench, 2**30)


def on_cpu(bench: Bench) -> None:
    _run(bench, 2**25)
