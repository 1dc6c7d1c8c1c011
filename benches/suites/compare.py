"""The scores of a batch of predictions, and of a folder of them."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

import polykern as pk
from harness import Bench

THRESHOLD, FILES = 0.01, 320


def _scores(from_x: Tensor, from_y: Tensor) -> Tensor:
    precision, recall = ((side < THRESHOLD).to(side.dtype).mean(-1) for side in (from_x, from_y))
    chamfer = (from_x.mean(-1) + from_y.mean(-1)) / 2, from_x.square().mean(-1) + from_y.square().mean(-1)
    f_score = 2 / (1 / precision + 1 / recall)
    return torch.stack([*chamfer, torch.maximum(from_x.amax(-1), from_y.amax(-1)), precision, recall, f_score])


def _with_cdist(x: Tensor, y: Tensor) -> Tensor:
    distances = torch.cdist(x, y)
    return _scores(distances.amin(2), distances.amin(1))


def _with_trees(folders: list[Path]) -> Tensor:
    def distances(name: str) -> Any:
        x, y = (np.load(folder / name) for folder in folders)
        return cKDTree(y).query(x)[0], cKDTree(x).query(y)[0]

    names = sorted(path.name for path in folders[0].iterdir())
    return _scores(*torch.from_numpy(np.array([distances(name) for name in names])).unbind(1))


def _folder(bench: Bench) -> None:
    if not bench.wants("compare-folder"):
        return
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, "predicted"), Path(root, "true")]
        for folder, clouds in zip(folders, bench.workloads.emd("emd-2k"), strict=True):
            folder.mkdir()
            for at in range(FILES):
                np.save(folder / f"{at:04}.npy", clouds[at % len(clouds)])
        ours, theirs = partial(pk.compare_files, *folders, device=bench.device), partial(_with_trees, folders)
        correct = np.allclose(ours(emd=False)[1:7], theirs(), rtol=1e-4, atol=1e-3)
        time = bench.time(partial(ours, emd=False))
        bench.report("compare-folder", time, "numpy.load + cKDTree", bench.time(theirs), correct=correct)
        found = ours()
        bench.report("compare-folder, with the EMD", bench.time(ours), correct=(found.emd >= found.chamfer_l1).all())


def on_gpu(bench: Bench) -> None:
    if bench.wants("emd-2k"):
        x, y = map(bench.tensor, bench.workloads.emd("emd-2k"))
        found = torch.stack(pk.compare(x, y)[:6]).double()
        correct = torch.allclose(found, _with_cdist(x.double(), y.double()), rtol=1e-4, atol=1e-3)
        times = [bench.time(partial(scores, x, y)) for scores in (pk.compare, _with_cdist)]
        bench.report("emd-2k compare", times[0], "cdist + min", times[1], correct=correct)
    _folder(bench)


def on_cpu(bench: Bench) -> None:
    _folder(bench)
