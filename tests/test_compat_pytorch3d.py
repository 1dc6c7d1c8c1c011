"""The drop-in for PyTorch3D, against plain PyTorch."""

import pytest
import torch
from torch.testing import assert_close

from clouds import cloud, farthest, squared_distances
from polykern.compat import pytorch3d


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
    with pytest.raises(NotImplementedError, match="norm=1"):
        pytorch3d.knn_points(p1, p2, norm=1)


def test_pytorch3d_chamfer_reductions(device):
    x, y = cloud(device, 2, 8, 3), cloud(device, 2, 11, 3, seed=1)
    x_normals, y_normals = cloud(device, 2, 8, 3, seed=2) - 0.5, cloud(device, 2, 11, 3, seed=3) - 0.5
    x_lengths, weights = torch.tensor([8, 5], device=device), torch.tensor([1.0, 3.0], device=device)
    pairs = [squared_distances(x[b, : x_lengths[b]], y[b]) for b in (0, 1)]

    def loss(**options):
        return pytorch3d.chamfer_distance(x, y, x_lengths, **options)

    def each(reduce):
        return torch.stack([reduce(pair.amin(1), pair.amin(0)) for pair in pairs])

    means = each(lambda there, back: there.mean() + back.mean())
    assert_close(loss(), (means.mean(), None))
    assert_close(loss(weights=weights)[0], (means * weights).sum() / 4)
    assert loss(weights=0 * weights)[0] == 0
    assert_close(loss(point_reduction="sum", batch_reduction="sum")[0], each(lambda a, b: a.sum() + b.sum()).sum())
    assert_close(loss(point_reduction="max", batch_reduction=None)[0], each(lambda a, b: a.max().maximum(b.max())))
    assert_close(loss(point_reduction=None, batch_reduction=None)[0][1][1], pairs[1].amin(0))
    cosine = torch.cosine_similarity(x_normals[1, :5], y_normals[1, pairs[1].argmin(1)])
    normals = loss(x_normals=x_normals, y_normals=y_normals, single_directional=True, batch_reduction=None)[1]
    assert_close(normals[1], (1 - cosine.abs()).mean())
