"""The stand-in for `mmcv._ext`, called as mmcv's wrappers call it, against plain PyTorch and plain loops."""

import pytest
import torch
import torchvision
from torch.nn import functional

import polykern as pk
from polykern.compat._extensions import mmcv


def random(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def corner_boxes(seed, count):
    low = random(seed, count, 2) * 10
    return torch.cat([low, low + 2 + random(seed + 1, count, 2) * 6], 1)


def called(device, function, *arguments, **keywords):
    """The arguments after a call on `device`, back on the CPU."""
    moved = [each.to(device, copy=True) if torch.is_tensor(each) else each for each in arguments]
    function(*moved, **keywords)
    return [each.cpu() if torch.is_tensor(each) else each for each in moved]


def integers(*shape):
    return torch.zeros(shape, dtype=torch.int32)


@pytest.mark.parametrize("offset", [0, 1])
def test_upright_boxes_count_the_offset(device, offset):
    boxes, scores = corner_boxes(0, 40), random(2, 40)
    grown = boxes + torch.tensor([0, 0, offset, offset])
    ious = called(device, mmcv.bbox_overlaps, boxes, boxes, torch.zeros(40, 40), mode=0, aligned=False, offset=offset)
    torch.testing.assert_close(ious[2], torchvision.ops.box_iou(grown, grown))
    kept = mmcv.nms(boxes.to(device), scores.to(device), iou_threshold=0.3, offset=offset)
    assert kept.tolist() == torchvision.ops.nms(grown, scores, 0.3).tolist()
    assert mmcv.softnms(boxes, scores, torch.empty(40, 5), 0.3, 0.5, 1e-6, 0, offset).tolist() == kept.tolist()


def test_soft_nms_lowers_scores_and_nms_match_lists_the_dropped():
    dets = torch.tensor([[0, 0, 2, 1, 0.8], [0, 0, 1, 1, 0.9], [5, 5, 6, 6, 0.5]])
    for method, order, last in [(1, [1, 2, 0], 0.4), (2, [1, 2, 0], 0.8 * torch.e**-0.5)]:
        out = torch.empty(3, 5)
        assert mmcv.softnms(dets[:, :4], dets[:, 4], out, 0.5, 0.5, 0.01, method, 0).tolist() == order
        assert out[2].tolist() == pytest.approx([0, 0, 2, 1, last])
    assert mmcv.nms_match(dets, iou_threshold=0.5) == [[1, 0], [2]]


def test_rotated_boxes_turn_from_x_towards_y(device):
    boxes = torch.tensor([[0, 0, 8, 1, torch.pi / 4], [2, 2, 0.5, 0.5, 0], [2, -2, 0.5, 0.5, 0]])
    shares = called(device, mmcv.box_iou_rotated, boxes[1:], boxes[:1], torch.zeros(2), mode_flag=1, aligned=False)
    assert shares[2].tolist() == pytest.approx([1, 0])
    labelled, scores = torch.cat([boxes, torch.arange(3)[:, None]], 1).to(device), torch.tensor([2.0, 1, 3]).to(device)
    assert mmcv.nms_rotated(labelled, scores, None, None, None, 0.01, True).tolist() == [2, 0]
    cuboids = functional.pad(boxes, (0, 2), value=1)[:, [0, 1, 5, 2, 3, 6, 4]]
    areas = called(device, mmcv.iou3d_boxes_overlap_bev_forward, cuboids[:1], cuboids, torch.zeros(1, 3))[2]
    assert areas[0].tolist() == pytest.approx([8, 0.25, 0])
    for function, expected in [(mmcv.iou3d_nms3d_forward, [0, 2]), (mmcv.iou3d_nms3d_normal_forward, [0, 1, 2])]:
        _, keep, count = called(device, function, cuboids, integers(3), integers(), nms_overlap_thresh=0.01)
        assert keep[:count].tolist() == expected


def test_boxes_stand_on_their_z_and_leave_out_their_upright_faces(device):
    boxes = torch.tensor([[[0.0, 0, 0, 2, 3, 2, 0], [0, 0, 1, 4, 4, 2, 0], [0, 0, 0, -2, 3, 2, 0]]])
    points = torch.tensor([[[0, 0, 0], [0, 0, -0.1], [1, 0, 0.5], [0, 1.5, 0.5], [0.999, 0, 2], [0, 0, 2.5]]])
    expected = [[1, 0, 0, 0, 1, 0], [0, 0, 0, 0, 1, 1], [0] * 6]
    assert (
        called(device, mmcv.points_in_boxes_all_forward, boxes, points, integers(1, 6, 3))[2][0].T.tolist() == expected
    )
    assert called("cpu", mmcv.points_in_boxes_cpu_forward, boxes[0], points[0], integers(3, 6))[2].tolist() == expected
    first = called(device, mmcv.points_in_boxes_part_forward, boxes, points, integers(1, 6))[2]
    assert first.tolist() == [[0, -1, -1, -1, 0, 1]]


def test_sorted_vertices_enclose_the_area_even_with_repeats(device):
    angles = torch.arange(8) * torch.pi / 4 + 0.1
    octagon = torch.stack([angles.cos(), angles.sin()], 1).repeat(3, 1)[random(0, 24).argsort()]
    vertices = octagon.expand(1, 4, 24, 2).to(device)
    is_square = octagon.prod(1).abs() < 0.2
    mask = torch.stack([torch.ones(24) > 0, is_square, (octagon == octagon[0]).all(1), torch.zeros(24) > 0])[None]
    order = mmcv.diff_iou_rotated_sort_vertices_forward(vertices, mask.to(device), None)
    x, y = octagon[order[0].cpu().long()].unbind(2)
    areas = (x[:, :-1] * y[:, 1:] - y[:, :-1] * x[:, 1:]).sum(1) / 2
    assert areas.tolist() == pytest.approx([8**0.5, 2, 0, 0])


def test_voxelization_follows_the_loop(device):
    points, size, bounds = random(0, 200, 4) * 5 - 0.5, torch.tensor([1, 2, 1.0]), torch.tensor([0, 0, 0, 4, 4, 3.0])
    cells, voxels = [], {}
    for point in points:
        inside = bool(((point[:3] >= 0) & (point[:3] < bounds[3:])).all())
        cells.append((point[:3] / size).int().flip(0).tolist() if inside else [-1] * 3)
        if inside:
            voxels.setdefault(tuple(cells[-1]), []).append(point)
    coors = integers(200, 3).to(device)
    mmcv.dynamic_voxelize_forward(points.to(device), size, bounds, coors, NDim=3)
    assert coors.tolist() == cells

    outputs, count = [each.to(device) for each in (torch.zeros(20, 4, 4), integers(20, 3), integers(20))], integers()
    mmcv.hard_voxelize_forward(points.to(device), size, bounds, *outputs, count, max_points=4, max_voxels=20, NDim=3)
    assert count == 20 < len(voxels)
    for (cell, members), rows, found, number in zip(voxels.items(), *outputs, strict=False):
        assert (tuple(found.tolist()), number) == (cell, min(len(members), 4))
        assert torch.equal(rows[:number].cpu(), torch.stack(members[:4]))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_dynamic_scatter_sorts_its_voxels_and_skips_negative_cells(device, reduce):
    coors, rows = (random(0, 90, 3) * 4).int() - 1, random(1, 90, 5).requires_grad_()
    cells = coors[(coors >= 0).all(1)].unique(dim=0)
    pool = getattr(torch, "amax" if reduce == "max" else reduce)
    expected = torch.stack([pool(rows[(coors == cell).all(1)], 0) for cell in cells])
    pooled, found, indices, counts = mmcv.dynamic_point_to_voxel_forward(rows.to(device), coors.to(device), reduce)
    assert (found.tolist(), counts.sum()) == (cells.tolist(), (coors >= 0).all(1).sum())
    torch.testing.assert_close(pooled.cpu(), expected)
    incoming = random(2, *expected.shape)
    arguments = torch.zeros(90, 5), incoming, rows, pooled, indices, counts, reduce
    gradient = called(device, mmcv.dynamic_point_to_voxel_backward, *arguments)[0]
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, rows, incoming)[0])
    assert mmcv.dynamic_point_to_voxel_forward(rows[:0], coors[:0], reduce)[0].shape == (0, 5)


@pytest.mark.parametrize("inner", [0, 0.2])
def test_ball_query_takes_a_shell_and_the_centre(device, inner):
    xyz = random(0, 2, 60, 3)
    centres = torch.cat([xyz[:, :5], random(1, 2, 5, 3) * 2], 1)
    sizes = {"b": 2, "n": 60, "m": 10, "min_radius": inner, "max_radius": 0.35, "nsample": 6}
    found = called(device, mmcv.ball_query_forward, centres, xyz, integers(2, 10, 6), **sizes)[2]
    for distances, row in zip(
        (centres[:, :, None] - xyz[:, None]).norm(dim=3).flatten(0, 1), found.flatten(0, 1), strict=True
    ):
        near = ((distances == 0) | (distances >= inner) & (distances < 0.35)).nonzero()[:, 0].tolist() or [0]
        assert row.tolist() == (near + near[:1] * 6)[:6]


def test_the_centres_of_an_untrained_model_have_empty_balls(device):
    xyz, counts = random(0, 3000, 3), torch.tensor([3000], dtype=torch.int32)
    centres = xyz.clone()
    centres[:3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    arguments = centres, counts, xyz, counts, integers(3000, 1)
    idx = called(device, mmcv.stack_ball_query_forward, *arguments, max_radius=1e-4, nsample=1)[4]
    assert idx[:, 0].tolist() == [-1] * 3 + list(range(3, 3000))


def test_searches_and_sampling(device):
    xyz, centres = random(0, 2, 30, 3), random(1, 2, 7, 3)
    distances, nearest = torch.cdist(centres, xyz).topk(3, largest=False)
    idx, squared = integers(2, 7, 3), torch.zeros(2, 7, 3)
    assert called(device, mmcv.knn_forward, xyz, centres, idx, squared, b=2, n=30, m=7, nsample=3)[2].equal(
        nearest.int()
    )
    three = called(device, mmcv.three_nn_forward, centres, xyz, squared, idx, b=2, n=7, m=30)
    torch.testing.assert_close(three[2:], [distances**2, nearest.int()])
    for function, points in [
        (mmcv.furthest_point_sampling_forward, xyz),
        (mmcv.furthest_point_sampling_with_dist_forward, torch.cdist(xyz, xyz)),
    ]:
        picks = called(device, function, points, torch.full((2, 30), 1e10), integers(2, 9), b=2, n=30, m=9)[2]
        assert picks.tolist() == pk.fps(xyz, 9).tolist()


def test_grouping_interpolation_and_their_gradients(device):
    features, idx, weight = random(0, 2, 4, 9).requires_grad_(), (random(1, 2, 5, 3) * 9).int(), random(2, 2, 5, 3)
    grouped = torch.stack([item[:, rows] for item, rows in zip(features, idx, strict=True)])
    for name, expected, arguments, sizes in [
        ("gather_points", grouped[..., 0], [idx[..., 0]], {"n": 9, "npoints": 5}),
        ("group_points", grouped, [idx], {"n": 9, "npoints": 5, "nsample": 3}),
        ("three_interpolate", (grouped * weight[:, None]).sum(3), [idx, weight], {"m": 9, "n": 5}),
    ]:
        incoming = random(3, *expected.shape)
        gradient = torch.autograd.grad(expected, features, incoming, retain_graph=True)[0]
        for step, given, wanted in [("forward", features, expected), ("backward", incoming, gradient)]:
            given_all = given.detach(), *arguments, torch.zeros(wanted.shape)
            found = called(device, getattr(mmcv, f"{name}_{step}"), *given_all, b=2, c=4, **sizes)[-1]
            torch.testing.assert_close(found, wanted)


def test_stacked_batches_count_from_each_cloud(device):
    xyz, counts, centre_counts = (
        torch.arange(5.0)[:, None].repeat(1, 3),
        torch.tensor([2, 3]).int(),
        torch.tensor([1, 2]).int(),
    )
    arguments = xyz[[1, 4, 0]], centre_counts, xyz, counts, integers(3, 3)
    idx = called(device, mmcv.stack_ball_query_forward, *arguments, max_radius=2.0, nsample=3)[4]
    assert idx.tolist() == [[0, 1, 0], [1, 2, 1], [-1, 0, 0]]
    idx, sizes = idx.clamp(min=0), {"b": 2, "m": 3, "c": 3, "nsample": 3}
    out = called(
        device, mmcv.stack_group_points_forward, xyz, counts, idx, centre_counts, torch.zeros(3, 3, 3), **sizes
    )[4]
    assert out[:, 0].tolist() == [[0, 1, 0], [3, 4, 3], [2, 2, 2]]
    arguments = torch.ones(3, 3, 3), idx, centre_counts, counts, torch.zeros(5, 3)
    assert called(device, mmcv.stack_group_points_backward, *arguments, n=5, **sizes)[4][:, 0].tolist() == [
        2,
        1,
        3,
        2,
        1,
    ]


def test_chamfer_distance_in_the_plane(device):
    x, y = random(0, 2, 6, 2).requires_grad_(), random(1, 2, 8, 2).requires_grad_()
    squared = (x[:, :, None] - y[:, None]).square().sum(3)
    (forth, forth_idx), (back, back_idx) = squared.min(2), squared.min(1)
    clouds, expected = (x.detach(), y.detach()), [forth, back, forth_idx.int(), back_idx.int()]
    found = called(device, mmcv.chamfer_distance_forward, *clouds, *map(torch.zeros_like, expected))[2:]
    torch.testing.assert_close(found, expected)
    incoming = random(2, 2, 6), random(3, 2, 8)
    arguments = *clouds, *found[2:], *incoming, *map(torch.zeros_like, clouds)
    gradients = called(device, mmcv.chamfer_distance_backward, *arguments)[6:]
    torch.testing.assert_close(gradients, torch.autograd.grad((forth, back), (x, y), incoming))


def test_sigmoid_focal_loss_equals_torchvision(device):
    logits, labels, weights = (random(0, 20, 3) * 12 - 6).requires_grad_(), torch.arange(20) % 3, random(1, 3)
    for target, weight, factors in [(labels, weights, weights[labels, None]), (labels + 1, weights[:0], 1)]:
        expected = torchvision.ops.sigmoid_focal_loss(logits, functional.one_hot(target, 4)[:, :3].float(), 0.3, 1.5)
        arguments, expected = (logits.detach(), target, weight, torch.zeros(20, 3)), expected * factors
        loss = called(device, mmcv.sigmoid_focal_loss_forward, *arguments, gamma=1.5, alpha=0.3)[3]
        slopes = called(device, mmcv.sigmoid_focal_loss_backward, *arguments, gamma=1.5, alpha=0.3)[3]
        torch.testing.assert_close((loss, slopes), (expected, torch.autograd.grad(expected.sum(), logits)[0]))


@pytest.mark.parametrize("submanifold", [0, 1])
def test_sparse_convolution_and_pooling_equal_the_dense_ones(device, submanifold):
    occupied, stride = random(0, 2, 6, 7) < 0.4, 2 - submanifold
    sites = occupied.nonzero().int()
    features, weight = (random(1, len(sites), 3) - 0.5).requires_grad_(), random(2, 3, 3, 3, 4).requires_grad_()
    grid = torch.zeros(2, 6, 7, 3).index_put((occupied,), features).movedim(3, 1)
    geometry = [6, 7], [3, 3], [stride] * 2, [1, 1], [1, 1], [0, 0], submanifold, 0
    outputs, *rules = mmcv.get_indice_pairs_2d_forward(sites.to(device), 2, None, *geometry)
    at, factors = tuple(outputs.T.cpu()), (features.detach().to(device), weight.detach().to(device))

    expected = functional.conv2d(grid, weight.permute(3, 2, 0, 1), stride=stride, padding=1).movedim(1, 3)[at]
    incoming = random(3, *expected.shape)
    found = mmcv.indice_conv_forward(*factors, *rules, len(outputs), 0, submanifold)
    gradients = mmcv.indice_conv_backward(*factors, incoming.to(device), *rules, 0, submanifold)
    wanted = expected, *torch.autograd.grad(expected, (features, weight), incoming, retain_graph=True)
    torch.testing.assert_close((found, *gradients), wanted, check_device=False)

    expected, incoming = functional.max_pool2d(grid, 3, stride, 1).relu().movedim(1, 3)[at], incoming[:, :3]
    found = mmcv.indice_maxpool_forward(factors[0], *rules, len(outputs))
    gradient = mmcv.indice_maxpool_backward(factors[0], found, incoming.to(device), *rules)
    wanted = expected, *torch.autograd.grad(expected, features, incoming)
    torch.testing.assert_close((found, gradient), wanted, check_device=False)
