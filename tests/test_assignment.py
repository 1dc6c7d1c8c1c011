"""`assign` against SciPy."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polykern as pk

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape).astype(float),
    "constant": lambda rng, shape: np.full(shape, -4.0),
    "products": lambda rng, shape: np.outer(*map(np.arange, shape)).astype(float),
    "clouds apart": lambda rng, shape: cdist(rng.random((shape[0], 3)), rng.random((shape[1], 3)) / 2 + 1),
    "many scales": lambda rng, shape: 10 ** rng.uniform(-20, 20, shape),
    "forbidden": lambda rng, shape: np.where(
        (rng.random(shape) < 0.7) & (np.eye(*shape) == 0), np.inf, rng.random(shape)
    ),
    "gated": lambda rng, shape: np.where(rng.random(shape) < 0.97, 1e5, rng.random(shape)),
}


def assert_optimal(cost, columns, maximize=False):
    rows = np.flatnonzero(columns >= 0)
    assert len(rows) == len(set(columns[rows])) == min(cost.shape)
    expected = cost[linear_sum_assignment(cost, maximize)].sum(dtype=float)
    assert cost[rows, columns[rows]].sum(dtype=float) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("shape", [(1, 1), (300, 7), (7, 300), (64, 64), (200, 200), (199, 200), (400, 150)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_cost_is_scipys(device, kind, shape):
    for seed, dtype in enumerate([np.float32, np.float64]):
        cost = KINDS[kind](np.random.default_rng(seed), shape).astype(dtype)
        found = pk.assign(torch.from_numpy(cost).to(device)).cpu().numpy()
        assert_optimal(cost, found)
        assert np.array_equal(found, pk.assign(-cost, maximize=True))


@pytest.mark.parametrize("maximize", [False, True])
def test_a_ragged_batch_with_empty_items(device, maximize):
    rows, columns = [30, 0, 9, 30, 12, 0], [20, 20, 20, 0, 12, 0]
    cost = np.random.default_rng(0).standard_normal((6, 30, 20))
    for item in range(6):
        cost[item, rows[item] :] = cost[item, :, columns[item] :] = np.nan
    lengths = {"row_lengths": rows, "column_lengths": torch.tensor(columns, device=device)}
    found = pk.assign(torch.from_numpy(cost).to(device), maximize=maximize, **lengths).cpu().numpy()
    for item in range(6):
        assert_optimal(cost[item, : rows[item], : columns[item]], found[item], maximize)


def test_an_item_with_no_assignment_is_an_error():
    with pytest.raises(ValueError, match="item 1 of cost has no assignment"):
        pk.assign([[[1, 2], [3, 4]], [[1, np.inf], [2, np.inf]]])


def test_a_large_matrix_with_a_known_optimum(device):
    """On a line, squared distances are least when both sides are matched in sorted order."""
    size = 10_000 if device == "cuda" else 1000
    x, y = torch.rand(2, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    found = pk.assign((x[:, None] - y).square())
    assert torch.equal(found.sort().values, torch.arange(size, device=device))
    optimum = (x.sort().values - y.sort().values).square().sum().item()
    assert (x - y[found]).square().sum().item() == pytest.approx(optimum, rel=1e-9)


@pytest.mark.gpu
def test_replays_in_a_cuda_graph():
    cost, other = torch.rand(2, 3, 300, 9, generator=torch.Generator().manual_seed(0)).cuda()
    before, graph = pk.assign(cost, column_lengths=[9, 0, 4]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = pk.assign(cost, column_lengths=[9, 0, 4])
    cost.copy_(other)
    graph.replay()
    assert torch.equal(captured, pk.assign(other, column_lengths=[9, 0, 4]))
    assert not torch.equal(captured, before)
