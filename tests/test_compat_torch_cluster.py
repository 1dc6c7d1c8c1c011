"""The drop-in for torch_cluster, against plain PyTorch, and against the original where it is installed."""

import math

import pytest
import torch

from clouds import cloud, farthest
from polykern.compat import torch_cluster


def test_torch_cluster_fps(device):
    points, batch = cloud(device, 17, 3), torch.tensor([0] * 7 + [2] * 10, device=device)
    expected = farthest(points[:7], math.ceil(3.5)) + [7 + row for row in farthest(points[7:], 5)]
    assert torch_cluster.fps(points, batch, random_start=False).tolist() == expected
    assert torch_cluster.fps(points, ptr=[0, 7, 17], random_start=False).tolist() == expected
    torch.manual_seed(0)
    assert len({int(torch_cluster.fps(points)[0]) for _ in range(20)}) > 3
    with pytest.raises(ValueError, match="batch is not sorted"):
        torch_cluster.fps(points, batch.flip(0))


def test_torch_cluster_edges(device):
    x, y = torch.tensor([0.0, 1, 5, 0, 9], device=device), torch.tensor([0.9, 8], device=device)
    batches = torch.tensor([0, 0, 0, 1, 1], device=device), torch.tensor([0, 1], device=device)
    assert torch_cluster.knn(x, y, 3, *batches).tolist() == [[0, 0, 0, 1, 1], [1, 0, 2, 4, 3]]
    assert torch_cluster.radius(x, y, 1.5, *batches).tolist() == [[0, 0, 1], [0, 1, 4]]
    assert torch_cluster.knn_graph(x[:3], 1).tolist() == [[1, 0, 1], [0, 1, 2]]
    assert torch_cluster.knn(x[:0], y, 2).shape == (2, 0)
    with pytest.raises(NotImplementedError, match="cosine=True"):
        torch_cluster.knn(x, y, 1, cosine=True)


def test_agrees_with_the_real_torch_cluster():
    real = pytest.importorskip("torch_cluster")
    x, y = cloud("cpu", 1000, 3), cloud("cpu", 90, 3, seed=1)
    batch_x, batch_y = torch.arange(1000) // 350, torch.arange(90) // 30
    for ratio in (0.1, 0.3, 0.07, torch.tensor([0.5, 0.2, 0.01])):
        assert torch.equal(*(library.fps(x, batch_x, ratio, False) for library in (torch_cluster, real)))
    assert torch.equal(*(library.knn(x, y, 9, batch_x, batch_y) for library in (torch_cluster, real)))
    assert torch.equal(*(library.knn_graph(x, 4, batch_x) for library in (torch_cluster, real)))
    ours, theirs = (library.radius(x, y, 0.2, batch_x, batch_y, 99).T.tolist() for library in (torch_cluster, real))
    assert ours == sorted(theirs)


@pytest.mark.parametrize("loop", [False, True])
def test_graphs_keep_to_their_cap_among_close_and_equal_points(device, loop):
    close = torch.arange(5.0, device=device)[:, None] / 100
    within = torch_cluster.radius_graph(close, 1, loop=loop, max_num_neighbors=2)
    for sources, targets in (within, torch_cluster.knn_graph(0 * close, 2, loop=loop)):
        assert targets.bincount().tolist() == [2] * 5
        assert loop or (sources != targets).all()
