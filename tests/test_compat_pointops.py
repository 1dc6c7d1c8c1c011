"""The pointops drop-in and the stand-in for its compiled module, against plain PyTorch."""

import pytest
import torch
from torch.testing import assert_close

from clouds import cloud, farthest, squared_distances
from polykern.compat import pointops
from polykern.compat._extensions import pointops_cuda as compiled


@pytest.fixture
def scene(device):
    """Clouds of 30 and 3 points, with 4 and 2 queries, and their squared distances, which are 1e10 across clouds."""
    xyz, new_xyz = cloud(device, 33, 3), cloud(device, 6, 3, seed=1)
    offset, new_offset = torch.tensor([[30, 33], [4, 6]], dtype=torch.int32, device=device)
    squared = squared_distances(new_xyz, xyz)
    squared[:4, 30:] = squared[4:, :30] = 1e10
    return (xyz, offset, new_xyz, new_offset), squared


def test_offsets_are_ends(scene):
    (xyz, offset, _, new_offset), _ = scene
    assert pointops.batch2offset(pointops.offset2batch(offset)).tolist() == [30, 33]
    idx = torch.zeros(6, dtype=torch.int32, device=xyz.device)
    compiled.furthestsampling_cuda(2, 30, xyz, offset, new_offset, None, idx)
    assert idx.tolist() == farthest(xyz[:30], 4) + [30 + row for row in farthest(xyz[30:], 2)]


def test_a_missing_neighbour_depends_on_the_fork(scene):
    (xyz, offset, new_xyz, new_offset), squared = scene
    values, rows = squared.topk(5, largest=False)
    rows = rows.int().masked_fill(values == 1e10, -1)
    assert_close(pointops.knn_query(5, xyz, offset, new_xyz, new_offset), (rows, values.sqrt()))
    assert pointops.knn_query(1, xyz, offset)[0][:, 0].tolist() == list(range(33))
    for search, missing in ((compiled.knn_query_cuda, -1), (compiled.knnquery_cuda, 30)):
        found = torch.zeros_like(rows), torch.zeros_like(values)
        search(6, 5, xyz, new_xyz, offset, new_offset, *found)
        assert_close(found, (rows.masked_fill(rows < 0, missing), values))


def test_ball_queries(scene):
    (xyz, offset, new_xyz, new_offset), squared = scene
    idx, distances = pointops.ball_query(4, 0.6, 0.2, xyz, offset, new_xyz, new_offset)
    drawn = pointops.random_ball_query(4, 0.6, 0.2, xyz, offset, new_xyz, new_offset)[0]
    backwards = torch.cat([torch.arange(29, -1, -1), torch.arange(32, 29, -1)]).int().to(xyz.device)
    last, first = torch.zeros_like(idx), torch.zeros_like(idx)
    compiled.random_ball_query_cuda(
        6, 4, 0.2, 0.6, backwards, xyz, new_xyz, offset, new_offset, last, distances.clone()
    )
    compiled.ballquery_cuda(6, 0.6, 4, xyz, new_xyz, offset, new_offset, first)
    for query, row in enumerate(squared):
        shell = [point for point in row.argsort().tolist() if 0.04 <= row[point] < 0.36]
        spread = [shell[slot * len(shell) // 4] for slot in range(4)] if len(shell) > 4 else shell
        padding = [-1] * (4 - len(spread))
        assert idx[query].tolist() == spread + padding
        assert_close(distances[query, : len(spread)], row[spread].sqrt())
        assert len(set(drawn[query].tolist()) & set(shell)) == len(spread)
        assert last[query].tolist() == sorted(shell, reverse=True)[:4] + padding
        ball = (row < 0.36).nonzero()[:4, 0].tolist() or [0]
        assert first[query].tolist() == ball + ball[:1] * (4 - len(ball))


def test_grouping_and_interpolation(scene):
    (xyz, offset, new_xyz, new_offset), squared = scene
    features = cloud(xyz.device, 33, 2).requires_grad_()
    grouped, idx = pointops.knn_query_and_group(features, xyz, offset, new_xyz, new_offset, nsample=5, with_xyz=True)
    assert_close(grouped, torch.cat([xyz[idx] - new_xyz[:, None], features[idx]], 2) * (idx >= 0)[..., None])
    assert pointops.grouping(idx, features.half(), xyz).dtype == torch.float32
    dilated = pointops.query_and_group(3, xyz, new_xyz, features, None, offset, new_offset, 1, with_feat=False)
    assert dilated.tolist() == idx[:4, ::2].tolist() + idx[4:, :3].tolist()

    values, rows = squared.topk(3, largest=False)
    weights = torch.nn.functional.normalize(1 / values.sqrt(), p=1)
    both = (
        pointops.interpolation(xyz, new_xyz, features, offset, new_offset),
        (features[rows] * weights[..., None]).sum(1),
    )
    assert_close(*both)
    assert_close(*(torch.autograd.grad(each.square().sum(), features)[0] for each in both))


def test_compiled_products_and_their_gradients(device):
    def leaves(*shapes):
        return [cloud(device, *shape, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]

    def check(name, expected, inputs, forward, backward):
        """The two argument lists are functions of the inputs, the result or its gradient, and the inputs' gradients."""
        incoming, out = cloud(device, *expected.shape, seed=9), torch.zeros_like(expected)
        plain, sums = [each.detach() for each in inputs], [torch.zeros_like(each) for each in inputs]
        getattr(compiled, f"{name}_forward_cuda")(*forward(plain), out)
        getattr(compiled, f"{name}_backward_cuda")(*backward(plain, incoming, sums))
        assert_close((out, sums), (expected, list(torch.autograd.grad(expected, inputs, incoming))))

    idx = (cloud(device, 5, 3) * 5).int()
    target, refer = idx.flatten(), idx.T.flatten()
    a, b, position, weight, mix = leaves((5, 4), (5, 4), (5, 3, 4), (5, 3, 2), (5, 3))
    check("grouping", a[idx], [a], lambda x: (5, 3, 4, *x, idx), lambda _, g, s: (5, 3, 4, g, idx, *s))
    mixed, mix = (a[idx] * mix[..., None]).sum(1), mix.detach()
    check("interpolation", mixed, [a], lambda x: (5, 4, 3, *x, idx, mix), lambda _, g, s: (5, 4, 3, g, idx, mix, *s))
    difference = a[:, None] - b[idx]
    check("subtraction", difference, [a, b], lambda x: (5, 3, 4, *x, idx), lambda _, g, s: (5, 3, 4, idx, g, *s))
    total, sizes = ((a[idx] + position) * weight[..., [0, 1, 0, 1]]).sum(1), (5, 3, 4, 2)
    inputs = [a, position, weight]
    check("aggregation", total, inputs, lambda x: (*sizes, *x, idx), lambda x, g, s: (*sizes, *x, idx, g, *s))

    query, key, scale, attention = leaves((5, 2, 3), (5, 2, 3), (3,), (15, 2))
    edges = (
        lambda x: (15, 2, 3, *x, target, refer),
        lambda x, g, s: (15, 2, 3, *[each for pair in zip(x, s, strict=True) for each in pair], target, refer, g),
    )
    check("attention_relation_step", (query[target] * key[refer] * scale).sum(2), [query, key, scale], *edges)
    fused = torch.zeros_like(key).index_add(0, target, attention[..., None] * key[refer])
    check("attention_fusion_step", fused, [attention, key], *edges)


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_the_same_names_serve_the_fork_for_dense_batches(device, index_type):
    def filled(function, *arguments, shape, dtype=torch.float32):
        out = torch.zeros(shape, dtype=dtype, device=device)
        function(*arguments, out)
        return out

    xyz, centres, features = cloud(device, 2, 20, 3), cloud(device, 2, 5, 3, seed=1), cloud(device, 2, 4, 20, seed=2)
    samples = filled(compiled.furthestsampling_cuda, 2, 20, 5, xyz, None, shape=(2, 5), dtype=index_type)
    assert samples.tolist() == [farthest(each, 5) for each in xyz]
    squared = squared_distances(centres, xyz)
    ball = filled(compiled.ballquery_cuda, 2, 20, 5, 0.5, 1, centres, xyz, shape=(2, 5, 1), dtype=index_type)
    assert ball[..., 0].tolist() == (squared < 0.25).int().argmax(2).tolist()

    values, rows = squared.topk(3, largest=False)
    idx = torch.zeros_like(rows, dtype=index_type)
    assert_close(filled(compiled.knnquery_cuda, 2, 20, 5, 3, xyz, centres, idx, shape=(2, 5, 3)), values)
    three = filled(compiled.nearestneighbor_cuda, 2, 5, 20, centres, xyz, values, shape=(2, 5, 3), dtype=index_type)
    assert idx.tolist() == three.tolist() == rows.tolist()

    grouped = torch.stack([item[:, each] for item, each in zip(features.requires_grad_(), rows, strict=True)])
    mixed = (grouped * values.unsqueeze(1)).sum(3)
    for name, sizes, result, rest in (
        ("gathering", (2, 4, 20, 5), grouped[..., 0], [idx[..., 0]]),
        ("grouping", (2, 4, 20, 5, 3), grouped, [idx]),
        ("interpolation", (2, 4, 20, 5), mixed, [idx, values]),
    ):
        forward, backward = (getattr(compiled, f"{name}_{way}_cuda") for way in ("forward", "backward"))
        assert_close(filled(forward, *sizes, features.detach(), *rest, shape=result.shape), result)
        (expected,) = torch.autograd.grad(result, features, result, retain_graph=True)
        sizes = (2, 4, 5, 20) if name == "interpolation" else sizes
        assert_close(filled(backward, *sizes, result.detach(), *rest, shape=features.shape), expected)
    labels = (features * 99).long()
    found = filled(
        compiled.grouping_int_forward_cuda, 2, 4, 20, 5, 3, labels, idx, shape=grouped.shape, dtype=torch.int64
    )
    assert_close(found, (grouped * 99).long())
