"""A PyG program with the one added line. test_compat_pyg.py runs it in a process of its own, for each release."""

import sys

import pytest
import torch
from torch.testing import assert_close

import polykern as pk
from clouds import cloud, farthest, squared_distances

pk.compat.install()
import torch_geometric  # noqa: E402
from torch_geometric import nn, utils  # noqa: E402

release, device = sys.argv[1:]
POS, BATCH = cloud(device, 90, 3), torch.arange(90, device=device) // 30


def pooling_follows_the_definitions():
    samples = nn.fps(POS, BATCH, 0.2, random_start=False)
    assert samples.tolist() == [start + row for start in (0, 30, 60) for row in farthest(POS[start : start + 30], 6)]
    batches = BATCH, BATCH[samples]
    distances = squared_distances(POS[samples], POS).masked_fill(batches[1][:, None] != BATCH, torch.inf)
    assert torch.equal(nn.knn(POS, POS[samples], 4, *batches)[1], distances.topk(4, largest=False).indices.flatten())
    assert torch.equal(nn.radius(POS, POS[samples], 0.4, *batches, 2**31 - 1), (distances < 0.16).nonzero().T)
    assert torch.equal(nn.nearest(POS, POS[samples], *batches), distances.argmin(0))
    assert torch.equal(torch.jit.script(nn.nearest)(POS, POS[samples], *batches), distances.argmin(0))
    # The last cloud has no queries.
    assert nn.knn(POS, POS[:2], 3, BATCH, BATCH[:2]).shape == (2, 6)

    cells = (POS * 2).long() * torch.tensor([1, 2, 4], device=device)
    assert torch.equal(nn.voxel_grid(POS, 0.5, BATCH, 0.0, 0.999), cells.sum(1) + 8 * BATCH)

    features, near = cloud(device, 18, 5), distances.topk(3, 0, largest=False)
    weights = 1 / near.values.clamp(min=1e-16).unsqueeze(2)
    expected = (features[near.indices] * weights).sum(0) / weights.sum(0)
    assert_close(nn.knn_interpolate(features, POS[samples], POS, *reversed(batches)), expected)


def a_point_model_trains():
    torch.manual_seed(0)
    grouping = nn.PointNetConv(nn.MLP([3, 16, 16]), add_self_loops=False).to(device)
    dynamic = nn.DynamicEdgeConv(nn.MLP([32, 16, 3]), 4).to(device)
    optimizer = torch.optim.Adam([*grouping.parameters(), *dynamic.parameters()], 0.02)
    losses = []
    for _ in range(15):
        kept = nn.fps(POS, BATCH, 0.5, random_start=False)
        features = grouping(None, (POS, POS[kept]), nn.radius(POS, POS[kept], 0.4, BATCH, BATCH[kept]).flip(0))
        scores = nn.global_max_pool(dynamic(features, BATCH[kept]), BATCH[kept])
        loss = torch.nn.functional.cross_entropy(scores, BATCH.unique())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2, losses
    assert dynamic.eval()(features, BATCH[kept]).isfinite().all()


def other_layers_take_no_path_that_polykern_lacks():
    x, edges = cloud(device, 90, 4).requires_grad_(), nn.knn_graph(POS, 3, BATCH)
    kinds = edges[0] % 2
    results = [
        nn.GATConv(4, 4).to(device)(x, edges),
        nn.SAGEConv(4, 4, aggr=["max", "min", "mul", "std", "softmax"]).to(device)(x, edges),
        torch.jit.script(nn.GCNConv(4, 4).to(device))(x, edges),
        nn.RGCNConv(4, 4, 2).to(device)(x, edges, kinds),
        nn.HeteroLinear(4, 4, 3).to(device)(x, BATCH),
        nn.HeteroDictLinear(4, 4, ["a"]).to(device)({"a": x})["a"],
        utils.softmax(x, ptr=torch.tensor([0, 30, 90], device=device)) * x,
    ]
    assert torch.autograd.grad(sum(result.sum() for result in results), x)[0].isfinite().all()
    assert utils.coalesce(edges).shape == edges.shape
    with pytest.raises(NotImplementedError, match="polykern is standing in"):
        utils.dropout_path(edges, 1.0)


assert torch_geometric.__version__.startswith(release)
pooling_follows_the_definitions()
a_point_model_trains()
other_layers_take_no_path_that_polykern_lacks()
# PyG's examples end at once without the flag that belongs to their release.
assert torch_geometric.typing.WITH_PYG_LIB if release == "2.8" else torch_geometric.typing.WITH_TORCH_CLUSTER
