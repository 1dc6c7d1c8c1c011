"""`emd` on points with many axes, where the default call gives SciPy's own pairing."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polykern as pk


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def like_images(seed, count, width):
    """A few directions hold most of the variance, and the lengths differ widely."""
    scales = 15 * np.arange(1, width + 1, dtype=np.float32) ** -0.65
    return normal(seed, count, width) * scales * np.exp(0.3 * normal(seed + 1, count, 1))


CLOUDS = {
    "noise": lambda: (normal(0, 130, 3072), normal(1, 130, 3072)),
    "images": lambda: (normal(0, 420, 300), like_images(1, 420, 300)),
    "fewer images": lambda: (normal(0, 450, 64), like_images(1, 410, 64)),
    "far from the origin": lambda: (normal(0, 90, 500) + 1e5, normal(1, 100, 500) + 1e5),
    "near copies of two images": lambda: [
        like_images(0, 2, 500)[np.arange(90) % 2] + 1e-4 * normal(seed, 90, 500) for seed in (2, 3)
    ],
}


@pytest.mark.parametrize("options", [{}, {"squared": True}, {"squared": True, "tolerance": 0}], ids=str)
@pytest.mark.parametrize("name", CLOUDS)
def test_the_pairing_is_scipys(device, name, options):
    x, y = CLOUDS[name]()
    costs = cdist(x, y, "sqeuclidean" if options else "euclidean")
    rows, columns = linear_sum_assignment(costs)
    result = pk.emd(torch.as_tensor(x, device=device), torch.as_tensor(y, device=device), **options)
    assert result.assignment[rows].tolist() == columns.tolist()
    assert float(result.cost) == pytest.approx(costs[rows, columns].mean(), rel=1e-6)
    assert result.converged
    assert result.lower_bound <= result.cost <= 1.0001 * result.lower_bound


def test_any_number_of_threads_gives_the_same_bits():
    x, y, before = normal(0, 400, 300), like_images(1, 400, 300), pk.info().threads
    try:
        results = [(pk.set_threads(count), pk.emd(x, y))[1] for count in (1, 3)]
    finally:
        pk.set_threads(before)
    assert all(map(np.array_equal, *results))


@pytest.mark.gpu
def test_a_batch_keeps_its_matrices_under_the_limit():
    x, y = (torch.as_tensor(normal(seed, 20, 2048, 256), device="cuda") for seed in (0, 1))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = pk.emd(x, y)
    assert torch.cuda.max_memory_allocated() - before <= 256 << 20
    assert torch.equal(result.assignment[-1], pk.emd(x[-1], y[-1]).assignment)


@pytest.mark.gpu
def test_a_call_replays_in_a_graph():
    x, y = (torch.as_tensor(cloud, device="cuda") for cloud in (normal(0, 512, 700), like_images(1, 512, 700)))
    expected = pk.emd(x, y, squared=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = pk.emd(x, y, squared=True)
    for _ in range(10):
        replayed.assignment.zero_()
        graph.replay()
        assert all(map(torch.equal, replayed, expected))


def test_the_flow_matching_example_learns_better_with_pairs(device):
    train = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "flow_matching.py"))["train"]
    assert train(device, paired=True, steps=100) < 0.9 * train(device, paired=False, steps=100)
