"""`box_iou`, `nms`, `points_in_boxes` and rotated `match_boxes`, against Shapely, torchvision and plain loops."""

import math
import runpy
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import polykern as pk

FORMATS = {"rotated": [0, 1, 3, 4, 6], "3d": slice(None), "bev": slice(None)}


def hard_pairs(seed, count=400):
    """Cuboids, each with a relative: nearly equal, turned, touching or inside. Many are thin, or far from zero."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return rng.choice(choices, (count, 1))

    sizes = rng.uniform(0.3, 5, (count, 3)) * pick(1, 400) * np.hstack([pick(1), pick(1, 1, 1e-2, 1e-4), pick(1)])
    angles = np.where(pick(0, 1, 1), rng.uniform(-4, 4, (count, 1)), pick(0, math.pi / 2, math.pi))
    a = np.hstack([rng.uniform(-1, 1, (count, 3)) * pick(1, 5000), sizes, angles])
    b, kind = a.copy(), np.arange(count) % 5
    b[kind == 1] = a[kind == 1][:, [0, 1, 2, 4, 3, 5, 6]] + [0, 0, 0, 0, 0, 0, math.pi / 2]
    b[kind == 2, :2] += (pick(0.5, 1) * a[:, 3:4] * np.hstack([np.cos(angles), np.sin(angles)]))[kind == 2]
    b[kind == 3, 3] /= 2
    noise = pick(0, 1e-7, 1e-5, 1e-3, 0.3) * rng.uniform(-1, 1, (count, 7))
    return a, b + noise * np.hstack([b[:, [4, 4, 5]], b[:, 3:6], pick(1)])


def corners(box, origin):
    x, y, _, w, h, _, angle = box
    cos, sin = math.cos(angle), math.sin(angle)
    ends = [(-w / 2, -h / 2), (w / 2, -h / 2), (w / 2, h / 2), (-w / 2, h / 2)]
    return [(x - origin[0] + cos * u - sin * v, y - origin[1] + sin * u + cos * v) for u, v in ends]


def shapely_area(first, second):
    shapely = pytest.importorskip("shapely")
    # Without a grid, GEOS itself can lose the whole intersection of polygons whose edges nearly coincide.
    grid = 1e-12 * np.abs([first, second]).max()
    return shapely.intersection(shapely.Polygon(first), shapely.Polygon(second), grid_size=grid).area


def rational_area(*polygons):
    """Clips in exact arithmetic."""
    polygon, window = ([(Fraction(x), Fraction(y)) for x, y in points] for points in polygons)

    def edges(points):
        return zip(points, points[1:] + points[:1], strict=True)

    for (x0, y0), (x1, y1) in edges(window):
        inside = []
        for p, q in edges(polygon):
            before, after = ((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in (p, q))
            inside += [p] * (before >= 0)
            if before * after < 0:
                inside.append(tuple(u + (v - u) * before / (before - after) for u, v in zip(p, q, strict=True)))
        polygon = inside
    return float(sum(p[0] * q[1] - p[1] * q[0] for p, q in edges(polygon)) / 2)


def expected_iou(a, b, shared_area, with_height):
    heights = [a[5], b[5]] if with_height else [1, 1]
    height = np.clip(sum(heights) / 2 - with_height * abs(a[2] - b[2]), 0, min(heights))
    shared = shared_area(corners(a, a), corners(b, a)) * height
    return shared / (a[3] * a[4] * heights[0] + b[3] * b[4] * heights[1] - shared)


@pytest.mark.parametrize("shared_area", [shapely_area, rational_area])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-7)])
@pytest.mark.parametrize("format", FORMATS)
def test_hard_pairs_have_the_iou_of_float64_geometry(device, format, dtype, tolerance, shared_area):
    a, b = (boxes.astype(dtype) for boxes in hard_pairs(len(format)))
    expected = [expected_iou(*pair.tolist(), shared_area, format == "3d") for pair in np.stack([a, b], 1)]
    a, b = (torch.from_numpy(boxes[:, FORMATS[format]]) for boxes in (a, b))
    found = pk.box_iou(a.to(device), b.to(device), format=format).cpu()
    assert np.abs(found.diagonal().numpy() - expected).max() < tolerance
    assert 0 <= found.min() <= found.max() <= 1
    assert torch.equal(found, pk.box_iou(a, b, format=format))
    assert torch.equal(found.diagonal(), pk.box_iou(a.to(device), b.to(device), format=format, aligned=True).cpu())


def detections(count, seed=0, side=200.0):
    generator = torch.Generator().manual_seed(seed)
    starts = torch.rand(count, 2, generator=generator) * side
    boxes = torch.cat([starts, starts + 1 + torch.rand(count, 2, generator=generator) * 40], 1)
    return boxes, torch.randperm(count, generator=generator) / count, torch.randint(5, (count,), generator=generator)


def test_xyxy_has_torchvisions_bits_and_gradient(device):
    a, b = (detections(count, count)[0].to(device).requires_grad_() for count in (70, 300))
    found, expected = pk.box_iou(a, b), torchvision.ops.box_iou(a, b)
    assert torch.equal(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(iou.square().sum(), (a, b)) for iou in (found, expected)))


def test_equal_sides_split_the_gradient_as_pytorch_does(device):
    steps = torch.randint(1, 5, (2, 60, 2, 2), generator=torch.Generator().manual_seed(0)).cumsum(2).flatten(2)
    a, b = (side.to(device).requires_grad_() for side in steps.double() / 10)
    found, expected = pk.box_iou(a, b), torchvision.ops.box_iou(a, b)
    # Boxes that only touch get no gradient here, and one from PyTorch's clamp.
    weights = (expected > 0).double()
    torch.testing.assert_close(*(torch.autograd.grad(iou, (a, b), weights) for iou in (found, expected)))


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("mode", ["iou", "iof", "intersection"])
@pytest.mark.parametrize("format", FORMATS)
def test_gradcheck(device, format, mode, aligned):
    pair = torch.rand(2, 4, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(1)) * 2 + 0.5
    a, b = (boxes[:, FORMATS[format]].to(device).requires_grad_() for boxes in pair)
    assert pk.box_iou(a, b, format=format, aligned=True).count_nonzero() >= 2
    assert torch.autograd.gradcheck(lambda a, b: pk.box_iou(a, b, format=format, mode=mode, aligned=aligned), (a, b))


@pytest.mark.parametrize("mode", ["iou", "iof", "intersection"])
def test_a_box_of_no_area_gives_zeros(device, mode):
    a = torch.tensor([[0.0, 0, 0, 2, 1], [0, 0, 0, 0, 0]], device=device, requires_grad=True)
    b = torch.tensor([[0.0, 0, 4, 4, 0], [0, 0, 0, 0, 0]], device=device, requires_grad=True)
    found = pk.box_iou(a, b, format="rotated", mode=mode, aligned=True)
    assert not any(values.any() for values in (found, *torch.autograd.grad(found.sum(), (a, b))))


def test_bad_boxes_and_names_are_errors():
    good = [0.0, 0, 1, 1, 0]
    for bad, problem in [([0, 0, -1, 1, 0], "a size is negative"), ([0, math.nan, 1, 1, 0], "give finite")]:
        with pytest.raises(ValueError, match=f"b holds .* row 1; {problem}"):
            pk.box_iou([good], [good, bad], format="rotated")
    with pytest.raises(ValueError, match="format is 'xywh'; use 'xyxy', 'rotated', '3d' or 'bev'"):
        pk.box_iou([good], [good], format="xywh")
    assert pk.box_iou([], [good], format="rotated").shape == (0, 1)
    assert pk.nms([], [], 0.5).shape == pk.points_in_boxes([], [[1.0] * 7]).shape == (0,)


def test_the_example_fits_a_rotated_box(device):
    example = runpy.run_path(Path(__file__).parent.parent / "examples" / "fit_rotated_box.py")
    assert example["fit"](device) > 0.99


@pytest.mark.parametrize("threshold", [0, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("count", [1, 300, 3000])
def test_nms_is_torchvisions(device, count, threshold):
    boxes, scores, classes = (values.to(device) for values in detections(count))
    assert torch.equal(pk.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))
    expected = torchvision.ops.boxes._batched_nms_vanilla(boxes, scores, classes, threshold)
    assert torch.equal(pk.nms(boxes, scores, threshold, classes=classes), expected)
    assert torch.equal(pk.nms(boxes, scores, threshold, classes=classes.int(), max_kept=20), expected[:20])


def test_scores_and_boxes_each_keep_their_precision(device):
    boxes = torch.tensor([[0, 0, 0.3, 1], [0, 0, 0.21000001, 1]], device=device)
    assert pk.box_iou(boxes, boxes)[0, 1] > 0.7
    assert pk.nms(boxes, torch.tensor([1, 1 + 1e-12], dtype=torch.float64, device=device), 0.7).tolist() == [1]


@pytest.mark.parametrize("format", FORMATS)
def test_a_batch_is_the_greedy_loop_on_each_image(device, format):
    boxes = torch.from_numpy(np.stack([np.vstack(hard_pairs(seed, 200)) for seed in range(3)])[..., FORMATS[format]])
    scores, lengths = torch.arange(1200.0).view(3, 400) * 7 % 11, [400, 0, 300]
    found = pk.nms(boxes.float().to(device), scores.to(device), 0.4, format=format, lengths=lengths)
    for image, length in enumerate(lengths):
        overlaps, kept = pk.box_iou(boxes[image].float(), boxes[image].float(), format=format), []
        for index in scores[image, :length].argsort(descending=True, stable=True).tolist():
            kept += [] if (overlaps[kept, index] > 0.4).any() else [index]
        assert found[image].tolist() == kept + [-1] * (400 - len(kept))


def test_nms_of_200_000_boxes(device):
    """Each box has three shifted copies with lower scores, and the cells of the grid do not touch."""
    cells = torch.cartesian_prod(torch.arange(250.0), torch.arange(200.0)).repeat(4, 2) * 20
    boxes = cells + torch.tensor([0, 0, 10, 10]) + torch.arange(4).repeat_interleave(50_000)[:, None] / 4
    kept = pk.nms(boxes.to(device), -torch.arange(200_000.0, device=device), 0.5)
    assert torch.equal(kept.cpu(), torch.arange(50_000))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [300, 6000])
def test_nms_of_a_batch_replays_in_a_cuda_graph(count):
    boxes, scores, _ = (values.cuda()[None] for values in detections(count))
    before, graph = pk.nms(boxes, scores, 0.5), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = pk.nms(boxes, scores, 0.5)
    scores.neg_()
    graph.replay()
    assert torch.equal(captured, pk.nms(boxes, scores, 0.5))
    assert not torch.equal(captured, before)


def test_points_in_boxes_is_the_test_in_each_boxs_frame(device):
    generator = torch.Generator().manual_seed(0)
    points, boxes = (
        torch.rand(2, *shape, generator=generator, dtype=torch.float64) * 4 for shape in [(900, 3), (9, 7)]
    )
    x, y, z = (points[:, :, None] - boxes[:, None, :, :3]).unbind(-1)
    cos, sin = boxes[:, None, :, 6].cos(), boxes[:, None, :, 6].sin()
    inside = (torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1).abs() <= boxes[:, None, :, 3:6] / 2).all(-1)
    expected = inside.int().argmax(-1).where(inside.any(-1), -1)
    assert torch.equal(pk.points_in_boxes(points.to(device), boxes.to(device)).cpu(), expected)


@pytest.mark.parametrize("rescue", [None, "keep", "claim", "force"])
@pytest.mark.parametrize("format", FORMATS)
def test_match_boxes_is_match_on_the_matrix(device, format, rescue):
    boxes, anchors = (torch.from_numpy(side[:, FORMATS[format]]).float().to(device) for side in hard_pairs(5))
    options = {"low": 0.45, "high": 0.6, "rescue": rescue, "return_quality": True}
    found = pk.match_boxes([boxes[:50], boxes[:0]], anchors, format=format, **options)
    expected = pk.match(pk.box_iou(boxes[:50], anchors, format=format), **options)
    assert all(torch.equal(ours[0], theirs) for ours, theirs in zip(found, expected, strict=True))
    assert (found[0][0] >= 0).any()
    assert (found[0][1] == -1).all()
