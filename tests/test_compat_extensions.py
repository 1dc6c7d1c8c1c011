"""The stand-ins for the compiled PointNet++, Chamfer, EMD and polygon modules, against plain loops."""

from itertools import product

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from clouds import cloud, farthest, squared_distances
from polykern.compat import boundaryformer
from polykern.compat._extensions import (
    approximate_emd,
    chamfer,
    emd,
    native_rasterizer,
    pointnet2,
    pointnet2_batch,
    pointnet2_stack,
)


def ints(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def zeros(device, *shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device=device)


def indices(device, size, *shape):
    return (cloud(device, *shape, seed=7) * size).int()


def gradient_of(result, source, weights):
    return torch.autograd.grad(result, source, weights)[0]


def padded_ball(points, centre, radius, count):
    near = (squared_distances(centre[None], points)[0] < radius**2).nonzero()[:count, 0].tolist()
    return near + near[:1] * (count - len(near))


def test_the_first_fork_skips_padding_at_the_origin_and_the_later_ones_do_not(device):
    xyz = cloud(device, 1, 30, 3) + 1
    xyz[:, 20:] = 0
    assert pointnet2.furthest_point_sampling(xyz, 8).tolist() == [farthest(xyz[0, :20], 8)]
    idx = zeros(device, 1, 8, dtype=torch.int32)
    pointnet2_batch.furthest_point_sampling_wrapper(1, 30, 8, xyz, None, idx)
    assert idx.tolist() == [farthest(xyz[0], 8)]
    tiny = cloud(device, 1, 30, 3) / 128
    assert pointnet2.furthest_point_sampling(tiny, 8).tolist() == [farthest(tiny[0], 8)]


def test_dense_searches_take_the_centres_first(device):
    xyz, centres = cloud(device, 2, 40, 3), cloud(device, 2, 6, 3, seed=1)
    centres[0, 0] += 9
    expected = [[padded_ball(xyz[b], centre, 0.4, 5) or [0] * 5 for centre in centres[b]] for b in (0, 1)]
    idx = zeros(device, 2, 6, 5, dtype=torch.int32)
    pointnet2_batch.ball_query_wrapper(2, 40, 6, 0.4, 5, centres, xyz, idx)
    assert idx.tolist() == pointnet2.ball_query(centres, xyz, 0.4, 5).tolist() == expected

    nearest = squared_distances(centres, xyz).topk(3, largest=False)
    found = [zeros(device, 2, 6, 3), zeros(device, 2, 6, 3, dtype=torch.int32)]
    pointnet2_batch.three_nn_wrapper(2, 6, 40, centres, xyz, *found)
    assert_close([found, pointnet2.three_nn(centres, xyz)], [[nearest.values, nearest.indices.int()]] * 2)


def test_dense_results_overwrite_and_gradients_add(device):
    features, idx, weight = cloud(device, 2, 4, 9).requires_grad_(), indices(device, 9, 2, 5, 3), cloud(device, 2, 5, 3)
    grouped = torch.stack([features[b][:, idx[b]] for b in (0, 1)])
    cases = [
        ("gather_points", grouped[..., 0], (9, 5), (9, 5), [idx[..., 0]]),
        ("group_points", grouped, (9, 5, 3), (9, 5, 3), [idx]),
        ("three_interpolate", (grouped * weight[:, None]).sum(3), (9, 5), (5, 9), [idx, weight]),
    ]
    for name, expected, sizes, gradient_sizes, tables in cases:
        incoming = cloud(device, *expected.shape, seed=2)
        gradient = torch.autograd.grad(expected, features, incoming, retain_graph=True)[0]
        out, total = torch.ones_like(expected), torch.ones_like(features)
        getattr(pointnet2_batch, f"{name}_wrapper")(2, 4, *sizes, features.detach(), *tables, out)
        getattr(pointnet2_batch, f"{name}_grad_wrapper")(2, 4, *gradient_sizes, incoming, *tables, total)
        assert_close((out, total), (expected, gradient + 1))
        assert_close(getattr(pointnet2, name)(features, *tables), expected)
        assert_close(getattr(pointnet2, f"{name}_grad")(incoming, *tables, 9), gradient)


def test_stacked_balls_count_within_their_cloud(device):
    xyz, centres = cloud(device, 50, 3), cloud(device, 7, 3, seed=1)
    counts, centre_counts = ints(device, [20, 30, 0]), ints(device, [2, 4, 1])
    centres[3] += 9
    spans = [(0, 20)] * 2 + [(20, 50)] * 4 + [(50, 50)]
    idx = zeros(device, 7, 4, dtype=torch.int32)
    pointnet2_stack.ball_query_wrapper(3, 7, 0.5, 4, centres, centre_counts, xyz, counts, idx)
    balls = [padded_ball(xyz[start:end], centre, 0.5, 4) for (start, end), centre in zip(spans, centres, strict=True)]
    assert idx.tolist() == [ball or [-1, 0, 0, 0] for ball in balls]

    features, idx = cloud(device, 50, 6).requires_grad_(), idx.clamp(min=0)
    parts = [features[start + idx[row]].T for row, (start, _) in enumerate(spans[:-1])]
    expected = torch.stack([*parts, zeros(device, 6, 4)])
    out, incoming, total = zeros(device, 7, 6, 4), cloud(device, 7, 6, 4), zeros(device, 50, 6)
    pointnet2_stack.group_points_wrapper(3, 7, 6, 4, features.detach(), counts, idx, centre_counts, out)
    pointnet2_stack.group_points_grad_wrapper(3, 7, 6, 50, 4, incoming, idx, centre_counts, counts, total)
    assert_close((out, total), (expected, gradient_of(expected, features, incoming)))


@pytest.mark.parametrize("is_inference", [False, True])
def test_stacked_counts_may_change_in_place_between_calls(device, is_inference):
    with torch.inference_mode(is_inference):
        features, idx, out = torch.arange(5.0, device=device)[:, None], ints(device, [[0]] * 3), zeros(device, 3, 1, 1)
        counts, idx_counts = ints(device, [2, 3]), ints(device, [1, 2])
        for changed, step, expected in [(counts, 0, [0, 2, 2]), (counts, 1, [0, 3, 3]), (idx_counts, 1, [0, 0, 3])]:
            changed += ints(device, [step, -step])
            pointnet2_stack.group_points_wrapper(2, 3, 1, 1, features, counts, idx, idx_counts, out)
            assert out.flatten().tolist() == expected


def test_stacked_samples_and_neighbours_count_from_the_first_cloud(device):
    xyz, counts = cloud(device, 22, 3), ints(device, [20, 2])
    idx = zeros(device, 7, dtype=torch.int32)
    pointnet2_stack.stack_farthest_point_sampling_wrapper(xyz, None, counts, idx, ints(device, [4, 3]))
    assert idx.tolist() == [*farthest(xyz[:20], 4), 20, 21, 20]

    squared, idx = zeros(device, 2, 3), zeros(device, 2, 3, dtype=torch.int32)
    pointnet2_stack.three_nn_wrapper(xyz[[5, 21]], ints(device, [1, 1]), xyz, counts, squared, idx)
    assert idx.tolist() == [squared_distances(xyz[5:6], xyz[:20])[0].argsort()[:3].tolist(), [21, 20, 20]]
    assert squared[1, 2] == torch.inf

    features, weight, incoming = cloud(device, 22, 4).requires_grad_(), cloud(device, 2, 3), cloud(device, 2, 4)
    expected, out, total = (features[idx] * weight[..., None]).sum(1), zeros(device, 2, 4), zeros(device, 22, 4)
    pointnet2_stack.three_interpolate_wrapper(features.detach(), idx, weight, out)
    pointnet2_stack.three_interpolate_grad_wrapper(incoming, idx, weight, total)
    assert_close((out, total), (expected, gradient_of(expected, features, incoming)))


def test_voxel_query_scans_its_window_in_order(device):
    cells = (cloud(device, 2, 4, 6, 6) < 0.3).nonzero().flip(0)
    grid = torch.full((2, 4, 6, 6), -1, dtype=torch.int32, device=device)
    grid[tuple(cells.T)] = torch.arange(len(cells), dtype=torch.int32, device=device)
    xyz, coords = cells[:, 1:].flip(1).float(), ints(device, [[1, 2, 3, 3], [0, 0, 0, 5], [1, 3, 5, 0], [0, 40, 0, 0]])
    idx = zeros(device, 4, 5, dtype=torch.int32)
    pointnet2_stack.voxel_query_wrapper(
        4, 4, 6, 6, 5, 2.0, 1, 1, 2, coords[:, 1:].flip(1).float(), xyz, coords, grid, idx
    )
    rows = {tuple(cell): row for row, cell in enumerate(cells.tolist())}
    for (item, z, y, x), found in zip(coords.tolist(), idx.tolist(), strict=True):
        steps = [step for step in product((-1, 0, 1), (-1, 0, 1), range(-2, 3)) if sum(d * d for d in step) <= 4]
        near = [rows[cell] for dz, dy, dx in steps if (cell := (item, z + dz, y + dy, x + dx)) in rows][:5]
        assert found == (near + near[:1] * (5 - len(near)) or [-1, 0, 0, 0, 0])


@pytest.mark.parametrize("is_ball", [0, 1])
def test_vector_pool_lists_and_their_nearest(device, is_ball):
    xyz, centres = cloud(device, 80, 3), cloud(device, 4, 3, seed=1)
    centres[1] += 9
    reaches = torch.cdist(centres, xyz, p=2 if is_ball else torch.inf)
    expected = [[row for row in range(c // 2 * 40, c // 2 * 40 + 40) if reaches[c, row] <= 0.4][:6] for c in range(4)]
    lists, spans, total = (zeros(device, *shape, dtype=torch.int32) for shape in ([40], [4, 2], [1]))
    clouds = xyz, ints(device, [40, 40]), centres, ints(device, [2, 2])
    pointnet2_stack.query_stacked_local_neighbor_idxs_wrapper_stack(*clouds, lists, spans, total, 10, 0.4, 6, is_ball)
    assert [lists[start : start + length].tolist() for start, length in spans.tolist()] == expected

    places, idx, squared = cloud(device, 4, 2, 3), zeros(device, 4, 2, 3, dtype=torch.int32), zeros(device, 4, 2, 3)
    search = pointnet2_stack.query_three_nn_by_stacked_local_idxs_wrapper_stack
    search(xyz, centres, places, idx, squared, lists[: int(total)], spans, 4, 2)
    for centre, cell in product(range(4), range(2)):
        near = sorted(expected[centre], key=lambda row: float(xyz[row].dist(places[centre, cell])))[:3] or [-1]
        assert idx[centre, cell].tolist() == near + near[:1] * (3 - len(near))


@pytest.mark.parametrize("takes_first", [0, 1])
def test_vector_pool_fills_a_grid_around_each_centre(device, takes_first):
    xyz, centres, features = cloud(device, 60, 3), cloud(device, 3, 3, seed=1), cloud(device, 60, 4).requires_grad_()
    expected, steps, counts = zeros(device, 3, 4, 2), zeros(device, 3, 4, 3), zeros(device, 3, 4, dtype=torch.int32)
    for centre, row in product(range(3), range(60)):
        step = xyz[row] - centres[centre]
        cell = 2 * int(step[0] >= 0) + int(step[2] >= 0)
        if step.abs().max() <= 0.3 and not (takes_first and counts[centre, cell]):
            expected[centre, cell] += features[row, 2:] + (0 if takes_first else features[row, :2])
            steps[centre, cell] += step
            counts[centre, cell] += 1

    outputs = (
        zeros(device, 3, 8),
        zeros(device, 3, 12),
        torch.zeros_like(counts),
        zeros(device, 99, 3, dtype=torch.int32),
    )
    inputs = xyz, ints(device, [60]), features.detach(), centres, ints(device, [3])
    assert (
        pointnet2_stack.vector_pool_wrapper(*inputs, *outputs, 2, 1, 2, 0.3, 1, 1, -1, 0, takes_first) == counts.sum()
    )
    total = pointnet2_stack.vector_pool_wrapper(*inputs, *outputs, 2, 1, 2, 0.3, 1, 99, -1, 0, takes_first)
    assert_close(outputs[:3], (expected.flatten(1), steps.flatten(1), counts))

    incoming, gradient = cloud(device, 3, 4, 2), zeros(device, 60, 4)
    pointnet2_stack.vector_pool_grad_wrapper(incoming.flatten(1), counts, outputs[3][:total], gradient)
    means = expected / counts.clamp(min=1)[..., None]
    assert_close(gradient[:, 2:], gradient_of(means, features, incoming)[:, 2:])


def test_chamfer_in_both_forms(device):
    x, y = cloud(device, 2, 9, 3).requires_grad_(), cloud(device, 2, 14, 3, seed=1).requires_grad_()
    (x_squared, x_nearest), (y_squared, y_nearest) = (squared_distances(x, y).min(axis) for axis in (2, 1))
    expected = [x_squared, y_squared, x_nearest.int(), y_nearest.int()]
    incoming = cloud(device, 2, 9), cloud(device, 2, 14)
    gradients = list(torch.autograd.grad(expected[:2], (x, y), incoming))
    x, y = x.detach(), y.detach()
    assert_close(chamfer.forward(x, y), expected)
    assert_close(chamfer.backward(x, y, *expected[2:], *incoming), gradients)

    outputs, sums = [torch.zeros_like(each) for each in expected], [torch.zeros_like(x), torch.zeros_like(y)]
    chamfer.forward(x, y, *outputs)
    chamfer.backward(x, y, *sums, *incoming, *outputs[2:])
    assert_close((outputs, sums), (expected, gradients))


def test_the_auction_fills_its_arguments(device):
    x, y = cloud(device, 1, 30, 3), cloud(device, 1, 30, 3, seed=1)
    squared, assignment, gradient = zeros(device, 1, 30), zeros(device, 1, 30, dtype=torch.int32), torch.zeros_like(x)
    emd.forward(x, y, squared, assignment, *[None] * 10, 0.0, 50)
    emd.backward(x, y, gradient, torch.ones_like(squared), assignment)
    partners = y[:, linear_sum_assignment(torch.cdist(x[0], y[0]).cpu())[1]]
    assert_close((squared, gradient), ((x - partners).square().sum(2), 2 * (x - partners)))


@pytest.mark.parametrize(("n", "m"), [(24, 24), (8, 24), (24, 12)])
def test_approxmatch_moves_all_mass(device, n, m):
    x, y = cloud(device, 2, n, 3).requires_grad_(), cloud(device, 2, m, 3, seed=1).requires_grad_()
    plan, costs = approximate_emd.approxmatch_forward(x, y), squared_distances(y, x)
    masses = [torch.full((2, size), 24.0 // size, device=device) for size in (n, m)]
    assert_close([plan.sum(1), plan.sum(2)], masses, atol=1e-3, rtol=0)
    total, incoming = (plan * costs).sum((1, 2)), cloud(device, 2)
    square = costs[0].detach().repeat(24 // m, 24 // n).cpu()
    assert 1 <= total[0].cpu() / square[linear_sum_assignment(square)].sum() < 2
    assert_close(approximate_emd.matchcost_forward(x, y, plan), total)
    gradients = approximate_emd.matchcost_backward(incoming, x.detach(), y.detach(), plan)
    assert_close(gradients, list(torch.autograd.grad(total, (x, y), incoming)))


def test_approxmatch_is_soft_like_the_original(device):
    x = torch.tensor([[[0.0, 0, 0], [0, 0, 1 / 128]]], device=device)
    # The first round, of sharpness 4^7, moves all the mass, with affinities of 1 and 1/e.
    expected = torch.tensor([[[1.0, 0], [0, 1]]], device=device).softmax(2)
    assert_close(approximate_emd.approxmatch_forward(x, x), expected)


@pytest.mark.parametrize(("number", "mode"), [(0, "boundary"), (1, "mask"), (2, "hard_mask")])
def test_the_rasterizer_equals_soft_polygon(device, number, mode):
    vertices, incoming = (10 * cloud(device, 2, 5, 2)).requires_grad_(), cloud(device, 2, 9, 12)
    expected = boundaryformer.SoftPolygon(0.7, mode)(vertices, 12, 9)
    image, edges = native_rasterizer.forward_rasterize(vertices, zeros(device, 2, 9, 12), None, 12, 9, 0.7, number)
    gradient = zeros(device, 2, 5, 2)
    native_rasterizer.backward_rasterize(vertices.detach(), image, edges, incoming, gradient, 12, 9, 0.7, number)
    assert_close(image, expected)
    assert_close(gradient, gradient_of(expected, vertices, incoming) if expected.requires_grad else 0 * gradient)
