"""The drop-in for PyTorch3D, against plain PyTorch."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from clouds import cloud, farthest
from polykern.compat import pytorch3d
from polykern.compat._extensions import pytorch3d as compiled


def test_pytorch3d_samples_with_padding(device):
    points, lengths = cloud(device, 2, 10, 3), torch.tensor([10, 3], device=device)
    samples, indices = pytorch3d.sample_farthest_points(points, lengths, [4, 5])
    assert indices.tolist() == [[*farthest(points[0], 4), -1], [*farthest(points[1, :3], 3), -1, -1]]
    assert_close(samples, torch.stack([points[b, indices[b]] for b in (0, 1)]) * (indices >= 0).unsqueeze(2))
    assert pytorch3d.sample_farthest_points(points)[1].shape == (2, 50)


def test_pytorch3d_neighbours_with_padding(device):
    p1 = torch.tensor([[[0.0], [7.0]]], device=device, requires_grad=True)
    p2 = torch.tensor([[[3.0], [1.0], [0.0]]], device=device)
    lengths = torch.tensor([1], device=device), torch.tensor([2], device=device)
    found = pytorch3d.knn_points(p1, p2, *lengths, K=3, return_nn=True)
    assert (found.dists.tolist(), found.idx.tolist()) == ([[[1, 9, 0], [0, 0, 0]]], [[[1, 0, 0], [0, 0, 0]]])
    assert found.knn[0, 0, :, 0].tolist() == [1, 3, 0]
    assert torch.autograd.grad(found.dists.sum(), p1)[0].tolist() == [[[-8], [0]]]

    dists, idx, knn = pytorch3d.ball_query(p1, p2, *lengths, K=2, radius=2.0)
    assert (dists.tolist(), idx.tolist()) == ([[[1, 0], [0, 0]]], [[[1, -1], [-1, -1]]])
    assert knn.flatten().tolist() == [1, 0, 0, 0]
    assert pytorch3d.knn_points(p1, p2, norm=1, K=4).dists.tolist() == [[[0, 1, 3, 0], [4, 6, 7, 0]]]
    with pytest.raises(ValueError, match="norm"):
        pytorch3d.knn_points(p1, p2, norm=3)


@pytest.mark.parametrize("norm", [1, 2])
def test_pytorch3d_chamfer_reductions(device, norm):
    x, y = cloud(device, 2, 8, 3), cloud(device, 2, 11, 3, seed=1)
    x_normals, y_normals = cloud(device, 2, 8, 3, seed=2) - 0.5, cloud(device, 2, 11, 3, seed=3) - 0.5
    x_lengths, weights = torch.tensor([8, 5], device=device), torch.tensor([1.0, 3.0], device=device)
    pairs = [torch.cdist(x[b, : x_lengths[b]], y[b], p=norm) ** norm for b in (0, 1)]

    def loss(**options):
        return pytorch3d.chamfer_distance(x, y, x_lengths, norm=norm, **options)

    def each(reduce):
        return torch.stack([reduce(pair.amin(1), pair.amin(0)) for pair in pairs])

    means = each(lambda there, back: there.mean() + back.mean())
    assert_close(loss(), (means.mean(), None))
    assert_close(loss(weights=weights)[0], (means * weights).sum() / 4)
    assert_close(loss(single_directional=True)[0], each(lambda there, _: there.mean()).mean())
    assert loss(weights=0 * weights)[0] == 0
    assert_close(loss(point_reduction="sum", batch_reduction="sum")[0], each(lambda a, b: a.sum() + b.sum()).sum())
    assert_close(loss(point_reduction="max", batch_reduction=None)[0], each(lambda a, b: a.max().maximum(b.max())))
    assert_close(loss(point_reduction=None, batch_reduction=None)[0][1][1], pairs[1].amin(0))
    cosine = torch.cosine_similarity(x_normals[1, :5], y_normals[1, pairs[1].argmin(1)])
    normals = loss(x_normals=x_normals, y_normals=y_normals, single_directional=True, batch_reduction=None)[1]
    assert_close(normals[1], (1 - cosine.abs()).mean())


@pytest.mark.parametrize("norm", [1, 2])
def test_the_compiled_module_s_gradients_skip_padding(device, norm):
    p1, p2 = cloud(device, 2, 6, 3).requires_grad_(), cloud(device, 2, 7, 3, seed=1).requires_grad_()
    lengths = torch.tensor([6, 4], device=device), torch.tensor([2, 7], device=device)
    weights = cloud(device, 2, 6, 3, seed=2)
    idx, dists = compiled.knn_points_idx(p1, p2, *lengths, norm, 3, -1)
    expected = (p1.unsqueeze(2) - torch.stack([p2[b, idx[b]] for b in (0, 1)])).abs().pow(norm).sum(3)
    expected[0, :, 2:] = expected[1, 4:] = 0
    assert_close(dists, expected)
    with torch.no_grad():
        gradients = compiled.knn_points_backward(p1, p2, *lengths, idx, norm, weights)
    assert_close(gradients, torch.autograd.grad(expected, (p1, p2), weights))


def test_an_empty_ball_has_a_gradient_of_zero(device):
    p1, p2 = torch.tensor([[[0.0], [9.0]]], device=device), torch.tensor([[[5.0], [1.0]]], device=device)
    lengths = [torch.tensor([2], device=device)] * 2
    idx, dists = compiled.ball_query(p1, p2, *lengths, 2, 2.0)
    gradients = compiled.knn_points_backward(p1, p2, *lengths, idx, 2, torch.ones_like(dists))
    assert [gradient.flatten().tolist() for gradient in gradients] == [[-2, 0], [0, 2]]


def test_the_compiled_module_samples_and_moves_rows(device):
    def integers(*values):
        return torch.tensor(values, device=device)

    line = torch.tensor([0.0, 1, 3, 7], device=device).unsqueeze(1)
    for most in (-1, 3):
        arguments = line.expand(2, 4, 1), integers(4, 3), integers(3, 2), integers(0, 1), most
        assert compiled.sample_farthest_points(*arguments).tolist() == [[0, 3, 2], [1, 2, -1]]
    padded = compiled.packed_to_padded(line + 1, integers(0, 1), 3)
    assert padded.squeeze(2).tolist() == [[1, 0, 0], [2, 4, 8]]
    assert torch.equal(compiled.padded_to_packed(padded, integers(0, 1), 4), line + 1)
    edges = integers([1, 2], [1, 3])
    for directed, backward, sums in [(1, 0, [0, 10, 0, 0]), (1, 1, [0, 0, 1, 1]), (0, 0, [0, 10, 1, 1])]:
        assert compiled.gather_scatter(line, edges, directed, backward).flatten().tolist() == sums


WITHOUT_PYTORCH3D = """
import pytest
import polykern as pk

pk.compat.install("pytorch3d")
import pytorch3d.ops.ball_query
from pytorch3d import _C, ops
from pytorch3d.loss.chamfer import chamfer_distance
from pytorch3d.ops.knn import _KNN, knn_points
from pytorch3d.ops.utils import masked_gather

ours = pk.compat.pytorch3d
assert (ops.ball_query, ops.knn.knn_points, chamfer_distance) == (ours.ball_query, knn_points, ours.chamfer_distance)
with pytest.raises(NotImplementedError, match="polykern is standing in"):
    _C.rasterize_meshes()
with pytest.raises(ImportError, match="polykern is standing in"):
    from pytorch3d.ops import cubify
"""


def test_submodules_import_without_pytorch3d(tmp_path):
    # This hides a real installation.
    (tmp_path / "pytorch3d").mkdir()
    (tmp_path / "pytorch3d/__init__.py").touch()
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH3D], cwd=tmp_path, check=True)
