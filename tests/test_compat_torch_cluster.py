"""The drop-in for torch_cluster, against plain PyTorch, and against the original where it is installed."""

import math
import subprocess
import sys

import pytest
import torch

from clouds import cloud, farthest, squared_distances
from polykern.compat import torch_cluster


def test_torch_cluster_fps(device):
    points, batch = cloud(device, 17, 3), torch.tensor([0] * 7 + [2] * 10, device=device)
    expected = farthest(points[:7], math.ceil(3.5)) + [7 + row for row in farthest(points[7:], 5)]
    assert torch_cluster.fps(points, batch, random_start=False).tolist() == expected
    assert torch_cluster.fps(points, ptr=[0, 7, 17], random_start=False).tolist() == expected
    torch.manual_seed(0)
    assert len({int(torch_cluster.fps(points)[0]) for _ in range(20)}) > 3
    with pytest.raises(ValueError, match="batch of src is not sorted"):
        torch_cluster.fps(points, batch.flip(0))
    with pytest.raises(ValueError, match="one for each of the 3 clouds"):
        torch_cluster.fps(points, batch, torch.tensor([0.5, 0.5]))


def test_a_batch_vector_may_have_32_bits_and_gaps(device):
    points, batch = cloud(device, 4, 3), torch.tensor([1, 1, 1, 600], dtype=torch.int32, device=device)
    assert torch_cluster.fps(points, batch, 0.1, False).tolist() == [0, 3]
    assert torch_cluster.fps(points, batch, 0.1, False, batch_size=700).tolist() == [0, 3]
    with pytest.raises(ValueError, match="runs from -1 to 598"):
        torch_cluster.fps(points, batch - 2)


def test_torch_cluster_edges(device):
    x, y = torch.tensor([0.0, 1, 5, 0, 9], device=device), torch.tensor([0.9, 8], device=device)
    batches = torch.tensor([0, 0, 0, 1, 1], device=device), torch.tensor([0, 1], device=device)
    assert torch_cluster.knn(x, y, 3, *batches).tolist() == [[0, 0, 0, 1, 1], [1, 0, 2, 4, 3]]
    assert torch_cluster.radius(x, y, 1.5, *batches).tolist() == [[0, 0, 1], [0, 1, 4]]
    assert torch_cluster.knn_graph(x[:3], 1).tolist() == [[1, 0, 1], [0, 1, 2]]
    assert torch_cluster.knn(x[:0], y, 2).shape == (2, 0)
    assert torch_cluster.nearest(x, y, *batches).tolist() == [0, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="cloud 1 has points in x but none in y"):
        torch_cluster.nearest(x, y, batches[0])
    with pytest.raises(ValueError, match="row 1 of y holds NaN"):
        torch_cluster.knn(x, y.where(y < 1, math.nan), 1)
    with pytest.raises(ValueError, match="below batch_size"):
        torch_cluster.knn(x, y, 1, *batches, batch_size=1)


@pytest.mark.parametrize("most", [0, 1, 3, 2**31 - 1])
@pytest.mark.parametrize("loop", [False, True])
def test_graphs_follow_their_definitions(device, most, loop):
    # Few distinct places, so that points coincide and distances tie. Most clouds are empty, and cloud 2 has one point.
    points = (4 * cloud(device, 60, 2)).floor()
    batch = torch.tensor([0] * 40 + [2] + [3] * 3 + [1000] * 16, device=device)
    distances, clouds = squared_distances(points, points).tolist(), batch.tolist()
    nearest, within = [], []
    for query, row in enumerate(distances):
        others = [at for at in range(60) if clouds[at] == clouds[query] and (loop or at != query)]
        nearest += [[at, query] for at in sorted(others, key=row.__getitem__)[:most]]
        within += [[at, query] for at in others if row[at] < 1.5**2][:most]
    assert torch_cluster.knn_graph(points, most, batch, loop).T.tolist() == nearest
    assert torch_cluster.radius_graph(points, 1.5, batch, loop, most).T.tolist() == within


def test_a_search_without_a_cap_takes_memory_by_its_edges(device):
    line = torch.arange(100_000.0, device=device)
    assert torch_cluster.radius_graph(line, 1.5, max_num_neighbors=2**31 - 1).shape == (2, 2 * 99_999)


def test_the_same_index_is_ignored_in_other_clouds_too(device):
    x, y = torch.tensor([0.0, 0, 0, 9], device=device), torch.zeros(4, device=device)
    edges = torch_cluster.radius(x, y, 1.0, max_num_neighbors=2, ignore_same_index=True)
    assert edges.tolist() == [[0, 0, 1, 1, 2, 2, 3, 3], [1, 2, 0, 2, 0, 1, 0, 1]]


@pytest.mark.parametrize("has_zero", [False, True])
def test_cosine_ranks_by_angle(device, has_zero):
    x, y = cloud(device, 30, 5) - 0.5, 7 * (cloud(device, 6, 5, seed=1) - 0.5)
    x[3] *= not has_zero
    expected = torch.cosine_similarity(y[:, None], x, dim=2).argsort(descending=True)
    assert torch.equal(torch_cluster.knn(x, y, 30, cosine=True)[1], expected.flatten())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32])
def test_grid_cells_count_along_the_first_axis(device, dtype):
    def tensor(*values):
        return torch.tensor(values, dtype=dtype, device=device)

    pos, size = tensor([1, 2], [7, 2], [4, 7], [3, 6]), tensor(3, 4)
    assert torch_cluster.grid_cluster(pos, size).tolist() == [0, 2, 4, 3]
    assert torch_cluster.grid_cluster(pos, size, tensor(0, 0), tensor(12, 8)).tolist() == [0, 2, 6, 6]
    with pytest.raises(ValueError, match="sizes above 0"):
        torch_cluster.grid_cluster(pos, -size)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*deprecated")
@pytest.mark.needs("torch", "2.7")
def test_torchscript_and_compile_give_the_same(device):
    x, batch = cloud(device, 20, 3), torch.arange(20, device=device) // 10
    for function, arguments in [
        (torch_cluster.fps, (x, batch, 0.3, False)),
        (torch_cluster.fps, (x, None, torch.tensor([0.3, 0.5]), False, None, [0, 5, 20])),
        (torch_cluster.knn, (x, x[:4], 3)),
        (torch_cluster.knn_graph, (x, 3, batch)),
        (torch_cluster.radius_graph, (x, 0.5, batch)),
        (torch_cluster.nearest, (x, x[:4])),
        (torch_cluster.grid_cluster, (x, x[0])),
    ]:
        if hasattr(torch.jit, "script"):
            assert torch.equal(torch.jit.script(function)(*arguments), function(*arguments))
    compiled = torch.compile(torch_cluster.knn_graph, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x, 3, batch), torch_cluster.knn_graph(x, 3, batch))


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


INSTALLED = """
import pytest
import torch
import polykern as pk

pk.compat.install("torch_cluster")
import torch_cluster.knn
from torch_cluster import graclus_cluster, knn
from torch_cluster.radius import radius_graph

assert knn is torch_cluster.knn is pk.compat.torch_cluster.knn and radius_graph is torch_cluster.radius_graph
x = torch.tensor([[0.0], [3], [1]])
assert torch.ops.torch_cluster.knn(x, x[:1], None, None, 2, False, 1).tolist() == [[0, 0], [0, 2]]
assert torch.ops.torch_cluster.fps(x, torch.tensor([0, 3]), torch.tensor(0.5), False).tolist() == [0, 1]
for lacking in (graclus_cluster, torch.ops.torch_cluster.graclus):
    if HAS_ORIGINAL:
        assert lacking(x) is x
    else:
        with pytest.raises(NotImplementedError, match="polykern is standing in"):
            lacking(x)
"""
ORIGINAL = """
import torch

library = torch.library.Library("torch_cluster", "DEF")
for schema in ("graclus(Tensor a)", "knn(Tensor a, Tensor b, Tensor? c, Tensor? d, int e, bool f, int g)"):
    library.impl(library.define(f"{schema} -> Tensor"), lambda first, *_: first, "CompositeImplicitAutograd")
graclus_cluster = torch.ops.torch_cluster.graclus
"""


@pytest.mark.parametrize("has_original", [False, True])
def test_install_serves_submodules_and_operators_and_keeps_the_rest(tmp_path, has_original):
    (tmp_path / "torch_cluster").mkdir()
    # Either hides a real installation.
    source = f"{ORIGINAL}from .knn import knn" if has_original else "raise ImportError('not built')"
    (tmp_path / "torch_cluster/__init__.py").write_text(source)
    (tmp_path / "torch_cluster/knn.py").write_text("knn = None")
    subprocess.run([sys.executable, "-c", f"HAS_ORIGINAL = {has_original}{INSTALLED}"], cwd=tmp_path, check=True)
