import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import polykern as pk

SMOOTH_MODES = ["mask", "boundary", "signed_distance", "coverage"]
MODES = [*SMOOTH_MODES, "hard_mask"]
SQUARE = [[1, 1], [3, 1], [3, 3], [1, 3]]


def stars(batch, count, side, seed=0):
    """Simple polygons that reach a little beyond the image."""
    rng = np.random.default_rng(seed)
    angles = (np.arange(count) + rng.random((batch, count)) * 0.8) * 2 * np.pi / count
    radii = side * rng.uniform(0.3, 0.6, (batch, count, 1))
    return side / 2 + radii * np.stack([np.cos(angles), np.sin(angles)], -1)


def packed(shapes):
    rings = [ring for shape in shapes for ring in shape]
    ring_offsets, shape_offsets = (np.cumsum([0, *map(len, parts)]) for parts in (rings, shapes))
    return np.concatenate(rings), {"ring_offsets": ring_offsets, "shape_offsets": shape_offsets}


def shapes_with_holes(side):
    outer, other = stars(2, 9, side)
    hole, island = (side / 2 + (outer - side / 2) * scale for scale in (0.95, 0.4))
    return [[outer, hole], [other[::-1]], [island[::-1], outer[::-1], hole]]


def test_known_images(device):
    square = torch.tensor(SQUARE, dtype=torch.float32, device=device)
    hard = pk.rasterize(square.clone().requires_grad_(), 4, 4, mode="hard_mask")
    assert hard.tolist() == [[0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert not hard.requires_grad
    assert pk.rasterize(square / 2, 2, 2, mode="coverage").tolist() == [[0.25, 0.25], [0.25, 0.25]]
    far = (square + 1e6).requires_grad_()
    image = pk.rasterize(far, 4, 4)
    image.sum().backward()
    assert not image.any()
    assert not far.grad.any()


def test_modes_agree_with_shapely(device):
    shapely = pytest.importorskip("shapely")
    shapes, (y, x) = shapes_with_holes(70), np.mgrid[:66, :75]
    vertices, layout = packed(shapes)
    vertices = torch.tensor(vertices, device=device)
    images = {mode: pk.rasterize(vertices, 66, 75, mode=mode, inv_smoothness=3, **layout).cpu() for mode in MODES}
    for item, rings in enumerate(shapes):
        shape = shapely.Polygon()
        for ring in rings:
            shape ^= shapely.Polygon(ring)
        centres = shapely.points(x + 0.5, y + 0.5)
        inside, distance = shape.contains(centres), shape.boundary.distance(centres)
        signed = np.where(inside, distance, -distance)
        expected = {
            "mask": 1 / (1 + np.exp(-signed * distance / 3).clip(max=1e300)),
            "boundary": np.exp(-(distance**2) / 3),
            "hard_mask": inside,
            "signed_distance": signed,
            "coverage": shapely.area(shape.intersection(shapely.box(x, y, x + 1, y + 1))),
        }
        for mode in MODES:
            assert_allclose(images[mode][item], expected[mode], atol=1e-11, err_msg=mode)


@pytest.mark.parametrize("mode", SMOOTH_MODES)
def test_gradcheck(device, mode):
    crossed = stars(1, 5, 9)[0, [0, 2, 4, 1, 3]]
    vertices, layout = packed([*shapes_with_holes(9)[:2], [crossed]])
    vertices = torch.tensor(vertices, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: pk.rasterize(v, 7, 9, mode=mode, **layout), vertices)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.float32])
def test_dice_equals_its_two_steps(device, dtype):
    vertices = torch.tensor(stars(3, 12, 70), dtype=torch.float32, device=device, requires_grad=True)
    target = pk.rasterize(vertices.roll(1, 0), 66, 75, mode="hard_mask", lengths=[12, 5, 0])
    mask = pk.rasterize(vertices, 66, 75, lengths=[12, 7, 12])
    expected = 1 - (2 * (mask * target).sum((1, 2)) + 1) / ((mask + target).sum((1, 2)) + 1)
    loss = pk.polygon_dice(vertices, target.to(dtype), lengths=[12, 7, 12])
    weights = torch.tensor([100.0, -200, 300], device=device)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, vertices, weights) for each in (loss, expected)))


def test_dice_has_gradients_for_vertices_and_target(device):
    vertices, target = (
        torch.tensor(array, device=device).requires_grad_() for array in (stars(2, 5, 6), stars(2, 6, 1) / 2 + 0.25)
    )
    assert torch.autograd.gradcheck(pk.polygon_dice, (vertices, target))


def test_types_and_layouts():
    vertices = stars(2, 6, 12).round()
    expected = pk.rasterize(vertices, 9, 12)
    assert (type(expected), expected.dtype, expected.shape) == (np.ndarray, np.float64, (2, 9, 12))
    for same in (vertices.tolist(), vertices.astype(int), np.asfortranarray(vertices), vertices.astype(">f8")):
        assert_array_equal(pk.rasterize(same, 9, 12), expected)
    assert_array_equal(pk.rasterize(vertices[1], 9, 12), expected[1])
    assert_array_equal(pk.rasterize(vertices.reshape(-1, 2), 9, 12, ring_offsets=[0, 6, 12]), expected)
    assert pk.rasterize(vertices[:0], 9, 12).shape == (0, 9, 12)
    assert pk.polygon_dice(vertices[0], expected[0]).shape == ()
    half = torch.tensor(vertices, dtype=torch.bfloat16, requires_grad=True)
    image = pk.rasterize(half, 9, 12)
    image.sum().backward()
    assert (image.dtype, half.grad.dtype) == (torch.float32, torch.bfloat16)
    assert_allclose(half.grad.float(), pk.rasterize_backward(vertices, np.ones((2, 9, 12))), rtol=0.01, atol=0.05)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"vertices": [SQUARE, [*SQUARE[:3], [0, np.nan]]]}, ValueError, "NaN in item 1, row 3"),
        ({"vertices": np.zeros((4, 3))}, ValueError, r"shape \[4, 3\]"),
        ({"vertices": np.zeros((4, 2), complex)}, TypeError, "complex"),
        ({"height": -1}, ValueError, "height is -1"),
        ({"height": 2.5}, TypeError, "height is 2.5; give an integer"),
        ({"height": 10**6, "width": 10**6}, MemoryError, "no memory"),
        ({"mode": "soft"}, ValueError, 'mode is "soft"'),
        ({"inv_smoothness": -1}, ValueError, "inv_smoothness is -1"),
        ({"lengths": [5]}, ValueError, r"lengths\[0\] is 5"),
        ({"ring_offsets": [0, 3]}, ValueError, "ring_offsets runs from 0 to 3"),
        ({"shape_offsets": [0, 1]}, ValueError, "give ring_offsets too"),
        ({"lengths": [4], "ring_offsets": [0, 4]}, ValueError, "both lengths and offsets"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        pk.rasterize(**{"vertices": SQUARE, "height": 4, "width": 4} | changes)


def test_same_bits_for_any_thread_count():
    vertices, upstream = stars(3, 200, 300).astype(np.float32), np.random.default_rng(0).random((3, 300, 300))
    before, results = pk.info().threads, []
    try:
        for count in (1, 3):
            pk.set_threads(count)
            results.append([pk.rasterize_backward(vertices, upstream, mode=mode) for mode in MODES])
            results[-1].append(pk.polygon_dice(vertices, upstream))
    finally:
        pk.set_threads(before)
    assert all(map(np.array_equal, *results))


@pytest.mark.needs("torch", "2.7")
def test_compiles_as_one_graph(device):
    vertices, layout = packed(shapes_with_holes(9))
    vertices = torch.tensor(vertices, dtype=torch.float32, device=device, requires_grad=True)
    offsets = [torch.tensor(table, device=device) for table in layout.values()]

    def loss(points):
        layout = {"ring_offsets": offsets[0], "shape_offsets": offsets[1]}
        masks = pk.coco_masks(points.detach() + 1, 7, 9, **layout)
        return pk.polygon_dice(points, masks, **layout).sum() + pk.rasterize(points, 7, 9, **layout).mean()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(function(vertices), vertices) for function in (compiled, loss)))


def test_the_example_fits_a_mask(device):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fit_polygon.py"))
    target = example["flower"]().to(device)
    mask = pk.rasterize(example["fit"](target), *target.shape, mode="hard_mask").bool()
    assert (mask & target).sum() / (mask | target).sum() > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "count", "side"), [(700, 40, 56), (9, 300, 500), (1, 10_000, 4096)])
@pytest.mark.parametrize(("mode", "tau"), [("mask", 0.001), ("mask", 100), *((mode, 1) for mode in MODES)])
def test_the_gpu_agrees_with_the_cpu_and_repeats(batch, count, side, mode, tau):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None]
    outline = side * (0.5 + (0.4 + 0.1 * np.sin(9 * angles)) * np.hstack([np.cos(angles), np.sin(angles)]))
    vertices = torch.tensor(outline + np.random.default_rng(0).normal(0, 0.3, (batch, count, 2)))
    upstream = torch.randn(batch, side, side, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    options = {"mode": mode, "inv_smoothness": tau}
    for dtype, tolerance in ((torch.float32, 1e-5 * side), (torch.float64, 1e-9)):
        points = vertices.to(dtype)
        image, expected = (pk.rasterize(points.to(device), side, side, **options).cpu() for device in ("cuda", "cpu"))
        assert (image - expected).abs().max() <= (0 if mode == "hard_mask" else tolerance / 10)
        first, second = (pk.rasterize_backward(points.cuda(), upstream.cuda(), **options).cpu() for _ in range(2))
        expected = pk.rasterize_backward(points, upstream, **options)
        assert torch.equal(first, second)
        assert (first - expected).norm() <= tolerance * expected.norm()


@pytest.mark.gpu
def test_a_graph_replays_and_poisons_only_the_bad_item():
    vertices = torch.tensor(stars(3, 20, 100), dtype=torch.float32, device="cuda")

    def step():
        image = pk.rasterize(vertices, 100, 100, lengths=[20, 9, 15])
        return image, pk.rasterize_backward(vertices, image, lengths=[20, 9, 15])

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()
    vertices *= 0.9
    expected = step()
    vertices[1, 4, 0] = torch.nan
    graph.replay()
    for result, other in zip(results, expected, strict=True):
        assert torch.equal(result[::2], other[::2])
        assert result[1, :9].isnan().all()
