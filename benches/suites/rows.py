"""Gathers, scatters and reductions of rows, and PointNet++'s gathers with the channels first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import polykern as pk
from harness import Bench, Call, threads
from polykern.compat import pointnet2

WORKLOADS = ("rows-narrow", "rows-wide")


def _deterministic_index_add(out: Tensor, indices: Tensor, rows: Tensor) -> None:
    torch.use_deterministic_algorithms(True)
    try:
        out.index_add_(0, indices, rows)
    finally:
        torch.use_deterministic_algorithms(False)


def _adds_rightly(add: Callable[..., object], features: Tensor, rows: Tensor, indices: Tensor) -> bool:
    """Whether `add(out=...)` gives every seventh target its float32 sum, to the rounding of one float16."""
    out, checked = features.clone(), indices % 7 == 0
    add(out=out)
    expected = features[::7].float().index_add_(0, indices[checked].long() // 7, rows[checked].float())
    return torch.allclose(out[::7].float(), expected, rtol=2**-10, atol=1e-4)


def _inputs(bench: Bench, name: str) -> tuple[Tensor, Tensor, Tensor]:
    features, indices = map(bench.tensor, bench.workloads.rows(name))
    return features, features[: len(indices)].clone(), indices


def _both_passes(function: Callable[[Tensor], Tensor], features: Tensor) -> Call:
    """A call that gives the result and the gradient of the features."""
    features = features.detach().requires_grad_()
    incoming = function(features).detach().sin()
    return lambda: (result := function(features), *torch.autograd.grad(result, features, incoming))


def _gather_along_points(features: Tensor, indices: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, S, K]`, as plain PyTorch does it."""
    expanded = indices.flatten(1)[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, expanded).unflatten(2, indices.shape[1:])


def _float32_calls(bench: Bench) -> Iterator[tuple[str, Call, str, Call]]:
    """Each workload's name, our call, and a peer's name and call. The CPU's inputs are smaller."""
    on_gpu, normal = bench.device == "cuda", partial(torch.randn, device=bench.device)
    below = partial(torch.randint, device=bench.device)
    torch.manual_seed(0)
    batch = 16 if on_gpu else 2
    features = normal(batch, 128, 2048)
    if bench.wants("grouping"):
        groups = below(2048, (batch, 1024, 32))
        ours, theirs = partial(pointnet2.grouping_operation, idx=groups), partial(_gather_along_points, indices=groups)
        yield "grouping, both passes", _both_passes(ours, features), "torch.gather", _both_passes(theirs, features)
    if bench.wants("interpolation"):
        nearest, weights = below(2048, (batch, 8192, 3)), normal(batch, 8192, 3)
        first = _both_passes(partial(pointnet2.three_interpolate, idx=nearest, weight=weights), features)
        plain = _both_passes(lambda given: (_gather_along_points(given, nearest) * weights[:, None]).sum(3), features)
        yield "three_interpolate, both passes", first, "torch.gather", plain
        rows, items = features.mT.contiguous(), torch.arange(batch, device=bench.device)[:, None, None]
        last = _both_passes(partial(pk.interpolate, indices=nearest, weights=weights), rows)
        plain = _both_passes(lambda given: (given[items, nearest] * weights[..., None]).sum(2), rows)
        yield "interpolate, both passes", last, "indexing", plain
    for channels in (1, 3) if bench.wants("scatter-values") else ():
        rows, targets = normal(2_000_000, channels), below(500_000, (2_000_000,))
        add = partial(pk.scatter_add, rows, targets, size=500_000)
        plain = partial(torch.index_add, normal(1, 1).zero_().expand(500_000, channels), 0, targets, rows)
        yield f"scatter-add, 2M x {channels}", add, "index_add, not repeatable", plain
    count, size = (1_000_000, 100_000) if on_gpu else (20_000, 2000)
    rows, targets = normal(count, 64), below(size, (count,))
    if bench.wants("segments"):
        offsets = torch.searchsorted(targets.sort().values, torch.arange(size + 1, device=bench.device))
        plain = partial(torch.segment_reduce, rows, "sum", offsets=offsets, unsafe=True)
        yield "sum of sorted rows", partial(pk.segment_reduce, rows, offsets, "sum"), "torch.segment_reduce", plain
    if bench.wants("scatter-max"):
        expanded = targets[:, None].expand_as(rows)
        plain = partial(rows.new_zeros(size, 64).scatter_reduce, 0, expanded, rows, "amax", include_self=False)
        yield "scatter maximum", partial(pk.scatter_reduce, rows, targets, "max", size=size), "scatter_reduce", plain


def _time_float32_calls(bench: Bench, note: str = "") -> None:
    for name, ours, peer, theirs in _float32_calls(bench):
        found, expected = (results if isinstance(results, tuple) else (results,) for results in (ours(), theirs()))
        correct = all(torch.allclose(*pair, atol=1e-4) for pair in zip(found, expected, strict=True))
        bench.report(name, bench.time(ours), peer, bench.time(theirs), correct=correct, note=note)


def on_gpu(bench: Bench) -> None:
    _time_float32_calls(bench)
    for name in filter(bench.wants, WORKLOADS):
        features, rows, indices = _inputs(bench, name)
        out, wide, upstream = torch.zeros_like(features), indices.long(), bench.upstream

        gather = partial(pk.gather, features, indices)
        theirs = partial(upstream.gather, features, indices) if upstream else partial(features.index_select, 0, wide)
        bench.report(
            f"{name} gather",
            bench.time(gather),
            "upstream" if upstream else "index_select",
            bench.time(theirs),
            correct=torch.equal(gather(), features[wide]),
            note=f"a plain copy takes {bench.time(rows.clone):.4f}",
        )

        add = partial(pk.scatter_add, rows, indices, unique=True)
        theirs = (
            partial(upstream.scatter_add_, out, rows, indices) if upstream else partial(out.index_add_, 0, wide, rows)
        )
        bench.report(
            f"{name} scatter-add, unique",
            bench.time(partial(add, out=out)),
            "upstream" if upstream else "index_add_",
            bench.time(theirs),
            correct=_adds_rightly(add, features, rows, indices),
        )

        for label, targets in (("scatter-add", indices), ("scatter-add, 16 a row", indices // 32)):
            add = partial(pk.scatter_add, rows, targets)
            inverted = partial(pk.scatter_add, rows, pk.invert_indices(targets, len(out)), out=out)
            bench.report(
                f"{name} {label}",
                bench.time(partial(add, out=out)),
                "deterministic index_add_",
                bench.time(partial(_deterministic_index_add, out, targets.long(), rows)),
                correct=_adds_rightly(add, features, rows, targets),
                note=f"{bench.time(inverted):.4f} with the index inverted before",
            )


def _report_on_cpu(bench: Bench, name: str, ours: Callable[[], object], peers: dict[str, float], correct: bool) -> None:
    fastest, alone = min(peers, key=peers.__getitem__), bench.time(ours)
    two, one = bench.on_two_threads(ours)
    bench.report(name, alone, fastest, peers[fastest], correct=correct, note=f"two threads: {one / two:.2f}x")


def on_cpu(bench: Bench) -> None:
    with threads(2):
        _time_float32_calls(bench, "two threads on both sides")
    for name in filter(bench.wants, WORKLOADS):
        features, rows, indices = _inputs(bench, name)
        out, wide = torch.zeros_like(features), indices.long()

        gather = partial(pk.gather, features, indices)
        peers = {
            "numpy.take": bench.time(partial(np.take, features.numpy(), wide.numpy(), axis=0)),
            "index_select": bench.time(partial(features.index_select, 0, wide)),
        }
        _report_on_cpu(bench, f"{name} gather", gather, peers, torch.equal(gather(), features[wide]))

        # numpy.add.at takes seconds on rows of float16.
        for label, targets in (("scatter-add", wide), ("scatter-add, 16 a row", wide // 32)):
            add = partial(pk.scatter_add, rows, targets)
            peers = {"index_add_": bench.time(partial(out.index_add_, 0, targets, rows))}
            correct = _adds_rightly(add, features, rows, targets)
            _report_on_cpu(bench, f"{name} {label}", partial(add, out=out), peers, correct)
