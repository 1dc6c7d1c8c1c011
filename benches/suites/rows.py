"""Gather and scatter-add."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import polykern as pk
from harness import Bench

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


def on_gpu(bench: Bench) -> None:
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
