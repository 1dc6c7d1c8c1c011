"""The drop-ins for point clouds, against plain PyTorch, and against torch_cluster where it is installed."""

import math

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from polykern.compat import msn, pointnet2, pytorch3d, torch_cluster


def cloud(device, *shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def squared_distances(a, b):
    return (a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1)


def farthest(points, k):
    picked, distances = [0], squared_distances(points, points)
    while len(picked) < k:
        picked.append(int(distances[picked].amin(0).argmax()))
    return picked


def test_msn_matches_on_the_unsquared_cost_and_reports_squares(device):
    x, y = cloud(device, 2, 60, 3).requires_grad_(), cloud(device, 2, 60, 3, seed=1)
    squared, assignment = msn.emdModule()(x, y, 0.0, 50)
    assert assignment.dtype == torch.int32
    assert assignment[0].tolist() == linear_sum_assignment(torch.cdist(x[0], y[0]).detach().cpu())[1].tolist()
    partners = y.take_along_dim(assignment.long().unsqueeze(2), 1)
    assert_close(squared, (x - partners).square().sum(2))
    assert_close(torch.autograd.grad(squared.sum(), x)[0], 2 * (x - partners))
    with pytest.raises(ValueError, match=r"\[2, 60, 3\] and \[2, 59, 3\]"):
        msn.emdModule()(x, y[:, 1:], 0.005, 50)


def test_pointnet2_samples_and_pads(device):
    xyz = cloud(device, 2, 40, 3)
    samples = pointnet2.furthest_point_sample(xyz, 42)
    assert samples.dtype == torch.int32
    assert samples.tolist() == [[*farthest(each, 40), 0, 0] for each in xyz]

    line = torch.tensor([[[9.0, 0, 0], [0, 0, 0], [1, 0, 0], [2, 0, 0]]], device=device)
    centres = torch.tensor([[[1.6, 0, 0], [50, 0, 0]]], device=device)
    assert pointnet2.ball_query(1.0, 3, line, centres).tolist() == [[[2, 3, 2], [0, 0, 0]]]


def test_pointnet2_groups_with_channels_first(device):
    xyz, features = cloud(device, 2, 50, 3), cloud(device, 2, 5, 50).requires_grad_()
    samples = pointnet2.furthest_point_sample(xyz, 7)
    centres = pointnet2.gather_operation(xyz.transpose(1, 2), samples).transpose(1, 2)
    assert_close(centres, xyz.take_along_dim(samples.long().unsqueeze(2), 1))

    idx = pointnet2.ball_query(0.4, 6, xyz, centres)
    expected = torch.stack(
        [torch.cat([xyz[b].T[:, idx[b]] - centres[b].T[..., None], features[b][:, idx[b]]]) for b in (0, 1)]
    )
    grouped = pointnet2.QueryAndGroup(0.4, 6)(xyz, centres, features)
    assert grouped.is_contiguous()
    assert_close(grouped, expected)
    assert_close(pointnet2.grouping_operation(features, idx), expected[:, 3:])
    assert_close(*(torch.autograd.grad(each.square().sum(), features)[0] for each in (grouped, expected)))
    assert pointnet2.GroupAll()(xyz, None, features).shape == (2, 8, 1, 50)


def test_pointnet2_index_beyond_its_own_cloud_is_an_error():
    with pytest.raises(IndexError):
        pointnet2.gather_operation(torch.zeros(2, 1, 4), torch.tensor([[4], [0]], dtype=torch.int32))


def test_pointnet2_interpolates(device):
    unknown, known, features = cloud(device, 1, 9, 3), cloud(device, 1, 20, 3, seed=1), cloud(device, 1, 4, 20)
    distances, idx = pointnet2.three_nn(unknown, known)
    nearest = squared_distances(unknown, known).topk(3, largest=False)
    assert_close((distances, idx), (nearest.values.sqrt(), nearest.indices.int()))
    weight = distances / distances.sum(2, keepdim=True)
    assert_close(pointnet2.three_interpolate(features, idx, weight)[0], (features[0][:, idx[0]] * weight).sum(2))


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
