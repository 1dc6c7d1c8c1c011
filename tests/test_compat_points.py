"""The drop-ins for point clouds, against plain PyTorch."""

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from clouds import cloud, farthest, squared_distances
from polykern.compat import knn_cuda, msn, pointnet2, pointnet2_modules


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


def test_pointnet2_layers_have_the_original_s_parameters_and_values(device):
    xyz, features = cloud(device, 2, 30, 3), cloud(device, 2, 4, 30)
    down = pointnet2_modules.PointnetSAModuleMSG(5, [0.3, 0.6], [4, 8], [[4, 6], [4, 2]], bn=False).to(device)
    assert list(down.state_dict()) == [f"mlps.{scale}.0.{part}" for scale in (0, 1) for part in ("weight", "bias")]
    centres, pooled = down(xyz, features)
    assert_close(centres[1], xyz[1, farthest(xyz[1], 5)])
    assert_close(pooled[:, 6:], down.mlps[1](pointnet2.QueryAndGroup(0.6, 8)(xyz, centres, features)).amax(3))
    assert pointnet2_modules.PointnetSAModule([4, 7]).to(device)(xyz, features)[1].shape == (2, 7, 1)

    # With no layers, a point that is a centre gets that centre's features back, and then its own.
    up = pointnet2_modules.PointnetFPModule([12])
    assert_close(up(centres, centres, features[..., :5], pooled), torch.cat([pooled, features[..., :5]], 1))


def test_knn_cuda_takes_points_as_columns_or_rows(device):
    ref, query = cloud(device, 2, 20, 4), cloud(device, 2, 6, 4, seed=1)
    squared, rows = squared_distances(query, ref).topk(3, largest=False)
    assert_close(knn_cuda.KNN(3, transpose_mode=True)(ref, query), (squared.sqrt(), rows))
    assert_close(knn_cuda.KNN(3)(ref.mT, query.mT), (squared.sqrt().mT, rows.mT))
    with pytest.raises(ValueError, match="k is 21, but ref has 20 points"):
        knn_cuda.KNN(21)(ref.mT, query.mT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_gradients_of_a_few_channels_of_large_clouds(device, dtype):
    features = torch.zeros(2, 3, 140_000, device=device, dtype=dtype, requires_grad=True)
    indices = torch.randint(-5000, 5000, (2, 9000, 3), device=device, dtype=torch.int32) % 140_000
    weights = torch.randint(4, indices.shape, device=device).float()
    spread = indices.long().flatten(1).unsqueeze(1).expand(-1, 3, -1)
    grouped = features.gather(2, spread).unflatten(2, indices.shape[1:])
    pairs = [
        (pointnet2.grouping_operation(features, indices), grouped),
        (pointnet2.three_interpolate(features, indices, weights), (grouped * weights.unsqueeze(1)).sum(-1)),
    ]
    for found, expected in pairs:
        # Small whole numbers add up exactly in any order.
        gradient = torch.randint_like(found, 8)
        ours, theirs = (torch.autograd.grad(each, features, gradient, retain_graph=True) for each in (found, expected))
        assert torch.equal(ours[0], theirs[0])
