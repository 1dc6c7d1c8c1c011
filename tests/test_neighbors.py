import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import polykern as pk


def clouds(*shapes, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator, dtype=dtype).to(device) for shape in shapes]


def squared_distances(points, queries):
    return sum((queries[..., None, at] - points[..., None, :, at]) ** 2 for at in range(points.shape[-1]))


@pytest.mark.parametrize(("size", "width"), [(100, 2), (5000, 3), (300, 6), (300, 40)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_searches_follow_the_definition(device, size, width, dtype):
    points, queries = (cloud.mul(8).round() for cloud in clouds((2, size, width), (2, 50, width), dtype=dtype))
    squared, order = squared_distances(points, queries).sort(stable=True)
    indices, distances = pk.knn(points.to(device), queries.to(device), 20)
    assert indices.device.type == device
    assert torch.equal(indices.cpu(), order[..., :20])
    np.testing.assert_array_equal(distances.cpu(), np.sqrt(squared[..., :20].numpy()))

    radius = float(squared[..., 20].median().sqrt().round())
    outside, order = (squared_distances(points, queries) >= radius**2).int().sort(stable=True)
    found = pk.ball_query(points.to(device), queries.to(device), radius, 20)
    assert torch.equal(found.cpu(), order.masked_fill(outside > 0, -1)[..., :20])

    inside = (squared_distances(points, queries) < radius**2).flatten(0, 1)
    for most in (None, 2**31 - 1, 20, 0):
        kept = inside if most is None else inside & (inside.cumsum(1) <= most)
        indices, offsets = pk.radius_search(points.to(device), queries.to(device), radius, max_neighbors=most)
        assert torch.equal(indices.cpu(), kept.nonzero()[:, 1])
        assert offsets.tolist() == [0, *kept.sum(1).cumsum(0).tolist()]

    sums, order = torch.cdist(queries, points, p=1).sort(stable=True)
    indices, distances = pk.knn(points.to(device), queries.to(device), 20, norm=1)
    assert torch.equal(indices.cpu(), order[..., :20])
    assert torch.equal(distances.cpu(), sums[..., :20])


def test_numpy_lists_strides_and_integers():
    scan = np.random.default_rng(0).random((3000, 4), np.float32)
    found = pk.knn(scan[:, :3], scan[::-7, :3], 4)
    distances, indices = cKDTree(scan[:, :3]).query(scan[::-7, :3], 4)
    assert (found.indices.dtype, found.distances.dtype) == (np.int64, np.float32)
    np.testing.assert_array_equal(found.indices, indices)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-5)
    assert pk.knn([[2**24], [2**24 + 1]], [[2**24 + 1]], 3, squared=True).distances.tolist() == [[0, 1, np.inf]]
    assert pk.chamfer([[0], [3]], [[1]]) == 3.5
    assert pk.chamfer([[0], [3]], [[1]], squared=False) == 2.5
    assert pk.chamfer([[0, 0], [3, 3]], [[1, 2]], norm=1) == 6
    assert pk.nn.ChamferLoss(norm=1)(torch.tensor([[0.0, 0]]), torch.tensor([[1.0, 2]])) == 6


def test_half_precision_computes_in_float32(device):
    points = torch.tensor([[0], [1000], [300]], dtype=torch.float16, device=device, requires_grad=True)
    indices, distances = pk.knn(points, points[:1], 3, squared=True)
    assert (indices.tolist(), distances.tolist()) == ([[0, 2, 1]], [[0, 9e4, 1e6]])
    distances.sum().backward()
    assert points.grad.tolist() == [[-2600], [2000], [600]]


def test_padded_and_packed_batches_equal_their_items(device):
    points, queries = clouds((3, 400, 3), (3, 40, 3), device=device)
    sizes, query_sizes = [400, 0, 2], [7, 3, 40]
    items = [(points[b, : sizes[b]].clone(), queries[b, : query_sizes[b]].clone()) for b in range(3)]
    points[2, 2:] = queries[0, 7:] = torch.nan
    packed = [torch.cat(side) for side in zip(*items, strict=True)]
    offsets, query_offsets = torch.tensor([0, 400, 400, 402], device=device), [0, 7, 10, 50]

    padded = pk.knn(points, queries, 3, lengths=torch.tensor(sizes, device=device).int(), query_lengths=query_sizes)
    flat = pk.knn(*packed, 3, offsets=offsets, query_offsets=query_offsets)
    for b, item in enumerate(items):
        alone = pk.knn(*item, 3).indices
        assert torch.equal(padded.indices[b, : query_sizes[b]], alone)
        assert torch.equal(flat.indices.split(query_sizes)[b], torch.where(alone < 0, -1, alone + offsets[b]))
    assert (padded.indices[0, 7:] == -1).all()
    assert padded.distances[0, 7:].isposinf().all()

    costs = torch.stack([pk.chamfer(*item) for item in items])
    assert costs[1] == 0
    assert torch.equal(pk.chamfer(points, queries, x_lengths=sizes, y_lengths=query_sizes), costs)
    assert torch.equal(pk.chamfer(*packed, x_offsets=offsets, y_offsets=query_offsets), costs)


@pytest.mark.parametrize("metric", [{"squared": False}, {"squared": True}, {"norm": 1}])
def test_gradients(device, metric):
    sides = [cloud.requires_grad_() for cloud in clouds((2, 6, 3), (2, 4, 3), dtype=torch.float64, device=device)]
    assert torch.autograd.gradcheck(lambda x, y: pk.knn(x, y, 3, lengths=[6, 3], **metric).distances, sides)
    assert torch.autograd.gradcheck(lambda x, y: pk.chamfer(x, y, y_lengths=[1, 4], **metric), sides)


def test_gradients_of_a_pair_that_threads_share():
    x, y = (cloud.requires_grad_() for cloud in clouds((3001, 3), (5000, 3), dtype=torch.float64))
    before = pk.info().threads
    pk.set_threads(3)
    try:
        indices, distances = pk.knn(x, y, 12)
        found = torch.autograd.grad(distances.sin().sum(), (x, y))
    finally:
        pk.set_threads(before)
    expected = torch.autograd.grad((x[indices] - y[:, None]).norm(dim=2).sin().sum(), (x, y))
    torch.testing.assert_close(found, expected)


def test_coinciding_points_have_zero_gradient_and_none_has_a_second(device):
    (x,) = clouds((5, 3), device=device)
    (gradient,) = torch.autograd.grad(pk.chamfer(x.requires_grad_(), x, squared=False), x, create_graph=True)
    assert not gradient.any()
    with pytest.raises(RuntimeError, match="second derivative"):
        gradient.sum().backward()


def step(x, y):
    loss = pk.chamfer(x, y).sum() + pk.knn(x, y, 3).distances.sum()
    return loss, pk.ball_query(x, y, 0.3, 4)


@pytest.mark.needs("torch", "2.7")
def test_compiles_as_one_graph(device):
    x, y = (cloud.requires_grad_() for cloud in clouds((2, 9, 3), (2, 5, 3), device=device))
    results = [function(x, y) for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager"))]
    torch.testing.assert_close(*[(*result, *torch.autograd.grad(result[0], (x, y))) for result in results])


def test_bad_input_is_named():
    cloud = np.zeros((2, 4, 3))
    with pytest.raises(ValueError, match="k is -1"):
        pk.knn(cloud, cloud, -1)
    with pytest.raises(TypeError):
        pk.knn(cloud, cloud, 1.5)
    with pytest.raises(ValueError, match="norm is 3; use 1 or 2"):
        pk.chamfer(cloud, cloud, norm=3)
    with pytest.raises(ValueError, match="max_neighbors is -1"):
        pk.radius_search(cloud, cloud, 1, max_neighbors=-1)
    with pytest.raises(ValueError, match="radius is -1"):
        pk.ball_query(cloud, cloud, -1, 1)
    with pytest.raises(ValueError, match=r"query_lengths\[1\] is 5"):
        pk.knn(cloud, cloud, 1, query_lengths=[4, 5])
    with pytest.raises(ValueError, match="y holds NaN in item 0, row 0"):
        pk.chamfer(cloud, cloud + np.nan)
    with pytest.raises(TypeError, match="complex"):
        pk.chamfer(cloud, cloud + 1j)


@pytest.mark.gpu
def test_a_bad_item_alone_is_poisoned():
    x, y = clouds((2, 5000, 3), (2, 5000, 3), device="cuda")
    x[1, 77, 0] = torch.nan
    cost = pk.chamfer(x, y.requires_grad_())
    cost.sum().backward()
    assert cost.isnan().tolist() == y.grad.isnan().flatten(1).any(1).tolist() == [False, True]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 1_100_000, 3), (3, 40_000, 3), (700, 600, 2)])
def test_large_uneven_clouds_give_the_bits_of_the_cpu(shape):
    points = clouds(shape)[0].sub(0.5).pow(7)
    points[:, 5] = 1e15
    queries = points[:, :: shape[1] // 100] * 1.01
    on_gpu = points.cuda(), queries.cuda()
    for search in (lambda x, y: pk.knn(x, y, 40), lambda x, y: pk.ball_query(x, y, 1e-4, 32), pk.chamfer):
        torch.testing.assert_close(search(*on_gpu), search(points, queries), rtol=0, atol=0, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [3, 4])
def test_many_queries_give_the_bits_of_the_cpu(width):
    x, y = (cloud.sub(0.5).pow(5) for cloud in clouds((120_000, width), (120_000, width)))
    offsets = [0, *range(100_000, 120_001, 2)]
    for search in (
        lambda x, y: pk.knn(x, x, 16),
        lambda x, y: pk.knn(x, y, 12, offsets=offsets, query_offsets=offsets),
        lambda x, y: pk.chamfer(x, y, x_offsets=offsets, y_offsets=offsets),
        lambda x, y: pk.radius_search(x, y, 1e-4, max_neighbors=200),
    ):
        torch.testing.assert_close(search(x.cuda(), y.cuda()), search(x, y), rtol=0, atol=0, check_device=False)


@pytest.mark.gpu
def test_replays_in_a_cuda_graph():
    x, y, other = clouds((2, 6000, 3), (2, 6000, 3), (2, 6000, 3), device="cuda")

    def train():
        leaf = x.detach().requires_grad_()
        loss, ball = step(leaf, y)
        return loss.detach(), ball, *torch.autograd.grad(loss, leaf)

    train()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = train()
    x.copy_(other)
    graph.replay()
    torch.testing.assert_close(captured, train(), rtol=0, atol=0)
