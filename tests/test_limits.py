"""A request at a limit works. One beyond it, or beyond memory, is refused, and the process lives."""

import subprocess
import sys

import pytest
import torch

import polykern as pk
from polykern import sparse

BANDS = {"low": 0.3, "high": 0.7}


def conv(zeros, channels):
    rules = sparse.rulebook(zeros(1, 2).int(), [1], 1)
    return sparse.conv(zeros(1, channels), zeros(1, 1, channels), rules)


# Each limit, and a call of that size. An empty axis keeps the arrays small.
LIMITS = {
    "items": (2**31 - 1, lambda zeros, size: pk.fps(zeros(size, 0, 3), 1)),
    "rows": (2**31 - 1, lambda zeros, size: pk.knn(zeros(0, size, 3), zeros(0, 1, 3), 1)),
    "neighbours": (2**31 - 1, lambda zeros, size: pk.knn(zeros(1, 3), zeros(0, 3), size)),
    "matched points": (10**6, lambda zeros, size: pk.emd(zeros(0, size, 3), zeros(0, 1, 3))),
    "height": (2**20, lambda zeros, size: pk.rasterize(zeros(3, 2), size, 1)),
    "width": (2**20, lambda zeros, size: pk.rasterize(zeros(3, 2), 1, size)),
    "proposals": (2**30, lambda zeros, size: pk.match(zeros(0, 1, size), **BANDS)),
    "ground truths": (2**30, lambda zeros, size: pk.match_boxes(zeros(0, size, 4), zeros(1, 4), **BANDS)),
    "levels": (16, lambda zeros, size: pk.match_atss(zeros(1, 4), zeros(size, 4), [1] * size)),
    "candidates": (128, lambda zeros, size: pk.match_atss(zeros(1, 4), zeros(1, 4), [1], topk=size)),
    "targets": (2**31 - 1, lambda zeros, size: pk.invert_indices(zeros(1).long(), size)),
    "taps": (4096, lambda zeros, size: sparse.rulebook(zeros(1, 2).int(), [1], size, submanifold=True)),
    "side of a grid": (2**31 - 1, lambda zeros, size: sparse.rulebook(zeros(1, 2).int(), [size], 1)),
    "channels": (2**16, conv),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_reached_and_not_passed(name, device):
    def zeros(*shape):
        return torch.zeros(shape, device=device)

    limit, call = LIMITS[name]
    call(zeros, limit)
    with pytest.raises(ValueError, match=rf"\b{limit}\b"):
        call(zeros, limit + 1)


def test_a_huge_image_is_refused_and_the_next_one_drawn(device):
    square = torch.tensor([[0.0, 0], [2, 0], [2, 2], [0, 2]], device=device)
    with pytest.raises((MemoryError, torch.OutOfMemoryError)):
        pk.rasterize(square, 10**6, 10**6)
    assert pk.rasterize(square, 4, 4, mode="coverage").sum() == 4


# The address space is too small for each call, though the inputs fit. Zeros cost nothing until they are written.
IN_A_GIGABYTE = """
import resource
import numpy as np
import polykern as pk

def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)

pk.set_threads(1)
M, bands = 10**6, {"low": 0.3, "high": 0.7, "allow_low_quality": True}
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 10**9
resource.setrlimit(resource.RLIMIT_AS, (size, size))
for number, request in enumerate([
    lambda: pk.fps(np.broadcast_to(zeros(3), (100 * M, 3)), 2),
    lambda: pk.fps(zeros(50 * M, 1), 50 * M),
    lambda: pk.fps(zeros(50 * M, 1), 1000),
    lambda: pk.knn(zeros(10, 3), zeros(M, 3), 100),
    lambda: pk.emd(zeros(M, 50), zeros(M, 50)),
    lambda: pk.emd(zeros(100 * M, 0, 3), zeros(100 * M, 0, 3)),
    lambda: pk.rasterize(zeros(50 * M, 2), 4, 4),
    lambda: pk.rasterize_backward(zeros(20 * M, 2), zeros(4, 4)),
    lambda: pk.rasterize(zeros(3, 2, dtype=float), 64, M, mode="coverage"),
    lambda: pk.coco_masks(np.broadcast_to(zeros(6), (10**12, 1, 6)), 1, 1),
    lambda: pk.match(zeros(1, 50 * M), **bands, return_best=True),
    lambda: pk.match_boxes(zeros(50 * M, 0, 4), zeros(1, 4), **bands),
    lambda: pk.scatter_add(zeros(1, 1), np.broadcast_to(0, 10**12)),
    lambda: pk.scatter_reduce(zeros(1, 1), [0], "max", size=200 * M),
    lambda: pk.invert_indices(zeros(80 * M, dtype=np.int32), 1),
    lambda: pk.sparse.voxelize(zeros(40 * M, 1), 1.0),
    lambda: pk.sparse.rulebook(zeros(100 * M, 2, dtype=np.int32), [1], 1),
    lambda: pk.box_iou(zeros(M, 4), zeros(1000, 4)),
    lambda: pk.nms(zeros(40 * M, 4), zeros(40 * M), 0.5),
    lambda: pk.assign(zeros(15 * M, 10)),
]):
    try:
        request()
    except MemoryError as error:
        assert "no memory for" in str(error) or "Unable to allocate" in str(error), (number, error)
    else:
        raise SystemExit(f"request {number} was granted")
assert pk.rasterize([[0, 0], [2, 0], [2, 2], [0, 2]], 7000, 7000, mode="hard_mask").sum() == 4
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how much memory is free")
def test_a_call_that_does_not_fit_is_refused():
    child = subprocess.run([sys.executable, "-c", IN_A_GIGABYTE], capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stderr
